"""A batch of rows in memory, which can say where each of its cells came from."""

import csv
import difflib
import io
import re
import shlex
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from kinlearn._base.notices import Notice
from kinlearn._base.validation import check_choice
from kinlearn.tables.extensions import without_extension

_MARKS, _ORDERS = [".", ","], ["dmy", "mdy", "ymd"]


@dataclass(frozen=True)
class Dialect:
    """What the user has said about how a file is written. None leaves it to the file's contents."""

    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None

    def __post_init__(self) -> None:
        if self.decimal is not None:
            check_choice("--decimal", self.decimal, _MARKS)
        if self.date_order is not None:
            check_choice("--date-order", self.date_order, _ORDERS)


@dataclass(frozen=True)
class Table:
    """A batch of cells in a Polars `frame`, with the row numbers that errors need.

    In a spreadsheet or a column of Python objects, text and numbers can be mixed. `frame` then has
    them all as text, and `stored` has the numbers' exact values, with null for other cells and NaN
    for a formula that has no value.

    `ragged` has the number of each row with too few or too many fields, and the error to raise
    unless that row turns out to be a note under the table."""

    name: str
    frame: pl.DataFrame
    row_numbers: np.ndarray  # as an editor or a spreadsheet shows them
    dialect: Dialect = field(default_factory=Dialect)
    separator: str | None = None  # None where the source stores numbers as numbers
    notes: tuple[str, ...] = ()
    notices: tuple[Notice, ...] = ()  # of rows that were left out
    stored: pl.DataFrame | None = None
    ragged: tuple[tuple[int, str], ...] = ()

    @property
    def n_rows(self) -> int:
        return len(self.row_numbers)  # a frame with no columns has no height

    @classmethod
    def stacked(cls, tables: Sequence["Table"]) -> "Table":
        """The rows of tables that have the same columns, in types that hold them all."""
        try:
            frame = pl.concat(
                _with_common_levels([each.frame for each in tables]), how="vertical_relaxed"
            )
        except pl.exceptions.PolarsError as error:
            reason = str(error).splitlines()[0]
            raise ValueError(
                f"{tables[0].name} and the files beside it have clashing types ({reason})."
            ) from error
        stored = [table.stored for table in tables if table.stored is not None]
        return replace(
            tables[0],
            frame=frame,
            row_numbers=np.concatenate([table.row_numbers for table in tables]),
            stored=pl.concat(stored) if stored else None,
            notes=tuple(dict.fromkeys(note for table in tables for note in table.notes)),
            ragged=tuple(row for table in tables for row in table.ragged),
        )

    def read(self, first: int, n_rows: int) -> "Table":
        """Up to `n_rows` rows from position `first`. `ParquetFile` has the same method."""
        span = slice(first, first + n_rows)
        return self._rows(lambda frame: frame[span], span)

    def keep(self, wanted: np.ndarray) -> "Table":
        return self._rows(lambda frame: frame.filter(wanted), wanted)

    def _rows(self, take: Callable[[pl.DataFrame], pl.DataFrame], which: Any) -> "Table":
        stored = None if self.stored is None else take(self.stored)
        return replace(
            self, frame=take(self.frame), row_numbers=self.row_numbers[which], stored=stored
        )

    def find(self, name: str) -> str:
        if self.frame.get_column(name, default=None) is not None:
            return name
        return find_column(self.name, name, self.frame.columns)

    def column(self, name: str) -> pl.Series:
        """The column as an unnamed series, since Polars would take a name such as "^x$" for a pattern."""
        if (cells := self.frame.get_column(name, default=None)) is None:
            cells = self.frame.get_column(self.find(name))
        return without_extension(cells).alias("")

    def stored_numbers(self, name: str) -> pl.Series | None:
        found = (
            None if self.stored is None else self.stored.get_column(self.find(name), default=None)
        )
        return None if found is None else found.alias("")

    def written(self, name: str) -> pl.Series:
        """The cells as text, without those that are stored as numbers."""
        text, stored = self.column(name).cast(pl.String), self.stored_numbers(name)
        return (
            text if stored is None else pl.select(pl.when(stored.is_null()).then(text)).to_series()
        )

    def others(self, names: Sequence[str]) -> list[str]:
        """The columns besides these, and besides an index that pandas or Dask stored."""
        named = set(map(self.find, names))
        return [name for name in self.frame.columns if name not in named and not is_index(name)]

    def fault(self, name: str, where: pl.Series | np.ndarray, problem: str) -> ValueError:
        """An error that names the first cell of the column for which `where` holds."""
        index = int(np.argmax(np.asarray(where)))
        cell = self.column(name)[index]
        value = "nothing" if cell is None or cell != cell else _short(str(cell))
        place = f"{self.name}, row {self.row_numbers[index]}"
        return ValueError(f"{place}: column {self.find(name)!r} has {value}, {problem}.")


def _with_common_levels(frames: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """Make an Enum column an unordered Categorical, if the batches declare different levels for it."""
    enums = {name for name, dtype in frames[0].schema.items() if isinstance(dtype, pl.Enum)}
    unlike = {n for n in enums for each in frames if each.schema.get(n) != frames[0].schema[n]}
    if not unlike:
        return frames
    return [
        pl.DataFrame(
            [c.cast(pl.String).cast(pl.Categorical) if c.name in unlike else c for c in each]
        )
        for each in frames
    ]


def find_column(source: str, name: str, columns: Sequence[str]) -> str:
    """The column of this name, or else the only one that differs by case or spacing."""
    if name in columns:
        return name
    matches = [column for column in columns if fold(column) == fold(name)]
    if len(matches) > 1:
        raise ValueError(f"{source}: {name!r} could be any of {listing(matches)}.")
    if not matches:
        raise ValueError(no_such_column(source, name, columns))
    return matches[0]


def is_index(name: str) -> bool:
    """Whether it is a name that pandas, Dask or Polars gives to an unnamed index."""
    return bool(re.fullmatch(r"|__index_level_\d+__|__null_dask_index__|Unnamed: 0(\.\d+)?", name))


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", str(name)).casefold().split())


def _short(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:37] + "...")


def listing(values: Sequence[str], most: int = 8, show: Callable[[str], str] = _short) -> str:
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(show, values[:most])) + more


def quoted(name: str, *, in_list: bool = False) -> str:
    """A name as an option's value, ready to paste into a shell.

    `in_list` is for an option that takes A,B, which would split the name at a comma.

    >>> print(quoted("age"), quoted("Store ID"), quoted("Sales, net", in_list=True))
    age 'Store ID' '"Sales, net"'
    """
    if in_list:
        csv.writer(line := io.StringIO(), lineterminator="").writerow([name])
        name = line.getvalue()
    return shlex.quote(name)


def no_such_column(source: str, name: str, columns: Sequence[str]) -> str:
    close = difflib.get_close_matches(str(name), columns, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"it has {listing(columns, 12)}."
    return f"{source} has no column {name!r}; {hint}"
