"""A family with further equations, for extra zeros (Lambert, 1992) or for its dispersion."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from kinlearn.families.family import Family
from kinlearn.families.special import expit

ZERO, DISPERSION = "zero", "dispersion"

_STEP = 1e-2  # in the dispersion's score
_STENCIL = np.array([-2.0, -1, 0, 1, 2])
# The value and three derivatives, from the values on the stencil.
_DIFFERENCES = np.array(
    [[0, 0, 12, 0, 0], [1, -8, 0, 8, -1], [-1, 16, -30, 16, -1], [-6, 12, 0, -12, 6]]
) / (12 * _STEP ** np.arange(4)[:, None])
_LARGEST_LOG = 60.0


class _Composition(NamedTuple):
    """A row's loss is outer(inner(scores)), and a term in the zeros' score.

    `inner[i][j]` is its derivative, i times in the mean's score and j times in the dispersion's.
    """

    inner: list[np.ndarray]
    outer: list[Any]
    slopes: np.ndarray
    curvature: np.ndarray
    repeats: Any


@dataclass(frozen=True)
class Distributional(Family):
    """The scores are the `base` family's, and then one for each of the `equations`.

    The zeros' is the log odds that a row can only be zero. The dispersion's is the log of the base's
    `dispersion_parameter`. Only the solver sees this family: a model predicts with the base.
    """

    base: Family
    equations: tuple[str, ...]

    has_one_score = is_convex = is_orthogonal = False
    learns_shape = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "link_name", self.base.link_name)
        name = self.base.public_name
        if ZERO in self.equations and not self.base.link.is_multiplicative:
            raise ValueError(
                "Zero inflation is for counts and amounts: the poisson, negative-binomial, gamma "
                f"and tweedie families, and not {name}."
            )
        if DISPERSION in self.equations and not self.base.dispersion_parameter:
            advice = " Use negative-binomial." * (name == "poisson")
            raise ValueError(f"The {name} family has no dispersion to model.{advice}")

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.base.name

    @property
    def ratio(self) -> str | None:
        return self.base.ratio

    def check(self, target: np.ndarray, name: str = "The target") -> None:
        self.base.check(target, name)

    def loss(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.weighted_expansion(target, scores.T, np.ones(len(target)))[0]

    def gradient(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.weighted_expansion(target, scores.T, np.ones(len(target)))[1].T

    def curvature(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.weighted_expansion(target, scores.T, np.ones(len(target)))[2].diagonal()

    def deviance(self, target: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return self.base.deviance(target, predictions)

    def search_space(self, mean: float, variance: float) -> np.ndarray:
        """The base's own, less the first if that has an equation."""
        return self.base.search_space(mean, variance)[DISPERSION in self.equations :]

    def at(self, point: np.ndarray, mean: float) -> Self:
        if DISPERSION in self.equations:  # any value will do, as each row has its own
            point = np.append(1.0, point)
        return replace(self, base=self.base.at(point, mean))

    def start(self, mean: float, variance: float, weight: float) -> np.ndarray:
        """A score for each equation, from the target's moments and the mean weight."""
        starts, base = {ZERO: -1.0, DISPERSION: np.log(variance * weight + 1e-300) / 2}, self.base
        if DISPERSION in self.equations and not base.is_quadratic:
            base = base.at(base.search_space(mean, variance)[:, 0], mean)
            starts[DISPERSION] = np.log(getattr(base, str(base.dispersion_parameter)))
        return np.array([base.score_of(mean), *(starts[each] for each in self.equations)])

    def _base_derivatives(
        self, target: np.ndarray, scores: np.ndarray, weights: np.ndarray
    ) -> list[np.ndarray]:
        """`_Composition.inner`. Those in the dispersion's score are finite differences."""
        family, score, has_dispersion = self.base, scores[0], DISPERSION in self.equations
        if has_dispersion:
            logs = scores[-1].clip(-_LARGEST_LOG, _LARGEST_LOG) + _STEP * _STENCIL[:, None]
            target, score, weights = (np.tile(each, len(logs)) for each in (target, score, weights))
            family, weights = family.with_dispersion(np.exp(logs.ravel()), weights)
        found = np.array(family.derivatives(target, score)) * (weights / family.dispersion)
        found[0] -= family.log_constant(target, weights)
        if has_dispersion:
            return list(_DIFFERENCES @ found.reshape(4, len(_STENCIL), -1))
        return list(found[:, None])

    def _chain(self, target: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> _Composition:
        # A count's weight repeats the row, zeros included. An amount's is a precision.
        has_zero, repeats = ZERO in self.equations, np.ones(1)
        if has_zero and not self.base.has_dispersion:
            weights, repeats = np.ones(len(target)), weights
        is_possible = (target != 0) | (self.name != "gamma")  # under the base
        inner = self._base_derivatives(np.where(is_possible, target, 1.0), scores, weights)
        slopes, curvature = np.zeros(scores.shape), np.zeros((len(scores), *scores.shape))
        for a, i in self._own:
            slopes[a] = inner[1 - i][i]
            for b, j in self._own:
                curvature[a, b] = inner[2 - i - j][i + j]
        if not has_zero:
            return _Composition(inner, [inner[0][0], 1.0, 0.0, 0.0], slopes, curvature, repeats)
        slopes[1], total = 1.0, np.where(is_possible, inner[0][0], np.inf) + scores[1]
        is_zero = target == 0
        ordinary = np.where(is_zero, expit(-total), 1.0)  # the chance that the base gave the row
        spread = ordinary * (1 - ordinary)
        value = np.where(is_zero, scipy.special.log_expit(total), total)
        outer = [value, ordinary, -spread, spread * (1 - 2 * ordinary)]
        return _Composition(inner, outer, slopes, curvature, repeats)

    @property
    def _own(self) -> list[tuple[int, int]]:
        """The equations of the base family: each one's position, and 1 if it is the dispersion's."""
        return [(0, 0), *[(len(self.equations), 1)] * (DISPERSION in self.equations)]

    def weighted_expansion(
        self, target: np.ndarray, scores: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        _, outer, slopes, curvature, repeats = self._chain(target, scores, weights)
        if ZERO not in self.equations:
            return outer[0], slopes, curvature
        gradient, curvature = outer[1] * slopes, outer[1] * curvature
        curvature += outer[2] * slopes * slopes[:, None]
        gradient[1] -= (rest := expit(-scores[1]))
        curvature[1, 1] += rest * expit(scores[1])
        loss = outer[0] - scipy.special.log_expit(scores[1])
        return repeats * loss, repeats * gradient, repeats * curvature

    def log_det_slopes(
        self, target: np.ndarray, scores: np.ndarray, weights: np.ndarray, leverages: np.ndarray
    ) -> np.ndarray:
        inner, outer, slopes, curvature, repeats = self._chain(target, scores, weights)
        found = np.zeros(scores.shape)
        for (a, i), (b, j), (c, k) in product(self._own, repeat=3):
            found[c] += leverages[a, b] * inner[3 - i - j - k][i + j + k]
        if ZERO not in self.equations:
            return found
        pulled, trace = (leverages * slopes).sum(axis=1), (leverages * curvature).sum(axis=(0, 1))
        found *= outer[1]
        found += (outer[3] * (pulled * slopes).sum(axis=0) + outer[2] * trace) * slopes
        found += 2 * outer[2] * (curvature * pulled).sum(axis=1)
        share = expit(scores[1])
        found[1] += leverages[1, 1] * share * (1 - share) * (1 - 2 * share)
        return repeats * found
