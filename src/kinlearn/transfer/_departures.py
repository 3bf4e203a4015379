"""Each task's sparse departure from a pooled Lasso, and how strongly to hold it back."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from kinlearn.multitask._estimator import rows_by_task
from kinlearn.transfer._estimator import probabilities
from kinlearn.transfer._problem import Problem, Spec, TransferPath
from kinlearn.transfer._search import Fold, Rows, summed_losses

# Tuning looks at a sample of at most this many tasks, or at enough of them for this many rows.
_TUNING_TASKS, _TUNING_ROWS = 300, 10_000
_TUNING_TOL = 1e-4
# The grid of task_alpha, as shares of the value at which the first task departs.
_SHARES = np.geomspace(1, 1e-3, 22)
# Tasks whose levels seem not to vary at all get a prior worth this many average tasks.
_LARGEST_INTERCEPT_PENALTY = 1e4


def intercept_prior(
    tasks: np.ndarray,
    weights: np.ndarray,
    errors: np.ndarray,
    curvatures: np.ndarray,
    logistic: bool,
    n_rows: float | None = None,
) -> float:
    """Noise variance over the variance of the tasks' shifts, by the method of moments.

    That is for how many rows the prior on a shift counts; infinite if the tasks show no shift.
    `errors` and `curvatures` are (rows, planes). `n_rows` is the sum of the weights, by default.
    """
    tasks = np.unique(tasks, return_inverse=True)[1]
    pulls, masses = (
        np.array([np.bincount(tasks, weights * column) for column in values.T])
        for values in (errors, curvatures + 1e-12)
    )
    spare = (n_rows or round(weights.sum())) - pulls.shape[1]
    if logistic:  # weights say how rows compare, so the noise in a sum follows their squares
        noise = (weights**2 @ curvatures).sum() / masses.sum()
    elif spare > 0:
        noise = weights @ (errors[:, 0] - (pulls / masses)[0, tasks]) ** 2 / spare
    else:
        return np.inf
    variance = (np.sum(pulls**2 / masses) - noise * pulls.size) / masses.sum()
    return float(noise / variance) if variance > 0 else np.inf


class Departures:
    """The pooled fit of `problem`, which holds all `rows`, and the tasks' fits that start from it."""

    def __init__(self, problem: Problem, rows: Rows, tasks: np.ndarray, alpha: float) -> None:
        self.rows, self.tasks, self.alphas = rows, tasks, np.array([alpha])
        self.members = [members for _, members in rows_by_task(tasks)]
        self.mean_mass = rows.weights.sum() / len(self.members)
        self.pooled_spec, self.pooled = problem.spec, problem.path(0.0, self.alphas)
        self.scales = np.ones(rows.X.shape[1])
        self.scales[problem.places] = problem.scales

    def _spec(self, pooled: TransferPath, **changes: Any) -> Spec:
        return self.pooled_spec._replace(
            source=pooled.coefs[0],
            source_intercept=pooled.intercepts[0],
            penalty_weights=self.scales,
            standardize=False,
            **changes,
        )

    def _problem(self, members: np.ndarray, spec: Spec) -> tuple[Problem, float]:
        """A task's rows, and the factor that turns the penalties into those of its mean loss."""
        rows = self.rows.take(members)
        factor = float(self.mean_mass / rows.weights.sum())
        return Problem(
            *rows, spec._replace(intercept_penalty=factor * spec.intercept_penalty)
        ), factor

    def estimate_intercept_penalty(self, n_rows: int) -> float:
        X, y, weights = self.rows
        scores = X @ self.pooled.coefs[0].T + self.pooled.intercepts[0]
        if self.pooled_spec.logistic:
            n_planes = scores.shape[1]
            chances = probabilities(scores[:, 0] if n_planes == 1 else scores)
            errors = ((y[:, None] == np.arange(chances.shape[1])) - chances)[:, -n_planes:]
            spreads = (chances * (1 - chances))[:, -n_planes:]
        else:
            errors, spreads = y[:, None] - scores, np.ones_like(scores)
        logistic = self.pooled_spec.logistic
        prior = intercept_prior(self.tasks, weights, errors, spreads, logistic, n_rows)
        prior = prior / self.mean_mass if 1 < len(self.members) < n_rows else np.inf
        return min(prior, _LARGEST_INTERCEPT_PENALTY)

    def tune(self, intercept_penalty: float, folds: list[Fold], random_state: Any) -> float:
        """The largest task_alpha whose held-out loss is within a standard error of the least.

        The least itself lets in many small departures that are noise. Each fold has its own pooled fit.
        """
        if len(self.members) == 1:
            return 0.0
        count = max(_TUNING_TASKS, _TUNING_ROWS * len(self.members) // len(self.tasks))
        chosen = check_random_state(random_state).permutation(len(self.members))[:count]
        sample = [self.members[task] for task in chosen]
        spec = self._spec(self.pooled, intercept_penalty=intercept_penalty)
        problems = (self._problem(members, spec) for members in sample)
        top = max(problem.top(1.0) / factor for problem, factor in problems)
        # Where the target is constant within every task, that top is a rounding error.
        alphas = (top if top > 1e-9 * self.alphas[0] else self.alphas[0]) * _SHARES
        losses, tol = [], max(spec.tol, _TUNING_TOL)
        for train, test in folds:
            pooled = Problem(*self.rows.take(train), self.pooled_spec).path(0.0, self.alphas)
            spec = self._spec(pooled, intercept_penalty=intercept_penalty, tol=tol)
            trains, tests = np.zeros((2, len(self.tasks)), bool)
            trains[train] = tests[test] = True
            for members in sample:
                if trains[members].any() and tests[members].any():
                    problem, factor = self._problem(members[trains[members]], spec)
                    held_out = self.rows.take(members[tests[members]])
                    path = problem.path(1.0, factor * alphas)
                    losses.append(summed_losses(path, held_out, spec.logistic))
        if not losses:  # no task has two rows
            return float(alphas[0])
        cells = np.array(losses)
        excess = cells - cells[:, [cells.sum(axis=0).argmin()]]
        return float(
            alphas[np.argmax(excess.sum(axis=0) <= excess.std(axis=0) * len(cells) ** 0.5)]
        )

    def fit(self, task_alpha: float, intercept_penalty: float) -> tuple[np.ndarray, float, int]:
        """The planes, with the shared one last, and the largest gap and number of steps."""
        fits = [self.pooled] * (len(self.members) + 1)
        spec = self._spec(self.pooled, intercept_penalty=intercept_penalty)
        for task, members in enumerate(self.members if len(self.members) > 1 else []):
            problem, factor = self._problem(members, spec)
            fits[task] = problem.path(1.0, np.array([factor * task_alpha]))
        planes = np.array([np.column_stack([fit.coefs[0], fit.intercepts[0]]) for fit in fits])
        n_iter = max(1, *(int(fit.n_iter[0]) for fit in fits))
        return planes, max(float(fit.dual_gaps[0]) for fit in fits), n_iter
