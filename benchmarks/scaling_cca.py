"""A large CCA fit on one and on two one-thread Dask workers, beside the fit in memory."""

from contextlib import ExitStack
from functools import partial

import numpy as np
from clusters import on_workers, start
from common import duration, first_and_later, table, times

import kinlearn

COLUMNS, PARTITIONS = 20, 4


def two_views(n_rows):
    X, Y = np.random.default_rng(0).normal(size=(2, n_rows, COLUMNS))
    shared = np.random.default_rng(1).normal(size=(n_rows, 2))
    return X + np.tile(shared, COLUMNS // 2), Y + np.tile(shared**2, COLUMNS // 2)


def fit(X, Y):
    return kinlearn.RandomizedKernelCCA(2, n_features=1000, random_state=0).fit(X, Y)


def report(n_rows=2**19):
    views = two_views(n_rows)
    with ExitStack() as stack:
        spread = [on_workers(start(stack, count), fit, views, PARTITIONS) for count in (1, 2)]
        runs = first_and_later(partial(fit, *views), *spread, turns=2)
    variates = [run.result.transform(views[0][:5000]) for run in runs]
    names = ["in memory, one thread", "one worker", "two workers"]
    rows = [
        [
            name,
            duration(run.first),
            duration(run.later),
            times(runs[1].later / run.later),
            f"{np.abs(values - variates[0]).max():.0e}",
        ]
        for name, run, values in zip(names, runs, variates, strict=True)
    ]
    header = ["where", "first call", "later calls", "against one worker", "difference"]
    return (
        f"{n_rows:,} rows in {PARTITIONS} partitions, with {COLUMNS} columns and 1,000 Nyström "
        "features in each view. The difference is the largest from the variates of the fit in "
        f"memory.\n\n{table(header, rows)}"
    )
