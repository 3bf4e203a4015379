"""Penalised linear models that share everything or nothing, each tuned with the same care."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from kinlearn.datasets.sample import TableDesign
from kinlearn.families.family import Family
from kinlearn.families.table import count_equations, usual_family
from kinlearn.selection.method import Method
from kinlearn.selection.mixed import Mixed
from kinlearn.selection.tuning import Choice, Tuner
from kinlearn.terms.design import Design, constant_scores
from kinlearn.terms.terms import Terms

POOLED, DUMMIES, SEPARATE = "pooled", "pooled with task dummies", "separate"
PLAIN = "plain linear"  # the pooled model's name where there is no task

_PENALTIES = [10.0 ** (k / 2) for k in range(-6, 11)]
_FREE_INTERCEPT = 3.0  # a task's intercept column this large is penalised a ninth as much
_DENSE_TASK = 10_000  # values in a task, from which its own dense products beat one sparse one
_MOST_ROTATED = 1000  # features, past which finding their axes takes longer than it saves


@dataclass(eq=False, repr=False)
class _PlainModel:
    """A penalised linear model that is POOLED, has task DUMMIES too, or is SEPARATE for each task."""

    structure: str
    n_tasks: int
    penalty: float


class PlainRidge(_PlainModel):
    def fit(self, rows: Design, _: None) -> Self:
        from kinlearn.multitask._ridge_learners import RidgeLearner

        # Centring within tasks gives separate models their own free intercepts.
        self.means_ = np.zeros((self.n_tasks, rows.shape[1] + 1))
        if self.structure == SEPARATE:
            table = np.column_stack([rows.features, rows.target])
            self.means_ = group_means(table, rows.tasks, self.n_tasks)
        sharing = {POOLED: 1.0, DUMMIES: [1.0] * rows.shape[1] + [0.0], SEPARATE: 0.0}
        model = RidgeLearner(0, sharing=sharing[self.structure], alpha=self.penalty)
        self.model_ = model.fit(self._centred(rows), None)
        return self

    def predict(self, rows: Design) -> np.ndarray:
        return self.model_.predict(self._centred(rows))

    def _centred(self, rows: Design) -> Design:
        means, tasks = self.means_[rows.tasks], rows.tasks * (self.structure != POOLED)
        features, offset = rows.features - means[:, :-1], rows.add_offset(means[:, -1:])[:, 0]
        return replace(rows, features=features, groupings=(tasks,), offset=offset)


class _Block(NamedTuple):
    """Some `rows` of the design, on some of its `columns`. The design is the sum of its blocks."""

    rows: Any
    columns: slice
    values: Any


@dataclass(eq=False, repr=False)
class PlainGLM(_PlainModel):
    """For any family, with weights, an offset and several groupings."""

    family: Family

    gives_log_odds = True

    def _learn_scale(self, rows: TableDesign) -> None:
        """Learn to standardise a formula's features, which come in their own units, but not
        indicators."""
        X = rows.features
        self.sizes_, self.n_automatic_ = rows.terms.n_levels[1:], rows.n_automatic
        is_number = ~np.isin(X, (0, 1)).all(axis=0) & (np.ptp(X, axis=0) > 0)
        is_raw = is_number & (rows.terms.fixed != Terms().fixed)
        self.centre_, self.scale_ = X.mean(axis=0) * is_raw, np.where(is_raw, X.std(axis=0), 1.0)
        # The penalty is the same along any orthogonal axes, and the principal ones need fewer steps.
        self.axes_ = None
        if X.shape[1] <= _MOST_ROTATED:
            scaled = self._scaled(rows)
            self.axes_ = np.linalg.eigh(scaled.T @ scaled)[1]

    def _scaled(self, rows: Design) -> np.ndarray:
        return (rows.features - self.centre_) / self.scale_

    def _expanded(self, rows: Design) -> list[_Block]:
        """The design's blocks.

        An automatic grouping gets dummies in any structure: the user gave it as a feature.
        """
        blocks, ones = self._own_blocks(rows), np.ones((rows.shape[0], 1))
        for k in range(-self.n_automatic_, 0):
            size, start = self.sizes_[k] + 1, blocks[-1].columns.stop  # the last is for rare values
            dummies = _by_level(ones, rows.groupings[k] % size, size)
            blocks.append(_Block(slice(None), slice(start, start + size), dummies))
        return blocks

    def _own_blocks(self, rows: Design) -> list[_Block]:
        """The features' blocks, plus a column for each level's intercept or each task's coefficient."""
        features, n = self._scaled(rows), len(rows.tasks)
        features = features if self.axes_ is None else features @ self.axes_
        if self.structure == SEPARATE:
            own, width = np.column_stack([features, np.full(n, _FREE_INTERCEPT)]), rows.shape[1] + 1
            if own.size < _DENSE_TASK * self.n_tasks:
                return _side_by_side([_by_level(own, rows.tasks, self.n_tasks)])
            members = (np.flatnonzero(rows.tasks == task) for task in range(self.n_tasks))
            return [
                _Block(each, slice(task * width, (task + 1) * width), own[each])
                for task, each in enumerate(members)
            ]
        given = rows.groupings[: len(rows.groupings) - self.n_automatic_]
        pairs = zip(given, (self.n_tasks, *self.sizes_), strict=False)
        dummies = (_by_level(np.ones((n, 1)), codes, size) for codes, size in pairs)
        return _side_by_side([features, *(dummies if self.structure == DUMMIES else ())])

    def fit(self, rows: TableDesign, _: None) -> Self:
        self._learn_scale(rows)
        family, y, n_equations = self.family, rows.target, 1
        if family.has_classes:
            self.classes_, y = np.unique(y, return_inverse=True)
            family = usual_family(len(self.classes_), family.link.name)
            n_equations = count_equations(len(self.classes_))
        self.start_ = constant_scores(family, replace(rows, target=y), n_equations)
        blocks, base = self._expanded(rows), rows.add_offset(np.tile(self.start_, (len(y), 1)))
        # With the curvature near 1, one range of penalties suits every family.
        weights = rows.weights / (rows.weights * family.curvature(y, base).mean(axis=1)).mean()
        squares = [block._replace(values=block.values * block.values) for block in blocks]
        penalty, unit = self.penalty, y.std() if family.is_quadratic else 1.0

        def objective(point: np.ndarray, lengths: np.ndarray) -> tuple[float, np.ndarray]:
            coef = unit * point.reshape(-1, n_equations) / lengths
            with np.errstate(over="ignore", invalid="ignore"):
                scores = _scores(blocks, coef, len(y))
                scores += base
                if n_equations > 1:
                    loss, gradient = family.loss(y, scores), family.gradient(y, scores)
                else:
                    loss, gradient, _ = family.expansion(y, scores[:, 0])
                slopes = _sums(blocks, weights[:, None] * gradient.reshape(scores.shape))
                slopes[:-1] += penalty * coef[:-1]
                total = weights @ loss + penalty * (coef[:-1] ** 2).sum() / 2
            return total / unit**2, (slopes / lengths / unit).ravel()

        # A log loss has a natural scale, so a loose tolerance on its relative change is safe.
        options = {"gtol": 1e-3, "ftol": 1e-6 if family.has_classes else 1e-12}
        self.coef_ = np.zeros((blocks[-1].columns.stop + 1, n_equations))
        # Precondition by each coefficient's curvature. For labels it falls fast, so it is measured
        # twice.
        for most in (10, 300) if family.has_classes else (300,):
            curvature = family.curvature(y, base + _scores(blocks, self.coef_, len(y)))
            lengths = np.sqrt(_sums(squares, weights[:, None] * curvature) + penalty)
            start, options["maxiter"] = (self.coef_ * lengths / unit).ravel(), most
            found = scipy.optimize.minimize(
                objective, start, (lengths,), "L-BFGS-B", jac=True, options=options
            )
            self.coef_ = unit * found.x.reshape(-1, n_equations) / lengths
        return self

    def decision_function(self, rows: Design) -> np.ndarray:
        return _scores(self._expanded(rows), self.coef_, rows.shape[0]) + self.start_

    def predict(self, rows: Design) -> np.ndarray:
        return self.family.mean(rows.add_offset(self.decision_function(rows)))


def _by_level(own: np.ndarray, codes: np.ndarray, n_levels: int) -> Any:
    n, width = own.shape
    columns = codes[:, None] * width + np.arange(width)
    arrays = (own.ravel(), columns.ravel(), np.arange(n + 1) * width)
    return scipy.sparse.csr_array(arrays, shape=(n, n_levels * width))


def _side_by_side(matrices: list[Any]) -> list[_Block]:
    ends = pairwise(accumulate((each.shape[1] for each in matrices), initial=0))
    return [_Block(slice(None), slice(*span), m) for span, m in zip(ends, matrices, strict=True)]


def _scores(blocks: list[_Block], coef: np.ndarray, n_rows: int) -> np.ndarray:
    """The design times `coef`, whose last row is the intercept."""
    scores = np.tile(coef[-1, :, None], n_rows)  # BLAS is twice as fast with the equations first
    for rows, columns, values in blocks:
        scores[:, rows] += coef[columns].T @ values.T
    return scores.T


def _sums(blocks: list[_Block], by_row: np.ndarray) -> np.ndarray:
    """The transpose of `_scores`."""
    parts = ((by_row[rows].T @ values).T for rows, _, values in blocks)
    return np.vstack([*parts, by_row.sum(axis=0)])


def plain_model(tuner: Tuner, structure: str, method: Method, rival: Choice) -> Choice:
    """The best model of this structure: ridge or GLM, or the `rival` without its sharing."""
    data = tuner.data
    kind: Any = partial(PlainGLM, family=data.family)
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
