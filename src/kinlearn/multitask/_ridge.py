"""Multi-task ridge regression and classification."""

from typing import Any, Self

import numpy as np
from scipy.special import ndtri
from sklearn.base import RegressorMixin

from kinlearn._base.validation import check_number, dense
from kinlearn.multitask import _evidence
from kinlearn.multitask._estimator import (
    MultiTaskClassifier,
    MultiTaskEstimator,
    TrainingSet,
    check_sharing,
    is_auto,
)
from kinlearn.multitask._tasks import UNSEEN


class _RidgeModel(MultiTaskEstimator):
    sharing: Any
    alpha: Any

    def _fit_planes(
        self, data: TrainingSet, targets: np.ndarray
    ) -> tuple[_evidence.Moments, _evidence.Posterior]:
        alpha = None
        if not is_auto(self.alpha):
            alpha = check_number("alpha, unless it is 'auto',", self.alpha, 0, above=True)
        if is_auto(self.sharing):
            moments, fit = _evidence.learn_sharing(data, targets)
            sharing = _evidence.sharing_of(fit)
        else:
            sharing = check_sharing(self.sharing, data.features.shape[1])
        if alpha is not None or not is_auto(self.sharing):
            moments, fit = _fit_with_sharing(data, targets, sharing, alpha)

        unit = np.append(moments.scale, 1.0)
        planes = np.concatenate([fit.deviations + fit.shared, fit.shared[None]]).mT / unit
        planes[..., -1] += moments.target_mean - planes[..., :-1] @ moments.mean
        self.planes_ = np.ascontiguousarray(planes)
        self.sharing_, self.intercept_sharing_ = sharing[:-1], float(sharing[-1])
        self.alpha_ = (unit**2 / (fit.shared_variance + fit.own_variance))[:-1]
        self.n_iter_ = fit.n_iter
        return moments, fit


def _fit_with_sharing(
    data: TrainingSet, targets: np.ndarray, sharing: np.ndarray, alpha: float | None
) -> tuple[_evidence.Moments, _evidence.Posterior]:
    """The stated objective on the features as given, learning `alpha` if there is none."""
    counted = _evidence.as_frequencies(data)
    moments = _evidence.task_moments(counted, targets).uncentred()
    variance = np.append(moments.scale**2, 1.0)
    if alpha is None:
        variance /= variance.sum()
        start = (sharing * variance, (1 - sharing) * variance)
        return moments, _evidence.learn_variances(moments, *start, "scale")
    variance /= alpha * moments.n_rows / data.weights.sum()
    return moments, _evidence.posterior(moments, sharing * variance, (1 - sharing) * variance)


class MultiTaskRidge(RegressorMixin, _RidgeModel):
    """Least squares with a shared plane u and a deviation v_t for each task.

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

    Examples
    --------
    >>> from kinlearn import MultiTaskRidge
    >>> X = [["a", 0], ["a", 1], ["a", 2], ["b", 0], ["b", 1], ["b", 2]]
    >>> model = MultiTaskRidge(task_column=0).fit(X, [0.0, 1.1, 2.0, 5.0, 5.9, 7.0])
    >>> model.predict([["a", 3], ["b", 3]]).round()
    array([3., 8.])
    """

    def __init__(
        self, task_column: str | int | None = None, *, sharing: Any = "auto", alpha: Any = "auto"
    ) -> None:
        self.task_column = task_column
        self.sharing = sharing
        self.alpha = alpha

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data = self._training_set(X, y, sample_weight)
        targets = data.y.astype(np.float64)[:, None]
        if not np.abs(targets).max() < 1e100:
            raise ValueError("y has values that are NaN, or too large to square.")
        moments, fit = self._fit_planes(data, targets)
        self.noise_variance_ = fit.noise
        by_task = {
            int(task): block[block.any(axis=1)]
            for members, stack in zip(moments.members, fit.whitened, strict=True)
            for task, block in zip(members, stack, strict=True)
        }
        blocks = [by_task[task] for task in range(data.n_tasks)]
        self.posterior_ = {
            "mean": moments.mean,
            "scale": moments.scale,
            "own_variance": fit.own_variance,
            "covariance": fit.covariance,
            "whitened": np.concatenate(blocks),
            "starts": np.cumsum([0, *map(len, blocks)]),
        }
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predictions and, on request, the standard deviation of a new observation about each."""
        features, tasks = self._query(X)
        mean = self._apply_planes(features, tasks)[:, 0]
        return (mean, self._predictive_std(features, tasks)) if return_std else mean

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """(lower, upper) per row, holding a new observation with probability `coverage`.

        It assumes Gaussian noise of one variance. An unseen task's is wider, since its whole
        deviation is unknown.
        """
        quantile = ndtri(0.5 + check_number("coverage", coverage, 0, 1 - 1e-12, above=True) / 2)
        mean, std = self.predict(X, return_std=True)
        return mean[:, None] + quantile * std[:, None] * [-1, 1]

    def _predictive_std(self, features: Any, tasks: np.ndarray) -> np.ndarray:
        known, variance = self.posterior_, np.empty(len(tasks))
        for task, rows in self._rows_by_task(tasks):
            z = np.ones((len(rows), features.shape[1] + 1))
            z[:, :-1] = (dense(features[rows]) - known["mean"]) / known["scale"]
            prior = z * known["own_variance"]
            own = (prior * z).sum(axis=1)
            if task != UNSEEN:
                whitened = known["whitened"][known["starts"][task] : known["starts"][task + 1]]
                learned = prior @ whitened.T
                own -= (learned**2).sum(axis=1)
                z -= learned @ whitened
            variance[rows] = 1 + own + ((z @ known["covariance"]) * z).sum(axis=1)
        return np.sqrt(self.noise_variance_ * np.maximum(variance, 1.0))


class MultiTaskRidgeClassifier(MultiTaskClassifier, _RidgeModel):
    """`MultiTaskRidge` on labels coded ±1, one class against the rest where there are more than two.

    Parameters
    ----------
    task_column, sharing, alpha
        As in `MultiTaskRidge`. All classes use the same learned values.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the weight of each class's rows.

    Attributes
    ----------
    classes_ : array of shape (classes,)
    coef_ : array of shape (tasks, features), or (tasks, classes, features)
    tasks_, intercept_, shared_coef_, shared_intercept_, sharing_, intercept_sharing_, alpha_, n_iter_
        As in `MultiTaskRidge`.
    """

    def __init__(
        self,
        task_column: str | int | None = None,
        *,
        sharing: Any = "auto",
        alpha: Any = "auto",
        class_weight: Any = None,
    ) -> None:
        self.task_column = task_column
        self.sharing = sharing
        self.alpha = alpha
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data = self._labelled_set(X, y, sample_weight)
        self._fit_planes(data, self._signs(data.y))
        return self
