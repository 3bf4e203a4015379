"""Dual coordinate descent for one plane, with shrinking and safe screening.

A solver's `price` is what another would cost, in passes. It gives up once that looks the cheaper.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from kinlearn.multitask import _coordinate_loops as loops
from kinlearn.multitask._dual import Loss, Solution, inner, relative_gap

MAX_PASSES = 10_000
_PASSES_PER_CHECK = 10
# The intercepts' slowest pace, and the passes after which they stop lagging, so that a fit must converge.
_PACE, _PASSES_AT_PACE = 0.05, 100
_WORKING_SET = 256
_SWEEPS_PER_SET = 100


class Screening:
    """The duality gap, and the box that safe screening has narrowed so far."""

    def __init__(self, loss: Loss, diagonal: np.ndarray) -> None:
        self.loss, self.diagonal = loss, diagonal
        self.box = loss._replace(lo=loss.lo.copy(), hi=loss.hi.copy())
        self.primal = self.gap = np.inf
        self._gaps: list[tuple[float, float]] = []

    def is_hopeless(self, passes: float, tol: float, price: float) -> bool:
        """Whether, at its recent pace, descent needs more than `price` further passes."""
        self._gaps.append((passes, min([self.gap, *(gap for _, gap in self._gaps[-1:])])))
        if passes < price / 5:
            return False
        then, before = self._gaps[len(self._gaps) // 2 - 1]
        now = max(self._gaps[-1][1], tol)
        return bool((passes - then) * np.log(now / tol) > price * np.log(before / now))

    def update(
        self, multipliers: np.ndarray, scores: np.ndarray, cross: float = 0.0, square: float = 0.0
    ) -> None:
        """Measure the gap, and pin each multiplier whose optimal value it proves.

        The scores are of θ = Φᵀa − lag, where `cross` is θ·lag and `square` is ‖lag‖². None is
        further than √(gap·M_ii) from its optimum, or √2 times that with a lag. Where that interval
        holds no kink of the row's loss, the optimal multiplier is lo, 0 or hi.
        """
        loss, box, product = self.loss, self.box, inner(multipliers, scores)
        self.primal = (product - cross) / 2 + loss.total(scores)
        dual = loss.gain(multipliers) - (product + cross + square) / 2
        self.gap = relative_gap(self.primal, dual)
        radius = np.sqrt((1 + (square > 0)) * (self.gap + 1e-14) * self.primal * self.diagonal)
        residual = scores - loss.target
        beyond = np.abs(residual) - loss.epsilon
        value = np.where(beyond < 0, 0.0, np.where(residual > 0, loss.lo, loss.hi))
        # The sweeps only move a multiplier within its box, so one is pinned once it has arrived.
        proven = (np.abs(beyond) > radius) & (multipliers == value)
        box.lo[proven] = box.hi[proven] = value[proven]


def pack_rows(features: Any) -> loops.CsrArrays:
    """Dense or CSR `features` in the one form that the loops are compiled for."""
    if sparse.issparse(features) and features.nnz:
        values, pointers = features.data, features.indptr
        columns = features.indices.astype(np.uint32)
    elif sparse.issparse(features):
        values, columns, pointers = np.empty(0), np.empty(0, np.uint32), features.indptr
    else:
        values, columns = np.ravel(features), np.empty(0, np.uint32)
        pointers = np.arange(len(features) + 1) * features.shape[1]
    return np.require(values, np.float64, ["C", "W"]), columns, pointers.astype(np.int64)


def solve_linear(
    rows: loops.CsrArrays,
    tasks: np.ndarray,
    n_tasks: int,
    constant: float,
    sharing: np.ndarray,
    squared_norms: np.ndarray,
    loss: Loss,
    tol: float,
    max_passes: float,
    price: float,
) -> Solution:
    """Each pass costs O(non-zeros). The solution's weights are each task's plane, then u.

    Beside rows of unit length, an intercept doubles each row's curvature and jolts every other score.
    So it follows at a slower `pace`, as in the method of multipliers, unless that holds up the gap.
    """
    n = len(tasks)
    planes = np.zeros((n_tasks + 1, len(sharing)))
    model = (rows, tasks, constant, planes[-1], planes[:-1])
    multipliers, scores = np.zeros(n), np.zeros(n)
    # Rows of zeros without a constant are possible in a twin model; they have no curvature.
    own = np.maximum(squared_norms, 1e-100)
    screening = Screening(loss, own + constant**2)
    screening.update(multipliers, scores)
    visits, budget = 0, int(max_passes * n)
    lags, pace = np.zeros(n_tasks + 1), 1.0
    if constant:
        pace = float(np.clip(_PACE * own.mean() / constant**2, _PACE, 1.0))
    while screening.gap > tol and visits < budget:
        if screening.is_hopeless(visits / n, tol, price):
            break
        box = screening.box
        active = np.flatnonzero(box.lo < box.hi)
        goal = max(tol / 2, screening.gap / 100) * screening.primal
        allowed = min(_PASSES_PER_CHECK * n, budget - visits)
        arrays: Any = (sharing, own + pace * constant**2, tuple(box), multipliers, active, lags)
        limits: Any = (pace, goal, allowed, visits)
        visits += max(loops.sweep_linear(*model, *arrays, *limits), n // 4 + 1)
        loops.score_rows(*model, scores)
        squares = (constant * lags) ** 2
        square = sharing[-1] * squares[-1] + (1 - sharing[-1]) * squares[:-1].sum()
        screening.update(multipliers, scores, constant * inner(planes[:, -1], lags), square)
        if square > screening.gap * screening.primal or visits > _PASSES_AT_PACE * n:
            pace = min(3 * pace, 1.0)
    planes[:-1] += planes[-1]
    return Solution(planes, multipliers, screening.primal, screening.gap, -(-visits // n))


class RowCache:
    """Rows of M, computed on demand. Beyond `capacity`, the least recently used make way."""

    def __init__(self, compute: Callable[[np.ndarray], np.ndarray], n: int, capacity: int) -> None:
        self._compute = compute
        self.capacity = min(max(capacity, 2), n)
        self.lines = np.empty((self.capacity, n))
        self._slot_of = np.full(n, -1)
        self._row_in = np.full(self.capacity, -1)
        self._used_at = np.zeros(self.capacity, np.int64)
        self._clock = 0

    def slots(self, rows: np.ndarray) -> np.ndarray:
        """Where in `lines` the distinct `rows` are, until the next call."""
        self._clock += 1
        held = self._slot_of[rows]
        self._used_at[held[held >= 0]] = self._clock
        missing = rows[held < 0]
        if len(missing):
            free = np.argsort(self._used_at, kind="stable")[: len(missing)]
            evicted = self._row_in[free]
            self._slot_of[evicted[evicted >= 0]] = -1
            self._slot_of[missing], self._row_in[free] = free, missing
            self._used_at[free] = self._clock
            self.lines[free] = self._compute(missing)
        return self._slot_of[rows]


def solve_kernel(
    cache: RowCache, diagonal: np.ndarray, loss: Loss, tol: float, max_passes: float, price: float
) -> Solution:
    """Descend on working sets of the rows with the steepest descents, whose kernel rows are cached.

    A pass is the work of reading all of M once. The solution's weights are its multipliers.
    """
    n = len(diagonal)
    size = min(_WORKING_SET, cache.capacity)
    multipliers, scores, descents = np.zeros(n), np.zeros(n), np.empty(n)
    screening = Screening(loss, diagonal)
    screening.update(multipliers, scores)
    # Rows sorted by task or class would be swept in the worst order.
    rng = np.random.default_rng(0)
    passes, fresh = 0.0, np.empty(0, np.intp)
    while screening.gap > tol and passes < max_passes:
        if screening.is_hopeless(passes, tol, price):
            break
        loops.measure_descents(tuple(screening.box), multipliers, scores, descents)
        if descents.max() <= 0:
            break
        # Every entry of M is positive, so multipliers that all move one way would soon stop each
        # other: take as many of each direction. Rows that stay a second round prevent zigzags.
        directions = np.sign(loss.target - scores - loss.epsilon * np.sign(multipliers))
        signed = np.maximum(descents, 0) * directions
        staying = fresh
        signed[staying] = 0.0
        quota = max(size // 4, 1)
        ranked = np.argsort(signed)
        fresh = np.concatenate([ranked[:quota], ranked[-quota:]])
        fresh = fresh[signed[fresh] != 0][: size // 2]
        chosen = rng.permutation(np.concatenate([staying, fresh]) if size < n else n)
        slots = cache.slots(chosen)
        block, moved = cache.lines[np.ix_(slots, chosen)], multipliers[chosen]
        part = tuple(field[chosen] for field in screening.box)
        steps = loops.sweep_block(
            block, part, moved, scores[chosen], descents.max() / 10, _SWEEPS_PER_SET
        )
        loops.add_rows(cache.lines, slots, moved - multipliers[chosen], scores)
        multipliers[chosen] = moved
        passes += (steps + n + 5 * size) * size / n**2
        screening.update(multipliers, scores)
    return Solution(multipliers, multipliers, screening.primal, screening.gap, int(np.ceil(passes)))
