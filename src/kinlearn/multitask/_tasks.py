"""The task column: taking it out of X, and matching its ids."""

import re
import warnings
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse

from kinlearn._base.notices import UnseenTaskWarning
from kinlearn._base.validation import check_features
from kinlearn._base.words import counted
from kinlearn.terms.planes import UNSEEN

_MISSING = "The task column has missing values."
_NUMBER_OR_TIME = re.compile(r"-?\d+\.\d+|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?")
_NANOSECONDS = {"seconds": 10**9, "milliseconds": 10**6, "microseconds": 10**3}


def as_table(X: Any) -> Any:
    """X as something with a shape, without forcing ids and features into one type."""
    if nw.dependencies.is_into_dataframe(X) or sparse.issparse(X) or isinstance(X, np.ndarray):
        return X
    return np.asarray(X, dtype=object)


def locate_column(task_column: Any, names: np.ndarray | None, width: int) -> int:
    if isinstance(task_column, str):
        if names is None:
            raise ValueError(
                f"task_column is {task_column!r}, but X has no column names: pass a data frame, "
                "or give the column's position."
            )
        if task_column not in names:
            raise ValueError(f"task_column is {task_column!r}, but X has no such column.")
        return names.tolist().index(task_column)
    if isinstance(task_column, Integral) and -width <= int(task_column) < width:
        return int(task_column) % width
    raise ValueError(
        f"task_column must be None, a column's name, or a position among X's {width} columns, "
        f"not {task_column!r}."
    )


def split_column(X: Any, index: int | None) -> tuple[Any, np.ndarray]:
    """The checked features and task ids of a table. With no task column, every id is 0."""
    if index is None:
        features = check_features(X)
        return features, np.zeros(features.shape[0], np.int64)
    width = X.shape[1]
    if width < 2:
        raise ValueError("X has 0 feature(s) besides the task column; at least 1 is required.")
    if nw.dependencies.is_into_dataframe(X):
        frame = nw.from_native(_with_plain_labels(X), eager_only=True)
        ids = frame[:, index]
        if ids.null_count():
            raise ValueError(_MISSING)
        if ids.dtype in (nw.Int128, nw.UInt128):  # which NumPy lacks
            ids = ids.cast(nw.String)
        others = [j for j in range(width) if j != index]
        return check_features(frame[:, others].to_native()), _check_ids(ids.to_numpy())
    if sparse.issparse(X):
        return _split_sparse(check_features(X), index)
    X = np.asarray(X)
    # A view where there can be one: the copy would be as large as the data.
    features = (
        X[:, 1:] if index == 0 else X[:, :-1] if index == width - 1 else np.delete(X, index, 1)
    )
    return check_features(features), _check_ids(X[:, index])


def _with_plain_labels(frame: Any) -> Any:
    """The frame with columns renamed x0, x1, ..., since Polars would read a name such as `*` as a
    pattern."""
    labels = [f"x{position}" for position in range(frame.shape[1])]
    if nw.dependencies.is_polars_dataframe(frame):
        frame = frame.clone()  # no data is copied
        frame.columns = labels
    return frame.set_axis(labels, axis="columns") if hasattr(type(frame), "iloc") else frame


def _split_sparse(X: Any, index: int) -> tuple[Any, np.ndarray]:
    """One pass over the entries, where SciPy's column indexing takes several."""
    is_id = X.indices == index
    rows = np.searchsorted(X.indptr, np.flatnonzero(is_id), side="right") - 1
    ids, removed = np.zeros(X.shape[0]), np.zeros_like(X.indptr)
    ids[rows], removed[rows + 1] = X.data[is_id], 1
    columns = X.indices[~is_id]
    columns -= columns > index
    arrays = (X.data[~is_id], columns, X.indptr - np.cumsum(removed, dtype=removed.dtype))
    return sparse.csr_array(arrays, shape=(X.shape[0], X.shape[1] - 1)), _check_ids(ids)


def _shortest(text: str) -> str:
    """One spelling of a number, a time or a duration, whatever precision it was written with."""
    count, _, unit = text.partition(" ")
    if unit in _NANOSECONDS and count.lstrip("-").isdecimal():
        return f"{int(count) * _NANOSECONDS[unit]} nanoseconds"
    if not _NUMBER_OR_TIME.fullmatch(text):
        return text
    text = text.rstrip("0").rstrip(".") if "." in text else text
    return text.replace(" ", "T").removesuffix("T00:00:00")


def _from_objects(values: list[Any]) -> np.ndarray:
    """Whole numbers as integers, without passing through a float, and all else as text."""
    kinds = set(map(type, values))
    if kinds == {str}:
        return np.array(values)
    # NaN and NaT differ from themselves, and pandas' NA compares as NA.
    if any(value is None or str(value == value) != "True" for value in values):
        raise ValueError(_MISSING)
    if all(issubclass(kind, Real | Decimal) for kind in kinds):
        _check_ids(np.array([value for value in values if isinstance(value, float | np.floating)]))
        if all(value == int(value) for value in values):
            whole = np.array(values if kinds <= {bool, np.bool_} else list(map(int, values)))
            return whole if whole.dtype.kind in "bi" else np.array([str(int(v)) for v in values])
    return np.array(
        [value if isinstance(value, str) else _shortest(str(value)) for value in values]
    )


def _check_ids(ids: np.ndarray) -> np.ndarray:
    """Ids as signed integers or as text. NumPy would compare signed with unsigned ones as floats."""
    if ids.dtype == object:
        return _from_objects(ids.tolist())
    if ids.dtype.kind in "mM":
        distinct, places = np.unique(ids, return_inverse=True)
        if np.isnat(distinct).any():
            raise ValueError(_MISSING)
        return np.array([_shortest(str(each)) for each in distinct])[places]
    if ids.dtype == np.uint64:
        return ids.astype(np.int64 if ids.max() < 2**63 else str)
    if ids.dtype.kind in "biu":
        return ids
    if ids.dtype.kind != "f":
        return ids.astype(str)
    ids = np.ascontiguousarray(ids)  # each pass over a column of X would load all of X
    if not np.isfinite(ids).all():
        raise ValueError("The task column has missing values (NaN) or infinity.")
    inexact = (ids != np.round(ids)) | (np.abs(ids) > 2.0 ** (np.finfo(ids.dtype).nmant + 1))
    if inexact.any():
        raise ValueError(
            f"The task column holds {ids[inexact][0]:g}, which is not an exact whole number. "
            "If a scaler came first, let that column pass through it; otherwise use text ids."
        )
    return ids.astype(np.int64)


def number_tasks(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct ids, and each row's position among them."""
    if ids.dtype.kind == "i" and ids.min() >= 0 and ids.max() <= 4 * len(ids):
        present = np.bincount(ids) > 0  # no sort
        return np.flatnonzero(present), (np.cumsum(present) - 1)[ids]
    return np.unique(ids, return_inverse=True)


def match_tasks(known: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Each row's position in `known`, or UNSEEN. The number 7 matches the text "7"."""
    if (known.dtype.kind == "U") != (ids.dtype.kind == "U"):
        known, ids = known.astype(str), ids.astype(str)
    tasks = _positions(known, ids)
    # Ids that were fitted as text may have a longer spelling, such as 7.50 for 7.5.
    if known.dtype.kind == "U" and (unseen := tasks == UNSEEN).any():
        tasks[unseen] = _positions(np.array(list(map(_shortest, known.tolist()))), ids[unseen])
    return tasks


def _positions(known: np.ndarray, ids: np.ndarray) -> np.ndarray:
    order = np.argsort(known)
    tasks = order[np.minimum(np.searchsorted(known, ids, sorter=order), len(known) - 1)]
    return np.where(known[tasks] == ids, tasks, UNSEEN)


def warn_of_unseen(ids: np.ndarray) -> None:
    unseen = np.unique(ids).tolist()
    examples = ", ".join(map(repr, unseen[:3])) + (", ..." if len(unseen) > 3 else "")
    warnings.warn(
        counted(len(unseen), "task", " were not seen in fit, and get the shared model: ")
        + examples,
        UnseenTaskWarning,
        stacklevel=6,
    )
