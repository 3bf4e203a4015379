"""Scores of held-out predictions: numbers, or a probability for each class."""

import numpy as np
import polars as pl

from kinlearn.glm.family import Family
from kinlearn.tables.sample import Sample


def mean_task_auc(is_positive: np.ndarray, scores: np.ndarray, tasks: np.ndarray) -> float | None:
    """The mean AUC of the tasks that have both classes, if any has."""
    frame = pl.DataFrame({"positive": is_positive, "score": scores, "task": tasks})
    positives = pl.col("positive").sum().cast(pl.Float64)
    wins = pl.col("score").rank().filter("positive").sum() - positives * (positives + 1) / 2
    per_task = frame.group_by("task", maintain_order=True).agg(
        auc=wins / (positives * (pl.len() - positives))
    )
    values = per_task["auc"].drop_nans().to_numpy()
    return float(values.mean()) if len(values) else None


def _varies(y: np.ndarray) -> bool:
    """A constant's variance may round to a little above zero, and a tiny spread's to zero."""
    return bool(np.ptp(y) and y.var())


def summarise(family: Family, y: np.ndarray, predictions: np.ndarray) -> dict[str, float | None]:
    loss = float(family.error(y, predictions).mean())
    if not family.has_classes:
        return {"r2": 1 - loss / float(y.var()) if _varies(y) else None, "rmse": loss**0.5}
    scores: dict[str, float | None] = {"log_loss": loss}
    if predictions.shape[1] == 2:
        scores["auc"] = mean_task_auc(y == 1, predictions[:, 1], np.zeros(len(y)))
    return scores | {"accuracy": float((predictions.argmax(axis=1) == y).mean())}


def loss_unit(data: Sample, rows: np.ndarray) -> tuple[str, float]:
    """The metric of gains, and what to divide row losses by: the variance turns them into R²."""
    if data.classes:
        return "log loss", 1.0
    return "R²", next((float(y.var()) for y in (data.y[rows], data.y) if _varies(y)), 1.0)
