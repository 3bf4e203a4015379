"""Positive amounts whose standard deviation is proportional to their mean."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy

from kinlearn.families.log_link import LogLinkFamily
from kinlearn.families.quantiles import amount_quantile
from kinlearn.families.saddle_point import saturated, stirling_error


@dataclass(frozen=True)
class Gamma(LogLinkFamily):
    """The variance is dispersion · mean² / weight."""

    dispersion: float = 1.0

    name = "gamma"
    boosting_objective, refresh_loss = "gamma", "tweedie"
    power = 2.0  # of the mean, in the variance
    dispersion_parameter, has_dispersion = "dispersion", True
    support = "amounts above 0 (the tweedie family allows zeros, and so does zero inflation)"

    def allows(self, target: np.ndarray) -> np.ndarray:
        return np.isfinite(target) & (target > 0)

    def expansion(self, target: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        ratio = target * np.exp(-scores)
        return ratio + scores, 1 - ratio, ratio

    def curvature_slope(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return -target * np.exp(-scores)

    def deviance(self, target: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        ratio = target / predictions
        return 2 * (ratio - 1 - np.log(ratio))

    def log_constant(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        shape = (weights if np.ptp(weights) else weights[0]) / self.dispersion
        rest = shape + np.log(shape / (2 * np.pi)) / 2 - stirling_error(shape)
        return (shape - 1) * np.log(target) + rest

    def log_likelihood(
        self, target: np.ndarray, scores: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        shape, gap = weights / self.dispersion, np.log(target) - scores
        return saturated(shape) + np.log(shape / target) - shape * (np.expm1(gap) - gap)

    def relative_variance(self, mean: np.ndarray) -> np.ndarray:
        return np.full_like(mean, self.dispersion)

    def search_space(self, mean: float, variance: float) -> np.ndarray:
        return np.array([[np.log(np.clip(variance / mean**2, 1e-6, 2.0)), -25, 40]])

    def at(self, point: np.ndarray, mean: float) -> Self:
        return replace(self, dispersion=float(np.exp(point[0])))

    def quantile(
        self,
        level: Any,
        scores: np.ndarray,
        variance: np.ndarray,
        weights: np.ndarray | float = 1.0,
    ) -> np.ndarray:
        weights = np.broadcast_to(weights, variance.shape)
        noise = self.relative_variance(self.mean(scores)) / weights
        return amount_quantile(self._cdf, level, scores[:, 0], variance, weights, noise)

    def draw(
        self, means: np.ndarray, weights: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        return random.gamma(weights / self.dispersion, means * self.dispersion / weights)

    def _cdf(
        self, amount: np.ndarray, scores: np.ndarray, node_variance: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """The CDF for a score with the extra variance `node_variance`, by a moment-matched gamma."""
        shape = 1 / np.expm1(node_variance + np.log1p(self.dispersion / weights))
        return scipy.special.gammainc(shape, shape * amount * np.exp(-scores - node_variance / 2))
