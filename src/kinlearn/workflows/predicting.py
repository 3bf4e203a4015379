"""`kinlearn predict`: applying a model to new rows."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, Protocol, cast, runtime_checkable

import polars as pl

from kinlearn._base.batches import Batches
from kinlearn._base.files import PathLike, check_not_input
from kinlearn._base.notices import Notice, merge_notices, warn_of
from kinlearn._base.progress import Listener, Progress
from kinlearn._base.validation import check_number
from kinlearn.model.population import PopulationModel
from kinlearn.model.row_model import RowModel
from kinlearn.model.table_model import TableModel
from kinlearn.storage.models import load
from kinlearn.tables.inputs import is_path
from kinlearn.tables.table import Dialect, Table
from kinlearn.tables.write import check_table_output, write_csv, write_table
from kinlearn.workflows.resources import Resources


@runtime_checkable
class ReadsSources(Protocol):
    """A model that reads its own input, in order, as it did when it learned."""

    def answers(self, source: Any, dialect: Dialect) -> Iterator[pl.DataFrame]: ...


def open_model(model: Any) -> Any:
    """A model of tables: from itself, a command's result, a fitted `Mixed…` estimator, or a path."""
    source = model if is_path(model) else None
    model = load(model) if source is not None else model
    model = getattr(model, "model", None) or getattr(model, "model_", model)
    if not isinstance(model, RowModel | ReadsSources):
        raise ValueError(
            f"{source or 'The model'} is a {type(model).__name__} that is not fitted, or does not "
            "read a table's columns: use it from Python, or make a model with kinlearn fit."
        )
    return model


def open_fitted(model: Any, action: str) -> TableModel:
    """As `open_model`, for an `action` that needs a model made by `fit`."""
    opened = open_model(model)
    if not isinstance(opened, TableModel):
        raise ValueError(
            f"Only a model made by kinlearn fit can be {action}. For one made by embed, relate or "
            "stream, run that command again on the new data (stream has --resume)."
        )
    return opened


def predict(
    model: Any,
    data: Any,
    *,
    coverage: float = 0.9,
    groups: bool = True,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    output: PathLike | None = None,
    out_of_core: bool | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    n_jobs: int | None = None,
    progress: Listener | None = None,
) -> pl.DataFrame:
    """One row for each row of `data`, in order, also written to `output` if that is given.

    `model` is what `fit` returned, its `model`, a fitted `Mixed…` estimator, or a model file. The
    columns are `prediction`; then `lower` and `upper` (holding a number with probability `coverage`),
    or `score` and a `probability_<label>` for each label; then `task` and `unseen_task`.
    For more predictions than memory holds, use `write_predictions`.

    With `groups=False`, a formula's random effects are all zero, and their columns are not needed.
    `lower` and `upper` are then for the mean, or for the event's probability.
    """
    check_table_output(output, [model, data])
    resources = Resources(out_of_core, scheduler, workers, n_jobs)
    dialect = Dialect(encoding, decimal, date_order)
    with _predictions(model, data, coverage, groups, dialect, resources, progress) as frames:
        predictions = pl.concat(frames)
    if output is not None:
        write_table(predictions, output)
    return predictions


def write_predictions(
    model: Any,
    data: Any,
    output: PathLike | BinaryIO,
    *,
    coverage: float = 0.9,
    groups: bool = True,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    out_of_core: bool | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    n_jobs: int | None = None,
    progress: Listener | None = None,
) -> dict[str, int]:
    """As `predict`, in memory that does not grow with the rows. An open binary file gets CSV.

    Returns `n_rows` and `n_unseen_task_rows`.
    """
    if is_path(output):
        check_table_output(output, [model, data])
    else:
        with suppress(OSError, AttributeError):  # it need not be a file on disk
            check_not_input("the output", os.fstat(cast(BinaryIO, output).fileno()), [model, data])
    resources = Resources(out_of_core, scheduler, workers, n_jobs)
    dialect, totals = Dialect(encoding, decimal, date_order), count_predictions(pl.DataFrame())

    def counted(frame: pl.DataFrame) -> pl.DataFrame:
        for name, count in count_predictions(frame).items():
            totals[name] += count
        return frame

    write: Any = write_table if is_path(output) else write_csv
    with _predictions(model, data, coverage, groups, dialect, resources, progress) as frames:
        write(map(counted, frames), output)
    return totals


def count_predictions(frame: pl.DataFrame) -> dict[str, int]:
    unseen = frame["unseen_task"].sum() if "unseen_task" in frame.columns else 0
    return {"n_rows": len(frame), "n_unseen_task_rows": int(unseen)}


@contextmanager
def _predictions(
    model: Any,
    data: Any,
    coverage: float,
    groups: bool,
    dialect: Dialect,
    resources: Resources,
    progress: Listener | None,
) -> Iterator[Iterator[pl.DataFrame]]:
    check_number("--coverage", coverage, 0, 0.999999, above=True)
    fitted, meter = open_model(model), Progress(progress, 1)
    if not groups:
        fitted = PopulationModel.without_groups(open_fitted(fitted, "used without groups"))
    if isinstance(fitted, ReadsSources) and resources.on_dask:
        raise ValueError(
            "A stream's model reads its rows in order: leave out --workers and --scheduler."
        )
    task = getattr(fitted, "task", None)
    with resources.running(data, meter):
        if isinstance(fitted, ReadsSources):
            yield fitted.answers(data, dialect)
        else:
            source = resources.open(data, fitted.columns, dialect, [task])
            if not source.is_whole:
                meter.begin("Predicting")
            *_, tables = source.read(fitted.schema.reading(fitted.kinds(source.preview)))
            yield _outputs(fitted, coverage, tables)
    meter.finish()


def _outputs(model: RowModel, coverage: float, tables: Batches[Table]) -> Iterator[pl.DataFrame]:
    """The batches' outputs in order, and after the last, each warning once."""
    notes: dict[str, None] = {}
    notices: list[Notice] = []
    for frame, more_notices, more_notes in tables.map(partial(_apply, model, coverage)):
        notices, notes = merge_notices(notices, more_notices), notes | dict.fromkeys(more_notes)
        if frame is not None:
            yield frame
    for note in notes:
        warnings.warn(note, stacklevel=3)
    warn_of(notices)


def _apply(
    model: RowModel, coverage: float, table: Table
) -> tuple[pl.DataFrame | None, list[Notice], tuple[str, ...]]:
    frame, notices = model.outputs(table, coverage) if table.n_rows else (None, [])
    return frame, notices, table.notes
