"""A learner's weights and tallies, and its pass over checked rows. It needs no scikit-learn."""

from typing import Any

import numpy as np

from kinlearn._base.memory import require_memory
from kinlearn._base.validation import check_choice, check_count, check_number, check_same_height
from kinlearn._base.words import counted
from kinlearn.online import _loops as loops
from kinlearn.online._norms import checked_direction, implicit_step, power_and_rank
from kinlearn.online._rows import Rows

UPDATES = ("implicit", "perceptron", "infinite-horizon")
_NOTHING = np.empty((0, 0))


def signs_of(Y: np.ndarray) -> np.ndarray:
    """+1, −1, or 0 for a dormant task."""
    if Y.dtype.kind not in "biuf":
        Y = Y.astype(np.float64)
    signs = (Y == 1).view(np.int8) - (Y == 0).view(np.int8)
    if (dormant := signs.size - np.count_nonzero(signs)) and dormant != np.count_nonzero(Y != Y):
        row, task = np.argwhere((signs == 0) & (Y == Y))[0]
        raise ValueError(
            f"y has {Y[row, task]} in row {row}, column {task}: labels are 0 or 1, or NaN for a "
            "dormant task."
        )
    return signs


class Learner:
    """An online learner's state. `weights_` is (features + 1, tasks), with the intercepts last."""

    _kind = loops.CLASSIFY
    weights_: np.ndarray
    lag_: np.ndarray
    task_rounds_: np.ndarray
    totals_: np.ndarray
    n_features_in_: int

    # The settings, which `SharedLossClassifier` describes.
    norm: Any
    r: int | None
    update: str
    C: float
    horizon: int | None
    radius: float | None
    task_weight: Any
    average: bool

    def _check_fitted(self) -> None:
        """Do nothing here. An estimator overrides it to raise scikit-learn's error."""

    def _clocks(self) -> np.ndarray:
        return np.maximum(self.task_rounds_, 1).astype(self.weights_.dtype)

    def _total(self, place: int, per: int | None = None) -> float:
        self._check_fitted()
        return float(self.totals_[place] / (1 if per is None else max(self.totals_[per], 1)))

    def _metrics(self, **more: float) -> dict[str, float]:
        return {
            "n_rounds": int(self._total(loops.ROUNDS)),
            "row_error": self._total(loops.WRONG_ROUNDS, loops.ROUNDS),
            "label_error": self._total(loops.WRONG, loops.ANSWERS),
            **more,
            "shared_loss": self._total(loops.SHARED_LOSS),
        }

    def _rank(self) -> int | None:
        return self.r

    def _rule(self) -> tuple[np.ndarray, bool]:
        """The settings as the pass takes them, and whether the norm is built in."""
        update = UPDATES.index(check_choice("update", self.update, UPDATES))
        norm = power_and_rank(self.norm, self._rank())
        if self.horizon is not None and update == loops.INFINITE_HORIZON:
            raise ValueError("update='infinite-horizon' takes no horizon.")
        constant = check_number("intercept_scaling", getattr(self, "intercept_scaling", 0), 0, 1e15)
        rule = [
            self._kind,
            update,
            *(norm or (0, 0)),
            check_number("C", self.C, 0, 1e15, above=True),
            0 if self.horizon is None else check_count("horizon", self.horizon),
            0 if self.radius is None else check_number("radius", self.radius, 1e-50, 1e50),
            check_number("epsilon", getattr(self, "epsilon", 0), 0),
            constant**2 if getattr(self, "fit_intercept", False) else 0,
        ]
        return np.array(rule, np.float64), norm is not None

    def _task_weights(self, n_tasks: int) -> np.ndarray:
        if self.task_weight is None:
            return np.ones(n_tasks)
        weights = np.array(self.task_weight, np.float64)
        is_list = weights.ndim == 1 and len(weights) >= n_tasks
        if not (is_list and 0 <= weights.min() <= weights.max() < 1e15):
            raise ValueError(
                f"task_weight must list a finite, non-negative number for each of the {n_tasks} tasks."
            )
        return weights[:n_tasks]

    def _grow(self, n_features: int, n_tasks: int) -> None:
        def larger(old: np.ndarray) -> np.ndarray:
            new = np.zeros((n_features + 1, n_tasks), old.dtype)
            new[: len(old) - 1, : old.shape[1]], new[-1, : old.shape[1]] = old[:-1], old[-1]
            return new

        averaged = len(self.lag_) > 0
        require_memory(
            (1 + averaged) * n_features * n_tasks * self.weights_.itemsize / 8,
            f"A model of {n_features:,} features and {n_tasks:,} tasks",
            "use fewer features",
        )
        self.weights_ = larger(self.weights_)
        self.lag_ = larger(self.lag_) if averaged else self.lag_
        self.task_rounds_ = np.pad(self.task_rounds_, (0, n_tasks - len(self.task_rounds_)))
        self.n_features_in_ = n_features

    def _make_room(self, rows: Rows, n_rounds: int, n_tasks: int) -> None:
        check_same_height(rows.n_rounds, n_rounds)
        if not n_tasks or rows.n_tasks not in (0, n_tasks):
            raise ValueError(
                f"X has rows for {counted(rows.n_tasks or 1, 'task')}, and y has {n_tasks}."
            )
        if "weights_" not in vars(self):
            self.weights_ = np.zeros((1, 0), rows.values.dtype)
            self.lag_ = np.zeros((int(bool(self.average)), 0), rows.values.dtype)
            self.task_rounds_, self.totals_ = np.zeros(0, np.int64), np.zeros(loops.LONGEST + 1)
        if bool(self.average) != bool(len(self.lag_)):
            raise ValueError("average cannot change in mid-stream: call fit to start again.")
        if n_tasks < len(self.task_rounds_):
            raise ValueError(
                f"The model has {len(self.task_rounds_)} tasks, and this batch {n_tasks}: keep "
                "their columns, and mark them dormant."
            )
        if n_tasks > len(self.task_rounds_):
            self._grow(self.n_features_in_, n_tasks)
        if not self.weights_.flags.writeable:  # mapped from a file
            for name in ("weights_", "lag_", "task_rounds_", "totals_"):
                setattr(self, name, np.array(getattr(self, name)))
        # The pass checks no bounds, so a damaged model must not reach it.
        shape = (rows.n_features + 1, n_tasks)
        lag_fits = not len(self.lag_) or self.lag_.shape == shape
        if self.weights_.shape != shape or not lag_fits or len(self.totals_) <= loops.LONGEST:
            raise ValueError("The model is damaged: its arrays do not fit together.")

    def _learn(
        self,
        rows: Rows,
        signs: np.ndarray,
        targets: np.ndarray = _NOTHING,
        record: np.ndarray = _NOTHING,
    ) -> None:
        n_rounds, k = signs.shape
        (rule, is_built_in), task_weight = self._rule(), self._task_weights(k)
        self._make_room(rows, n_rounds, k)
        work, lanes = np.zeros((loops.WORK_ROWS, k)), np.empty((3, k), self.weights_.dtype)
        arguments = (
            rows.values, rows.columns, rows.starts, rows.dense, rows.n_tasks > 0,
            np.ascontiguousarray(signs), targets, self.weights_, self.lag_, self.task_rounds_,
            self.totals_, rule, task_weight, work, lanes, np.empty(k, np.int32), record,
        )  # fmt: skip
        learn: Any = loops.learn
        if is_built_in:
            learn(*arguments, 0, n_rounds, loops.MEASURE | loops.SOLVE | loops.MOVE)
            return
        for t in range(n_rounds):
            learn(*arguments, t, t + 1, loops.MEASURE)
            if work[loops.LOSS].any():
                work[loops.STEP] = self._own_step(work, int(np.count_nonzero(signs[t])))
                learn(*arguments, t, t + 1, loops.MOVE)

    def _own_step(self, work: np.ndarray, n_awake: int) -> np.ndarray:
        """The round's steps under a user's norm."""
        self.totals_[loops.SHARED_LOSS] += self.norm.value(work[loops.LOSS].copy())
        squares, C = work[loops.SQUARE], self.C
        losses = work[loops.LOSS] * (squares > loops.NO_LENGTH)
        if not losses.any():
            return losses
        if self.horizon or self.update == "infinite-horizon":
            remoteness = check_number("remoteness", self.norm.remoteness(n_awake), 0, above=True)
            reach = (self.radius**2 if self.radius else self.totals_[loops.LONGEST]) * remoteness**2
            if self.horizon:
                C = (reach * self.horizon) ** -0.5
            else:
                C = min(C, self.norm.value(losses.copy()) / reach)
        if self.update == "implicit":
            return implicit_step(self.norm, losses, squares, C)
        return C * checked_direction(self.norm, losses)

    def _label_metrics(self) -> dict[str, float]:
        hits, wrong = self._total(loops.HITS), self._total(loops.WRONG)
        return self._metrics(f1=2 * hits / max(2 * hits + wrong, 1))

    def _products(self, rows: Rows) -> np.ndarray:
        matrix, k = rows.matrix(), rows.n_tasks

        def product(weights: np.ndarray) -> np.ndarray:
            if not k:
                return matrix @ weights[:-1] + weights[-1]
            return np.stack([matrix[j::k] @ weights[:-1, j] for j in range(k)], 1) + weights[-1]

        scores = product(self.weights_)
        return scores - product(self.lag_) / self._clocks() if len(self.lag_) else scores


class LabelLearner(Learner):
    """A multilabel `SharedLossClassifier`'s state, which `stream` uses without loading scikit-learn."""

    def __init__(self, norm: Any, r: int | None, **settings: Any) -> None:
        self.norm, self.r, self.fit_intercept, self.multilabel_ = norm, r, True, True
        self.horizon = self.radius = self.task_weight = None
        vars(self).update(settings)

    def learn(self, rows: Rows, signs: np.ndarray, n_absent: np.ndarray) -> np.ndarray:
        """Learn the rows, and return the scores that each had before it was learned.

        There may be more features and labels than before. A new label's intercept starts at the
        mean of its signs over the `n_absent` earlier rows that lacked it, and a prior of two rows.
        """
        n_known, n_tasks = len(getattr(self, "task_rounds_", ())), signs.shape[1]
        if n_known and rows.n_features > self.n_features_in_:
            self._grow(rows.n_features, n_tasks)
        self.n_features_in_, self.classes_ = rows.n_features, np.arange(max(n_tasks, 2))
        if n_tasks > n_known:
            self._make_room(rows, *signs.shape)
            self.weights_[-1, n_known:] = -n_absent[n_known:] / (n_absent[n_known:] + 2)
        self._learn(rows, signs, record=(scores := np.empty(signs.shape)))
        return scores

    def scores(self, rows: Rows) -> np.ndarray:
        return self._products(rows)

    def weights_at(self, features: np.ndarray | int, tasks: np.ndarray) -> np.ndarray:
        """The weight in use for each pair of a feature and a task. Feature −1 is the intercept."""
        behind = self.lag_[features, tasks] / self._clocks()[tasks] if len(self.lag_) else 0
        return self.weights_[features, tasks] - behind

    @property
    def metrics_(self) -> dict[str, float]:
        return self._label_metrics()
