"""Each task's Transfer Lasso from a source equation of its own, with no Python loop over the tasks.

This serves both departures from a pooled fit and the refresh of a deployed model. The rows' offset
holds their scores under the sources, and the results are changes to the sources.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kinlearn.families.family import Family
from kinlearn.multitask._rows import from_design, group_moments, rows_like
from kinlearn.terms.design import Design
from kinlearn.terms.planes import apply_planes, sort_by_task
from kinlearn.transfer import _penalty
from kinlearn.transfer._engine import Output, Settings
from kinlearn.transfer._losses import Loss
from kinlearn.transfer._problem import NO_ROWS
from kinlearn.transfer._stack import Stack, solve

_STACK_VALUES = 2**17  # coefficients in a stack of tasks
_HELD = 1e30  # a prior so strong that it holds an intercept fixed


def intercept_prior(rows: Design, family: Family, n_rows: float | None = None) -> float:
    """The weight, in rows, of the prior that keeps a task's intercept near its source's.

    That is the noise variance over the variance of the shifts, by the method of moments. It is
    infinite if the tasks show no shift. `n_rows` is by default the sum of the weights.
    """
    scores = rows.add_offset(np.zeros((len(rows.target), 1)))
    gradients = family.gradient(rows.target, scores)
    curvatures = family.curvature(rows.target, scores)
    tasks, weights = np.unique(rows.tasks, return_inverse=True)[1], rows.weights
    totals, masses = (
        np.array([np.bincount(tasks, weights * column) for column in values.T])
        for values in (gradients, curvatures + 1e-12)
    )
    spare = (n_rows or round(weights.sum())) - totals.shape[1]
    if not family.has_dispersion:
        # Weights are relative, so the variance of a weighted sum grows with their squares.
        noise = (weights**2 @ curvatures).sum() / masses.sum()
    elif spare > 0:
        rest = gradients[:, 0] - curvatures[:, 0] * (totals / masses)[0, tasks]
        noise = weights @ rest**2 / spare * weights.sum() / masses.sum()
    else:
        return np.inf
    variance = (np.sum(totals**2 / masses) - noise * totals.size) / masses.sum()
    return float(noise / variance) if variance > 0 else np.inf


class TaskSpec(NamedTuple):
    """The tasks' problem. `sources` is (tasks, equations, features); `weights` are penalty weights.

    A task whose rows weigh m gets the penalty strength / m**power. A power of 1 is a prior that is
    the same for all tasks, and 1/2 asks the same evidence of all. `bounds` has the least and the most
    that each change may be, and needs transfer=1. With an `origin`, every task's score at those
    feature values stays fixed.
    """

    family: Family
    sources: np.ndarray
    weights: np.ndarray
    power: float
    tol: float
    max_iter: int = 200
    bounds: tuple[np.ndarray, np.ndarray] | None = None
    origin: np.ndarray | None = None


class Solved(NamedTuple):
    """`changes` is (tasks, strengths, equations, features + 1), and the others (tasks, strengths)."""

    tasks: np.ndarray
    changes: np.ndarray
    gaps: np.ndarray
    n_iter: np.ndarray
    top: float


class _Tasks:
    """Some tasks' rows, sorted by task, with their columns centred within each."""

    def __init__(self, rows: Design, spec: TaskSpec, holds_one_class: bool) -> None:
        self.spec, X, family = spec, rows.features, spec.family
        self.tasks, firsts, self.codes, sizes = np.unique(rows.tasks, True, True, True)
        self.row_starts, self.features = np.append(firsts, len(self.codes)), X
        self.masses = np.add.reduceat(rows.weights, firsts)
        weights, shape = rows.weights / self.masses[self.codes], (len(sizes), len(self.codes))
        mean = sparse.csr_array((weights, np.arange(len(weights)), self.row_starts), shape)
        self.scores = rows.add_offset(np.zeros((len(weights), spec.sources.shape[1])))
        self.is_held = np.full(len(sizes), spec.origin is not None)
        self.lacks_class = np.zeros(len(sizes), bool)
        if family.has_classes and holds_one_class:  # an absent class's intercept has no optimum
            n_classes = max(spec.sources.shape[1], 2, rows.target.max() + 1)
            n_present = np.count_nonzero(mean @ np.eye(n_classes)[rows.target], axis=1)
            self.is_held, self.lacks_class = self.is_held | (n_present == 1), n_present < n_classes
        target, self.levels, self.floor = (
            rows.target,
            np.zeros(len(sizes)),
            np.full(len(sizes), 1e-9),
        )
        if family.is_quadratic:  # only the errors matter, and the intercept has a closed form
            target, size = target - self.scores[:, 0], mean @ target**2
            self.levels, self.scores = (mean @ target) * ~self.is_held, 0 * self.scores
            target = target - self.levels[self.codes]
            if not np.isfinite(size + (spread := mean @ target**2)).all():
                raise ValueError("y or the source's predictions are too large to square.")
            target *= (spread > 1e-28 * size)[self.codes]  # or only rounding is left to fit
            self.floor = np.maximum(np.maximum(1e-9 * spread, 1e-20 * size), 1e-200)
        self.loss = Loss.of(family, target, weights)
        self.width = X.shape[1] + (not family.is_quadratic)
        places = np.arange(len(weights)) - firsts[self.codes], sizes[self.codes]
        equations = np.arange(self.scores.shape[1])
        self.order = (firsts[self.codes] * len(equations) + places[0])[:, None] + np.outer(
            places[1], equations
        )
        self._take_columns(X, mean, *places)

    def _take_columns(self, X: Any, mean: Any, places: np.ndarray, heights: np.ndarray) -> None:
        (n_rows, d), n_tasks, firsts = X.shape, len(self.tasks), self.row_starts[:-1]
        means = (mean @ X).toarray() if sparse.issparse(X) else mean @ X
        origin = 0.0 if self.spec.origin is None else self.spec.origin
        self.means = np.where(self.is_held[:, None], origin, means)
        self.shift, ends = (
            np.full((n_tasks, self.width), -1.0),
            np.minimum(np.arange(self.width + 1), d),
        )
        if sparse.issparse(X):
            X = X.tocoo()
            keys = self.codes[X.row] * d + X.col
            order, counts = np.argsort(keys, kind="stable"), np.bincount(keys, None, n_tasks * d)
            self.values, self.rows = X.data[order], places[X.row[order]].astype(np.uint32)
            self.starts = np.append(0, np.cumsum(counts))[d * np.arange(n_tasks)[:, None] + ends]
            self.shift[:, :d] = self.means
            squares = (mean @ X.power(2)).toarray() - self.means * (2 * means - self.means)
            self.varies = squares > 1e-14 * self.means**2
            return
        centred = X - self.means[self.codes]
        self.varies = mean @ centred**2 > 1e-24 * self.means**2
        self.values, self.rows, self.shift[:, :d] = np.empty(n_rows * d), NO_ROWS, 0.0
        self.values[(d * firsts[self.codes] + places)[:, None] + np.outer(heights, range(d))] = (
            centred * self.varies[self.codes]
        )
        self.starts = d * firsts[:, None] + np.outer(np.diff(self.row_starts), ends)

    def _table(self, transfer: float, priors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The penalty table, and the coefficients that minimise the penalty."""
        spec, source = self.spec, self.spec.sources[self.tasks]
        table = _penalty.tabulate(source, spec.weights, 0 * spec.weights, transfer, self.width)
        own, varies = table[:, :, : source.shape[2]], self.varies[:, None]
        # A column that is constant in a task keeps its source's value, through equal bounds.
        low, high = (each[self.tasks] for each in spec.bounds) if spec.bounds else (-np.inf, np.inf)
        for column, bound in ((_penalty.FLOOR, low), (_penalty.CEILING, high)):
            bound = source + np.where(varies, bound, 0.0)
            own[..., column] = np.clip(bound, -_penalty.UNBOUNDED, _penalty.UNBOUNDED)
        for column in (_penalty.LOW, _penalty.HIGH):
            own[..., column] = np.where(varies, own[..., column], source)
        table[:, :, source.shape[2] :, _penalty.FIXED_RIDGE] = priors[:, None, None]
        coef = np.zeros(table.shape[:-1])
        coef[..., : source.shape[2]] = source if transfer >= 0.5 else source * ~varies
        return table, coef

    def solve(self, transfer: float, strengths: np.ndarray, prior_rows: float) -> Solved:
        spec, loss, source = self.spec, self.loss, self.spec.sources[self.tasks]
        n_tasks, n_equations, d = source.shape
        priors = np.where(self.is_held, _HELD, (prior_rows + self.lacks_class) / self.masses)
        (table, coef), scores = self._table(transfer, priors), np.empty(self.scores.size)
        scores[self.order] = self.scores + loss.shift
        if (moved := coef[..., :d] - source).any():
            equations = np.dstack([moved, -np.einsum("tkj,tj->tk", moved, self.means)])
            scores[self.order] += apply_planes(equations, self.features, self.codes)
        stack = Stack(
            loss.family, loss.power, loss.spline, self.values, self.rows, self.rows is NO_ROWS,
            loss.target, loss.weights, scores, self.row_starts, self.starts, self.shift,
            np.add.reduceat(loss.least, self.row_starts[:-1]), self.floor,
            table.reshape(n_tasks, -1, 10), coef.reshape(n_tasks, -1),
        )  # fmt: skip
        out = Output(
            strengths / self.masses[:, None] ** spec.power,
            np.repeat(source[:, None], len(strengths), axis=1),
            np.zeros((n_tasks, len(strengths), n_equations))
            + (self.levels / (1 + priors))[:, None, None],
            np.zeros((n_tasks, 3, len(strengths))),
            np.arange(d),
            np.hstack([self.means, self.shift[:, d:]]),
        )
        free = np.arange(d, coef[0].size, self.width) if self.width > d else np.arange(0)
        if len(strengths) and not strengths.any():  # nothing is penalised
            free, out.alphas[:], table[..., :3] = np.arange(coef[0].size), 1.0, 0.0
        tops = solve(stack, free, Settings(spec.tol, spec.max_iter, False, False, False), out)
        changes = np.concatenate([out.coefs - source[:, None], out.intercepts[..., None]], axis=3)
        # A held intercept moves only by rounding.
        changes[..., -1] *= np.abs(changes[..., -1]) > 1e-20
        if n_equations > 1 and not prior_rows:  # a constant added to every class changes nothing
            levels = changes[..., -1] + np.einsum("tskj,tj->tsk", changes[..., :-1], self.means)
            changes[..., -1] -= levels.mean(axis=2, keepdims=True)
        top = float((tops * self.masses**spec.power).max())
        return Solved(self.tasks, changes, out.records[:, 0], out.records[:, 1], top)


class TaskPaths:
    """The tasks' rows, prepared once for any number of paths.

    The prior on each intercept's shift counts for `prior_rows` rows, unless a call says otherwise.
    """

    def __init__(self, rows: Design, spec: TaskSpec, prior_rows: float) -> None:
        self.spec, self.prior_rows, (n_rows, width) = spec, prior_rows, rows.shape
        is_tall = n_rows > 6 * width * np.count_nonzero(np.bincount(rows.tasks))
        if spec.family.is_quadratic and is_tall and not sparse.issparse(rows.features):
            rows = rows_like(group_moments(from_design(rows, False))).design
        order, starts = sort_by_task(rows.tasks, len(spec.sources))
        step = max(_STACK_VALUES // spec.sources[0].size, 1)
        parts = (part for part in np.split(order, starts[step:-1:step]) if len(part))
        self._stacks = [_Tasks(rows.take(part), spec, prior_rows == 0) for part in parts]

    def paths(
        self, transfer: float, strengths: np.ndarray, prior_rows: float | None = None
    ) -> Iterator[Solved]:
        """Solve the tasks that have rows, a stack at a time, at these decreasing strengths."""
        prior = self.prior_rows if prior_rows is None else prior_rows
        return (stack.solve(transfer, strengths, prior) for stack in self._stacks)

    def top(self) -> float:
        """The strength below which some task first leaves its source."""
        return max(each.top for each in self.paths(1.0, np.empty(0)))

    def errors(
        self, rows: Design, transfer: float, strengths: np.ndarray, prior_rows: float | None = None
    ) -> np.ndarray:
        """The errors of other rows, as (rows, strengths).

        A task with no training rows keeps its source.
        """
        family, (n_tasks, n_equations, _) = self.spec.family, self.spec.sources.shape
        scores = np.zeros((len(rows.target), len(strengths), n_equations))
        for solved in self.paths(transfer, strengths, prior_rows):
            places = np.full(n_tasks, -1)
            places[solved.tasks] = np.arange(len(solved.tasks))
            own = np.flatnonzero(places[rows.tasks] >= 0)
            equations = solved.changes.reshape(len(solved.tasks), len(strengths) * n_equations, -1)
            found = apply_planes(equations, rows.features[own], places[rows.tasks[own]])
            scores[own] = found.reshape(len(own), *scores.shape[1:])
        return family.error_per_loss * family.loss(rows.target, rows.add_offset(scores))
