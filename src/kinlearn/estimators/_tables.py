"""From what an estimator is given, in memory or on Dask, to a table as the commands read one."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import polars as pl
from sklearn.utils import check_array

from kinlearn._base.batches import Batches
from kinlearn._base.partitioned import is_partitioned, partitioned
from kinlearn.datasets.targets import MAX_CLASSES
from kinlearn.tables.frames import NAME, columns_of, from_columns
from kinlearn.tables.source import TableSource
from kinlearn.tables.table import Table, find_column, fold
from kinlearn.tables.text import as_text, spelling
from kinlearn.tables.times import time_unit
from kinlearn.terms.formula import Formula, point_at_column
from kinlearn.terms.level_order import (
    class_order,
    declared_levels,
    evident_order,
    given_order,
    level_text,
    stated_order,
    unknown_order,
)

WEIGHT = "(weight)"
Columns = Mapping[str, Callable[[], Any]]


def is_frame(X: Any) -> bool:
    is_usual = isinstance(X, Mapping | pl.DataFrame) or nw.dependencies.is_pandas_dataframe(X)
    return is_usual or nw.dependencies.is_into_dataframe(X)


def columns_in(X: Any) -> Columns:
    """An array's columns are named by their positions."""
    if is_frame(X):
        return columns_of(X)
    X = X if hasattr(X, "shape") else np.array(X, object)  # so that text leaves numbers as they are
    values = check_array(X, dtype=None, ensure_all_finite=False)
    return {str(k): partial(values.take, k, 1) for k in range(values.shape[1])}


def table_of(columns: Columns, wanted: Sequence[str]) -> Table:
    """A table of the `wanted` columns. With none, it has the first column, for the number of rows."""
    names = list(columns)
    found = [find_column(NAME, name, names) for name in wanted] or names[:1]
    return from_columns({name: columns[name]() for name in found})


def possible_times(X: Any) -> list[str]:
    """The columns of a frame that have the name or the type of a time."""
    columns = columns_of(X)
    types = getattr(X, "dtypes", None)
    types = [getattr(each(), "dtype", "") for each in columns.values()] if types is None else types
    return [
        name
        for name, own in zip(columns, types, strict=True)
        if time_unit(name) or _is_time_type(own)
    ]


def _is_time_type(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):  # which is slow to print
        return dtype.kind == "M"
    return str(dtype).lower().startswith(("date", "timest"))


def target_name(y: Any, taken: Sequence[str]) -> str:
    """For a target that is no column of X: its own name, or "y", unless a feature is called so."""
    own, folded = getattr(y, "name", None), set(map(fold, taken))
    choices = [own, "y"] if isinstance(own, str) and own else ["y"]
    return next((name for name in choices if fold(name) not in folded), "(target)")


def label_texts(classes: np.ndarray) -> list[str]:
    return list(map(spelling, as_text(pl.Series(classes.tolist()))))


def declared_labels(cells: Any) -> list[str]:
    is_series = isinstance(cells, pl.Series) or nw.dependencies.is_pandas_series(cells)
    return declared_levels(from_columns({"y": cells.head(0)}).column("y")) if is_series else []


def _labels(cells: Any) -> pl.Series:
    """The labels in their own types, which a pandas category would lose in a table."""
    if nw.dependencies.is_pandas_series(cells) and cells.dtype.kind not in "biuf":
        codes, values = cells.factorize()
        return pl.Series([None, *values.tolist()], strict=False).gather(codes + 1)
    labels = from_columns({"labels": cells}).column("labels")
    return labels.fill_nan(None) if labels.dtype.is_float() else labels


class FormulaRows(NamedTuple):
    """Builds a table from a formula's columns of X, the `target` and the weights.

    `y` may be the target.
    """

    formula: Formula
    target: str
    has_y: bool
    has_weights: bool
    classes: list[Any] | None = None

    def source(self, X: Any, y: Any, weights: Any) -> TableSource:
        tables = _mapped(self._table, X, y, weights)
        if is_partitioned(X):
            return TableSource.of(tables)
        (table,) = tables.collect()
        if not table.n_rows:
            raise ValueError("There are no rows to fit, or every weight is zero.")
        return TableSource(table, table.n_rows)

    def with_classes(
        self, X: Any, y: Any, positive: Any, order: Any, family: str | None
    ) -> "FormulaRows":
        """A copy with the classes found, in their order. Of two, the second is the event."""
        found = list(filter(None, _mapped(self._some_labels, X, y, None).collect()))
        classes = sorted({label for labels, *_ in found for label in labels})
        _check_classes(classes, family)
        _, declared, stated = (
            found[0] if all(each[1:] == found[0][1:] for each in found) else ([],) * 3
        )
        labels = label_texts(np.array(classes))
        event = None if positive is None else level_text(positive)
        if order is not None:
            stated = [labels[k] for k in given_order(labels, list(map(level_text, order)), True)]
        places = class_order(labels, stated or declared, event, keep_case=True)
        if family == "ordinal" and not stated and len(classes) > 2:
            if (evident := evident_order([labels[k] for k in places], declared)) is None:
                raise unknown_order(labels)
            places = [places[k] for k in evident]
        return self._replace(classes=[classes[k] for k in places])

    def _target(self, columns: Columns, others: Sequence[Any]) -> Any:
        return others[0] if self.has_y else self._column(columns, self.target)

    def _column(self, columns: Columns, name: str) -> Any:
        try:
            found = find_column(NAME, name, list(columns))
        except ValueError as error:
            raise point_at_column(self.formula.text, name, str(error)) from None
        return columns[found]()

    def _some_labels(self, X: Any, *others: Any) -> tuple[list[Any], list[str], list[str]]:
        """Enough distinct labels to tell if there are too many; their declared order; any stated one."""
        cells = self._target(columns_of(X), others)
        labels = _labels(cells).drop_nulls().unique().head(MAX_CLASSES + 1).to_list()
        return labels, declared_labels(cells), stated_order(cells)

    def _table(self, X: Any, *others: Any) -> Table:
        """The batch as a table, with labels as their positions, and without rows of zero weight."""
        target = self._target(given := columns_of(X), others)
        names = [
            *self.formula.columns,
            *(left.columns[1:] if (left := self.formula.response) else ()),
        ]
        columns = {name: self._column(given, name) for name in names}
        if self.classes:
            target = _positions(_labels(target), self.classes)
        columns[self.target] = target
        if not self.has_weights:
            return from_columns(columns)
        weights = np.asarray(others[-1], np.float64)
        weights = weights if weights.ndim else np.full(len(target), weights)
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError("sample_weight has values that are negative, missing or infinite.")
        table = from_columns(columns | {WEIGHT: weights})
        return table if weights.all() else table.keep(weights > 0)


def _positions(labels: pl.Series, classes: list[Any]) -> pl.Series:
    flags = ((labels == label).cast(pl.Int8) * k for k, label in enumerate(classes[2:], 2))
    return sum(flags, (labels == classes[1]).cast(pl.Int8))


def _check_classes(classes: list[Any], family: str | None) -> None:
    if not classes:
        raise ValueError("The target has no values.")
    if len(classes) == 1:
        raise ValueError(f"The target has only one class, {classes[0]!r}; two are needed.")
    has_fractions = family is None and any(isinstance(each, float) and each % 1 for each in classes)
    if len(classes) > MAX_CLASSES or (len(classes) > 2 and has_fractions):
        raise ValueError(
            f"Unknown label type: the target looks continuous, with fractions or over {MAX_CLASSES} "
            "values. For numbers, or for shares of trials, use MixedRegressor."
        )
    if len(classes) > 2 and family == "binomial":
        raise ValueError(
            f"The binomial family is for two labels, and the target has {len(classes)}: use "
            "multinomial or ordinal."
        )


def _mapped(function: Callable[..., Any], X: Any, *others: Any) -> Batches[Any]:
    """`function` of each batch of X, with those of the `others` that are given."""
    given = [each for each in others if each is not None]
    if not is_partitioned(X):
        return Batches.of([function(X, *given)])
    lazy, *rest = partitioned(X, *given)
    return lazy.map(function, None, *rest).batches
