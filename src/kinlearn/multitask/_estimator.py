"""What all multi-task estimators share: reading X, and applying a plane per task."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, check_is_fitted, validate_data

from kinlearn._base.validation import check_number, check_row_weights, class_weights
from kinlearn.multitask import _tasks


class TrainingSet(NamedTuple):
    """The rows of positive weight. `rows` are their positions in X, or None for all."""

    features: Any
    tasks: np.ndarray
    n_tasks: int
    y: np.ndarray
    weights: np.ndarray
    rows: np.ndarray | None


class MultiTaskEstimator(BaseEstimator):
    """`planes_` is (tasks + 1, planes, features + 1): the shared model and the intercept are last."""

    task_column: str | int | None
    planes_: np.ndarray

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _split(self, X: Any, reset: bool) -> tuple[Any, np.ndarray]:
        """The checked features and task ids of X."""
        if self.task_column is None:
            features = _tasks.check_features(X)
            validate_data(self, X, reset=reset, skip_check_array=True)
            index, ids = None, np.zeros(features.shape[0], np.int64)
        else:
            X = _tasks.as_table(X)
            if len(X.shape) != 2:
                raise ValueError(f"X must have rows and columns, but its shape is {X.shape}.")
            validate_data(self, X, reset=reset, skip_check_array=True)
            names = getattr(self, "feature_names_in_", None)
            index = _tasks.locate_column(self.task_column, names, X.shape[1])
            features, ids = _tasks.split_column(X, index)
        if reset:
            self.task_index_ = index
        return features, ids

    def _training_set(self, X: Any, y: Any, sample_weight: Any) -> TrainingSet:
        features, ids = self._split(X, reset=True)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        y = column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        check_consistent_length(features, y)
        weights = check_row_weights(sample_weight, len(y))
        rows = None if weights.all() else np.flatnonzero(weights)
        if rows is not None:
            features, ids, y, weights = features[rows], ids[rows], y[rows], weights[rows]
        self.tasks_, tasks = _tasks.number_tasks(ids)
        return TrainingSet(features, tasks, len(self.tasks_), y, weights, rows)

    def _query(self, X: Any) -> tuple[Any, np.ndarray]:
        """The features of X and each row's task, which may be UNSEEN."""
        check_is_fitted(self, "planes_")
        features, ids = self._split(X, reset=False)
        tasks = _tasks.match_tasks(self.tasks_, ids)
        if (tasks == _tasks.UNSEEN).any():
            _tasks.warn_of_unseen(ids[tasks == _tasks.UNSEEN])
        return features, tasks

    def _plane_axes(self) -> tuple[int, ...]:
        """The axes of `coef_` between the task and the feature."""
        return ()

    def _linear_planes(self) -> np.ndarray:
        check_is_fitted(self, "planes_")
        return self.planes_.reshape(len(self.planes_), *self._plane_axes(), -1)

    @property
    def coef_(self) -> np.ndarray:
        """Each task's coefficients, in the order of `tasks_`."""
        return self._linear_planes()[:-1, ..., :-1]

    @property
    def intercept_(self) -> np.ndarray:
        """Each task's intercept."""
        return self._linear_planes()[:-1, ..., -1]

    @property
    def shared_coef_(self) -> np.ndarray:
        """The coefficients that an unseen task gets."""
        return self._linear_planes()[-1, ..., :-1]

    @property
    def shared_intercept_(self) -> np.ndarray:
        """The intercept that an unseen task gets."""
        return self._linear_planes()[-1, ..., -1]


class MultiTaskClassifier(ClassifierMixin, MultiTaskEstimator):
    """One contest between two classes, or one of each class against the rest."""

    class_weight: Any

    def _labelled_set(self, X: Any, y: Any, sample_weight: Any) -> TrainingSet:
        """As `_training_set`, with y as positions in `classes_` and class weights applied."""
        data = self._training_set(X, y, sample_weight)
        # Whole numbers need no checking, which would sort them twice more.
        if data.y.dtype.kind not in "biu":
            check_classification_targets(data.y)
        classes = np.unique(data.y)
        if len(classes) < 2:
            raise ValueError(
                f"y has only one class, {classes.tolist()[0]!r}; at least two are needed."
            )
        self.classes_, labels = classes, np.searchsorted(classes, data.y)
        weights = class_weights(self.class_weight, classes, labels, data.weights)[labels]
        return data._replace(y=labels, weights=weights * data.weights)

    def _contests(self) -> list[int]:
        """The positive class of each contest."""
        return [1] if len(self.classes_) == 2 else list(range(len(self.classes_)))

    def _plane_axes(self) -> tuple[int, ...]:
        return () if len(self.classes_) == 2 else (len(self.classes_),)

    def _signs(self, labels: np.ndarray) -> np.ndarray:
        """±1 per row and contest."""
        return np.where(labels[:, None] == self._contests(), 1.0, -1.0)

    def _contest_scores(self, features: Any, tasks: np.ndarray) -> np.ndarray:
        return apply_planes(self.planes_, features, tasks)

    def decision_function(self, X: Any) -> np.ndarray:
        """A score per row, positive for `classes_[1]`; with more classes, a score per class."""
        scores = self._contest_scores(*self._query(X))
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return self.classes_[
            (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        ]


def rows_by_task(tasks: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each task that occurs, UNSEEN included, with its rows."""
    order, starts = _tasks.sort_by_task(tasks + 1, int(tasks.max()) + 2)
    for place in np.flatnonzero(np.diff(starts)):
        yield int(place) - 1, order[starts[place] : starts[place + 1]]


def apply_planes(planes: np.ndarray, features: Any, tasks: np.ndarray) -> np.ndarray:
    """Every plane's value on each row: (rows, planes)."""
    values = np.empty((len(tasks), planes.shape[1]))
    for task, rows in rows_by_task(tasks):
        values[rows] = features[rows] @ planes[task, :, :-1].T + planes[task, :, -1]
    return values


def check_sharing(sharing: Any, n_features: int) -> np.ndarray:
    """A sharing for each feature and the intercept, which by default takes the features' mean."""
    if np.ndim(sharing) == 0:
        return np.full(n_features + 1, check_number("sharing, unless it is 'auto',", sharing, 0, 1))
    values = np.array([check_number("Each sharing", value, 0, 1) for value in sharing])
    if len(values) not in (n_features, n_features + 1):
        raise ValueError(
            f"sharing has {len(values)} values, but there are {n_features} features besides the "
            "task column; one more value may follow for the intercept."
        )
    return values if len(values) > n_features else np.append(values, values.mean())


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"
