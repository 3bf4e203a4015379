"""The identity link: the score is the mean."""

import numpy as np

from kinlearn._base.expressions import Expression
from kinlearn.families.links.link import Link


class Identity(Link):
    name = "identity"
    mean_formula = marginal_formula = Expression("x")
    scale, units = "mean", "amounts"

    def score(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def derivative(self, scores: np.ndarray) -> np.ndarray:
        return np.ones_like(scores)

    def constant(self, target: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> float:
        return float(np.average(target - offset, weights=weights))

    def without_offset(
        self, target: np.ndarray, weights: np.ndarray, offset: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return target - offset, weights

    def with_offset(self, means: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return means + offset
