"""From a formula and a data frame to a design, by an encoding that is learned once and saved."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import scipy

from kinlearn._base.memory import require_memory
from kinlearn._base.notices import Notice, UnseenTaskWarning
from kinlearn.terms.design import Design
from kinlearn.terms.factors import GAP, Factor, Feature, clipped, curve_features, surface_features
from kinlearn.terms.formula import (
    Formula,
    Term,
    Variable,
    in_formula,
    parse_formula,
    point_at_column,
)
from kinlearn.terms.levels import Grouping, level_codes, level_labels, plain, sorted_levels
from kinlearn.terms.terms import INTERCEPT, GroupTerm, Terms
from kinlearn.terms.transforms import TRANSFORMS, outside_domain

_SKETCH = 512  # quantiles that stand for a smooth's values while batches are merged
_MAX_FEATURES = 10_000


def require_columns(formula: Formula, columns: Iterable[str], available: list[str]) -> None:
    for column in columns:
        if column not in available:
            near = get_close_matches(column, available, 1)
            hint = f" Did you mean {near[0]!r}?" if near else ""
            raise point_at_column(formula.text, column, f"There is no column {column!r}.{hint}")


def complete_rows(frame: pl.DataFrame, columns: Iterable[str]) -> np.ndarray:
    """Whether each row has a value in all these columns."""
    complete = np.ones(frame.height, bool)
    for cells in map(frame.get_column, columns):
        if cells.dtype.is_float():
            complete &= ~np.isnan(cells.to_numpy())
        elif cells.null_count():
            complete &= cells.is_not_null().to_numpy()
    return complete


def numbers(text: str, variable: Variable, frame: pl.DataFrame) -> np.ndarray:
    """The variable's values, with NaN for missing ones. `text` is the formula that names it."""
    cells = frame.get_column(name := variable.column)
    if not (cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null)):
        problem = f"The column {name!r} must hold numbers here, and it holds {cells.dtype}."
        raise point_at_column(text, name, problem)
    values = np.asarray(cells.cast(pl.Float64).to_numpy())
    if np.isinf(values).any():
        raise point_at_column(text, name, f"The column {name!r} has an infinite value.")
    for function in variable.functions:
        result = TRANSFORMS[function].compute(values)
        if (outside := outside_domain(values, result)).any():
            problem = f"{variable} cannot be taken, since {function} meets {values[outside][0]:g}."
            raise point_at_column(text, name, problem)
        values = result
    return values


class FrameProfile(NamedTuple):
    """What an encoding needs to know of some rows. Those of several batches can be merged.

    `combinations` has the distinct values of each category, and of each grouping's columns.
    """

    n_rows: int
    categories: tuple[Variable, ...]
    combinations: dict[tuple[str, ...], pl.DataFrame]
    sketches: list[np.ndarray]

    @classmethod
    def of(cls, formula: Formula, frame: pl.DataFrame) -> "FrameProfile | None":
        """Of the rows that have every column of the right side, or None if there are none."""
        require_columns(formula, formula.columns, frame.columns)
        if not (complete := complete_rows(frame, formula.columns)).any():
            return None
        frame = frame if complete.all() else frame.filter(complete)
        categories = tuple(v for v in formula.variables if _is_category(v, frame))
        combinations = {}
        for columns in {*formula.groupings, *((variable.column,) for variable in categories)}:
            cells = [frame.get_column(column) for column in columns]
            if len(cells) == 1:
                combinations[columns] = plain(cells[0].unique()).to_frame("0")
            else:
                combinations[columns] = pl.DataFrame(
                    {str(k): plain(c) for k, c in enumerate(cells)}
                ).unique()
        values = (numbers(formula.text, variable, frame) for variable in formula.smoothed)
        sketches = [np.quantile(each, np.linspace(0, 1, _SKETCH)) for each in values]
        return cls(frame.height, categories, combinations, sketches)

    def merge(self, other: "FrameProfile") -> "FrameProfile":
        if self.categories != other.categories:
            column = next(iter(set(self.categories) ^ set(other.categories))).column
            raise ValueError(f"The column {column!r} has numbers in one batch and text in another.")
        combinations = {
            columns: pl.concat([seen, other.combinations[columns]], how="vertical_relaxed").unique()
            for columns, seen in self.combinations.items()
        }
        weights, shares = (
            np.repeat([self.n_rows, other.n_rows], _SKETCH),
            np.linspace(0, 1, _SKETCH),
        )
        sketches = [
            np.quantile(np.append(*both), shares, weights=weights, method="inverted_cdf")
            for both in zip(self.sketches, other.sketches, strict=True)
        ]
        return FrameProfile(self.n_rows + other.n_rows, self.categories, combinations, sketches)


def _is_category(variable: Variable, frame: pl.DataFrame) -> bool:
    if variable.functions:
        return variable.outer == "C"
    kind = frame.get_column(variable.column).dtype
    return not (kind.is_numeric() or kind.is_temporal())


def _features(
    text: str, terms: tuple[Term, ...], intercept: bool, levels: dict[Variable, np.ndarray]
) -> list[Feature]:
    """A category drops its first level where an earlier term already spans the rest of this one."""
    features: list[Feature] = []
    earlier: list[set[Variable]] = [set()] * intercept
    for term in terms:
        choices = []
        for variable in term:
            if variable not in levels:
                choices.append([Factor(variable)])
                continue
            rest = set(term) - {variable}
            is_spanned = any(rest <= each and each - rest <= levels.keys() for each in earlier)
            choices.append([Factor(variable, k) for k in range(is_spanned, len(levels[variable]))])
            if not choices[-1]:
                problem = f"{variable} has only one level, so it can have no effect: leave it out."
                raise point_at_column(text, variable.column, problem)
        if len(features) + (count := prod(map(len, choices))) > _MAX_FEATURES:
            name = ":".join(map(str, term))
            grouping = ":".join(in_formula(each.column) for each in term if each in levels)
            advice = f"use a grouping, (1 | {grouping})" if grouping else "use fewer terms"
            problem = f"{name} would need {count:,} coefficients: {advice}."
            raise point_at_column(text, term[0].column, problem)
        features += [each[::-1] for each in product(*choices[::-1])]
        earlier.append(set(term))
    return features


def _smooth_blocks(
    formula: Formula, sketches: dict[Variable, np.ndarray]
) -> dict[str, list[Feature]]:
    """By name, the features that share each variance."""
    for variable, sketch in sketches.items():
        if len(curve_features(variable, sketch)) < 2:
            problem = f"{variable} has too few distinct values for a curve: drop the s()."
            raise point_at_column(formula.text, variable.column, problem)
    blocks = {}
    for smooth in formula.smooths:
        name = f"s({', '.join(map(str, smooth))})"
        if len(smooth) == 1:
            blocks[name] = curve_features(smooth[0], sketches[smooth[0]])
        else:
            scales = surface_features({variable: sketches[variable] for variable in smooth})
            blocks |= {f"{name}, {scale}": features for scale, features in scales.items()}
    return blocks


@dataclass(frozen=True)
class FormulaEncoding:
    """Turns frames into designs, the same way for training and for prediction.

    `terms` says which of the design's columns play which part, and has their names. `levels` has the
    sorted levels of each variable that is a category.
    """

    formula: str
    response: Variable | None
    features: tuple[Feature, ...]
    levels: dict[Variable, np.ndarray]
    groupings: tuple[Grouping, ...]
    offsets: tuple[Variable, ...]
    terms: Terms

    @classmethod
    def learn(cls, formula: str, frames: Iterable[pl.DataFrame]) -> "FormulaEncoding":
        """From the batches of a table, in one pass. Rows with missing values teach it nothing."""
        parsed = parse_formula(formula)
        found = (each for frame in frames if (each := FrameProfile.of(parsed, frame)) is not None)
        first = next(found, None)
        return cls.of(parsed, None if first is None else reduce(FrameProfile.merge, found, first))

    @classmethod
    def of(cls, formula: Formula, profile: FrameProfile | None) -> "FormulaEncoding":
        if profile is None:
            raise ValueError("No row has a value in every column that the formula names.")
        seen, text = profile.combinations, formula.text
        levels = {v: sorted_levels(seen[v.column,].to_series()) for v in profile.categories}
        groupings = tuple(Grouping.of(each, seen[each].get_columns()) for each in formula.groupings)
        sketches = dict(zip(formula.smoothed, profile.sketches, strict=True))
        lines = {Factor(variable): clipped(variable, each) for variable, each in sketches.items()}
        places: dict[Feature, int] = {}

        def columns(features: list[Feature], intercept: bool = False) -> tuple[int, ...]:
            features = [tuple(lines.get(factor, factor) for factor in each) for each in features]
            found = [places.setdefault(feature, len(places)) for feature in features]
            return (*[INTERCEPT] * intercept, *found)

        fixed = columns(
            _features(text, formula.terms, formula.intercept, levels), formula.intercept
        )
        shrunk = {name: columns(block) for name, block in _smooth_blocks(formula, sketches).items()}
        groups = [
            GroupTerm(
                formula.groupings.index(bar.grouping),
                columns(_features(text, bar.terms, bar.intercept, levels), bar.intercept),
                bar.correlated,
            )
            for bar in formula.bars
        ]
        labels = {variable: level_labels(known) for variable, known in levels.items()}
        terms = Terms(
            fixed,
            tuple(shrunk.values()),
            tuple(groups),
            tuple(map(len, groupings)),
            tuple(":".join(factor.name(labels) for factor in feature) for feature in places),
            tuple(grouping.name for grouping in groupings),
            tuple(shrunk),
            text,
        )
        return cls(text, formula.response, tuple(places), levels, groupings, formula.offsets, terms)

    @property
    def flagged(self) -> set[str]:
        """The columns with an indicator of their gaps, where their other features are 0."""
        return {f.variable.column for feature in self.features for f in feature if f.level == GAP}

    @property
    def value_columns(self) -> list[str]:
        """The columns without which a row has no prediction."""
        variables = (factor.variable for feature in self.features for factor in feature)
        return list(dict.fromkeys(variable.column for variable in (*variables, *self.offsets)))

    @property
    def columns(self) -> list[str]:
        """All that `design` reads."""
        grouped = (column for grouping in self.groupings for column in grouping.columns)
        return list(dict.fromkeys([*self.value_columns, *grouped]))

    def target(self, frame: pl.DataFrame) -> np.ndarray:
        """The left side, as numbers."""
        if self.response is None:
            raise ValueError("The formula has no left side, so the target must be given.")
        return numbers(self.formula, self.response, frame)

    def design(
        self,
        frame: pl.DataFrame,
        target: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        compact: bool = False,
    ) -> tuple[Design, list[Notice]]:
        """A row for each of the frame's, and notices of the levels that are new.

        A missing value gives NaN: see `complete_rows` and `value_columns`. A new or missing level
        of a grouping has the code -1, and a new level of a category has none of its indicators.
        With `compact`, features that are mostly indicators come as a sparse matrix.
        """
        if not set(self.columns) <= set(frame.columns):
            require_columns(parse_formula(self.formula), self.columns, frame.columns)
        n_rows, notices, values = frame.height, [], {}
        for variable in dict.fromkeys(f.variable for feature in self.features for f in feature):
            if variable not in self.levels:
                values[variable] = numbers(self.formula, variable, frame)
                continue
            name = variable.column
            values[variable] = codes = level_codes(self.levels[variable], frame.get_column(name))
            if n_rows and codes.min() < 0:
                values[variable] = np.where(complete_rows(frame, [name]), codes, np.nan)
                after = (
                    f" have a level of {name} that the fit never saw, and count as its base level."
                )
                notices.append(Notice(("level", name), "", (values[variable] < 0).sum(), after))
        n_indicators = sum(any(f.level is not None for f in each) for each in self.features)
        flagged = self.flagged

        def value(factor: Factor) -> np.ndarray:
            found = factor.of(values[factor.variable])
            return np.nan_to_num(found) if factor.variable.column in flagged else found

        columns = (reduce(np.multiply, map(value, each)) for each in self.features)
        if compact and n_indicators > max(len(self.features) / 2, 12) and n_rows > 2000:
            features = _sparse(columns, n_rows)
        else:
            features = _dense(columns, n_rows, len(self.features))
        groupings = tuple(grouping.codes(frame) for grouping in self.groupings)
        for grouping, codes in zip(self.groupings, groupings, strict=True):
            after = (
                f" have a level of {grouping.name} that the fit never saw, and get no effect of it."
            )
            topic = ("grouping", grouping.name)
            notices.append(Notice(topic, "", int((codes < 0).sum()), after, UnseenTaskWarning))
        offsets = [numbers(self.formula, variable, frame) for variable in self.offsets]
        design = Design(
            features,
            np.full(n_rows, np.nan) if target is None else target,
            np.ones(n_rows) if weights is None else weights,
            groupings,
            reduce(np.add, offsets) if offsets else None,
        )
        return design, [notice for notice in notices if notice.n_rows]


def _dense(columns: Iterable[np.ndarray], n_rows: int, width: int) -> np.ndarray:
    what = f"A design of {n_rows:,} rows and {width:,} columns"
    require_memory(n_rows * width, what, "make a large category a grouping")
    features = np.empty((n_rows, width), order="F")
    for k, column in enumerate(columns):
        features[:, k] = column
    return features


def _sparse(columns: Iterable[np.ndarray], n_rows: int) -> Any:
    rows, values, every = [], [], np.arange(n_rows, dtype=np.int32)
    for column in columns:
        is_full = column.dtype != bool and column.all()
        rows.append(every if is_full else np.flatnonzero(column).astype(np.int32))
        values.append(column if is_full else column[rows[-1]])
    starts = np.cumsum([0, *map(len, rows)])
    starts = starts.astype(np.int32) if starts[-1] < 2**31 else starts
    parts = np.concatenate(values, dtype=np.float64), np.concatenate(rows), starts
    return scipy.sparse.csc_array(parts, shape=(n_rows, len(rows)))
