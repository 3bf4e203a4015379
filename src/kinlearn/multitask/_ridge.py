"""Multi-task ridge regression and classification."""

import warnings
from copy import copy
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy.special import ndtri
from sklearn.base import RegressorMixin
from sklearn.exceptions import ConvergenceWarning

from kinlearn._base.docs import documented
from kinlearn._base.partitioned import PartitionedArray, lazy
from kinlearn._base.validation import (
    check_choice,
    check_number,
    check_penalty,
    check_squarable,
    is_auto,
)
from kinlearn.datasets.sample import TableDesign
from kinlearn.families.family import Family
from kinlearn.families.table import GAUSSIAN, usual_family
from kinlearn.mixed.evidence import task_noise_ratios, unseen_share
from kinlearn.mixed.level_variances import logistic_task_variances
from kinlearn.mixed.variances import PosteriorVariance, UnevenVariance
from kinlearn.multitask._estimator import (
    MultiTaskClassifier,
    MultiTaskEstimator,
    TrainingSet,
    check_sharing,
)
from kinlearn.multitask._ridge_solvers import RidgeFit, fit_ridge
from kinlearn.terms.design import Design


class _RidgeModel(MultiTaskEstimator):
    def _solve(
        self, X: Any, data: TrainingSet, targets: np.ndarray, family: Family = GAUSSIAN
    ) -> RidgeFit:
        """Fit the ridge. If X is a table's design, it says which features are one category's
        indicators."""
        width, alpha = data.features.shape[1], check_penalty("alpha", self.alpha, above=True)
        sharing = None if is_auto(self.sharing) else check_sharing(self.sharing, width)
        design = X.like if isinstance(X, PartitionedArray) else X
        categories = design.category_blocks if isinstance(design, TableDesign) else []
        return fit_ridge(data, targets, sharing, alpha, family, categories)

    def _keep(self, fit: RidgeFit) -> None:
        self.planes_, self.alpha_ = fit.planes, fit.alpha[:-1]
        self.sharing_, self.intercept_sharing_ = fit.sharing[:-1], fit.sharing[-1]
        self.n_iter_, self.converged_ = fit.posterior.n_iter, fit.posterior.converged
        if not self.converged_:
            warnings.warn(
                f"The ridge model did not converge in {self.n_iter_} rounds. Its features may fit "
                "the target almost exactly: look for a column that gives the target away.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _summary(self) -> dict[str, Any]:
        given = self.get_params()
        return {"settings": {name: given[name] for name in ("loss", "sharing") if name in given}}


@dataclass(eq=False, repr=False)
class MultiTaskRidge(RegressorMixin, _RidgeModel):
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

    task_column: str | int | None = None
    _: KW_ONLY
    sharing: Any = "auto"
    alpha: Any = "auto"

    @documented()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a model for each task, and the shared one."""
        data = self._training_set(X, y, sample_weight)
        targets = data.y.astype(np.float64)[:, None]
        if not np.abs(targets).max() < 1e100:
            raise ValueError("y has values that are NaN, or too large to square.")
        check_squarable(np.ptp(targets))
        self._keep(solved := self._solve(X, data, targets))
        *_, units, rows, fit = solved
        self.noise_variance_ = fit.noise
        self.posterior_: dict[str, Any] = {
            "origin": units.origin,
            "scale": units.scale,
            "own_variance": fit.own_variance,
            "covariance": fit.of_shared.covariance,
            "whitened": fit.whitened[: fit.rows.starts[-1], :-1].copy(),
            "starts": fit.rows.starts,
        }
        if is_auto(self.sharing):
            counts = np.bincount(rows.tasks, rows.rows[:, -2] ** 2, data.n_tasks)  # of the constant
            self.posterior_["noise_ratios"] = task_noise_ratios(rows, fit, counts)
            self.posterior_["unseen_share"] = unseen_share(fit)
        return self

    @documented("array of shape (rows,), or two with `return_std`", return_std="bool")
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predictions and, on request, the standard deviation of a new observation about each."""
        return (self._mean(X), self._std(X)) if return_std else self._mean(X)

    @lazy(lambda self: np.empty(0))
    def _mean(self, X: Any) -> np.ndarray:
        return self._scores(X)[:, 0]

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

    def _variance(self) -> PosteriorVariance:
        kind = UnevenVariance if "noise_ratios" in self.posterior_ else PosteriorVariance
        return kind(self.noise_variance_, **self.posterior_)

    def _without_rows(self) -> Self:
        """A copy for a model file, from which the training rows cannot be recovered."""
        saved = copy(self)
        saved.posterior_ = self.posterior_ | {"whitened": self._variance().without_rows().whitened}
        return saved


@dataclass(eq=False, repr=False)
class MultiTaskRidgeClassifier(MultiTaskClassifier, _RidgeModel):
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

    task_column: str | int | None = None
    _: KW_ONLY
    sharing: Any = "auto"
    alpha: Any = "auto"
    loss: str = "squared"
    class_weight: Any = None

    @documented()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a model for each task, and the shared one."""
        data = self._labelled_set(X, y, sample_weight)
        self._level_variances = None
        if check_choice("loss", self.loss, ["squared", "logistic"]) == "squared":
            self._keep(self._solve(X, data, self._signs(data)))
            return self
        if data.batches is not None:  # each Newton step reads them twice
            data = data._replace(batches=data.batches.persist())
        family = usual_family(len(self.classes_))
        self._keep(fit := self._solve(X, data, data.y[:, None], family))
        if family.has_one_score and is_auto(self.sharing):
            variances = logistic_task_variances(fit.posterior, fit.units)
            self._level_variances = [variances] if variances.any() else None
        return self

    def _without_rows(self) -> Self:
        """A copy for a model file. It omits the tasks' variances, which a table's predictor holds."""
        saved = copy(self)
        saved.__dict__.pop("_level_variances", None)
        return saved
