"""Spreadsheets, from bytes to cells."""

from collections.abc import Sequence
from typing import Any

import fastexcel
import numpy as np
import polars as pl

from kinlearn.storage.header import HEADER_SEARCH_ROWS, find_header, with_header
from kinlearn.tabular.table import Table


def read_workbook(content: bytes, name: str, named: Sequence[str]) -> Table:
    try:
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
    except fastexcel.FastExcelError as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"{name} is not a spreadsheet that can be read ({reason}).") from error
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
