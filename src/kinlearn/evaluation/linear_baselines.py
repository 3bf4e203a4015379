"""Penalised linear models that share everything or nothing, each tuned with the same care."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.linear_model import LogisticRegression

from kinlearn.glm.design import Design
from kinlearn.glm.families import constant_scores
from kinlearn.glm.family import Family
from kinlearn.glm.terms import Terms
from kinlearn.multitask import MultiTaskRidge
from kinlearn.selection.method import Method
from kinlearn.selection.mixed import Mixed
from kinlearn.selection.tuning import Choice, Tuner
from kinlearn.tables.sample import TableDesign

POOLED, DUMMIES, SEPARATE = "pooled", "pooled with task dummies", "separate"

_PENALTIES = [10.0 ** (k / 2) for k in range(-6, 11)]
_FREE_INTERCEPT = 3.0  # a task's intercept column this large is penalised a ninth as much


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


class _Expanded(_PlainModel):
    """With a column for each level's intercept, or each task's coefficient."""

    def _learn_scale(self, rows: TableDesign) -> None:
        """A formula's features come in their own units. Indicators keep theirs, as in a recipe."""
        X = rows.features
        self.sizes_ = rows.terms.n_levels[1:]
        is_number = ~np.isin(X, (0, 1)).all(axis=0) & (np.ptp(X, axis=0) > 0)
        is_raw = is_number & (rows.terms.fixed != Terms().fixed)
        self.centre_, self.scale_ = X.mean(axis=0) * is_raw, np.where(is_raw, X.std(axis=0), 1.0)

    def _expanded(self, rows: Design) -> Any:
        features, n = (rows.features - self.centre_) / self.scale_, len(rows.tasks)
        if self.structure == POOLED:
            return features
        if self.structure == SEPARATE:
            return _by_level(
                np.column_stack([features, np.full(n, _FREE_INTERCEPT)]), rows.tasks, self.n_tasks
            )
        pairs = zip(rows.groupings, (self.n_tasks, *self.sizes_), strict=True)
        dummies = (_by_level(np.ones((n, 1)), codes, size) for codes, size in pairs)
        return sparse.hstack([sparse.csr_array(features), *dummies], format="csr")


def _by_level(own: np.ndarray, codes: np.ndarray, n_levels: int) -> Any:
    n, width = own.shape
    columns = codes[:, None] * width + np.arange(width)
    arrays = (own.ravel(), columns.ravel(), np.arange(n + 1) * width)
    return sparse.csr_array(arrays, shape=(n, n_levels * width))


class PlainLogistic(ClassifierMixin, _Expanded):
    def fit(self, rows: TableDesign, _: None) -> Self:
        self._learn_scale(rows)
        # The penalty's name differs between versions of scikit-learn. Row weights do the same.
        model, weights = LogisticRegression(tol=1e-5, max_iter=300), rows.weights / self.penalty
        self.model_ = model.fit(self._expanded(rows), rows.target, sample_weight=weights)
        self.classes_ = model.classes_
        return self

    def decision_function(self, rows: Design) -> np.ndarray:
        return self.model_.decision_function(self._expanded(rows))


class PlainGLM(RegressorMixin, _Expanded):
    """For any family of numbers, with weights, an offset and several groupings."""

    def __init__(self, structure: str, n_tasks: int, penalty: float, family: Family) -> None:
        super().__init__(structure, n_tasks, penalty)
        self.family = family

    def fit(self, rows: TableDesign, _: None) -> Self:
        self._learn_scale(rows)
        X, y = self._expanded(rows), rows.target
        (self.start_,) = constant_scores(self.family, rows)
        base = rows.add_offset(np.full((len(y), 1), self.start_))[:, 0]
        # With the curvature near 1 and each column near unit length, few iterations are needed.
        curvature = rows.weights * self.family.expansion(y, base)[2]
        weights, curvature = rows.weights / curvature.mean(), curvature / curvature.mean()
        lengths = np.sqrt(np.append((X * X).T @ curvature + self.penalty, len(y)))
        unit, XT = y.std() if self.family.is_quadratic else 1.0, X.T

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            coef = unit * point / lengths
            with np.errstate(over="ignore", invalid="ignore"):
                loss, gradient, _ = self.family.expansion(y, base + X @ coef[:-1] + coef[-1])
                total = weights @ loss + self.penalty * coef[:-1] @ coef[:-1] / 2
                gradient = weights * gradient
                slopes = np.append(XT @ gradient + self.penalty * coef[:-1], gradient.sum())
            return total / unit**2, slopes / lengths / unit

        options = {"maxiter": 300, "gtol": 1e-3, "ftol": 1e-12}
        found = minimize(objective, 0 * lengths, jac=True, method="L-BFGS-B", options=options)
        self.coef_ = unit * found.x / lengths
        return self

    def predict(self, rows: Design) -> np.ndarray:
        scores = self._expanded(rows) @ self.coef_[:-1] + self.coef_[-1] + self.start_
        return self.family.mean(rows.add_offset(scores[:, None]))


def plain_model(tuner: Tuner, structure: str, method: Method, rival: Choice) -> Choice:
    """The best model of this structure: ridge, logistic or GLM, or the `rival` without its sharing."""
    data = tuner.data
    kind: Any = PlainLogistic if data.classes else partial(PlainGLM, family=data.family)
    kind = PlainRidge if not (data.classes or isinstance(method, Mixed)) else kind
    n_tasks = len(data.tasks.keys)
    choices = [tuner.best(lambda penalty: kind(structure, n_tasks, penalty), _PENALTIES, 10.0)]
    if structure != DUMMIES:
        choices += method.unshared(rival, tuner, pooled=structure == POOLED)
    return min(choices, key=lambda choice: choice.loss)


def group_means(
    values: np.ndarray,
    groups: np.ndarray,
    n_groups: int,
    prior_rows: float = 0.0,
    weights: Any = None,
) -> np.ndarray:
    """Each group's mean row, as if it also had `prior_rows` rows at the overall mean."""
    prior_rows = max(prior_rows, 1e-9)
    weights = np.ones(len(groups)) if weights is None else weights / weights.mean()
    sums = np.column_stack([np.bincount(groups, weights * column, n_groups) for column in values.T])
    counts = np.bincount(groups, weights, n_groups)[:, None]
    return (sums + prior_rows * (weights @ values) / len(groups)) / (counts + prior_rows)
