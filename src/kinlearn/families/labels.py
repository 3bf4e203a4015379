"""Labels: two classes with the logit link, or more with a score for each."""

import numpy as np

from kinlearn.families.family import Family, by_row
from kinlearn.families.logit import Logit
from kinlearn.families.special import expit, softmax

_LEAST_PROBABILITY = 1e-12  # keeps one confident mistake from making a mean infinite


class _Labels(Family):
    has_classes = True
    error_per_loss = 1.0  # log loss

    def deviance(self, target: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        own = predictions[np.arange(len(target)), target]
        return -2 * np.log(np.maximum(own, _LEAST_PROBABILITY))


class Binomial(_Labels, Logit):
    """The one score is the log odds of class 1. The formulas keep their digits far into the tails."""

    name = "binomial"
    support = "0 or 1"

    def allows(self, target: np.ndarray) -> np.ndarray:
        return (target == 0) | (target == 1)

    def mean(self, scores: np.ndarray) -> np.ndarray:
        return expit(scores * [-1, 1])

    def loss(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, scores * (1 - 2 * by_row(target, scores)))[..., 0]

    def gradient(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        sign = 1 - 2 * by_row(target, scores)
        return sign * expit(sign * scores)

    def curvature(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        smaller = expit(-np.abs(scores))
        return smaller * (1 - smaller)


class Multinomial(_Labels):
    name = "multinomial"

    def link(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean)

    def mean(self, scores: np.ndarray) -> np.ndarray:
        return softmax(scores)

    def loss(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        # SciPy's logsumexp is slower, and solvers call this at every step.
        shifted = scores - scores.max(axis=-1, keepdims=True)
        own = shifted[np.arange(len(target)), ..., target]
        return np.log(np.exp(shifted, out=shifted).sum(axis=-1)) - own

    def gradient(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.mean(scores) - (by_row(target, scores) == np.arange(scores.shape[-1]))

    def curvature(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        probabilities = self.mean(scores)
        return probabilities * (1 - probabilities)
