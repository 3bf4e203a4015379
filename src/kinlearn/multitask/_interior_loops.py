"""Inner loops of the interior point method: what each kind of pass does with a block of rows.

A row's loss is one or two hinges c·(−margin)₊, with margin = ±score − offset. Each hinge has:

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
from kinlearn._base.vectors import fill

# The passes, in order of use. `_hinges.Visit` says what each gives.
LEAST_SQUARES, START, LINEARISE, PREDICT, CORRECT, MOVE, MOVE_ON = range(7)
SNAP, REBALANCE, SETTLE, ADOPT, OBJECTIVES = range(7, 12)
TARGET, EPSILON, LO, HI, COSTS = range(5)  # the lines of `fixed`, which ends with a line per hinge
SCORES, GRADIENT, CURVATURE, RATES = range(4)  # the lines of `terms`; PREDICT's slope is the third
_START_OFFSET = 0.5  # took the fewest iterations over balanced, imbalanced and many-task problems

Hinge = tuple[ndarray, ndarray, ndarray, ndarray]  # cost, share, above and below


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


@helper
def _start(
    hinge: Hinge, scores: ndarray, target: ndarray, epsilon: ndarray, totals: ndarray
) -> None:
    cost, share, above, below = hinge
    mass = slack = 0.0
    for i in range(len(cost)):
        margin = (1.0 if cost[i] > 0.0 else -1.0) * (scores[i] - target[i]) + epsilon[i]
        share[i], above[i] = 0.5, max(margin, 0.0) + _START_OFFSET
        below[i] = above[i] - margin
        mass += 2 * abs(cost[i])
        slack += abs(cost[i]) * (above[i] + below[i]) / 2
    totals[0] += mass
    totals[1] += slack


@helper
def _linearise(hinge: Hinge, neg_gradient: ndarray, curvature: ndarray) -> None:
    """After the predictor's full step, a row's multiplier is neg_gradient − curvature·Δf."""
    cost, share, above, below = hinge
    for i in range(len(cost)):
        a, z, xi = share[i], above[i], below[i]
        per_cost = a * (1.0 - a) / (z * (1.0 - a) + xi * a)
        neg_gradient[i] += cost[i] * (a + per_cost * (xi - z))
        curvature[i] += abs(cost[i]) * per_cost


@helper
def _predict(
    hinge: Hinge, predicted: ndarray, neg_gradient: ndarray, slope: ndarray, rates: ndarray
) -> float:
    """Add the corrector's negative gradient for an aim of 0, and its slope in the aim.

    Raises `rates` to 1 / (each row's longest step), and returns the second-order complementarity.
    """
    cost, share, above, below = hinge
    second_order = 0.0
    for i in range(len(cost)):
        a, z, xi, sign = share[i], above[i], below[i], 1.0 if cost[i] > 0.0 else -1.0
        scale = 1.0 / (z * (1.0 - a) + xi * a)
        first = (z - xi + sign * predicted[i]) * scale
        # The predictor shrinks α by the share `fall`, and 1 − α by `rise`. z and ξ shrink by the rest.
        fall, rise = first * (1.0 - a), -first * a
        second_order += abs(cost[i]) * a * fall * (z * (1.0 - fall) - xi * (1.0 - rise))
        rate = max(max(fall, rise), 1.0 - min(fall, rise))
        # A running maximum would keep this loop from vectorising.
        rates[i] = max(rates[i], rate if cost[i] != 0.0 else 0.0)
        neg_gradient[i] += cost[i] * (a + _newton(a, z, xi, sign * predicted[i], 0.0, 0.0, 1.0)[0])
        slope[i] += cost[i] * (1.0 - 2.0 * a) * scale
    return second_order


@helper
def _measure(hinge: Hinge, predicted: ndarray, change: ndarray, aim: float, rates: ndarray) -> None:
    cost, share, above, below = hinge
    for i in range(len(cost)):
        a, z, xi, sign = share[i], above[i], below[i], 1.0 if cost[i] > 0.0 else -1.0
        da, dz, dxi = _newton(a, z, xi, sign * predicted[i], sign * change[i], aim, 1.0)
        room = a if da < 0.0 else 1.0 - a  # one division serves all three ratios
        rate = max(abs(da) * z * xi, -min(dz * xi, dxi * z) * room) / (room * z * xi)
        rates[i] = max(rates[i], rate if cost[i] != 0.0 else 0.0)


@helper
def _move(
    hinge: Hinge,
    heading: ndarray,
    predicted: ndarray,
    change: ndarray,
    aim: float,
    length: float,
    totals: ndarray,
) -> None:
    cost, share, above, below = hinge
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
    totals[0] += slack
    totals[1] += loss


@helper
def _snap(hinge: Hinge, heading: ndarray, neg_gradient: ndarray, curvature: ndarray) -> None:
    """As `_linearise`, with decided hinges fixed on their bounds, so only the rest move."""
    cost, share, above, below = hinge
    for i in range(len(cost)):
        a, z, xi = share[i], above[i], below[i]
        undecided = heading[i] == 0
        neg_gradient[i] += cost[i] * (a if undecided else 1.0 if heading[i] > 0 else 0.0)
        per_cost = a * (1.0 - a) / (z * (1.0 - a) + xi * a)
        curvature[i] += abs(cost[i]) * per_cost if undecided else 0.0


@helper
def _copy(values: ndarray, out: ndarray) -> None:
    for i in range(len(out)):
        out[i] = values[i]


@helper
def visit_block(
    kind: int, aim: float, length: float, fixed: ndarray, point: ndarray, headings: ndarray,
    first: ndarray, second: ndarray, low: int, high: int, terms: ndarray, totals: ndarray,
) -> None:  # fmt: skip
    """One pass on rows `low` to `high`, whose scores are at the start of `terms`."""
    n, first, second = high - low, first[low:high], second[low:high]
    scores, neg_gradient, curvature = terms[SCORES, :n], terms[GRADIENT, :n], terms[CURVATURE, :n]
    target, epsilon, lo, hi = (
        fixed[TARGET, low:], fixed[EPSILON, low:], fixed[LO, low:], fixed[HI, low:],
    )  # fmt: skip
    fill(neg_gradient, 0.0)
    fill(curvature, 0.0)
    if kind == PREDICT or kind == CORRECT:  # noqa: SIM109
        _copy(scores, first if kind == PREDICT else second)
    for h in range(len(headings) if LEAST_SQUARES < kind <= SNAP else 0):
        at, heading = 3 * h, headings[h, low:high]
        hinge = (
            fixed[COSTS + h, low:high],
            point[at, low:],
            point[at + 1, low:],
            point[at + 2, low:],
        )
        if kind == START:
            _start(hinge, scores, target, epsilon, totals)
        elif kind == PREDICT:
            totals[0] += _predict(hinge, first, neg_gradient, curvature, terms[RATES])
        elif kind == CORRECT:
            _measure(hinge, first, second, aim, terms[RATES])
        elif kind == SNAP:
            _snap(hinge, heading, neg_gradient, curvature)
        elif kind != LINEARISE:
            _move(hinge, heading, first, second, aim, length, totals)
        if kind <= LINEARISE or kind == MOVE_ON:
            _linearise(hinge, neg_gradient, curvature)
    for i in range(n if kind == LEAST_SQUARES else 0):
        curvature[i] = (hi[i] - lo[i]) / (8 * _START_OFFSET)
        neg_gradient[i] = curvature[i] * target[i]
    # From the snap on, `first` has the multipliers and `second` their curvatures.
    for i in range(n if SNAP < kind < OBJECTIVES else 0):
        a = first[i] - second[i] * scores[i]
        a = scores[i] if (kind == ADOPT) & (second[i] > 0) else a
        neg_gradient[i] = a if kind == REBALANCE else min(max(a, lo[i]), hi[i])
    if SNAP <= kind < OBJECTIVES:
        _copy(neg_gradient, first)
    if kind == SNAP:
        _copy(curvature, second)
    loss = gain = 0.0
    for i in range(n if kind == OBJECTIVES else 0):
        residual = scores[i] - target[i]
        loss += max(abs(residual) - epsilon[i], 0.0) * (-lo[i] if residual > 0 else hi[i])
        gain += target[i] * first[i] - epsilon[i] * abs(first[i])
    totals[0] += loss
    totals[1] += gain


@compiled
def visit_all(
    kind: int, aim: float, length: float, fixed: ndarray, point: ndarray, headings: ndarray,
    first: ndarray, second: ndarray, low: int, high: int, terms: ndarray, totals: ndarray,
) -> None:  # fmt: skip
    visit_block(kind, aim, length, fixed, point, headings, first, second, low, high, terms, totals)
