"""The baselines that are not linear models: a task's mean, and its last value."""

import numpy as np

from kinlearn.datasets.sample import Sample
from kinlearn.evaluation.linear_baselines import group_means
from kinlearn.selection.splits import Fold

TASK_MEAN, BOOSTING, LAST_VALUE = "task mean", "gradient boosting", "last value"
OVERALL_MEAN = "overall mean"  # the task mean's name where there is no task


def rates_of(data: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The target with its offset taken out, and the weights that go with that."""
    if data.offset is None or data.classes:
        return data.y, data.weights
    return data.family.link.without_offset(data.y, data.weights, data.offset)


def with_offset(fold: Fold, rates: np.ndarray) -> np.ndarray:
    """The held-out rows' predictions, with their offset put back."""
    if fold.data.offset is None:
        return rates
    return fold.data.family.link.with_offset(rates, fold.data.offset[fold.test])


def target_columns(fold: Fold) -> np.ndarray:
    """The training target as columns: the number, or an indicator per class."""
    y = rates_of(fold.data)[0][fold.train]
    return np.eye(fold.data.n_classes)[y] if fold.data.classes else y[:, None]


def _by_group(fold: Fold, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """The mean target of each held-out row's group. Shares and rates are smoothed away from zero."""
    prior_rows, weights = (
        2.0 * (not fold.data.family.is_quadratic),
        rates_of(fold.data)[1][fold.train],
    )
    means = group_means(target_columns(fold), groups[fold.train], n_groups, prior_rows, weights)
    means = means[groups[fold.test]]
    return hedged(means, fold) if fold.data.classes else with_offset(fold, means[:, 0])


def hedged(probabilities: np.ndarray, fold: Fold) -> np.ndarray:
    """Smooth the probabilities, leaving a little for a class that training lacked."""
    spare = 1 / (len(fold.train) + 1)
    return (1 - spare) * probabilities + spare / probabilities.shape[1]


def task_mean(fold: Fold) -> np.ndarray:
    return _by_group(fold, fold.data.tasks.codes, len(fold.data.tasks.keys))


def last_value(fold: Fold) -> np.ndarray:
    """Each task's target at its latest earlier time, held-out rows included, as a forecaster has it.

    A label becomes probabilities through how often, in training, each label followed it.
    """
    data = fold.data
    assert data.time is not None
    order = np.lexsort((data.time, data.tasks.codes))
    tasks, time = data.tasks.codes[order], data.time[order]
    opens = np.append(True, (tasks[1:] != tasks[:-1]) | (time[1:] != time[:-1]))
    before = np.flatnonzero(opens)[np.cumsum(opens) - 1] - 1
    previous = np.empty(len(order), int)
    previous[order] = np.where((before >= 0) & (tasks[before] == tasks), order[before], -1)
    if data.classes:
        return _by_group(
            fold, np.where(previous < 0, data.n_classes, data.y[previous]), data.n_classes + 1
        )
    rates = rates_of(data)[0]
    return with_offset(
        fold, np.where(previous < 0, rates[fold.train].mean(), rates[previous])[fold.test]
    )
