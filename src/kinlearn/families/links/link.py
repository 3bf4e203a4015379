"""What a link has to say about scores and means."""

from abc import ABC, abstractmethod

import numpy as np

from kinlearn._base.expressions import Expression


class Link(ABC):
    """Every method works on each entry of an array.

    `mean_formula` gives the mean at the score x. `marginal_formula` gives the marginal score: the one
    whose mean is the average of the mean over a normal score, with centre x and variance v. Both
    serve NumPy and every export.
    """

    name: str
    mean_formula: Expression
    marginal_formula: Expression
    scale: str  # what a score is, in words
    units: str  # what coefficients are, in words
    ratio: str | None = None  # what exp(coefficient) is called, where it means something
    is_multiplicative = False  # adding to the score multiplies the mean
    is_probability = False  # so it is a `ProbabilityLink`

    def mean(self, scores: np.ndarray) -> np.ndarray:
        return self.mean_formula.compute(x=scores)

    @abstractmethod
    def score(self, mean: np.ndarray) -> np.ndarray:
        """The inverse of `mean`."""

    @abstractmethod
    def derivative(self, scores: np.ndarray) -> np.ndarray:
        """Of the mean, in the score."""

    def marginal_scores(self, scores: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """As `marginal_formula`. With no variance they are the `scores`, to the bit."""
        return self.marginal_formula.compute(x=scores, v=variance)

    @abstractmethod
    def constant(self, target: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> float:
        """The score to add to the offset, so that the means have the target's weighted sum."""

    @abstractmethod
    def without_offset(
        self, target: np.ndarray, weights: np.ndarray, offset: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The target and weights for a baseline that knows nothing of offsets."""

    @abstractmethod
    def with_offset(self, means: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """Such a baseline's predictions, with what `without_offset` took out put back."""
