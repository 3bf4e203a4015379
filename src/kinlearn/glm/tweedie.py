"""Amounts that are often exactly zero, such as claims: a Poisson number of gamma amounts."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, gammainc, gammaln, logit

from kinlearn.glm.gamma import Gamma
from kinlearn.glm.poisson import of_counts

_BLOCK = 2048


@dataclass(frozen=True)
class Tweedie(Gamma):
    """The variance is dispersion · mean^power / weight, with the power between 1 and 2."""

    power: float = 1.5
    learns_power: bool = False

    name = "tweedie"
    support = "amounts of 0 or more"

    def allows(self, target: np.ndarray) -> np.ndarray:
        return np.isfinite(target) & (target >= 0)

    def _parts(self, target: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.exp((2 - self.power) * scores), target * np.exp((1 - self.power) * scores)

    def expansion(self, target: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        (rising, falling), up, down = self._parts(target, scores), 2 - self.power, self.power - 1
        return rising / up + falling / down, rising - falling, up * rising + down * falling

    def curvature_slope(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        rising, falling = self._parts(target, scores)
        return (2 - self.power) ** 2 * rising - (self.power - 1) ** 2 * falling

    def deviance(self, target: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        least = target ** (2 - self.power) / ((2 - self.power) * (self.power - 1))
        return 2 * (self.expansion(target, np.log(predictions))[0] - least)

    def log_constant(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        constant, positive = np.zeros(len(target)), np.flatnonzero(target)
        for start in range(0, len(positive), _BLOCK):
            rows = positive[start : start + _BLOCK]
            constant[rows] = self._series(np.log(target[rows]), self.dispersion / weights[rows])
        return constant

    def _series(self, logs: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        """The sum over the number of amounts (Dunn and Smyth, 2005).

        The terms form a smooth bell, so where it is wide a stride through them gives the same sum.
        """
        up, down = 2 - self.power, self.power - 1
        shape, log_peak = up / down, up * logs - np.log(dispersion * up)
        peak = np.exp(log_peak)
        width = np.sqrt(peak * down)
        stride, first = np.maximum(width // 1.5, 1), np.maximum(np.floor(peak - 6.5 * width - 1), 1)
        n_terms = ((peak + 7 * width + 3 + 5 * down - first) / stride).max()
        counts = first + np.arange(n_terms)[:, None] * stride
        terms = counts * (log_peak / down + shape * np.log(shape))
        terms -= of_counts(lambda j: gammaln(j + 1) + gammaln(np.maximum(j, 1) * shape), counts)
        largest = terms.max(axis=0)
        terms -= largest
        total = np.exp(np.maximum(terms, -100, out=terms), out=terms).sum(axis=0)
        return largest + np.log(total * stride) - logs

    def relative_variance(self, mean: np.ndarray) -> np.ndarray:
        return self.dispersion * mean ** (self.power - 2)

    def search_space(self, mean: float, variance: float) -> np.ndarray:
        """The log of the relative variance at the mean, which hardly moves with the power."""
        spread = [np.log(max(variance / mean**2, 1e-6)), -15, 40]
        return np.array([spread] + [[logit(self.power - 1), -4, 4]] * self.learns_power)

    def at(self, point: np.ndarray, mean: float) -> Self:
        power = 1 + float(expit(point[1])) if self.learns_power else self.power
        return replace(self, dispersion=float(np.exp(point[0]) * mean ** (2 - power)), power=power)

    def _cdf(
        self, amount: np.ndarray, scores: np.ndarray, blur: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """The mass at zero, and a gamma with the moments of the rest."""
        up, mean = 2 - self.power, np.exp(scores + blur / 2)
        noise = self.relative_variance(np.exp(scores)) / weights
        rate, excess = np.exp(up**2 * blur / 2) / (up * noise), np.expm1(up**2 * blur) + 1e-12
        positive = -np.expm1(-np.log1p(rate * excess) / excess)
        square = np.exp(blur) + noise * np.exp((self.power**2 / 2 - 1) * blur)
        shape = 1 / np.maximum(square * positive - 1, 1e-12)
        return 1 - positive + positive * gammainc(shape, shape * amount * positive / mean)
