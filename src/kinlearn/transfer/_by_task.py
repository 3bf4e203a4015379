"""The refresh of each task on its own rows, by the Transfer Lasso."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kinlearn.terms.coefficients import Coefficients
from kinlearn.terms.design import Design
from kinlearn.tracking.deployed import Deployed
from kinlearn.transfer._convergence import warn_if_short
from kinlearn.transfer._task_paths import TaskPaths, TaskSpec, intercept_prior

# The values of `transfer` to try. 1 shrinks only towards the old coefficient, and so can always reach
# zero changes. Lower values shrink towards zero too.
_TRANSFERS = (1.0, 0.75, 0.25)
_N_STRENGTHS = 16
_WEAKEST_SHARE = 1e-3
_WEAKEST_FOR_LABELS = 0.1  # a gradient's noise is about 0.4 in these units
_LOOSE_PRIOR = 0.3  # a weak prior on the intercepts, worth this many rows
_TOL = 1e-4


class TaskRefreshPath(NamedTuple):
    """Refreshes at falling penalties. With `frees_levels`, the intercepts are barely penalised."""

    transfer: float
    strengths: np.ndarray
    frees_levels: bool = False

    def until(self, place: int) -> "TaskRefreshPath":
        return self._replace(strengths=self.strengths[: place + 1])


class ByTask:
    """A coefficient is refreshed within a task, and a task with no rows stays as it is."""

    def __init__(self, old: Deployed, rows: Design) -> None:
        self.old, limits, family = old, old.limits, old.family
        sources = old.coefficients.equations()[:-1, :, :-1]
        weights = old.slope * np.where(old.spreads > 0, old.spreads, 1.0)
        bounds = limits.bounds(sources) if limits.has_bounds else None
        origin = old.slope * old.origin if limits.holds_intercepts else None
        spec = TaskSpec(family, sources, weights, 0.5, _TOL, bounds=bounds, origin=origin)
        # A task with one class, or no counts, would otherwise run off to infinity.
        prior = np.clip(intercept_prior(rows, family), 1e-3 if family.is_quadratic else 0.1, 1e4)
        self._tasks = TaskPaths(self._scaled(rows), spec, float(prior))

    def _scaled(self, rows: Design) -> Design:
        """The rows with their features times the calibration slope, so that changes are in the
        coefficients' units."""
        slope = self.old.slope
        return rows if slope == 1 else replace(rows, features=rows.features * slope)

    def _arguments(self, path: TaskRefreshPath) -> tuple[float, np.ndarray, float | None]:
        return path.transfer, path.strengths, _LOOSE_PRIOR if path.frees_levels else None

    def paths(self) -> Iterator[TaskRefreshPath]:
        """The paths to try. Each starts at a penalty under which no coefficient moves."""
        top, limits = max(1.05 * self._tasks.top(), 1e-12), self.old.limits
        bottom = top * _WEAKEST_SHARE
        if self.old.family.has_classes:
            top, bottom = max(top, 2 * _WEAKEST_FOR_LABELS), max(bottom, _WEAKEST_FOR_LABELS)
        strengths = np.geomspace(top, bottom, _N_STRENGTHS)
        if limits.max_changes is not None:
            over = (self.counts(TaskRefreshPath(1.0, strengths)) > limits.max_changes)[1:]
            strengths = np.geomspace(
                top, strengths[1:][over.argmax() if over.any() else -1], _N_STRENGTHS
            )
        yield from (
            TaskRefreshPath(transfer, strengths)
            for transfer in _TRANSFERS[: limits.has_bounds or None]
        )
        # A large drift in the slopes inflates the estimated noise, which hides the intercepts' shifts.
        if self._tasks.prior_rows > 3 * _LOOSE_PRIOR and not limits.holds_intercepts:
            yield TaskRefreshPath(1.0, strengths, frees_levels=True)

    def counts(self, path: TaskRefreshPath) -> np.ndarray:
        """The number of changed coefficients at each strength, not counting intercepts."""
        stacks = self._tasks.paths(*self._arguments(path))
        return np.sum([np.count_nonzero(each.changes[..., :-1], (0, 2, 3)) for each in stacks], 0)

    def errors(self, rows: Design, path: TaskRefreshPath) -> np.ndarray:
        """Each row's error at each strength, as (rows, strengths)."""
        return self._tasks.errors(self._scaled(rows), *self._arguments(path))

    def change(self, path: TaskRefreshPath) -> Coefficients:
        """The change at the path's end. It follows the same path as `counts`, so the count is exact."""
        none = self.old.coefficients.zeros()
        values, gap = none.dense(0), 0.0
        for solved in self._tasks.paths(*self._arguments(path)):
            values[solved.tasks], gap = solved.changes[:, -1], max(gap, solved.gaps[:, -1].max())
        warn_if_short(gap, 10 * _TOL)
        values[..., -1] /= self.old.slope
        first = Coefficients.of(none.shared, [values])
        none.columns[0], none.deviations[0] = first.columns[0], first.deviations[0]
        return none if self.old.has_groups else none.pooled()
