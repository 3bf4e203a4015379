"""The encoding: how a table's columns become a design's features, and what part each one plays.

It is learned once and saved with the model. `automatic.py`, `from_formula.py` and
`coefficient_table.py` each make one.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np
import scipy

from kinlearn._base.memory import require_memory
from kinlearn.tables.bands import band_levels, edges_of
from kinlearn.tables.column_type import Kinds
from kinlearn.tables.table import Table
from kinlearn.tables.text import Levels
from kinlearn.tables.variables import CYCLES, Variable, variables_of
from kinlearn.terms.factors import GAP, Factor, Feature, stepped, with_operands
from kinlearn.terms.formula import point_at_column
from kinlearn.terms.inputs import (
    REQUIRED_GAP,
    CategoryInput,
    Direction,
    Input,
    Key,
    NumberInput,
    value_levels,
)
from kinlearn.terms.spelling import spelled_out
from kinlearn.terms.terms import INTERCEPT, GroupTerm, ResidualTerm, Terms, TimeTerm
from kinlearn.terms.transforms import PLAIN_CALLS, TRANSFORMS, Step, outside_domain

_FEWEST_SPARSE_ROWS, _FEWEST_SPARSE_INDICATORS = 2000, 12
_BATCH_VALUES, _LARGE_VALUES = 2**21, 2**24


class Indicators(NamedTuple):
    """The features that are each just one level of a `category`.

    `by_level` has each level's feature, or -1. `fitted` are those of the first fit's levels, and
    `unknown` their values for a level that it lacked. `later` are those that a refresh added.
    """

    category: CategoryInput
    by_level: np.ndarray
    fitted: np.ndarray
    unknown: np.ndarray
    later: np.ndarray

    @property
    def base(self) -> int | None:
        """The base level's feature, if it has one."""
        base = self.category.base
        return None if base is None or self.by_level[base] < 0 else int(self.by_level[base])


@dataclass(frozen=True, eq=False)
class Encoding:
    """A design has a column for each of the `features`, less its `centre` and over its `scale`.

    `spread` is each feature's standard deviation. In a mixed model the `fixed` features are not
    shrunk, and each block of `shrunk` ones shares a variance. Under a `formula`, its `bars` say what
    varies by each grouping, and the design is in the user's units. One that `is_automatic` is
    centred, and has its numbers standardised.
    """

    inputs: tuple[Input, ...]
    features: tuple[Feature, ...]
    centre: np.ndarray
    scale: np.ndarray
    spread: np.ndarray
    fixed: tuple[int, ...] = (INTERCEPT,)
    shrunk: dict[str, tuple[int, ...]] = field(default_factory=dict)
    bars: tuple[GroupTerm, ...] = ()
    formula: str = ""
    is_automatic: bool = False
    in_time: tuple[TimeTerm, ...] = ()
    directions: dict[str, Direction] = field(default_factory=dict)  # see `directions.py`
    means: np.ndarray | None = None  # of the features in training, where those are not centred
    residual: ResidualTerm | None = None
    others: dict[str, Terms] = field(default_factory=dict)  # for the zeros and the dispersion

    @property
    def width(self) -> int:
        """With no features, a design has one column of zeros."""
        return max(len(self.features), 1)

    @cached_property
    def by_key(self) -> dict[Key, Input]:
        return {each.key: each for each in self.inputs}

    @property
    def numbers(self) -> list[NumberInput]:
        return [each for each in self.inputs if isinstance(each, NumberInput)]

    @property
    def categories(self) -> list[CategoryInput]:
        return [each for each in self.inputs if isinstance(each, CategoryInput)]

    @cached_property
    def kinds(self) -> Kinds:
        """The columns in use."""
        kinds: Kinds = {}
        plain: Kinds = {
            "number": "number",
            "value": "number",
            "band": "number",
            "category": "category",
        }
        for each in self.inputs:
            if kinds.get(each.column) != "date":
                kinds[each.column] = plain.get(each.part, "date")
        return kinds

    @cached_property
    def edges(self) -> dict[str, list[float]]:
        """The edges of each number that is cut into bands."""
        return {each.column: edges_of(each.keys) for each in self.categories if each.part == "band"}

    @property
    def required(self) -> list[str]:
        """The columns without which a row has no prediction."""
        return list(dict.fromkeys(each.column for each in self.inputs if each.is_required))

    @cached_property
    def flagged(self) -> set[Key]:
        """The numbers that have a feature for their gaps."""
        return {factor.key for each in self.features for factor in each if factor.level == GAP}

    @cached_property
    def bends(self) -> np.ndarray:
        """Whether each feature is part of a curve."""
        return np.array([any(factor.bends for factor in each) for each in self.features], bool)

    @cached_property
    def has_trends(self) -> bool:
        """Whether its linear features extrapolate past the training range, and are not clipped."""
        return not (self.is_automatic and any(each[0].steps for each in self.features))

    @cached_property
    def indicators(self) -> dict[Key, Indicators]:
        places = {each.key: np.full(len(each.labels), -1) for each in self.categories}
        for k, (factor, *others) in enumerate(self.features):
            if not (others or factor.steps) and factor.key in places:
                places[factor.key][factor.level] = k
        found = {}
        for each in self.categories:
            own = places[each.key]
            fitted, later = (
                part[part >= 0] for part in (own[: each.n_fitted], own[each.n_fitted :])
            )
            if each.unknown == "average":  # an indicator's centre is its level's share of the rows
                unknown = self.centre[fitted]
            else:
                unknown = 1.0 * (fitted == own[each.n_fitted - 1]) * (each.unknown == "other")
            found[each.key] = Indicators(each, own, fitted, unknown, later)
        return found

    def factor_name(self, factor: Factor, in_full: bool = False) -> str:
        """The factor's name, which has its clipping and learned constants only if `in_full` is set."""
        own = self.by_key[factor.key]
        if isinstance(own, CategoryInput) and not factor.steps:
            return own.name(factor.level or 0)
        if factor.level == GAP:
            return f"{own.column} is missing"
        factor = factor if in_full or factor.bends else factor.unheld
        if factor.label and not in_full:
            return spelled_out(factor.label, factor.steps[len(factor.variable.steps) :])
        return self.in_formula(factor, in_full)

    def in_formula(self, factor: Factor, in_full: bool = False) -> str:
        """The factor as arithmetic on its columns. A level is a test, such as I(g == "a")."""
        unpack = partial(self._unpacked, in_full)
        return spelled_out(*unpack(factor), unpack)

    def _unpacked(self, in_full: bool, factor: Factor) -> tuple[str, tuple[Step, ...]]:
        """The name of the factor's input, and all the steps from there."""
        if isinstance(own := self.by_key[factor.key], CategoryInput):
            return own.title(), (("==", own.labels[factor.level or 0], 0.0), *factor.steps)
        return own.title(in_full), (*own.holding_steps * in_full, *factor.steps)

    def name(self, feature: Feature, in_full: bool = False) -> str:
        return ":".join(self.factor_name(factor, in_full) for factor in feature)

    @cached_property
    def names(self) -> list[str]:
        """Such as `age`, `age is missing`, `car[van]`, `day weekday[Mon]` and `age:car[van]`."""
        counts = Counter(names := list(map(self.name, self.features)))
        pairs = zip(names, self.features, strict=True)
        return [name if counts[name] == 1 else self.name(each, True) for name, each in pairs]

    @property
    def intercept_name(self) -> str:
        return "(Intercept)" if "intercept" in map(str.lower, self.kinds) else "Intercept"

    @cached_property
    def sources(self) -> list[tuple[str, ...]]:
        """The columns that each feature comes from."""
        factors = ((part for factor in each for part in factor.walk()) for each in self.features)
        return [tuple(dict.fromkeys(factor.column for factor in own)) for own in factors]

    def terms(self, groupings: dict[str, int]) -> Terms:
        """For a mixed model with these numbers of levels. With no formula, each has an intercept.

        A first grouping with no name means that there is no task, and has no effects.
        """
        groupings = groupings if any(groupings) else {}
        intercepts = tuple(
            GroupTerm(k, correlated=False) for k, name in enumerate(groupings) if name
        )
        return Terms(
            fixed=self.fixed,
            shrunk=tuple(self.shrunk.values()),
            groups=self.bars if self.formula else intercepts,
            n_levels=tuple(groupings.values()),
            feature_names=tuple(self.names),
            grouping_names=tuple(groupings),
            shrunk_names=tuple(self.shrunk),
            in_time=self.in_time,
            residual=self.residual,
            written_as=self.formula,
        )

    @cached_property
    def unused(self) -> list[int]:
        """The features that have no coefficient, and that only trees may split on."""
        lists = (self.fixed, *self.shrunk.values(), *(bar.columns for bar in self.bars))
        return sorted(set(range(len(self.features))).difference(*lists, self.only_others))

    @cached_property
    def only_others(self) -> list[int]:
        """The features that have a coefficient for the zeros or the dispersion, and none for the mean."""
        lists = (
            own for t in self.others.values() for own in (t.fixed, *(g.columns for g in t.groups))
        )
        mean = (self.fixed, *self.shrunk.values(), *(bar.columns for bar in self.bars))
        return sorted({k for own in lists for k in own}.difference(*mean, [INTERCEPT]))

    @cached_property
    def only_times(self) -> list[int]:
        """The features that terms in time or correlated noise go by, and that have no coefficient."""
        times = [*(term.column for term in self.in_time), *getattr(self.residual, "columns", ())]
        return sorted(set(times).intersection(self.unused))

    @property
    def ranged_kinds(self) -> Kinds:
        """The columns for which a value far outside training's is a surprise."""
        others = {c for k, own in enumerate(self.sources) if k not in self.only_times for c in own}
        times = {self.sources[k][0] for k in self.only_times} - others
        return {name: kind for name, kind in self.kinds.items() if name not in times}

    @cached_property
    def indicator_blocks(self) -> tuple[tuple[int, int, bool], ...]:
        """For each fully dummy-coded category: its first feature, its end, and if it is ordered."""
        full = (own for own in self.indicators.values() if own.base is not None)
        return tuple(
            (int(f[0]), int(f[-1]) + 1, c.part in (*CYCLES, "band")) for c, _, f, *_ in full
        )

    @cached_property
    def tree_signs(self) -> dict[int, int]:
        """The sign that trees must keep in each feature that has one, or 0 if they cannot keep it."""
        firsts = enumerate(each[0] for each in self.features if self.directions)
        return {
            k: self.directions[factor.column].sign * (factor.part != "category")
            for k, factor in firsts
            if factor.column in self.directions and factor.level != GAP
        }

    def with_features(
        self, features: list[Feature], centre: Any, spread: Any, scale: Any = 1.0
    ) -> "Encoding":
        """A copy with these features appended. They are not yet listed as fixed or shrunk."""
        more = (np.broadcast_to(each, len(features)) for each in (centre, scale, spread))
        centre, scale, spread = map(np.append, (self.centre, self.scale, self.spread), more)
        features = [*self.features, *features]
        return replace(self, features=tuple(features), centre=centre, scale=scale, spread=spread)

    def read(self, table: Table, keep_case: bool) -> list[Variable]:
        """Read the variables that the encoding uses from a typed table."""
        literal = [each.column for each in self.categories if each.is_literal]
        return variables_of(table, self.kinds, keep_case, literal=literal)

    def values_of(self, variables: list[Variable]) -> dict[Key, Any]:
        """Each input's numbers or `Levels`, as the table has them."""
        found = {(each.column, each.part): each.values for each in variables}
        for column, part in self.by_key.keys() - found.keys():
            if part == "value":
                numbers: Any = found.get((column, "number"), found.get((column, "days")))
                found[column, part] = value_levels(numbers)
            elif part == "band":
                values: Any = found[column, "number"]
                found[column, part] = band_levels(values, self.edges[column])
        return {key: found[key] for key in self.by_key}

    def batches(self, n_rows: int) -> list[slice]:
        """Runs of rows whose features take little memory, however many levels there are."""
        step = _BATCH_VALUES // self.width + 1
        return [slice(k, min(k + step, n_rows)) for k in range(0, n_rows, step)]

    def encode(self, variables: list[Variable], n_rows: int, compact: bool = False) -> Any:
        """(rows, width). A row that lacks a required value has NaN among its features.

        With `compact`, a formula's features that are mostly indicators come as a sparse matrix, and a
        large table of automatic curves comes in single precision. Those are standardised, so the
        rounding is far below any standard error.
        """
        if compact and self.formula and n_rows > _FEWEST_SPARSE_ROWS:
            count = sum(any(factor.level is not None for factor in each) for each in self.features)
            if count > max(len(self.features) / 2, _FEWEST_SPARSE_INDICATORS):
                rows = _InputValues(self, self.values_of(variables))
                return _sparse(map(rows.nonzeros, self.features), n_rows)
        what = f"A table of {n_rows:,} rows and {self.width:,} features"
        advice = "make a large category a grouping" if self.formula else "use fewer rows or columns"
        is_single = compact and self.is_automatic and self.has_large_curves(n_rows)
        require_memory(n_rows * self.width / (1 + is_single), what, advice)
        if not self.is_automatic:
            return self._by_column(variables, n_rows)
        # The multi-task solvers want rows. Turning a run at a time needs no second table.
        X = np.empty((n_rows, self.width), np.float32 if is_single else np.float64)
        for run in self.batches(n_rows):
            some = self._by_column([each.take(run) for each in variables], run.stop - run.start)
            some[:, : len(self.centre)] -= self.centre
            some[:, : len(self.scale)] /= self.scale
            X[run] = some
        return X

    def has_large_curves(self, n_rows: int) -> bool:
        """Whether its curves make these rows' features so many that their memory is worth saving."""
        return n_rows * self.width > _LARGE_VALUES and bool(self.bends.any())

    def _by_column(self, variables: list[Variable], n_rows: int) -> np.ndarray:
        rows = _InputValues(self, self.values_of(variables))
        X = np.zeros((n_rows, self.width), order="F")  # a feature at a time is quicker down columns
        for own in self.indicators.values():
            _write_indicators(own, rows.codes[own.category.key], X)
        for k in self._computed:
            X[:, k] = rows.feature(self.features[k])
        return X

    @cached_property
    def _computed(self) -> list[int]:
        """The features that are not plain indicators."""
        own = enumerate(self.features)
        return [k for k, f in own if f[1:] or f[0].steps or f[0].key not in self.indicators]


class _InputValues:
    """Some rows' inputs, from which their features are computed."""

    def __init__(self, encoding: Encoding, values: dict[Key, Any]) -> None:
        self.encoding, self.values = encoding, values
        self.codes: dict[Key, np.ndarray] = {}
        self.gaps: dict[Key, np.ndarray] = {}
        for each in encoding.categories:
            levels: Levels = values[each.key]
            codes = each.codes(levels.keys)
            # Each level's indicator compares them all, which is quicker if they are short.
            self.codes[each.key] = codes.astype(np.int16 if codes.max(initial=0) < 2**15 else int)[
                levels.codes
            ]
            if REQUIRED_GAP in codes:
                self.gaps[each.key] = self.codes[each.key] == REQUIRED_GAP
        # The ramps of a curve share all but their last step, so the latest such values are kept.
        self._latest: tuple[Any, np.ndarray] = None, np.empty(0)
        self._sorted: tuple[Any, Any, Any] = None, None, None

    def feature(self, feature: Feature) -> np.ndarray:
        return reduce(np.multiply, map(self._factor, feature))

    def nonzeros(self, feature: Feature) -> tuple[np.ndarray | None, np.ndarray]:
        """A feature's rows that are not zero, or None for every row, and its values there."""
        (first, *others), key = feature, feature[0].key
        if others or first.steps or key not in self.codes or key in self.gaps:
            values = self.feature(feature)
            is_full = values.dtype != bool and values.all()
            return (None, values) if is_full else (rows := np.flatnonzero(values), values[rows])
        # One sort finds the rows of all a category's levels.
        if self._sorted[0] != key:
            self._sorted = (
                key,
                (order := self.codes[key].argsort(kind="stable")),
                self.codes[key][order],
            )
        _, order, codes = self._sorted
        level = codes.dtype.type(first.level)
        rows = order[codes.searchsorted(level) : codes.searchsorted(level, "right")]
        return rows, np.ones(len(rows))

    def _factor(self, factor: Factor) -> np.ndarray:
        own = self.encoding.by_key[key := factor.key]
        if isinstance(own, CategoryInput):
            is_on = self.codes[key] == factor.level
            values = np.where(self.gaps[key], np.nan, is_on) if key in self.gaps else is_on
            return self._stepped(1.0 * values, factor, slice(None)) if factor.steps else values
        if factor.level == GAP:
            return np.isnan(self.values[key])
        if self._latest[0] != (start := (key, factor.steps[:-1])):
            self._latest = start, self._stepped(own.read(self.values[key]), factor, slice(-1))
        values = self._stepped(self._latest[1], factor, slice(-1, None))
        return np.nan_to_num(values) if own.gaps == "zeroed" else values

    def _stepped(self, values: np.ndarray, factor: Factor, which: slice) -> np.ndarray:
        for name, a, b in with_operands(factor.steps[which], lambda f: 1.0 * self._factor(f)):
            before, values, own = values, stepped(values, ((name, a, b),)), TRANSFORMS[name]
            if own.has_domain and (outside := outside_domain(before + a, values)).any():
                x, a = (f"{each[outside][0]:g}" for each in np.broadcast_arrays(before, a))
                cause = f"{name} meets {x}"
                if name not in PLAIN_CALLS:
                    cause = f"it meets {own.spelling.format(x=f'({x})' if x[0] == '-' else x, a=a)}"
                variable = self.encoding.factor_name(factor.variable)
                problem = f"{variable} cannot be taken, since {cause}."
                raise point_at_column(self.encoding.formula, factor.column, problem)
        return values


def _write_indicators(own: Indicators, codes: np.ndarray, X: np.ndarray) -> None:
    features = np.append(own.by_level, [-1, -1])[codes]  # the two are for the negative codes
    rows = np.flatnonzero(features >= 0)
    X[rows, features[rows]] = 1.0
    if len(codes) and (codes.min() < 0 or len(own.later)):
        is_unknown = (codes < 0) | (codes >= own.category.n_fitted)
        X[np.ix_(is_unknown, own.fitted)] = own.unknown
        X[np.ix_(codes == REQUIRED_GAP, own.fitted)] = np.nan


def _sparse(columns: Iterator[tuple[np.ndarray | None, np.ndarray]], n_rows: int) -> Any:
    rows, values, every = [], [], np.arange(n_rows, dtype=np.int32)
    for places, column in columns:
        rows.append(every if places is None else places.astype(np.int32))
        values.append(column)
    starts = np.cumsum([0, *map(len, rows)])
    starts = starts.astype(np.int32) if starts[-1] < 2**31 else starts
    parts = np.concatenate(values, dtype=np.float64), np.concatenate(rows), starts
    return scipy.sparse.csc_array(parts, shape=(n_rows, len(rows)))


def in_user_units(inputs: list[Input], features: list[Feature], **parts: Any) -> Encoding:
    """An encoding that neither centres nor scales. Its spreads are yet to be measured."""
    zeros = np.zeros(len(features))
    return Encoding(tuple(inputs), tuple(features), zeros, zeros + 1, zeros + 1, **parts)
