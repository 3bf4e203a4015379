"""Refreshing a deployed linear model on new rows, task by task, changing few coefficients."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kinlearn._base.differences import outcome, paired_difference
from kinlearn._base.threads import blas_threads
from kinlearn.glm.design import Design
from kinlearn.glm.family import Family
from kinlearn.glm.planes import apply_planes
from kinlearn.multitask._rows import condense
from kinlearn.transfer._problem import Spec
from kinlearn.transfer._search import row_errors
from kinlearn.transfer._task_paths import TaskPaths, intercept_prior

# From never giving up the old value, to mostly forgetting it. 1 always reaches zero changes.
_TRANSFERS = (1.0, 0.75, 0.25)
_N_STRENGTHS = 16
_WEAKEST_SHARE = 1e-3
_WEAKEST_FOR_LABELS = 0.1  # a gradient's noise is about 0.4 in these units
_TOL = 1e-4


class Deployed(NamedTuple):
    """A model whose family's scores are `slope` times the values of its `planes`, plus `bias`.

    For labels those two are its calibration, which a refresh therefore leaves valid. `spreads` are
    the features' standard deviations, by which a change in each is weighed.
    """

    planes: np.ndarray
    family: Family
    spreads: np.ndarray
    slope: float = 1.0
    bias: np.ndarray | None = None

    def sources(self) -> np.ndarray:
        """The planes that give the family's scores on `scaled` rows."""
        sources = self.planes.copy()
        sources[..., -1] = self.slope * sources[..., -1] + (0 if self.bias is None else self.bias)
        return sources

    def scaled(self, rows: Design) -> Design:
        """The slope goes on the features, so that an unchanged coefficient keeps every bit."""
        return rows if self.slope == 1 else replace(rows, features=rows.features * self.slope)

    def errors(self, rows: Design) -> np.ndarray:
        scores = apply_planes(self.sources(), self.scaled(rows).features, rows.tasks)
        return self.family.error_per_loss * self.family.loss(rows.target, rows.add_offset(scores))


class Refresh(NamedTuple):
    """`planes` is None if the old model is kept. `error` is by validation."""

    planes: np.ndarray | None
    error: float


class RefreshPaths:
    """Every refresh of `old` on these rows, from no change to many."""

    def __init__(self, old: Deployed, rows: Design) -> None:
        self.old, self._sources, rows = old, old.sources(), old.scaled(rows)
        self._weights = old.slope * np.where(old.spreads > 0, old.spreads, 1.0)
        prior = intercept_prior(rows, self._sources, old.family)
        # A task with only one class would otherwise run off to infinity.
        prior = float(np.clip(prior, 0.1 if old.family.has_classes else 1e-3, 1e4))
        spec = Spec(old.family, np.empty(0), np.empty(0), self._weights, tol=_TOL)
        self._tasks = TaskPaths(rows, self._sources, spec, prior, power=0.5, reuse=True)

    def strengths(self) -> np.ndarray:
        """From where no coefficient moves, downward."""
        rows, top = self._tasks.rows, 1e-12
        scores = rows.add_offset(apply_planes(self._sources, rows.features, rows.tasks))
        by_row = self.old.family.gradient(rows.target, scores) * rows.weights[:, None]
        for task, members in self._tasks.members.items():
            features, mass = rows.features[members], self._tasks.masses[task]
            centred = features - rows.weights[members] @ features / mass
            gradients = np.abs(by_row[members].T @ centred) / self._weights
            top = max(top, 1.05 * float(gradients.max()) / mass**0.5)
        bottom = top * _WEAKEST_SHARE
        if self.old.family.has_classes:
            top, bottom = max(top, 2 * _WEAKEST_FOR_LABELS), max(bottom, _WEAKEST_FOR_LABELS)
        return np.geomspace(top, bottom, _N_STRENGTHS)

    @blas_threads(1)
    def count_changes(self, transfer: float, strengths: np.ndarray) -> np.ndarray:
        return np.sum(
            [path.n_changes for _, path in self._tasks.paths(transfer, strengths)], axis=0
        )

    @blas_threads(1)
    def held_out_errors(self, rows: Design, transfer: float, strengths: np.ndarray) -> np.ndarray:
        """(strengths, rows). A task with no training rows keeps its old plane."""
        errors, rows = np.tile(self.old.errors(rows), (len(strengths), 1)), self.old.scaled(rows)
        for members, path in self._tasks.with_held_out(rows, transfer, strengths):
            errors[:, members] = row_errors(path, rows.take(members), self.old.family).T
        return errors

    @blas_threads(1)
    def planes(self, transfer: float, strengths: np.ndarray, place: int) -> np.ndarray:
        """At one of the strengths. It follows the path that was counted, so the count is exact."""
        planes = self.old.planes.copy()
        for task, path in self._tasks.paths(transfer, strengths):
            planes[task, :, :-1] = path.coefs[place]
            moved = path.intercepts[place] - self._sources[task, :, -1]
            planes[task, :, -1] += moved / self.old.slope
        return planes


def refresh(
    old: Deployed,
    rows: Any,
    folds: Sequence[tuple[Design, Design]],
    max_changes: int | None,
    on_step: Callable[[], None],
) -> Refresh:
    """The refresh with the fewest changes among those within a standard error of the best.

    The old model stays unless the best clearly beats it on `folds`, which are pairs of training and
    held-out rows. `rows` is a `Design`, or for least squares a `PartitionedArray` of them.
    """
    if not isinstance(rows, Design):
        rows = condense(rows, None, None, None, False, None).design
    if not folds:  # one row is no evidence
        return Refresh(None, float(old.errors(rows).mean()))
    whole, cap = RefreshPaths(old, rows), np.inf if max_changes is None else max_changes
    strengths = whole.strengths()
    if max_changes is not None and (over := whole.count_changes(1.0, strengths) > cap)[1:].any():
        strengths = np.geomspace(strengths[0], strengths[1:][over[1:]][0], _N_STRENGTHS)

    # Weights that average 1 leave each mean of errors in its units.
    weights = np.concatenate([test.weights for _, test in folds])
    weights = weights / weights.mean()
    kept = weights * np.concatenate([old.errors(test) for _, test in folds])
    tests, options = [(RefreshPaths(old, train), test) for train, test in folds], []
    for transfer in _TRANSFERS:
        counts = whole.count_changes(transfer, strengths)
        if len(allowed := np.flatnonzero(counts <= cap)):
            by_fold = [
                paths.held_out_errors(test, transfer, strengths[allowed]) for paths, test in tests
            ]
            pairs = zip(allowed, weights * np.hstack(by_fold), strict=True)
            options += [(counts[k], errors, transfer, k) for k, errors in pairs]
        on_step()
    best = min((errors for _, errors, *_ in options), key=np.mean, default=kept)
    if outcome(paired_difference(kept - best, np.arange(len(kept))), float(best.mean())) <= 0:
        return Refresh(None, float(kept.mean()))
    near = [o for o in options if (o[1] - best).mean() <= (o[1] - best).std() / len(best) ** 0.5]
    _, errors, transfer, place = min(near, key=lambda option: (option[0], option[1].mean()))
    return Refresh(whole.planes(transfer, strengths, place), float(errors.mean()))
