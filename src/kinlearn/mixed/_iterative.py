"""Conjugate gradients and stochastic trace estimates, for a Cholesky factor that would fill in.

This follows Kündig and Sigrist (2025). The largest grouping is eliminated exactly. What remains is
scaled to have identity blocks on its diagonal, so it is M = I − E with E small, and only E's part in
the determinant and the inverse is estimated. The probes are seeded, so a fit repeats exactly.
"""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import eigh_tridiagonal

from kinlearn._base.threads import on_threads
from kinlearn.mixed._layout import EffectLayout, Segment

_PROBES = 16
_MAX_STEPS = 2000
_SOLVE_TOL, _PROBE_TOL = 1e-8, 1e-4
_BLOCK = 2**13
_PART_ENTRIES, _MOST_PARTS = 2**17, 4


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The matrix products of two stacks of small matrices."""
    return left * right if left.shape[-1] == 1 else left @ right


def _summed(index: np.ndarray, blocks: np.ndarray, levels: int) -> np.ndarray:
    sums = [np.bincount(index, each, levels) for each in blocks.reshape(len(blocks), -1).T]
    return np.stack(sums, axis=1).reshape(levels, *blocks.shape[1:])


def _whitening(blocks: np.ndarray) -> np.ndarray:
    if blocks.shape[1] == 1 and blocks.min() <= 0:
        raise np.linalg.LinAlgError("The groups' matrix is not positive definite.")
    return blocks**-0.5 if blocks.shape[1] == 1 else np.linalg.inv(np.linalg.cholesky(blocks))


class _Crossing(NamedTuple):
    """A pair of two groupings, ordered so that the eliminated one, if it is in it, comes first."""

    first: int
    second: int
    first_levels: np.ndarray
    second_levels: np.ndarray
    is_transposed: bool


class _Assembly:
    """Builds sparse matrices that have the same entries, without sorting them each time."""

    def __init__(self, places: list[tuple[np.ndarray, np.ndarray]], shape: tuple[int, int]) -> None:
        grids = [
            np.broadcast_arrays(rows[:, :, None], columns[:, None]) for rows, columns in places
        ]
        ends = [np.concatenate([grid[k].ravel() for grid in grids], dtype=np.int32) for k in (0, 1)]
        self._order = sparse.csr_array((np.arange(len(ends[0])), ends), shape=shape)

    def of(self, blocks: list[np.ndarray]) -> sparse.csr_array:
        order, values = self._order, np.concatenate([block.ravel() for block in blocks])
        return sparse.csr_array((values[order.data], order.indices, order.indptr), order.shape)


class Probing:
    """The structure that `ProbedFactor` reuses for every set of covariances. No prior may link levels."""

    is_exact, cost = False, np.inf

    def __init__(self, layout: EffectLayout) -> None:
        self.layout, self.segments = layout, layout.segments[: len(layout.groupings)]
        self.first = int(np.argmax([each.levels * each.width for each in self.segments]))
        self.others = [g for g in range(len(self.segments)) if g != self.first]
        self.rest = np.delete(np.arange(layout.n_grouped), self.segments[self.first].span)
        self.crossings: dict[int, _Crossing] = {}
        for k, (one, other, keys) in list(enumerate(layout.pairs))[len(self.segments) :]:
            crossing = _Crossing(one, other, keys >> 32, keys & 0xFFFFFFFF, False)
            self.crossings[k] = (
                _Crossing(other, one, crossing[3], crossing[2], True)
                if other == self.first
                else crossing
            )
        self.outer = [k for k, crossing in self.crossings.items() if crossing.first == self.first]
        self.inner = [k for k in self.crossings if k not in self.outer]
        place, size = np.empty(layout.n_grouped, np.int32), len(self.rest)
        place[self.rest] = np.arange(size)
        place[self.segments[self.first].span] = np.arange(layout.n_grouped - size)
        at = [segment.of(place) for segment in self.segments]
        ends = {
            k: (at[g][ones], at[h][others]) for k, (g, h, ones, others, _) in self.crossings.items()
        }
        self.across = _Assembly([ends[k] for k in self.outer], (layout.n_grouped - size, size))
        both_ways = [ends[k][::way] for k in self.inner for way in (1, -1)]
        self.within = _Assembly([(at[g], at[g]) for g in self.others] + both_ways, (size, size))
        self.probes = np.random.default_rng(0).choice([-1.0, 1.0], (size, _PROBES))

    def factorise(self, blocks: list[np.ndarray]) -> "ProbedFactor":
        return ProbedFactor(self, blocks)


class _Run(NamedTuple):
    solution: np.ndarray
    residual: np.ndarray
    lengths: np.ndarray  # (steps, vectors), and zero once a vector has converged
    ratios: np.ndarray


class ProbedFactor:
    """With T the block diagonal `_whitening`, T H Tᵀ is [[I, F], [Fᵀ, N]], and M is N − FᵀF."""

    def __init__(self, plan: Probing, blocks: list[np.ndarray]) -> None:
        self._plan, crossings = plan, plan.crossings
        own = blocks[: len(plan.segments)]
        self._blocks = {
            k: blocks[k].mT if crossing.is_transposed else blocks[k]
            for k, crossing in crossings.items()
        }
        self._scales = {plan.first: _whitening(own[plan.first])}
        for k in [*plan.outer, *plan.inner]:
            first, second, first_levels, second_levels, _ = crossings[k]
            half = _product(self._scales[first][first_levels], self._blocks[k])
            if first == plan.first:
                taken = _summed(second_levels, _product(half.mT, half), len(own[second]))
                self._scales[second] = _whitening(own[second] - taken)
            self._blocks[k] = _product(half, self._scales[second][second_levels].mT)
        self._across = plan.across.of([self._blocks[k] for k in plan.outer])
        diagonal = [
            _product(_product(self._scales[g], own[g]), self._scales[g].mT) for g in plan.others
        ]
        both_ways = [each for k in plan.inner for each in (self._blocks[k], self._blocks[k].mT)]
        self._within = plan.within.of(diagonal + both_ways)
        self._inverses: dict[int, np.ndarray] = {}

    def _times(self, vectors: np.ndarray) -> np.ndarray:
        work = self._across.nnz * vectors.shape[1]
        parts = on_threads(lambda part: part.T @ (part @ vectors), self._parts, work)
        return self._within @ vectors - sum(parts)

    @cached_property
    def _parts(self) -> list[sparse.csr_array]:
        """F in runs of rows, for threads to share."""
        whole, count = self._across, min(self._across.nnz // _PART_ENTRIES + 1, _MOST_PARTS)
        ends = np.linspace(0, whole.shape[0], count + 1).astype(int)
        spans = ((whole.indptr[a : b + 1], slice(*whole.indptr[[a, b]])) for a, b in pairwise(ends))
        return [
            sparse.csr_array(
                (whole.data[span], whole.indices[span], starts - starts[0]),
                (len(starts) - 1, whole.shape[1]),
            )
            for starts, span in spans
        ]

    def _conjugate_gradients(self, sides: np.ndarray, tol: float) -> _Run:
        solution, residual, direction = np.zeros(sides.shape), sides.copy(), sides.copy()
        lengths: list[np.ndarray] = []
        squares, ratios = np.einsum("ij,ij->j", sides, sides), []
        goal = tol**2 * squares
        while (is_open := squares > goal).any():
            if len(lengths) == _MAX_STEPS:
                raise np.linalg.LinAlgError("Conjugate gradients did not converge.")
            image = self._times(direction)
            lengths.append(is_open * squares / (np.einsum("ij,ij->j", direction, image) + ~is_open))
            solution += lengths[-1] * direction
            residual -= lengths[-1] * image
            before, squares = squares, np.einsum("ij,ij->j", residual, residual)
            ratios.append(is_open * squares / (before + ~is_open))
            direction = residual + ratios[-1] * direction
        return _Run(solution, residual, np.array(lengths), np.array(ratios))

    def _scaled(self, vectors: np.ndarray, transposed: bool) -> np.ndarray:
        out = np.empty(vectors.shape)
        for g, segment in enumerate(self._plan.segments):
            scale = self._scales[g].mT if transposed else self._scales[g]
            segment.of(out)[:] = _product(scale, segment.of(vectors))
        return out

    def solve(self, sides: np.ndarray) -> np.ndarray:
        first, rest = self._plan.segments[self._plan.first].span, self._plan.rest
        sides = self._scaled(sides, False)
        reduced = sides[rest] - self._across.T @ sides[first]
        sides[rest] = self._conjugate_gradients(reduced, _SOLVE_TOL).solution
        sides[first] -= self._across @ sides[rest]
        return self._scaled(sides, True)

    @cached_property
    def _probed(self) -> _Run:
        return self._conjugate_gradients(self._plan.probes, _PROBE_TOL)

    @cached_property
    def log_det(self) -> float:
        """M's part is by Lanczos quadrature, from the coefficients of conjugate gradients."""
        means = []
        for lengths, ratios in zip(self._probed.lengths.T, self._probed.ratios.T, strict=True):
            lengths, ratios = lengths[lengths > 0], ratios[lengths > 0][:-1]
            diagonal = 1 / lengths + np.append(0, ratios / lengths[:-1])
            nodes, vectors = eigh_tridiagonal(diagonal, np.sqrt(ratios) / lengths[:-1])
            means.append(vectors[0] ** 2 @ (np.log(nodes) + 1 - nodes))  # E's trace is known: zero
        known = sum(np.log(np.einsum("lii->li", scale)).sum() for scale in self._scales.values())
        return float(len(self._plan.rest) * np.mean(means) - 2 * known)

    def _extended(self, vectors: np.ndarray, first: np.ndarray) -> np.ndarray:
        out, plan = np.empty((self._plan.layout.n_grouped, _PROBES)), self._plan
        out[plan.rest], out[plan.segments[plan.first].span] = vectors, -(self._across @ first)
        return out

    @cached_property
    def _samples(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(M⁻¹ − I)z, z and Ez for the probes z, each carried through to the first grouping.

        M⁻¹ − I is E + EM⁻¹E, and E has no diagonal blocks. Using Ez for those blocks keeps the error
        as small as the value when a variance is nearly zero.
        """
        probes, run = self._plan.probes, self._probed
        excess, image = run.solution + run.residual - probes, probes - self._times(probes)
        plain = self._extended(probes, probes)
        damped = plain.copy()
        damped[self._plan.rest] = image
        return self._extended(excess, excess), plain, damped

    def inverse(self, pair: int) -> np.ndarray:
        if pair not in self._inverses:
            is_crossing = pair in self._plan.crossings
            self._inverses[pair] = self._between(pair) if is_crossing else self._own(pair)
        return self._inverses[pair]

    def _own(self, grouping: int) -> np.ndarray:
        plan, segment = self._plan, self._plan.segments[grouping]
        blocks = segment.of(self._samples[0]) @ segment.of(self._samples[2]).mT / _PROBES
        blocks = (blocks + blocks.mT) / 2 + np.eye(segment.width)
        for k in plan.outer if grouping == plan.first else ():
            squares = _product(self._blocks[k], self._blocks[k].mT)
            blocks += _summed(plan.crossings[k].first_levels, squares, segment.levels)
        return _product(_product(self._scales[grouping].mT, blocks), self._scales[grouping])

    def _between(self, pair: int) -> np.ndarray:
        plan, (excess, plain, _) = self._plan, self._samples
        first, second, first_levels, second_levels, is_transposed = plan.crossings[pair]
        left, right = (
            _beside(plan.segments[first], excess, plain),
            _beside(plan.segments[second], plain, excess),
        )
        blocks = -self._blocks[pair] * (first == plan.first)
        for start in range(0, len(blocks), _BLOCK):
            some = slice(start, start + _BLOCK)
            both = left[first_levels[some]], right[second_levels[some]]
            blocks[some] += np.einsum("lat,lbt->lab", *both) / (2 * _PROBES)
        blocks = _product(self._scales[first].mT[first_levels], blocks)
        blocks = _product(blocks, self._scales[second][second_levels])
        return np.ascontiguousarray(blocks.mT if is_transposed else blocks)


def _beside(segment: Segment, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.concatenate([segment.of(one), segment.of(other)], axis=2, dtype=np.float32)
