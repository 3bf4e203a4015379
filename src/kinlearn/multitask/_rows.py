"""Checked training rows: all in memory, or in batches with pseudo-rows for them in memory."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kinlearn._base.batches import Batches, unless_none
from kinlearn._base.partitioned import PartitionedArray, row_draws
from kinlearn._base.validation import check_row_weights, check_same_height, check_target
from kinlearn.kernels.condensed import GroupMoments
from kinlearn.multitask import _tasks
from kinlearn.terms.design import Design


class TrainingSet(NamedTuple):
    """The rows of positive weight. `rows` are their positions in X, or None for all.

    For partitioned data these are weighted pseudo-rows (see `kernels.condensed`), with the moments of
    each task, or of each task's classes. The `n_rows` real rows are then in `batches`, each of which
    is a `TrainingSet` with tasks and labels numbered as here, or None if it has no rows.
    """

    features: Any
    tasks: np.ndarray
    n_tasks: int
    y: np.ndarray
    weights: np.ndarray
    rows: np.ndarray | None
    batches: Batches[Any] | None = None
    n_rows: int | None = None
    folds: np.ndarray | None = None  # each pseudo-row's fold, for cross-validation
    offset: np.ndarray | None = None  # least squares may subtract it from `y` instead

    @property
    def design(self) -> Design:
        return Design(self.features, self.y, self.weights, (self.tasks,), self.offset)

    def map_batches(self, function: Callable[["TrainingSet"], Any]) -> Batches[Any]:
        """`function` of the real rows, batch by batch, wherever they are."""
        batches = Batches.of([self]) if self.batches is None else self.batches
        return batches.map(partial(unless_none, function))

    def changed(self, function: Callable[["TrainingSet"], "TrainingSet"]) -> "TrainingSet":
        """Apply `function` both to these rows and to their batches."""
        batches = None if self.batches is None else self.map_batches(function)
        return function(self)._replace(batches=batches)


def weighted_rows(features: Any, ids: np.ndarray, y: Any, sample_weight: Any) -> TrainingSet:
    """Checked rows, whose `tasks` are still their ids."""
    y = check_target(y)
    check_same_height(features.shape[0], len(y))
    weights = check_row_weights(sample_weight, len(y))
    if weights.all():
        return TrainingSet(features, ids, 0, y, weights, None)
    rows = np.flatnonzero(weights)
    return TrainingSet(features[rows], ids[rows], 0, y[rows], weights[rows], rows)


def from_design(design: Design, by_label: bool) -> TrainingSet:
    """As `weighted_rows`, for rows that need no checking."""
    rows = None if design.weights.all() else np.flatnonzero(design.weights)
    design = design if rows is None else design.take(rows)
    data = TrainingSet(design.features, design.tasks, 0, design.target, design.weights, rows)
    if by_label or design.offset is None:
        return data._replace(offset=design.offset)
    return data._replace(y=design.target - design.offset.reshape(-1))


def condense(
    X: PartitionedArray,
    y: PartitionedArray | None,
    weights: PartitionedArray | None,
    task_index: int | None,
    by_label: bool,
    folds: tuple[int, int] | None,
) -> TrainingSet:
    """As `weighted_rows`, for partitioned rows. `folds` is their count and a seed."""
    others = [each for each in (y, weights) if each is not None]
    batches = X.map(partial(_read_batch, task_index, by_label), None, *others).batches
    if folds is not None:
        batches = batches.map(partial(_in_folds, *folds), X.starts)
    return pseudo_rows(batches, by_label)


def _read_batch(
    task_index: int | None, by_label: bool, X: Any, y: Any = None, weights: Any = None
) -> TrainingSet | None:
    if isinstance(X, Design):
        return from_design(X, by_label) if X.weights.any() else None
    if weights is not None and not np.any(weights := np.asarray(weights)):
        return None
    batch = weighted_rows(*_tasks.split_column(X, task_index), y, weights)
    if by_label and batch.y.dtype.kind == "f" and (batch.y != batch.y.round()).any():
        raise ValueError("Unknown label type: y is continuous, and a classifier needs classes.")
    return batch


def group_moments(batch: TrainingSet, by_label: bool = False) -> GroupMoments:
    """The moments of the features in each task's classes, or of the features and y in each task."""
    keys = [batch.tasks] + [batch.y] * by_label + ([] if batch.folds is None else [batch.folds])
    return GroupMoments.of(keys, [batch.features] + [batch.y] * (not by_label), batch.weights)


def pseudo_rows(batches: Batches[Any], by_label: bool = False) -> TrainingSet:
    """Pseudo-rows with the moments of the batches, in one pass. Each is a `TrainingSet` or None."""
    summarise = partial(unless_none, partial(group_moments, by_label=by_label))
    if (moments := batches.map(summarise).reduce(GroupMoments.merge)) is None:
        raise ValueError("X has no rows, or sample_weight is zero for every row.")
    return rows_like(moments, by_label)._replace(batches=batches)


def rows_like(moments: GroupMoments, by_label: bool = False) -> TrainingSet:
    (tasks, *keys), table, weights = moments.pseudo_rows()
    features, y = (table, keys.pop(0)) if by_label else (table[:, :-1], table[:, -1])
    return TrainingSet(features, tasks, 0, y, weights, None, None, moments.n_rows, *keys)


def _in_folds(n_folds: int, seed: int, batch: TrainingSet | None, start: int) -> TrainingSet | None:
    """A random fold for each row, which depends on its position and not on the partitioning."""
    if batch is None:
        return None
    rows = np.arange(len(batch.y)) if batch.rows is None else batch.rows
    draws = row_draws(seed, start, rows[-1] + 1)[rows]
    return batch._replace(folds=(draws * n_folds).astype(int))
