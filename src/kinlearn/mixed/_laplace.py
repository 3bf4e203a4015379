"""A fit by Laplace's approximation, with its standard errors and what its tests need."""

import numpy as np

from kinlearn.families.family import LARGE_LOSS
from kinlearn.mixed._laplace_likelihood import LARGEST_VARIANCE, LaplaceLikelihood, LaplacePoint
from kinlearn.mixed._newton import Optimum, Step, whitening
from kinlearn.mixed._results import HUGE_COUNTS, NOISELESS, UNLIMITED, MixedSolution
from kinlearn.mixed._uncertainty import (
    VarianceErrors,
    inference_by_levels,
    inference_of,
    kept_information,
    no_inference,
    variance_intervals,
)
from kinlearn.mixed.small_samples import Inference

_LARGEST_SIGNAL = 1e13  # over the noise; beyond it, rounding changes the standard errors by over 1%
_MOST_GROWTH = 3.0  # the step towards REML at most doubles an error


class LaplaceModel(LaplaceLikelihood):
    most_differences = 40  # for the Hessian; each costs about one iteration

    def fit(self, tol: float, max_iter: int) -> MixedSolution:
        return self.solution(self.search(tol, max_iter))

    def is_capped(self, best: Optimum[LaplacePoint]) -> bool:
        return bool((best.x[: self.own.start] >= LARGEST_VARIANCE).any())

    def solution(self, best: Optimum[LaplacePoint]) -> MixedSolution:
        system, n_shrunk, first = best.point.system, self.layout.n_shrunk, slice(self.own.start)
        # With no random effects, the last Newton step costs nothing more.
        is_plain = self.family.is_orthogonal and not self.layout.n_random
        mode, loadings = system.mode() if is_plain else best.point.mode, system.whitening.T.copy()
        errors = None if self.is_large else self._errors(best)
        if errors is None and self.layout.terms.fixed and not self.family.is_orthogonal:
            free = best.step.free
            hessian = free.T @ best.point.curvature @ free + np.diag(best.step.boundary_curvature)
            errors = whitening(hessian) @ free.T
        if errors is not None:
            fixed, root = errors[:, self.own.stop :], system.root[n_shrunk:, n_shrunk:]
            covariance = np.sqrt(2) * np.linalg.qr(fixed).R.T
            loadings[:, n_shrunk:] = loadings[:, n_shrunk:] @ root.T @ covariance
        shared_covariance = loadings @ loadings.T
        is_capped = self.is_capped(best)
        is_noiseless = self.family.has_dispersion and (
            best.x[self.own.start] < self.bounds[0, 1] + 1e-6
        )
        cautions = [UNLIMITED] * is_capped + [NOISELESS] * bool(is_noiseless)
        is_rounded = errors is None or best.point.value > LARGE_LOSS * self.layout.n_rows
        if is_rounded and not cautions and system.signal_to_noise() > _LARGEST_SIGNAL:
            cautions.append(HUGE_COUNTS)
        reml = (
            self._step(best, is_restricted=True) if self.inference and not self.is_large else None
        )
        return MixedSolution(
            family=self.family_at(best.x[self.own]),
            system=system,
            parameters=best.x[first],
            effects=system.effects(mode),
            noise=None,
            shared_covariance=shared_covariance,
            inference=self._small_sample(best, shared_covariance, reml),
            variance_intervals=self._variance_intervals(best, errors, reml) if reml else None,
            information=np.empty((0, 0)) if self.is_large else best.point.curvature[first, first],
            deviance=best.point.value,
            n_family_parameters=len(self.bounds),
            converged=bool(best.converged or is_noiseless) and not is_capped,
            n_iter=best.n_iter,
            cautions=tuple(cautions),
            errors=None if errors is None else errors[:, self.own.start :],
        )

    def _step(self, best: Optimum[LaplacePoint], is_restricted: bool) -> tuple[Step, np.ndarray]:
        """Newton's step in the variances alone, and its curvature.

        With few groups, maximum likelihood makes the variances too small, and too certain. The
        restricted likelihood of the working model has neither fault.
        """
        point, system, first = best.point, best.point.system, slice(self.own.start)
        x, gradient, curvature = best.x[first], point.gradient[first], point.curvature[first, first]
        if not (len(x) and best.converged):
            return Step(0 * x, 0.0, np.eye(len(x)), 0 * x), curvature
        if is_restricted:
            ours, restricted = map(
                system.log_det_gradient, (self.layout.n_shrunk, len(system.root))
            )
            gradient = gradient + restricted - ours
            kept = np.sqrt(kept_information(self.covariances, ours, restricted))
            curvature = curvature * np.outer(kept, kept)
        curvature = curvature + np.diag(1e-3 / (1 + np.abs(x)) ** 2)
        space = self._space().part(first, self.covariances.blocks)
        return space.step(x, gradient, curvature), curvature

    def _small_sample(
        self,
        best: Optimum[LaplacePoint],
        covariance: np.ndarray,
        reml: tuple[Step, np.ndarray] | None,
    ) -> Inference:
        """What tests need: Satterthwaite's degrees of freedom, and by default a widening.

        The widening is how much the `covariance` would grow in the step towards `reml`.
        """
        system, covariances = best.point.system, self.covariances
        n_fixed = len(self.layout.terms.fixed)
        share = self.family.has_dispersion / max(self.layout.n_rows - n_fixed, 1)
        has_variances, is_widened = covariances.size and best.converged, self.inference == "auto"
        if self.inference in (None, "wald") or not (len(covariance) and (has_variances or share)):
            return no_inference(self.layout)
        covariance = covariance * system.scale[:-1] * system.scale[:-1, None]
        if self.is_large:
            return inference_by_levels(self.layout, covariance, self.inference)
        root, correction = np.empty((0, covariances.size)), share * n_fixed * covariance
        if has_variances:
            step, curvature = reml if reml and is_widened else self._step(best, False)
            information = step.free.T @ curvature @ step.free + np.diag(step.boundary_curvature)
            root = whitening(information) @ step.free.T
            growth, axes = np.linalg.eigh(system.covariance_slope(step.direction))
            correction += system.in_basis(axes * growth.clip(0, _MOST_GROWTH) @ axes.T)
        method = "satterthwaite-widened" if is_widened else "satterthwaite-average"
        errors = VarianceErrors(root, np.zeros(covariances.size), share)
        return inference_of(method, system, errors, covariance, correction if is_widened else None)

    def _variance_intervals(
        self, best: Optimum[LaplacePoint], exact: np.ndarray | None, reml: tuple[Step, np.ndarray]
    ) -> np.ndarray:
        """They allow for the family's own parameters, which may take a variance's place.

        The `exact` errors are wider than the working model's if the levels have few binary rows.
        """
        first, both = slice(self.own.start), slice(self.own.stop)
        curvature = best.point.curvature[both, both]
        root, growth = whitening(curvature), np.ones(self.own.start)
        if exact is not None:  # they replace the working ones, in the directions that are free
            free = best.step.free[both, : -len(self.layout.terms.fixed)]
            working = whitening(free.T @ curvature @ free) @ free.T
            root = np.vstack([root - root @ curvature @ working.T @ working, exact[:, both]])
            sizes = (np.linalg.norm(each[:, first], axis=0) + 1e-100 for each in (exact, working))
            growth = np.divide(*sizes)
        # A wider interval is also more skewed, as if there were fewer levels.
        step, restricted = reml
        information = restricted * np.outer(growth, growth)
        kept = (restricted.diagonal() / (curvature.diagonal()[first] + 1e-300)).clip(1e-3, 1)
        errors = VarianceErrors(root[:, first] / np.sqrt(kept), np.zeros(self.own.start), 0.0)
        system, x = best.point.system, best.x[first]
        return variance_intervals(
            system, x, errors, information, len(system.root), None, step.direction
        )

    def _errors(self, best: Optimum[LaplacePoint]) -> np.ndarray | None:
        """E, such that the parameters' covariance is 2EᵀE, from a finite-difference Hessian.

        None means to keep the covariance that treats the variances and curvatures as known.
        """
        free, n_fixed = best.step.free, len(self.layout.terms.fixed)
        n_moved = free.shape[1] - n_fixed * (free.shape[1] > self.most_differences)
        is_wanted = self.layout.n_grouped and n_fixed and not self.layout.n_shrunk
        if not (is_wanted and best.converged and self.factoriser.is_exact):
            return None
        if n_moved > self.most_differences:
            return None
        hessian, space = free.T @ best.point.curvature @ free, self._space()
        lengths = np.minimum(2e-3 / np.sqrt(np.abs(hessian.diagonal()) + 1e-12), 1e-3)
        try:
            here = self.evaluate(best.x, best.point, 1e-2)
            for k in range(n_moved):
                there = self.evaluate(space.project(best.x + lengths[k] * free[:, k]), here, 1e-2)
                hessian[k] = (there.gradient - here.gradient) @ free / lengths[k]
        except np.linalg.LinAlgError:
            return None
        hessian[n_moved:, :n_moved] = hessian[:n_moved, n_moved:].T
        hessian = (hessian + hessian.T) / 2 + np.diag(best.step.boundary_curvature)
        hessian += free[: self.own.start].T @ self.covariances.damping @ free[: self.own.start]
        scale = 1 / np.sqrt(np.abs(hessian.diagonal()) + 1e-300)
        if np.linalg.eigvalsh(hessian * scale * scale[:, None])[0] < 1e-8:
            return None
        return whitening(hessian) @ free.T
