"""Spreadsheets, from bytes to cells."""

import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any

import fastexcel
import numpy as np
import polars as pl

from kinlearn._base.memory import require_memory
from kinlearn.tables.header import HEADER_SEARCH_ROWS, find_header, with_header
from kinlearn.tables.table import Table

_DAMAGE = (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_MEMORY_PER_BYTE, _FLOATS_PER_CELL = 4, 10
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,7})"[^>/]*>')


def _require_room(content: bytes, name: str) -> None:
    """The parser holds every cell up to the furthest, and ends the process if it cannot."""
    if not content.startswith(b"PK"):  # the older format is not packed, and has few columns
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        size = sum(member.file_size for member in archive.infolist())
        require_memory(size * _MEMORY_PER_BYTE / 8, f"Unpacking {name}", "save it as CSV")
        for member in archive.namelist():
            if member.startswith("xl/worksheets/") and member.endswith(".xml"):
                columns, rows = {b"A"}, b"0"
                for cell in _FILLED_CELL.finditer(archive.read(member)):
                    columns.add(cell[1])
                    rows = cell[2]
                letters = max(columns, key=_width)
                what = f"{name}, whose cells reach to {(letters + rows).decode()},"
                require_memory(
                    _FLOATS_PER_CELL * int(rows) * _width(letters), what, "clear stray ones"
                )


def _width(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(letters[::-1]))


def read_workbook(content: bytes, name: str, named: Sequence[str]) -> Table:
    try:
        _require_room(content, name)
        book = fastexcel.read_excel(content)

        def load(sheet: str, dtype: Any, n_rows: int | None = None) -> pl.DataFrame:
            options: dict[str, Any] = {"header_row": None, "skip_rows": 0, "n_rows": n_rows}
            return book.load_sheet(sheet, dtypes=dtype, **options).to_polars()

        heads = {
            sheet: list(
                enumerate(
                    map(list, load(sheet, "string", HEADER_SEARCH_ROWS).fill_null("").rows()), 1
                )
            )
            for sheet in book.sheet_names
        }
        sheet, (header_row, header) = find_header(name, named, heads)
        text, numbers = load(sheet, "string")[header_row:], load(sheet, "float")[header_row:]
    except _DAMAGE as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(
            f"{name} is not a spreadsheet that can be read ({reason}); if it is another kind of "
            "archive, save its table as CSV or Parquet."
        ) from error
    # Numbers read as text are rounded to nine decimals; those that this changed are restored.
    frame = pl.select(
        pl.when(column.cast(pl.Float64, strict=False) != exact)
        .then(exact.cast(pl.String))
        .otherwise(column)
        .alias(column.name)
        for column, exact in zip(text, numbers, strict=True)
    )
    notes = (f"Read the sheet {sheet!r}, one of {len(heads)}.",) if len(heads) > 1 else ()
    return with_header(
        Table(name, frame, header_row + 1 + np.arange(len(frame)), notes=notes), header
    )
