"""Which rows of a sheet or a text file are its header and its data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from kinlearn.tabular.table import Table, fold, no_such_column

HEADER_SEARCH_ROWS = 100
_TOTAL = r"(?i)^\s*((grand |sub-?)?totals?|sum)\s*:?\s*$"

Record = tuple[int, list[str]]  # a row's number and its cells


def find_header(
    name: str, named: Sequence[str], heads: dict[Any, list[Record]]
) -> tuple[Any, Record]:
    """The reading and the row that are the header, given the first rows under each reading.

    That is the widest row with all the named columns. With none named, it is the first row that is
    mostly filled, under the reading that gives the most rows of one width.
    """
    heads = {key: [row for row in head if _filled(row)] for key, head in heads.items()}
    candidates = [(key, row) for key, head in heads.items() for row in head]
    if not candidates:
        raise ValueError(f"{name} is empty.")
    wanted = {fold(column) for column in named}

    def found(row: Record) -> set[str]:
        return wanted.intersection(map(fold, row[1]))

    def regularity(key: Any) -> tuple[bool, int, int]:
        widths = Counter(len(cells) for _, cells in heads[key] if len(cells) > 1)
        return bool(heads[key]), max(widths.values(), default=0), max(widths, default=0)

    key, header = max(candidates, key=lambda pair: (len(found(pair[1])), _filled(pair[1])))
    if not found(header):
        key = max(heads, key=regularity)
        fullest = max(map(_filled, heads[key]))
        # An index column, as pandas writes it, has no name.
        header = next(row for row in heads[key] if _filled(row) + (not row[1][0]) >= 0.7 * fullest)
    for column in named:
        if fold(column) not in found(header):
            raise ValueError(no_such_column(name, column, [c.strip() for c in header[1] if c]))
    return key, header


def _filled(row: Record) -> int:
    return sum(bool(cell.strip()) for cell in row[1])


def with_header(table: Table, header: list[str]) -> Table:
    names = [cell.strip() for cell in header]
    for column, count in Counter(filter(None, names)).items():
        if column.startswith("^") and column.endswith("$"):  # Polars would take it for a pattern
            raise ValueError(
                f"{table.name}: the column {column!r} needs a name without ^ and $ round it."
            )
        if count > 1:
            raise ValueError(f"{table.name} has {count} columns named {column!r}.")
    columns, notes = [], list(table.notes)
    for place, (name, cells) in enumerate(zip(names, table.frame, strict=True), 1):
        if cells.dtype == pl.String:
            cells = cells.str.strip_chars().replace("", None)
        if name:
            columns.append(cells.alias(name))
        elif cells.count():
            notes.append(f"Column {place} has no name, and was left out.")
    return replace(table, frame=pl.DataFrame(columns), notes=tuple(notes))


def tidy(table: Table, is_last: bool = True) -> Table:
    """Leave out rows that are not data: empty ones, and totals at the foot of the last piece."""
    if all(column.has_nulls() for column in table.frame):
        filled = table.frame.select(pl.any_horizontal(pl.all().is_not_null()))
        table = table.keep(filled.to_series().to_numpy())
    for column in table.frame.select(pl.col(pl.String)) if is_last and len(table.frame) > 1 else ():
        if column.tail(1).str.contains(_TOTAL).any() and column.str.contains(_TOTAL).sum() == 1:
            note = f"Row {table.row_numbers[-1]} holds totals, and was left out."
            table = table.keep(np.arange(len(column)) < len(column) - 1)
            return replace(table, notes=(*table.notes, note))
    return table
