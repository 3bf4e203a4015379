"""A mixed model's residuals, and targets that are simulated from it."""

from dataclasses import replace

import numpy as np
import polars as pl

from kinlearn._base.memory import require_memory
from kinlearn._base.notices import warn_of
from kinlearn.datasets.measures import read_weights, transformed
from kinlearn.datasets.targets import target_values
from kinlearn.mixed.fit import MixedFit
from kinlearn.mixed.simulation import new_effects, new_states
from kinlearn.model.fitted_table import FittedTable, without_gaps
from kinlearn.model.reference_grid import formula_fit
from kinlearn.tables.column_type import Kinds
from kinlearn.tables.groupings import read_groups
from kinlearn.tables.schema import gaps_in
from kinlearn.tables.table import Table, listing
from kinlearn.terms.design import Design

RESIDUALS = ("response", "pearson", "deviance", "normalized")
GROUP_DRAWS = ("new", "fitted")


def fitted_predictions(model: FittedTable, design: Design) -> np.ndarray:
    """The predictions. Until a model is saved, a row at a time of training has its own state."""
    predictions, fit = model.predictor.predict(design), model.description.fits[0]
    if (is_past := _are_past(fit, design)).any():
        scores = fit.fitted_scores(design.take(is_past))
        predictions[is_past] = model.predictor.family.mean(scores[:, None])
    return predictions


def _are_past(fit: MixedFit, design: Design) -> np.ndarray:
    return fit.history.has(design) if fit.history else np.zeros(design.shape[0], bool)


def _noise_ratios(fit: MixedFit, design: Design) -> np.ndarray:
    return fit.correlated.relative(design) if fit.correlated else np.ones(design.shape[0])


def _series(model: FittedTable, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Under correlated noise: each row's series, and whether it lacks one."""
    assert model.encoding.residual is not None
    ids = model.encoding.residual.ids
    if absent := [name for name in ids if name not in table.frame.columns]:
        raise ValueError(
            f"The noise is {model.encoding.residual}, so this needs the column {absent[0]!r}."
        )
    gaps = [np.zeros(table.n_rows, bool), *(gaps_in(table.column(name), "id") for name in ids)]
    return read_groups(table, ids, model.keep_case).codes, np.any(gaps, axis=0)


def residual_table(model: FittedTable, design: Design, kind: str) -> pl.DataFrame:
    """`observed`, `fitted` and `residual`. Pearson and deviance residuals have a variance near 1."""
    family, predictions = model.predictor.family, fitted_predictions(model, design)
    fitted = predictions[:, 1] if model.classes else predictions
    noise = model.description.fits[0].variance.noise * (1 - (model.description.tree_gain or 0.0))
    noise += model.predictor.shock_variance if noise else 0.0
    residuals, ratios = design.target - fitted, _noise_ratios(model.description.fits[0], design)
    if kind in ("pearson", "normalized"):
        variances = np.maximum(family.variance(fitted) * (noise or 1.0) * ratios, 1e-300)
        residuals *= np.sqrt(design.weights / variances)
    elif kind == "deviance":
        deviances = np.maximum(design.weights * family.deviance(design.target, predictions), 0)
        residuals = np.sign(residuals) * np.sqrt(deviances / ratios / (noise or family.dispersion))
    columns = {"observed": design.target.astype(float), "fitted": fitted, "residual": residuals}
    return pl.DataFrame(columns)


def residuals_of(
    model: FittedTable, table: Table, kind: str, weights: np.ndarray | None = None
) -> pl.DataFrame:
    """A row for each of a table's, with nulls where one lacks a value."""
    fit, target = formula_fit(model, "residuals"), model.response.column
    kinds: Kinds = dict.fromkeys(model.response.columns, "category" if model.classes else "number")
    table = model.schema.reading(model.kinds(table) | kinds).read(table)[1]
    design, is_blank = _design(model, fit, table, weights, kind != "response")
    gaps = [gaps_in(table.column(name), each) for name, each in kinds.items()]
    if noise := fit.correlated if kind == "normalized" else None:
        series, is_unnamed = _series(model, table)
        gaps.append(is_unnamed)
    is_known = ~np.any([is_blank, *gaps], axis=0)
    known = table.keep(is_known)
    if model.classes:
        values = target_values(known, target, model.classes, model.keep_case)
    else:
        fit.family.check(values := transformed(known, model.response), f"The column {target!r}")
    found = residual_table(model, replace(design.take(is_known), target=values), kind)
    if noise and len(found):
        own = found.select("residual").to_numpy()
        own = noise.standardised(series[is_known], design.take(is_known), own)
        found = found.with_columns(residual=own[:, 0])
    places = pl.Series(np.cumsum(is_known) - 1).set(pl.Series(~is_known), None)
    return found.select(pl.all().gather(places))


def simulated(
    model: FittedTable,
    table: Table,
    n_draws: int,
    groups: str,
    random: np.random.Generator,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """(rows, draws) of the target, or for labels of 0 and 1. A row that lacks a value has NaN.

    The fixed effects and the variances are taken as known.
    """
    fit = formula_fit(model, "simulation")
    require_memory(6.0 * table.n_rows * n_draws, f"{n_draws:,} draws of each row", "ask for fewer")
    table = model.schema.reading(model.kinds(table)).read(table)[1]
    # The weights of counts and labels repeat rows, and do not change how one row varies.
    has_weights = fit.family.has_dispersion or not (
        model.classes or fit.family.link.is_multiplicative
    )
    design, is_blank = _design(model, fit, table, weights, has_weights, groups == "new")
    if groups == "new":
        codes = [
            read_groups(table, each.columns, model.keep_case).codes for each in model.groupings
        ]
        design = replace(design, groupings=tuple(codes))
        scores = design.add_offset(replace(fit.effects, groups=(), states=()).scores(design))
        draws = [new_effects(each, design, n_draws, random) for each in fit.effects.groups]
        draws += [new_states(each, design, n_draws, random) for each in fit.effects.states]
        means = fit.family.link.mean(sum(draws, scores + np.zeros(n_draws)))
    else:
        means = fitted_predictions(model, design).reshape(table.n_rows, -1)[:, [-1] * n_draws]
    precisions = design.weights if has_weights else np.ones(table.n_rows)
    values = fit.family.draw(means, precisions[:, None] / (fit.variance.noise or 1.0), random)
    if noise := fit.correlated:
        series, is_unnamed = _series(model, table)
        if (rows := ~(is_blank := is_blank | is_unnamed)).any():
            spreads, own = np.sqrt(precisions[rows, None]), design.take(rows)
            drawn = noise.correlated(series[rows], own, (values - means)[rows] * spreads)
            values[rows] = means[rows] + drawn * np.sqrt(noise.relative(own))[:, None] / spreads
    return np.where(is_blank[:, None], np.nan, values)


def _design(
    model: FittedTable,
    fit: MixedFit,
    table: Table,
    weights: np.ndarray | None,
    needs_weights: bool,
    has_new_groups: bool = False,
) -> tuple[Design, np.ndarray]:
    """A typed table's design, and which of its rows are blank."""
    design, notices = model.design(table, uses_history=True)
    design, _, is_blank = without_gaps(design, table, notices)
    is_weighted = not np.allclose(fit.checksum["weights"], 1.0) if fit.checksum else model.weight
    names = model.weight_columns
    if weights is not None:
        design = replace(design, weights=np.where(weights > 0, weights, 1.0))
    elif names and set(names) <= set(table.frame.columns):
        if needs_weights or model.response.trials:  # a share of no trials has no value
            is_blank |= ~(read_weights(table, model.weight, model.response) > 0)
    elif needs_weights and is_weighted:
        wanted = f"the column{'s' * bool(names[1:])} {listing(names)}" if names else "sample_weight"
        raise ValueError(f"The model was fitted with weights, so this needs {wanted}.")
    warn_of([n for n in notices if not (has_new_groups and n.topic[0] in ("earlier", "unseen"))])
    return design, is_blank
