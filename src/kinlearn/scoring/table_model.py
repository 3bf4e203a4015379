"""A fitted model of a raw table."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from kinlearn._base.notices import Notice, UnseenTaskWarning
from kinlearn.glm.design import Design
from kinlearn.glm.families import usual_family
from kinlearn.glm.variances import ValidatedVariance
from kinlearn.scoring.calibration import Calibration
from kinlearn.scoring.predictor import FittedEstimator, Predictor
from kinlearn.scoring.row_model import RowModel
from kinlearn.tables.column_type import Kinds
from kinlearn.tables.dataset import read_tasks
from kinlearn.tables.matching import positions
from kinlearn.tables.recipe import Recipe
from kinlearn.tables.schema import Schema
from kinlearn.tables.table import Table, listing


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
    estimator: FittedEstimator
    calibration: Calibration | None
    noise: float | None  # validation RMSE, where the estimator has no intervals of its own
    notes: list[str]
    schema: Schema = field(default_factory=Schema)

    def __repr__(self) -> str:
        return (
            f"TableModel(target={self.target!r}, task={self.task!r}, estimator={self.estimator!r})"
        )

    @cached_property
    def predictor(self) -> Predictor:
        """The model as plain arrays, which is all that the commands use of the estimator."""
        family = usual_family(len(self.classes or ()))
        predictor = Predictor(self.estimator._scorer(), family, self.calibration)
        variance = self.estimator._variance()
        if variance is None and self.noise is not None:
            variance = ValidatedVariance.around(predictor.planes.values, self.noise**2)
        return replace(predictor, variance=variance)

    def overview(self) -> dict[str, Any]:
        """What `fit` and `show` say of any model."""
        solve = self.estimator._summary()
        return {
            "estimator": type(self.estimator).__name__,
            "settings": solve.pop("settings"),
            "target": self.target,
            "classes": self.classes,
            "task": self.task,
            "n_tasks": len(self.tasks),
            "n_rows": int(self.task_rows.sum()),
            "n_features": len(self.recipe.centre),
            "notes": self.notes,
        } | solve

    def kinds(self, table: Table | None = None) -> Kinds:
        task: Kinds = {self.task: "id"} if self.task else {}
        return task | self.recipe.kinds()

    def task_positions(self, keys: list[str]) -> np.ndarray:
        """Positions in `tasks`, with -1 for a task that training did not have."""
        return positions(self.task_keys, keys)

    def outputs(self, table: Table, coverage: float) -> tuple[pl.DataFrame, list[Notice]]:
        levels = read_tasks(table, self.task, self.keep_case)
        tasks = self.task_positions(levels.keys)[levels.codes]
        variables = self.recipe.read(table, self.keep_case)
        design = Design.of(self.recipe.features_of(variables, len(tasks)), tasks)
        columns = self._columns(design, coverage)
        notices = self.recipe.surprises(variables)
        if self.task:
            columns["task"] = table.column(self.task).str.strip_chars()
            columns["unseen_task"] = tasks < 0
            if unseen := [levels.names[code] for code in np.unique(levels.codes[tasks < 0])]:
                after = (
                    " belong to tasks that training did not have, and get the shared model, such as "
                    f"{listing(unseen[:5])}."
                )
                notices.append(
                    Notice(("unseen",), "", int((tasks < 0).sum()), after, UnseenTaskWarning)
                )
        return pl.DataFrame(columns), notices

    def _columns(self, design: Design, coverage: float) -> dict[str, Any]:
        scores = self.predictor.scores(design)
        predictions = self.predictor.predict(design, scores)
        if self.classes is None:
            lower, upper = self.predictor.interval(design, scores, coverage)
            return {"prediction": predictions, "lower": lower, "upper": upper}
        best = predictions.argmax(axis=1)
        columns = {
            "prediction": self._typed_labels().gather(best),
            "score": scores[np.arange(len(best)), best if len(self.classes) > 2 else 0],
        }
        named = zip(self.classes, predictions.T, strict=True)
        return columns | {f"probability_{label}": values for label, values in named}

    def _typed_labels(self) -> pl.Series:
        """Whole numbers and booleans go back to Python as such."""
        labels = pl.Series(self.classes)
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label) for label in labels):
            return labels.cast(pl.Int64)
        return labels == "true" if self.classes == ["false", "true"] else labels
