"""A table with its roles assigned: the target, the task, the time, and the variables."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from kinlearn._base.validation import check_choice
from kinlearn.tabular.dates import read_dates
from kinlearn.tabular.numbers import read_numbers
from kinlearn.tabular.table import Table, listing
from kinlearn.tabular.text import MISSING, Levels, read_levels
from kinlearn.tabular.variables import Variable, case_notes, infer_kind, read_columns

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
    if target_type is not None:
        check_choice("--target-type", target_type, ["number", "label"])
    target = table.column(target).name
    task = table.column(task).name if task else None
    dropped = {table.column(name).name for name in drop}
    if target == task or target in dropped or task in dropped:
        raise ValueError("The target, the task and the dropped columns must all be different.")
    names = [name for name in table.frame.columns if name not in {target, task, *dropped}]

    if task:
        table = without_missing(table, read_tasks(table, task, keep_case), task)
    values = _read_target(table, target, target_type, keep_case)
    table = without_missing(table, values, target)
    y, classes = _target_values(
        table, target, _read_target(table, target, target_type, keep_case), target_type
    )

    variables, column_notes = read_columns(table, names, categorical, keep_case)
    tasks = read_tasks(table, task, keep_case)
    notes = [*table.notes, *case_notes(task, tasks), *case_notes(target, values), *column_notes]
    for variable in variables:
        _warn_of_a_copy(variable, y)
    return Dataset(target, task, y, classes, tasks, read_time(table, time), variables, notes)


def read_tasks(table: Table, task: str | None, keep_case: bool) -> Levels:
    if task is None:
        return Levels(np.zeros(table.frame.height, np.intp), ["all"], ["all"], [])
    infer_kind(table, table.column(task))  # refuses lists and the like
    return read_levels(table.column(task), keep_case, is_id=True)


def _is_missing(values: np.ndarray | Levels) -> np.ndarray:
    if isinstance(values, Levels):
        return np.array([key == MISSING for key in values.keys])[values.codes]
    return np.isnan(values)


def without_missing(table: Table, values: np.ndarray | Levels, column: str) -> Table:
    missing = _is_missing(values)
    if missing.all():
        raise ValueError(f"{table.name}: column {column!r} has no values.")
    if missing.any():
        warnings.warn(
            f"{table.name}: {missing.sum():,} row(s) with no {column!r} were left out, the first "
            f"being row {table.row_numbers[missing][0]}.",
            stacklevel=5,
        )
    return table.keep(~missing)


def _read_target(
    table: Table, name: str, target_type: str | None, keep_case: bool
) -> np.ndarray | Levels:
    column = table.column(name)
    kind = infer_kind(table, column)
    if target_type == "number" or (target_type is None and kind == "number"):
        advice = "" if target_type else "; correct it, or pass --target-type label"
        return read_numbers(table, column, advice)
    return read_levels(column, keep_case)


def _target_values(
    table: Table, name: str, values: np.ndarray | Levels, target_type: str | None
) -> tuple[np.ndarray, list[str] | None]:
    if isinstance(values, np.ndarray):
        distinct, codes = np.unique(values, return_inverse=True)
        if len(distinct) > 2 or (len(distinct) == 2 and target_type == "number"):
            return values, None
        classes = [f"{value:.15g}" for value in distinct]
    else:
        numbers = pl.Series(values.keys).cast(pl.Float64, strict=False)
        order = np.arange(len(numbers)) if numbers.has_nulls() else numbers.arg_sort().to_numpy()
        classes, codes = [values.names[k] for k in order], np.argsort(order)[values.codes]
    if len(classes) < 2:
        raise ValueError(
            f"{table.name}: the target {name!r} is {classes[0]!r} in every row, so there is "
            "nothing to learn."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"{table.name}: the target {name!r} has {len(classes):,} different labels, such as "
            f"{listing(classes[:3])}; the limit is {MAX_CLASSES}."
        )
    return codes, classes


def read_time(table: Table, name: str | None) -> np.ndarray | None:
    if name is None:
        return None
    column = table.column(name)
    read = read_dates if infer_kind(table, column) == "date" else read_numbers
    time = read(table, column, ", so it cannot order the rows in time")
    if np.isnan(time).any():
        raise table.fault(column, np.isnan(time), "but a time split needs a time in every row")
    return time


def _warn_of_a_copy(variable: Variable, y: np.ndarray) -> None:
    name, part, values = variable
    if part != "number" or isinstance(values, Levels) or len(y) < 20:
        return
    if min(values.std(), y.std()) > 0 and abs(np.corrcoef(values, y)[0, 1]) > 0.9999:
        doubt = "looks like a copy of the target; if so, leave it out with --drop"
        warnings.warn(f"Column {name!r} {doubt}.", stacklevel=4)
