"""Quantiles of a new observation whose score is itself uncertain.

The distribution is a mixture over a normal score, summed by Gauss-Hermite quadrature. Where the noise
is small, each node's distribution function is nearly a step, which quadrature handles badly. So a
part of the score's variance, `node_variance`, goes into each node's distribution instead.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

# cdf(value, scores, node_variance, weights), broadcast over (rows, nodes)
Cdf = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]

_NODES, _MASSES = np.polynomial.hermite_e.hermegauss(9)
_NODE_SHARE, _LARGEST_NODE_VARIANCE = 0.2, 0.5  # a share of the score's variance, and a cap
_LARGEST_COUNT = 2.0**52
_HALVINGS = 14


def _mixture(
    cdf: Cdf, scores: np.ndarray, variance: np.ndarray, weights: np.ndarray
) -> Callable[[np.ndarray, np.ndarray | slice], np.ndarray]:
    node_variance = np.minimum(_NODE_SHARE * variance, _LARGEST_NODE_VARIANCE)[:, None]
    nodes = np.clip(
        scores[:, None] + np.sqrt(variance[:, None] - node_variance) * _NODES, -300, 300
    )

    def mixture_cdf(values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        each = cdf(values[:, None], nodes[rows], node_variance[rows], weights[rows, None])
        return each @ _MASSES / _MASSES.sum()

    return mixture_cdf


def count_quantile(
    cdf: Cdf,
    level: Any,
    scores: np.ndarray,
    variance: np.ndarray,
    weights: np.ndarray,
    start: np.ndarray,
) -> np.ndarray:
    """The quantile of a count: the least whole number whose CDF reaches `level`. `start` is a guess."""
    mixture_cdf, levels = _mixture(cdf, scores, variance, weights), level + np.zeros(len(scores))
    low, high = np.full(len(scores), -1.0), np.full(len(scores), np.inf)
    rows, tried = np.arange(len(scores)), np.minimum(start, _LARGEST_COUNT)
    while len(rows):
        enough = ~(mixture_cdf(tried, rows) < levels[rows]) | (tried >= _LARGEST_COUNT)
        high[rows[enough]], low[rows[~enough]] = tried[enough], tried[~enough]
        rows = rows[high[rows] - low[rows] > 1]
        doubled = np.minimum(2 * low[rows] + 2, _LARGEST_COUNT)
        tried = np.where(np.isinf(high[rows]), doubled, np.floor((low[rows] + high[rows]) / 2))
    return high


def amount_quantile(
    cdf: Cdf,
    level: Any,
    scores: np.ndarray,
    variance: np.ndarray,
    weights: np.ndarray,
    relative_variance: np.ndarray,
) -> np.ndarray:
    """The quantile of an amount near exp(score), by bisection on the log scale.

    `relative_variance` is the noise's variance over the squared mean.
    """
    mixture_cdf, everywhere = _mixture(cdf, scores, variance, weights), slice(None)
    spread = np.sqrt(variance + relative_variance)
    low = scores - np.minimum(8 * spread + 10 * relative_variance, 200)
    high = scores + 8 * np.sqrt(variance + np.log1p(relative_variance))
    found, at_low = _bisected(lambda log: mixture_cdf(np.exp(log), everywhere), level, low, high)
    return np.where(at_low >= level, 0.0, np.exp(found))


def score_quantile(
    cdf: Cdf,
    level: Any,
    scores: np.ndarray,
    variance: np.ndarray,
    weights: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """The quantile of a share, as a score. `noise` is about the variance that it adds to the score."""
    mixture_cdf = _mixture(cdf, scores, variance, weights)
    reach = np.minimum(8 * np.sqrt(variance + noise) + 10 * noise, 100)
    return _bisected(
        lambda at: mixture_cdf(at, slice(None)), level, scores - reach, scores + reach
    )[0]


def _bisected(
    cdf: Callable[[np.ndarray], np.ndarray], level: Any, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where the `cdf` reaches `level`, and its value at `low`."""
    at_low, at_high = (at_start := cdf(low)), np.ones(len(low))
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        up = (at_middle := cdf(middle)) < level
        low, at_low = np.where(up, middle, low), np.where(up, at_middle, at_low)
        high, at_high = np.where(up, high, middle), np.where(up, at_high, at_middle)
    share = np.clip((level - at_low) / np.maximum(at_high - at_low, 1e-300), 0, 1)
    return low + share * (high - low), at_start
