# Fits each job in a folder with lme4 or glmmTMB, and writes its estimates and processor time.
suppressMessages({library(lme4); library(glmmTMB)})
folder <- commandArgs(TRUE)[1]
jobs <- read.delim(file.path(folder, "jobs.tsv"), quote = "")

fit_job <- function(job, data) {
  formula <- as.formula(job$formula)
  if (job$peer == "lme4") {
    if (job$family == "gaussian") return(lmer(formula, data, REML = job$reml == 1, weights = weight))
    if (job$family == "negative-binomial") return(glmer.nb(formula, data))
    return(glmer(formula, data, family = job$family, weights = weight))
  }
  family <- switch(job$family, gaussian = gaussian(), binomial = binomial(), poisson = poisson(),
    "negative-binomial" = nbinom2(), gamma = Gamma("log"), tweedie = tweedie())
  glmmTMB(formula, data, family = family, REML = job$reml == 1, weights = weight)
}

for (peer in unique(jobs$peer))  # the first fit of a session also loads code
  fit_job(list(peer = peer, family = "gaussian", reml = 1, formula = "Reaction ~ (1 | Subject)"),
          cbind(sleepstudy, weight = 1))

for (k in seq_len(nrow(jobs))) {
  job <- jobs[k, ]
  data <- read.csv(job$data, stringsAsFactors = TRUE)
  seconds <- c()
  found <- tryCatch({
    while (length(seconds) < job$repeats && sum(seconds) < 2) {
      spent <- system.time(fit <- suppressMessages(suppressWarnings(fit_job(job, data))), job$repeats > 1)
      seconds <- c(seconds, spent[[1]] + spent[[2]])
    }
    is_lme4 <- job$peer == "lme4"
    errors <- suppressWarnings(sqrt(diag(as.matrix(if (is_lme4) vcov(fit) else vcov(fit)$cond))))
    deviance <- if (is_lme4) -2 * as.numeric(logLik(fit)) else 2 * fit$fit$objective
    list(median(seconds), deviance, if (is_lme4) fixef(fit) else fixef(fit)$cond, errors)
  }, error = function(error) list(NaN, NaN, NaN, NaN))
  lines <- sapply(found, function(values) paste(sprintf("%.12g", values), collapse = " "))
  writeLines(gsub("NA", "NaN", lines), job$result)
}
