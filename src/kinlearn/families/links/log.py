"""The log link, for counts and amounts."""

import numpy as np

from kinlearn._base.expressions import Expression
from kinlearn.families.links.link import Link

_LEAST_MEAN = 1e-9  # keeps the score of a target that is all zeros finite


class Log(Link):
    name = "log"
    mean_formula = Expression("exp(x)")
    marginal_formula = Expression("x + v / 2")
    scale, units, ratio = "log of the mean", "logs", "ratio of means"
    is_multiplicative = True

    def score(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean)

    def derivative(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(scores)

    def constant(self, target: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> float:
        return float(np.log(max(weights @ target / (weights @ np.exp(offset)), _LEAST_MEAN)))

    def without_offset(
        self, target: np.ndarray, weights: np.ndarray, offset: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return target / np.exp(offset), weights * np.exp(offset)

    def with_offset(self, means: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return means * np.exp(offset)
