"""Scores of held-out predictions: numbers, or a probability for each class."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import stdtrit

from kinlearn.tabular.dataset import Dataset

_SLIGHT = 0.002  # a difference below this share of the loss counts as a tie


class Difference(NamedTuple):
    """A mean of paired differences, with its 95% interval."""

    mean: float
    low: float
    high: float

    def described(self, metric: str) -> str:
        return (
            f"gain in {metric} {self.mean:+.4f}, 95% interval {self.low:+.4f} to {self.high:+.4f}"
        )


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


def _varies(y: np.ndarray) -> bool:
    """A constant's variance may round to a little above zero, and a tiny spread's to zero."""
    return bool(np.ptp(y) and y.var())


def summarise(y: np.ndarray, predictions: np.ndarray) -> dict[str, float | None]:
    loss = float(row_losses(y, predictions).mean())
    if predictions.ndim == 1:
        return {"r2": 1 - loss / float(y.var()) if _varies(y) else None, "rmse": loss**0.5}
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


def outcome(gain: Difference, loss: float) -> int:
    """1 for a win and -1 for a loss, if it is both certain and worth having beside `loss`; else 0."""
    slight = _SLIGHT * loss
    return int(gain.low > 0 and gain.mean > slight) - int(gain.high < 0 and gain.mean < -slight)


def loss_unit(data: Dataset, rows: np.ndarray) -> tuple[str, float]:
    """The metric of gains, and what to divide row losses by: the variance turns them into R²."""
    if data.classes:
        return "log loss", 1.0
    return "R²", next((float(y.var()) for y in (data.y[rows], data.y) if _varies(y)), 1.0)
