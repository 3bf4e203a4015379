"""Curves and surfaces beside mgcv's bam, with the same terms. R should run on OpenBLAS."""

import re
import subprocess
import tempfile
import time
import warnings

import polars as pl
from common import duration, table, timed, times
from shapes_cases import CASES, LOSSES, divide

import kinlearn

FORMULAS = {
    "King County, log price": "y ~ s(sqft_living) + s(yr_built) + s(grade) + view + (1 | zipcode)",
    "King County, with a surface": "y ~ s(sqft_living) + s(grade) + s(lat, long) + (1 | zipcode)",
    "January's flights": "y ~ s(dep_delay) + s(hour) + s(distance) + carrier + (1 | dest)",
    "bike sharing, counts, in time": "y ~ s(temp) + s(hum) + workingday + yr + (1 | hr)",
    "diamonds, log price": "y ~ s(carat) + s(depth) + s(table) + color + cut + (1 | clarity)",
}
FAMILIES = {"l2": "gaussian", "binary": "binomial", "poisson": "poisson"}
SCRIPT = """
suppressMessages(library(mgcv)); a <- commandArgs(TRUE); setwd(a[1])
rows <- read.csv("rows.csv", stringsAsFactors = TRUE); rows[[a[4]]] <- factor(rows[[a[4]]])
train <- rows[rows$held == 0, ]
for (discrete in c(FALSE, TRUE)) {
  fit <- function(d) bam(as.formula(a[2]), a[3], d, discrete = discrete, drop.unused.levels = FALSE)
  seconds <- system.time(model <- fit(train))[["user.self"]]
  found <- predict(model, rows[rows$held == 1, ], type = "response")
  writeLines(format(c(seconds, found), digits = 12), paste0(discrete, ".txt"))
}
"""


def bam(case, train, test, formula):
    """Its time and predictions, as it comes and with discrete=TRUE."""
    formula = re.sub(r"\(1 \| (\w+)\)", r's(\1, bs = "re")', formula)
    with tempfile.TemporaryDirectory() as folder:
        both = pl.concat([train.with_columns(held=0), test.with_columns(held=1)])
        both.write_csv(f"{folder}/rows.csv")
        arguments = [folder, formula, FAMILIES[case.loss], case.tasks[0]]
        subprocess.run(["Rscript", "-e", SCRIPT, *arguments], check=True)
        for name in ("FALSE", "TRUE"):
            with open(f"{folder}/{name}.txt") as file:
                seconds, *values = map(float, file)
            yield seconds, values


def report():
    warnings.simplefilter("ignore")
    rows = []
    for name, formula in FORMULAS.items():
        case = CASES[name if name in CASES else "King County, log price"]()
        train, test = divide(case, case.frame, 0.25, 0)
        model = kinlearn.MixedRegressor(formula, FAMILIES[case.loss]).fit(train)
        seconds, _ = timed(lambda m=model, t=train: m.fit(t), 3, 3, time.process_time)
        y = test["y"].to_numpy()
        row, loss = [name, duration(seconds)], LOSSES[case.loss](y, model.predict(test))
        for theirs, values in bam(case, train, test, formula):
            row += [times(theirs / seconds), f"{loss / LOSSES[case.loss](y, values):.3f}"]
        rows.append(row)
    return table(
        [
            "table",
            "time",
            "lead over bam",
            "loss over bam's",
            "lead over discrete bam",
            "loss over its",
        ],
        rows,
    )
