"""The moments of features, with the same rounding however the rows are partitioned.

CCA magnifies the rounding of float32 products a thousandfold. So every fit multiplies the very same
blocks: they start at multiples of `BLOCK_ROWS` in the whole data, and have one shift. The rows of a
block that a partition's edge cuts are carried along until a merge completes it.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from kinlearn._base.arrays import beside, take
from kinlearn._base.memory import require_memory
from kinlearn.kernels.moments import BLOCK_ROWS, Moments, row_blocks
from kinlearn.kernels.projection import FeatureMap, placed
from kinlearn.kernels.rows import block_of, first_rows, reduce_parts, stack

# Below this many multiply-adds, float32 would save no time worth its rounding.
_SMALL_WORK = 2**28
_SHIFT_ROWS = 256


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
    """The joint moments of each view's features, without the rows at the positions `skip`."""
    n_rows, shifts = views[0].shape[0], None
    usual = working_dtype(n_rows, sum(features.size for features in maps))
    dtype = dtype or usual
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype == np.float32 and n_rows > BLOCK_ROWS:
            pairs = zip(maps, first_rows(views, _SHIFT_ROWS), strict=True)
            shifts = [features.values(rows, dtype).mean(axis=0) for features, rows in pairs]
        left_out = np.empty(0, np.int64) if skip is None else skip
        summation = _Summation(maps, n_rows, dtype, shifts, left_out)
        moments = reduce_parts(summation.moments, summation.merge, views).moments
    if not np.isfinite(moments.scatter.diagonal()).all():
        raise ValueError("The features overflow: scale the columns, or lower gamma.")
    return moments


class _Scrap(NamedTuple):
    """Each view's rows from `start` on, which are less than a block."""

    start: int
    views: list[Any]


class _Stretch(NamedTuple):
    """Consecutive rows: the moments of the whole blocks, if any, and what is left at the ends."""

    moments: Moments | None
    scraps: list[_Scrap]


class _Summation(NamedTuple):
    maps: Sequence[FeatureMap]
    n_rows: int
    dtype: type
    shifts: list[np.ndarray] | None
    skip: np.ndarray

    def moments(self, *views_and_start: Any) -> _Stretch:
        *views, start = views_and_start
        height = views[0].shape[0]
        first = min(-start % BLOCK_ROWS, height)
        last = height if start + height == self.n_rows else height - (height - first) % BLOCK_ROWS
        scraps = [
            _Scrap(start + low, [take(view, np.arange(low, high)) for view in views])
            for low, high in ((0, first), (last, height))
            if low < high
        ]
        skipped = self.skip - start
        if len(_within(skipped, slice(first, last))) == last - first:
            return _Stretch(None, scraps)
        with np.errstate(over="ignore", invalid="ignore"):
            np.setbufsize(256)  # or NumPy copies each row through its buffer; errstate restores it
            blocks = self._features(views, row_blocks(last, first), skipped)
            return _Stretch(Moments.of(blocks, self.dtype, True, self.shifts), scraps)

    def _features(
        self, views: list[Any], blocks: Iterator[slice], skipped: np.ndarray
    ) -> Iterator[list[Any]]:
        maps = [placed(*pair) for pair in zip(self.maps, views, strict=True)]
        for block in blocks:
            parts = [block_of(view, block) for view in views]
            if len(left_out := _within(skipped, block)):
                kept = np.delete(np.arange(parts[0].shape[0]), left_out)
                parts = [take(part, kept) for part in parts]
            if parts[0].shape[0]:
                pairs = zip(maps, parts, strict=True)
                yield [beside(each.values(part, self.dtype), views[0]) for each, part in pairs]

    def merge(self, left: _Stretch, right: _Stretch) -> _Stretch:
        stretches = [left, right]
        if right.scraps and right.scraps[0].start % BLOCK_ROWS:
            (*before, tail), (head, *after) = left.scraps, right.scraps
            views = map(stack, zip(tail.views, head.views, strict=True))
            joint = self.moments(*views, tail.start)
            stretches = [left._replace(scraps=before), joint, right._replace(scraps=after)]
        known = [stretch.moments for stretch in stretches if stretch.moments is not None]
        scraps = [scrap for stretch in stretches for scrap in stretch.scraps]
        return _Stretch(reduce(Moments.merge, known) if known else None, scraps)


def _within(positions: np.ndarray, block: slice) -> np.ndarray:
    return positions[(positions >= block.start) & (positions < block.stop)] - block.start
