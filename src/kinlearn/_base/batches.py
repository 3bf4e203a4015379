"""Data in batches that need not fit in memory together, and the work to be done on each.

The same code runs here, one batch at a time, or on Dask, which is imported only then. Functions
given to `map` and `reduce` must leave their arguments unchanged, since Dask runs them again when a
worker is lost. A warning would stay on the worker, so they return it for the caller to give.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from math import inf
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import uuid4

from kinlearn._base.threads import blas_threads, on_threads, single_threaded

Batch = TypeVar("Batch")
Result = TypeVar("Result")

_FAN_IN = 4
_LAST_LEVEL = 2  # this many results are fetched and merged here, saving a trip between workers
_watcher: ContextVar[Callable[[float], None]] = ContextVar("watcher", default=lambda share: None)


@contextmanager
def watching(listener: Callable[[float], None]) -> Iterator[None]:
    """Within this, each pass over batches tells `listener` the share that is done."""
    token = _watcher.set(listener)
    try:
        yield
    finally:
        _watcher.reset(token)


def report_share(share: float) -> None:
    """Tell whoever is `watching` how far a pass has come."""
    _watcher.get()(share)


class _Call(NamedTuple):
    function: Callable[..., Any]
    inputs: tuple["_Call", ...] = ()

    def result(self, known: dict[int, Any]) -> Any:
        """`known` holds results so far, so that an input of two calls is computed once."""
        if id(self) not in known:
            known[id(self)] = self.function(*(call.result(known) for call in self.inputs))
        return known[id(self)]


class Batches(Generic[Batch]):
    """A lazy list. It holds Dask's delayed objects or futures if `on_dask`, else calls to make here.

    >>> Batches.of([[1, 2], [], [3]]).map(sum).reduce(lambda a, b: a + b)
    6
    """

    def __init__(self, calls: Sequence[Any], on_dask: bool, is_held: bool = False) -> None:
        self.calls, self.on_dask, self.is_held = list(calls), on_dask, is_held

    @classmethod
    def of(cls, values: Iterable[Batch], on_dask: bool = False) -> "Batches[Batch]":
        """Small values, such as where each batch is to be read from."""
        return cls([_defer(partial(_same, value), (), on_dask) for value in values], on_dask)

    @classmethod
    def held(cls, values: Iterable[Batch]) -> "Batches[Batch]":
        """Parts of what is in memory anyway. They are worked on by threads, and merged in order."""
        calls = cls.of(values).calls
        return cls(calls, False, len(calls) > 1)

    def __len__(self) -> int:
        return len(self.calls)

    def map(self, function: Callable[..., Result], *others: Any) -> "Batches[Result]":
        """Lazily, function(batch, *others' batches).

        Each other is `Batches` or a list of small values.
        """
        sources = [
            (other if isinstance(other, Batches) else Batches.of(other, self.on_dask)).calls
            for other in others
        ]
        aligned = zip(self.calls, *sources, strict=True)
        calls = [_defer(function, each, self.on_dask) for each in aligned]
        return Batches(calls, self.on_dask, self.is_held)

    def select(self, places: Iterable[int]) -> "Batches[Batch]":
        return Batches([self.calls[place] for place in places], self.on_dask)

    def persist(self) -> "Batches[Batch]":
        """On Dask, compute the batches once and keep them. Otherwise each pass computes them anew."""
        if not self.on_dask:
            return self
        import dask

        with blas_threads(1):
            return Batches(dask.persist(*self.calls), True)

    def reduce(self, merge: Callable[[Any, Any], Any]) -> Any:
        """Merge neighbours in order, by a tree on Dask. Batches that are None are left out."""
        if not self.on_dask:
            return _merged(merge, self.collect() if self.is_held else self)
        level = self.calls
        while len(level) > _LAST_LEVEL:
            groups = (level[k : k + _FAN_IN] for k in range(0, len(level), _FAN_IN))
            level = [_defer(partial(_merged_arguments, merge), group, True) for group in groups]
        return _merged(merge, _compute(level, self.calls))

    def collect(self) -> list[Batch]:
        """All the batches at once, so they should be small."""
        if self.is_held:
            return on_threads(lambda call: call.result({}), self.calls, inf)
        return _compute(self.calls, self.calls) if self.on_dask else list(self)

    def __iter__(self) -> Iterator[Batch]:
        """The batches in order, holding few at a time."""
        step = 4 * _dask_threads() if self.on_dask else 1
        for first in range(0, len(self), step):
            window = self.calls[first : first + step]
            yield from _compute(window, []) if self.on_dask else [window[0].result({})]
            report_share((first + len(window)) / len(self))


def _same(value: Any) -> Any:
    return value


def _merged(merge: Callable[[Any, Any], Any], values: Iterable[Any]) -> Any:
    total = None
    for value in values:
        if value is not None:
            total = value if total is None else merge(total, value)
    return total


def _merged_arguments(merge: Callable[[Any, Any], Any], *values: Any) -> Any:
    return _merged(merge, values)


class _Task:
    """Hides a function's bound arguments from Dask, which would search and hash them."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *inputs: Any) -> Any:
        with single_threaded():  # Dask has a thread on each core already
            return self.function(*inputs)


def _defer(function: Callable[..., Any], inputs: Sequence[Any], on_dask: bool) -> Any:
    if not on_dask:
        return _Call(function, tuple(inputs))
    import dask

    # Dask estimates a task's duration from others of its name.
    name = getattr(getattr(function, "func", function), "__name__", "batch").strip("_<>")
    key = f"{name}-{uuid4().hex}"
    return dask.delayed(_Task(function), name=key, traverse=False)(*inputs, dask_key_name=key)


def _client() -> Any:
    """The distributed client in use, or None where Dask runs in this process."""
    from dask.base import get_scheduler

    return getattr(get_scheduler(), "__self__", None)


def _dask_threads() -> int:
    from dask.system import CPU_COUNT

    return max(sum(_client().nthreads().values()), 1) if _client() else CPU_COUNT


def _compute(wanted: list[Any], watched: list[Any]) -> list[Any]:
    import dask

    listener = _watcher.get(None)
    if (client := _client()) is None or listener is None or not watched:
        with blas_threads(1):
            return list(dask.compute(*wanted))
    from distributed import as_completed

    # Futures of the batches themselves would keep them all in the workers' memory.
    futures = client.compute([*wanted, *(_defer(type, [batch], True) for batch in watched)])
    for done, marker in enumerate(as_completed(futures[len(wanted) :], loop=client.loop), 1):
        marker.result()  # an error ends the pass at once
        listener(done / len(watched))
    return client.gather(futures[: len(wanted)])


def unless_none(function: Callable[[Any], Any], batch: Any) -> Any:
    """For `Batches.map`, where None stands for a batch of no rows."""
    return None if batch is None else function(batch)
