"""The encoding of a formula: its own terms, in the user's units, and nothing else."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from kinlearn.tables.letter_case import refuse_merged_levels
from kinlearn.tables.profile import BRIEF_SAMPLE_ROWS, TableProfile
from kinlearn.tables.tallies import LevelTally, level_tally
from kinlearn.tables.variables import Variable
from kinlearn.terms.curves import clipped, curve_features, surface_features
from kinlearn.terms.encoding import Encoding, in_user_units
from kinlearn.terms.factors import Factor, Feature
from kinlearn.terms.formula import Formula, Smooth
from kinlearn.terms.formula_factors import FormulaFactors, columns_of
from kinlearn.terms.formula_variables import FormulaVariable
from kinlearn.terms.inputs import CategoryInput, Input, Key, value_levels
from kinlearn.terms.level_order import LevelOrders
from kinlearn.terms.terms import (
    ALL_ROWS,
    INTERCEPT,
    MOST_VISITS,
    GroupTerm,
    ResidualTerm,
    Terms,
    TimeTerm,
)
from kinlearn.terms.tokens import in_formula
from kinlearn.terms.variable_parser import Term

_SKETCH = 512  # quantiles that stand for a smooth's values while batches are merged
_MAX_FEATURES, _MAX_CURVES_BY = 10_000, 30


class _ValueSurvey(NamedTuple):
    """A batch's levels of each number under C(), and its quantiles of each number under s()."""

    n_rows: int
    tallies: list[LevelTally]
    sketches: list[np.ndarray]

    @classmethod
    def of(cls, valued: list[str], smoothed: Encoding, variables: list[Variable]) -> "_ValueSurvey":
        numbers: Any = {v.column: v.values for v in variables if v.part in ("number", "days")}
        tallies = [level_tally(name, "value", value_levels(numbers[name])) for name in valued]
        columns = columns_of(smoothed, variables)
        sketches = [np.quantile(c, np.linspace(0, 1, _SKETCH)) for c in columns]
        return cls(columns.shape[1], tallies, sketches)

    def merge(self, other: "_ValueSurvey") -> "_ValueSurvey":
        weights = np.repeat([self.n_rows, other.n_rows], _SKETCH)
        shares = np.linspace(0, 1, _SKETCH)
        sketches = [
            np.quantile(np.append(*both), shares, weights=weights, method="inverted_cdf")
            for both in zip(self.sketches, other.sketches, strict=True)
        ]
        tallies = list(map(LevelTally.merge, self.tallies, other.tallies))
        return _ValueSurvey(self.n_rows + other.n_rows, tallies, sketches)


def formula_encoding(formula: Formula, profile: TableProfile, orders: LevelOrders) -> Encoding:
    """The formula's encoding. It takes one more pass if the formula has s(), or C() of a number."""
    refuse_merged_levels(profile.source.name, profile.tallies)
    factors = FormulaFactors(formula, profile, orders)
    for name in (n for n in formula.times if factors.key(FormulaVariable(n))[1] == "category"):
        factors.refuse(name, f"The time {name!r} must hold numbers or dates, and it is a category.")
    keys = list(dict.fromkeys(factors.key(part) for v in formula.variables for part in v.walk()))
    valued = [column for column, part in keys if part == "value"]
    lines, survey = list(map(factors.number, formula.smoothed)), _ValueSurvey(0, [], [])
    if valued or lines:
        of_batch = partial(_ValueSurvey.of, valued, factors.encoding_of(lines))
        survey = profile.map_variables(of_batch).reduce(_ValueSurvey.merge)
    factors.tallies |= {(each.column, each.part): each for each in survey.tallies}

    sketches = dict(zip(lines, survey.sketches, strict=True))
    held = {line: clipped(line, each[0], each[-1]) for line, each in sketches.items()}
    places: dict[Feature, int] = {}

    def columns(features: list[Feature]) -> tuple[int, ...]:
        features = [tuple(held.get(factor, factor) for factor in each) for each in features]
        found = dict.fromkeys(places.setdefault(feature, len(places)) for feature in features)
        if len(places) > 2 * _MAX_FEATURES:
            problem = f"The formula needs over {2 * _MAX_FEATURES:,} columns: use fewer terms."
            factors.refuse(features[0][0].column, problem)
        return tuple(found)

    def expanded(terms: tuple[Term, ...], intercept: bool) -> tuple[int, ...]:
        return (*[INTERCEPT] * intercept, *columns(_features(terms, intercept, factors)))

    def group_terms(own: Formula) -> tuple[GroupTerm, ...]:
        place, plain = formula.groupings.index, (bar for bar in own.bars if not bar.process)
        return _without_repeats(
            [
                GroupTerm(place(b.grouping), expanded(b.terms, b.intercept), b.correlated)
                for b in plain
            ]
        )

    fixed = expanded(formula.terms, formula.intercept)
    blocks = (block for each in formula.smooths for block in _smooth(each, factors, sketches))
    shrunk = {name: columns(own) for name, own in blocks}
    bars = group_terms(formula)
    others = {
        name: Terms(expanded(own.terms, own.intercept), groups=group_terms(own))
        for name, own in formula.others.items()
    }
    in_time = []
    for bar in (bar for bar in formula.bars if bar.process):
        time = factors.number(
            bar.terms[0][0]
        )  # as it is, even if a curve holds it within its range
        grouping = formula.groupings.index(bar.grouping) if bar.grouping else ALL_ROWS
        column = places.setdefault((time,), len(places))
        in_time.append(TimeTerm(bar.process, grouping, column, time.part == "days"))
    parts: dict[str, Any] = {
        "fixed": fixed,
        "shrunk": shrunk,
        "bars": bars,
        "others": others,
        "formula": formula.text,
    }
    parts["in_time"] = tuple(in_time)
    parts["residual"] = _residual(formula, factors, lambda f: places.setdefault((f,), len(places)))
    inputs = _inputs(keys, list(places), factors)
    return with_spreads(in_user_units(inputs, list(places), **parts), profile)


def _residual(
    formula: Formula, factors: FormulaFactors, place: Callable[[Factor], int]
) -> ResidualTerm | None:
    """`place` gives a factor's feature, which it adds if need be."""
    if (bar := formula.residual) is None:
        return None
    grouping = formula.groupings.index(bar.grouping) if bar.grouping else ALL_ROWS
    term = ResidualTerm(
        bar.process, grouping, bar.grouping, bar.terms[0][0].column if bar.terms else "1"
    )
    if bar.process == "cs":
        return term
    if not factors.has_levels(visit := bar.terms[0][0]):
        time = factors.number(visit)
        return replace(term, columns=(place(time),), is_date=time.part == "days")
    if bar.process == "ar1":
        raise ValueError(
            f"The time of {term} must hold numbers or dates, and it is a category: number the visits."
        )
    own: Any = factors.input(factors.key(visit))
    if len(own.labels) > MOST_VISITS:
        raise ValueError(term.too_many(len(own.labels)))
    columns = tuple(map(place, factors.indicators(visit)[1:]))
    return replace(term, columns=columns, labels=tuple(own.labels))


def _inputs(keys: list[Key], features: list[Feature], factors: FormulaFactors) -> list[Input]:
    """A category has a base only if it is a term, has no sum coding, and lacks that indicator."""
    formula = factors.formula
    based = {factors.key(v) for v in formula.variables if v.outer in ("", "C")}
    based -= {f.key for feature in features for f in feature if f.level == 0 and not f.steps}
    based = {key for key in based if not (c := formula.codings.get(key[0])) or not c.is_sum}
    return [
        replace(own, base=None) if isinstance(own, CategoryInput) and own.key not in based else own
        for own in map(factors.input, keys)
    ]


def _without_repeats(bars: list[GroupTerm]) -> tuple[GroupTerm, ...]:
    """Leave out the effects whose variances another term holds: (1 | g) adds nothing to (x | g)."""
    kept: dict[int, GroupTerm] = {}
    by_reach = sorted(enumerate(bars), key=lambda pair: -len(pair[1].columns) * pair[1].correlated)
    for place, term in by_reach:
        others = [set(each.columns) for each in kept.values() if each.grouping == term.grouping]
        if not term.correlated:
            new = (column for column in term.columns if not any(column in own for own in others))
            term = replace(term, columns=tuple(new))
        if term.columns and not any(own.issuperset(term.columns) for own in others):
            kept[place] = term
    return tuple(kept[place] for place in sorted(kept))


def with_spreads(encoding: Encoding, profile: TableProfile) -> Encoding:
    """The encoding, with each feature's standard deviation measured on a sample."""
    n_rows, variables = profile.sample.n_rows, profile.variables
    if n_rows > BRIEF_SAMPLE_ROWS:
        some = np.random.default_rng(0).choice(n_rows, n_rows := BRIEF_SAMPLE_ROWS, replace=False)
        variables = [each.take(some) for each in variables]
    sizes, means, variances = [], [], []
    for rows in encoding.batches(n_rows):
        X = encoding.encode([each.take(rows) for each in variables], rows.stop - rows.start)
        sizes.append(len(X) / n_rows)
        means.append(X.sum(axis=0) / len(X))
        X -= means[-1]
        variances.append(np.einsum("ij,ij->j", X, X) / len(X))
    steps = np.subtract(means, np.dot(sizes, means))
    spread = np.sqrt(np.dot(sizes, variances + steps**2))
    return replace(encoding, spread=spread[: len(encoding.features)], means=np.dot(sizes, means))


def _features(terms: tuple[Term, ...], intercept: bool, factors: FormulaFactors) -> list[Feature]:
    """The terms' features. As in R, a category has contrasts if an earlier term spans the rest."""
    levelled = {each for term in terms for each in term if factors.has_levels(each)}
    features: list[Feature] = []
    earlier: list[set[FormulaVariable]] = [set()] * intercept
    for term in terms:
        choices = []
        for variable in term:
            if variable not in levelled:
                choices.append(factors.numbers(variable))
                continue
            rest = set(term) - {variable}
            is_spanned = any(rest <= each and each - rest <= levelled for each in earlier)
            choices.append((factors.contrasts if is_spanned else factors.indicators)(variable))
            if not choices[-1]:
                problem = f"{variable} has only one level, so it can have no effect: leave it out."
                factors.refuse(variable.column, problem)
        if len(features) + (count := prod(map(len, choices))) > _MAX_FEATURES:
            name = ":".join(map(str, term))
            categories = (each for each in term if each in levelled and not each.is_test)
            grouping = ":".join(in_formula(each.column) for each in categories)
            advice = f"use a grouping, (1 | {grouping})" if grouping else "use fewer terms"
            factors.refuse(term[0].column, f"{name} would need {count:,} coefficients: {advice}.")
        features += [each[::-1] for each in product(*choices[::-1])]
        earlier.append(set(term))
    return features


def _smooth(
    smooth: Smooth, factors: FormulaFactors, sketches: dict[Factor, np.ndarray]
) -> Iterator[tuple[str, list[Feature]]]:
    """The name and the features of each block that shares a variance."""
    lines = list(map(factors.number, smooth.variables))
    for variable, line in zip(smooth.variables, lines, strict=True):
        if len(curve_features(line, sketches[line])) < 2:
            problem = f"{variable} has too few distinct values for a curve: drop the s()."
            factors.refuse(variable.column, problem)
    name = f"s({', '.join(each.spelled(is_argument=True) for each in smooth.variables)})"
    if lines[1:]:
        scales = surface_features({line: sketches[line] for line in lines})
        blocks = {f", {scale}": features for scale, features in scales.items()}
    else:
        blocks = {"": curve_features(lines[0], sketches[lines[0]], smooth.n_knots)}
    multipliers: dict[str, Feature] = {"": ()}
    if (by := smooth.by) is not None:
        found = factors.indicators(by) if factors.has_levels(by) else factors.numbers(by)
        if len(found) > _MAX_CURVES_BY:
            factors.refuse(
                by.column,
                f"{by} has {len(found):,} levels, and by takes up to {_MAX_CURVES_BY}: write {name}, "
                f"and a slope for each level with (x | {in_formula(by.column)}).",
            )
        names = factors.encoding_of(found).names
        multipliers = {f":{title}": (each,) for title, each in zip(names, found, strict=True)}
    for (title, multiplier), (scale, features) in product(multipliers.items(), blocks.items()):
        yield name + title + scale, [each + multiplier for each in features]
