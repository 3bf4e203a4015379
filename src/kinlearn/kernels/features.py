"""Random feature maps: rows to features whose dot products approximate a kernel.

A map is plain data. Its `values` are computed in the precision asked for, for any block of rows,
on the device that holds the rows: `projection.placed` moves a map's own arrays there.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from kinlearn._base.arrays import (
    cast,
    central_point,
    create,
    elementwise,
    is_foreign,
    namespace,
    precision,
)
from kinlearn._base.memory import require_memory
from kinlearn._base.validation import dense, row_norms
from kinlearn.kernels.functions import Kernel
from kinlearn.kernels.rows import sample_rows

# In units of gamma‖x − centre‖². Beyond this, float32 loses the distance between near rows.
_FLOAT32_REACH = 100.0
# Within this norm no exponent needs clipping. Beyond it, values can be subnormal and very slow.
_SAFE_NORM = 10.0
_LEAST_EXPONENT: dict[Any, float] = {np.float32: -40.0, np.float64: -300.0}


@dataclass(eq=False, repr=False)
class NystroemMap:
    """Kernel values to `landmarks` (Williams and Seeger), times `whitening` if there is one.

    Whitened, the features' dot products are K_xm K_mm⁺ K_my. A method that only needs moments
    leaves the map unwhitened, and applies `inverse_root` once to the moments instead.

    >>> rows = np.random.default_rng(0).normal(size=(30, 2))
    >>> kernel = Kernel("poly", 1.0, 2, 1.0)
    >>> features = NystroemMap.sample(kernel, rows, 10, np.random.default_rng(0)).whitened()
    >>> Z = features.values(rows)
    >>> Z.shape, np.allclose(Z @ Z.T, kernel.matrix(rows, rows))
    ((30, 6), True)
    """

    kernel: tuple[str, float, int, float]  # a model file gives a `Kernel` back as a plain tuple
    landmarks: Any
    whitening: np.ndarray | None = None

    @classmethod
    def sample(cls, kernel: Kernel, rows: Any, count: int, random: Any) -> Self:
        """`count` of the dense or CSR `rows` as landmarks, or all of them if there are fewer."""
        chosen = sample_rows(rows, count, random).astype(np.float64)
        return cls(kernel, sparse.csr_array(chosen) if sparse.issparse(chosen) else chosen)

    @property
    def size(self) -> int:
        return self.landmarks.shape[0] if self.whitening is None else self.whitening.shape[1]

    def gram(self) -> np.ndarray:
        count = self.landmarks.shape[0]
        require_memory(
            4.0 * count**2, f"A kernel of {count:,} landmarks", "use fewer random features"
        )
        gram = Kernel(*self.kernel).matrix(self.landmarks, self.landmarks)
        if not np.isfinite(gram).all():
            raise ValueError("The kernel overflows: scale the features.")
        return gram

    def inverse_root(self, cutoff: float) -> np.ndarray:
        """K_mm^(−1/2) up to a rotation, without eigenvalues below `cutoff` times the largest."""
        values, vectors = np.linalg.eigh(self.gram())
        kept = np.flatnonzero(values > cutoff * values[-1])[::-1]
        if not len(kept):  # a kernel that is zero everywhere
            return np.zeros((len(values), 1))
        return vectors[:, kept] / np.sqrt(values[kept])

    def whitened(self, cutoff: float = 1e-10) -> Self:
        return replace(self, whitening=self.inverse_root(cutoff))

    def values(self, rows: Any, dtype: Any = np.float64) -> Any:
        kernel = Kernel(*self.kernel)
        if kernel.name == "rbf" and not (sparse.issparse(rows) or sparse.issparse(self.landmarks)):
            values = _dense_rbf(rows, self.landmarks, kernel.gamma, dtype)
        else:
            values = kernel.matrix(rows.astype(np.float64), self.landmarks)
        if self.whitening is not None:
            values = cast(values, np.float64) @ self.whitening
        return cast(values, dtype)


@dataclass(eq=False, repr=False)
class FourierMap:
    """√(2/m)·cos((x − centre)·W + b) for the Gaussian kernel (Rahimi and Recht)."""

    centre: np.ndarray
    frequencies: np.ndarray
    phases: np.ndarray

    @classmethod
    def draw(cls, gamma: float, centre: np.ndarray, count: int, random: Any) -> Self:
        what = f"A Fourier map from {len(centre):,} inputs to {count:,} features"
        require_memory(
            2.0 * len(centre) * count,
            what,
            "use fewer columns or random features, or in Python Fastfood",
        )
        frequencies = random.normal(0, np.sqrt(2 * gamma), (len(centre), count))
        return cls(centre, frequencies, random.uniform(0, 2 * np.pi, count))

    @property
    def size(self) -> int:
        return self.phases.shape[0]

    def values(self, rows: Any, dtype: Any = np.float64) -> Any:
        if sparse.issparse(rows):
            angles = (rows @ self.frequencies - self.centre @ self.frequencies).astype(dtype)
        else:
            angles = centred(rows, self.centre, dtype) @ cast(self.frequencies, dtype)
        return cosines(angles, self.phases)


@dataclass(eq=False, repr=False)
class LinearMap:
    """The inputs themselves, shifted and scaled: the features of the linear kernel."""

    centre: np.ndarray
    scale: np.ndarray

    @property
    def size(self) -> int:
        return self.centre.shape[0]

    def values(self, rows: Any, dtype: Any = np.float64) -> Any:
        return cast((dense(rows) - self.centre) / self.scale, dtype)


def centred(rows: Any, centre: Any, dtype: Any) -> Any:
    """rows − centre, rounded to `dtype` only afterwards, so that rows far from the origin stay
    accurate."""
    return elementwise("subtract", rows, centre, out=create("empty", rows.shape, dtype, rows))


def cosines(angles: Any, phases: Any) -> Any:
    """√(2/m)·cos(angles + phases), in place."""
    angles += cast(phases, precision(angles))
    elementwise("cos", angles, out=angles)
    angles *= (2 / phases.shape[0]) ** 0.5
    return angles


def _dense_rbf(rows: Any, landmarks: Any, gamma: float, dtype: Any) -> Any:
    """The Gaussian kernel by one matrix product, in which two extra columns carry the squared norms."""
    xp, root = namespace(rows), float(2 * gamma) ** 0.5
    centre = central_point(landmarks)
    if precision(rows) == dtype:  # any centre will do, and this one spares a conversion
        centre = cast(centre, dtype)
    sides, reaches = [], []
    for side, points in enumerate((rows, landmarks)):
        padded = create("ones", (points.shape[0], points.shape[1] + 2), dtype, rows)
        scaled = elementwise("multiply", points - centre, root, out=padded[:, :-2])
        squares = xp.vecdot(scaled, scaled) if is_foreign(rows) else row_norms(scaled, squared=True)
        padded[:, side - 2] = -0.5 * squares
        sides.append(padded)
        reaches.append(0.5 * float(xp.max(squares)) if points.shape[0] else 0.0)
    if dtype == np.float32 and reaches[1] > _FLOAT32_REACH:
        return _dense_rbf(rows, landmarks, gamma, np.float64)
    exponent = sides[0] @ sides[1].T
    if max(reaches) > _SAFE_NORM:
        elementwise("clip", exponent, _LEAST_EXPONENT[precision(exponent)], 0.0, out=exponent)
    return elementwise("exp", exponent, out=exponent)
