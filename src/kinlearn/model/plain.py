"""Any recipe, with its curves, as a formula's: features in the user's units, with no centring."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from kinlearn.model.fitted_table import FittedTable
from kinlearn.tables.text import MISSING, Levels
from kinlearn.terms.coefficients import Coefficients
from kinlearn.terms.curves import Curves
from kinlearn.terms.encodings import CategoryEncoding, NumberEncoding
from kinlearn.terms.factors import GAP, Factor, Feature, Step
from kinlearn.terms.formula import Variable
from kinlearn.terms.formula_recipe import FormulaRecipe, Spellings, category_name
from kinlearn.terms.recipe import Recipe

RARE = "(rare)"
UNSEEN = "\0"  # no level has this key


def level_features(recipe: Recipe, column: str, part: str, keys: list[str]) -> np.ndarray:
    """The recipe's features at each of these levels, with zeros for those of other columns."""
    X, levels = np.zeros((len(keys), recipe.width)), Levels(np.arange(len(keys)), keys, keys, [])
    for encoding, span in zip(recipe.encodings, recipe.spans(), strict=True):
        if isinstance(encoding, CategoryEncoding) and (encoding.column, encoding.part) == (
            column,
            part,
        ):
            encoding.write(levels, X[:, span])
            X[:, span] = np.nan_to_num(X[:, span] - recipe.centre[span])
    return X


def _spellings(recipe: Recipe) -> dict[tuple[str, str], dict[str, str]]:
    """For each category, the name of each key. Rare ones that are listed share a name."""
    found: dict[tuple[str, str], dict[str, str]] = {}
    for each in recipe.encodings:
        if isinstance(each, CategoryEncoding):
            own = found.setdefault((each.column, each.part), {})
            rare = RARE + " " * (RARE in each.labels)
            own |= dict(zip(each.keys, each.labels, strict=True)) | dict.fromkeys(
                each.rare_keys, rare
            )
    return {name: {k: v for k, v in own.items() if k != MISSING} for name, own in found.items()}


def later_steps(
    recipe: Recipe, curves: Curves | None, encoding: NumberEncoding, j: int
) -> tuple[Step, ...]:
    """In days, the step that scores a date after training as a typical one."""
    scale, middle = float(recipe.scale[j]), float(recipe.centre[j] + encoding.origin)
    return tuple(
        ("after", end * scale + middle, typical * scale + middle)
        for column, end, typical in (curves.later if curves else ())
        if column == j
    )


class _Builder:
    """Collects features, and for each its row of the matrix that gives the model's lines and ramps."""

    def __init__(self, recipe: Recipe, curves: Curves | None) -> None:
        self.recipe, self.curves = recipe, curves
        self.features: list[Feature] = []
        self.rows: list[np.ndarray] = []
        self.average = self.expanded(np.zeros((1, recipe.width)))[0]
        self.constant = self.average.copy()

    def expanded(self, X: np.ndarray) -> np.ndarray:
        if not self.curves:
            return X
        own, later = np.split(X, [width := len(self.curves.low)], axis=1)
        lines, ramps = np.split(self.curves.expand(own), [width], axis=1)
        return np.hstack([lines, later, ramps])

    def add(self, factor: Factor, places: Any, values: Any) -> None:
        self.features.append((factor,))
        self.rows.append(np.zeros(len(self.constant)))
        self.rows[-1][places] = values

    def category(self, column: str, part: str, names: dict[str, str]) -> None:
        """Levels are measured against an unseen one, whose own effect goes into the constant."""
        keys = [*{name: key for key, name in names.items()}.values(), MISSING, UNSEEN]
        *rows, unseen = self.expanded(level_features(self.recipe, column, part, keys))
        self.constant += unseen - self.average
        for level, row in zip([*range(len(rows) - 1), GAP], rows, strict=True):
            self.add(
                Factor(Variable(category_name(column, part)), level), slice(None), row - unseen
            )

    def number(self, encoding: NumberEncoding, span: slice) -> None:
        recipe, curves, j, variable = (
            self.recipe,
            self.curves,
            span.start,
            Variable(encoding.column),
        )
        scale, middle = float(recipe.scale[j]), float(recipe.centre[j] + encoding.origin)
        is_held = curves is not None and j < len(curves.low)
        spans = zip(curves.curves, curves.spans, strict=True) if curves else ()
        own, places = [(c, s) for c, s in spans if c.column == j], list(range(j, span.stop))
        after = later_steps(recipe, curves, encoding, j)
        held: tuple[Step, ...] = (("clip", *encoding.limits),) if encoding.limits else ()
        probes = np.zeros((2, recipe.width))
        encoding.write(np.array([middle, np.nan]), probes[:, span])
        probes[:, span] = (probes[:, span] - recipe.centre[span]) / recipe.scale[span]
        known, gap = self.expanded(probes)
        self.constant[places] = known[places]
        if all(curve.has_line or curve.title for curve, _ in own):
            ends = (curves.low[j], curves.high[j]) if curves and is_held else ()
            low, high = [float(end * scale + middle) for end in ends] or (0.0, 0.0)
            self.add(
                Factor(variable, steps=held + (*after, ("clip", low, high)) * is_held), j, 1 / scale
            )
            self.constant[j] = -middle / scale
        for curve, ramps in own:
            knots, later = (curve.knots * scale + middle).tolist(), recipe.width - len(curves.low)  # type: ignore[union-attr]
            first: tuple[Step, ...] = (
                after
                if curve.has_line
                else (("wrap", knots[0], float(np.ptp(curve.knots)) * scale),)
            )
            places += (columns := [k + later for k in ramps])
            mixing = np.eye(len(columns)) - (0 if curve.has_line else 1 / len(columns))
            self.constant[columns] = -curve.centres
            for row, (low, high) in zip(mixing, pairwise(knots), strict=True):
                self.add(Factor(variable, steps=(*held, *first, ("ramp", low, high))), columns, row)
        self.add(Factor(variable, GAP), places, (gap - self.constant)[places])


def _with_equals(recipe: FormulaRecipe) -> FormulaRecipe:
    """A level that is a number is found by its value, and any other by its place among the names."""
    levels, spellings = recipe.encoding.levels, recipe.spellings
    spellings = {
        n: (
            [k for k in keys if k != MISSING],
            [v for k, v in zip(keys, names, strict=True) if k != MISSING],
        )
        for n, (keys, names) in spellings.items()
    }

    def plain(factor: Factor) -> Factor:
        if factor.level in (None, GAP):
            return factor
        variable, level = (
            Variable(factor.variable.column),
            levels[factor.variable][factor.level].item(),
        )
        if isinstance(level, str):
            names = list(dict.fromkeys(spellings[variable.column][1]))
            return Factor(variable, names.index(level))
        return replace(
            factor, variable=variable, level=None, steps=(("equals", float(level), 0.0),)
        )

    features = [tuple(map(plain, each)) for each in recipe.encoding.features]
    return FormulaRecipe.of_features(features, spellings, recipe.columns)


def plain_recipe(model: FittedTable) -> tuple[FormulaRecipe, np.ndarray]:
    """The recipe, and M such that [its features, 1] @ M is the model's lines and then its ramps."""
    if isinstance(recipe := model.recipe, FormulaRecipe):
        return _with_equals(recipe), np.eye(len(recipe.scale) + 1, recipe.width) * bool(
            len(recipe.scale)
        )
    builder, categories = (
        _Builder(recipe, model.mixed.curves if model.mixed else None),
        _spellings(recipe),
    )
    spellings: Spellings = {}
    for encoding, span in zip(recipe.encodings, recipe.spans(), strict=True):
        if isinstance(encoding, NumberEncoding):
            builder.number(encoding, span)
        elif (name := category_name(*(key := (encoding.column, encoding.part)))) not in spellings:
            builder.category(*key, categories[key])
            spellings[name] = list(categories[key]), list(categories[key].values())
    plain = FormulaRecipe.of_features(builder.features, spellings, recipe.kinds())
    return plain, np.array([*builder.rows, builder.constant])


def plain_coefficients(model: FittedTable, matrix: np.ndarray) -> Coefficients:
    """The model's, ramps included, on the features of `plain_recipe`."""
    own, width = model.predictor.coefficients, model.recipe.width
    own = own if model.task else own.pooled()
    change = np.column_stack([matrix[:, :width], np.arange(len(matrix)) == len(matrix) - 1]).T
    shared = own.shared @ change
    if model.mixed and model.mixed.curves:
        shared += model.mixed.ramp_coef @ matrix[:, width:].T
    used = [np.flatnonzero(change[columns].any(axis=0)) for columns in own.columns]
    triples = zip(own.deviations, own.columns, used, strict=True)
    deviations = [values @ change[np.ix_(columns, kept)] for values, columns, kept in triples]
    return Coefficients(shared, [np.where(k == len(matrix) - 1, -1, k) for k in used], deviations)
