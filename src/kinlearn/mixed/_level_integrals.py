"""What Laplace's approximation leaves out of each level's integral, by adaptive quadrature.

A level's effects are b̂ + Rz, for their mode b̂ and a root R of their covariance there (Liu and Pierce,
1994). With r the part of the level's loss that is not quadratic in z, the −2 log-likelihood lacks
−2 log E exp(−r), where z is standard normal. A rule of nodes and weights gives that mean.
"""

from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import roots_hermitenorm

from kinlearn._base.batches import Batches
from kinlearn.families.family import Family
from kinlearn.mixed._family_parameters import first_derivatives
from kinlearn.mixed._loops import accumulate, expand
from kinlearn.mixed._rows import SolverBatch, add_up

_BLOCK_VALUES = 2**14  # so that a block's arrays stay in the cache
_LARGEST_SCORE = 300.0  # a node this far out has no weight, and its loss must stay finite


class Rule(NamedTuple):
    """`nodes` are (effects, nodes), for a standard normal vector."""

    nodes: np.ndarray
    log_weights: np.ndarray


@cache
def gauss_hermite(points: int, width: int) -> Rule:
    """The grid with this many points along each of `width` effects."""
    nodes, weights = roots_hermitenorm(points)
    places = np.indices([points] * width).reshape(width, -1)
    return Rule(nodes[places], np.log(weights / weights.sum())[places].sum(axis=0))


class LevelSums(NamedTuple):
    """Each level's loss at the mode, and its first three derivatives in the level's effects."""

    loss: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray
    third: np.ndarray  # (levels, effects, effects²), which only a gradient needs


class LevelModes(NamedTuple):
    """The `effects` at which the levels of the grouping at this `place` are expanded."""

    batches: Batches[Any]
    family: Family
    effects: np.ndarray
    place: int

    def sums(self, has_third: bool) -> LevelSums:
        loss, gradient, *rest = add_up(self.batches, _at_mode, *self[1:], has_third)
        return LevelSums(loss[:, 0, 0], gradient[..., 0], *rest)


def _outer(z: np.ndarray) -> np.ndarray:
    return (z[:, :, None] * z[:, None]).reshape(len(z), -1)


def _at_mode(
    family: Family, effects: np.ndarray, place: int, has_third: bool, rows: SolverBatch
) -> list[np.ndarray]:
    scores, z = rows.scores(effects) + rows.offset, rows.columns[place]
    slopes = *family.expansion(rows.target, scores), family.curvature_slope(rows.target, scores)
    ones, sums = np.ones((len(z), 1)), []
    rights = ones, ones, z, _outer(z) if has_third else ones
    for values, left, right in zip(slopes, (ones, z, z, z), rights, strict=True):
        sums.append(np.zeros((rows.layout.segments[place].levels, left.shape[1], right.shape[1])))
        weighted = values * rows.weights / family.dispersion
        accumulate(sums[-1], rows.codes[place], weighted, left, right)
    return sums


def _node_scores(
    scores: np.ndarray, place: int, moves: np.ndarray, rows: SolverBatch
) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of rows, with their scores (rows, nodes) once each level's effects have these `moves`."""
    step = max(_BLOCK_VALUES // moves.shape[2], 1)
    for span in (slice(k, k + step) for k in range(0, len(scores), step)):
        moved = scores[span, None].repeat(moves.shape[2], axis=1)
        expand(moved, rows.codes[place][span], rows.columns[place][span], moves)
        yield span, moved.clip(-_LARGEST_SCORE, _LARGEST_SCORE, out=moved)


def _expansion(family: Family, target: np.ndarray, scores: np.ndarray) -> list[np.ndarray]:
    """The loss and its gradient. Flat arrays are faster than broadcasting over a few nodes."""
    found = family.expansion(target.repeat(scores.shape[1]), scores.ravel())
    return [each.reshape(scores.shape) for each in found[:2]]


def _at_nodes(
    family: Family, effects: np.ndarray, place: int, moves: np.ndarray, rows: SolverBatch
) -> list[np.ndarray]:
    """Each level's loss at each node, and its gradient in the level's effects."""
    losses, gradients = np.zeros((len(moves), 1, moves.shape[2])), np.zeros(moves.shape)
    weights, codes, z = rows.weights / family.dispersion, rows.codes[place], rows.columns[place]
    for span, scores in _node_scores(rows.scores(effects) + rows.offset, place, moves, rows):
        loss, gradient = _expansion(family, rows.target[span], scores)
        accumulate(losses, codes[span], weights[span], np.ones((len(loss), 1)), loss)
        accumulate(gradients, codes[span], weights[span], z[span], gradient)
    return [losses[:, 0], gradients]


class _Adjoint(NamedTuple):
    """For each level: the correction's slopes in its curvature and in its gradient at the mode."""

    curvature: np.ndarray
    gradient: np.ndarray


def _row_slopes(
    families: list[Family],
    effects: np.ndarray,
    moves: np.ndarray,
    shares: np.ndarray,
    adjoint: _Adjoint,
    rows: SolverBatch,
) -> list[np.ndarray]:
    """The correction's gradient in the shared coefficients, and its change with each of the families."""
    scores, codes, z = rows.scores(effects) + rows.offset, rows.codes[0], rows.columns[0]
    distinct = families if families[0].learns_shape else families[:1]
    means = np.zeros((len(distinct) + 1, len(scores)))  # over the nodes: each loss, then a gradient
    for span, moved in _node_scores(scores, 0, moves, rows):
        own = shares[codes[span]]
        for k, family in enumerate(distinct):
            loss, gradient = _expansion(family, rows.target[span], moved)
            if len(families) > 1:
                means[k, span] = np.einsum("ik,ik->i", own, loss)
            if not k:
                means[-1, span] = np.einsum("ik,ik->i", own, gradient)
    of_curvature = np.einsum(
        "ij,ij->i", _outer(z), adjoint.curvature.reshape(len(moves), -1)[codes]
    )
    of_gradient, totals = np.einsum("ij,ij->i", z, adjoint.gradient[codes]), []
    for mean, family in zip(means, distinct, strict=False):
        loss, gradient, curvature = family.expansion(rows.target, scores)
        changes = 2 * (mean - loss) + of_curvature * curvature + of_gradient * gradient
        totals.append(rows.weights @ changes)
        if family is families[0]:
            slopes = 2 * (means[-1] - gradient) + of_gradient * curvature
            slopes += of_curvature * family.curvature_slope(rows.target, scores)
    dispersions = np.array([family.dispersion for family in families])
    return [rows.shared.transposed(rows.weights * slopes) / dispersions[0], totals / dispersions]


class LevelIntegrals:
    """The `corrections` to each level's −2 log-likelihood. `roots` are the levels' R."""

    def __init__(self, mode: LevelModes, sums: LevelSums, roots: np.ndarray, rule: Rule) -> None:
        self.mode, self.sums, self.roots, self.rule = mode, sums, roots, rule
        self.moves = moves = roots @ rule.nodes
        losses, gradients = add_up(mode.batches, _at_nodes, *mode[1:], moves)
        rise, at_mode = sums.curvature @ moves, sums.gradient[..., None]
        self.excess = gradients - at_mode - rise  # the gradient of r
        logs = np.einsum("lak,lak->lk", moves, at_mode + rise / 2) - (losses - sums.loss[:, None])
        logs += rule.log_weights
        largest = logs.max(axis=1)
        self.shares = np.exp(logs - largest[:, None])
        totals = self.shares.sum(axis=1)
        self.shares /= totals[:, None]
        self.corrections = -2 * (largest + np.log(totals))

    def by(self, rule: Rule) -> "LevelIntegrals":
        return LevelIntegrals(self.mode, self.sums, self.roots, rule)

    @cached_property
    def total(self) -> float:
        return float(self.corrections.sum())

    def gradient(
        self, families: list[Family], n_own: int, inverse: np.ndarray, modes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The `total`'s gradient in Σ, in the family's `n_own` parameters and in the fixed effects.

        It is for a model's only grouping, and lower triangular roots. `inverse` is Λ⁻¹, and `modes` has
        each level's û. The nodes move with the parameters, which matters if they are few.
        """
        roots, nodes, shares, width = self.roots, self.rule.nodes, self.shares, len(inverse)
        weighted = (roots.mT @ self.excess + nodes) * shares[:, None]  # the integrand's slope in z
        moments = np.tril(weighted @ nodes.T)
        moments += np.tril(moments, -1).mT
        of_curvature = -roots @ moments @ roots.mT
        of_mode = self.sums.third @ of_curvature.reshape(len(roots), -1, 1)
        response = 2 * weighted.sum(axis=2, keepdims=True) + roots.mT @ of_mode
        adjoint = _Adjoint(of_curvature, -(roots @ response)[..., 0])
        fixed, totals = add_up(
            self.mode.batches, _row_slopes, families, self.mode.effects, self.moves, shares, adjoint
        )
        # The rest is in u, where the prior is standard normal.
        spreads, squares = inverse @ roots, shares @ _outer(nodes.T)
        drift = (spreads @ (response - 2 * (shares @ nodes.T)[..., None]))[..., 0].T @ modes
        second = spreads @ (moments - squares.reshape(-1, width, width)) @ spreads.mT
        in_u = second.sum(axis=0) + (drift + drift.T) / 2
        return inverse.T @ in_u @ inverse, first_derivatives(totals, n_own), fixed


def lower_roots(factor: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    """Triangular roots of (Σ⁻¹ + each curvature)⁻¹, for Σ = ΛΛᵀ. They stay accurate if Σ is singular."""
    if len(factor) == 1:
        return factor / np.sqrt(1 + factor**2 * curvatures)
    precisions = np.eye(len(factor)) + factor.T @ curvatures @ factor
    return np.linalg.qr(np.linalg.solve(np.linalg.cholesky(precisions), factor.T)).R.mT
