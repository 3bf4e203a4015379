"""A fitted model of a raw table."""

import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtri

from kinlearn.multitask import UnseenTaskWarning
from kinlearn.tabular.calibration import Calibration, class_scores
from kinlearn.tabular.dataset import read_tasks, task_positions
from kinlearn.tabular.recipe import Recipe
from kinlearn.tabular.remarks import Remark
from kinlearn.tabular.row_model import RowModel
from kinlearn.tabular.table import Table, listing
from kinlearn.tabular.variables import Kinds


@dataclass(repr=False, eq=False)
class TableModel(RowModel):
    """What `kinlearn.fit` learns, and `kinlearn.predict` and `kinlearn.show` take.

    `estimator` was fitted on the recipe's features, with positions in `tasks` as its task ids
    and positions in `classes` as its labels. `classes` and `calibration` are None for a number.
    """

    target: str
    task: str | None
    tasks: list[str]
    task_keys: list[str]
    task_rows: np.ndarray
    classes: list[str] | None
    keep_case: bool
    recipe: Recipe
    estimator: Any
    calibration: Calibration | None
    noise: float | None  # validation RMSE, where the estimator has no intervals of its own
    notes: list[str]

    def __repr__(self) -> str:
        return (
            f"TableModel(target={self.target!r}, task={self.task!r}, estimator={self.estimator!r})"
        )

    def kinds(self, table: Table | None = None) -> Kinds:
        task: Kinds = {self.task: "category"} if self.task else {}
        return task | self.recipe.kinds()

    def task_positions(self, keys: list[str]) -> np.ndarray:
        """Positions in `tasks`, with -1 for a task that training did not have."""
        return task_positions(self.task_keys, keys)

    def outputs(self, table: Table, coverage: float) -> tuple[pl.DataFrame, list[Remark]]:
        levels = read_tasks(table, self.task, self.keep_case)
        tasks = self.task_positions(levels.keys)[levels.codes]
        variables = self.recipe.read(table, self.keep_case)
        X = self.recipe.design(variables, np.arange(len(tasks)), tasks)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UnseenTaskWarning)  # it would name positions, not tasks
            columns = self._label_columns(X) if self.classes else self._number_columns(X, coverage)
        remarks = self.recipe.surprises(variables)
        if self.task:
            columns["task"] = table.column(self.task).cast(pl.String).str.strip_chars()
            columns["unseen_task"] = tasks < 0
            if unseen := [levels.names[code] for code in np.unique(levels.codes[tasks < 0])]:
                after = (
                    " belong to tasks that training did not have, and get the shared model, such as "
                    f"{listing(unseen[:5])}."
                )
                remarks.append(
                    Remark(("unseen",), "", int((tasks < 0).sum()), after, UnseenTaskWarning)
                )
        return pl.DataFrame(columns), remarks

    def _number_columns(self, X: np.ndarray, coverage: float) -> dict[str, Any]:
        prediction = self.estimator.predict(X)
        if self.noise is None:
            lower, upper = self.estimator.predict_interval(X, coverage).T
        else:
            planes, unseen = self.estimator.planes_[:, 0], X[:, 0] < 0
            deviations, z = (
                planes[:-1] - planes[-1],
                np.column_stack([X[unseen, 1:], np.ones(unseen.sum())]),
            )
            variance = np.full(len(X), self.noise**2)
            variance[unseen] += (z @ (deviations.T @ deviations / len(deviations)) * z).sum(axis=1)
            margin = ndtri(0.5 + coverage / 2) * np.sqrt(variance)
            lower, upper = prediction - margin, prediction + margin
        return {"prediction": prediction, "lower": lower, "upper": upper}

    def _label_columns(self, X: np.ndarray) -> dict[str, Any]:
        assert self.classes is not None and self.calibration is not None
        decision = self.estimator.decision_function(X)
        scores = class_scores(decision, self.estimator.classes_, len(self.classes))
        probabilities = self.calibration.probabilities(scores)
        best = probabilities.argmax(axis=1)
        columns = {
            "prediction": self._typed_labels().gather(best),
            "score": decision if decision.ndim == 1 else scores[np.arange(len(best)), best],
        }
        named = zip(self.classes, probabilities.T, strict=True)
        return columns | {f"probability_{label}": values for label, values in named}

    def _typed_labels(self) -> pl.Series:
        """Whole numbers and booleans go back to Python as such."""
        labels = pl.Series(self.classes)
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label) for label in labels):
            return labels.cast(pl.Int64)
        return labels == "true" if self.classes == ["false", "true"] else labels
