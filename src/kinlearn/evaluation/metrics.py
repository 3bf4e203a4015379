"""Scores of held-out predictions: numbers, or a probability for each class."""

import numpy as np
import polars as pl

from kinlearn.datasets.sample import Sample
from kinlearn.terms.design import Design, constant_scores


def mean_task_auc(is_positive: np.ndarray, scores: np.ndarray, tasks: np.ndarray) -> float | None:
    """The mean AUC of the tasks that have both classes, if any has."""
    frame = pl.DataFrame({"positive": 1.0 * is_positive, "score": scores, "task": tasks})
    # Ranked before grouping, since Polars 1.32 can fail on a rank that is filtered in a group.
    frame = frame.with_columns(rank=pl.col("score").rank().over("task") * pl.col("positive"))
    positives = pl.col("positive").sum()
    wins = pl.col("rank").sum() - positives * (positives + 1) / 2
    per_task = frame.group_by("task", maintain_order=True).agg(
        auc=wins / (positives * (pl.len() - positives))
    )
    values = per_task["auc"].drop_nans().to_numpy()
    return float(values.mean()) if len(values) else None


def _varies(y: np.ndarray) -> bool:
    """Whether y varies. A constant's variance may round above zero, and a tiny spread's to zero."""
    return bool(np.ptp(y) and y.var())


def _null_error(data: Sample, rows: np.ndarray) -> float:
    """The mean error of the best constant on these rows, or 0 if their target does not vary."""
    y, offset = data.y[rows], None if data.offset is None else data.offset[rows]
    if not (_varies(y) and data.weights[rows].any()):
        return 0.0
    design = Design(None, y, data.weights[rows], (), offset)
    scores = design.add_offset(np.tile(constant_scores(data.family, design), (len(y), 1)))
    return float(data.errors(rows, data.family.mean(scores)).mean())


def summarise(data: Sample, rows: np.ndarray, predictions: np.ndarray) -> dict[str, float | None]:
    """The held-out metrics. `d2` is the share of deviance explained, which for normal noise is `r2`."""
    y, weights = data.y[rows], data.weights[rows] if data.weights[rows].any() else None
    loss = float(data.errors(rows, predictions).mean())
    if not data.classes:
        explained = 1 - loss / null if (null := _null_error(data, rows)) else None
        rmse = float(np.average((y - predictions) ** 2, weights=weights)) ** 0.5
        if data.family.is_quadratic:
            return {"r2": explained, "rmse": rmse}
        return {"d2": explained, "deviance": loss, "rmse": rmse}
    scores: dict[str, float | None] = {"log_loss": loss}
    if predictions.shape[1] == 2:
        scores["auc"] = mean_task_auc(y == 1, predictions[:, 1], np.zeros(len(y)))
    return scores | {
        "accuracy": float(np.average(predictions.argmax(axis=1) == y, weights=weights))
    }


def loss_unit(data: Sample, rows: np.ndarray) -> tuple[str, float]:
    """The metric of gains, and what to divide row losses by: a constant's error turns them into R²."""
    if data.classes:
        return "log loss", 1.0
    unit = _null_error(data, rows) or _null_error(data, np.arange(len(data.y))) or 1.0
    return "R²" if data.family.is_quadratic else "D²", unit
