"""Reading a file or standard input a piece at a time, in constant memory."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from kinlearn.storage.read import LONGEST_LINE, read_table, text_chunks, tidy
from kinlearn.tabular.table import Dialect, Table

# Part of the model: what is decided from "the first rows" is decided from this many.
ROWS_PER_CHUNK = 2000
_PARQUET_ROWS = 25 * ROWS_PER_CHUNK
_WHOLE_FILES = (b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def source_name(source: Any) -> str:
    if not isinstance(source, str | os.PathLike):
        return "the data frame"
    return "standard input" if source == "-" else os.fspath(source)


@contextmanager
def open_bytes(source: Any) -> Iterator[Any]:
    """The bytes of a path or of "-", unpacked if they are gzipped."""
    with ExitStack() as stack:
        file: Any = sys.stdin.buffer if source == "-" else stack.enter_context(open(source, "rb"))
        if file.peek(2).startswith(b"\x1f\x8b"):
            file = stack.enter_context(gzip.open(file))
        try:
            yield file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"{source_name(source)} is a damaged gzip file ({error}).") from error


def table_chunks(source: Any, named: Sequence[str], dialect: Dialect) -> Iterator[Table]:
    """Tables that are never empty. A spreadsheet, and Parquet on standard input, are read whole."""
    name, is_empty = source_name(source), True
    for table in _tables(source, name, named, dialect):
        if not table.frame.is_empty():
            is_empty = False
            yield replace(table, dialect=dialect)
    if is_empty:
        raise ValueError(f"{name} has no rows of data.")


def _tables(source: Any, name: str, named: Sequence[str], dialect: Dialect) -> Iterator[Table]:
    if isinstance(source, str | os.PathLike):
        with open_bytes(source) as file:
            if not (start := file.peek(4)).startswith(_WHOLE_FILES):
                yield from _delimited(file, name, named, dialect.encoding)
                return
        if start.startswith(b"PAR1") and source != "-":
            yield from _parquet(source, name)
            return
    yield from _cut(read_table(source, named, dialect))


def _cut(table: Table) -> Iterator[Table]:
    for first in range(0, len(table.frame), ROWS_PER_CHUNK):
        part = slice(first, first + ROWS_PER_CHUNK)
        yield replace(table, frame=table.frame[part], row_numbers=table.row_numbers[part])


def _parquet(path: Any, name: str) -> Iterator[Table]:
    try:
        scan = pl.scan_parquet(os.path.abspath(path), glob=False)
        for first in range(0, scan.select(pl.len()).collect().item(), _PARQUET_ROWS):
            frame = scan.slice(first, _PARQUET_ROWS).collect()
            yield from _cut(Table(name, frame, first + 1 + np.arange(len(frame))))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise ValueError(f"{name} is a damaged Parquet file.") from error


def _delimited(file: Any, name: str, named: Sequence[str], encoding: str | None) -> Iterator[Table]:
    for table in text_chunks(_lines(file, name, encoding), name, named, ROWS_PER_CHUNK):
        if len(table.frame) < ROWS_PER_CHUNK:  # the foot of the file, where totals may stand
            yield tidy(table)
        else:
            filled = table.frame.select(pl.any_horizontal(pl.all().is_not_null()))
            yield table.keep(filled.to_series().to_numpy())


def _lines(file: Any, name: str, encoding: str | None) -> Iterator[str]:
    try:
        text = io.TextIOWrapper(file, encoding or "utf-8")
    except LookupError as error:
        raise ValueError(f"--encoding {encoding} is not a known text encoding.") from error
    number = 1
    try:
        while line := text.readline(LONGEST_LINE):
            if len(line) == LONGEST_LINE:
                raise ValueError(f"{name}, row {number}: it has over {LONGEST_LINE:,} characters.")
            yield line.removeprefix("\ufeff") if number == 1 else line
            number += 1
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            number += error.object.count(b"\n", 0, error.start)
        raise ValueError(
            f"{name}, row {number}: the text is not {encoding or 'UTF-8'}; pass its encoding, such "
            "as --encoding cp1252 or --encoding utf-16."
        ) from error
    finally:
        if not text.closed:
            text.detach()  # or it would close standard input
