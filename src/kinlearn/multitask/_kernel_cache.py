"""A cache of kernel values, and warm starts from one fit of a search to the next."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kinlearn._base.memory import available_bytes, require_memory
from kinlearn._base.threads import Workers
from kinlearn.kernels.functions import Kernel, KernelMatrix

_FEWEST_CACHED_ROWS = 8
_BLOCK = 2**18  # values computed at a time, so that they stay in the processor's cache
_BLOCK_ROWS = 32  # but fewer rows than this would slow the matrix product
# A cache of this share of the rows holds most support vectors, so that few rows are computed twice.
_USEFUL_SHARE = 0.25


def cache_allowance() -> float:
    """The most bytes that kernel values should take: half of the free memory."""
    return available_bytes() / 2


def exact_kernel_fits(n_rows: int) -> bool:
    return _USEFUL_SHARE * 8.0 * n_rows**2 <= cache_allowance()


class KernelCache:
    """Rows of K + 1, computed on demand. Beyond `capacity`, the least recently used are evicted."""

    def __init__(self, features: Any, kernel: Kernel, cache_size: float) -> None:
        n = features.shape[0]
        self.capacity = min(max(int(cache_size * 1e6 / (8 * n)), _FEWEST_CACHED_ROWS), n)
        require_memory(
            float(self.capacity) * n,
            "The kernel cache",
            "use a linear kernel, or in Python a lower cache_size",
        )
        self.values = np.empty((self.capacity, n))
        self._features = features
        self._clear(kernel)

    def use(self, kernel: Kernel) -> None:
        """Switch to `kernel`, clearing the cache if it holds another kernel's values."""
        if kernel != self._matrix.kernel:
            self._clear(kernel)

    def _clear(self, kernel: Kernel) -> None:
        self._matrix = KernelMatrix(kernel, self._features)
        self._slot_of = np.full(self.values.shape[1], -1)
        self._row_in = np.full(self.capacity, -1)
        self._used_at = np.zeros(self.capacity, np.int64)
        self._clock = 0

    def slots(self, rows: np.ndarray, workers: Workers) -> np.ndarray:
        """Where in `values` the distinct `rows` are, until the next call."""
        self._clock += 1
        held = self._slot_of[rows]
        self._used_at[held[held >= 0]] = self._clock
        if not len(missing := rows[held < 0]):
            return held
        free = np.argsort(self._used_at, kind="stable")[: len(missing)]
        evicted = self._row_in[free]
        self._slot_of[evicted[evicted >= 0]] = -1
        self._slot_of[missing], self._row_in[free] = free, missing
        self._used_at[free] = self._clock
        step = max(_BLOCK // self.values.shape[1], _BLOCK_ROWS)

        def compute(start: int) -> None:
            block = self._matrix.rows(missing[start : start + step])
            block += 1.0
            self.values[free[start : start + step]] = block

        workers.map(compute, range(0, len(missing), step))
        return self._slot_of[rows]


@dataclass
class KernelState:
    """What the fits to one array of `features` share: the cache, and each plane's latest multipliers."""

    features: Any
    cache: KernelCache | None = None
    multipliers: dict[int, np.ndarray] = field(default_factory=dict)


_states: ContextVar[list[KernelState] | None] = ContextVar("states", default=None)
_MOST_STATES = 5  # a search has at most this many folds


@contextmanager
def warm_starts() -> Iterator[None]:
    """Within this block, an exact kernel's fit builds on the previous fit to the same array.

    It starts from that fit's multipliers, and keeps its kernel values unless the kernel differs.
    The array's rows must keep their values and their tasks. Each fit still reaches its own `tol`.
    """
    token = _states.set([])
    try:
        yield
    finally:
        _states.reset(token)


def state_of(features: Any) -> KernelState:
    if (states := _states.get()) is None:
        return KernelState(features)
    if not any(state.features is features for state in states):
        states[:] = [*states, KernelState(features)][-_MOST_STATES:]
    return next(state for state in states if state.features is features)
