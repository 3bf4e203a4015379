"""Whether counts vary more than their family allows, or have too many zeros."""

from dataclasses import replace

import numpy as np

from kinlearn.families.poisson import Poisson
from kinlearn.families.proportion import Proportion
from kinlearn.mixed.fit import MixedFit
from kinlearn.terms.design import Design

_CLEAR = 3.5  # standard deviations
_LEAST_DISPERSION, _LEAST_ZEROS = 1.2, 1.1  # times what is expected, before it is worth a caution
_FOR_COUNTS = "use negative-binomial, with a model of its dispersion if that varies"
_NODES, _MASSES = np.polynomial.hermite_e.hermegauss(15)


def can_check(fit: MixedFit) -> bool:
    """A fit keeps too little of its states in time, which anyway take up any extra variance."""
    is_count = isinstance(fit.family, Poisson | Proportion)
    return is_count and fit.converged and not (fit.terms.in_time or fit.joint)


def count_cautions(fit: MixedFit, rows: Design) -> list[str]:
    """`rows` are some of the training rows."""
    family, target = fit.family, rows.target
    has_trials = isinstance(family, Proportion)
    # Shares that are all 0 or 1 have weights that repeat rows. Counts that are not whole are rates.
    if (target % 1 == 0).all() == has_trials:
        return []
    ones = np.ones(len(target))
    trials, repeats = (rows.weights, ones) if has_trials else (ones, rows.weights)
    scores, unknown = fit.fitted_scores(rows), fit.variance.of_scores(rows)
    _, gradient, curvature = family.expansion(target, scores)
    leverages, cautions = np.minimum(unknown * rows.weights * curvature, 1 - 1e-9), []

    if not family.learns_shape:
        ratio = _overdispersion(fit, target, family.link.mean(scores), trials, repeats, leverages)
        advice = "add an effect for each row, (1 | row)" if has_trials else _FOR_COUNTS
        cautions += [
            f"The counts vary {ratio:.3g} times as much as the {family.public_name} family allows "
            f"(overdispersion), so the standard errors are too small: {advice}."
        ] * (ratio > _LEAST_DISPERSION)

    # A row's own count has pulled its score, so its chance of a zero is taken from the other rows.
    as_new = replace(rows, groupings=tuple(np.full(len(target), -1) for _ in rows.groupings))
    unknown = np.minimum(unknown / (1 - leverages), fit.variance.of_scores(as_new))
    nodes = scores + unknown * rows.weights * gradient + np.outer(_NODES, np.sqrt(unknown))
    losses = family.expansion(np.zeros(nodes.shape), nodes.clip(-30, 30))[0]
    chances = _MASSES @ np.exp(-trials * losses) / _MASSES.sum()
    seen, expected = repeats @ (target == 0), repeats @ chances
    spread = np.sqrt(repeats**2 @ (chances * (1 - chances)) + np.mean(repeats**2))
    if seen > max(expected + _CLEAR * spread, _LEAST_ZEROS * expected):
        remedy = "pass zero_inflation='~ 1', or --zero-inflation '~ 1' to the command"
        remedy = (
            "leave them out, or fit whether a count is zero on its own" if has_trials else remedy
        )
        cautions.append(
            f"There are too many zeros: {seen / repeats.sum():.1%} of the counts, where the model "
            f"expects {expected / repeats.sum():.1%}. If some rows can only be zero, {remedy}."
        )
    return cautions


def _overdispersion(
    fit: MixedFit,
    target: np.ndarray,
    means: np.ndarray,
    trials: np.ndarray,
    repeats: np.ndarray,
    leverages: np.ndarray,
) -> float:
    """Pearson's statistic over its degrees of freedom, or 1 unless it is clearly larger.

    The test has Farrington's (1996) correction, without which small counts make it erratic.
    """
    has_trials, residuals = isinstance(fit.family, Proportion), target - means
    variances = np.maximum(fit.family.variance(means), 1e-300)
    squares, expected = trials * residuals**2 / variances, repeats - np.minimum(leverages, repeats)
    corrected = squares - (1 - 2 * means * has_trials) * residuals / variances
    spread = np.sqrt(2 * repeats**2 @ (1 - has_trials / np.maximum(trials, 1)))
    excess = np.minimum(repeats * corrected - expected, 1.5 * spread)  # one row cannot decide it
    is_clear = excess.sum() > _CLEAR * spread and expected.sum() > 1
    return float(repeats @ squares / expected.sum()) if is_clear else 1.0
