"""A table's columns as variables: what kind each is, and its values. Nothing here is learned."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from kinlearn.tabular.dates import looks_like_dates, read_dates
from kinlearn.tabular.numbers import looks_numeric, read_numbers
from kinlearn.tabular.table import Table, listing
from kinlearn.tabular.text import MISSING, Levels, read_levels, value_text

Kind = Literal["number", "category", "date"]
Kinds = dict[str, Kind]

ADVICE = "; correct it, or name the column in --categorical or --drop"
MAX_COLUMNS = 5000
_SAMPLE = 2000
_CYCLES = {
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
    "month": ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
    "hour": [f"{hour:02}" for hour in range(24)],
}


class Variable(NamedTuple):
    """A column, or one `part` of a date: "days", "weekday", "month" or "hour"."""

    column: str
    part: str
    values: np.ndarray | Levels


def check_plain(table: Table, column: pl.Series) -> None:
    if (dtype := column.dtype).is_nested() or dtype in (pl.Binary, pl.Object):
        raise ValueError(
            f"{table.name}: column {column.name!r} holds {dtype.base_type()} values, not numbers, "
            "text or dates; leave it out with --drop."
        )


def infer_kind(table: Table, column: pl.Series) -> Kind:
    check_plain(table, column)
    if (dtype := column.dtype).is_numeric() or dtype in (pl.Duration, pl.Null):
        return "number"
    if dtype in (pl.Date, pl.Datetime):
        return "date"
    if dtype != pl.String:
        return "category"
    filled = column.drop_nulls()
    # Evenly spaced rows could all fall on one phase of a periodic table.
    sample = value_text(filled.sample(min(_SAMPLE, len(filled)), seed=0)).drop_nulls()
    if sample.is_empty():
        sample = value_text(filled).drop_nulls().head(_SAMPLE)
    if not sample.is_empty() and looks_numeric(sample):
        return "number"
    return "date" if looks_like_dates(sample) else "category"


def read_variables(
    table: Table, name: str, kind: Kind, keep_case: bool, advice: str = ""
) -> list[Variable]:
    column = table.column(name)
    if kind == "number":
        return [Variable(name, kind, read_numbers(table, column, advice))]
    if kind == "category":
        return [Variable(name, kind, read_levels(column, keep_case))]
    days = read_dates(table, column, advice) / 86_400
    whole = np.floor(np.nan_to_num(days)).astype(np.int64)
    positions = {
        "weekday": (whole + 3) % 7,  # 1 January 1970 was a Thursday
        "month": whole.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12,
        "hour": np.minimum(((np.nan_to_num(days) - whole) * 24 + 1e-7).astype(np.int64), 23),
    }
    variables = [Variable(name, "days", days)]
    for part, names in _CYCLES.items():
        codes = np.where(np.isnan(days), len(names), positions[part])
        levels = Levels(codes, [*names, MISSING], [*names, "(missing)"], [])
        variables.append(Variable(name, part, levels))
    return variables


def variables_of(table: Table, kinds: Kinds, keep_case: bool, advice: str = "") -> list[Variable]:
    pairs = kinds.items()
    return [v for name, kind in pairs for v in read_variables(table, name, kind, keep_case, advice)]


def infer_kinds(table: Table, names: Sequence[str], categorical: Sequence[str]) -> Kinds:
    if len(names) > MAX_COLUMNS:
        raise ValueError(f"{table.name} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")
    categories = {table.column(name).name for name in categorical}
    kinds = {name: infer_kind(table, table.column(name)) for name in names}
    return {name: "category" if name in categories else kind for name, kind in kinds.items()}


def case_notes(name: str | None, values: object) -> list[str]:
    """Of a column's values, or of their tally."""
    if not (respelled := getattr(values, "respelled", None)):
        return []
    return [
        f"In {name}, spellings of {listing(respelled, 3)} that differ by letter case were "
        "merged (--keep-case keeps them apart)."
    ]
