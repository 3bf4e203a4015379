"""Amounts that are often exactly zero, such as claims: a Poisson number of gamma amounts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy

from kinlearn.families.family import Family
from kinlearn.families.gamma import Gamma
from kinlearn.families.poisson import of_counts

_KNOTS = 1024


@dataclass(frozen=True)
class Tweedie(Gamma):
    """The variance is dispersion · mean^power / weight, with the power between 1 and 2."""

    power: float = 1.5
    learns_power: bool = False

    name = "tweedie"
    boosting_objective = "tweedie"
    support = "amounts of 0 or more"

    def boosting_settings(self) -> dict[str, Any]:
        return super().boosting_settings() | {"tweedie_variance_power": self.power}

    @property
    def learns_shape(self) -> bool:  # type: ignore[override]
        return self.learns_power

    def allows(self, target: np.ndarray) -> np.ndarray:
        return np.isfinite(target) & (target >= 0)

    def _parts(self, target: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rising = np.exp((2 - self.power) * scores)
        if self.power == 1.5:  # the usual power, at which one exponential serves for both
            return rising, target / rising
        return rising, target * np.exp((1 - self.power) * scores)

    def expansion(self, target: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        (rising, falling), up, down = self._parts(target, scores), 2 - self.power, self.power - 1
        return (
            rising * (1 / up) + falling * (1 / down),
            rising - falling,
            up * rising + down * falling,
        )

    def curvature_slope(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        rising, falling = self._parts(target, scores)
        return (2 - self.power) ** 2 * rising - (self.power - 1) ** 2 * falling

    def deviance(self, target: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        least = target ** (2 - self.power) / ((2 - self.power) * (self.power - 1))
        return 2 * (self.expansion(target, np.log(predictions))[0] - least)

    def log_constant(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        constant, positive, up = np.zeros(len(target)), np.flatnonzero(target > 0), 2 - self.power
        if len(positive):
            logs = np.log(target[positive])
            log_peaks = up * logs + np.log(weights[positive] / (self.dispersion * up))
            constant[positive] = _interpolated(self._series, log_peaks) - logs
        return constant

    log_likelihood = Family.log_likelihood  # the gamma's own form does not hold here

    def _series(self, log_peak: np.ndarray) -> np.ndarray:
        """The log of the density's series over the number of claims (Dunn and Smyth, 2005).

        The terms form a smooth bell around exp(`log_peak`). Where it is wide, every kth term times k
        gives the same sum.
        """
        down = self.power - 1
        shape = (1 - down) / down
        peak = np.exp(log_peak)
        width = np.sqrt(peak * down)
        stride, first = np.maximum(width // 1.5, 1), np.maximum(np.floor(peak - 6.5 * width - 1), 1)
        n_terms = ((peak + 7 * width + 3 + 5 * down - first) / stride).max()
        counts = first + np.arange(n_terms)[:, None] * stride
        terms = counts * (log_peak / down + shape * np.log(shape))
        terms -= of_counts(
            lambda j: (
                scipy.special.gammaln(j + 1) + scipy.special.gammaln(np.maximum(j, 1) * shape)
            ),
            counts,
        )
        largest = terms.max(axis=0)
        terms -= largest
        total = np.exp(np.maximum(terms, -100, out=terms), out=terms).sum(axis=0)
        return largest + np.log(total * stride)

    def relative_variance(self, mean: np.ndarray) -> np.ndarray:
        return self.dispersion * mean ** (self.power - 2)

    def search_space(self, mean: float, variance: float) -> np.ndarray:
        """Search over the log of the relative variance at the mean, which hardly moves with the power."""
        spread = [np.log(max(variance / mean**2, 1e-6)), -15, 40]
        return np.array(
            [spread] + [[scipy.special.logit(self.power - 1), -4, 4]] * self.learns_power
        )

    def at(self, point: np.ndarray, mean: float) -> Self:
        power = 1 + float(scipy.special.expit(point[1])) if self.learns_power else self.power
        return replace(self, dispersion=float(np.exp(point[0]) * mean ** (2 - power)), power=power)

    def draw(
        self, means: np.ndarray, weights: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        up, down = 2 - self.power, self.power - 1
        rates = weights * means**up / (self.dispersion * up)
        claims = random.poisson(np.minimum(rates, 1e18))
        return random.gamma(claims * up / down, self.dispersion * down * means**down / weights)

    def _cdf(
        self, amount: np.ndarray, scores: np.ndarray, node_variance: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """The CDF, approximated by the mass at zero and a moment-matched gamma for the rest."""
        up, mean = 2 - self.power, np.exp(scores + node_variance / 2)
        noise = self.relative_variance(np.exp(scores)) / weights
        rate, excess = (
            np.exp(up**2 * node_variance / 2) / (up * noise),
            np.expm1(up**2 * node_variance) + 1e-12,
        )
        positive = -np.expm1(-np.log1p(rate * excess) / excess)
        square = np.exp(node_variance) + noise * np.exp((self.power**2 / 2 - 1) * node_variance)
        shape = 1 / np.maximum(square * positive - 1, 1e-12)
        return (
            1
            - positive
            + positive * scipy.special.gammainc(shape, shape * amount * positive / mean)
        )


class GammaWithZeros(Gamma):
    """The gamma family of a zero-inflated model. Its own deviance has no value at zero."""

    boosting_objective, support = Tweedie.boosting_objective, Tweedie.support

    def allows(self, target: np.ndarray) -> np.ndarray:
        return Tweedie().allows(target)

    def deviance(self, target: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return Tweedie().deviance(target, predictions)


def _interpolated(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
    """A smooth function at many points, by cubics through its values on a fine grid."""
    low, step = x.min(), max(np.ptp(x), 1.0) / _KNOTS
    if len(x) <= _KNOTS:
        return function(x)
    grid = function(low + step * np.arange(-1.0, _KNOTS + 3))
    before, here, after, last = grid[:-3], grid[1:-2], grid[2:-1], grid[3:]
    cubic, square = (last - before) / 6 + (here - after) / 2, (before + after) / 2 - here
    share = (x - low) / step
    share -= (cell := share.astype(np.intp))
    values = cubic[cell]
    for coefficient in (square, after - here - square - cubic, here):
        values *= share
        values += coefficient[cell]
    return values
