"""Arrays and data frames whose rows are spread over partitions: Dask's, or the pieces of a file."""

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial, wraps
from typing import Any, TypeVar, cast

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from kinlearn._base.partitions import Partitions

Method = TypeVar("Method", bound=Callable[..., Any])


class Spread:
    """Rows in `parts`, some of which may be empty. `like` is a part of no rows.

    `sizes`, and so `shape`, take a pass over the parts unless they were given.
    """

    def __init__(self, parts: Partitions[Any], like: Any, sizes: Any = None) -> None:
        self.parts, self.like, self._sizes = parts, like, sizes

    @cached_property
    def sizes(self) -> np.ndarray:
        known = self.parts.map(_height).collect() if self._sizes is None else self._sizes
        return np.array(known, np.int64)

    @property
    def starts(self) -> list[int]:
        """The position of each part's first row."""
        return (np.cumsum(self.sizes) - self.sizes).tolist()

    @property
    def shape(self) -> tuple[int, ...]:
        return (int(self.sizes.sum()), *self.like.shape[1:])

    @property
    def dtype(self) -> Any:
        return self.like.dtype

    def map(self, function: Callable[..., Any], like: Any, *others: "Spread") -> "Spread":
        """A row for each row. `function` never sees an empty part, whose result is `like`."""
        guarded = partial(_unless_empty, function, like)
        parts = self.parts.map(guarded, *(other.parts for other in others))
        return Spread(parts, like, vars(self).get("sizes", self._sizes))

    def __getitem__(self, positions: np.ndarray) -> Any:
        """Bring the rows at these rising positions into memory. The parts must be arrays."""
        starts = self.starts
        within = np.split(positions, np.searchsorted(positions, starts[1:]))
        places = [k for k, rows in enumerate(within) if len(rows)]
        wanted = [within[k] - starts[k] for k in places]
        blocks = self.parts.select(places).map(_rows_at, wanted).collect() or [self.like]
        if any(map(sparse.issparse, blocks)):
            return sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")
        return np.concatenate(blocks)


def _height(part: Any) -> int:
    return part.shape[0]


def _rows_at(part: Any, rows: np.ndarray) -> Any:
    return part[rows]


def _unless_empty(function: Callable[..., Any], like: Any, *parts: Any) -> Any:
    if len(heights := set(map(_height, parts))) > 1:
        raise ValueError(
            f"The inputs are partitioned differently: one partition has {min(heights):,} rows in "
            f"one and {max(heights):,} in another. Take them from one Dask collection."
        )
    return function(*parts) if heights != {0} else like


def is_spread(value: Any) -> bool:
    return isinstance(value, Spread) or hasattr(type(value), "to_delayed")


def refuse_spread(what: str, advice: str, *values: Any) -> None:
    """scikit-learn's checks would gather a Dask collection into memory without a word."""
    if any(map(is_spread, values)):
        raise ValueError(f"{what} cannot work on Dask collections: {advice}.")


def spread(X: Any, *others: Any) -> list[Any]:
    """X, and each of the `others` cut at the same rows, as `Spread`. None stays None."""
    first = _as_spread(X)
    return [first, *(None if other is None else _cut_like(first, other) for other in others)]


def _as_spread(value: Any) -> Spread:
    if isinstance(value, Spread):
        return value
    if not hasattr(value, "chunks"):  # a data frame or a series
        return Spread(Partitions(value.to_delayed(), True), value._meta)
    if not value.ndim or np.isnan(value.shape[1:]).any():
        raise ValueError(f"A Dask array needs rows and a known width, not the shape {value.shape}.")
    if value.numblocks[1:] != (1,) * (value.ndim - 1):
        value = value.rechunk(dict.fromkeys(range(1, value.ndim), -1))
    sizes = None if np.isnan(value.shape[0]) else value.chunks[0]
    like = np.empty((0, *value.shape[1:]), value.dtype)
    return Spread(Partitions(value.to_delayed().ravel().tolist(), True), like, sizes)


def _cut_like(first: Spread, value: Any) -> Spread:
    if not is_spread(value):
        value = value if hasattr(value, "shape") else np.asarray(value)
        other = Spread(Partitions.of([value], first.parts.on_dask), value[:0], value.shape[:1])
    else:
        other = _as_spread(value)
        unknown = first._sizes is None or other._sizes is None
        # Counting would cost a pass. `map` checks each pair of parts when it meets them.
        if len(other.parts) == len(first.parts) and unknown:
            return other
    if other.shape[0] != first.shape[0]:
        raise ValueError(
            f"The inputs have different numbers of rows: {first.shape[0]:,} and {other.shape[0]:,}."
        )
    if np.array_equal(other.sizes, first.sizes):
        return other
    if not is_spread(value):
        cuts = zip(first.starts, first.sizes, strict=True)
        blocks = (value[start : start + size] for start, size in cuts)
        return Spread(Partitions.of(blocks, first.parts.on_dask), other.like, first.sizes)
    array = _dask_array(Spread(other.parts.map(np.asarray), np.asarray(other.like), other.sizes))
    return _as_spread(array.rechunk({0: tuple(first.sizes.tolist())}))


def _dask_array(rows: Spread) -> Any:
    import dask.array as da

    like, sizes = rows.like, [np.nan] * len(rows.parts) if rows._sizes is None else rows._sizes
    blocks = [
        da.from_delayed(part, (size, *like.shape[1:]), meta=like)
        for part, size in zip(rows.parts.parts, sizes, strict=True)
    ]
    return da.concatenate(blocks, allow_unknown_chunksizes=True)


def map_rows(function: Callable[[Any], np.ndarray], X: Any, like: np.ndarray) -> Any:
    """`function` of each part of X, lazily: a Dask array for a Dask collection, else a `Spread`.

    `like` is its result for no rows, which gives the type and the width.
    """
    result = _as_spread(X).map(function, like)
    return result if isinstance(X, Spread) else _dask_array(result)


def lazy(like: Callable[[Any], np.ndarray]) -> Callable[[Method], Method]:
    """Make `estimator.method(X)` lazy where X is spread. `like(estimator)` is its result for no rows."""

    def decorate(method: Method) -> Method:
        @wraps(method)
        def lazily(self: Any, X: Any, *more: Any, **options: Any) -> Any:
            if not is_spread(X):
                return method(self, X, *more, **options)
            check_is_fitted(self)
            # A copy, so that refitting the estimator leaves the result as it was.
            return map_rows(
                partial(_call, copy(self), method.__name__, more, options), X, like(self)
            )

        return cast(Method, lazily)

    return decorate


def _call(estimator: Any, name: str, more: tuple[Any, ...], options: dict[str, Any], X: Any) -> Any:
    return np.asarray(getattr(estimator, name)(X, *more, **options))


def row_draws(seed: int, start: int, count: int) -> np.ndarray:
    """Uniform numbers for the rows from `start` on, the same however the rows are partitioned."""
    return np.random.Generator(np.random.PCG64(seed).advance(int(start))).random(count)
