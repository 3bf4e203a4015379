"""The ridge models' fits, for any family, on arrays."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from kinlearn.families.family import Family
from kinlearn.families.table import GAUSSIAN
from kinlearn.mixed.class_rows import ClassRows
from kinlearn.mixed.evidence import Learn, Posterior, Ties, learn_variances, pruned
from kinlearn.mixed.reweighting import Reweighting
from kinlearn.mixed.row_space import TaskRows, Units, first_variances, measure_units, task_rows
from kinlearn.mixed.survey import TargetSummary
from kinlearn.multitask._rows import TrainingSet

_LEAST_VARIANCE = 1e-30


class RidgeFit(NamedTuple):
    planes: np.ndarray  # (tasks + 1, targets, features + 1), in the user's units
    sharing: np.ndarray
    alpha: np.ndarray
    units: Units
    rows: TaskRows
    posterior: Posterior


def fit_ridge(
    data: TrainingSet,
    targets: np.ndarray,
    sharing: np.ndarray | None = None,
    alpha: float | None = None,
    family: Family = GAUSSIAN,
    categories: Sequence[Sequence[int]] = (),
) -> RidgeFit:
    """Learn whichever of `sharing` and `alpha` is None.

    Least squares fits every column of `targets` in one solve. Another family fits `data.y`. Each of
    the `categories` lists indicators that share their learned variances.
    """
    if sharing is None and alpha is not None:
        sharing = fit_ridge(data, targets, family=family, categories=categories).sharing
    # Weights count as repeats of a row. If they average below 1, they are scaled up to average 1.
    boost = max((data.n_rows or len(data.y)) / data.weights.sum(), 1.0)
    boost = boost if family.has_dispersion else 1.0
    data = data._replace(weights=data.weights * boost)
    units = measure_units(data.design, categories)
    squares, ties = np.append(units.scale**2, 1.0), Ties.of(len(units.scale), *[categories] * 2)
    learn: Learn = "each"
    if sharing is None:  # one task cannot tell a deviation from a shared coefficient
        shared, own = first_variances(np.full(len(squares), data.n_tasks > 1))
    else:  # the stated objective, on the features as given
        units = units._replace(origin=np.zeros(len(units.mean)))
        learn = "scale" if alpha is None else "nothing"
        total = squares / (squares.sum() if alpha is None else alpha * boost)
        shared, own = sharing * total, (1 - sharing) * total

    if family.is_quadratic:
        rows = task_rows(data.design, data.n_tasks, targets, units)
        fit = learn_variances(rows, shared, own, ties, learn)
        fit = (pruned(fit, ties) if learn == "each" else fit).with_intercept()
    else:
        designs = data.design if data.batches is None else data.map_batches(attrgetter("design"))
        if family.has_one_score:
            search = Reweighting(designs, data.n_tasks, family, _summary(data), units, ties)
            fit = search.fit(shared, own, learn, prunes=learn == "each")
        else:
            fit = ClassRows(designs, data.n_tasks, data.y.max() + 1, units, ties).fit(
                shared, own, learn
            )
        rows = fit.rows
    # A feature that was pruned away counts as shared, with a huge penalty.
    total = np.maximum(fit.shared_variance + fit.own_variance, _LEAST_VARIANCE)
    sharing = 1 - fit.own_variance / total if sharing is None else sharing
    planes = units.coefficients(fit.stacked())
    return RidgeFit(planes, sharing, squares / (total * boost), units, rows, fit)


def _summary(data: TrainingSet) -> TargetSummary:
    shares = data.weights / data.weights.sum()
    mean, offset = shares @ data.y, 0.0 if data.offset is None else shares @ data.offset
    return TargetSummary(data.weights.sum(), mean, shares @ (data.y - mean) ** 2, offset)
