"""A whole path in compiled code: proximal Newton on working sets, stopped by the duality gap.

For each alpha the strong rule picks a working set. Each step minimises the loss's quadratic model on
it, exactly while it is small and by coordinate descent beyond. One pass over the other columns then
checks the optimality conditions, or finds what to add. The "top" of a path is its largest useful
alpha, often called alpha_max.
"""

from typing import NamedTuple

import numpy as np

from kinlearn._base.compile import expanded, helper
from kinlearn._base.vectors import add
from kinlearn.transfer._columns import Columns, combine, stored_dot
from kinlearn.transfer._gram_step import (
    BUILT,
    Gram,
    drop_factor,
    drop_hessian,
    extend_hessian,
    gram_step,
)
from kinlearn.transfer._losses import GAUSSIAN, Fit, evaluate, loss_gap, record_curvature
from kinlearn.transfer._penalty import (
    FIXED_RIDGE,
    SOURCE,
    UNBOUNDED,
    fenchel_gap,
    on_kink,
    penalty_of,
    rise,
    slopes,
    stop_at_kink,
    value,
    violation,
)
from kinlearn.transfer._sweep_step import MAX_CYCLES, Model, Sweeps, sweep_step

# An alpha so large that no coefficient leaves its kink. Solving for it finds the top of the path.
_HUGE_ALPHA = 1e100
# Each alpha is at least this share of the last. Any alphas added to ensure it are solved roughly.
_LONGEST_STRIDE, _ROUGH_TOL = 0.6, 1e-2
# The strong rule's margin is at most this share of alpha.
_WIDEST_MARGIN = 0.1
# A logistic Hessian is kept for as long as each step cuts the gap to this share.
_STALE_PROGRESS = 0.2
# Coordinate descent cuts its steps to this share before the quadratic model is rebuilt.
_NEWTON_REDUCTION = 0.03
# Past this many members and rows, a few cycles of coordinate descent cost less than their products.
MANY, AMPLE_ROWS, _TRIAL_CYCLES = 320, 1000, 4


class State(NamedTuple):
    """`coef`, `neg_gradient` and `is_member` have an entry per coordinate. The working set is the
    first `size[0]` of `members`, and `trial` and `spare` have an entry per member."""

    table: np.ndarray
    coef: np.ndarray
    earlier_coef: np.ndarray
    neg_gradient: np.ndarray
    trial: np.ndarray
    spare: np.ndarray
    members: np.ndarray
    is_member: np.ndarray
    size: np.ndarray
    unpenalised: np.ndarray
    curvature: np.ndarray  # two sets: the working set's, then the unpenalised coordinates'
    probabilities: np.ndarray
    vectors: np.ndarray


class Settings(NamedTuple):
    tol: float
    max_iter: int
    boxed: bool  # at transfer 0.5, even a huge alpha leaves each coefficient free between its kinks
    has_ridge: bool
    relative: bool  # alphas come as shares of the top


class Output(NamedTuple):
    """Where a path's solutions are written. `coefs` arrives filled with the source.

    Column j goes to `places[j]`, and a change in it moves the intercept by -`means[j]`. `records` has
    rows for gaps, iterations and changes.
    """

    alphas: np.ndarray
    coefs: np.ndarray
    intercepts: np.ndarray
    records: np.ndarray
    places: np.ndarray
    means: np.ndarray


@helper
def _update_gradients(X: Columns, fit: Fit, state: State, members: np.ndarray) -> None:
    for slot in range(len(members)):
        c = members[slot]
        equation, j = divmod(c, len(X.shift))
        neg_gradient = (
            stored_dot(X, j, fit.residual[equation]) - X.shift[j] * fit.residual_sums[equation]
        )
        state.neg_gradient[c] = state.spare[slot] = neg_gradient
        state.trial[slot] = state.coef[c]


@helper
def _advance(X: Columns, fit: Fit, state: State, members: np.ndarray, alpha: float) -> float:
    """A backtracking line search towards `state.trial`. Returns the step length, from 0 to 1."""
    for slot in range(len(members)):
        state.spare[slot] = state.trial[slot] - state.coef[members[slot]]
    combine(X, members, state.spare, fit.residual_sums, fit.direction)
    loss, length = fit.totals[0], 1.0
    while length > 0:
        change, rounding = evaluate(fit, length) - loss, 1e-13 * (loss + abs(fit.totals[2]))
        for slot in range(len(members)):
            p, old = penalty_of(state.table, members[slot], alpha), state.coef[members[slot]]
            new = state.trial[slot] if length == 1 else old + length * state.spare[slot]
            change += rise(p, old, new)
            rounding += 1e-14 * abs(state.neg_gradient[members[slot]] * old)
        if change <= rounding:
            break
        length = length / 2 if length > 1e-18 else 0.0
    if length == 0:
        evaluate(fit, length)
    for slot in range(len(members)):
        old = state.coef[members[slot]]
        state.coef[members[slot]] = (
            state.trial[slot] if length == 1 else old + length * state.spare[slot]
        )
    for equation in range(len(fit.scores)):
        add(length, fit.direction[equation], fit.scores[equation])
    return length


@helper
def _fit_unpenalised(X: Columns, fit: Fit, state: State, gram: Gram, floor: float) -> None:
    """Fit the unpenalised coordinates to full precision: the gap needs their gradient to be zero."""
    curvature, probabilities = state.curvature[1], state.probabilities[1]
    members, last_decrement = state.unpenalised, 1e300
    for _ in range(60 if len(members) else 0):
        _update_gradients(X, fit, state, members)
        if fit.family != GAUSSIAN or not gram.counts[BUILT]:
            drop_hessian(gram)
            record_curvature(fit, curvature, probabilities)
            extend_hessian(X, members, curvature, probabilities, fit.weights, gram, state.vectors)
        gram_step(state.table, 0.0, 0.0, members, gram, state.trial, state.spare)
        decrement = 0.0
        for slot in range(len(members)):
            c = members[slot]
            neg_gradient = state.neg_gradient[c] - state.table[c, FIXED_RIDGE] * state.coef[c]
            decrement += neg_gradient * (state.trial[slot] - state.coef[c])
        if fit.totals[0] < 1e-3 * floor or decrement <= 1e-20 * (fit.totals[0] + floor):
            break
        length = _advance(X, fit, state, members, 0.0)
        if length == 0 or last_decrement / 4 < decrement < 1e-13 * fit.totals[0]:
            break  # rounding allows no better
        last_decrement = decrement


@helper
def relative_gap(
    table: np.ndarray, members: np.ndarray, coef: np.ndarray, neg_gradient: np.ndarray,
    alpha: float, loss: float, chi_square: float, floor: float,
) -> tuple[float, float]:  # fmt: skip
    """The relative duality gap on the `members`, and the scale that makes the residual feasible."""
    scale = 1.0
    for c in members:
        p = penalty_of(table, c, alpha)
        is_open = abs(p.ceiling if neg_gradient[c] > 0 else p.floor) == UNBOUNDED
        if is_open and p.ridge == 0 and 0 < p.outer < scale * abs(neg_gradient[c]):
            scale = p.outer / abs(neg_gradient[c])
    gap, objective = loss_gap(loss, chi_square, scale), loss + floor
    for c in members:
        p = penalty_of(table, c, alpha)
        gap += fenchel_gap(p, coef[c], scale * neg_gradient[c])
        if alpha < _HUGE_ALPHA:
            objective += value(p, coef[c])
    return max(gap, 0.0) / objective, scale


@helper
def _admit(state: State, c: int) -> None:
    state.members[state.size[0]], state.is_member[c] = c, True
    state.size[0] += 1


@helper
def _admit_violators(X: Columns, fit: Fit, state: State, alpha: float, scale: float) -> bool:
    """Add the other columns that violate optimality. If none does, the working set's gap is exact."""
    before, width = state.size[0], len(X.shift)
    for equation in range(len(fit.scores)):
        residual, residual_sum = fit.residual[equation], fit.residual_sums[equation]
        for j in range(width):
            c = equation * width + j
            if not state.is_member[c]:
                state.neg_gradient[c] = g = stored_dot(X, j, residual) - X.shift[j] * residual_sum
                left, right = slopes(penalty_of(state.table, c, alpha), state.coef[c])
                if min(g, scale * g) < left or max(g, scale * g) > right:
                    _admit(state, c)
    return state.size[0] > before


@helper
def _screen(state: State, alpha: float, margin: float, afresh: bool) -> None:
    """The strong rule: admit each coordinate that is off its kink, or is close to leaving it."""
    if afresh:
        for slot in range(state.size[0]):
            state.is_member[state.members[slot]] = False
        state.size[0] = 0
    for c in range(len(state.coef)):
        if not state.is_member[c]:
            p, x = penalty_of(state.table, c, alpha), state.coef[c]
            if not on_kink(p, x) or violation(p, x, state.neg_gradient[c]) > -margin * p.outer:
                _admit(state, c)


@helper
def _predict(X: Columns, fit: Fit, state: State, alpha: float, ratio: float) -> None:
    """Warm start: extrapolate the path's last segment by `ratio` of its length."""
    members = state.members[: state.size[0]]
    for slot in range(len(members)):
        c = members[slot]
        p, x = penalty_of(state.table, c, alpha), state.coef[c]
        goal = x + ratio * (x - state.earlier_coef[c])
        state.trial[slot] = x if on_kink(p, x) else stop_at_kink(p, x, goal)
        state.earlier_coef[c] = x
    if ratio > 0:
        _advance(X, fit, state, members, alpha)


@helper
def top_of(table: np.ndarray, coef: np.ndarray, neg_gradient: np.ndarray) -> float:
    """alpha_max: the least alpha at which every coefficient that is on a kink stays there."""
    top = 0.0
    for c in range(len(coef)):
        p = penalty_of(table, c, 1.0)
        left, right = slopes(p, coef[c])
        if table[c, FIXED_RIDGE] == 0 and p.outer + p.ridge > 0:
            hold = right if neg_gradient[c] > 0 else -left
            exists = on_kink(p, coef[c]) and hold > 1e-14 * p.outer
            if exists or p.ridge > 0:  # with a ridge and no such alpha, any start will do
                top = max(top, abs(neg_gradient[c]) / (hold if exists else p.outer + p.ridge))
    return top


@helper
def write(
    table: np.ndarray, coef: np.ndarray, places: np.ndarray, means: np.ndarray, coefs: np.ndarray,
    intercepts: np.ndarray,
) -> int:  # fmt: skip
    """Put one solution in its part of an `Output`, and return its number of changes."""
    changes = 0
    for equation in range(len(intercepts)):
        for j in range(len(means)):
            c = equation * len(means) + j
            if coef[c] != table[c, SOURCE]:
                intercepts[equation] -= means[j] * (coef[c] - table[c, SOURCE])
                if j < len(places):
                    coefs[equation, places[j]] = coef[c]
                    changes += 1
    return changes


@expanded
def trace(
    X: Columns,
    fit: Fit,
    state: State,
    gram: Gram,
    unpenalised_gram: Gram,
    sweeps: Sweeps,
    settings: Settings,
    floor: float,
    out: Output,
) -> float:
    """Solve for each of the decreasing `out.alphas`. Returns the top of the path.

    `floor` is a loss that counts as zero.
    """
    curvature, probabilities = state.curvature[0], state.probabilities[0]
    evaluate(fit, 0.0)
    _fit_unpenalised(X, fit, state, unpenalised_gram, floor)
    _admit_violators(X, fit, state, _HUGE_ALPHA, 1.0)
    # Index -1 finds the top of the path.
    index, alpha, top, stride, steps, n_iter = -1, _HUGE_ALPHA, 0.0, 0.0, 0, 0
    # With many rows, sweeps are tried on a large set. If they prove slow, its Gram matrix is built.
    most_exact = min(len(gram.hessian), MANY if len(fit.target) >= AMPLE_ROWS else 2**31)
    most_exact = most_exact if fit.family == GAUSSIAN else len(gram.hessian)
    top_gap, first_loss = 0.0, fit.totals[0]
    while index < len(out.alphas):
        gap, tol, previous = top_gap, min(settings.tol, 1e-10), alpha
        if index >= 0:
            alpha, tol = out.alphas[index], settings.tol
            if alpha < _LONGEST_STRIDE * previous and previous > 1e-12 * top:
                alpha, tol = _LONGEST_STRIDE * previous, max(tol, _ROUGH_TOL)
        if settings.boxed if index < 0 else alpha < top or settings.has_ridge:
            is_small = state.size[0] <= most_exact
            afresh = index <= 0 or not is_small or (fit.family != GAUSSIAN and steps > 4)
            if afresh:
                drop_hessian(gram)
            elif settings.has_ridge:
                drop_factor(gram)
            fall = max(previous - alpha, 0.0)
            _screen(state, alpha, min(fall / alpha, _WIDEST_MARGIN), afresh)
            if fit.family != GAUSSIAN or not is_small:
                _predict(X, fit, state, alpha, min(fall / stride, 1.0) if stride else 0.0)
                stride = fall
            slack = 0.01 * min(tol, 1e-6) if index >= 0 else 0.0
            steps, last_gap, stuck = 0, 1e300, False
            while True:
                members = state.members[: state.size[0]]
                _fit_unpenalised(X, fit, state, unpenalised_gram, floor)
                _update_gradients(X, fit, state, members)
                gap, scale = relative_gap(
                    state.table, members, state.coef, state.neg_gradient, alpha, fit.totals[0],
                    fit.totals[1], floor + first_loss * (index < 0),
                )  # fmt: skip
                if gap <= tol or steps >= settings.max_iter or stuck:
                    if not _admit_violators(X, fit, state, alpha, scale):
                        break
                    last_gap = 1e300
                    continue
                is_small = len(members) <= most_exact
                if not is_small or (fit.family != GAUSSIAN and gap > _STALE_PROGRESS * last_gap):
                    drop_hessian(gram)
                if not gram.counts[BUILT]:
                    record_curvature(fit, curvature, probabilities)
                is_fresh = fit.family == GAUSSIAN or not gram.counts[BUILT]
                if is_small:
                    extend_hessian(
                        X, members, curvature, probabilities, fit.weights, gram, state.vectors
                    )
                    gram_step(state.table, alpha, slack, members, gram, state.trial, state.spare)
                else:
                    reduction = max(
                        0.5 * tol / gap, _NEWTON_REDUCTION if fit.family != GAUSSIAN else 0.0
                    )
                    is_trial = len(members) <= len(gram.hessian)
                    is_quick = sweep_step(
                        X, state.table, alpha, slack, reduction,
                        _TRIAL_CYCLES if is_trial else MAX_CYCLES, members,
                        Model(fit.residual, curvature, probabilities, fit.weights), sweeps, state.trial,
                    )  # fmt: skip
                    most_exact = most_exact if is_quick and steps < 5 else len(gram.hessian)
                stuck = _advance(X, fit, state, members, alpha) == 0 and is_fresh
                steps, last_gap = steps + 1, gap
            n_iter += steps
        if index < 0:
            alpha = top = max(top_of(state.table, state.coef, state.neg_gradient), 1e-100)
            for i in range(len(out.alphas) if settings.relative else 0):
                out.alphas[i] *= top
            index, top_gap = 0, gap
        elif alpha == out.alphas[index]:
            out.records[2, index] = write(
                state.table, state.coef, out.places, out.means, out.coefs[index],
                out.intercepts[index],
            )  # fmt: skip
            out.records[0, index], out.records[1, index] = gap, n_iter
            index, n_iter, alpha = index + 1, 0, min(alpha, top)
    return top
