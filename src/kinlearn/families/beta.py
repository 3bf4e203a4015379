"""Shares that were measured, and not counted: beta regression (Ferrari and Cribari-Neto, 2004)."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy

from kinlearn.families.family import Family, by_row
from kinlearn.families.proportion import Proportion
from kinlearn.families.quantiles import score_quantile
from kinlearn.families.special import polygammas
from kinlearn.families.trials import ProbabilityFamily

_LEAST_MEAN = 1e-60  # the third derivative has its cube


@dataclass(frozen=True)
class Beta(ProbabilityFamily):
    """The variance is mean · (1 − mean) / (1 + precision). A weight counts its row that many times.

    That is the binomial's variance but for a factor, so the binomial's loss is the one that judges and
    refreshes the mean (Wedderburn, 1974). Only `expansion` and the likelihood are the beta's own.
    """

    precision: Any = 1.0

    name = "beta"
    boosting_objective, refresh_loss = "cross_entropy", "proportion"
    dispersion_parameter = "precision"
    has_dispersion = learns_shape = True
    is_convex = is_orthogonal = False
    support = (
        "shares above 0 and below 1 (move exact zeros and ones inwards, as in I(0.005 + 0.99*y))"
    )

    @property
    def dispersion(self) -> float:  # type: ignore[override]
        return 1 / (1 + self.precision)

    @property
    def _shares(self) -> Family:
        return Proportion(link_name=self.link_name)

    def allows(self, target: np.ndarray) -> np.ndarray:
        return (target > 0) & (target < 1)

    def loss(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self._shares.loss(target, scores)

    def gradient(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.link.expansion(by_row(target, scores), scores)[1]

    def curvature(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.link.expansion(by_row(target, scores), scores)[2]

    def deviance(self, target: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return self._shares.deviance(target, predictions)

    def _means(self, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        """The mean, its complement, and the mean's first three derivatives."""
        loss, first, second, third = self.link.event_loss(scores)
        mean, square = np.exp(-loss), first * first
        ends = np.maximum(mean, _LEAST_MEAN), np.maximum(-np.expm1(-loss), _LEAST_MEAN)
        third = (first * (3 * second - square) - third) * mean
        return *ends, -first * mean, (square - second) * mean, third

    def derivatives(self, target: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        mean, rest, slope, bend, twist = self._means(scores)
        shapes, size = np.array([mean, rest]) * self.precision, self.precision
        logs = np.log(target), np.log1p(-target)
        loss = scipy.special.gammaln(shapes).sum(axis=0) - shapes[0] * logs[0] - shapes[1] * logs[1]
        digamma, trigamma, tetragamma = polygammas(shapes)
        first = size * (digamma[0] - digamma[1] - logs[0] + logs[1])
        second = size**2 * (trigamma[0] + trigamma[1]) * slope
        third = (size * slope) ** 3 * (tetragamma[0] - tetragamma[1]) + 3 * second * bend
        found = loss, first * slope, second * slope + first * bend, third + first * twist
        return tuple(self.dispersion * each for each in found)

    def expansion(self, target: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        return self.derivatives(target, scores)[:3]

    def curvature_slope(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.derivatives(target, scores)[3]

    def log_constant(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weights * (scipy.special.gammaln(self.precision) - np.log(target * (1 - target)))

    def relative_variance(self, mean: np.ndarray) -> np.ndarray:
        return self.dispersion * (1 - mean) / mean

    def variance(self, means: np.ndarray) -> np.ndarray:
        return self.dispersion * means * (1 - means)

    def latent_variance(self, mean: float) -> float:
        """By the delta method."""
        slope = self.link.derivative(self.link.score(np.array([mean])))[0]
        return float(self.dispersion * mean * (1 - mean) / slope**2)

    def search_space(self, mean: float, variance: float) -> np.ndarray:
        """Search over the log of one over the precision."""
        share = np.clip(variance / (mean * (1 - mean)), 1e-6, 0.9)
        return np.array([[np.log(share / (1 - share)), -18, 8]])

    def at(self, point: np.ndarray, mean: float) -> Self:
        return replace(self, precision=float(np.exp(-point[0])))

    def with_dispersion(self, values: np.ndarray, weights: np.ndarray) -> tuple[Self, np.ndarray]:
        return replace(self, precision=values), weights

    def draw(
        self, means: np.ndarray, weights: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        shapes = (np.maximum(each, _LEAST_MEAN) * self.precision for each in (means, 1 - means))
        return random.beta(*shapes).clip(1e-300, 1 - 1e-16)

    def quantile(
        self,
        level: Any,
        scores: np.ndarray,
        variance: np.ndarray,
        weights: np.ndarray | float = 1.0,
    ) -> np.ndarray:
        (mean, rest, *_), sizes = self._means(scores[:, 0]), self.precision + 0 * variance
        noise = (1 / mean + 1 / rest) / sizes
        return self.link.mean(
            score_quantile(self._cdf, level, scores[:, 0], variance, sizes, noise)
        )

    def _cdf(
        self, score: np.ndarray, scores: np.ndarray, node_variance: np.ndarray, sizes: np.ndarray
    ) -> np.ndarray:
        """The CDF at a share with this `score`, by a beta that is widened by the delta method."""
        mean, rest, slope, bend, _ = self._means(scores)
        share = 1 / (1 + sizes) + np.minimum(slope**2 * node_variance / (mean * rest), 0.5)
        shift = np.clip(bend * node_variance / 2, -mean / 2, rest / 2)
        total = np.maximum(1 / share - 1, sizes / (2 + 2 * sizes))
        return scipy.special.betainc(
            total * (mean + shift), total * (rest - shift), self.link.mean(score)
        )
