"""A large CCA fit on one and on two one-thread Dask workers, beside the fit in memory."""

import pickle
import statistics
from contextlib import ExitStack
from functools import partial

import dask
import dask.array as da
import numpy as np
from common import duration, table, timed, times
from distributed import Client, wait

import kinlearn
from kinlearn.components._sums import moments_of
from kinlearn.kernels.moments import BLOCK_ROWS

COLUMNS, PARTITIONS = 20, 4


def two_views(n_rows):
    X, Y = np.random.default_rng(0).normal(size=(2, n_rows, COLUMNS))
    shared = np.random.default_rng(1).normal(size=(n_rows, 2))
    return X + np.tile(shared, COLUMNS // 2), Y + np.tile(shared**2, COLUMNS // 2)


def fit(n_features, X, Y):
    return kinlearn.RandomizedKernelCCA(2, n_features=n_features, random_state=0).fit(X, Y)


def on_workers(stack, count, n_features, views):
    """A call that fits on a cluster of its own, whose workers hold equal shares of the rows."""
    settings = {"host": "127.0.0.1", "dashboard_address": None, "set_as_default": False}
    client = stack.enter_context(Client(n_workers=count, threads_per_worker=1, **settings))
    workers = list(client.nthreads())

    def keep(k, block):
        future = client.scatter(block, workers=[workers[k % count]], hash=False)
        return da.from_delayed(future, block.shape, block.dtype)

    with client.as_current():
        blocks = [[keep(*pair) for pair in enumerate(np.split(v, PARTITIONS))] for v in views]
        kept = client.persist([da.concatenate(view) for view in blocks])
        wait(kept)

    def run():
        with dask.config.set(scheduler=client):
            return fit(n_features, *kept)

    return run


def report(blocks_per_partition=8, n_features=1000, turns=2):
    n_rows = PARTITIONS * blocks_per_partition * BLOCK_ROWS
    views = two_views(n_rows)
    with ExitStack() as stack:
        runs = {
            "in memory, one thread": partial(fit, n_features, *views),
            "one worker": on_workers(stack, 1, n_features, views),
            "two workers": on_workers(stack, 2, n_features, views),
        }
        first, *later = ([timed(run, 1) for run in runs.values()] for _ in range(1 + turns))
    seconds = [statistics.median(turn[k][0] for turn in later) for k in range(len(runs))]
    reference, sample = first[0][1], views[0][:5000]
    gaps = [
        np.abs(model.transform(sample) - reference.transform(sample)).max() for _, model in first
    ]
    rows = [
        [name, duration(once), duration(median), times(seconds[1] / median), f"{gap:.0e}"]
        for name, (once, _), median, gap in zip(runs, first, seconds, gaps, strict=True)
    ]
    maps = [reference.x_projection_.features, reference.y_projection_.features]
    part = [view[: n_rows // PARTITIONS] for view in views]
    summing, moments = timed(partial(moments_of, maps, part, np.float32), 2)
    merging, _ = timed(partial(moments.merge, moments))
    header = [
        "where",
        "first call",
        "later calls",
        "speed against one worker",
        "largest difference",
    ]
    return (
        f"{n_rows:,} rows in {PARTITIONS} partitions, with {COLUMNS} columns and {n_features:,} "
        f"Nyström features in each view. The difference is from the variates of the fit in memory.\n\n"
        f"{table(header, rows)}\n\n"
        f"On one thread, the features and their moments take {1e6 * summing / moments.n_rows:.3g} µs a "
        f"row. A partition's moments are {len(pickle.dumps(moments)) / 1e6:.3g} MB however many rows "
        f"it has, and merging two takes {duration(merging)}."
    )
