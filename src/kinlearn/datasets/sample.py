"""Rows of a dataset that are in memory, as tuning and comparisons need them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from kinlearn._base.batches import Batches
from kinlearn._base.partitioned import PartitionedArray
from kinlearn.families.family import Family
from kinlearn.tables.groupings import TableGrouping
from kinlearn.tables.text import Levels
from kinlearn.tables.variables import Variable
from kinlearn.terms.design import Design
from kinlearn.terms.encoding import Encoding
from kinlearn.terms.terms import Terms

_LEAST_MEAN = 1e-3


@dataclass(frozen=True)
class TableDesign(Design):
    """`terms` says which columns are fixed and which shrunk, and has their names.

    `categories` has the (start, stop) of each category's indicators, and whether its levels are in
    order. `time` is what a split in time goes by. The last `n_automatic` groupings are automatic.
    """

    terms: Terms = field(default_factory=Terms)
    categories: tuple[tuple[int, int, bool], ...] = ()
    time: np.ndarray | None = None
    n_automatic: int = 0
    tree_signs: dict[int, int] = field(default_factory=dict)  # as the encoding has them

    @property
    def category_blocks(self) -> list[tuple[int, ...]]:
        """The shrunk blocks that are one category's indicators."""
        spans = {tuple(range(start, stop)) for start, stop, _ in self.categories}
        return [block for block in self.terms.shrunk if block in spans]

    def take(self, rows: Any) -> "TableDesign":
        time = None if self.time is None else self.time[rows]
        return replace(self, **vars(super().take(rows)), time=time)


class RowSource(Protocol):
    """A `Sample`, or a `Dataset`: rows that can be encoded in more than one way."""

    def design(self, encoding: Encoding) -> Any: ...

    def sample_of(self, n_rows: int) -> "Sample": ...


@dataclass(frozen=True)
class Sample:
    """`y` holds numbers, or positions in `classes`. `family` is the one that judges predictions.

    `groups` has each grouping's levels by its name. With no task, the first has one level under
    None. The last `n_automatic` are automatic, and there a row with a rare value has the code -1.
    """

    target: str
    y: np.ndarray
    classes: list[str] | None
    family: Family
    groups: dict[str | None, Levels]
    weights: np.ndarray
    offset: np.ndarray | None
    time: np.ndarray | None
    variables: list[Variable]
    kept: Sequence[str] = ()  # columns that the user has asked to learn from
    n_automatic: int = 0

    @property
    def n_classes(self) -> int:
        return len(self.classes or ())

    @property
    def task(self) -> str | None:
        """The name of the first grouping, which splits and per-task results use."""
        return next(iter(self.groups))

    @property
    def tasks(self) -> Levels:
        return self.groups[self.task]

    def take(self, rows: np.ndarray | slice) -> "Sample":
        return replace(
            self,
            y=self.y[rows],
            groups={
                name: each._replace(codes=each.codes[rows]) for name, each in self.groups.items()
            },
            weights=self.weights[rows],
            offset=None if self.offset is None else self.offset[rows],
            time=None if self.time is None else self.time[rows],
            variables=[each.take(rows) for each in self.variables],
        )

    def sample_of(self, n_rows: int) -> "Sample":
        """The sample itself: rows that are already in memory are all used."""
        return self

    def design(self, encoding: Encoding, compact: bool = False) -> TableDesign:
        """With `compact`, the features may be sparse."""
        return TableDesign(
            encoding.encode(self.variables, len(self.y), compact),
            self.y,
            self.weights,
            tuple(levels.codes for levels in self.groups.values()),
            self.offset,
            encoding.terms({name or "": len(each.keys) for name, each in self.groups.items()}),
            encoding.indicator_blocks,
            self.time,
            self.n_automatic,
            encoding.tree_signs,
        )

    def in_batches(self, encoding: Encoding) -> PartitionedArray:
        """The design, encoded anew in each pass over it."""
        runs = encoding.batches(len(self.y))
        designs = Batches.of(runs).map(self.take).map(partial(Sample.design, encoding=encoding))
        like = self.take(slice(0)).design(encoding)
        return PartitionedArray(designs, like, [run.stop - run.start for run in runs])

    def errors(self, rows: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """Each row's error, weighted so that their mean is the weighted mean."""
        weights = self.weights[rows]
        if not (self.family.is_quadratic or self.classes):  # a mean of 0 would be infinitely wrong
            predictions = np.maximum(predictions, _LEAST_MEAN * self.y.mean())
        return self.family.error(self.y[rows], predictions) * weights / (weights.mean() or 1.0)

    def with_grouping(self, grouping: TableGrouping) -> "Sample":
        """With an automatic grouping in place of its category."""
        found: Any = next(each.values for each in self.variables if each.column == grouping.name)
        levels = Levels(grouping.codes(found), grouping.keys, grouping.names, [])
        return replace(
            self,
            groups=self.groups | {grouping.name: levels},
            variables=[each for each in self.variables if each.column != grouping.name],
            n_automatic=self.n_automatic + 1,
        )

    def with_own_tasks(self) -> "Sample":
        """The sample without the tasks that have no rows in it, which would waste a baseline's memory."""
        if np.bincount(self.tasks.codes, minlength=len(self.tasks.keys)).all():
            return self
        present, codes = np.unique(self.tasks.codes, return_inverse=True)
        keys, names = ([values[k] for k in present] for values in self.tasks[1:3])
        return replace(self, groups=self.groups | {self.task: Levels(codes, keys, names, [])})


def batches_of(design: Any) -> Batches[Any]:
    return design.batches if isinstance(design, PartitionedArray) else Batches.of([design])


def mapped(function: Callable[[Any], Any], design: Any) -> Any:
    """Of a design that may come in batches."""
    if isinstance(design, PartitionedArray):
        return design.map(function, function(design.like))
    return function(design)


def whole_tasks(sizes: np.ndarray, limit: int, rng: "np.random.Generator") -> np.ndarray:
    """Random tasks with about `limit` rows in all, but not too few tasks.

    Samples keep tasks whole if they can, since what sharing is worth depends on a task's size.
    """
    shuffled = rng.permutation(np.flatnonzero(sizes))
    return shuffled[: max(int(np.searchsorted(np.cumsum(sizes[shuffled]), limit)), 20)]
