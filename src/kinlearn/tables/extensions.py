"""Arrow's extension types, which Parquet files from pandas can hold, as plain ones."""

import json
from typing import Any

import polars as pl

_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
_WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
_SECONDS = {"D": 86_400, "h": 3600, "H": 3600, "min": 60, "T": 60, "s": 1, "S": 1}


def without_extension(column: pl.Series) -> pl.Series:
    """Periods and intervals become what they are in a pandas frame, and the rest what they store."""
    dtype: Any = column.dtype
    if not hasattr(dtype, "ext_name"):
        return column
    stored = column.ext.storage()
    if dtype.ext_name() == "pandas.period":
        return _first_days(stored, json.loads(dtype.ext_metadata())["freq"])
    if dtype.ext_name() == "pandas.interval":
        closed = json.loads(dtype.ext_metadata())["closed"]
        layout = "(["[closed in ("left", "both")] + "{}, {}" + ")]"[closed in ("right", "both")]
        return pl.select(pl.format(layout, *stored.struct.unnest())).to_series()
    return stored


def _first_days(counts: pl.Series, frequency: str) -> pl.Series:
    """pandas counts periods from 1970, and names a week or a fiscal year by its end."""
    unit, _, end = frequency.lstrip("0123456789").partition("-")
    if unit in ("Y", "A"):
        return 1970 + counts
    if unit in ("M", "Q"):
        months = counts if unit == "M" else 3 * counts + _MONTHS.index(end) - 11
        month = pl.lit(months)
        return pl.select(pl.date(1970 + month // 12, 1 + month % 12, 1)).to_series()
    if unit == "W":
        return (7 * counts + _WEEKDAYS.index(end) - 10).cast(pl.Date)
    return (counts * _SECONDS[unit] * 10**6).cast(pl.Datetime("us")) if unit in _SECONDS else counts
