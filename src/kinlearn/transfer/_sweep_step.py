"""Coordinate descent on a penalised quadratic, for working sets too large for a Gram matrix.

It reads the columns themselves, so a sweep costs their stored entries. Anderson extrapolation
(Bertrand and Massias) follows every few sweeps.
"""

from typing import NamedTuple

import numpy as np

from kinlearn._base.compile import helper
from kinlearn._base.vectors import add, dot, fill, total
from kinlearn.transfer._columns import (
    Columns,
    combine,
    stored_add,
    stored_dot,
    weighted_add,
    weighted_moments,
)
from kinlearn.transfer._penalty import minimiser, on_kink, penalty_of, rise, stop_at_kink, violation

DEPTH = 5
MAX_CYCLES = 40


class Model(NamedTuple):
    """The loss's quadratic model in the scores. Probabilities and row weights couple the equations."""

    residual: np.ndarray
    curvature: np.ndarray
    probabilities: np.ndarray
    weights: np.ndarray


class Sweeps(NamedTuple):
    """Scratch space. `slots` has rows for the latest moves, and three more."""

    slots: np.ndarray
    residual: np.ndarray
    scores: np.ndarray
    saved: np.ndarray
    equations: np.ndarray
    system: np.ndarray


@helper
def _mixture(moves: np.ndarray, size: int, system: np.ndarray) -> bool:
    """Anderson's weights: those of sum one that give the shortest mixture of the latest moves.

    They go in `system`'s last column. Returns whether they could be found.
    """
    for a in range(DEPTH):
        for b in range(a + 1):
            system[a, b] = system[b, a] = dot(moves[a, :size], moves[b, :size])
        system[a, a] *= 1 + 1e-10
        system[a, DEPTH] = 1.0
    for a in range(DEPTH):
        if system[a, a] < 1e-200:
            return False
        for b in range(DEPTH):
            if b != a:
                add(-system[b, a] / system[a, a], system[a], system[b])
    weight = 0.0
    for a in range(DEPTH):
        system[a, DEPTH] /= system[a, a]
        weight += system[a, DEPTH]
    for a in range(DEPTH):
        system[a, DEPTH] /= weight
    return weight > 0


@helper
def _extrapolate(
    X: Columns,
    table: np.ndarray,
    alpha: float,
    members: np.ndarray,
    model: Model,
    work: Sweeps,
    x: np.ndarray,
) -> None:
    """Take the Anderson extrapolation of the latest moves, if it lowers the objective."""
    if not _mixture(work.slots, len(members), work.system):
        return
    goals, jump, change = work.slots[0], work.slots[1], 0.0
    for slot in range(len(members)):
        p, goal, earlier = penalty_of(table, members[slot], alpha), x[slot], 0.0
        if not on_kink(p, goal):
            for sweep in range(1, DEPTH):
                earlier += work.system[sweep - 1, DEPTH]
                goal -= earlier * work.slots[sweep, slot]
            goal = stop_at_kink(p, x[slot], goal)
            change += rise(p, x[slot], goal)
        goals[slot], jump[slot] = goal, goal - x[slot]
    combine(X, members, jump, work.equations[1], work.scores)
    mixed, n_equations = work.saved, len(work.scores)
    fill(mixed, 0.0)
    for equation in range(n_equations if n_equations > 1 else 0):
        for i in range(len(mixed)):
            mixed[i] += model.probabilities[equation, i] * work.scores[equation, i]
    for equation in range(n_equations):
        scores, residual = work.scores[equation], work.residual[equation]
        for i in range(len(scores)):
            drop = model.curvature[equation, i] * scores[i]
            if n_equations > 1:
                share = model.probabilities[equation, i]
                drop -= model.weights[i] * share * (mixed[i] - share * scores[i])
            change += scores[i] * (drop / 2 - residual[i])
            scores[i] = drop
    if change < 0:
        for slot in range(len(members)):
            x[slot] = goals[slot]
        for equation in range(n_equations):
            add(-1.0, work.scores[equation], work.residual[equation])


@helper
def _open_equation(work: Sweeps, equation: int) -> float:
    """Save the equation's residual before it moves, and return its sum."""
    for i in range(len(work.saved)):
        work.saved[i] = work.residual[equation, i]
    return total(work.saved)


@helper
def _close_equation(model: Model, work: Sweeps, equation: int, pending: float) -> None:
    """Apply the `pending` shifts, and carry the equation's change over to the other classes."""
    residual, gain = work.residual[equation], work.saved
    h, p = model.curvature[equation], model.probabilities
    add(pending, h, residual)
    if len(work.residual) > 1:
        for i in range(len(h)):
            gain[i] = (residual[i] - gain[i]) * model.weights[i] * p[equation, i] / h[i]
        for other in range(len(work.residual)):
            for i in range(len(h) if other != equation else 0):
                work.residual[other, i] -= gain[i] * p[other, i]


@helper
def sweep_step(
    X: Columns,
    table: np.ndarray,
    alpha: float,
    slack: float,
    reduction: float,
    n_cycles: int,
    members: np.ndarray,
    model: Model,
    work: Sweeps,
    x: np.ndarray,
) -> bool:
    """Descend from x until a sweep moves `reduction` times as far as the first. Returns whether
    `n_cycles` were enough."""
    width, curvature, even = len(X.shift), model.curvature, True
    diagonal, mass, weight = work.slots[DEPTH + 1], work.slots[DEPTH + 2], work.equations[0]
    for equation in range(len(curvature)):
        weight[equation] = total(curvature[equation])
        for i in range(curvature.shape[1]):
            work.residual[equation, i] = model.residual[equation, i]
            even &= curvature[equation, i] == curvature[0, 0]
    for slot in range(len(members)):
        equation, j = divmod(members[slot], width)
        mass[slot], square = weighted_moments(X, j, curvature[equation])
        square -= X.shift[j] * (2 * mass[slot] - X.shift[j] * weight[equation])
        diagonal[slot] = max(square, 1e-200)
    enough, equation = (
        -1.0,
        int(np.int64(0)),
    )  # a plain 0 would compile the helpers again, for that literal
    for _ in range(n_cycles):
        # A column's shift changes every row, so the shifts are summed in `pending` and applied later.
        pending, residual_sum = 0.0, _open_equation(work, equation)
        for sweep in range(DEPTH):
            moves, moved = work.slots[sweep], 0.0
            for slot in range(len(members)):
                p, old, moves[slot] = penalty_of(table, members[slot], alpha), x[slot], 0.0
                resting = on_kink(p, old)
                if resting and sweep:  # few of these ever move: once a cycle is enough
                    continue
                j = members[slot] - equation * width
                if not 0 <= j < width:
                    _close_equation(model, work, equation, pending)
                    equation, j = divmod(members[slot], width)
                    pending, residual_sum = 0.0, _open_equation(work, equation)
                neg_gradient = stored_dot(X, j, work.residual[equation])
                neg_gradient += pending * mass[slot] - X.shift[j] * residual_sum
                if resting and violation(p, old, neg_gradient) <= slack * p.outer:
                    continue
                x[slot] = minimiser(p, diagonal[slot], diagonal[slot] * old + neg_gradient)
                moves[slot] = move = x[slot] - old
                if even:
                    stored_add(X, j, -move * curvature[0, 0], work.residual[equation])
                else:
                    weighted_add(X, j, -move, curvature[equation], work.residual[equation])
                pending += move * X.shift[j]
                residual_sum -= move * (mass[slot] - X.shift[j] * weight[equation])
                moved += diagonal[slot] * move**2
            if enough < 0:
                enough = reduction**2 * moved
            if moved <= enough:
                return True
        _close_equation(model, work, equation, pending)
        _extrapolate(X, table, alpha, members, model, work, x)
    return False
