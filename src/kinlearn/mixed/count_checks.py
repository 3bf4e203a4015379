"""Whether counts vary more than their family allows, or have too many zeros."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kinlearn.families.poisson import Poisson
from kinlearn.families.proportion import Proportion
from kinlearn.mixed.fit import MixedFit
from kinlearn.terms.design import Design

_CLEAR = 3.5  # standard deviations
_LEAST_DISPERSION, _LEAST_ZEROS = 1.2, 1.1  # times what is expected, before it is worth a caution
_FOR_COUNTS = "use negative-binomial, with a model of its dispersion if that varies"
_RULE, _ROUGH_RULE = map(np.polynomial.hermite_e.hermegauss, (15, 2))
_SMALL_VARIANCE = 0.05  # of a score, below which two nodes integrate over it well


def can_check(fit: MixedFit) -> bool:
    """A fit keeps too little of its states in time, which anyway take up any extra variance."""
    is_count = isinstance(fit.family, Poisson | Proportion)
    return is_count and fit.converged and not (fit.terms.in_time or _has_own_dispersion(fit))


def _has_own_dispersion(fit: MixedFit) -> bool:
    return fit.joint is not None and fit.family.learns_shape


def count_cautions(fit: MixedFit, rows: Design) -> list[str]:
    """`rows` are some of the training rows."""
    family, target = fit.family, rows.target
    has_trials = isinstance(family, Proportion)
    # Shares that are all 0 or 1 have weights that repeat rows. Counts that are not whole are rates.
    if (np.floor(target) == target).all() == has_trials:
        return []
    ones = np.ones(len(target))
    trials, repeats = (rows.weights, ones) if has_trials else (ones, rows.weights)
    scores, unknown = fit.fitted_scores(rows), fit.variance.of_scores(rows)
    _, gradient, curvature = family.expansion(target, scores)
    leverages, cautions = np.minimum(unknown * rows.weights * curvature, 1 - 1e-9), []

    if not family.learns_shape:
        means = family.link.mean(scores)
        if fit.joint:  # it has extra zeros, of which the counts above zero say nothing
            moments, repeats = _above_zero(means), repeats * (target > 0)
        else:
            doubts = 2 * (1 - has_trials / np.maximum(trials, 1))
            variances = family.variance(means) / trials
            moments = _CountMoments(means, variances, (1 - 2 * means * has_trials) / trials, doubts)
        ratio = _overdispersion(target, moments, repeats, leverages)
        advice = "add an effect for each row, (1 | row)" if has_trials else _FOR_COUNTS
        cautions += [
            f"The counts vary {ratio:.3g} times as much as the {family.public_name} family allows "
            f"(overdispersion), so the standard errors are too small: {advice}."
        ] * (ratio > _LEAST_DISPERSION)
    if fit.joint or target.all():
        return cautions

    # A row's own count has pulled its score, so its chance of a zero is taken from the other rows.
    if fit.effects.groups:
        as_new = replace(rows, groupings=tuple(np.full(len(target), -1) for _ in rows.groupings))
        unknown = np.minimum(unknown / (1 - leverages), fit.variance.of_scores(as_new))
    steps, masses = _ROUGH_RULE if unknown.max() < _SMALL_VARIANCE else _RULE
    nodes = scores + unknown * rows.weights * gradient + steps[:, None] * np.sqrt(unknown)
    losses = family.expansion(np.zeros(nodes.shape), nodes.clip(-30, 30))[0]
    chances = masses @ np.exp(-trials * losses) / masses.sum()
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


class _CountMoments(NamedTuple):
    """Each row's. `skews` are the third cumulants over the variances.

    `doubts` are the variances of the rows' terms in the corrected statistic.
    """

    means: np.ndarray
    variances: np.ndarray
    skews: np.ndarray
    doubts: np.ndarray | float


def _above_zero(rates: np.ndarray) -> _CountMoments:
    """The moments of Poisson counts, given that they are above zero. 8/3 is the doubts' limit at 0."""
    rates = np.maximum(rates, 1e-4)
    means = rates / -np.expm1(-rates)
    variances = means * (rest := 1 + rates - means)
    return _CountMoments(means, variances, rest + (rates - variances) / rest, 8 / 3)


def _overdispersion(
    target: np.ndarray, moments: _CountMoments, repeats: np.ndarray, leverages: np.ndarray
) -> float:
    """Pearson's statistic over its degrees of freedom, or 1 unless it is clearly larger.

    The test has Farrington's (1996) correction, without which small counts make it erratic.
    """
    residuals, variances = target - moments.means, np.maximum(moments.variances, 1e-300)
    squares, expected = residuals**2 / variances, repeats - np.minimum(leverages, repeats)
    corrected = squares - moments.skews * residuals / variances
    spread = np.sqrt(np.sum(repeats**2 * moments.doubts))
    excess = np.minimum(repeats * corrected - expected, 1.5 * spread)  # one row cannot decide it
    is_clear = excess.sum() > _CLEAR * spread and expected.sum() > 1
    return float(repeats @ squares / expected.sum()) if is_clear else 1.0
