"""The linear part of any model, or a change to it: shared coefficients, and each level's deviations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from kinlearn.terms.design import Design, times
from kinlearn.terms.terms import INTERCEPT, take_columns

SHARED = -1  # stands for the shared coefficients, wherever a grouping is named
_ROUNDING = 1e-12
_FEW_COLUMNS = 32


def with_width(coef: np.ndarray, width: int) -> np.ndarray:
    """(..., width + 1), with zeros for the features that `coef` lacks before its intercept."""
    end = coef.shape[-1] - 1
    return np.insert(coef, [end] * (width - end), 0.0, axis=-1)


@dataclass(frozen=True)
class Coefficients:
    """`shared` is (equations, features + 1), with the intercept last.

    Grouping g has `deviations[g]`, as (levels, equations, columns), for just the `columns[g]` that vary
    by it. Those may include INTERCEPT.
    """

    shared: np.ndarray
    columns: list[np.ndarray]
    deviations: list[np.ndarray]

    @classmethod
    def of(cls, shared: np.ndarray, deviations: Sequence[np.ndarray] = ()) -> "Coefficients":
        """Build from dense deviations, keeping only the columns that are not all zero."""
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

    def equations(self, grouping: int = 0) -> np.ndarray:
        """(levels + 1, equations, features + 1): each level's whole coefficients, then the shared."""
        return np.concatenate([self.dense(grouping) + self.shared, self.shared[None]])

    def zeros(self) -> "Coefficients":
        none = [each[..., :0] for each in self.deviations]
        return Coefficients(np.zeros(self.shared.shape), [each[:0] for each in self.columns], none)

    def grown(self, n_levels: Sequence[int], n_features: int) -> "Coefficients":
        """A copy, padded with zeros for more levels and more features."""
        shared = with_width(self.shared, max(n_features, 1))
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

    def stacked(self, other: "Coefficients") -> "Coefficients":
        """These equations and then the other's. Both must have the same levels and features."""
        own, more = len(self.shared), len(other.shared)
        first, second = (
            Coefficients(
                np.pad(each.shared, (widths, (0, 0))),
                each.columns,
                [np.pad(values, ((0, 0), widths, (0, 0))) for values in each.deviations],
            )
            for each, widths in ((self, (0, more)), (other, (own, 0)))
        )
        return first + second

    def scaled(self, factor: float, shift: np.ndarray | float = 0.0) -> "Coefficients":
        """The coefficients whose scores are `factor` times these, plus each equation's `shift`."""
        shared = factor * self.shared
        shared[:, -1] += shift
        return Coefficients(shared, self.columns, [factor * v for v in self.deviations])

    def changed(self, change: "Coefficients") -> "Coefficients":
        """The sum, in which a coefficient that the change cancels is exactly zero."""
        total = self + change
        total.shared[np.abs(total.shared) < _ROUNDING * np.abs(change.shared)] = 0.0
        for g, columns in enumerate(total.columns):
            shared, values = total.shared[:, columns], total.deviations[g]
            steps = np.zeros(values.shape)
            steps[..., np.searchsorted(columns, change.columns[g])] = change.deviations[g]
            is_zero = np.abs(shared + values) < _ROUNDING * np.abs(steps)
            np.copyto(values, -shared, where=is_zero)
        return total

    def mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> "Coefficients":
        """Apply a linear `function` of (..., features + 1) arrays, which keeps the intercept last."""
        width, columns, deviations = self.shared.shape[1], [], []
        for own, values in zip(self.columns, self.deviations, strict=True):
            change = function(1.0 * (np.arange(width) == own[:, None] % width))
            used = np.flatnonzero(change.any(axis=0))
            columns.append(np.where(used == change.shape[1] - 1, INTERCEPT, used))
            deviations.append(values @ change[:, used])
        return Coefficients(function(self.shared), columns, deviations)

    def pooled(self) -> "Coefficients":
        """Add the only level's deviations to the shared coefficients.

        This is for a model with no task.
        """
        return replace(self.zeros(), shared=self.equations()[0])

    def scores(self, design: Design) -> np.ndarray:
        """The linear predictor, as (rows, equations), without the offset."""
        shared = times(design.features, self.shared[:, :-1].T) + self.shared[:, -1]
        return sum((self.group_scores(design, g) for g in range(len(self.columns))), shared)

    def group_scores(self, design: Design, grouping: int) -> np.ndarray:
        """What the rows' levels add, which is nothing for an unseen one.

        The sum is in one fixed order, so a level keeps its scores to the bit when others change.
        """
        codes, order = design.groupings[grouping], np.argsort(self.columns[grouping])
        own, values = self.columns[grouping][order], self.deviations[grouping][..., order]
        scores, step = np.zeros((len(codes), len(self.shared))), 2**16 // (values[0].size + 1) + 1
        for rows in (slice(k, k + step) for k in range(0, len(codes) if values.size else 0, step)):
            products = values.take(codes[rows], axis=0)
            products *= take_columns(design.features[rows], own)[:, None]
            if len(own) < _FEW_COLUMNS:  # the same sum, and quicker
                scores[rows] = reduce(np.add, products.transpose(2, 0, 1))
            else:
                scores[rows] = np.cumsum(products, axis=2, out=products)[..., -1]
        return scores * (codes >= 0)[:, None]
