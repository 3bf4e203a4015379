"""Adaptive Gauss-Hermite quadrature, for a model whose random effects all go by one grouping.

Its likelihood is Laplace's plus a correction for each level. The search starts from Laplace's optimum,
whose likelihood is kept.
"""

from typing import Any

import numpy as np

from kinlearn._base.memory import require_memory
from kinlearn.mixed._laplace import LaplaceModel
from kinlearn.mixed._laplace_likelihood import LaplacePoint
from kinlearn.mixed._layout import EffectLayout
from kinlearn.mixed._level_integrals import LevelIntegrals, LevelModes, gauss_hermite, lower_roots
from kinlearn.mixed._newton import Optimum, minimise
from kinlearn.mixed._results import MixedSolution

_MOST_EFFECTS, _MOST_NODES = 3, 30_000
_LADDER = (4, 7, 11, 15, 25, 41, 63, 101, 161)  # the numbers of points that "auto" tries
# "auto" takes the nodes that the rows can afford in some hundredths of a second, or else 64.
_AFFORDABLE, _ALWAYS_AFFORDABLE = 2e6, 64
_FIRST_NODES = 15  # more are of no use until the search is near the optimum
_ACCURACY, _ROUGH = 0.004, 0.5  # in −2 log-likelihood, of up to a thousand levels
_COARSER = 10  # for several effects, where more points cost far more
_WIDEST = 15.0  # a standard deviation past which two rules may agree by chance
_UNMOVED = 1e-4  # a Newton step that gains less moves no estimate by 1% of its error
# Where the levels' mean correction is less than this, Laplace's standard errors are within 1%.
_NEARLY_NORMAL = 0.004


def obstacle(layout: EffectLayout) -> str:
    """Why quadrature cannot reach a model that has random effects, or "" if it can."""
    if layout.chains:
        return "has a term in time"
    if layout.n_shrunk:
        return "has a curve or other shrunk effects"
    if len(layout.groupings) > 1:
        return f"has {len(layout.groupings)} groupings"
    width = layout.segments[0].width
    return f"has {width} effects for each level" if width > _MOST_EFFECTS else ""


def check_points(points: int, layout: EffectLayout) -> None:
    if reason := obstacle(layout):
        raise ValueError(
            f"Quadrature needs one grouping, with up to {_MOST_EFFECTS} effects for each level, and "
            f"this model {reason}: leave quadrature at auto."
        )
    levels, width = layout.segments[0][1:3]
    if points**width > _MOST_NODES:
        raise ValueError(
            f"{points} points for each of {width} effects make {points**width:,} in all, and the "
            f"most is {_MOST_NODES:,}: use {int(_MOST_NODES ** (1 / width))} or fewer."
        )
    what = f"Quadrature for {levels:,} levels"
    require_memory(8.0 * levels * width * points**width, what, "use fewer points")


class QuadratureModel(LaplaceModel):
    """`wanted` is the number of points for each effect, or "auto"."""

    most_differences = 150  # the working model's errors are as far off as Laplace's likelihood

    def __init__(self, *arguments: Any, wanted: int | str) -> None:
        super().__init__(*arguments)
        self.wanted, self.points, self.segment = wanted, 1, self.layout.segments[0]
        most = max(_AFFORDABLE / self.layout.n_rows, _ALWAYS_AFFORDABLE)
        self.ladder = [k for k in _LADDER if k**self.segment.width <= min(most, _MOST_NODES)]
        # An error in the likelihood moves an estimate by about itself over the root of the levels.
        self.slack = np.sqrt(max(self.segment.levels / 1000, 1))
        self.accuracy = _ACCURACY * self.slack * (1 if self.segment.width == 1 else _COARSER)

    def _integrals(self, x: np.ndarray, point: LaplacePoint, points: int) -> LevelIntegrals:
        mode = LevelModes(
            self.batches, self.family_at(x[self.own]), point.system.effects(point.mode), 0
        )
        roots = lower_roots(point.system.roots.factors[0], (sums := mode.sums(True)).curvature)
        return LevelIntegrals(mode, sums, roots, gauss_hermite(points, self.segment.width))

    def _corrected(self, x: np.ndarray, point: LaplacePoint, found: LevelIntegrals) -> LaplacePoint:
        inverse, modes = point.system.roots.inverses[0], self.segment.of(point.mode)
        sigma, *rest = found.gradient(self._around(x[self.own]), len(self.bounds), inverse, modes)
        return point._replace(
            value=point.value + found.total,
            rounding=point.rounding + 1e-15 * np.abs(found.sums.loss).sum(),
            gradient=point.gradient
            + np.concatenate([self.covariances.gradient([sigma], []), *rest]),
        )

    def evaluate(
        self, x: np.ndarray, last: LaplacePoint | None, tightness: float = 1.0
    ) -> LaplacePoint:
        point = super().evaluate(x, last, tightness)
        if self.points == 1:
            return point
        return self._corrected(x, point, self._integrals(x, point, self.points))

    def fit(self, tol: float, max_iter: int) -> MixedSolution:
        best = laplace = self.search(tol, max_iter)
        if self.wanted == "auto" and self._is_exact(best.point):
            return self.solution(best)._replace(laplace_deviance=best.point.value)
        if not best.converged or self.is_capped(best):  # Laplace's optimum is no place to start
            x = self._start()[0]
            best = best._replace(x=x, point=self.evaluate(x, None))
        is_normal = is_rough = False
        if isinstance(self.wanted, int):
            found = self._integrals(best.x, best.point, self.wanted)
            best = self._continued(best, self.wanted, found, tol, max_iter)
        else:
            best, found, is_settled = self._automatic(best, tol, max_iter)
            is_normal = _is_normal(found)
            is_rough = not is_settled and self._is_rough(best, found)
        points, self.points = self.points, 1 if is_normal else self.points
        solution = self.solution(best)
        caution = (
            f"Quadrature has not settled at {points} points, since the levels differ so widely. The "
            "variances may be far off: ask for more points, and see whether they move."
        )
        return solution._replace(
            quadrature=points,
            laplace_deviance=laplace.point.value,
            cautions=solution.cautions or (caution,) * is_rough,
        )

    def _is_exact(self, point: LaplacePoint) -> bool:
        """Whether the levels' scores are so well known that the correction cannot matter.

        It is less than their variances, since no family's curvature changes faster than exp(score).
        """
        variances = point.system.pair_covariances()[0].sum(axis=0) * self.layout.second_moments[0]
        return bool(variances.sum() < _ACCURACY)

    def _continued(
        self,
        best: Optimum[LaplacePoint],
        points: int,
        found: LevelIntegrals,
        tol: float,
        max_iter: int,
    ) -> Optimum[LaplacePoint]:
        """The search from `best`, whose integrals at this many `points` are `found`."""
        plain = best.point if self.points == 1 else super().evaluate(best.x, best.point)
        start, self.points = self._corrected(best.x, plain, found), points
        further = minimise(
            lambda x, last: start if last is None else self.evaluate(x, last),
            best.x,
            self._space(),
            tol,
            max_iter,
        )
        return further._replace(n_iter=best.n_iter + further.n_iter - 1)

    def _automatic(
        self, best: Optimum[LaplacePoint], tol: float, max_iter: int
    ) -> tuple[Optimum[LaplacePoint], LevelIntegrals, bool]:
        """Add points until more would change nothing, and say whether that was reached."""
        rungs = [k for k in self.ladder if k**self.segment.width <= _FIRST_NODES] or self.ladder[:1]
        while True:
            points, found, is_settled = self._enough(best, rungs)
            if points == self.points:
                return best, found, is_settled
            is_last = is_settled or points == self.ladder[-1]
            best = self._continued(
                best, points, found, max(tol, _UNMOVED if is_last else _ROUGH), max_iter
            )
            if is_settled and _is_normal(found):
                return best, found, True
            rungs = [k for k in self.ladder if k >= points + (not is_last)]

    def _enough(
        self, best: Optimum[LaplacePoint], rungs: list[int]
    ) -> tuple[int, LevelIntegrals, bool]:
        """The fewest of these points that are accurate at `best`, or else the most, and False."""
        found = self._integrals(best.x, best.point, points := rungs[0])
        # The fewest points integrate the leading term exactly, and the next is about its square.
        if points == _LADDER[0] and 10 * found.corrections @ found.corrections <= self.accuracy:
            return points, found, True
        for more in rungs[1:]:
            finer = found.by(gauss_hermite(more, self.segment.width))
            if abs(finer.total - found.total) <= self.accuracy:
                return points, found, True
            points, found = more, finer
        return points, found, False

    def _is_rough(self, best: Optimum[LaplacePoint], found: LevelIntegrals) -> bool:
        """Whether the spread is too wide for any rule, or a quarter fewer points clearly disagree."""
        if best.x[self.covariances.spans[0]].max() > _WIDEST**2:
            return True
        coarser = found.by(gauss_hermite(3 * self.points // 4, self.segment.width))
        return bool(abs(coarser.total - found.total) > _ROUGH * self.slack)


def _is_normal(found: LevelIntegrals) -> bool:
    """Whether Laplace's Hessian will do, which is quicker to find."""
    return bool(np.abs(found.corrections).mean() < _NEARLY_NORMAL)
