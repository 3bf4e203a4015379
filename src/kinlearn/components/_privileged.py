"""Learning from columns that exist only at training time."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from kinlearn._base.arrays import take
from kinlearn._base.docs import documented
from kinlearn._base.validation import column_names
from kinlearn.components._cca import RandomizedKernelCCA
from kinlearn.components._estimator import FeatureTransformer, unsupervised
from kinlearn.components._inputs import apply_checked, checked, header
from kinlearn.kernels.projection import Projection, apply_map
from kinlearn.kernels.rows import map_batches


@dataclass(eq=False, repr=False)
class PrivilegedFeatures(FeatureTransformer):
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

    privileged_columns: Any = -1
    _: KW_ONLY
    n_components: int = 10
    n_features: int | tuple[int, int] = 1000
    features: str = "nystroem"
    gamma: Any = "median"
    landmarks: Any = "random"
    alpha: float | str | tuple[float | str, float | str] = "auto"
    refine: int = 0
    random_state: Any = None

    @unsupervised
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit a CCA of the ordinary columns against the privileged ones."""
        X = self._rows(X, reset=True, ensure_min_features=2)
        privileged = np.zeros(X.shape[1], bool)
        for column in np.ravel(np.array(self.privileged_columns, dtype=object)):
            privileged[self._position(column)] = True
        if privileged.all() or not privileged.any():
            raise ValueError("privileged_columns must name some of the columns of X, and not all.")
        settings = self.get_params()
        del settings["privileged_columns"]
        views = (map_batches(partial(_columns, mask), X) for mask in (~privileged, privileged))
        cca = RandomizedKernelCCA(**settings).fit(*views)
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

    @documented("array of shape (rows, n_components)")
    def transform(self, X: Any) -> Any:
        """The variates of the ordinary columns. A data frame may lack the privileged ones."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        if names is not None and column_names(header(X)) == list(names[~self.privileged_]):
            return apply_checked(partial(apply_map, self.projection_), X, "X")
        project = partial(_of_columns, self.projection_, ~self.privileged_)
        return self._apply(project, X, ensure_all_finite=False)


def _columns(mask: np.ndarray, rows: Any) -> Any:
    return take(rows, np.flatnonzero(mask), axis=1)


def _of_columns(projection: Projection, mask: np.ndarray, rows: Any) -> Any:
    return apply_map(projection, checked(_columns(mask, rows), ensure_min_samples=0))
