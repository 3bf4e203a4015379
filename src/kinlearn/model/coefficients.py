"""A linear model's coefficients in the user's units, and the names of its planes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kinlearn.model.fitted_table import FittedTable

INTERCEPT = "(intercept)"


def plane_summaries(fitted: FittedTable, shown: list[int]) -> Iterator[dict[str, Any]]:
    """The planes of `show`, for the tasks at these positions."""
    if not fitted.predictor.is_readable:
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
        is_sparse = 2 * differs.sum() < differs.size or fitted.predictor.planes.sparse
        if is_sparse and fitted.predictor.is_linear:
            lists = {fitted.tasks[t]: [names[j] for j in np.flatnonzero(differs[t])] for t in shown}
            plane["departures"] = {task: found for task, found in lists.items() if found}
        yield plane


def coefficients(model: FittedTable) -> np.ndarray:
    """A linear model's (tasks + 1, planes, features + 1) in the user's units."""
    return model.recipe.coefficients(model.predictor.planes.values)


def plane_titles(model: FittedTable) -> list[str]:
    classes, count = model.classes, model.predictor.planes.values.shape[1]
    if classes is None:
        return [model.target]
    if len(classes) == 2:
        return [f"score for {classes[1]}"] if count == 1 else [f"plane near {c}" for c in classes]
    if count == len(classes):
        return [f"score for {label}" for label in classes]
    return [f"plane near {side}{label}" for label in classes for side in ("all but ", "")]
