"""From what an estimator's `fit` is given, in memory or on Dask, to designs."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kinlearn._base.batches import Batches, unless_none
from kinlearn._base.notices import Notice, merge_notices
from kinlearn._base.partitioned import PartitionedArray, is_partitioned, partitioned
from kinlearn._base.screening import wild_notices
from kinlearn.estimators._frames import as_series, named_columns
from kinlearn.families.family import Family
from kinlearn.terms.design import Design
from kinlearn.terms.encoding import FormulaEncoding, FrameProfile, complete_rows, numbers
from kinlearn.terms.formula import Formula, Variable, point_at_column


class Training(NamedTuple):
    rows: Design | PartitionedArray
    encoding: FormulaEncoding
    classes: np.ndarray | None
    notices: list[Notice]
    like: Any  # has X's columns


class _Batch(NamedTuple):
    """The rows that have every value and some weight."""

    frame: pl.DataFrame
    target: np.ndarray | pl.Series  # numbers, or labels
    weights: np.ndarray
    n_missing: int


class _TrainingProfile(NamedTuple):
    profile: FrameProfile | None
    labels: frozenset[Any]
    n_missing: int
    wild: list[Notice]

    def merge(self, other: "_TrainingProfile") -> "_TrainingProfile":
        profile = self.profile or other.profile
        if self.profile and other.profile:
            profile = self.profile.merge(other.profile)
        labels, wild = self.labels | other.labels, merge_notices(self.wild, other.wild)
        return _TrainingProfile(profile, labels, self.n_missing + other.n_missing, wild)


def _read(
    formula: Formula, family: Family, given: tuple[bool, bool], X: Any, *others: Any
) -> _Batch:
    """`others` are y and the weights, as far as each is `given`."""
    response = formula.response or Variable("y")
    frame = named_columns(X, formula, formula.columns + [response.column] * (not given[0]))
    cells = as_series(others[0]) if given[0] else frame.get_column(response.column)
    weights = np.asarray(others[-1] if given[1] else 1.0, np.float64)
    weights = weights if weights.ndim else np.full(frame.height, weights)
    if len(cells) != frame.height or weights.shape != (frame.height,):
        raise ValueError(
            f"y and sample_weight must have one value for each of {frame.height} rows."
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight has values that are negative, missing or infinite.")
    left = cells.to_frame(response.column)
    complete = complete_rows(frame, formula.columns) & complete_rows(left, left.columns)
    if not (kept := complete & (weights > 0)).all():
        frame, left, weights = frame.filter(kept), left.filter(kept), weights[kept]
    n_missing = int((~complete).sum())
    if family.has_classes:
        return _Batch(frame, left.to_series(), weights, n_missing)
    target = numbers(formula.text if formula.response else f"y {formula.text}", response, left)
    family.check(target, f"The target {response}")
    return _Batch(frame, target, weights, n_missing)


def _profile(formula: Formula, batch: _Batch) -> _TrainingProfile:
    labels = batch.target.unique().head(3).to_list() if isinstance(batch.target, pl.Series) else []
    profile = FrameProfile.of(formula, batch.frame)
    wild = _wild(formula, batch, profile.categories) if profile else []
    return _TrainingProfile(profile, frozenset(labels), batch.n_missing, wild)


def _wild(formula: Formula, batch: _Batch, categories: tuple[Variable, ...]) -> list[Notice]:
    """Values are judged as the model sees them, so after any log, and within their own batch."""
    plain = (variable for variable in formula.variables if variable not in categories)
    columns = {str(variable): numbers(formula.text, variable, batch.frame) for variable in plain}
    if isinstance(batch.target, np.ndarray):
        columns = {f"The target {formula.response or 'y'}": batch.target} | columns
    found = (wild_notices(values[:, None], [name].__getitem__) for name, values in columns.items())
    return merge_notices(*found)


def _design(encoding: FormulaEncoding, labels: list[Any], batch: _Batch) -> Design:
    target = batch.target
    if isinstance(target, pl.Series):
        target = (target == labels[1]).to_numpy().astype(np.float64)
    return encoding.design(batch.frame, target, batch.weights, compact=True)[0]


def _check_groupings(encoding: FormulaEncoding, family: Family, n_rows: int) -> None:
    for grouping in encoding.groupings:
        problem = ""
        if len(grouping) == 1:
            problem = "has only one level, so its variance cannot be identified"
        elif len(grouping) == n_rows and family.is_quadratic:
            problem = "has a level for every row, so it cannot be identified apart from the noise"
        if problem:
            problem = f"The grouping {grouping.name} {problem}."
            raise point_at_column(encoding.formula, grouping.columns[-1], problem)


def read_training(formula: Formula, family: Family, X: Any, y: Any, weights: Any) -> Training:
    if y is None and formula.response is None:
        raise ValueError("The formula has no left side, so fit needs y.")
    if formula.response is not None and formula.response in formula.variables:
        problem = f"The target {formula.response} is on both sides of the formula."
        raise point_at_column(formula.text, formula.response.column, problem)
    if family.has_classes and formula.response is not None and formula.response.functions:
        raise point_at_column(formula.text, formula.response.column, "Labels take no function.")
    read = partial(_read, formula, family, (y is not None, weights is not None))
    others, is_lazy = [each for each in (y, weights) if each is not None], is_partitioned(X)
    if is_lazy:
        lazy, *others = partitioned(X, *others)
        batches, like = lazy.map(read, None, *others).batches, lazy.like
    else:
        batches, like = Batches.of([read(X, *others)]), X
    found = batches.map(partial(unless_none, partial(_profile, formula))).reduce(
        _TrainingProfile.merge
    )
    encoding = FormulaEncoding.of(formula, found and found.profile)
    _check_groupings(encoding, family, found.profile.n_rows)
    labels = sorted(found.labels)
    if family.has_classes and len(labels) != 2:
        raise ValueError(
            f"The target has only one class, {labels[0]!r}; two are needed."
            if len(labels) == 1
            else "Only binary classification is supported, and the target has more than two values. "
            "For shares of trials, use MixedRegressor with family='binomial'."
        )
    designs = batches.map(partial(unless_none, partial(_design, encoding, labels)))
    empty = Design(np.empty((0, len(encoding.features))), np.empty(0), np.empty(0))
    rows = PartitionedArray(designs, empty) if is_lazy else designs.collect()[0]
    notice = Notice(("missing",), "", found.n_missing, " have missing values, and were left out.")
    classes = np.array(labels) if family.has_classes else None
    return Training(rows, encoding, classes, [notice] * bool(found.n_missing) + found.wild, like)
