"""The families' losses in compiled form, which a test holds equal to those in `families`."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from kinlearn._base.compile import helper
from kinlearn._base.vectors import total
from kinlearn.families.family import Family
from kinlearn.families.ordinal import Ordinal
from kinlearn.families.proportion import Proportion

# Keeps a Newton step finite where probabilities have saturated.
_LEAST_CURVATURE = 1e-14
# A compiled loop cannot take a `Family`, so it gets the place of its `refresh_loss` in this list.
# The binomial and the proportion have the logit link here. Under any other their loss is a spline, as
# the ordinal family's is.
_COMPILED_LOSSES = ("gaussian", "binomial", "multinomial", "proportion", "tweedie", "spline")
GAUSSIAN, _BINOMIAL, _MULTINOMIAL, _PROPORTION, _TWEEDIE, _SPLINE = range(6)
_LAST_KNOT, _KNOT_STEP = 40.0, 1 / 256
_NO_SPLINE = np.zeros((0, 2, 4))


@lru_cache(maxsize=4)
def _spline(family: Family) -> np.ndarray:
    """A cubic Hermite spline of each label's loss, as (pieces, labels, 4) coefficients.

    With it, a new link needs no compiled code. The gradient is right to about eight digits.
    """
    knots = np.arange(-_LAST_KNOT, _LAST_KNOT + _KNOT_STEP / 2, _KNOT_STEP)
    labels = range(len(family.thresholds) + 1 if isinstance(family, Ordinal) else 2)
    losses, slopes = np.stack([family.expansion(0 * knots + k, knots)[:2] for k in labels], axis=-1)
    secants, left, right = np.diff(losses, axis=0) / _KNOT_STEP, slopes[:-1], slopes[1:]
    square = (3 * secants - 2 * left - right) / _KNOT_STEP
    cube = (left + right - 2 * secants) / _KNOT_STEP**2
    return np.ascontiguousarray(np.stack([losses[:-1], left, square, cube], axis=-1))


class Loss(NamedTuple):
    """A family's loss as the loops take it. Scores are moved by `shift`.

    `least` is each row's weighted loss under the saturated model.
    """

    family: int
    power: float
    spline: np.ndarray
    target: np.ndarray
    weights: np.ndarray
    shift: float
    least: np.ndarray

    @classmethod
    def of(cls, family: Family, target: np.ndarray, weights: np.ndarray) -> "Loss":
        if (name := family.refresh_loss) is None:
            raise ValueError(f"A {family.public_name} model cannot be refreshed: fit it anew.")
        target, least, shift = target.astype(np.float64), np.zeros(len(target)), 0.0
        if name == "negative-binomial":  # a share of count + size trials
            size = vars(family)["size"]
            trials, shift, name = target + size, -float(np.log(size)), "proportion"
            family, target, weights = Proportion(), target / trials, weights * trials
        elif name == "proportion":  # the beta family's mean has this loss too
            family = Proportion(link_name=family.link_name)
        if not (family.is_quadratic or family.has_classes):
            least = weights * (
                family.expansion(target, least)[0] - family.loss(target, least[:, None])
            )
        spline = _NO_SPLINE
        if isinstance(family, Ordinal):  # the knots lie round the thresholds
            shift = -float(np.mean(family.thresholds))
            family = replace(family, thresholds=tuple(each + shift for each in family.thresholds))
        if name == "ordinal" or not family.has_usual_link:
            name, spline = "spline", _spline(family)
        code, power = _COMPILED_LOSSES.index(name), getattr(family, "power", 0.0)
        return cls(code, power, spline, target, weights, shift, least)


class Fit(NamedTuple):
    """The current fit. `target` and `weights` are (rows,), and the next four are (equations, rows).

    `target` holds numbers or class positions. `residual` is the loss's negative gradient, and
    `residual_sums` its sum per equation. `totals` holds the loss, its χ² bound, and the saturated
    model's loss, which is subtracted from it.
    """

    family: int
    power: float
    spline: np.ndarray
    target: np.ndarray
    weights: np.ndarray
    scores: np.ndarray
    direction: np.ndarray
    residual: np.ndarray
    probabilities: np.ndarray
    residual_sums: np.ndarray
    totals: np.ndarray


@helper
def _on_spline(spline: np.ndarray, target: float, score: float) -> tuple[float, float, float]:
    """The loss, its gradient and its curvature. Past the last knots it goes on as a parabola.

    The `target` is a label's position, or a share that lies between two labels.
    """
    inside = min(max(score, -_LAST_KNOT), _LAST_KNOT)
    piece = min(int((inside + _LAST_KNOT) / _KNOT_STEP), len(spline) - 1)
    x, beyond = inside - (piece * _KNOT_STEP - _LAST_KNOT), score - inside
    loss = gradient = curvature = 0.0
    first = min(int(target), spline.shape[1] - 2)
    for label in range(first, first + 2):
        c, weight = spline[piece, label], 1 - abs(target - label)
        loss += weight * (c[0] + x * (c[1] + x * (c[2] + x * c[3])))
        gradient += weight * (c[1] + x * (2 * c[2] + 3 * x * c[3]))
        curvature += weight * max(2 * c[2] + 6 * x * c[3], 0.0)
    loss += beyond * (gradient + beyond * curvature / 2)
    return loss, gradient + beyond * curvature, curvature


@helper
def evaluate(fit: Fit, length: float) -> float:
    """The loss at scores + length * direction. Residuals and probabilities are left at that point."""
    y, w, p, n_equations = fit.target, fit.weights, fit.probabilities, len(fit.scores)
    scores, direction, residual = fit.scores[0], fit.direction[0], fit.residual[0]
    loss = chi_square = 0.0
    if fit.family == GAUSSIAN:
        for i in range(len(y)):
            error = y[i] - scores[i] - length * direction[i]
            residual[i] = w[i] * error
            loss += residual[i] * error / 2
        chi_square = loss
    elif fit.family == _BINOMIAL:
        for i in range(len(y)):
            sign = 2 * y[i] - 1
            margin = sign * (scores[i] + length * direction[i])
            small = np.exp(-min(abs(margin), 300.0))
            wrong = (small if margin > 0 else 1.0) / (1 + small)
            loss += w[i] * (np.log1p(small) + max(-margin, 0.0))
            chi_square += w[i] * (small if margin > 0 else 1 / small)
            residual[i], p[0, i] = w[i] * sign * wrong, wrong
    elif fit.family == _SPLINE:  # this branch and the next store curvatures in `p`
        loss = -fit.totals[2]
        for i in range(len(y)):
            own, slope, p[0, i] = _on_spline(fit.spline, y[i], scores[i] + length * direction[i])
            loss += w[i] * own
            residual[i] = -w[i] * slope
        loss, chi_square = max(loss, 0.0), 1e300
    elif fit.family != _MULTINOMIAL:
        up, down, loss = 2 - fit.power, fit.power - 1, -fit.totals[2]
        for i in range(len(y)):
            score = min(max(scores[i] + length * direction[i], -300.0), 300.0)
            if fit.family == _PROPORTION:
                small = np.exp(-abs(score))
                loss += w[i] * (np.log1p(small) + max(score, 0.0) - y[i] * score)
                error = y[i] - (1.0 if score > 0 else small) / (1 + small)
                p[0, i] = small / (1 + small) ** 2
            else:
                rising, falling = np.exp(up * score), y[i] * np.exp(-down * score)
                loss += w[i] * (rising / up if up > 0 else score)
                loss += w[i] * (falling / down if down > 0 else -y[i] * score)
                error, p[0, i] = falling - rising, up * rising + down * falling
            residual[i] = w[i] * error
            chi_square += residual[i] * error / (p[0, i] + 1e-200)
        loss, chi_square = max(loss, 0.0), chi_square if down <= 0 else 1e300
    else:
        for i in range(len(y)):
            label, top, others = int(y[i]), -1e300, 0.0
            for k in range(n_equations):
                p[k, i] = fit.scores[k, i] + length * fit.direction[k, i]
                top = max(top, p[k, i])
            own = p[label, i] - top
            for k in range(n_equations):
                p[k, i] = np.exp(max(p[k, i] - top, -300.0))
                others += 0.0 if k == label else p[k, i]
            # Summing the other classes apart keeps a confident row's small loss accurate.
            mass = others + p[label, i]
            loss += w[i] * (np.log1p(others) if own == 0 else np.log(mass) - own)
            chi_square += w[i] * others / p[label, i]
            for k in range(n_equations):
                p[k, i] /= mass
                fit.residual[k, i] = w[i] * (others / mass if k == label else -p[k, i])
    for k in range(n_equations):
        fit.residual_sums[k] = total(fit.residual[k])
    fit.totals[0], fit.totals[1] = loss, chi_square
    return loss


@helper
def loss_gap(loss: float, chi_square: float, scale: float) -> float:
    """The loss's share of the duality gap at the dual point `scale` * residual.

    It is exact for squared loss. Convexity bounds it from above for any other, and so does χ² where
    it is a Kullback-Leibler divergence: for counts, and for labels and shares under the logit link.
    """
    return (1 - scale) * min(loss, (1 - scale) * chi_square)


@helper
def record_curvature(fit: Fit, curvature: np.ndarray, probabilities: np.ndarray) -> None:
    """The loss's second derivative in each score, and the probabilities, which couple the equations."""
    for k in range(len(curvature)):
        for i in range(len(fit.weights)):
            probabilities[k, i] = p = fit.probabilities[k, i]
            variance = p * (1 - p * (fit.family < _PROPORTION)) + _LEAST_CURVATURE
            variance = 1.0 if fit.family == GAUSSIAN else variance
            curvature[k, i] = fit.weights[i] * variance
