"""A model's effects with their uncertainty, in the user's units, as rows for `show` and the report."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import scipy

from kinlearn.families.special import Z_95
from kinlearn.mixed import inference
from kinlearn.mixed.equation_fits import other_fits
from kinlearn.mixed.fit import MixedFit
from kinlearn.mixed.variances import PosteriorVariance
from kinlearn.model.coefficients import equation_titles
from kinlearn.model.curves import curve_points, held_at_zero
from kinlearn.model.table_model import TableModel
from kinlearn.tables.table import fold, listing
from kinlearn.terms.coefficients import with_width
from kinlearn.terms.encoding import Encoding
from kinlearn.terms.planes import UNSEEN
from kinlearn.terms.remarks import base_levels
from kinlearn.terms.terms import INTERCEPT

_GET_UNSHRUNK = "For unshrunk effects with p-values, pass fit a --formula."
_SHRUNK_AWAY = 1e-3  # a posterior variance below this share of the least unshrunk one means zero


def effects_summary(model: TableModel) -> dict[str, Any]:
    """The tables that the model can give, and `caveats` on how to read its coefficients."""
    tables: dict[str, list[pl.DataFrame]] = {}
    drawn: dict[str, list[dict[str, Any]]] = {"curves": []} if model.description.shape else {}
    for equation, fit in enumerate(_reported_fits(model)):
        title = equation_titles(model)[equation]
        curves = [] if model.description.is_imported else list(curve_points(fit, model.encoding))
        for name, table in _mixed_tables(model, fit, equation, curves).items():
            tables.setdefault(name, []).append(table.with_columns(plane=pl.lit(title)))
        for each in curves:
            drawn.setdefault("surfaces" if "z" in each else "curves", []).append(
                each | {"plane": title}
            )
    if (joint := _joint_fit(model)) is not None:
        named = {"plane": pl.lit(model.target)}
        tables |= {name: [own.with_columns(**named)] for name, own in _estimates(joint).items()}
    if isinstance(variance := model.predictor.variance, PosteriorVariance):
        covariance, coef = _covariance(variance), model.predictor.equations[UNSEEN, 0]
        shared = _shared_effects(model, coef, covariance, _are_estimated(model, variance))
        tables["fixed_effects"] = [shared.with_columns(plane=pl.lit(model.target))]
    if (panel := model.predictor.panel) and model.terms.names:
        coef = model.predictor.coefficients.shared[0]
        has_error = np.append(panel.covariance.diagonal()[model.terms.features] > 0, False)
        shared = _shared_effects(model, coef, panel.covariance, has_error)[
            :-1
        ]  # it has no intercept
        tables["fixed_effects"] = [shared.with_columns(plane=pl.lit(model.target))]
    rows = {name: pl.concat(each).fill_nan(None).to_dicts() for name, each in tables.items()}
    caveats = _caveats(model, bool(tables))
    return rows | drawn | {"trees": _trees(model), "ratio": _ratio(model), "caveats": caveats}


def _joint_fit(model: TableModel) -> MixedFit | None:
    """The fit that lists all the equations or thresholds, while its estimates are the model's."""
    fit = model.description.likelihood_fit
    return fit and fit.joint


def _estimates(fit: MixedFit) -> dict[str, pl.DataFrame]:
    return {
        "fixed_effects": inference.fixed_effects(fit),
        "variance_components": inference.variance_components(fit).filter(
            pl.col("group") != "shared"
        ),
        "correlations": inference.correlations(fit),
    }


def _reported_fits(model: TableModel) -> list[MixedFit]:
    """The fits, scaled by their weight in the model. With trees, they describe the model without them."""
    description, fits = model.description, []
    weight = description.weight if description.tree_gain is None else 1.0
    for fit in description.fits:
        coef, covariance = weight * fit.effects.coef, weight**2 * fit.effects.covariance
        fit = _with_scaled_groups(fit, np.full(len(coef), weight))
        effects = replace(fit.effects, coef=coef, covariance=covariance)
        terms = replace(fit.terms, feature_names=tuple(model.encoding.names))
        intervals = fit.variance_intervals if weight == 1 else None
        fits.append(replace(fit, effects=effects, terms=terms, variance_intervals=intervals))
    return fits


def _trees(model: TableModel) -> dict[str, float] | None:
    """A summary of the trees, or None. `weight` is that of the mixed model in the blend."""
    if (gain := model.description.tree_gain) is None:
        return None
    n_trees = sum(len(forest.leaves) for forest in model.predictor.forests)
    return {"n_trees": n_trees, "gain": gain, "weight": model.description.weight}


def _ratio(model: TableModel) -> str | None:
    """What exp(estimate) is, where it means something."""
    return model.predictor.ratio if model.description.is_mixed or model.predictor.panel else None


def _caveats(model: TableModel, has_errors: bool) -> list[str]:
    description, predictor, caveats = model.description, model.predictor, []
    if description.changes is not None and not description.is_imported:
        caveats.append(
            "The model has been refreshed. Changed coefficients have no standard errors, and the other "
            "errors and the variances are those of the first fit."
        )
    if predictor.panel and not has_errors:  # it has no covariates
        return []
    if model.encoding.is_automatic and predictor.has_coefficients:
        lacking = "" if has_errors else ", and have no standard errors"
        caveats.append(f"These effects are shrunk towards zero{lacking}. {_GET_UNSHRUNK}")
        if bases := base_levels(model.encoding):
            caveats.append(f"Levels are measured against {listing(bases, 20, str)}.")
        if model.classes and not predictor.ratio and not description.is_mixed:
            caveats.append("They are scores, not log odds: for those, fit with --family binomial.")
    if (description.is_mixed or predictor.panel) and not predictor.family.is_quadratic:
        against, ratio = "", _ratio(model)
        if len(description.fits) > 1 and description.fits[0].family.has_one_score:
            against = " against all the others"
        elif len(description.fits) > 1:
            against = ", and only differences between labels mean anything"
        meaning = f"; each ratio is the {ratio} for one more unit" * bool(ratio)
        caveats.append(f"Estimates are {predictor.family.link.units}{against}{meaning}.")
    is_listed = _joint_fit(model) or len(description.fits) == 1
    return caveats + (inference.equation_notes(description.fits[0]) if is_listed else [])


def _mixed_tables(
    model: TableModel, fit: MixedFit, equation: int, curves: list[dict[str, Any]]
) -> dict[str, pl.DataFrame]:
    fixed, has_formula = _fixed_effects(model, fit, equation), bool(model.encoding.formula)
    if not has_formula:  # a curve is drawn with its straight part
        fixed = fixed.filter(~pl.col("term").is_in([each["term"] for each in curves]))
    components = inference.variance_components(in_units(fit, model.encoding))
    # Of the slopes that were tried automatically, those that do not vary are not worth showing.
    is_shown = (pl.col("std_dev") > 0) | (pl.col("term") == "Intercept") | has_formula
    components = components.filter(pl.col("group") != "shared", is_shown)
    found = model.description.in_time
    in_time = [(e.group or "all rows", f"{e.term} in time", e.variance**0.5) for e in found]
    return {
        "fixed_effects": fixed,
        "variance_components": components.vstack(
            pl.DataFrame([(*row, None, None) for row in in_time], components.schema, orient="row")
        ),
        "variance_shares": inference.variance_shares(fit)[: None if len(fit.shares) > 1 else 0],
        "correlations": inference.correlations(fit),
    } | ({"states": _last_states(model, fit)} if fit.effects.states else {})


def _last_states(model: TableModel, fit: MixedFit) -> pl.DataFrame:
    table = inference.last_states(fit, [each.names for each in model.groupings])
    if table["time"].dtype == pl.Datetime:  # as JSON holds it
        text = pl.col("time").dt.strftime("%Y-%m-%d %H:%M:%S").str.strip_suffix(" 00:00:00")
        table = table.with_columns(text)
    return table.with_columns(pl.col("estimate", "std_error") * model.description.weight)


def _fixed_effects(model: TableModel, fit: MixedFit, equation: int) -> pl.DataFrame:
    """The table of fixed effects. A coefficient that was changed or imported has no standard error."""
    description, terms, width = model.description, model.terms, model.encoding.width
    if model.encoding.formula and description.is_as_fitted:
        return inference.fixed_effects(fit)
    listed = fit.whole if fit.family.has_one_score else fit  # an ordinal one has its thresholds
    changes = np.zeros(width + 1) if description.changes is None else description.changes[equation]
    coef, is_changed = model.predictor.coefficients.shared[equation], terms.of(changes) != 0
    if description.tree_gain is not None:
        coef = with_width(fit.effects.coef, width) + changes
    if model.encoding.formula:
        changed = pl.DataFrame({"term": [*terms.names, "Intercept"], "new": terms.of(coef)})
        return _with_changes(inference.fixed_effects(listed), changed.filter(is_changed))
    covariance = with_width(with_width(fit.effects.coef_covariance(), width).T, width)
    # A block with no variance is held at zero. That is a lack of evidence, not certainty.
    estimated = set(fit.effects.columns.tolist()) - held_at_zero(fit)
    has_error = np.isin([*terms.features, INTERCEPT], list(estimated)) & ~is_changed
    return _shared_effects(model, coef, covariance, has_error & (not description.is_imported))


def _with_changes(fixed: pl.DataFrame, changed: pl.DataFrame) -> pl.DataFrame:
    fixed = fixed.join(changed, "term", "full", coalesce=True, maintain_order="left_right")
    estimate = pl.coalesce("new", "estimate")
    errors = pl.when(pl.col("new").is_null()).then(pl.exclude("term", "estimate", "ratio", "new"))
    ratio = {"ratio": estimate.exp()} if "ratio" in fixed.columns else {}
    return fixed.with_columns(errors, estimate=estimate, **ratio).drop("new")


def _with_scaled_groups(fit: MixedFit, factors: np.ndarray) -> MixedFit:
    """The fit with its group effects times `factors`: one for each feature, and last the intercept's."""
    groups = []
    for group in fit.effects.groups:
        own = factors[group.columns]
        values, errors = group.values * own, group.std_errors * own
        covariance = group.covariance * np.outer(own, own)
        groups.append(replace(group, values=values, std_errors=errors, covariance=covariance))
    return replace(fit, effects=replace(fit.effects, groups=tuple(groups)))


def in_units(fit: MixedFit, encoding: Encoding) -> MixedFit:
    """With each group's slopes per unit of the column. Its intercept stays that of the average row."""
    return _with_scaled_groups(fit, np.append(1 / encoding.scale, 1.0))


def _covariance(variance: PosteriorVariance) -> np.ndarray:
    """The covariance of a ridge's shared coefficients, on the features as they were given."""
    change = np.diag(np.append(1 / variance.scale * np.ones_like(variance.origin), 1.0))
    change[-1, :-1] = -variance.origin / variance.scale
    return variance.noise * change @ variance.covariance @ change.T


def _are_estimated(model: TableModel, variance: PosteriorVariance) -> np.ndarray:
    """Which of a ridge's terms were estimated. An implausibly small variance marks one shrunk to zero."""
    encoding, own = model.encoding, model.terms.features
    relative = _covariance(variance).diagonal()[own] * (encoding.spread / encoding.scale)[own] ** 2
    return np.append(relative * model.n_rows > _SHRUNK_AWAY * variance.noise, True)


def _shared_effects(
    model: TableModel, coef: np.ndarray, covariance: np.ndarray, has_error: Any = True
) -> pl.DataFrame:
    """Shrunk coefficients with their posterior intervals. A p-value would not be valid for them."""
    estimates, change = model.terms.of(coef), model.terms.of(np.eye(len(coef))).T
    errors = np.sqrt(np.maximum(((change @ covariance) * change).sum(axis=1), 0))
    errors = np.where(has_error, errors, np.nan)
    ends = {"lower": estimates - Z_95 * errors, "upper": estimates + Z_95 * errors}
    table = {"term": model.terms.with_intercept, "estimate": estimates, "std_error": errors} | ends
    if _ratio(model):
        with np.errstate(over="ignore"):
            table["ratio"] = np.exp(estimates)
            table |= {f"ratio_{name}": np.exp(values) for name, values in ends.items()}
    return pl.DataFrame(table)


def ranking(model: TableModel, name: str) -> list[dict[str, Any]]:
    """A grouping's levels, from the highest effect down, each with its 95% interval.

    `above` is the probability that the level's effect is above that of an average level.
    """
    names = [each.name for each in model.named_groupings]
    typed = fold(name.replace("/", ":"))
    places = [k for k, each in enumerate(names) if typed == fold(each.replace("/", ":"))]
    places = places or [k for k, each in enumerate(names) if fold(each).endswith(f":{typed}")]
    if len(places) != 1:
        known = f"it has {listing(names)}" if names else "it was fitted without one"
        raise ValueError(f"The model has no grouping {name!r} to rank; {known}.")
    grouping, tables = model.named_groupings[places[0]], []
    effects = _level_effects(model, model.first_named + places[0])
    for title, (term, values, errors) in zip(equation_titles(model), effects, strict=True):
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
    """For each equation: the intercept, or with none the first slope; its effects; and their errors."""
    if model.predictor.panel:
        raise ValueError(
            "This model's levels move in time: rank them by kinlearn forecast --totals."
        )
    if model.description.is_mixed:
        if not model.description.is_as_fitted:
            raise ValueError(
                "A refreshed or imported model has no intervals to rank by: use kinlearn fit."
            )
        fits = [in_units(fit, model.encoding) for fit in _reported_fits(model)]
        prefix = ""
        for name, other in other_fits(fits[0]).items():  # it may be only in another equation
            if all(each.grouping != grouping for each in fits[0].effects.groups):
                fits, prefix = [other], f"{name}:"
        if all(each.grouping != grouping for each in fits[0].effects.groups):
            raise ValueError("That grouping has only states in time: show lists them, unranked.")
        groups = [next(g for g in fit.effects.groups if g.grouping == grouping) for fit in fits]
        k = int(np.argmax(groups[0].columns == INTERCEPT))
        term = prefix + fits[0].terms.feature_name(int(groups[0].columns[k]))
        return [(term, group.values[:, k], group.std_errors[:, k]) for group in groups]
    if not isinstance(variance := model.predictor.variance, PosteriorVariance):
        family = "binomial" if model.classes else "gaussian"
        raise ValueError(f"This model has no intervals to rank by: fit it with --family {family}.")
    levels, tasks = model.predictor.equations[:, 0, -1], np.arange(len(model.tasks))
    unknown = variance.of_scores(np.zeros((len(tasks), model.encoding.width)), tasks)
    return [("Intercept", levels[:-1] - levels[UNSEEN], np.sqrt(np.maximum(unknown, 0)))]
