"""Score tests of whether a fit's residuals cluster by period, or run in time (Lin, 1997)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kinlearn.mixed.fit import MixedFit
from kinlearn.terms.design import Design

_BLOCKS = (6, 24)  # the periods are cut into so many runs, to find slow and fast movement
_AMPLE_ROWS, _AMPLE_LEVELS = 10_000, 500


class TimeEvidence(NamedTuple):
    """Test statistics, each about standard normal, or lower, under the null hypothesis.

    Rows of one period may share `shocks`. The periods may follow each other in `runs`. And each of
    some groupings may have levels that `drift` apart.
    """

    shocks: float
    runs: float
    drift: list[float]


def time_evidence(
    fit: MixedFit, design: Design, periods: np.ndarray, groupings: Sequence[np.ndarray]
) -> TimeEvidence:
    """`design` has training rows, and `periods` their times. A row with no time is ignored."""
    is_used = np.isfinite(periods) & (design.weights > 0)
    rows: Any = slice(None) if is_used.all() else is_used
    if np.count_nonzero(is_used) < 2:
        return TimeEvidence(0.0, 0.0, [0.0] * len(groupings))
    _, gradient, curvature = fit.family.expansion(design.target, fit.fitted_scores(design))
    residuals, sizes = ((design.weights * each)[rows] for each in (gradient, curvature))
    period = _codes(periods[rows])
    count = period.max() + 1
    runs = [np.arange(count) * blocks // count for blocks in (*_BLOCKS, count // 2) if blocks > 1]
    # Rows of one task in one period may be alike for a reason of their own.
    sums, owners = residuals, period
    # In a panel that is sorted, each row is plainly a cell of its own.
    if np.ptp(tasks := design.tasks[rows]) and not _is_sorted_panel(tasks, period):
        sums = np.bincount(cells := _codes(tasks, period), residuals)
        owners = np.empty(len(sums), np.intp)
        owners[cells] = period
    by_period = np.bincount(period, residuals)
    common, drift = by_period / (np.bincount(period, sizes) + 1e-300), []
    for levels in (_codes(codes[rows]) for codes in groupings):
        some = _some_levels(levels)
        own = residuals[some] - sizes[some] * common[period[some]]
        drift.append(_drift(own, sizes[some], _codes(levels[some]), period[some], runs))
    in_runs = max(_clustering(by_period, each) for each in runs)
    return TimeEvidence(_clustering(sums, owners), in_runs, drift)


def _is_sorted_panel(tasks: np.ndarray, period: np.ndarray) -> bool:
    is_same = tasks[1:] == tasks[:-1]
    if (is_same & (period[1:] <= period[:-1])).any():
        return False
    return bool(np.bincount(np.append(tasks[:-1][~is_same], tasks[-1]) + 1).max() == 1)


def _some_levels(levels: np.ndarray) -> np.ndarray | slice:
    """The rows of as many whole levels as show any drift that matters."""
    count = levels.max() + 1
    share = max(_AMPLE_ROWS / len(levels), _AMPLE_LEVELS / count)
    if share > 0.5:
        return slice(None)
    return np.flatnonzero((np.random.default_rng(0).random(count) < share)[levels])


def _drift(
    residuals: np.ndarray,
    sizes: np.ndarray,
    levels: np.ndarray,
    period: np.ndarray,
    runs: list[np.ndarray],
) -> float:
    """The strongest evidence that a level's residuals are alike within runs of periods.

    A fit has taken part of each level's mean, and perhaps of its trend, which hides a drift. So each is
    taken out in full, and the expected clustering is lowered by the share that goes with it.
    """

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(levels, values) + 1e-300

    cells, found = [_codes(levels, run[period]) for run in runs], []
    masses = total(sizes := np.maximum(sizes, 0.0))
    # Each level is put on one scale, or the largest counts would decide alone.
    squares, dispersion = total(residuals**2), residuals @ residuals / (sizes.sum() + 1e-300)
    scales = np.sqrt((squares + dispersion * masses) / np.bincount(levels))
    residuals = residuals / scales[levels]
    since = period - (total(sizes * period) / masses)[levels]
    left_in_rows, left_in_cells = masses.copy(), [masses.copy() for _ in cells]
    for column in (np.ones(len(levels)), since * (np.abs(since) > 1e-6)):
        loadings, norms = sizes * column, total(sizes * column**2)
        residuals = residuals - loadings * (np.bincount(levels, residuals * column) / norms)[levels]
        left_in_rows -= total(loadings**2) / norms * (norms > 1e-200)
        for cell, left in zip(cells, left_in_cells, strict=True):
            left -= total(loadings * np.bincount(cell, loadings)[cell]) / norms * (norms > 1e-200)
            shares = np.maximum(left, 0) / np.maximum(left_in_rows, 1e-9 * masses)
            found.append(_clustering(residuals, cell, shares[levels]))
    return max(found)


def _codes(first: np.ndarray, second: np.ndarray | None = None) -> np.ndarray:
    """Each row's rank among the distinct values, or pairs of them."""
    keys = first if second is None else first * (second.max() + 1) + second
    keys = keys - keys.min()
    if (
        keys.max() > 4 * len(keys)
        or not ((whole := keys.astype(np.intp, copy=False)) == keys).all()
    ):
        return np.unique(keys, return_inverse=True)[1]
    is_present = np.zeros(whole.max() + 1, np.intp)  # small whole numbers need no sort
    is_present[whole] = 1
    return whole if is_present.all() else (is_present.cumsum() - 1)[whole]


def _clustering(sums: np.ndarray, clusters: np.ndarray, shares: np.ndarray | float = 1.0) -> float:
    """Whether some units' sums of residuals are alike within the clusters that hold them.

    If not, the clusters' squared sums add up to the units' own, each times its share. The variance is the
    sandwich one. The statistic is about a multiple of a chi-squared, and is made normal by its cube root
    (Wilson and Hilferty, 1931).
    """
    sums = sums * (1 / (max(sums.max(), -sums.min()) + 1e-300))
    own = sums**2
    total, squares = np.bincount(clusters, sums), np.bincount(clusters, own)
    expected, variance = (shares * own).sum(), 2 * (squares @ squares - own @ own)
    if not (variance > 1e-12 * (own @ own) and expected > 1e-12):
        return 0.0
    spread = variance / expected**2 / 9
    return float((np.cbrt(total @ total / expected) - 1 + spread) / spread**0.5)
