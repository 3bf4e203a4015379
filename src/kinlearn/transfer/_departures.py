"""Each task's sparse departure from a pooled Lasso, and how strongly to hold it back."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from kinlearn.glm.design import Design
from kinlearn.transfer._problem import Problem, TransferPath
from kinlearn.transfer._search import Fold, summed_errors
from kinlearn.transfer._task_paths import TaskPaths, intercept_prior

# Tuning looks at a sample of at most this many tasks, or at enough of them for this many rows.
_TUNING_TASKS, _TUNING_ROWS = 300, 10_000
_TUNING_TOL = 1e-4
# The grid of task_alpha, as shares of the value at which the first task departs.
_SHARES = np.geomspace(1, 1e-3, 22)
# The intercept penalty when the tasks' levels show no variation beyond noise.
_LARGEST_INTERCEPT_PENALTY = 1e4


class Departures:
    """The pooled fit of `problem`, which holds all `rows`, and the tasks' fits that start from it."""

    def __init__(self, problem: Problem, rows: Design, alpha: float) -> None:
        self.rows, self.alphas, self.n_tasks = rows, np.array([alpha]), int(rows.tasks.max()) + 1
        self.mean_mass = rows.weights.sum() / self.n_tasks
        self.spec, self.pooled = problem.spec, problem.path(0.0, self.alphas)
        self.scales = np.ones(rows.shape[1])
        self.scales[problem.places] = problem.scales

    def _sources(self, pooled: TransferPath) -> np.ndarray:
        plane = np.column_stack([pooled.coefs[0], pooled.intercepts[0]])
        return np.broadcast_to(plane, (self.n_tasks + 1, *plane.shape))

    def _paths(
        self, rows: Design, pooled: TransferPath, intercept_penalty: float, tol: float
    ) -> TaskPaths:
        """Their strengths are task_alpha times the average task's weight."""
        spec = self.spec._replace(penalty_weights=self.scales, standardize=False, tol=tol)
        return TaskPaths(rows, self._sources(pooled), spec, intercept_penalty * self.mean_mass, 1.0)

    def estimate_intercept_penalty(self, n_rows: int) -> float:
        prior = intercept_prior(self.rows, self._sources(self.pooled), self.spec.family, n_rows)
        prior = prior / self.mean_mass if 1 < self.n_tasks < n_rows else np.inf
        return min(prior, _LARGEST_INTERCEPT_PENALTY)

    def tune(self, intercept_penalty: float, folds: list[Fold], random_state: Any) -> float:
        """The largest task_alpha whose held-out loss is within a standard error of the least.

        The least itself lets in many small departures that are noise. Each fold has its own pooled fit.
        """
        if self.n_tasks == 1:
            return 0.0
        rows, tol = self.rows, self.spec.tol
        count = max(_TUNING_TASKS, _TUNING_ROWS * self.n_tasks // len(rows.tasks))
        chosen = check_random_state(random_state).permutation(self.n_tasks)[:count]
        sampled = np.isin(rows.tasks, chosen)
        sample = rows if sampled.all() else rows.take(np.flatnonzero(sampled))
        top = self._paths(sample, self.pooled, intercept_penalty, tol).top() / self.mean_mass
        # Where the target is constant within every task, that top is a rounding error.
        alphas = (top if top > 1e-9 * self.alphas[0] else self.alphas[0]) * _SHARES
        losses = []
        for train, test in folds:
            pooled = Problem(rows.take(train), self.spec).path(0.0, self.alphas)
            training, held_out = (rows.take(each[sampled[each]]) for each in (train, test))
            paths = self._paths(training, pooled, intercept_penalty, max(tol, _TUNING_TOL))
            for members, path in paths.with_held_out(held_out, 1.0, self.mean_mass * alphas):
                losses.append(summed_errors(path, held_out.take(members), self.spec.family))
        if not losses:  # no task has two rows
            return float(alphas[0])
        cells = np.array(losses)
        excess = cells - cells[:, [cells.sum(axis=0).argmin()]]
        is_near = excess.sum(axis=0) <= excess.std(axis=0) * len(cells) ** 0.5
        return float(alphas[np.argmax(is_near)])

    def fit(self, task_alpha: float, intercept_penalty: float) -> tuple[np.ndarray, float, int]:
        """The planes, with the shared one last, and the largest gap and number of steps."""
        fits = [self.pooled] * (self.n_tasks + 1)
        if self.n_tasks > 1:
            paths = self._paths(self.rows, self.pooled, intercept_penalty, self.spec.tol)
            for task, path in paths.paths(1.0, np.array([self.mean_mass * task_alpha])):
                fits[task] = path
        planes = np.array([np.column_stack([fit.coefs[0], fit.intercepts[0]]) for fit in fits])
        n_iter = max(1, *(int(fit.n_iter[0]) for fit in fits))
        return planes, max(float(fit.dual_gaps[0]) for fit in fits), n_iter
