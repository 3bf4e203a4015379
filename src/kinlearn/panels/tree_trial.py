"""How far the held-out periods support the trees on lags.

A turn of the market moves every series, for many periods and from many origins. Trees that happen to
lean its way then seem to be right thousands of times. So a whole horizon counts as one observation.
"""

from typing import NamedTuple

import numpy as np

from kinlearn._base.differences import Difference, paired_difference

FEWEST_HORIZONS = 3
_LEAST_GAIN = 0.001
_WEIGHTS = np.linspace(0, 1, 21)
_FARTHEST = 3.0  # in units: a larger root error counts as this


class TreeTrial(NamedTuple):
    """The trees' `weight`, and the share of the held-out error that they removed.

    That `gain` gives each horizon the weight that the others chose, which is in `crossed`.
    """

    weight: float
    gain: Difference
    crossed: np.ndarray

    @classmethod
    def of(
        cls, errors: np.ndarray, corrections: np.ndarray, horizons: np.ndarray
    ) -> "TreeTrial | None":
        """None if the trees are not to be used. The arrays are (origins, steps, series), in units.

        `horizons` has the number of the held-out horizon in which each value lies.
        """
        is_seen = np.isfinite(errors + corrections)
        horizons = np.broadcast_to(horizons, errors.shape)
        seen = np.unique(horizons[is_seen])
        if len(seen) < FEWEST_HORIZONS:
            return None
        paths = _HeldPaths.of(errors, corrections, horizons, is_seen)
        if not (weight := paths.weight()):
            return None
        crossed = np.zeros(errors.shape)
        for each in seen:
            others = _HeldPaths.of(errors, corrections, horizons, is_seen & (horizons != each))
            crossed[horizons == each] = others.weight()
        before, after = (paths.losses(each)[is_seen] for each in (0.0, crossed))
        gain = paired_difference((before - after) / before.mean(), horizons[is_seen])
        return cls(weight, gain, crossed) if gain.mean >= _LEAST_GAIN else None


class _HeldPaths(NamedTuple):
    """Errors and corrections, scaled so that a path's loss is the root of its sum of squares.

    A path is one series' steps from one origin. Values that are not seen are zero.
    """

    errors: np.ndarray
    corrections: np.ndarray
    horizons: np.ndarray
    is_seen: np.ndarray

    @classmethod
    def of(
        cls, errors: np.ndarray, corrections: np.ndarray, horizons: np.ndarray, is_seen: np.ndarray
    ) -> "_HeldPaths":
        counts = np.maximum(is_seen.sum(axis=1, keepdims=True), 1)
        both = np.where(is_seen, [errors, corrections], 0.0) / np.sqrt(counts)
        errors, corrections = both / np.maximum(_roots(both[0]) / _FARTHEST, 1)
        return cls(errors, corrections, horizons, is_seen)

    def losses(self, weights: np.ndarray | float) -> np.ndarray:
        """Each value's share of its path's loss."""
        left = self.errors - weights * self.corrections
        return left**2 / _roots(left)

    def weight(self) -> float:
        """The best weight, shrunk by 1 - 1/z² (after James and Stein, 1961).

        Each horizon has its gain from a little of the trees, and z is their sum over the root of
        their sum of squares. So one horizon supports no weight, and three at most two thirds.
        """
        slopes = self.errors * self.corrections / _roots(self.errors)
        gains = np.bincount(self.horizons[self.is_seen], slopes[self.is_seen])
        total, spread = gains.sum(), np.linalg.norm(gains)
        if total <= spread:
            return 0.0
        best = min(_WEIGHTS, key=lambda each: self.losses(each).sum())
        return float(best * (1 - (spread / total) ** 2))


def _roots(errors: np.ndarray) -> np.ndarray:
    return np.sqrt((errors**2).sum(axis=1, keepdims=True)) + 1e-12
