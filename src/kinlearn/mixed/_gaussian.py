"""Gaussian models, by REML or maximum likelihood, from cross-products that are gathered once.

Covariances are relative to the noise, which is profiled out (Bates, Mächler, Bolker and Walker, 2015).
The curvature is the average information (Gilmour, Thompson and Cullis, 1995).
"""

from copy import copy
from functools import cached_property, partial
from typing import Any

import numpy as np

from kinlearn._base.batches import Batches
from kinlearn._base.deferred import computed, deferred
from kinlearn.families.table import GAUSSIAN
from kinlearn.mixed._covariances import Covariances
from kinlearn.mixed._factor_search import minimise_in_factors
from kinlearn.mixed._gaussian_points import GaussianPoint, OneGroupingPoint
from kinlearn.mixed._level_sums import LevelProducts
from kinlearn.mixed._newton import Optimum, Space, minimise, whitening
from kinlearn.mixed._results import NOISELESS, MixedSolution
from kinlearn.mixed._rows import Products, SolverBatch, add_up
from kinlearn.mixed._system import Factoriser
from kinlearn.mixed._time_search import TimeSearch
from kinlearn.mixed._uncertainty import (
    VarianceErrors,
    expected_information,
    inference_by_levels,
    inference_of,
    no_inference,
    variance_intervals,
)
from kinlearn.mixed.small_samples import Inference, can_store
from kinlearn.mixed.uneven_noise import noise_ratios
from kinlearn.terms.terms import INTERCEPT

_LARGEST = 1e12  # a variance over its sampling variance, beyond which rounding hides the noise
_UNSHRUNK = 1e6  # the same ratio, at which effects are as good as fixed
# The operations that "auto" spends on the expected information, which take some tenths of a second.
_AFFORDABLE = 3e9


def _products(centre: float, rows: SolverBatch) -> Products:
    weights = rows.weights / unit if (unit := rows.layout.mean_weight) != 1 else rows.weights
    target = rows.target - (rows.offset + centre)
    products = rows.products(weights, weighted := weights * target)
    products.shared[-1, -1] = weighted @ target
    return products


def _squared_residuals(effects: np.ndarray, rows: SolverBatch) -> list[np.ndarray]:
    """For each grouping, its levels' sums of squares."""
    squares = rows.scores(effects)
    squares += rows.offset
    squares -= rows.target
    squares *= squares
    squares *= rows.weights
    return [
        np.bincount(codes, squares if own.all() else squares * own, segment.levels)
        for segment, codes, own in zip(
            rows.layout.segments, rows.codes, rows.has_level, strict=False
        )
    ]


class GaussianModel:
    """`inference` is the method of the tests, or None if there will be none."""

    def __init__(
        self,
        batches: Batches[Any],
        factoriser: Factoriser,
        reml: bool,
        inference: str | None = None,
    ) -> None:
        self.batches, self.factoriser, self.reml = batches, factoriser, reml
        self.layout = layout = factoriser.layout
        self.covariances = Covariances(layout.segments, len(layout.groupings), layout.n_rows)
        self.method = inference and self._method(inference)
        self.centre = (layout.target.mean - layout.target.offset_mean) * (
            INTERCEPT in layout.terms.fixed
        )
        self.products: Products = add_up(batches, _products, self.centre)
        n_fixed = len(layout.terms.fixed)
        self.n_integrated = layout.n_shrunk + n_fixed * reml
        self.freedom = max(layout.n_rows - n_fixed * reml, 1)
        scaling = np.log(layout.shared.mixing[layout.n_shrunk :]).sum() * reml
        self.constant = (
            layout.n_rows * np.log(layout.mean_weight) - layout.log_weights - 2 * scaling
        )

    def _method(self, wanted: str) -> str:
        """The method that is asked for, or that "auto" stands for, as `Inference` names it."""
        layout, count, is_exact = self.layout, self.covariances.size, self.factoriser.is_exact
        size = len(layout.shared.columns)
        if wanted == "wald" or layout.has_large_covariance:
            return wanted
        if not count:
            return "residual"
        if wanted == "kenward-roger" and not (is_exact and can_store(count + 1, size)):
            fault = "has too many coefficients" if is_exact else "is solved iteratively"
            raise ValueError(f"This model {fault} for Kenward-Roger inference: use satterthwaite.")
        has_expected = is_exact and not layout.chains
        if wanted == "auto":
            work = count * (self.factoriser.cost + layout.size * (size + 40) ** 2)
            is_affordable = work <= _AFFORDABLE and can_store(count + 1, size)
            wanted = "kenward-roger" if is_affordable and self.reml else "satterthwaite"
            has_expected &= is_affordable
        return wanted + "-average" * (not has_expected)

    def evaluate(self, parameters: np.ndarray, last: Any = None) -> GaussianPoint:
        if self._levels:
            return OneGroupingPoint(self, parameters, self.products, self._levels)
        return GaussianPoint(self, parameters, self.products)

    @cached_property
    def _levels(self) -> LevelProducts | None:
        return LevelProducts(self.products) if LevelProducts.suit(self.layout) else None

    def fit(self, tol: float, max_iter: int) -> MixedSolution:
        covariances, space, start = self.covariances, self._space(), self.covariances.start(1.0)
        if self.layout.chains:
            search = TimeSearch(self.evaluate, space, self.layout, covariances, has_noise=True)
            solution = self._solution(search.best(start, tol, max_iter), False)
            return solution._replace(is_all_in_time=search.leaves_no_noise)
        best, sampling = self._search(start, space, tol, max_iter), covariances.sampling
        large = _UNSHRUNK * covariances.each(sampling) * covariances.is_variance
        if (other := self._other_start(best, large)) is not None:
            second = self._search(space.project(other), space, tol, max_iter)
            n_iter = best.n_iter + second.n_iter
            best = min(best, second, key=lambda each: each.point.value)._replace(n_iter=n_iter)
        return self._solution(best, bool((best.x >= space.upper).any()))

    def _search(
        self, start: np.ndarray, space: Space, tol: float, max_iter: int
    ) -> Optimum[GaussianPoint]:
        if self.layout.has_large_covariance:
            return minimise_in_factors(self.evaluate, start, space, self.covariances, tol, max_iter)
        return minimise(self.evaluate, start, space, tol, max_iter)

    def _space(self) -> Space:
        covariances, free = self.covariances, [np.inf] * len(self.layout.segments)
        lower = -covariances.each(free, -covariances.own_lowest)
        upper, is_variance = (
            covariances.each(free, covariances.own_highest),
            covariances.is_variance,
        )
        lower[is_variance] = 0.0
        upper[is_variance] = _LARGEST * covariances.each(covariances.sampling)[is_variance]
        return Space(lower, upper, covariances.each(free, 1.0), 0 * is_variance, covariances.blocks)

    def _other_start(self, best: Optimum[GaussianPoint], large: np.ndarray) -> np.ndarray | None:
        """A second starting point, or None if it is not needed.

        A slope may differ between groups and within them, and each can be a local optimum. If the
        within-group fit disagrees with this one (Hausman, 1978), its variances are the new start.
        """
        layout = self.layout
        if not layout.groupings or not (layout.shared.columns != INTERCEPT).any():
            return None
        if layout.n_rows <= layout.size or not self.factoriser.is_exact:
            return None
        try:
            within = self.evaluate(large)
        except np.linalg.LinAlgError:
            return None
        noise, found = within.misfit / (layout.n_rows - layout.size), best.point
        gap = within.shared_mode - found.shared_mode * found.shared_scale / within.shared_scale
        distance = gap @ within.root
        if distance @ distance < noise * (len(gap) + 4 * np.sqrt(2 * len(gap))):
            return None
        effects = within.system.effects(within.mode)
        weighted = within.system.precision_times(effects)
        moments = [each.of(effects).T @ each.of(weighted) / each.levels for each in layout.segments]
        start = self.covariances.parameters(moments) / noise
        # Unshrunk effects overstate each variance by their sampling error, so allow for that much.
        usual = 4 * (best.x + self.covariances.each(self.covariances.sampling))
        is_far = (start > usual)[self.covariances.is_variance].any()
        return (
            start
            if is_far and self.evaluate(start).value < best.point.value + layout.size
            else None
        )

    def _solution(self, best: Optimum[GaussianPoint], is_capped: bool) -> MixedSolution:
        point, layout = best.point, self.layout
        effects = point.system.effects(point.mode) + layout.constant(self.centre)
        # With no noise the likelihood has no maximum, and rounding decides where the search stops.
        is_noiseless = is_capped or bool(point.misfit <= point.least_misfit)
        is_noiseless |= not best.converged and point.system.signal_to_noise() > _LARGEST / 1e3
        inference, intervals = self._uncertainty_on_demand(best, is_noiseless)
        return MixedSolution(
            family=GAUSSIAN,
            system=point.system,
            parameters=best.x,
            effects=effects,
            noise=point.noise,
            shared_covariance=point.system.whitening.T @ point.system.whitening,
            inference=inference,
            variance_intervals=intervals,
            information=point.derivatives()[1],
            deviance=point.value,
            n_family_parameters=1,
            converged=best.converged or is_noiseless,
            n_iter=best.n_iter,
            cautions=(NOISELESS,) * is_noiseless,
            uneven_noise=self._uneven_noise(point, effects),
        )

    def _uncertainty_on_demand(
        self, best: Optimum[GaussianPoint], is_noiseless: bool
    ) -> tuple[Inference, np.ndarray | None]:
        """The expected information may cost as much as the fit, and predictions do not need it."""
        if self.layout.has_large_covariance:
            system = best.point.system
            covariance = best.point.noise * system.in_basis(np.eye(len(system.root)))
            return inference_by_levels(self.layout, covariance, self.method), None
        if self.method not in ("kenward-roger", "satterthwaite"):
            return self._uncertainty(best, is_noiseless)
        model, point = copy(self), copy(best.point)
        model.batches, point.model = Batches.of([]), model  # so that the fit does not keep the rows
        both = deferred(partial(model._uncertainty, best._replace(point=point), is_noiseless))
        return deferred(lambda: computed(both)[0]), deferred(lambda: computed(both)[1])

    def _uncertainty(
        self, best: Optimum[GaussianPoint], is_noiseless: bool
    ) -> tuple[Inference, np.ndarray | None]:
        """What tests need, and the intervals of the standard deviations."""
        if not (method := self.method) or is_noiseless:  # then the likelihood has no maximum
            return no_inference(self.layout), None
        point, system, share = best.point, best.point.system, 1 / self.freedom
        gradient = system.log_det_gradient(self.n_integrated)
        along_noise = share * np.outer(gradient, gradient)
        if method in ("kenward-roger", "satterthwaite"):
            expected = expected_information(system, self.factoriser, best.x, self.n_integrated)
        else:
            expected = point.derivatives()[1] + along_noise  # an estimate of it
        errors = VarianceErrors(whitening(expected - along_noise), -share * gradient, share)
        intervals = variance_intervals(
            system, best.x, errors, expected, self.n_integrated, point.noise
        )
        if method == "wald" or not len(system.root):
            return no_inference(self.layout), intervals
        # Kenward-Roger alone lets a variance of zero be in doubt, as pbkrtest does.
        if method != "kenward-roger":
            information, free = point.information(None), best.step.free
            drift = share * point.penalty_gradient
            if method == "satterthwaite":  # the average is that of the observed and the expected
                information = 2 * information - expected + np.outer(drift, drift) / share
            information = free.T @ information @ free + np.diag(best.step.boundary_curvature)
            errors = VarianceErrors(whitening(information) @ free.T, drift, share)
        correction = None
        if method.startswith("kenward-roger"):
            # The plain covariance lacks Kackar and Harville's correction, and its estimate is too
            # small by as much again (Kenward and Roger, 1997).
            steps = map(system.kackar_harville_correction, np.sqrt(2) * errors.root)
            correction = 2 * point.noise * system.in_basis(sum(steps, 0 * system.root))
        covariance = point.noise * system.in_basis(np.eye(len(system.root)))
        return inference_of(method, system, errors, covariance, correction, point.noise), intervals

    def _uneven_noise(
        self, point: GaussianPoint, effects: np.ndarray
    ) -> tuple[int, np.ndarray] | None:
        """The grouping whose levels differ most clearly in their noise, and their ratios."""
        layout, best, found = self.layout, 0.0, None
        totals = add_up(self.batches, _squared_residuals, effects) if layout.groupings else []
        fitted = [
            segment.width - np.einsum("lii->l", point.system.shrinkage(k))
            for k, segment in enumerate(layout.segments[: len(totals)])
        ]
        left = 1 - sum(fitted[k].sum() for k in layout.chains) / layout.n_rows
        for k, squares in enumerate(totals[: len(totals) - len(layout.chains)]):
            freedom = np.maximum(left * layout.level_rows[k] - fitted[k], 0)
            gain, ratios = noise_ratios(squares, freedom)
            if ratios is not None and gain > best:
                best, found = gain, (layout.groupings[k], ratios)
        return found
