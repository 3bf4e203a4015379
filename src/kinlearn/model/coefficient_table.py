"""A model's coefficients as one table, which `kinlearn import` reads back."""

from typing import Any

import numpy as np
import polars as pl

from kinlearn._base.memory import require_memory
from kinlearn.model.coefficients import plane_titles
from kinlearn.model.fitted_table import FittedTable
from kinlearn.model.plain import RARE, plain_coefficients, plain_recipe
from kinlearn.tables.gap_codes import AMONG_NUMBERS
from kinlearn.terms.factors import Factor
from kinlearn.terms.formula_recipe import FormulaRecipe
from kinlearn.terms.term_names import DAYS


def _terms(recipe: FormulaRecipe) -> list[list[str]]:
    """Each feature's names. The rare levels of a category share a feature, and each gets a row."""
    labels = {variable: each.tolist() for variable, each in recipe.encoding.levels.items()}

    def names(factor: Factor) -> list[str]:
        column, name = factor.variable.column, factor.name(labels)
        if factor.level is None:
            is_date = recipe.columns[column] == "date" and not factor.variable.functions
            return [factor.spelled_out(str(factor.variable) + DAYS * is_date)]
        pairs = zip(*recipe.spellings.get(column, ((), ())), strict=True)
        rare = (key for key, own in pairs if own.strip() == RARE and name == f"{column}[{own}]")
        return [f"{column}[{key}]" for key in rare] or [name] if RARE in name else [name]

    found = [list(map(names, each)) for each in recipe.encoding.features]
    return [each[0] if len(each) == 1 else [":".join(own[0] for own in each)] for each in found]


def _rules(model: FittedTable) -> list[tuple[str, float, str | None]]:
    """The terms that are no coefficients: each offset, an unusual link, and each code for a gap."""
    rules: list[Any] = [(f"offset({each})", 1.0, None) for each in model.offsets]
    if not (family := model.predictor.family).has_usual_link:
        rules.append((f"link({family.link.name})", 0.0, None))
    for name, kind in (model.kinds() | {model.target_column: "number"}).items():
        codes = model.schema.codes.get(name, ())
        own = (code for code in codes if kind != "id" or code not in AMONG_NUMBERS)
        rules += [(f"missing({name})", 0.0, code) for code in own]
    return rules


def coefficient_table(model: FittedTable) -> pl.DataFrame:
    """`term` and `estimate`, on the family's scale, with `group` and `level` for each deviation.

    A gap adds its own term's estimate in place of the column's others, and a new level adds nothing.
    """
    predictor, (recipe, matrix) = model.predictor, plain_recipe(model)
    coefficients, calibration = plain_coefficients(model, matrix), predictor.calibration
    if calibration and not predictor.planes.paired:
        coefficients = coefficients.scaled(calibration.slope)
        coefficients.shared[:, -1] += calibration.shift
    has_column = "intercept" in map(str.lower, recipe.columns)
    terms = [*_terms(recipe), ["(Intercept)" if has_column else "Intercept"]]
    groupings = [each for each in model.all_groupings if each.columns]
    size = sum(each.size for each in coefficients.deviations) * sum(map(len, terms)) / len(terms)
    require_memory(20.0 * size, "The table of coefficients", "export to SQL or Python")
    titles, frames = plane_titles(model), []
    for g, grouping in enumerate([None, *groupings], -1):
        values = np.roll(coefficients.dense(g), 1, axis=2)  # the intercept comes first
        is_listed = (values != 0) | (np.arange(len(terms)) == 0) | (grouping is None)
        level, plane, feature = found = np.nonzero(is_listed)
        table = {
            "term": pl.Series([terms[-1], *terms[:-1]]).gather(feature),
            "estimate": values[found],
            "group": pl.repeat(
                grouping.name if grouping else None, len(level), dtype=pl.String, eager=True
            ),
            "level": pl.Series(grouping.names if grouping else [None], dtype=pl.String).gather(
                level
            ),
            "plane": pl.Series(titles).gather(plane),
        }
        frames.append(pl.DataFrame(table).explode("term"))
    types = {"term": pl.String, "estimate": pl.Float64, "level": pl.String}
    rules = pl.DataFrame(_rules(model), types, orient="row")
    frame = pl.concat([*frames, rules], how="diagonal")
    if predictor.family.ratio and not model.classes:
        is_rule = pl.int_range(pl.len()) >= pl.len() - len(rules)
        frame = frame.with_columns(ratio=pl.when(~is_rule).then(pl.col("estimate").exp()))
    return frame.drop(["plane"] * (len(titles) == 1))
