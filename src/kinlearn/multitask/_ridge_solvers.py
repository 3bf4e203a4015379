"""The ridge models' fits, for any family with one score, on arrays."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kinlearn.families.family import Family
from kinlearn.families.table import GAUSSIAN
from kinlearn.mixed.evidence import Learn, Posterior, learn_variances, least_gain
from kinlearn.mixed.row_space import Moments, Units, measure_units, task_moments
from kinlearn.multitask._rows import TrainingSet, group_moments, rows_like
from kinlearn.terms.planes import apply_planes

_MAX_NEWTON_STEPS = 100
_STEPS_THAT_LEARN = 40  # later steps hold the variances, so that the iteration must end
# The quadratic model of the loss holds only nearby, and is far too hopeful of rare rows that are badly
# fitted. So in one step a variance may grow only by this factor.
_GROWTH = 4.0
_SETTLED = 1e-9  # relative fall in the objective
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
    family: Family = GAUSSIAN,
) -> RidgeFit:
    """Learn whichever of `sharing` and `alpha` is None.

    Least squares fits every column of `targets` in one solve. Another family fits `data.y`.
    """
    if sharing is None and alpha is not None:
        sharing = fit_ridge(data, targets, family=family).sharing
    # Weights count as repeats of a row. Ones that average below 1 cannot, and are scaled up.
    boost = max((data.n_rows or len(data.y)) / data.weights.sum(), 1.0)
    boost = boost if family.has_dispersion else 1.0
    data = data._replace(weights=data.weights * boost)
    units = measure_units(data.design)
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

    if family.is_quadratic:
        moments = task_moments(data.design, data.n_tasks, targets, units)
        fit = _with_intercept(learn_variances(moments, shared, own, learn), moments)
    else:
        moments, fit = _reweight(data, family, units, shared, own, learn)
    total = fit.shared_variance + fit.own_variance
    sharing = fit.shared_variance / total if sharing is None else sharing
    return RidgeFit(_planes(fit, units), sharing, squares / (total * boost), units, moments, fit)


def _with_intercept(fit: Posterior, moments: Moments) -> Posterior:
    return fit._replace(shared=np.vstack([fit.shared[:-1], fit.shared[-1] + moments.target_mean]))


def _planes(fit: Posterior, units: Units) -> np.ndarray:
    stacked = np.concatenate([fit.deviations + fit.shared, fit.shared[None]])
    return np.ascontiguousarray(units.planes(stacked.mT))


def _working_rows(
    family: Family, planes: np.ndarray, batch: TrainingSet
) -> tuple[float, TrainingSet]:
    """The loss at `planes`, and the least squares problem that approximates it near them."""
    fitted = apply_planes(planes, batch.features, batch.tasks)
    scores = batch.design.add_offset(fitted)
    curvature = np.maximum(family.curvature(batch.y, scores), _LEAST_CURVATURE)
    working = (fitted - family.gradient(batch.y, scores) / curvature)[:, 0]
    rows = batch._replace(y=working, weights=batch.weights * curvature[:, 0], offset=None)
    return float(batch.weights @ family.loss(batch.y, scores)), rows


def _working_moments(family: Family, planes: np.ndarray, batch: TrainingSet) -> tuple[float, Any]:
    loss, rows = _working_rows(family, planes, batch)
    return loss, group_moments(rows)


def _approximate(
    data: TrainingSet, family: Family, planes: np.ndarray
) -> tuple[float, TrainingSet]:
    """As `_working_rows`, in one pass if the rows are in partitions."""
    if data.batches is None:
        return _working_rows(family, planes, data)
    batches = data.map_batches(partial(_working_moments, family, planes))
    loss, moments = batches.reduce(lambda a, b: (a[0] + b[0], a[1].merge(b[1])))
    return loss, rows_like(moments)._replace(n_tasks=data.n_tasks)


def _reweight(
    data: TrainingSet,
    family: Family,
    units: Units,
    shared: np.ndarray,
    own: np.ndarray,
    learn: Learn,
) -> tuple[Moments, Posterior]:
    """Newton's method, each step a weighted ridge fit whose evidence is Laplace's approximation."""

    def penalty(plane: np.ndarray, deviations: np.ndarray) -> float:
        squares = (plane[:-1, 0] ** 2 / np.maximum(shared[:-1], 1e-300)).sum()
        return float(squares + (deviations[..., 0] ** 2 / np.maximum(own, 1e-300)).sum()) / 2

    level = family.link(np.average(data.y, weights=data.weights))
    level -= 0.0 if data.offset is None else np.average(data.offset, weights=data.weights)
    planes = np.zeros((data.n_tasks + 1, 1, len(shared)))
    planes[..., -1] = level
    last = planes[-1].T, np.zeros((data.n_tasks, len(shared), 1))
    rounds, is_learning, is_done = 0, learn != "nothing", False
    loss, working = _approximate(data, family, planes)
    for step in range(_MAX_NEWTON_STEPS):
        moments = task_moments(working.design, data.n_tasks, working.y[:, None], units)
        moments = moments._replace(n_rows=float(data.weights.sum()), noise_is_one=True)
        learning = learn if is_learning and step < _STEPS_THAT_LEARN else "nothing"
        fit = _with_intercept(learn_variances(moments, shared, own, learning, _GROWTH), moments)
        shared, own, rounds = fit.shared_variance, fit.own_variance, rounds + fit.n_iter
        before = loss + penalty(*last)
        loss, working = _approximate(data, family, _planes(fit, units))
        while not loss + penalty(fit.shared, fit.deviations) <= before + _SETTLED * abs(before):
            fit = fit._replace(
                shared=(fit.shared + last[0]) / 2, deviations=(fit.deviations + last[1]) / 2
            )
            loss, working = _approximate(data, family, _planes(fit, units))
        last = fit.shared, fit.deviations
        fall = before - loss - penalty(*last)
        if learning != "nothing":
            is_learning = max(fit.gain, fall / 10) > 2 * least_gain(moments)
        elif is_done := fall <= _SETTLED * abs(before):
            break
    return moments, fit._replace(n_iter=rounds, converged=is_done and not is_learning)
