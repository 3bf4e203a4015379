"""Rows as the solvers and predictors take them."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from kinlearn.families.family import Family


@dataclass(frozen=True)
class Design:
    """A row's score is its `offset` plus a function of its `features` and its groups.

    `features` is a dense or sparse (rows, features) matrix. `target` holds numbers or class
    positions. Each of the `groupings` holds a code per row, which is -1 for a group that the model
    lacks. `offset` is (rows,), or (rows, equations) if it differs among the equations.
    """

    features: Any
    target: np.ndarray
    weights: np.ndarray
    groupings: tuple[np.ndarray, ...] = ()
    offset: np.ndarray | None = None

    @classmethod
    def of(cls, features: Any, tasks: np.ndarray, target: np.ndarray | None = None) -> "Design":
        """Rows of equal weight, with one grouping. Rows that are to be predicted need no target."""
        target = np.full(len(tasks), np.nan) if target is None else target
        return cls(features, target, np.ones(len(tasks)), (tasks,))

    @property
    def shape(self) -> tuple[int, int]:
        return self.features.shape

    @property
    def tasks(self) -> np.ndarray:
        """The first grouping, which is the only one that the multi-task methods use."""
        return self.groupings[0]

    def take(self, rows: Any) -> "Design":
        return Design(
            _rows_of(self.features, rows),
            self.target[rows],
            self.weights[rows],
            tuple(codes[rows] for codes in self.groupings),
            None if self.offset is None else self.offset[rows],
        )

    def add_offset(self, scores: np.ndarray) -> np.ndarray:
        """Add each row's offset to `scores`, which are (rows, ..., equations)."""
        if self.offset is None:
            return scores
        return scores + self.offset.reshape(len(scores), *[1] * (scores.ndim - 2), -1)


def _rows_of(features: Any, rows: Any) -> Any:
    """For a run of a sparse matrix held by columns, SciPy would read every entry, and not search."""
    is_run = isinstance(rows, slice) and rows.step is None
    if not (is_run and getattr(features, "format", "") == "csc" and features.has_sorted_indices):
        return features[rows]
    (start, stop, _), indices = rows.indices(features.shape[0]), features.indices
    ends = np.array([start, max(start, stop)], indices.dtype)
    spans = [slice(*(a + indices[a:b].searchsorted(ends))) for a, b in pairwise(features.indptr)]
    starts = np.cumsum([0, *(span.stop - span.start for span in spans)], dtype=indices.dtype)
    data, places = (
        np.concatenate([each[:0], *(each[s] for s in spans)]) for each in (features.data, indices)
    )
    return type(features)((data, places - ends[0], starts), (ends[1] - start, len(spans)))


def constant_scores(family: Family, rows: Design, n_equations: int = 1) -> np.ndarray:
    """Each equation's score in a model that knows only the offset. It needs no features."""
    y, weights, offset = rows.target, rows.weights, rows.offset
    if n_equations > 1:
        return np.log((np.bincount(y, weights, n_equations) + 0.5) / weights.sum())
    offset = np.zeros(len(y)) if offset is None else offset.reshape(-1)
    return np.array([family.constant(y, weights, offset)])


def times(features: Any, coefficients: np.ndarray) -> np.ndarray:
    """features @ coefficients. NumPy would first copy a whole table of single precision to double."""
    if not isinstance(features, np.ndarray) or features.dtype == coefficients.dtype:
        return features @ coefficients
    runs = np.array_split(features, features.size // 2**18 + 1)
    return np.concatenate([run @ coefficients for run in runs])
