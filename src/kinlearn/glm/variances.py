"""How far a new observation may fall from its prediction. Each kind gives a variance per row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kinlearn._base.validation import dense
from kinlearn.glm.planes import UNSEEN, rows_by_task


@dataclass(frozen=True)
class PosteriorVariance:
    """A ridge model's: the noise, and what is still unknown of the shared plane and the task's."""

    noise: float
    origin: np.ndarray
    scale: np.ndarray
    own_variance: np.ndarray
    covariance: np.ndarray
    whitened: np.ndarray  # what each task's rows have taught, from its place in `starts`
    starts: np.ndarray

    def of(self, features: Any, tasks: np.ndarray) -> np.ndarray:
        return self.noise + self.of_scores(features, tasks)

    def of_scores(self, features: Any, tasks: np.ndarray) -> np.ndarray:
        """Without the noise."""
        return self.noise * self._unknown(features, tasks, 1.0)

    def _unknown(self, features: Any, tasks: np.ndarray, unseen_share: float) -> np.ndarray:
        """The score's variance, relative to the noise."""
        variance = np.empty(len(tasks))
        for task, rows in rows_by_task(tasks):
            z = np.ones((len(rows), features.shape[1] + 1))
            z[:, :-1] = (dense(features[rows]) - self.origin) / self.scale
            prior = z * self.own_variance
            own = (prior * z).sum(axis=1) * (unseen_share if task == UNSEEN else 1.0)
            if task != UNSEEN:
                whitened = self.whitened[self.starts[task] : self.starts[task + 1]]
                learned = prior @ whitened.T
                own -= (learned**2).sum(axis=1)
                z -= learned @ whitened
            variance[rows] = own + ((z @ self.covariance) * z).sum(axis=1)
        return np.maximum(variance, 0.0)


@dataclass(frozen=True)
class UnevenVariance(PosteriorVariance):
    """Each task's noise has its own size, and an unseen task adds a share of the prior variance."""

    noise_ratios: np.ndarray
    unseen_share: float

    def of(self, features: Any, tasks: np.ndarray) -> np.ndarray:
        return self._noise(tasks) + self.of_scores(features, tasks)

    def of_scores(self, features: Any, tasks: np.ndarray) -> np.ndarray:
        return self._noise(tasks) * self._unknown(features, tasks, self.unseen_share)

    def _noise(self, tasks: np.ndarray) -> np.ndarray:
        return self.noise * np.append(self.noise_ratios, 1.0)[tasks]


@dataclass(frozen=True)
class ValidatedVariance:
    """The mean squared error in validation. An unseen task adds that of the tasks' deviations."""

    noise: float
    covariance: np.ndarray

    @classmethod
    def around(cls, planes: np.ndarray, noise: float) -> "ValidatedVariance":
        deviations = planes[:-1, 0] - planes[-1, 0]
        return cls(noise, deviations.T @ deviations / len(deviations))

    def of(self, features: Any, tasks: np.ndarray) -> np.ndarray:
        variance, unseen = np.full(len(tasks), self.noise), tasks == UNSEEN
        z = np.column_stack([features[unseen], np.ones(unseen.sum())])
        variance[unseen] += (z @ self.covariance * z).sum(axis=1)
        return variance


@dataclass(frozen=True)
class RefreshedVariance:
    """After refreshes: a task's `noise` is that of the last one that changed it.

    Where none has, it is NaN and the `first` model's variance holds. That model knew only the first
    `n_tasks` tasks and `n_features` features.
    """

    first: PosteriorVariance | ValidatedVariance
    n_tasks: int
    n_features: int
    noise: np.ndarray

    def of(self, features: Any, tasks: np.ndarray) -> np.ndarray:
        variance = np.append(self.noise, np.nan)[tasks]
        kept = np.isnan(variance)
        known = features[kept, : self.n_features] if self.n_features else np.zeros((kept.sum(), 1))
        variance[kept] = self.first.of(known, np.where(tasks < self.n_tasks, tasks, UNSEEN)[kept])
        return variance


Variance = PosteriorVariance | ValidatedVariance | RefreshedVariance


def after_refresh(
    old: Variance, n_tasks: int, n_features: int, changed: np.ndarray, noise: float
) -> RefreshedVariance:
    """`old` knew these numbers of tasks and features. `changed` has a flag for each task now."""
    if not isinstance(old, RefreshedVariance):
        old = RefreshedVariance(old, n_tasks, n_features, np.empty(0))
    earlier = np.pad(old.noise, (0, len(changed) - len(old.noise)), constant_values=np.nan)
    return RefreshedVariance(
        old.first, old.n_tasks, old.n_features, np.where(changed, noise, earlier)
    )
