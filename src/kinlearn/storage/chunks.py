"""Reading a file or a live pipe once, a few rows at a time, in constant memory."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from kinlearn.storage.delimited import Layout
from kinlearn.storage.filler import ends_in_totals, without_empty_rows, without_last_row
from kinlearn.storage.header import HEADER_SEARCH_ROWS
from kinlearn.storage.parquet import parquet_files
from kinlearn.storage.read import is_parquet, read_table
from kinlearn.storage.sources import (
    PARQUET,
    WORKBOOKS,
    is_path,
    open_bytes,
    source_name,
    text_blocks,
)
from kinlearn.tabular.table import Dialect, Table

# Part of the model: what is decided from "the first rows" is decided from this many.
ROWS_PER_CHUNK = 2000
_PARQUET_ROWS = 25 * ROWS_PER_CHUNK


def table_chunks(source: Any, named: Sequence[str], dialect: Dialect) -> Iterator[Table]:
    """Tables that are never empty. A spreadsheet, and Parquet on standard input, are read whole.

    What the reader has to say is given as warnings, once.
    """
    name, is_empty, said = source_name(source), True, set()
    for table in _tables(source, name, named, dialect):
        for note in table.notes:
            if note not in said:
                said.add(note)
                warnings.warn(note, stacklevel=2)
        if not table.frame.is_empty():
            is_empty = False
            yield replace(table, dialect=dialect)
    if is_empty:
        raise ValueError(f"{name} has no rows of data.")


def _tables(source: Any, name: str, named: Sequence[str], dialect: Dialect) -> Iterator[Table]:
    if is_parquet(source):
        for file in parquet_files(source):
            for first in range(0, file.n_rows, _PARQUET_ROWS):
                yield from file.read(first, _PARQUET_ROWS).cut(ROWS_PER_CHUNK)
        return
    if is_path(source):
        with open_bytes(source) as stream:
            if not stream.peek(4).startswith((PARQUET, *WORKBOOKS)):
                yield from _delimited(text_blocks(stream, name, dialect.encoding), name, named)
                return
    yield from read_table(source, named, dialect).cut(ROWS_PER_CHUNK)


def _delimited(lines: Iterator[str], name: str, named: Sequence[str]) -> Iterator[Table]:
    head = list(islice(lines, HEADER_SEARCH_ROWS))
    layout = Layout.find(head, name, named)
    body = chain(head[layout.skipped :], lines)
    tables = map(without_empty_rows, layout.tables(body, layout.skipped + 1, ROWS_PER_CHUNK))
    n_rows, held = 0, None
    for table in (table for table in tables if len(table.frame)):
        if held is not None:
            yield held
        n_rows += len(table.frame)
        # Only a chunk that may be the last waits for the next, which a pipe may be slow to send.
        held = table if n_rows > 1 and ends_in_totals(table) else None
        if held is None:
            yield table
    if held is not None:
        yield without_last_row(held)
