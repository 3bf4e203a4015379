# For each job in a folder: coefficients, means, contrasts and type III tests, and processor times.
suppressMessages({library(lmerTest); library(emmeans); library(pbkrtest)})
emm_options(pbkrtest.limit = Inf, lmerTest.limit = Inf, msg.interaction = FALSE)
jobs <- read.delim(file.path(commandArgs(TRUE)[1], "jobs.tsv"), quote = "", colClasses = "character")
optimiser <- commandArgs(TRUE)[2]
control <- if (nzchar(optimiser)) lmerControl(optimizer = optimiser) else lmerControl()

quietly <- function(work) suppressMessages(suppressWarnings(work))
seconds <- function(work) sum(system.time(work, FALSE)[1:2])

analyse <- function(job, data) {
  found <- list()
  fitting <- seconds(fit <- quietly(lmer(as.formula(job$formula), data, control = control)))
  found$deviance <- REMLcrit(fit)
  for (method in c("Kenward-Roger", "Satterthwaite")) {
    spent <- seconds(quietly({
      grid <- emmeans(fit, job$factor, by = if (nzchar(job$by)) job$by, data = data,
                      lmer.df = tolower(method), nesting = NULL)
      means <- as.data.frame(summary(grid))
      pairs <- as.data.frame(summary(pairs(grid), infer = TRUE))
      tests <- anova(fit, ddf = method)
    }))
    own <- list(
      seconds = fitting + spent,
      means.estimate = means$emmean, means.std_error = means$SE, means.df = means$df,
      contrasts.estimate = pairs$estimate, contrasts.std_error = pairs$SE, contrasts.df = pairs$df,
      contrasts.p_value = pairs$p.value, contrasts.upper = pairs$upper.CL,
      anova.statistic = tests$`F value`, anova.df_term = tests$NumDF, anova.df = tests$DenDF)
    found[paste(tolower(method), names(own), sep = ".")] <- own
  }
  found
}

# The first analysis of a session also loads code.
invisible(analyse(list(formula = "angle ~ recipe + (1 | replicate)", factor = "recipe", by = ""), cake[1:135, ]))

for (k in seq_len(nrow(jobs))) {
  data <- read.csv(jobs$data[k])
  for (name in names(data)[sapply(data, is.character)])
    data[[name]] <- factor(data[[name]], sort(unique(data[[name]]), method = "radix"))
  found <- analyse(jobs[k, ], data)
  values <- sapply(found, function(each) paste(sprintf("%.10g", each), collapse = " "))
  writeLines(paste(names(found), gsub("NA", "NaN", values)), jobs$result[k])
}
