"""What marginal means, tests and checks need of a formula's model that has several equations."""

from dataclasses import replace
from typing import Any

import numpy as np

from kinlearn.families.distributional import ZERO
from kinlearn.families.special import expit
from kinlearn.mixed.equation_fits import other_fits
from kinlearn.mixed.fit import MixedFit
from kinlearn.mixed.hypotheses import Estimates, estimates
from kinlearn.model.fitted_table import FittedTable
from kinlearn.model.predictor import Predictor
from kinlearn.model.states import LiveStates
from kinlearn.terms.design import Design
from kinlearn.terms.formula import parse_formula


def label_fits(model: FittedTable) -> dict[str, MixedFit]:
    """Under the multinomial family, the fit of each label but the base. Otherwise it is empty."""
    fits = model.description.fits
    return dict(zip((model.classes or [])[1:], fits[1:], strict=False))


def other_models(model: FittedTable) -> dict[str, tuple[FittedTable, MixedFit]]:
    """For the zeros and the dispersion: the model as if that equation were its formula, and the fit."""
    found, formulas = {}, parse_formula(model.encoding.formula).others
    for name, fit in other_fits(model.description.fits[0]).items():
        own = {"fixed": model.encoding.others[name].fixed, "formula": formulas[name].text}
        found[name] = replace(model, encoding=replace(model.encoding, **own), offsets=[]), fit  # type: ignore[arg-type]
    return found


def in_joint(joint: MixedFit, rows: np.ndarray, equation: int) -> np.ndarray:
    """Combinations of one equation's coefficients, as combinations of the `joint` fit's."""
    found, width = np.zeros((len(rows), len(joint.effects.coef))), rows.shape[1]
    found[:, equation * width + np.append(np.arange(width - 1), -1)] = rows
    return found


def mean_scores(fit: MixedFit, rows: np.ndarray) -> Estimates:
    """The scores of the mean at these rows of features, with any extra zeros, by the delta method."""
    if (zeros := other_fits(fit).get(ZERO)) is None:
        return estimates(fit, rows)
    log_odds = rows @ zeros.effects.coef
    slopes = in_joint(fit.whole, rows, 0) - in_joint(fit.whole, expit(log_odds)[:, None] * rows, 1)
    found = estimates(fit.whole, slopes)
    values = rows @ fit.effects.coef - np.logaddexp(0, log_odds)
    return found._replace(values=np.where(np.isnan(found.values), np.nan, values))


def at_own_states(model: FittedTable, design: Design) -> tuple[Predictor, Design]:
    """For rows of training's periods: the predictor without its last states, and the rows with theirs."""
    predictor = model.predictor
    histories = [fit.history for fit in model.description.fits if fit.history]
    parts = tuple(part for part in predictor.parts if not isinstance(part, LiveStates))
    if len(histories) == 1:
        placed = histories[0].placed(design)
    else:
        offsets: list[Any] = [each.placed(design).offset for each in histories]
        placed = replace(design, offset=np.column_stack(offsets))
    return replace(predictor, parts=parts, variance=histories[0].variance), placed
