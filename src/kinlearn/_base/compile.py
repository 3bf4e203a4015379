"""The one way that inner loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.extending import intrinsic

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


def helper(loop: Loop) -> Loop:
    """For a loop that only other loops call. It is cached with them, and needs no way in from Python."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(loop)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """In a compiled loop: start loading `array[index]` into the cache. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(hint, [address, word(0), word(3), word(1)])  # for reading, keep, data

    return numba.void(array, numba.int64), generate
