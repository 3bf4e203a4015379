"""Rows below the header that are not data: empty ones, and totals."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from kinlearn.tables.numbers import loose_numbers
from kinlearn.tables.table import Table

_TOTAL = (
    r"(?i)^\s*((grand |sub-?)?total[esit]?|sum|summe|gesamt(summe|ergebnis)?|totaal|somme|"
    r"total général|итого|合计|合計)\s*:?\s*$"
)
# Among fewer or more uneven rows, one could equal the sum of the others by chance.
_FEWEST_SUMMED, _LARGEST_SHARE, _ROUNDING = 10, 0.25, 1e-4


def without_empty_rows(table: Table) -> Table:
    if not all(column.has_nulls() for column in table.frame):
        return table
    filled = table.frame.select(pl.any_horizontal(pl.all().is_not_null()))
    return table.keep(filled.to_series().to_numpy())


def ends_in_totals(table: Table) -> bool:
    """Whether the last row, and no other, is marked so; or holds the sum of a column."""
    columns = (column for column in table.frame if column.dtype == pl.String)
    text = pl.DataFrame([column.alias(str(place)) for place, column in enumerate(columns)])
    foot = text.tail(1)
    if foot.is_empty():
        return False
    cells = pl.Series(foot.row(0), dtype=pl.String)
    for place in cells.str.contains(_TOTAL).arg_true():
        if text.to_series(int(place)).str.contains(_TOTAL).sum() == 1:
            return True
    # Parsing whole columns is slow, so only those whose last number is unusually large are summed.
    recent = text.tail(_FEWEST_SUMMED + 1)
    sizes = np.nan_to_num(np.abs(loose_numbers(pl.concat(recent)))).reshape(2, foot.width, -1)
    towering = _LARGEST_SHARE * sizes[..., -1] > sizes[..., :-1].max(axis=-1, initial=0)
    suspects = np.flatnonzero((towering & sizes[..., :-1].any(axis=-1)).any(axis=0))
    return any(_ends_in_sum(text.to_series(int(place))) for place in suspects)


def _ends_in_sum(column: pl.Series) -> bool:
    for values in np.nan_to_num(loose_numbers(column), posinf=0, neginf=0):
        above, last = values[:-1], values[-1]
        is_even = np.abs(above).max() < _LARGEST_SHARE * abs(last)
        is_sum = abs(above.sum() - last) <= _ROUNDING * abs(last)
        if is_even and is_sum and np.count_nonzero(above) >= _FEWEST_SUMMED:
            return True
    return False


def without_last_row(table: Table) -> Table:
    note = f"Row {table.row_numbers[-1]} holds totals, and was left out."
    table = table.keep(np.arange(len(table.frame)) < len(table.frame) - 1)
    return replace(table, notes=(*table.notes, note))


def without_totals(table: Table) -> Table:
    """Of a whole table, or of its last batch."""
    return without_last_row(table) if len(table.frame) > 1 and ends_in_totals(table) else table


def stream_without_totals(tables: Iterable[Table]) -> Iterator[Table]:
    """A batch that may end in totals waits until the next shows that it is not the last.

    The others do not wait, since a pipe may be slow to send more.
    """
    n_rows, held = 0, None
    for table in (table for table in tables if table.n_rows):
        if held is not None:
            yield held
        n_rows += table.n_rows
        held = table if n_rows > 1 and ends_in_totals(table) else None
        if held is None:
            yield table
    if held is not None:
        yield without_last_row(held)
