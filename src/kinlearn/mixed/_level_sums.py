"""A Gaussian model with one grouping: all that a step of its search needs, in two passes over the levels.

`System` finds the same by many passes, each with an array as long as the levels. Here the levels are
the last axis, and are taken in runs that stay in cache, so every loop over them is vectorised.
"""

from typing import NamedTuple

import numpy as np

from kinlearn._base.compile import compiled, helper
from kinlearn._base.vectors import add, dot, fill, total
from kinlearn.mixed._layout import EffectLayout
from kinlearn.mixed._rows import Products

Array = np.ndarray

_RUN = 256
_MOST_EFFECTS, _MOST_SHARED = 5, 32  # past these, `System` spends its time in BLAS, which is faster


class LevelMoments(NamedTuple):
    """Sums over the levels, in the coordinates u.

    A level has a mode u, loadings Y as `System` has them, and N = I − H⁻¹, which is what its rows have
    taught. Two indices of a level's effects are flattened into one.
    """

    learned: Array  # of N, less YYᵀ if the fixed coefficients are integrated out
    squares: Array  # of uuᵀ
    weighted: Array  # at (ca, db): of N[c, d] · u[a] · u[b]
    crossed: Array  # at (ca, k): of Y[c, k] · u[a]


class LevelProducts:
    def __init__(self, products: Products) -> None:
        levels, self.width, _ = (own := products.blocks[0]).shape
        border = products.border.reshape(levels, self.width, -1)
        self._sums = np.empty((self.width, self.width + border.shape[2], levels))
        for run in (slice(start, start + 4096) for start in range(0, levels, 4096)):
            self._sums[:, : self.width, run] = own[run].transpose(1, 2, 0)
            self._sums[:, self.width :, run] = border[run].transpose(1, 2, 0)

    @staticmethod
    def suit(layout: EffectLayout) -> bool:
        is_narrow = layout.segments[0].width <= _MOST_EFFECTS if layout.segments else False
        has_few_shared = 0 < len(layout.shared.columns) <= _MOST_SHARED
        return len(layout.segments) == len(layout.groupings) == 1 and (
            is_narrow and has_few_shared and not layout.links
        )

    def _scratch(self) -> Array:
        width, n_columns, levels = self._sums.shape
        return np.empty((3, width, n_columns, min(levels, _RUN)))

    def eliminate(self, factor: Array) -> tuple[float, Array]:
        """log det H, and the part of [X y]ᵀ[X y] that the levels' effects account for."""
        taken = np.zeros((self._sums.shape[1] - self.width,) * 2)
        return _eliminate(taken, self._sums, factor, self._scratch()), taken

    def moments(self, factor: Array, shared: Array, whitening: Array, reml: bool) -> LevelMoments:
        """`shared` is the mode of the fixed coefficients, and `whitening` is as in `System`."""
        width, size = self.width, len(shared)
        mixing = np.zeros((size + 1, size + 1))
        mixing[:-1, :-1], mixing[-1, :-1], mixing[-1, -1] = whitening, -shared, 1.0
        squares, weighted = np.zeros((2, width, width)), np.zeros((width**2, width**2))
        crossed = np.zeros((width**2, size))
        _moments(squares, weighted, crossed, self._sums, factor, mixing, reml, self._scratch())
        return LevelMoments(squares[0], squares[1], weighted, crossed)


@helper
def _take_product(left: Array, right: Array, out: Array) -> None:
    for i in range(len(left)):
        out[i] -= left[i] * right[i]


@helper
def _scale(factors: Array, out: Array) -> None:
    for i in range(len(factors)):
        out[i] *= factors[i]


@helper
def _forward(sums: Array, start: int, n: int, factor: Array, scratch: Array) -> None:
    """For n levels, put L⁻¹Λᵀ[ZᵀZΛ ZᵀX Zᵀy] in scratch[0], and L in scratch[1].

    LLᵀ = H = I + ΛᵀZᵀZΛ, and L's diagonal is stored inverted.
    """
    width, solved, root = len(factor), scratch[0], scratch[1]
    for a in range(width):
        for c in range(sums.shape[1]):
            out = root[a, c, :n] if c < width else solved[a, c, :n]
            fill(out, 0.0)
            for b in range(width):
                add(factor[b, a], sums[b, c, start : start + n], out)
        for c in range(width):
            fill(solved[a, c, :n], 0.0)
            for b in range(width):
                add(factor[b, c], root[a, b, :n], solved[a, c, :n])
        for b in range(a + 1):
            entry = root[a, b, :n]
            fill(entry, 1.0 if a == b else 0.0)
            add(1.0, solved[a, b, :n], entry)
            for c in range(b):
                _take_product(root[a, c, :n], root[b, c, :n], entry)
            if b < a:
                _scale(root[b, b, :n], entry)
        pivots = root[a, a, :n]
        for i in range(n):
            pivots[i] = 1 / np.sqrt(max(pivots[i], 1.0))
        for c in range(sums.shape[1]):
            for b in range(a):
                _take_product(root[a, b, :n], solved[b, c, :n], solved[a, c, :n])
            _scale(pivots, solved[a, c, :n])


@compiled
def _eliminate(taken: Array, sums: Array, factor: Array, scratch: Array) -> float:
    width, log_det = len(factor), 0.0
    for start in range(0, sums.shape[2], _RUN):
        n = min(_RUN, sums.shape[2] - start)
        _forward(sums, start, n, factor, scratch)
        for a in range(width):
            product = 1.0
            for i in range(n):  # a logarithm is slow, so it is taken of many pivots at once
                product *= scratch[1, a, a, i]
                if product < 1e-150 or i == n - 1:
                    log_det, product = log_det - 2 * np.log(product), 1.0
            solved = scratch[0, a, width:]
            for c in range(len(taken)):
                for d in range(c + 1):
                    taken[d, c] = taken[c, d] = taken[c, d] + dot(solved[c, :n], solved[d, :n])
    return log_det


@compiled
def _moments(
    squares: Array,
    weighted: Array,
    crossed: Array,
    sums: Array,
    factor: Array,
    mixing: Array,
    reml: bool,
    scratch: Array,
) -> None:
    width, size = len(factor), len(mixing) - 1
    solved, root, mixed = scratch[0], scratch[1], scratch[2]
    for start in range(0, sums.shape[2], _RUN):
        n = min(_RUN, sums.shape[2] - start)
        _forward(sums, start, n, factor, scratch)
        for a in range(width - 1, -1, -1):
            for c in range(sums.shape[1]):
                for b in range(a + 1, width):
                    _take_product(root[b, a, :n], solved[b, c, :n], solved[a, c, :n])
                _scale(root[a, a, :n], solved[a, c, :n])
            # Now solved[a] starts with a row of N. The loadings go in mixed[a], and then the mode.
            for k in range(size + 1):
                fill(mixed[a, k, :n], 0.0)
                for c in range(k + 1):
                    add(mixing[k, c], solved[a, width + c, :n], mixed[a, k, :n])
        pair = mixed[0, size + 1, :n]
        for a in range(width):
            for b in range(width):
                squares[0, a, b] += total(solved[a, b, :n])
                for k in range(size):
                    crossed[b * width + a, k] += dot(mixed[a, size, :n], mixed[b, k, :n])
                    if reml:
                        squares[0, a, b] -= dot(mixed[a, k, :n], mixed[b, k, :n])
                fill(pair, 0.0)
                _take_product(mixed[a, size, :n], mixed[b, size, :n], pair)
                squares[1, a, b] -= total(pair)
                for c in range(width):
                    for d in range(width):
                        weighted[c * width + a, d * width + b] -= dot(pair, solved[c, d, :n])
