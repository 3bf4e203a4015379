"""Checks on what users pass: data, the source, and the penalty's settings."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from kinlearn._base.partitioned import is_partitioned, partitioned, refuse_partitioned
from kinlearn._base.screening import warn_of_wild_target
from kinlearn._base.validation import (
    check_count,
    check_features,
    check_labels,
    check_number,
    dense,
    require_target,
)
from kinlearn._base.words import counted
from kinlearn.families.family import Family
from kinlearn.families.negative_binomial import NegativeBinomial
from kinlearn.families.table import count_equations, number_family, usual_family
from kinlearn.multitask._rows import TrainingSet, condense, weighted_rows
from kinlearn.transfer._problem import Spec


class LostFeatureWarning(UserWarning):
    """The source has coefficients for features that X lacks."""


def refuse_logistic(X: Any) -> None:
    advice = "its loss needs more than sums over rows; use a ridge or mixed model, or a sample"
    refuse_partitioned("The logistic or other non-Gaussian Transfer Lasso", advice, X)


def training_rows(
    X: Any, y: Any, sample_weight: Any, folds: tuple[int, int] | None = None, offset: Any = None
) -> tuple[Any, TrainingSet]:
    """X, or an empty batch with its columns if it is partitioned; and the rows of positive weight.

    Partitioned rows become pseudo-rows that give the same squared loss in each of the `folds`.
    """
    require_target("Fitting", y)
    if offset is not None:
        refuse_partitioned("An offset", "subtract it from y", X)
    if is_partitioned(X):
        X, y, weights = partitioned(X, y, sample_weight)
        return X.like, condense(X, y, weights, None, False, folds)
    features = check_features(X, ("csr", "csc"))
    data = weighted_rows(features, np.zeros(features.shape[0], np.int64), y, sample_weight)
    warn_of_wild_target(data.y)
    return X, with_offset(data, offset, features.shape[0])


def check_offset(offset: Any, n_rows: int) -> np.ndarray:
    """The checked offset, as (rows, 1)."""
    if (values := as_numbers("offset", offset)).shape not in ((), (n_rows,), (n_rows, 1)):
        raise ValueError(f"offset has shape {values.shape}, but X has {n_rows} rows.")
    return values.reshape(-1, 1) + np.zeros((n_rows, 1))


def with_offset(data: TrainingSet, offset: Any, n_rows: int) -> TrainingSet:
    """`data` with its offset. `n_rows` counts the rows of zero weight too, which `data` lacks."""
    if offset is None:
        return data
    values = check_offset(offset, n_rows)
    return data._replace(offset=values if data.rows is None else values[data.rows])


def family_of(settings: Mapping[str, Any]) -> Family:
    """The family for a numeric target, from the parameters `family`, `power` and `size`."""
    if settings["family"] == "negative-binomial":
        return NegativeBinomial(check_number("size", settings["size"], 0, above=True))
    if settings["family"] == "tweedie" and settings["power"] == "auto":
        raise ValueError("power must lie between 1 and 2: a refresh does not learn it.")
    return number_family(settings["family"], settings["power"])


def as_numbers(name: str, values: Any) -> np.ndarray:
    try:
        numbers = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers only.") from error
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return numbers


def number_classes(y: np.ndarray, classes: Any) -> tuple[np.ndarray, np.ndarray]:
    """The classes, in the order given or else sorted, and each row's position among them."""
    if y.dtype.kind not in "biuU":
        check_labels(y)
    present, labels = np.unique(y, return_inverse=True)
    if classes is None:
        if len(present) < 2:
            raise ValueError(
                f"y has only one class, {present.tolist()[0]!r}: name all the classes in `classes`."
            )
        return present, labels
    classes = np.asarray(classes)
    places = {label: place for place, label in enumerate(classes.ravel().tolist())}
    if classes.ndim != 1 or len(places) != len(classes) or len(classes) < 2:
        raise ValueError(f"classes must list two or more distinct labels, not {classes.tolist()}.")
    if unknown := [label for label in present.tolist() if label not in places]:
        raise ValueError(f"y has the label {unknown[0]!r}, which is not among {classes.tolist()}.")
    return classes, np.array([places[label] for label in present.tolist()])[labels]


def _by_name(name: str, values: Any, names: Any) -> Mapping[Any, Any] | None:
    """`values` as a mapping if they are keyed by feature, as a dict or a labelled series is."""
    is_labelled = hasattr(values, "to_dict") and getattr(values, "ndim", 0) == 1
    if is_labelled and names is not None and all(isinstance(key, str) for key in values.index):
        values = values.to_dict()
    if not isinstance(values, Mapping):
        return None
    if names is None:
        raise ValueError(f"{name} goes by name, but X has no column names: pass a data frame.")
    return {str(key): value for key, value in values.items()}


def align_source(coef: Any, names: Any, shape: tuple[int, int]) -> tuple[np.ndarray, list[str]]:
    """The source as (equations, features), and the names of its non-zero features that X lacks."""
    if coef is None:
        return np.zeros(shape), []
    lost = []
    if (named := _by_name("source_coef", coef, names)) is not None:
        columns = {key: as_numbers(f"source_coef[{key!r}]", v).ravel() for key, v in named.items()}
        if wrong := [key for key, column in columns.items() if len(column) != shape[0]]:
            raise ValueError(f"source_coef[{wrong[0]!r}] must have {counted(shape[0], 'value')}.")
        known = set(names)
        if columns and known.isdisjoint(columns):
            raise ValueError(
                f"X has none of source_coef's features, such as {next(iter(columns))!r}."
            )
        lost = [key for key, column in columns.items() if key not in known and column.any()]
        coef = np.transpose([columns.get(name, np.zeros(shape[0])) for name in names])
    source = as_numbers("source_coef", dense(coef))
    if np.atleast_2d(source).shape != shape:
        raise ValueError(
            f"source_coef has shape {source.shape}, but these features and classes need "
            f"{shape[1:] if shape[0] == 1 else shape}; to match other columns, give it by name."
        )
    if lost:
        warnings.warn(
            "X lacks "
            + counted(len(lost), "feature", " that the source uses, which are dropped: ")
            + ", ".join(map(repr, lost[:5]))
            + (", ..." if len(lost) > 5 else ""),
            LostFeatureWarning,
            stacklevel=4,
        )
    return source.reshape(shape), lost


def check_penalty_weights(weights: Any, names: Any, n_features: int) -> np.ndarray:
    if weights is None:
        return np.ones(n_features)
    if (named := _by_name("penalty_weights", weights, names)) is not None:
        if unknown := sorted(set(named) - set(names), key=str):
            raise ValueError(f"penalty_weights names {unknown[0]!r}, but X has no such column.")
        weights = [named.get(name, 1.0) for name in names]
    weights = as_numbers("penalty_weights", weights)
    if weights.shape != (n_features,) or weights.min() < 0:
        raise ValueError(
            f"penalty_weights must be {n_features} non-negative numbers, one a feature."
        )
    return weights


def check_spec(
    settings: Mapping[str, Any], n_features: int, names: Any, classes: np.ndarray | None
) -> tuple[Spec, list[str]]:
    """The problem that the public parameters in `settings` state, and the source's lost features."""
    n_equations = count_equations(n_classes := 0 if classes is None else len(classes))
    source, lost = align_source(settings["source_coef"], names, (n_equations, n_features))
    given = settings["source_intercept"]
    intercept = as_numbers("source_intercept", 0.0 if given is None else given).ravel()
    if len(intercept) not in (1, n_equations):
        raise ValueError(
            f"source_intercept must have {counted(n_equations, 'value')}, not {len(intercept)}."
        )
    spec = Spec(
        usual_family(n_classes) if n_classes else family_of(settings),
        source,
        intercept + np.zeros(n_equations),
        check_penalty_weights(settings["penalty_weights"], names, n_features),
        check_number("l1_ratio", settings["l1_ratio"], 0, 1),
        bool(settings["standardize"]),
        bool(settings["fit_intercept"]),
        check_number("intercept_penalty", settings["intercept_penalty"], 0),
        check_number("tol", settings["tol"], 0, above=True),
        check_count("max_iter", settings["max_iter"]),
    )
    return spec, lost


def check_alphas(alphas: Any) -> np.ndarray:
    """The alphas from the largest down."""
    alphas = np.atleast_1d(as_numbers("alphas", alphas))
    if alphas.ndim != 1 or not len(alphas) or alphas.min() < 0:
        raise ValueError("alphas must be a list of one or more non-negative numbers.")
    return -np.sort(-alphas)


def check_eps(eps: Any) -> float | None:
    return None if eps is None else check_number("eps", eps, 0, 1, above=True)
