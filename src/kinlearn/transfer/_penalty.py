"""One coefficient's penalty: a function with two kinks, plus a parabola.

Its slope is -outer below the kink `low`, inner between the kinks, and +outer above `high`. The kinks
are zero and the source. A coefficient that lands on one is assigned it, and so equals it to the bit.
The penalty is infinite below `floor` and above `ceiling`, which are therefore kinks too.
"""

from typing import NamedTuple

import numpy as np

from kinlearn._base.compile import helper

# The columns of a penalty table, which has a row per coordinate. The first three scale with alpha.
OUTER, INNER, RIDGE, FIXED_RIDGE, CENTRE, LOW, HIGH, SOURCE, FLOOR, CEILING = range(10)
UNBOUNDED = 1e300  # the loops assume finite values


class Penalty(NamedTuple):
    outer: float
    inner: float
    ridge: float
    centre: float
    low: float
    high: float
    floor: float
    ceiling: float


def tabulate(
    source: np.ndarray, l1: np.ndarray, l2: np.ndarray, transfer: float, width: int
) -> np.ndarray:
    """The table, (..., width, 10). Coordinates past the source's are left unpenalised."""
    table = np.zeros((*source.shape[:-1], width, 10))
    table[..., FLOOR], table[..., CEILING] = -UNBOUNDED, UNBOUNDED
    part = table[..., : source.shape[-1], :]
    part[..., OUTER], part[..., RIDGE] = l1, l2
    if source.any():
        part[..., SOURCE], part[..., CENTRE] = source, transfer * source
        if transfer == 1:
            part[..., LOW] = part[..., HIGH] = source
        elif transfer > 0:
            part[..., LOW], part[..., HIGH] = np.minimum(source, 0), np.maximum(source, 0)
            part[..., INNER] = np.sign(source) * (1 - 2 * transfer) * l1
    return table


@helper
def penalty_of(table: np.ndarray, c: int, alpha: float) -> Penalty:
    ridge = alpha * table[c, RIDGE] + table[c, FIXED_RIDGE]
    outer, inner = alpha * table[c, OUTER], alpha * table[c, INNER]
    kinks = table[c, LOW], table[c, HIGH], table[c, FLOOR], table[c, CEILING]
    return Penalty(outer, inner, ridge, table[c, CENTRE], *kinks)


@helper
def on_kink(p: Penalty, x: float) -> bool:
    return p.outer > 0 and (x == p.low or x == p.high or x == p.floor or x == p.ceiling)


@helper
def slopes(p: Penalty, x: float) -> tuple[float, float]:
    """The derivatives from the left and from the right."""
    smooth = p.ridge * (x - p.centre)
    left = -p.outer if x <= p.low else p.inner if x <= p.high else p.outer
    right = -p.outer if x < p.low else p.inner if x < p.high else p.outer
    left, right = -UNBOUNDED if x <= p.floor else left, UNBOUNDED if x >= p.ceiling else right
    return left + smooth, right + smooth


@helper
def violation(p: Penalty, x: float, neg_gradient: float) -> float:
    """How far the loss's negative gradient lies outside the penalty's subdifferential at x."""
    left, right = slopes(p, x)
    return max(left - neg_gradient, neg_gradient - right)


@helper
def minimiser(p: Penalty, curvature: float, linear: float) -> float:
    """The x that minimises curvature x²/2 - linear x + penalty(x)."""
    h, z = curvature + p.ridge, linear + p.ridge * p.centre
    if z < h * p.low - p.outer:
        return max((z + p.outer) / h, p.floor)
    if z <= h * p.low + p.inner:
        return p.low
    if z < h * p.high + p.inner:
        return (z - p.inner) / h
    return p.high if z <= h * p.high + p.outer else min((z - p.outer) / h, p.ceiling)


@helper
def stop_at_kink(p: Penalty, x: float, goal: float) -> float:
    """`goal`, or the first kink on the way to it from x."""
    if p.outer == 0:
        return goal
    goal = min(max(goal, p.floor), p.ceiling)
    if x < p.low:
        return min(goal, p.low)
    return max(goal, p.high) if x > p.high else min(max(goal, p.low), p.high)


@helper
def value(p: Penalty, x: float) -> float:
    kinks = (p.outer + p.inner) * abs(x - p.low) + (p.outer - p.inner) * abs(x - p.high)
    return (kinks + p.ridge * (x - p.centre) ** 2) / 2


@helper
def rise(p: Penalty, old: float, new: float) -> float:
    """value(new) - value(old), without the cancellation."""
    inside = min(max(new, p.low), p.high) - min(max(old, p.low), p.high)
    outside = max(p.low - new, new - p.high, 0.0) - max(p.low - old, old - p.high, 0.0)
    return (
        p.outer * outside + p.inner * inside + p.ridge * (new - old) * ((new + old) / 2 - p.centre)
    )


@helper
def fenchel_gap(p: Penalty, x: float, dual: float) -> float:
    """penalty(x) + conjugate(dual) - x dual, where the conjugate is finite."""
    if p.ridge > 0:
        best = minimiser(p, 0.0, dual)
        return dual * (best - x) - rise(p, x, best)
    if p.outer == 0:
        return 0.0
    end = p.ceiling if dual > p.outer else p.floor if dual < -p.outer else p.low
    end = end if abs(end) < UNBOUNDED else p.low
    gap = max(dual * (p.low - x) - rise(p, x, p.low), dual * (p.high - x) - rise(p, x, p.high))
    return max(gap, dual * (end - x) - rise(p, x, end))
