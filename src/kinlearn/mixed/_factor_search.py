"""The search for a full covariance of dozens of effects, which has too many entries for Newton's method.

It is by L-BFGS (Liu and Nocedal, 1989) in a square root of each covariance, where every point is valid.
So a step costs only a gradient.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from kinlearn.mixed._covariances import Covariances
from kinlearn.mixed._newton import Optimum, P, Space, Step, eigh

_FIRST_ROUND, _ROUND = 8, 50  # steps, after which the units are chosen anew
_STEPS_PER_ITERATION = 10  # so many steps count as one of Newton's against `max_iter`
_NEGLIGIBLE = 1e-5  # of the sampling variance: the search only nears zero, so this much is zero


class _Coordinates:
    """Coordinates z about the point x, in which the objective's curvature is roughly even.

    A covariance Σ is S·M·Mᵀ·Sᵀ, where M is in z and SSᵀ is Σ plus the sampling variance. Each of
    the other parameters is divided by its standard error.
    """

    def __init__(self, x: np.ndarray, covariances: Covariances, curvatures: np.ndarray) -> None:
        self.size, self.blocks, self.scales, starts = covariances.size, [], [], []
        for segment, span, sampling in zip(
            covariances.segments, covariances.spans, covariances.sampling, strict=True
        ):
            full = [each for each in covariances.blocks if span.start <= each[0, 0] < span.stop]
            alone = sorted(set(range(span.start, span.stop)).difference(*(b.flat for b in full)))
            for block in [*full, *np.reshape(alone, (-1, 1, 1)).astype(np.intp)]:
                sizes, axes = eigh(x[block])
                totals = (sizes.clip(0) + sampling) / segment.levels
                self.blocks.append((block, sampling))
                self.scales.append(axes * np.sqrt(totals))
                # At exactly zero a root has no gradient, and could never leave.
                starts.append(np.diag(np.sqrt(sizes.clip(1e-10 * sampling) / totals)).ravel())
        self.errors = 1 / np.sqrt(np.abs(curvatures) + 1e-12)
        self.start = np.concatenate([*starts, x[self.size :] / self.errors])
        self.edges = np.cumsum([each.size for each in starts])

    def _roots(self, z: np.ndarray) -> list[np.ndarray]:
        parts = zip(self.scales, np.split(z, self.edges), strict=False)
        return [scale @ part.reshape(scale.shape) for scale, part in parts]

    def parameters(self, z: np.ndarray, is_last: bool = False) -> np.ndarray:
        x = np.concatenate([np.zeros(self.size), z[self.edges[-1] :] * self.errors])
        for (block, sampling), root in zip(self.blocks, self._roots(z), strict=True):
            if is_last:
                sizes, axes = eigh(root @ root.T)
                root = axes * np.sqrt(sizes * (sizes > _NEGLIGIBLE * sampling))
            x[block] = root @ root.T
        return x

    def gradient(self, z: np.ndarray, in_x: np.ndarray) -> np.ndarray:
        each = zip(self.blocks, self.scales, self._roots(z), strict=True)
        parts = (
            scale.T @ ((in_x[block] + np.diag(in_x[block.diagonal()])) @ root)
            for (block, _), scale, root in each
        )
        return np.concatenate([*map(np.ravel, parts), in_x[self.size :] * self.errors])


def minimise_in_factors(
    evaluate: Callable[[np.ndarray, P | None], P],
    x: np.ndarray,
    space: Space,
    covariances: Covariances,
    tol: float,
    max_iter: int,
) -> Optimum[P]:
    """As `minimise`. A point's curvature is only that of the parameters after the `covariances`."""
    from scipy.optimize import Bounds, minimize  # it is slow to load, and few fits come here

    point, n_steps, converged = evaluate(x, None), 0, False
    most = max_iter * _STEPS_PER_ITERATION
    while n_steps < most and not converged:
        units, before = _Coordinates(x, covariances, point.derivatives()[1].diagonal()), point.value

        def objective(z: np.ndarray, units: _Coordinates = units) -> tuple[float, np.ndarray]:
            nonlocal point
            try:
                trial = evaluate(units.parameters(z), point)
            except np.linalg.LinAlgError:  # too long a step, which the line search then shortens
                return 2 * abs(point.value) + 1e3, 0 * z
            point = trial if trial.value < point.value else point
            return trial.value, units.gradient(z, trial.derivatives()[0])

        ends: Any = np.repeat([[-np.inf], [np.inf]], len(units.start), axis=1)
        ends[:, units.edges[-1] :] = np.array(space[:2])[:, covariances.size :] / units.errors
        length = min(_ROUND if n_steps else _FIRST_ROUND, most - n_steps)
        found = minimize(
            objective,
            units.start,
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(*ends) if np.isfinite(ends).any() else None,
            options={"maxiter": length, "ftol": 0.1 * tol / (abs(before) + 1), "gtol": 0},
        )
        x, n_steps = units.parameters(found.x), n_steps + max(found.nit, 1)
        converged = before - found.fun <= 100 * tol + point.rounding
    x = units.parameters(found.x, is_last=True)
    step = Step(0 * x, 0.0, np.empty((len(x), 0)), np.empty(0))
    return Optimum(x, evaluate(x, point), step, bool(converged), n_steps)
