"""Ten times the rows: the time in memory, and the peak memory when rows come from files."""

import subprocess
import sys
import tempfile

import numpy as np
import polars as pl
from common import duration, peak_memory, table
from mixed_common import draw, ours, random_case
from mixed_speed import schools

import kinlearn


def write_rows(path, count, n=100_000):
    effects = np.random.default_rng(0).normal(size=(2, 1000))
    for seed in range(count):
        rng = np.random.default_rng(seed + 1)
        X, a, b = rng.normal(size=(n, 5)), rng.integers(1000, size=n), rng.integers(50, size=n)
        y = draw(rng, "gaussian", X.sum(axis=1) + effects[0, a] + effects[1, b])
        pl.DataFrame(X, [*"vwxzu"]).with_columns(a=a, b=b, y=y).write_parquet(
            f"{path}/{seed}.parquet"
        )


def fit_file(path):
    formula = "y ~ v + w + x + z + u + (1 | a) + (1 | b)"
    kinlearn.fit(path, formula=formula, compare=False, out_of_core=True)
    print(peak_memory())


def report():
    rows = []
    for seed in range(2):
        ours(random_case(seed))
    for family, moving, n in [
        ("gaussian", 0, 100_000),
        ("gaussian", 0.05, 20_000),
        ("poisson", 0, 20_000),
    ]:
        cases = [schools(size, moving, family) for size in (n, 10 * n)]
        small, large = np.median(
            [[ours(case)[0].seconds for case in cases] for _ in range(3)], axis=0
        )
        sizes = f"{n:,} and {10 * n:,}"
        rows.append(
            [
                cases[0].name,
                family,
                sizes,
                duration(small),
                duration(large),
                f"{large / small:.1f}x",
            ]
        )
    peaks = []
    for count in (10, 100):
        with tempfile.TemporaryDirectory() as folder:
            write_rows(folder, count)
            code = f"import mixed_scaling; mixed_scaling.fit_file({folder!r})"
            peak = int(subprocess.check_output([sys.executable, "-c", code]))
        peaks.append([f"{count * 100_000:,}", f"{peak / 1e6:.0f} MB"])
    first = table(["design", "family", "rows", "time", "ten times the rows", "ratio"], rows)
    return first + "\n\n" + table(["Gaussian rows, in Parquet files", "peak memory"], peaks)
