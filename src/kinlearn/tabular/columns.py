"""Columns with no target, as `embed` and `relate` need them: in memory, or in a large table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kinlearn.tabular.doubts import warn_of_doubts
from kinlearn.tabular.large import Census, LargeTable, Selected, typed_table
from kinlearn.tabular.recipe import Recipe
from kinlearn.tabular.table import Table
from kinlearn.tabular.tallies import Tally, tallies_of
from kinlearn.tabular.variables import (
    ADVICE,
    Kinds,
    case_notes,
    infer_kinds,
    variables_of,
)


@dataclass(frozen=True)
class Columns:
    """`sample` is the whole table, unless there is a `census` of it."""

    sample: Table
    kinds: Kinds
    keep_case: bool
    tallies: list[Tally]
    census: Census | None = None

    @classmethod
    def read(
        cls,
        source: Table | LargeTable,
        names: Sequence[str],
        categorical: Sequence[str],
        keep_case: bool,
        seed: int,
    ) -> "Columns":
        kinds = infer_kinds(source.preview, names, categorical)
        preview = typed_table(source.preview, kinds, dict.fromkeys(kinds, ADVICE))
        warn_of_doubts(variables := variables_of(preview, kinds, keep_case))
        if isinstance(source, Table):
            return cls(preview, kinds, keep_case, tallies_of(variables))

        def count(kinds: Kinds) -> Census:
            tables = source.typed(kinds, dict.fromkeys(kinds, ADVICE))
            return Census.take(source, tables, partial(_all_rows, kinds, keep_case), seed)

        census = count(kinds)
        if mistaken := census.mistaken(names, categorical):
            census = count(kinds := kinds | mistaken)
        return cls(census.sample, kinds, keep_case, census.tallies, census)

    @property
    def n_rows(self) -> int:
        return len(self.sample.frame) if self.census is None else self.census.n_rows

    @property
    def notes(self) -> list[str]:
        merged = [note for each in self.tallies for note in case_notes(each.column, each)]
        return [*self.sample.notes, *merged]

    def reading_notes(self, *recipes: Recipe) -> list[str]:
        return [] if self.census is None else self.census.notes(*recipes)

    def recipe(self, names: Sequence[str]) -> Recipe:
        return Recipe.from_tallies([each for each in self.tallies if each.column in set(names)])

    def features(self, recipe: Recipe) -> Any:
        """An array, or for a large table a `PartitionedArray`."""
        of_table = partial(recipe.features, keep_case=self.keep_case)
        if self.census is None:
            return of_table(self.sample)
        return self.census.spread(of_table, np.empty((0, max(len(recipe.centre), 1))))

    def hold_out(self, positions: np.ndarray, seed: int) -> tuple["Columns", Table]:
        """The other rows' columns, and the rows at these positions."""
        if (census := self.census) is None:
            rest = _at(positions, False, self.sample, 0)
            tallies = tallies_of(variables_of(rest, self.kinds, self.keep_case))
            return replace(self, sample=rest, tallies=tallies), _at(positions, True, self.sample, 0)
        starts = (np.cumsum(census.sizes) - census.sizes).tolist()
        held = Table.stacked(census.tables.map(partial(_at, positions, True), starts).collect())
        tables = census.tables.map(partial(_at, positions, False), starts)
        census = Census.take(
            census.source, tables, partial(_all_rows, self.kinds, self.keep_case), seed
        )
        return replace(self, sample=census.sample, tallies=census.tallies, census=census), held


def _all_rows(kinds: Kinds, keep_case: bool, table: Table) -> Selected:
    return table, variables_of(table, kinds, keep_case) if len(table.frame) else [], []


def _at(positions: np.ndarray, inside: bool, table: Table, start: int) -> Table:
    return table.keep(np.isin(start + np.arange(len(table.frame)), positions) == inside)
