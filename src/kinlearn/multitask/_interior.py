"""Mehrotra's predictor-corrector interior point method for one plane."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from kinlearn.multitask import _interior_loops as loops
from kinlearn.multitask._dual import Design, Loss, Solution, certify, inner

MAX_ITER = 200
# These three took the fewest iterations over balanced, imbalanced, tall and many-task problems.
_START_OFFSET = 0.5
_MOST_CENTRING = 0.3
_STEP_FRACTION = 0.99
# Snapping removes most of the gap, so it is first tried this many times above the tolerance.
_FIRST_SNAP = 100.0
_ROUNDING = 1e-15


class _Hinges:
    """The barrier's variables (see the loops), divided among threads by rows."""

    def __init__(self, design: Design, loss: Loss, scores: np.ndarray) -> None:
        # Masks multiply instead of selecting: np.where is slow on rows in no order.
        rises = loss.hi > 0
        second = loss.lo * rises
        costs = [loss.hi + (loss.lo - second)] + [second] * bool(second.any())
        self.mass = self.slack = self.loss = 0.0
        self._states = []
        scores -= loss.target
        for cost in costs:
            margin, size = np.sign(cost), np.abs(cost)
            margin *= scores
            margin += loss.epsilon
            above = np.maximum(margin, 0.0)
            above += _START_OFFSET
            below = np.subtract(above, margin, out=margin)
            self._states.append(
                (cost, np.full(len(cost), 0.5), above, below, np.zeros(len(cost), np.int8))
            )
            self.mass += 2 * float(size.sum())
            self.slack += (inner(size, above) + inner(size, below)) / 2
        self.pull, self.curvature, self.rates = np.zeros((3, len(scores)))  # scratch
        self._workers = design.workers
        cuts = np.linspace(0, len(scores), self._workers.shares(10 * len(scores)) + 1).astype(int)
        self._spans = [slice(*span) for span in pairwise(cuts)]

    def run(
        self, loop: Callable[..., Any], per_row: tuple[np.ndarray, ...], *scalars: float
    ) -> list[Any]:
        if len(self._spans) == 1:
            return [loop(*state, *per_row, *scalars) for state in self._states]

        def run_span(span: slice) -> list[Any]:
            return [
                loop(*[array[span] for array in state + per_row], *scalars)
                for state in self._states
            ]

        return [result for part in self._workers.map(run_span, self._spans) for result in part]

    def gather(self, loop: Callable[..., Any], *inputs: Any) -> tuple[np.ndarray, np.ndarray]:
        """The pull and curvature that `loop` adds up, valid until the next call."""
        self.pull.fill(0.0)
        self.curvature.fill(0.0)
        self.run(loop, (*inputs[:1], self.pull, self.curvature), *inputs[1:])
        return self.pull, self.curvature

    def longest_step(
        self, predicted: np.ndarray, change: np.ndarray, aim: float, keep: float
    ) -> tuple[float, float]:
        """The step that reaches a bound, and the step's second-order complementarity."""
        rates = self.rates
        rates.fill(0.0)
        second_order = sum(self.run(loops.measure_step, (predicted, change, rates), aim, keep))
        return 1.0 / max(float(rates.max()), _ROUNDING), second_order


def solve_interior_point(design: Design, loss: Loss, tol: float, max_iter: int | None) -> Solution:
    """Solve to a relative duality gap of `tol`, or return the best point reached."""
    weights = _least_squares_start(design, loss)
    hinges = _Hinges(design, loss, design.scores(weights))
    if hinges.mass == 0:
        return certify(design, loss, weights, np.zeros(len(loss.lo)), 0)
    best: Solution | None = None
    snap_below, lowest = _FIRST_SNAP * tol, np.inf
    last = max_iter or MAX_ITER
    for n_iter in range(1, last + 1):
        length = _advance(design, hinges, weights)
        estimate = hinges.slack / (hinges.loss + design.squared_norm(weights) / 2)
        lowest = min(lowest, hinges.slack)
        # Past the reach of the arithmetic, steps vanish or the slack climbs again.
        exhausted = n_iter == last or not (
            estimate > _ROUNDING and hinges.slack < 1e3 * lowest and length > 1e-8
        )
        if estimate > snap_below and not exhausted:
            continue
        solution = _snap(design, loss, hinges, weights, n_iter)
        if best is None or solution.gap < best.gap:
            best = solution
        if best.gap <= tol or exhausted:
            break
        snap_below = estimate * min(max(tol / solution.gap, 0.05), 0.5)
    assert best is not None
    return best._replace(n_iter=n_iter)


def _least_squares_start(design: Design, loss: Loss) -> np.ndarray:
    curvature = (loss.hi - loss.lo) / (8 * _START_OFFSET)
    return design.factor(curvature)(curvature * loss.target, 0.0)


def _advance(design: Design, hinges: _Hinges, weights: np.ndarray) -> float:
    """One iteration, on `hinges` and `weights` in place. Returns the step's length."""
    # With nothing kept of the predictor, any finite array can stand for it.
    pull, curvature = hinges.gather(loops.add_pull, hinges.rates, 0.0, 0.0)
    solve = design.factor(curvature)
    predicted = design.scores(solve(pull, weights))
    length, second_order = hinges.longest_step(predicted, predicted, 0.0, 0.0)
    length = min(length, 1.0)
    remaining = max(1 - length + length**2 * second_order / hinges.slack, 0.0)
    aim = min(remaining**3, _MOST_CENTRING) * hinges.slack / hinges.mass

    step = solve(hinges.gather(loops.add_pull, predicted, aim, 1.0)[0], weights)
    change = design.scores(step)
    length = min(_STEP_FRACTION * hinges.longest_step(predicted, change, aim, 1.0)[0], 1.0)
    sums = hinges.run(loops.take_step, (predicted, change), aim, length)
    hinges.slack, hinges.loss = map(sum, zip(*sums, strict=True))
    weights += length * step
    return length


def _snap(
    design: Design, loss: Loss, hinges: _Hinges, weights: np.ndarray, n_iter: int
) -> Solution:
    """Put multipliers that are near a bound on it, and let one Newton step move the others."""
    multipliers, curvature = hinges.gather(loops.add_snapped_pull)
    weights = design.rebalance(multipliers, curvature, weights)
    multipliers = np.clip(multipliers, loss.lo, loss.hi)
    return certify(design, loss, weights, multipliers, n_iter)
