"""`kinlearn show`: a model's coefficients in the user's units."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from kinlearn.scoring.table_model import TableModel
from kinlearn.tabular.table import listing
from kinlearn.tabular.text import read_levels
from kinlearn.workflows.predicting import open_fitted

INTERCEPT = "(intercept)"


def show(model: Any, task: object = None) -> dict[str, Any]:
    """What `kinlearn show --json` prints: a summary, and the coefficients of each linear plane.

    A coefficient is the change in the prediction (for labels, in the plane's value) per unit of
    the column as the user wrote it. Each plane has `shared` coefficients, those of all `tasks`
    or of the one named, and the features by how much they `vary`: the spread of their coefficient
    over tasks, times the feature's standard deviation. For a lasso,
    `departures` lists the features in which each does not.
    """
    fitted = open_fitted(model, "shown")
    shown = list(range(len(fitted.tasks))) if task is None else [_position(fitted, str(task))]
    summary = fitted.overview() | {
        "task_rows": {fitted.tasks[t]: int(fitted.task_rows[t]) for t in shown}
    }
    return summary | {"planes": list(plane_summaries(fitted, shown))}


def plane_summaries(fitted: TableModel, shown: list[int]) -> Iterator[dict[str, Any]]:
    """The planes of `show`, for the tasks at these positions."""
    if not fitted.predictor.is_linear:
        return
    recipe, names = fitted.recipe, [*fitted.recipe.names(), INTERCEPT]
    in_units = coefficients(fitted)
    for k, title in enumerate(plane_titles(fitted)):
        values = in_units[:, k]
        # The intercept's variation is measured at the average row, where it is free of the slopes'.
        levels = fitted.predictor.planes.values[:-1, k, -1]
        variation = np.append(values[:-1, :-1].std(axis=0) * recipe.spread, levels.std())
        weight = np.append(np.abs(values[0, :-1]) * recipe.spread, np.inf)  # settles ties
        plane = {
            "name": title,
            "shared": dict(zip(names, values[-1].tolist(), strict=True)),
            "tasks": {
                fitted.tasks[t]: dict(zip(names, values[t].tolist(), strict=True)) for t in shown
            },
            "vary": {names[j]: float(variation[j]) for j in np.lexsort((-weight, -variation))},
        }
        differs = values[:-1, :-1] != values[-1, :-1]
        if 2 * differs.sum() < differs.size or fitted.predictor.planes.sparse:
            lists = {fitted.tasks[t]: [names[j] for j in np.flatnonzero(differs[t])] for t in shown}
            plane["departures"] = {task: found for task, found in lists.items() if found}
        yield plane


def coefficients(model: TableModel) -> np.ndarray:
    """A linear model's (tasks + 1, planes, features + 1) in the user's units."""
    return model.recipe.coefficients(model.predictor.planes.values)


def _position(model: TableModel, task: str) -> int:
    if model.task is None:
        raise ValueError("This model was fitted without a task column, so it has no tasks to show.")
    (position,) = model.task_positions(
        read_levels(pl.Series([task]), model.keep_case, is_id=True).keys
    )
    if position < 0:
        raise ValueError(f"The model has no task {task!r}; it has {listing(model.tasks)}.")
    return int(position)


def plane_titles(model: TableModel) -> list[str]:
    classes, count = model.classes, model.predictor.planes.values.shape[1]
    if classes is None:
        return [model.target]
    if len(classes) == 2:
        return [f"score for {classes[1]}"] if count == 1 else [f"plane near {c}" for c in classes]
    if count == len(classes):
        return [f"score for {label}" for label in classes]
    return [f"plane near {side}{label}" for label in classes for side in ("all but ", "")]
