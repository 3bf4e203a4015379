"""The baselines that are not linear models: a task's mean, its last value, and boosting."""

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import KFold

from kinlearn.evaluation.linear_baselines import group_means
from kinlearn.selection.splits import Fold
from kinlearn.selection.tuning import is_costly, quietly
from kinlearn.tables.sample import Sample

TASK_MEAN, BOOSTING, LAST_VALUE = "task mean", "gradient boosting", "last value"

_MOST_CATEGORIES = 255  # scikit-learn's limit in boosting
_COARSE_BINS = 32  # with many classes and features, the search for splits takes all the time
_WORTH_THREADS = 10**6  # values
_BOOSTING_LOSSES = {"gaussian": "squared_error", "proportion": "squared_error", "gamma": "gamma"}


def _rates(data: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The target with its offset taken out, and the weights that go with that."""
    if data.offset is None or data.classes:
        return data.y, data.weights
    if data.family.is_quadratic:
        return data.y - data.offset, data.weights
    return data.y / np.exp(data.offset), data.weights * np.exp(data.offset)


def _totals(fold: Fold, rates: np.ndarray) -> np.ndarray:
    """The held-out rows' predictions, with their offset put back."""
    if fold.data.offset is None:
        return rates
    offset = fold.data.offset[fold.test]
    return rates + offset if fold.data.family.is_quadratic else rates * np.exp(offset)


def _targets(fold: Fold) -> np.ndarray:
    """The training target as columns: the number, or an indicator per class."""
    y = _rates(fold.data)[0][fold.train]
    return np.eye(fold.data.n_classes)[y] if fold.data.classes else y[:, None]


def _by_group(fold: Fold, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """The mean target of each held-out row's group. Shares and rates are smoothed away from zero."""
    prior_rows, weights = (
        2.0 * (not fold.data.family.is_quadratic),
        _rates(fold.data)[1][fold.train],
    )
    means = group_means(_targets(fold), groups[fold.train], n_groups, prior_rows, weights)
    means = means[groups[fold.test]]
    return _hedged(means, fold) if fold.data.classes else _totals(fold, means[:, 0])


def _hedged(probabilities: np.ndarray, fold: Fold) -> np.ndarray:
    """Leave a little probability for a class that training lacked."""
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
    rates = _rates(data)[0]
    return _totals(
        fold, np.where(previous < 0, rates[fold.train].mean(), rates[previous])[fold.test]
    )


def boosting(fold: Fold, seed: int, use_task: bool) -> np.ndarray:
    """scikit-learn's histogram boosting, with tree size and count chosen within the training rows."""
    classes, (y, weights) = fold.data.classes, (each[fold.train] for each in _rates(fold.data))
    weighting = {} if (weights == 1).all() else {"sample_weight": weights / weights.mean()}
    if np.ptp(y) == 0:
        return task_mean(fold)
    X_train, X_test, categorical = _boosting_features(fold, seed, use_task)
    is_slow = is_costly(fold.data.n_classes, fold.recipe)
    is_coarse = is_slow and (len(fold.data.tasks.keys) <= _COARSE_BINS or not categorical)
    model = (HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor)(
        categorical_features=categorical,
        min_samples_leaf=int(np.clip(len(y) // 20, 2, 20)),
        l2_regularization=1.0,
        max_bins=_COARSE_BINS if is_coarse else _MOST_CATEGORIES,
        max_iter=30,
        max_leaf_nodes=6,
        early_stopping=False,
        random_state=seed,
    )
    if not classes:
        model.set_params(loss=_BOOSTING_LOSSES.get(fold.data.family.name, "poisson"))
    counts = np.unique(y, return_counts=True)[1] if classes else np.array([len(y)])
    with quietly(is_large=X_train.size > _WORTH_THREADS):
        if counts.min() >= 2 and len(y) >= 10 * len(counts):  # enough for a stratified fifth
            search = clone(model).set_params(
                early_stopping=True, validation_fraction=0.2, max_iter=600
            )
            sizes = [6] if is_slow else [6, 31]
            trials = [
                clone(search).set_params(max_leaf_nodes=size).fit(X_train, y, **weighting)
                for size in sizes
            ]
            best = max(trials, key=lambda trial: trial.validation_score_.max())
            rounds = max(int(best.validation_score_.argmax()), 1)
            model.set_params(max_leaf_nodes=best.max_leaf_nodes, max_iter=rounds)
        model.fit(X_train, y, **weighting)
    if not classes:
        return _totals(fold, model.predict(X_test))
    probabilities = np.zeros((len(X_test), len(classes)))
    probabilities[:, model.classes_] = model.predict_proba(X_test)
    return _hedged(probabilities, fold)


def _boosting_features(
    fold: Fold, seed: int, use_task: bool
) -> tuple[np.ndarray, np.ndarray, list[int] | None]:
    """Each grouping is a category. With too many levels for that, it is its mean target on other rows."""
    train: list[np.ndarray] = []
    test: list[np.ndarray] = []
    categorical: list[int] = []
    for place, (name, levels) in enumerate(fold.data.groups.items()):
        if name is None or not (use_task or place):
            continue
        codes, held, n_levels = levels.codes[fold.train], levels.codes[fold.test], len(levels.keys)
        if len(np.unique(codes)) <= _MOST_CATEGORIES:
            categorical.append(sum(column.shape[1] for column in train))
            train.append(codes[:, None])
            test.append(held[:, None])
            continue
        targets, weights = _targets(fold), _rates(fold.data)[1][fold.train]
        means = np.empty_like(targets)
        for inside, outside in KFold(5, shuffle=True, random_state=seed).split(codes):
            known = group_means(targets[inside], codes[inside], n_levels, 2.0, weights[inside])
            means[outside] = known[codes[outside]]
        train.append(means)
        test.append(group_means(targets, codes, n_levels, 2.0, weights)[held])
    X_train, X_test = (
        np.hstack([*train, fold.training.features]),
        np.hstack([*test, fold.held_out.features]),
    )
    return X_train, X_test, categorical or None
