"""Threads for compiled loops, which release the GIL."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from typing import Self, TypeVar

import numba
from threadpoolctl import ThreadpoolController, threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")

# Handing work to a thread takes about as long as this many multiply-adds.
_WORK_PER_THREAD = 400_000
_cap: ContextVar[int | None] = ContextVar("cap", default=None)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def blas_threads(most: int | None) -> AbstractContextManager[object]:
    """Cap BLAS's threads. Idle ones spin, which slows small products and our own threads."""
    if most is None or all(library.num_threads <= most for library in _blas().lib_controllers):
        return nullcontext()
    return _blas().limit(limits=most)


@contextmanager
def _capped(count: int) -> Iterator[None]:
    token = _cap.set(count)
    try:
        yield
    finally:
        _cap.reset(token)


def single_threaded() -> AbstractContextManager[None]:
    """For work that already has a thread on each core: within it, "all" threads means one."""
    return _capped(1)


@contextmanager
def threads(n_jobs: int | None) -> Iterator[None]:
    """Within this `with` block, use at most `n_jobs` threads, in kinlearn, BLAS and OpenMP alike.

    As everywhere in kinlearn, None and -1 mean all, -2 all but one, and so on.
    """
    count = Workers(n_jobs).count
    with _capped(count), nullcontext() if n_jobs is None else threadpool_limits(count):
        yield


class Workers:
    """The threads of one fit. `n_jobs=None` and -1 mean all, -2 all but one, and so on.

    "All" is Numba's count, which follows the process's CPU affinity and NUMBA_NUM_THREADS.
    Joblib lowers it in its worker processes, so a parallel search does not oversubscribe.
    """

    def __init__(self, n_jobs: int | None = 1) -> None:
        n_jobs = -1 if n_jobs is None else n_jobs
        if not isinstance(n_jobs, Integral) or n_jobs == 0:
            raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}.")
        available = _cap.get() or numba.config.NUMBA_NUM_THREADS
        self.count: int = int(n_jobs if n_jobs > 0 else max(available + 1 + n_jobs, 1))
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None

    def shares(self, work: float) -> int:
        """Into how many parts `work` multiply-adds are worth dividing."""
        return int(max(1, min(self.count, work // _WORK_PER_THREAD)))

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if self.count == 1 or len(items) == 1:
            return [function(item) for item in items]
        if self._pool is None:
            self._pool = ThreadPoolExecutor(self.count)
        return list(self._pool.map(function, items))
