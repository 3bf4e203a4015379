"""Checks on parameters and weights that every family of estimators shares."""

from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array


def dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def check_number(
    name: str, value: Any, low: float = -np.inf, high: float = np.inf, *, above: bool = False
) -> float:
    """A finite number from `low` (excluded if `above`) to `high`."""
    if isinstance(value, Real) and np.isfinite(number := float(value)):
        in_range = low <= number <= high and not (above and number == low)
        if in_range:
            return number
    lower = "" if low == -np.inf else f" {'above' if above else 'of at least'} {low:g}"
    upper = "" if high == np.inf else f" and at most {high:g}"
    raise ValueError(f"{name} must be a finite number{lower}{upper}, not {value!r}.")


def check_count(name: str, value: Any, low: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < low:
        raise ValueError(f"{name} must be a whole number of at least {low}, not {value!r}.")
    return int(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def check_row_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """A new array with one non-negative weight per row."""
    if sample_weight is None or isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, 1.0 if sample_weight is None else float(sample_weight))
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, copy=True, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    if weights.min() < 0:
        raise ValueError("sample_weight has negative values.")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row.")
    return weights


def class_weights(
    class_weight: Any, classes: np.ndarray, labels: np.ndarray, row_weights: np.ndarray
) -> np.ndarray:
    """A weight per class. "balanced" counts row weights, as it would count repeated rows."""
    if isinstance(class_weight, Mapping):
        given = per_class("class_weight", class_weight, classes, default=1.0)
        return np.array([check_number("class_weight", value, 0, above=True) for value in given])
    if class_weight is None:
        return np.ones(len(classes))
    check_choice("class_weight, unless it is None or a dict,", class_weight, ["balanced"])
    totals = np.bincount(labels, row_weights)
    return totals.mean() / totals


def per_class(name: str, value: Any, classes: np.ndarray, default: Any = None) -> list[Any]:
    """One value per class, from a single value or a dict keyed by class."""
    if not isinstance(value, Mapping):
        return [value] * len(classes)
    missing = [label for label in classes.tolist() if label not in value]
    # Extra keys alone are fine: a fold may lack a class. Beside a missing key they are a misspelling.
    if missing and (default is None or len(value) > len(classes) - len(missing)):
        raise ValueError(
            f"{name} has the keys {list(value)}, and none for the class {missing[0]!r}."
        )
    return [value.get(label, default) for label in classes.tolist()]
