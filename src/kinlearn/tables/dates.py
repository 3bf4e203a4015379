"""Cells as dates and times."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from kinlearn.tables.numbers import Usual
from kinlearn.tables.table import Table
from kinlearn.tables.text import value_text

_SECONDS_PER_DAY = 86_400
_CLOCK = (
    r"[t ,]+(?<hour>[01]?\d|2[0-3]):(?<minute>[0-5]\d)(?::(?<second>[0-5]\d(?:\.\d+)?))?"
    r" ?(?<half>am|pm)? ?(?:z|utc|gmt|(?<sign>[+-])(?<east>\d\d):?(?<east_minutes>\d\d)?)?$"
)
# Layouts as (shape, format), once every separator is a hyphen. A shape must say how long the year is.
_PLAIN = [
    (r"\d{4}-\d\d?-\d\d?", "%Y-%m-%d"),
    (r"\d\d?-[a-z]{3}-\d{4}", "%d-%b-%Y"),
    (r"\d\d?-[a-z]{3}-\d\d", "%d-%b-%y"),
    (r"[a-z]{3}-\d\d?-\d{4}", "%b-%d-%Y"),
    (r"\d{4}-[a-z]{3}-\d\d?", "%Y-%b-%d"),
]
_BY_ORDER = {
    "dmy": [(r"\d\d?-\d\d?-\d{4}", "%d-%m-%Y"), (r"\d\d?-\d\d?-\d\d", "%d-%m-%y")],
    "mdy": [(r"\d\d?-\d\d?-\d{4}", "%m-%d-%Y"), (r"\d\d?-\d\d?-\d\d", "%m-%d-%y")],
    "ymd": [(r"\d\d-\d\d-\d\d", "%y-%m-%d")],
}
_MONTH = (
    r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\b"
)


def _calendar_days(text: pl.Series, orders: Iterable[str]) -> dict[str, pl.Series]:
    """Days since 1970 in each order, with null where a cell is no date in that order."""
    written = text.str.replace(_CLOCK, "")
    if written.str.contains(r"^\d{4}-\d\d-\d\d$").all():  # the usual case, quickly
        return dict.fromkeys(orders, written.str.to_date("%Y-%m-%d", strict=False).cast(pl.Int32))
    distinct = written.drop_nulls().unique()
    day = (
        distinct.str.replace(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", "")
        .str.replace(r"(\d)(st|nd|rd|th)\b", "$1")
        .str.replace(_MONTH, "$1")
        .str.replace(r"^(\d{4}[-/]\d\d)$", "$1-01")  # a month stands for its first day
        .str.replace(r"^([a-z]{3}[- ]\d{4})$", "1-$1")
        .str.replace_all(r"[-/., ]+", "-")
    )

    def read(order: str) -> pl.Series:
        readings = [
            pl.when(day.str.contains(f"^{shape}$")).then(day.str.to_date(layout, strict=False))
            for shape, layout in _PLAIN + _BY_ORDER[order]
        ]
        days = pl.select(pl.coalesce(readings)).to_series().cast(pl.Int32)
        return written.replace_strict(distinct, days, return_dtype=pl.Int32)

    return {order: read(order) for order in orders}


def _seconds_into_day(text: pl.Series) -> pl.Series:
    def part(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64).fill_null(0)

    twelve_hour = part("hour") % 12 + 12 * (pl.col("half") == "pm")
    hour = pl.when(pl.col("half").is_null()).then(part("hour")).otherwise(twelve_hour)
    east = (60 * part("east") + part("east_minutes")) * pl.when(pl.col("sign") == "-").then(
        -1
    ).otherwise(1)
    seconds = 3600 * hour + 60 * (part("minute") - east) + part("second")
    return text.str.extract_groups(_CLOCK).struct.unnest().select(seconds).to_series()


def read_dates(
    table: Table, column: pl.Series, order: str | None, usual: Usual, advice: str = ""
) -> tuple[pl.Series, str | None]:
    """Times or gaps, and the date order. A time with a zone is converted to UTC.

    With no `order`, the cells decide, and where they fit more than one order, `usual` does.
    """
    if column.dtype in (pl.Date, pl.Datetime):
        return column.dt.epoch("us").cast(pl.Datetime("us")), order
    text = value_text(column)
    readings = _fitting_orders(text, [order] if order else _BY_ORDER)
    days = next(iter(readings.values()))
    if (stray := days.is_null() & text.is_not_null()).any():
        raise table.fault(column, stray, f"which is not a date like the others{advice}")
    order = next(iter(readings)) if len(readings) == 1 else None
    differs = np.any([(other != days).fill_null(False) for other in readings.values()], axis=0)
    if differs.any():
        if (order := usual()) not in readings:
            problem = "whose day and month could be either way round"
            raise table.fault(column, differs, f"{problem}: pass --date-order dmy, mdy or ymd")
        days = readings[order]
    seconds = days.cast(pl.Float64) * _SECONDS_PER_DAY + _seconds_into_day(text)
    return (seconds * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us")), order


def _fitting_orders(text: pl.Series, orders: Iterable[str]) -> dict[str, pl.Series]:
    """The days in those orders that read the most cells."""
    readings = _calendar_days(text, orders)
    fewest = min(days.null_count() for days in readings.values())
    return {order: days for order, days in readings.items() if days.null_count() == fewest}


def proven_order(column: pl.Series) -> str | None:
    """The date order, if only one makes every cell a date."""
    (order, days), *others = _fitting_orders(value_text(column).drop_nulls(), _BY_ORDER).items()
    return None if others or days.has_nulls() else order


def looks_like_dates(sample: pl.Series) -> bool:
    """Whether most of these cells, from `value_text` and none missing, are dates in some order."""
    if not sample.str.contains(r"\d").any():
        return False
    readable = pl.select(pl.coalesce(_calendar_days(sample, _BY_ORDER).values()))
    return readable.to_series().count() > len(sample) / 2
