"""The one pass in which `evaluate` sets a saved model's predictions beside a table's rows."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kinlearn._base.notices import Notice, merge_notices
from kinlearn.datasets.measures import read_offset, read_weights, target_fault, transformed
from kinlearn.datasets.targets import target_values
from kinlearn.evaluation.cells import RowValues, cells_of, summed
from kinlearn.evaluation.cuts import Calendar, ColumnReader, Cut, group_clusters, numbered
from kinlearn.evaluation.lift import RankBins
from kinlearn.evaluation.null_loss import NullLoss
from kinlearn.evaluation.shocks import Scale
from kinlearn.model.fitted_table import FittedTable
from kinlearn.tables.bands import band_codes
from kinlearn.tables.column_type import Kind
from kinlearn.tables.groupings import Columns
from kinlearn.tables.matching import positions
from kinlearn.tables.schema import gaps_in
from kinlearn.tables.table import Table, fold
from kinlearn.tables.text import Levels, level_key
from kinlearn.tables.times import time_columns

# Outcomes from 0 on are the target, or each of several labels. Cuts from 0 on are by a column.
COVERED, LOSS = -1, -2
OVERALL, IN_TIME, BY_PREDICTION, BY_DISAGREEMENT = -1, -2, -3, -4
MOST_LEVELS = 100_000
_MOST_CELLS = 500_000  # that wait to be added up
_GROUPS = 10  # of a lift chart
_MOST_MISPLACED = 0.025  # of the exposure, by a preview that is like the whole table
_LEAST_MEAN = 1e-3  # of the usual prediction; a mean of 0 would be infinitely wrong


class Predicted(NamedTuple):
    """`means` is (rows,), or (rows, labels) in the judged model's order, and NaN where there is none."""

    means: np.ndarray
    frame: pl.DataFrame

    def take(self, rows: np.ndarray) -> "Predicted":
        return self if rows.all() else Predicted(self.means[rows], self.frame.filter(rows))


class Observed(NamedTuple):
    """The rows that are scored. `exposure` is the weight, times any exposure in the offset."""

    y: np.ndarray
    weights: np.ndarray
    exposure: np.ndarray
    offset: np.ndarray
    predicted: list[Predicted]


class BatchSums(NamedTuple):
    """The `sums`, and `cells` that repeat, add up over batches. `lowest` is the least target."""

    sums: dict[Any, Any]
    cells: pl.DataFrame | None
    lowest: float
    notices: list[Notice]
    notes: tuple[str, ...]

    def merge(self, other: "BatchSums") -> "BatchSums":
        sums = self.sums | {k: self.sums.get(k, 0) + each for k, each in other.sums.items()}
        frames = [each for each in (self.cells, other.cells) if each is not None]
        cells = pl.concat(frames) if frames else None
        if cells is not None and len(cells) > _MOST_CELLS:
            cells = summed(cells)
            levels = cells.filter(pl.col("cut") >= 0).group_by("cut").agg(pl.n_unique("key"))
            check_levels(max(levels["key"], default=0))
        notices = merge_notices(self.notices, other.notices)
        notes = tuple(dict.fromkeys(self.notes + other.notes))
        return BatchSums(sums, cells, min(self.lowest, other.lowest), notices, notes)


def check_levels(count: int) -> None:
    if count > MOST_LEVELS:
        raise ValueError(f"A column in --by has over {MOST_LEVELS:,} levels, which is the limit.")


def class_places(model: FittedTable, other: FittedTable) -> np.ndarray:
    """Where each of the model's labels is among the other's, or -1."""
    keys = ([level_key(label, False) for label in each.classes or ()] for each in (other, model))
    return (
        positions(*keys) if model.classes != other.classes else np.arange(len(model.classes or ()))
    )


@dataclass(frozen=True)
class Monitor:
    """The first of the `models` is judged, and any second is set against it.

    `groups` has the columns of each grouping whose rows may share a shock. The fields after it are
    chosen on a preview, so that every batch is divided alike.
    """

    models: list[FittedTable]
    has_target: bool
    coverage: float
    cuts: list[Cut]
    calendar: Calendar | None
    groups: list[Columns]
    edges: Any = None  # by outcome and cut
    bins: Any = None  # by outcome and model
    shares: Any = None  # of the exposure up to each bin, by outcome and model
    null: NullLoss | None = None
    least_mean: float = 0.0

    @property
    def model(self) -> FittedTable:
        return self.models[0]

    @property
    def scale(self) -> Scale:
        link = self.model.predictor.family.link
        if self.model.classes or link.is_probability:
            return "probability"
        return "multiplicative" if link.is_multiplicative else "additive"

    @property
    def labels(self) -> list[int]:
        """The position of each outcome's label. Of two, only the event is one."""
        count = len(self.model.classes or ())
        return list(range(count)) if count > 2 else [1]

    def previewed(self, *tables: Table) -> "Monitor":
        """The monitor with its bins chosen. `tables` has the preview, as each model reads it."""
        if not self.has_target:
            return self
        predicted = self._predicted(tables, None)[0]
        rows = self._are_predicted(predicted) & self._are_weighted(tables[0])
        seen = self._observed(tables[0].keep(rows), [each.take(rows) for each in predicted], False)
        edges, bins, shares = {}, {}, {}
        for outcome in range(len(self.labels)):
            for k in range(len(self.models)):
                expected = self._expected(seen, outcome, k)
                own = bins[outcome, k] = RankBins.of(expected / seen.exposure, self.scale)
                shares[outcome, k] = _shares(own.sums(seen.exposure, expected, expected))
            for cut, values in self._sorting_values(seen, outcome).items():
                edges[outcome, cut] = _quantiles(values, seen.exposure)
        found = replace(self, edges=edges, bins=bins, shares=shares)
        if self.model.classes:
            return found
        means, family = seen.predicted[0].means, self.model.predictor.family
        if not rows.any():
            middle = family.mean(np.zeros((1, 1)))
            return replace(found, null=NullLoss.of(family, middle, np.ones(1), np.zeros(1)))
        y = np.where(np.isnan(seen.y), means, 0.99 * seen.y + 0.01 * means)
        null = NullLoss.of(family, y, seen.weights, seen.offset)
        return replace(found, null=null, least_mean=_LEAST_MEAN * float(means.mean()))

    def was_misled(self, found: BatchSums) -> bool:
        """Whether the preview's predictions were unlike the table's, as a sorted file's may be."""
        return found.cells is not None and any(
            np.abs(_shares(found.sums["ranks", k, outcome]) - shares).max() > _MOST_MISPLACED
            for (outcome, k), shares in self.shares.items()
        )

    def summed(self, *tables: Table) -> BatchSums | None:
        if not (table := tables[0]).n_rows:
            return None
        predicted, notices = self._predicted(tables, self.coverage if self.has_target else None)
        rows, reader = self._are_predicted(predicted), ColumnReader(table, self.model.keep_case)
        sums: dict[Any, Any] = {"read": table.n_rows, "predicted": int(rows.sum())}
        sums |= self._bin_counts(reader, rows)
        if self.has_target:
            kind: Kind = "category" if self.model.classes else "number"
            gaps = [gaps_in(table.column(name), kind) for name in self.model.response.columns]
            has_target = ~np.any(gaps, axis=0)
            sums["no target"] = int((rows & ~has_target).sum())
            self._check_exposures(table, rows & has_target)
            rows &= has_target & self._are_weighted(table)
        if not (self.has_target and rows.any()):
            return BatchSums(sums, None, np.inf, notices, table.notes)
        if not rows.all():
            reader = ColumnReader(table := table.keep(rows), self.model.keep_case)
        seen = self._observed(table, [each.take(rows) for each in predicted], True)
        losses = [self._losses(seen, each) for each in seen.predicted]
        sums |= self._score_sums(seen, losses)
        cells = self._cells(seen, losses, reader)
        return BatchSums(sums, cells, float(seen.y.min()), notices, table.notes)

    def _predicted(
        self, tables: tuple[Table, ...], coverage: float | None
    ) -> tuple[list[Predicted], list[Notice]]:
        """Only the judged model's intervals are ever used."""
        found, notices = list[Predicted](), list[Notice]()
        for model, table in zip(self.models, tables, strict=True):
            frame, own = model.outputs(table, None if found else coverage)
            if model.classes:
                labels = (model.classes[k] for k in class_places(self.model, model))
                means = np.column_stack([frame[f"probability_{each}"] for each in labels])
            else:
                means = frame["prediction"].to_numpy()
            found.append(Predicted(means, frame))
            notices += [each for each in own if each.topic not in (n.topic for n in notices)]
        return found, notices

    def _are_predicted(self, predicted: list[Predicted]) -> np.ndarray:
        return np.all([each.frame["prediction"].is_not_null() for each in predicted], axis=0)

    def _are_weighted(self, table: Table) -> np.ndarray:
        """Whether each row has some weight and some exposure."""
        offset = read_offset(table, self.model.offsets)
        return (read_weights(table, self.model.weight, self.model.response) > 0) & (
            True if offset is None else np.isfinite(offset)
        )

    def _check_exposures(self, table: Table, rows: np.ndarray) -> None:
        if (offset := read_offset(table, self.model.offsets)) is not None:
            name = self.model.response.column
            if (is_odd := rows & np.isinf(offset) & (table.column(name).to_numpy() != 0)).any():
                raise table.fault(name, is_odd, "but its exposure is 0")

    def _observed(self, table: Table, predicted: list[Predicted], is_whole: bool) -> Observed:
        """The rows' targets and weights. Unless it `is_whole`, the target may have gaps or be unread."""
        model, family, y = self.model, self.model.predictor.family, np.zeros(table.n_rows)
        if not model.classes:
            y = transformed(table, model.response)
            if not (allowed := family.allows(y) | np.isnan(y)).all():
                problem = f"but the {family.public_name} family needs {family.support}"
                raise target_fault(table, model.response, ~allowed, problem)
        elif is_whole:
            y = target_values(table, model.response.column, model.classes, model.keep_case)
        weights = read_weights(table, model.weight, model.response)
        offset = read_offset(table, model.offsets)
        offset = np.zeros(table.n_rows) if offset is None else offset
        exposure = weights * np.exp(offset) if self.scale == "multiplicative" else weights
        return Observed(y, weights, exposure, offset, predicted)

    def _bin_counts(self, reader: ColumnReader, rows: np.ndarray) -> dict[Any, np.ndarray]:
        """Each column's counts in training's bins. The time always moves on, so it is left out."""
        model, counts = self.model, {}
        times = (each for each in (self.calendar and self.calendar.name, model.time) if each)
        moving = {fold(n) for time in times for n in time_columns(time, list(model.distributions))}
        groupings = {each.name: each.columns for each in model.named_groupings}
        for name, own in model.distributions.items():
            if fold(name) in moving:
                continue
            if own.keys is None:
                codes = reader.bands(name, own.edges or ())
            else:
                codes = own.codes(reader.levels(groupings.get(name, (name,)), name in groupings))
            counts["drift", name] = own.count(codes if rows.all() else codes[rows])
        return counts

    def _means(self, seen: Observed, outcome: int, k: int) -> np.ndarray:
        means = seen.predicted[k].means
        return means[:, self.labels[outcome]] if self.model.classes else means

    def _expected(self, seen: Observed, outcome: int, k: int) -> np.ndarray:
        return seen.weights * self._means(seen, outcome, k)

    def _actual(self, seen: Observed, outcome: int) -> np.ndarray:
        return seen.weights * (seen.y == self.labels[outcome] if self.model.classes else seen.y)

    def _sorting_values(self, seen: Observed, outcome: int) -> dict[int, np.ndarray]:
        """What orders the rows in the lift chart, and in the double lift chart."""
        own, *other = (self._expected(seen, outcome, k) for k in range(len(self.models)))
        found = {BY_PREDICTION: own / seen.exposure}
        if other and self.scale == "additive":
            found[BY_DISAGREEMENT] = (own - other[0]) / seen.exposure
        elif other:  # this orders the rows as their ratio does, and is bounded
            found[BY_DISAGREEMENT] = own / np.maximum(own + other[0].clip(0), 1e-300)
        return found

    def _losses(self, seen: Observed, predicted: Predicted) -> np.ndarray:
        family, means = self.model.predictor.family, predicted.means
        if self.scale == "multiplicative":
            means = np.where(means > 0, means, self.least_mean or 1e-300)
        return seen.weights * family.error(seen.y, means)

    def _score_sums(self, seen: Observed, losses: list[np.ndarray]) -> dict[Any, Any]:
        y, weights = seen.y, seen.weights
        sums: dict[Any, Any] = {"scored": len(y), "weight": weights.sum()}
        for k, (model, predicted) in enumerate(zip(self.models, seen.predicted, strict=True)):
            sums["loss", k] = losses[k].sum()
            for outcome in range(len(self.labels)):
                values = self._actual(seen, outcome), self._expected(seen, outcome, k)
                sums["ranks", k, outcome] = self.bins[outcome, k].sums(seen.exposure, *values)
            if model.classes:
                labels = model.typed_labels().gather(class_places(self.model, model))
                count, said = len(labels), predicted.frame["prediction"]
                codes = said.replace_strict(labels, list(range(count))).to_numpy()
                sums["confusion", k] = np.bincount(y * count + codes, weights, count**2)
            else:
                sums["squares", k] = weights @ (y - predicted.means) ** 2
        if self.null is not None:
            sums["null"] = self.null.sums(y, weights, seen.offset)
        return sums

    def _clusterings(self, reader: ColumnReader) -> tuple[list[np.ndarray], Levels | None]:
        """Each clustering's codes, with any by time first; and each row's period."""
        known = {each.columns: each for each in self.model.groupings}
        found = [group_clusters(reader.levels(own, True), known.get(own)) for own in self.groups]
        if self.calendar is None:
            return found or [np.zeros(reader.table.n_rows, np.int32)], None
        periods, blocks = self.calendar.read(reader.table)
        return [blocks, *found], periods

    def _cells(
        self, seen: Observed, losses: list[np.ndarray], reader: ColumnReader
    ) -> pl.DataFrame:
        clusterings, periods = self._clusterings(reader)
        overall = {OVERALL: numbered(np.zeros(len(seen.y), np.uint8), ["all"])}
        cuts = overall | {k: cut.levels(reader) for k, cut in enumerate(self.cuts)}
        check_levels(max(len(levels.keys) for levels in cuts.values()))
        cuts |= {} if periods is None else {IN_TIME: periods}
        frames, weights = [], seen.weights
        for outcome in range(len(self.labels)):
            for cut, values in self._sorting_values(seen, outcome).items():
                edges = self.edges[outcome, cut]
                cuts[cut] = numbered(band_codes(values, edges), [""] * (len(edges) + 2))
            frames.append(cells_of(outcome, self._row_values(seen, outcome), cuts, clusterings))
        if not self.model.classes:
            lower, upper = (seen.predicted[0].frame[end].to_numpy() for end in ("lower", "upper"))
            slack = 1e-9 * np.abs(seen.y)  # a share of trials may round to just outside its end
            covered = 1.0 * ((lower <= seen.y + slack) & (seen.y - slack <= upper))
            ones = np.ones(len(covered))
            spread = ones * self.coverage * (1 - self.coverage)
            own = RowValues(ones, covered, ones * self.coverage, 0.0, spread, spread)
            frames.append(cells_of(COVERED, own, overall, clusterings))
        if losses[1:]:
            own = RowValues(weights, losses[1], losses[0], 0.0, weights, weights)
            frames.append(cells_of(LOSS, own, overall, clusterings))
        return pl.concat(frames)

    def _row_values(self, seen: Observed, outcome: int) -> RowValues:
        means, slope = self._means(seen, outcome, 0), seen.weights
        expected = seen.weights * means
        variance = slope = expected * (1 - means) if self.scale == "probability" else slope
        if self.scale == "multiplicative":
            family: Any = self.model.predictor.family
            slope, means = expected, np.maximum(means, 1e-150)
            variance = expected * means * family.relative_variance(means)
        against = self._expected(seen, outcome, 1) if self.models[1:] else 0.0
        actual = self._actual(seen, outcome)
        return RowValues(seen.exposure, actual, expected, against, slope, variance)


def _shares(ranks: np.ndarray) -> np.ndarray:
    return np.cumsum(ranks[0]) / (ranks[0].sum() or 1.0)


def _quantiles(values: np.ndarray, weights: np.ndarray) -> list[float]:
    """Edges for groups of equal weight. Each lies between two values, so rounding splits no tie."""
    order = np.argsort(values, kind="stable")
    ordered, shares = values[order], np.cumsum(weights[order]) / (weights.sum() or 1.0)
    gaps = np.flatnonzero(np.diff(ordered) > 1e-10 * np.abs(ordered[1:]))
    if not len(gaps):
        return []
    nearest = np.abs(shares[gaps, None] - np.arange(1, _GROUPS) / _GROUPS).argmin(axis=0)
    places = gaps[np.unique(nearest)]
    return ((ordered[places] + ordered[places + 1]) / 2).tolist()
