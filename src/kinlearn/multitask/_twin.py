"""A twin SVM's plane, solved as an ordinary one in coordinates that whiten its penalty."""

from itertools import pairwise

import numpy as np

from kinlearn.multitask._dual import Loss, Solution
from kinlearn.multitask._problems import LinearProblem, Options
from kinlearn.multitask._tasks import sort_by_task


class _Whitener:
    """A matrix T with TTᵀ = (AᵀA + δI)⁻¹. QR finds it without squaring A's condition number."""

    def __init__(self, own: np.ndarray, delta: float) -> None:
        self.outside = delta**-0.5
        self.span = None
        if own.shape[0] < own.shape[1]:  # work within the rows' span, outside which T is δ^(−1/2)
            self.span, triangle = np.linalg.qr(own.T)
            own = triangle.T
        stacked = np.vstack([own, np.sqrt(delta) * np.eye(own.shape[1])])
        self.inverse = np.linalg.inv(np.linalg.qr(stacked, mode="r"))

    def _times(self, rows: np.ndarray, inverse: np.ndarray) -> np.ndarray:
        if self.span is None:
            return rows @ inverse
        inside = rows @ self.span
        return self.outside * rows + (inside @ inverse - self.outside * inside) @ self.span.T

    def features(self, rows: np.ndarray) -> np.ndarray:
        return self._times(rows, self.inverse)

    def plane(self, weights: np.ndarray) -> np.ndarray:
        return self._times(weights, self.inverse.T)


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

    def whitener(members: np.ndarray) -> _Whitener:
        members = members[is_own[members]]
        return _Whitener(rows[members] * np.sqrt(weights[members, None]), delta)

    others = order[~is_own[order]]
    other_starts = np.searchsorted(tasks[others], np.arange(n_tasks + 1))
    shared_root = whitener(order)
    task_roots = [whitener(order[start:stop]) for start, stop in pairwise(starts)]
    # The left half of the features is wholly shared, and the right half not at all.
    features = np.empty((len(others), 2 * d))
    features[:, :d] = shared_root.features(rows[others] * shared_scale)
    for root, (start, stop) in zip(task_roots, pairwise(other_starts), strict=True):
        features[start:stop, d:] = root.features(rows[others[start:stop]] * own_scale)
    halves = (np.arange(2 * d + 1) < d).astype(float)
    problem = LinearProblem(features, tasks[others], n_tasks, halves, options, constant=0.0)

    bound, zero = side * C * weights[others], np.zeros(len(others))
    solution = problem.solve(Loss(zero + side, zero, np.minimum(bound, 0), np.maximum(bound, 0)))
    planes = np.tile(shared_scale * shared_root.plane(solution.weights[-1, :d]), (n_tasks + 1, 1))
    for task, root in enumerate(task_roots):
        planes[task] += own_scale * root.plane(solution.weights[task, d:-1])
    multipliers = np.zeros(len(rows))
    multipliers[others] = solution.multipliers
    return solution._replace(weights=planes, multipliers=multipliers), problem.solver
