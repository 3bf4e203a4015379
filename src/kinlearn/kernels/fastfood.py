"""Fastfood: Fourier features in O(m log d) a row, by the fast Walsh-Hadamard transform."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kinlearn._base.arrays import cast, create, is_foreign, namespace
from kinlearn._base.compile import compiled, helper
from kinlearn._base.validation import dense
from kinlearn.kernels.features import centred, cosines

# Rows are transformed this many at a time, side by side, so every step is a vector operation.
_LANES = 16
_BLOCK_CELLS = 2**20


@dataclass(eq=False, repr=False)
class FastfoodMap:
    """Fourier features whose frequencies are blocks S H G Π H B (Le, Sarlós and Smola).

    B is `signs`, Π `order`, G `gaussians` and S `scales`, each of shape (blocks, d), with d the
    inputs padded to a power of two. H is the Walsh-Hadamard matrix, which is never formed.
    """

    centre: np.ndarray
    signs: np.ndarray
    order: np.ndarray
    gaussians: np.ndarray
    scales: np.ndarray
    phases: np.ndarray

    @classmethod
    def draw(cls, gamma: float, centre: np.ndarray, count: int, random: Any) -> Self:
        padded = 1 << (len(centre) - 1).bit_length()
        shape = (-(-count // padded), padded)
        signs = random.choice([-1.0, 1.0], shape)
        order = random.random(shape).argsort(axis=1)
        gaussians = random.normal(size=shape)
        scales = np.sqrt(2 * gamma / padded * random.chisquare(padded, shape))
        scales /= np.linalg.norm(gaussians, axis=1, keepdims=True)
        return cls(centre, signs, order, gaussians, scales, random.uniform(0, 2 * np.pi, count))

    @property
    def size(self) -> int:
        return self.phases.shape[0]

    def values(self, rows: Any, dtype: Any = np.float64) -> Any:
        return cosines(self.angles(rows, dtype), self.phases)

    def angles(self, rows: Any, dtype: Any = np.float64) -> Any:
        """(rows − centre) times the frequencies."""
        xp, (blocks, padded) = namespace(rows), self.signs.shape
        # The loop checks no index, and these arrays may have come from a file.
        if not (
            self.signs.shape == self.order.shape == self.gaussians.shape == self.scales.shape
            and padded.bit_count() == 1
            and rows.shape[1] <= padded
            and self.size <= blocks * padded
            and 0 <= int(xp.min(self.order)) <= int(xp.max(self.order)) < padded
        ):
            raise ValueError("The Fastfood map's arrays do not fit together: it is damaged.")
        if is_foreign(rows):
            return self._angles_on_device(rows, dtype)
        signs, gaussians, scales = (
            np.array(diagonal, dtype, order="C")
            for diagonal in (self.signs, self.gaussians, self.scales)
        )
        order = np.array(self.order, np.uint32, order="C")
        angles = np.empty((rows.shape[0], self.size), dtype)
        first, second = np.empty((2, padded * _LANES), dtype)
        step = _LANES * max(1, _BLOCK_CELLS // (padded * _LANES))
        for start in range(0, len(angles), step):
            block = centred(dense(rows[start : start + step]), self.centre, dtype)
            out = angles[start : start + step]
            _project(block, signs, order, gaussians, scales, first, second, out)
        return angles

    def _angles_on_device(self, rows: Any, dtype: Any) -> Any:
        """The steps of `_project`, each on whole arrays."""
        xp, (count, width), (blocks, padded) = namespace(rows), rows.shape, self.signs.shape
        inputs = create("zeros", (count, 1, padded), dtype, rows)
        inputs[:, 0, :width] = centred(rows, self.centre, dtype)
        mixed = _butterflies(inputs * cast(self.signs, dtype))
        shuffled = xp.take_along_axis(mixed, xp.broadcast_to(self.order, mixed.shape), axis=2)
        angles = _butterflies(shuffled * cast(self.gaussians, dtype)) * cast(self.scales, dtype)
        return xp.reshape(angles, (count, blocks * padded))[:, : self.size]


def _butterflies(values: Any) -> Any:
    """The Walsh-Hadamard transform along the last axis."""
    xp, shape = namespace(values), values.shape
    for level in range(shape[-1].bit_length() - 1):
        pairs = xp.reshape(values, (-1, 2, 1 << level))
        low, high = pairs[:, 0, :], pairs[:, 1, :]
        values = xp.stack([low + high, low - high], axis=1)
    return xp.reshape(values, shape)


@helper
def _hadamard(tile: np.ndarray) -> None:
    half = _LANES
    while half < len(tile):
        for start in range(0, len(tile), 2 * half):
            low, high = tile[start : start + half], tile[start + half : start + 2 * half]
            for i in range(half):
                a, b = low[i], high[i]
                low[i], high[i] = a + b, a - b
        half *= 2


@compiled
def _project(
    rows: np.ndarray,
    signs: np.ndarray,
    order: np.ndarray,
    gaussians: np.ndarray,
    scales: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    out: np.ndarray,
) -> None:
    blocks, padded = signs.shape
    for top in range(0, len(rows), _LANES):
        lanes = min(_LANES, len(rows) - top)
        for block in range(blocks):
            for i in range(len(first)):
                first[i] = 0
            for j in range(rows.shape[1]):
                for lane in range(lanes):
                    first[j * _LANES + lane] = rows[top + lane, j] * signs[block, j]
            _hadamard(first)
            for j in range(padded):
                source, target = first[order[block, j] * _LANES :], second[j * _LANES :]
                factor = gaussians[block, j]
                for lane in range(_LANES):
                    target[lane] = source[lane] * factor
            _hadamard(second)
            for j in range(min(padded, out.shape[1] - block * padded)):
                for lane in range(lanes):
                    out[top + lane, block * padded + j] = (
                        second[j * _LANES + lane] * scales[block, j]
                    )
