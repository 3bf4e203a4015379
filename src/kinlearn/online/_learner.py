"""What the shared-loss learners have in common: state, settings, the pass and the tallies."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from kinlearn._base import docs
from kinlearn._base.estimator import Estimator
from kinlearn._base.memory import require_memory
from kinlearn._base.validation import check_choice, check_count, check_number, check_same_height
from kinlearn.online import _loops as loops
from kinlearn.online._norms import checked_direction, implicit_step, power_and_rank
from kinlearn.online._rows import Rows, check_rows

UPDATES = ("implicit", "perceptron", "infinite-horizon")
_NOTHING = np.empty((0, 0))
documented = partial(
    docs.documented,
    X="array or sparse matrix of shape (rounds, features)\nFor a row per task: an array of shape "
    "(rounds, tasks, features), or a list with a sparse matrix per task.",
    y="array of shape (rounds,) or (rounds, tasks)\nIn a matrix, NaN marks a dormant task.",
)


class SharedLossLearner(Estimator):
    """`weights_` is (features + 1, tasks), with the intercepts last."""

    _kind = loops.CLASSIFY
    weights_: np.ndarray
    lag_: np.ndarray
    task_rounds_: np.ndarray
    totals_: np.ndarray
    n_features_in_: int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "weights_" in vars(self)

    @property
    def coef_(self) -> np.ndarray:
        """(tasks, features). With `average`, the mean over each task's rounds."""
        return self._in_use(slice(None, -1)).T

    @property
    def intercept_(self) -> np.ndarray:
        return self._in_use(-1)

    @documented(count="int")
    def add_features(self, count: int) -> Self:
        """Accept `count` more columns from now on, as if they had been zero so far."""
        check_is_fitted(self)
        self._grow(self.n_features_in_ + check_count("count", count, 0), len(self.task_rounds_))
        self.__dict__.pop("feature_names_in_", None)
        return self

    def _in_use(self, rows: slice | int) -> np.ndarray:
        check_is_fitted(self)
        if not len(self.lag_):
            return self.weights_[rows]
        return self.weights_[rows] - self.lag_[rows] / self._clocks()

    def _clocks(self) -> np.ndarray:
        return np.maximum(self.task_rounds_, 1).astype(self.weights_.dtype)

    def _total(self, place: int, per: int | None = None) -> float:
        check_is_fitted(self)
        return float(self.totals_[place] / (1 if per is None else max(self.totals_[per], 1)))

    def _metrics(self, **more: float) -> dict[str, float]:
        return {
            "n_rounds": int(self._total(loops.ROUNDS)),
            "row_error": self._total(loops.WRONG_ROUNDS, loops.ROUNDS),
            "label_error": self._total(loops.WRONG, loops.ANSWERS),
            **more,
            "shared_loss": self._total(loops.SHARED_LOSS),
        }

    @contextmanager
    def _batch(self, X: Any, afresh: bool) -> Iterator[Rows]:
        """The checked rows. If the batch is refused, the model stays as it was."""
        before = vars(self).copy()
        try:
            if afresh:
                self.__dict__.pop("weights_", None)
            yield check_rows(self, X, self.weights_.dtype if "weights_" in vars(self) else None)
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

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
            raise ValueError(f"X has rows for {rows.n_tasks or 1} task(s), and y has {n_tasks}.")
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

    def _rows_to_score(self, X: Any) -> Rows:
        check_is_fitted(self)
        rows, k = check_rows(self, X, self.weights_.dtype), len(self.task_rounds_)
        if rows.n_tasks not in (0, k):
            raise ValueError(f"X has rows for {rows.n_tasks} tasks, and the model has {k}.")
        require_memory(
            2.0 * rows.n_rounds * k, f"Scoring {rows.n_rounds:,} rows", "score fewer rows at a time"
        )
        return rows

    def _scores(self, X: Any) -> np.ndarray:
        rows = self._rows_to_score(X)
        matrix, k = rows.matrix(), rows.n_tasks

        def product(weights: np.ndarray) -> np.ndarray:
            if not k:
                return matrix @ weights[:-1] + weights[-1]
            return np.stack([matrix[j::k] @ weights[:-1, j] for j in range(k)], 1) + weights[-1]

        scores = product(self.weights_)
        return scores - product(self.lag_) / self._clocks() if len(self.lag_) else scores
