"""New rows with their target, read the way that a fitted model read its own."""

import numpy as np
import polars as pl

from kinlearn.tabular.dataset import Dataset, read_tasks, read_time, without_missing
from kinlearn.tabular.model import TableModel
from kinlearn.tabular.numbers import read_numbers
from kinlearn.tabular.table import Table, listing
from kinlearn.tabular.text import Levels, read_levels


def read_new_rows(table: Table, model: TableModel, time: str | None) -> Dataset:
    """The dataset's tasks are the model's, followed by any new ones."""
    if model.task:
        table = without_missing(table, read_tasks(table, model.task, model.keep_case), model.task)
    table = without_missing(table, _target(table, model), model.target)
    y = _target(table, model)
    if isinstance(y, Levels):
        known = read_levels(pl.Series(model.classes), model.keep_case)
        places = {known.keys[code]: place for place, code in enumerate(known.codes)}
        y = np.array([places.get(key, -1) for key in y.keys])[y.codes]
        if (y < 0).any():
            problem = f"not one of {listing(model.classes or [])}: a new label needs kinlearn fit"
            raise table.fault(table.column(model.target), y < 0, problem)

    found = read_tasks(table, model.task, model.keep_case)
    positions = model.task_positions(found.keys)
    new = np.flatnonzero(positions < 0)
    positions[new] = len(model.tasks) + np.arange(len(new))
    keys, names = (
        model.task_keys + [found.keys[k] for k in new],
        model.tasks + [found.names[k] for k in new],
    )
    tasks, variables = (
        Levels(positions[found.codes], keys, names, []),
        model.recipe.read(table, model.keep_case),
    )
    return Dataset(
        model.target,
        model.task,
        y,
        model.classes,
        tasks,
        read_time(table, time),
        variables,
        list(table.notes),
    )


def _target(table: Table, model: TableModel) -> np.ndarray | Levels:
    column = table.column(model.target)
    return read_levels(column, model.keep_case) if model.classes else read_numbers(table, column)
