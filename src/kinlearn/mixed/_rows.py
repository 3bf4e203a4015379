"""Rows in the solver's basis, and the sums over them that a fit needs."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from kinlearn._base.batches import Batches, unless_none
from kinlearn.mixed._columns import SharedColumns
from kinlearn.mixed._layout import EffectLayout, Pair
from kinlearn.mixed._loops import accumulate, expand, for_loops
from kinlearn.terms.design import Design
from kinlearn.terms.terms import find_keys, pair_keys


class Products(NamedTuple):
    """Weighted cross-products of the groups' columns Z, the shared columns X and a target y.

    `blocks` has ZᵀZ for each of the layout's pairs, as (keys, width, width). `border` is Zᵀ[X y], and
    `shared` is [X y]ᵀ[X y].
    """

    blocks: list[np.ndarray]
    border: np.ndarray
    shared: np.ndarray


class SolverBatch:
    """One batch. A row whose level is unknown has no effect of that grouping."""

    def __init__(self, layout: EffectLayout, design: Design) -> None:
        self.layout, n_rows = layout, design.shape[0]
        self.target = np.asarray(design.target, np.float64)
        self.weights = for_loops(design.weights, np.float64)
        self.offset: Any = 0.0 if design.offset is None else design.offset.reshape(n_rows)
        self._read_shared(design)
        self.columns = [basis.of(design.features) for basis in layout.bases]
        self.codes = [for_loops(design.groupings[g], np.intp) for g in layout.groupings]
        self.has_level = [codes >= 0 for codes in self.codes]
        for k, has_level in enumerate(self.has_level):
            if not has_level.all():
                self.columns[k][~has_level], self.codes[k] = 0, self.codes[k] * has_level
        self.places = [self._places(pair) for pair in layout.pairs]

    @cached_property
    def _ones(self) -> np.ndarray:
        return np.ones((len(self.target), 1))

    def _read_shared(self, design: Design) -> None:
        self.shared = SharedColumns(self.layout.shared, design.features)

    def _places(self, pair: Pair) -> np.ndarray:
        """Each row's position among the pair's keys."""
        if pair.first == pair.second:
            return self.codes[pair.first]
        for side, levels in ((pair.first, pair.keys >> 32), (pair.second, pair.keys & 0xFFFFFFFF)):
            table = np.zeros(self.layout.segments[side].levels, np.intp)
            table[levels] = positions = np.arange(len(levels))
            if (table[levels] == positions).all():  # nested, so one level settles the pair
                return table[self.codes[side]]
        return find_keys(pair.keys, pair_keys(self.codes[pair.first], self.codes[pair.second]))

    def times(self, effects: np.ndarray) -> np.ndarray:
        """[Z X] @ effects, which are (size, vectors)."""
        effects = np.ascontiguousarray(effects)
        out = self.shared.times(effects[self.layout.n_grouped :])
        for segment, codes, z in zip(self.layout.segments, self.codes, self.columns, strict=False):
            expand(out, codes, z, segment.of(effects))
        return out

    def scores(self, effects: np.ndarray) -> np.ndarray:
        """Each row's score, without the offset."""
        return self.times(effects[:, None])[:, 0]

    def transposed(self, values: np.ndarray) -> np.ndarray:
        """[Z X]ᵀ @ values, which are (rows,)."""
        out = np.zeros((self.layout.size, 1))
        for segment, codes, z in zip(self.layout.segments, self.codes, self.columns, strict=False):
            accumulate(segment.of(out), codes, values, z, self._ones)
        out[self.layout.n_grouped :, 0] = self.shared.transposed(values)
        return out[:, 0]

    def working(
        self, curvature: np.ndarray, scores: np.ndarray, gradient: np.ndarray
    ) -> np.ndarray:
        """The weighted target whose least squares fit is Newton's step."""
        return curvature * scores - gradient

    def definite(self, curvature: np.ndarray) -> np.ndarray:
        """A curvature of about this size, whose steps go downhill even where the loss is not convex."""
        return np.abs(curvature)

    def products(self, weights: np.ndarray, weighted_target: np.ndarray) -> Products:
        """The weighted cross-products. The target's own square is left at zero."""
        blocks = []
        for pair, places in zip(self.layout.pairs, self.places, strict=True):
            left, right = self.columns[pair.first], self.columns[pair.second]
            blocks.append(np.zeros((len(pair.keys), left.shape[1], right.shape[1])))
            accumulate(blocks[-1], places, weights, left, right)
        shared = np.zeros((self.shared.width + 1,) * 2)
        border = np.zeros((self.layout.n_grouped, len(shared)))
        shared[:-1, :-1] = self.shared.gram(weights)
        shared[-1, :-1] = shared[:-1, -1] = self.shared.transposed(weighted_target)
        for segment, codes, z in zip(self.layout.segments, self.codes, self.columns, strict=False):
            self.shared.border(segment.of(border), codes, weights, z, weighted_target)
        return Products(blocks, border, shared)

    def leverages(self, covariances: list[np.ndarray], loadings: np.ndarray) -> np.ndarray:
        """Each score's variance, if the effects' is `covariances` by pair plus loadings @ loadingsᵀ."""
        shared = self.times(loadings) if loadings.shape[1] else np.empty((len(self.target), 0))
        total = np.einsum("ij,ij->i", shared, shared)
        for pair, places, blocks in zip(self.layout.pairs, self.places, covariances, strict=True):
            right = self.columns[pair.second]
            expand(half := np.zeros(right.shape), places, self.columns[pair.first], blocks)
            total += (1 + (pair.first != pair.second)) * np.einsum("ij,ij->i", half, right)
        return total


def _added(first: Any, second: Any) -> Any:
    if not isinstance(first, list | tuple):
        return first + second
    sums = [_added(*both) for both in zip(first, second, strict=True)]
    return Products(*sums) if isinstance(first, Products) else sums


def add_up(batches: Batches[Any], function: Callable[..., Any], *arguments: Any) -> Any:
    """The sum over the batches of function(*arguments, rows): arrays, or lists of them."""
    return batches.map(partial(unless_none, partial(function, *arguments))).reduce(_added)
