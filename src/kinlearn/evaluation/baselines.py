"""The simpler models that a multi-task model has to beat, each tuned with the same care."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

from kinlearn.glm.design import Design
from kinlearn.multitask import MultiTaskRidge
from kinlearn.selection.method import Method
from kinlearn.selection.splits import Fold
from kinlearn.selection.tuning import Choice, Tuner, is_costly, quietly

TASK_MEAN, POOLED, DUMMIES, SEPARATE = "task mean", "pooled", "pooled with task dummies", "separate"
BOOSTING, LAST_VALUE = "gradient boosting", "last value"

_PENALTIES = [10.0 ** (k / 2) for k in range(-6, 11)]
_FREE_INTERCEPT = 3.0  # a task's intercept column this large is penalised a ninth as much
_MOST_CATEGORIES = 255  # scikit-learn's limit in boosting
_COARSE_BINS = 32  # with many classes and features, the search for splits takes all the time
_WORTH_THREADS = 10**6  # values


class _PlainModel(BaseEstimator):
    """A penalised linear model that is POOLED, has task DUMMIES too, or is SEPARATE for each task."""

    def __init__(self, structure: str, n_tasks: int, penalty: float) -> None:
        self.structure, self.n_tasks, self.penalty = structure, n_tasks, penalty


class PlainRidge(RegressorMixin, _PlainModel):
    def fit(self, rows: Design, _: None) -> Self:
        # Centring within tasks gives separate models their own free intercepts.
        self.means_ = np.zeros((self.n_tasks, rows.shape[1] + 1))
        if self.structure == SEPARATE:
            table = np.column_stack([rows.features, rows.target])
            self.means_ = group_means(table, rows.tasks, self.n_tasks)
        sharing = {POOLED: 1.0, DUMMIES: [1.0] * rows.shape[1] + [0.0], SEPARATE: 0.0}
        model = MultiTaskRidge(0, sharing=sharing[self.structure], alpha=self.penalty)
        self.model_ = model.fit(self._centred(rows), None)
        return self

    def predict(self, rows: Design) -> np.ndarray:
        return self.model_.predict(self._centred(rows))

    def _centred(self, rows: Design) -> Design:
        means, tasks = self.means_[rows.tasks], rows.tasks * (self.structure != POOLED)
        features, offset = rows.features - means[:, :-1], rows.add_offset(means[:, -1:])[:, 0]
        return replace(rows, features=features, groupings=(tasks,), offset=offset)


class PlainLogistic(ClassifierMixin, _PlainModel):
    def fit(self, rows: Design, _: None) -> Self:
        # The penalty's name differs between versions of scikit-learn. Row weights do the same.
        model, weights = LogisticRegression(tol=1e-5, max_iter=300), rows.weights / self.penalty
        self.model_ = model.fit(self._expanded(rows), rows.target, sample_weight=weights)
        self.classes_ = model.classes_
        return self

    def decision_function(self, rows: Design) -> np.ndarray:
        return self.model_.decision_function(self._expanded(rows))

    def _expanded(self, rows: Design) -> Any:
        features, n = rows.features, len(rows.tasks)
        if self.structure == POOLED:
            return features
        own = np.ones((n, 1))
        if self.structure == SEPARATE:
            own = np.column_stack([features, _FREE_INTERCEPT * own])
        width = own.shape[1]
        columns = rows.tasks[:, None] * width + np.arange(width)
        arrays = (own.ravel(), columns.ravel(), np.arange(n + 1) * width)
        blocks = sparse.csr_array(arrays, shape=(n, self.n_tasks * width))
        if self.structure == SEPARATE:
            return blocks
        return sparse.hstack([sparse.csr_array(features), blocks], format="csr")


def plain_model(tuner: Tuner, structure: str, method: Method, rival: Choice) -> Choice:
    """The best model of this structure: ridge or logistic, or the `rival` without its sharing."""
    kind = PlainLogistic if tuner.data.classes else PlainRidge
    n_tasks = len(tuner.data.tasks.keys)
    choices = [tuner.best(lambda penalty: kind(structure, n_tasks, penalty), _PENALTIES, 10.0)]
    if structure != DUMMIES:
        choices += method.unshared(rival, tuner, pooled=structure == POOLED)
    return min(choices, key=lambda choice: choice.loss)


def group_means(
    values: np.ndarray, groups: np.ndarray, n_groups: int, prior_rows: float = 0.0
) -> np.ndarray:
    """Each group's mean row, as if it also had `prior_rows` rows at the overall mean."""
    prior_rows = max(prior_rows, 1e-9)
    sums = np.column_stack([np.bincount(groups, column, n_groups) for column in values.T])
    counts = np.bincount(groups, minlength=n_groups)[:, None]
    return (sums + prior_rows * values.mean(axis=0)) / (counts + prior_rows)


def _targets(fold: Fold) -> np.ndarray:
    """The training target as columns: the number, or an indicator per class."""
    return np.eye(fold.data.n_classes)[fold.y_train] if fold.data.classes else fold.y_train[:, None]


def _by_group(fold: Fold, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """The mean target of each held-out row's group. Class shares are smoothed away from zero."""
    prior_rows = 2.0 if fold.data.classes else 0.0
    means = group_means(_targets(fold), groups[fold.train], n_groups, prior_rows)[groups[fold.test]]
    return _hedged(means, fold) if fold.data.classes else means[:, 0]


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
    return np.where(previous < 0, fold.y_train.mean(), data.y[previous])[fold.test]


def boosting(fold: Fold, seed: int, use_task: bool) -> np.ndarray:
    """scikit-learn's histogram boosting, with tree size and count chosen within the training rows."""
    y, classes = fold.y_train, fold.data.classes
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
    counts = np.unique(y, return_counts=True)[1] if classes else np.array([len(y)])
    with quietly(is_large=X_train.size > _WORTH_THREADS):
        if counts.min() >= 2 and len(y) >= 10 * len(counts):  # enough for a stratified fifth
            search = clone(model).set_params(
                early_stopping=True, validation_fraction=0.2, max_iter=600
            )
            sizes = [6] if is_slow else [6, 31]
            trials = [
                clone(search).set_params(max_leaf_nodes=size).fit(X_train, y) for size in sizes
            ]
            best = max(trials, key=lambda trial: trial.validation_score_.max())
            rounds = max(int(best.validation_score_.argmax()), 1)
            model.set_params(max_leaf_nodes=best.max_leaf_nodes, max_iter=rounds)
        model.fit(X_train, y)
    if not classes:
        return model.predict(X_test)
    probabilities = np.zeros((len(X_test), len(classes)))
    probabilities[:, model.classes_] = model.predict_proba(X_test)
    return _hedged(probabilities, fold)


def _boosting_features(
    fold: Fold, seed: int, use_task: bool
) -> tuple[np.ndarray, np.ndarray, list[int] | None]:
    """The task is a category. With too many for that, it is its mean target on other rows."""
    designs, n_tasks = (fold.training, fold.held_out), len(fold.data.tasks.keys)
    tasks, categorical = fold.training.tasks, None
    if not use_task:
        return fold.training.features, fold.held_out.features, None
    if len(np.unique(tasks)) <= _MOST_CATEGORIES:
        columns, categorical = [each.tasks for each in designs], [0]
    else:
        targets = _targets(fold)
        means = np.empty_like(targets)
        for inside, outside in KFold(5, shuffle=True, random_state=seed).split(tasks):
            means[outside] = group_means(targets[inside], tasks[inside], n_tasks, 2.0)[
                tasks[outside]
            ]
        columns = [means, group_means(targets, tasks, n_tasks, 2.0)[fold.held_out.tasks]]
    X_train, X_test = (
        np.column_stack([c, d.features]) for c, d in zip(columns, designs, strict=True)
    )
    return X_train, X_test, categorical
