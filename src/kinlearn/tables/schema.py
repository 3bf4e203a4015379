"""What kind each column is and how it is written. It is learned once, and saved with the model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
import polars as pl

from kinlearn._base.notices import Notice
from kinlearn.tables.column_type import ColumnType, Kind, Kinds, Usual
from kinlearn.tables.dates import (
    MAY_BE_DATE,
    are_compact_dates,
    check_not_weeks,
    looks_like_dates,
    proven_order,
    read_dates,
)
from kinlearn.tables.gap_codes import GapCodes, blanked, without_codes
from kinlearn.tables.header import check_width
from kinlearn.tables.numbers import (
    MAY_BE_NUMBER,
    MOST_BANDS,
    are_bands,
    looks_numeric,
    proven_mark,
    read_numbers,
)
from kinlearn.tables.table import Table, fold, quoted
from kinlearn.tables.text import MISSING_VALUES, as_levels, is_missing, value_text

ADVICE = "; correct it, or name the column in --categorical or --drop"
MAX_COLUMNS = 5000
_SAMPLE = 2000
_UNUSED = ColumnType("unused")
_MAY_BE_VALUE = f"{MAY_BE_NUMBER}|{MAY_BE_DATE}"
_ANY_CONVENTION = {"number": ".", "date": "dmy"}


@dataclass(frozen=True)
class Schema:
    """Turns a batch of cells into a typed table: floats, times and levels.

    Only `columns` is saved. Rows that lack a `required` column are left out, and `advice` ends the
    error for a column's stray cell.
    """

    columns: Mapping[str, ColumnType] = field(default_factory=dict)
    required: Sequence[str] = field(default=(), compare=False)
    advice: Mapping[str, str] | None = field(default=None, compare=False)

    @classmethod
    def of(cls, table: Table) -> "Schema":
        """All the table's columns, none of them in use yet."""
        return cls(dict.fromkeys(table.frame.columns, _UNUSED))

    @property
    def kinds(self) -> Kinds:
        return {name: each.kind for name, each in self.columns.items() if each.kind != "unused"}

    def reading(
        self, kinds: Kinds, required: Sequence[str] = (), advice: Mapping[str, str] | None = None
    ) -> "Schema":
        """The schema that reads just these columns, in this order, keeping their known formats."""
        unused: Kinds = {name: "unused" for name in self.columns if name not in kinds}
        columns = {
            name: self.columns.get(name, _UNUSED).of_kind(kind)
            for name, kind in (kinds | unused).items()
        }
        return Schema(columns, required, advice)

    def with_codes(self, codes: GapCodes) -> "Schema":
        """With these further codes for a gap. A formula may spell a column's name its own way."""
        if not codes:
            return self
        columns, given = dict(self.columns), {fold(name): own for name, own in codes.items()}
        exact = set(map(fold, codes.keys() & self.kinds.keys()))
        for name, each in self.columns.items():
            more = codes.get(name, () if fold(name) in exact else given.get(fold(name), ()))
            if more:
                columns[name] = replace(each, missing=tuple(dict.fromkeys([*each.missing, *more])))
        return replace(self, columns=columns)

    def with_codes_of(self, other: "Schema") -> "Schema":
        """This schema plus the gap codes of `other`, even for a column that this one lacks."""
        coded = {
            name: replace(self.columns.get(name, other.columns[name]), missing=tuple(codes))
            for name, codes in other.codes.items()
        }
        return replace(self, columns={**self.columns, **coded})

    @property
    def codes(self) -> GapCodes:
        return {name: each.missing for name, each in self.columns.items() if each.missing}

    def complete_rows(self, table: Table) -> Table:
        """The rows that have every required column, with a notice for each column that some lack."""
        kinds = self.kinds
        table = blanked(table, {name: own for name, own in self.codes.items() if name in kinds})
        for name in self.required:
            # Gaps can be found under any decimal mark or date order.
            column, own = table.column(name), self.columns[name]
            if own.kind != "number" or not (column.dtype.is_numeric() or _has_digits(column)):
                own = replace(own, convention=None, missing=())
                column = self._typed(table, name, own, partial(_ANY_CONVENTION.get, own.kind))[0]
            table = _without_gaps(table, name, column, own.kind)
        return table

    def read(self, table: Table, is_settled: bool = False) -> tuple["Schema", Table]:
        """The schema with this table's conventions, and the typed table.

        A column's convention is the user's option, or else what its own cells prove, then what the
        table's other columns prove, and then the schema's. If an earlier batch of the same table
        has settled the schema, its conventions are the only ones.
        """
        table, columns, typed = self.complete_rows(table), dict(self.columns), {}
        usual, shown, silent = cache(partial(self._usual, table)), defaultdict(set), []
        for name, kind in self.kinds.items():
            own, alike = columns[name], (kind, columns[name].convention)
            given = own if is_settled or not own.convention else replace(own, convention=None)
            column, columns[name] = self._typed(table, name, given, partial(usual, *alike))
            typed[name] = column
            if convention := columns[name].convention:
                shown[alike].add(convention)
            else:
                silent.append((name, alike))
        for name, alike in silent:
            # A column of whole numbers shows no mark, and takes that of the columns like it.
            convention = min(shown[alike]) if len(shown[alike]) == 1 else alike[1]
            if convention:
                columns[name] = replace(columns[name], convention=convention)
        table = replace(table, frame=pl.DataFrame(typed), stored=None)
        for name in self.required:  # a code in another spelling shows only now
            if columns[name].missing and columns[name].kind in _ANY_CONVENTION:
                table = _without_gaps(table, name, table.column(name), columns[name].kind)
        return replace(self, columns=columns), table

    def _typed(
        self, table: Table, name: str, own: ColumnType, usual: Usual
    ) -> tuple[pl.Series, ColumnType]:
        check_plain(table, name)
        advice, dialect = (self.advice or {}).get(name, ""), table.dialect
        if own.kind == "number":
            own = replace(own, convention=dialect.decimal) if dialect.decimal else own
            column, own = read_numbers(table, name, own, usual, advice)
        elif own.kind == "date":
            own = replace(own, convention=dialect.date_order or own.convention)
            column, own = read_dates(table, name, own, usual, advice)
        else:
            return as_levels(table.column(name)), own
        return without_codes(column, own), own

    def _usual(self, table: Table, kind: Kind, before: str | None) -> str | None:
        """The convention of a column whose own cells leave it open, and that had `before`.

        A column that was written another way in training is no evidence about this one.
        """
        known = {fold(name): each.convention for name, each in self.columns.items()}
        if kind == "number":  # the point in 01.2024 is no decimal mark
            known |= {fold(name): "date" for name, each in self.kinds.items() if each == "date"}
        prove, head = proven_mark if kind == "number" else proven_order, table.read(0, _SAMPLE)
        proven = {
            prove(head.written(name))
            for name, dtype in head.frame.schema.items()
            if dtype == pl.String and known.get(fold(name), before) == before
        } - {None}
        return proven.pop() if len(proven) == 1 else before

    def plain_numbers(self, preview: Table) -> list[str]:
        """The columns that a CSV parser may take as floats: those with a decimal point."""
        marks = {n: each.convention for n, each in self.columns.items() if each.kind == "number"}
        has_commas = "," in (*marks.values(), preview.dialect.decimal) or preview.separator == ";"
        return [preview.find(n) for n, m in marks.items() if m == "." or not (m or has_commas)]


def _has_digits(column: pl.Series) -> bool:
    """Whether it is a category whose levels are all whole numbers, so that its only gaps are nulls."""
    return isinstance(dtype := column.dtype, pl.Enum) and all(map(str.isdecimal, dtype.categories))


def gaps_in(column: pl.Series, kind: Kind) -> np.ndarray:
    """A mask of the missing cells in a typed column."""
    if column.dtype.is_float():
        return np.isnan(column.to_numpy())
    return is_missing(column, kind == "id")


def _without_gaps(table: Table, name: str, column: pl.Series, kind: Kind) -> Table:
    if not (gaps := gaps_in(column, kind)).any():
        return table
    after = f" with no {name!r} were left out, the first being row {table.row_numbers[gaps][0]}."
    notice = Notice(("no", name), f"{table.name}: ", int(gaps.sum()), after)
    return replace(table.keep(~gaps), notices=(*table.notices, notice))


def check_plain(table: Table, name: str, advice: str = "") -> None:
    if (dtype := table.column(name).dtype).is_nested() or isinstance(dtype, pl.Binary | pl.Object):
        raise ValueError(
            f"{table.name}: column {table.find(name)!r} holds {dtype.base_type()} values, not "
            f"numbers, text or dates{advice}."
        )
    check_calculated(table, name)


def check_calculated(table: Table, name: str) -> None:
    if (stored := table.stored_numbers(name)) is not None and stored.is_nan().any():
        problem = "a formula that was never calculated: open the file in a spreadsheet and save it"
        raise table.fault(name, stored.is_nan().fill_null(False), problem)


def infer_kind(table: Table, name: str, compact_dates: bool = True) -> Kind:
    """With `compact_dates`, whole numbers such as 20240131 or 202401 are dates."""
    check_plain(table, name, f"; leave it out with --drop {quoted(name, in_list=True)}")
    column, stored = table.column(name), table.stored_numbers(name)
    kind = kind_of(column, name if compact_dates else None)
    if kind == "date" and stored is not None:  # a workbook's duration is written as an early date
        return "number" if column.filter(stored.is_not_null()).str.contains(":").any() else kind
    return kind


def kind_of(column: pl.Series, name: str | None) -> Kind:
    if (dtype := column.dtype).is_numeric():
        return "date" if name is not None and are_compact_dates(column, name) else "number"
    if dtype in (pl.Duration, pl.Null):
        return "number"
    if dtype in (pl.Date, pl.Datetime):
        return "date"
    if dtype != pl.String:
        return "category"
    filled = column.drop_nulls()
    # The sample is random, since evenly spaced rows could all be, say, Mondays.
    sample = filled if len(filled) <= _SAMPLE else filled.sample(_SAMPLE, seed=0)
    if _are_names(sample.unique().to_list()):
        return "category"
    sample = value_text(sample).drop_nulls()
    if sample.is_empty():
        sample = value_text(filled).drop_nulls().head(_SAMPLE)
    if sample.is_empty() or not looks_numeric(sample):
        return "date" if looks_like_dates(sample) else "category"
    if name is not None and are_compact_dates(sample, name):
        return "date" if are_compact_dates(value_text(filled.unique()), name) else "number"
    # The open band may be too rare for the sample, so all the different values are looked at.
    return (
        "category" if sample.n_unique() <= MOST_BANDS and are_bands(filled.unique()) else "number"
    )


def _are_names(cells: list[str]) -> bool:
    """A quick test for the usual category: some cells are no gaps, and none is a number or a date."""
    values = {cell.strip().lower() for cell in cells}.difference(MISSING_VALUES)
    is_plain = len(values) > 0 and all(map(str.isascii, values))
    return is_plain and not pl.Series(list(values)).str.contains(_MAY_BE_VALUE).any()


def infer_kinds(table: Table, names: Sequence[str], categorical: Sequence[str]) -> Kinds:
    check_width(table.name, len(names), MAX_COLUMNS)
    categories = set(map(table.find, categorical))
    kinds: Kinds = {n: "category" if n in categories else infer_kind(table, n) for n in names}
    for name in (name for name in names if kinds[name] == "date"):
        check_not_weeks(table, name)
    return kinds
