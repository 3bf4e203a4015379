"""`kinlearn diff`: the coefficients in which two models differ."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from kinlearn.model.changes import changed_coefficients, feature_names
from kinlearn.model.coefficients import equation_titles
from kinlearn.model.table_model import TableModel
from kinlearn.report.changes import describe_diff
from kinlearn.tables.matching import positions
from kinlearn.tables.table import listing
from kinlearn.terms.remarks import base_levels
from kinlearn.workflows.predicting import open_fitted
from kinlearn.workflows.results import Result


@dataclass(frozen=True)
class Change:
    """A coefficient, in the user's units, that "changed", "entered" from zero or "left" for zero.

    `task` is a level of the grouping `group`, or "(shared)".
    """

    task: str | None
    plane: str
    feature: str
    kind: str
    old: float
    new: float
    group: str | None = None


@dataclass(frozen=True, repr=False)
class Diff(Result):
    """`changes` come largest effect first, and leave out the intercepts.

    A feature that a model lacks counts as zero there, a level as an unknown one, and a task as its
    shared model.
    `ratio` is what exp(coefficient) is called, where it means something. Of two labels, the
    coefficients are for the `event`.
    """

    changes: list[Change]
    n_coefficients: int
    intercepts: list[Change]
    new_tasks: list[str]
    lost_tasks: list[str]
    new_features: list[str]
    lost_features: list[str]
    ratio: str | None = None
    notes: list[str] = field(default_factory=list)
    event: str | None = None

    _describe = describe_diff

    @property
    def n_changes(self) -> int:
        """Intercepts count, as they do in `n_coefficients`."""
        return len(self.changes) + len(self.intercepts)

    def to_dict(self) -> dict[str, Any]:
        """What `kinlearn diff --json` prints."""
        listed = {
            k: [dict(vars(each)) for each in vars(self)[k]] for k in ("changes", "intercepts")
        }
        return {"n_changes": self.n_changes} | vars(self) | listed


def diff(old: Any, new: Any) -> Diff:
    """Compare two models of the same target, given as objects or as paths."""
    before, after = open_fitted(old, "compared"), open_fitted(new, "compared")
    if not (before.predictor.has_coefficients and after.predictor.has_coefficients):
        raise ValueError("A kernel model has no coefficients to compare: compare its predictions.")
    titles = equation_titles(after)
    if before.target != after.target or equation_titles(before) != titles:
        raise ValueError(
            f"These models cannot be compared: one has the equations {equation_titles(before)} for "
            f"{before.target!r}, and the other {titles} for {after.target!r}."
        )
    links = [model.predictor.family.link.name for model in (before, after)]
    if links[0] != links[1]:
        raise ValueError(
            f"These models cannot be compared: one has the {links[0]} link, and the other the "
            f"{links[1]} link."
        )
    before, after = _named_alike(before, after), _named_alike(after, before)
    old_names, new_names = feature_names(before), feature_names(after)
    old_known, new_known = (
        {*old_names, *base_levels(before.encoding)},
        {*new_names, *base_levels(after.encoding)},
    )
    new_features = [name for name in new_names if name not in old_known]
    lost_features = [name for name in old_names if name not in new_known]
    has_left = (pl.col("new") == 0) | pl.col("feature").is_in(lost_features)
    by_new = pl.when(has_left).then(pl.lit("left")).otherwise(pl.lit("changed"))
    has_entered = (pl.col("old") == 0) | pl.col("feature").is_in(new_features)
    kind = pl.when(has_entered).then(pl.lit("entered")).otherwise(by_new)
    found = changed_coefficients(before, after).with_columns(kind=kind)
    slopes, intercepts = (
        [
            Change(*row)
            for row in found.filter(is_intercept=flag)[list(Change.__annotations__)].rows()
        ]
        for flag in (False, True)
    )
    new_tasks, lost_tasks = _tasks_only_in(after, before), _tasks_only_in(before, after)
    n_levels = 1 + sum(len(each.keys) for each in after.named_groupings) + len(lost_tasks)
    return Diff(
        changes=slopes,
        n_coefficients=n_levels * len(titles) * (len({*old_names, *new_names}) + 1),
        intercepts=intercepts,
        new_tasks=new_tasks,
        lost_tasks=lost_tasks,
        new_features=new_features,
        lost_features=lost_features,
        ratio=after.predictor.ratio,
        notes=_constants(before, after)
        + _curves_and_trees(before, after)
        + _states(before, after)
        + _other_equations(before, after),
        event=after.event,
    )


def _named_alike(model: TableModel, other: TableModel) -> TableModel:
    """A formula's model beside an imported one takes its names, which have scale()'s constants."""
    if not (model.encoding.formula and other.description.is_imported):
        return model
    features = (tuple(replace(f, label="") for f in each) for each in model.encoding.features)
    return replace(model, encoding=replace(model.encoding, features=tuple(features)))


def _meanings(model: TableModel) -> dict[str, str]:
    """What each of a formula's labels stands for, with its learned constants."""
    factors = (factor for each in model.encoding.features for factor in each if factor.label)
    return {each.label: model.encoding.factor_name(each.variable, in_full=True) for each in factors}


def _constants(before: TableModel, after: TableModel) -> list[str]:
    old, new = _meanings(before), _meanings(after)
    names = listing([name for name in new if old.get(name, new[name]) != new[name]], 5, str)
    note = f"The models learned {names} from different rows, so their units or levels differ."
    return [note] * bool(names)


def _curves_and_trees(before: TableModel, after: TableModel) -> list[str]:
    old, new = map(_unlisted, (before, after))
    if len(old) != len(new) or not all(map(np.array_equal, old, new)):
        return ["The curves or trees differ too, and are not listed: compare the predictions."]
    return ["The curves and any trees are held fixed."] * bool(new)


def _states(before: TableModel, after: TableModel) -> list[str]:
    old, new = ([each.values for _, each in m.predictor.states] for m in (before, after))
    for own, panel in ((old, before.predictor.panel), (new, after.predictor.panel)):
        own += [np.nan_to_num(panel.means)] if panel else []
    is_same = len(old) == len(new) and all(map(np.array_equal, old, new))
    return [] if is_same else ["The states in time differ, and are not listed: show has them."]


def _other_equations(before: TableModel, after: TableModel) -> list[str]:
    def unlisted(model: TableModel) -> dict[str, list[Any]]:
        predictor = model.predictor
        parts = {"extra zeros": predictor.zeros, "dispersions": predictor.dispersion}
        found = {
            name: [] if own is None else [own.linear.coefficients.equations()]
            for name, own in parts.items()
        }
        return found | {"thresholds": list(getattr(predictor.family, "thresholds", ()))}

    old, new = unlisted(before), unlisted(after)
    differ = (
        k for k in old if len(old[k]) != len(new[k]) or not all(map(np.array_equal, old[k], new[k]))
    )
    return [f"The {name} differ too, and are not listed: show has them." for name in differ]


def _unlisted(model: TableModel) -> list[np.ndarray]:
    """What a diff does not list: the coefficients of the model's curves, and its trees' leaves."""
    ramps = model.predictor.coefficients.shared[:, np.flatnonzero(model.encoding.bends)]
    return [ramps] * bool(ramps.size) + [forest.leaves for forest in model.predictor.forests]


def _tasks_only_in(model: TableModel, other: TableModel) -> list[str]:
    absent = positions(other.groupings[0].keys, model.groupings[0].keys) < 0
    return [name for name, lacks in zip(model.tasks, absent, strict=True) if lacks and model.task]
