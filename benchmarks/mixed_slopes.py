"""Dozens of slopes by one grouping, beside lme4, which is stopped after a while."""

import subprocess
import tempfile
import warnings

import numpy as np
import polars as pl
from common import duration, table, times
from mixed_common import processor_time

import kinlearn

ROWS, LIMIT = 2000, 40
SCRIPT = """
suppressMessages(library(lme4)); a <- commandArgs(TRUE); rows <- read.csv(a[1])
seconds <- system.time(model <- lmer(as.formula(a[2]), rows))[["user.self"]]
cat(seconds, -2 * logLik(model))
"""


def category(n_groups):
    rng = np.random.default_rng(0)
    g, c = rng.integers([[n_groups], [50]], size=(2, ROWS))
    y = rng.normal(0, 0.7, n_groups)[g] + rng.normal(0, 0.5, (n_groups, 50))[g, c]
    labels = [f"c{k}" for k in c]
    return pl.DataFrame({"g": g, "c": labels, "y": rng.normal(y)}), "y ~ c + (c | g)"


def slopes(n_groups, bar):
    rng = np.random.default_rng(0)
    g, X = rng.integers(n_groups, size=ROWS), rng.normal(size=(ROWS, 100))
    y = rng.normal(0, 0.7, n_groups)[g] + (X * rng.normal(0, 0.1, (n_groups, 100))[g]).sum(axis=1)
    frame = pl.DataFrame(X)
    terms = " + ".join(frame.columns)
    return frame.with_columns(g=g, y=rng.normal(y)), f"y ~ {terms} + ({terms} {bar} g)"


CASES = {
    "a category of 50 levels, by 10 groups": lambda: category(10),
    "the same, by 35 groups": lambda: category(35),
    "the same, by 200 groups": lambda: category(200),
    "100 correlated slopes, by 10 groups": lambda: slopes(10, "|"),
    "100 independent slopes, by 40 groups": lambda: slopes(40, "||"),
}


def ours(frame, formula):
    try:
        model = kinlearn.MixedRegressor(formula).fit(frame)
    except ValueError:
        return None
    assert model.converged_
    return -2 * model.log_likelihood_


def lme4(frame, formula, seconds):
    """Its time, and kinlearn's lead."""
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        frame.write_csv(file.name)
        command = ["Rscript", "-e", SCRIPT, file.name, formula]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=LIMIT)
        except subprocess.TimeoutExpired:
            return f"stopped at {LIMIT} s", f"over {times(LIMIT / seconds)}"
    if done.returncode:
        return "refused" if "number of" in done.stderr else "failed", ""
    theirs = float(done.stdout.split()[0])
    return duration(theirs), times(theirs / seconds)


def report():
    warnings.simplefilter("ignore")
    rows = []
    ours(*category(4))  # it loads the compiled loops
    for name, make in CASES.items():
        case = make()
        seconds, deviance = processor_time(lambda case=case: ours(*case), 3)
        own = duration(seconds) if deviance else f"refused in {duration(seconds)}"
        rows.append([name, own, *lme4(*case, seconds)])
    return table(["what varies, on 2,000 rows", "kinlearn", "lme4", "lead"], rows)
