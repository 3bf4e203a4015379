"""Each row's score as a sum over the user's columns and groupings."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import polars as pl

from kinlearn._base.notices import Notice
from kinlearn.datasets.measures import transformed
from kinlearn.families.table import count_equations
from kinlearn.model.fitted_table import FittedTable, without_gaps
from kinlearn.model.parts import Credit
from kinlearn.model.row_model import RowModel
from kinlearn.tables.column_type import Kinds
from kinlearn.tables.table import Table
from kinlearn.terms.design import Design
from kinlearn.terms.encoding import Encoding

BASELINE, SCORE, LABEL = "baseline", "score", "label"
_ROUNDING = 1e-12


def _credit(encoding: Encoding, columns: list[str], groupings: range) -> Credit:
    """How each feature's effect is divided among the columns. Those of an interaction share equally."""
    shares = np.zeros((encoding.width, 1 + len(columns) + len(groupings)))
    places = {name: place for place, name in enumerate(columns, 1)}
    for row, sources in zip(shares, encoding.sources, strict=False):
        row[[places[name] for name in sources]] = 1 / len(sources)
    return Credit(shares, groupings)


class Explainer(RowModel):
    """Wraps a model as a `RowModel`, so that `explain` reads a table just as `predict` does."""

    def __init__(self, model: FittedTable, n_reasons: int = 0) -> None:
        self.reasons = [f"reason_{k + 1}" for k in range(n_reasons)]
        self.explained, self.schema, self.task = model, model.schema, model.task

    def kinds(self, table: Table | None = None) -> Kinds:
        return self.explained.kinds()

    def outputs(self, table: Table, coverage: float) -> tuple[pl.DataFrame, list[Notice]]:
        model, (given, notices) = self.explained, self.explained.design(table)
        design, has_gap, _ = without_gaps(given, table, notices)
        predictor, scores = model.predictor, model.predictor.scores(design)
        offsets = (name for each in model.offsets for name in each.columns)
        names = list(dict.fromkeys([*model.encoding.kinds, *offsets]))
        groupings = [each.name for each in model.named_groupings]
        credit = _credit(model.encoding, names, range(model.first_named, len(model.groupings)))
        values = np.sum([part.explained(design, credit) for part in predictor.parts], axis=0)
        label = np.ones(table.n_rows, int)  # of two, the score is always the event's
        if len(model.classes or ()) > 2:
            label = predictor.predict(design, scores).argmax(axis=1)
        best = label * (scores.shape[1] > 1)
        values = values[np.arange(len(best)), best]
        shifts = predictor.marginal_shifts(design, scores, best)
        values[:, credit.first_grouping :] += shifts[:, model.first_named : -1]
        values[:, 0] += shifts[:, -1]
        pushes = (
            values[:, 1:] - self._average_parts(design, credit)[best, 1:] if self.reasons else None
        )
        for offset in model.offsets:
            places = [1 + names.index(name) for name in offset.columns]
            values[:, places] += transformed(table, offset, True)[:, None] / len(places)
        counts: dict[str, int] = defaultdict(
            int,
            {BASELINE: 1, SCORE: 1, LABEL: bool(model.classes)} | dict.fromkeys(self.reasons, 1),
        )
        columns = {BASELINE: values[:, 0]}
        for place, name in enumerate([*names, *groupings], 1):
            kind = "column" if place < credit.first_grouping else "group"
            columns[f"{name} ({kind})" if counts[name] else name] = values[:, place]
            counts[name] += 1
        frame = pl.DataFrame(columns | {SCORE: values.sum(axis=1)})
        if model.classes:
            frame = frame.with_columns(model.typed_labels().gather(label).alias(LABEL))
        if pushes is not None:
            frame = frame.with_columns(**self._strongest(pushes, [*names, *groupings]))
        return (
            frame.select(pl.when(pl.Series(~has_gap)).then(pl.all())) if has_gap.any() else frame
        ), notices

    def _average_parts(self, design: Design, credit: Credit) -> np.ndarray:
        """The average training row's parts, as (equations, credited). A centred model's are zero."""
        model = self.explained
        if (means := model.encoding.means) is None:
            return np.zeros((count_equations(len(model.classes or ())), credit.shares.shape[1]))
        unseen = tuple(np.array([-1]) for _ in design.groupings)
        average, zeros = Design(means[None], np.zeros(1), np.ones(1), unseen), model.predictor.zeros
        found = model.predictor.linear.explained(average, credit)[0]
        if zeros:
            found += replace(zeros, variances=[0.0] * len(unseen)).explained(average, credit)[0]
        return found

    def _strongest(self, pushes: np.ndarray, names: list[str]) -> dict[str, pl.Series]:
        """The names of the columns that raise each row's score most. Any other is no reason."""
        owners = list(dict.fromkeys(names))  # a column may be a grouping too
        pushes = pushes @ (np.array(names)[:, None] == np.array(owners))
        pushes = np.pad(pushes, [(0, 0), (0, len(self.reasons))])
        order = np.argsort(-pushes, axis=1, kind="stable")[:, : len(self.reasons)]
        order[np.take_along_axis(pushes, order, axis=1) <= _ROUNDING] = len(owners)
        texts = pl.Series([*owners, None], dtype=pl.String)
        return {name: texts.gather(order[:, k]) for k, name in enumerate(self.reasons)}
