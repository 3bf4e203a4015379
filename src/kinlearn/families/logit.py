"""What labels and proportions share: the logit link, and the binomial likelihood."""

import numpy as np
import scipy

from kinlearn.families.family import Family
from kinlearn.families.saddle_point import log_binomial


class Logit(Family):
    """The one score is the log odds. Weights are numbers of trials."""

    ratio = "odds ratio"

    def link(self, mean: np.ndarray) -> np.ndarray:
        return scipy.special.logit(mean)

    def expansion(self, target: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        odds = np.exp(-np.abs(scores))  # of the less likely outcome, so that nothing overflows
        smaller, likelier = odds / (1 + odds), (scores > 0) - target
        loss = np.log1p(odds) + scores * likelier
        return loss, likelier + np.copysign(smaller, 1e-300 - scores), smaller * (1 - smaller)

    def curvature_slope(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        centred = np.tanh(scores / 2)
        return centred * (centred**2 - 1) / 4

    def log_constant(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        constant, mixed = np.zeros(len(target)), (target > 0) & (target < 1)
        trials = weights[mixed]
        wins = trials * target[mixed]
        constant[mixed] = (
            scipy.special.gammaln(trials + 1)
            - scipy.special.gammaln(wins + 1)
            - scipy.special.gammaln(trials - wins + 1)
        )
        return constant

    def log_likelihood(
        self, target: np.ndarray, scores: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        return log_binomial(weights * target, weights * (1 - target), scores)

    def latent_variance(self, mean: float) -> float:
        return np.pi**2 / 3
