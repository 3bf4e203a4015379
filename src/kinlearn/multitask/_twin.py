"""A twin SVM's plane, solved as an ordinary one in coordinates that whiten its penalty."""

from itertools import pairwise

import numpy as np
from scipy import linalg

from kinlearn.multitask._dual import Loss, Solution
from kinlearn.multitask._problems import LinearProblem, Options
from kinlearn.multitask._tasks import sort_by_task


class _InverseRoot:
    """Multiplies rows by G^(−1/2), for G = AᵀA + δI, through the smaller of AᵀA and AAᵀ."""

    def __init__(self, own: np.ndarray, delta: float) -> None:
        self.base = delta**-0.5
        tall = own.shape[0] >= own.shape[1]
        values, vectors = linalg.eigh(own.T @ own if tall else own @ own.T, driver="evd")
        root = np.sqrt(np.maximum(values, 0.0) + delta)
        if tall:
            self.base, self.directions, self.gains = 0.0, vectors, 1 / root
        else:  # these directions have length √value, and the gains allow for that without dividing
            self.directions = own.T @ vectors
            self.gains = -self.base / (root * (root + delta**0.5))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.base * rows + ((rows @ self.directions) * self.gains) @ self.directions.T


def solve_twin_plane(
    rows: np.ndarray,
    tasks: np.ndarray,
    n_tasks: int,
    is_own: np.ndarray,
    weights: np.ndarray,
    side: float,
    C: float,
    sharing: np.ndarray,
    delta: float,
    options: Options,
) -> tuple[Solution, str]:
    """The plane near the own class, with the other class at `side` (±1) or beyond, and its solver.

    `rows` end with the constant. The solution has each task's plane, then the shared one, and a
    multiplier for every row.
    """
    d = rows.shape[1]
    order, starts = sort_by_task(tasks, n_tasks)
    shared_scale, own_scale = np.sqrt(sharing), np.sqrt(1 - sharing)

    def inverse_root(members: np.ndarray) -> _InverseRoot:
        members = members[is_own[members]]
        return _InverseRoot(rows[members] * np.sqrt(weights[members, None]), delta)

    others = order[~is_own[order]]
    other_starts = np.searchsorted(tasks[others], np.arange(n_tasks + 1))
    shared_root = inverse_root(order)
    task_roots = [inverse_root(order[start:stop]) for start, stop in pairwise(starts)]
    # The left half of the features is wholly shared, and the right half not at all.
    features = np.empty((len(others), 2 * d))
    features[:, :d] = shared_root(rows[others] * shared_scale)
    for root, (start, stop) in zip(task_roots, pairwise(other_starts), strict=True):
        features[start:stop, d:] = root(rows[others[start:stop]] * own_scale)
    halves = (np.arange(2 * d + 1) < d).astype(float)
    problem = LinearProblem(features, tasks[others], n_tasks, halves, options, constant=0.0)

    bound, zero = side * C * weights[others], np.zeros(len(others))
    solution = problem.solve(Loss(zero + side, zero, np.minimum(bound, 0), np.maximum(bound, 0)))
    planes = np.tile(shared_scale * shared_root(solution.weights[-1, :d]), (n_tasks + 1, 1))
    for task, root in enumerate(task_roots):
        planes[task] += own_scale * root(solution.weights[task, d:-1])
    multipliers = np.zeros(len(rows))
    multipliers[others] = solution.multipliers
    return solution._replace(weights=planes, multipliers=multipliers), problem.solver
