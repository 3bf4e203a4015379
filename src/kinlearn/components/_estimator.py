"""What the estimators on random features have in common."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from kinlearn._base.validation import check_choice, check_number
from kinlearn.components._maps import FEATURES, MapSettings
from kinlearn.kernels.moments import Moments
from kinlearn.kernels.projection import FeatureMap, Projection

# Integers stay as they are, so that a large array of pixels is converted a block at a time.
ROWS: dict[str, Any] = {"accept_sparse": "csr", "dtype": "numeric"}


class FeatureEstimator(BaseEstimator):
    n_features: int
    features: str
    gamma: Any
    landmarks: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        if tags.transformer_tags is not None:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _draw(self, X: Any, random: np.random.Generator) -> FeatureMap:
        check_choice("features", self.features, FEATURES)
        settings = MapSettings(self.features, self.n_features, self.gamma, self.landmarks)
        features, self.gamma_ = settings.draw(X, random)
        return features

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, **ROWS)

    def _moments_so_far(self) -> Moments | None:
        """What `partial_fit` adds to, or None before the first batch."""
        if hasattr(self, "n_samples_seen_") and not hasattr(self, "_moments"):
            raise ValueError(
                "A model file does not keep the moments that partial_fit adds to: call fit, or "
                "save the model after its last batch."
            )
        return getattr(self, "_moments", None)

    def _keep(self, moments: Moments) -> None:
        self._moments, self.n_samples_seen_ = moments, moments.n_rows


def centred_projection(features: FeatureMap, weights: np.ndarray, mean: np.ndarray) -> Projection:
    return Projection(features, weights, -np.einsum("i,ij->j", mean, weights))


def check_alpha(alpha: Any) -> float | None:
    """None stands for "auto"."""
    if not isinstance(alpha, str):
        return check_number("alpha", alpha, 0)
    check_choice("alpha, unless it is a number,", alpha, ["auto"])
    return None
