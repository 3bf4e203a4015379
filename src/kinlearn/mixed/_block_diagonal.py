"""The factor of a model with one grouping, whose independent levels each have a block of their own."""

from functools import cached_property

import numpy as np

from kinlearn._base.compile import compiled
from kinlearn.mixed._cholesky import INDEFINITE, least_pivot
from kinlearn.mixed._layout import EffectLayout

Array = np.ndarray

_WIDE = 8  # from this many effects in a level, a call of BLAS for each level beats a plain loop


class BlockDiagonal:
    is_exact = True

    def __init__(self, layout: EffectLayout) -> None:
        self.layout, own = layout, layout.segments[0]
        self.cost = 10.0 * own.levels * own.width**3

    def factorise(self, blocks: list[Array]) -> "BlockFactor":
        return BlockFactor(blocks[0], least_pivot(self.layout))


class BlockFactor:
    """It holds the inverse of each block's Cholesky factor."""

    def __init__(self, blocks: Array, least: float) -> None:
        if blocks.shape[1] == 1:
            self._roots = 1 / np.sqrt(np.maximum(blocks, least))
        else:
            self._roots = np.zeros(blocks.shape)
            _inverse_roots(self._roots, np.ascontiguousarray(blocks), least)
        diagonal = self._roots.diagonal(axis1=1, axis2=2)
        if least < 1 and not 2 * least * diagonal.max() ** 2 < 1:
            raise np.linalg.LinAlgError(INDEFINITE)
        self.log_det = -2 * float(np.log(diagonal).sum())

    def solve(self, sides: Array) -> Array:
        """Solve for the right-hand `sides`, which are (effects, vectors)."""
        roots = self._roots
        if roots.shape[1] == 1:
            return sides * self._inverse[:, 0]
        blocks = np.ascontiguousarray(sides).reshape(*roots.shape[:2], sides.shape[1])
        if roots.shape[1] >= _WIDE:
            return (roots.mT @ (roots @ blocks)).reshape(sides.shape)
        _solve_blocks(out := np.empty(blocks.shape), roots, blocks)
        return out.reshape(sides.shape)

    @cached_property
    def _inverse(self) -> Array:
        levels, width, _ = (roots := self._roots).shape
        if width == 1:
            return roots**2
        return self.solve(np.tile(np.eye(width), (levels, 1))).reshape(roots.shape)

    def inverse(self, pair: int) -> Array:
        return self._inverse


@compiled
def _inverse_roots(out: Array, blocks: Array, least: float) -> None:
    """`out` starts as zeros, and gets each block's L⁻¹. No pivot is let fall below `least`."""
    width = blocks.shape[1]
    for level in range(len(blocks)):
        block, root = blocks[level], out[level]
        for a in range(width):
            # Row a of L is the block's row times the inverse found so far. Row a of L⁻¹ follows.
            pivot = block[a, a]
            for b in range(a):
                entry = 0.0
                for c in range(b + 1):
                    entry += root[b, c] * block[a, c]
                pivot -= entry * entry
                for c in range(b + 1):
                    root[a, c] -= entry * root[b, c]
            root[a, a] = 1.0
            scale = 1 / np.sqrt(max(pivot, least))
            for c in range(a + 1):
                root[a, c] *= scale


@compiled
def _solve_blocks(out: Array, roots: Array, sides: Array) -> None:
    """out[i] = roots[i]ᵀ @ roots[i] @ sides[i], for lower triangles."""
    width = roots.shape[1]
    for level in range(len(roots)):
        for c in range(sides.shape[2]):
            for a in range(width):
                total = 0.0
                for b in range(a + 1):
                    total += roots[level, a, b] * sides[level, b, c]
                for b in range(a):
                    out[level, b, c] += roots[level, a, b] * total
                out[level, a, c] = roots[level, a, a] * total
