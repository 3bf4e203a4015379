"""A fitted model of a raw table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from kinlearn._base.notices import Notice, UnseenTaskWarning
from kinlearn.datasets.dataset import Dataset
from kinlearn.datasets.measures import read_offset, read_times, read_weights
from kinlearn.model.calibration import Calibration
from kinlearn.model.drift import Drift
from kinlearn.model.mixed import MixedModel
from kinlearn.model.predictor import FittedEstimator, Predictor, SavedEstimator
from kinlearn.model.row_model import RowModel
from kinlearn.tables.column_type import Kinds
from kinlearn.tables.groupings import TableGrouping, read_groups
from kinlearn.tables.matching import positions
from kinlearn.tables.ranges import Ranges, departures, ranges_of
from kinlearn.tables.schema import Schema
from kinlearn.tables.table import Table, fold, listing
from kinlearn.tables.text import Levels, as_text
from kinlearn.tables.times import time_columns
from kinlearn.terms import formula as formulas
from kinlearn.terms.design import Design
from kinlearn.terms.recipe import Recipe


def without_gaps(
    design: Design, table: Table, notices: list[Notice]
) -> tuple[Design, np.ndarray, np.ndarray]:
    """The design with blank rows at zero, whether each has a gap, and whether each is blank.

    Only a formula leaves gaps in the features. An offset of −∞ is an exposure of 0.
    """
    offset = np.zeros(table.n_rows) if design.offset is None else design.offset
    has_gap = np.isnan(offset + design.features @ np.ones(design.shape[1]))
    if (is_blank := has_gap | np.isinf(offset)).any():
        features = np.where(has_gap[:, None], 0.0, design.features)
        design = replace(design, features=features, offset=np.where(is_blank, 0.0, offset))
    if has_gap.any():
        first = table.row_numbers[has_gap][0]
        after = f" lack a value in the model, and get no prediction; the first is row {first}."
        notices.append(Notice(("gap",), "", int(has_gap.sum()), after))
    return design, has_gap, is_blank


class _BuiltOnUse:
    """A field that holds a `SavedEstimator` until someone asks for the estimator itself."""

    def __get__(self, model: Any, _: Any = None) -> Any:
        if model is not None and isinstance(held := model._fitted, SavedEstimator):
            vars(model)["estimator"] = held.build()
        return self if model is None else model._fitted

    def __set__(self, model: Any, estimator: Any) -> None:
        vars(model)["estimator"] = estimator


@dataclass(repr=False, eq=False)
class FittedTable(RowModel):
    """The fields of a `TableModel`, and its predictions for a typed table."""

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
    groupings: list[TableGrouping] = field(default_factory=list)
    offsets: list[formulas.Variable] = field(default_factory=list)
    weight: str | None = None
    ranges: Ranges = field(default_factory=dict)
    usual_weight: float = 1.0  # stands in for the weight of a new row that has none
    time: str | None = None  # the column that orders the rows, or "none" if that was denied
    drift: Drift | None = None

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        recipe: Recipe,
        estimator: FittedEstimator,
        calibration: Calibration | None,
        noise: float | None = None,
        notes: Sequence[str] = (),
        drift: Drift | None = None,
    ) -> Self:
        roles, tasks, profile = dataset.roles, dataset.tasks, dataset.profile
        weights = read_weights(profile.sample, roles.weight)
        weights = weights[weights > 0] if weights.any() else np.ones(1)
        return cls(
            str(dataset.response), tasks.name or None, tasks.names, tasks.keys, tasks.rows,
            dataset.classes, roles.keep_case, recipe, estimator, calibration, noise, list(notes),
            profile.schema, dataset.groupings if isinstance(estimator, MixedModel) else [],
            list(roles.offsets), roles.weight, ranges_of(dataset.tallies, recipe.kinds()),
            float(np.quantile(weights, 0.5, method="lower")), None, drift,
        )  # fmt: skip

    @property
    def _fitted(self) -> FittedEstimator:
        return vars(self)["estimator"]

    @property
    def _name(self) -> str:
        fitted = self._fitted
        return fitted.name if isinstance(fitted, SavedEstimator) else type(fitted).__name__

    @property
    def mixed(self) -> MixedModel | None:
        return self._fitted if isinstance(self._fitted, MixedModel) else None

    @cached_property
    def predictor(self) -> Predictor:
        """The model as plain arrays, which is all that the commands use of the estimator."""
        n_classes = len(self.classes or ())
        return Predictor.of(self._fitted, n_classes, self.calibration, self.noise, self.drift)

    def overview(self) -> dict[str, Any]:
        """What `fit` and `show` say of any model."""
        solve = self._fitted._summary()
        return {
            "estimator": self._name,
            "settings": solve.pop("settings"),
            "target": self.target,
            "classes": self.classes,
            "task": self.task,
            "n_tasks": len(self.tasks),
            "n_rows": int(self.task_rows.sum()),
            "n_features": len(self.recipe.centre),
            "groupings": {each.name: len(each.keys) for each in self.all_groupings if each.columns},
            "notes": self.notes,
        } | solve

    @property
    def target_column(self) -> str:
        """`target` may be a function of it, such as "log(price)"."""
        response = (
            self.mixed
            and self.mixed.formula
            and formulas.parse_formula(self.mixed.formula).response
        )
        return response.column if response else self.target

    @property
    def all_groupings(self) -> list[TableGrouping]:
        """Of any model. With no task, there is one grouping that has no columns."""
        columns = (self.task,) if self.task else ()
        return self.groupings or [
            TableGrouping(columns, self.task_keys, self.tasks, self.task_rows)
        ]

    def kinds(self, table: Table | None = None) -> Kinds:
        """The weight and the time are optional: they only set the width of an interval."""
        kinds: Kinds = {name: "id" for each in self.all_groupings for name in each.columns}
        kinds |= {offset.column: "number" for offset in self.offsets}
        kinds |= self.recipe.kinds()
        present = set(map(fold, table.frame.columns)) - set(map(fold, kinds)) if table else ()
        return kinds | {
            name: kind for name, kind in self._optional.items() if fold(name) in present
        }

    @property
    def _optional(self) -> Kinds:
        kinds: Kinds = {self.weight: "number"} if self.weight else {}
        if self.drift and self.time:
            trained = self.schema.kinds
            names = set(map(fold, time_columns(self.time, list(trained))))
            kinds |= {name: kind for name, kind in trained.items() if fold(name) in names}
        return kinds

    def task_positions(self, keys: list[str]) -> np.ndarray:
        """Positions in `tasks`, with -1 for a task that training did not have."""
        return positions(self.task_keys, keys)

    def design(self, table: Table) -> tuple[Design, list[Notice]]:
        """Of a typed table, with notices of what training did not have."""
        variables, codes = self.recipe.read(table, self.keep_case), []
        features, notices = self.recipe.apply(variables, table.n_rows)
        notices += departures(self.ranges, variables, self.mixed is None or not self.mixed.curves)
        for grouping in self.all_groupings:
            codes.append(
                grouping.codes(found := read_groups(table, grouping.columns, self.keep_case))
            )
            notices += self._unseen(grouping, found, codes[-1] < 0)
        weights = np.zeros(table.n_rows)
        if self.weight in table.frame.columns:
            weights = read_weights(table, self.weight)
        design = Design(
            features,
            np.full(table.n_rows, np.nan),
            np.where(weights > 0, weights, self.usual_weight),
            tuple(codes),
            read_offset(table, self.offsets),
        )
        return design, notices

    def _unseen(self, grouping: TableGrouping, found: Levels, is_new: np.ndarray) -> list[Notice]:
        if not is_new.any():
            return []
        examples = listing([found.names[code] for code in np.unique(found.codes[is_new])[:5]])
        what = "belong to tasks that training did not have, and get the shared model"
        if len(self.groupings) > 1:
            what = f"have a level of {grouping.name} that training did not, and get no effect of it"
        after = f" {what}, such as {examples}."
        return [Notice(("unseen", grouping.name), "", int(is_new.sum()), after, UnseenTaskWarning)]

    def outputs(self, table: Table, coverage: float) -> tuple[pl.DataFrame, list[Notice]]:
        design, notices = self.design(table)
        design, has_gap, is_blank = without_gaps(design, table, notices)
        frame = pl.DataFrame(self._columns(design, coverage, self._times(table)))
        if self.weight and not self.classes and self.weight not in table.frame.columns:
            after = f" have no {self.weight!r}, and get the intervals of a weight of "
            notices.append(Notice(("weight",), "", table.n_rows, f"{after}{self.usual_weight:g}."))
        if is_blank.any():
            zero = pl.when(pl.Series(~has_gap)).then(0.0) if self.classes is None else None
            frame = frame.select(pl.when(pl.Series(~is_blank)).then(pl.all()).otherwise(zero))
        if columns := self.all_groupings[0].columns:
            cells = [as_text(table.column(name)).str.strip_chars() for name in columns]
            frame = frame.with_columns(
                task=pl.concat_str([cell.alias("") for cell in cells], separator=":"),
                unseen_task=np.any([codes < 0 for codes in design.groupings], axis=0),
            )
        return frame, notices

    def _times(self, table: Table) -> np.ndarray:
        has_time = self.drift and self.time and fold(self.time) in map(fold, table.frame.columns)
        times = read_times(table, self.time if has_time else None)
        return np.full(table.n_rows, -np.inf) if times is None else times

    def _columns(self, design: Design, coverage: float, times: np.ndarray) -> dict[str, Any]:
        scores = self.predictor.scores(design)
        predictions = self.predictor.predict(design, scores)
        if self.classes is None:
            lower, upper = self.predictor.interval(design, scores, coverage, times)
            return {"prediction": predictions, "lower": lower, "upper": upper}
        best = predictions.argmax(axis=1)
        columns = {
            "prediction": self.typed_labels().gather(best),
            "score": scores[np.arange(len(best)), best if len(self.classes) > 2 else 0],
        }
        named = zip(self.classes, predictions.T, strict=True)
        return columns | {f"probability_{label}": values for label, values in named}

    def typed_labels(self) -> pl.Series:
        """Whole numbers and booleans go back to Python as such."""
        labels = pl.Series(self.classes)
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label) for label in labels):
            return labels.cast(pl.Int64)
        return labels == "true" if self.classes == ["false", "true"] else labels


FittedTable.estimator = _BuiltOnUse()  # type: ignore[assignment]
