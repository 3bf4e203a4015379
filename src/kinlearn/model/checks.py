"""A mixed model's residuals, and targets that are simulated from it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from kinlearn._base.memory import require_memory
from kinlearn._base.notices import warn_of
from kinlearn.datasets.measures import read_weights, transformed
from kinlearn.datasets.targets import target_values
from kinlearn.families.distributional import DISPERSION, ZERO
from kinlearn.families.special import expit
from kinlearn.mixed.equation_fits import other_fits
from kinlearn.mixed.fit import MixedFit
from kinlearn.mixed.simulation import new_effects, new_states
from kinlearn.model.equations import at_own_states
from kinlearn.model.fitted_table import FittedTable, without_gaps
from kinlearn.model.predictor import Predictor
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
        predictions[is_past] = Predictor.predict(*at_own_states(model, design.take(is_past)))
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
    predictor, predictions = model.predictor, fitted_predictions(model, design)
    values = predictor.dispersion.values(design) if predictor.dispersion else None
    family, weights = predictor.dispersed(values, design.weights)
    fitted = predictions[:, 1] if model.classes else predictions
    noise = model.description.fits[0].variance.noise * (1 - (model.description.tree_gain or 0.0))
    noise += model.predictor.shock_variance if noise else 0.0
    residuals, ratios = design.target - fitted, _noise_ratios(model.description.fits[0], design)
    if kind in ("pearson", "normalized"):
        zeros = predictor.zeros.shares(design) if predictor.zeros else 0.0
        means = fitted / np.maximum(1 - zeros, 1e-100)  # of the rows that are no extra zero
        own = family.variance(means) * (noise or 1.0) * ratios / weights
        between = zeros * means**2 / (1.0 if family.has_dispersion else weights)
        residuals /= np.sqrt(np.maximum((1 - zeros) * (own + between), 1e-300))
    elif kind == "deviance":
        if predictor.zeros:
            raise ValueError("A zero-inflated model has no deviance residuals: use Pearson's.")
        deviances = np.maximum(weights * family.deviance(design.target, predictions), 0)
        residuals = np.sign(residuals) * np.sqrt(deviances / ratios / (noise or family.dispersion))
    columns = {"observed": design.target.astype(float), "fitted": fitted, "residual": residuals}
    return pl.DataFrame(columns)


def residuals_of(
    model: FittedTable, table: Table, kind: str, weights: np.ndarray | None = None
) -> pl.DataFrame:
    """A row for each of a table's, with nulls where one lacks a value."""
    fit, target = formula_fit(model, "residuals"), model.response.column
    if len(model.classes or ()) > 2:
        raise ValueError(
            "More than two labels have no one residual: check the model with simulate."
        )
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
    """(rows, draws) of the target, or for labels of their positions. A row that lacks a value has NaN.

    The fixed effects and the variances are taken as known.
    """
    fit = formula_fit(model, "simulation")
    require_memory(
        3.0 * table.n_rows * n_draws * max(len(model.classes or ()), 2),
        f"{n_draws:,} draws of each row",
        "ask for fewer",
    )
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
    scores_of = partial(
        _drawn_scores, design=design, n_draws=n_draws, random=random, are_new=groups == "new"
    )
    if len(model.classes or ()) > 2:
        if groups == "new":
            shares = fit.family.mean(
                np.stack(list(map(scores_of, model.description.fits)), axis=-1)
            )
        else:
            shares = fitted_predictions(model, design)[:, None]
        values = (shares[..., :-1].cumsum(axis=-1) < random.random((table.n_rows, n_draws, 1))).sum(
            -1
        )
        return np.where(is_blank[:, None], np.nan, values)
    others, predictor = other_fits(fit), model.predictor
    zeros: Any = 0.0
    if groups == "new":
        means = fit.family.link.mean(design.add_offset(scores_of(fit)))
        zeros = expit(scores_of(others[ZERO])) if ZERO in others else 0.0
    else:
        means = fitted_predictions(model, design).reshape(table.n_rows, -1)[:, [-1] * n_draws]
        zeros = predictor.zeros.shares(design)[:, None] if predictor.zeros else 0.0
        means /= np.maximum(1 - zeros, 1e-100)
    sizes = np.exp(scores_of(others[DISPERSION]).clip(-60, 60)) if DISPERSION in others else None
    family, precisions = predictor.dispersed(
        sizes, (design.weights if has_weights else 0 * design.weights + 1)[:, None]
    )
    values = family.draw(means, precisions / (fit.variance.noise or 1.0), random)
    values = values * (random.random(values.shape) >= zeros) if predictor.zeros else values
    if noise := fit.correlated:
        series, is_unnamed = _series(model, table)
        if (rows := ~(is_blank := is_blank | is_unnamed)).any():
            spreads, own = np.sqrt(precisions[rows]), design.take(rows)
            drawn = noise.correlated(series[rows], own, (values - means)[rows] * spreads)
            values[rows] = means[rows] + drawn * np.sqrt(noise.relative(own))[:, None] / spreads
    return np.where(is_blank[:, None], np.nan, values)


def _drawn_scores(
    fit: MixedFit, design: Design, n_draws: int, random: np.random.Generator, are_new: bool
) -> np.ndarray:
    """(rows, draws), before the offset. The random effects are the fitted ones unless they `are_new`."""
    if not are_new:
        return fit.effects.scores(design) + np.zeros(n_draws)
    draws = [new_effects(each, design, n_draws, random) for each in fit.effects.groups]
    draws += [new_states(each, design, n_draws, random) for each in fit.effects.states]
    return sum(draws, replace(fit.effects, groups=(), states=()).scores(design) + np.zeros(n_draws))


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
