"""The linear design, whose Newton matrix is an arrow: a block per task and a shared border."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrs

from kinlearn._base.threads import Workers
from kinlearn._base.validation import dense
from kinlearn.multitask import _arrow_loops as loops
from kinlearn.multitask._dual import NewtonStep, inner

_COPY_BLOCK = 2**16  # values transposed at a time, so that both layouts stay in cache


def feature_major(features: Any, order: np.ndarray, constant: float) -> np.ndarray:
    """The rows `order` of dense or sparse `features`, and a constant, as features × rows."""
    columns = np.empty((features.shape[1] + 1, len(order)))
    step = max(_COPY_BLOCK // len(columns), 64)
    for start in range(0, len(order), step):
        columns[:-1, start : start + step] = dense(features[order[start : start + step]]).T
    columns[-1] = constant
    return columns


class ArrowDesign:
    """Row i of Φ holds shared∘z_i for the shared plane, and own∘z_i for its task's deviation.

    θ has a line per task and a last line for the shared plane. A Newton system costs
    O(nd² + Td³), and less where tasks have fewer rows than features, unless `by_features` gives
    those the d × d form too, which is slower and loses fewer digits.
    """

    def __init__(
        self,
        columns: np.ndarray,
        starts: np.ndarray,
        shared: np.ndarray,
        own: np.ndarray,
        workers: Workers,
        by_features: bool = False,
    ) -> None:
        self.columns, self.starts, self.shared, self.own = columns, starts, shared, own
        self.workers = workers
        d, n = columns.shape
        sizes = np.diff(starts)
        heights = np.full(len(sizes), d) if by_features else np.minimum(sizes, d)
        self.lines = np.concatenate([[0], np.cumsum(heights)])
        self._signs = np.repeat(np.where(heights < d, 1.0, -1.0), heights)[:, None]
        self._has_tall, self.has_short = heights.max() == d, heights.min() < d
        effort = np.cumsum(sizes + 3 * heights + 1)
        shares = np.linspace(0, effort[-1], workers.shares(n * d) + 1)
        cuts = np.unique(np.searchsorted(effort, shares, side="right"))
        self._spans = list(pairwise(cuts.tolist()))

    def _per_span(self, run: Callable[[int, int], Any]) -> list[Any]:
        if len(self._spans) == 1:
            return [run(*self._spans[0])]
        return self.workers.map(lambda span: run(*span), self._spans)

    def planes(self, weights: np.ndarray) -> np.ndarray:
        """Each task's w_t = u + v_t, then u."""
        planes = weights * self.own
        planes[-1] = 0.0
        planes += weights[-1] * self.shared
        return planes

    def scores(self, weights: np.ndarray) -> np.ndarray:
        planes, scores = self.planes(weights), np.zeros(self.columns.shape[1])
        self._per_span(
            lambda first, last: loops.project(
                first, last, self.columns, self.starts, planes, scores
            )
        )
        return scores

    def weights(self, multipliers: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(self.starts), len(self.columns)))
        self._per_span(
            lambda first, last: loops.sum_rows(
                first, last, self.columns, self.starts, multipliers, sums
            )
        )
        total = sums.sum(axis=0)
        sums *= self.own
        sums[-1] = total * self.shared
        return sums

    def squared_norm(self, weights: np.ndarray) -> float:
        return inner(weights, weights)

    def rebalance(
        self, multipliers: np.ndarray, curvature: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        solve = self.factor(curvature)
        for _ in range(
            2
        ):  # a large curvature magnifies rounding errors, which a second step removes
            step = solve(multipliers, weights)
            multipliers -= curvature * self.scores(step)
            weights = weights + step
        return weights

    def model_weights(self, weights: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        # Φᵀa would lose digits to cancellation when C or the features are large.
        return weights

    def factor(self, curvature: np.ndarray) -> NewtonStep:
        d, lines, own = len(self.columns), self.lines, self.own
        factors = np.zeros((lines[-1], 2 * d))

        def factor_span(first: int, last: int) -> np.ndarray:
            schur, gram, scales = np.zeros((d, d)), np.zeros((d + 3, d + 3)), np.empty(d)
            arrays = (self.columns, self.starts, lines, own, curvature, factors)
            # Each is compiled only if it is needed.
            if self._has_tall:
                loops.fill_tall_tasks(first, last, *arrays, schur, gram)
            if self.has_short:
                loops.fill_short_tasks(first, last, *arrays, scales)
            loops.eliminate(first, last, lines, factors, scales)
            own_lines = slice(lines[first], lines[last])
            coupled = factors[own_lines, d:]
            return schur + coupled.T @ (self._signs[own_lines] * coupled)

        border = self.shared[:, None] * sum(self._per_span(factor_span)) * self.shared
        loops.eliminate(0, 1, np.array([0, d]), border, np.empty(d))

        def step(pull: np.ndarray, weights: np.ndarray | float) -> np.ndarray:
            sides = self.weights(pull)
            sides -= weights

            def reduce_span(first: int, last: int) -> np.ndarray:
                coupling = np.zeros(d)
                loops.reduce_tasks(
                    first, last, lines, own, factors, sides, coupling, np.empty(2 * d)
                )
                return coupling

            reduced = sides[-1] - self.shared * sum(self._per_span(reduce_span))
            sides[-1] = dpotrs(border.T, reduced, lower=True)[0]
            shared_step = self.shared * sides[-1]
            self._per_span(
                lambda first, last: loops.finish_tasks(
                    first, last, lines, own, factors, sides, shared_step, np.empty(d)
                )
            )
            return sides

        return step
