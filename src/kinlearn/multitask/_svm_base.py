"""What the three multi-task SVMs share: fitting a list of planes, and scoring with them."""

from collections.abc import Iterator
from copy import copy
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse

from kinlearn._base.docs import documented
from kinlearn._base.memory import require_memory
from kinlearn._base.notices import warn_unconverged
from kinlearn._base.partitioned import PartitionedArray, is_partitioned
from kinlearn._base.threads import Workers, blas_threads
from kinlearn._base.validation import (
    check_choice,
    check_count,
    check_number,
    check_random_state,
    is_auto,
    per_class,
)
from kinlearn.kernels.features import NystroemMap
from kinlearn.kernels.functions import KERNELS, Kernel, make_kernel
from kinlearn.kernels.planes import DualPlanes, MappedPlanes, Scorer
from kinlearn.multitask._distributed import DistributedProblem
from kinlearn.multitask._dual import PlaneSolution
from kinlearn.multitask._kernel_cache import state_of
from kinlearn.multitask._learner import TaskClassifier, check_sharing
from kinlearn.multitask._losses import PlaneLoss
from kinlearn.multitask._problems import (
    INTERIOR,
    SOLVERS,
    KernelProblem,
    LinearProblem,
    SolverOptions,
    check_magnitude,
)
from kinlearn.multitask._ridge_solvers import fit_ridge
from kinlearn.multitask._rows import TrainingSet
from kinlearn.terms.planes import Planes

_COPY_BLOCK = 2**16  # values of support vectors copied at a time


class Plane(NamedTuple):
    """A plane of the two-class problem in which the class `positive` has positive scores.

    It lies near the positive class if `own` is 1, near the others if -1, and between them if 0.
    `key` is the class under which a dict holds its parameters.
    """

    positive: int
    own: int
    key: int


@dataclass(eq=False, repr=False)
class MultiTaskSVM(TaskClassifier):
    task_column: str | int | None = None
    _: KW_ONLY
    C: Any = 1.0
    sharing: Any = 0.5
    kernel: str = "linear"
    gamma: Any = "scale"
    degree: int = 3
    coef0: float = 1.0
    n_features: int | None = None
    solver: str = "auto"
    tol: float = 1e-6
    max_iter: int | None = None
    cache_size: float = 1000
    class_weight: Any = None
    n_jobs: int | None = None
    random_state: Any = None

    _sides: ClassVar[tuple[int, ...]] = (-1, 1)

    @documented()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a model for each task, and the shared one."""
        options = SolverOptions(
            check_choice("solver", self.solver, SOLVERS),
            check_number("tol", self.tol, 0, above=True),
            None if self.max_iter is None else check_count("max_iter", self.max_iter),
            check_number("cache_size", self.cache_size, 0, above=True),
            Workers(self.n_jobs),
        )
        if is_partitioned(X):
            self._check_distributable(X)
        data = self._labelled_set(X, y, sample_weight)
        self._refuse_offset(data)
        with options.workers, blas_threads(options.workers.count):
            self._fit(data, options)
        if self.dual_gap_ > options.tol:
            warn_unconverged(
                f"The {self.solver_} solver stopped at a duality gap of {self.dual_gap_:.1e}, above "
                f"{options.tol:g}, so the model may fall short of the best. Look for wild values, or "
                "try another model. In Python, scale the features, lower C or raise max_iter.",
                stacklevel=2,
            )
        return self

    def _check_distributable(self, X: Any) -> None:
        if isinstance(X, PartitionedArray) and not X.batches.on_dask:
            raise ValueError(
                "An SVM keeps a multiplier for every row, so it cannot stream a "
                "file: hold the rows in memory (--in-memory) or on Dask (--workers), or use a ridge."
            )
        if check_choice("kernel", self.kernel, KERNELS) != "linear" and self.n_features is None:
            raise ValueError(
                "An exact kernel compares every pair of rows, so it cannot work on Dask "
                "collections: leave out --workers and --scheduler, or in Python set n_features."
            )
        if self.solver not in ("auto", INTERIOR):
            raise ValueError(f"solver={self.solver!r} cannot work on Dask: use {INTERIOR!r}.")

    def _fit(self, data: TrainingSet, options: SolverOptions) -> None:
        kernel = make_kernel(
            self.kernel, self.gamma, self.degree, self.coef0, data.features, data.weights
        )
        if data.batches is None:
            check_magnitude(kernel, data, options.workers)
        else:
            data = data._replace(batches=data.map_batches(partial(check_magnitude, kernel)))
        self.kernel_ = kernel._asdict()
        sharings = self._sharings(data)
        self.feature_map_ = None if kernel.name == "linear" else self._feature_map(kernel, data)
        mapped = data
        if self.feature_map_ is not None:
            mapped = data.changed(partial(_mapped, self.feature_map_))
        if self._is_explicit():
            width = mapped.features.shape[1]
            require_memory(
                2.0 * (data.n_tasks + 1) * len(sharings) * (width + 1),
                f"A plane for each of {data.n_tasks:,} tasks and {width:,} features",
                "use fewer features",
            )
        solutions, solvers = zip(*self._solve(mapped, sharings, options), strict=True)
        self._keep(data, solutions, sharings, options.workers)
        self.solver_ = solvers[-1] if len(set(solvers)) == 1 else INTERIOR

    def _feature_map(self, kernel: Kernel, data: TrainingSet) -> NystroemMap | None:
        """The map to explicit features, or None where the kernel is used exactly."""
        return None if self.n_features is None else self._landmarks(kernel, data).whitened()

    def _landmarks(self, kernel: Kernel, data: TrainingSet) -> NystroemMap:
        rows, count = data.features, self.n_features
        count = len(data.y) if count is None else check_count("n_features", count)
        if data.batches is not None:
            like = np.empty((0, rows.shape[1]))
            rows = PartitionedArray(data.batches.map(partial(_features_or, like)), like)
        return NystroemMap.sample(kernel, rows, count, check_random_state(self.random_state))

    def _is_explicit(self) -> bool:
        """Whether the model is a plane per task, on the features or on their map."""
        return self.kernel_["name"] == "linear" or self.feature_map_ is not None

    def _planes(self) -> list[Plane]:
        binary = len(self.classes_) == 2
        return [
            Plane(positive, own, 0 if binary and own < 0 else positive)
            for positive in self._positive_classes()
            for own in self._sides
        ]

    def _per_plane(self, name: str, value: Any) -> list[Any]:
        values = per_class(name, value, self.classes_)
        return [values[plane.key] for plane in self._planes()]

    def _numbers(self, name: str, value: Any, *, above: bool) -> list[float]:
        return [check_number(name, each, 0, above=above) for each in self._per_plane(name, value)]

    def _sharings(self, data: TrainingSet) -> np.ndarray:
        """A row per plane: the sharing of each feature and the intercept, or one for a kernel."""
        values = self._per_plane("sharing", self.sharing)
        if self.kernel != "linear":
            if any(is_auto(value) or np.ndim(value) for value in values):
                raise ValueError("A sharing per feature, or 'auto', needs the linear kernel.")
            return np.array([check_sharing(value, 0) for value in values])
        if any(map(is_auto, values)):
            learned = fit_ridge(data, self._signs(data)).sharing
            values = [learned if is_auto(value) else value for value in values]
        return np.array([check_sharing(value, data.features.shape[1]) for value in values])

    def _losses(self) -> list[PlaneLoss]:
        """Each plane's loss."""
        raise NotImplementedError

    def _solve(
        self, data: TrainingSet, sharings: np.ndarray, options: SolverOptions
    ) -> Iterator[tuple[PlaneSolution, str]]:
        """Each plane's solution and its solver."""
        losses, d = self._losses(), data.features.shape[1] + 1
        if data.batches is not None:
            distributed = DistributedProblem(data.batches, data.n_tasks, options)
            for loss, sharing in zip(losses, sharings, strict=True):
                yield distributed.solve(loss, np.resize(sharing, d)), INTERIOR
            return
        if self._is_explicit():
            for index, (loss, sharing) in enumerate(zip(losses, sharings, strict=True)):
                if index == 0 or (sharing != sharings[index - 1]).any():
                    linear = LinearProblem(data, np.resize(sharing, d), options)
                yield linear.solve(loss), linear.solver
            return
        kernel, state = Kernel(**self.kernel_), state_of(data.features)
        for index, (loss, (sharing,)) in enumerate(zip(losses, sharings, strict=True)):
            if index == 0 or sharing != sharings[index - 1, 0]:
                problem = KernelProblem(data, sharing, options, kernel, state)
            yield problem.solve(loss, index), problem.solver

    def _keep(
        self,
        data: TrainingSet,
        solutions: tuple[PlaneSolution, ...],
        sharings: np.ndarray,
        workers: Workers,
    ) -> None:
        axes, multipliers = self._plane_axes(), [solution.multipliers for solution in solutions]
        support = np.flatnonzero(np.logical_or.reduce([each != 0 for each in multipliers]))
        self.support_ = support if data.rows is None else data.rows[support]
        self.support_vectors_ = _rows_at(data.features, support, workers)
        self.support_tasks_ = data.tasks[support]
        self.dual_coef_ = np.reshape([each[support] for each in multipliers], (*axes, len(support)))
        self.n_withheld_ = 0  # support vectors that a model file has left out
        self.sharing_ = sharings.reshape(*axes, -1)
        self.objective_ = np.array([solution.objective for solution in solutions]).reshape(axes)
        self.dual_gap_ = max(solution.gap for solution in solutions)
        self.n_iter_ = max(solution.n_iter for solution in solutions)
        if not self._is_explicit():  # the support vectors are the whole model
            self.planes_ = np.empty((data.n_tasks + 1, len(solutions), 0))
        elif len(solutions) == 1:
            self.planes_ = solutions[0].weights[:, None]
        else:
            self.planes_ = np.stack([solution.weights for solution in solutions], axis=1)

    def _plane_axes(self) -> tuple[int, ...]:
        return super()._plane_axes() + ((2,) if len(self._sides) == 2 else ())

    def _scorer(self) -> Scorer:
        planes = Planes(self.planes_, paired=len(self._sides) == 2)
        if self._is_explicit():
            return planes if self.feature_map_ is None else MappedPlanes(self.feature_map_, planes)
        sharing = self.sharing_.ravel()
        multipliers = self.dual_coef_.reshape(len(sharing), len(self.support_)).T
        support = self.support_vectors_, self.support_tasks_, multipliers
        return DualPlanes(Kernel(**self.kernel_), *support, sharing, planes.paired)

    def _summary(self) -> dict[str, Any]:
        given = vars(self) | ({"gamma": None} if self.kernel == "linear" else {})
        shown = ("kernel", "C", "sharing", "epsilon", "gamma", "n_features")
        return {
            "settings": {name: given[name] for name in shown if given.get(name) is not None},
            "solver": self.solver_,
            "dual_gap": self.dual_gap_,
            "n_support_vectors": len(self.support_) + self.n_withheld_,
        }

    def _without_rows(self) -> Self:
        """A copy for a model file. It drops the support vectors unless an exact kernel needs them."""
        if not self._is_explicit():
            return self
        saved = copy(self)
        saved.n_withheld_ += len(self.support_)
        saved.support_, saved.support_tasks_ = self.support_[:0], self.support_tasks_[:0]
        saved.support_vectors_ = np.empty((0, self.support_vectors_.shape[1]))
        saved.dual_coef_ = self.dual_coef_[..., :0]
        return saved


def _features_or(like: np.ndarray, batch: TrainingSet | None) -> Any:
    return like if batch is None else batch.features


def _mapped(feature_map: NystroemMap, data: TrainingSet) -> TrainingSet:
    n, width = len(data.y), feature_map.size
    require_memory(
        3.0 * n * width,
        f"A kernel of {n:,} rows by {width:,} features",
        "use fewer random features",
    )
    return data._replace(features=feature_map.values(data.features))


def _rows_at(features: Any, positions: np.ndarray, workers: Workers) -> Any:
    """features[positions], in threads."""
    if sparse.issparse(features):
        return features[positions]
    rows = np.empty((len(positions), features.shape[1]))
    step = max(_COPY_BLOCK // features.shape[1], 1)

    def copy(share: slice) -> None:
        out, places = rows[share], positions[share]
        for start in range(0, len(out), step):
            out[start : start + step] = features[places[start : start + step]]

    workers.map_rows(copy, *rows.shape)
    return rows
