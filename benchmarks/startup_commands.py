"""What the user of a command waits for. Each time is a whole process's, imports included."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from common import duration, table, timed, times
from mixed_common import classics

FORMULA = "Reaction ~ Days + (Days | Subject)"
IN_R = (
    f'library(lme4); m <- lmer({FORMULA}, read.csv("sleep.csv")); summary(m); saveRDS(m, "m.rds")'
)
KINLEARN = [sys.executable, "-m", "kinlearn"]


def rows(seed, n, n_tasks, is_label):
    """Six numbers and a category, with tasks that differ in their level and in one slope.

    Another slope grows with the seed, so that an update has something to change.
    """
    rng, truth = np.random.default_rng(seed + 1), np.random.default_rng(0)
    task, X = rng.integers(n_tasks, size=n), rng.normal(size=(n, 6))
    level, slope = truth.normal(0, [[1.0], [0.5]], (2, n_tasks))[:, task]
    y = X @ truth.normal(0, 0.6, 6) + level + slope * X[:, 0] + rng.logistic(size=n)
    y += 0.5 * seed * X[:, 1]
    y = np.where(y > 0, "yes", "no") if is_label else y
    return pl.DataFrame(X).with_columns(task=task, c=rng.choice([*"abcd"], n), y=y)


def seconds(folder, command, repeats=1, **settings):
    environment = os.environ | settings
    run = partial(subprocess.run, command, cwd=folder, env=environment, capture_output=True)
    return timed(partial(run, check=True), repeats)[0]


def compilation(folder, fit, update):
    """What an empty cache adds to these two commands together."""
    commands = [[*KINLEARN, *each.split()] for each in (fit, update)]
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (
            sum(seconds(folder, each, repeats, NUMBA_CACHE_DIR=cache) for each in commands)
            for repeats in (1, 3)
        )
    return cold - warm


def report():
    with tempfile.TemporaryDirectory() as name:
        folder, sleep = Path(name), classics()[0].frame
        sleep.write_csv(folder / "sleep.csv")
        for seed, name in enumerate("ab"):
            rows(seed, 1900, 60, is_label=True).write_csv(folder / f"{name}.csv")
            rows(seed, 180, 18, is_label=False).write_csv(folder / f"small_{name}.csv")
        fit = [*KINLEARN, "fit", "sleep.csv", "--formula", FORMULA, "-o", "m.npz"]
        by_default = "fit a.csv --target y --task task -o m.npz"
        importing = [sys.executable, "-c", "import sklearn.linear_model"]
        runs = [fit, ["Rscript", "-e", IN_R], importing, [*KINLEARN, *by_default.split()]]
        turns = [[seconds(folder, run) for run in runs] for _ in range(6)]
        ours, in_r, scikit, default = np.median(turns[1:], axis=0)
        number = compilation(
            folder,
            "fit small_a.csv --target y --task task -o m.npz",
            "update m.npz small_b.csv -o new.npz",
        )
        label = compilation(folder, by_default, "update m.npz b.csv -o new.npz")
    of_import = [f"{times(each / scikit)} an import of scikit-learn" for each in (number, label)]
    waits = [
        [
            "`fit --formula` on 180 rows",
            ours,
            f"{times(in_r / ours)} as fast as `Rscript` with lme4",
        ],
        ["a default `fit` of 1,900 labelled rows, with its comparison", default, ""],
        ["compilation in the first `fit` and `update` of 180 numbers", number, of_import[0]],
        ["the same, of 1,900 labels", label, of_import[1]],
        ["importing scikit-learn", scikit, ""],
    ]
    return table(["wait", "time", "which is"], [[a, duration(b), c] for a, b, c in waits])
