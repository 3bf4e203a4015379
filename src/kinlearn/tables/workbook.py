"""Spreadsheets, from bytes to the cells that a person would see."""

import zipfile
import zlib
from collections.abc import Callable, Sequence
from typing import Any
from xml.etree.ElementTree import ParseError

import fastexcel
import numpy as np
import polars as pl

from kinlearn._base.words import counted
from kinlearn.tables.header import HEADER_SEARCH_ROWS, Record, find_header, with_header
from kinlearn.tables.sheet_markup import Markup, read_markup
from kinlearn.tables.table import Table, listing

_DAMAGE = (
    fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, KeyError,
    ParseError,
)  # fmt: skip
# A spreadsheet stores a duration as a date counted from 1900 or 1904. Few real dates are so early.
_EARLY_DATE = r"^(1899|190[0-4])-\d\d-\d\d \d\d:"


class _Sheet:
    def __init__(self, book: Any, name: str, markup: Markup) -> None:
        self._book, self.name, self.markup = book, name, markup
        head = self._open("string", HEADER_SEARCH_ROWS)
        self.is_visible, self._head = head.visible == "visible", head.to_polars()
        # The parser leaves out the empty columns on the left.
        self._left = next((column.absolute_index for column in head.selected_columns), 0)

    def _open(self, dtype: str, n_rows: int | None = None) -> Any:
        options = {"header_row": None, "skip_rows": 0, "n_rows": n_rows}
        return self._book.load_sheet(self.name, dtypes=dtype, **options)

    def _load(self, dtype: str) -> list[pl.Series]:
        return self._open(dtype).to_polars().get_columns()

    def head(self) -> list[Record]:
        text = self._head.get_columns()
        self._fill_merged(text, [column.clear(len(column)) for column in text])
        return list(enumerate(map(list, pl.DataFrame(text).fill_null("").rows()), 1))

    def hidden_columns(self, header: list[str]) -> list[str]:
        spans, named = self.markup.hidden_columns, enumerate(header, self._left)
        return [name for k, name in named if name and any(k in span for span in spans)]

    def cells(self, first: int) -> tuple[pl.DataFrame, pl.DataFrame]:
        """From the row at position `first`: the text, and the numbers as `Table.stored` has them."""
        text, stored = self._load("string"), self._load("float")
        # Text such as "1.125" loads as a float too, but only a true number loads as a boolean.
        for k, truth in enumerate(self._load("boolean")):
            stored[k] = pl.select(pl.when(truth.is_not_null()).then(stored[k])).to_series()
            # Numbers loaded as text are rounded to nine decimals. Those that this changed are restored.
            is_rounded = text[k].cast(pl.Float64, strict=False) != stored[k]
            exact = pl.when(is_rounded).then(stored[k].cast(pl.String)).otherwise(text[k])
            text[k] = pl.select(exact).to_series()
        self._read_durations(text, stored, first)
        for column, formulas in self.markup.uncalculated.items():
            if 0 <= (k := column - self._left) < len(text):
                rows = [row for row in formulas if row < len(text[k])]
                text[k].scatter(rows, [formulas[row] for row in rows])
                stored[k].scatter(rows, float("nan"))
        self._fill_merged(text, stored)
        return pl.DataFrame(text)[first:], pl.DataFrame(stored)[first:]

    def _read_durations(self, text: list[pl.Series], stored: list[pl.Series], first: int) -> None:
        """As seconds, in each column whose dates are all early.

        The text stays, for a model that knows the column as dates: 1900-01-01 may stand for a gap.
        """
        early = [int(column[first:].str.contains(_EARLY_DATE).sum()) for column in text]
        for k, spans in enumerate(self._load("duration") if any(early) else ()):
            if early[k] and early[k] >= spans[first:].count():
                stored[k] = (spans.dt.total_milliseconds() / 1000).fill_null(stored[k])

    def _fill_merged(self, text: list[pl.Series], stored: list[pl.Series]) -> None:
        """Copy a merged cell down all its rows.

        A number is copied across its columns too; a title is not.
        """
        origins: dict[int, np.ndarray] = {}  # for each column, where each of its cells comes from
        height = len(text[0]) if text else 0
        for rows, columns in self.markup.merged:
            if 0 <= (left := columns.start - self._left) < len(text) and rows.start < height:
                width = len(columns) if stored[left][rows.start] is not None else 1
                for k in range(left, min(left + width, len(text))):
                    if k not in origins:
                        origins[k] = k * height + np.arange(height)
                    origins[k][rows.start : rows.stop] = left * height + rows.start
        for cells in (text, stored) if origins else ():
            everything = pl.concat(cells)
            for k, places in origins.items():
                cells[k] = everything.gather(places).alias(cells[k].name)


def read_workbook(
    content: bytes, name: str, named: Sequence[str], check_width: Callable[[int], None]
) -> Table:
    try:
        markups, book = read_markup(content, name), fastexcel.read_excel(content)
        sheets = [_Sheet(book, each, markups.get(each, Markup())) for each in book.sheet_names]
        heads = {sheet: sheet.head() for sheet in sheets}
        try:
            visible = {sheet: head for sheet, head in heads.items() if sheet.is_visible}
            sheet, (header_row, header) = find_header(name, named, visible)
        except ValueError:
            sheet, (header_row, header) = find_header(name, named, heads)
        while (header_row + 1, header) in heads[sheet]:  # its cells are merged over several rows
            header_row += 1
        check_width(sum(map(bool, header)))
        text, stored = sheet.cells(header_row)
    except _DAMAGE as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(
            f"{name} is not a spreadsheet that can be read ({reason}); if it is another kind of "
            "archive, save its table as CSV or Parquet."
        ) from error
    notes = [f"Read the sheet {sheet.name!r}, one of {len(heads)}."] * (len(heads) > 1)
    if n_hidden := sheet.markup.n_hidden_rows:
        notes.append(
            "The sheet's " + counted(n_hidden, "hidden row", " were read with the others.")
        )
    if hidden := sheet.hidden_columns(header):
        notes.append(
            f"What the sheet hides was read too: {counted(len(hidden), 'column')}, {listing(hidden)}."
        )
    rows = header_row + 1 + np.arange(len(text))
    return with_header(Table(name, text, rows, notes=tuple(notes), stored=stored), header)
