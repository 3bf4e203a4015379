"""What a family has to say about a target, given its scores."""

from abc import ABC, abstractmethod

import numpy as np


class Family(ABC):
    """A distribution of the target, and the link from its mean to a score.

    Scores are (rows, ..., planes), where the middle axes may hold several models. Targets are
    (rows,). Every result is per row and unweighted: the caller applies its design's weights.
    """

    name: str
    has_classes = False  # the target holds class positions, and a prediction a probability for each
    has_dispersion = False  # the noise has a size of its own, which the mean does not give
    is_quadratic = False  # so sums of squares and products are all that a fit needs of the rows
    error_per_loss = 2.0  # from `loss` to the error that is reported, which is then the deviance

    @abstractmethod
    def link(self, mean: np.ndarray) -> np.ndarray:
        """The score of a mean."""

    @abstractmethod
    def mean(self, scores: np.ndarray) -> np.ndarray:
        """The predictions: (rows, ...) numbers, or (rows, ..., classes) probabilities."""

    @abstractmethod
    def loss(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Half the deviance, which is the negative log-likelihood up to a constant: (rows, ...)."""

    @abstractmethod
    def gradient(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The loss's first derivative in each score."""

    @abstractmethod
    def curvature(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The loss's second derivative in each score."""

    @abstractmethod
    def deviance(self, target: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """Twice the loss, from (rows,) numbers or (rows, classes) probabilities."""

    def quantile(self, level: float, scores: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Of a new observation. `variance` is that of the score, and of any noise added to it."""
        raise ValueError(f"A {self.name} target has no quantiles.")

    def error(self, target: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """What models are tuned and compared by: squared error, log loss or deviance."""
        return self.error_per_loss / 2 * self.deviance(target, predictions)


def by_row(target: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """`target`, shaped to broadcast against `scores`."""
    return target.reshape(-1, *[1] * (scores.ndim - 1))
