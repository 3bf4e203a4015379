"""What the interior point method holds for some rows, and what it does with them in each pass."""

from collections.abc import Callable, Iterable
from copy import copy
from typing import Any, Self

import numpy as np

from kinlearn.multitask import _interior_loops as loops
from kinlearn.multitask._dual import Loss, Terms, inner

_START_OFFSET = 0.5  # took the fewest iterations over balanced, imbalanced and many-task problems


class Hinges:
    """The barrier's variables (see the loops). Each public method is one pass, in order of use.

    A pass that takes an array is given the rows' scores, of θ or of a step, and may keep it.
    `room` may give N_LASTING arrays, in which to keep the values that last through all passes.
    """

    N_LASTING = 12

    def __init__(self, loss: Loss, room: Iterable[np.ndarray] = ()) -> None:
        self._room = list(room)
        self._loss = Loss(*map(self._lasting, loss))
        self._states: list[tuple[np.ndarray, ...]] = []
        self._predicted = self._change = self._curvature = self.multipliers = np.empty(0)
        self._borrowed = False

    def fork(self) -> Self:
        """A copy whose passes leave this one unchanged. Arrays are copied only when they change."""
        fork = copy(self)
        fork._borrowed = True
        return fork

    def __sizeof__(self) -> int:
        held = [self._predicted, self._change, self._curvature, self.multipliers, *self._loss]
        return sum(array.nbytes for arrays in [held, *self._states] for array in arrays)

    def _lasting(self, values: np.ndarray) -> np.ndarray:
        if not self._room:
            return values
        line = self._room.pop(0)
        line[:] = values
        return line

    def _run(self, loop: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [loop(state, *arguments) for state in self._states]

    def _gather(self, loop: Callable[..., Any], *inputs: np.ndarray) -> list[np.ndarray]:
        """The two values per row that `loop` adds up."""
        sums = [np.zeros(len(self._loss.lo)) for _ in range(2)]
        self._run(loop, *inputs, *sums)
        return sums

    def _measure(self, change: np.ndarray, aim: float, keep: float) -> Terms:
        rates = np.zeros(len(change))
        second_order = sum(self._run(loops.measure_step, self._predicted, change, rates, aim, keep))
        return Terms((second_order,), float(rates.max()))

    def least_squares(self) -> Terms:
        """A quadratic that resembles the loss."""
        curvature = (self._loss.hi - self._loss.lo) / (8 * _START_OFFSET)
        return Terms(neg_gradients=(curvature * self._loss.target,), curvature=curvature)

    def start(self, scores: np.ndarray) -> Terms:
        """Set the variables, and `linearise`. Totals: the barrier's weight, the complementarity."""
        loss, self._states = self._loss, []
        # Masks multiply instead of selecting: np.where is slow on rows in no order.
        second = loss.lo * (loss.hi > 0)
        mass = slack = 0.0
        scores -= loss.target
        for cost in [loss.hi + (loss.lo - second)] + [second] * bool(second.any()):
            margin, size = np.sign(cost), np.abs(cost)
            margin *= scores
            margin += loss.epsilon
            above = np.maximum(margin, 0.0)
            above += _START_OFFSET
            below = np.subtract(above, margin, out=margin)
            variables = map(self._lasting, (cost, np.full(len(cost), 0.5), above, below))
            self._states.append((*variables, np.zeros(len(cost), np.int8)))
            mass += 2 * float(size.sum())
            slack += (inner(size, above) + inner(size, below)) / 2
        return self.linearise()._replace(totals=(mass, slack))

    def linearise(self) -> Terms:
        """The predictor's Newton system."""
        self._curvature = self.multipliers = np.empty(0)
        neg_gradient, curvature = self._gather(loops.add_newton_terms)
        return Terms(neg_gradients=(neg_gradient,), curvature=curvature)

    def predict(self, change: np.ndarray) -> Terms:
        """The predictor's limit and second-order complementarity, and the corrector's gradient.

        That gradient is linear in the aim, which these results decide, so its slope comes too.
        """
        self._predicted = change
        neg_gradients = self._gather(loops.add_corrector_terms, change)
        return self._measure(change, 0.0, 0.0)._replace(neg_gradients=tuple(neg_gradients))

    def correct(self, change: np.ndarray, *, aim: float) -> Terms:
        """The corrected step's limit."""
        self._change = change
        return self._measure(change, aim, 1.0)

    def move(self, *, aim: float, length: float, linearise: bool) -> Terms:
        """Take the corrected step. Totals: the complementarity, the loss."""
        if self._borrowed:
            self._states = [(cost, *map(np.copy, rest)) for cost, *rest in self._states]
        sums = self._run(loops.take_step, self._predicted, self._change, aim, length)
        self._predicted = self._change = np.empty(0)
        totals = tuple(map(sum, zip(*sums, strict=True)))
        return self.linearise()._replace(totals=totals) if linearise else Terms(totals)

    def snap(self) -> Terms:
        """Put multipliers that are near a bound on it, and give the Newton system of the others."""
        self.multipliers, self._curvature = self._gather(loops.add_snapped_terms)
        return Terms(neg_gradients=(self.multipliers,), curvature=self._curvature)

    def rebalance(self, change: np.ndarray, *, last: bool) -> Terms:
        """Let the free multipliers follow a step."""
        change *= self._curvature
        return self._set(np.subtract(self.multipliers, change, out=change), last)

    def adopt(self, *, weights: np.ndarray) -> Terms:
        """As `rebalance`, where θ has a value per row: the free multipliers equal it."""
        return self._set(np.where(self._curvature > 0, weights, self.multipliers), True)

    def _set(self, multipliers: np.ndarray, clip: bool) -> Terms:
        if clip:
            np.clip(multipliers, self._loss.lo, self._loss.hi, out=multipliers)
        self.multipliers = multipliers
        return Terms(neg_gradients=(multipliers,))

    def objectives(self, scores: np.ndarray) -> Terms:
        """Totals: the primal's loss and the dual's linear term, computed exactly."""
        return Terms((self._loss.total(scores), self._loss.gain(self.multipliers)))
