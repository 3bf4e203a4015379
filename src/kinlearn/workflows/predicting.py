"""`kinlearn predict`: applying a model to new rows."""

import os
import warnings
from typing import Any, Protocol, runtime_checkable

import polars as pl

from kinlearn._base.validation import check_number
from kinlearn.storage.atomic import PathLike, check_output
from kinlearn.storage.models import load
from kinlearn.storage.read import read_table
from kinlearn.storage.write import check_table_name, write_table
from kinlearn.tabular.model import TableModel
from kinlearn.tabular.table import Dialect, Table


@runtime_checkable
class AppliesToTables(Protocol):
    """A model that knows how to read a table's columns."""

    @property
    def columns(self) -> list[str]:
        """The columns that it needs, which also identify the header."""

    def apply(self, table: Table, coverage: float) -> pl.DataFrame:
        """One row for each of the table's."""


def open_model(model: Any) -> AppliesToTables:
    """A model of tables, from itself, from the result of a command, or from a path."""
    source = model if isinstance(model, str | os.PathLike) else None
    model = load(source) if source is not None else getattr(model, "model", model)
    if not isinstance(model, AppliesToTables):
        raise ValueError(
            f"{source or 'The model'} is a bare {type(model).__name__}, with no recipe for a "
            "table's columns: use it from Python, or make a model with kinlearn fit."
        )
    return model


def open_fitted(model: Any, action: str) -> TableModel:
    """As `open_model`, for an `action` that needs a model made by `fit`."""
    opened = open_model(model)
    if not isinstance(opened, TableModel):
        raise ValueError(
            f"Only a model made by kinlearn fit can be {action}, and this is of the kind "
            f"{type(opened).__name__}: for new data, run its own command again (stream has --resume)."
        )
    return opened


def predict(
    model: Any,
    data: Any,
    *,
    coverage: float = 0.9,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    output: PathLike | None = None,
) -> pl.DataFrame:
    """One row for each row of `data`, in order, also written to `output` if that is given.

    `model` is what `fit` returned, its `model`, or the path of a model file. The columns are
    `prediction`; then `lower` and `upper` (holding a number with probability `coverage`), or
    `score` and a `probability_<label>` for each label; then `task` and `unseen_task`.
    """
    check_number("--coverage", coverage, 0, 0.999999, above=True)
    if output is not None:
        check_output(output, [model, data])
        check_table_name(output)
    fitted = open_model(model)
    dialect = Dialect(encoding, decimal, date_order)
    if hasattr(fitted, "apply_source"):  # it reads more than tables
        predictions = fitted.apply_source(data, dialect)
    else:
        table = read_table(data, fitted.columns, dialect)
        for note in table.notes:
            warnings.warn(note, stacklevel=2)
        predictions = fitted.apply(table, coverage)
    if output is not None:
        write_table(predictions, output)
    return predictions
