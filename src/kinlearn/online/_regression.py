"""Shared losses with a tolerance: for numbers, and for the centres of clouds of points."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin, RegressorMixin

from kinlearn.online import _loops as loops
from kinlearn.online._classifier import target_array
from kinlearn.online._learner import SharedLossLearner, documented
from kinlearn.online._rows import Rows, check_values

_DENSE_CELLS = 2**22
_per_task = documented("array of shape (rounds, tasks), or (rounds,) for a single task")
_with_awake = documented(
    y="None\nIt is ignored.", awake="array of shape (rounds, tasks), optional\nFalse if dormant."
)


class _WithTolerance(SharedLossLearner):
    flat_: bool

    @property
    def metrics_(self) -> dict[str, float]:
        """Tallies of predictions made before each round was learned.

        An answer is wrong if it is further off than `epsilon`. `row_error` is the share of rounds
        with a wrong answer, and `label_error` the share of wrong answers.
        """
        return self._metrics(mean_distance=self._total(loops.ERROR, loops.ANSWERS))

    def _shaped(self, answers: np.ndarray) -> np.ndarray:
        return answers[:, 0] if self.flat_ else answers


@dataclass(eq=False, repr=False)
class SharedLossRegressor(RegressorMixin, _WithTolerance):
    """Online linear regressions that share one loss (Dekel, Long and Singer, 2007).

    Task j suffers ℓ_j = (|y_j − w_j·x_j| − `epsilon`)₊, and the round costs ‖c∘ℓ‖. y is
    (rounds, tasks), with NaN for a dormant task, or (rounds,) for one task. X, the other parameters
    and the attributes are those of `SharedLossClassifier`.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> SharedLossRegressor(epsilon=0).fit(X, X @ [[1, 2], [3, 4]]).coef_.round(2)
    array([[1., 3.],
           [2., 4.]])
    """

    _kind = loops.REGRESS

    norm: Any = 2
    _: KW_ONLY
    r: int | None = None
    update: str = "implicit"
    C: float = 1.0
    epsilon: float = 0.1
    horizon: int | None = None
    radius: float | None = None
    task_weight: Any = None
    average: bool = False
    fit_intercept: bool = True
    intercept_scaling: float = 1.0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @documented()
    def fit(self, X: Any, y: Any) -> Self:
        """Start from zero, and make one pass in the order given."""
        return self._take(X, y, afresh=True)

    @documented()
    def partial_fit(self, X: Any, y: Any) -> Self:
        """Go on with more rounds."""
        return self._take(X, y, afresh=False)

    def _take(self, X: Any, y: Any, afresh: bool) -> Self:
        with self._batch(X, afresh) as rows:
            y = target_array(self, y)
            if y.ndim not in (1, 2) or y.dtype.kind == "c":
                raise ValueError("y must hold real numbers, as (rounds, tasks) or (rounds,).")
            self.flat_ = y.ndim == 1
            targets = np.asarray(y[:, None] if self.flat_ else y, np.float64)
            awake = ~np.isnan(targets)
            known = targets if self.flat_ else np.where(awake, targets, 0)
            self._learn(rows, awake.view(np.int8), check_values("y", known, np.float64))
        return self

    @_per_task
    def predict(self, X: Any) -> np.ndarray:
        """Each task's predicted number."""
        scores = self._scores(X)
        return self._shaped(scores)


@dataclass(eq=False, repr=False)
class SharedLossOneClass(OutlierMixin, _WithTolerance):
    """Online centres that share one loss: the uniclass problem of Dekel, Long and Singer (2007).

    Task j keeps a centre w_j, which starts at the origin. It suffers ℓ_j = (‖x_j − w_j‖ − `epsilon`)₊
    and moves by τ_j toward x_j. A point within `epsilon` of its centre is an inlier. `coef_` holds
    the centres. X and the other parameters are those of `SharedLossClassifier`; a two-dimensional X
    is one task, unless `awake` has more columns.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(5, 0.1, size=(200, 2))
    >>> SharedLossOneClass(epsilon=0.5).fit(X).predict([[5, 5], [0, 0]])
    array([ 1, -1])
    """

    _kind = loops.ENCLOSE

    norm: Any = 2
    _: KW_ONLY
    r: int | None = None
    update: str = "implicit"
    C: float = 1.0
    epsilon: float = 1.0
    horizon: int | None = None
    radius: float | None = None
    task_weight: Any = None
    average: bool = False

    @_with_awake
    def fit(self, X: Any, y: None = None, *, awake: Any = None) -> Self:
        """Start from the origin, and make one pass in the order given."""
        return self._take(X, awake, afresh=True)

    @_with_awake
    def partial_fit(self, X: Any, y: None = None, *, awake: Any = None) -> Self:
        """Go on with more rounds."""
        return self._take(X, awake, afresh=False)

    def _take(self, X: Any, awake: Any, afresh: bool) -> Self:
        with self._batch(X, afresh) as rows:
            self.flat_ = awake is None and not rows.n_tasks
            awake = np.ones((rows.n_rounds, rows.n_tasks or 1), bool) if awake is None else awake
            awake = target_array(self, awake)
            if awake.shape[:-1] != (rows.n_rounds,) or ((awake != 0) & (awake != 1)).any():
                raise ValueError(f"awake must be booleans of shape ({rows.n_rounds}, tasks).")
            for block in self._blocks(rows):
                self._learn(rows.dense_part(block.start, block.stop), awake[block].astype(np.int8))
        return self

    @staticmethod
    def _blocks(rows: Rows) -> list[slice]:
        """A centre's move touches every feature, so rows are made dense, a few at a time."""
        size = max(_DENSE_CELLS // (rows.n_features * max(rows.n_tasks, 1)), 1)
        return [slice(first, first + size) for first in range(0, rows.n_rounds, size)]

    @property
    def offset_(self) -> float:
        return -float(self.epsilon)

    @_per_task
    def score_samples(self, X: Any) -> np.ndarray:
        """Minus the distance to each task's centre."""
        rows = self._rows_to_score(X)
        centres = self.coef_
        distances = np.empty((rows.n_rounds, len(centres)), centres.dtype)
        for block in self._blocks(rows):
            points = rows.dense_part(block.start, block.stop).matrix()
            for j, centre in enumerate(centres):
                own = points[j :: rows.n_tasks] if rows.n_tasks else points
                distances[block, j] = np.linalg.norm(own - centre, axis=1)
        return self._shaped(-distances)

    @_per_task
    def decision_function(self, X: Any) -> np.ndarray:
        """`epsilon` less the distance to each task's centre, so negative for an outlier."""
        return self.score_samples(X) - self.offset_

    @_per_task
    def predict(self, X: Any) -> np.ndarray:
        """1 for an inlier, and −1 for an outlier."""
        return np.where(self.decision_function(X) >= 0, 1, -1)
