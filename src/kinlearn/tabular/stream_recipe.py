"""How a stream's columns become features and labels. It is settled by the first rows, and saved."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from kinlearn.tabular.doubts import warn_of_doubts
from kinlearn.tabular.hashing import Entries, hash_words
from kinlearn.tabular.labels import Tags, list_separators, read_answers, read_tags
from kinlearn.tabular.numbers import read_numbers
from kinlearn.tabular.table import Dialect, Table, listing
from kinlearn.tabular.text import Levels, value_text
from kinlearn.tabular.variables import Kind, Variable, infer_kind, read_variables

# The first rows may not show a column's range, and one wild value must not drown the rest of a row.
_FURTHEST = 10.0
_ADVICE = "; if the column holds categories, name it in --categorical"


def _matching(table: Table, patterns: Sequence[str]) -> list[str]:
    """The columns of these names. A `*` at the end stands for anything."""
    found: list[str] = []
    for pattern in patterns:
        if pattern in table.frame.columns or not pattern.endswith("*"):
            found.append(table.column(pattern).name)
        elif matches := [name for name in table.frame.columns if name.startswith(pattern[:-1])]:
            found += matches
        else:
            columns = listing(table.frame.columns)
            raise ValueError(f"{table.name} has no column like {pattern!r}; it has {columns}.")
    return list(dict.fromkeys(found))


def _decimal_mark(table: Table, numbers: Mapping[str, np.ndarray]) -> str | None:
    """The mark that these numbers were read with, so that later rows are read the same way."""

    def agrees(mark: str) -> bool:
        marked = replace(table, dialect=Dialect(decimal=mark))
        try:
            return all(
                np.array_equal(read_numbers(marked, table.column(name)), values, equal_nan=True)
                for name, values in numbers.items()
            )
        except ValueError:
            return False

    marks = [mark for mark in ".," if agrees(mark)]
    # Whole numbers between semicolons say nothing about it.
    return marks[0] if len(marks) == 1 or (marks and table.separator != ";") else None


@dataclass
class StreamRecipe:
    """Feature ids run through the numbers, then 2**bits for categories, then 2**bits for words."""

    label_columns: list[str]
    label_separators: str | None  # None for yes-or-no columns
    text: list[str]
    kinds: dict[str, Kind]
    centre: np.ndarray
    scale: np.ndarray
    bits: int
    decimal: str | None
    date_order: str | None
    notes: list[str]

    @classmethod
    def learn(cls, table: Table, settings: Mapping[str, Any]) -> "StreamRecipe":
        labels, text, chosen, dropped, categorical = (
            _matching(table, settings[key])
            for key in ("labels", "text", "columns", "drop", "categorical")
        )
        if leaks := [name for name in text + chosen + categorical if name in labels]:
            raise ValueError(
                f"{table.name}: column {leaks[0]!r} cannot be both a label and a feature."
            )
        separators = settings["label_separator"]
        if separators is not None and len(labels) > 1:
            raise ValueError(
                "--label-separator is for one column of lists, and --labels names more."
            )
        if separators is None and len(labels) == 1 and not settings["labels"][0].endswith("*"):
            separators = list_separators(table, table.column(labels[0]))
        for column in map(table.column, text):
            if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
                raise ValueError(f"{table.name}: column {column.name!r} does not hold text.")
        others = [name for name in table.frame.columns if name not in {*labels, *text, *dropped}]
        used = [name for name in others if name in chosen + categorical or not (chosen or text)]
        if not (used or text):
            raise ValueError(f"{table.name} has no columns to learn from, besides its labels.")
        kinds = {name: _kind(table, table.column(name), name in categorical) for name in used}
        numbers = {
            name: read_numbers(table, table.column(name), _ADVICE)
            for name, kind in kinds.items()
            if kind == "number"
        }
        warn_of_doubts([Variable(name, "number", values) for name, values in numbers.items()])
        centre, scale = np.array([_standard(v) for v in numbers.values()]).reshape(-1, 2).T.copy()
        groups = {
            "Words, hashed": text,
            f"Numbers, standardised as in the first {len(table.frame):,} rows": list(numbers),
            "Categories, hashed": [name for name in used if kinds[name] == "category"],
            "Dates, as weekday, month and hour": [name for name in used if kinds[name] == "date"],
            "Left out, unless named in --columns": [name for name in others if name not in kinds],
        }
        notes = [f"{title}: {listing(names)}." for title, names in groups.items() if names]
        decimal = table.dialect.decimal or _decimal_mark(table, numbers)
        order = table.dialect.date_order
        return cls(
            labels, separators, text, kinds, centre, scale, settings["bits"], decimal, order, notes
        )

    @property
    def columns(self) -> list[str]:
        return [*self.text, *self.kinds]

    def labels(self, table: Table) -> Tags | np.ndarray:
        columns = [table.column(name) for name in self.label_columns]
        if self.label_separators is not None:
            return read_tags(table, columns[0], self.label_separators)
        return np.stack([read_answers(table, column) for column in columns], axis=1)

    def marks(self, table: Table) -> np.ndarray:
        """A hash of each row, by which a stream is recognised."""
        columns = [table.column(name).to_list() for name in self.label_columns + self.columns]
        rows = zip(*columns, strict=True)
        return np.array([zlib.crc32("\0".join(map(str, row)).encode()) for row in rows], np.int64)

    def features(self, table: Table) -> Entries:
        blocks = list(self._blocks(table)) if self.kinds else []
        if self.text:
            cells = [table.column(name).cast(pl.String).fill_null("") for name in self.text]
            words = hash_words(
                pl.select(pl.concat_str(cells, separator=" ")).to_series(), self.bits
            )
            if not blocks:
                return words
            blocks.append(self._hashed(words))
        matrix = sparse.hstack(blocks, format="csr")
        return Entries(matrix.indices.astype(np.int32), matrix.data, matrix.indptr.astype(np.int64))

    def _hashed(self, entries: Entries) -> Any:
        ids, values, starts = entries
        return sparse.csr_array((values, ids, starts), shape=(len(starts) - 1, 1 << self.bits))

    def _blocks(self, table: Table) -> Iterator[Any]:
        given = table.dialect
        dialect = Dialect(None, given.decimal or self.decimal, given.date_order or self.date_order)
        table, numbers, levels = replace(table, dialect=dialect), [], []
        for name, kind in self.kinds.items():
            advice = "; the first rows' decimal mark holds unless you pass --decimal"
            for _, part, values in read_variables(
                table, name, kind, False, advice * (kind == "number")
            ):
                if isinstance(values, Levels):
                    keys = [zlib.crc32(f"{name}\0{part}\0{key}".encode()) for key in values.keys]
                    levels.append((np.array(keys) % (1 << self.bits))[values.codes])
                elif part == "number":  # a date's trend has no bound in a stream
                    numbers.append(values)
        # Together these columns weigh about as much as a text does.
        weight, n_rows = (len(numbers) + len(levels)) ** -0.5, len(table.frame)
        standard = (np.reshape(numbers, (-1, n_rows)).T - self.centre) / self.scale
        standard = np.nan_to_num(standard.clip(-_FURTHEST, _FURTHEST))
        yield sparse.csr_array((weight * standard).astype(np.float32))
        ids = np.array(levels, np.int32).T.ravel()
        starts = np.arange(n_rows + 1) * len(levels)
        yield self._hashed(Entries(ids, np.full(len(ids), weight, np.float32), starts))


def _kind(table: Table, column: pl.Series, is_category: bool) -> Kind:
    kind = infer_kind(table, column)
    if is_category or (kind == "category" and value_text(column).count()):
        return "category"
    return "number" if kind == "category" else kind  # text in it later is then reported


def _standard(values: np.ndarray) -> tuple[float, float]:
    known = values[~np.isnan(values)]
    if np.isin(known, (0, 1)).all():  # indicators stay as they are, and sparse
        return 0.0, 1.0
    return known.mean(), known.std() if np.ptp(known) > 1e-100 else max(abs(known[0]), 1.0)
