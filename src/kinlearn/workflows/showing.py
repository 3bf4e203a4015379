"""`kinlearn show`: a model's coefficients in the user's units."""

from typing import Any

import numpy as np
import polars as pl

from kinlearn.mixed.inference import fixed_covariance
from kinlearn.model.coefficients import equation_summaries
from kinlearn.model.effects import effects_summary, ranking
from kinlearn.model.table_model import TableModel
from kinlearn.panels.summaries import components
from kinlearn.tables.table import listing
from kinlearn.tables.text import read_levels
from kinlearn.workflows.predicting import open_fitted

_MOST_COVARIED = 300


def show(model: Any, task: object = None, *, rank: str | None = None) -> dict[str, Any]:
    """What `kinlearn show --json` prints: a summary, and the coefficients of each linear equation.

    A coefficient is the change in the prediction (for labels, in the equation's value) per unit of
    the column as the user wrote it, and a level's is against its category's base. Each equation has
    `shared` coefficients, those of all `tasks` or of the one named, and the features by how much they
    `vary`: the spread of their coefficient over tasks, times their standard deviation. For a lasso,
    `departures` lists the features in which each differs from the shared model.

    Where the model has them, `fixed_effects` gives the shared coefficients with their 95% intervals,
    and `variance_components`, `variance_shares` and `correlations` describe the groupings. `rank`
    names a grouping, whose levels `ranking` then lists from the highest effect down. A formula
    of up to 300 fixed effects also has their `covariance`.
    """
    fitted = open_fitted(model, "shown")
    shown = list(range(len(fitted.tasks))) if task is None else [_position(fitted, str(task))]
    summary = fitted.overview() | {
        "task_rows": {fitted.tasks[t]: int(fitted.task_rows[t]) for t in shown}
    }
    summary |= {"states": _next_components(fitted, shown)} if fitted.predictor.panel else {}
    summary |= {} if rank is None else {"ranking": ranking(fitted, str(rank))}
    fit = fitted.description.likelihood_fit
    if fit and fitted.encoding.formula and len(fit.whole.terms.fixed) <= _MOST_COVARIED:
        summary["covariance"] = fixed_covariance(fit.whole).tolist()
    return summary | effects_summary(fitted) | {"planes": list(equation_summaries(fitted, shown))}


def _next_components(model: TableModel, series: list[int]) -> list[dict[str, Any]]:
    """The level, trend and season of each of these series, in the period after the last."""
    panel, times = model.predictor.panel, model.timetable
    assert panel is not None and times is not None
    found = components(panel.forecaster, panel.record.panel, np.array(series), 0, 1)
    common = {"time": times.shown(panel.record.last + 1), "plane": model.target}
    return [
        {"term": term, "level": model.tasks[own], "estimate": float(values[0, k])} | common
        for k, own in enumerate(series)
        for term, values in found._asdict().items()
        if np.isfinite(values[0, k])
    ]


def _position(model: TableModel, task: str) -> int:
    if model.task is None:
        raise ValueError("This model was fitted without a task column, so it has no tasks to show.")
    (position,) = model.groupings[0].codes(
        read_levels(pl.Series([task]), model.keep_case, is_id=True)
    )
    if position < 0 and task in model.tasks:  # a level of several columns goes by its name
        return model.tasks.index(task)
    if position < 0:
        raise ValueError(f"The model has no task {task!r}; it has {listing(model.tasks)}.")
    return int(position)
