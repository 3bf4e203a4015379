"""What kind each column is and how it is written. It is learned once, and saved with the model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Literal

import numpy as np
import polars as pl

from kinlearn._base.notices import Notice
from kinlearn.tables.dates import looks_like_dates, proven_order, read_dates
from kinlearn.tables.numbers import Usual, looks_numeric, proven_mark, read_numbers
from kinlearn.tables.table import Table, fold
from kinlearn.tables.text import is_missing, value_text

# An "id" is a category in which only a blank is missing: "NA" may be a country or a store.
Kind = Literal["number", "date", "category", "id", "unused"]
Kinds = dict[str, Kind]

ADVICE = "; correct it, or name the column in --categorical or --drop"
MAX_COLUMNS = 5000
_SAMPLE = 2000


@dataclass(frozen=True)
class ColumnType:
    """`convention` is a number's decimal mark, or a date's order, where training showed one."""

    kind: Kind
    convention: str | None = None


@dataclass(frozen=True)
class Schema:
    """Turns a batch of cells into a typed table: floats, times and text.

    Only `columns` is saved. Rows that lack a `required` column are left out, and `advice` ends the
    error for a column's stray cell.
    """

    columns: Mapping[str, ColumnType] = field(default_factory=dict)
    required: Sequence[str] = field(default=(), compare=False)
    advice: Mapping[str, str] | None = field(default=None, compare=False)

    @classmethod
    def of(cls, table: Table) -> "Schema":
        """All the table's columns, none of them in use yet."""
        return cls(dict.fromkeys(table.frame.columns, ColumnType("unused")))

    @property
    def kinds(self) -> Kinds:
        return {name: each.kind for name, each in self.columns.items() if each.kind != "unused"}

    def reading(
        self, kinds: Kinds, required: Sequence[str] = (), advice: Mapping[str, str] | None = None
    ) -> "Schema":
        """The schema that reads just these columns, in this order, written as they were before."""
        unused: Kinds = {name: "unused" for name in self.columns if name not in kinds}
        columns = {
            name: replace(self.columns.get(name, ColumnType(kind)), kind=kind)
            for name, kind in (kinds | unused).items()
        }
        return Schema(columns, required, advice)

    def complete_rows(self, table: Table) -> Table:
        """The rows that have every required column, with a notice on each kind that does not."""
        for name in self.required:
            own = self.columns[name]
            column = self._typed(table, name, None, lambda: ".")[0]  # any mark shows the gaps
            is_number = own.kind == "number"
            gaps = (
                np.isnan(column.to_numpy()) if is_number else is_missing(column, own.kind == "id")
            )
            if gaps.any():
                first = table.row_numbers[gaps][0]
                after = f" with no {name!r} were left out, the first being row {first}."
                notice = Notice(("no", name), f"{table.name}: ", int(gaps.sum()), after)
                table = replace(table.keep(~gaps), notices=(*table.notices, notice))
        return table

    def read(self, table: Table, is_settled: bool = False) -> tuple["Schema", Table]:
        """The schema with this table's conventions, and the typed table.

        A column's convention is the user's option, or else what its own cells prove, then what the
        table's other columns prove, and then the schema's. If an earlier batch of the same table
        has settled the schema, its conventions are the only ones.
        """
        table, columns, typed = self.complete_rows(table), dict(self.columns), []
        usual, shown = cache(partial(self._usual, table)), defaultdict(set)
        for name in self.kinds:
            own = columns[name]
            given = own.convention if is_settled else None
            column, convention = self._typed(table, name, given, partial(usual, own))
            typed.append(column.alias(name))
            if convention:
                columns[name] = replace(own, convention=convention)
                shown[own].add(convention)
        for name, own in self.columns.items():
            # A column of whole numbers shows no mark, and takes that of the columns like it.
            if columns[name] is own and len(shown[own]) == 1:
                columns[name] = replace(own, convention=min(shown[own]))
        return replace(self, columns=columns), replace(table, frame=pl.DataFrame(typed))

    def _typed(
        self, table: Table, name: str, given: str | None, usual: Usual
    ) -> tuple[pl.Series, str | None]:
        column, kind = table.column(name), self.columns[name].kind
        advice = (self.advice or {}).get(name, "")
        check_plain(table, column)
        if kind == "number":
            return read_numbers(table, column, table.dialect.decimal or given, usual, advice)
        if kind == "date":
            return read_dates(table, column, table.dialect.date_order or given, usual, advice)
        return (column.fill_nan(None) if column.dtype.is_float() else column).cast(pl.String), None

    def _usual(self, table: Table, own: ColumnType) -> str | None:
        """The convention of a column whose own cells leave it open.

        A column that was written another way in training is no evidence about this one.
        """
        before = {fold(name): each.convention for name, each in self.columns.items()}
        prove = proven_mark if own.kind == "number" else proven_order
        proven = {
            prove(column)
            for column in table.frame.head(_SAMPLE)
            if column.dtype == pl.String
            and before.get(fold(column.name), own.convention) == own.convention
        } - {None}
        return proven.pop() if len(proven) == 1 else own.convention

    def plain_numbers(self, preview: Table) -> list[str]:
        """The columns that a CSV parser may take as floats: those with a decimal point."""
        marks = {n: each.convention for n, each in self.columns.items() if each.kind == "number"}
        has_commas = "," in (*marks.values(), preview.dialect.decimal) or preview.separator == ";"
        names = (n for n, mark in marks.items() if mark == "." or not (mark or has_commas))
        return [preview.column(name).name for name in names]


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
    # The sample is random, since evenly spaced rows could all be, say, Mondays.
    sample = value_text(filled.sample(min(_SAMPLE, len(filled)), seed=0)).drop_nulls()
    if sample.is_empty():
        sample = value_text(filled).drop_nulls().head(_SAMPLE)
    if not sample.is_empty() and looks_numeric(sample):
        return "number"
    return "date" if looks_like_dates(sample) else "category"


def infer_kinds(table: Table, names: Sequence[str], categorical: Sequence[str]) -> Kinds:
    if len(names) > MAX_COLUMNS:
        raise ValueError(f"{table.name} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")
    categories = {table.column(name).name for name in categorical}
    return {n: "category" if n in categories else infer_kind(table, table.column(n)) for n in names}
