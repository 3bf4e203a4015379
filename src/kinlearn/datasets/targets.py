"""The target of a typed table: numbers, or labels with their classes."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from kinlearn.tables.column_type import ColumnType
from kinlearn.tables.letter_case import refuse_merged_levels
from kinlearn.tables.matching import positions
from kinlearn.tables.numbers import read_numbers
from kinlearn.tables.table import Table, listing
from kinlearn.tables.tallies import NumberTally, Tally
from kinlearn.tables.text import read_levels
from kinlearn.terms.level_order import class_order, declared_levels, given_order

MAX_CLASSES = 100


def find_classes(name: str, target: Tally, target_type: str | None) -> list[str] | None:
    """None for a number. Two different numbers are labels, unless the user says otherwise."""
    if isinstance(target, NumberTally):
        if target.has_middle or (target.low < target.high and target_type == "number"):
            return None
        classes = [f"{value:.15g}" for value in sorted({target.low, target.high})]
    else:
        numbers = target.levels["key"].cast(pl.Float64, strict=False)
        levels = target.levels if numbers.has_nulls() else target.levels[numbers.arg_sort()]
        classes = levels["name"].to_list()
    if len(classes) < 2:
        refuse_merged_levels(name, [target])
        raise ValueError(
            f"{name}: the target {target.column!r} is {classes[0]!r} in every row, so there is "
            "nothing to learn."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"{name}: the target {target.column!r} has {len(classes):,} different labels, such as "
            f"{listing(classes[:3])}; the limit is {MAX_CLASSES}."
        )
    return classes


def ordered_classes(
    classes: list[str] | None,
    cells: pl.Series,
    positive: str | None,
    keep_case: bool,
    order: Sequence[str] = (),
) -> list[str] | None:
    """The classes in the given `order` or that of the target's `cells`, with any `positive` one last."""
    if classes is None:
        if positive is not None:
            raise ValueError("--positive is for a target of two labels, and this is a number.")
        if order:
            raise ValueError(
                "--order is for labels, and the target is a number: add --family ordinal."
            )
        return None
    classes = [classes[k] for k in given_order(classes, order, keep_case)] if order else classes
    return [
        classes[k]
        for k in class_order(classes, order or declared_levels(cells), positive, keep_case)
    ]


def target_values(table: Table, target: str, classes: list[str], keep_case: bool) -> np.ndarray:
    """Positions in `classes`. A label that is a number matches however it is written."""
    column = table.column(target)
    y, numbers = np.full(len(column), -1), pl.Series(classes).cast(pl.Float64, strict=False)
    if not column.dtype.is_float():
        known, found = read_levels(pl.Series(classes), keep_case), read_levels(column, keep_case)
        y = positions([known.keys[code] for code in known.codes], found.keys)[found.codes]
    if (y < 0).any() and not numbers.has_nulls():
        odd, advice = table.keep(y < 0), ", so it is a new label, which needs kinlearn fit"
        own = ColumnType("number", table.dialect.decimal)
        values, _ = read_numbers(odd, target, own, lambda: None, advice)
        matches = np.isclose(values.to_numpy()[:, None], numbers.to_numpy(), 1e-14, 0)
        matches &= np.abs(numbers.to_numpy()) < 1e14  # long ids are too close to tell apart so
        y[y < 0] = np.where(matches.any(axis=1), matches.argmax(axis=1), -1)
    if (y < 0).any():
        problem = f"not one of {listing(classes)}: a new label needs kinlearn fit"
        raise table.fault(target, y < 0, problem)
    return y
