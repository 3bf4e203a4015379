"""The shared columns of some rows, held so that their products are quick to form."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from kinlearn.mixed._loops import (
    SHORT,
    accumulate,
    accumulate_columns,
    expand,
    for_loops,
    narrow_gram,
    pack,
    slot_gram,
)
from kinlearn.terms.terms import INTERCEPT, Basis

_BLOCK_VALUES, _MOST_KEPT = 2**16, 2**23
_NARROW = 32  # for this few columns, a plain loop is faster than BLAS
_SPARSE_SHARE = 0.25  # of the rows that have a value in a column


class SharedColumns:
    """A basis with diagonal mixing, applied to dense or sparse features.

    The mostly empty columns of sparse features, such as a category's, are packed into `slots`: a
    column number and a value for each row. The rest are `dense`, as (columns, rows).
    """

    def __init__(self, basis: Basis, features: Any) -> None:
        (self.n_rows, _), self.width = features.shape, len(basis.columns)
        self.slots: list[tuple[np.ndarray, np.ndarray]] = []
        self.places = np.arange(self.width)
        self._runs: list[tuple[slice, np.ndarray]] = []
        if is_sparse := sparse.issparse(features):
            features = features.tocsc()
            features.sum_duplicates()
            self._pack(basis, features)
        self.dense = np.empty((len(self.places), self.n_rows))
        columns, origin = basis.columns[self.places], basis.origin[self.places]
        if is_sparse or not features.flags.c_contiguous:
            for out, column, centre in zip(self.dense, columns, origin, strict=True):
                np.subtract(
                    1.0 if column == INTERCEPT else _column(features, column), centre, out=out
                )
        else:
            real = columns != INTERCEPT
            self.dense[~real] = 1.0
            for rows in self._blocks():
                self.dense[real, rows] = (features[rows].take(columns[real], 1) - origin[real]).T
        if (basis.mixing != 1).any():
            self.dense *= basis.mixing[self.places, None]

    def _pack(self, basis: Basis, features: Any) -> None:
        counts = np.append(np.diff(features.indptr), self.n_rows)[basis.columns]
        is_packed = (counts < _SPARSE_SHARE * self.n_rows) & (basis.origin == 0)
        spans = (
            features.indptr[basis.columns[:, None] + [0, 1]].astype(np.intp) * is_packed[:, None]
        )
        rows, data = for_loops(features.indices, np.int32), for_loops(features.data, np.float64)

        def packed(depth: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            slots = np.zeros((depth, self.n_rows), np.intp), np.zeros((depth, self.n_rows))
            used = np.zeros(self.n_rows, np.int32)
            pack(*slots, used, rows, data, spans, for_loops(basis.mixing, np.float64))
            return *slots, used

        if not 0 < (depth := packed(0)[2].max(initial=0)) <= is_packed.sum() / 3:
            return
        self.places, self._packed = np.flatnonzero(~is_packed), packed(depth)[:2]
        self.slots = [(each, values[:, None]) for each, values in zip(*self._packed, strict=True)]

    def _blocks(self) -> list[slice]:
        step = max(_BLOCK_VALUES // max(len(self.places), 1), 4096)
        return [slice(start, start + step) for start in range(0, self.n_rows, step)]

    @cached_property
    def _ones(self) -> np.ndarray:
        return np.ones((self.n_rows, 1))

    def _by_row(self) -> Iterable[tuple[slice, np.ndarray]]:
        """Runs of `dense` as (rows, columns), for sums by level. A large table's are not kept."""
        runs = ((rows, np.ascontiguousarray(self.dense[:, rows].T)) for rows in self._blocks())
        if self.dense.size > _MOST_KEPT:
            return runs
        self._runs = self._runs or list(runs)
        return self._runs

    @cached_property
    def whole(self) -> np.ndarray:
        """All the columns, as `dense` has some."""
        return np.ascontiguousarray(self.times(np.eye(self.width)).T) if self.slots else self.dense

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """X @ coefficients, which are (columns, vectors)."""
        out = self.dense.T @ coefficients[self.places]
        for places, values in self.slots:
            expand(out, places, values, np.ascontiguousarray(coefficients[:, None]))
        return out

    def transposed(self, weights: np.ndarray) -> np.ndarray:
        """Xᵀ @ weights."""
        out = np.zeros(self.width)
        out[self.places] = self.dense @ weights
        for places, values in self.slots:
            accumulate(out.reshape(-1, 1, 1), places, weights, values, self._ones)
        return out

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """XᵀWX."""
        inner, weights = np.zeros((len(self.dense),) * 2), np.ascontiguousarray(weights)
        if len(self.dense) <= _NARROW:
            narrow_gram(inner, self.dense, weights)
        elif weights.min() < 0:
            for rows in self._blocks():
                inner += (self.dense[:, rows] * weights[rows]) @ self.dense[:, rows].T
        else:
            for rows in self._blocks():
                block = self.dense[:, rows] * np.sqrt(weights[rows])
                inner += block @ block.T
        if not self.slots:
            return inner
        half, across = np.zeros((self.width,) * 2), np.zeros((self.width, len(inner)))
        for rows, values in self._by_row():
            slot_gram(half, across, *self._packed, weights, values, rows.start)
        half[:, self.places] += across
        gram = half + half.T
        gram[self.places[:, None], self.places] = inner
        return gram

    def border(
        self, out: np.ndarray, codes: np.ndarray, weights: np.ndarray, z: np.ndarray, y: np.ndarray
    ) -> None:
        """Add Zᵀ[WX y] for one grouping to `out`, which is (levels, z's columns, columns + 1)."""
        if self.width <= SHORT and not self.slots:
            accumulate_columns(out, codes, weights, z, self.dense, y)
        else:
            out[..., :-1] += self.by_level(codes, len(out), weights, z)
            accumulate(last := np.zeros((*out.shape[:2], 1)), codes, y, z, self._ones)
            out[..., -1:] += last

    def by_level(
        self, codes: np.ndarray, levels: int, weights: np.ndarray, z: np.ndarray
    ) -> np.ndarray:
        """ZᵀWX for one grouping, as (levels, z's columns, columns)."""
        sums = np.zeros((levels, z.shape[1], len(self.dense)))
        for rows, values in self._by_row():
            accumulate(sums, codes[rows], weights[rows], z[rows], values)
        if not self.slots:
            return sums
        out = np.zeros((levels, self.width, z.shape[1]))
        out[:, self.places] = sums.mT
        for places, values in self.slots:
            accumulate(
                out.reshape(-1, 1, z.shape[1]), codes * self.width + places, weights, values, z
            )
        return out.mT


def _column(features: Any, column: int) -> np.ndarray:
    if not sparse.issparse(features):
        return features[:, column]
    stored = slice(*features.indptr[column : column + 2])
    if stored.stop - stored.start == features.shape[0]:
        return features.data[stored]
    values = np.zeros(features.shape[0])
    values[features.indices[stored]] = features.data[stored]
    return values
