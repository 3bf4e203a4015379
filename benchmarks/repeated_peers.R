# Runs each job's call of glmer, gls or lme on its table d, and writes the estimates and processor time.
suppressMessages({library(lme4); library(nlme)})
folder <- commandArgs(TRUE)[1]
jobs <- read.delim(file.path(folder, "jobs.tsv"), quote = "")

# Under quadrature, glmer leaves out the saturated model's log-likelihood.
deviance_of <- function(fit) {
  if (!inherits(fit, "glmerMod")) return(-2 * as.numeric(logLik(fit)))
  y <- getME(fit, "y"); n <- weights(fit)
  saturated <- if (family(fit)$family == "poisson") dpois(y, y, log = TRUE) else
    dbinom(round(n * y), n, y, log = TRUE)
  -2 * (as.numeric(logLik(fit)) + sum(saturated))
}

# The first fits of a session also load code.
invisible(glmer(cbind(incidence, size - incidence) ~ (1 | herd), cbpp, binomial, nAGQ = 2))
invisible(lme(distance ~ age, Orthodont, ~ 1 | Subject, correlation = corAR1()))
invisible(gls(distance ~ age, Orthodont, corSymm(form = ~ 1 | Subject), varIdent(form = ~ 1 | age)))

for (k in seq_len(nrow(jobs))) {
  job <- jobs[k, ]
  d <- read.csv(job$data, stringsAsFactors = TRUE)
  seconds <- c()
  found <- tryCatch({
    while (length(seconds) < job$repeats && sum(seconds) < 1) {
      spent <- system.time(fit <- suppressMessages(suppressWarnings(eval(str2lang(job$call)))), FALSE)
      seconds <- c(seconds, spent[[1]] + spent[[2]])
    }
    estimates <- if (inherits(fit, "gls")) coef(fit) else fixef(fit)
    variances <- suppressWarnings(diag(as.matrix(vcov(fit))))
    # Under maximum likelihood, gls scales its covariance as if for REML.
    if (inherits(fit, "gls") && fit$method == "ML") variances <- variances * (1 - fit$dims$p / fit$dims$N)
    list(median(seconds), deviance_of(fit), estimates, sqrt(variances))
  }, error = function(error) list(NaN, NaN, NaN, NaN))
  lines <- sapply(found, function(values) paste(sprintf("%.12g", values), collapse = " "))
  writeLines(gsub("NA", "NaN", lines), job$result)
}
