"""The one pass that finds out what is in a table, and the further passes that take rows from it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kinlearn._base.batches import Batches
from kinlearn._base.notices import Notice, merge_notices
from kinlearn._base.outliers import Extremes
from kinlearn._base.partitioned import PartitionedArray, row_draws
from kinlearn._base.words import counted
from kinlearn.tables import checks
from kinlearn.tables.clocks import describe_times
from kinlearn.tables.column_type import Kinds
from kinlearn.tables.groupings import Columns
from kinlearn.tables.row_numbers import holds_emails
from kinlearn.tables.schema import ADVICE, Schema, infer_kinds, kind_of
from kinlearn.tables.source import BatchReader, TableSource
from kinlearn.tables.table import Table, is_index, listing
from kinlearn.tables.tallies import LevelTally, NumberTally, Tally, brief_tally, tallies_of, tally
from kinlearn.tables.text import MISSING
from kinlearn.tables.variables import Bands, Variable, variables_of

SAMPLE_ROWS, BRIEF_SAMPLE_ROWS = 100_000, 5000
_SAMPLE_COLUMNS = 40
_FEWEST_NAMED, _LEAST_NAMED_SHARE = 10, 0.1  # of the rows, for a level that a note may name

Variables = list[Variable]
Read = Callable[[Table], Variables]
Encode = Callable[[Variables, int], np.ndarray]
Screen = Callable[[Variables], list[Notice]]
Limits = dict[str, tuple[float, float]]


class _Count(NamedTuple):
    sizes: list[int]
    tallies: list[Any]
    notices: list[Notice]
    samples: list[Table]
    extremes: dict[str, Extremes]

    @classmethod
    def of(
        cls, table: Table, variables: Variables, screen: Screen | None, with_median: bool
    ) -> "_Count":
        if screen:
            notices = merge_notices(table.notices, screen(variables))
            return cls([table.n_rows], list(map(brief_tally, variables)), notices, [], {})
        tallies = tallies_of(variables, with_median=with_median)
        return cls([table.n_rows], tallies, merge_notices(table.notices), [], _extremes(variables))

    def merge(self, other: "_Count") -> "_Count":
        tallies = [a.merge(b) for a, b in zip(self.tallies, other.tallies, strict=True)]
        notices = merge_notices(self.notices, other.notices)
        extremes = {name: each.merge(other.extremes[name]) for name, each in self.extremes.items()}
        samples = self.samples + other.samples
        return _Count(self.sizes + other.sizes, tallies, notices, samples, extremes)


@dataclass(frozen=True)
class TableProfile:
    """The typed `tables`, of these `sizes`, with a tally of each variable over all of them.

    `sample` is a uniform sample with its `variables`. If the table was read whole, it has every row.
    `extremes` are those of each number and date, and `remarks` say what was done about wild values.
    With a `screen`, the profile is brief and quick: it has no extremes, and no number's spread or
    median. The screen checks each batch, and adds to the `notices`.
    """

    source: TableSource
    schema: Schema
    read: Read
    screen: Screen | None
    seed: int
    preview: Table
    tables: Batches[Table]
    sizes: np.ndarray
    tallies: list[Tally]
    notices: list[Notice]
    sample: Table
    variables: Variables
    extremes: dict[str, Extremes]
    remarks: Sequence[str] = ()

    @classmethod
    def take(
        cls,
        source: TableSource,
        schema: Schema,
        keep_case: bool,
        seed: int,
        guessed: Collection[str] = (),
        groupings: Sequence[Columns] = (),
        screen: Screen | None = None,
        bands: Bands | None = None,
    ) -> "TableProfile":
        """Profile the table in one pass.

        The `guessed` columns got their kinds from the preview. If one turns out to hold numbers or
        dates that the preview lacked, the pass is repeated.
        """
        read = partial(
            variables_of, kinds=schema.kinds, keep_case=keep_case, groupings=groupings, bands=bands
        )
        profile = cls._count(source, read, screen, seed, *source.read(schema))
        if source.is_whole:
            return profile
        if corrected := profile._corrected_kinds(guessed):
            schema = schema.reading(schema.kinds | corrected, schema.required, schema.advice)
            return cls.take(source, schema, keep_case, seed, (), groupings, screen, bands)
        checks.warn_of_sums(profile.tallies)
        return profile

    @classmethod
    def of_columns(
        cls,
        source: TableSource,
        names: Sequence[str],
        categorical: Sequence[str],
        keep_case: bool,
        seed: int,
    ) -> "TableProfile":
        """For `embed` and `relate`, whose tables have no target."""
        kinds = infer_kinds(source.preview, names, categorical)
        schema = Schema.of(source.preview).reading(kinds, (), dict.fromkeys(kinds, ADVICE))
        profile = cls.take(source, schema, keep_case, seed, source.preview.others(categorical))
        checks.warn_of_near_twins(profile.tallies)
        numbers = (name for name in kinds if profile.schema.columns[name].kind == "number")
        checks.warn_of_codes({name: profile.preview.column(name).to_numpy() for name in numbers})
        for each in filter(holds_emails, profile.tallies):
            checks.warn_of_id(each.column)
        profile.warn_of_outliers(kinds)
        return profile

    @classmethod
    def _count(
        cls,
        source: TableSource,
        read: Read,
        screen: Screen | None,
        seed: int,
        schema: Schema,
        preview: Table,
        tables: Batches[Table],
    ) -> "TableProfile":
        if source.readers is None:
            (sample,) = tables.collect()
            count = _Count.of(sample, variables := read(sample), screen, with_median=True)
        else:
            rate = (
                _sample_size(source, BRIEF_SAMPLE_ROWS if screen else SAMPLE_ROWS) / source.n_lines
            )
            counts = tables.map(partial(_count, read, screen, seed, rate), source.readers)
            count = counts.reduce(_Count.merge)
            variables = read(sample := replace(Table.stacked(count.samples), name=source.name))
            count = count._replace(tallies=list(map(_with_median, count.tallies, variables)))
        found = np.array(count.sizes), count.tallies, count.notices, sample, variables
        return cls(source, schema, read, screen, seed, preview, tables, *found, count.extremes)

    def _corrected_kinds(self, guessed: Collection[str]) -> Kinds:
        preview, found = self.source.preview, {}
        for each in self.tallies_for(guessed):
            is_text = each.part == "category" and preview.column(each.column).dtype == pl.String
            if is_text and isinstance(each, LevelTally):
                levels = each.levels.filter(pl.col("key") != MISSING)
                if len(levels):
                    shares = (levels["count"] / levels["count"].sum()).to_numpy()
                    drawn = np.random.default_rng(0).choice(len(levels), 2000, p=shares)
                    found[each.column] = kind_of(levels["name"].gather(drawn), each.column)
        return {name: kind for name, kind in found.items() if kind != "category"}

    @property
    def n_rows(self) -> int:
        return int(self.sizes.sum())

    def tallies_for(self, columns: Collection[str]) -> list[Tally]:
        wanted = set(columns)
        return [each for each in self.tallies if each.column in wanted and each.part != "group"]

    def sample_size(self, wanted: int) -> int:
        return _sample_size(self.source, wanted)

    @property
    def notes(self) -> list[str]:
        """What the reader had to say, how times were read, and which spellings were merged."""
        indexes = filter(is_index, self.source.preview.frame.columns)
        notes = [
            f"Column {name!r} is a stored index, and was left out."
            for name in indexes
            if name not in self.schema.kinds
        ]
        timed = [name for name in self.schema.kinds if self.schema.columns[name].in_seconds]
        notes += describe_times(self.source.preview, timed)
        merged = (each for each in self.tallies if isinstance(each, LevelTally) and each.respelled)
        return [*self.sample.notes, *notes, *map(_merged_note, merged), *self.remarks]

    def batch_notes(self, fills_gaps: bool = False) -> list[str]:
        if self.source.is_whole:
            return []
        notes = [f"The {self.n_rows:,} rows were read in {counted(len(self.tables), 'batch')}."]
        if fills_gaps and (size := self.sample.n_rows) < self.n_rows:
            notes.append(f"The medians that fill gaps are those of a sample of {size:,} rows.")
        return notes

    def warn_of_outliers(self, columns: Collection[str]) -> None:
        for each in self.tallies_for(columns):
            if isinstance(each, NumberTally) and (usual := self.usual_range(each)):
                checks.warn_of_outliers(self.rows_outside(each.column, usual), each.column, usual)

    def usual_range(self, of: NumberTally) -> tuple[float, float] | None:
        """The range of a number's or a date's values that are not wild, or None if none is wild."""
        found = self.extremes[of.column]
        return found.usual_times() if of.part == "days" else found.usual_range()

    def rows_outside(self, name: str, usual: tuple[float, float]) -> Table:
        found = self.tables.map(partial(checks.rows_outside, name, usual)).collect()
        return replace(Table.stacked(found), name=self.source.name)

    def read_again(self, schema: Schema) -> "TableProfile":
        """Profile the table again under another schema, such as one with more gap codes."""
        again = self._count(
            self.source, self.read, self.screen, self.seed, *self.source.read(schema)
        )
        return again.noting(self.remarks)

    def clipped_to(self, limits: Limits) -> "TableProfile":
        """Profile the table again, with each variable clipped to its column's limits from now on."""
        read = partial(_read_clipped, self.read, limits)
        clipped = self._count(
            self.source, read, self.screen, self.seed, self.schema, self.preview, self.tables
        )
        tallies = [
            each._replace(limits=limits.get(each.column)) if isinstance(each, NumberTally) else each
            for each in clipped.tallies
        ]
        return replace(clipped, tallies=tallies, remarks=self.remarks)

    def noting(self, remarks: Sequence[str]) -> "TableProfile":
        return replace(self, remarks=[*self.remarks, *remarks])

    def map_variables(self, function: Callable[[Variables], Any]) -> Batches[Any]:
        """`function` of each batch's variables, or None for a batch of no rows."""
        if self.source.is_whole:
            return Batches.of([function(self.variables)])
        return self.tables.map(partial(_map_variables, function, self.read))

    def map_rows(self, function: Callable[[Table, Variables], Any], like: Any) -> Any:
        """Apply `function` to every batch, giving an array or a design with a row for each table row.

        The result is partitioned unless the table was read whole. `like` is the result for no rows.
        """
        if self.source.is_whole:
            return function(self.sample, self.variables)
        of_table = partial(_map_rows, function, self.read, like)
        return PartitionedArray(self.tables.map(of_table), like, self.sizes)

    def features(self, encode: Encode, width: int) -> Any:
        """The features of all the rows. `encode(variables, n_rows)` returns `width` columns."""
        return self.map_rows(partial(_features, encode), np.empty((0, width)))

    def draw(self, rates: Callable[[Table], Any]) -> Table:
        """One more pass, which keeps each row with the probability that `rates` gives it."""
        chosen = self.tables.map(partial(_drawn, rates, self.seed), self.source.readers).collect()
        return replace(Table.stacked(chosen), name=self.source.name)

    def hold_out(self, positions: np.ndarray) -> tuple["TableProfile", Table]:
        """The profile of the other rows, and the rows at these positions."""
        starts = (np.cumsum(self.sizes) - self.sizes).tolist()
        held, rest = (self.tables.map(partial(_at, positions, k), starts) for k in (True, False))
        others = self._count(
            self.source, self.read, self.screen, self.seed, self.schema, self.preview, rest
        )
        return others, Table.stacked(held.collect())


def _merged_note(merged: LevelTally) -> str:
    """Name the merged spellings. A note is saved, so it quotes only levels too common to be private."""
    fewest = max(_FEWEST_NAMED, _LEAST_NAMED_SHARE * merged.n_rows)
    common = set(merged.levels.filter(pl.col("count") >= fewest)["name"])
    names = [] if holds_emails(merged) else [name for name in merged.respelled if name in common]
    examples = f" of {listing(names, 3)}" if names else ""
    return (
        f"In {merged.column}, spellings{examples} that differ by letter case were merged "
        "(--keep-case keeps them apart)."
    )


def _sample_size(source: TableSource, wanted: int) -> int:
    """Fewer rows of a wide table, so that a sample's memory is bounded."""
    width = int(np.clip(source.preview.frame.width, _SAMPLE_COLUMNS, 1000))
    return wanted * _SAMPLE_COLUMNS // width


def _count(
    read: Read, screen: Screen | None, seed: int, rate: float, table: Table, reader: BatchReader
) -> _Count:
    count = _Count.of(table, read(table), screen, with_median=False)
    return count._replace(samples=[_drawn(lambda _: rate, seed, table, reader)])


def _extremes(variables: Variables) -> dict[str, Extremes]:
    return {v.column: Extremes.of(v.values) for v in variables if isinstance(v.values, np.ndarray)}


def _read_clipped(read: Read, limits: Limits, table: Table) -> Variables:
    return [
        each._replace(values=np.clip(each.values, *limits[each.column]))
        if each.column in limits and isinstance(each.values, np.ndarray)
        else each
        for each in read(table)
    ]


def _drawn(rates: Callable[[Table], Any], seed: int, table: Table, reader: BatchReader) -> Table:
    if not len(numbers := table.row_numbers):
        return table
    draws = row_draws(seed, reader.offset + numbers[0], numbers[-1] - numbers[0] + 1)
    return table.keep(draws[numbers - numbers[0]] < rates(table))


def _with_median(whole: Tally, sampled: Variable) -> Tally:
    part = tally(sampled) if isinstance(whole, NumberTally) else None
    if isinstance(whole, NumberTally) and isinstance(part, NumberTally) and part.n_known:
        return whole._replace(median=part.median)
    return whole


def _map_variables(function: Callable[[Variables], Any], read: Read, table: Table) -> Any:
    return function(read(table)) if table.n_rows else None


def _map_rows(function: Callable[..., Any], read: Read, like: Any, table: Table) -> Any:
    return function(table, read(table)) if table.n_rows else like


def _features(encode: Encode, table: Table, variables: Variables) -> np.ndarray:
    return encode(variables, table.n_rows)


def _at(positions: np.ndarray, inside: bool, table: Table, start: int) -> Table:
    return table.keep(np.isin(start + np.arange(table.n_rows), positions) == inside)
