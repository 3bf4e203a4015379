"""Bringing an older model file's JSON up to today's format, one version at a time.

A migration edits the JSON of one saved object, `{"class": ..., "state": ...}`, in place. It must use
nothing but that JSON, so that it keeps working however the classes change later.
"""

from collections.abc import Callable, Iterator
from typing import Any

Saved = dict[str, Any]


def _add_variance(refreshed: Saved) -> None:
    """With none of its own, all its intervals come from the table model's `noise`, as in format 1."""
    refreshed["state"]["variance_"] = None


# MIGRATIONS[version][class name] turns an object of that version into one of the next.
MIGRATIONS: dict[int, dict[str, Callable[[Saved], None]]] = {1: {"RefreshedModel": _add_variance}}
FORMAT_VERSION = max(MIGRATIONS) + 1


def migrate(model: Saved, version: int) -> None:
    """Upgrade `model`, and every object inside it, from format `version`."""
    for step in range(version, FORMAT_VERSION):
        for saved in list(_objects(model)):
            if migration := MIGRATIONS[step].get(saved["class"]):
                migration(saved)


def _objects(value: Any) -> Iterator[Saved]:
    """Every saved object in `value`, each before those that it holds."""
    if isinstance(value, dict):
        if "class" in value:
            yield value
        value = list(value.get("state", value).values())
    if isinstance(value, list):
        for item in value:
            if isinstance(item, dict | list):
                yield from _objects(item)
