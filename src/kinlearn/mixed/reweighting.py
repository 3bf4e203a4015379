"""Families other than the Gaussian in the row-space form, by iteratively reweighted least squares.

Each Newton step is a weighted least squares fit, whose evidence is Laplace's approximation with the
weights held still (Breslow and Clayton, 1993). But the weights move with the variances, and ignoring
that makes a logistic model's variances far too small. So the variances are learned with a second
working target, which is less each row's skew: its score's variance times the slope of its log weight.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kinlearn._base.batches import Batches, unless_none
from kinlearn._base.validation import dense
from kinlearn.families.family import Family
from kinlearn.kernels.condensed import GroupMoments
from kinlearn.mixed._family_parameters import shape_slopes
from kinlearn.mixed._newton import Space, minimise
from kinlearn.mixed._results import OVERFLOW
from kinlearn.mixed._rows import add_up
from kinlearn.mixed.evidence import Learn, Posterior, Ties, learn_variances, least_gain, pruned
from kinlearn.mixed.row_space import Units, task_rows
from kinlearn.mixed.survey import TargetSummary
from kinlearn.terms.design import Design
from kinlearn.terms.planes import apply_planes

_BLOCK_VALUES = 2**16
_MAX_NEWTON_STEPS = 100
_STEPS_THAT_LEARN = 40  # later steps hold the variances, so that the iteration must end
# The quadratic model of the loss holds only nearby, and overstates the gain from rare rows that are
# badly fitted. So in one step a variance may grow only by this factor.
_GROWTH = 4.0
_SETTLED = 1e-9  # a relative fall in the objective that counts as converged
# A row's curvature is kept above this share of that at the mean, or its working target would overflow.
_LEAST_CURVATURE = 4e-5
# A variance with fewer degrees of freedom than this gets little of the skew correction. Its estimate
# is so noisy that underestimating it predicts better.
_AMPLE_FREEDOM = 10.0
_LARGEST_SKEW = 2.0  # it comes from a series in the score's variance, which fails beyond this


def moments_of(design: Design) -> GroupMoments:
    """The moments of the features and the target within each task, to be merged with other batches'."""
    return GroupMoments.of([design.tasks], [design.features, design.target], design.weights)


def stand_ins(moments: GroupMoments, n_features: int) -> Design:
    """A few weighted pseudo-rows with the same least squares solution. `target` is (rows, targets)."""
    (tasks,), values, weights = moments.pseudo_rows()
    return Design(values[:, :n_features], values[:, n_features:], weights, (tasks,))


def _scores(coefficients: np.ndarray, design: Design) -> np.ndarray:
    return design.add_offset(apply_planes(coefficients, design.features, design.tasks))[:, 0]


class _ScoreVariance(NamedTuple):
    """What the deviations add to a score's variance, as a sum over the row's squared features.

    `factors` are (tasks + 1, features + 1). The sum is exact if each task's features are orthogonal.
    """

    units: Units
    factors: np.ndarray

    @classmethod
    def of(cls, fit: Posterior, units: Units, ties: Ties) -> "_ScoreVariance":
        learned, features = fit.learned(), fit.rows.rows[:, : len(fit.shared)]
        freedom = np.bincount(ties.own, learned.sum(axis=0))[ties.own]
        learned *= freedom**2 / (freedom**2 + _AMPLE_FREEDOM**2)
        factors = learned / (fit.rows.task_squares(features) + 1e-300)
        return cls(units, np.pad(factors / np.append(units.scale**2, 1.0), ((0, 1), (0, 0))))

    def at(self, design: Design) -> np.ndarray:
        variances, step = np.empty(design.shape[0]), max(_BLOCK_VALUES // design.shape[1], 1)
        for rows in (slice(k, k + step) for k in range(0, len(variances), step)):
            squares = (dense(design.features[rows]) - self.units.origin) ** 2
            factors = self.factors[design.tasks[rows]]
            variances[rows] = np.einsum("ij,ij->i", squares, factors[:, :-1]) + factors[:, -1]
        return np.minimum(variances, _LARGEST_SKEW)


@np.errstate(all="ignore")
def _working_rows(
    family: Family,
    floor: float,
    coefficients: np.ndarray,
    variance: _ScoreVariance | None,
    design: Design,
) -> tuple[float, Design]:
    """The loss at `coefficients`, and the least squares problem that approximates it near them."""
    scores, weights = _scores(coefficients, design), design.weights / family.dispersion
    losses, gradient, curvature = family.expansion(design.target, scores)
    curvature = np.maximum(curvature, floor)
    working = scores - gradient / curvature
    if design.offset is not None:
        working -= design.offset.reshape(-1)
    targets = [working]
    if variance is not None:
        skew = variance.at(design) * family.curvature_slope(design.target, scores) / curvature
        targets.append(working - skew)
    # The deviance is the more exact, but the beta family's is not that of its likelihood.
    loss = float(
        weights @ (family.loss(design.target, scores[:, None]) if family.is_convex else losses)
    )
    rows = Design(design.features, np.column_stack(targets), weights * curvature, design.groupings)
    return loss, rows


def _with_moments(working: Callable[[Design], tuple[float, Design]], design: Design) -> Any:
    loss, rows = working(design)
    return loss, moments_of(rows)


def _likelihood(
    family: Family, point: np.ndarray, mean: float, coefficients: np.ndarray, design: Design
) -> list[Any]:
    """−2 log-likelihood with two derivatives in the family's parameters; the working weight with one."""
    scores = _scores(coefficients, design)
    found = shape_slopes(family, point, mean, design.target, scores, design.weights)
    return [*found[:3], found.curvature.sum(), found.curvature_slopes.sum(axis=1)]


def _deviance(family: Family, coefficients: np.ndarray, design: Design) -> float:
    scores = _scores(coefficients, design)
    return -2 * family.log_likelihood(design.target, scores, design.weights).sum()


class _FamilyPoint(NamedTuple):
    value: float
    rounding: float
    gradient: np.ndarray
    curvature: np.ndarray

    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        return self.gradient, self.curvature


@dataclass
class Reweighting:
    """`rows` have the tasks as their one grouping. `family` gains the parameters that `fit` learns."""

    rows: Design | Batches[Any]
    n_tasks: int
    family: Family
    target: TargetSummary
    units: Units
    ties: Ties

    def __post_init__(self) -> None:
        self._batches = Batches.of([self.rows]) if isinstance(self.rows, Design) else self.rows
        self._score = self.target.score(self.family)
        self._bounds = self.family.search_space(self.target.mean, self.target.variance)
        self._point = self._bounds[:, 0]
        self.family = self.family.at(self._point, self.target.mean)

    def fit(
        self,
        shared: np.ndarray,
        own: np.ndarray,
        learn: Learn,
        prunes: bool = False,
        tol: float = 0.0,
    ) -> Posterior:
        """Fit from these variances. The result is `with_intercept`, and `pruned` on request.

        A step that lowers −2 log-likelihood by less than `tol` is the last.
        """
        last = np.zeros((len(shared), 1)), np.zeros((self.n_tasks, len(shared), 1))
        last[0][-1] = self._score - self.target.offset_mean
        loss, working = self._approximate(np.tile(last[0].T, (self.n_tasks + 1, 1, 1)), None)
        if not np.isfinite(loss):
            raise ValueError(OVERFLOW)
        rounds, is_learning, is_done = 0, learn != "nothing", False
        for step in range(_MAX_NEWTON_STEPS):
            rows = task_rows(working, self.n_tasks, working.target, self.units)
            rows = rows._replace(n_rows=self.target.n_rows, is_working=True)
            learning = learn if is_learning and step < _STEPS_THAT_LEARN else "nothing"
            fit = learn_variances(rows, shared, own, self.ties, learning, _GROWTH)
            if prunes and learning == "nothing":
                fit, prunes = pruned(fit, self.ties), False
            shared, own, rounds = fit.shared_variance, fit.own_variance, rounds + fit.n_iter
            before = loss + penalty(fit._replace(shared=last[0], deviations=last[1]))
            variance = (
                None if learning == "nothing" else _ScoreVariance.of(fit, self.units, self.ties)
            )
            fit = fit.with_intercept()
            fit = fit._replace(shared=fit.shared[:, :1], deviations=fit.deviations[..., :1])
            fit, loss, working = self._descend(fit, last, before, variance)
            last, fall = (fit.shared, fit.deviations), before - loss - penalty(fit)
            if learning != "nothing":
                gain = self._learn_family(fit) if len(self._bounds) else 0.0
                is_learning = max(fit.gain, gain, fall / 10) > max(2 * least_gain(rows), tol / 2)
                if len(self._bounds):
                    loss, working = self._approximate(fit.stacked(), variance)
            elif is_done := fall <= max(_SETTLED * abs(before), tol / 2):
                break
        return fit._replace(n_iter=rounds, converged=is_done and not is_learning)

    def deviance(self, fit: Posterior) -> float:
        """−2 log-likelihood of the rows, given the fit's coefficients."""
        coefficients = self.units.coefficients(fit.stacked())
        return float(add_up(self._batches, _deviance, self.family, coefficients))

    def _descend(
        self,
        fit: Posterior,
        last: tuple[np.ndarray, np.ndarray],
        before: float,
        variance: _ScoreVariance | None,
    ) -> tuple[Posterior, float, Design]:
        """Halve the step from the `last` coefficients until the objective does not rise."""
        while True:
            loss, working = self._approximate(fit.stacked(), variance)
            if loss + penalty(fit) <= before + _SETTLED * abs(before):
                return fit, loss, working
            shared, deviations = (fit.shared + last[0]) / 2, (fit.deviations + last[1]) / 2
            fit = fit._replace(shared=shared, deviations=deviations)

    def _approximate(
        self, stacked: np.ndarray, variance: _ScoreVariance | None
    ) -> tuple[float, Any]:
        """As `_working_rows`, in one pass over any batches."""
        at_mean = self.family.expansion(np.array([self.target.mean]), np.array([self._score]))
        floor, coefficients = _LEAST_CURVATURE * at_mean[2][0], self.units.coefficients(stacked)
        working = partial(_working_rows, self.family, floor, coefficients, variance)
        if isinstance(self.rows, Design):
            return working(self.rows)
        found = self.rows.map(partial(unless_none, partial(_with_moments, working)))
        loss, moments = found.reduce(lambda a, b: (a[0] + b[0], a[1].merge(b[1])))
        return loss, stand_ins(moments, len(self.units.scale)) if np.isfinite(loss) else None

    def _learn_family(self, fit: Posterior) -> float:
        """Move the family's parameters towards their best for this fit, and return the gain.

        The log determinant grows by `fit.freedom` times the log of any factor on the working weights.
        """
        coefficients, size = self.units.coefficients(fit.stacked()), len(self._bounds)
        values_seen = []

        def evaluate(point: np.ndarray, last: Any) -> _FamilyPoint:
            at = self.family, point, self.target.mean, coefficients
            value, slope, curvature, total, growth = add_up(self._batches, _likelihood, *at)
            values_seen.append(value := value + fit.freedom * np.log(total))
            slope = slope + fit.freedom * growth / total
            return _FamilyPoint(value, 1e-12 * abs(value), slope, curvature)

        space = Space(
            self._bounds[:, 1], self._bounds[:, 2], np.full(size, 2.0), np.zeros(size), []
        )
        found = minimise(evaluate, self._point, space, 1.0, 4)
        self._point = space.project(found.x + np.clip(found.step.direction, -0.2, 0.2))
        self.family = self.family.at(self._point, self.target.mean)
        return float(values_seen[0] - found.point.value + found.step.decrement) / 2


def penalty(fit: Posterior) -> float:
    """Half of each coefficient's square over its variance, summed."""
    shared = fit.shared[:-1, 0] ** 2 / np.maximum(fit.shared_variance[:-1], 1e-200)
    own = fit.deviations[..., 0] ** 2 / np.maximum(fit.own_variance, 1e-200)
    return float(shared.sum() + own.sum()) / 2
