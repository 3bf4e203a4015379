"""The rows that marginal means are averages of (Searle, Speed and Milliken, 1980).

They have every combination of the categories' levels, with each number at its mean. They are made up
as a table and given to the model's own encoding, so they suit whatever a formula can say.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kinlearn._base.memory import require_memory
from kinlearn.datasets.measures import read_offset
from kinlearn.mixed.fit import MixedFit
from kinlearn.model.fitted_table import FittedTable
from kinlearn.tables.bands import band_ends, band_levels
from kinlearn.tables.ranges import shown
from kinlearn.tables.table import Table, fold, listing, quoted
from kinlearn.tables.text import read_levels
from kinlearn.tables.variables import MICROSECONDS_PER_DAY
from kinlearn.terms.conditions import fixed_variables, lone_conditions, with_categories
from kinlearn.terms.formula import parse_formula
from kinlearn.terms.formula_variables import FormulaVariable
from kinlearn.terms.inputs import CategoryInput, value_levels
from kinlearn.terms.level_order import reading_order
from kinlearn.terms.terms import INTERCEPT

MOST_ROWS = 50_000  # in a table of means or contrasts
_MOST_MADE_UP = 1_000_000


def formula_fit(model: FittedTable, what: str) -> MixedFit:
    """The fit of a model that has a formula and is as it was fitted. `what` is what needs it."""
    if not model.encoding.formula:
        raise ValueError(
            f"For {what}, fit the model with a formula. This one's effects are shrunk or imported."
        )
    if len(fits := model.description.fits) > 1 and fits[0].family.has_one_score:
        raise ValueError(
            f"For {what}, fit the model again. This older one sets each label against the rest."
        )
    if (fit := model.description.likelihood_fit) is None:
        fate = "held to a direction" if model.description.is_as_fitted else "refreshed"
        raise ValueError(f"For {what}, use the model as it was freely fitted. This one was {fate}.")
    return fit


def fit_to_test(model: FittedTable, what: str) -> MixedFit:
    """As `formula_fit`, for one that can tell which combinations of coefficients can be estimated."""
    fit = formula_fit(model, what)
    if not fit.joint and fit.aliases is None and len(fit.terms.fixed) < len(model.encoding.fixed):
        raise ValueError(
            f"For {what}, fit the model again. Some of its columns were left out, and its older "
            "file does not say which means that leaves unknown."
        )
    return fit


class GridAxis(NamedTuple):
    """A column's values in the grid: as a typed table holds them, and as the user reads them."""

    cells: pl.Series
    labels: pl.Series


class ReferenceGrid:
    """`at` has values to use for some columns, as text, in place of their levels or their means.

    A condition such as I(x > 5) is a category if it is among the `named`, or if nothing else uses x.
    """

    def __init__(
        self,
        model: FittedTable,
        fit: MixedFit,
        at: Mapping[str, list[str]],
        named: Sequence[str] = (),
    ) -> None:
        self.model, self.conditions = model, _conditions(model, list(at), named)
        self.encoding = encoding = with_categories(model.encoding, self.conditions)
        self.features: dict[tuple[str, ...], list[int]] = {}  # by the columns that they come from
        # Those that were left out of the fit have no coefficient, but say what can be estimated.
        for k in sorted({*encoding.fixed, *fit.effects.columns.tolist()} - {INTERCEPT}):
            self.features.setdefault(tuple(sorted(encoding.sources[k])), []).append(k)
        self.offsets = tuple(sorted({name for each in model.offsets for name in each.columns}))
        self.used = list(dict.fromkeys(c for own in (*self.features, self.offsets) for c in own))
        self.categories = {each.column: each for each in encoding.categories}
        self.kinds = dict.fromkeys(self.offsets, "number") | encoding.kinds
        self.at = {self.find(name): values for name, values in at.items()}
        self.axes = {name: self.axis(name, self.at.get(name)) for name in self.kinds}

    def find(self, name: str) -> str:
        """The column of this name, which must be among the fixed effects or the offsets."""
        spellings = {fold(name), fold(_as_term(name))}
        found = [each for each in self.used if fold(each) in spellings]
        found = found or [str(v) for v in self.conditions if spellings & {*map(fold, v.columns)}]
        if name in self.used or len(found) == 1:
            return name if name in self.used else found[0]
        if any(fold(name) in map(fold, each.columns) for each in self.model.groupings):
            raise ValueError(
                f"{name!r} is a grouping, whose effects are random: rank its levels with show --rank, "
                "or make it a fixed effect."
            )
        known = f"they use {listing(self.used)}" if self.used else "it has only an intercept"
        raise ValueError(f"The model's fixed effects have no column {name!r}; {known}.")

    def axis(self, name: str, texts: Sequence[str] | None) -> GridAxis:
        """The axis of these values, or else of the usual ones."""
        if own := self.categories.get(name):
            places = self._levels(name, texts) if texts else list(range(len(own.labels)))
            if own.part == "category" and not texts:  # so that week 12 follows week 8
                places = reading_order(own.labels)
            keys = [own.keys_by_level[k][0] for k in places]
            labels = pl.Series([own.labels[k] for k in places])
            if own.part == "category":
                return GridAxis(pl.Series(keys), labels)
            numbers = list(map(_in_band if own.part == "band" else float, keys))
            return GridAxis(self._cells(name, np.array(numbers)), labels)
        values = self.model.reference_values.get(name, [1.0])  # see `require_values`
        values = self._numbers(name, texts) if texts else values
        cells = self._cells(name, np.array(values))
        if self.kinds[name] == "date":
            return GridAxis(cells, pl.Series([shown(each, "days") for each in values]))
        return GridAxis(cells, cells)

    def _cells(self, name: str, values: np.ndarray) -> pl.Series:
        if self.kinds[name] != "date":
            return pl.Series(values)
        return pl.Series((values * MICROSECONDS_PER_DAY).round().astype("datetime64[us]"))

    def _numbers(self, name: str, texts: Sequence[str]) -> list[float]:
        is_date = self.kinds[name] == "date"
        try:
            if is_date:
                values = np.array(texts, "datetime64[us]").astype(np.int64) / MICROSECONDS_PER_DAY
            else:
                values = np.array(texts, float)
            if (np.abs(values) < (1e6 if is_date else 1e100)).all():
                return list(dict.fromkeys(values.tolist()))
        except ValueError:
            pass
        wanted = "dates, such as 2024-01-31" if is_date else "finite numbers"
        raise ValueError(f"{name!r} takes {wanted}, not {listing(texts)}.")

    def _levels(self, name: str, texts: Sequence[str]) -> list[int]:
        """The positions of these among a category's levels."""
        own: CategoryInput = self.categories[name]
        if own.part == "band":  # by its name, or by a number in it
            named = dict(zip(map(fold, own.labels), map(_in_band, own.keys), strict=True))
            numbers = self._numbers(name, [str(named.get(fold(text), text)) for text in texts])
            found = band_levels(np.array(numbers), self.model.encoding.edges[name])
        elif own.part == "value":
            found = value_levels(np.array(self._numbers(name, texts)))
        else:
            found = read_levels(pl.Series(texts), self.model.keep_case, is_id=own.is_literal)
        if ((places := own.codes(found.keys)[found.codes]) < 0).any():
            lacking = found.names[found.codes[places.argmin()]]
            cut = [each for each in own.labels if fold(each).startswith(fold(lacking) + ",")]
            hints = (f" In --at, write {name}={quoted(each, in_list=True)}." for each in cut)
            raise ValueError(
                f"{name!r} has no level {lacking!r}; it has {listing(own.labels)}.{next(hints, '')}"
            )
        return list(dict.fromkeys(places.tolist()))

    def require_values(self, columns: Sequence[str]) -> None:
        known = self.categories.keys() | self.at.keys() | self.model.reference_values.keys()
        if lacking := [name for name in columns if name not in known]:
            raise ValueError(
                f"This older model file lacks the mean of {listing(lacking)}: give a value with "
                f"--at {lacking[0]}=VALUE, or fit the model again."
            )

    def beside(self, columns: Sequence[str]) -> list[str]:
        """The columns that share a feature or the offset with any of these."""
        sets = (own for own in (*self.features, self.offsets) if set(own).intersection(columns))
        return list(dict.fromkeys(name for own in sets for name in own))

    def shape(self, columns: Sequence[str]) -> tuple[int, ...]:
        return tuple(len(self.axes[name].cells) for name in columns)

    def table(self, sets: Sequence[Sequence[str]]) -> Table:
        """Every combination of each set of columns in turn. The others keep their first value."""
        from kinlearn.tables.frames import from_columns  # a fit need not load Narwhals

        if (count := sum(prod(self.shape(own)) for own in sets)) > _MOST_MADE_UP:
            raise ValueError(f"The means would be averages over {count:,} rows: use fewer values.")
        places = combinations([dict(zip(own, self.shape(own), strict=True)) for own in sets])
        first = np.zeros(count, int)
        return from_columns(
            {name: axis.cells.gather(places.get(name, first)) for name, axis in self.axes.items()}
        )

    def averages(self, focal: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """For each combination of the `focal` columns, the mean features and intercept; and offset.

        A feature is averaged over its own columns alone, so the whole grid is never made.
        """
        encoding, shape = self.encoding, self.shape(focal)
        if (count := prod(shape)) > MOST_ROWS:
            raise ValueError(f"That is {count:,} means, and the limit is {MOST_ROWS:,}.")
        require_memory(4.0 * count * encoding.width, f"A table of {count:,} means", "ask for fewer")
        table, start = self.table([*self.features, self.offsets]), 0
        features = encoding.encode(encoding.read(table, self.model.keep_case), table.n_rows)
        offset = read_offset(table, self.model.offsets)

        def averaged(own: tuple[str, ...], values: np.ndarray) -> np.ndarray:
            others = tuple(k for k, name in enumerate(own) if name not in focal)
            means = values.reshape(*self.shape(own), -1).mean(axis=others)
            kept = tuple(places[name] for name in own if name in focal)
            return means[kept]

        rows, places = np.zeros((count, encoding.width + 1)), self.places(focal)
        rows[:, INTERCEPT] = 1.0
        for own, columns in self.features.items():
            span = slice(start, start := start + prod(self.shape(own)))
            rows[:, columns] = averaged(own, features[span, columns])
        offsets = 0.0 if offset is None else averaged(self.offsets, offset[start:])[..., 0]
        return rows, offsets + np.zeros(count)

    def places(self, columns: Sequence[str]) -> dict[str, np.ndarray]:
        """Each column's position on its axis, in every combination. The last changes fastest."""
        return combinations([dict(zip(columns, self.shape(columns), strict=True))])

    def labels(self, columns: Sequence[str]) -> dict[str, pl.Series]:
        return {name: self.axes[name].labels.gather(k) for name, k in self.places(columns).items()}

    def notes(self, columns: Sequence[str]) -> list[str]:
        """What was done with these columns, which the table does not show."""
        labels = {name: self.axes[name].labels for name in columns}
        held = [f"{name} = {label_text(own[0])}" for name, own in labels.items() if len(own) == 1]
        averaged = [
            name + f" ({listing(list(map(label_text, own)), show=str)})" * (name in self.at)
            for name, own in labels.items()
            if len(own) > 1
        ]
        kinds = ("Averaged equally over the values of", averaged), ("At", held)
        return [f"{start} {listing(own, 20, str)}." for start, own in kinds if own]


@lru_cache(64)
def _as_term(name: str) -> str:
    """The model's own name for a term as it was typed, such as factor(week) or x>5."""
    for text in (name, f"I({name})"):
        with suppress(ValueError):
            ((variable,),) = parse_formula(f"~ {text}").terms
            return str(variable)
    return name


def _conditions(
    model: FittedTable, given: list[str], named: Sequence[str]
) -> list[FormulaVariable]:
    """The conditions that are categories. One whose column is `given` values follows from those."""
    held = {*map(fold, given), *(fold(name) for each in model.offsets for name in each.columns)}
    lone = [v for v in lone_conditions(model.encoding) if held.isdisjoint(map(fold, v.columns))]
    wanted = set(map(_as_term, [*given, *named]))
    own = fixed_variables(model.encoding.formula)
    return [each for each in own if each in lone or (each.is_test and str(each) in wanted)]


def combinations(sets: Sequence[Mapping[Any, int]]) -> dict[Any, np.ndarray]:
    """Positions for every combination of each set's axes in turn, given their lengths.

    An axis that a set lacks stays at position 0.
    """
    counts = [prod(each.values()) for each in sets]
    found = {key: np.zeros(sum(counts), int) for each in sets for key in each}
    for each, stop, count in zip(sets, np.cumsum(counts), counts, strict=True):
        for key, places in zip(each, np.indices(tuple(each.values())), strict=True):
            found[key][stop - count : stop] = places.ravel()
    return found


def _in_band(key: str) -> float:
    low, high = band_ends(key)
    return low if np.isfinite(low) else high - max(abs(high), 1.0)


def label_text(label: str | float) -> str:
    return label if isinstance(label, str) else f"{label:.6g}"
