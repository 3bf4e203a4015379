"""How the levels of a grouping relate to each other before any row is seen.

A grouping's effects have the covariance Q⁻¹ ⊗ Σ. Σ relates one level's effects, such as its intercept
and slope, and is learned. The precision matrix Q relates the levels, and is what a `Prior` describes.
"""

from abc import ABC, abstractmethod
from copy import copy
from typing import NamedTuple, Self

import numpy as np
import scipy

from kinlearn.terms.terms import pair_keys

_LONGEST_MEMORY = 1e3  # times the span of the rows, at which an autoregression is a random walk
_SHOWN_MEMORY = 3.0  # times that span, up to which precise rows can tell the two apart


class Tridiagonal(NamedTuple):
    """A symmetric matrix. `beside` has the entries that join the `linked` rows to the ones before."""

    diagonal: np.ndarray
    linked: np.ndarray
    beside: np.ndarray

    def times(self, effects: np.ndarray) -> np.ndarray:
        shape, beside = (-1, *[1] * (effects.ndim - 1)), np.zeros(len(effects))
        beside[self.linked] = self.beside
        out = self.diagonal.reshape(shape) * effects
        out[1:] += beside[1:].reshape(shape) * effects[:-1]
        out[:-1] += beside[1:].reshape(shape) * effects[1:]
        return out

    def times_covariance(self, own: np.ndarray, linked: np.ndarray) -> np.ndarray:
        out, beside = self.diagonal[:, None, None] * own, self.beside[:, None, None]
        out[self.linked] += beside * linked.mT
        out[self.linked - 1] += beside * linked
        return out


class PriorSlope(NamedTuple):
    """The derivatives of Q and of its log determinant, in one of a prior's parameters."""

    precision: Tridiagonal
    log_det: float


class Prior(ABC):
    """Q must be scaled so that no level has a prior variance above 1.

    Attributes
    ----------
    links : array
        Q's pattern: the `pair_keys` of the levels that have an entry off the diagonal, each pair once.
    log_det : float
        The log determinant of Q.
    search_space : array
        A row (start, lowest, highest) for each of its parameters.
    other_starts : sequence of arrays
        Values of the parameters to try if the variance comes to zero, where they have no gradient.
    slopes : sequence of PriorSlope
        One for each parameter.
    """

    links: np.ndarray
    log_det: float
    search_space = np.empty((0, 3))
    other_starts: tuple[np.ndarray, ...] = ()
    slopes: tuple[PriorSlope, ...] = ()

    def at(self, point: np.ndarray) -> Self:
        """The prior with its parameters at this point of `search_space`."""
        return self

    def step_share(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """About what share of Σ is new in each level, and that share's derivatives at this point."""
        return 1.0, np.empty(0)

    @abstractmethod
    def precision(self) -> tuple[np.ndarray | float, np.ndarray]:
        """Q's diagonal, and its entry for each of the `links`."""

    @abstractmethod
    def times(self, effects: np.ndarray) -> np.ndarray:
        """Q @ effects, for (levels, ...). It is the derivative of the penalty uᵀQu / 2."""

    @abstractmethod
    def solve(self, sides: np.ndarray) -> np.ndarray:
        """Q⁻¹ @ sides, for (levels, width)."""

    @abstractmethod
    def times_covariance(self, own: np.ndarray, linked: np.ndarray) -> np.ndarray:
        """The diagonal blocks of QC, from which the log determinant's derivatives follow.

        The covariance C is given by its blocks: each level's `own`, and one for each of the `links`.
        """


class Independent(Prior):
    """Q is the identity: no level says anything about another."""

    links = np.empty(0, np.int64)
    log_det = 0.0

    def precision(self) -> tuple[float, np.ndarray]:
        return 1.0, np.empty(0)

    def times(self, effects: np.ndarray) -> np.ndarray:
        return effects

    def solve(self, sides: np.ndarray) -> np.ndarray:
        return sides

    def times_covariance(self, own: np.ndarray, linked: np.ndarray) -> np.ndarray:
        return own


INDEPENDENT = Independent()


class Chain(Prior):
    """Its levels are the `periods` at which each of the `series` has rows, in order.

    A state is `carried` times the one before it, plus an independent step that has the variance
    `innovations`. So Q is tridiagonal, however the periods are spaced.
    """

    correlation: float  # of states one period apart, or 0 if that changes with time
    unit: float  # Σ over the variance that is reported

    def __init__(self, series: np.ndarray, periods: np.ndarray, is_whole: bool) -> None:
        self.series, self.periods, self.is_whole = series, periods, is_whole
        self.linked = np.flatnonzero(series[1:] == series[:-1]) + 1
        self.links = pair_keys(self.linked, self.linked - 1)
        self.gaps = periods[self.linked] - periods[self.linked - 1]
        self.gaps = self.gaps.round() if is_whole else self.gaps
        self.usual_gap = float(np.median(self.gaps)) if len(self.gaps) else 1.0

    def _set(self, carried: np.ndarray, innovations: np.ndarray) -> None:
        """`carried` is for the `linked` levels, and `innovations` for all."""
        self.carried, self.innovations = carried, innovations
        self.log_det = -float(np.log(innovations).sum())
        ratios = carried / innovations[self.linked]
        self._matrix = self._tridiagonal(1 / innovations, carried * ratios, -ratios)

    def _tridiagonal(self, own: np.ndarray, passed: np.ndarray, beside: np.ndarray) -> Tridiagonal:
        own[self.linked - 1] += passed
        return Tridiagonal(own, self.linked, beside)

    def precision(self) -> tuple[np.ndarray, np.ndarray]:
        return self._matrix.diagonal, self._matrix.beside

    def times(self, effects: np.ndarray) -> np.ndarray:
        return self._matrix.times(effects)

    def solve(self, sides: np.ndarray) -> np.ndarray:
        return self.accumulated(self.accumulated(sides, "T") * self.innovations[:, None])

    def accumulated(self, steps: np.ndarray, transposed: str = "N") -> np.ndarray:
        """The states that these independent steps make; or with "T", that map's transpose."""
        bands = np.zeros((2, len(steps)))
        bands[1, self.linked - 1] = -self.carried
        return scipy.linalg.lapack.dtbtrs(bands, steps, "L", transposed, "U")[0]

    def times_covariance(self, own: np.ndarray, linked: np.ndarray) -> np.ndarray:
        return self._matrix.times_covariance(own, linked)


class RandomWalk(Chain):
    """Every series is zero at period 0. Σ is the variance at the last period of any."""

    correlation = 0.0

    def __init__(self, series: np.ndarray, periods: np.ndarray, is_whole: bool) -> None:
        super().__init__(series, periods, is_whole)
        self.unit, steps = float(periods.max()), periods.copy()
        steps[self.linked] = self.gaps
        self._set(np.ones(len(self.linked)), steps / self.unit)

    def step_share(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        return self.usual_gap / self.unit, np.empty(0)


class Autoregression(Chain):
    """States that are g periods apart have the correlation ρ^g.

    With whole gaps ρ is tanh(θ). Otherwise it must be positive, and is exp(−exp(−2θ)). In both, 2θ
    is about the log of the time over which a state is forgotten.
    """

    unit = 1.0

    def __init__(self, series: np.ndarray, periods: np.ndarray, is_whole: bool) -> None:
        super().__init__(series, periods, is_whole)
        usual = self.usual_gap
        start, highest = self._theta(1.5 * usual), self._theta(_LONGEST_MEMORY * periods.max())
        lowest = -highest if is_whole else self._theta(max(usual, 0.1) / 20)
        self.search_space = np.array([[start, lowest, highest]])
        others = [self._theta(0.5 * usual), self._theta(10 * usual), *[-start] * is_whole]
        self.other_starts = tuple(np.clip(others, lowest, highest)[:, None])

    def _theta(self, memory: float) -> float:
        """The θ at which the correlation falls to 1/e after `memory` periods."""
        return float(np.arctanh(np.exp(-1 / memory)) if self.is_whole else np.log(memory) / 2)

    def step_share(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The share has a floor, since the rows cannot show a memory many times their span."""
        memory = np.exp(2 * point) / self.usual_gap
        share = 1 / (1 + memory / 4)
        least = self.usual_gap / (_SHOWN_MEMORY * self.periods.max())
        return float(share[0] + least), -(share**2) * memory / 2

    def at(self, point: np.ndarray) -> Self:
        prior, gaps, theta = copy(self), self.gaps, float(point[0])
        if self.is_whole:
            prior.correlation = rho = float(np.tanh(theta))
            logs = gaps * np.log(max(abs(rho), 1e-150))
            carried, slopes = rho**gaps, gaps * rho ** (gaps - 1) * (1 - rho**2)
        else:
            prior.correlation, logs = float(np.exp(-np.exp(-2 * theta))), -gaps * np.exp(-2 * theta)
            carried = np.exp(logs)
            slopes = -2 * logs * carried
        innovations, changes = np.ones((2, len(self.periods))) * [[1.0], [0.0]]
        innovations[self.linked] = steps = -np.expm1(2 * logs)
        prior._set(carried, innovations)
        # Both 1 / steps and carried² / steps have this derivative, since they differ by 1.
        changes[self.linked] = inverse = 2 * carried * slopes / steps**2
        matrix = self._tridiagonal(changes, inverse, -slopes / steps - carried * inverse)
        prior.slopes = (PriorSlope(matrix, float(inverse @ steps)),)
        return prior


CHAINS = {"ar1": Autoregression, "rw": RandomWalk}
