"""Threads for compiled loops, which release the GIL."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import pairwise
from math import inf
from numbers import Integral
from threading import Event, Lock
from typing import Any, Self, TypeVar

from threadpoolctl import ThreadpoolController, threadpool_limits

from kinlearn._base import cgroups

Item = TypeVar("Item")
Result = TypeVar("Result")

# Handing work to a thread takes about as long as this many multiply-adds.
_WORK_PER_THREAD = 400_000
_cap: ContextVar[int | None] = ContextVar("cap", default=None)


@cache
def usable_cpus() -> int:
    """How many CPUs this process may use, given its affinity, any quota, and joblib's variable."""
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(max(min(own, cgroups.cpu_quota(), float(os.getenv("LOKY_MAX_CPU_COUNT", own))), 1))


@cache
def _blas() -> list[Any]:
    import scipy.linalg  # noqa: F401  (it has a BLAS of its own, which must be loaded to be found)

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_threads(library: Any, count: int) -> None:
    """Newer threadpoolctl ignores all but the first thread to call it, so make it forget that one."""
    release = getattr(library, "clear_controlling_thread", lambda force: None)
    release(force=True)
    library.set_num_threads(count)
    release(force=True)


class _BlasCaps:
    """BLAS has one thread count per process. The lowest cap holds, and the last to end restores it."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._caps: list[int] = []
        self._original: list[int] = []

    @contextmanager
    def hold(self, most: int) -> Iterator[None]:
        self._change(self._caps.append, most)
        try:
            yield
        finally:
            self._change(self._caps.remove, most)

    def _change(self, edit: Callable[[int], None], most: int) -> None:
        with self._lock:
            if not self._caps:
                self._original = [library.num_threads for library in _blas()]
            before = min(self._caps, default=inf)
            edit(most)
            after = min(self._caps, default=inf)
            for library, original in zip(_blas(), self._original, strict=True):
                if min(original, after) != min(original, before):
                    _set_threads(library, int(min(original, after)))


_blas_caps = _BlasCaps()


def blas_threads(most: int | None) -> Any:
    """Cap BLAS's threads. Idle ones spin, which slows small products and our own threads."""
    return nullcontext() if most is None else _blas_caps.hold(most)


@contextmanager
def _capped(count: int) -> Iterator[None]:
    token = _cap.set(count)
    try:
        yield
    finally:
        _cap.reset(token)


def single_threaded() -> AbstractContextManager[None]:
    """For work that already has a thread on each core: within it, kinlearn starts no threads."""
    return _capped(1)


@contextmanager
def threads(n_jobs: int | None) -> Iterator[None]:
    """Within this `with` block, use at most `n_jobs` threads, in kinlearn, BLAS and OpenMP alike.

    As everywhere in kinlearn, None and -1 mean all, -2 all but one, and so on. An estimator's own
    `n_jobs` can lower the count further, and cannot raise it.
    """
    if n_jobs is None and cgroups.cpu_quota() == inf:  # BLAS and OpenMP know nothing of quotas
        yield
        return
    count = Workers(n_jobs).count
    with _capped(count), threadpool_limits(count, "openmp"), blas_threads(count):
        yield


def _in_foreign_pool() -> bool:
    """Whether this is a task of joblib or of a Dask worker."""
    active_backend = getattr(sys.modules.get("joblib.parallel"), "get_active_backend", None)
    if active_backend and active_backend()[0].nesting_level:
        return True
    if get_worker := getattr(sys.modules.get("distributed"), "get_worker", None):
        with suppress(ValueError):
            return get_worker() is not None
    return False


def on_threads(
    function: Callable[[Item], Result], items: Sequence[Item], work: float
) -> list[Result]:
    """`function` of each item, on as many threads as `work` multiply-adds in all are worth."""
    if work < 2 * _WORK_PER_THREAD or len(items) < 2:
        return list(map(function, items))
    with Workers(None) as workers:
        return workers.map(function, items)


class Workers:
    """The threads of one fit. `n_jobs=None` and -1 mean all, -2 all but one, and so on.

    "All" is `usable_cpus`, or NUMBA_NUM_THREADS if that is less. In a task of joblib or of a Dask
    worker it is one, so a parallel search does not oversubscribe. Inside these threads, BLAS and any
    further `Workers` have one thread each.
    """

    def __init__(self, n_jobs: int | None = 1) -> None:
        n_jobs = -1 if n_jobs is None else n_jobs
        if not isinstance(n_jobs, Integral) or n_jobs == 0:
            raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}.")
        cap = _cap.get()
        if n_jobs < 0:
            import numba  # loaded late, so that predicting starts quickly

            all_cpus = min(numba.config.NUMBA_NUM_THREADS, usable_cpus())
            available = cap or (1 if _in_foreign_pool() else all_cpus)
            n_jobs = max(available + 1 + n_jobs, 1)
        self.count: int = int(min(n_jobs, cap or n_jobs))
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None

    def shares(self, work: float) -> int:
        """How many threads are worth using for `work` multiply-adds."""
        return int(max(1, min(self.count, work // _WORK_PER_THREAD)))

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if self.count == 1 or len(items) == 1:
            return [function(item) for item in items]
        if self._pool is None:
            self._pool = ThreadPoolExecutor(self.count - 1)
        waiting, over = iter(range(len(items))), Event()  # a range's iterator is atomic
        results: list[Any] = [None] * len(items)

        def work() -> None:  # a future for each item would keep waking the caller
            _cap.set(1)
            try:
                for place in waiting:
                    if not over.is_set():
                        results[place] = function(items[place])
            except BaseException:
                over.set()  # after an error or Ctrl-C, no further item starts
                raise

        with blas_threads(1):
            # Each gets a copy of the caller's context, which has NumPy's handling of errors.
            others = [self._pool.submit(copy_context().run, work) for _ in range(self.count - 1)]
            try:
                copy_context().run(work)
            finally:
                wait(others)
            for thread in others:
                thread.result()
        return results

    def map_rows(self, function: Callable[[slice], Result], n: int, width: int) -> list[Result]:
        """`function` of equal slices of `n` rows, each of which costs `width` multiply-adds."""
        shares = max(min(self.shares(n * width), n), 1)
        cuts = (n * share // shares for share in range(shares + 1))
        return self.map(function, [slice(*span) for span in pairwise(cuts)])
