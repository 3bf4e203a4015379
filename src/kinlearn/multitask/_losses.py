"""Each SVM's loss, as a function of some rows' labels and weights once its settings are bound."""

from collections.abc import Callable

import numpy as np

from kinlearn.multitask._dual import RowLosses

PlaneLoss = Callable[[np.ndarray, np.ndarray], RowLosses]


def hinge_loss(positive: int, C: float, labels: np.ndarray, weights: np.ndarray) -> RowLosses:
    """The class `positive` belongs at 1 or above, and the others at −1 or below."""
    signs = 2.0 * (labels == positive) - 1.0
    bound = C * weights * signs
    return RowLosses(signs, np.zeros(len(signs)), np.minimum(bound, 0), np.maximum(bound, 0))


def band_loss(
    positive: int,
    side: int,
    C: float,
    C_own: float,
    epsilon: float,
    labels: np.ndarray,
    weights: np.ndarray,
) -> RowLosses:
    """One side's rows belong at `side` (±1) or beyond, and the other side's within ±epsilon."""
    is_own = (labels == positive) == (side < 0)
    own = weights * is_own
    band, hinge = C_own * own, side * C * (weights - own)
    lo, hi = (hinge - band, band) if side < 0 else (-band, hinge + band)
    return RowLosses(float(side) * ~is_own, epsilon * is_own, lo, hi)
