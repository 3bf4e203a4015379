"""`kinlearn show`: a model's coefficients in the user's units."""

from typing import Any

import numpy as np
import polars as pl

from kinlearn.tabular.model import TableModel
from kinlearn.tabular.table import listing
from kinlearn.tabular.text import read_levels
from kinlearn.workflows.predicting import open_fitted

INTERCEPT = "(intercept)"
_SETTINGS = ("kernel", "C", "loss", "sharing", "epsilon", "gamma", "n_features")


def overview(model: TableModel) -> dict[str, Any]:
    estimator = model.estimator
    parameters = estimator.get_params()
    settings = {name: parameters[name] for name in _SETTINGS if parameters.get(name) is not None}
    if settings.get("kernel") == "linear":
        del settings["gamma"]
    summary = {
        "estimator": type(estimator).__name__,
        "settings": settings,
        "target": model.target,
        "classes": model.classes,
        "task": model.task,
        "n_tasks": len(model.tasks),
        "n_rows": int(model.task_rows.sum()),
        "n_features": len(model.recipe.centre),
        "notes": model.notes,
    }
    if hasattr(estimator, "dual_gap_"):
        summary["solver"] = estimator.solver_
        summary["dual_gap"] = estimator.dual_gap_
        summary["n_support_vectors"] = len(estimator.support_)
    return summary


def show(model: Any, task: object = None) -> dict[str, Any]:
    """What `kinlearn show --json` prints: a summary, and the coefficients of each linear plane.

    A coefficient is the change in the prediction (for labels, in the plane's value) per unit of
    the column as the user wrote it. Each plane has `shared` coefficients, those of all `tasks`
    or of the one named, and the features by how much they `vary`: the spread of their coefficient
    over tasks, times the feature's standard deviation.
    """
    fitted = open_fitted(model, "shown")
    shown = list(range(len(fitted.tasks))) if task is None else [_position(fitted, str(task))]
    summary = overview(fitted) | {
        "task_rows": {fitted.tasks[t]: int(fitted.task_rows[t]) for t in shown}
    }
    if getattr(fitted.estimator, "kernel", "linear") != "linear":
        return summary | {"planes": []}
    recipe, names = fitted.recipe, [*fitted.recipe.names(), INTERCEPT]
    planes = []
    for title, encoded in zip(
        _plane_titles(fitted), fitted.estimator.planes_.swapaxes(0, 1), strict=True
    ):
        slopes = encoded[:, : len(recipe.scale)] / recipe.scale
        values = np.column_stack([slopes, encoded[:, -1] - slopes @ recipe.centre])
        # The intercept's variation is measured at the average row, where it is free of the slopes'.
        variation = np.append(slopes[:-1].std(axis=0) * recipe.spread, encoded[:-1, -1].std())
        planes.append(
            {
                "name": title,
                "shared": dict(zip(names, values[-1].tolist(), strict=True)),
                "tasks": {
                    fitted.tasks[t]: dict(zip(names, values[t].tolist(), strict=True))
                    for t in shown
                },
                "vary": {
                    names[j]: float(variation[j]) for j in np.argsort(-variation, kind="stable")
                },
            }
        )
    return summary | {"planes": planes}


def _position(model: TableModel, task: str) -> int:
    if model.task is None:
        raise ValueError("This model was fitted without a task column, so it has no tasks to show.")
    (position,) = model.task_positions(
        read_levels(pl.Series([task]), model.keep_case, is_id=True).keys
    )
    if position < 0:
        raise ValueError(f"The model has no task {task!r}; it has {listing(model.tasks)}.")
    return int(position)


def _plane_titles(model: TableModel) -> list[str]:
    classes, count = model.classes, model.estimator.planes_.shape[1]
    if classes is None:
        return [model.target]
    if len(classes) == 2:
        return [f"score for {classes[1]}"] if count == 1 else [f"plane near {c}" for c in classes]
    if count == len(classes):
        return [f"score for {label}" for label in classes]
    return [f"plane near {side}{label}" for label in classes for side in ("all but ", "")]
