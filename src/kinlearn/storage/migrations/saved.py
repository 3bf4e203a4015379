"""An object of a model file, as migrations see it."""

from collections.abc import Callable, Iterator
from typing import Any


class Saved(dict[str, Any]):
    """The fields of an object of the class `name`: plain values, arrays, and other such objects."""

    def __init__(self, name: str, /, **fields: Any) -> None:
        super().__init__(fields)
        self.name = name

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)  # it may be the key of a dict

    def become(self, other: "Saved") -> None:
        self.name, fields = other.name, dict(other)
        self.clear()
        self.update(fields)


Migration = Callable[[Saved], None]


def objects(value: Any) -> Iterator[Saved]:
    """Every saved object in `value`, each after those that it holds."""
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, dict | list | tuple):
            yield from objects(item)
    if isinstance(value, Saved):
        yield value


def setting(**fields: Any) -> Migration:
    return lambda saved: saved.update(fields)
