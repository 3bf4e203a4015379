"""Whether Laplace's approximation is poor, for a model that quadrature cannot reach.

Each grouping's levels are integrated one at a time, with all other effects held at their modes. If that
correction changes with the grouping's variances or with the intercept, the true optimum lies elsewhere.
"""

import numpy as np

from kinlearn.families.family import Family
from kinlearn.mixed._laplace import LaplaceModel
from kinlearn.mixed._laplace_likelihood import LaplacePoint
from kinlearn.mixed._level_integrals import (
    LevelIntegrals,
    LevelModes,
    Rule,
    gauss_hermite,
    lower_roots,
)
from kinlearn.mixed._newton import Optimum
from kinlearn.mixed._quadrature import obstacle
from kinlearn.mixed._results import MixedSolution
from kinlearn.mixed._rows import SolverBatch, add_up

_STEP = 0.05  # in the log of the standard deviations, and in the intercept
# Either is off if a Newton step moves it by this many errors, and by this much. The step ignores that
# the two trade off, so the true move is about twice as large.
_FAR, _LARGE = 0.65, 0.045
_IN_TIME = 0.7  # of those, for states, whose joint skew the correction has only in part
_STEEPEST = 6.0  # the most that a correction's slope in either is, over its size


class CheckedModel(LaplaceModel):
    def fit(self, tol: float, max_iter: int) -> MixedSolution:
        solution, layout = self.solution(best := self.search(tol, max_iter)), self.layout
        if solution.cautions or not solution.converged:
            return solution
        poor = [g for k, g in enumerate(layout.groupings) if self._is_poor(best, k)]
        caution = (
            f"Laplace's approximation is poor for {', '.join(map(layout.terms.grouping_name, poor))}, "
            "whose levels' rows say little, so the variances and the fixed effects may be well off. "
            f"Quadrature cannot correct it, since this model {obstacle(layout)}."
        )
        return solution._replace(cautions=(caution,) * bool(poor))

    def _is_poor(self, best: Optimum[LaplacePoint], k: int) -> bool:
        directions, span = np.zeros((2, len(best.x))), self.covariances.spans[k]
        if not best.x[span].any():
            return False
        directions[0, span] = 2 * best.x[span]
        directions[1, self.own.stop :] = self.layout.constant(1.0)[self.layout.n_random :]
        here = self._corrections(best.x, best.point, k)
        for along in directions:
            if (curvature := self._curvature(best, along)) <= 0:
                continue
            least = curvature * max(_FAR * np.sqrt(2 / curvature), _LARGE)  # slope that matters
            least *= _IN_TIME if k in self.layout.chains else 1.0
            if _STEEPEST * np.abs(here).sum() < least:
                continue
            try:
                point = self.evaluate(x := best.x - _STEP * along, best.point)
            except np.linalg.LinAlgError:
                continue
            if abs(here.sum() - self._corrections(x, point, k).sum()) > least * _STEP:
                return True
        return False

    def _curvature(self, best: Optimum[LaplacePoint], along: np.ndarray) -> float:
        if not self.is_large:
            return float(along @ best.point.curvature @ along)
        near = self.evaluate(best.x - _STEP * along, best.point)
        return float((best.point.gradient - near.gradient) @ along / _STEP)

    def _corrections(self, x: np.ndarray, point: LaplacePoint, k: int) -> np.ndarray:
        system = point.system
        mode = LevelModes(self.batches, self.family_at(x[self.own]), system.effects(point.mode), k)
        roots = lower_roots(factor := system.roots.factors[k], (sums := mode.sums(False)).curvature)
        if k not in self.layout.chains:
            return LevelIntegrals(mode, sums, roots, _rule(len(factor))).corrections
        # A state is also known from the periods around it, and their skews add up (Shun and
        # McCullagh, 1995).
        totals = add_up(self.batches, _leverages, system.pair_covariances(), k)
        roots = np.minimum(
            roots, np.sqrt(totals.clip(0) / self.layout.level_rows[k])[:, None, None]
        )
        skews = system.gradient_in_u(add_up(self.batches, _skews, *mode[1:], roots[:, 0, 0] ** 2))
        together = skews @ system.solve(skews[:, None], self.layout.n_shrunk)[:, 0]
        apart = (sums.third**2 * roots**6).sum()  # each state's own integral has this part
        own = LevelIntegrals(mode, sums, roots, _rule(1)).corrections
        return np.append(own, (apart - together) / 4)


def _leverages(covariances: list[np.ndarray], k: int, rows: SolverBatch) -> np.ndarray:
    """For each state, the sum of the variances of its rows' scores."""
    variances = rows.leverages(covariances, np.empty((0, 0))) * rows.has_level[k]
    return np.bincount(rows.codes[k], variances, rows.layout.segments[k].levels)


def _skews(
    family: Family, effects: np.ndarray, k: int, variances: np.ndarray, rows: SolverBatch
) -> np.ndarray:
    """[Z X]ᵀ times each row's third derivative and the variance of its state."""
    thirds = family.curvature_slope(rows.target, rows.scores(effects) + rows.offset)
    return rows.transposed(thirds * rows.weights / family.dispersion * variances[rows.codes[k]])


def _rule(width: int) -> Rule:
    """For many effects: seeded draws in opposite pairs, whose covariance is exactly the identity."""
    if width <= 3:
        return gauss_hermite(5 if width == 1 else 4, width)
    draws = np.linalg.qr(np.random.default_rng(0).normal(size=(count := 32 + width, width)))[0].T
    return Rule(np.hstack([draws, -draws]) * np.sqrt(count), np.full(2 * count, -np.log(2 * count)))
