"""Warning of wild values in an estimator's input, at a cost that is small beside a fit's."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from kinlearn._base.notices import Notice
from kinlearn._base.outliers import usual_range

_SAMPLE_ROWS, _CLOSE_ROWS = 128, 4096
_FAR = 5.0  # in interquartile ranges of the sample. A column with nearer extremes is not checked
_MOST_SUSPECTS = 10
_RUN = 1024  # values that NumPy compares at once


def wild_notices(table: np.ndarray, name: Callable[[int], str]) -> list[Notice]:
    """A notice for each column of finite numbers that has wild values. `name(k)` names column k.

    One pass finds each column's ends. Only a column whose ends are far from a sample is read again.
    """
    if not table.size:
        return []
    notices, (low, high) = [], _ends(table)
    for column in _suspects(table, low, high):
        values = table[:, column]
        some = values[:: -(-len(values) // _CLOSE_ROWS)].astype(np.float64)
        usual = usual_range(some, low[column], high[column])
        if usual and len(some) < len(values):  # a long tail's end can be far from a sample of it
            usual = usual_range(values.astype(np.float64))
        if usual and len(wild := values[(values < usual[0]) | (values > usual[1])]):
            after = (
                f" far from the rest, such as {wild[0]:g} beside {usual[0]:g} to {usual[1]:g}. They "
                "are used as they are: mend or drop any that is a mistake or a code for a gap."
            )
            notices.append(Notice(("wild", name(column)), f"{name(column)} has ", len(wild), after))
    return notices


def warn_of_wild_target(y: Any) -> None:
    """`y` may have several columns. It is checked only if it is a NumPy array."""
    if isinstance(y, np.ndarray) and y.dtype.kind in "iuf" and y.size:
        table = y.reshape(len(y), -1)
        _warn(wild_notices(table, lambda k: f"Column {k} of y" if table.shape[1] > 1 else "y"))


def warn_of_wild_features(features: Any, names: Any, task_index: int | None = None) -> None:
    """`names` are those of X, which may have a task column that `features` lacks.

    Sparse features are passed over, since their columns are slow to reach.
    """

    def name(feature: int) -> str:
        column = feature + (task_index is not None and feature >= task_index)
        return f"Column {column} of X" if names is None else f"The column {names[column]!r}"

    if isinstance(features, np.ndarray):
        _warn(wild_notices(features, name))


def _warn(notices: list[Notice]) -> None:
    for notice in notices:
        warnings.warn(str(notice), UserWarning, stacklevel=5)


@np.errstate(all="ignore")
def _suspects(table: np.ndarray, low: np.ndarray, high: np.ndarray) -> list[int]:
    """The columns whose ends lie farthest from the middle of a sample, if they are far at all."""
    sample = np.sort(table[:: -(-len(table) // _SAMPLE_ROWS)].T.astype(np.float64, order="C"))
    first, third = sample[:, sample.shape[1] // 4], sample[:, 3 * sample.shape[1] // 4]
    distance = np.maximum(high - third, first - low)
    far = np.flatnonzero(distance > _FAR * (third - first))
    if not len(far):
        return []
    # A flag is never wild. Where most values are equal, the sample's other values give the width.
    sample, low, high = sample[far], low[far, None], high[far, None]
    inner = np.where((sample > low) & (sample < high), sample, first[far, None])
    width = np.where(third[far] > first[far], (third - first)[far], np.ptp(inner, axis=1))
    is_flag = (width == 0) & (high - low <= 1)[:, 0]
    is_flag |= ((sample == low) | (sample == high)).all(axis=1) & (np.ptp(sample, axis=1) > 0)
    ratios = np.where(is_flag, 0.0, distance[far] / np.where(width > 0, width, 1.0))
    order = np.argsort(-ratios)[:_MOST_SUSPECTS]
    return sorted(far[order[ratios[order] > _FAR]].tolist())


def _ends(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's minimum and maximum. NumPy is slow over short rows, so rows are joined first."""
    n_rows, width = table.shape
    if table.flags.c_contiguous and width > 1 and n_rows > 4 * (joined := _RUN // width) > 4:
        runs = table[: n_rows - n_rows % joined].reshape(-1, joined * width)
        ends = [each.reshape(-1, width) for each in (runs.min(axis=0), runs.max(axis=0))]
        table = np.concatenate([*ends, table[-joined:]])
    return table.min(axis=0).astype(np.float64), table.max(axis=0).astype(np.float64)
