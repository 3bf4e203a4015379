"""Scores of held-out predictions: numbers, or a probability for each class."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import stdtrit


class Difference(NamedTuple):
    """A mean of paired differences, with its 95% interval."""

    mean: float
    low: float
    high: float


def row_losses(y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Squared error, or log loss."""
    if predictions.ndim == 1:
        return (y - predictions) ** 2
    return -np.log(np.maximum(predictions[np.arange(len(y)), y], 1e-12))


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


def summarise(y: np.ndarray, predictions: np.ndarray) -> dict[str, float | None]:
    loss = float(row_losses(y, predictions).mean())
    if predictions.ndim == 1:
        return {"r2": 1 - loss / float(y.var()) if np.ptp(y) else None, "rmse": loss**0.5}
    scores: dict[str, float | None] = {"log_loss": loss}
    if predictions.shape[1] == 2:
        scores["auc"] = mean_task_auc(y == 1, predictions[:, 1], np.zeros(len(y)))
    return scores | {"accuracy": float((predictions.argmax(axis=1) == y).mean())}


def paired_difference(differences: np.ndarray, clusters: np.ndarray) -> Difference:
    """Student's interval for the mean, with a standard error that is robust to clusters."""
    mean = float(differences.mean())
    totals = np.bincount(np.unique(clusters, return_inverse=True)[1], differences - mean)
    count = len(totals)
    if count < 2:
        return Difference(mean, -np.inf, np.inf)
    error = np.sqrt((totals**2).sum() * count / (count - 1)) / len(differences)
    margin = float(stdtrit(count - 1, 0.975) * error)
    return Difference(mean, mean - margin, mean + margin)
