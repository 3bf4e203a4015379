"""Random features as a transformer."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from kinlearn._base.arrays import precision
from kinlearn.components._estimator import FeatureTransformer, unsupervised
from kinlearn.components._maps import generator
from kinlearn.kernels.features import NystroemMap
from kinlearn.kernels.projection import FeatureMap
from kinlearn.kernels.rows import prototype


@dataclass(eq=False, repr=False)
class RandomFeatures(FeatureTransformer):
    """Features z with z(x)·z(y) ≈ exp(−gamma‖x − y‖²), for dense or sparse rows.

    Parameters
    ----------
    n_features : int
        How many to draw: the m of Lopez-Paz, Sra, Smola, Ghahramani and Schölkopf (2014). Nyström
        gives fewer if there are fewer rows, or if the landmarks' kernel has a lower rank.
    features : "nystroem", "fourier" or "fastfood"
        Kernel values to landmarks (Williams and Seeger), usually the most accurate; cosines of
        random projections (Rahimi and Recht); or those projections by Walsh-Hadamard transforms
        (Le, Sarlós and Smola), which is faster and smaller for wide rows.
    gamma : "median" or float
        "median" is 1 / the median squared distance between distinct rows.
    landmarks : "random", "kmeans", "centres" or array of shape (landmarks, columns)
        For Nyström. An array overrides `n_features`. With "centres" the model holds no training
        row: each landmark is the mean of five different rows or more, and rows that give fewer
        than 20 such centres get Fourier features.
    random_state : int, RandomState, Generator or None

    Attributes
    ----------
    gamma_ : float

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> model = RandomFeatures(100, random_state=0).fit(X)
    >>> Z = model.transform(X[:2])
    >>> round(float(Z[0] @ Z[1] / np.exp(-model.gamma_ * np.sum((X[0] - X[1]) ** 2))), 2)
    1.0
    """

    n_features: int = 1000
    _: KW_ONLY
    features: str = "nystroem"
    gamma: float | str = "median"
    landmarks: Any = "random"
    random_state: Any = None

    @unsupervised
    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the kernel's width, and draw the features."""
        X = self._rows(X, reset=True)
        features = self._draw(X, generator(self.random_state))
        if isinstance(features, NystroemMap):
            features = features.whitened(1e-6 if precision(prototype(X)) == np.float32 else 1e-10)
        self.map_ = features
        return self

    @unsupervised
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Fit on the first batch. Later ones are only checked, so that the features stay the same."""
        if not hasattr(self, "map_"):
            return self.fit(X)
        self._rows(X, reset=False)
        return self

    def _output_map(self) -> FeatureMap:
        return self.map_
