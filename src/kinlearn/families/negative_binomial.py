"""Counts that vary more than Poisson's: the variance is mean + mean² / size."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy

from kinlearn.families.poisson import Poisson, of_counts
from kinlearn.families.saddle_point import log_binomial, stirling_error


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    size: Any = 1.0

    name = "negative-binomial"
    refresh_loss = "negative-binomial"
    dispersion_parameter = "size"
    learns_shape = True

    def expansion(self, target: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        odds, total = np.exp(scores) / self.size, target + self.size
        share = odds / (1 + odds)
        expected = total * share
        return total * np.log1p(odds) - target * scores, expected - target, expected * (1 - share)

    def curvature_slope(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        odds = np.exp(scores) / self.size
        share = odds / (1 + odds)
        return (target + self.size) * share * (1 - share) * (1 - 2 * share)

    def deviance(self, target: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        tail = (target + self.size) * np.log1p((target - predictions) / (predictions + self.size))
        return 2 * (scipy.special.xlogy(target, target / predictions) - tail)

    def log_constant(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        def constant(counts: np.ndarray) -> np.ndarray:
            total = counts + self.size
            rising = (total - 0.5) * np.log1p(counts / self.size) - counts
            return (
                rising
                + stirling_error(total)
                - stirling_error(self.size)
                - scipy.special.gammaln(counts + 1)
            )

        return weights * (constant(target) if np.ndim(self.size) else of_counts(constant, target))

    def log_likelihood(
        self, target: np.ndarray, scores: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        binomial = log_binomial(target, self.size, scores - np.log(self.size))
        return weights * (binomial - np.log1p(target / self.size))

    def with_dispersion(self, values: np.ndarray, weights: np.ndarray) -> tuple[Self, np.ndarray]:
        return replace(self, size=values), weights

    def _excess(self) -> float:
        return 1 / self.size

    def search_space(self, mean: float, variance: float) -> np.ndarray:
        """Search over log(variance / mean), where the Poisson limit is a bound that can be reached."""
        return np.array([[np.log(np.clip(variance / mean, 1.1, 1 + 2 * max(mean, 0.1))), 1e-9, 40]])

    def at(self, point: np.ndarray, mean: float) -> Self:
        return replace(self, size=float(mean / np.expm1(point[0])))
