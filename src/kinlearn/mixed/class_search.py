"""The multinomial model of shrunk effects, on the factorisation of a model with one score.

With K classes, a row's curvature is a K × K matrix, and a factor of the whole Hessian would cost K³
times a binomial one. So the matrix is replaced by its mean eigenvalue, which gives every class the
same factor, as in Böhning (1992). That factor preconditions L-BFGS (Nocedal, 1980), which finds the
exact mode. It also gives the degrees of freedom for MacKay's (1992) updates of the variances, which
all the classes share.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from kinlearn.families.special import softmax
from kinlearn.mixed._results import OVERFLOW
from kinlearn.mixed.fit import MixedEffects, MixedFit, MixedVariance
from kinlearn.terms.terms import Basis

_MAX_ROUNDS, _MAX_STEPS = 60, 2000
_SETTLED = 1e-4  # a round that gains less log-likelihood than this for each row is the last
_LARGEST_FACTOR, _LONGEST_STRIDE = 10.0, 3.0  # on a variance in one round; on the log of its update
_HISTORY_VALUES = 2**24  # L-BFGS keeps about this many numbers
_NEGLIGIBLE = 0.1  # degrees of freedom, below which a falling variance is set to zero at the end
_SCORE_VARIANCES = np.geomspace(1e-6, 1e6, 25)
# Beyond this the rows are as good as separated, and leaving one out says little of the variances.
_LARGEST_CORRECTION = 5.0

RowSum = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # of target, scores and weights
Correction = Callable[[float], float]


class ClassForm(Protocol):
    """A factorisation. Coefficients have the classes on their last axis, and `variances` is flat."""

    variances: np.ndarray

    def loss(self, coef: np.ndarray) -> tuple[float, np.ndarray]:
        """The rows' negative log-likelihood, and its gradient."""

    def total(self, function: RowSum, coef: np.ndarray) -> np.ndarray:
        """The function's sum over the batches."""

    def prior(self) -> np.ndarray:
        """Each coefficient's variance, to broadcast against them. It is infinite for a free one."""

    def factorise(self, coef: np.ndarray) -> None:
        """At the present variances, with the curvatures that these coefficients give."""

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """The inverse of the factorised Hessian, times `gradient`."""

    def updates(self, coef: np.ndarray, correction: Correction) -> tuple[np.ndarray, np.ndarray]:
        """The next variances, and how many of one class's coefficients each lets the rows decide."""


class ClassOptimum(NamedTuple):
    coef: np.ndarray
    converged: bool
    n_iter: int


def residuals(
    target: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """The weighted loss, and its gradient in the scores, which it overwrites."""
    rows = np.arange(len(target))
    scores -= scores.max(axis=1, keepdims=True)
    own = scores[rows, target]
    totals = np.exp(scores, out=scores) @ np.ones(scores.shape[1])
    scores *= (weights / totals)[:, None]
    scores[rows, target] -= weights
    return float(weights @ (np.log(totals) - own)), scores


def curvatures(scores: np.ndarray, label: int | None = None) -> np.ndarray:
    """Each row's mean curvature over the contrasts between classes, or else that for one `label`.

    The second is as if the classes were independent counts, so that their errors are too.
    """
    shares = softmax(scores)
    if label is None:
        return (1 - np.einsum("ik,ik->i", shares, shares)) / (scores.shape[1] - 1) + 1e-12
    own = shares[:, label]
    return own * (1 - own) / max(1 - own.mean(), 1e-3) + 1e-12


def class_weights(target: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.bincount(target, weights, scores.shape[1])


def first_intercepts(totals: np.ndarray) -> np.ndarray:
    """From each class's weight. A fold may have none of some."""
    logs = np.log(totals + 1e-6 * totals.sum())
    return logs - logs.mean()


def class_fits(fit: MixedFit, effects: list[MixedEffects]) -> tuple[MixedFit, ...]:
    """A fit for each class's `effects`, whose errors were found as if the classes were independent.

    A coefficient is measured from the mean over the classes, so each error takes in some of the others.
    """
    count, nothing = len(effects), np.empty(0)
    shared = sum(each.covariance for each in effects) / count**2
    variance = MixedVariance(0.0, Basis(np.arange(0), nothing, nothing), np.empty((0, 0)), (), ())
    centred = (
        replace(own, covariance=(1 - 2 / count) * own.covariance + shared) for own in effects
    )
    return tuple(replace(fit, effects=each, variance=variance) for each in centred)


def search_classes(
    form: ClassForm, coef: np.ndarray, n_rows: float, learns: bool, tol: float = 0.0
) -> ClassOptimum:
    """Alternate between the mode and the variances, until the predictions have settled."""
    enough = max(min(_SETTLED * n_rows, 1.0), tol / 2)
    form.factorise(coef)
    if not learns:
        coef = _mode(form, coef, 1e-4 * n_rows)[0]
        form.factorise(coef)
        coef, _, is_found = _mode(form, coef, 1e-12 * n_rows)
        return ClassOptimum(coef, is_found, 1)
    strides, before, fall = np.ones(len(form.variances)), 0.0, n_rows / 10
    for n_iter in range(1, _MAX_ROUNDS + 1):
        coef, fall, _ = _mode(form, coef, max(fall, enough) / 100)
        form.factorise(coef)
        goals, freedom = form.updates(coef, partial(_correction, form, coef))
        if is_settled := fall < enough and n_iter > 2:
            break
        # The updates fall short where classes are all but separated, so a run of them is lengthened.
        steps = np.log((goals + 1e-300) / (form.variances + 1e-300))
        strides *= np.where(steps * before >= 0, 1.4, 0.5)
        strides, limit = strides.clip(0.05, _LONGEST_STRIDE), np.log(_LARGEST_FACTOR)
        form.variances = form.variances * np.exp((strides * steps).clip(-limit, limit))
        before = steps
    is_useless = (goals < form.variances) & (freedom * (coef.shape[-1] - 1) < _NEGLIGIBLE)
    if is_useless.any():
        form.variances = form.variances * ~is_useless
        form.factorise(coef := coef * (form.prior() > 0))
    coef, _, is_found = _mode(form, coef, enough / 100)
    return ClassOptimum(coef, is_found and is_settled, n_iter)


def _freedoms(target: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The degrees of freedom that a fit would have, at each variance of a left-out row's score."""
    own = curvatures(scores)
    return np.array([weights @ (own / (own + 1 / each)) for each in _SCORE_VARIANCES])


def _optimism(
    variance: float, target: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """How much faster the loss would grow with the size of the scores, were each row left out."""
    ones = np.ones(len(target))
    gradient = residuals(target, scores.copy(), ones)[1]
    left_out = scores + variance * gradient
    slopes = left_out * residuals(target, left_out.copy(), ones)[1] - scores * gradient
    return weights @ slopes.sum(axis=1)


def _correction(form: ClassForm, coef: np.ndarray, freedom: float) -> float:
    """The factor on MacKay's updates that makes left-out rows' probabilities calibrated.

    Where classes are all but separated, the updates alone shrink ten times too hard. Leaving a row
    out moves its scores along its gradient, by about their variance (Opper and Winther, 2000).
    """
    if not freedom > 1e-6:
        return 1.0
    logs = np.log(form.total(_freedoms, coef))
    variance = np.exp(np.interp(np.log(freedom), logs, np.log(_SCORE_VARIANCES)))
    counted, found = freedom * (coef.shape[-1] - 1), form.total(partial(_optimism, variance), coef)
    return max(counted / (max(float(found), 0.0) + counted / _LARGEST_CORRECTION), 1.0)


def _mode(form: ClassForm, coef: np.ndarray, tol: float) -> tuple[np.ndarray, float, bool]:
    """The mode, how far the objective fell, and whether less than about `tol` is left to gain."""
    precision = np.divide(1, prior := form.prior(), out=np.zeros(prior.shape), where=prior > 0)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = form.loss(point)
        pull = precision * point
        return loss + np.vdot(pull, point) / 2, gradient + pull

    value, gradient = objective(coef)
    if not np.isfinite(start := value):
        raise ValueError(OVERFLOW)
    history: deque[_Secant] = deque(maxlen=int(np.clip(_HISTORY_VALUES // (3 * coef.size), 3, 20)))
    solved, falls = form.solve(gradient), deque([np.inf], maxlen=3)
    for _ in range(_MAX_STEPS):
        step = _direction(gradient, solved, history)
        slope = np.vdot(step, gradient)
        if not (found := _line_search(objective, coef, value, step, slope)):
            return coef, start - value, bool(-slope < 100 * tol + 1e-10 * abs(value))
        step, lower, later = found
        falls.append(value - lower)
        coef, value = coef + step, lower
        if sum(falls) < tol:
            return coef, start - value, True
        now = form.solve(later)
        if (curvature := np.vdot(step, change := later - gradient)) > 0:
            history.append(_Secant(step, change, now - solved, curvature))
        gradient, solved = later, now
    return coef, start - value, False


class _Secant(NamedTuple):
    step: np.ndarray
    change: np.ndarray  # in the gradient
    solved: np.ndarray  # that change, preconditioned
    curvature: float


def _direction(gradient: np.ndarray, solved: np.ndarray, history: deque[_Secant]) -> np.ndarray:
    """L-BFGS's two loops. `solved` is the preconditioned gradient."""
    gradient, step, weights = gradient.copy(), solved.copy(), []
    for each in reversed(history):
        weights.append(np.vdot(each.step, gradient) / each.curvature)
        gradient -= weights[-1] * each.change
        step -= weights[-1] * each.solved
    if history:
        step *= history[-1].curvature / max(np.vdot(history[-1].change, history[-1].solved), 1e-300)
    for each, weight in zip(history, reversed(weights), strict=True):
        step += (weight - np.vdot(each.change, step) / each.curvature) * each.step
    return -step


def _line_search(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    coef: np.ndarray,
    value: float,
    step: np.ndarray,
    slope: float,
) -> tuple[np.ndarray, float, np.ndarray] | None:
    """The step that Armijo's rule accepts, with the value and the gradient after it."""
    for _ in range(30 if slope < -1e-15 * abs(value) else 0):
        lower, gradient = objective(coef + step)
        if lower <= value + 1e-4 * slope:
            return step, lower, gradient
        share = np.clip(np.nan_to_num(slope / (2 * (value + slope - lower))), 0.1, 0.5)
        step, slope = share * step, share * slope
    return None
