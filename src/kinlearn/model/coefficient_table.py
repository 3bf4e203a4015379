"""A model's coefficients as one table, which `kinlearn import` reads back."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from kinlearn._base.memory import require_memory
from kinlearn.families.distributional import ZERO
from kinlearn.families.ordinal import Ordinal
from kinlearn.families.tweedie import Tweedie
from kinlearn.model.coefficients import equation_titles
from kinlearn.model.fitted_table import FittedTable
from kinlearn.model.state_terms import state_terms
from kinlearn.tables.gap_codes import AMONG_NUMBERS
from kinlearn.tables.text import MISSING
from kinlearn.terms.coefficient_table import MOST_TERMS, VARIANCE
from kinlearn.terms.coefficients import SHARED, Coefficients
from kinlearn.terms.encoding import Encoding, Indicators
from kinlearn.terms.inputs import NEW, STAND_IN, CategoryInput, unused_label
from kinlearn.terms.reported import per_unit, unknown_effect
from kinlearn.terms.term_names import LONGEST_TERM


def _level_names(own: CategoryInput, level: int) -> list[str]:
    """A level's term names. One that pools several listed values gets a name for each of them."""
    keys = own.keys_by_level[level]
    if not (keys and STAND_IN.fullmatch(own.labels[level])):
        return [own.name(level)]
    return [own.title() + (" is missing" if key == MISSING else f"[{key}]") for key in keys]


def _terms(encoding: Encoding) -> tuple[list[list[str]], list[Indicators]]:
    """The names of each column of `_estimates`, and the categories that add columns to it.

    An automatic model names every level, since any that its table leaves out counts as unknown.
    """
    names = [[encoding.name(each, in_full=True)] for each in encoding.features]
    for own in encoding.indicators.values():
        for level in np.flatnonzero(own.by_level >= 0).tolist():
            names[own.by_level[level]] = _level_names(own.category, level)
    for k in encoding.only_times:
        names[k] = []
    more = list(encoding.indicators.values()) if encoding.is_automatic else []
    for own in more:
        category, base = own.category, own.category.base or 0
        unknown = f"{category.title()}[{unused_label(NEW, category.labels)}]"
        unknown = f"{category.column} is missing" if category.part == "band" else unknown
        names.append(_level_names(category, base) if own.base is None else [])
        names.append([unknown] * (category.unknown == "average"))
    return [*names, [encoding.intercept_name]], more


def _estimates(encoding: Encoding, more: list[Indicators], coef: np.ndarray) -> np.ndarray:
    """The estimates: the features'; for each of `more`, its base's and an unknown level's; the
    intercept."""
    values, zeros = per_unit(encoding, coef), np.zeros((*coef.shape[:-1], 1))
    added = (each for own in more for each in (zeros, unknown_effect(own, values)[..., None]))
    return np.concatenate([values[..., :-1], *added, values[..., -1:]], axis=-1)


def _rules(model: FittedTable) -> list[tuple[str, float, str | None]]:
    """The rows that hold rules and not coefficients. A label, a gap code or a fill value is a `level`."""
    rules: list[Any] = [(f"offset({each})", 1.0, None) for each in model.offsets]
    if not (family := model.predictor.family).has_usual_link:
        rules.append((f"link({family.link.name})", 0.0, None))
    if model.event is not None:
        rules.append((f"event({model.target})", 0.0, model.event))
    if isinstance(family, Ordinal):
        pairs = zip(family.thresholds, model.classes or (), strict=False)
        rules += [(f"ordinal threshold({model.target})", *each) for each in pairs]
    if model.predictor.zeros:  # so that `import` does not take its terms for interactions
        rules.append((f"zero inflation({model.target})", 0.0, None))
    filled = (each for each in model.encoding.numbers if each.gaps == "filled")
    rules += [(f"fill({each.column})", 0.0, repr(each.fill)) for each in filled]
    for name, kind in (model.kinds() | dict.fromkeys(model.response.columns, "number")).items():
        codes = model.schema.codes.get(name, ())
        own = (code for code in codes if kind != "id" or code not in AMONG_NUMBERS)
        rules += [(f"missing({name})", 0.0, code) for code in own]
    return rules


def _variances(model: FittedTable) -> Iterator[pl.DataFrame]:
    """Rows for the levels' variances. A known level that is not listed has a variance of zero.

    A variance with no group applies to every row.
    """
    if model.predictor.shock_variance and model.predictor.is_marginal:
        yield pl.DataFrame({"term": VARIANCE, "estimate": model.predictor.shock_variance})
    for grouping, own in zip(model.groupings, model.predictor.level_variances or (), strict=False):
        levels = [*grouping.names, unused_label(NEW, grouping.names)]
        table = {"term": VARIANCE, "estimate": own, "group": grouping.name, "level": levels}
        yield pl.DataFrame(table).filter(own > 0)
    zeros = model.predictor.zeros
    for grouping, variance in zip(model.groupings, zeros.variances if zeros else (), strict=False):
        new = {"group": grouping.name, "level": unused_label(NEW, grouping.names)}
        yield pl.DataFrame({"term": f"{ZERO}:{VARIANCE}", "estimate": variance} | new)[
            : int(variance > 0)
        ]


def _settings(model: FittedTable) -> list[tuple[str, float, str | None]]:
    """Rows that record the fit's settings, so that `import` needs no options and need not guess."""
    family = model.predictor.family
    power = repr(family.power) if isinstance(family, Tweedie) else None
    rules: list[Any] = [("case(kept)", 0.0, None)] * model.keep_case
    if model.threshold is not None:
        rules.append((f"threshold({model.target})", 0.0, repr(model.threshold)))
    directions = model.encoding.directions.items()  # a table cannot hold the order of a category
    rules += [(f"{each.word}({name})", 0.0, None) for name, each in directions if each.keys is None]
    return rules if model.classes else [*rules, (f"family({family.public_name})", 0.0, power)]


def _entries(
    model: FittedTable, coefficients: Coefficients, terms: list[list[str]]
) -> Iterator[pl.DataFrame]:
    """The rows of the shared coefficients, then of each grouping. A term with no name is left out."""
    titles = equation_titles(model)
    names = pl.Series([terms[-1], *terms[:-1]], dtype=pl.List(pl.String))
    is_named = names.list.len().to_numpy() > 0
    for g, grouping in [(SHARED, None), *enumerate(model.named_groupings, model.first_named)]:
        values = np.roll(coefficients.dense(g), 1, axis=2)  # the intercept comes first
        is_listed = (values != 0) | (np.arange(len(terms)) == 0) | (grouping is None)
        level, equation, feature = found = np.nonzero(is_listed & is_named)
        group, levels = (grouping.name, grouping.names) if grouping else (None, [None])
        table = {
            "term": names.gather(feature),
            "estimate": values[found],
            "group": pl.repeat(group, len(level), dtype=pl.String, eager=True),
            "level": pl.Series(levels, dtype=pl.String).gather(level),
            "plane": pl.Series(titles).gather(equation),
        }
        yield pl.DataFrame(table).explode("term")


def coefficient_table(model: FittedTable, is_export: bool = False) -> pl.DataFrame:
    """`term` and `estimate`, on the family's scale, with `group` and `level` for each deviation."""
    predictor, (terms, more) = model.predictor, _terms(model.encoding)
    every = [name for each in terms for name in each]
    if is_export and (len(every) > MOST_TERMS or max(map(len, every)) > LONGEST_TERM):
        raise ValueError(
            f"A table has room for {MOST_TERMS:,} terms of up to {LONGEST_TERM:,} characters: export "
            "--to python, or use the model's coefficients from Python."
        )
    coefficients = predictor.coefficients.mapped(partial(_estimates, model.encoding, more))
    if (calibration := predictor.calibration) and not predictor.linear.is_paired:
        coefficients = coefficients.scaled(calibration.slope, calibration.shift)
    states, shift = state_terms(model, is_export)
    coefficients = coefficients.scaled(1.0, shift) if shift.any() else coefficients
    size = sum(each.size for each in coefficients.deviations) * sum(map(len, terms)) / len(terms)
    require_memory(20.0 * size, "The table of coefficients", "export to SQL or Python")
    titles, encoding = equation_titles(model), model.encoding
    mean = [[] if k in encoding.only_others else names for k, names in enumerate(terms)]
    frames = list(_entries(model, coefficients, mean))
    if zeros := predictor.zeros:
        own = encoding.others[ZERO]
        used = {
            k % len(terms) for each in (own.fixed, *(g.columns for g in own.groups)) for k in each
        }
        named = [[f"{ZERO}:{name}" for name in names if k in used] for k, names in enumerate(terms)]
        found = zeros.linear.coefficients.mapped(partial(_estimates, encoding, more))
        frames += [
            f.filter(pl.col("group").is_null() | (pl.col("estimate") != 0))
            for f in _entries(model, found, named)
        ]
    types = {"term": pl.String, "estimate": pl.Float64, "level": pl.String}
    rules = pl.DataFrame(_rules(model) + _settings(model) * is_export, types, orient="row")
    rules = pl.concat([*_variances(model), rules], how="diagonal")
    frame = pl.concat([*frames, states, rules], how="diagonal")
    if predictor.family.ratio and not model.classes:
        is_rule = pl.int_range(pl.len()) >= pl.len() - len(rules)
        # A date's slope puts the intercept in 1970, where its ratio may be too large to read back.
        has_ratio = ~is_rule & (pl.col("estimate").abs() < 200)
        frame = frame.with_columns(ratio=pl.when(has_ratio).then(pl.col("estimate").exp()))
    return frame.drop(["plane"] * (len(titles) == 1))
