"""Samples of rows and sums over them, whether they are in memory, on a device or in partitions."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from kinlearn._base.arrays import cast, is_foreign, namespace, precision, take, to_numpy
from kinlearn._base.partitioned import PartitionedArray


class Sampled(PartitionedArray):
    """Partitioned rows that keep those fetched so far, so that one pass can serve many samples."""

    def __init__(self, source: PartitionedArray) -> None:
        super().__init__(source.batches, source.like, source.sizes)
        self.fetched, self.rows = np.empty(0, np.int64), to_numpy(source.like)

    def __getitem__(self, positions: np.ndarray) -> Any:
        prefetch([self], [positions])
        return self.rows[np.searchsorted(self.fetched, positions)]


def prefetch(views: Sequence[Any], samples: Sequence[np.ndarray]) -> None:
    """Fetch these positions of all the `Sampled` views in one pass, unless they are at hand."""
    if not isinstance(views[0], Sampled):
        return
    wanted = np.unique(np.concatenate([*samples, *(view.fetched for view in views)]))
    if any(len(view.fetched) < len(wanted) for view in views):
        for view, rows in zip(views, gather(views, wanted), strict=True):
            view.fetched, view.rows = wanted, rows


def gather(
    views: Sequence[PartitionedArray],
    positions: np.ndarray,
    function: Callable[[Any], Any] = to_numpy,
) -> list[Any]:
    """`function` of each view's rows at the rising `positions`. Only its results travel."""
    first, *others = views
    starts = first.starts
    within = np.split(positions, np.searchsorted(positions, starts[1:]))
    wanted = [rows - start for rows, start in zip(within, starts, strict=True)]
    picked = first.batches.map(partial(_pick, function), *(view.batches for view in others), wanted)
    blocks = picked.select(k for k, rows in enumerate(wanted) if len(rows)).collect()
    return [stack(view) for view in zip(*blocks, strict=True)]


def _pick(function: Callable[[Any], Any], *parts_and_positions: Any) -> list[Any]:
    *parts, positions = parts_and_positions
    return [function(take(part, positions)) for part in parts]


def stack(blocks: Sequence[Any]) -> Any:
    if any(map(sparse.issparse, blocks)):
        return sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")
    return namespace(blocks[0]).concat(blocks)


def rows_at(rows: Any, positions: np.ndarray) -> Any:
    """A copy, in this process's memory, of the rows at the rising `positions`."""
    if isinstance(rows, PartitionedArray) and not isinstance(rows, Sampled):
        rows = Sampled(rows)
    return to_numpy(take(rows, positions))


def first_rows(views: Sequence[Any], count: int) -> list[Any]:
    """Of partitioned views, only the parts that hold them are read."""
    if isinstance(views[0], PartitionedArray):
        return gather(views, np.arange(count))
    return [rows_at(view, np.arange(count)) for view in views]


def sample_positions(total: int, count: int, random: Any) -> np.ndarray:
    return np.sort(random.choice(total, min(count, total), replace=False))


def sample_rows(rows: Any, count: int, random: Any) -> Any:
    """A copy of up to `count` rows, in their order. They are the same however the rows are kept."""
    return rows_at(rows, sample_positions(rows.shape[0], count, random))


def foresee(total: int, counts: Iterable[int], random: Any) -> list[np.ndarray]:
    """The positions of the next samples of these sizes. `random` stays as it is."""
    random = deepcopy(random)
    return [sample_positions(total, count, random) for count in counts]


def block_of(rows: Any, block: slice) -> Any:
    """Other libraries do not mix integers with floats as NumPy does, so theirs become floats."""
    return cast(rows[block, ...], precision(rows)) if is_foreign(rows) else rows[block]


def map_batches(function: Callable[[Any], Any], rows: Any) -> Any:
    """`function(rows)`, lazily if they are partitioned. It must then take a part of no rows too."""
    if not isinstance(rows, PartitionedArray):
        return function(rows)
    return Sampled(rows.map(function, function(rows.like)))


def reduce_parts(
    function: Callable[..., Any], merge: Callable[[Any, Any], Any], views: Sequence[Any]
) -> Any:
    """Merge function(*each view's part, its first row's position) over the parts that have rows."""
    first, *others = views
    if not isinstance(first, PartitionedArray):
        return function(*views, 0)
    results = first.batches.map(function, *(view.batches for view in others), first.starts)
    return results.select(np.flatnonzero(first.sizes)).reduce(merge)


def specimen(rows: Any) -> Any:
    """An array of the rows' library, device and type."""
    return rows.like if isinstance(rows, PartitionedArray) else rows
