# Fits each job in a folder with glmmTMB or ordinal, and writes its estimates and processor time.
suppressMessages({library(glmmTMB); library(ordinal)})
folder <- commandArgs(TRUE)[1]
jobs <- read.delim(file.path(folder, "jobs.tsv"), quote = "", colClasses = "character")

# A multinomial model is a Poisson one of a row for each label, with a free intercept for each
# original row (Chen and Kuo, 2001). Here those intercepts are random, with a huge fixed variance.
WIDE <- 1e4
as_poisson <- function(job, data) {
  formula <- as.formula(job$formula)
  y <- factor(data[[all.vars(formula)[1]]])
  X <- model.matrix(lme4::nobars(formula), data)
  groupings <- sapply(lme4::findbars(formula), function(bar) as.character(bar[[3]]))
  long <- data[rep(seq_along(y), nlevels(y)), ]
  long$label <- factor(rep(levels(y), each = length(y)))
  long$chosen <- as.numeric(long$label == rep(y, nlevels(y)))
  long$row <- factor(rep(seq_along(y), nlevels(y)))
  long$X <- kronecker(diag(nlevels(y))[, -1], X)
  terms <- c("chosen ~ 0 + X + (1 | row)", sprintf("diag(0 + label | %s)", groupings))
  free <- seq_len(nlevels(y) * length(groupings))
  glmmTMB(as.formula(paste(terms, collapse = " + ")), long, family = poisson,
          start = list(theta = c(log(WIDE), 0 * free)), map = list(theta = factor(c(NA, free))))
}

fit_job <- function(job, data) {
  formula <- as.formula(job$formula)
  if (job$family == "multinomial") return(as_poisson(job, data))
  if (job$family == "ordinal") {
    target <- all.vars(formula)[1]
    data[[target]] <- factor(data[[target]], ordered = TRUE)
    if (!grepl("|", job$formula, fixed = TRUE)) return(clm(formula, data = data, link = job$link))
    # Asked for the cloglog link, clmm's shortcut for one random intercept fits the loglog.
    control <- clmm.control(useMatrix = job$link == "cloglog")
    return(do.call(clmm, list(formula, data = data, link = job$link, control = control)))
  }
  family <- switch(job$family, gaussian = gaussian(), poisson = poisson(), tweedie = tweedie(),
    "negative-binomial" = nbinom2(), gamma = ziGamma("log"), beta = beta_family(job$link))
  glmmTMB(formula, data, family = family, ziformula = as.formula(job$zero),
          dispformula = as.formula(job$dispersion))
}

# The estimates and errors, in kinlearn's order and for its parameters.
figures <- function(job, fit, n_rows) {
  if (job$family == "ordinal")
    return(list(-2 * as.numeric(logLik(fit)), coef(summary(fit))[, 1], coef(summary(fit))[, 2]))
  found <- summary(fit$sdr, "fixed")
  found <- found[rownames(found) %in% c("beta", "betazi", if (job$dispersion != "~1") "betad"), , drop = FALSE]
  # This glmmTMB has the log of a Gaussian variance, and of a gamma's shape.
  factor <- ifelse(rownames(found) == "betad", switch(job$family, gaussian = 0.5, gamma = -1, 1), 1)
  constant <- (job$family == "multinomial") * n_rows * (2 + 2 * log(WIDE))
  list(2 * fit$fit$objective - constant, found[, 1] * factor, found[, 2] * abs(factor))
}

# The first fit of a session also loads code.
invisible(list(glmmTMB(count ~ (1 | site), Salamanders, poisson), clm(rating ~ temp, data = wine),
               clmm(rating ~ temp + (1 | judge), data = wine)))

for (k in seq_len(nrow(jobs))) {
  job <- jobs[k, ]
  data <- read.csv(job$data, stringsAsFactors = TRUE)
  seconds <- c()
  found <- tryCatch({
    while (length(seconds) < 25 && sum(seconds) < 0.3) {
      spent <- system.time(fit <- suppressMessages(suppressWarnings(fit_job(job, data))), FALSE)
      seconds <- c(seconds, spent[[1]] + spent[[2]])
    }
    c(median(seconds), suppressWarnings(figures(job, fit, nrow(data))))
  }, error = function(error) {message(error); list(NaN, NaN, NaN, NaN)})
  lines <- sapply(found, function(values) paste(sprintf("%.12g", values), collapse = " "))
  writeLines(gsub("NA", "NaN", lines), job$result)
}
