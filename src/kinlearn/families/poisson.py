"""Counts whose variance is their mean."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from kinlearn.families.log_link import LogLinkFamily
from kinlearn.families.quantiles import count_quantile
from kinlearn.families.saddle_point import divergence, saturated


@dataclass(frozen=True)
class Poisson(LogLinkFamily):
    """A weight counts its row that many times."""

    name = "poisson"
    boosting_objective, refresh_loss = "poisson", "tweedie"
    power = 1.0  # of the mean, in the variance
    ratio = "rate ratio"
    support = "counts of 0 or more"

    def allows(self, target: np.ndarray) -> np.ndarray:
        return np.isfinite(target) & (target >= 0)

    def expansion(self, target: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        mean = np.exp(scores)
        return mean - target * scores, mean - target, mean

    def curvature_slope(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.exp(scores)

    def deviance(self, target: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return 2 * (scipy.special.xlogy(target, target / predictions) - target + predictions)

    def log_constant(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return -weights * of_counts(lambda counts: scipy.special.gammaln(counts + 1), target)

    def log_likelihood(
        self, target: np.ndarray, scores: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        return weights * (saturated(target) - divergence(target, scores))

    def relative_variance(self, mean: np.ndarray) -> np.ndarray:
        return 1 / mean + self._excess()

    def _excess(self) -> float:
        """The variance is mean + excess · mean²."""
        return 0.0

    def quantile(
        self,
        level: Any,
        scores: np.ndarray,
        variance: np.ndarray,
        weights: np.ndarray | float = 1.0,
    ) -> np.ndarray:
        start, excess = np.floor(self.mean(scores)), self._excess() + np.zeros(len(scores))
        return count_quantile(self._cdf, level, scores[:, 0], variance, excess, start)

    def draw(
        self, means: np.ndarray, weights: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        if np.any(excess := self._excess()):
            means = random.gamma(1 / excess, excess * means)
        return random.poisson(np.minimum(means, 1e18)).astype(float)

    def _cdf(
        self, count: np.ndarray, scores: np.ndarray, node_variance: np.ndarray, excess: np.ndarray
    ) -> np.ndarray:
        """The CDF for a score with the variance `node_variance`, by a moment-matched negative
        binomial."""
        mean = np.exp(scores + node_variance / 2)
        excess = np.maximum(np.expm1(node_variance + np.log1p(excess)), 1e-8 / (1 + mean))
        return 1 - scipy.special.betainc(count + 1, 1 / excess, mean * excess / (1 + mean * excess))


def of_counts(function: Callable[[np.ndarray], np.ndarray], counts: np.ndarray) -> np.ndarray:
    """`function(counts)`, by a lookup table if the counts are small whole numbers."""
    largest = counts.max(initial=0)
    if largest < counts.size / 4 and ((whole := counts.astype(np.intp)) == counts).all():
        return function(np.arange(largest + 1.0))[whole]
    return function(counts)
