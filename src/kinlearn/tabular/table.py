"""A table whose cells have not been interpreted yet, and that can say where each came from."""

import difflib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from kinlearn._base.validation import check_choice


@dataclass(frozen=True)
class Dialect:
    """What the user has said about how a file is written. None leaves it to the file's contents."""

    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None

    def __post_init__(self) -> None:
        if self.decimal is not None:
            check_choice("--decimal", self.decimal, [".", ","])
        if self.date_order is not None:
            check_choice("--date-order", self.date_order, ["dmy", "mdy", "ymd"])


@dataclass(frozen=True)
class Table:
    name: str
    frame: pl.DataFrame
    row_numbers: np.ndarray  # as an editor or a spreadsheet shows them
    dialect: Dialect = field(default_factory=Dialect)
    separator: str | None = None  # None where the source stores numbers as numbers
    notes: tuple[str, ...] = ()

    def column(self, name: str) -> pl.Series:
        """The column of this name, or else the only one that differs by case or spacing."""
        if name in self.frame.columns:
            return self.frame[name]
        matches = [column for column in self.frame.columns if fold(column) == fold(name)]
        if len(matches) > 1:
            raise ValueError(f"{self.name}: {name!r} could be any of {listing(matches)}.")
        if not matches:
            raise ValueError(no_such_column(self.name, name, self.frame.columns))
        return self.frame[matches[0]]

    def keep(self, wanted: np.ndarray) -> "Table":
        return replace(self, frame=self.frame.filter(wanted), row_numbers=self.row_numbers[wanted])

    def fault(self, column: pl.Series, where: pl.Series | np.ndarray, problem: str) -> ValueError:
        """An error that names the first cell of `column` for which `where` holds."""
        index = int(np.argmax(np.asarray(where)))
        value = "nothing" if column[index] is None else _short(str(column[index]))
        place = f"{self.name}, row {self.row_numbers[index]}"
        return ValueError(f"{place}: column {column.name!r} has {value}, {problem}.")


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", str(name)).casefold().split())


def listing(values: Sequence[str], most: int = 8) -> str:
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(_short, values[:most])) + more


def no_such_column(source: str, name: str, columns: Sequence[str]) -> str:
    close = difflib.get_close_matches(str(name), columns, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"it has {listing(columns, 12)}."
    return f"{source} has no column {name!r}; {hint}"


def _short(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:37] + "...")
