"""The ridge models' fits, for squared and logistic loss, on arrays."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from kinlearn.multitask._estimator import TrainingSet, apply_planes
from kinlearn.multitask._evidence import Learn, Posterior, learn_variances
from kinlearn.multitask._moments import Moments, Units, measure_units, task_moments
from kinlearn.multitask._rows import group_moments, rows_like

_MAX_NEWTON_STEPS = 50
_STEPS_THAT_LEARN = 6  # later steps hold the variances, so that the iteration must converge
_SETTLED = 1e-9  # relative fall in the logistic objective
_LEAST_CURVATURE = 1e-5  # a row fitted more surely than this would overflow its working target


class RidgeFit(NamedTuple):
    planes: np.ndarray  # (tasks + 1, targets, features + 1), in the user's units
    sharing: np.ndarray
    alpha: np.ndarray
    units: Units
    moments: Moments
    posterior: Posterior


def fit_ridge(
    data: TrainingSet,
    targets: np.ndarray,
    sharing: np.ndarray | None = None,
    alpha: float | None = None,
    logistic: bool = False,
) -> RidgeFit:
    """Learn whichever of `sharing` and `alpha` is None. A logistic fit has one target, of ±1."""
    if sharing is None and alpha is not None:
        sharing = fit_ridge(data, targets, logistic=logistic).sharing
    # Weights count as repeats of a row. Ones that average below 1 cannot, and are scaled up.
    boost = 1.0 if logistic else max((data.n_rows or len(data.y)) / data.weights.sum(), 1.0)
    data = data._replace(weights=data.weights * boost)
    units = measure_units(data)
    squares = np.append(units.scale**2, 1.0)
    learn: Learn
    if sharing is None:
        learn, shared = "each", np.full(len(squares), 1 / len(squares))
        # One task cannot tell a deviation from the shared plane.
        own = np.append(shared[1:], 1.0) * (0.1 if data.n_tasks > 1 else 0.0)
    else:  # the stated objective, on the features as given
        units = units._replace(origin=np.zeros(len(units.mean)))
        learn = "scale" if alpha is None else "nothing"
        total = squares / (squares.sum() if alpha is None else alpha * boost)
        shared, own = sharing * total, (1 - sharing) * total

    if logistic:
        moments, fit = _reweight(data, data.y[targets.argmax()], units, shared, own, learn)
    else:
        moments = task_moments(data, targets, units)
        fit = _with_intercept(learn_variances(moments, shared, own, learn), moments)
    total = fit.shared_variance + fit.own_variance
    sharing = fit.shared_variance / total if sharing is None else sharing
    return RidgeFit(_planes(fit, units), sharing, squares / (total * boost), units, moments, fit)


def _with_intercept(fit: Posterior, moments: Moments) -> Posterior:
    fit.shared[-1] += moments.target_mean
    return fit


def _planes(fit: Posterior, units: Units) -> np.ndarray:
    stacked = np.concatenate([fit.deviations + fit.shared, fit.shared[None]])
    return np.ascontiguousarray(units.planes(stacked.mT))


def _working_rows(
    positive: int, planes: np.ndarray, part: TrainingSet
) -> tuple[float, TrainingSet]:
    """The log loss at `planes`, and the least squares problem that approximates it near them."""
    signs = np.where(part.y == positive, 1.0, -1.0)
    margins = signs * apply_planes(planes, part.features, part.tasks)[:, 0]
    miss = expit(-margins)
    curvature = np.maximum(miss * (1 - miss), _LEAST_CURVATURE)
    rows = part._replace(y=signs * (margins + miss / curvature), weights=part.weights * curvature)
    return float(part.weights @ np.logaddexp(0, -margins)), rows


def _working_moments(positive: int, planes: np.ndarray, part: TrainingSet) -> tuple[float, Any]:
    loss, rows = _working_rows(positive, planes, part)
    return loss, group_moments(rows)


def _approximate(data: TrainingSet, positive: int, planes: np.ndarray) -> tuple[float, TrainingSet]:
    """As `_working_rows`, in one pass if the rows are in partitions."""
    if data.batches is None:
        return _working_rows(positive, planes, data)
    parts = data.map_batches(partial(_working_moments, positive, planes))
    loss, moments = parts.reduce(lambda a, b: (a[0] + b[0], a[1].merge(b[1])))
    return loss, rows_like(moments)._replace(n_tasks=data.n_tasks)


def _reweight(
    data: TrainingSet,
    positive: int,
    units: Units,
    shared: np.ndarray,
    own: np.ndarray,
    learn: Learn,
) -> tuple[Moments, Posterior]:
    """Newton's method, each step a weighted ridge fit whose evidence is Laplace's approximation."""

    def penalty(fit: Posterior) -> float:
        squares = (fit.shared[:-1, 0] ** 2 / np.maximum(shared[:-1], 1e-300)).sum()
        return float(squares + (fit.deviations[..., 0] ** 2 / np.maximum(own, 1e-300)).sum()) / 2

    planes = np.zeros((data.n_tasks + 1, 1, len(shared)))
    planes[..., -1] = logit(np.average(data.y == positive, weights=data.weights))
    last, rounds = None, 0
    loss, working = _approximate(data, positive, planes)
    for step in range(_MAX_NEWTON_STEPS):
        moments = task_moments(working, working.y[:, None], units)
        moments = moments._replace(n_rows=float(data.weights.sum()), noise_is_one=True)
        learning = learn if step < _STEPS_THAT_LEARN else "nothing"
        fit = _with_intercept(learn_variances(moments, shared, own, learning), moments)
        shared, own, rounds = fit.shared_variance, fit.own_variance, rounds + fit.n_iter
        before = np.inf if last is None else loss + penalty(last)
        loss, working = _approximate(data, positive, _planes(fit, units))
        while last is not None and loss + penalty(fit) > before * (1 + _SETTLED):
            halfway = (fit.shared + last.shared) / 2, (fit.deviations + last.deviations) / 2
            fit = fit._replace(shared=halfway[0], deviations=halfway[1])
            loss, working = _approximate(data, positive, _planes(fit, units))
        last, objective = fit, loss + penalty(fit)
        if learning == "nothing" and before - objective <= _SETTLED * objective:
            break
    return moments, fit._replace(n_iter=rounds)
