"""The multi-task SVMs' learners. `_svm.py` states their problems."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from kinlearn._base.memory import require_memory
from kinlearn._base.validation import check_number
from kinlearn.kernels.features import NystroemMap
from kinlearn.kernels.functions import Kernel
from kinlearn.multitask._distributed import held
from kinlearn.multitask._dual import PlaneSolution
from kinlearn.multitask._losses import PlaneLoss, band_loss, hinge_loss
from kinlearn.multitask._problems import SolverOptions
from kinlearn.multitask._rows import TrainingSet, pseudo_rows
from kinlearn.multitask._svm_base import MultiTaskSVM
from kinlearn.multitask._twin import TwinCoordinates, solve_distributed_twin_plane, solve_twin_plane


@dataclass(eq=False, repr=False)
class OnePlaneSVM(MultiTaskSVM):
    _estimator_name = "MultiTaskSVC"

    _sides = (0,)

    def _per_plane(self, name: str, value: Any) -> list[Any]:
        if isinstance(value, Mapping) and len(self.classes_) == 2:
            raise ValueError(f"{name} cannot be a dict, as there is one plane; see class_weight.")
        return super()._per_plane(name, value)

    def _losses(self) -> list[PlaneLoss]:
        settings = zip(self._planes(), self._numbers("C", self.C, above=True), strict=True)
        return [partial(hinge_loss, plane.positive, C) for plane, C in settings]


@dataclass(eq=False, repr=False)
class NonparallelSVM(MultiTaskSVM):
    _estimator_name = "MultiTaskNPSVC"

    _: KW_ONLY
    C_own: Any = None
    epsilon: Any = 0.1

    def _losses(self) -> list[PlaneLoss]:
        Cs = self._numbers("C", self.C, above=True)
        own_Cs = Cs if self.C_own is None else self._numbers("C_own", self.C_own, above=False)
        epsilons = self._numbers("epsilon", self.epsilon, above=False)
        return [
            partial(band_loss, plane.positive, -plane.own, C, C_own, epsilon)
            for plane, C, C_own, epsilon in zip(self._planes(), Cs, own_Cs, epsilons, strict=True)
        ]


@dataclass(eq=False, repr=False)
class TwinSVM(MultiTaskSVM):
    _estimator_name = "MultiTaskTwinSVC"

    _: KW_ONLY
    delta: Any = 0.01
    task_rho: Any = None

    def _rhos(self, sharings: np.ndarray) -> dict[int, float]:
        if self.task_rho is None:
            return {}
        if not (isinstance(self.task_rho, Mapping) and np.all(sharings)):
            raise ValueError("task_rho must be a dict keyed by task, and needs a sharing above 0.")
        places = {task: place for place, task in enumerate(self.tasks_.tolist())}
        # Extra keys alone are fine, as a fold may lack a task.
        if self.task_rho and places.keys().isdisjoint(self.task_rho):
            raise ValueError(f"task_rho names none of the tasks, such as {next(iter(places))!r}.")
        rhos = {t: check_number("task_rho", rho, 0, above=True) for t, rho in self.task_rho.items()}
        return {places[task]: rho for task, rho in rhos.items() if task in places}

    def _solve(
        self, data: TrainingSet, sharings: np.ndarray, options: SolverOptions
    ) -> Iterator[tuple[PlaneSolution, str]]:
        Cs = self._numbers("C", self.C, above=True)
        deltas = self._numbers("delta", self.delta, above=True)
        rhos = self._rhos(sharings)
        if data.batches is None:
            data, used = _without_empty_columns(data)
            solve = partial(solve_twin_plane, data)
        else:
            batches, tasks = held(data.batches)
            if self.feature_map_ is not None:  # the old pseudo-rows lack the new features' moments
                data = pseudo_rows(batches, by_label=True)._replace(n_tasks=data.n_tasks)
            used = np.ones(data.features.shape[1] + 1, bool)
            solve = partial(solve_distributed_twin_plane, batches, tasks)
        for plane, C, delta, sharing in zip(self._planes(), Cs, deltas, sharings, strict=True):
            sharing = np.broadcast_to(sharing, used.shape)[used]
            twin = TwinCoordinates(data, plane.positive, plane.own > 0, sharing, delta, rhos)
            solution, solver = solve(twin, C, options)
            planes = np.zeros((data.n_tasks + 1, len(used)))
            planes[:, used] = solution.weights
            yield solution._replace(weights=planes), solver

    def _feature_map(self, kernel: Kernel, data: TrainingSet) -> NystroemMap:
        return self._landmarks(kernel, data)


def _without_empty_columns(data: TrainingSet) -> tuple[TrainingSet, np.ndarray]:
    """Rows that can be made dense, and which of the model's columns, the constant too, they hold."""
    features = data.features
    n, used = features.shape[0], np.ones(features.shape[1] + 1, bool)
    if sparse.issparse(features):
        used[:-1] = np.bincount(features.indices, minlength=features.shape[1]) > 0
        features = features[:, np.flatnonzero(used[:-1])]
    what = f"A twin SVM on {n:,} rows of {features.shape[1]:,} features"
    require_memory(8.0 * n * used.sum(), what, "use fewer of either, or another model")
    return data._replace(features=features), used
