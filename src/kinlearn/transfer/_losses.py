"""The families' losses in compiled form, which a test holds equal to those in `glm`."""

from typing import NamedTuple

import numpy as np

from kinlearn._base.compile import helper
from kinlearn._base.vectors import total

# Keeps a Newton step finite where probabilities have saturated.
_LEAST_CURVATURE = 1e-14
# A compiled loop cannot take a `Family`, so it gets the family's place in this list.
COMPILED_FAMILIES = ("gaussian", "binomial", "multinomial")
GAUSSIAN, _BINOMIAL = range(2)


class Fit(NamedTuple):
    """The current fit. `target` and `weights` are (rows,), and the next four are (planes, rows).

    `target` holds numbers or class positions. `residual` is the loss's negative gradient, and
    `residual_sums` its sum per plane. `totals` holds the loss and its χ² bound.
    """

    family: int
    target: np.ndarray
    weights: np.ndarray
    scores: np.ndarray
    direction: np.ndarray
    residual: np.ndarray
    probabilities: np.ndarray
    residual_sums: np.ndarray
    totals: np.ndarray


@helper
def evaluate(fit: Fit, length: float) -> float:
    """The loss at scores + length * direction. Residuals and probabilities are left at that point."""
    y, w, p, n_planes = fit.target, fit.weights, fit.probabilities, len(fit.scores)
    scores, direction, residual = fit.scores[0], fit.direction[0], fit.residual[0]
    loss = odds = 0.0
    if fit.family == GAUSSIAN:
        for i in range(len(y)):
            error = y[i] - scores[i] - length * direction[i]
            residual[i] = w[i] * error
            loss += residual[i] * error / 2
        odds = loss
    elif fit.family == _BINOMIAL:
        for i in range(len(y)):
            sign = 2 * y[i] - 1
            margin = sign * (scores[i] + length * direction[i])
            small = np.exp(-min(abs(margin), 300.0))
            wrong = (small if margin > 0 else 1.0) / (1 + small)
            loss += w[i] * (np.log1p(small) + max(-margin, 0.0))
            odds += w[i] * (small if margin > 0 else 1 / small)
            residual[i], p[0, i] = w[i] * sign * wrong, wrong
    else:
        for i in range(len(y)):
            label, top, others = int(y[i]), -1e300, 0.0
            for k in range(n_planes):
                p[k, i] = fit.scores[k, i] + length * fit.direction[k, i]
                top = max(top, p[k, i])
            own = p[label, i] - top
            for k in range(n_planes):
                p[k, i] = np.exp(max(p[k, i] - top, -300.0))
                others += 0.0 if k == label else p[k, i]
            # Summing the other classes apart keeps a confident row's small loss accurate.
            mass = others + p[label, i]
            loss += w[i] * (np.log1p(others) if own == 0 else np.log(mass) - own)
            odds += w[i] * others / p[label, i]
            for k in range(n_planes):
                p[k, i] /= mass
                fit.residual[k, i] = w[i] * (others / mass if k == label else -p[k, i])
    for k in range(n_planes):
        fit.residual_sums[k] = total(fit.residual[k])
    fit.totals[0], fit.totals[1] = loss, odds
    return loss


@helper
def loss_gap(fit: Fit, scale: float) -> float:
    """The loss's share of the duality gap at the dual point `scale` * residual.

    It is exact for squared loss. For logistic loss it is a Kullback-Leibler divergence, which
    convexity and χ² each bound from above without a logarithm per row.
    """
    return (1 - scale) * min(fit.totals[0], (1 - scale) * fit.totals[1])


@helper
def record_curvature(fit: Fit, curvature: np.ndarray, probabilities: np.ndarray) -> None:
    """The loss's second derivative in each score, and the probabilities, which couple the planes."""
    for k in range(len(curvature)):
        for i in range(len(fit.weights)):
            probabilities[k, i] = p = fit.probabilities[k, i]
            variance = 1.0 if fit.family == GAUSSIAN else p * (1 - p) + _LEAST_CURVATURE
            curvature[k, i] = fit.weights[i] * variance
