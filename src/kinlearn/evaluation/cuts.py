"""The ways in which `evaluate` divides rows: by a column, in time, and into clusters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from kinlearn.datasets.measures import read_times
from kinlearn.model.fitted_table import FittedTable
from kinlearn.tables.bands import band_codes, band_keys, band_names, even_edges
from kinlearn.tables.column_type import Kind
from kinlearn.tables.groupings import Columns, TableGrouping, read_groups
from kinlearn.tables.matching import positions
from kinlearn.tables.schema import Schema, infer_kind
from kinlearn.tables.table import Table, fold
from kinlearn.tables.text import MISSING, MISSING_NAME, Levels, as_text, read_levels
from kinlearn.tables.times import ENOUGH_PERIODS, time_columns
from kinlearn.terms.level_order import display_order

OTHER = "(other)"
_MOST_UNASKED = 1000  # levels of a grouping that is cut though nobody named it
_FEW_VALUES = 30  # of a number that was named, which then each get a level
_BUCKETS, _BLOCKS = 32, 12
_MOST_STEPS, _MOST_SHOWN = 20_000, 36
# The days that rows must span to be shown in each unit.
_CALENDAR = (("Y", 1830), ("M", 183), ("W", 32), ("D", 0))


def numbered(codes: np.ndarray, names: Sequence[str]) -> Levels:
    """Levels whose keys sort in the order of their names."""
    return Levels(codes, [f"{k:06}" for k in range(len(names))], list(names), [])


class ColumnReader:
    """A typed table's numbers and levels, each read once."""

    def __init__(self, table: Table, keep_case: bool) -> None:
        self.table, self.keep_case = table, keep_case
        self._levels: dict[tuple[Columns, bool], Levels] = {}
        self._bands: dict[tuple[str, tuple[float, ...]], np.ndarray] = {}

    def levels(self, columns: Columns, is_id: bool) -> Levels:
        if (key := (columns, is_id)) not in self._levels:
            self._levels[key] = (
                read_groups(self.table, columns, self.keep_case)
                if is_id
                else read_levels(self.table.column(columns[0]), self.keep_case)
            )
        return self._levels[key]

    def bands(self, column: str, edges: Sequence[float]) -> np.ndarray:
        if (key := (column, tuple(edges))) not in self._bands:
            self._bands[key] = band_codes(self.table.column(column).to_numpy(), edges)
        return self._bands[key]


class BandCut(NamedTuple):
    name: str
    edges: Sequence[float]
    names: list[str]

    def levels(self, reader: ColumnReader) -> Levels:
        return numbered(reader.bands(self.name, self.edges), [*self.names, MISSING_NAME])


class LevelCut(NamedTuple):
    """A cut by levels. With `known` keys and names, other values are pooled, as they may be private."""

    name: str
    columns: Columns
    is_id: bool
    known: tuple[list[str], list[str]] | None = None

    def levels(self, reader: ColumnReader) -> Levels:
        if (column := reader.table.column(self.columns[0])).dtype == pl.Datetime:
            return read_levels(column.dt.strftime("%Y-%m"), keep_case=True)
        found = reader.levels(self.columns, self.is_id)
        if self.known is None:
            return found
        keys, names = self.known
        places = positions(keys, found.keys)
        is_gap = np.array([key == MISSING for key in found.keys])
        places = np.where(places < 0, len(keys) + is_gap, places)
        return numbered(places[found.codes], [*names, OTHER, MISSING_NAME])


Cut = BandCut | LevelCut


def usual_cuts(model: FittedTable, preview: Table, time: str | None) -> list[Cut]:
    """A cut by each of the model's columns and groupings, but for dates and the time."""
    cuts: list[Cut] = []
    for each in (each for each in model.named_groupings if len(each.keys) <= _MOST_UNASKED):
        order = display_order(each.names)
        known = [each.keys[k] for k in order], [each.names[k] for k in order]
        cuts.append(LevelCut(each.name, each.columns, True, known))
    for name, kind in model.encoding.kinds.items():
        if kind == "number":
            cuts.append(_band_cut(model, preview, name))
        elif kind == "category":
            own = next(each for each in model.encoding.categories if each.column == name)
            known = own.keys, [own.labels[level] for level in own.levels]
            cuts.append(LevelCut(name, (name,), False, known))
    return list({cut.name: cut for cut in cuts if fold(cut.name) != fold(time or "")}.values())


def kind_to_cut(cells: Table, name: str) -> Kind:
    """Codes that only look like numbers or dates, such as 12a, are levels."""
    kind = infer_kind(cells, name)
    try:
        Schema().reading({name: kind}).read(cells)
    except ValueError:
        return "category"
    return kind


def named_cut(model: FittedTable, preview: Table, name: str, is_id: bool) -> Cut:
    """The cut by a column that the user asked for. A date gives its months."""
    column = preview.column(name)
    if column.dtype == pl.Float64 and (
        column.n_unique() > _FEW_VALUES or name in model.encoding.edges
    ):
        return _band_cut(model, preview, name)
    return LevelCut(name, (name,), is_id)


def _band_cut(model: FittedTable, preview: Table, name: str) -> BandCut:
    """A number's cut. It takes training's bands, so that two evaluations can be set side by side."""
    if bands := model.encoding.edges.get(name):
        (own,) = (each for each in model.encoding.categories if each.key == (name, "band"))
        labels = dict(zip(own.keys, own.labels, strict=True))
        return BandCut(name, bands, list(map(labels.get, band_keys(bands), band_names(bands))))
    values, trained = preview.column(name).to_numpy(), model.distributions.get(name)
    edges = (trained and trained.edges) or even_edges(np.sort(values))
    return BandCut(name, edges, band_names(edges, not np.nan_to_num(values % 1).any()))


def group_clusters(found: Levels, known: TableGrouping | None) -> np.ndarray:
    """Each row's cluster. Groups share a few, which keeps the sums small and the intervals valid."""
    codes = (pl.Series(found.keys, dtype=pl.String).hash(0).to_numpy() % _BUCKETS).astype(np.int32)
    if known is not None:
        places = known.codes(found._replace(codes=np.arange(len(found.keys))))
        codes = np.where(places < 0, codes, places % _BUCKETS).astype(np.int32)
    return codes[found.codes]


@dataclass(frozen=True)
class Calendar:
    """A period is a whole `step` of the time `name`, such as a day.

    Shocks may last for several periods, so a cluster is a block of them, between two `edges`.
    """

    name: str
    is_date: bool
    step: float
    edges: list[float]

    @classmethod
    def of(cls, preview: Table, name: str) -> "Calendar":
        times = _times(preview, name)
        known, is_date = times[np.isfinite(times)], preview.column(name).dtype == pl.Datetime
        step, span = 1.0, float(np.ptp(known)) if len(known) else 0.0
        if span < ENOUGH_PERIODS - 1 and (known % 1).any() and not is_date:
            step = span / _MOST_SHOWN or 1.0
        elif span > _MOST_STEPS and not is_date:
            step = span / 1000
        periods = np.unique(np.floor(known / step))
        blocks = np.array_split(periods, min(_BLOCKS, max(len(periods), 1)))
        return cls(name, is_date, step, [float(block[0]) for block in blocks[1:]])

    def read(self, table: Table) -> tuple[Levels, np.ndarray]:
        """Each row's period, whose key is its number, and its block."""
        periods = np.floor(_times(table, self.name) / self.step)
        distinct = np.sort(pl.Series(periods).unique().to_numpy())
        codes, keys = np.searchsorted(distinct, periods), list(map(str, distinct.tolist()))
        names = keys
        if not self.is_date:  # as the table writes it, such as 2024-3 for a year and a month
            rows = np.empty(len(distinct), np.intp)
            rows[codes[::-1]] = np.arange(len(codes))[::-1]
            columns = time_columns(self.name, table.frame.columns)
            cells = (as_text(table.column(name).gather(rows)).fill_null("") for name in columns)
            own = zip(*(each.str.strip_suffix(".0") for each in cells), strict=True)
            names = list(map("-".join, own))
        blocks = band_codes(distinct, self.edges).astype(np.int32)[codes]
        return Levels(codes, keys, names, []), blocks

    def shown(self, cells: pl.DataFrame) -> tuple[pl.DataFrame, np.ndarray]:
        """The cells of some dozens of spans such as months, and each one's number of periods.

        Rows that have no time are left out.
        """
        own = cells.select("key", "name", period=pl.col("key").cast(pl.Float64)).unique("key")
        own = own.filter(pl.col("period").is_finite()).sort("period")
        if own.is_empty():
            return cells.clear(), np.zeros(0)
        if self.is_date:
            days = own["period"].to_numpy().astype(np.int64)
            unit = next(unit for unit, least in _CALENDAR if np.ptp(days) >= least)
            if unit == "W" and np.diff(days).min() > 7:  # months, say, which are no weeks
                unit = "D"
            starts = days - (days + 3) % 7 if unit == "W" else days  # a week starts on Monday
            dates = starts.astype("M8[D]").astype("M8[D]" if unit == "W" else f"M8[{unit}]")
            spans, codes = np.unique(dates, return_inverse=True)
            names = [f"{'week of ' * (unit == 'W')}{each}" for each in spans]
        else:
            size, texts = -(-len(own) // _MOST_SHOWN), own["name"].to_list()
            codes = np.arange(len(own)) // size
            parts = (texts[k : k + size] for k in range(0, len(own), size))
            names = [" to ".join(dict.fromkeys([part[0], part[-1]])) for part in parts]
        levels = numbered(codes, names)
        new = {"span": pl.Series(levels.keys)[codes], "name": pl.Series(levels.names)[codes]}
        cells = cells.drop("name").join(own.with_columns(**new), "key", maintain_order="left")
        return cells.with_columns(key="span"), np.bincount(codes)


def _times(table: Table, name: str) -> np.ndarray:
    times = read_times(table, name)
    assert times is not None
    return times
