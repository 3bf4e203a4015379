"""Many yes-or-no tasks with one loss."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from kinlearn._base.estimator import best_class
from kinlearn._base.validation import dense, require_target
from kinlearn.online._learner import SharedLossLearner, documented
from kinlearn.online._rows import refuse_partitions
from kinlearn.online._state import signs_of


def target_array(estimator: Any, y: Any) -> np.ndarray:
    require_target(type(estimator).__name__, y)
    if type(y) is np.ndarray:
        return y
    refuse_partitions(estimator, y)
    if hasattr(y, "isna") and y.isna().to_numpy().any():  # pandas' NA is not a number
        return y.to_numpy(dtype=object, na_value=np.nan)
    return np.asarray(dense(y))


def first_classes(y: np.ndarray, classes: Any) -> np.ndarray:
    labels = check_array(
        y if classes is None else classes, ensure_2d=False, dtype=None, input_name="y"
    )
    check_classification_targets(labels)
    found = np.unique(labels)
    if len(found) > 1:
        return found
    if found.dtype.kind in "biuf" and found[0] in (0, 1):
        return np.array([0, 1], found.dtype)
    raise ValueError("y has only one class: pass all of them to partial_fit as classes.")


def class_places(y: np.ndarray, known: np.ndarray, classes: Any) -> np.ndarray:
    if classes is not None and not np.array_equal(np.unique(classes), known):
        raise ValueError(f"classes differs from the first call's, {known.tolist()}.")
    places = {label: place for place, label in enumerate(known.tolist())}
    try:
        return np.array([places[label] for label in y.tolist()], np.intp)
    except KeyError as error:
        raise ValueError(
            f"y has the new class {error.args[0]!r}: pass every class to the first partial_fit, "
            "as classes."
        ) from None


class OnlineClassifier(ClassifierMixin, SharedLossLearner):
    @documented()
    def fit(self, X: Any, y: Any) -> Self:
        """Start from zero, and make one pass in the order given."""
        return self._take(X, y, None, afresh=True)

    @documented()
    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Go on with more rounds."""
        return self._take(X, y, classes, afresh=False)


@dataclass(eq=False, repr=False)
class SharedLossClassifier(OnlineClassifier):
    """Online linear classifiers that share one loss (Dekel, Long and Singer, 2007).

    In each round task j suffers the hinge loss ℓ_j = (1 − y_j w_j·x_j)₊, and the round costs
    ‖c∘ℓ‖. Under L∞ a round is as bad as its worst task, which suits rows that are right only when
    all their labels are. Under L1 the tasks are independent. Every update is w_j += τ_j y_j x_j,
    with the dual norm of τ at most C.

    X is (rounds, features), dense or sparse, and shared by the tasks. For a row per task it is
    (rounds, tasks, features), or a list with a sparse matrix per task. y is a 0/1 matrix of
    (rounds, tasks), in which NaN marks a dormant task; a later batch may have more columns, which
    adds tasks. A one-dimensional y holds classes: two are one task, and more are a task each.

    Parameters
    ----------
    norm : a p ≥ 1, inf, "r-max" or an `AbsoluteNorm`
        "r-max" is the sum of the `r` largest losses.
    r : int, optional
    update : "implicit", "perceptron" or "infinite-horizon"
        "implicit" maximises Σ 2τ_jℓ_j − τ_j²‖x_j‖², and "perceptron" τ·ℓ. "infinite-horizon" is the
        Perceptron with C lowered to ‖ℓ‖/(R²ρ²) where that is less; ρ is the dual norm's remoteness.
    C : float
        The largest step.
    horizon : int, optional
        The paper's T, the number of rounds to come. It replaces `C` by 1/(Rρ√T).
    radius : float, optional
        The paper's R, a bound on c_j‖x_j‖ with the intercept's constant. By default the largest so far.
    task_weight : array, optional
        c. It may be longer, for tasks still to come.
    average : bool
        Predict with the mean of each task's weights over its rounds.
    fit_intercept : bool
        Append a constant to each row.
    intercept_scaling : float
        That constant. Beside sparse rows of length 1, a constant of 1 takes half of every step:
        0.25 learns much faster.

    Attributes
    ----------
    coef_, intercept_ : arrays of (tasks, features) and (tasks,), in the precision of the first X
    metrics_ : dict
    task_rounds_ : how many rounds each task has been awake

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> model = SharedLossClassifier(norm=np.inf).fit(X, X > 0)
    >>> model.predict([[1.0, -1.0, 1.0]])
    array([[1, 0, 1]])
    >>> model.metrics_["row_error"] < 0.1
    True
    """

    norm: Any = 2
    _: KW_ONLY
    r: int | None = None
    update: str = "implicit"
    C: float = 1.0
    horizon: int | None = None
    radius: float | None = None
    task_weight: Any = None
    average: bool = False
    fit_intercept: bool = True
    intercept_scaling: float = 1.0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _take(self, X: Any, y: Any, classes: Any, afresh: bool) -> Self:
        with self._batch(X, afresh) as rows:
            y, is_first = target_array(self, y), not self.__sklearn_is_fitted__()
            if is_first:
                self.multilabel_ = y.ndim == 2 and (
                    y.shape[1] != 1 or all(v in (0, 1) or v != v for v in y[:, 0].tolist())
                )
            if self.multilabel_:
                if y.ndim != 2:
                    raise ValueError(f"y must be (rounds, tasks) as before, not {y.shape}.")
                signs, self.classes_ = signs_of(y), np.arange(max(y.shape[1], 2))
            else:
                y = y if y.ndim == 1 else column_or_1d(y, warn=True)
                if is_first:
                    self.classes_ = first_classes(y, classes)
                tasks = np.arange(len(self.classes_) == 2, len(self.classes_))
                signs = signs_of(class_places(y, self.classes_, classes)[:, None] == tasks)
            self._learn(rows, signs)
        return self

    @documented("array of shape (rounds, tasks), or (rounds,) for two classes")
    def decision_function(self, X: Any) -> np.ndarray:
        """Each task's score, which is positive for a yes."""
        scores = self._scores(X)
        return scores if self.multilabel_ or scores.shape[1] > 1 else scores[:, 0]

    @documented("array of shape (rounds, tasks), or (rounds,) if y had that shape")
    def predict(self, X: Any) -> np.ndarray:
        """A 0 or 1 for each task, or each round's class."""
        scores = self.decision_function(X)
        return (
            (scores > 0).astype(np.int64) if self.multilabel_ else best_class(scores, self.classes_)
        )

    @documented("float")
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rounds with no wrong label. Dormant tasks do not count."""
        predicted, y = self.predict(X), target_array(self, y)
        if not self.multilabel_:
            return super().score(X, y, sample_weight)
        if y.shape != predicted.shape:
            raise ValueError(f"y has shape {y.shape}, and the predictions {predicted.shape}.")
        signs = signs_of(y)
        right = (signs * (2 * predicted - 1) >= 0).all(1)
        weights = signs.any(1) * (1.0 if sample_weight is None else np.asarray(sample_weight))
        return float(right @ weights / weights.sum())

    @property
    def metrics_(self) -> dict[str, float]:
        """Tallies of predictions made before each round was learned.

        `row_error` is the share of rounds with any wrong label, `label_error` the share of wrong
        labels, `f1` is over all labels together, and `shared_loss` is the sum of the rounds' norms.
        """
        return self._label_metrics()
