"""Checking rows where they are: in memory, on a device, or batch by batch as they are read."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import check_array

from kinlearn._base.arrays import all_finite, cast, detached, is_foreign, namespace, to_numpy
from kinlearn._base.partitioned import PartitionedArray, is_partitioned, map_rows, partitioned
from kinlearn.kernels.rows import map_batches

# Integers stay as they are, so that a large array of pixels is converted a block at a time.
ROWS: dict[str, Any] = {"accept_sparse": "csr", "dtype": "numeric"}


def checked(rows: Any, input_name: str = "X", **options: Any) -> Any:
    """scikit-learn's `check_array`, which leaves the rows where they are."""
    if isinstance(rows, PartitionedArray):
        return map_batches(batch_check(input_name, **options), rows)
    options = ROWS | {"input_name": input_name} | options
    if not is_foreign(rows):
        return check_array(rows, **options)
    xp, rows = namespace(rows), detached(rows)
    if xp.isdtype(rows.dtype, "real floating"):
        rows = rows if rows.dtype == xp.float64 else cast(rows, np.float32)
        if options.get("ensure_all_finite", True) and not all_finite(rows):
            raise ValueError(f"Input {input_name} contains NaN or infinity.")
    check_array(to_numpy(rows[: min(rows.shape[0], 1), ...] if rows.ndim else rows), **options)
    return rows


def batch_check(input_name: str = "X", **options: Any) -> Callable[[Any], Any]:
    """`checked` for a batch, which may have no rows."""
    return partial(checked, input_name=input_name, ensure_min_samples=0, **options)


def header(rows: Any) -> Any:
    """The rows themselves or, if they are partitioned, an empty batch with their columns."""
    return partitioned(rows)[0].like if is_partitioned(rows) else rows


def aligned(X: Any, *others: Any) -> list[Any]:
    """If any of these is partitioned, all as `PartitionedArray`s of the same known sizes."""
    values = [X, *others]
    if not any(map(is_partitioned, values)):
        return values
    place = [*map(is_partitioned, values)].index(True)
    first, *rest = partitioned(values.pop(place), *values, repeatable=True)
    if not first.shape[0]:
        raise ValueError("X has no rows.")
    rest = [first.map(_second, other.like, other) for other in rest]  # compares each pair's heights
    return [*rest[:place], first, *rest[place:]]


def _second(first: Any, second: Any) -> Any:
    return second


def lazily(function: Callable[[Any], Any], rows: Any, check: Callable[[Any], Any]) -> Any:
    """`function` of each checked batch. A Dask collection gives a Dask array."""
    return map_rows(partial(in_turn, check, function), rows, function(check(header(rows))))


def in_turn(first: Callable[[Any], Any], second: Callable[[Any], Any], rows: Any) -> Any:
    return second(first(rows))


def apply_checked(function: Callable[[Any], Any], rows: Any, name: str, **options: Any) -> Any:
    """`function` of rows that have no recorded columns to compare with."""
    if is_partitioned(rows):
        return lazily(function, rows, batch_check(name, **options))
    return function(checked(rows, name, **options))
