"""Cells as dates and times."""

import re
import warnings
from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from typing import cast

import numpy as np
import polars as pl

from kinlearn.tables.column_type import ColumnType, Usual
from kinlearn.tables.table import Table
from kinlearn.tables.text import value_text
from kinlearn.tables.zones import UTC, local_times

DATE_NAME = re.compile(
    r"(?i)date|datum|fecha|stamp$|(^|[\W_])(day|week|month|period|time|when|dt)$"
)
_BIRTH_NAME = re.compile(r"(?i)birth|born|geb|naissance|nacim|(^|[\W_])dob($|[\W_])")
_FUTURE_NAME = re.compile(r"(?i)matur|expir|renew|deadline|(^|[\W_])(due|until)($|[\W_])")
_WEEK_NAME = re.compile(r"(?i)week|woche|semaine|semana|(^|[\W_])(wk|kw)($|[\W_])")
_NEAR_YEARS, _FAR_YEARS = 10, 50
_CLOCK = (
    r"[t ,:]+(?<hour>[01]?\d|2[0-3]):(?<minute>[0-5]\d)(?::(?<second>[0-5]\d(?:\.\d+)?))?"
    r" ?(?<half>am|pm)? ?(?:(?<utc>z|utc|gmt)|(?<sign>[+-])(?<east>\d\d):?(?<east_minutes>\d\d)?)?$"
)
_YEAR, _MONTH_NUMBER, _DAY = r"(?:19|20)\d\d", "(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_COMPACT = rf"^{_YEAR}{_MONTH_NUMBER}({_DAY}(\d{{6}})?)?(\.0)?$"
_WEEK = r"(?:w|kw|wk|week) ?(\d\d?)"
_DOTTED_MONTH = rf"^{_MONTH_NUMBER}\.{_YEAR}$"
_YEAR_AND_NUMBER = rf"^({_YEAR}[-/]\d\d|\d\d?[-/.]{_YEAR})$"
# Every date matches this, and codes such as "b12" do not, so they skip the slow parsing.
MAY_BE_DATE = r"\d{4}|\d\D+\d|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\D*\d"
# Each spelling is rewritten as a day with hyphens. A week, a month or a quarter stands for its first day.
_SPELLINGS = [
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", ""),
    (r"(\d)(st|nd|rd|th)\b", "$1"),
    (r"^(\d\d?)([a-z]{3,9})(\d\d|\d{4})$", "$1-$2-$3"),
    (
        r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
        r"(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\b",
        "$1",
    ),
    (rf"^({_YEAR})(\d\d)(\d\d)(\.0)?$", "$1-$2-$3"),
    (rf"^({_YEAR})m?(\d\d)(\.0)?$|^(\d{{4}})[-/](\d\d)$", "${1}${4}-${2}${5}-01"),
    (rf"^({_YEAR})(?:m(\d)|[-/ ]?([a-z]{{3}}))$", "${1}-${2}${3}-01"),
    (rf"^(\d\d?)[-/.]({_YEAR})$", "$2-$1-01"),
    (r"^([a-z]{3})(?:[-/., ]*(\d{4})|-(\d\d))$", "1-$1-${2}${3}"),
    (rf"^(?:q([1-4])|([1-4])q)[-/ ]?({_YEAR})$", "${3}q${1}${2}"),
    *((rf"^({_YEAR})[-/ ]?q{k + 1}$", f"$1-{3 * k + 1}-01") for k in range(4)),
    (rf"^{_WEEK}[-/., ]+({_YEAR})$", "${2}w${1}"),
    (rf"^({_YEAR})[-/ ]?{_WEEK}$", "$1-w$2-1"),
    (rf"^({_YEAR})-?w(\d\d)([1-7])$", "$1-w$2-$3"),
]
# Layouts as (shape, format), once every separator is a hyphen. A shape must say how long the year is.
_PLAIN = [
    (r"\d{4}-\d\d?-\d\d?", "%Y-%m-%d"),
    (r"\d\d?-[a-z]{3}-\d{4}", "%d-%b-%Y"),
    (r"\d\d?-[a-z]{3}-\d\d", "%d-%b-%y"),
    (r"[a-z]{3}-\d\d?-\d{4}", "%b-%d-%Y"),
    (r"\d{4}-[a-z]{3}-\d\d?", "%Y-%b-%d"),
    (r"\d{4}-w\d\d?-[1-7]", "%G-w%V-%u"),  # ISO 8601's weeks, which start on Monday
]
_BY_ORDER = {
    "dmy": [(r"\d\d?-\d\d?-\d{4}", "%d-%m-%Y"), (r"\d\d?-\d\d?-\d\d", "%d-%m-%y")],
    "mdy": [(r"\d\d?-\d\d?-\d{4}", "%m-%d-%Y"), (r"\d\d?-\d\d?-\d\d", "%m-%d-%y")],
    "ymd": [(r"\d\d-\d\d-\d\d", "%y-%m-%d")],
}


def _with_colons(text: pl.Series) -> pl.Series:
    return text.str.replace(r"^(\d{8})[t ]?(\d\d)(\d\d)(\d\d)", "$1 $2:$3:$4")


def _calendar_days(text: pl.Series, orders: Iterable[str]) -> dict[str, pl.Series]:
    """For each date order, such as "dmy", the cells as days, with null where that order fails."""
    written = text.str.replace(_CLOCK, "")
    if written.str.contains(r"^\d{4}-\d\d-\d\d$").all():  # the usual case, quickly
        return dict.fromkeys(orders, written.str.to_date("%Y-%m-%d", strict=False))
    distinct, day = written.drop_nulls().unique(), pl.first()
    for pattern, replacement in _SPELLINGS:
        day = day.str.replace(pattern, replacement)
    days = distinct.to_frame().select(day.str.replace_all(r"[-/., ]+", "-")).to_series()

    def read(order: str) -> pl.Series:
        readings = [
            pl.when(days.str.contains(f"^{shape}$")).then(days.str.to_date(layout, strict=False))
            for shape, layout in _PLAIN + _BY_ORDER[order]
        ]
        found = pl.select(pl.coalesce(readings)).to_series()
        return written.replace_strict(distinct, found, return_dtype=pl.Date)

    return {order: read(order) for order in orders}


def _fitting_orders(text: pl.Series, orders: Iterable[str]) -> dict[str, pl.Series]:
    """`_calendar_days`, for only those date orders that parse the most cells."""
    readings = _calendar_days(text, orders)
    fewest = min(days.null_count() for days in readings.values())
    best = {order: days for order, days in readings.items() if days.null_count() == fewest}
    # One slip, such as 31/06/24, does not show that the year comes first. Only 00, or over 31, does.
    is_weak = list(best) == ["ymd"] and not text.str.contains(r"^(00|3[2-9]|[4-9]\d)\D").any()
    return best | {"dmy": readings["dmy"]} if is_weak and "dmy" in readings else best


def _clock(text: pl.Series) -> pl.DataFrame:
    """The `time` of day, the minutes `east` of UTC or null, and whether the cell says `utc`."""

    def part(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64).fill_null(0)

    twelve_hour = part("hour") % 12 + 12 * (pl.col("half") == "pm")
    hour = pl.when(pl.col("half").is_null()).then(part("hour")).otherwise(twelve_hour)
    seconds = 3600 * hour + 60 * part("minute") + part("second")
    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    has_zone = pl.col("sign").is_not_null() | pl.col("utc").is_not_null()
    return (
        text.str.extract_groups(_CLOCK)
        .struct.unnest()
        .select(
            time=(1e6 * seconds).round().cast(pl.Int64).cast(pl.Duration("us")),
            east=pl.when(has_zone)
            .then(sign * (60 * part("east") + part("east_minutes")))
            .cast(pl.Int64),
            utc=pl.col("utc").is_not_null(),
        )
    )


def read_dates(
    table: Table, name: str, own: ColumnType, usual: Usual, advice: str = ""
) -> tuple[pl.Series, ColumnType]:
    """Parse a column as local times, with null for gaps. Also return its type with the format found.

    If `own` has no date order, the cells decide. If they fit several orders, `usual` decides.
    """
    if (column := table.column(name)).dtype in (pl.Date, pl.Datetime):
        if not (zone := getattr(column.dtype, "time_zone", None)):
            return column.cast(pl.Datetime("us")), own
        east = (column.dt.base_utc_offset() + column.dt.dst_offset()).dt.total_minutes()
        written = column.dt.replace_time_zone(None).cast(pl.Datetime("us"))
        return local_times(table, name, own, written, east, zone)
    text = _with_colons(value_text(column))
    readings = _fitting_orders(text, [own.convention] if own.convention else _BY_ORDER)
    days = next(iter(readings.values()))
    order = next(iter(readings)) if len(readings) == 1 else None
    differs = np.any([other.ne_missing(days) for other in readings.values()], axis=0)
    if differs.any() and days.null_count() == text.null_count():
        if (order := usual()) not in readings:
            problem = "whose day and month could be either way round"
            raise table.fault(name, differs, f"{problem}: pass --date-order dmy, mdy or ymd")
        days = readings[order]
    if (stray := days.is_null() & text.is_not_null()).any():
        raise table.fault(name, stray, f"which is not a date like the others{advice}")
    is_short = ~text.str.replace(_CLOCK, "").str.contains(r"\d{4}")
    if is_short.any():
        years = days.dt.year().cast(pl.Int64)
        last = own.last_year or _last_year(
            table.find(name), years.filter(is_short).to_numpy() % 100
        )
        shifts = (last - (last - years) % 100 - years) * is_short
        days, own = days.dt.offset_by(shifts.cast(pl.String) + "y"), replace(own, last_year=last)
    time, east, is_utc = _clock(text)
    written, zone = (
        days.cast(pl.Datetime("us")) + time,
        UTC if is_utc.sum() == east.count() else None,
    )
    return local_times(table, name, replace(own, convention=order), written, east, zone)


def _last_year(name: str, two_digits: np.ndarray) -> int:
    """The latest year that two digits stand for, going by the column's name and then by its years."""
    now = date.today().year
    if _BIRTH_NAME.search(name):
        return now
    if _FUTURE_NAME.search(name):
        return now + _FAR_YEARS
    ahead = (two_digits - now) % 100
    doubtful = ahead[(ahead > _NEAR_YEARS) & (ahead <= _FAR_YEARS - _NEAR_YEARS)]
    if len(doubtful):
        year = now + doubtful.min() - 100
        warnings.warn(
            f"In column {name!r}, a year such as {year % 100:02} was read as {year}; if it lies in "
            "the future, write it with four digits.",
            stacklevel=2,
        )
    # Years that run on past the near future are all from the last century.
    return now if ((ahead > _NEAR_YEARS) & (ahead <= 2 * _NEAR_YEARS)).any() else now + _NEAR_YEARS


def proven_order(column: pl.Series) -> str | None:
    """The date order, if only one makes every cell a date."""
    (order, days), *others = _fitting_orders(value_text(column).drop_nulls(), _BY_ORDER).items()
    return None if others or days.has_nulls() else order


def looks_like_dates(sample: pl.Series) -> bool:
    """Whether most of these cells, from `value_text` and none missing, are dates in some order."""
    if 2 * sample.str.contains(MAY_BE_DATE).sum() <= len(sample) or _are_seasons(sample):
        return False
    readable = pl.select(pl.coalesce(_calendar_days(_with_colons(sample), _BY_ORDER).values()))
    return readable.to_series().count() > len(sample) / 2


def _are_seasons(text: pl.Series) -> bool:
    """Whether the cells are seasons such as 2011-12 and 2012-13, and cannot all be year-months."""
    if not text.str.contains(r"^\d{4}[-/]\d\d$").all():
        return False
    first, second = text.str.head(4).cast(pl.Int32), text.str.tail(2).cast(pl.Int32)
    return ((first + 1) % 100 == second).all() and not second.is_between(1, 12).all()


def are_compact_dates(column: pl.Series, name: str) -> bool:
    """Whether every cell is like 20240131, 202401 or 01.2024. A few could be so by chance."""
    if column.dtype.is_numeric() and not cast(float, column.min() or 0) >= 100_000:
        return False
    first = column.drop_nulls().head(1).cast(pl.String).to_list()
    if first and first[0] != "NaN" and not re.match(f"{_COMPACT}|{_DOTTED_MONTH}", first[0]):
        return False
    text = value_text(column.unique()).drop_nulls()
    if len(text) < (1 if DATE_NAME.search(name) else 5):
        return False
    if text.str.contains(_DOTTED_MONTH).all():
        return text.str.starts_with("0").any()  # a number would have no leading zero
    # A year's first twelve weeks look like its months.
    are_weeks = _WEEK_NAME.search(name) and not text.str.contains(r"^\d{8}").all()
    if are_weeks or not text.str.contains(_COMPACT).all():
        return False
    return not _calendar_days(_with_colons(text), ["ymd"])["ymd"].has_nulls()


def check_not_weeks(table: Table, name: str) -> None:
    """Refuse dates such as 2020-05 in a column named for weeks: weeks 1 to 12 look like months."""
    if table.column(name).dtype != pl.String or not _WEEK_NAME.search(name):
        return
    is_short = value_text(table.column(name)).str.contains(_YEAR_AND_NUMBER)
    if is_short.any() and "month" not in name.lower():
        raise table.fault(
            name,
            is_short.fill_null(False),
            "which may be a week or a month: write weeks as 2020-W05 and months as 2020M05, or "
            "name the column in --categorical",
        )
