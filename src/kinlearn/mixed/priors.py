"""How the levels of a grouping relate to each other before any row is seen.

A grouping's effects have the covariance Q⁻¹ ⊗ Σ. Σ relates one level's effects, such as its intercept
and slope, and is learned. The precision matrix Q relates the levels, and is what a `Prior` describes.
"""

from abc import ABC, abstractmethod

import numpy as np


class Prior(ABC):
    """Q must be scaled so that no level has a prior variance above 1.

    A level that has a code but no rows, such as a later period, is predicted from its neighbours in Q.
    A level with no code gets a mean of zero and `unseen_variance`.

    Attributes
    ----------
    links : array
        Q's pattern: the `pair_keys` of the levels that have an entry off the diagonal, each pair once.
    log_det : float
        Of Q.
    unseen_variance : float
        As a multiple of Σ.
    """

    links: np.ndarray
    log_det: float
    unseen_variance: float

    @abstractmethod
    def precision(self) -> tuple[np.ndarray | float, np.ndarray]:
        """Q's diagonal, and its entry for each of the `links`."""

    @abstractmethod
    def times(self, effects: np.ndarray) -> np.ndarray:
        """Q @ effects, for (levels, ...). It is the derivative of the penalty uᵀQu / 2."""

    @abstractmethod
    def times_covariance(self, own: np.ndarray, linked: np.ndarray) -> np.ndarray:
        """The diagonal blocks of QC, from which the log determinant's derivatives follow.

        The covariance C is given by its blocks: each level's `own`, and one for each of the `links`.
        """


class Independent(Prior):
    """Q is the identity: no level says anything about another."""

    links = np.empty(0, np.int64)
    log_det = 0.0
    unseen_variance = 1.0

    def precision(self) -> tuple[float, np.ndarray]:
        return 1.0, np.empty(0)

    def times(self, effects: np.ndarray) -> np.ndarray:
        return effects

    def times_covariance(self, own: np.ndarray, linked: np.ndarray) -> np.ndarray:
        return own


INDEPENDENT = Independent()
