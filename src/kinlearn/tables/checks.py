"""Warnings of columns and rows that should probably not be learned from."""

import re
import warnings
from collections.abc import Mapping

import numpy as np
import polars as pl

from kinlearn._base.outliers import Extremes
from kinlearn._base.words import counted
from kinlearn.tables.dates import DATE_NAME
from kinlearn.tables.ranges import shown
from kinlearn.tables.row_numbers import looks_like_id
from kinlearn.tables.table import Table, listing, quoted
from kinlearn.tables.tallies import LevelTally, NumberTally, Tally
from kinlearn.tables.text import Levels
from kinlearn.tables.variables import MICROSECONDS_PER_DAY, Variable

_FEWEST_ROWS = 20


def warn_of_near_twins(tallies: list[Tally]) -> None:
    """Warn of levels that differ only by final punctuation or by Unicode form. They stay distinct."""
    for each in tallies:
        if isinstance(each, LevelTally) and each.part in ("category", "group"):
            spellings = each.levels["name"]
            loose = spellings.str.normalize("NFKC").str.strip_chars_end(".,;")
            if len(twins := loose.filter(loose.is_duplicated() & (loose != ""))):
                names = listing(spellings.filter(loose == twins[0]).to_list())
                message = f"Column {each.column!r} has {names}, which count as different."
                warnings.warn(message, stacklevel=4)


def warn_of_codes(numbers: Mapping[str, np.ndarray]) -> None:
    """Warn of numeric columns that stand for something else: dates, row numbers or ids."""
    for name, values in numbers.items():
        warn_of_date_numbers(name, values)
        if looks_like_id(name, Extremes.of(values), len(values)) != "no":
            warn_of_id(name)


def warn_of_id(name: str, in_formula: bool = False) -> None:
    message = f"Column {name!r} looks like a row number or an id; {_advice(name, in_formula)}."
    warnings.warn(message, stacklevel=5)


def _advice(name: str, in_formula: bool = False) -> str:
    way = "of the formula" if in_formula else f"with --drop {quoted(name, in_list=True)}"
    return f"if so, leave it out {way}"


def warn_of_date_numbers(name: str, values: np.ndarray) -> None:
    if len(values) < _FEWEST_ROWS:
        return
    if DATE_NAME.search(name) and values.min() > 20_000 and values.max() < 60_000:
        what = "a spreadsheet's date numbers"
    elif (
        re.search("(?i)dat(e|um)", name)
        and not (values % 1).any()
        and 1e5 < np.median(values) < 1e8
    ):
        what = "dates with no separators"
    else:
        return
    warnings.warn(
        f"Column {name!r} looks like {what}, but is used as a plain number.", stacklevel=5
    )


def warn_of_sums(tallies: list[Tally]) -> None:
    """Warn of an unlabelled row of totals. In a table read in batches, only the tallies show it."""
    for each in tallies:
        if isinstance(each, NumberTally) and each.n_known >= _FEWEST_ROWS:
            is_half = abs(2 * each.high - each.mean * each.n_known) < 1e-4 * each.high
            if is_half and each.high**2 > 0.9 * each.squares:
                suspicion = "is the sum of all the others; if its row holds totals, remove it"
                warnings.warn(
                    f"In column {each.column!r}, {each.high:g} {suspicion}.", stacklevel=4
                )
                return


def warn_of_copies(variables: list[Variable], y: np.ndarray, in_formula: bool = False) -> None:
    """Warn of columns that copy the target. `y` is its numbers, or its labels' codes."""
    for name, part, values in variables:
        if part in ("number", "category") and _is_copy(values, y):
            warnings.warn(
                f"Column {name!r} looks like a copy of the target; {_advice(name, in_formula)}.",
                stacklevel=4,
            )


def _is_copy(values: np.ndarray | Levels, y: np.ndarray) -> bool:
    """Whether it is the target in other units, or under other names."""
    if isinstance(values, Levels):
        first = np.zeros(len(values.keys), y.dtype)
        first[values.codes] = y
        is_recoded = (first[values.codes] == y).all() and len(np.unique(first)) == len(first)
        return bool(is_recoded and len(y) >= max(_FEWEST_ROWS, 5 * len(first)) and np.ptp(y))
    known = ~np.isnan(values)
    values, y = values[known], y[known]
    if len(y) < _FEWEST_ROWS or not min(values.std(), y.std()) > 0:
        return False
    return bool(abs(np.corrcoef(values, y)[0, 1]) > 0.9999)


def warn_of_label_copies(variables: list[Variable], labels: Mapping[str, np.ndarray]) -> None:
    """Warn of columns that partition the rows exactly as one of a stream's labels does."""
    names = {_partition_key(answers): name for name, answers in labels.items()}
    for name, part, values in variables:
        codes = values.codes if isinstance(values, Levels) else values
        if part in ("number", "category") and (key := _partition_key(codes)) and key in names:
            message = (
                f"Column {name!r} looks like a copy of the label {names[key]!r}; {_advice(name)}."
            )
            warnings.warn(message, stacklevel=4)


def _partition_key(values: np.ndarray) -> bytes:
    """A key that is equal for columns that partition the rows alike. Empty if chance could match it."""
    _, first, codes, counts = np.unique(values, True, True, True)
    is_telling = (
        len(values) >= max(_FEWEST_ROWS, 5 * len(counts)) and len(values) - counts.max() >= 5
    )
    return first[codes].tobytes() if is_telling else b""


def rows_outside(name: str, usual: tuple[float, float], table: Table) -> Table:
    column = table.column(name)
    values = (
        column.dt.epoch("us") / MICROSECONDS_PER_DAY if column.dtype == pl.Datetime else column
    ).to_numpy()
    return table.keep((values < usual[0]) | (values > usual[1]))


def describe_outliers(rows: Table, name: str, usual: tuple[float, float]) -> str:
    if (column := rows.column(name)).dtype == pl.Datetime:
        value, low, high = (shown(day, "days") for day in (column.dt.epoch("d")[0], *usual))
    else:
        value, low, high = (shown(number, "number") for number in (column[0], *usual))
    more = f" The same holds for {counted(rows.n_rows - 1, 'more row')}." if rows.n_rows > 1 else ""
    return (
        f"{rows.name}, row {rows.row_numbers[0]}: column {name!r} has {value}, which lies far "
        f"outside the other values ({low} to {high}).{more}"
    )


def warn_of_outliers(rows: Table, name: str, usual: tuple[float, float]) -> None:
    warnings.warn(
        f"{describe_outliers(rows, name, usual)} One wild value can spoil a model: if it is a slip, "
        "or stands for a gap, correct it or leave the cell empty.",
        stacklevel=4,
    )
