# Runs each job's call of mmrm on its table d. It writes the processor time, each coefficient's tested
# error and degrees of freedom, and the F test of the interactions.
suppressMessages(library(mmrm))
jobs <- read.delim(file.path(commandArgs(TRUE)[1], "jobs.tsv"), quote = "")
invisible(mmrm(FEV1 ~ ARMCD + us(AVISIT | USUBJID), fev_data))  # the first fit also loads code

for (k in seq_len(nrow(jobs))) {
  d <- read.csv(jobs$data[k], stringsAsFactors = TRUE)
  spent <- system.time(table <- coef(summary(fit <- eval(str2lang(jobs$call[k])))), FALSE)
  joint <- df_md(fit, diag(nrow(table))[grepl(":", rownames(table)), ])
  found <- list(spent[[1]] + spent[[2]], table[, "Std. Error"], table[, "df"], c(joint$f_stat, joint$denom_df))
  writeLines(sapply(found, function(values) paste(sprintf("%.12g", values), collapse = " ")), jobs$result[k])
}
