"""A `Dataset` whose rows stay in their file: what is known of them all, and samples of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kinlearn._base.partitioned import PartitionedArray
from kinlearn.glm.design import Design
from kinlearn.scoring.table_model import TableModel
from kinlearn.tabular import dataset
from kinlearn.tabular.dataset import Dataset, read_tasks, read_time, task_positions
from kinlearn.tabular.doubts import warn_of_copies, warn_of_doubts
from kinlearn.tabular.large import Census, LargeTable, Selected
from kinlearn.tabular.new_rows import after_known, target_values
from kinlearn.tabular.recipe import Recipe
from kinlearn.tabular.table import Table
from kinlearn.tabular.tallies import LevelTally, Tally
from kinlearn.tabular.text import Levels
from kinlearn.tabular.variables import (
    ADVICE,
    Kinds,
    Variable,
    case_notes,
    infer_kind,
    infer_kinds,
    variables_of,
)


class Roles(NamedTuple):
    """All that a worker needs to read a piece. `kinds` are the features' columns."""

    target: str
    is_number: bool
    task: str | None
    time: str | None
    kinds: Kinds
    keep_case: bool

    def columns(self, preview: Table) -> Kinds:
        columns: Kinds = {self.task: "category"} if self.task else {}
        columns[self.target] = "number" if self.is_number else "category"
        if self.time and (time := preview.column(self.time)).name not in columns:
            columns[time.name] = "date" if infer_kind(preview, time) == "date" else "number"
        return columns | self.kinds

    def kept(self, table: Table) -> Table:
        rule = self.task, self.target, self.is_number, self.keep_case
        return dataset.complete_rows(table, *rule)[0]

    def select(self, table: Table) -> Selected:
        """The variables are the task, the target, and then the features."""
        rule = self.task, self.target, self.is_number, self.keep_case
        table, notices = dataset.complete_rows(table, *rule)
        if table.frame.is_empty():
            return table, [], notices
        read_time(table, self.time)
        values = dataset.read_target(table, *rule[1:])
        variables = [
            Variable("", "category", read_tasks(table, self.task, self.keep_case)),
            Variable(
                self.target, "category", values if isinstance(values, Levels) else _few(values)
            ),
        ]
        return table, variables + variables_of(table, self.kinds, self.keep_case), notices


def _few(values: np.ndarray) -> Levels:
    """Enough of the numbers to tell whether there are more than two different ones."""
    low, high = values.min(), values.max()
    keys = list(
        map(repr, np.unique([low, high, *values[(values > low) & (values < high)][:1]]).tolist())
    )
    return Levels(np.arange(len(keys)), keys, keys, [])


@dataclass(frozen=True)
class LargeDataset:
    """`tasks` has the keys and names of all tasks, and no rows."""

    roles: Roles
    census: Census
    classes: list[str] | None
    tasks: Levels
    task_rows: np.ndarray
    notes: list[str]

    @property
    def tallies(self) -> list[Tally]:
        return self.census.tallies[2:]

    def design(self, recipe: Recipe) -> PartitionedArray:
        like = Design.of(np.empty((0, max(len(recipe.centre), 1))), np.empty(0, int))
        of_table = partial(_design, recipe, self.roles, self.tasks.keys, self.classes)
        return self.census.spread(of_table, like)

    def uniform_sample(self) -> Dataset:
        """The census's own, which costs no further pass."""
        return self._dataset(self.census.sample)

    def whole_tasks(self, wanted: int, seed: int) -> Dataset:
        """About `wanted` rows, of tasks kept whole as far as that allows."""
        limit, rates = self.census.source.sample_size(wanted), np.zeros(len(self.task_rows))
        chosen = dataset.whole_tasks(self.task_rows, limit, np.random.default_rng(seed))
        rates[chosen] = limit / self.task_rows[chosen].sum()
        return self._draw(rates, seed)

    def even_sample(self, wanted: int, seed: int) -> Dataset:
        """About `wanted` rows: all those of the small tasks, and equal numbers of the others'."""
        sizes = np.sort(self.task_rows)
        totals = np.cumsum(sizes) + sizes * np.arange(len(sizes))[::-1]
        quota = np.interp(self.census.source.sample_size(wanted), [0, *totals], [0, *sizes])
        return self._draw(quota / np.maximum(self.task_rows, 1), seed)

    def _draw(self, rates: np.ndarray, seed: int) -> Dataset:
        if len(self.census.sample.frame) == self.census.n_rows:
            return self.uniform_sample()
        of_rows = partial(_by_task, rates, self.roles.task, self.tasks.keys, self.roles.keep_case)
        return self._dataset(self.census.draw(of_rows, seed))

    def _dataset(self, table: Table) -> Dataset:
        target, _, task, time, kinds, keep_case = self.roles
        if table.frame.is_empty():
            raise ValueError(f"{table.name} has too few complete rows to draw a sample from.")
        y = target_values(table, target, self.classes, keep_case)
        tasks = self.tasks._replace(codes=_task_codes(task, self.tasks.keys, keep_case, table))
        variables = variables_of(table, kinds, keep_case)
        return Dataset(
            target, task, y, self.classes, tasks, read_time(table, time), variables, self.notes
        )


def _task_codes(task: str | None, keys: list[str], keep_case: bool, table: Table) -> np.ndarray:
    found = read_tasks(table, task, keep_case)
    return task_positions(keys, found.keys)[found.codes]


def _by_task(
    values: np.ndarray, task: str | None, keys: list[str], keep_case: bool, table: Table
) -> np.ndarray:
    return values[_task_codes(task, keys, keep_case, table)]


def _design(
    recipe: Recipe, roles: Roles, keys: list[str], classes: list[str] | None, table: Table
) -> Design:
    tasks = _task_codes(roles.task, keys, roles.keep_case, table)
    y = target_values(table, roles.target, classes, roles.keep_case)
    return Design.of(recipe.features(table, roles.keep_case), tasks, y)


def _census(
    source: LargeTable, roles: Roles, advice: dict[str, str], seed: int
) -> tuple[Census, LevelTally, LevelTally]:
    tables = source.typed(roles.columns(source.preview), advice)
    census = Census.take(source, tables, roles.select, seed)
    if not census.n_rows:
        dataset.require_rows(source.name, 0, census.notices)
    tasks, target = census.tallies[:2]
    assert isinstance(tasks, LevelTally) and isinstance(target, LevelTally)
    dataset.check_task_count(source.name, roles.task, tasks.overflowed)
    if census.notices:
        census = replace(census, tables=tables.map(roles.kept))
    return census, tasks, target


def read_large_dataset(
    source: LargeTable,
    target: str,
    task: str | None,
    time: str | None,
    drop: Sequence[str],
    categorical: Sequence[str],
    target_type: str | None,
    keep_case: bool,
    seed: int,
) -> LargeDataset:
    """As `read_dataset`. The preview gives the columns' kinds, and the census checks them."""
    preview = source.preview
    target, task, names = dataset.assign_roles(preview, target, task, drop)
    is_number = dataset.has_numeric_target(preview, target, target_type)
    roles = Roles(
        target, is_number, task, time, infer_kinds(preview, names, categorical), keep_case
    )
    advice = dict.fromkeys(names, ADVICE) | {target: dataset.target_advice(target_type)}
    census, tasks, labels = _census(source, roles, advice, seed)
    mistaken = census.mistaken(
        [*names, target], [*categorical, *[target] * bool(target_type or is_number)]
    )
    is_number = mistaken.pop(target, None) == "number" or is_number
    if mistaken or is_number != roles.is_number:
        roles = roles._replace(is_number=is_number, kinds=roles.kinds | mistaken)
        census, tasks, labels = _census(source, roles, advice, seed)
    dataset.require_rows(source.name, census.n_rows, census.notices)
    if is_number:
        distinct = np.sort(np.array(labels.keys, float))
        classes = dataset.numeric_classes(source.name, target, distinct, target_type)
    else:
        classes = dataset.name_classes(source.name, target, labels.keys, labels.names)[0]
    notes = [*census.sample.notes, *case_notes(task, tasks), *case_notes(target, labels)]
    notes += [note for each in census.tallies[2:] for note in case_notes(each.column, each)]
    levels = Levels(np.empty(0, int), tasks.keys, tasks.names, [])
    large = LargeDataset(roles, census, classes, levels, tasks.counts, notes)
    sample, previewed = large.uniform_sample(), variables_of(preview, roles.kinds, keep_case)
    warn_of_doubts([Variable(task or "", "category", levels), *previewed])
    warn_of_copies(sample.variables, sample.y)
    return large


def read_large_new_rows(
    source: LargeTable, model: TableModel, time: str | None, seed: int
) -> LargeDataset:
    """As `read_new_rows`."""
    roles = Roles(
        model.target, not model.classes, model.task, time, model.recipe.kinds(), model.keep_case
    )
    census, found, _ = _census(source, roles, {}, seed)
    dataset.require_rows(source.name, census.n_rows, census.notices)
    if model.classes:  # a new label must be reported, even if no sample holds it
        check = partial(_check_labels, model.target, model.classes, model.keep_case)
        census.tables.map(check).collect()
    tasks = after_known(model, Levels(np.arange(len(found.keys)), found.keys, found.names, []))
    task_rows = np.bincount(tasks.codes, found.counts, len(tasks.keys)).astype(int)
    return LargeDataset(roles, census, model.classes, tasks, task_rows, list(census.sample.notes))


def _check_labels(target: str, classes: list[str], keep_case: bool, table: Table) -> None:
    if len(table.frame):
        target_values(table, target, classes, keep_case)
