"""Multi-task ridge regression and classification."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri
from sklearn.base import RegressorMixin

from kinlearn._base.docs import documented
from kinlearn._base.partitioned import lazy
from kinlearn._base.validation import (
    check_number,
)
from kinlearn.multitask._estimator import MultiTaskClassifier, MultiTaskEstimator
from kinlearn.multitask._ridge_learners import RidgeLabelLearner, RidgeLearner
from kinlearn.terms.design import Design


@dataclass(eq=False, repr=False)
class MultiTaskRidge(RegressorMixin, MultiTaskEstimator, RidgeLearner):
    """Least squares with shared coefficients u and a deviation v_t for each task.

    Minimises ``Σ_j alpha_j (u_j²/s_j + Σ_t v_tj²/(1 − s_j)) + Σ_i weight_i (y_i − f_i)²``, where
    f is z·(u + v_t) and z ends with a constant 1, whose shared coefficient is not penalised. By
    default every s_j and alpha_j is learned by maximising the evidence (MacKay, 1992), so there is
    nothing to tune and the features' units and origins do not matter.

    Parameters
    ----------
    task_column : str, int or None, default=None
        The name or position of the column of X that holds each row's task. None means one task.
    sharing : "auto", float or array, default="auto"
        s, from 0 (separate models) to 1 (one pooled model). An array has a value per feature,
        and optionally one more for the intercept.
    alpha : "auto" or float, default="auto"
        The penalty. With ``sharing=1`` it is the `alpha` of scikit-learn's ``Ridge``.

    Attributes
    ----------
    tasks_ : array of shape (tasks,)
    coef_, intercept_ : arrays of shape (tasks, features) and (tasks,)
    shared_coef_, shared_intercept_ : the model that an unseen task gets
    sharing_, alpha_ : arrays of shape (features,)
    intercept_sharing_ : float
    noise_variance_ : float
    n_iter_ : int
        Rounds of the evidence update.
    converged_ : bool
        If not, `fit` has warned.

    Examples
    --------
    >>> from kinlearn import MultiTaskRidge
    >>> X = [["a", 0], ["a", 1], ["a", 2], ["b", 0], ["b", 1], ["b", 2]]
    >>> model = MultiTaskRidge(task_column=0).fit(X, [0.0, 1.1, 2.0, 5.0, 5.9, 7.0])
    >>> model.predict([["a", 3], ["b", 3]]).round()
    array([3., 8.])
    """

    @documented("array of shape (rows,), or two with `return_std`", return_std="bool")
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predictions and, on request, the standard deviation of a new observation about each."""
        return (self._mean(X), self._std(X)) if return_std else self._mean(X)

    @lazy(lambda self: np.empty(0))
    def _mean(self, X: Any) -> np.ndarray:
        return RidgeLearner.predict(self, X)

    @lazy(lambda self: np.empty(0))
    def _std(self, X: Any) -> np.ndarray:
        features, tasks = self._query(X, warn=False)
        return np.sqrt(self._variance().of(Design.of(features, tasks)))

    @documented("array of shape (rows, 2)", coverage="float between 0 and 1")
    @lazy(lambda self: np.empty((0, 2)))
    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """(lower, upper) per row, holding a new observation with probability `coverage`.

        The noise is taken as Gaussian. If `sharing` is learned, its size may differ by task. An
        unseen task's interval is wider, since its whole deviation is unknown.
        """
        quantile = ndtri(0.5 + check_number("coverage", coverage, 0, 1 - 1e-12, above=True) / 2)
        mean, std = self.predict(X, return_std=True)
        return mean[:, None] + quantile * std[:, None] * [-1, 1]


@dataclass(eq=False, repr=False)
class MultiTaskRidgeClassifier(MultiTaskClassifier, RidgeLabelLearner):
    """`MultiTaskRidge` for labels: least squares on codes of ±1, or logistic regression.

    Parameters
    ----------
    task_column, sharing, alpha
        As in `MultiTaskRidge`.
    loss : {"squared", "logistic"}, default="squared"
        With "squared", each class is set against the rest, and all share one solve. "logistic" puts
        twice the log loss in place of the squared error, so that scores are log-odds. With more
        than two classes it is the multinomial model. It costs about ten solves, and pays where
        classes are many or rare, or the features have outliers.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the weight of each class's rows.

    Attributes
    ----------
    classes_ : array of shape (classes,)
    coef_ : array of shape (tasks, features), or (tasks, classes, features)
    tasks_, intercept_, shared_coef_, shared_intercept_, sharing_, intercept_sharing_, alpha_
        As in `MultiTaskRidge`.
    n_iter_, converged_
        Likewise.
    """
