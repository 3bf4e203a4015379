"""Amounts that are often exactly zero, such as claims: a Poisson number of gamma amounts."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from kinlearn.families.family import LARGE_LOSS, Family, ShapeSlopes
from kinlearn.families.gamma import Gamma
from kinlearn.families.poisson import of_counts

_KNOTS = 1024
# The coefficients of 1, x, x² and x³, from a cubic's values at −1, 0, 1 and 2.
_CUBIC = np.array([[0, 6, 0, 0], [-2, -3, 6, -1], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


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
        constant, positive = np.zeros(len(target)), np.flatnonzero(target > 0)
        if len(positive):
            logs = np.log(target[positive])
            cubics = _Cubics.around(self._log_peaks(logs, weights[positive]))
            constant[positive] = cubics.interpolated(self._series(cubics.knots)[0]) - logs
        return constant

    def shape_slopes(
        self, target: np.ndarray, scores: np.ndarray, weights: np.ndarray
    ) -> ShapeSlopes | None:
        """In the log of the dispersion, which divides the loss and lowers each log peak alike."""
        if self.learns_power or not len(positive := np.flatnonzero(target > 0)):
            return None
        loss, gradient, curvature = self.weighted_expansion(target, scores, weights)
        if not (total := loss.sum()) < LARGE_LOSS * len(target):
            return None
        logs = np.log(target[positive])
        cubics = _Cubics.around(self._log_peaks(logs, weights[positive]))
        series, slope, bend = self._series(cubics.knots) @ cubics.shares()
        own = 2 * (total - series + logs.sum()), 2 * (slope - total), 2 * (total - bend)
        slopes = own[0], np.array([own[1]]), np.array([[own[2]]])
        return ShapeSlopes(*slopes, gradient, curvature, -gradient[None], -curvature[None])

    def _log_peaks(self, log_target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        up = 2 - self.power
        return up * log_target + np.log(weights / (self.dispersion * up))

    log_likelihood = Family.log_likelihood  # the gamma's own form does not hold here

    def _series(self, log_peak: np.ndarray) -> np.ndarray:
        """The log of the density's series over the number of claims (Dunn and Smyth, 2005).

        The terms form a smooth bell around exp(`log_peak`). Where it is wide, every kth term times k
        gives the same sum. Two more rows have its derivatives, from the bell's mean and variance.
        """
        down = self.power - 1
        shape = (1 - down) / down
        peak = np.exp(log_peak)
        width = np.sqrt(peak * down)
        stride, first = np.maximum(width // 1.5, 1), np.maximum(np.floor(peak - 6.5 * width - 1), 1)
        n_terms = ((peak + 7 * width + 3 + 5 * down - first) / stride).max()
        counts = first + (steps := np.arange(n_terms))[:, None] * stride
        terms = counts * (log_peak / down + shape * np.log(shape))
        terms -= of_counts(
            lambda j: (
                scipy.special.gammaln(j + 1) + scipy.special.gammaln(np.maximum(j, 1) * shape)
            ),
            counts,
        )
        largest = terms.max(axis=0)
        terms -= largest
        np.exp(np.maximum(terms, -100, out=terms), out=terms)
        total, *moments = steps ** np.arange(3)[:, None] @ terms
        mean, square = moments / total
        slopes = (first + mean * stride) / down, (square - mean**2) * (stride / down) ** 2
        return np.array([largest + np.log(total * stride), *slopes])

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


class _Cubics(NamedTuple):
    """For a smooth function at many points: cubics through its values at the `knots`.

    Each point is `past` the start of its cell by a share of its width. A few points are their own knots.
    """

    knots: np.ndarray
    cells: np.ndarray | None = None
    past: Any = None

    @classmethod
    def around(cls, points: np.ndarray) -> "_Cubics":
        if len(points) <= _KNOTS:
            return cls(points)
        low, step = points.min(), max(np.ptp(points), 1.0) / _KNOTS
        past = (points - low) / step
        past -= (cells := past.astype(np.intp))
        return cls(low + step * np.arange(-1.0, _KNOTS + 3), cells, past)

    def interpolated(self, at_knots: np.ndarray) -> np.ndarray:
        if self.cells is None:
            return at_knots
        *lower, highest = _CUBIC @ sliding_window_view(at_knots, 4).T
        values = highest[self.cells]
        for coefficient in lower[::-1]:
            values *= self.past
            values += coefficient[self.cells]
        return values

    def shares(self) -> np.ndarray:
        """What each knot's value counts for in the sum of the `interpolated` ones."""
        if self.cells is None:
            return np.ones(len(self.knots))
        powers = None, self.past, (square := self.past**2), square * self.past
        sums = [np.bincount(self.cells, each, _KNOTS + 1) for each in powers]
        places = np.arange(4)[:, None] + np.arange(_KNOTS + 1)
        return np.bincount(places.ravel(), (_CUBIC.T @ sums).ravel())
