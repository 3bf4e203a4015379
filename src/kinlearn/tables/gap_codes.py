"""Codes that stand for a gap, such as 9999 or "unknown": which columns have them, and which cells."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import filterfalse

import numpy as np
import polars as pl

from kinlearn.tables.column_type import ColumnType
from kinlearn.tables.dates import read_dates
from kinlearn.tables.matching import JOINT
from kinlearn.tables.table import Table, fold, no_such_column
from kinlearn.tables.text import BLANKS, MISSING_VALUES, as_text, spelling
from kinlearn.tables.variables import MICROSECONDS_PER_DAY

GapCodes = Mapping[str, Sequence[str]]  # by column
# Among ids that are whole numbers these can only be gaps. Among others, NA may be Namibia.
AMONG_NUMBERS = [text for text in MISSING_VALUES if text not in BLANKS]
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def parse_codes(table: Table, given: Sequence[str]) -> GapCodes:
    """Parse the values of `--missing`. CODE applies to every column, and COLUMN=CODE to one."""
    known = set(map(fold, table.frame.columns if given else ()))
    found: dict[str, list[str]] = {}
    for text in given:
        pairs = [(text[:k], text[k + 1 :]) for k, mark in enumerate(text) if mark == "="]
        if named := [pair for pair in pairs if pair[0] and fold(pair[0]) in known]:
            names, code = [table.find(named[-1][0])], named[-1][1]
        elif pairs and re.search(r"\w", pairs[0][0]):  # but <=0 is a code
            raise ValueError(no_such_column(table.name, pairs[0][0], table.frame.columns))
        else:
            names, code = table.frame.columns, text
        if not code.strip():
            raise ValueError(f"--missing needs a code, such as 9999 or age=-1, not {text!r}.")
        for name in names:
            found[name] = [*found.get(name, ()), code.strip()]
    return found


def code_keys(codes: Sequence[str]) -> list[str]:
    """The codes in lower case, since, like NA, they match in any letter case."""
    return list(dict.fromkeys(spelling(code).lower() for code in codes))


def blanked(table: Table, codes: GapCodes) -> Table:
    """The table with null wherever a cell is one of its column's gap codes."""
    if not codes:
        return table
    frame, stored = table.frame, table.stored
    for name, own in codes.items():
        column, keys = table.column(name), code_keys(own)
        if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
            continue
        if column.dtype.is_numeric():  # which is far quicker than as text
            if not (values := _numbers(keys, ".")):
                continue
            is_code = pl.Series(np.isin(column.cast(pl.Float64).to_numpy(), values))
        else:
            cells = as_text(column)
            found = [text for text in cells.drop_nulls().unique() if spelling(text).lower() in keys]
            is_code = cells.is_in(found).fill_null(False)
        if is_code.any():
            frame = frame.with_columns(_nulled(column, is_code).alias(table.find(name)))
            if stored is not None and (numbers := table.stored_numbers(name)) is not None:
                stored = stored.with_columns(_nulled(numbers, is_code).alias(table.find(name)))
    return replace(table, frame=frame, stored=stored)


def without_codes(column: pl.Series, own: ColumnType) -> pl.Series:
    """Typed numbers or dates, with a gap for a code however it was written: 9999, or 9,999.00."""
    if not own.missing:
        return column
    if own.kind == "number":
        values = column.to_numpy()
        return pl.Series(np.where(np.isin(values, code_values(own)), np.nan, values))
    days = column.dt.epoch("us").to_numpy() / MICROSECONDS_PER_DAY
    return _nulled(column, pl.Series(np.isin(days, code_values(own))))


def _nulled(column: pl.Series, where: pl.Series) -> pl.Series:
    return pl.select(pl.when(~where).then(column)).to_series().alias("")


def code_values(own: ColumnType) -> list[float]:
    """The codes that a typed column could hold: numbers, or a date's days since 1970."""
    if own.kind == "number":
        return _numbers(own.missing, own.convention)
    days: list[float] = []
    for code in own.missing:
        cell = Table("", pl.DataFrame({"code": [code]}), np.ones(1, int))
        written = replace(own, convention=None) if re.match(r"\d{4}-", code) else own
        with suppress(ValueError):
            time = read_dates(cell, "code", written, lambda: None)[0].drop_nulls()
            days.extend(time.dt.epoch("us").to_numpy() / MICROSECONDS_PER_DAY)
    return list(map(float, days))


def _numbers(codes: Sequence[str], mark: str | None) -> list[float]:
    """The codes that are numbers. One with a fraction is also given as rounded to float32."""
    texts = (code.replace(",", ".") if mark == "," else code for code in codes)
    values = map(float, filter(_NUMBER.fullmatch, texts))
    found = [value for value in values if abs(value) < 1e150]
    return sorted({*found, *(float(np.float32(value)) for value in found if value % 1)})


def codes_among_numbers(columns: Sequence[str], keys: Sequence[str]) -> GapCodes:
    """Gap codes for those of a grouping's `columns` whose ids are whole numbers, apart from NA etc."""
    found = {}
    for name, ids in zip(columns, ids_by_column(columns, keys), strict=True):
        others = (each for each in others_than_digits(ids) if not _is_negative(each))
        numbers = (each.isdecimal() or _is_negative(each) for each in ids)
        if all(each.lower() in AMONG_NUMBERS for each in others) and any(numbers):
            found[name] = AMONG_NUMBERS
    return found


def others_than_digits(ids: Sequence[str]) -> Iterable[str]:
    are_digits = "".join(ids).encode().isdigit() and all(ids)  # quicker than a test of each
    return () if are_digits else filterfalse(str.isdecimal, ids)


def _is_negative(text: str) -> bool:
    return text[:1] == "-" and text[1:].isdecimal()


def ids_by_column(columns: Sequence[str], keys: Sequence[str]) -> list[Sequence[str]]:
    if len(columns) == 1:
        return [keys]
    parts = JOINT.join(keys).split(JOINT) if keys else []
    return [parts[k :: len(columns)] for k in range(len(columns))]
