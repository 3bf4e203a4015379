"""A training set as the solvers see it, and the choice among them.

A problem holds the rows and their sharing. It solves any number of planes, each given by its loss,
and builds what they have in common once. Multipliers come back in the rows' own order.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kinlearn._base.memory import fits_in_memory, require_memory
from kinlearn._base.threads import Workers, blas_threads
from kinlearn._base.validation import dense, row_norms
from kinlearn.kernels.functions import Kernel
from kinlearn.multitask import _coordinate
from kinlearn.multitask._admm import solve_admm
from kinlearn.multitask._arrow import ArrowDesign
from kinlearn.multitask._dual import PlaneSolution, RowLosses, SolverDesign
from kinlearn.multitask._gram import GramDesign
from kinlearn.multitask._interior import RowsInMemory, solve_interior_point
from kinlearn.multitask._kernel_cache import KernelCache, KernelState, exact_kernel_fits
from kinlearn.multitask._kernel_descent import TaskKernel, solve_kernel
from kinlearn.multitask._losses import PlaneLoss
from kinlearn.multitask._rows import TrainingSet
from kinlearn.terms.planes import sort_by_task

INTERIOR, COORDINATE, ADMM = "interior-point", "coordinate-descent", "admm"
SOLVERS = ("auto", INTERIOR, COORDINATE, ADMM)

# Rough costs in nanoseconds; only their ratios matter. benchmarks/solver_choice.py checks them.
_ARROW_PRODUCT, _ARROW_SCALAR, _BLAS_PRODUCT = 0.07, 0.25, 0.035
_SPARSE_VALUE, _DENSE_VALUE, _CACHED_VALUE, _ROW_VISIT = 2.0, 0.5, 0.4, 30.0
_PASS_OVERHEAD = 20_000.0
_NEWTON_SYSTEMS = 16
_WIDEST_RETRY = 1000
# Below these many features, or rows of M, BLAS's threads cost more than they save.
_WIDE_FOR_BLAS, _TALL_FOR_BLAS = 100, 1000
# Coordinate descent is tried first when the interior point method would cost this many passes.
# It needs far fewer where there are more coefficients than rows, as with a kernel.
_WORTH_TRYING, _WORTH_TRYING_WIDE = 300, 30
# Past this, a score's rounding error is no longer small beside the margin of 1.
_LARGEST_KERNEL_VALUE = 1e13


class SolverOptions(NamedTuple):
    solver: str
    tol: float
    max_iter: int | None
    cache_size: float  # megabytes
    workers: Workers


class SVMProblem(ABC):
    """`solver` is the one in use: under "auto" it changes when coordinate descent proves slow."""

    def __init__(self, data: TrainingSet, options: SolverOptions) -> None:
        self.features, self.tasks, self.n_tasks = data.features, data.tasks, data.n_tasks
        self._data, self.options, self.n = data, options, len(data.tasks)
        self.order, self.starts = sort_by_task(self.tasks, self.n_tasks)
        self.solver = options.solver
        self._max_passes = float(options.max_iter or _coordinate.MAX_PASSES)
        self._fallback_cost = np.inf
        if self.solver == "auto":
            passes = self._newton_cost() / (self._pass_cost() + _PASS_OVERHEAD)
            affordable = fits_in_memory(self._newton_floats())
            worth_trying = _WORTH_TRYING_WIDE if self._is_wide() else _WORTH_TRYING
            self.solver = INTERIOR if affordable and passes < worth_trying else COORDINATE
            if affordable and self.solver == COORDINATE:
                # Its speed depends on C and the data, not only on their shape. Giving up after
                # the other method's cost bounds the loss at a factor of two.
                self._max_passes, self._fallback_cost = min(self._max_passes, passes), passes

    def solve(self, loss: PlaneLoss) -> PlaneSolution:
        tol, max_iter = self.options.tol, self.options.max_iter

        def loss_of(rows: np.ndarray) -> RowLosses:
            return loss(self._data.y[rows], self._data.weights[rows])

        if self.solver == COORDINATE:
            with blas_threads(1 if self.features.shape[1] < _WIDE_FOR_BLAS else None):
                solution = self._descend(loss)
            if solution.gap <= tol or self._fallback_cost == np.inf:
                return solution
            self.solver = INTERIOR
        design = self._design
        with blas_threads(None if design.by_rows and self.n > _TALL_FOR_BLAS else 1):
            if self.solver == ADMM:
                solution = self._unsorted(solve_admm(design, loss_of(self.order), tol, max_iter))
            else:
                rows = RowsInMemory(design, self.order, loss_of)
                solution = solve_interior_point(rows, tol, max_iter)
            return self._finish(design, solution)

    def _unsorted(self, solution: PlaneSolution) -> PlaneSolution:
        multipliers = np.empty(self.n)
        multipliers[self.order] = solution.multipliers
        return solution._replace(multipliers=multipliers)

    @cached_property
    def _design(self) -> SolverDesign:
        require_memory(
            self._newton_floats(),
            f"The {self.solver} solver, on {self.n:,} rows of {self.features.shape[1]:,} features,",
            f"use fewer of either, or in Python solver={COORDINATE!r}",
        )
        return self._make_design()

    def _gram_cost(self) -> float:
        n, width = float(self.n), self.features.shape[1]
        return _BLAS_PRODUCT * n * n * width + _NEWTON_SYSTEMS * n * n * (_BLAS_PRODUCT * n / 6 + 3)

    @cached_property
    def _sorted(self) -> Any:
        return self.features[self.order]

    @abstractmethod
    def _newton_cost(self) -> float: ...
    @abstractmethod
    def _newton_floats(self) -> float: ...
    @abstractmethod
    def _pass_cost(self) -> float: ...
    @abstractmethod
    def _make_design(self) -> SolverDesign: ...
    @abstractmethod
    def _descend(self, loss: PlaneLoss) -> PlaneSolution: ...

    def _is_wide(self) -> bool:
        return True

    def _finish(self, design: SolverDesign, solution: PlaneSolution) -> PlaneSolution:
        return solution


class LinearProblem(SVMProblem):
    """Rows z = (features, constant). A solution's weights are each task's plane, then u."""

    def __init__(
        self, data: TrainingSet, sharing: np.ndarray, options: SolverOptions, constant: float = 1.0
    ) -> None:
        self.sharing, self.constant = sharing, constant
        super().__init__(data, options)

    def solve(self, loss: PlaneLoss) -> PlaneSolution:
        solution = super().solve(loss)
        if solution.gap <= self.options.tol or self.solver != INTERIOR or self.options.max_iter:
            return solution
        # Products between rows lose their digits when features are large and unscaled.
        by_rows = not isinstance(self._design, ArrowDesign) or self._design.has_short
        d = len(self.sharing)
        if not (
            by_rows and d <= _WIDEST_RETRY and fits_in_memory(d * (4.0 * self.n_tasks * d + self.n))
        ):
            return solution
        self._design = self._arrow(by_features=True)
        return min(solution, super().solve(loss), key=lambda attempt: attempt.gap)

    def _is_wide(self) -> bool:
        return self.features.shape[1] * self.n_tasks >= self.n

    def _arrow_cost(self) -> float:
        d, sizes = float(len(self.sharing)), np.diff(self.starts).astype(float)
        k = np.minimum(sizes, d)
        products = _ARROW_PRODUCT * (sizes * k * d / 2).sum() + 2.0 * self.n * d
        products += _BLAS_PRODUCT * k.sum() * d * d
        scalars = _ARROW_SCALAR * ((k * k * d / 2 + k**3 / 6).sum() + d**3 / 6)
        return _NEWTON_SYSTEMS * float(products + scalars)

    def _newton_cost(self) -> float:
        return min(self._arrow_cost(), self._gram_cost())

    def _newton_floats(self) -> float:
        d = len(self.sharing)
        if self._gram_cost() < self._arrow_cost():
            return 3.0 * self.n**2
        lines = np.minimum(np.diff(self.starts), d).sum()
        return float(self.n * (d + 20) + 3 * d * (lines + 2 * d + 2 * self.n_tasks))

    def _pass_cost(self) -> float:
        per_value = _SPARSE_VALUE if sparse.issparse(self.features) else _DENSE_VALUE
        return per_value * self.features.size + _ROW_VISIT * self.n

    def _make_design(self) -> SolverDesign:
        if self._gram_cost() < self._arrow_cost():
            matrix = self._weighted_products(self._sorted, self.sharing)
            for start, stop in pairwise(self.starts):
                rows = self._sorted[start:stop]
                matrix[start:stop, start:stop] += self._weighted_products(rows, 1 - self.sharing)
            return GramDesign(matrix)
        return self._arrow(by_features=False)

    def _arrow(self, by_features: bool) -> ArrowDesign:
        rows = (self.features, self.order, self.starts, self.constant)
        return ArrowDesign(*rows, self.sharing, self.options.workers, by_features)

    def _weighted_products(self, rows: Any, weights: np.ndarray) -> np.ndarray:
        scaled = rows @ sparse.diags_array(np.sqrt(weights[:-1]))
        products = np.ascontiguousarray(dense(scaled @ scaled.T))
        products += weights[-1] * self.constant**2
        return products

    def _finish(self, design: SolverDesign, solution: PlaneSolution) -> PlaneSolution:
        if isinstance(design, ArrowDesign):
            return solution._replace(weights=design.planes(solution.weights))
        shape = (self.n_tasks, self.n)
        by_task = sparse.csr_array((solution.weights, self.order, self.starts), shape=shape)
        planes = np.zeros((self.n_tasks + 1, len(self.sharing)))
        planes[:-1, :-1] = dense(by_task @ self.features)
        planes[:-1, -1] = self.constant * by_task.sum(axis=1)
        shared = planes.sum(axis=0) * self.sharing
        planes *= 1 - self.sharing
        return solution._replace(weights=planes + shared)

    @cached_property
    def _packed(self) -> tuple[Any, np.ndarray]:
        """The rows as given, since sorting them would be a copy, and their squared norms."""
        return _coordinate.pack_rows(self.features), row_norms(self.features, squared=True)

    def _descend(self, loss: PlaneLoss) -> PlaneSolution:
        rows, norms = self._packed
        model = (rows, self.tasks, self.n_tasks, self.constant, self.sharing, norms)
        unsorted = loss(self._data.y, self._data.weights)
        return _coordinate.solve_linear(
            *model, unsorted, self.options.tol, self._max_passes, self._fallback_cost
        )


class KernelProblem(SVMProblem):
    """M = (K + 1)∘(s + (1 − s)[same task]). A solution's multipliers are the whole model.

    `state` has what other planes and earlier fits have computed for these rows.
    """

    def __init__(
        self,
        data: TrainingSet,
        sharing: float,
        options: SolverOptions,
        kernel: Kernel,
        state: KernelState,
    ) -> None:
        n = len(data.tasks)
        if options.solver != COORDINATE and not exact_kernel_fits(n):
            require_memory(
                float(n) ** 2,
                f"An exact kernel on {n:,} rows",
                "use --landmarks or a linear kernel. In Python, n_features approximates it, and "
                f"solver={COORDINATE!r} recomputes what does not fit in cache_size",
            )
        self.sharing = 1.0 if data.n_tasks == 1 else float(sharing)
        self.kernel, self._state = kernel, state
        super().__init__(data, options)

    def solve(self, loss: PlaneLoss, plane: int = 0) -> PlaneSolution:
        self._start = self._state.multipliers.get(plane)
        solution = super().solve(loss)
        self._state.multipliers[plane] = solution.multipliers
        return solution

    def _newton_cost(self) -> float:
        return self._gram_cost()

    def _newton_floats(self) -> float:
        return 3.0 * self.n**2

    def _pass_cost(self) -> float:
        return _CACHED_VALUE * self.n**2

    def _make_design(self) -> SolverDesign:
        self._state.cache = None  # the factorisation needs its memory
        values, tasks = self.kernel.matrix(self._sorted, self._sorted), self.tasks[self.order]
        values += 1.0
        apart = tasks[:, None] != tasks
        return GramDesign(np.multiply(values, self.sharing, out=values, where=apart))

    def _descend(self, loss: PlaneLoss) -> PlaneSolution:
        state, order = self._state, self.order
        state.cache = state.cache or KernelCache(self._sorted, self.kernel, self.options.cache_size)
        state.cache.use(self.kernel)
        solution = solve_kernel(
            TaskKernel(
                state.cache, self.tasks[order], self.starts, self.sharing, self.options.workers
            ),
            loss(self._data.y[order], self._data.weights[order]),
            None if self._start is None else self._start[order],
            self.options.tol,
            self._max_passes,
            self._fallback_cost,
        )
        return self._unsorted(solution)


def check_magnitude(
    kernel: Kernel, data: TrainingSet, workers: Workers | None = None
) -> TrainingSet:
    """Refuse features so large that no solver could tell a margin from a rounding error."""
    features = data.features
    if workers is None or sparse.issparse(features):  # whose slices would be copies
        largest = kernel.diagonal(features).max()
    else:
        largest = np.max(
            workers.map_rows(lambda rows: kernel.diagonal(features[rows]).max(), *features.shape)
        )
    # The arrow solve carries the weights themselves, so a linear model copes with far more.
    if not largest < (1e40 if kernel.name == "linear" else _LARGEST_KERNEL_VALUE):
        raise ValueError(
            f"The {kernel.name} kernel reaches {largest:.1e} on these rows, which is too large to "
            "solve accurately: scale the features."
        )
    return data
