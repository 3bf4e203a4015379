"""Each task's sparse departure from a pooled Lasso, and the tuning of its penalty."""

from dataclasses import replace
from typing import Any

import numpy as np

from kinlearn._base.validation import check_random_state
from kinlearn.terms.design import Design
from kinlearn.transfer._problem import Problem, TransferPath
from kinlearn.transfer._search import Fold
from kinlearn.transfer._task_paths import TaskPaths, TaskSpec, intercept_prior

# Tuning looks at a sample of at most this many tasks, or at enough of them for this many rows.
_TUNING_TASKS, _TUNING_ROWS = 300, 10_000
TUNING_TOL = 1e-4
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

    def _from(self, pooled: TransferPath, rows: Design) -> Design:
        """The rows, with their scores under the pooled fit as their offset."""
        scores = rows.features @ pooled.coefs[0].T + pooled.intercepts[0]
        return replace(rows, offset=rows.add_offset(scores))

    def _paths(
        self, rows: Design, pooled: TransferPath, intercept_penalty: float, tol: float
    ) -> TaskPaths:
        """The tasks' paths from the pooled fit.

        A strength is task_alpha times a task's average weight.
        """
        sources = np.broadcast_to(pooled.coefs[0], (self.n_tasks, *pooled.coefs[0].shape))
        spec = TaskSpec(self.spec.family, sources, self.scales, 1.0, tol, self.spec.max_iter)
        return TaskPaths(self._from(pooled, rows), spec, intercept_penalty * self.mean_mass)

    def estimate_intercept_penalty(self, n_rows: int) -> float:
        prior = intercept_prior(self._from(self.pooled, self.rows), self.spec.family, n_rows)
        prior = prior / self.mean_mass if 1 < self.n_tasks < n_rows else np.inf
        return min(prior, _LARGEST_INTERCEPT_PENALTY)

    def tune(self, intercept_penalty: float, folds: list[Fold], random_state: Any) -> float:
        """The largest task_alpha whose held-out loss is within one standard error of the minimum.

        The minimum itself admits many small departures that are noise. Each fold has its own pooled fit.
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
            if not len(both := np.intersect1d(training.tasks, held_out.tasks)):
                continue
            paths = self._paths(training, pooled, intercept_penalty, max(tol, TUNING_TOL))
            errors = paths.errors(self._from(pooled, held_out), 1.0, self.mean_mass * alphas)
            sums = [np.bincount(held_out.tasks, held_out.weights * each)[both] for each in errors.T]
            losses.append(np.transpose(sums))
        if not losses:  # no task has two rows
            return float(alphas[0])
        cells = np.concatenate(losses)
        excess = cells - cells[:, [cells.sum(axis=0).argmin()]]
        is_near = excess.sum(axis=0) <= excess.std(axis=0) * len(cells) ** 0.5
        return float(alphas[np.argmax(is_near)])

    def fit(self, task_alpha: float, intercept_penalty: float) -> tuple[np.ndarray, float, int]:
        """The equations, with the shared one last, and the largest gap and number of steps."""
        pooled = self.pooled
        equations = np.tile(
            np.column_stack([pooled.coefs[0], pooled.intercepts[0]]), (self.n_tasks + 1, 1, 1)
        )
        gap, n_iter = float(pooled.dual_gaps[0]), max(int(pooled.n_iter[0]), 1)
        if self.n_tasks > 1:
            paths = self._paths(self.rows, pooled, intercept_penalty, self.spec.tol)
            for solved in paths.paths(1.0, np.array([self.mean_mass * task_alpha])):
                equations[solved.tasks] += solved.changes[:, 0]
                gap, n_iter = max(gap, solved.gaps.max()), max(n_iter, int(solved.n_iter.max()))
        return equations, float(gap), n_iter
