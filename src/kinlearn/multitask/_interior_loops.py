"""Inner loops of the interior point method.

A row's loss is one or two hinges c·(−margin)₊, with margin = ±score − offset. The loops take one
hinge of each row:

    cost      ±c, signed like the score in the margin; 0 where the row lacks this hinge
    share     α in (0, 1): the hinge adds cost·α to the row's multiplier
    above     z > 0, and
    below     ξ > 0, with z − ξ = margin
    heading   −1 or +1 once α is clearly bound for 0 or 1, else 0

The central path has αz = (1 − α)ξ = μ. Since c weighs the barrier as it weighs the loss, a row of
weight 2 follows the same path as two copies of it. Steps are recomputed where they are needed,
which is faster than storing them.
"""

from numpy import ndarray

from kinlearn._base.compile import compiled, helper

State = tuple[ndarray, ...]  # cost, share, above, below and heading


@helper
def _newton(
    share: float,
    above: float,
    below: float,
    predicted: float,
    change: float,
    aim: float,
    keep: float,
) -> tuple[float, float, float]:
    """Mehrotra's steps of α, z and ξ towards μ = aim, when the margin moves by `change`.

    The predictor moved the margin by `predicted`; `keep` times its second-order error is undone.
    """
    rest = 1.0 - share
    scale = 1.0 / (above * rest + below * share)
    first = (above - below + predicted) * scale
    error = -keep * first * share * rest
    miss_above = aim - share * above - error * above * (first * rest - 1.0)
    miss_below = aim - rest * below - error * below * (first * share + 1.0)
    step_share = (miss_above * rest - miss_below * share - change * share * rest) * scale
    common = miss_above * below + miss_below * above
    return (
        step_share,
        (common + change * above * rest) * scale,
        (common - change * below * share) * scale,
    )


@compiled
def add_newton_terms(hinges: State, neg_gradient: ndarray, curvature: ndarray) -> None:
    """After the predictor's full step, a row's multiplier is neg_gradient − curvature·Δf."""
    cost, share, above, below, _ = hinges
    for i in range(len(cost)):
        a, z, xi = share[i], above[i], below[i]
        per_cost = a * (1.0 - a) / (z * (1.0 - a) + xi * a)
        neg_gradient[i] += cost[i] * (a + per_cost * (xi - z))
        curvature[i] += abs(cost[i]) * per_cost


@compiled
def add_corrector_terms(
    hinges: State, predicted: ndarray, neg_gradient: ndarray, slope: ndarray
) -> None:
    """Add the corrector's negative gradient for an aim of 0, and its slope in the aim."""
    cost, share, above, below, _ = hinges
    for i in range(len(cost)):
        a, z, xi, sign = share[i], above[i], below[i], 1.0 if cost[i] > 0.0 else -1.0
        neg_gradient[i] += cost[i] * (a + _newton(a, z, xi, sign * predicted[i], 0.0, 0.0, 1.0)[0])
        slope[i] += cost[i] * (1.0 - 2.0 * a) / (z * (1.0 - a) + xi * a)


@compiled
def measure_step(
    hinges: State, predicted: ndarray, change: ndarray, rates: ndarray, aim: float, keep: float
) -> float:
    """Raise `rates` to 1 / (each row's longest step); return the second-order complementarity."""
    cost, share, above, below, _ = hinges
    second_order = 0.0
    for i in range(len(cost)):
        a, z, xi, sign = share[i], above[i], below[i], 1.0 if cost[i] > 0.0 else -1.0
        da, dz, dxi = _newton(a, z, xi, sign * predicted[i], sign * change[i], aim, keep)
        second_order += sign * cost[i] * da * (dz - dxi)
        rate = max(da / (-a if da < 0.0 else 1.0 - a), max(-dz / z, -dxi / xi))
        # A running maximum would keep this loop from vectorising.
        rates[i] = max(rates[i], rate if cost[i] != 0.0 else 0.0)
    return second_order


@compiled
def take_step(
    hinges: State, predicted: ndarray, change: ndarray, aim: float, length: float
) -> tuple[float, float]:
    """Move along the corrected step, and return the new complementarity and loss."""
    cost, share, above, below, heading = hinges
    slack = loss = 0.0
    for i in range(len(cost)):
        a, z, xi, sign = share[i], above[i], below[i], 1.0 if cost[i] > 0.0 else -1.0
        da, dz, dxi = _newton(a, z, xi, sign * predicted[i], sign * change[i], aim, 1.0)
        stride = length if cost[i] != 0.0 else 0.0
        # A large M_ii makes every α small, so α counts as bound for 0 only if it also shrinks
        # faster than z. Likewise 1 − α and ξ.
        falls, rises = da * z < dz * a, -da * xi < dxi * (1.0 - a)
        a, z, xi = a + stride * da, z + stride * dz, xi + stride * dxi
        heading[i] = -1 if falls & (a < z) else 1 if rises & (1.0 - a < xi) else 0
        share[i], above[i], below[i] = a, z, xi
        slack += sign * cost[i] * (a * z + (1.0 - a) * xi)
        loss += sign * cost[i] * max(xi - z, 0.0)
    return slack, loss


@compiled
def add_snapped_terms(hinges: State, neg_gradient: ndarray, curvature: ndarray) -> None:
    """As `add_newton_terms`, with decided hinges fixed on their bounds, so only the rest move."""
    cost, share, above, below, heading = hinges
    for i in range(len(cost)):
        a, z, xi = share[i], above[i], below[i]
        undecided = heading[i] == 0
        neg_gradient[i] += cost[i] * (a if undecided else 1.0 if heading[i] > 0 else 0.0)
        per_cost = a * (1.0 - a) / (z * (1.0 - a) + xi * a)
        curvature[i] += abs(cost[i]) * per_cost if undecided else 0.0
