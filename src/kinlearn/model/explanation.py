"""Each row's score as a sum over the user's columns and groupings."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import polars as pl

from kinlearn._base.notices import Notice
from kinlearn.datasets.measures import transformed
from kinlearn.model.fitted_table import FittedTable, without_gaps
from kinlearn.model.mixed import MixedModel
from kinlearn.model.row_model import RowModel
from kinlearn.tables.column_type import Kinds
from kinlearn.tables.table import Table
from kinlearn.terms.design import Design

BASELINE, SCORE, LABEL = "baseline", "score", "label"
_ORDERS = 2  # of the columns, for a kernel model; each is also taken backwards


class _Parts:
    """`values` is (rows, planes, parts): the baseline, each column, and then each grouping."""

    def __init__(self, model: FittedTable, design: Design, n_planes: int) -> None:
        self.model, self.design = model, design
        self.columns = list(
            dict.fromkeys([*model.recipe.kinds(), *(o.column for o in model.offsets)])
        )
        self.groupings = [each.name for each in model.all_groupings if each.columns]
        self.first_group = 1 + len(self.columns)
        self.values = np.zeros((design.shape[0], n_planes, self.first_group + len(self.groupings)))
        # The columns of an interaction share it equally.
        self.shares = np.zeros((model.recipe.width, self.values.shape[2]))
        for row, sources in zip(self.shares, model.recipe.sources(), strict=False):
            row[[1 + self.columns.index(name) for name in sources]] = 1 / len(sources)

    def add_linear(self) -> None:
        coefficients, lines = (
            self.model.predictor.coefficients,
            self.model.predictor.lines(self.design),
        )
        coefficients = coefficients if self.groupings else coefficients.pooled()
        for plane, shared in enumerate(coefficients.shared):
            self.values[:, plane] += lines.features @ (shared[:-1, None] * self.shares)
            self.values[:, plane, 0] += shared[-1]
        for g in range(len(self.groupings)):
            self.values[..., self.first_group + g] += coefficients.group_scores(lines, g)

    def add_curves(self, mixed: MixedModel) -> None:
        if not (curves := mixed.curves):
            return
        all_ramps = curves.ramps(self.design.features)
        for curve, span, ramps in zip(curves.curves, curves.spans, all_ramps, strict=True):
            scores = ramps @ mixed.ramp_coef[:, np.subtract(span, mixed.width)].T
            self.values[..., self.shares[curve.column].argmax()] += scores

    def add_trees(self, mixed: MixedModel) -> None:
        if not mixed.trees:
            return
        columns, n_planes = mixed.trees.columns, self.values.shape[1]
        features = [*columns.plain, *(start for start, _ in columns.blocks)]
        groups = np.eye(self.values.shape[2])[[self.first_group + g for g in columns.groupings]]
        to_parts, X = (
            np.vstack([self.shares[features], groups]),
            columns.of(mixed.for_trees(self.design)),
        )
        for forest in mixed.trees.forests:
            means, credits = forest.credits(len(to_parts))
            table = credits.reshape(-1, len(to_parts)) @ to_parts
            self.values[..., 0] += np.bincount(forest.planes, means, n_planes)
            for rows, trees, leaves in forest.reached(X, columns.sizes):
                self.values[rows] += np.eye(n_planes)[forest.planes[trees]].T @ table[leaves]

    def add_by_turns(self) -> None:
        """For a kernel: Shapley values from a few fixed orders, starting at the average row."""
        design, score = self.design, self.model.predictor.scores
        unseen = (design.tasks * 0 - bool(self.groupings),)
        rng, places = np.random.default_rng(0), 1 + np.arange(len(self.columns))
        orders = [
            order[::step]
            for order in (rng.permutation(places) for _ in range(_ORDERS))
            for step in (1, -1)
        ]
        self.values[..., 0] = base = score(
            replace(design, features=0 * design.features, groupings=unseen)
        )
        for order in orders:
            before, is_known = base, np.zeros(len(self.shares))
            for place in order:
                is_known += self.shares[:, place]
                after = score(
                    replace(design, features=design.features * is_known, groupings=unseen)
                )
                self.values[..., place] += (after - before) / len(orders)
                before = after
        if self.groupings:
            self.values[..., -1] = score(design) - before


class Explainer(RowModel):
    """Stands in for a model, so that `explain` reads a table just as `predict` does."""

    def __init__(self, model: FittedTable) -> None:
        self.explained, self.schema, self.task = model, model.schema, model.task

    def kinds(self, table: Table | None = None) -> Kinds:
        return self.explained.kinds()

    def outputs(self, table: Table, coverage: float) -> tuple[pl.DataFrame, list[Notice]]:
        model, (given, notices) = self.explained, self.explained.design(table)
        design, has_gap, _ = without_gaps(given, table, notices)
        predictor, scores = model.predictor, model.predictor.scores(design)
        is_paired = predictor.is_linear and predictor.planes.paired
        parts = _Parts(model, design, scores.shape[1] * (1 + is_paired))
        (parts.add_by_turns if predictor.is_kernel else parts.add_linear)()
        if model.mixed:
            parts.add_curves(model.mixed)
            parts.add_trees(model.mixed)
        values, best = parts.values, np.zeros(table.n_rows, int)
        if is_paired:  # given its sign, each plane's distance is a sum too
            values = values * np.sign(values.sum(axis=2, keepdims=True))
            values = values[:, ::2] - values[:, 1::2]
        if scores.shape[1] > 1:
            best = predictor.predict(design, scores).argmax(axis=1)
        values = values[np.arange(len(best)), best]
        for offset in model.offsets:
            values[:, 1 + parts.columns.index(offset.column)] += transformed(table, offset, True)
        counts: dict[str, int] = defaultdict(
            int, {BASELINE: 1, SCORE: 1, LABEL: scores.shape[1] > 1}
        )
        columns = {BASELINE: values[:, 0]}
        for place, name in enumerate([*parts.columns, *parts.groupings], 1):
            kind = "column" if place < parts.first_group else "group"
            columns[f"{name} ({kind})" if counts[name] else name] = values[:, place]
            counts[name] += 1
        frame = pl.DataFrame(columns | {SCORE: values.sum(axis=1)})
        if scores.shape[1] > 1:
            frame = frame.with_columns(model.typed_labels().gather(best).alias(LABEL))
        return (
            frame.select(pl.when(pl.Series(~has_gap)).then(pl.all())) if has_gap.any() else frame
        ), notices
