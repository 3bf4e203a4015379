"""What all multi-task models share: numbering a design's tasks, and applying a plane per task.

A learner has an estimator's parameters, fit and results, but takes only kinlearn's own rows, which
need no checking. So it does without scikit-learn, and the commands use it. Each public estimator is
a subclass of one, and adds the reading of X.
"""

from functools import partial
from typing import Any

import numpy as np

from kinlearn._base.partitioned import is_partitioned, partitioned
from kinlearn._base.validation import check_labels, check_number, class_weights
from kinlearn.kernels.planes import Scorer
from kinlearn.mixed.variances import Variance
from kinlearn.multitask import _rows, _tasks
from kinlearn.multitask._rows import TrainingSet
from kinlearn.terms.design import Design
from kinlearn.terms.planes import UNSEEN, Planes


class TaskLearner:
    """`planes_` holds the `values` of `terms.planes.Planes`.

    X is a `Design`, or a `PartitionedArray` of them, with y left as None. The fitted model is then as
    if the design's tasks had been X's first column.
    """

    _estimator_name: str  # the public estimator that extends this learner
    task_index_: int | None
    planes_: np.ndarray
    _level_variances: list[np.ndarray] | None = None  # for a `Predictor`, if the fit learns them
    _has_labels = False

    def _task_index(self, X: Any, reset: bool) -> int | None:
        if reset:
            self.n_features_in_, self.task_index_ = X.shape[1] + 1, 0
        return 0

    def _split(self, X: Any, reset: bool) -> tuple[Any, np.ndarray]:
        """The features and task ids of X."""
        self._task_index(X, reset)
        return X.features, X.tasks

    def _read(
        self, X: Any, y: Any, sample_weight: Any, folds: tuple[int, int] | None
    ) -> TrainingSet:
        """The training rows, whose `tasks` are still their ids."""
        if not is_partitioned(X):
            self._task_index(X, reset=True)
            return _rows.from_design(X, self._has_labels)
        X, y, weights = partitioned(X, y, sample_weight)
        index = self._task_index(X.like, reset=True)
        return _rows.condense(X, y, weights, index, self._has_labels, folds)

    def _training_set(
        self, X: Any, y: Any, sample_weight: Any, folds: tuple[int, int] | None = None
    ) -> TrainingSet:
        """With `folds`, a count and a seed, partitioned rows get separate pseudo-rows for each fold."""
        data = self._read(X, y, sample_weight, folds)
        self.tasks_, tasks = _tasks.number_tasks(data.tasks)
        batches = (
            None if data.batches is None else data.map_batches(partial(_numbered, self.tasks_))
        )
        return data._replace(tasks=tasks, n_tasks=len(self.tasks_), batches=batches)

    def _scorer(self) -> Scorer:
        """The fitted model as plain arrays."""
        return Planes(self.planes_)

    def _variance(self) -> Variance | None:
        """The posterior variance that gives prediction intervals, if the fit has one."""
        return None

    def _summary(self) -> dict[str, Any]:
        """The `settings` worth showing, and the solver's diagnostics if there are any."""
        return {"settings": {}}

    def _scores(self, X: Any) -> np.ndarray:
        """The scores of X, as (rows, scores)."""
        features, tasks = self._query(X)
        scores = self._scorer().scores(features, tasks)
        if not np.isfinite(scores).all():
            raise ValueError("X has values so large that the scores overflow.")
        return X.add_offset(scores) if isinstance(X, Design) else scores

    def _query(self, X: Any, warn: bool = True) -> tuple[Any, np.ndarray]:
        """The features of X and each row's task, which may be UNSEEN."""
        features, ids = self._split(X, reset=False)
        tasks = _tasks.match_tasks(self.tasks_, ids)
        if warn and (tasks == UNSEEN).any():
            _tasks.warn_of_unseen(ids[tasks == UNSEEN])
        return features, tasks

    def _plane_axes(self) -> tuple[int, ...]:
        """The axes of `coef_` between the task and the feature."""
        return ()


class TaskClassifier(TaskLearner):
    """Two classes are one binary problem. With more, each class is fitted against the rest."""

    class_weight: Any
    _has_labels = True

    def decision_function(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def _labelled_set(self, X: Any, y: Any, sample_weight: Any) -> TrainingSet:
        """As `_training_set`, with y as positions in `classes_` and class weights applied."""
        data = self._training_set(X, y, sample_weight)
        # Whole numbers need no checking, which would sort them twice more.
        if data.y.dtype.kind not in "biu":
            check_labels(data.y)
        classes = np.unique(data.y)
        if len(classes) < 2:
            raise ValueError(
                f"y has only one class, {classes.tolist()[0]!r}; at least two are needed."
            )
        self.classes_, labels = classes, np.searchsorted(classes, data.y)
        weights = class_weights(self.class_weight, classes, labels, data.weights)
        if data.batches is None:
            return data._replace(y=labels, weights=weights[labels] * data.weights)
        return data.changed(partial(_labelled, classes, weights))

    def _refuse_offset(self, data: TrainingSet) -> None:
        if data.offset is not None:
            raise ValueError("An offset is added to log odds, so it needs the logistic loss.")

    def _positive_classes(self) -> list[int]:
        """The positive class of each binary problem."""
        return [1] if len(self.classes_) == 2 else list(range(len(self.classes_)))

    def _plane_axes(self) -> tuple[int, ...]:
        return () if len(self.classes_) == 2 else (len(self.classes_),)

    def _signs(self, data: TrainingSet) -> np.ndarray:
        """±1 per row and binary problem."""
        self._refuse_offset(data)
        return np.where(data.y[:, None] == self._positive_classes(), 1.0, -1.0)


def _numbered(known: np.ndarray, batch: TrainingSet) -> TrainingSet:
    return batch._replace(tasks=_tasks.match_tasks(known, batch.tasks), n_tasks=len(known))


def _labelled(classes: np.ndarray, weights: np.ndarray, batch: TrainingSet) -> TrainingSet:
    labels = np.searchsorted(classes, batch.y)
    return batch._replace(y=labels, weights=weights[labels] * batch.weights)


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
