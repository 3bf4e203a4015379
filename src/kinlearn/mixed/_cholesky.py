"""The Cholesky factor of Q + ΛᵀZᵀWZΛ: sparse columns first, then a dense tail where it fills in."""

import math
from functools import cached_property
from itertools import accumulate
from typing import Any, Generic, Self, TypeVar

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs

from kinlearn._base.memory import require_memory
from kinlearn.mixed._layout import EffectGraph
from kinlearn.mixed._loops import eliminate, invert, substitute, trace_fill
from kinlearn.mixed._ordering import elimination_order

# A sparse column of c entries takes as long as this many times c² of LAPACK's operations.
_SPARSE_COST = 30.0
INDEFINITE = "The groups' matrix is not positive definite."

Graph = TypeVar("Graph", bound=EffectGraph)


def least_pivot(layout: EffectGraph) -> float:
    """Unless a curvature is negative, the prior alone makes each pivot 1 or more."""
    return 1.0 if layout.is_convex else 1e-6


class Pattern(Generic[Graph]):
    """Where each cross-product goes in the factor. It is worked out once, for every factorisation."""

    is_exact = True

    def __init__(self, layout: Graph) -> None:
        self.layout = layout
        self.place, n_sparse = elimination_order(layout)
        ones, others, self.shapes = [np.arange(0)], [np.arange(0)], []
        for pair in layout.pairs + layout.links:
            left = layout.segments[pair.first].of(self.place)[pair.keys >> 32]
            right = layout.segments[pair.second].of(self.place)[pair.keys & 0xFFFFFFFF]
            ones.append(np.maximum(left[:, :, None], right[:, None]).ravel())
            others.append(np.minimum(left[:, :, None], right[:, None]).ravel())
            self.shapes.append((*left.shape, right.shape[1]))
        self._entries = np.concatenate(ones), np.concatenate(others)
        counts = np.zeros(n_sparse, np.intp)
        self._trace(counts, np.empty(0, np.int32))
        tails = layout.n_grouped - np.arange(n_sparse + 1.0)
        costs = np.append(0, np.cumsum(_SPARSE_COST * counts**2.0)) + tails**2 * (tails + 100)
        self.n_sparse = int(costs.argmin())
        self.tail, self.cost = layout.n_grouped - self.n_sparse, float(costs.min())
        self.starts = np.append(0, np.cumsum(counts[: self.n_sparse]))
        self.size = int(self.starts[-1]) + self.tail**2
        self.memory = 4.5 * self.size  # two factors and their inverses, during a line search

    def _trace(self, ends: np.ndarray, rows: np.ndarray) -> np.ndarray:
        lower, upper = self._entries
        places, work = np.empty_like(lower), np.full((3, self.layout.n_grouped), -1, np.intp)
        if len(ends):
            trace_fill(lower, upper, ends, rows, places, work, np.empty_like(lower))
        return places

    def prepare(self) -> Self:
        """Take the memory for the pattern, once it is settled that this factorisation will be used."""
        require_memory(
            self.memory,
            f"Factorising {self.layout.n_grouped:,} group effects",
            "use fewer groupings or fewer slopes",
        )
        self.rows = np.empty(self.starts[-1], np.int32)
        places = self._trace(self.starts[:-1].copy(), self.rows)
        lower, upper = (each - self.n_sparse for each in self._entries)
        places = np.where(upper < 0, places, self.starts[-1] + upper * self.tail + lower)
        edges = list(accumulate(map(math.prod, self.shapes), initial=0))
        self.places = [
            places[edges[k] : edges[k + 1]].reshape(s) for k, s in enumerate(self.shapes)
        ]
        in_tail = self.starts[-1] + np.arange(self.tail) * (self.tail + 1)
        self.diagonal, self.order = np.append(self.starts[:-1], in_tail), np.argsort(self.place)
        del self._entries
        return self

    def tail_of(self, values: np.ndarray) -> np.ndarray:
        return values[self.starts[-1] :].reshape(self.tail, self.tail).T

    def factorise(self, blocks: list[np.ndarray]) -> "Cholesky":
        return Cholesky(self, blocks)


class Cholesky:
    """The factor of the matrix with these `blocks`: one array for each layout pair, then each link."""

    def __init__(self, pattern: Pattern[Any], blocks: list[np.ndarray]) -> None:
        self._pattern, self._values = pattern, np.zeros(pattern.size)
        for places, block in zip(pattern.places, blocks, strict=True):
            self._values[places] = block
        self._sparse = self._values, pattern.starts, pattern.rows
        if pattern.n_sparse:
            eliminate(*self._sparse, pattern.tail, least := least_pivot(pattern.layout))
            if least < 1 and not (self._values[pattern.starts[:-1]] ** 2 > 2 * least).all():
                raise np.linalg.LinAlgError(INDEFINITE)
        self._tail = pattern.tail_of(self._values)
        if pattern.tail and dpotrf(self._tail, lower=True, clean=False, overwrite_a=True)[1]:
            raise np.linalg.LinAlgError(INDEFINITE)
        self.log_det = 2 * float(np.log(self._values[pattern.diagonal]).sum())

    def solve(self, sides: np.ndarray) -> np.ndarray:
        """Solve for the right-hand `sides`, which are (effects, vectors)."""
        pattern = self._pattern
        sides = sides.take(pattern.order, axis=0)
        if pattern.n_sparse:
            substitute(sides, *self._sparse, True)
        if pattern.tail and sides.size:
            sides[-pattern.tail :] = dpotrs(self._tail, sides[-pattern.tail :], lower=True)[0]
        if pattern.n_sparse:
            substitute(sides, *self._sparse, False)
        return sides.take(pattern.place, axis=0)

    @cached_property
    def _inverse(self) -> np.ndarray:
        pattern, inverse = self._pattern, np.zeros(self._pattern.size)
        if pattern.tail:
            pattern.tail_of(inverse)[:] = self._tail
            dpotri(pattern.tail_of(inverse), lower=True, overwrite_c=True)
        if pattern.n_sparse:
            invert(inverse, *self._sparse, pattern.tail)
        return inverse

    def inverse(self, pair: int) -> np.ndarray:
        """The inverse's blocks, in the places of the matrix's `blocks[pair]`."""
        return self._inverse[self._pattern.places[pair]]
