"""Coordinate descent on a penalised quadratic, for working sets too large for a Gram matrix.

It reads the columns themselves, so a sweep costs their stored entries. Anderson extrapolation
(Bertrand and Massias) follows every few sweeps.
"""

from typing import NamedTuple

import numpy as np

from kinlearn._base.compile import helper
from kinlearn.transfer._columns import (
    Columns,
    add,
    combine,
    dot,
    stored_dot,
    total,
    weighted_add,
    weighted_moments,
)
from kinlearn.transfer._penalty import minimiser, on_kink, penalty_of, rise, stop_at_kink, violation

DEPTH = 5
_MAX_CYCLES = 40


class Sweeps(NamedTuple):
    """Scratch space. `slots` has rows for the latest moves, and three more."""

    slots: np.ndarray
    residual: np.ndarray
    scores: np.ndarray
    planes: np.ndarray
    system: np.ndarray


def empty_sweeps(n_coordinates: int, n_planes: int, n_rows: int) -> Sweeps:
    rows = np.empty((2, n_planes, n_rows))
    slots, system = np.empty((DEPTH + 3, n_coordinates)), np.empty((DEPTH, DEPTH + 1))
    return Sweeps(slots, rows[0], rows[1], np.empty((4, n_planes)), system)


@helper
def _mixture(moves: np.ndarray, size: int, system: np.ndarray) -> bool:
    """Put in `system`'s last column the weights, of sum one, of the shortest mixture of moves."""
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
    curvature: np.ndarray,
    work: Sweeps,
    x: np.ndarray,
) -> None:
    """Jump to where the latest moves lead, if that is lower."""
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
    combine(X, members, jump, work.planes[3], work.scores)
    for plane in range(len(curvature)):
        scores, residual, h = work.scores[plane], work.residual[plane], curvature[plane]
        for i in range(len(h)):
            change += scores[i] * (h[i] * scores[i] / 2 - residual[i])
    if change < 0:
        for slot in range(len(members)):
            x[slot] = goals[slot]
        for plane in range(len(curvature)):
            scores, residual, h = work.scores[plane], work.residual[plane], curvature[plane]
            for i in range(len(h)):
                residual[i] -= h[i] * scores[i]


@helper
def sweep_step(
    X: Columns,
    table: np.ndarray,
    alpha: float,
    slack: float,
    reduction: float,
    members: np.ndarray,
    curvature: np.ndarray,
    residual: np.ndarray,
    work: Sweeps,
    x: np.ndarray,
) -> None:
    """Descend until a sweep moves `reduction` times as far as the first. Planes are taken as
    independent, which the caller's line search makes good."""
    width, single = len(X.shift), len(curvature) == 1
    diagonal, mass = work.slots[DEPTH + 1], work.slots[DEPTH + 2]
    # Shifts touch every row, so they wait: the residual is work.residual + owed * curvature.
    owed, sums, weight = work.planes[0], work.planes[1], work.planes[2]
    for plane in range(len(curvature)):
        weight[plane] = total(curvature[plane])
        for i in range(residual.shape[1]):
            work.residual[plane, i] = residual[plane, i]
    for slot in range(len(members)):
        plane, j = divmod(members[slot], width)
        mass[slot], square = weighted_moments(X, j, curvature[plane])
        diagonal[slot] = max(
            square - X.shift[j] * (2 * mass[slot] - X.shift[j] * weight[plane]), 1e-200
        )
    enough = -1.0
    for _ in range(_MAX_CYCLES):
        for plane in range(len(curvature)):
            owed[plane], sums[plane] = 0.0, total(work.residual[plane])
        for sweep in range(DEPTH):
            moves, moved = work.slots[sweep], 0.0
            for slot in range(len(members)):
                p, old, moves[slot] = penalty_of(table, members[slot], alpha), x[slot], 0.0
                resting = on_kink(p, old)
                if resting and sweep:  # few of these ever move: once a cycle is enough
                    continue
                plane, j = (0, members[slot]) if single else divmod(members[slot], width)
                pull = stored_dot(X, j, work.residual[plane])
                pull += owed[plane] * mass[slot] - X.shift[j] * sums[plane]
                if resting and violation(p, old, pull) <= slack * p.outer:
                    continue
                x[slot] = minimiser(p, diagonal[slot], diagonal[slot] * old + pull)
                moves[slot] = move = x[slot] - old
                weighted_add(X, j, -move, curvature[plane], work.residual[plane])
                owed[plane] += move * X.shift[j]
                sums[plane] -= move * (mass[slot] - X.shift[j] * weight[plane])
                moved += diagonal[slot] * move**2
            if enough < 0:
                enough = reduction**2 * moved
            if moved <= enough:
                return
        for plane in range(len(curvature)):
            add(owed[plane], curvature[plane], work.residual[plane])
        _extrapolate(X, table, alpha, members, curvature, work, x)
