"""A table that is read in pieces, and the one pass that finds out what is in it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kinlearn._base.batches import Batches
from kinlearn._base.notices import Notice, merge_notices
from kinlearn._base.partitioned import PartitionedArray, row_draws
from kinlearn.tabular.dates import date_order, read_dates
from kinlearn.tabular.doubts import warn_of_sums
from kinlearn.tabular.numbers import decimal_mark, read_numbers
from kinlearn.tabular.recipe import Recipe
from kinlearn.tabular.table import Dialect, Table
from kinlearn.tabular.tallies import LevelTally, NumberTally, Tally, tallies_of, tally
from kinlearn.tabular.text import MISSING
from kinlearn.tabular.variables import Kinds, Variable, check_plain, infer_kind

SAMPLE_ROWS = 100_000
_SAMPLE_COLUMNS = 40

# Of a piece whose columns have their types: the rows that count, their variables, and notices.
Selected = tuple[Table, list[Variable], list[Notice]]
Selection = Callable[[Table], Selected]


class Piece(NamedTuple):
    """`read` may parse the columns that it is given as numbers. `offset` plus a row's number is
    that row's alone, however the table is cut."""

    read: Callable[[Collection[str]], Table]
    offset: int = 0


@dataclass(frozen=True)
class LargeTable:
    """`preview` has some rows from across the table, and `n_lines` is at least its number of rows."""

    name: str
    pieces: Batches[Piece]
    preview: Table
    n_lines: int

    def typed(self, kinds: Kinds, advice: dict[str, str] | None = None) -> Batches[Table]:
        """Each piece as a `typed_table`. The preview settles decimal marks and date orders for all."""
        preview, settled = self.preview, {}
        advice = advice or {}
        typed_table(preview, kinds, advice)
        for name, kind in kinds.items():
            if (column := preview.column(name)).dtype == pl.String and kind != "category":
                find = decimal_mark if kind == "number" else date_order
                settled[column.name] = find(preview, column)
        dialect = replace(preview.dialect, settled={k: v for k, v in settled.items() if v})
        usual = None if "," in settled.values() or preview.separator == ";" else "."
        numbers = [preview.column(name).name for name, kind in kinds.items() if kind == "number"]
        plain = [name for name in numbers if (dialect.decimal_of(name) or usual) == "."]
        return self.pieces.map(partial(_read, kinds, plain, dialect, advice))

    def sample_size(self, wanted: int) -> int:
        """Fewer rows of a wide table, so that a sample's memory is bounded."""
        return (
            wanted
            * _SAMPLE_COLUMNS
            // int(np.clip(self.preview.frame.width, _SAMPLE_COLUMNS, 1000))
        )


def _read(
    kinds: Kinds, plain: list[str], dialect: Dialect, advice: dict[str, str], piece: Piece
) -> Table:
    return typed_table(replace(piece.read(plain), dialect=dialect), kinds, advice)


def typed_table(table: Table, kinds: Kinds, advice: dict[str, str]) -> Table:
    """These columns alone, as numbers, times and text, so that any of its rows read the same way."""
    columns = []
    for name, kind in kinds.items():
        column = table.column(name)
        if kind == "number":
            column = pl.Series(read_numbers(table, column, advice.get(name, "")))
        elif kind == "date":
            seconds = pl.Series(read_dates(table, column, advice.get(name, "")), nan_to_null=True)
            column = (seconds * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))
        else:
            check_plain(table, column)
            column = (column.fill_nan(None) if column.dtype.is_float() else column).cast(pl.String)
        columns.append(column.alias(name))
    return replace(table, frame=pl.DataFrame(columns), separator=None)


class _Count(NamedTuple):
    sizes: list[int]
    tallies: list[Tally]
    notices: list[Notice]
    samples: list[Table]

    def merge(self, other: "_Count") -> "_Count":
        tallies: list[Any] = self.tallies or other.tallies
        if self.tallies and other.tallies:
            tallies = [a.merge(b) for a, b in zip(tallies, other.tallies, strict=True)]
        notices = merge_notices(self.notices, other.notices)
        return _Count(self.sizes + other.sizes, tallies, notices, self.samples + other.samples)


def _count(select: Selection, seed: int, rate: float, table: Table, piece: Piece) -> _Count:
    table, variables, notices = select(table)
    chosen = _draws(table, piece, seed) < rate
    return _Count(
        [len(table.frame)], tallies_of(variables, with_median=False), notices, [table.keep(chosen)]
    )


def _draws(table: Table, piece: Piece, seed: int) -> np.ndarray:
    if not len(numbers := table.row_numbers):
        return np.empty(0)
    return row_draws(seed, piece.offset + numbers[0], numbers[-1] - numbers[0] + 1)[
        numbers - numbers[0]
    ]


@dataclass(frozen=True)
class Census:
    """The rows that count, as typed `tables` of these `sizes`, with tallies and a uniform `sample`."""

    source: LargeTable
    tables: Batches[Table]
    sizes: np.ndarray
    tallies: list[Tally]
    notices: list[Notice]
    sample: Table

    @classmethod
    def take(
        cls,
        source: LargeTable,
        tables: Batches[Table],
        select: Selection,
        seed: int,
    ) -> "Census":
        """One pass."""
        rate = source.sample_size(SAMPLE_ROWS) / source.n_lines
        count = tables.map(partial(_count, select, seed, rate), source.pieces).reduce(_Count.merge)
        sample = replace(Table.stacked(count.samples), name=source.name)
        sampled = select(sample)[1]
        tallies = list(map(_with_median, count.tallies, sampled)) or count.tallies
        warn_of_sums(tallies)
        return cls(source, tables, np.array(count.sizes), tallies, count.notices, sample)

    @property
    def n_rows(self) -> int:
        return int(self.sizes.sum())

    def notes(self, *recipes: Recipe) -> list[str]:
        notes = [f"The {self.n_rows:,} rows were read in {len(self.tables):,} piece(s)."]
        fills = (getattr(each, "flags_missing", False) for r in recipes for each in r.encodings)
        if any(fills) and (size := len(self.sample.frame)) < self.n_rows:
            notes.append(f"The medians that fill gaps are those of a sample of {size:,} rows.")
        return notes

    def mistaken(self, columns: Sequence[str], declared: Sequence[str]) -> Kinds:
        """The kinds of those text `columns` that only the preview, not the user, took for categories."""
        preview, found = self.source.preview, {}
        doubted = {name for name in columns if preview.column(name).dtype == pl.String}
        doubted -= {preview.column(name).name for name in declared}
        for each in self.tallies:
            if each.column in doubted and isinstance(each, LevelTally) and each.part == "category":
                levels = each.levels.filter(pl.col("key") != MISSING)
                if len(levels):
                    shares = (levels["count"] / levels["count"].sum()).to_numpy()
                    drawn = np.random.default_rng(0).choice(len(levels), 2000, p=shares)
                    found[each.column] = infer_kind(preview, levels["name"].gather(drawn))
        return {name: kind for name, kind in found.items() if kind != "category"}

    def draw(self, rates: Callable[[Table], Any], seed: int) -> Table:
        """One more pass, which keeps each row with the probability that `rates` gives it."""
        chosen = self.tables.map(partial(_drawn, rates, seed), self.source.pieces).collect()
        return replace(Table.stacked(chosen), name=self.source.name)

    def spread(self, function: Callable[[Table], Any], like: Any) -> PartitionedArray:
        """An array with a line for each row."""
        return PartitionedArray(
            self.tables.map(partial(_unless_empty, function, like)), like, self.sizes
        )


def _with_median(whole: Tally, sampled: Variable) -> Tally:
    if isinstance(whole, NumberTally):
        part = tally(sampled)
        if isinstance(part, NumberTally) and part.n_known:
            return whole._replace(median=part.median)
    return whole


def _drawn(rates: Callable[[Table], Any], seed: int, table: Table, piece: Piece) -> Table:
    return table.keep(_draws(table, piece, seed) < rates(table)) if len(table.frame) else table


def _unless_empty(function: Callable[[Table], Any], like: np.ndarray, table: Table) -> np.ndarray:
    return function(table) if len(table.frame) else like
