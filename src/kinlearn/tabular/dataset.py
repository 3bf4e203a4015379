"""A table with its roles assigned: the target, the task, the time, and the variables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from kinlearn._base.notices import Notice, warn_of
from kinlearn._base.validation import check_choice
from kinlearn.glm.design import Design
from kinlearn.glm.families import usual_family
from kinlearn.glm.family import Family
from kinlearn.tabular.dates import read_dates
from kinlearn.tabular.doubts import warn_of_copies, warn_of_doubts
from kinlearn.tabular.numbers import read_numbers
from kinlearn.tabular.recipe import Recipe
from kinlearn.tabular.table import Table, listing
from kinlearn.tabular.tallies import MAX_DISTINCT, Tally, tallies_of
from kinlearn.tabular.text import MISSING, Levels, read_levels
from kinlearn.tabular.variables import (
    ADVICE,
    Variable,
    case_notes,
    check_plain,
    infer_kind,
    infer_kinds,
    variables_of,
)

MAX_CLASSES = 100


@dataclass(frozen=True)
class Dataset:
    """`y` holds numbers, or positions in `classes`."""

    target: str
    task: str | None
    y: np.ndarray
    classes: list[str] | None
    tasks: Levels
    time: np.ndarray | None
    variables: list[Variable]
    notes: list[str]

    @property
    def n_classes(self) -> int:
        return len(self.classes or ())

    @property
    def task_rows(self) -> np.ndarray:
        return np.bincount(self.tasks.codes, minlength=len(self.tasks.keys))

    @property
    def tallies(self) -> list[Tally]:
        return tallies_of(self.variables)

    @property
    def family(self) -> Family:
        return usual_family(self.n_classes)

    def design(self, recipe: Recipe, rows: np.ndarray | None = None) -> Design:
        rows = np.arange(len(self.y)) if rows is None else rows
        features = recipe.features_of(self.variables, rows)
        return Design.of(features, self.tasks.codes[rows], self.y[rows])


def read_dataset(
    table: Table,
    target: str,
    task: str | None,
    time: str | None,
    drop: Sequence[str],
    categorical: Sequence[str],
    target_type: str | None,
    keep_case: bool,
) -> Dataset:
    target, task, names = assign_roles(table, target, task, drop)
    is_number = has_numeric_target(table, target, target_type)
    advice = target_advice(target_type)
    table, notices = complete_rows(table, task, target, is_number, keep_case, advice)
    require_rows(table.name, len(table.frame), notices)
    values = read_target(table, target, is_number, keep_case, advice)
    if isinstance(values, Levels):
        classes, order = name_classes(table.name, target, values.keys, values.names)
        y = np.argsort(order)[values.codes]
    else:
        distinct, codes = np.unique(values, return_inverse=True)
        classes = numeric_classes(table.name, target, distinct, target_type)
        y = values if classes is None else codes

    variables = variables_of(table, infer_kinds(table, names, categorical), keep_case, ADVICE)
    tasks = read_tasks(table, task, keep_case)
    check_task_count(table.name, task, len(tasks.keys) > MAX_DISTINCT)
    notes = [*table.notes, *case_notes(task, tasks), *case_notes(target, values)]
    notes += [note for each in variables for note in case_notes(each.column, each.values)]
    roles = {task or "": tasks} | ({target: values} if isinstance(values, Levels) else {})
    warn_of_doubts([Variable(name, "category", each) for name, each in roles.items()] + variables)
    warn_of_copies(variables, y)
    return Dataset(target, task, y, classes, tasks, read_time(table, time), variables, notes)


def assign_roles(
    table: Table, target: str, task: str | None, drop: Sequence[str]
) -> tuple[str, str | None, list[str]]:
    """The target and the task as the table spells them, and the columns that are left."""
    target = table.column(target).name
    task = table.column(task).name if task else None
    dropped = {table.column(name).name for name in drop}
    if target == task or target in dropped or task in dropped:
        raise ValueError("The target, the task and the dropped columns must all be different.")
    return target, task, [c for c in table.frame.columns if c not in {target, task, *dropped}]


def has_numeric_target(table: Table, target: str, target_type: str | None) -> bool:
    if target_type is not None:
        check_choice("--target-type", target_type, ["number", "label"])
    kind = infer_kind(table, table.column(target))
    return target_type == "number" or (target_type is None and kind == "number")


def target_advice(target_type: str | None) -> str:
    return "" if target_type else "; correct it, or pass --target-type label"


def whole_tasks(sizes: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Random tasks with about `limit` rows in all, but not too few tasks. A sample keeps them whole
    if it can, since what sharing is worth depends on a task's size."""
    shuffled = rng.permutation(np.flatnonzero(sizes))
    return shuffled[: max(int(np.searchsorted(np.cumsum(sizes[shuffled]), limit)), 20)]


def check_task_count(name: str, task: str | None, too_many: bool) -> None:
    if too_many:
        raise ValueError(f"{name}: {task!r} names over {MAX_DISTINCT:,} tasks, which is the limit.")


def read_tasks(table: Table, task: str | None, keep_case: bool) -> Levels:
    if task is None:
        return Levels(np.zeros(table.frame.height, np.intp), ["all"], ["all"], [])
    check_plain(table, table.column(task))
    return read_levels(table.column(task), keep_case, is_id=True)


def task_positions(known: list[str], keys: list[str]) -> np.ndarray:
    """Positions in `known`, with -1 for a task that is not there."""
    places = {key: position for position, key in enumerate(known)}
    return np.array([places.get(key, -1) for key in keys], int)


def _is_missing(values: np.ndarray | Levels) -> np.ndarray:
    if isinstance(values, Levels):
        return np.array([key == MISSING for key in values.keys])[values.codes]
    return np.isnan(values)


def complete_rows(
    table: Table, task: str | None, target: str, is_number: bool, keep_case: bool, advice: str = ""
) -> tuple[Table, list[Notice]]:
    """The rows that have a task and a target, and a notice on each kind that does not."""
    notices = []
    for column in filter(None, [task, target]):
        if table.frame.is_empty():
            break
        if column == task:
            missing = _is_missing(read_tasks(table, task, keep_case))
        else:
            missing = _is_missing(read_target(table, target, is_number, keep_case, advice))
        if missing.any():
            first = table.row_numbers[missing][0]
            after = f" with no {column!r} were left out, the first being row {first}."
            notices.append(Notice(("no", column), f"{table.name}: ", int(missing.sum()), after))
            table = table.keep(~missing)
    return table, notices


def require_rows(name: str, n_rows: int, notices: list[Notice]) -> None:
    """Of what `complete_rows` gave: refuse a table with no rows left, or else pass the notices on."""
    if not n_rows:
        raise ValueError(f"{name}: column {notices[-1].topic[1]!r} has no values.")
    warn_of(notices)


def read_target(
    table: Table, name: str, is_number: bool, keep_case: bool, advice: str = ""
) -> np.ndarray | Levels:
    column = table.column(name)
    return read_numbers(table, column, advice) if is_number else read_levels(column, keep_case)


def numeric_classes(
    name: str, target: str, distinct: np.ndarray, target_type: str | None
) -> list[str] | None:
    """Two different numbers are labels, unless the user says otherwise."""
    if len(distinct) > 2 or (len(distinct) == 2 and target_type == "number"):
        return None
    labels = [f"{value:.15g}" for value in distinct]
    return name_classes(name, target, labels, labels)[0]


def name_classes(
    name: str, target: str, keys: list[str], names: list[str]
) -> tuple[list[str] | None, np.ndarray]:
    """The classes, in numerical order if they are numbers, and the level that each is."""
    numbers = pl.Series(keys).cast(pl.Float64, strict=False)
    order = np.arange(len(numbers)) if numbers.has_nulls() else numbers.arg_sort().to_numpy()
    classes = [names[k] for k in order]
    if len(classes) < 2:
        raise ValueError(
            f"{name}: the target {target!r} is {classes[0]!r} in every row, so there is "
            "nothing to learn."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"{name}: the target {target!r} has {len(classes):,} different labels, such as "
            f"{listing(classes[:3])}; the limit is {MAX_CLASSES}."
        )
    return classes, order


def read_time(table: Table, name: str | None) -> np.ndarray | None:
    if name is None:
        return None
    column = table.column(name)
    read = read_dates if infer_kind(table, column) == "date" else read_numbers
    time = read(table, column, ", so it cannot order the rows in time")
    if np.isnan(time).any():
        raise table.fault(column, np.isnan(time), "but a time split needs a time in every row")
    return time
