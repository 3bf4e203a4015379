"""A linear model's coefficients in the user's units, and the names of its equations."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kinlearn.model.fitted_table import FittedTable


def equation_summaries(fitted: FittedTable, shown: list[int]) -> Iterator[dict[str, Any]]:
    """Each equation as `show` prints it, for the `shown` tasks. Nothing for curves, trees or kernels."""
    description = fitted.description
    if not fitted.predictor.has_coefficients or description.shape not in (None, "linear"):
        return
    if fitted.predictor.panel:
        return
    names, spread, in_units = fitted.terms.with_intercept, fitted.terms.spread, coefficients(fitted)
    for k, title in enumerate(equation_titles(fitted)):
        values = in_units[:, k]
        # The intercept's variation is measured at the average row, where the slopes do not affect it.
        levels = fitted.predictor.equations[:-1, k, -1]
        variation = np.append(values[:-1, :-1].std(axis=0) * spread, levels.std())
        weight = np.append(np.abs(values[0, :-1]) * spread, np.inf)  # settles ties
        equation = {
            "name": title,
            "shared": dict(zip(names, values[-1].tolist(), strict=True)),
            "tasks": {
                fitted.tasks[t]: dict(zip(names, values[t].tolist(), strict=True)) for t in shown
            },
            "vary": {names[j]: float(variation[j]) for j in np.lexsort((-weight, -variation))},
        }
        differs = values[:-1, :-1] != values[-1, :-1]
        if (description.is_sparse or 2 * differs.sum() < differs.size) and not description.is_mixed:
            lists = {fitted.tasks[t]: [names[j] for j in np.flatnonzero(differs[t])] for t in shown}
            equation["departures"] = {task: found for task, found in lists.items() if found}
        yield equation


def coefficients(model: FittedTable) -> np.ndarray:
    """The reported coefficients, as (tasks + 1, equations, terms + 1)."""
    return model.terms.of(model.predictor.equations)


def equation_titles(model: FittedTable) -> list[str]:
    classes, count = model.classes, len(model.predictor.coefficients.shared)
    if classes is None:
        return [model.target]
    if len(classes) == 2:
        return [f"score for {classes[1]}"] if count == 1 else [f"plane near {c}" for c in classes]
    if count == 1:
        return [f"score towards {classes[-1]}"]
    if count == len(classes):
        return [f"score for {label}" for label in classes]
    return [f"plane near {side}{label}" for label in classes for side in ("all but ", "")]
