"""Dual coordinate descent for one plane with an exact kernel, on working sets of cached rows.

The working sets follow SVMlight (Joachims, 1999): the rows that most violate the optimality
conditions in each direction. The last set's rows that are not at a bound stay, to prevent zigzagging.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from kinlearn._base.threads import Workers
from kinlearn.multitask import _kernel_loops as loops
from kinlearn.multitask._coordinate import GapHistory
from kinlearn.multitask._dual import PlaneSolution, RowLosses, inner, relative_gap
from kinlearn.multitask._kernel_cache import KernelCache

# A larger working set reads fewer kernel rows in all, which pays once those are long.
_WORKING_SET, _LARGE_WORKING_SET, _MANY_ROWS = 256, 512, 4000
_MOST_STAYING = 0.6  # of the working set
_SWEEPS_PER_SET = 100
_READ_COST = 5  # of an entry of a block, in multiply-adds, as each is fetched from far away
_REDUCTION = 0.2  # a working set is left once its violations are this share of the largest


class TaskKernel(NamedTuple):
    """M = (K + 1)∘(s + (1 − s)[same task]), for rows that are sorted by task."""

    cache: KernelCache
    tasks: np.ndarray
    starts: np.ndarray
    sharing: float
    workers: Workers

    def block(self, rows: np.ndarray) -> np.ndarray:
        block, slots = np.empty((len(rows), len(rows))), self.cache.slots(rows, self.workers)
        given = self.cache.values, slots, rows, self.tasks[rows], self.sharing, block
        count = self.workers.shares(_READ_COST * block.size)
        self.workers.map(lambda share: loops.fill_block(*given, share, count), range(count))
        return block

    def add_product(self, rows: np.ndarray, steps: np.ndarray, scores: np.ndarray) -> None:
        """scores += M[:, rows] @ steps."""
        cache, tasks, starts, sharing, workers = self
        for first in range(0, len(rows), cache.capacity):
            some = slice(first, first + cache.capacity)
            slots, own = cache.slots(rows[some], workers), tasks[rows[some]]
            add = partial(loops.add_rows, cache.values, slots, steps[some], own, starts, sharing)
            workers.map_rows(partial(_over, add, scores), len(scores), len(slots))


def _over(add: Callable[..., None], scores: np.ndarray, span: slice) -> None:
    add(scores, span.start, span.stop)


def solve_kernel(
    matrix: TaskKernel,
    loss: RowLosses,
    start: np.ndarray | None,
    tol: float,
    max_passes: float,
    fallback_cost: float,
) -> PlaneSolution:
    """Solve from the multipliers `start`, if there are any. The weights are the multipliers.

    A pass is the work of reading all of M once. `fallback_cost` is as in `GapHistory.is_too_slow`.
    """
    n, arrays = len(matrix.tasks), tuple(loss)
    size = min(_WORKING_SET if n < _MANY_ROWS else _LARGE_WORKING_SET, matrix.cache.capacity)
    multipliers, scores = _starting_point(matrix, loss, start)
    violations, staying, history = np.empty(n), np.empty(0, np.intp), GapHistory()
    rng = np.random.default_rng(0)  # rows sorted by task or class would be swept in the worst order
    passes = 0.0
    while True:
        primal, dual = loops.measure(arrays, multipliers, scores, violations)
        gap, largest = relative_gap(primal, dual), max(violations.max(), -violations.min())
        if gap <= tol or largest == 0 or passes >= max_passes:
            break
        if history.is_too_slow(passes, gap, tol, fallback_cost):
            break
        rows = np.sort(_working_set(violations, staying, size)) if size < n else np.arange(n)
        order = rng.permutation(len(rows))
        before, own = multipliers[rows], RowLosses(*(field[rows] for field in loss))
        after, goal = before.copy(), _REDUCTION * largest
        steps = loops.sweep_block(
            matrix.block(rows), order, tuple(own), after, scores[rows], goal, _SWEEPS_PER_SET
        )
        moved = np.flatnonzero(after != before)
        matrix.add_product(rows[moved], (after - before)[moved], scores)
        multipliers[rows] = after
        is_free = (after != 0) & (own.lo < after) & (after < own.hi)
        staying = rows[order[is_free[order]]][: int(_MOST_STAYING * size)]
        passes += (steps + n + 5 * size) * size / n**2
    return PlaneSolution(multipliers, multipliers, primal, gap, int(np.ceil(passes)))


def _starting_point(
    matrix: TaskKernel, loss: RowLosses, start: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The best feasible multiple of `start`, and its scores. It is never worse than zero."""
    scores = np.zeros(len(matrix.tasks))
    if start is None:
        return np.zeros(len(scores)), scores
    bounds = np.where(start > 0, loss.hi, loss.lo)
    rows = np.flatnonzero((start != 0) & (bounds != 0))
    start = np.where(bounds != 0, start, 0.0)
    matrix.add_product(rows, start[rows], scores)
    quadratic = inner(start, scores)
    best = max(loss.gain(start), 0.0) / quadratic if quadratic > 0 else 0.0
    scale = np.min(bounds[rows] / start[rows], initial=best)
    return np.clip(scale * start, loss.lo, loss.hi), scale * scores


def _working_set(violations: np.ndarray, staying: np.ndarray, size: int) -> np.ndarray:
    """Pick as many rows whose multiplier should rise as should fall. This overwrites `violations`.

    M includes the constant feature, so multipliers that all moved one way would soon block each other.
    """
    violations[staying] = 0.0
    quota, chosen = (size - len(staying)) // 2, [staying]
    for signed in (violations, -violations):
        rows = np.flatnonzero(signed < 0)
        chosen.append(
            rows[np.argpartition(signed[rows], quota)[:quota]] if len(rows) > quota else rows
        )
    return np.concatenate(chosen)
