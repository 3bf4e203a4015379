"""`kinlearn predict`: applying a model to new rows."""

import os
import warnings
from typing import Any

import polars as pl

from kinlearn._base.validation import check_number
from kinlearn.storage.atomic import PathLike, check_output
from kinlearn.storage.models import load
from kinlearn.storage.read import read_table
from kinlearn.storage.write import check_table_name, write_table
from kinlearn.tabular.model import TableModel
from kinlearn.tabular.table import Dialect


def open_model(model: Any) -> TableModel:
    """A `TableModel`, from itself, a `FitResult` or a path."""
    source = model if isinstance(model, str | os.PathLike) else None
    model = load(source) if source is not None else getattr(model, "model", model)
    if not isinstance(model, TableModel):
        raise ValueError(
            f"{source or 'The model'} is a bare {type(model).__name__}, with no recipe for a "
            "table's columns: use it from Python, or make a model with kinlearn fit."
        )
    return model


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
    table = read_table(data, fitted.columns, Dialect(encoding, decimal, date_order))
    for note in table.notes:
        warnings.warn(note, stacklevel=2)
    predictions = fitted.apply(table, coverage)
    if output is not None:
        write_table(predictions, output)
    return predictions
