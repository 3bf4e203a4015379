"""How much rows say of their scores, once the shocks that each period's rows share are integrated out.

The rows of a period have the covariance of their noise, plus a shock's variance between any two. The
shocks are not in the mean, as in the estimating equations of Liang and Zeger (1986), so a model that
is right on average over the periods stays right.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy

from kinlearn.families.family import Family
from kinlearn.terms.design import Design
from kinlearn.tracking.candidates import Candidates

_LEAST_CURVATURE = 1e-10
_HALVINGS = 40


@dataclass(frozen=True)
class Information:
    """Of `rows` at these `scores`, in units of χ². `periods` are numbered from 0."""

    family: Family
    rows: Design
    scores: np.ndarray
    periods: np.ndarray | None = None
    dispersion: float = 1.0
    shock_variance: float = 0.0
    gap: np.ndarray | None = None

    def towards(self, gap: np.ndarray | None) -> Self:
        """With the same curvature and no shocks, for least squares on what the scores still lack."""
        found = replace(self, shock_variance=0.0, gap=gap)
        vars(found).update(_slopes=self._slopes, _probabilities=self._probabilities)
        return found

    def with_noise(self, dispersion: float, shock_variance: float) -> Self:
        found = replace(self, dispersion=dispersion, shock_variance=shock_variance)
        vars(found)["_slopes"] = self._slopes
        return found

    @cached_property
    def _slopes(self) -> tuple[np.ndarray, np.ndarray]:
        family, target = self.family, self.rows.target
        curvature = family.expected_curvature(target, self.scores) + _LEAST_CURVATURE
        return -family.gradient(target, self.scores), curvature

    @cached_property
    def weights(self) -> np.ndarray:
        return self.rows.weights[:, None] / self.dispersion

    @cached_property
    def residuals(self) -> np.ndarray:
        """(rows, equations), weighted, and with the shocks still in them."""
        return self.weights * self._slopes[0] if self.gap is None else self.times(self.gap)

    @cached_property
    def curvature(self) -> np.ndarray:
        return self.weights * self._slopes[1]

    @cached_property
    def plain_curvature(self) -> np.ndarray:
        """At a dispersion of one."""
        return self.rows.weights[:, None] * self._slopes[1]

    @cached_property
    def descent(self) -> np.ndarray:
        return self.without_shocks(self.residuals)

    @cached_property
    def _probabilities(self) -> np.ndarray | None:
        """Several classes compete for probability."""
        return None if self.family.has_one_score else self.family.mean(self.scores)

    @property
    def has_shocks(self) -> bool:
        return self.periods is not None and self.shock_variance > 0

    def times(self, steps: np.ndarray) -> np.ndarray:
        """The curvature times a step of the scores, as though there were no shocks."""
        if (p := self._probabilities) is None:
            return self.curvature * steps
        means = np.einsum("ik,ik->i", p, steps)[:, None]
        return self.weights * (p * (steps - means) + _LEAST_CURVATURE * steps)

    @cached_property
    def by_period(self) -> Any:
        """The sparse matrix that sums each period's rows."""
        assert self.periods is not None
        n_rows = len(self.periods)
        return scipy.sparse.csc_array((np.ones(n_rows), self.periods, np.arange(n_rows + 1)))

    def _of_shock(self, equation: int) -> np.ndarray:
        return self.times(np.eye(self.scores.shape[1])[[equation]].repeat(len(self.scores), 0))

    @cached_property
    def shock_covariances(self) -> np.ndarray:
        """(periods, equations, equations): what the rows leave unknown of each shock."""
        count = self.scores.shape[1]
        masses = np.stack([self.by_period @ self._of_shock(k) for k in range(count)], axis=1)
        return np.linalg.inv(masses + np.eye(count) / self.shock_variance)

    def without_shocks(self, values: np.ndarray) -> np.ndarray:
        """Weighted residuals, less what the shocks explain of them."""
        if not self.has_shocks:
            return values
        shocks = np.einsum("tkl,tl->tk", self.shock_covariances, self.by_period @ values)
        return values - self.times(shocks[self.periods])

    def moments(self, candidates: Candidates) -> tuple[np.ndarray, np.ndarray]:
        """Each candidate's sum over the rows' curvatures, and that of its square."""
        sums, squares = candidates.moments(self.plain_curvature)
        return sums / self.dispersion, squares / self.dispersion

    def squares(self, candidates: Candidates) -> np.ndarray:
        """Each candidate's information. Shocks matter little to a level's, and are left out there."""
        squares = self.moments(candidates)[1]
        for k in range(self.scores.shape[1] * self.has_shocks):
            sums = self.by_period @ (candidates.X * self.curvature[:, [k]])
            lost = self.shock_covariances[:, k, k] @ sums**2
            squares[0, k] = np.maximum(squares[0, k] - lost, 1e-12 * squares[0, k])
        return squares

    def gram(self, shared: np.ndarray, local: Any, equations: np.ndarray) -> np.ndarray:
        """The information between columns, which are as `Candidates.columns` gives them."""
        owners = np.repeat(equations[len(shared) :], np.diff(local.indptr))

        def weighted(values: np.ndarray) -> tuple[np.ndarray, Any]:
            entries = local.data * values[local.indices, owners], local.indices, local.indptr
            dense = shared * (
                values.T if values.shape[1] == 1 else values.T[equations[: len(shared)]]
            )
            return dense, scipy.sparse.csr_array(entries, local.shape)

        def products(values: np.ndarray) -> np.ndarray:
            dense, rest = weighted(values)
            across = rest @ np.ascontiguousarray(dense.T)
            return np.block([[dense @ dense.T, across.T], [across, (rest @ rest.T).toarray()]])

        gram = products(np.sqrt(self.curvature))
        if self._probabilities is not None:
            rivalry = products(np.sqrt(self.weights) * self._probabilities)
            gram = np.where(equations[:, None] == equations, gram, -rivalry)
        gram.flat[:: len(gram) + 1] *= 1 + 1e-10
        if self.has_shocks:
            sums = []
            for dense, rest in (weighted(self._of_shock(k)) for k in range(self.scores.shape[1])):
                own = self.by_period @ dense.T, (self.by_period @ rest.T).toarray()
                sums.append(np.hstack(own))
            roots = np.linalg.cholesky(self.shock_covariances).mT @ np.stack(sums, axis=1)
            roots = roots.reshape(-1, len(gram))
            gram -= roots.T @ roots
        return gram

    def shared_gram(self, candidates: Candidates) -> np.ndarray:
        """(equations, columns, columns), with each equation on its own."""
        found = candidates.products(self.plain_curvature) / self.dispersion
        for gram, curvature in zip(found, self.curvature.T, strict=True):
            if self.has_shocks:
                sums = self.by_period @ (candidates.X * curvature[:, None])
                masses = np.bincount(self.periods, curvature)  # type: ignore[arg-type]
                gram -= sums.T @ (sums / (masses + 1 / self.shock_variance)[:, None])
        return found

    def losses(self, scores: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return 2 * self.weights[:, 0] * self.family.loss(self.rows.target, scores)

    def trusted_share(self, steps: np.ndarray) -> float:
        """How much of a Newton step to take: Armijo's rule, on the part that is not quadratic."""
        if self.family.is_quadratic:
            return 1.0
        start, slope = self.losses(self.scores).sum(), 2 * np.vdot(self.residuals, steps)
        allowed = 1.5 * np.vdot(steps, self.times(steps)) - slope
        for share in 0.5 ** np.arange(_HALVINGS):
            if self.losses(self.scores + share * steps).sum() <= start + share * allowed + 1e-6:
                break
        return float(share)
