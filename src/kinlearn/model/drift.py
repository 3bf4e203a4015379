"""How much wider an interval must be for a row that is later than all the training rows."""

from dataclasses import dataclass

import numpy as np

from kinlearn.families.family import Family


@dataclass(frozen=True)
class Drift:
    """A score's variance grows by the `amounts` at these `horizons` past the `end` of training."""

    end: float
    horizons: np.ndarray
    amounts: np.ndarray

    def at(self, times: np.ndarray) -> np.ndarray:
        """A row with no time, which is −∞, is taken to be as late as the latest in validation."""
        horizons = np.where(np.isfinite(times), times - self.end, self.horizons[-2])
        return np.interp(horizons, self.horizons, self.amounts) * (horizons > 0)


def interval(
    family: Family,
    coverage: float,
    scores: np.ndarray,
    variance: np.ndarray,
    weights: np.ndarray,
    zeros: np.ndarray | float = 0.0,
) -> list[np.ndarray]:
    """The lower and upper ends that hold a new observation with probability `coverage`.

    `zeros` is the chance that it is an extra zero, and does not come from the family.
    """
    levels = 0.5 - coverage / 2, 0.5 + coverage / 2
    own = ((level - zeros) / np.maximum(1 - zeros, 1e-12) for level in levels)
    return [family.quantile(level, scores, variance, weights) for level in own]
