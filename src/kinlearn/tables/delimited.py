"""CSV and its relatives, from text to cells."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl

from kinlearn._base.words import counted
from kinlearn.tables.footer import NOTE_OPENING
from kinlearn.tables.header import Record, find_header, with_header
from kinlearn.tables.inputs import LONGEST_LINE
from kinlearn.tables.table import Table

_SEPARATORS = ",;\t|"
_ROWS_AT_ONCE = 20_000
_QUOTE, _LINE_END = b'"\n'


class Layout(NamedTuple):
    """How a file is laid out. Its data start after `skipped` lines."""

    name: str
    separator: str
    header: list[str]
    skipped: int

    @classmethod
    def find(cls, head: list[str], name: str, named: Sequence[str]) -> "Layout":
        """Find the layout from the first lines. Those above the header need not be valid CSV."""
        if head and 4 * head[0].count("\0") > len(head[0]):
            raise ValueError(
                f"{name} is not UTF-8 text: if it is UTF-16, pass --encoding utf-16-le."
            )
        heads = {mark: list(_records(head, mark, name, None)) for mark in _SEPARATORS}
        separator, (number, _) = find_header(name, named, heads)
        _, header = next(_records(head[number - 1 :], separator, name, number))
        skipped = number + "".join(header).count("\n")
        while not header[-1].strip():
            header.pop()
        return cls(name, separator, header, skipped)

    def tables(self, lines: Iterable[str], first: int, n_rows: int) -> Iterator[Table]:
        """Yield tables of up to `n_rows`, at least one, without reading ahead.

        Lines count from `first`.
        """
        records = _records(lines, self.separator, self.name, first)
        rows = self._full_rows(records)
        batch = list(islice(rows, n_rows))
        while True:
            frame = pl.DataFrame([cells for _, cells, _ in batch], self._schema(), orient="row")
            table = self._table(frame, np.array([number for number, _, _ in batch], np.int64))
            ragged = tuple((number, error) for number, _, error in batch if error)
            yield replace(table, ragged=ragged)
            if not (batch := list(islice(rows, n_rows))):
                return

    def table(self, text: str, first: int, numbers: Collection[str] = ()) -> Table:
        """Parse whole lines at once. The columns `numbers` become floats, if they are written plainly.

        Polars is fast, but pads short rows and cannot say where a fault is. So it gets only text
        that is known to be regular.
        """
        content = text.encode() + b"\n" * (not text.endswith("\n"))
        lines = _regular_rows(content, ord(self.separator), len(self.header))
        for parsed in () if lines is None else (numbers, ()) if numbers else ((),):
            try:
                # The extra first line stops Polars from taking a cell such as "x^2" for compressed
                # data.
                frame = pl.read_csv(
                    b"-\n" + content,
                    has_header=False,
                    skip_lines=1,
                    separator=self.separator,
                    schema=self._schema(parsed),
                )
            except pl.exceptions.PolarsError:
                continue
            if lines is not None and len(frame) == len(lines):
                return self._table(frame, first + lines)
        return Table.stacked(list(self.tables(io.StringIO(text), first, _ROWS_AT_ONCE)))

    def _full_rows(self, records: Iterable[Record]) -> Iterator[tuple[int, list[str], str | None]]:
        """A ragged row that may be a note becomes one cell, and comes with its error."""
        width = len(self.header)
        for number, cells in records:
            if len(cells) == width:
                yield number, cells, None
            elif len(cells) > width and not "".join(cells[width:]).strip():
                yield number, cells[:width], None
            elif "".join(cells).strip():
                error = (
                    f"{self.name}, row {number}: it has {counted(len(cells), 'field')}, starting with "
                    f"{cells[0][:30]!r}, but the header has {width}."
                )
                if "".join(cells[1:]).strip() and not re.match(NOTE_OPENING, cells[0]):
                    raise ValueError(error)
                line = self.separator.join(cells).rstrip(self.separator)
                yield number, [line, *[""] * (width - 1)], error

    def _schema(self, numbers: Collection[str] = ()) -> dict[str, type[pl.DataType]]:
        kinds = (pl.Float64 if name.strip() in numbers else pl.String for name in self.header)
        return {str(place): kind for place, kind in enumerate(kinds)}

    def _table(self, frame: pl.DataFrame, row_numbers: np.ndarray) -> Table:
        table = Table(self.name, frame, row_numbers, separator=self.separator)
        return with_header(table, self.header)


def _regular_rows(content: bytes, separator: int, width: int) -> np.ndarray | None:
    """Each row's line, from 0; or None unless all are empty or have `width` well-quoted fields."""
    codes = np.frombuffer(content, np.uint8)
    divides, ends = codes == separator, np.flatnonzero(codes == _LINE_END)
    lines = np.arange(len(ends))
    if _QUOTE in content:
        is_quote = codes == _QUOTE
        quotes = np.flatnonzero(is_quote)
        neighbours = np.append(codes[quotes[::2] - 1], codes[quotes[1::2] + 1])
        if len(quotes) % 2 or not np.isin(neighbours, [separator, _LINE_END, _QUOTE]).all():
            return None
        outside = ~np.logical_xor.accumulate(is_quote)
        divides &= outside
        lines, ends = np.append(0, lines[outside[ends]][:-1] + 1), ends[outside[ends]]
    starts = np.append(0, ends[:-1] + 1)
    fields = np.diff(np.searchsorted(np.flatnonzero(divides), ends), prepend=0) + 1
    return lines if ((fields == width) | (starts == ends)).all() else None


def _records(
    lines: Iterable[str], separator: str, name: str, first: int | None
) -> Iterator[Record]:
    """Yield rows numbered from `first`. With None, count from 1 and tolerate misplaced quotes."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))  # a cell may be a document
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=first is not None)
    number = start = first or 1
    try:
        for cells in reader:
            yield number, cells
            number = start + reader.line_num
    except csv.Error as error:
        if first is not None:
            raise ValueError(
                f"{name}, row {number}: a quotation mark is out of place ({error})."
            ) from error
