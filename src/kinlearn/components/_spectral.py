"""Spectral clustering on random features."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy import linalg
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin
from sklearn.preprocessing import normalize
from sklearn.utils.validation import validate_data

from kinlearn._base.validation import check_count
from kinlearn.components._estimator import ROWS, FeatureEstimator
from kinlearn.components._maps import generator, working_dtype
from kinlearn.components._solvers import norm_matrix, top_eigenpairs
from kinlearn.kernels.features import sample_rows
from kinlearn.kernels.moments import Moments, row_blocks
from kinlearn.kernels.projection import FeatureMap, Projection, apply_map

# An isolated row is a component of the graph, and would take a cluster. A floor on degrees stops it.
_LEAST_DEGREE_SHARE = 0.05
_START_ROWS_PER_CLUSTER = 200


class RandomizedSpectralClustering(
    ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, FeatureEstimator
):
    """Ng, Jordan and Weiss's spectral clustering, with the affinities ZZᵀ of random features Z.

    Rows are embedded by the top singular vectors of D^(−1/2)Z, with D the degrees, scaled to unit
    length, and clustered by k-means. The embedding is a function, so new rows have one too.

    Parameters
    ----------
    n_clusters : int
    n_features, features, gamma, landmarks, random_state
        As in `RandomFeatures`. Thin or nested clusters need a gamma well above the median's.
    n_init : int
        Starts of k-means, tried on a sample of the rows.

    Attributes
    ----------
    labels_ : array of shape (rows,)
    cluster_centers_ : array of shape (n_clusters, n_clusters), in the embedding
    gamma_ : float

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> X, ring = make_circles(500, factor=0.3, noise=0.03, random_state=0)
    >>> model = RandomizedSpectralClustering(2, gamma=30, random_state=0).fit(X)
    >>> len(set(zip(model.predict(X), ring)))
    2
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        n_features: int = 1000,
        features: str = "nystroem",
        gamma: float | str = "median",
        landmarks: Any = "random",
        n_init: int = 10,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_features = n_features
        self.features = features
        self.gamma = gamma
        self.landmarks = landmarks
        self.n_init = n_init
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        clusters = check_count("n_clusters", self.n_clusters)
        check_count("n_init", self.n_init)
        X, random = validate_data(self, X, **ROWS), generator(self.random_state)
        if X.shape[0] < clusters:
            raise ValueError(f"X has n_samples={X.shape[0]}, too few for {clusters} clusters.")
        self.projection_ = _spectral_projection(self._draw(X, random), X, clusters)
        embedding = self._embed(X)
        sample = sample_rows(embedding, _START_ROWS_PER_CLUSTER * clusters, random)
        seed = int(random.integers(2**31))
        kmeans = KMeans(clusters, n_init=self.n_init, random_state=seed).fit(sample)
        if len(sample) < len(embedding):
            kmeans = KMeans(clusters, init=kmeans.cluster_centers_, n_init=1).fit(embedding)
        self.cluster_centers_, self.labels_ = kmeans.cluster_centers_, kmeans.labels_
        return self

    def _embed(self, X: Any) -> np.ndarray:
        # A row's degree only scales its embedding, so unit length makes it unnecessary.
        return normalize(apply_map(self.projection_, X), copy=False)

    def transform(self, X: Any) -> np.ndarray:
        """The embedding. A row far from all the training rows may be at the origin."""
        return self._embed(self._new_rows(X))

    def predict(self, X: Any) -> np.ndarray:
        embedding = self._embed(self._new_rows(X))
        centres = self.cluster_centers_.astype(embedding.dtype)
        return pairwise_distances_argmin(embedding, centres).astype(np.int32)

    @property
    def _n_features_out(self) -> int:
        return self.projection_.size


def _spectral_projection(features: FeatureMap, X: Any, count: int) -> Projection:
    n_rows = X.shape[0]
    dtype = working_dtype(n_rows, features.size)
    norm, total = norm_matrix(features, float(np.finfo(dtype).eps)), np.zeros(features.size)
    for block in row_blocks(n_rows):
        values = features.values(X[block], dtype)
        total += np.ones(len(values), dtype) @ values
    if not np.isfinite(total).all():
        raise ValueError("The features overflow: scale the columns, or lower gamma.")
    to_degree = linalg.cho_solve(linalg.cho_factor(norm), total)
    # Approximate degrees can be negative; a true one includes the row's own affinity of 1.
    least = max(1.0, _LEAST_DEGREE_SHARE * float(total @ to_degree) / n_rows)

    def scaled_blocks() -> Iterator[list[np.ndarray]]:
        for block in row_blocks(n_rows):
            values = features.values(X[block], dtype)
            values *= np.maximum(values @ to_degree.astype(dtype), least)[:, None] ** -0.5
            yield [values]

    moments = Moments.of(scaled_blocks(), dtype)
    products = moments.scatter + np.outer(moments.mean, n_rows * moments.mean)
    squares, weights = top_eigenpairs(products, count, norm)
    scales = (squares > 1e-7) / np.sqrt(np.maximum(squares, 1e-7))
    return Projection(features, weights * scales, np.zeros(count))
