"""What a user waits for before any work is done."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import duration, table, timed, times

FIRST_FIT = """
import time, numpy as np, polars as pl
{imports}
X = np.random.default_rng(0).standard_normal((300, 5))
frame = pl.DataFrame(X).with_columns(task=np.arange(300) % 3, y=X[:, 0] + X[:, 1] ** 3 > 0)
start = time.perf_counter()
{fit}
print(time.perf_counter() - start)
"""
OURS = FIRST_FIT.format(
    imports="from kinlearn import fit", fit="fit(frame, 'y', 'task', compare=False)"
)
SKGLM = FIRST_FIT.format(imports="from skglm import Lasso", fit="Lasso(0.01).fit(X, X[:, 0] ** 3)")


def cold_and_warm(code):
    """Median seconds of a first fit with an empty compile cache, and in a later process."""
    pairs = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            command = [sys.executable, "-c", code]
            pairs.append(
                [float(subprocess.check_output(command, env=environment)) for _ in range(2)]
            )
    return [sorted(column)[1] for column in zip(*pairs, strict=True)]


def report():
    command = [Path(sys.executable).with_name("kinlearn"), "--help"]
    shown, _ = timed(lambda: subprocess.check_output(command))
    imported, _ = timed(lambda: subprocess.check_output([sys.executable, "-c", "import sklearn"]))
    (cold, warm), (peer_cold, peer_warm) = cold_and_warm(OURS), cold_and_warm(SKGLM)
    rows = [
        ("`kinlearn --help`", shown, "`import sklearn`", imported, "above 1x"),
        (
            "compilation for `fit`",
            cold - warm,
            "skglm's first Lasso",
            peer_cold,
            "above 1x",
        ),
        (
            "first `fit` ever, compilation and tuning included",
            cold,
            "skglm's first Lasso",
            peer_cold,
            "",
        ),
        ("first `fit` of a later process", warm, "skglm's first Lasso", peer_warm, ""),
    ]
    return table(
        ["kinlearn", "time", "peer", "its time", "ratio", "target"],
        [
            [a, duration(ours), b, duration(theirs), times(theirs / ours), goal]
            for a, ours, b, theirs, goal in rows
        ],
    )
