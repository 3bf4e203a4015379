"""The linear part of any model, or a change to it: shared coefficients, and each level's deviations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kinlearn.terms.design import Design
from kinlearn.terms.terms import INTERCEPT, take_columns

SHARED = -1  # stands for the shared coefficients, wherever a grouping is named


@dataclass(frozen=True)
class Coefficients:
    """`shared` is (planes, features + 1), with the intercept last.

    Grouping g has `deviations[g]`, as (levels, planes, columns), for just the `columns[g]` that vary
    by it. Those may include INTERCEPT.
    """

    shared: np.ndarray
    columns: list[np.ndarray]
    deviations: list[np.ndarray]

    @classmethod
    def of(cls, shared: np.ndarray, deviations: Sequence[np.ndarray] = ()) -> "Coefficients":
        """From deviations that have every column."""
        used = [np.flatnonzero(each.any(axis=(0, 1))) for each in deviations]
        columns = [np.where(each == shared.shape[1] - 1, INTERCEPT, each) for each in used]
        return cls(shared, columns, [a[..., k] for a, k in zip(deviations, used, strict=True)])

    @property
    def n_levels(self) -> list[int]:
        return list(map(len, self.deviations))

    def dense(self, grouping: int) -> np.ndarray:
        """A grouping's deviations in every column, or for SHARED the coefficients as one level."""
        if grouping == SHARED:
            return self.shared[None]
        values = np.zeros((self.n_levels[grouping], *self.shared.shape))
        values[..., self.columns[grouping]] = self.deviations[grouping]
        return values

    def planes(self, grouping: int = 0) -> np.ndarray:
        """As `Planes.values`: each level's whole coefficients, and then the shared ones."""
        return np.concatenate([self.dense(grouping) + self.shared, self.shared[None]])

    def zeros(self) -> "Coefficients":
        none = [each[..., :0] for each in self.deviations]
        return Coefficients(np.zeros(self.shared.shape), [each[:0] for each in self.columns], none)

    def grown(self, n_levels: Sequence[int], n_features: int) -> "Coefficients":
        """With zeros for more levels and more features."""
        end = self.shared.shape[1] - 1
        shared = np.insert(self.shared, [end] * (max(n_features, 1) - end), 0.0, axis=1)
        pairs = zip(self.deviations, n_levels, strict=True)
        deviations = [np.pad(each, [(0, n - len(each)), (0, 0), (0, 0)]) for each, n in pairs]
        return replace(self, shared=shared, deviations=deviations)

    def __add__(self, other: "Coefficients") -> "Coefficients":
        """Both must have the same levels and features."""
        columns = [np.union1d(*both) for both in zip(self.columns, other.columns, strict=True)]
        sizes = zip(self.n_levels, columns, strict=True)
        sums = [np.zeros((n, len(self.shared), len(each))) for n, each in sizes]
        for part in (self, other):
            for g, values in enumerate(part.deviations):
                sums[g][..., np.searchsorted(columns[g], part.columns[g])] += values
        return Coefficients(self.shared + other.shared, columns, sums)

    def scaled(self, factor: float) -> "Coefficients":
        return Coefficients(
            factor * self.shared, self.columns, [factor * v for v in self.deviations]
        )

    def pooled(self) -> "Coefficients":
        """For a model with no task, whose one level's deviations are everyone's."""
        return replace(self.zeros(), shared=self.planes()[0])

    def scores(self, design: Design) -> np.ndarray:
        """(rows, planes)."""
        shared = design.features @ self.shared[:, :-1].T + self.shared[:, -1]
        return sum((self.group_scores(design, g) for g in range(len(self.columns))), shared)

    def group_scores(self, design: Design, grouping: int) -> np.ndarray:
        """What the rows' levels add, which is nothing for an unseen one."""
        codes, values = design.groupings[grouping], self.deviations[grouping]
        scores, step = np.zeros((len(codes), len(self.shared))), 2**20 // (values[0].size + 1) + 1
        for rows in (slice(k, k + step) for k in range(0, len(codes) if values.size else 0, step)):
            columns = take_columns(design.features[rows], self.columns[grouping])
            scores[rows] = np.einsum("ij,ikj->ik", columns, values[codes[rows]])
        return scores * (codes >= 0)[:, None]
