"""The interior point method's rows on Dask's workers, where they stay.

A pass is one round trip. Each partition is sent the planes of the tasks that it has, and answers
with their sums and blocks, which a tree adds up. A pass makes new hinges from the old, so Dask can
replay the passes of a partition whose worker is lost. Only the latest hinges are held.
"""

from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from kinlearn._base.batches import Batches
from kinlearn._base.memory import require_memory
from kinlearn.glm.planes import sort_by_task
from kinlearn.multitask._arrow import Arrow, Piece, added, feature_major
from kinlearn.multitask._dual import Found, Solution, Terms
from kinlearn.multitask._hinges import Hinges
from kinlearn.multitask._interior import solve_interior_point
from kinlearn.multitask._losses import PlaneLoss
from kinlearn.multitask._problems import Options
from kinlearn.multitask._rows import TrainingSet


class _InPlace:
    """A function that runs where its inputs are.

    Dask's scheduler lets idle workers steal tasks, inputs and all, except under a few names of its
    own. Tying a task to a worker would stop that too, but also its recovery if the worker is lost.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self.__name__ = function, "split-shuffle"

    def __call__(self, *inputs: Any) -> Any:
        return self._function(*inputs)


def map_each(
    functions: Iterable[Callable[..., Any]], parts: Batches[Any], *others: Batches[Any]
) -> Batches[Any]:
    """A function for each part. As an input, what differs among them could draw the part to it."""
    mapped = (
        parts.select([k]).map(_InPlace(function), *(other.select([k]) for other in others))
        for k, function in enumerate(functions)
    )
    return Batches([each.calls[0] for each in mapped], parts.on_dask)


def held(parts: Batches[Any]) -> tuple[Batches[Any], list[np.ndarray]]:
    """The parts that are not None, kept on the workers, and the distinct `tasks` of each."""
    parts = parts.persist()
    tasks = parts.map(_InPlace(_distinct_tasks)).collect()
    places = [k for k, each in enumerate(tasks) if each is not None]
    return parts.select(places), [tasks[k] for k in places]


def _distinct_tasks(part: Any) -> np.ndarray | None:
    return None if part is None else np.unique(part.tasks)


class _Partition(Piece):
    """A piece with its labels and weights. Any task may go on elsewhere, so all have d × d blocks."""

    def __init__(self, constant: float, part: TrainingSet) -> None:
        order, starts = sort_by_task(part.tasks, part.n_tasks)
        tasks, d = np.flatnonzero(np.diff(starts)), part.features.shape[1] + 1
        require_memory(
            float(len(order) * (d + 24) + len(tasks) * d * d),
            f"A partition of {len(order):,} rows and {d - 1:,} features",
            "use more workers or smaller partitions",
        )
        columns = feature_major(part.features, order, constant, np.empty(d * len(order)))
        starts = np.append(starts[tasks], len(order))
        super().__init__(columns, tasks, starts, d * np.arange(len(starts)))
        self.labels, self.weights = part.y[order], part.weights[order]

    def __sizeof__(self) -> int:  # Dask decides by this what to move and what to spill
        return self.columns.nbytes + self.labels.nbytes + self.weights.nbytes


class _Report(NamedTuple):
    """Of a pass over some partitions. `tables` have a line for each of `tasks`: sums, then blocks."""

    totals: np.ndarray
    rate: float
    tasks: np.ndarray
    tables: list[np.ndarray]

    def merge(self, other: "_Report") -> "_Report":
        tasks = np.union1d(self.tasks, other.tasks)
        places = [np.searchsorted(tasks, each.tasks) for each in (self, other)]
        pairs = zip(self.tables, other.tables, strict=True)
        tables = [added(pair, places, len(tasks)) for pair in pairs]
        return _Report(self.totals + other.totals, max(self.rate, other.rate), tasks, tables)


class _Visited:
    def __init__(self, hinges: Hinges, report: _Report) -> None:
        self.hinges, self.report = hinges, report

    def __sizeof__(self) -> int:
        return self.hinges.__sizeof__() + sum(table.nbytes for table in self.report.tables)


def _visit(
    loss: PlaneLoss,
    visit: Callable[..., Terms],
    factor: bool,
    planes: np.ndarray | None,
    part: _Partition,
    before: _Visited | None = None,
) -> _Visited:
    hinges = Hinges(loss(part.labels, part.weights)) if before is None else before.hinges.fork()
    terms = visit(hinges) if planes is None else visit(hinges, part.scores(planes))
    tables = [part.sums(pull) for pull in terms.pulls]
    if factor:
        tables.append(part.blocks(terms.curvature))
    tasks = part.tasks if tables else np.empty(0, int)
    return _Visited(hinges, _Report(np.array(terms.totals), terms.rate, tasks, tables))


class _RowsOnWorkers:
    def __init__(self, problem: "DistributedProblem", design: Arrow, loss: PlaneLoss) -> None:
        self._problem, self.design, self._loss = problem, design, loss
        self._latest: list[Batches[_Visited]] = []

    def sweep(
        self, visit: Callable[..., Terms], weights: np.ndarray | None = None, factor: bool = False
    ) -> Found:
        problem, design, n_tasks = self._problem, self.design, self._problem.n_tasks
        planes = None if weights is None else design.planes(weights)
        # Partitions that have every task share one array, which the scheduler then holds once.
        sent = (planes if planes is None or len(t) == n_tasks else planes[t] for t in problem.tasks)
        visits = (partial(_visit, self._loss, visit, factor, each) for each in sent)
        self._latest = [map_each(visits, problem.batches, *self._latest).persist()]
        report = self._latest[0].map(_InPlace(attrgetter("report"))).reduce(_Report.merge)
        tables = [added([table], [report.tasks], n_tasks) for table in report.tables]
        found = Found(report.totals.tolist(), report.rate, [])
        if factor:
            found = found._replace(solve=design.eliminate(tables.pop(), design.new_factors()))
        return found._replace(pulls=[design.combined(table) for table in tables])

    def multipliers(self) -> np.ndarray:
        return np.empty(0)


class DistributedProblem:
    """As `LinearProblem`, for `parts` that are each a `TrainingSet` or None."""

    def __init__(
        self, parts: Batches[Any], n_tasks: int, options: Options, constant: float = 1.0
    ) -> None:
        self.n_tasks, self._options = n_tasks, options
        self.batches, self.tasks = held(parts.map(_InPlace(partial(_prepared, constant))))

    def solve(self, loss: PlaneLoss, sharing: np.ndarray) -> Solution:
        options, d = self._options, len(sharing)
        require_memory(
            4.0 * self.n_tasks * d * d,
            f"A block for each of {self.n_tasks:,} tasks and {d - 1:,} features",
            "use fewer features",
        )
        design = Arrow(np.full(self.n_tasks, d), sharing, options.workers)
        rows = _RowsOnWorkers(self, design, loss)
        solution = solve_interior_point(rows, options.tol, options.max_iter)
        return solution._replace(weights=design.planes(solution.weights))


def _prepared(constant: float, part: TrainingSet | None) -> _Partition | None:
    return None if part is None else _Partition(constant, part)
