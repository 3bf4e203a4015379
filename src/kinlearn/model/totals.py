"""Sums of forecasts, whose intervals allow for what their rows' errors share."""

import numpy as np

from kinlearn.families.special import normal_quantile
from kinlearn.mixed.fit import MixedVariance
from kinlearn.model.fitted_table import FittedTable
from kinlearn.model.variances import RefreshedVariance, SeriesVariance
from kinlearn.terms.design import Design

# Rows that have one code share an error, of these half widths.
Shared = list[tuple[np.ndarray, np.ndarray]]


def totals(
    model: FittedTable,
    design: Design,
    times: np.ndarray,
    forecasts: np.ndarray,
    cells: np.ndarray,
    coverage: float,
) -> np.ndarray:
    """`forecasts` and the result are (3, ...): the means, the lower ends and the upper ones.

    Each row is summed into one of the `cells`, whose rows are all of one period.
    """
    means, lower, upper = forecasts
    widths = (upper - lower) / 2
    if model.predictor.panel:
        shared = _of_panel(model, design, widths, cells)
    else:
        shared = _of_terms(model, design, times, normal_quantile(0.5 + coverage / 2))
    taken = sum((each**2 for _, each in shared), np.zeros(len(cells)))
    kept = np.minimum(widths / np.sqrt(taken + 1e-300), 1.0)
    variances = np.bincount(cells, widths**2 - kept**2 * taken)
    for codes, each in shared:
        _, first, groups = np.unique(cells * (codes.max() + 2) + codes + 1, True, True)
        variances += np.bincount(cells[first], np.bincount(groups, kept * each) ** 2)
    variances, sums = np.maximum(variances, 0.0), np.bincount(cells, means)
    # A sum of many independent errors is less skewed than each of them.
    skew = np.bincount(cells, (upper + lower) / 2 - means)
    centres = sums + skew * variances / (np.bincount(cells, widths) ** 2 + 1e-300)
    least = np.where(np.bincount(cells, lower < 0) > 0, -np.inf, 0.0)
    return np.stack(
        [
            sums,
            np.clip(centres - variances**0.5, least, sums),
            np.maximum(centres + variances**0.5, sums),
        ]
    )


def _of_panel(model: FittedTable, design: Design, widths: np.ndarray, cells: np.ndarray) -> Shared:
    """Validation measured the correlation within each grouping. Those that hold whole cells count."""
    assert model.predictor.panel is not None
    everyone, *by_parent = model.predictor.panel.forecaster.intervals.correlations
    first = np.unique(cells, return_index=True)[1][cells]
    pairs = zip(by_parent, design.groupings[1:], strict=True)
    correlation = max([everyone, *(each for each, codes in pairs if (codes[first] == codes).all())])
    return [(0 * cells, widths * correlation**0.5)]


def _of_terms(model: FittedTable, design: Design, times: np.ndarray, n_deviations: float) -> Shared:
    """A period's shock and any drift are everyone's, and what is unseen of a level is all its rows'."""
    predictor = model.predictor
    common, variance = np.full(len(times), predictor.shock_variance), predictor.variance
    if predictor.drift and variance:
        common += predictor.drift.at(times) * variance.relative_noise(design)
    if isinstance(variance, RefreshedVariance) and isinstance(variance.first, SeriesVariance):
        common += variance.first.correlation * variance.of(design)
    elif isinstance(variance, SeriesVariance):
        common += variance.correlation * variance.of(design)
    found = [(np.zeros(len(times), int), common)]
    if isinstance(variance, MixedVariance):
        found += [(own.codes, own.unseen) for own in (g.loadings(design) for g in variance.groups)]
    slopes = predictor.family.link.derivative(predictor.family_scores(design)[:, 0])
    return [(codes, n_deviations * slopes * np.sqrt(each)) for codes, each in found]
