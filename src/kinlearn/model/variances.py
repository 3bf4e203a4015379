"""Variances that come from validation, or that adapt those of a fit to what was added to it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kinlearn.mixed.variances import Variance
from kinlearn.terms.design import Design
from kinlearn.terms.planes import UNSEEN


@dataclass(frozen=True)
class ValidatedVariance:
    """The mean squared error in validation. An unseen task adds that of the tasks' deviations."""

    noise: float
    covariance: np.ndarray

    @classmethod
    def around(cls, equations: np.ndarray, noise: float) -> "ValidatedVariance":
        deviations = equations[:-1, 0] - equations[-1, 0]
        return cls(noise, deviations.T @ deviations / len(deviations))

    def of(self, design: Design) -> np.ndarray:
        variance, unseen = np.full(design.shape[0], self.noise), design.tasks == UNSEEN
        z = np.column_stack([design.features[unseen], np.ones(unseen.sum())])
        variance[unseen] += (z @ self.covariance * z).sum(axis=1)
        return variance

    def relative_noise(self, design: Design) -> np.ndarray:
        return np.ones(design.shape[0])

    def without_rows(self) -> Self:
        return self


@dataclass(frozen=True)
class ScaledVariance:
    """The `share` of a mixed model's variance that its trees left in validation."""

    first: Variance
    share: float

    def of(self, design: Design) -> np.ndarray:
        return self.share * self.first.of(design)

    def relative_noise(self, design: Design) -> np.ndarray:
        return self.first.relative_noise(design)

    def without_rows(self) -> Self:
        return replace(self, first=self.first.without_rows())


@dataclass(frozen=True)
class SeriesVariance:
    """For a model with last states: each series' `noise` is that of its forecast of the next period.

    The series are the levels of a `grouping`, and their errors have this `correlation`. One that is new,
    or whose noise is NaN, has the `first` model's variance and its period's `shock`.
    """

    first: Variance
    shock: float
    grouping: int
    noise: np.ndarray
    noise_ratios: np.ndarray
    correlation: float

    def of(self, design: Design) -> np.ndarray:
        variance = np.append(self.noise, np.nan)[design.groupings[self.grouping]]
        if (is_new := np.isnan(variance)).any():
            variance[is_new] = self.first.of(design.take(is_new)) + self.shock
        return variance

    def relative_noise(self, design: Design) -> np.ndarray:
        return np.append(self.noise_ratios, 1.0)[design.groupings[self.grouping]]

    def without_rows(self) -> Self:
        return replace(self, first=self.first.without_rows())


@dataclass(frozen=True)
class RefreshedVariance:
    """After refreshes: a task's `noise` is the validation error of the last one that set it.

    Where none has, it is NaN and the `first` model's variance holds. That model knew only `n_levels`
    levels of each grouping, and `n_features` features.
    """

    first: Variance
    n_levels: tuple[int, ...]
    n_features: int
    noise: np.ndarray

    @classmethod
    def after(
        cls, old: Variance, n_levels: Sequence[int], n_features: int, noise: np.ndarray
    ) -> "RefreshedVariance":
        """Wrap `old`, which knew so many levels and features. A task with NaN `noise` keeps its own."""
        if not isinstance(old, RefreshedVariance):
            return cls(old, tuple(n_levels), n_features, noise)
        earlier = np.pad(old.noise, (0, len(noise) - len(old.noise)), constant_values=np.nan)
        return replace(old, noise=np.where(np.isnan(noise), earlier, noise))

    def of(self, design: Design) -> np.ndarray:
        variance = np.append(self.noise, np.nan)[design.tasks]
        kept = np.isnan(variance)
        variance[kept] = self.first.of(self._known(design if kept.all() else design.take(kept)))
        return variance

    def relative_noise(self, design: Design) -> np.ndarray:
        return self.first.relative_noise(self._known(design))

    def without_rows(self) -> Self:
        return replace(self, first=self.first.without_rows())

    def _known(self, design: Design) -> Design:
        pairs = zip(design.groupings, self.n_levels, strict=True)
        groupings = tuple(np.where(codes < count, codes, UNSEEN) for codes, count in pairs)
        features = design.features[:, : self.n_features]
        features = features if self.n_features else np.zeros((design.shape[0], 1))
        return replace(design, features=features, groupings=groupings)
