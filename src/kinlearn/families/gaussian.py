"""Numbers with normal noise, and the identity link."""

from typing import Self

import numpy as np

from kinlearn.families.family import Family, by_row
from kinlearn.families.special import normal_quantile


class Gaussian(Family):
    name = "gaussian"
    has_dispersion = is_quadratic = True
    dispersion_parameter = "standard deviation"
    links = ("identity",)
    boosting_objective, refresh_loss = "l2", "gaussian"

    def loss(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.gradient(target, scores)[..., 0] ** 2 / 2

    def gradient(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return scores - by_row(target, scores)

    def curvature(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.ones_like(scores)

    def deviance(self, target: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return (target - predictions) ** 2

    def quantile(
        self,
        level: float,
        scores: np.ndarray,
        variance: np.ndarray,
        weights: np.ndarray | float = 1.0,
    ) -> np.ndarray:
        return scores[..., 0] + normal_quantile(level) * np.sqrt(variance)

    def variance(self, means: np.ndarray) -> np.ndarray:
        return np.ones_like(means)

    def draw(
        self, means: np.ndarray, weights: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        return random.normal(means, weights**-0.5)

    def with_dispersion(self, values: np.ndarray, weights: np.ndarray) -> tuple[Self, np.ndarray]:
        """The weights are for a noise of 1."""
        return self, weights / values**2

    def curvature_slope(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.zeros_like(scores)

    def log_constant(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.log(weights / (2 * np.pi)) / 2
