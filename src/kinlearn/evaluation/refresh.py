"""Refreshing a linear model task by task with the Transfer Lasso, and its fresh alternatives."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from kinlearn._base.partitioned import is_partitioned
from kinlearn._base.threads import blas_threads
from kinlearn.evaluation.metrics import outcome, paired_difference, row_losses
from kinlearn.evaluation.splits import Fold, Splitter
from kinlearn.evaluation.tuning import Tuner, quietly
from kinlearn.multitask._estimator import rows_by_task
from kinlearn.multitask._rows import condense
from kinlearn.tabular.calibration import Calibration, class_scores
from kinlearn.tabular.planes import RefreshedModel
from kinlearn.transfer._departures import intercept_prior
from kinlearn.transfer._problem import Problem, Spec

KEEP, REFRESH, LASSO, RIDGE = "keep the old model", "refresh", "fresh Lasso", "fresh ridge"

# From never giving up the old value, to mostly forgetting it. 1 always reaches zero changes.
_TRANSFERS = (1.0, 0.75, 0.25)
_N_STRENGTHS = 16
_WEAKEST_SHARE = 1e-3
_WEAKEST_FOR_LABELS = 0.1  # a gradient's noise is about 0.4 in these units
_TOL = 1e-4
_ABSENT = 10.0  # log-odds against a class that a batch lacks


class Linear(NamedTuple):
    """A plane for every task of the dataset, and for labels the calibration of its scores."""

    model: RefreshedModel
    calibration: Calibration | None

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.from_scores(self.model.predict(X))

    def from_scores(self, scores: np.ndarray) -> np.ndarray:
        if self.calibration is None:
            return scores
        classes = self.model.classes_
        return self.calibration.probabilities(class_scores(scores, classes, len(classes)))

    def changes_from(self, old: "Linear", tasks: np.ndarray | slice = slice(-1)) -> int:
        """How many coefficients of these tasks, intercepts aside, are not equal to the bit."""
        return int((self.model.planes_[tasks, :, :-1] != old.model.planes_[tasks, :, :-1]).sum())


class Refresh(NamedTuple):
    """`transfer` and `strength` are None if the old model is kept. `loss` is by validation."""

    linear: Linear
    transfer: float | None
    strength: float | None
    loss: float


class Rows(NamedTuple):
    """A design and its target. `counts` says for how many rows each stands."""

    X: np.ndarray
    y: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, X: Any, y: Any) -> "Rows":
        """Partitioned rows, which must have a number for a target, become stand-ins."""
        if not is_partitioned(X):
            return cls(X, y, np.ones(len(y)))
        data = condense(X, y, None, 0, False, None)
        return cls(np.column_stack([data.tasks, data.features]), data.y, data.weights)


class TaskPaths:
    """Training rows, and the Transfer Lasso of each of their tasks from its old plane.

    A task of n rows has alpha = strength/√n, so one strength asks the same evidence of all.
    Labels are fitted as the log-odds that the old calibration gives, which therefore still holds.
    """

    def __init__(self, old: Linear, fold: Fold, whole: Rows | None = None) -> None:
        X, self.y, self.counts = whole or Rows.of(fold.X_train, fold.y_train)
        self.old, self.tasks = old, X[:, 0].astype(np.intp)
        self.groups = list(rows_by_task(self.tasks))
        self.sizes = np.bincount(self.tasks, self.counts)
        self.slope, self.offset = 1.0, np.zeros(1)
        predictions = old.predict(X)
        if old.calibration is None:
            self.residuals = (self.y - predictions)[:, None]
            curvatures = np.ones_like(self.residuals)
        else:
            bias, binary = old.calibration.bias, predictions.shape[1] == 2
            self.slope, self.offset = old.calibration.slope, np.diff(bias) if binary else bias
            self.residuals = (np.eye(len(bias))[self.y] - predictions)[:, int(binary) :]
            curvatures = (predictions * (1 - predictions))[:, int(binary) :]
        self.features = X[:, 1:] * self.slope
        spread = np.resize(np.append(fold.recipe.spread / fold.recipe.scale, 1.0), X.shape[1] - 1)
        self.weights = self.slope * np.where(spread > 0, spread, 1.0)
        is_label = old.calibration is not None
        prior = intercept_prior(self.tasks, self.counts, self.residuals, curvatures, is_label)
        # A one-class task would otherwise run off to infinity.
        self.intercept_rows = float(np.clip(prior, 0.1 if is_label else 1e-3, 1e4))

    def strengths(self) -> np.ndarray:
        """From where no coefficient moves, downward."""
        top = 1e-12
        for task, rows in self.groups:
            counts, size = self.counts[rows], self.sizes[task]
            centred = self.features[rows] - counts @ self.features[rows] / size
            pulls = np.abs(self.residuals[rows].T * counts @ centred) / self.weights
            top = max(top, 1.05 * float(pulls.max()) / size**0.5)
        bottom = top * _WEAKEST_SHARE
        if self.old.calibration is not None:
            top, bottom = max(top, 2 * _WEAKEST_FOR_LABELS), max(bottom, _WEAKEST_FOR_LABELS)
        return np.geomspace(top, bottom, _N_STRENGTHS)

    @cached_property
    def _batches(self) -> list[Problem]:
        """Each task's rows, made ready once for all its paths."""
        is_label, batches = self.old.calibration is not None, []
        for task, rows in self.groups:
            source = self.old.model.planes_[task]
            spec = Spec(
                is_label,
                np.array(source[:, :-1]),
                self.slope * source[:, -1] + self.offset,
                self.weights,
                intercept_penalty=self.intercept_rows / self.sizes[task],
                tol=_TOL,
            )
            batches.append(Problem(self.features[rows], self.y[rows], self.counts[rows], spec))
        return batches

    def paths(self, transfer: float, strengths: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each task with its planes at every strength: (strengths, planes, features + 1)."""
        with blas_threads(1):
            for (task, _), batch in zip(self.groups, self._batches, strict=True):
                path = batch.path(transfer, strengths / self.sizes[task] ** 0.5)
                moved = (path.intercepts - batch.spec.source_intercept) / self.slope
                intercepts = self.old.model.planes_[task, :, -1] + moved
                yield task, np.concatenate([path.coefs, intercepts[..., None]], axis=-1)

    def count_changes(self, transfer: float, strengths: np.ndarray) -> np.ndarray:
        old, counts = self.old.model.planes_, np.zeros(len(strengths), int)
        for task, planes in self.paths(transfer, strengths):
            counts += (planes[..., :-1] != old[task, :, :-1]).sum(axis=(1, 2))
        return counts

    def held_out_losses(self, fold: Fold, transfer: float, strengths: np.ndarray) -> np.ndarray:
        """(strengths, held-out rows). A task with no training rows keeps its old plane."""
        X, y = fold.X_test, fold.data.y[fold.test]
        held_out = dict(rows_by_task(X[:, 0].astype(np.intp)))
        scores = np.repeat(self.old.model.predict(X)[None], len(strengths), axis=0)
        for task, planes in self.paths(transfer, strengths):
            if (rows := held_out.get(task)) is not None:
                values = (planes[..., :-1] @ X[rows, 1:].T + planes[..., -1:]).mT
                scores[:, rows] = values.reshape(len(strengths), len(rows), *scores.shape[2:])
        return np.array([row_losses(y, self.old.from_scores(each)) for each in scores])


def refresh(
    old: Linear,
    splitter: Splitter,
    rows: np.ndarray,
    max_changes: int | None,
    on_step: Callable[[], None],
    whole: Rows | None = None,
) -> Refresh:
    """The refresh with the fewest changes among those within a standard error of the best.

    The old model stays unless the best clearly beats it. If `rows` are only a sample to validate
    on, `whole` has those to refresh on.
    """
    given = Fold(splitter.data, rows, rows[:0], splitter.recipe)
    folds = splitter.inner_folds(rows)
    if not folds:  # one row is no evidence
        loss = row_losses(given.y_train, old.predict(given.X_train)).mean()
        return Refresh(old, None, None, float(loss))
    batch, cap = TaskPaths(old, given, whole), np.inf if max_changes is None else max_changes
    strengths = batch.strengths()
    if max_changes is not None and (over := batch.count_changes(1.0, strengths) > cap)[1:].any():
        strengths = np.geomspace(strengths[0], strengths[1:][over[1:]][0], _N_STRENGTHS)

    kept = np.concatenate([row_losses(f.data.y[f.test], old.predict(f.X_test)) for f in folds])
    batches, options = [TaskPaths(old, fold) for fold in folds], []
    for transfer in _TRANSFERS:
        counts = batch.count_changes(transfer, strengths)
        if len(allowed := np.flatnonzero(counts <= cap)):
            pairs = zip(batches, folds, strict=True)
            losses = np.hstack(
                [b.held_out_losses(f, transfer, strengths[allowed]) for b, f in pairs]
            )
            options += [
                (counts[k], each, transfer, k) for k, each in zip(allowed, losses, strict=True)
            ]
        on_step()
    best = min((losses for _, losses, *_ in options), key=np.mean, default=kept)
    if outcome(paired_difference(kept - best, np.arange(len(kept))), float(best.mean())) <= 0:
        return Refresh(old, None, None, float(kept.mean()))
    near = [o for o in options if (o[1] - best).mean() <= (o[1] - best).std() / len(best) ** 0.5]
    _, losses, transfer, place = min(near, key=lambda option: (option[0], option[1].mean()))
    planes = old.model.planes_.copy()
    # Along the very path that was counted, so that the cap holds to the coefficient.
    for task, path in batch.paths(transfer, strengths):
        planes[task] = path[place]
    if splitter.data.task is None:
        planes[-1] = planes[0]
    linear = Linear(RefreshedModel(planes), old.calibration)
    return Refresh(linear, transfer, float(strengths[place]), float(losses.mean()))


def fit_afresh(
    family: str, splitter: Splitter, rows: np.ndarray, on_step: Callable[[], None]
) -> Linear:
    """A "lasso" or "ridge" model of these rows alone, laid out for all tasks and classes."""
    data = splitter.data
    whole, n_tasks, n_classes = (
        Fold(data, rows, rows[:0], splitter.recipe),
        len(data.tasks.keys),
        data.n_classes,
    )
    X, y = whole.X_train, whole.y_train
    planes = np.zeros((n_tasks + 1, n_classes if n_classes > 2 else 1, X.shape[1]))
    if np.ptp(y) == 0:
        planes[..., -1] = 0.0 if n_classes else y[0]
        shares = np.log(np.bincount(y, minlength=n_classes) + 0.5) if n_classes else None
        return Linear(RefreshedModel(planes), None if shares is None else Calibration(1.0, shares))
    choice = Tuner(splitter, rows, on_step).family(family)
    with quietly():
        model = clone(choice.estimator).fit(X, y)
    places = np.full(n_tasks + 1, -1)
    places[model.tasks_] = np.arange(len(model.tasks_))
    fitted = model.planes_[places]
    if n_classes > 2 and choice.calibration is not None:
        planes[..., -1] = -_ABSENT / choice.calibration.slope
        planes[:, model.classes_] = fitted if fitted.shape[1] > 1 else fitted * [[-0.5], [0.5]]
    else:
        planes = fitted
    return Linear(RefreshedModel(planes), choice.calibration)
