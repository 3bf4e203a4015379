"""Large fits on one thread and on two, by the clock. Each count of threads has its own process."""

import os
import subprocess
import sys
import warnings

import numpy as np
import polars as pl
from common import duration, read, table, timed, times
from forecasts_scaling import simulated
from mixed_common import draw
from mixed_large import design
from run import THREAD_LIMITS

import kinlearn


def grouped(family, n=1_000_000, n_groups=1000):
    rng = np.random.default_rng(0)
    X, g = rng.normal(size=(n, 5)), rng.integers(n_groups, size=n)
    level, slope = rng.normal(0, 0.4, (2, n_groups))[:, g]
    y = draw(rng, family, X @ rng.normal(0, 0.2, 5) + level + slope * X[:, 0])
    model = kinlearn.MixedRegressor("y ~ . - g + (1 + column_0 | g)", family)
    frame = pl.DataFrame(X).with_columns(g=g, y=y)
    return lambda: model.fit(frame)


def crossed():
    case = design(1_000_000, 50_000, 10_000)
    return lambda: kinlearn.MixedRegressor(case.formula).fit(case.frame)


def forecast():
    rows = simulated(5000, 120)
    return lambda: kinlearn.forecast(kinlearn.fit(rows, "sales", "group/id", horizon=12))


def kernel_svm(name, target, n):
    rows = read(name).sample(n, seed=0)
    options = {"model": "npsvm", "kernel": "rbf", "split": "random", "compare": False}
    return lambda: kinlearn.fit(rows, target, **options)


CASES = {
    "Gaussian, a million rows, slopes by 1,000 groups": lambda: grouped("gaussian"),
    "Poisson, the same": lambda: grouped("poisson"),
    "Gaussian, a million rows, 50,000 × 10,000 crossed": crossed,
    "`fit --horizon` and `forecast`, 5,000 series of 120 months": forecast,
    "`fit --kernel rbf`, 10,000 rows of electricity": lambda: kernel_svm(
        "electricity.csv.gz", "class", 10_000
    ),
    "`fit --kernel rbf`, 6,000 rows of 26 letters": lambda: kernel_svm(
        "letter.csv", "letter", 6000
    ),
}


def seconds(name, n_threads):
    environment = os.environ | dict.fromkeys(THREAD_LIMITS, str(n_threads))
    return float(subprocess.check_output([sys.executable, __file__, name], env=environment))


def report(names=CASES):
    found = {name: (seconds(name, 1), seconds(name, 2)) for name in names}
    rows = [[name, *map(duration, both), times(both[0] / both[1])] for name, both in found.items()]
    return table(["fit", "one thread", "two threads", "speed"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    (run := CASES[sys.argv[1]]())()
    print(timed(run, 5, 2)[0])
