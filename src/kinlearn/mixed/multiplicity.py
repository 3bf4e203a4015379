"""P-values and intervals that hold for a whole family of comparisons at once.

Tukey's (1953) and Dunnett's (1955) methods both judge a t statistic against the largest of the
family's. Each is computed as a factor on the plain p-value, which keeps the digits of a tiny one.
"""

from functools import lru_cache

import numpy as np
from scipy.special import chdtri, erfcx, log_ndtr, ndtr, stdtrit

from kinlearn.mixed.hypotheses import Estimates

TITLES = {
    "tukey": "Tukey's method",
    "dunnett": "Dunnett's method",
    "holm": "Holm's method, with Bonferroni's intervals",
    "bonferroni": "Bonferroni's method",
    "none": "",
}
_LIMITS = np.linspace(0, 1, 161) ** 1.5 * 10  # of the largest normal, where the factor is tabulated
_NODES, _MASSES = np.polynomial.hermite_e.hermegauss(24)
_MOST_FREEDOM = 1e8


def adjusted(
    method: str,
    found: Estimates,
    count: int,
    coverage: float,
    correlations: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The p-values, and the margins of the intervals. Dunnett's method needs the `correlations`.

    The family has `count` comparisons, of which those that cannot be estimated are not `found`.
    """
    plain, level = found.p_values, 1 - coverage
    count = count if correlations is None else len(correlations)
    shares = np.full(len(plain), level / (1 if method == "none" else count))
    if count == 1 or method == "none":
        p_values = plain
    elif method == "bonferroni":
        p_values = count * plain
    elif method == "holm":  # Holm, 1979
        order, p_values = np.argsort(plain), np.empty(len(plain))
        p_values[order] = np.maximum.accumulate(plain[order] * (count - np.arange(len(plain))))
    else:
        table = _tukey(count) if correlations is None else _dunnett(correlations)
        freedom = np.minimum(found.freedom, _MOST_FREEDOM)
        squares = chdtri(freedom[:, None], ndtr(_NODES).clip(0, 1 - 1e-16))
        p_values = plain * _factors(table, found.statistics, freedom, squares)
        for _ in range(12):  # the factor changes slowly with the statistic, so this soon settles
            shares = level / _factors(table, -stdtrit(freedom, shares / 2), freedom, squares)
    return np.minimum(p_values, 1.0), -stdtrit(found.freedom, shares / 2) * found.errors


def _factors(
    table: np.ndarray, statistics: np.ndarray, freedom: np.ndarray, squares: np.ndarray
) -> np.ndarray:
    """The normal case's factor, averaged over the error's own spread where t passes each statistic.

    `squares` are chi-squared quantiles. They are scaled to where that spread has its mass.
    """
    statistics = np.nan_to_num(statistics).clip(0, 1e100)[:, None]
    limits = statistics * np.sqrt(squares / (freedom[:, None] + statistics**2))
    weights = _MASSES * erfcx(limits / np.sqrt(2))
    return (weights * np.exp(np.interp(limits, _LIMITS, table))).sum(axis=1) / weights.sum(axis=1)


def _log_factors(tails: np.ndarray) -> np.ndarray:
    """From the chance that the largest of the family's normals passes each limit."""
    return np.log(tails / (2 * ndtr(-_LIMITS)))


@lru_cache(64)
def _tukey(n_pairs: int) -> np.ndarray:
    """For all the pairs of some independent means, by summing over where the highest lies."""
    n_means, highest = (1 + np.sqrt(1 + 8 * n_pairs)) / 2, np.arange(-6, 13, 0.2)
    density = np.exp((n_means - 1) * log_ndtr(highest) - highest**2 / 2)
    far = np.minimum(ndtr(highest - np.sqrt(2) * _LIMITS[:, None]) / ndtr(highest), 1 - 1e-16)
    return _log_factors(-np.expm1((n_means - 1) * np.log1p(-far)) @ density / density.sum())


def _dunnett(correlations: np.ndarray) -> np.ndarray:
    """The comparisons are taken to share one common factor, as independent means do (Hsu, 1992)."""
    between = correlations - np.eye(len(correlations))
    loadings = np.sqrt(np.abs(between).sum(axis=1) / (len(between) - 1))
    for _ in range(50):
        best = between @ loadings / (loadings @ loadings - loadings**2 + 1e-12)
        loadings = np.clip((loadings + best) / 2, -0.995, 0.995)
    common = np.arange(0.05, 13, 0.1)  # the sum is symmetric about zero
    inside = np.zeros((len(_LIMITS), len(common)))
    for loading, count in zip(*np.unique(loadings.round(4), return_counts=True), strict=True):
        own = np.sqrt(1 - loading**2)
        tails = (ndtr((side * loading * common - _LIMITS[:, None]) / own) for side in (-1, 1))
        inside += count * np.log1p(-np.minimum(sum(tails), 1 - 1e-16))
    density = np.exp(-(common**2) / 2)
    return _log_factors(-np.expm1(inside) @ density / density.sum())
