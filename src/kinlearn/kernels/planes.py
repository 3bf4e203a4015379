"""A plane for each task in a kernel's feature space: the fitted form of the kernel SVMs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kinlearn._base.memory import require_memory
from kinlearn._base.threads import on_threads
from kinlearn.kernels.features import NystroemMap
from kinlearn.kernels.functions import Kernel
from kinlearn.terms.coefficients import Coefficients
from kinlearn.terms.planes import Planes, nearer_plane

_BLOCK = 2**20  # kernel values held at a time

# The kernel, its vectors, the coefficients of the similarities to those, and whether planes are paired.
Expansion = tuple[Kernel, Any, Coefficients, bool]


def _blocks(n_rows: int, basis: Any) -> list[slice]:
    step = max(_BLOCK // max(basis.shape[0], 1), 1)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


@dataclass(frozen=True)
class MappedPlanes:
    """Planes on the features of a map."""

    feature_map: NystroemMap
    planes: Planes

    def scores(self, features: Any, tasks: np.ndarray) -> np.ndarray:
        blocks = _blocks(len(tasks), self.feature_map.landmarks)
        mapped = ((self.feature_map.values(features[b]), tasks[b]) for b in blocks)
        return np.concatenate([self.planes.scores(*each) for each in mapped])

    def expansion(self, n_tasks: int) -> Expansion:
        values, whitening = self.planes.values, self.feature_map.whitening
        if whitening is not None:
            values = np.dstack([values[..., :-1] @ whitening.T, values[..., -1]])
        own = self.feature_map
        return Kernel(*own.kernel), own.landmarks, Planes(values).coefficients, self.planes.paired


@dataclass(frozen=True)
class DualPlanes:
    """Planes as sums over support vectors. `multipliers` is (support vectors, planes).

    A support vector counts for `sharing` in every task, and for the rest in its own.
    """

    kernel: tuple[str, float, int, float]  # a model file gives a `Kernel` back as a plain tuple
    vectors: Any
    tasks: np.ndarray
    multipliers: np.ndarray
    sharing: np.ndarray
    paired: bool

    def scores(self, features: Any, tasks: np.ndarray) -> np.ndarray:
        blocks = _blocks(len(tasks), self.vectors)
        work = len(tasks) * self.vectors.size
        values = np.concatenate(
            on_threads(lambda b: self._values(features[b], tasks[b]), blocks, work)
        )
        return nearer_plane(values) if self.paired else values

    def expansion(self, n_tasks: int) -> Expansion:
        def with_constant(values: np.ndarray) -> np.ndarray:
            return np.concatenate([values, values.sum(axis=-1, keepdims=True)], axis=-1)

        what = f"A table of {n_tasks:,} tasks and {len(self.tasks):,} support vectors"
        require_memory(3.0 * n_tasks * self.multipliers.size, what, "use kinlearn predict")
        is_own = (self.tasks == np.arange(n_tasks)[:, None])[:, None]
        own = with_constant(((1 - self.sharing) * self.multipliers).T * is_own)
        shared = with_constant((self.sharing * self.multipliers).T)
        return Kernel(*self.kernel), self.vectors, Coefficients.of(shared, [own]), self.paired

    def _values(self, features: Any, tasks: np.ndarray) -> np.ndarray:
        similarity = Kernel(*self.kernel).matrix(features, self.vectors)
        similarity += 1.0
        values = self.sharing * (similarity @ self.multipliers)
        if (self.sharing == 1).all():
            return values
        similarity *= tasks[:, None] == self.tasks
        return values + (1 - self.sharing) * (similarity @ self.multipliers)


Scorer = Planes | MappedPlanes | DualPlanes
