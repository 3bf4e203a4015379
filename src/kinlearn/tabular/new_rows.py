"""New rows with their target, read the way that a fitted model read its own."""

import numpy as np
import polars as pl

from kinlearn.scoring.table_model import TableModel
from kinlearn.tabular.dataset import (
    Dataset,
    complete_rows,
    read_tasks,
    read_time,
    require_rows,
    task_positions,
)
from kinlearn.tabular.numbers import read_numbers
from kinlearn.tabular.table import Table, listing
from kinlearn.tabular.text import Levels, read_levels


def read_new_rows(table: Table, model: TableModel, time: str | None) -> Dataset:
    """The dataset's tasks are the model's, followed by any new ones."""
    target, task, keep_case = model.target, model.task, model.keep_case
    table, notices = complete_rows(table, task, target, not model.classes, keep_case)
    require_rows(table.name, len(table.frame), notices)
    y = target_values(table, target, model.classes, keep_case)
    tasks, variables = (
        after_known(model, read_tasks(table, task, keep_case)),
        model.recipe.read(table, keep_case),
    )
    return Dataset(
        target, task, y, model.classes, tasks, read_time(table, time), variables, list(table.notes)
    )


def after_known(model: TableModel, found: Levels) -> Levels:
    """The same rows' tasks, numbered as the model's and then the new ones."""
    positions = task_positions(model.task_keys, found.keys)
    new = np.flatnonzero(positions < 0)
    positions[new] = len(model.tasks) + np.arange(len(new))
    keys, names = [found.keys[k] for k in new], [found.names[k] for k in new]
    return Levels(positions[found.codes], model.task_keys + keys, model.tasks + names, [])


def target_values(
    table: Table, target: str, classes: list[str] | None, keep_case: bool
) -> np.ndarray:
    """Numbers, or positions in `classes`. A label that is a number matches however it is written."""
    column = table.column(target)
    if classes is None:
        return read_numbers(table, column)
    known, found = read_levels(pl.Series(classes), keep_case), read_levels(column, keep_case)
    y = task_positions([known.keys[code] for code in known.codes], found.keys)[found.codes]
    numbers = pl.Series(classes).cast(pl.Float64, strict=False)
    if (y < 0).any() and not numbers.has_nulls():
        odd = table.keep(y < 0)
        values = read_numbers(
            odd, odd.column(target), ", so it is a new label, which needs kinlearn fit"
        )
        matches = np.isclose(values[:, None], numbers.to_numpy(), 1e-14, 0)
        y[y < 0] = np.where(matches.any(axis=1), matches.argmax(axis=1), -1)
    if (y < 0).any():
        raise table.fault(
            column, y < 0, f"not one of {listing(classes)}: a new label needs kinlearn fit"
        )
    return y
