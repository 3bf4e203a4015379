"""How the noise of one series' rows is related: their covariance R, up to a common scale.

Rows are in order of their series, which are numbered without gaps, and then of their visits. Vectors
are the columns of (rows, vectors). Q is R⁻¹, L is a root of R, and Ṙ is a derivative of R.
"""

from abc import ABC, abstractmethod
from copy import copy
from typing import Self

import numpy as np

from kinlearn.mixed.priors import Autoregression

_SINGULAR = 1e-7  # the share of a row's variance that the earlier rows leave, at the least
_LARGEST = 1e12
_FURTHER = 6.0  # in the parameter of an autoregression, whose memory is then 10⁵ times as long


class NoiseStructure(ABC):
    """`variances` has R's diagonal entry for each visit, or one entry if all are the same."""

    log_det: float
    variances: np.ndarray
    variance_slopes: np.ndarray  # (variances, parameters)
    is_singular = False
    stride = np.inf  # how far a parameter may move in one step

    @abstractmethod
    def search_space(self, residuals: np.ndarray) -> np.ndarray:
        """A row (start, lowest, highest) for each parameter, from residuals under independence."""

    @abstractmethod
    def at(self, point: np.ndarray) -> Self:
        """The structure with these parameters. It raises LinAlgError if R is then no covariance."""

    @abstractmethod
    def precision_times(self, vectors: np.ndarray) -> np.ndarray:
        """Qv."""

    @abstractmethod
    def moved(self, steps: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """ṘQv along each of the `steps` in the parameters, side by side."""

    @abstractmethod
    def gradient(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The gradient of log det R + tr(leftᵀ Q right)."""

    @abstractmethod
    def whitened(self, vectors: np.ndarray) -> np.ndarray:
        """L⁻¹v."""

    @abstractmethod
    def coloured(self, vectors: np.ndarray) -> np.ndarray:
        """Lv."""


class Unstructured(NoiseStructure):
    """The parameters are the visits' variances and covariances, over the first visit's variance.

    Series that have the same visits share one factorisation, in which a missed visit is independent.
    """

    def __init__(self, series: np.ndarray, visits: np.ndarray, n_visits: int) -> None:
        self.series, self.visits, self.shape = series, visits, (series[-1] + 1, n_visits)
        keys = np.bincount(series, 2.0**visits).astype(np.int64)
        keys, self.patterns, self.counts = np.unique(keys, return_inverse=True, return_counts=True)
        is_seen = (keys[:, None] >> np.arange(n_visits) & 1).astype(bool)
        self.together = is_seen[:, :, None] & is_seen[:, None]
        self.pair_counts = np.tensordot(self.counts, self.together, 1)
        self.entries = tuple(each[1:] for each in np.tril_indices(n_visits))
        self.variance_slopes = np.einsum("kii->ik", self.matrices(np.eye(len(self.entries[0]))))

    def matrices(self, steps: np.ndarray) -> np.ndarray:
        (i, j), found = self.entries, np.zeros((len(steps), self.shape[1], self.shape[1]))
        found[:, i, j] = found[:, j, i] = steps
        return found

    def _by_visit(self, vectors: np.ndarray) -> np.ndarray:
        """(series, visits, vectors), with zeros at the missed visits."""
        grid = np.zeros((*self.shape, vectors.shape[1]))
        grid[self.series, self.visits] = vectors
        return grid

    def _times(self, matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return (matrices @ self._by_visit(vectors))[self.series, self.visits]

    def search_space(self, residuals: np.ndarray) -> np.ndarray:
        grid = self._by_visit(residuals[:, None])[..., 0]
        moments = grid.T @ grid / np.maximum(self.pair_counts, 1)
        spreads = np.sqrt(moments.diagonal() + 1e-10 * moments.trace() + 1e-300)
        # Pairs that were seen in different series need not make a valid covariance.
        sizes, axes = np.linalg.eigh(moments / spreads / spreads[:, None])
        start = (axes * np.maximum(sizes, 0.02 + abs(min(sizes[0], 0)))) @ axes.T
        start *= spreads * spreads[:, None]
        bounds = np.full(len(self.entries[0]), np.inf)
        return np.column_stack([start[self.entries] / start[0, 0], -bounds, bounds])

    def at(self, point: np.ndarray) -> Self:
        found, matrix = copy(self), self.matrices(point[None])[0]
        matrix[0, 0], found.variances = 1.0, matrix.diagonal()
        left = np.linalg.cholesky(matrix).diagonal() ** 2 / found.variances
        found.is_singular = (
            min(left.min(), found.variances.min() / found.variances.max()) < _SINGULAR
        )
        found._roots = np.linalg.cholesky(np.where(self.together, matrix, np.eye(len(matrix))))
        found._inverses = inverses = np.linalg.inv(found._roots) * self.together
        found.log_det = 2 * float(
            self.counts @ np.log(np.einsum("pii->pi", found._roots)).sum(axis=1)
        )
        precisions = inverses.mT @ inverses
        found._precisions, found._total = (
            precisions[self.patterns],
            np.tensordot(self.counts, precisions, 1),
        )
        return found

    _roots: np.ndarray  # for each pattern of visits, as are the `_inverses`
    _inverses: np.ndarray
    _precisions: np.ndarray  # for each series
    _total: np.ndarray

    def precision_times(self, vectors: np.ndarray) -> np.ndarray:
        return self._times(self._precisions, vectors)

    def moved(self, steps: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        moved = np.tensordot(
            self._precisions @ self._by_visit(vectors), self.matrices(steps), (1, 2)
        )
        return moved[self.series, :, :, self.visits].mT.reshape(len(vectors), -1)

    def gradient(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        left, right = (self._precisions @ self._by_visit(each) for each in (left, right))
        matrix, (i, j) = self._total - np.tensordot(left, right, ((0, 2), (0, 2))), self.entries
        return (matrix + matrix.T)[i, j] / (1 + (i == j))

    def whitened(self, vectors: np.ndarray) -> np.ndarray:
        return self._times(self._inverses[self.patterns], vectors)

    def coloured(self, vectors: np.ndarray) -> np.ndarray:
        return self._times(self._roots[self.patterns], vectors)


class CompoundSymmetry(NoiseStructure):
    """R is the identity plus the parameter in every entry. Unlike a variance, that may be negative."""

    variance_slopes = np.ones((1, 1))
    _growth: np.ndarray  # for each series, R's eigenvalue along its mean

    def __init__(self, series: np.ndarray) -> None:
        self.series, self.sizes = series, np.bincount(series)[:, None]
        self.starts = np.cumsum(self.sizes) - self.sizes[:, 0]

    def _sums(self, vectors: np.ndarray) -> np.ndarray:
        return np.add.reduceat(vectors, self.starts)

    def _with_means_times(self, factors: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return vectors + (self._sums(vectors) * ((factors - 1) / self.sizes))[self.series]

    def search_space(self, residuals: np.ndarray) -> np.ndarray:
        total, pairs = residuals @ residuals + 1e-300, (self.sizes * (self.sizes - 1)).sum()
        share = ((self._sums(residuals) ** 2).sum() / total - 1) * len(residuals) / max(pairs, 1)
        start, lowest = np.clip(share, 0, 0.99), (_SINGULAR / 2 - 1) / self.sizes.max()
        return np.array([[start / (1 - start), lowest, _LARGEST]])

    def at(self, point: np.ndarray) -> Self:
        found = copy(self)
        found._growth, found.variances = 1 + self.sizes * point[0], 1 + point
        if found._growth.min() <= 0:
            raise np.linalg.LinAlgError("The correlation is too far below zero for so many rows.")
        found.log_det = np.log(found._growth).sum()
        found.is_singular = min(found._growth.min(), 1 / found.variances[0]) < _SINGULAR
        return found

    def precision_times(self, vectors: np.ndarray) -> np.ndarray:
        return self._with_means_times(1 / self._growth, vectors)

    def moved(self, steps: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return np.kron(steps.T, self._sums(vectors) / self._growth)[self.series]

    def gradient(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        products = (self._sums(left) * self._sums(right)).sum(axis=1, keepdims=True)
        return ((self.sizes - products / self._growth) / self._growth).sum(axis=0)

    def whitened(self, vectors: np.ndarray) -> np.ndarray:
        return self._with_means_times(self._growth**-0.5, vectors)

    def coloured(self, vectors: np.ndarray) -> np.ndarray:
        return self._with_means_times(self._growth**0.5, vectors)


class Autoregressive(NoiseStructure):
    """The rows are the states of a `chain`, so Q is tridiagonal."""

    variances, variance_slopes, stride = np.ones(1), np.zeros((1, 1)), 1.0

    def __init__(self, chain: Autoregression) -> None:
        self.chain = chain

    def search_space(self, residuals: np.ndarray) -> np.ndarray:
        """A state's memory is limited, but noise's must not be: it may stand in for an intercept."""
        return self.chain.search_space + np.array([0, -_FURTHER * self.chain.is_whole, _FURTHER])

    def at(self, point: np.ndarray) -> Self:
        found = copy(self)
        found.chain = self.chain.at(point)
        found.log_det = -found.chain.log_det
        found.is_singular = found.chain.innovations[self.chain.linked].max(initial=0) < _SINGULAR
        return found

    def precision_times(self, vectors: np.ndarray) -> np.ndarray:
        return self.chain.times(vectors)

    def moved(self, steps: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return np.kron(-steps.T, self.chain.solve(self.chain.slopes[0].precision.times(vectors)))

    def gradient(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        (slope,) = self.chain.slopes
        return np.array([(left * slope.precision.times(right)).sum() - slope.log_det])

    def whitened(self, vectors: np.ndarray) -> np.ndarray:
        chain, steps = self.chain, vectors.copy()
        steps[chain.linked] -= chain.carried[:, None] * vectors[chain.linked - 1]
        return steps / np.sqrt(chain.innovations)[:, None]

    def coloured(self, vectors: np.ndarray) -> np.ndarray:
        return self.chain.accumulated(vectors * np.sqrt(self.chain.innovations)[:, None])
