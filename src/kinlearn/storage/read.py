"""Reading CSV, TSV, Parquet and xlsx files, and data frames, whole into a `Table`."""

import io
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from kinlearn._base.memory import available_bytes
from kinlearn._base.partitioned import refuse_partitioned
from kinlearn.storage.delimited import Layout
from kinlearn.storage.filler import without_empty_rows, without_totals
from kinlearn.storage.header import HEADER_SEARCH_ROWS
from kinlearn.storage.parquet import parquet_files, read_parquet
from kinlearn.storage.sources import (
    GZIP,
    PARQUET,
    WORKBOOKS,
    is_path,
    open_bytes,
    source_name,
    text_blocks,
)
from kinlearn.storage.workbook import read_workbook
from kinlearn.tabular.table import Dialect, Table

_MEMORY_PER_BYTE = 12  # the text, its cells, and the features made of them
_BYTES_PER_CELL, _USUAL_PACKING = 8, 5
_BLOCK = 2**24


def read_table(source: Any, named: Sequence[str], dialect: Dialect) -> Table:
    """`source` is a path, "-" for standard input, or a data frame.

    The header is the row that has the `named` columns, which also settles the separator and sheet.
    """
    name = source_name(source)
    if not is_path(source):
        table = from_frame(source)
    elif is_parquet(source):
        _check_size(name, text_size(source), most_bytes())
        frame = Table.stacked([file.read() for file in parquet_files(source)]).frame
        table = Table(name, frame, 1 + np.arange(len(frame)))
    else:
        table = from_bytes(_read_bytes(source, name), name, named, dialect.encoding)
    if table.frame.is_empty():
        raise ValueError(f"{name} has no rows of data.")
    return replace(table, dialect=dialect)


def from_bytes(content: bytes, name: str, named: Sequence[str], encoding: str | None) -> Table:
    if content.startswith(PARQUET):
        return read_parquet(content, name)
    if content.startswith(WORKBOOKS):
        table = read_workbook(content, name, named)
    else:
        text = io.StringIO("".join(text_blocks(io.BytesIO(content), name, encoding, -1)))
        head = list(islice(text, HEADER_SEARCH_ROWS))
        layout = Layout.find(head, name, named)
        table = layout.table("".join(head[layout.skipped :]) + text.read(), layout.skipped + 1)
    return without_totals(without_empty_rows(table))


def opening(source: Any) -> bytes:
    """A file's first bytes. Those of a pipe cannot be looked at without taking them."""
    if not is_path(source) or source == "-" or not os.path.isfile(source):
        return b""
    with open(source, "rb") as file:
        return file.read(len(PARQUET))


def is_parquet(source: Any) -> bool:
    return opening(source) == PARQUET or (is_path(source) and os.path.isdir(source))


def text_size(source: Any) -> int:
    """About how large the table is as CSV; 0 where that cannot be told beforehand."""
    if is_parquet(source):
        return _BYTES_PER_CELL * sum(f.n_rows * len(f.columns) for f in parquet_files(source))
    start = opening(source)
    return (
        os.path.getsize(source) * (_USUAL_PACKING if start.startswith(GZIP) else 1) if start else 0
    )


def most_bytes() -> int:
    """The size, as CSV, of the largest table that can be read whole."""
    return available_bytes() // _MEMORY_PER_BYTE


def _read_bytes(source: Any, name: str) -> bytes:
    limit, content = most_bytes(), io.BytesIO()
    _check_size(name, os.path.getsize(source) if opening(source) else 0, limit)
    with open_bytes(source) as file:
        while content.write(file.read(_BLOCK)):
            _check_size(name, content.tell(), limit)
    return content.getvalue()


def _check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(
            f"{name} is larger than the {limit / 1e6:,.0f} MB that free memory allows: use fewer "
            "rows, or a command with --out-of-core."
        )


def from_frame(source: Any) -> Table:
    refuse_partitioned("This command", "pass a file, or compute the data frame", source)
    if not nw.dependencies.is_into_dataframe(source):
        raise ValueError(f"The data must be a path or a data frame, not {type(source).__name__}.")
    if not isinstance(source, pl.DataFrame):
        # Polars' own conversion would need PyArrow.
        columns = nw.from_native(source, eager_only=True).iter_columns()
        source = pl.DataFrame([_from_series(column) for column in columns])
    return Table("the data frame", source, 1 + np.arange(len(source)))


def _from_series(column: Any) -> pl.Series:
    name = str(column.name)
    if column.dtype.is_numeric() and (values := column.to_numpy()).dtype != object:
        return pl.Series(name, values)
    cells = [None if gap else cell for cell, gap in zip(column, column.is_null(), strict=True)]
    series = pl.Series(name, cells, strict=False)
    is_category = column.dtype in (nw.Categorical, nw.Enum)
    return series.cast(pl.String).cast(pl.Categorical) if is_category else series
