"""Gaussian models whose noise is correlated within series (Pinheiro and Bates, 2000, chapter 5).

Each series lies within one level of every grouping. So cross-products that are weighted by the noise's
precision have the usual pattern, and the usual system solves them. The parameters are the random
effects' covariances, and then the noise structure's.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import chdtri

from kinlearn._base.batches import Batches
from kinlearn._base.memory import require_memory
from kinlearn.mixed._gaussian import GaussianModel
from kinlearn.mixed._gaussian_points import GaussianPoint
from kinlearn.mixed._loops import accumulate, expand
from kinlearn.mixed._newton import Space, minimise, whitening
from kinlearn.mixed._results import MixedSolution
from kinlearn.mixed._rows import Products, SolverBatch
from kinlearn.mixed._series import SeriesRows
from kinlearn.mixed._system import Factoriser
from kinlearn.mixed._uncertainty import VarianceErrors, no_inference, variance_intervals
from kinlearn.mixed.correlated_noise import CorrelatedNoise
from kinlearn.mixed.fit import MixedFit, MixedVariance
from kinlearn.mixed.noise_structures import Autoregressive, NoiseStructure, Unstructured
from kinlearn.mixed.small_samples import Inference, can_store

_AFFORDABLE = 3e10  # operations that "auto" spends on Kenward-Roger inference: some seconds
_STEP = 1e-4  # of a standard error, in the finite differences of the gradient
_RIDGE = 1e-6  # so that a flat likelihood has a finite error


class CorrelatedModel(GaussianModel):
    """Vectors over the rows are scaled by the roots of the weights."""

    def __init__(
        self, series: SeriesRows, factoriser: Factoriser, reml: bool, inference: str | None
    ) -> None:
        self.series, self.structure, layout = series, series.structure, factoriser.layout
        self.rows = rows = SolverBatch(layout, series.design)
        n_visits, size = len(series.visits), len(layout.shared.columns)
        self.n_own = n_visits * (n_visits + 1) // 2 - 1 if n_visits else 1
        values = layout.n_rows * (8.0 * size + 5 * self.n_own + 4 * n_visits)
        require_memory(values, "A model with correlated noise", "use fewer rows, columns or visits")
        super().__init__(Batches.of([rows]), factoriser, reml, inference)
        self.first, self.own = slice(self.covariances.size), slice(self.covariances.size, None)
        roots = np.sqrt(rows.weights / layout.mean_weight)[:, None]
        target = rows.target - rows.offset - self.centre
        self.shared = roots * np.column_stack([rows.shared.times(np.eye(size)), target])
        self.columns, self.ones = [roots * each for each in rows.columns], np.ones(layout.n_rows)

    def _method(self, wanted: str) -> str:
        count, size = self.covariances.size + self.n_own, len(self.layout.shared.columns)
        work = count * (self.factoriser.cost + 4 * self.layout.n_rows * (size + 10) ** 2)
        fits = can_store(count + 1, size)
        if wanted == "kenward-roger" and not fits:
            raise ValueError(
                "This model has too many coefficients for Kenward-Roger inference: use satterthwaite."
            )
        if wanted == "auto" and not (fits and work <= _AFFORDABLE):
            return "satterthwaite-average"
        is_adjusted = wanted == "kenward-roger" or (wanted == "auto" and self.reml)
        return (
            "kenward-roger-observed"
            if is_adjusted
            else "wald"
            if wanted == "wald"
            else "satterthwaite"
        )

    def times(self, effects: np.ndarray) -> np.ndarray:
        """[Z X] @ effects."""
        out = self.shared[:, :-1] @ effects[self.layout.n_grouped :]
        for segment, codes, z in zip(
            self.layout.segments, self.rows.codes, self.columns, strict=False
        ):
            expand(out, codes, z, np.ascontiguousarray(segment.of(effects)))
        return out

    def transposed(self, vectors: np.ndarray) -> np.ndarray:
        """[Z X]ᵀ @ vectors."""
        out, vectors = np.zeros((self.layout.size, vectors.shape[1])), np.ascontiguousarray(vectors)
        for segment, codes, z in zip(
            self.layout.segments, self.rows.codes, self.columns, strict=False
        ):
            accumulate(segment.of(out), codes, self.ones, z, vectors)
        out[self.layout.n_grouped :] = self.shared[:, :-1].T @ vectors
        return out

    def products_under(self, structure: NoiseStructure) -> Products:
        weighted, blocks = (
            [np.ascontiguousarray(structure.precision_times(z)) for z in self.columns],
            [],
        )
        for pair, places, like in zip(
            self.layout.pairs, self.rows.places, self.products.blocks, strict=True
        ):
            blocks.append(np.zeros(like.shape))
            accumulate(
                blocks[-1], places, self.ones, self.columns[pair.first], weighted[pair.second]
            )
        sides = self.transposed(right := structure.precision_times(self.shared))
        shared = np.vstack([sides[self.layout.n_grouped :], self.shared[:, -1] @ right])
        return Products(blocks, sides[: self.layout.n_grouped], (shared + shared.T) / 2)

    def residuals(self, point: GaussianPoint) -> np.ndarray:
        """(rows, 1), in units of the noise."""
        fitted = self.times(point.system.effects(point.mode)[:, None])
        return (self.shared[:, -1:] - fitted) / np.sqrt(point.noise)

    def evaluate(self, parameters: np.ndarray, last: Any = None) -> "CorrelatedPoint":
        return CorrelatedPoint(self, parameters)

    def fit(self, tol: float, max_iter: int) -> MixedSolution:
        start, plain = self.covariances.start(1.0), self._space()
        own = self.structure.search_space(self.residuals(super().evaluate(start))[:, 0])
        self.space = Space(
            np.append(plain.lower, own[:, 1]),
            np.append(plain.upper, own[:, 2]),
            np.append(plain.stride, np.full(self.n_own, self.structure.stride)),
            np.append(plain.growth, np.zeros(self.n_own)),
            plain.blocks,
        )
        best: Any = minimise(self.evaluate, np.append(start, own[:, 0]), self.space, tol, max_iter)
        self.best, information = best, best.point.derivatives()[1]
        # What the noise's parameters can make up for says nothing about the random effects'.
        shared = whitening(information[self.own, self.own]) @ information[self.own, self.first]
        solution = self._solution(best, bool((best.x[self.first] >= plain.upper).any()))._replace(
            parameters=best.x[self.first],
            information=information[self.first, self.first] - shared.T @ shared,
            n_family_parameters=1 + self.n_own,
        )
        if best.point.structure.is_singular or not (solution.converged or best.n_iter == max_iter):
            caution = (
                f"The rows do not settle {self.layout.terms.residual}: there are too few series for "
                "it, or some rows follow exactly from others. Use a simpler structure."
            )
            solution = solution._replace(converged=False, cautions=(caution,))
        return solution

    def with_noise(self, fit: MixedFit) -> MixedFit:
        """The finished `fit`, whose `noise` becomes the mean variance of the rows' noise."""
        series, structure, point = self.series, self.best.point.structure, self.best.x[self.own]
        term, mean, last = fit.terms.residual, float(structure.variances[0]), None
        assert term is not None and isinstance(fit.variance, MixedVariance)
        if isinstance(structure, Unstructured):
            mean, spreads = structure.variances[structure.visits].mean(), structure.variances**0.5
            matrix = structure.matrices(point[None])[0] / spreads / spreads[:, None]
            correlations = matrix[np.triu_indices(len(matrix), 1)]
        elif isinstance(structure, Autoregressive):
            correlations = np.array([structure.chain.correlation])
            if term.grouping in self.layout.groupings:
                last = np.full(
                    len(self.layout.level_rows[self.layout.groupings.index(term.grouping)]), np.nan
                )
                np.fmax.at(last, series.codes, structure.chain.periods)
        else:
            correlations = point / mean
        count, variances = 1 + np.count_nonzero(np.diff(series.codes)), structure.variances / mean
        noise = CorrelatedNoise(
            term, series.visits, series.periods, point, variances, correlations, int(count), last
        )
        shares = np.append(fit.shares[:-1], fit.shares[-1] * mean)
        variance = replace(fit.variance, noise=float(fit.variance.noise * mean), correlated=noise)
        return replace(fit, variance=variance, shares=shares / shares.sum())

    def _uneven_noise(self, point: GaussianPoint, effects: np.ndarray) -> None:
        return None

    def _uncertainty_on_demand(self, best: Any, is_noiseless: bool) -> tuple[Inference, Any]:
        """It cannot wait, since it needs the rows, which a fit must not keep."""
        return self._uncertainty(best, is_noiseless)

    def _uncertainty(self, best: Any, is_noiseless: bool) -> tuple[Inference, np.ndarray | None]:
        point, method, share = best.point, self.method, 1 / self.freedom
        if not method or is_noiseless or point.structure.is_singular:
            return no_inference(self.layout), None
        system, drift, average = (
            point.system,
            share * point.misfit_gradient,
            point.information(None),
        )
        intervals = self._intervals(best, VarianceErrors(whitening(average), drift, share), average)
        if method == "wald" or not len(system.root):
            return no_inference(self.layout), intervals
        root = self._error_root(best, average, is_observed=not method.endswith("average"))
        identity, slopes = np.eye(len(system.root)), []
        growth = np.zeros(identity.shape)
        for step in np.sqrt(2) * root:
            slope, kackar_harville = point.along(step, method.startswith("kenward-roger"))
            slopes.append(point.noise * system.in_basis(slope + (drift @ step) * identity))
            growth += 2 * kackar_harville
        covariance, correction = (
            point.noise * system.in_basis(each) for each in (identity, growth)
        )
        fixed = self.layout.shared.to_user()[self.layout.n_shrunk :]
        added = correction if growth.any() else None
        return Inference.of(method, covariance, fixed, slopes, added, share), intervals

    def _error_root(self, best: Any, average: np.ndarray, is_observed: bool) -> np.ndarray:
        """As in `VarianceErrors`. The observed information, unlike the expected, is right under dropout.

        It is found by differences, along directions in which the average information is the identity.
        """
        free, bends = best.step.free, np.diag(best.step.boundary_curvature)
        ridge = np.diag(_RIDGE / (1 + np.abs(best.x)) ** 2)
        root = whitening(free.T @ (average + ridge) @ free + bends)
        steps = root @ free.T
        if is_observed:
            with suppress(np.linalg.LinAlgError):
                there = (self.evaluate(self.space.project(best.x + _STEP * each)) for each in steps)
                changes = [each.gradient - best.point.gradient for each in there]
                hessian = (np.reshape(changes, steps.shape) / _STEP + steps @ ridge) @ steps.T
                return whitening((hessian + hessian.T) / 2 + root @ bends @ root.T) @ steps
        return steps

    def _intervals(self, best: Any, errors: VarianceErrors, information: np.ndarray) -> np.ndarray:
        """Of the random effects' standard deviations, and then of the noise's."""
        point, first, structure = best.point, self.first, best.point.structure
        theirs = VarianceErrors(errors.root[:, first], errors.drift[first], errors.residual_share)
        information = (information + self.freedom * np.outer(errors.drift, errors.drift))[
            first, first
        ]
        ends = variance_intervals(
            point.system, best.x[first], theirs, information, self.n_integrated, point.noise
        )
        slopes = np.tile(errors.drift, (len(structure.variances), 1))  # of their logs
        slopes[:, self.own] += structure.variance_slopes / structure.variances[:, None]
        halves = ((slopes @ errors.root.T) ** 2).sum(axis=1, keepdims=True) + errors.residual_share
        freedom = np.maximum(1 / halves, 0.5)
        variances = point.noise * self.layout.mean_weight * structure.variances[:, None]
        return np.vstack(
            [ends[:-1], np.sqrt(variances * freedom / chdtri(freedom, [0.025, 0.975]))]
        )


class CorrelatedPoint(GaussianPoint):
    model: CorrelatedModel

    def __init__(self, model: CorrelatedModel, parameters: np.ndarray) -> None:
        self.structure = model.structure.at(parameters[model.own])
        super().__init__(model, parameters[model.first], model.products_under(self.structure))
        self.value += self.structure.log_det

    @cached_property
    def _residuals(self) -> np.ndarray:
        return self.model.residuals(self)

    @cached_property
    def _loadings(self) -> np.ndarray:
        """The system's `loadings`, as they move the rows' scores."""
        return self.model.times(self.system.effects(self.system.loadings))

    @cached_property
    def _variates(self) -> np.ndarray:
        """The working variates of the noise's parameters."""
        return self.structure.moved(np.eye(self.model.n_own), self._residuals)

    @cached_property
    def misfit_gradient(self) -> np.ndarray:
        """In units of the noise."""
        own = self.structure.precision_times(self._residuals)[:, 0] @ self._variates
        return np.append(self.penalty_gradient, -own)

    @cached_property
    def gradient(self) -> np.ndarray:
        """The noise's part depends on the residuals' squares, and on the fitted scores' covariance."""
        model, system = self.model, self.system
        left = [self._residuals, self._loadings[:, : model.n_integrated]]
        right = left.copy()
        for pair, places, blocks in zip(
            model.layout.pairs, model.rows.places, system.pair_covariances(), strict=True
        ):
            right.append(z := model.columns[pair.second])
            expand(half := np.zeros(z.shape), places, model.columns[pair.first], blocks)
            left.append(half * (1 + (pair.first != pair.second)))
        own = self.structure.gradient(np.hstack(left), np.hstack(right))
        return np.append(system.log_det_gradient(model.n_integrated) + self.penalty_gradient, own)

    def _information(
        self, directions: np.ndarray, variates: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The average information between `directions` in u and `variates`, and among the variates."""
        system, weighted = self.system, self.structure.precision_times(variates)
        sides = system.gradient_in_u(self.model.transposed(weighted))
        solved = system.solve(sides, len(system.root))
        return system.precision_times(
            directions
        ).T @ solved, variates.T @ weighted - sides.T @ solved

    def information(self, n_shared: int | None) -> np.ndarray:
        system, spread = self.system, np.sqrt(self.noise)
        directions = system.directions(self.mode / spread, n_shared)
        across, own = self._information(directions, self._variates)
        information = np.block([[system.information(directions), across], [across.T, own]])
        along_noise = -self.misfit_gradient
        along_noise[self.model.first] = system.precision_times(self.mode / spread) @ directions
        return information - np.outer(along_noise, along_noise / self.model.freedom)

    @cached_property
    def _derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        return self.gradient, self.information(self.model.n_integrated)

    def along(self, step: np.ndarray, has_correction: bool) -> tuple[np.ndarray, np.ndarray]:
        """As the system's `covariance_slope` and `kackar_harville_correction`, for all the parameters."""
        model, system, loadings = self.model, self.system, self.system.loadings
        variates, directions = (
            self.structure.moved(step[None, model.own], self._loadings),
            0 * loadings,
        )
        if model.covariances.size:
            directions = model.covariances.along(system.roots, step[model.first], loadings)
        slope = (
            system.precision_times(loadings).T @ directions + self._weighted_loadings.T @ variates
        )
        if not has_correction:
            return slope, 0 * slope
        across, own = self._information(directions, variates)
        return slope, system.information(directions) - across - across.T + own

    @cached_property
    def _weighted_loadings(self) -> np.ndarray:
        return self.structure.precision_times(self._loadings)
