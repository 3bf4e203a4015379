"""Other libraries' data frames, as Polars'. Polars' own conversion would need PyArrow."""

import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from decimal import Decimal
from numbers import Real
from typing import Any
from zoneinfo import available_timezones

import narwhals as nw
import numpy as np
import polars as pl

from kinlearn._base.partitioned import refuse_partitioned
from kinlearn.tables.header import check_distinct
from kinlearn.tables.table import Table

_NAME = "the data frame"


def from_frame(source: Any, check_width: Callable[[int], None]) -> Table:
    refuse_partitioned("This command", "pass a file, or compute the data frame", source)
    if isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        names = list(dict.fromkeys(name for row in source for name in row))
        check_width(len(names))
        check_distinct(_NAME, list(map(str, names)))
        columns = {str(name): [row.get(name) for row in source] for name in names}
        return _table(
            {name: _from_cells(list(map(_or_none, each))) for name, each in columns.items()}
        )
    if not nw.dependencies.is_into_dataframe(source):
        raise ValueError(
            f"The data must be a path or a data frame, or a list of dicts, not {type(source).__name__}."
        )
    check_width(source.shape[1])
    if isinstance(source, pl.DataFrame):
        return Table(_NAME, source, 1 + np.arange(len(source)))
    if nw.dependencies.is_pandas_dataframe(source):  # its labels may be anything, and may repeat
        check_distinct(_NAME, names := list(map(str, source.columns)))
        source = source.set_axis(names, axis=1)
    frame = nw.from_native(source, eager_only=True)
    return _table({column.name: _convert(column) for column in frame.iter_columns()})


def _or_none(cell: Any) -> Any:
    is_gap = type(cell).__name__ in ("NAType", "NaTType") or (
        isinstance(cell, Real) and cell != cell
    )
    return None if is_gap else cell


def _table(converted: dict[str, tuple[pl.Series, pl.Series | None]]) -> Table:
    stored = {name: each for name, (_, each) in converted.items() if each is not None}
    cells = pl.DataFrame({name: each for name, (each, _) in converted.items()})
    return Table(
        _NAME, cells, 1 + np.arange(len(cells)), stored=pl.DataFrame(stored) if stored else None
    )


def _convert(column: Any) -> tuple[pl.Series, pl.Series | None]:
    """The cells; and if they had to become text, the values of those that were numbers."""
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


def _from_cells(cells: list[Any], is_category: bool = False) -> tuple[pl.Series, pl.Series | None]:
    cells = [c.astype("m8[us]").item() if isinstance(c, np.timedelta64) else c for c in cells]
    types = set(map(type, cells)) - {type(None)}
    if any(issubclass(each, list | tuple | set | dict | np.ndarray | bytes) for each in types):
        return pl.Series(cells, strict=False), None
    text = pl.Series(cells if types <= {str} else list(map(_spelled, cells)), dtype=pl.String)
    if is_category:
        return text.cast(pl.Categorical), None
    if not any(issubclass(each, Real | Decimal | timedelta) and each is not bool for each in types):
        return text, None
    return text, pl.Series(list(map(_number, cells)), dtype=pl.Float64)


def _number(cell: Any) -> float | None:
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    return float(cell) if isinstance(cell, Real | Decimal) else None


def _spelled(cell: Any) -> str | None:
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, timedelta):
        return repr(cell.total_seconds())
    # A week is spelled as two dates, and a fiscal year's quarter like another of the calendar's.
    if hasattr(cell, "start_time") and re.search("W-|Q-(?!DEC)", cell.freqstr):
        return str(cell.start_time)
    return None if cell is None else str(cell)
