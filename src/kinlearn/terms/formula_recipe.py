"""The recipe of a formula: its own terms, in the user's units, and nothing else."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from kinlearn._base.notices import Notice
from kinlearn.tables.column_type import Kinds
from kinlearn.tables.letter_case import refuse_merged_levels
from kinlearn.tables.matching import positions
from kinlearn.tables.profile import Read, TableProfile
from kinlearn.tables.table import Table, listing
from kinlearn.tables.tallies import LevelTally, Tally
from kinlearn.tables.text import MISSING, Levels
from kinlearn.tables.variables import CYCLES, Variable
from kinlearn.terms import formula as formulas
from kinlearn.terms.encoding import FormulaEncoding, FrameProfile
from kinlearn.terms.factors import Factor, Feature
from kinlearn.terms.formula import Formula
from kinlearn.terms.levels import level_labels
from kinlearn.terms.recipe import Recipe
from kinlearn.terms.terms import INTERCEPT, Terms

Spellings = dict[str, tuple[list[str], list[str]]]  # by `category_name`: the keys, and their names
_SPREAD_ROWS = 5000


@dataclass
class FormulaRecipe(Recipe):
    """Features are neither centred nor scaled. A row that lacks a value has NaN among them."""

    encoding: FormulaEncoding
    columns: Kinds
    spellings: Spellings

    @classmethod
    def of(cls, formula: Formula, profile: TableProfile) -> "FormulaRecipe":
        """It takes one more pass, for the levels of C() and the knots of s()."""
        kinds = {each.column: profile.schema.kinds[each.column] for each in formula.variables}
        refuse_merged_levels(profile.source.name, profile.tallies)
        spellings = {
            each.column: (each.keys, each.names)
            for each in profile.tallies_for(kinds)
            if isinstance(each, LevelTally) and each.part == "category"
        }
        survey = partial(_survey, formula, spellings, profile.read)
        learned = FormulaEncoding.of(formula, profile.tables.map(survey).reduce(FrameProfile.merge))
        # The table's own groupings and offsets serve, as they match ids across sources.
        encoding = replace(learned, groupings=(), offsets=())
        zeros = np.zeros(len(encoding.features))
        recipe = cls([], zeros, zeros, zeros + 1, encoding, kinds, spellings)
        n_rows = profile.sample.n_rows
        some = np.random.default_rng(0).choice(n_rows, min(n_rows, _SPREAD_ROWS), replace=False)
        spread = recipe.features_of(profile.variables, some).std(axis=0)
        return replace(recipe, spread=spread[: len(zeros)])

    @classmethod
    def of_features(
        cls, features: list[Feature], spellings: Spellings, kinds: Kinds
    ) -> "FormulaRecipe":
        """With no formula. A category's levels are its distinct names, in the order of `spellings`."""
        labels = {
            formulas.Variable(name): list(dict.fromkeys(names))
            for name, (_, names) in spellings.items()
        }
        names = tuple(":".join(factor.name(labels) for factor in each) for each in features)
        terms = Terms(feature_names=names)
        levels = {variable: np.array(each, str) for variable, each in labels.items()}
        encoding = FormulaEncoding("", None, tuple(features), levels, (), (), terms)
        zeros = np.zeros(len(features))
        return cls([], zeros, zeros + 1, zeros + 1, encoding, kinds, spellings)

    def names(self) -> list[str]:
        return list(self.encoding.terms.feature_names)

    def kinds(self) -> Kinds:
        return dict(self.columns)

    def sources(self) -> list[tuple[str, ...]]:
        parts = self.parts
        columns = ((parts[f.variable.column][0] for f in each) for each in self.encoding.features)
        return [tuple(dict.fromkeys(each)) for each in columns]

    @property
    def parts(self) -> dict[str, tuple[str, str]]:
        """The column and the part that each of the encoding's columns stands for."""
        dates = [name for name, kind in self.columns.items() if kind == "date"]
        found = {category_name(name, part): (name, part) for name in dates for part in CYCLES}
        return found | {n: (n, "days" if k == "date" else k) for n, k in self.columns.items()}

    def curved(self) -> list[int]:
        features = self.encoding.features
        bent = {factor.variable for each in features for factor in each if factor.bends}
        return [k for k, each in enumerate(features) if all(f.variable in bent for f in each)]

    @property
    def required(self) -> list[str]:
        needed = (n for n in self.encoding.value_columns if n not in self.encoding.flagged)
        return list(dict.fromkeys(self.parts[name][0] for name in needed))

    def terms(self, groupings: dict[str, int]) -> Terms:
        if self.encoding.formula:
            return replace(self.encoding.terms, n_levels=tuple(groupings.values()))
        # An imported table has every level of a category, so a refit must shrink them.
        is_level = [any(f.level is not None or f.bends for f in e) for e in self.encoding.features]
        shrunk = tuple(np.flatnonzero(is_level).tolist())
        fixed = (INTERCEPT, *(k for k, flag in enumerate(is_level) if not flag))
        plain = super().terms(groupings)
        return replace(
            plain, fixed=fixed, shrunk=(shrunk,) * bool(shrunk), shrunk_names=("levels",)
        )

    def features_of(self, variables: list[Variable], rows: np.ndarray | int) -> np.ndarray:
        if not self.encoding.features:
            return np.zeros((rows if isinstance(rows, int) else len(rows), 1))
        frame = _frame(self.spellings, variables)
        return self.encoding.design(frame if isinstance(rows, int) else frame[rows])[0].features

    def apply(self, variables: list[Variable], n_rows: int) -> tuple[np.ndarray, list[Notice]]:
        if not self.encoding.features:
            return np.zeros((n_rows, 1)), []
        design, notices = self.encoding.design(_frame(self.spellings, variables))
        return design.features, notices

    _new_level = "they get no effect of it"

    def _known_levels(self) -> dict[str, list[str]]:
        return {name: keys for name, (keys, _) in self.spellings.items() if name in self.columns}

    def extended_by(self, tallies: list[Tally]) -> "FormulaRecipe":
        """Its terms are all that there are."""
        return self

    def describe(self, columns: Iterable[str]) -> list[str]:
        factors = {factor for feature in self.encoding.features for factor in feature}
        firsts = [
            f"{variable} = {level_labels(levels)[0]}"
            for variable, levels in self.encoding.levels.items()
            if Factor(variable, 0) not in factors
        ]
        dates = [name for name, kind in self.columns.items() if kind == "date"]
        groups = {"Levels are measured against": firsts, "Dates, as days since 1970": dates}
        return [f"{title}: {listing(names, 20, str)}." for title, names in groups.items() if names]


def category_name(column: str, part: str) -> str:
    """A date's weekday, month and hour are categories of their own."""
    return column if part == "category" else f"{column} {part}"


def _frame(spellings: Spellings, variables: list[Variable]) -> pl.DataFrame:
    """Numbers, days, and each category's levels under the names that training gave them."""
    columns = []
    for name, part, values in variables:
        if part in ("number", "days"):
            columns.append(pl.Series(name, values))
        elif isinstance(values, Levels) and (name := category_name(name, part)) in spellings:
            keys, names = spellings[name]
            found = zip(positions(keys, values.keys), values.keys, values.names, strict=True)
            levels = [
                None if key == MISSING else own if k < 0 else names[k] for k, key, own in found
            ]
            columns.append(pl.Series(levels, dtype=pl.String).gather(values.codes).alias(name))
    return pl.DataFrame(columns)


def _survey(formula: Formula, spellings: Spellings, read: Read, table: Table) -> Any:
    columns = {column.name: column for column in _frame(spellings, read(table))}
    blank = pl.zeros(table.n_rows, eager=True)  # stands in for the groupings
    needed = [columns.get(name, blank.alias(name)) for name in formula.columns]
    return FrameProfile.of(formula, pl.DataFrame(needed or [blank]))
