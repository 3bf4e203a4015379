"""The mean and scatter of features, added up over blocks of rows."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

BLOCK_ROWS = 4096


def row_blocks(n_rows: int) -> Iterator[slice]:
    return (slice(start, start + BLOCK_ROWS) for start in range(0, n_rows, BLOCK_ROWS))


def _shifted(part: np.ndarray, shift: np.ndarray, dtype: type, overwrite: bool) -> np.ndarray:
    out = part if overwrite and part.dtype == dtype else np.empty(part.shape, dtype)
    return np.subtract(part, shift, out=out, casting="same_kind")


class Moments(NamedTuple):
    """Of `n_rows` rows z: their `mean`, and the `scatter` Σ(z − mean)(z − mean)ᵀ, in float64.

    `epsilon` is the machine precision of the products. Moments of separate rows can be merged in
    any order, so they can come from different batches, files or machines.

    >>> rows = np.random.default_rng(0).normal(size=(10, 2))
    >>> merged = Moments.of([[rows[:3]]]).merge(Moments.of([[rows[3:]]]))
    >>> np.allclose(merged.scatter / 9, np.cov(rows.T))
    True
    """

    n_rows: int
    mean: np.ndarray
    scatter: np.ndarray
    epsilon: float

    @classmethod
    def of(
        cls,
        blocks: Iterable[Sequence[np.ndarray]],
        dtype: type = np.float64,
        overwrite: bool = False,
    ) -> "Moments":
        """Each block is a list of arrays that lie side by side. Products are taken in `dtype`.

        Subtracting the first block's mean keeps the products small, so that float32 is enough. With
        `overwrite`, arrays of that dtype are shifted in place, which saves a copy.
        """
        n_rows = 0
        for parts in blocks:
            if not n_rows:
                shifts = [part.mean(axis=0) for part in parts]
                edges = np.cumsum([0, *map(len, shifts)])
                spans = [slice(*pair) for pair in pairwise(edges)]
                total, products = np.zeros(edges[-1]), np.zeros((edges[-1], edges[-1]))
            parts = [_shifted(*pair, dtype, overwrite) for pair in zip(parts, shifts, strict=True)]
            n_rows += len(parts[0])
            for a, span in enumerate(spans):
                total[span] += np.ones(len(parts[a]), dtype) @ parts[a]
                for b in range(a + 1):
                    products[span, spans[b]] += parts[a].T @ parts[b]
            del parts  # the next block then gets their memory, which is still in the cache
        if not n_rows:
            raise ValueError("Moments need at least one row.")
        for span in spans:
            products[: span.start, span] = products[span, : span.start].T
        products -= np.outer(total, total / n_rows)
        mean = np.concatenate(shifts) + total / n_rows
        return cls(n_rows, mean, products, float(np.finfo(dtype).eps))

    def merge(self, other: "Moments") -> "Moments":
        n_rows, step = self.n_rows + other.n_rows, other.mean - self.mean
        scatter = np.outer(step, step * (self.n_rows * other.n_rows / n_rows))
        scatter += self.scatter
        scatter += other.scatter
        mean = self.mean + step * (other.n_rows / n_rows)
        return Moments(n_rows, mean, scatter, max(self.epsilon, other.epsilon))
