"""Loading a library without the others that it would use if they were installed."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

_is_ours = False


def claim_process() -> None:
    """Say that only kinlearn's code runs in this process, so that nobody will miss those others."""
    global _is_ours
    _is_ours = True


@contextmanager
def as_if_absent(*names: str) -> Iterator[None]:
    """In a claimed process, imports within this block do not find these packages, unless loaded.

    None in `sys.modules` is Python's own way to say that a module is not there.
    """
    absent = [name for name in names if _is_ours and name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]
