"""What labels of two classes and proportions share: the binomial likelihood."""

from typing import cast

import numpy as np
import scipy

from kinlearn.families.family import Family, by_row
from kinlearn.families.links.probability import ProbabilityLink
from kinlearn.families.links.table import PROBABILITY_LINKS
from kinlearn.families.saddle_point import log_binomial


class ProbabilityFamily(Family):
    """It takes any link of a probability."""

    links = PROBABILITY_LINKS

    @property
    def link(self) -> ProbabilityLink:
        return cast(ProbabilityLink, super().link)


class TrialsFamily(ProbabilityFamily):
    """The one score gives the probability of an event. Weights are numbers of trials."""

    def expansion(self, target: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        return self.link.expansion(target, scores)

    def gradient(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.expansion(by_row(target, scores), scores)[1]

    def curvature(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.expansion(by_row(target, scores), scores)[2]

    def curvature_slope(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.link.curvature_slope(target, scores)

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
        return log_binomial(weights * target, weights * (1 - target), self.link.log_odds(scores))

    def variance(self, means: np.ndarray) -> np.ndarray:
        return means * (1 - means)

    def draw(
        self, means: np.ndarray, weights: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        trials = np.maximum(np.round(weights), 1)
        return random.binomial(trials.astype(np.int64), means) / trials

    def latent_variance(self, mean: float) -> float:
        return self.link.latent_variance
