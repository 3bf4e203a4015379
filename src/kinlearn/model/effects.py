"""A model's effects with their uncertainty, in the user's units, as rows for `show` and the report."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import scipy

from kinlearn.families.special import Z_95
from kinlearn.mixed import inference
from kinlearn.mixed.fit import MixedFit
from kinlearn.mixed.variances import PosteriorVariance
from kinlearn.model.coefficients import INTERCEPT, plane_titles
from kinlearn.model.curves import curve_points, held_at_zero, smooth_points
from kinlearn.model.mixed import MixedModel
from kinlearn.model.table_model import TableModel
from kinlearn.tables.table import fold, listing
from kinlearn.terms.formula_recipe import FormulaRecipe
from kinlearn.terms.planes import UNSEEN
from kinlearn.terms.recipe import Recipe
from kinlearn.terms.terms import INTERCEPT as ONES

_GET_UNSHRUNK = "For unshrunk effects with p-values, pass fit a --formula."


def effects_summary(model: TableModel) -> dict[str, Any]:
    """The tables that the model can give, and `caveats` on how to read its coefficients."""
    tables: dict[str, list[pl.DataFrame]] = {}
    if model.mixed:
        for plane, title in enumerate(plane_titles(model)):
            for name, table in _mixed_tables(model.mixed, plane, model.recipe).items():
                tables.setdefault(name, []).append(table.with_columns(plane=pl.lit(title)))
    elif isinstance(variance := model.predictor.variance, PosteriorVariance):
        coef, covariance = model.predictor.planes.values[UNSEEN, 0], _ridge_covariance(variance)
        shared = _shared_effects(model.recipe, coef, covariance, has_ratio=False)
        tables["fixed_effects"] = [shared.with_columns(plane=pl.lit(model.target))]
    rows = {name: pl.concat(each).fill_nan(None).to_dicts() for name, each in tables.items()}
    if (mixed := model.mixed) and mixed.curves:
        curves = [
            curve | {"plane": title}
            for title, fit in zip(plane_titles(model), mixed.fits, strict=True)
            for curve in curve_points(fit, mixed.curves, model.recipe)
        ]
        bent = {(curve["term"], curve["plane"]) for curve in curves}
        fixed = [row for row in rows["fixed_effects"] if (row["term"], row["plane"]) not in bent]
        rows |= {"fixed_effects": fixed, "curves": curves}
    elif mixed and mixed.formula and isinstance(model.recipe, FormulaRecipe):
        smooths = [
            points | {"plane": title}
            for title, fit in zip(plane_titles(model), mixed.fits, strict=True)
            for points in smooth_points(fit, model.recipe.encoding)
        ]
        for points in smooths:
            rows.setdefault("surfaces" if "z" in points else "curves", []).append(points)
    return rows | {
        "trees": _trees(model),
        "ratio": _ratio(model),
        "caveats": _caveats(model, bool(tables)),
    }


def _trees(model: TableModel) -> dict[str, float] | None:
    """`weight` is that of the readable model in the blend."""
    if not ((mixed := model.mixed) and mixed.trees):
        return None
    n_trees = sum(len(forest.leaves) for forest in mixed.trees.forests)
    return {"n_trees": n_trees, "gain": mixed.trees.gain, "weight": mixed.weight}


def _ratio(model: TableModel) -> str | None:
    """What exp(estimate) is, where it means something."""
    return model.mixed.fits[0].family.ratio if model.mixed else None


def _caveats(model: TableModel, has_errors: bool) -> list[str]:
    mixed = model.mixed
    ratio, caveats = _ratio(model), []
    if mixed and mixed.added and not mixed.is_imported:
        caveats.append(
            "The model has been refreshed. Changed coefficients have no standard errors, and the other "
            "errors and the variances are those of the first fit."
        )
    if not (mixed.formula or mixed.is_imported) if mixed else model.predictor.is_linear:
        lacking = "" if has_errors else ", and have no standard errors"
        caveats.append(f"These effects are shrunk towards zero{lacking}. {_GET_UNSHRUNK}")
        if has_errors and model.recipe.categories():
            caveats.append("A category's levels are measured against their mean.")
    if model.classes and not mixed and model.predictor.is_linear:
        is_plain = model.calibration is None or model.calibration.slope == 1
        caveats += ["They are scores, not log odds: for those, fit with --family binomial."] * (
            not is_plain
        )
    elif mixed and not (family := mixed.fits[0].family).is_quadratic:
        against = " against all the others" * (len(mixed.fits) > 1)
        meaning = f"; each ratio is the {ratio} for one more unit" * bool(ratio)
        caveats.append(f"Estimates are {family.link.units}{against}{meaning}.")
    return caveats


def _with_added(fixed: pl.DataFrame, mixed: MixedModel, plane: int, recipe: Recipe) -> pl.DataFrame:
    """A coefficient that was changed or imported has no standard error."""
    assert mixed.added is not None
    added = recipe.coefficients(mixed.added.shared[plane])
    names = [*recipe.names(), "Intercept" if mixed.formula else INTERCEPT]
    changes = pl.DataFrame({"term": names, "added": added}).unique("term", maintain_order=True)
    changes = changes if mixed.is_imported else changes.filter(pl.col("added") != 0)
    fixed = fixed.clear() if mixed.is_imported else fixed
    fixed = fixed.join(changes, "term", "full", coalesce=True, maintain_order="left_right")
    estimate = pl.col("estimate").fill_null(0) + pl.col("added").fill_null(0)
    errors = pl.when(pl.col("added").is_null()).then(
        pl.exclude("term", "estimate", "ratio", "added")
    )
    ratio = {"ratio": estimate.exp()} if "ratio" in fixed.columns else {}
    return fixed.with_columns(errors, estimate=estimate, **ratio).drop("added")


def _mixed_tables(mixed: MixedModel, plane: int, recipe: Recipe) -> dict[str, pl.DataFrame]:
    fit = mixed.fits[plane]
    if mixed.formula:
        fixed = inference.fixed_effects(fit)
    else:
        # The curves' ramps follow the features, and a refresh may have added more.
        own = (
            np.eye(recipe.width + 1, len(fit.effects.coef))
            * (np.arange(recipe.width + 1) < mixed.width)[:, None]
        )
        own[-1, -1] = 1.0
        coef, covariance = own @ fit.effects.coef, own @ fit.effects.coef_covariance() @ own.T
        fixed = _shared_effects(recipe, coef, covariance, bool(fit.family.ratio))
        # A block with no variance is held at zero. That is a lack of evidence, not certainty.
        held = [k for k in held_at_zero(fit) if k < mixed.width]
        is_free = ~pl.int_range(pl.len()).is_in(held)
        fixed = fixed.with_columns(pl.when(is_free).then(pl.exclude("term", "estimate", "ratio")))
    if mixed.added:
        fixed = _with_added(fixed, mixed, plane, recipe)
    components = inference.variance_components(in_units(fit, recipe))
    # Of the slopes that were tried unasked, those that do not vary are no news.
    is_news = (pl.col("std_dev") > 0) | (pl.col("term") == "Intercept") | bool(mixed.formula)
    return {
        "fixed_effects": fixed,
        "variance_components": components.filter(pl.col("group") != "shared", is_news),
        "variance_shares": inference.variance_shares(fit)[: None if fit.effects.groups else 0],
        "correlations": inference.correlations(fit),
    }


def in_units(fit: MixedFit, recipe: Recipe) -> MixedFit:
    """With each group's slopes per unit of the column. Its intercept stays that of the average row."""
    groups = []
    for group in fit.effects.groups:
        scale = np.append(recipe.scale, 1.0)[group.columns]
        values, errors = group.values / scale, group.std_errors / scale
        covariance = group.covariance / np.outer(scale, scale)
        groups.append(replace(group, values=values, std_errors=errors, covariance=covariance))
    return replace(fit, effects=replace(fit.effects, groups=tuple(groups)))


def _ridge_covariance(variance: PosteriorVariance) -> np.ndarray:
    """Of the shared plane, on the features as they were given."""
    change = np.diag(np.append(1 / variance.scale * np.ones_like(variance.origin), 1.0))
    change[-1, :-1] = -variance.origin / variance.scale
    return variance.noise * change @ variance.covariance @ change.T


def _shared_effects(
    recipe: Recipe, coef: np.ndarray, covariance: np.ndarray, has_ratio: bool
) -> pl.DataFrame:
    """Shrunk coefficients with their posterior intervals. A p-value would not be valid for them."""
    change = recipe.coefficients(np.eye(len(coef))).T
    estimates = change @ coef
    # Moving all of a category's levels together changes no prediction, so that is not counted as error.
    for start, stop, _ in recipe.categories():
        change[:, start:stop] -= change[:, start:stop].mean(axis=1, keepdims=True)
    errors = np.sqrt(np.maximum(((change @ covariance) * change).sum(axis=1), 0))
    ends = {"lower": estimates - Z_95 * errors, "upper": estimates + Z_95 * errors}
    table = {
        "term": [*recipe.names(), INTERCEPT],
        "estimate": estimates,
        "std_error": errors,
    } | ends
    if has_ratio:
        with np.errstate(over="ignore"):
            table |= {"ratio": np.exp(estimates)} | {
                f"ratio_{k}": np.exp(v) for k, v in ends.items()
            }
    return pl.DataFrame(table)


def ranking(model: TableModel, name: str) -> list[dict[str, Any]]:
    """A grouping's levels, from the highest effect down, each with its 95% interval.

    `above` is the probability that the level's effect is above that of an average level.
    """
    names = [each.name for each in model.all_groupings if each.columns]
    typed = fold(name.replace("/", ":"))
    places = [k for k, each in enumerate(names) if typed == fold(each.replace("/", ":"))]
    places = places or [k for k, each in enumerate(names) if fold(each).endswith(f":{typed}")]
    if len(places) != 1:
        known = f"it has {listing(names)}" if names else "it was fitted without one"
        raise ValueError(f"The model has no grouping {name!r} to rank; {known}.")
    grouping, tables = model.all_groupings[places[0]], []
    for title, (term, values, errors) in zip(
        plane_titles(model), _level_effects(model, places[0]), strict=True
    ):
        with np.errstate(all="ignore"):
            above = np.nan_to_num(scipy.special.ndtr(values / errors), nan=0.5)
        table = {
            "level": grouping.names,
            "rows": grouping.rows,
            "estimate": values,
            "std_error": errors,
        }
        table |= {"lower": values - Z_95 * errors, "upper": values + Z_95 * errors, "above": above}
        ordered = pl.DataFrame(table).sort("estimate", descending=True, maintain_order=True)
        labels = {"group": pl.lit(grouping.name), "term": pl.lit(term), "plane": pl.lit(title)}
        tables.append(ordered.with_row_index("rank", 1).with_columns(**labels))
    return pl.concat(tables).to_dicts()


def _level_effects(model: TableModel, grouping: int) -> list[tuple[str, np.ndarray, np.ndarray]]:
    """For each plane: the intercept, or with none the first slope; its effects; and their errors."""
    if model.mixed:
        if model.mixed.added:
            raise ValueError(
                "A refreshed or imported model has no intervals to rank by: use kinlearn fit."
            )
        fits = (in_units(fit, model.recipe) for fit in model.mixed.fits)
        groups = [next(g for g in fit.effects.groups if g.grouping == grouping) for fit in fits]
        k = int(np.argmax(groups[0].columns == ONES))
        term = model.mixed.fits[0].terms.feature_name(int(groups[0].columns[k]))
        return [(term, group.values[:, k], group.std_errors[:, k]) for group in groups]
    if not isinstance(variance := model.predictor.variance, PosteriorVariance):
        family = "binomial" if model.classes else "gaussian"
        raise ValueError(f"This model has no intervals to rank by: fit it with --family {family}.")
    levels, tasks = model.predictor.planes.values[:, 0, -1], np.arange(len(model.tasks))
    unknown = variance.of_scores(np.zeros((len(tasks), model.recipe.width)), tasks)
    return [("Intercept", levels[:-1] - levels[UNSEEN], np.sqrt(np.maximum(unknown, 0)))]
