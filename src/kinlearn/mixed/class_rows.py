"""Several classes in the row-space form, for `class_search`.

Coefficients are (tasks + 1, features + 1, classes), in the solver's units: each task's deviations,
and last the shared ones.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from kinlearn._base.batches import Batches, unless_none
from kinlearn._base.memory import require_memory
from kinlearn._base.threads import blas_threads
from kinlearn.mixed._rows import add_up
from kinlearn.mixed.class_search import (
    ClassOptimum,
    Correction,
    RowSum,
    class_weights,
    curvatures,
    first_intercepts,
    residuals,
    search_classes,
)
from kinlearn.mixed.evidence import Learn, Posterior, Ties, next_variances, posterior
from kinlearn.mixed.reweighting import moments_of, stand_ins
from kinlearn.mixed.row_space import Units, task_rows
from kinlearn.terms.design import Design
from kinlearn.terms.planes import sort_by_task

_LARGE_TASK = 2000  # values in a task, from which its own dense products beat one sparse one
_SLIGHT = 0.01  # of the mean curvature: rows with less are left out of the factorisation


class _TaskProducts:
    """Products with each task's own coefficients, of a `matrix` whose rows are in order of task."""

    def __init__(self, matrix: Any, starts: np.ndarray) -> None:
        (n_rows, self.width), self.n_tasks = matrix.shape, len(starts) - 1
        self.spans = [slice(*starts[t : t + 2]) for t in range(self.n_tasks)]
        if matrix.size > _LARGE_TASK * self.n_tasks or self.n_tasks == 1:
            self.blocks, self.spread = [matrix[span] for span in self.spans], None
            return
        matrix = sparse.csr_array(matrix)
        tasks = np.repeat(np.arange(self.n_tasks), np.diff(starts))
        columns = matrix.indices + self.width * np.repeat(tasks, np.diff(matrix.indptr))
        shape = n_rows, self.n_tasks * self.width
        self.spread = sparse.csr_array((matrix.data, columns, matrix.indptr), shape)

    def times(self, coef: np.ndarray) -> np.ndarray:
        """(rows, classes), from (tasks, columns, classes)."""
        if self.spread is not None:
            return self.spread @ coef.reshape(-1, coef.shape[2])
        return np.concatenate([block @ own for block, own in zip(self.blocks, coef, strict=True)])

    def sums(self, values: np.ndarray) -> np.ndarray:
        """The transpose of `times`."""
        if self.spread is not None:
            return (self.spread.T @ values).reshape(self.n_tasks, self.width, values.shape[1])
        pairs = zip(self.blocks, self.spans, strict=True)
        return np.stack([(values[span].T @ block).T for block, span in pairs])


class _ClassBatch:
    """Rows in order of task, with those that have none last. The features end with a constant."""

    def __init__(self, n_tasks: int, design: Design) -> None:
        order, starts = sort_by_task(np.where(design.tasks < 0, n_tasks, design.tasks), n_tasks + 1)
        self.rows = design if (np.diff(order) > 0).all() else design.take(order)
        X, ones = self.rows.features, np.ones((design.shape[0], 1))
        joined = sparse.hstack([X, ones], "csr") if sparse.issparse(X) else np.hstack([X, ones])
        self.products = _TaskProducts(joined, starts)

    def scores(self, coef: np.ndarray) -> np.ndarray:
        return self.rows.add_offset(self.products.times(coef))


def _loss(coef: np.ndarray, batch: _ClassBatch) -> tuple[float, np.ndarray]:
    loss, gradient = residuals(batch.rows.target, batch.scores(coef), batch.rows.weights)
    return loss, batch.products.sums(gradient)


def _of_scores(function: RowSum, coef: np.ndarray, batch: _ClassBatch) -> np.ndarray:
    return function(batch.rows.target, batch.scores(coef), batch.rows.weights)


def _working_rows(coef: np.ndarray, label: int | None, batch: _ClassBatch) -> Design:
    """The rows weighted by their curvature. Only their factorisation is used, so the target is 0."""
    own = curvatures(batch.scores(coef), label)
    rows = (
        batch.rows if (is_kept := own >= _SLIGHT * own.mean()).all() else batch.rows.take(is_kept)
    )
    zeros = np.zeros((rows.shape[0], 1))
    return Design(rows.features, zeros, rows.weights * own[is_kept], rows.groupings)


class ClassRows:
    """As `Reweighting`, for rows whose target is one of `n_classes`."""

    def __init__(
        self, rows: Design | Batches[Any], n_tasks: int, n_classes: int, units: Units, ties: Ties
    ) -> None:
        self.n_tasks, self.units, self.ties = n_tasks, units, ties
        self.shape = n_tasks + 1, len(units.scale) + 1, n_classes
        what = f"A model of {n_tasks:,} tasks, {len(units.scale):,} features and {n_classes} labels"
        require_memory(20.0 * np.prod(self.shape), what, "use fewer features")
        self.is_whole, prepared = isinstance(rows, Design), partial(_ClassBatch, n_tasks)
        self.batches: Batches[Any] = (
            Batches.of([prepared(rows)])
            if isinstance(rows, Design)
            else rows.map(partial(unless_none, prepared)).persist()
        )

    def fit(self, shared: np.ndarray, own: np.ndarray, learn: Learn, tol: float = 0.0) -> Posterior:
        """Fit from these variances. The result has a target for each class."""
        self.variances, self.learn = np.append(shared, own), learn
        totals = self.total(class_weights, coef := np.zeros(self.shape))
        coef[-1, -1], self.n_rows = first_intercepts(totals), float(totals.sum())
        found = search_classes(self, coef, self.n_rows, learn != "nothing", tol)
        self.coef = found.coef
        return self._with(self.factor, found)

    def of_class(self, label: int, has_errors: bool) -> Posterior:
        """After `fit`, one class's coefficients. Its own errors take a factorisation of their own."""
        factor = self._factorised(self.coef, label) if has_errors else self.factor
        return self._with(factor, ClassOptimum(self.coef[..., [label]], True, 0))

    def _with(self, factor: Posterior, found: ClassOptimum) -> Posterior:
        factor = factor._replace(n_iter=found.n_iter, converged=found.converged)
        return factor._replace(shared=found.coef[-1], deviations=found.coef[:-1])

    def _on_features(self, coef: np.ndarray) -> np.ndarray:
        """Each task's whole coefficients and then the shared ones, in the features' own units."""
        whole = coef + coef[-1]
        whole[-1] = coef[-1]
        whole[:, :-1] /= self.units.scale[:, None]
        whole[:, -1] -= self.units.origin @ whole[:, :-1]
        return whole

    def loss(self, coef: np.ndarray) -> tuple[float, np.ndarray]:
        loss, sums = add_up(self.batches, _loss, self._on_features(coef))
        sums[:, :-1] -= self.units.origin[:, None] * sums[:, -1:]
        sums[:, :-1] /= self.units.scale[:, None]
        sums[-1] = sums.sum(axis=0)
        return loss, sums

    def total(self, function: RowSum, coef: np.ndarray) -> np.ndarray:
        return add_up(self.batches, _of_scores, function, self._on_features(coef))

    def prior(self) -> np.ndarray:
        shared, own = np.split(self.variances, 2)
        return np.vstack([np.tile(own, (self.n_tasks, 1)), [*shared[:-1], np.inf]])[..., None]

    def _factorised(self, coef: np.ndarray, label: int | None) -> Posterior:
        shared, own = np.split(self.variances, 2)
        working = partial(unless_none, partial(_working_rows, self._on_features(coef), label))
        if self.is_whole:
            (design,) = self.batches.map(working).collect()
        else:
            moments = self.batches.map(working).map(partial(unless_none, moments_of))
            design = stand_ins(moments.reduce(lambda a, b: a.merge(b)), len(self.units.scale))
        rows = task_rows(design, self.n_tasks, design.target, self.units)
        with blas_threads(1):
            rows = rows._replace(n_rows=self.n_rows, is_working=True).reduced(own > 0)
            return posterior(rows, shared, own)

    def factorise(self, coef: np.ndarray) -> None:
        self.factor = self._factorised(coef, None)
        starts, self._whitened = self.factor.rows.starts, None
        if self.factor.own_variance.any():
            self._whitened = _TaskProducts(
                self.factor.whitened[: starts[-1], : self.shape[1]], starts
            )

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """Given the shared coefficients, a task's deviations have the covariance D − D WᵀW D."""
        factor, rows, step = self.factor, self._whitened, np.zeros(gradient.shape)
        own, side = factor.own_variance[:, None], gradient[-1]
        if rows:
            pulled = rows.times(own * gradient[:-1])
            side = side - factor.whitened[: len(pulled), : len(own)].T @ pulled
        step[-1] = factor.of_shared.times(side.T).T
        if rows:
            pulled += factor.whitened[: len(pulled), : len(own)] @ step[-1]
            step[:-1] = own * (gradient[:-1] - rows.sums(pulled))
        return step

    def updates(self, coef: np.ndarray, correction: Correction) -> tuple[np.ndarray, np.ndarray]:
        # Each feature's coefficients sum to zero over the classes, which leaves one fewer.
        sizes = np.sqrt((coef**2).sum(axis=2, keepdims=True) / (self.shape[2] - 1))
        fit = self.factor._replace(shared=sizes[-1], deviations=sizes[:-1])
        return next_variances(fit, self.ties, self.learn, correction)
