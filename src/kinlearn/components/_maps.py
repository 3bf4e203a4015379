"""Drawing a feature map from an estimator's settings, and taking the moments of its features."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state

from kinlearn._base.memory import require_memory
from kinlearn._base.validation import check_choice, check_count, check_number, dense
from kinlearn.kernels.fastfood import FastfoodMap
from kinlearn.kernels.features import FourierMap, LinearMap, NystroemMap, sample_rows
from kinlearn.kernels.functions import Kernel
from kinlearn.kernels.moments import BLOCK_ROWS, Moments, row_blocks
from kinlearn.kernels.projection import FeatureMap
from kinlearn.kernels.width import median_gamma

FEATURES = ("nystroem", "fourier", "fastfood")
# Below this many multiply-adds, float32 would save no time worth its rounding.
_SMALL_WORK = 2**28
_KMEANS_ROWS_PER_LANDMARK, _KMEANS_ROUNDS = 10, 5


def generator(random_state: Any) -> np.random.Generator:
    """A Generator samples rows without listing them all, as a RandomState would."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))


class MapSettings(NamedTuple):
    features: str
    n_features: int
    gamma: Any
    landmarks: Any

    def draw(self, rows: Any, random: np.random.Generator) -> tuple[FeatureMap, float]:
        """A map suited to `rows`, and its gamma."""
        count = check_count("n_features", self.n_features)
        if self.features == "linear":
            return _rescaling(rows), 0.0
        if isinstance(self.gamma, str):
            check_choice("gamma, unless it is a number,", self.gamma, ["median"])
            gamma = median_gamma(rows, random)
        else:
            gamma = check_number("gamma", self.gamma, 0, above=True)
        if self.features == "nystroem":
            return self._nystroem(Kernel("rbf", gamma, 1, 0.0), rows, count, random), gamma
        require_memory(3.0 * BLOCK_ROWS * count, f"A map of {count:,} features", "lower n_features")
        centre = np.ravel(sample_rows(rows, 256, random).astype(np.float64).mean(axis=0))
        kind = FourierMap if self.features == "fourier" else FastfoodMap
        return kind.draw(gamma, centre, count, random), gamma

    def _nystroem(self, kernel: Kernel, rows: Any, count: int, random: Any) -> NystroemMap:
        if not isinstance(self.landmarks, str):
            given = check_array(
                self.landmarks, "csr", dtype=np.float64, copy=True, input_name="landmarks"
            )
            if given.shape[1] != rows.shape[1]:
                raise ValueError(
                    f"The landmarks have {given.shape[1]} columns, and the data {rows.shape[1]}."
                )
            return NystroemMap(kernel, sparse.csr_array(given) if sparse.issparse(given) else given)
        check_choice("landmarks, unless it is an array,", self.landmarks, ["random", "kmeans"])
        if self.landmarks == "random" or rows.shape[0] <= count:
            sampled = NystroemMap.sample(kernel, rows, count, random).landmarks
            return NystroemMap(kernel, _distinct(sampled))
        require_memory(4.0 * count * rows.shape[1], "k-means", 'use landmarks="random"')
        sample = sample_rows(rows, _KMEANS_ROWS_PER_LANDMARK * count, random).astype(np.float64)
        if sparse.issparse(sample):  # k-means takes 32-bit indices only
            indices = (sample.indices.astype(np.int32), sample.indptr.astype(np.int32))
            sample = sparse.csr_array((sample.data, *indices), shape=sample.shape)
        start = dense(sample_rows(sample, count, random))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # repeated landmarks do no harm
            kmeans = KMeans(count, init=start, n_init=1, max_iter=_KMEANS_ROUNDS).fit(sample)
        return NystroemMap(kernel, kmeans.cluster_centers_)


def _distinct(rows: Any) -> Any:
    """Repeated landmarks add nothing, and their rounding errors add up into false components."""
    mixture = np.random.default_rng(0).random(rows.shape[1])
    keys = rows @ mixture if sparse.issparse(rows) else ((rows - rows[0]) * mixture).sum(axis=1)
    return rows[np.sort(np.unique(keys, return_index=True)[1])]


def _rescaling(rows: Any) -> LinearMap:
    """Columns get a range of 1. At a variance of 1, a penalty could not tame a rarely used one."""
    width = rows.shape[1]
    require_memory(3.0 * width**2, f"A linear view of {width:,} columns", "use random features")
    low, high = (np.ravel(dense(end)).astype(np.float64) for end in (rows.min(0), rows.max(0)))
    return LinearMap(low, np.where(high > low, high - low, 1.0))


def identity(width: int) -> LinearMap:
    return LinearMap(np.zeros(width), np.ones(width))


def working_dtype(n_rows: int, size: int) -> type:
    """The precision for moments of `size` features, once it is sure that they fit in memory."""
    floats = 5.0 * size**2 + 2.0 * min(n_rows, BLOCK_ROWS) * size
    require_memory(floats, f"The covariance of {size:,} features", "lower n_features")
    return np.float32 if n_rows * size**2 > _SMALL_WORK else np.float64


def moments_of(
    maps: Sequence[FeatureMap],
    views: Sequence[Any],
    dtype: type | None = None,
    skip: np.ndarray | None = None,
) -> Moments:
    """The joint moments of each view's features, without the rows at the sorted positions `skip`."""
    n_rows = views[0].shape[0]
    usual = working_dtype(n_rows, sum(features.size for features in maps))
    dtype = dtype or usual

    def blocks() -> Iterator[list[np.ndarray]]:
        for block in row_blocks(n_rows):
            parts = [view[block] for view in views]
            if skip is not None:
                kept = np.ones(parts[0].shape[0], bool)
                kept[skip[(skip >= block.start) & (skip < block.stop)] - block.start] = False
                parts = [part[kept] for part in parts]
            if parts[0].shape[0]:
                yield [m.values(part, dtype) for m, part in zip(maps, parts, strict=True)]

    with np.errstate(over="ignore", invalid="ignore"):
        np.setbufsize(256)  # or NumPy copies each row through its buffer; errstate restores it
        moments = Moments.of(blocks(), dtype, overwrite=True)
    if not np.isfinite(moments.scatter.diagonal()).all():
        raise ValueError("The features overflow: scale the columns, or lower gamma.")
    return moments
