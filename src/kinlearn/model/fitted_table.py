"""A fitted model of a raw table."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import polars as pl

from kinlearn._base.deferred import deferrable
from kinlearn._base.notices import Notice, UnseenTaskWarning
from kinlearn.datasets.dataset import Dataset
from kinlearn.datasets.measures import read_offset, read_times, read_weights
from kinlearn.datasets.timetable import Timetable
from kinlearn.mixed.states import SAME_PERIOD
from kinlearn.model.description import Description
from kinlearn.model.distributions import Distributions, distributions_of
from kinlearn.model.predictor import Predictor
from kinlearn.model.row_model import RowModel
from kinlearn.model.spellings import Spellings, kept_spellings
from kinlearn.tables.column_type import Kinds
from kinlearn.tables.groupings import TableGrouping, read_groups
from kinlearn.tables.ranges import Ranges, departures, ranges_of
from kinlearn.tables.schema import Schema
from kinlearn.tables.table import Table, fold, listing
from kinlearn.tables.tallies import NumberTally
from kinlearn.tables.text import Levels, as_text
from kinlearn.tables.times import time_columns
from kinlearn.terms.design import Design
from kinlearn.terms.encoding import Encoding
from kinlearn.terms.formula_variables import FormulaVariable
from kinlearn.terms.remarks import surprises
from kinlearn.terms.reported import ReportedTerms
from kinlearn.tracking.memory import Memory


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


def _reference_values(dataset: Dataset) -> dict[str, list[float]]:
    """Each number's mean, or both its values if it has only two."""
    columns = [*dataset.features, *(c for each in dataset.roles.offsets for c in each.columns)]
    return {
        each.column: [each.mean] if each.has_middle else sorted({each.low, each.high})
        for each in dataset.profile.tallies_for(columns)
        if isinstance(each, NumberTally)
    }


@deferrable("distributions")
@dataclass(repr=False, eq=False)
class FittedTable(RowModel):
    """The fields of a `TableModel`, and its predictions for a typed table.

    The first of the `groupings` has the tasks. In a model with no task, it has no columns.
    """

    response: FormulaVariable
    classes: list[str] | None
    keep_case: bool
    schema: Schema
    encoding: Encoding
    groupings: list[TableGrouping]
    predictor: Predictor
    description: Description
    n_rows: int
    notes: list[str] = field(default_factory=list)
    offsets: list[FormulaVariable] = field(default_factory=list)
    weight: str | None = None
    ranges: Ranges = field(default_factory=dict)
    usual_weight: float = 1.0  # used for a new row that has no weight
    time: str | None = None  # the column that orders the rows, or "none" after --time none
    spellings: Spellings = field(default_factory=dict)
    distributions: Distributions = field(default_factory=dict)
    threshold: float | None = None  # the probability from which the event is predicted
    memory: Memory = field(default_factory=Memory)
    # Of a formula's numbers: where `means` holds each.
    reference_values: dict[str, list[float]] = field(default_factory=dict)
    held_estimator: Any = None  # or, in a model from a file, the call that builds it
    timetable: Timetable | None = None  # if the time is one column, with a steady frequency

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        encoding: Encoding,
        predictor: Predictor,
        description: Description,
        estimator: Any = None,
    ) -> Self:
        roles, profile, usual_weight = dataset.roles, dataset.profile, 1.0
        weights = read_weights(profile.sample, roles.weight, roles.response)
        if (roles.weight or roles.response.trials) and weights.any():
            usual_weight = float(np.quantile(weights[weights > 0], 0.5, method="lower"))
        return cls(
            dataset.response, dataset.classes, roles.keep_case, profile.schema, encoding,
            dataset.groupings, predictor, description, profile.n_rows,
            offsets=list(roles.offsets),
            weight=roles.weight,
            ranges=ranges_of(dataset.tallies, encoding.ranged_kinds),
            usual_weight=usual_weight,
            spellings=kept_spellings(profile.tallies, encoding, dataset.groupings, roles.keep_case),
            distributions=distributions_of(profile, encoding, dataset.groupings),
            reference_values=_reference_values(dataset) if roles.formula else {},
            held_estimator=estimator,
        )  # fmt: skip

    @cached_property
    def estimator(self) -> Any:
        """The scikit-learn estimator, built on first use, since that loads scikit-learn and Numba."""
        held = self.held_estimator
        return held() if isinstance(held, partial) else held

    @property
    def target(self) -> str:
        """The column, or a function of it, such as "log(price)"."""
        return str(self.response)

    @property
    def event(self) -> str | None:
        """With two labels, the one that scores and coefficients are for; otherwise None."""
        return self.classes[1] if self.classes and len(self.classes) == 2 else None

    @property
    def task(self) -> str | None:
        return self.groupings[0].name or None

    @property
    def tasks(self) -> list[str]:
        return self.groupings[0].names

    @property
    def task_rows(self) -> np.ndarray:
        return self.groupings[0].rows

    @property
    def named_groupings(self) -> list[TableGrouping]:
        """The groupings that have columns, of which there may be none."""
        return self.groupings[self.first_named :]

    @property
    def first_named(self) -> int:
        """The position of the first of the `named_groupings`."""
        return int(self.task is None)

    @property
    def given_groupings(self) -> list[TableGrouping]:
        """The groupings that are not automatic."""
        return [each for each in self.groupings if not each.is_automatic]

    @cached_property
    def terms(self) -> ReportedTerms:
        """The reported terms. An imported curve has no band to draw, so its ramps are listed."""
        return ReportedTerms(self.encoding, with_curves=self.description.is_imported)

    def overview(self) -> dict[str, Any]:
        """What `fit` and `show` say of any model."""
        summary = self.description.summary(self.predictor.family, self.encoding.formula)
        return {
            "estimator": self.description.name,
            "settings": summary.pop("settings"),
            "target": self.target,
            "classes": self.classes,
            "event": self.event,
            "threshold": self.threshold,
            "task": self.task,
            "n_tasks": len(self.tasks),
            "n_rows": self.n_rows,
            "n_features": len(self.encoding.features),
            "groupings": {each.name: len(each.keys) for each in self.named_groupings},
            "directions": {name: each.word for name, each in self.encoding.directions.items()},
            "notes": self.notes,
        } | summary

    def kinds(self, table: Table | None = None) -> Kinds:
        """The columns to read.

        The weight and the time are optional: they only set an interval's width.
        """
        kinds: Kinds = {name: "id" for each in self.groupings for name in each.columns}
        kinds |= {name: "number" for offset in self.offsets for name in offset.columns}
        kinds |= self.encoding.kinds
        if table is None or not (optional := self.optional_kinds):
            return kinds
        present = set(map(fold, table.frame.columns)) - set(map(fold, kinds))
        return kinds | {name: kind for name, kind in optional.items() if fold(name) in present}

    @property
    def weight_columns(self) -> list[str]:
        """The weight's column, or those that give a share's trials."""
        trials = self.response.trials
        return trials.columns if trials else list(filter(None, [self.weight]))

    @property
    def optional_kinds(self) -> Kinds:
        kinds: Kinds = dict.fromkeys(self.weight_columns, "number")
        kinds |= dict.fromkeys(getattr(self.encoding.residual, "ids", ()), "id")  # for its checks
        if self.predictor.drift and self.time:
            trained = self.schema.kinds
            names = set(map(fold, time_columns(self.time, list(trained))))
            kinds |= {name: kind for name, kind in trained.items() if fold(name) in names}
        return kinds

    def design(self, table: Table, uses_history: bool = False) -> tuple[Design, list[Notice]]:
        """A typed table's design, with notices of what training did not have.

        A caller that `uses_history` gives the rows of training's periods their own states.
        """
        encoding, codes = self.encoding, []
        variables = encoding.read(table, self.keep_case)
        features, notices = encoding.encode(variables, table.n_rows), surprises(encoding, variables)
        notices += departures(self.ranges, variables, encoding.has_trends)
        for grouping in self.groupings:
            codes.append(
                grouping.codes(found := read_groups(table, grouping.columns, self.keep_case))
            )
            notices += self._unseen(grouping, found, codes[-1] < 0)
        weights = np.full(table.n_rows, self.usual_weight)
        if self.weight_columns and set(self.weight_columns) <= set(table.frame.columns):
            given = read_weights(table, self.weight, self.response)
            weights = np.where(given > 0, given, weights)
        design = Design(
            features,
            np.full(table.n_rows, np.nan),
            weights,
            tuple(codes),
            read_offset(table, self.offsets),
        )
        history = self.description.fits[0].history if uses_history else None
        carried = design.take(~history.has(design)) if history else design
        return design, notices + self._out_of_time(carried)

    def _out_of_time(self, design: Design) -> list[Notice]:
        """The notices of rows whose times the states do not reach."""
        if panel := self.predictor.panel:
            assert self.timetable is not None
            return panel.notices(design, self.timetable.column, self.timetable.is_date)
        live = [each.at(design) for _, each in self.predictor.states if each.variance]
        count = int(np.any([now < last - SAME_PERIOD for _, now, last in live], axis=0).sum())
        after = (
            " are earlier than their level's last state. A model keeps no other, so they get only "
            "what that one says of their time."
        )
        return [Notice(("earlier",), "", count, after)] if count else []

    def _unseen(self, grouping: TableGrouping, found: Levels, is_new: np.ndarray) -> list[Notice]:
        if grouping.is_automatic or not is_new.any():  # training may have had it, but rarely
            return []
        examples = listing([found.names[code] for code in np.unique(found.codes[is_new])[:5]])
        what = "belong to tasks that training did not have, and get the shared model"
        if self.predictor.panel and grouping is self.groupings[0]:
            what = "belong to series that training did not have, and get the mean of their siblings"
        elif len(self.given_groupings) > 1:
            what = f"have a level of {grouping.name} that training did not, and get no effect of it"
        after = f" {what}, such as {examples}."
        return [Notice(("unseen", grouping.name), "", int(is_new.sum()), after, UnseenTaskWarning)]

    def outputs(self, table: Table, coverage: float | None) -> tuple[pl.DataFrame, list[Notice]]:
        """With no `coverage` there are no intervals, which may cost more than all the rest."""
        design, notices = self.design(table)
        design, has_gap, is_blank = without_gaps(design, table, notices)
        frame = pl.DataFrame(self._columns(design, coverage, self.times(table)))
        absent = [name for name in self.weight_columns if name not in table.frame.columns]
        if absent and not self.classes:
            after = f" have no {absent[0]!r}, and get the intervals of a weight of "
            notices.append(Notice(("weight",), "", table.n_rows, f"{after}{self.usual_weight:g}."))
        if is_blank.any():
            zero = pl.when(pl.Series(~has_gap)).then(0.0) if self.classes is None else None
            frame = frame.select(pl.when(pl.Series(~is_blank)).then(pl.all()).otherwise(zero))
        if columns := self.groupings[0].columns:
            cells = [as_text(table.column(name)).str.strip_chars() for name in columns]
            given = design.groupings[: len(self.given_groupings)]
            frame = frame.with_columns(
                task=pl.concat_str([cell.alias("") for cell in cells], separator=":"),
                unseen_task=np.any([codes < 0 for codes in given], axis=0),
            )
        return frame, notices

    def times(self, table: Table) -> np.ndarray:
        """The times of a typed table's rows, where their intervals depend on them."""
        has_time = (
            self.predictor.drift and self.time and fold(self.time) in map(fold, table.frame.columns)
        )
        times = read_times(table, self.time if has_time else None)
        return np.full(table.n_rows, -np.inf) if times is None else times

    def _columns(self, design: Design, coverage: float | None, times: np.ndarray) -> dict[str, Any]:
        scores = self.predictor.scores(design)
        predictions = self.predictor.predict(design, scores)
        if self.classes is None:
            if coverage is None:
                return {"prediction": predictions}
            lower, upper = self.predictor.interval(design, scores, coverage, times)
            return {"prediction": predictions, "lower": lower, "upper": upper}
        best = predictions.argmax(axis=1)
        if self.threshold is not None:
            best = (predictions[:, 1] >= self.threshold).astype(np.intp)
        scores = design.add_offset(self.predictor.marginal_scores(design, scores))
        columns = {
            "prediction": self.typed_labels().gather(best),
            "score": scores[np.arange(len(best)), best if scores.shape[1] > 1 else 0],
        }
        named = zip(self.classes, predictions.T, strict=True)
        return columns | {f"probability_{label}": values for label, values in named}

    def typed_labels(self) -> pl.Series:
        """The labels, as integers or Booleans if they are all spelled as such."""
        labels = pl.Series(self.classes)
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label) for label in labels):
            return labels.cast(pl.Int64)
        return labels == "true" if sorted(self.classes or ()) == ["false", "true"] else labels
