"""Cells as numbers, with either decimal mark. A time of day or a duration is its seconds."""

from dataclasses import replace

import numpy as np
import polars as pl

from kinlearn.tables.clocks import are_times, looks_like_times, read_seconds
from kinlearn.tables.column_type import ColumnType, Usual
from kinlearn.tables.money import (
    AROUND_AMOUNT,
    CURRENCY,
    LIKE_A_NAME,
    WITH_DECIMAL_POINT,
    currencies,
    first_clash,
)
from kinlearn.tables.table import Table
from kinlearn.tables.text import value_text

MOST_BANDS = 100
_WITH_UNIT = r"^[+-]?\d[\d.,]*\s?[\p{L}°][\p{L}°/ .]{0,7}[23]?$"
# Every number matches this, and most names do not. PT5M is a duration.
MAY_BE_NUMBER = rf"^([^a-z]|inf|e[+-]?\d|pt?\d|{CURRENCY})"
_OPEN_BAND = (
    r"^(\d+ ?(\+|plus|(or|and|&) (more|over|above|older|up|higher|greater|less|fewer|under|"
    r"below|lower|younger))|([<>≤≥]=?|under|over|below|above|less than|more than|up to) ?\d+)$"
)
_LARGEST = 1e100  # squares and their sums must stay finite


def _parse(text: pl.Series, decimal: str) -> pl.Series:
    """Parse with this decimal mark, giving null for other text. 5% is 0.05, as in a spreadsheet."""
    mark, group = (r"\.", "[, '’]") if decimal == "." else (",", r"[. '’]")
    whole = rf"[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}|\d*"
    cell = pl.col("text")
    bare = (
        cell.str.replace("−", "-", literal=True)
        .str.replace_all(AROUND_AMOUNT, "${1}${2}")
        .str.replace(r"^[-–—]$", "0")  # accountants write no money as "$-"
        .str.replace(r"(\d)[.,][-–]$", "$1")  # and whole amounts as "5,-"
        .str.replace(r"^\(([\d., ]+%?)\)$", "-$1")
        .str.replace(r"\s?%$", "")
    )
    valid = pl.col("bare").str.contains(rf"^[+-]?(({whole})({mark}\d*)?(e[+-]?\d+)?|inf|infinity)$")
    digits = pl.col("bare").str.replace_all(group, "").str.replace(mark, ".")
    scale = pl.when(cell.str.contains("%", literal=True)).then(100).otherwise(1)
    values = pl.when(valid).then(digits.cast(pl.Float64, strict=False) / scale)
    return text.to_frame("text").with_columns(bare=bare).select(values).to_series()


def loose_numbers(column: pl.Series) -> np.ndarray:
    """The cells parsed with each decimal mark, as (2, rows), with NaN where one is not a number."""
    text = value_text(column)
    return np.array([_parse(text, mark).to_numpy() for mark in ".,"])


def proven_mark(column: pl.Series) -> str | None:
    """The decimal mark, if only one makes every cell a number."""
    text = value_text(column).drop_nulls()
    readable = [mark for mark in ".," if not _parse(text, mark).has_nulls()]
    return readable[0] if len(readable) == 1 else None


def read_numbers(
    table: Table, name: str, own: ColumnType, usual: Usual, advice: str = ""
) -> tuple[pl.Series, ColumnType]:
    """Parse a column as finite numbers or gaps. Also return its type with the format found.

    Any other cell is an error. If `own` has no decimal mark, the cells decide. If they fit either
    mark, `usual` decides.
    """
    column = table.column(name)
    if isinstance(dtype := column.dtype, pl.Enum) and len(column) > 2 * len(dtype.categories) + 2:
        return _read_by_level(table, name, own, usual, advice)
    if isinstance(dtype, pl.Float64):
        values = column
    elif dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        values = column.cast(pl.Float64)
    elif dtype == pl.Duration:
        values = column.dt.total_microseconds() / 1e6
    elif dtype == pl.Time:
        values = column.cast(pl.Int64) / 1e9
    else:
        values, own = _read_text(table, name, own, usual, advice)
        if (stored := table.stored_numbers(name)) is not None:
            values = stored.fill_null(values)
    numbers = values.to_numpy()
    largest = max(np.fmax.reduce(numbers, initial=0), -np.fmin.reduce(numbers, initial=0))
    if largest > _LARGEST:
        raise table.fault(name, np.abs(numbers) > _LARGEST, "which is infinite or too large to use")
    if own.in_seconds is None and largest > 0:  # 0 is the same in any unit
        # A workbook stores its times as numbers, beside text such as 1899-12-31 13:08:00.
        has_colons = isinstance(dtype, pl.String) and column.str.contains(r"\d:\d").any()
        own = replace(own, in_seconds=isinstance(dtype, pl.Duration | pl.Time) or has_colons)
    is_plain = values.n_chunks() == 1 and not values.has_nulls()
    return values if is_plain else pl.Series(numbers), own


def _read_by_level(
    table: Table, name: str, own: ColumnType, usual: Usual, advice: str
) -> tuple[pl.Series, ColumnType]:
    """Parse only the first cell that has each of a category's levels."""
    column = table.column(name)
    codes = (
        column.to_physical().cast(pl.Int32).fill_null(-1)
        if column.has_nulls()
        else column.to_physical()
    ).to_numpy()
    rows = column.arg_unique().to_numpy()
    cells = column.gather(rows).cast(pl.String).to_frame(table.find(name))
    some = replace(table, frame=cells, row_numbers=table.row_numbers[rows], stored=None)
    values, own = read_numbers(some, name, own, usual, advice)
    by_code = np.empty(int(codes.max()) + 2)  # the last place is for the gaps
    by_code[codes[rows]] = values.to_numpy()
    return pl.Series(by_code.take(codes)), own


def _read_text(
    table: Table, name: str, own: ColumnType, usual: Usual, advice: str
) -> tuple[pl.Series, ColumnType]:
    column, mark = table.written(name), own.convention
    plain = column.cast(pl.Float64, strict=False).fill_nan(None)
    odd = plain.is_null() & column.is_not_null()
    # The usual case, quickly: every cell is a number, and no point could be a thousands mark.
    is_plain = mark == "." or (mark is None and not _could_be_grouped(column))
    if is_plain and value_text(column.filter(odd)).is_null().all():
        is_pointed = column.filter(~odd).str.contains(".", literal=True).any()
        return plain, replace(own, convention="." if is_pointed else mark)
    text = value_text(column)
    if _holds_times(table, name, text):
        if own.in_seconds is False:  # 7:30 is 27,000 seconds, and the numbers may have been hours
            problem = "but it had plain numbers before: convert the times to the unit of those"
            raise table.fault(name, are_times(text).fill_null(False), problem)
        return read_seconds(table, name, text, advice), replace(own, in_seconds=True)
    readings = {each: _parse(text, each) for each in mark or ".,"}
    values = min(readings.values(), key=pl.Series.null_count)
    if (stray := values.is_null() & text.is_not_null()).any():
        raise table.fault(name, stray, f"which is not a number{advice}")
    currency, other = first_clash(found := currencies(text), own.currency)
    if other and currency:
        problem = f"but the column's other amounts are in {currency.upper()}: convert them to one"
        raise table.fault(name, (found == other).fill_null(False), problem + " currency")
    fitting = [each for each in readings if readings[each].null_count() == values.null_count()]
    mark = fitting[0] if len(fitting) == 1 else None
    if not mark and (differs := (readings["."] != readings[","]).fill_null(False)).any():
        mark = usual() or _likely_mark(text, differs, currency, table.separator)
        if not mark:
            problem = "which may have a decimal or a thousands mark"
            raise table.fault(
                name, differs, f"{problem}: pass --decimal . or --decimal , to say which"
            )
    return readings[mark or "."], replace(own, convention=mark, currency=currency)


def _holds_times(table: Table, name: str, text: pl.Series) -> bool:
    """Whether most cells are times. A few among plain numbers, whose unit is unknown, are typos."""
    if 2 * are_times(text).sum() <= (text != "0").sum():
        return False
    if (stored := table.stored_numbers(name)) is None:
        return True
    return bool(table.column(name).filter(stored != 0).str.contains(":").all())


def _could_be_grouped(column: pl.Series) -> bool:
    pointed = column.filter(column.str.contains(".", literal=True))
    return len(pointed) > 0 and bool(pointed.str.contains(r"^[+-]?[1-9]\d{0,2}\.\d{3}$").all())


def _likely_mark(
    text: pl.Series, marked: pl.Series, currency: str | None, separator: str | None
) -> str | None:
    """Guess the decimal mark for cells such as 1,200 or 1.200, when nothing proves it; or None."""
    has_commas, examples = text.str.contains(",", literal=True).any(), text.filter(marked)
    # If 1.200 had three decimals, 900 would be written 900.000, or else 1.200 would be 1.2.
    has_whole = text.filter(~marked).str.contains(r"[1-9]\d\d").any()
    is_grouped = has_whole and examples.str.contains(r"0\D*$").any()
    if currency and has_commas:  # money seldom has three decimals
        is_prefixed = separator != ";" and examples.str.contains(r"\d\)?$").all()
        return "." if is_grouped or is_prefixed or currency in WITH_DECIMAL_POINT else None
    if currency and currency not in WITH_DECIMAL_POINT:
        return "," if is_grouped else None
    return None if has_commas or is_grouped or separator == ";" else "."


def looks_numeric(sample: pl.Series) -> bool:
    """Whether most of these cells, from `value_text` and none missing, were meant as numbers.

    Numbers with a unit count, so that they are reported instead of becoming categories. Codes
    with leading zeros do not, nor do names that only start like a currency.
    """
    if sample.str.contains(r"^0\d+$").any() and sample.str.contains(r"^\d+$").all():
        return bool(sample.str.len_chars().max() == 2)  # but hours and months are often padded
    if not sample.cast(pl.Float64, strict=False).has_nulls():
        return True
    distinct = sample.unique()
    # One frequent word, such as "unknown", must not outvote many different numbers.
    sample = distinct if len(distinct) > 20 else sample
    if looks_like_times(sample):
        return True
    is_number = _parse(sample, ".").is_not_null() | _parse(sample, ",").is_not_null()
    if sample.filter(is_number).str.contains(LIKE_A_NAME).all():
        is_number &= False
    if len(distinct) > 20:
        is_number |= sample.str.contains(_WITH_UNIT)
    return is_number.sum() > len(sample) / 2


def are_bands(distinct: pl.Series) -> bool:
    """Whether these are a few whole amounts or ranges, with an open end such as "3+" or "<18"."""
    if len(distinct) > MOST_BANDS or not distinct.cast(pl.Float64, strict=False).has_nulls():
        return False
    text = value_text(distinct).drop_nulls()
    text = text.str.replace_all(rf"(^|[^a-z])(?:{CURRENCY})|,(\d{{3}})\b|%|\.0\b", "${1}${2}")
    text = text.str.replace_all(" +", " ").str.strip_chars()
    is_open = text.str.contains(_OPEN_BAND)
    return bool(is_open.any() and (is_open | text.str.contains(r"^\d+( ?(-|–|to) ?\d+)?$")).all())
