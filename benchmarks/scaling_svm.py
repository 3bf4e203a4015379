"""A large SVM fit on one and two threads, and on one and two Dask workers."""

from contextlib import ExitStack
from functools import partial

import numpy as np
from clusters import on_workers, start
from common import duration, first_and_later, table, times
from svm_data import dense_tasks

from kinlearn import MultiTaskNPSVC


def fit(X, y, n_jobs=1):
    model = MultiTaskNPSVC(0, tol=1e-4, n_jobs=n_jobs).fit(X, y)
    assert model.dual_gap_ <= 1e-4
    return model


def report(n_rows=2_000_000, n_partitions=2):
    X, y = dense_tasks(n_rows, 20, 1000)
    threads = first_and_later(partial(fit, X, y), partial(fit, X, y, 2), turns=3)
    with ExitStack() as stack:
        runs = [on_workers(start(stack, count), fit, (X, y), n_partitions) for count in (1, 2)]
        workers = first_and_later(*runs, turns=2)
    names = ["one thread", "two threads", "one worker", "two workers"]
    alone, reference = [threads[0].later] * 4, threads[0].result
    rows = [
        [
            name,
            duration(run.first),
            duration(run.later),
            times(one / run.later),
            f"{np.abs(run.result.objective_ / reference.objective_ - 1).max():.0e}",
        ]
        for name, run, one in zip(names, threads + workers, alone, strict=True)
    ]
    header = ["where", "first call", "later calls", "speed against one thread", "difference"]
    return (
        f"`MultiTaskNPSVC` on {n_rows:,} rows, 20 features and 1,000 tasks, to a gap of 1e-4. The "
        f"workers hold {n_partitions} partitions. The difference is in the objective, relative to "
        f"one thread's.\n\n{table(header, rows)}"
    )
