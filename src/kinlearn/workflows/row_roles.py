"""How the rows that `relate` gets belong together: as copies, in tasks or in time."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from kinlearn.components.copies import first_copies, has_copies
from kinlearn.components.dependent_rows import RowOrder, is_counter, is_in_classes
from kinlearn.datasets.measures import read_times
from kinlearn.datasets.roles import Roles
from kinlearn.selection.split_request import NO_TIME, Split
from kinlearn.tables.groupings import Columns, grouping_name, parse_groupings, read_groups
from kinlearn.tables.source import TableSource
from kinlearn.tables.table import Table
from kinlearn.tables.text import MISSING, Levels
from kinlearn.tables.times import time_columns
from kinlearn.tables.variables import Variable

_LEAST_SHARE_OF_IDS = 0.9


@dataclass(frozen=True)
class RowRoles:
    """The columns of the task and of the time, if any. The first of `time` is the coarsest.

    A table with neither may be sorted by a column of `classes`. Its rows' order may be a time too,
    unless it `is_unordered`.
    """

    task: Columns
    time: Columns
    classes: Columns
    is_unordered: bool
    keep_case: bool

    @classmethod
    def find(
        cls,
        source: TableSource,
        tasks: Sequence[str],
        time: str | None,
        drop: Sequence[str],
        keep_case: bool,
    ) -> "RowRoles":
        table = source.preview
        groupings = parse_groupings(table, tasks)
        if len(groupings) > 1:
            raise ValueError(
                "relate takes one --task: name the outermost group, or write A:B if each "
                "combination is one series."
            )
        roles = Roles("", drop=drop, keep_case=keep_case, groupings=groupings)
        column = Split.parse("auto", time).settled(source, roles).column
        if column in roles.ids:
            if time is not None:
                raise ValueError(f"{column!r} is in both --task and --time.")
            column = None
        parts = time_columns(column, table.others(drop)) if column else []
        classes = () if roles.ids or parts else tuple(islice(_sorted_classes(table), 1))
        return cls(tuple(roles.ids), tuple(parts), classes, time == NO_TIME, keep_case)

    @property
    def columns(self) -> list[str]:
        return [*self.task, *self.time]

    def times(self, table: Table) -> np.ndarray | None:
        """−∞ for a row that has none."""
        return read_times(table, self.time[0] if self.time else None)

    def tasks(self, table: Table) -> np.ndarray | None:
        """A code for each row's task, which is the same in every batch."""
        return _codes(read_groups(table, self.task, self.keep_case), 0) if self.task else None

    def order(self, table: Table, rows: np.ndarray) -> tuple[np.ndarray, RowOrder]:
        """Which of the rows at these positions do not lack their time, and the order of those."""
        # Row numbers keep the distances within a sample, but start again in each file of a folder.
        places = np.cumsum(np.maximum(np.diff(table.row_numbers, prepend=0), 1), dtype=np.float64)
        if self.is_unordered:
            places = np.random.default_rng(0).permutation(places)
        times, tasks = self.times(table), self.tasks(table)
        is_timed = np.ones(len(rows), bool) if times is None else np.isfinite(times[rows])
        times, tasks = (None if each is None else each[rows[is_timed]] for each in (times, tasks))
        return is_timed, RowOrder(places[rows[is_timed]], times, tasks)

    def describe(self) -> str:
        """What makes rows resemble each other, as the end of a sentence."""
        near = f"are near in {self.time[0]!r}" if self.time else "are near in the file"
        shared = [f"share a {grouping_name(self.task)!r}"] if self.task else []
        return " or ".join(shared + [near] * (not self.is_unordered))


def _sorted_classes(table: Table) -> Iterator[str]:
    for name in table.frame.columns:
        column = table.column(name)
        if not column.dtype.is_nested() and is_in_classes(
            column.rle_id()[-1] + 1, column.n_unique(), len(column)
        ):
            yield name


class DistinctRows(NamedTuple):
    """Some of a table's `rows`, with one of each set of copies, and their `columns` as numbers.

    `order` is of those that do not lack their time. `identity` names the columns in which copies
    agree, and is empty if there are no copies. `key` is the column that sorted them, if any.
    """

    rows: np.ndarray
    is_timed: np.ndarray
    order: RowOrder
    columns: dict[str, np.ndarray]
    key: np.ndarray | None
    identity: list[str]
    notes: list[str]

    @classmethod
    def of(
        cls, table: Table, variables: list[Variable], roles: RowRoles, rows: np.ndarray
    ) -> "DistinctRows":
        """Of the rows at these rising positions."""
        columns, notes = {name: each[rows] for name, each in as_numbers(variables).items()}, []
        texts = {each.column for each in variables if each.part == "category"}
        ids = [n for n, v in columns.items() if is_counter(v) or (n in texts and _are_distinct(v))]
        identity = [name for name in columns if name not in (*roles.time, *ids)]
        values = [columns[name] for name in identity]
        kept = np.arange(len(rows))
        if values and has_copies(values):
            kept = first_copies(values)
            count = len(rows) - len(kept)
            notes.append(f"{count:,} of {len(rows):,} rows are copies, and each set counts once.")
        else:
            identity = []
        rows, columns = rows[kept], {name: each[kept] for name, each in columns.items()}
        is_timed, order = roles.order(table, rows)
        return cls(
            rows, is_timed, order, columns, order.sort_key(columns.values()), identity, notes
        )


def _are_distinct(values: np.ndarray) -> bool:
    return len(np.unique(values)) > _LEAST_SHARE_OF_IDS * len(values)


def as_numbers(variables: list[Variable]) -> dict[str, np.ndarray]:
    """Each column, with NaN for a gap. A category has a code that is the same in every batch."""
    return {
        v.column: _codes(v.values, np.nan) if isinstance(v.values, Levels) else v.values
        for v in variables
        if v.part in ("number", "category", "days")
    }


def _codes(levels: Levels, gap: float) -> np.ndarray:
    codes = [gap if key == MISSING else zlib.crc32(key.encode()) for key in levels.keys]
    return np.array(codes, np.float64)[levels.codes]
