"""Cells as numbers, with either decimal mark."""

from collections.abc import Callable

import numpy as np
import polars as pl

from kinlearn.tables.table import Table
from kinlearn.tables.text import value_text

Usual = Callable[[], str | None]  # gives the convention for cells that fit more than one

_CURRENCY = r"\s?[$€£¥₹]\s?"
_WITH_UNIT = r"^[+-]?\d[\d.,]*\s?[\p{L}°][\p{L}°/ .]{0,7}[23]?$"
_LARGEST = 1e100  # squares and their sums must stay finite


def _parse(text: pl.Series, decimal: str) -> pl.Series:
    """Null where a cell is not a number. A percentage is its fraction, as in a spreadsheet."""
    mark, group = (r"\.", "[, ']") if decimal == "." else (",", r"[. ']")
    whole = rf"[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}|\d*"
    bare = (
        text.str.replace(_CURRENCY, "")
        .str.replace("−", "-", literal=True)
        .str.replace(r"^\(([\d., ]+)\)$", "-$1")
        .str.replace(r"\s?%$", "")
    )
    valid = bare.str.contains(rf"^[+-]?(({whole})({mark}\d*)?(e[+-]?\d+)?|inf|infinity)$")
    values = bare.str.replace_all(group, "").str.replace(mark, ".").cast(pl.Float64, strict=False)
    scaled = pl.when(text.str.ends_with("%")).then(values / 100).otherwise(values)
    return pl.select(pl.when(valid).then(scaled)).to_series()


def loose_numbers(column: pl.Series) -> np.ndarray:
    """A line for each decimal mark, with NaN where a cell is no number under it."""
    text = value_text(column)
    return np.array([_parse(text, mark).to_numpy() for mark in ".,"])


def proven_mark(column: pl.Series) -> str | None:
    """The decimal mark, if only one makes every cell a number."""
    text = value_text(column).drop_nulls()
    readable = [mark for mark in ".," if not _parse(text, mark).has_nulls()]
    return readable[0] if len(readable) == 1 else None


def _best_reading(
    table: Table, column: pl.Series, given: str | None, usual: Usual
) -> tuple[pl.Series, pl.Series, str | None]:
    """The numbers, where a cell is neither a number nor missing, and the mark, if any shows."""
    plain = column.cast(pl.Float64, strict=False).fill_nan(None)
    odd = plain.is_null() & column.is_not_null()
    # The usual case, quickly: every cell is a number, and no point could be a thousands mark.
    has_points = given != "," or table.separator is None  # stored numbers are always spelt so
    is_plain = given == "." or (has_points and not _could_be_grouped(column))
    if is_plain and value_text(column.filter(odd)).is_null().all():
        pointed = column.filter(~odd).str.contains(".", literal=True).any()
        return plain, pl.repeat(False, len(plain), eager=True), "." if pointed else given
    text = value_text(column)
    readings = {mark: _parse(text, mark) for mark in given or ".,"}
    mark = min(readings, key=lambda mark: readings[mark].null_count())
    if not given and readings["."].null_count() == readings[","].null_count():
        differs = (readings["."] != readings[","]).fill_null(False)
        if not differs.any():
            return readings[mark], readings[mark].is_null() & text.is_not_null(), None
        if readings["."].null_count() == text.null_count():
            is_english = table.separator != ";" and not text.str.contains(",").any()
            if not (mark := usual() or "." * is_english):
                problem = "which may have a decimal or a thousands mark"
                advice = "pass --decimal . or --decimal , to say which"
                raise table.fault(column, differs, f"{problem}: {advice}")
    return readings[mark], readings[mark].is_null() & text.is_not_null(), mark


def _could_be_grouped(column: pl.Series) -> bool:
    pointed = column.filter(column.str.contains(".", literal=True))
    return len(pointed) > 0 and bool(pointed.str.contains(r"^[+-]?[1-9]\d{0,2}\.\d{3}$").all())


def read_numbers(
    table: Table, column: pl.Series, mark: str | None, usual: Usual, advice: str = ""
) -> tuple[pl.Series, str | None]:
    """Finite numbers or gaps, and the decimal mark. Any other cell is an error.

    With no `mark`, the cells decide, and where they fit either mark, `usual` does.
    """
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        values = column.cast(pl.Float64)
    elif column.dtype == pl.Duration:
        values = column.dt.total_microseconds() / 1e6
    else:
        values, stray, mark = _best_reading(table, column.cast(pl.String), mark, usual)
        if stray.any():
            raise table.fault(column, stray, f"which is not a number{advice}")
    if (too_large := np.abs(numbers := values.to_numpy()) > _LARGEST).any():
        raise table.fault(column, too_large, "which is infinite or too large to use")
    return pl.Series(numbers), mark


def looks_numeric(sample: pl.Series) -> bool:
    """Whether most of these cells, from `value_text` and none missing, were meant as numbers.

    Numbers with a unit count, so that they are reported instead of becoming categories. Codes
    with leading zeros do not.
    """
    if sample.str.contains(r"^0\d+$").any() and sample.str.contains(r"^\d+$").all():
        return bool(sample.str.len_chars().max() == 2)  # but hours and months are often padded
    distinct = sample.unique()
    # One frequent word, such as "unknown", must not outvote many different numbers.
    sample = distinct if len(distinct) > 20 else sample
    is_number = _parse(sample, ".").is_not_null() | _parse(sample, ",").is_not_null()
    if len(distinct) > 20:
        is_number |= sample.str.contains(_WITH_UNIT)
    return is_number.sum() > len(sample) / 2
