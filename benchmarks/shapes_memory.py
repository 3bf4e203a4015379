"""The peak memory of smooth fits of 500,000 rows. Each has a process of its own."""

import subprocess
import sys
import time

import numpy as np
import polars as pl
from common import duration, peak_memory, table

import kinlearn

CURVES = " + ".join(f"s(column_{k})" for k in range(10))
FITS = {
    "`--shape smooth`, of a number": {"target": "y", "task": "g", "shape": "smooth"},
    "the same, of a label": {"target": "y", "task": "g", "shape": "smooth"},
    "a formula with ten `s()` and `(1` &#124; `g)`": {"formula": f"y ~ {CURVES} + (1 | g)"},
}


def run(name, n=500_000):
    rng = np.random.default_rng(0)
    X, g = rng.normal(size=(n, 10)), rng.integers(500, size=n)
    y = rng.normal(np.sin(2 * X[:, 0]) + X[:, 1] ** 2 / 2 + X[:, 2] + rng.normal(size=500)[g])
    rows, start = (
        pl.DataFrame(X).with_columns(g=g, y=y > 0 if "label" in name else y),
        time.process_time(),
    )
    del X
    kinlearn.fit(rows, compare=False, **FITS[name])
    print(time.process_time() - start, peak_memory())


def report():
    rows = []
    for name in FITS:
        seconds, memory = map(
            float, subprocess.check_output([sys.executable, __file__, name]).split()
        )
        rows.append([name, duration(seconds), f"{memory / 1e9:.2f} GB"])
    return table(["fit", "time", "peak memory"], rows)


if __name__ == "__main__":
    run(sys.argv[1])
