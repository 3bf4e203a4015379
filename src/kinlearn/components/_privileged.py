"""Learning from columns that exist only at training time."""

from numbers import Integral
from typing import Any, Self

import narwhals as nw
import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from kinlearn.components._cca import RandomizedKernelCCA
from kinlearn.components._estimator import ROWS, FeatureEstimator
from kinlearn.kernels.projection import apply_map


class PrivilegedFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, FeatureEstimator):
    """The functions of the ordinary columns that correlate most with the privileged ones.

    This is the use of RCCA for Vapnik and Vashist's privileged information by Lopez-Paz, Sra,
    Smola, Ghahramani and Schölkopf (2014). Put it before a classifier in a pipeline. `transform`
    never reads the privileged columns: they may hold NaN, and a data frame may leave them out.

    Parameters
    ----------
    privileged_columns : name or position, or a list of them
        The columns of X that exist only at training time. By default, the last.
    n_components, n_features, features, gamma, landmarks, alpha, refine, random_state
        As in `RandomizedKernelCCA`, with the ordinary columns as the first view.

    Attributes
    ----------
    privileged_ : boolean array of shape (columns,)
    correlations_ : array of shape (n_components,)
        On the training rows.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> X[:, 2] = np.hypot(X[:, 0], X[:, 1])
    >>> model = PrivilegedFeatures([2], n_components=3, n_features=100, random_state=0).fit(X)
    >>> model.transform([[0.5, 1.0, np.nan]]).shape
    (1, 3)
    """

    def __init__(
        self,
        privileged_columns: Any = -1,
        *,
        n_components: int = 10,
        n_features: int = 1000,
        features: str = "nystroem",
        gamma: Any = "median",
        landmarks: Any = "random",
        alpha: float | str = "auto",
        refine: int = 0,
        random_state: Any = None,
    ) -> None:
        self.privileged_columns = privileged_columns
        self.n_components = n_components
        self.n_features = n_features
        self.features = features
        self.gamma = gamma
        self.landmarks = landmarks
        self.alpha = alpha
        self.refine = refine
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        X = validate_data(self, X, ensure_min_features=2, **ROWS)
        privileged = np.zeros(X.shape[1], bool)
        for column in np.ravel(np.array(self.privileged_columns, dtype=object)):
            privileged[self._position(column)] = True
        if privileged.all() or not privileged.any():
            raise ValueError("privileged_columns must name some of the columns of X, and not all.")
        settings = self.get_params()
        del settings["privileged_columns"]
        cca = RandomizedKernelCCA(**settings).fit(X[:, ~privileged], X[:, privileged])
        self.privileged_, self.correlations_ = privileged, cca.correlations_
        self.projection_ = cca.x_projection_
        return self

    def _position(self, column: Any) -> int:
        names, width = list(getattr(self, "feature_names_in_", [])), self.n_features_in_
        if isinstance(column, str) and column in names:
            return names.index(column)
        is_position = isinstance(column, Integral) and not isinstance(column, bool)
        if is_position and -width <= column < width:
            return int(column)
        raise ValueError(f"privileged_columns has {column!r}, which is not a column of X.")

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        names = getattr(self, "feature_names_in_", None)
        ordinary = None if names is None else list(names[~self.privileged_])
        if isinstance(frame, nw.DataFrame) and frame.columns == ordinary:
            return apply_map(self.projection_, check_array(X, input_name="X", **ROWS))
        X = validate_data(self, X, reset=False, ensure_all_finite=False, **ROWS)
        X = X[:, ~self.privileged_]
        assert_all_finite(X, input_name="X")
        return apply_map(self.projection_, X)

    @property
    def _n_features_out(self) -> int:
        return self.projection_.size
