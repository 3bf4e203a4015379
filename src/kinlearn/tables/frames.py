"""Converting other libraries' data frames to Polars, whose own conversion would need PyArrow."""

import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from decimal import Decimal
from functools import partial
from numbers import Real
from operator import getitem
from typing import Any
from zoneinfo import available_timezones

import narwhals as nw
import numpy as np
import polars as pl

from kinlearn._base.partitioned import refuse_partitioned
from kinlearn.tables.header import check_distinct
from kinlearn.tables.table import Table

NAME = "the data frame"

# The cells; and if they had to become text, the values of those that were numbers.
Converted = tuple[pl.Series, pl.Series | None]


def from_frame(source: Any, check_width: Callable[[int], None]) -> Table:
    refuse_partitioned("This command", "pass a file, or compute the data frame", source)
    if isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        names = list(dict.fromkeys(name for row in source for name in row))
        check_width(len(names))
        check_distinct(NAME, list(map(str, names)))
        cells = {str(name): [row.get(name) for row in source] for name in names}
        return _table(
            {name: _from_cells(list(map(_or_none, each))) for name, each in cells.items()}
        )
    columns = columns_of(source)
    check_width(len(columns))
    if isinstance(source, pl.DataFrame):
        return Table(NAME, source, 1 + np.arange(len(source)))
    return from_columns({name: column() for name, column in columns.items()})


def columns_of(frame: Any) -> dict[str, Callable[[], Any]]:
    """For each column's name, a function that fetches it, since few of a wide frame's may be needed."""
    if isinstance(frame, Mapping):
        labels = list(frame)
    elif isinstance(frame, pl.DataFrame):
        labels = frame.columns
    elif nw.dependencies.is_pandas_dataframe(frame):
        labels = frame.columns.tolist()  # they may be anything, and may repeat
    elif nw.dependencies.is_into_dataframe(frame):
        labels = (frame := nw.from_native(frame, eager_only=True)).columns
    else:
        raise ValueError(
            "The data must be a path or a data frame, a dict of columns or a list of dicts, not "
            f"{type(frame).__name__}."
        )
    check_distinct(NAME, names := list(map(str, labels)))
    get = getattr(type(frame), "get_column", getitem)
    return {name: partial(get, frame, label) for name, label in zip(names, labels, strict=True)}


def from_columns(columns: Mapping[str, Any]) -> Table:
    """A table from columns, each of which is any library's series, an array or a list."""
    converted = {name: _from_column(cells) for name, cells in columns.items()}
    if len(lengths := {len(cells) for cells, _ in converted.values()}) > 1:
        raise ValueError(
            f"The columns must be equally long, but have from {min(lengths):,} to "
            f"{max(lengths):,} values."
        )
    return _table(converted)


def _from_column(cells: Any) -> Converted:
    if isinstance(cells, pl.Series):
        return cells, None
    if nw.dependencies.is_pandas_series(cells):
        return _from_pandas(cells)
    if isinstance(cells, nw.Series) or nw.dependencies.is_into_series(cells):
        return _convert(nw.from_native(cells, series_only=True))
    values = np.asarray(cells) if hasattr(cells, "shape") else np.array(cells, object)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1:
        raise ValueError(f"A column must have one value per row, not the shape {values.shape}.")
    if values.dtype.kind in "mM":
        return pl.Series(values.astype(f"{values.dtype.kind}8[us]")), None
    if values.dtype.kind in "biufU":
        return pl.Series(values), None
    return _from_cells(list(map(_or_none, values.tolist())))


def _from_pandas(column: Any) -> Converted:
    """Text and categories are converted once for each distinct value, and not for each row."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(column.to_numpy()), None
    kind = nw.dependencies.get_pandas().api.types.infer_dtype(column)
    if kind == "string" and getattr(column.dtype, "storage", None) == "pyarrow":
        return pl.Series(column.array.__arrow_array__()), None
    if kind == "categorical":
        codes, values = column.array.codes, column.array.categories
    elif kind == "string":
        codes, values = column.factorize()
    else:
        return _convert(nw.from_native(column.rename(""), series_only=True))
    distinct, _ = _from_cells([None, *values.tolist()], kind == "categorical")
    if distinct.dtype == pl.Categorical and distinct.n_unique() == len(distinct):
        distinct = distinct.cast(pl.String).cast(pl.Enum(distinct[1:].cast(pl.String)))  # in order
    return distinct.gather(codes.astype(np.int64) + 1), None


def _or_none(cell: Any) -> Any:
    is_gap = type(cell).__name__ in ("NAType", "NaTType") or (
        isinstance(cell, Real) and cell != cell
    )
    return None if is_gap else cell


def _table(converted: dict[str, Converted]) -> Table:
    stored = {name: each for name, (_, each) in converted.items() if each is not None}
    cells = pl.DataFrame({name: each for name, (each, _) in converted.items()})
    return Table(
        NAME, cells, 1 + np.arange(len(cells)), stored=pl.DataFrame(stored) if stored else None
    )


def _convert(column: Any) -> Converted:
    dtype, gaps = column.dtype, np.asarray(column.is_null().to_numpy(), bool)
    zone = getattr(dtype, "time_zone", None)
    if dtype.is_integer() or dtype == nw.Boolean:  # with its gaps, NumPy would make floats of it
        values = pl.Series(column.fill_null(0 if dtype.is_integer() else False).to_numpy())
        return values.scatter(np.flatnonzero(gaps), None), None
    if dtype.is_float():
        return pl.Series(column.to_numpy()), None
    if dtype in (nw.Datetime, nw.Duration) and (not zone or zone in available_timezones()):
        naive = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None) if zone else column
        if (array := naive.to_numpy()).dtype.kind in "mM":
            times = pl.Series(array.astype(f"{array.dtype.kind}8[us]"))
            return times.dt.replace_time_zone("UTC").dt.convert_time_zone(
                zone
            ) if zone else times, None
    cells = [None if gap else cell for cell, gap in zip(column.to_list(), gaps, strict=True)]
    return _from_cells(cells, dtype in (nw.Categorical, nw.Enum))


def _from_cells(cells: list[Any], is_category: bool = False) -> Converted:
    cells = [c.astype("m8[us]").item() if isinstance(c, np.timedelta64) else c for c in cells]
    types = set(map(type, cells)) - {type(None)}
    if any(issubclass(each, list | tuple | set | dict | np.ndarray | bytes) for each in types):
        return pl.Series(cells, strict=False), None
    if not is_category and (dtype := _number_type(cells, types)):
        return pl.Series(cells, dtype=dtype), None
    text = pl.Series(cells if types <= {str} else list(map(_spelled, cells)), dtype=pl.String)
    if is_category:
        return text.cast(pl.Categorical), None
    if not any(issubclass(each, Real | Decimal | timedelta) and each is not bool for each in types):
        return text, None
    return text, pl.Series(list(map(_number, cells)), dtype=pl.Float64)


def _number_type(cells: list[Any], types: set[type]) -> Any:
    """The type that holds all these cells exactly, if they are plain numbers or Booleans."""
    if types == {bool}:
        return pl.Boolean
    if not types or not types <= {int, float, np.float64}:
        return None
    if int in types and any(abs(cell) > 2**53 for cell in cells if type(cell) is int):
        return None
    return pl.Int64 if types == {int} else pl.Float64


def _number(cell: Any) -> float | None:
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    return float(cell) if isinstance(cell, Real | Decimal) else None


def _spelled(cell: Any) -> str | None:
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, timedelta):
        return repr(cell.total_seconds())
    # pandas prints a week as two dates, and a fiscal quarter as if it were a calendar quarter.
    if hasattr(cell, "start_time") and re.search("W-|Q-(?!DEC)", cell.freqstr):
        return str(cell.start_time)
    return None if cell is None else str(cell)
