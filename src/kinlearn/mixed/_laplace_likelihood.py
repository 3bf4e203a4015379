"""Other families, by Laplace's approximation: D = −2 log p(y | û) + ûᵀQû + log det(Q⁻¹H) at the mode û.

The parameters are the covariances, then the family's own, then the fixed coefficients. The gradient
is the full one: H depends on all of them through the rows' curvatures, and through the mode.
"""

from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kinlearn._base.batches import Batches
from kinlearn.families.family import Family
from kinlearn.mixed._covariances import Covariances
from kinlearn.mixed._factor_search import minimise_in_factors
from kinlearn.mixed._family_parameters import families_around, shape_slopes
from kinlearn.mixed._newton import Optimum, Space, minimise
from kinlearn.mixed._results import OVERFLOW
from kinlearn.mixed._rows import Products, SolverBatch, add_up
from kinlearn.mixed._system import Factoriser, System
from kinlearn.mixed._time_search import TimeSearch

_MAX_MODE_STEPS = 60
_UNEVEN = 10.0
_ROUGH_STEPS = 6  # of a start whose loss is not convex; more could leave it on a plateau
LARGEST_VARIANCE = 1e4  # on the score's scale; only separation makes a variance this large


def _expansion(
    family: Family, is_definite: bool, effects: np.ndarray, rows: SolverBatch
) -> tuple[float, Products]:
    """Twice the loss, and the least squares problem that approximates it near `effects`."""
    scores = rows.scores(effects)
    with np.errstate(all="ignore"):
        found = family.weighted_expansion(rows.target, scores + rows.offset, rows.weights)
        curvature = rows.definite(found[2]) if is_definite else found[2]
        working = rows.working(curvature, scores, found[1])
        return 2 * float(found[0].sum()), rows.products(curvature, working)


def _sensitivities(
    family: Family,
    point: np.ndarray,
    effects: np.ndarray,
    posterior: Any,
    has_sides: bool,
    rows: SolverBatch,
) -> list[Any]:
    """The deviance with two derivatives in the family's parameters, log det H's one, and the `sides`.

    Those are [Z X]ᵀ times the loss's gradient, times its slope in each of the parameters, and last
    times log det H's gradient in the scores. What concerns log det H is zero with no `posterior`.
    """
    scores, mean = rows.scores(effects) + rows.offset, rows.layout.target.mean
    found = shape_slopes(family, point, mean, rows.target, scores, rows.weights)
    log_dets, sides = np.zeros(len(point)), np.zeros((len(effects), len(point) + 2))
    for k, each in enumerate([found.gradient, *found.gradient_slopes] if has_sides else ()):
        sides[:, k] = rows.transposed(np.ascontiguousarray(each))
    if posterior is not None:
        leverages = rows.leverages(*posterior)
        log_dets += [np.vdot(each, leverages) for each in found.curvature_slopes]
        slopes = family.at(point, mean).log_det_slopes(rows.target, scores, rows.weights, leverages)
        sides[:, -1] = rows.transposed(slopes)
    return [*found[:3], log_dets, sides]


def _pearson(family: Any, effects: np.ndarray, rows: SolverBatch) -> float:
    """The sum of the squared residuals over the variances that the family expects."""
    mean = family.link.mean(rows.scores(effects) + rows.offset)
    return float(rows.weights @ ((rows.target / mean - 1) ** 2 / family.relative_variance(mean)))


class LaplacePoint(NamedTuple):
    value: float
    rounding: float
    gradient: np.ndarray
    curvature: np.ndarray
    system: System
    mode: np.ndarray

    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        return self.gradient, self.curvature


class _Mode(NamedTuple):
    """`system` was expanded at `at`, from where Newton's step leads to `best`."""

    system: System
    at: np.ndarray
    best: np.ndarray
    n_steps: int
    settled: bool


class LaplaceLikelihood:
    """The likelihood, and the search for its optimum. `inference` is the method of any tests."""

    def __init__(
        self,
        batches: Batches[Any],
        factoriser: Factoriser,
        family: Family,
        inference: str | None = None,
    ) -> None:
        self.inference = inference
        self.batches, self.factoriser, self.family = batches, factoriser, family
        self.layout = layout = factoriser.layout
        self.bounds = family.search_space(layout.target.mean, layout.target.variance)
        self.level, information = self._origin()
        self.covariances = Covariances(
            layout.segments, len(layout.groupings), information * layout.n_rows
        )
        self.own = slice(self.covariances.size, self.covariances.size + len(self.bounds))
        self.precision = 1e-3 / np.sqrt(layout.n_random + 100)
        self._first: System | None = None
        self.is_large = layout.has_large_covariance and family.is_orthogonal

    def _origin(self) -> tuple[np.ndarray, float]:
        """The effects that give each row the target's mean, and a usual row's curvature there."""
        layout, first = self.layout, self.family_at(self.bounds[:, 0])
        mean, score = np.array([[layout.target.mean], [layout.target.score(self.family)]])
        information = first.expansion(mean, score)[2][0] / first.dispersion * layout.mean_weight
        return layout.constant(score[0] - layout.target.offset_mean), information

    def family_at(self, point: np.ndarray) -> Family:
        return self.family.at(point, self.layout.target.mean)

    def _system(self, x: np.ndarray, products: Products) -> System:
        return System(self.factoriser, self.covariances, x[: self.own.start], products)

    def _mode(self, x: np.ndarray, u: np.ndarray, holds_fixed: bool, precision: float) -> _Mode:
        """Newton's method from u, halving any step that raises the penalised loss."""
        family, covariances = self.family_at(x[self.own]), self.covariances
        roots = covariances.roots(x[: self.own.start])
        to_effects, found, last = partial(covariances.apply, roots.factors), None, np.inf
        is_rough = not (family.is_convex or holds_fixed)
        for n_steps in range(1, _MAX_MODE_STEPS + 1):
            loss, products = add_up(self.batches, _expansion, family, is_rough, to_effects(u))
            objective = loss + u @ covariances.precision_times(roots, u)
            if not objective <= last + 1e-11 * abs(last) or objective == np.inf:
                if found is None:
                    break
                u = (u + found.at) / 2
                continue
            try:
                system, is_exact = self._system(x, products), True
            except np.linalg.LinAlgError:
                if family.is_convex:
                    raise
                products = add_up(self.batches, _expansion, family, True, to_effects(u))[1]
                system, is_exact = self._system(x, products), False
            best = system.mode(x[self.own.stop :] if holds_fixed else None)
            size = np.abs(to_effects(best - u)).max(initial=0)
            # A separated coefficient keeps moving, long after the loss has stopped falling.
            stalled = last - objective < (0 if holds_fixed else 1e-8)
            settled = is_exact and (size < precision or stalled)
            found, last = _Mode(system, u, best, n_steps, settled), objective
            if settled or (is_rough and n_steps >= _ROUGH_STEPS):
                break
            u = u + (best - u) * min(1.0, 5 / size)
        if found is None:
            raise np.linalg.LinAlgError("The scores overflow.")
        return found

    def _around(self, point: np.ndarray) -> list[Family]:
        return families_around(self.family, point, self.layout.target.mean)

    def evaluate(
        self, x: np.ndarray, last: LaplacePoint | None, tightness: float = 1.0
    ) -> LaplacePoint:
        near = self._first if last is None else last.system
        assert near is not None
        try:
            start = self._system(x, near.products).mode(x[self.own.stop :])
        except np.linalg.LinAlgError:
            if last is None or self.family.is_convex:
                raise
            start = np.append(last.mode[: self.layout.n_random], x[self.own.stop :])
        mode = self._mode(x, start, True, self.precision * tightness)
        if not mode.settled and last is not None:
            raise np.linalg.LinAlgError("The mode was not found.")
        return self._point(x, mode)

    def _point(self, x: np.ndarray, mode: _Mode) -> LaplacePoint:
        layout, system, is_orthogonal = self.layout, mode.system, self.family.is_orthogonal
        n_random, n_shrunk = layout.n_random, layout.n_shrunk
        posterior = None
        if n_random:
            posterior = system.pair_covariances(), system.effects(system.loadings[:, :n_shrunk])
        at = self.family, x[self.own], system.effects(mode.at), posterior
        deviance, own_slope, own_curvature, log_dets, sides = add_up(
            self.batches, _sensitivities, *at, bool(n_random) or not is_orthogonal
        )
        # Gradients in u: of log det H, of the penalised loss, and of the loss's slope in each of the
        # family's parameters. They are summed from the rows' residuals. From the cross-products they
        # would be differences of sums as large as the counts, and mostly rounding.
        of_log_det = system.gradient_in_u(sides[:, -1].copy())
        of_penalty = system.precision_times(mode.at)
        of_loss = system.gradient_in_u(sides[:, 0].copy()) + of_penalty
        of_family = system.gradient_in_u(sides[:, 1:-1].copy())
        # The search of a large covariance has no use for the curvature in its entries.
        directions = of_family[:, :0] if self.is_large else system.directions(mode.best, n_shrunk)
        weighted = system.precision_times(directions)
        solved = system.solve(np.column_stack([weighted, of_family, of_loss, of_log_det]), n_shrunk)
        # `response` turns a change in the loss's gradient into the change that it causes in log det H.
        remaining, response = -solved[:, -2], solved[:, -1].copy()
        best = mode.at + remaining

        variances = system.log_det_gradient(n_shrunk) + system.penalty_gradient(
            best, best - response
        )
        own = own_slope + log_dets + (2 * remaining - response) @ of_family
        # The mode's change with the fixed coefficients, which are the last entries of each column.
        root = system.root[n_shrunk:, n_shrunk:]
        paths = system.loadings[:, n_shrunk:] @ root.T
        gradient = np.concatenate([variances, own, (2 * of_loss + of_log_det) @ paths])

        first = slice(directions.shape[1])
        shape = slice(first.stop, first.stop + len(self.bounds))
        rest, curvature = slice(shape.stop, None), np.zeros((shape.stop + len(root),) * 2)
        if first.stop:
            curvature[first, first] = weighted.T @ (directions - solved[:, first])
            curvature[first, first] += self.covariances.damping
        curvature[first, shape] = weighted.T @ solved[:, shape]
        curvature[shape, first] = curvature[first, shape].T
        curvature[shape, shape] = own_curvature - of_family.T @ solved[:, shape]
        if not is_orthogonal:  # these are not mere noise, so they are taken as observed
            curvature[shape, shape] -= of_family.T @ solved[:, shape]
            curvature[shape, rest] = 2 * of_family.T @ paths
            curvature[rest, shape] = curvature[shape, rest].T
        curvature[rest, rest] = 2 * root @ root.T
        value = deviance + mode.at @ of_penalty + system.log_det(n_shrunk)
        # What is left of Newton's step to the mode still changes the loss and the determinant.
        value += remaining @ (of_log_det + of_loss)
        rounding = 1e-7 + min(1e-12 * abs(value), 1e-3 + 2e-15 * abs(value))
        rounding += 1e-4 * n_random * (not self.factoriser.is_exact)
        return LaplacePoint(value, rounding, gradient, curvature, system, best)

    def _space(self) -> Space:
        is_variance, n_fixed = self.covariances.is_variance, len(self.layout.terms.fixed)
        sizes = [len(is_variance), len(self.bounds), n_fixed]
        lower = [np.where(is_variance, 0, -np.inf), self.bounds[:, 1], np.full(n_fixed, -np.inf)]
        upper = np.repeat([LARGEST_VARIANCE, 0, np.inf], sizes)
        upper[self.own] = self.bounds[:, 2]
        strides, growths = np.repeat([1.0, 2.0, 5.0], sizes), np.repeat([3.0, 0, 0], sizes)
        space = Space(np.concatenate(lower), upper, strides, growths, self.covariances.blocks)
        priors = slice(self.covariances.n_entries, self.covariances.size)
        space.lower[priors], space.growth[priors] = self.covariances.own_lowest, 0.0
        space.upper[priors] = self.covariances.own_highest
        return space

    def _first_guess(self, x: np.ndarray) -> np.ndarray:
        """With many rows and no random effects, the fit of one run of them saves most of the passes."""
        if self.layout.n_random or not (self.batches.is_held and self.family.is_convex):
            return self.level
        some = copy(self)
        some.batches = self.batches.select([len(self.batches) // 2])
        with suppress(np.linalg.LinAlgError):
            mode = some._mode(x, self.level, False, 0.02)
            # If the rows are sorted, this run may say little of some coefficient.
            variances = (mode.system.whitening**2).sum(axis=0)
            usual = np.linalg.inv(self.layout.fixed_moments).diagonal()
            if mode.settled and (ratios := variances / usual).max() < _UNEVEN * ratios.min():
                return mode.best
        return self.level

    def _start(self) -> tuple[np.ndarray, int]:
        """Fit the fixed coefficients with the effects, then the family's parameters given both."""
        layout, x = self.layout, np.append(self.covariances.start(0.5), self.bounds[:, 0])
        is_plain = not layout.n_random
        mode = self._mode(
            x, self._first_guess(x), False, 0.03 * layout.n_rows**-0.25 if is_plain else 0.1
        )
        self._first, effects = mode.system, mode.system.effects(mode.best)

        def evaluate(point: np.ndarray, last: Any) -> LaplacePoint:
            found = add_up(self.batches, _sensitivities, self.family, point, effects, None, False)
            value, slope, curvature = found[:3]
            return LaplacePoint(value, 1e-12 * abs(value), slope, curvature, mode.system, mode.best)

        if len(self.bounds):
            space = self._space().part(self.own, [])
            if self.family.has_dispersion:  # Pearson's estimate is close, and takes one pass
                pearson = add_up(self.batches, _pearson, self.family_at(x[self.own]), effects)
                x[self.own.start] += np.log(max(pearson / layout.n_rows, 1e-6))
            tol = 0.1 if is_plain else 5.0
            found = minimise(evaluate, space.project(x[self.own]), space, tol, 10)
            x[self.own] = space.project(found.x + np.clip(found.step.direction, -0.2, 0.2))
        return np.append(x, mode.best[layout.n_random :]), mode.n_steps * is_plain

    def search(self, tol: float, max_iter: int) -> Optimum[LaplacePoint]:
        try:
            start, n_steps = self._start()
            if self.layout.chains:
                search = TimeSearch(
                    self.evaluate, self._space(), self.layout, self.covariances, False
                )
                best = search.best(start, tol, max_iter)
            elif self.is_large:
                limits = self._space(), self.covariances, tol, max_iter
                best = minimise_in_factors(self.evaluate, start, *limits)
            else:
                best = minimise(self.evaluate, start, self._space(), tol, max_iter)
        except np.linalg.LinAlgError as error:
            raise ValueError(OVERFLOW) from error
        return best._replace(n_iter=best.n_iter + n_steps)
