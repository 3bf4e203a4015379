"""What makes a multi-task learner a scikit-learn estimator: reading X, and the coefficients."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from kinlearn._base.estimator import Estimator, ScoreClassifier
from kinlearn._base.partitioned import PartitionedArray, is_partitioned
from kinlearn._base.screening import warn_of_wild_features, warn_of_wild_target
from kinlearn._base.validation import check_data, column_names, require_target
from kinlearn.multitask import _rows, _tasks
from kinlearn.multitask._learner import TaskClassifier, TaskLearner
from kinlearn.multitask._rows import TrainingSet
from kinlearn.terms.design import Design


class MultiTaskEstimator(Estimator, TaskLearner):
    """It takes a user's X, as well as what a learner takes."""

    def _task_index(self, X: Any, reset: bool) -> int | None:
        """Check X's columns, and find the task's."""
        if isinstance(X, Design):
            return super()._task_index(X, reset)
        if self.task_column is not None and len(X.shape) != 2:
            raise ValueError(f"X must have rows and columns, but its shape is {X.shape}.")
        check_data(self, X, reset=reset, skip_check_array=True)
        index, names = None, getattr(self, "feature_names_in_", None)
        if self.task_column is not None:
            index = _tasks.locate_column(self.task_column, names, X.shape[1])
        if reset:
            self.task_index_ = index
        return index

    def _split(self, X: Any, reset: bool) -> tuple[Any, np.ndarray]:
        """The checked features and task ids of X."""
        if isinstance(X, Design):
            return super()._split(X, reset)
        if self.task_column is None:
            split = _tasks.split_column(X, None)
            self._task_index(X, reset)
            return split
        X = _tasks.as_table(X)
        return _tasks.split_column(X, self._task_index(X, reset))

    def _read(
        self, X: Any, y: Any, sample_weight: Any, folds: tuple[int, int] | None
    ) -> TrainingSet:
        if not isinstance(X.like if isinstance(X, PartitionedArray) else X, Design):
            require_target(type(self).__name__, y)
        if is_partitioned(X) or isinstance(X, Design):
            return super()._read(X, y, sample_weight, folds)
        data = _rows.weighted_rows(*self._split(X, reset=True), y, sample_weight)
        warn_of_wild_features(data.features, column_names(X), self.task_index_)
        if not self._has_labels:
            warn_of_wild_target(data.y)
        return data

    def _query(self, X: Any, warn: bool = True) -> tuple[Any, np.ndarray]:
        check_is_fitted(self, "planes_")
        return super()._query(X, warn)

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


class MultiTaskClassifier(ScoreClassifier, MultiTaskEstimator, TaskClassifier):
    """A multi-task estimator of labels."""
