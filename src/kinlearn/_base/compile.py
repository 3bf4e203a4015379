"""The one way that inner loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Loop = TypeVar("Loop", bound=Callable[..., Any])

# Reordered sums let loops vectorise. The NumPy error model drops the test before each division.
# Without the runtime (_nrt) a loop cannot allocate, and slicing costs no atomic reference counts.
_OPTIONS = {
    "nogil": True,
    "fastmath": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


def compiled(loop: Loop) -> Loop:
    """Compile `loop` on first use, and keep the result on disk where that is possible.

    Numba's cache misses changes to callees in other files, so a loop calls only loops of its own
    file. Each dtype, memory order and read-only flag compiles anew, so callers normalise arguments.
    """
    try:
        return numba.njit(cache=True, **_OPTIONS)(loop)
    except RuntimeError:  # no writable cache folder
        return numba.njit(**_OPTIONS)(loop)
