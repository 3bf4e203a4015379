"""Ten times the rows: the time in memory, and the peak memory when rows come in batches."""

import subprocess
import sys

import numpy as np
from common import duration, peak_memory, table
from mixed_common import draw, ours, random_case
from mixed_speed import schools

from kinlearn._base.batches import Batches
from kinlearn._base.partitioned import PartitionedArray
from kinlearn.glm.design import Design
from kinlearn.glm.terms import INTERCEPT, GroupTerm, Terms
from kinlearn.mixed.solver import fit_mixed


def batch(seed, n=100_000):
    rng, effects = np.random.default_rng(seed + 1), np.random.default_rng(0).normal(size=(2, 1000))
    features, codes = (
        rng.normal(size=(n, 5)),
        (rng.integers(1000, size=n), rng.integers(50, size=n)),
    )
    scores = features.sum(axis=1) + effects[0, codes[0]] + effects[1, codes[1]]
    return Design(features, draw(rng, "gaussian", scores), np.ones(n), codes)


def in_batches(count):
    rows = PartitionedArray(Batches.of(range(count)).map(batch), batch(0, 0))
    fit_mixed(rows, Terms((INTERCEPT, *range(5)), (), (GroupTerm(0), GroupTerm(1))))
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
        code = f"import mixed_scaling; mixed_scaling.in_batches({count})"
        peak = int(subprocess.check_output([sys.executable, "-c", code]))
        peaks.append([f"{count * 100_000:,}", f"{peak / 1e6:.0f} MB"])
    first = table(["design", "family", "rows", "time", "ten times the rows", "ratio"], rows)
    return first + "\n\n" + table(["Gaussian rows, in batches of 100,000", "peak memory"], peaks)
