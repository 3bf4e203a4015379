"""Cutting a large table into pieces that any process can read alone, again and again."""

import io
import os
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kinlearn._base.batches import Batches, report_share
from kinlearn.storage.delimited import Layout
from kinlearn.storage.filler import without_empty_rows, without_totals
from kinlearn.storage.header import HEADER_SEARCH_ROWS
from kinlearn.storage.parquet import ParquetFile, parquet_files
from kinlearn.storage.read import from_bytes, is_parquet, opening, read_table
from kinlearn.storage.sources import (
    GZIP,
    LONGEST_LINE,
    PARQUET,
    WORKBOOKS,
    is_path,
    open_bytes,
    source_name,
    text_blocks,
    too_long,
)
from kinlearn.tabular.large import LargeTable, Piece
from kinlearn.tabular.recipe import MAX_LEVELS
from kinlearn.tabular.table import Dialect, Table, fold

MOST_ROWS = 100_000  # in a piece; and no more than make about this many features:
_MOST_VALUES, _FEWEST_ROWS = 2_000_000, 500
_MOST_BYTES, _BLOCK = 2**25, 2**22
_PROBE_ROWS, _PREVIEW_PIECES = 2000, 8

_Sizer = Callable[[Table], int]  # from some rows, how many a piece should have


def open_pieces(
    source: Any,
    named: Sequence[str],
    dialect: Dialect,
    unencoded: Sequence[str],
    on_dask: bool,
    is_remote: bool,
) -> LargeTable:
    """As `read_table`, without holding the rows. `is_remote` says that other machines will read them.

    The columns `unencoded` will not become features, which leaves room for more rows in a piece.
    Text that is packed, piped or not UTF-8 has no places to jump to, so it is copied to a temporary file.
    """
    name, copy, sizer = source_name(source), None, partial(_rows_per_piece, unencoded)
    if is_parquet(source):
        pieces, n_lines = _parquet_pieces(parquet_files(source), sizer)
    elif not is_path(source):
        pieces, n_lines = _held_pieces(read_table(source, named, dialect), sizer)
    elif _is_seekable_text(source, dialect):
        pieces, n_lines = _text_pieces(os.path.abspath(source), name, named, sizer)
    else:
        with open_bytes(source) as file:
            if file.peek(4).startswith((PARQUET, *WORKBOOKS)):
                pieces, n_lines = _held_pieces(from_bytes(file.read(), name, named, None), sizer)
            elif is_remote:
                raise ValueError(
                    f"The workers cannot read {name} in pieces: give them an unpacked UTF-8 file, "
                    "or Parquet."
                )
            else:
                copy = _Copy(text_blocks(file, name, dialect.encoding, _BLOCK))
                pieces, n_lines = _text_pieces(copy.path, name, named, sizer)
    preview = replace(_preview(pieces, name), dialect=dialect)
    table = LargeTable(name, Batches.of(pieces, on_dask), preview, n_lines)
    weakref.finalize(table, lambda _: None, copy)  # the copy lives as long as the table
    return table


class _Copy:
    def __init__(self, blocks: Iterator[str]) -> None:
        handle, self.path = tempfile.mkstemp(prefix="kinlearn-", suffix=".csv")
        weakref.finalize(self, Path(self.path).unlink, missing_ok=True)
        with open(handle, "w", encoding="utf-8", newline="") as file:
            file.writelines(blocks)


def _is_seekable_text(source: Any, dialect: Dialect) -> bool:
    start = opening(source)
    if not start or start.startswith((GZIP, *WORKBOOKS)) or dialect.encoding not in (None, "utf-8"):
        return False
    with open(source, "rb") as file:
        return b"\r" not in file.read(_BLOCK).replace(b"\r\n", b"").rstrip(b"\r")


def _rows_per_piece(unencoded: Sequence[str], probe: Table) -> int:
    """A column of text may become many features."""
    width, skipped = 0, set(map(fold, unencoded))
    for column in probe.frame:
        is_text = column.dtype in (pl.String, pl.Categorical, pl.Enum) and (
            2 * column.cast(pl.String).str.contains(r"^[-+\d.,e ]+$").sum() < column.count()
        )
        width += (
            min(column.n_unique(), MAX_LEVELS)
            if is_text and fold(column.name) not in skipped
            else 1
        )
    return min(max(_MOST_VALUES // max(width, 1), _FEWEST_ROWS), MOST_ROWS)


def _same_table(table: Table, numbers: Collection[str]) -> Table:
    return table


def _held_pieces(table: Table, sizer: _Sizer) -> tuple[list[Piece], int]:
    parts = table.cut(sizer(table.keep(np.arange(len(table.frame)) < _PROBE_ROWS)))
    return [Piece(partial(_same_table, part)) for part in parts], len(table.frame)


def _read_parquet(file: ParquetFile, first: int, n_rows: int, numbers: Collection[str]) -> Table:
    return file.read(first, n_rows)


def _parquet_pieces(files: list[ParquetFile], sizer: _Sizer) -> tuple[list[Piece], int]:
    step = sizer(max(files, key=lambda file: file.n_rows).read(0, _PROBE_ROWS))
    pieces, offset = [], 0
    for file in files:
        firsts = range(0, file.n_rows, step)
        pieces += [Piece(partial(_read_parquet, file, first, step), offset) for first in firsts]
        offset += file.n_rows
    return pieces, offset


class _Lines(NamedTuple):
    """The bytes from `start` to `stop` of a file that had this `stamp`, which begin line `first`."""

    layout: Layout
    path: str
    stamp: tuple[int, int]
    start: int
    stop: int
    first: int

    def read(self, numbers: Collection[str]) -> Table:
        name = self.layout.name
        if _stamp(self.path) != self.stamp:
            raise ValueError(f"{name} changed while it was being read.")
        with open(self.path, "rb") as file:
            file.seek(self.start)
            content = io.BytesIO(file.read(self.stop - self.start))
        text = "".join(text_blocks(content, name, None, -1, self.first))
        table = without_empty_rows(self.layout.table(text, self.first, numbers))
        return without_totals(table) if self.stop == self.stamp[0] else table


def _stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, int(status.st_mtime)


def _text_pieces(
    path: str, name: str, named: Sequence[str], sizer: _Sizer
) -> tuple[list[Piece], int]:
    stamp = _stamp(path)
    with open(path, "rb") as file:
        lines = text_blocks(file, name, None)
        head = list(islice(lines, HEADER_SEARCH_ROWS))
        layout = Layout.find(head, name, named)
        del lines
        file.seek(0)
        for _ in range(layout.skipped):
            file.readline()
        first, spans = layout.skipped + 1, []
        size = _BLOCK // 16  # a small first piece tells how large the others should be
        size = min(size, MOST_ROWS * len("".join(head)) // len(head) + 1)
        while (start := file.tell()) < stamp[0]:
            # The foot of the file stays whole, so that a row of totals is not alone.
            content = file.read(size if stamp[0] - start > 1.5 * size else stamp[0] - start)
            content = _to_end_of_row(file, content, name, first)
            spans.append(_Lines(layout, path, stamp, start, start + len(content), first))
            first += content.count(b"\n")
            if len(spans) == 1 and len((probe := spans[0].read(())).frame):
                size = min(sizer(probe) * len(content) // len(probe.frame), _MOST_BYTES)
            report_share(file.tell() / stamp[0])
    return [Piece(span.read) for span in spans], first - layout.skipped


def _to_end_of_row(file: Any, content: bytes, name: str, first: int) -> bytes:
    """Read on to a line end outside quotes. If a stray quotation mark hides it, any line end will do:
    the parser is strict, so a cut within a cell is an error and never a misreading."""
    line = file.readline(LONGEST_LINE)
    if len(line) == LONGEST_LINE:
        raise too_long(name, first + content.count(b"\n"))
    content += line
    if b'"' in content and content.count(b'"') % 2:
        rest, place = bytearray(), file.tell()
        while len(rest) < LONGEST_LINE and (line := file.readline(LONGEST_LINE)):
            rest += line
            if line.count(b'"') % 2:
                return content + rest
        file.seek(place)
    return content


def _preview(pieces: list[Piece], name: str) -> Table:
    """The first rows of pieces from across the table; or all the rows, if they are few."""
    places = np.unique(np.linspace(0, len(pieces) - 1, _PREVIEW_PIECES).round().astype(int))
    heads = (islice(pieces[k].read(()).cut(_PROBE_ROWS), 1) for k in places if pieces)
    # A slice of text would keep its whole piece in memory.
    tables = [
        replace(t, frame=pl.DataFrame.deserialize(io.BytesIO(t.frame.serialize())))
        for each in heads
        for t in each
    ]
    if not tables:
        raise ValueError(f"{name} has no rows of data.")
    return Table.stacked(tables)
