"""Fields of a dataclass that are costly, and so are computed when they are first read."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class _Deferred:
    def __init__(self, make: Callable[[], Any]) -> None:
        self._make: Callable[[], Any] | None = make
        self._value: Any = None

    def value(self) -> Any:
        if (make := self._make) is not None:
            self._value, self._make = make(), None  # which frees all that `make` holds
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a deep copy gets the value itself."""
        return computed, (self.value(),)


def deferred(make: Callable[[], T]) -> T:
    """A stand-in for the result of `make`. It is only for a `deferrable` field, or for `computed`."""
    stand_in: Any = _Deferred(make)
    return stand_in


def computed(value: T) -> T:
    return value.value() if isinstance(value, _Deferred) else value


def deferrable(*names: str) -> Callable[[type[T]], type[T]]:
    """A decorator for a dataclass, which lets these of its fields be given as `deferred`."""

    def field(name: str) -> property:
        return property(
            lambda self: computed(vars(self)[name]),
            lambda self, value: vars(self).update({name: value}),
        )

    def decorated(cls: type[T]) -> type[T]:
        for name in names:
            setattr(cls, name, field(name))
        return cls

    return decorated
