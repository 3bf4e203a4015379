"""Costs per row, per partition and per task, and from them an estimate for a billion rows."""

import math
import pickle
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from operator import add
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import numpy as np
from clusters import start
from common import duration, table, timed
from scaling_files import FILE_ROWS, N_FEATURES, N_TASKS, rows
from svm_data import dense_tasks

import kinlearn
from kinlearn._base.batches import Batches
from kinlearn.components._sums import moments_of
from kinlearn.kernels.condensed import GroupMoments
from kinlearn.multitask import _distributed
from kinlearn.multitask._arrow import Arrow

ROWS, WORKERS, BYTES_PER_SECOND, MORE_ITERATIONS = 10**9, 100, 1e9, 2
# In a tree of four branches, each level waits for three transfers and three merges.
IN_TURN = 3 * math.ceil(math.log(WORKERS, 4))
TASKS_PER_PASS = 2 * WORKERS + WORKERS // 3


def size(value):
    return len(pickle.dumps(value))


def seconds_per_task():
    with ExitStack() as stack, dask.config.set(scheduler=start(stack, 1)):
        parts = Batches.of(range(300), on_dask=True)
        return timed(lambda: parts.reduce(add), 3)[0] / 400


def summed(per_row, moments):
    """Of a fit that adds up `moments`: seconds a row, bytes, passes and seconds in one place."""
    merging = timed(partial(moments.merge, moments))[0]
    return per_row, size(moments), 2, IN_TURN * merging


def ridge(X, y):
    fit = kinlearn.MultiTaskRidge(0).fit
    with dask.config.set(scheduler="sync"):
        whole, tenth = (
            timed(partial(fit, da.from_array(X[:n], (250_000, -1)), y[:n]), 3)[0]
            for n in (len(X), len(X) // 10)
        )
    moments = GroupMoments.of([X[:50_000, 0]], [X[:50_000, 1:], y[:50_000]], np.ones(50_000))
    per_row, sent, _, merging = summed((whole - tenth) / (0.9 * len(X)), moments)
    return per_row, sent, 1, merging + tenth


def pca(X):
    fitting, model = timed(partial(kinlearn.RandomizedKernelPCA(random_state=0).fit, X[:2000]), 3)
    summing, moments = timed(partial(moments_of, [model.projection_.features], [X[:100_000]]), 3)
    per_row, sent, passes, merging = summed(summing / 100_000, moments)
    return per_row, sent, passes, merging + fitting


def svm(X, y):
    visit, log = _distributed._visit, []

    def watched(loss, step, planes, *state):
        began = time.perf_counter()
        visited = visit(loss, step, planes, *state)
        held = visited.__sizeof__() + state[0].__sizeof__()
        log.append((time.perf_counter() - began, size(planes) + size(visited.report), held))
        return visited

    model = kinlearn.MultiTaskSVC(0, tol=1e-4)
    model.fit(X[:20_000], y[:20_000])  # compiles
    eliminate = Arrow.eliminate
    with (
        dask.config.set(scheduler="sync"),
        mock.patch.object(_distributed, "_visit", watched),
        mock.patch.object(Arrow, "eliminate", autospec=True, side_effect=eliminate) as factor,
    ):
        model.fit(da.from_array(X, -1), y)
    factoring = timed(partial(eliminate, *factor.call_args_list[1].args), 3)[0]
    seconds, sent, held = np.array(log).T
    count, room = model.n_iter_, held.max() / len(X)
    note = (
        f"The SVM took {count} iterations. One costs {1e9 * seconds.sum() / len(X) / count:.0f} ns a "
        f"row, and {sent.sum() / count / 1e6:.1f} MB to and from each partition. A worker holds "
        f"{room:.0f} bytes a row, so {room * ROWS / WORKERS / 1e9:.1f} GB besides the data."
    )
    costs = seconds.sum() / len(X), sent.sum(), len(log), factoring * factor.call_count
    return [MORE_ITERATIONS * cost for cost in costs], note


def command():
    """Seconds a row, and batches a row, of `fit` on Parquet."""
    with tempfile.TemporaryDirectory() as folder:
        fit = partial(kinlearn.fit, folder, "y", "task", compare=False, out_of_core=True)
        seconds = []
        for k in range(3):
            rows(k).write_parquet(Path(folder) / f"{k}.parquet")
            took, result = timed(fit, 2 if k != 1 else 1)
            seconds.append(took)
    batches = int(result.model.notes[-1].split()[-2])
    return (seconds[2] - seconds[0]) / (2 * FILE_ROWS), batches / (3 * FILE_ROWS)


def report():
    X, y = dense_tasks(1_000_000, N_FEATURES, N_TASKS)
    per_task, (svm_costs, note) = seconds_per_task(), svm(X, y)
    fits = {
        "`MultiTaskRidge`": ridge(X, y + X[:, 1]),
        "`RandomizedKernelPCA`": pca(X[:, 1:]),
        "`MultiTaskSVC`": svm_costs,
    }
    lines = []
    for name, (per_row, sent, passes, serial) in fits.items():
        parts = [
            per_row * ROWS / WORKERS,
            IN_TURN * sent / BYTES_PER_SECOND,
            passes * TASKS_PER_PASS * per_task,
            serial,
        ]
        costs = [f"{1e6 * per_row:.2g} µs", f"{sent / 1e6:.3g} MB", passes]
        lines.append([name, *costs, *map(duration, [*parts, sum(parts)])])
    header = ["fit", "a row", "a partition sends", "passes"]
    header += ["computing", "network", "scheduling", "in one place", "estimated total"]
    per_row, batches = command()
    return (
        f"{table(header, lines)}\n\nDask takes {duration(per_task)} a task. {note}\n\n"
        f"`kinlearn fit` on Parquet takes {1e6 * per_row:.2g} µs a row, so "
        f"{duration(per_row * ROWS / WORKERS)} on each worker. Its {batches * ROWS:,.0f} batches, at "
        f"about twenty tasks each, take {duration(20 * batches * ROWS * per_task)} to schedule."
    )
