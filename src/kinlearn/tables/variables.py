"""A typed table's columns as the variables that features are made of. Nothing here is learned."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kinlearn.tables.bands import band_levels
from kinlearn.tables.column_type import Kind, Kinds
from kinlearn.tables.groupings import Columns, grouping_name, read_groups
from kinlearn.tables.table import Table, fold
from kinlearn.tables.text import MISSING, Levels, read_levels

MICROSECONDS_PER_DAY = 86_400e6
CYCLES = {
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
    "month": ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
    "hour": [f"{hour:02}" for hour in range(24)],
}
Bands = Mapping[str, Sequence[float]]  # by folded name, the edges at which a number is cut


class Variable(NamedTuple):
    """A "number", "band", "category", a "group", or a date's "days", "weekday", "month" or "hour"."""

    column: str
    part: str
    values: np.ndarray | Levels

    def take(self, rows: np.ndarray | slice) -> "Variable":
        if isinstance(values := self.values, Levels):
            return self._replace(values=values._replace(codes=values.codes[rows]))
        return self._replace(values=values[rows])


def _variables(
    table: Table, name: str, kind: Kind, keep_case: bool, is_literal: bool, bands: Bands
) -> list[Variable]:
    column = table.column(name)
    if kind == "number":
        numbers, edges = column.to_numpy(), bands.get(fold(name)) if bands else None
        banded = [Variable(name, "band", band_levels(numbers, edges))] if edges else []
        return [Variable(name, kind, numbers), *banded]
    if kind == "id":  # it matters only through its groupings
        return []
    if kind != "date":
        return [Variable(name, kind, read_levels(column, keep_case, is_id=is_literal))]
    days = column.dt.epoch("us").to_numpy() / MICROSECONDS_PER_DAY
    whole = np.floor(np.nan_to_num(days)).astype(np.int64)
    positions = {
        "weekday": (whole + 3) % 7,  # 1 January 1970 was a Thursday
        "month": whole.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12,
        "hour": np.minimum(((np.nan_to_num(days) - whole) * 24 + 1e-7).astype(np.int64), 23),
    }
    variables = [Variable(name, "days", days)]
    for part, names in CYCLES.items():
        codes = np.where(np.isnan(days), len(names), positions[part])
        levels = Levels(codes, [*names, MISSING], [*names, "(missing)"], [])
        variables.append(Variable(name, part, levels))
    return variables


def variables_of(
    table: Table,
    kinds: Kinds,
    keep_case: bool,
    groupings: Sequence[Columns] = (),
    literal: Sequence[str] = (),
    bands: Bands | None = None,
) -> list[Variable]:
    """The variables of the groupings, and then of the columns in `kinds`.

    In the `literal` categories, "NA" is a level and not a gap.
    """
    groups = [
        Variable(grouping_name(g), "group", read_groups(table, g, keep_case)) for g in groupings
    ]
    each = (
        _variables(table, n, kind, keep_case, n in literal, bands or {})
        for n, kind in kinds.items()
    )
    return groups + [variable for own in each for variable in own]
