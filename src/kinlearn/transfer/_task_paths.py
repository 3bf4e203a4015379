"""Each task's Transfer Lasso from a source plane of its own.

Departures from a pooled fit and the refresh of a deployed model are both this.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from kinlearn.glm.design import Design
from kinlearn.glm.family import Family
from kinlearn.glm.planes import apply_planes, rows_by_task
from kinlearn.transfer._problem import Problem, Spec, TransferPath


def intercept_prior(
    rows: Design, sources: np.ndarray, family: Family, n_rows: float | None = None
) -> float:
    """The weight, in rows, of the prior that keeps a task's intercept near its source's.

    That is the noise variance over the variance of the shifts, by the method of moments. It is
    infinite if the tasks show no shift. `n_rows` is by default the sum of the weights.
    """
    scores = rows.add_offset(apply_planes(sources, rows.features, rows.tasks))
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
        noise = weights @ (gradients[:, 0] - (totals / masses)[0, tasks]) ** 2 / spare
    else:
        return np.inf
    variance = (np.sum(totals**2 / masses) - noise * totals.size) / masses.sum()
    return float(noise / variance) if variance > 0 else np.inf


class TaskPaths:
    """`sources` is (tasks, planes, features + 1), and `spec` states the rest of every problem.

    A task whose rows weigh m gets the penalty strength / m**power. A power of 1 is a prior that is
    the same for all tasks, and 1/2 asks the same evidence of all. The prior on each intercept's
    shift counts for `prior_rows` rows. `reuse` keeps the prepared rows for further paths.
    """

    def __init__(
        self,
        rows: Design,
        sources: np.ndarray,
        spec: Spec,
        prior_rows: float,
        power: float,
        reuse: bool = False,
    ) -> None:
        self.rows, self.members = rows, dict(rows_by_task(rows.tasks))
        self.masses = np.bincount(rows.tasks, rows.weights)
        self._sources, self._spec, self._prior_rows, self._power = sources, spec, prior_rows, power
        self._kept = list(self._prepare()) if reuse else None

    def _prepare(self) -> Iterator[tuple[int, Problem]]:
        for task, members in self.members.items():
            spec = self._spec._replace(
                source=np.array(self._sources[task, :, :-1]),
                source_intercept=np.array(self._sources[task, :, -1]),
                intercept_penalty=self._prior_rows / self.masses[task],
            )
            yield task, Problem(self.rows.take(members), spec)

    def _problems(self) -> Iterable[tuple[int, Problem]]:
        return self._kept or self._prepare()

    def top(self) -> float:
        """The strength below which some task first leaves its source."""
        return max(each.top(1.0) * self.masses[t] ** self._power for t, each in self._problems())

    def paths(self, transfer: float, strengths: np.ndarray) -> Iterator[tuple[int, TransferPath]]:
        """Each task that has rows, with its solutions at these falling strengths."""
        for task, problem in self._problems():
            yield task, problem.path(transfer, strengths / self.masses[task] ** self._power)

    def with_held_out(
        self, held_out: Design, transfer: float, strengths: np.ndarray
    ) -> Iterator[tuple[np.ndarray, TransferPath]]:
        """For each task that has rows in both, its held-out ones and its path."""
        members = dict(rows_by_task(held_out.tasks))
        return ((members[t], path) for t, path in self.paths(transfer, strengths) if t in members)
