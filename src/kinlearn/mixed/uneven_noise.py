"""Noise whose size differs by group, learned from the residuals and shrunk towards a common size."""

import numpy as np
import scipy

_PRIOR_FREEDOM = 2 + np.geomspace(0.25, 500, 12)
_LEAST_GAIN = 3.0  # in log-likelihood, over noise of one size


def noise_ratios(squares: np.ndarray, freedom: np.ndarray) -> tuple[float, np.ndarray | None]:
    """The gain from letting the noise differ, and each group's ratio to the common size, or None.

    Each group has a sum of squared residuals and their degrees of freedom. Its variance has a scaled
    inverse chi-squared prior, whose own degrees of freedom are learned (Smyth, 2004).
    """
    if not (squares.sum() > 0 and freedom.sum() > 0):
        return 0.0, None
    squares = squares * (freedom.sum() / squares.sum())
    step = max(len(squares) // 2000, 1)  # that many groups are enough to learn one number from
    some, their, prior = squares[::step], freedom[::step], _PRIOR_FREEDOM[:, None]
    evidence = (
        scipy.special.gammaln((prior + their) / 2)
        - scipy.special.gammaln(prior / 2)
        + prior / 2 * np.log(prior / 2 - 1)
    )
    evidence -= (prior + their) / 2 * np.log((prior - 2 + some) / 2)
    gains = evidence.sum(axis=1) + some.sum() / 2
    if gains.max() < _LEAST_GAIN:
        return 0.0, None
    weight = _PRIOR_FREEDOM[gains.argmax()] - 2
    return float(gains.max() * step), (weight + squares) / (weight + freedom)
