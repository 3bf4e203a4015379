"""How a stream's columns become features and labels. It is settled by the first rows, and saved."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import scipy

from kinlearn._base.outliers import usual_range
from kinlearn.tables.checks import (
    rows_outside,
    warn_of_codes,
    warn_of_label_copies,
    warn_of_outliers,
)
from kinlearn.tables.column_type import ColumnType, Kind
from kinlearn.tables.hashing import Entries, hash_words
from kinlearn.tables.labels import Tags, list_separators, read_answers, read_tags
from kinlearn.tables.schema import Schema, check_calculated, infer_kind
from kinlearn.tables.table import Table, listing
from kinlearn.tables.text import Levels, value_text
from kinlearn.tables.variables import variables_of

# The first rows may not show a column's range, and one wild value must not drown the rest of a row.
_FURTHEST = 10.0
_ADVICE = "; if the column holds categories, name it in --categorical"


def _matching(table: Table, patterns: Sequence[str]) -> list[str]:
    """The columns of these names. A `*` at the end stands for anything."""
    found: list[str] = []
    for pattern in patterns:
        if pattern in table.frame.columns or not pattern.endswith("*"):
            found.append(table.find(pattern))
        elif matches := [name for name in table.frame.columns if name.startswith(pattern[:-1])]:
            found += matches
        else:
            columns = listing(table.frame.columns)
            raise ValueError(f"{table.name} has no column like {pattern!r}; it has {columns}.")
    return list(dict.fromkeys(found))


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
    schema: Schema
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
            separators = list_separators(table, labels[0])
        for name in text:
            if (dtype := table.column(name).dtype).is_nested() or dtype in (pl.Binary, pl.Object):
                raise ValueError(f"{table.name}: column {name!r} does not hold text.")
        others = table.others([*labels, *text, *dropped])
        used = [name for name in others if name in chosen + categorical or not (chosen or text)]
        if not (used or text):
            raise ValueError(f"{table.name} has no columns to learn from, besides its labels.")
        kinds = {name: _kind(table, name, name in categorical) for name in used}
        schema, typed = (
            Schema.of(table).reading(kinds, (), dict.fromkeys(kinds, _ADVICE)).read(table)
        )
        numbers = {name: typed.column(name).to_numpy() for name in used if kinds[name] == "number"}
        warn_of_codes(numbers)
        for name, values in numbers.items():  # a wild value here would set the column's scale
            if usual := usual_range(values):
                warn_of_outliers(rows_outside(name, usual, typed), name, usual)
        centre, scale = np.array([_standard(v) for v in numbers.values()]).reshape(-1, 2).T.copy()
        groups = {
            "Words, hashed": text,
            f"Numbers, standardised as in the first {len(table.frame):,} rows": list(numbers),
            "Categories, hashed": [name for name in used if kinds[name] == "category"],
            "Dates, as weekday, month and hour": [name for name in used if kinds[name] == "date"],
            "Left out, unless named in --columns": [name for name in others if name not in kinds],
        }
        notes = [f"{title}: {listing(names)}." for title, names in groups.items() if names]
        if table.separator != ";":  # whole numbers show no mark, and later rows may need one
            unmarked = (name for name in numbers if schema.columns[name] == ColumnType("number"))
            schema = Schema(
                {**schema.columns, **dict.fromkeys(unmarked, ColumnType("number", "."))}
            )
        recipe = cls(
            labels, separators, text, kinds, centre, scale, settings["bits"], schema, notes
        )
        warn_of_label_copies(variables_of(typed, kinds, False), recipe._label_patterns(table))
        return recipe

    def _label_patterns(self, table: Table) -> dict[str, np.ndarray]:
        """Each label's answers, and for a column of lists also the code of each whole list."""
        if isinstance(found := self.labels(table), np.ndarray):
            return dict(zip(self.label_columns, found.T, strict=True))
        answers = np.zeros((len(found.names), table.n_rows), bool)
        answers[found.codes, found.rows] = True
        lists = np.unique(np.packbits(answers, axis=0), axis=1, return_inverse=True)[1].ravel()
        return dict(zip(found.names, answers, strict=True)) | {self.label_columns[0]: lists}

    @property
    def columns(self) -> list[str]:
        return [*self.text, *self.kinds]

    def labels(self, table: Table) -> Tags | np.ndarray:
        for name in self.label_columns:
            check_calculated(table, name)
        if self.label_separators is not None:
            return read_tags(table, self.label_columns[0], self.label_separators)
        return np.stack([read_answers(table, name) for name in self.label_columns], axis=1)

    def marks(self, table: Table) -> np.ndarray:
        """A hash of each row, by which a stream is recognised."""
        columns = [table.column(name).to_list() for name in self.label_columns + self.columns]
        rows = zip(*columns, strict=True)
        return np.array([zlib.crc32("\0".join(map(str, row)).encode()) for row in rows], np.int64)

    def reader(self) -> Callable[[Table], Entries]:
        """Gives the features of one file's batches. The first settles how they are all written."""
        advice = "; the first rows show how the column is written, unless you pass --decimal"
        numbers = (name for name, kind in self.kinds.items() if kind == "number")
        endings = dict.fromkeys(self.kinds, _ADVICE) | dict.fromkeys(numbers, advice)
        schema, is_settled = self.schema.reading(self.kinds, (), endings), False

        def read(table: Table) -> Entries:
            nonlocal schema, is_settled
            (schema, typed), is_settled = schema.read(table, is_settled), True
            return self._features(table, typed)

        return read

    def _features(self, table: Table, typed: Table) -> Entries:
        blocks = list(self._blocks(typed)) if self.kinds else []
        if self.text:
            for name in self.text:
                check_calculated(table, name)
            cells = [table.column(name).cast(pl.String).fill_null("") for name in self.text]
            words = hash_words(
                pl.select(pl.concat_str(cells, separator=" ")).to_series(), self.bits
            )
            if not blocks:
                return words
            blocks.append(self._hashed(words))
        matrix = scipy.sparse.hstack(blocks, format="csr")
        return Entries(matrix.indices.astype(np.int32), matrix.data, matrix.indptr.astype(np.int64))

    def _hashed(self, entries: Entries) -> Any:
        ids, values, starts = entries
        return scipy.sparse.csr_array(
            (values, ids, starts), shape=(len(starts) - 1, 1 << self.bits)
        )

    def _blocks(self, table: Table) -> Iterator[Any]:
        numbers, levels = [], []
        for name, part, values in variables_of(table, self.kinds, keep_case=False):
            if isinstance(values, Levels):
                keys = [zlib.crc32(f"{name}\0{part}\0{key}".encode()) for key in values.keys]
                levels.append((np.array(keys) % (1 << self.bits))[values.codes])
            elif part == "number":  # a date's trend has no bound in a stream
                numbers.append(values)
        # Together these columns weigh about as much as a text does.
        weight, n_rows = (len(numbers) + len(levels)) ** -0.5, len(table.frame)
        standard = (np.reshape(numbers, (-1, n_rows)).T - self.centre) / self.scale
        standard = np.nan_to_num(standard.clip(-_FURTHEST, _FURTHEST))
        yield scipy.sparse.csr_array((weight * standard).astype(np.float32))
        ids = np.array(levels, np.int32).T.ravel()
        starts = np.arange(n_rows + 1) * len(levels)
        yield self._hashed(Entries(ids, np.full(len(ids), weight, np.float32), starts))


def _kind(table: Table, name: str, is_category: bool) -> Kind:
    kind = infer_kind(table, name)
    if is_category or (kind == "category" and value_text(table.column(name)).count()):
        return "category"
    return "number" if kind == "category" else kind  # text in it later is then reported


def _standard(values: np.ndarray) -> tuple[float, float]:
    known = values[~np.isnan(values)]
    if np.isin(known, (0, 1)).all():  # indicators stay as they are, and sparse
        return 0.0, 1.0
    return known.mean(), known.std() if np.ptp(known) > 1e-100 else max(abs(known[0]), 1.0)
