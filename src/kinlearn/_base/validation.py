"""Checks on rows, parameters and weights that every family of estimators shares."""

import sys
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy


def is_sparse(matrix: Any) -> bool:
    """Whether `matrix` is sparse, without importing `scipy.sparse` if nothing else has."""
    return "scipy.sparse" in sys.modules and scipy.sparse.issparse(matrix)


def _scikit_learn() -> Any:
    """Import it on first use: it is slow to load, and commands that only apply a model never need it."""
    from sklearn.utils import validation

    return validation


def dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if is_sparse(matrix) else matrix


def row_norms(rows: Any, *, squared: bool = False) -> np.ndarray:
    """Each row's length, with no copy of the rows."""
    if type(rows) is not np.ndarray:
        from sklearn.utils import extmath

        return extmath.row_norms(rows, squared=squared)
    squares = np.einsum("ij,ij->i", rows, rows)
    return squares if squared else np.sqrt(squares)


@np.errstate(over="ignore", invalid="ignore")
def check_features(X: Any, formats: Sequence[str] = ("csr",)) -> Any:
    """Finite float64 features: an array, or a sparse array in one of these `formats`."""
    is_plain = type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size > 0
    # check_array costs more than a small fit, and BLAS makes the quickest pass over a large one.
    if is_plain and np.isfinite(np.vdot(*[X.ravel("K")] * 2) if X.flags.forc else X.sum()):
        return X
    X = _scikit_learn().check_array(X, accept_sparse=formats, dtype=np.float64, input_name="X")
    if not is_sparse(X):
        return X
    return canonical(scipy.sparse.csr_array(X) if X.format == "csr" else scipy.sparse.csc_array(X))


def canonical(matrix: Any) -> Any:
    """The sparse matrix with each entry stored once. The caller's is left as it is."""
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def column_names(X: Any) -> list[str] | None:
    """A data frame's labels as text. Look at the type, since a series would search its index."""
    return [str(label) for label in X.columns] if hasattr(type(X), "columns") else None


def check_data(estimator: Any, X: Any, *y: Any, **options: Any) -> Any:
    """scikit-learn's `validate_data`, which would refuse a frame whose labels are partly text."""
    if (
        hasattr(type(X), "iloc")
        and X.ndim == 2
        and len({type(label) is str for label in X.columns}) > 1
    ):
        X = X.set_axis(column_names(X), axis="columns")
    return _scikit_learn().validate_data(estimator, X, *y, **options)


def check_target(y: Any) -> np.ndarray:
    """A vector with no gaps. The usual y skips scikit-learn's checks, which outlast a small fit."""
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind != "c"):
        y = _scikit_learn().column_or_1d(y, warn=True)
    if y.dtype.kind not in "biuf" or not np.isfinite(y).all():
        _scikit_learn().assert_all_finite(y, input_name="y")
    return y


def check_random_state(seed: Any) -> np.random.RandomState:
    if isinstance(seed, Integral):
        return np.random.RandomState(int(seed))
    return _scikit_learn().check_random_state(seed)


def check_labels(y: np.ndarray) -> None:
    """Refuse a target that holds no classes, such as a continuous one."""
    from sklearn.utils.multiclass import check_classification_targets

    check_classification_targets(y)


def check_same_height(x_rows: int, y_rows: int) -> None:
    if x_rows != y_rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: {x_rows} and {y_rows}.")


def require_target(what: str, y: Any) -> None:
    if y is None:  # scikit-learn's checks look for these words
        raise ValueError(f"{what} requires y to be passed, but the target y is None.")


def check_squarable(spread: float) -> None:
    """Refuse a target whose spread is too small to square, as its variance would seem to be zero."""
    if 0 < spread < 1e-90:
        raise ValueError(
            f"The target varies by only {spread:.0e}, too little to square: rescale it."
        )


def check_number(
    name: str, value: Any, low: float = -np.inf, high: float = np.inf, *, above: bool = False
) -> float:
    """A finite number from `low` (excluded if `above`) to `high`."""
    number = float(value) if isinstance(value, Real) else np.nan
    if np.isfinite(number) and low <= number <= high and not (above and number == low):
        return number
    lower = "" if low == -np.inf else f" {'above' if above else 'of at least'} {low:g}"
    upper = "" if high == np.inf else f" and at most {high:g}"
    raise ValueError(f"{name} must be a finite number{lower}{upper}, not {value!r}.")


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def check_penalty(name: str, value: Any, *, above: bool = False) -> float | None:
    """A number of at least zero, or None for "auto"."""
    name = f"{name}, unless it is 'auto',"
    return None if is_auto(value) else check_number(name, value, 0, above=above)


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
    if sample_weight is None:
        return np.ones(n_rows)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, float(sample_weight))
    weights = _scikit_learn().check_array(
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
    # Extra keys alone are fine: a fold may lack a class. With a missing key, they suggest a typo.
    if missing and (default is None or len(value) > len(classes) - len(missing)):
        raise ValueError(
            f"{name} has the keys {list(value)}, and none for the class {missing[0]!r}."
        )
    return [value.get(label, default) for label in classes.tolist()]
