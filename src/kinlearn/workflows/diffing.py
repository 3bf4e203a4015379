"""`kinlearn diff`: the coefficients in which two models differ."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from kinlearn.scoring.coefficients import INTERCEPT, coefficients, plane_titles
from kinlearn.scoring.table_model import TableModel
from kinlearn.workflows.predicting import open_fitted

SHARED = "(shared)"


@dataclass(frozen=True)
class Change:
    """A coefficient, in the user's units, that "changed", "entered" from zero or "left" for zero."""

    task: str | None
    plane: str
    feature: str
    kind: str
    old: float
    new: float


@dataclass(frozen=True)
class Diff:
    """`changes` come largest effect first, and leave out the intercepts.

    A feature that a model lacks counts as zero there, and a task that it lacks as its shared model.
    """

    changes: list[Change]
    n_coefficients: int
    intercepts: list[Change]
    new_tasks: list[str]
    lost_tasks: list[str]
    new_features: list[str]
    lost_features: list[str]

    def to_dict(self) -> dict[str, Any]:
        """What `kinlearn diff --json` prints."""
        return {"n_changes": len(self.changes)} | asdict(self)


def diff(old: Any, new: Any) -> Diff:
    """Compare two linear models of the same target, given as objects or as paths."""
    before, after = open_fitted(old, "compared"), open_fitted(new, "compared")
    if before.groupings or after.groupings:
        raise ValueError("Mixed models cannot be compared: set their kinlearn show side by side.")
    if not (before.predictor.is_linear and after.predictor.is_linear):
        raise ValueError("A kernel model has no coefficients to compare: compare its predictions.")
    titles = plane_titles(after)
    if before.target != after.target or plane_titles(before) != titles:
        raise ValueError(
            f"These models cannot be compared: one has the planes {plane_titles(before)} for "
            f"{before.target!r}, and the other {titles} for {after.target!r}."
        )
    old_names, new_names = _features(before), _features(after)
    features = list(dict.fromkeys([*old_names, *new_names]))
    # No task has an empty key, so that stands for the shared model.
    tasks: dict[str, str | None] = {"": SHARED if before.task or after.task else None}
    for model in (after, before):
        tasks |= dict(zip(model.task_keys, model.tasks, strict=True)) if model.task else {}
    was, now = (_aligned(model, list(tasks), features) for model in (before, after))
    spread = dict(zip(old_names, before.recipe.spread, strict=True))
    spread |= dict(zip(new_names, after.recipe.spread, strict=True))
    names, labels = [*features, INTERCEPT], list(tasks.values())

    def listed(places: np.ndarray) -> list[Change]:
        found = []
        for task, plane, j in places:
            a, b = float(was[task, plane, j]), float(now[task, plane, j])
            kind = "entered" if a == 0 else "left" if b == 0 else "changed"
            found.append(Change(labels[task], titles[plane], names[j], kind, a, b))
        return found

    places = np.argwhere(was != now)
    slopes = places[places[:, 2] < len(features)]
    effects = (
        np.abs(now - was)[tuple(slopes.T)] * np.array([spread[f] for f in features])[slopes[:, 2]]
    )
    return Diff(
        changes=listed(slopes[np.argsort(-effects, kind="stable")]),
        n_coefficients=max(len(tasks) - 1, 1) * len(titles) * len(features),
        intercepts=listed(places[places[:, 2] == len(features)]),
        new_tasks=_tasks_only_in(after, before),
        lost_tasks=_tasks_only_in(before, after),
        new_features=[name for name in new_names if name not in old_names],
        lost_features=[name for name in old_names if name not in new_names],
    )


def before_changes(model: TableModel, changes: list[Change]) -> np.ndarray:
    """`coefficients(model)` with the changes to its tasks undone."""
    values = coefficients(model)
    tasks, planes, features = (
        {name: place for place, name in enumerate(names)}
        for names in (model.tasks, plane_titles(model), _features(model))
    )
    for change in changes:
        if (task := 0 if change.task is None else tasks.get(change.task)) is not None:
            values[task, planes[change.plane], features[change.feature]] = change.old
    return values


def _features(model: TableModel) -> list[str]:
    """A trend's slope does not depend on the date that it is counted from."""
    return [name.partition(" (days since ")[0] for name in model.recipe.names()]


def _aligned(model: TableModel, tasks: list[str], features: list[str]) -> np.ndarray:
    values = coefficients(model)
    places = model.task_positions(tasks) if model.task else np.zeros(len(tasks), int)
    columns = {name: j for j, name in enumerate(features)}
    aligned = np.zeros((len(tasks), values.shape[1], len(features) + 1))
    aligned[..., [*(columns[name] for name in _features(model)), -1]] = values[places]
    return aligned


def _tasks_only_in(model: TableModel, other: TableModel) -> list[str]:
    absent = other.task_positions(model.task_keys) < 0
    return [name for name, lacks in zip(model.tasks, absent, strict=True) if lacks and model.task]
