"""The order of a category's levels, which gives its base; and of labels, which gives the event."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from kinlearn.tables.matching import positions
from kinlearn.tables.table import Table, fold, listing
from kinlearn.tables.text import MISSING, as_text, read_levels

_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[+-]?\d+)?")
_NUMBER_IN_TEXT = re.compile(r"((?:(?<!\S)-)?\d+(?:\.\d+)?)")


def display_order(labels: Sequence[str]) -> list[int]:
    """Sorted, and as numbers if they all are.

    >>> display_order(["b", "a"]), display_order(["10", "9"])
    ([1, 0], [1, 0])
    """
    keys: Sequence[float | str] = labels
    if all(map(_NUMBER.fullmatch, labels)):
        keys = list(map(float, labels))
    return sorted(range(len(labels)), key=keys.__getitem__)


def reading_order(labels: Sequence[str]) -> list[int]:
    """The labels' own order. But if that is merely sorted, numbers within them count as numbers.

    >>> reading_order(["Day -7", "Day 14", "Day 7", "End"]), reading_order(["Day 7", "Day 1"])
    ([0, 2, 1, 3], [0, 1])
    """
    if list(labels) != sorted(labels) or all(map(_NUMBER.fullmatch, labels)):
        return list(range(len(labels)))
    parts = map(_NUMBER_IN_TEXT.split, labels)
    keys = [[float(each) if k % 2 else each for k, each in enumerate(own)] for own in parts]
    return sorted(range(len(labels)), key=keys.__getitem__)


def declared_levels(column: pl.Series) -> list[str]:
    """The levels of a Polars Enum, in order. A pandas Categorical is read as an Enum."""
    return column.dtype.categories.to_list() if isinstance(column.dtype, pl.Enum) else []


def level_text(value: Any) -> str:
    """A level that was given in Python, as a table would spell it."""
    value = value.item() if isinstance(value, np.generic) else value
    return as_text(pl.Series([value]))[0] if isinstance(value, bool) else str(value)


def _places(keys: Sequence[str], texts: Sequence[str], keep_case: bool) -> np.ndarray:
    """Where each text is among the keys, or -1."""
    found = read_levels(pl.Series(texts, dtype=pl.String), keep_case)
    return positions(keys, found.keys)[found.codes]


def _following(order: list[int], first: np.ndarray) -> list[int]:
    return list(dict.fromkeys([*first[first >= 0].tolist(), *order]))


@dataclass(frozen=True)
class LevelOrders:
    """By folded column name: the `declared` levels, and the `bases` that the user chose."""

    declared: Mapping[str, list[str]] = field(default_factory=dict)
    bases: Mapping[str, str] = field(default_factory=dict)
    keep_case: bool = False

    @classmethod
    def of(
        cls, cells: Table, columns: Sequence[str], bases: Mapping[str, str], keep_case: bool
    ) -> "LevelOrders":
        declared = {fold(name): declared_levels(cells.column(name)) for name in columns}
        return cls(declared, {fold(name): level for name, level in bases.items()}, keep_case)

    def is_given(self, column: str) -> bool:
        return bool(self.declared.get(fold(column))) or fold(column) in self.bases

    def places(self, keys: Sequence[str], texts: Sequence[str]) -> np.ndarray:
        return _places(keys, texts, self.keep_case)

    def order(self, column: str, keys: list[str], labels: list[str]) -> list[int]:
        """The positions of these levels, with the base first. A gap is the base only on request."""
        real = [k for k, key in enumerate(keys) if key != MISSING]
        order = [real[k] for k in display_order([labels[k] for k in real])]
        order += [keys.index(MISSING)] if len(real) < len(keys) else []
        if declared := self.declared.get(fold(column)):
            places = _places(keys, declared, self.keep_case)
            order = _following(order, places[np.isin(places, real)])
        if (base := self.bases.get(fold(column))) is not None:
            if (place := _places(keys, [base], self.keep_case))[0] < 0:
                known = listing([labels[k] for k in order])
                raise ValueError(f"--base: {column!r} has no level {base!r}; it has {known}.")
            order = _following(order, place)
        return order


def class_order(
    labels: list[str], declared: Sequence[str], positive: str | None, keep_case: bool
) -> list[int]:
    """The positions of these sorted labels. Of two, the second is the event."""
    found = read_levels(pl.Series(labels), keep_case)
    keys, order = [found.keys[code] for code in found.codes], list(range(len(labels)))
    order = _following(order, _places(keys, declared, keep_case)) if declared else order
    if positive is None:
        return order
    if len(labels) != 2:
        raise ValueError(f"--positive is for a target of two labels, and this has {len(labels)}.")
    if (event := int(_places(keys, [positive], keep_case)[0])) < 0:
        raise ValueError(f"--positive must be one of {listing(labels)}, not {positive!r}.")
    return [1 - event, event]


def stated_order(cells: Any) -> list[str]:
    """The order of an Enum or an ordered Categorical. One that is not ordered may be merely sorted."""
    import narwhals as nw  # a command on a file need not load it

    if nw.dependencies.is_pandas_series(cells) and getattr(cells.dtype, "ordered", False):
        return list(map(level_text, cells.dtype.categories))
    return declared_levels(cells) if isinstance(cells, pl.Series) else []


def given_order(labels: list[str], order: Sequence[str], keep_case: bool) -> list[int]:
    """The positions of the labels in the user's `order`, which may have others too."""
    keys = (found := read_levels(pl.Series(labels), keep_case)).keys
    places = _places([keys[code] for code in found.codes], order, keep_case)
    if len(places := places[places >= 0]) > len(set(places.tolist())):
        raise ValueError(f"The order of the labels has one twice: {listing(order)}.")
    if lacking := [label for k, label in enumerate(labels) if k not in places]:
        advice = " Separate them with commas." * (len(order) == 1)
        raise ValueError(f"The order of the labels lacks {listing(lacking)}.{advice}")
    return places.tolist()


def unused_labels(labels: list[str], order: Sequence[str], keep_case: bool) -> list[str]:
    """Those in the user's `order` that are not among the labels."""
    places = _places(read_levels(pl.Series(labels), keep_case).keys, order, keep_case)
    return [label for label, place in zip(order, places, strict=True) if place < 0]


def evident_order(labels: list[str], declared: Sequence[str]) -> list[int] | None:
    """The labels' positions from least to most, or None unless that is clear.

    It is if they follow a `declared` order that is not just alphabetical, or start with numbers.

    >>> evident_order(["3 good", "2 fair", "1 poor"], []), evident_order(["high", "low", "mid"], [])
    ([2, 1, 0], None)
    """
    if list(declared) != sorted(declared):
        return list(range(len(labels)))
    numbers = [float(found[0]) for label in labels if (found := _NUMBER.match(label))]
    shapes = {re.sub(r"[\d.]+", "0", label).lstrip("-") for label in labels}
    # "1 day" and "2 hours" start with numbers, but they are not in order unless they count up.
    counts_up = np.array_equal(np.diff(sorted(numbers)), np.ones(len(labels) - 1))
    is_clear = len(set(numbers)) == len(labels) and (len(shapes) == 1 or counts_up)
    return np.argsort(numbers).tolist() if is_clear else None


def unknown_order(labels: Sequence[str]) -> ValueError:
    return ValueError(
        f"The ordinal family needs the order of the labels {listing(labels)}: list them from least "
        "to most in --order, or order= in Python; or make the column an Enum or an ordered Categorical."
    )
