"""Shared-plus-deviation least squares, with its variances learned from the evidence.

The model is y = z·(u + v_t) + noise, with u_j ~ N(0, noise·shared_j) and v_tj ~ N(0, noise·own_j).
The last feature is the constant, whose u is free. Variances follow MacKay's (1992) fixed point.
Several targets share them, and so share every factorisation.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg.lapack import dpotri

from kinlearn._base.threads import blas_threads
from kinlearn.multitask._moments import Moments

_MAX_ROUNDS = 60
_SETTLED = 1e-4  # a round's gain in log evidence per row; in all it must also be below 1
# Relative to the noise. Only data that have none reach these, which keep the solves well conditioned.
_LARGEST_SHARED, _LARGEST_OWN = 1e4, 1e6


Learn = Literal["each", "scale", "nothing"]


class Posterior(NamedTuple):
    """In the units of the moments. Covariances are relative to `noise`."""

    shared: np.ndarray  # (features, targets)
    deviations: np.ndarray  # (tasks, features, targets)
    shared_variance: np.ndarray
    own_variance: np.ndarray
    noise: float
    covariance: np.ndarray  # of the shared plane
    whitened: list[np.ndarray]  # stacks of W, with WᵀW = Zᵀ(I + Z·diag(own)·Zᵀ)⁻¹Z
    log_evidence: float
    n_iter: int = 1


def posterior(moments: Moments, shared_variance: np.ndarray, own_variance: np.ndarray) -> Posterior:
    """Eliminate each task's deviation, and solve for the shared plane."""
    d, n_targets = len(own_variance), len(moments.target_mean)
    whitened, log_volume = [], 0.0
    for stack in moments.stacks:
        scaled = stack[..., :d] * np.sqrt(own_variance)
        spread = scaled @ scaled.mT
        diagonal = np.einsum("tii->ti", spread)
        diagonal += 1.0 + 1e-15 * diagonal
        root = np.linalg.cholesky(spread)
        log_volume += 2 * np.log(np.einsum("tii->ti", root)).sum()
        whitened.append(_solve_lower(root, stack))
    gram: Any = sum(flat.T @ flat for flat in (w.reshape(-1, d + n_targets) for w in whitened))
    scale = np.append(np.sqrt(shared_variance[:-1]), 1.0)
    precision = gram[:d, :d] * scale * scale[:, None]
    precision.flat[:: d + 1] += np.append(np.ones(d - 1), 0.0) + 1e-15 * precision.diagonal()
    factor = linalg.cho_factor(precision, check_finite=False)
    upper = np.triu(dpotri(factor[0])[0])
    covariance = (upper + np.triu(upper, 1).T) * scale * scale[:, None]
    unit_shared = linalg.cho_solve(factor, scale[:, None] * gram[:d, d:], check_finite=False)
    shared = scale[:, None] * unit_shared

    deviations = np.empty((sum(map(len, moments.members)), d, n_targets))
    misfit = float((unit_shared[:-1] ** 2).sum())
    for stack, members in zip(whitened, moments.members, strict=True):
        residual = stack[..., d:] - stack[..., :d] @ shared
        deviations[members] = own_variance[:, None] * (stack[..., :d].mT @ residual)
        misfit += float((residual**2).sum())
    freedom = max(moments.n_rows - 1, 1.0)
    noise = 1.0 if moments.noise_is_one else misfit / (freedom * n_targets)
    log_volume += 2 * np.log(factor[0].diagonal()).sum()
    log_evidence = (
        -(log_volume + (misfit if moments.noise_is_one else freedom * np.log(max(noise, 1e-300))))
        / 2
    )
    designs = [stack[..., :d] for stack in whitened]
    return Posterior(
        shared, deviations, shared_variance, own_variance, noise, covariance, designs, log_evidence
    )


def _solve_lower(roots: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Forward substitution on a whole stack, by halves, so that the work is matrix products."""
    k = roots.shape[1]
    if k == 1:
        return sides / roots
    if k > 32:
        pairs = zip(roots, sides, strict=True)
        return np.stack(
            [linalg.solve_triangular(*pair, lower=True, check_finite=False) for pair in pairs]
        )
    half = k // 2
    top = _solve_lower(roots[:, :half, :half], sides[:, :half])
    bottom = _solve_lower(roots[:, half:, half:], sides[:, half:] - roots[:, half:, :half] @ top)
    return np.concatenate([top, bottom], axis=1)


def learn_variances(
    moments: Moments, shared: np.ndarray, own: np.ndarray, learn: Learn
) -> Posterior:
    """From these variances, learn the shared one and `each` deviation's, or one common `scale`."""
    update = _update_each if learn == "each" else _update_scale
    with blas_threads(1):  # the products are small, and alternate between NumPy's BLAS and SciPy's
        current = posterior(moments, shared, own)
        for n_iter in range(2, _MAX_ROUNDS + 1):
            if learn == "nothing" or current.noise <= 0:
                break
            previous, current = (
                current,
                posterior(moments, *update(current))._replace(n_iter=n_iter),
            )
            if abs(current.log_evidence - previous.log_evidence) < min(
                _SETTLED * moments.n_rows, 1.0
            ):
                break
    return current


def _squares_and_freedom(fit: Posterior) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Per feature: its coefficients' squares in units of the noise, and how many of them the data
    determine; for the shared plane, then the deviations. Their ratio is the next variance."""
    d, n_targets = fit.shared.shape
    informed = np.zeros(d)
    for stack in fit.whitened:
        explained = (stack @ fit.covariance @ stack.mT) @ stack
        informed += np.einsum("tij,tij->j", stack, stack - explained)
    prior = fit.shared_variance[:-1]
    left = np.divide(fit.covariance.diagonal()[:-1], prior, out=np.ones(d - 1), where=prior > 0)
    unit = fit.noise * n_targets
    own_squares = (fit.deviations**2).sum(axis=(0, 2)) / unit
    return (
        (fit.shared[:-1] ** 2).sum(axis=1) / unit,
        1 - left,
        own_squares,
        fit.own_variance * informed,
    )


def _next(squares: Any, freedom: Any, variance: Any, largest: float) -> Any:
    """A variance that the data say nothing about keeps its value."""
    proposal = np.where(freedom > 1e-9, squares / np.maximum(freedom, 1e-9), variance)
    return np.clip(proposal, variance / 100, largest)


def _update_each(fit: Posterior) -> tuple[np.ndarray, np.ndarray]:
    squares, freedom, own_squares, own_freedom = _squares_and_freedom(fit)
    own = _next(own_squares, own_freedom, fit.own_variance, _LARGEST_OWN)
    common = _next(squares.sum(), freedom.sum(), fit.shared_variance[-1], _LARGEST_SHARED)
    # Many useless features can drive the common variance to zero, and an effect that a few tasks
    # all have would then pass for their deviations, leaving nothing for an unseen task. So a
    # feature's shared variance may rise above the common one, as far as its deviations'.
    single = _next(squares, freedom, fit.shared_variance[:-1], _LARGEST_SHARED)
    return np.append(np.maximum(common, np.minimum(single, own[:-1])), common), own


def _update_scale(fit: Posterior) -> tuple[np.ndarray, np.ndarray]:
    squares, freedom, own_squares, own_freedom = _squares_and_freedom(fit)
    shared, own = fit.shared_variance, fit.own_variance
    size = (np.append(squares, own_squares) / np.maximum(np.append(shared[:-1], own), 1e-300)).sum()
    room = _LARGEST_SHARED / (shared + own).min()
    growth = _next(size, freedom.sum() + own_freedom.sum(), 1.0, max(room, 1.0))
    return shared * growth, own * growth
