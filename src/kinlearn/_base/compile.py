"""The one way that inner loops are compiled and cached.

Numba offers no public way to switch its runtime off, to optimise a helper only with its caller, to load
its cache quickly or to survive a failed write to it. So its private names are used here, and only here.
`tests/scaling/test_compile.py` fails if they change.
"""

import inspect
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import SimpleNamespace
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import intrinsic, is_jitted

from kinlearn._base import compile_watch

compile_watch.watch()

Loop = TypeVar("Loop", bound=Callable[..., Any])


class _LoopCode(JITCodeLibrary):
    """Its functions are optimised once, together, and not one by one before that as well."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _HelperCode(_LoopCode):
    """Code that is only copied into its callers.

    Numba would optimise it and make machine code of it, and then do both again within each caller.
    """

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _LoopCompiler(Compiler):
    def compile_extra(self, loop: Any) -> Any:
        kind = _HelperCode if self.state.flags.no_cpython_wrapper else _LoopCode
        self.state.library = kind(self.state.targetctx.codegen(), loop.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(loop)


# Reordered sums let loops vectorise. The NumPy error model drops the test before each division.
# Without the runtime (_nrt) a loop cannot allocate, and slicing costs no atomic reference counts.
_OPTIONS = {
    "nogil": True,
    "fastmath": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
    "no_rewrites": True,
    "pipeline_class": _LoopCompiler,
}


class _OptionalCache(FunctionCache):
    """On a full disk, the loop still runs, and the next process compiles it again."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first prepare its whole compiler, which takes longer than a small fit."""
        with suppress(OSError):
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)


@cache
def _fingerprint(name: str) -> int:
    """A checksum of a module's source, and of the modules whose loops it imports."""
    module = sys.modules[name]
    callees = {loop.__module__ for loop in vars(module).values() if is_jitted(loop)} | {__name__}
    checksums = [_fingerprint(callee) for callee in sorted(callees - {name})]
    return zlib.crc32(f"{inspect.getsource(module)}{checksums}".encode())


def compiled(loop: Loop) -> Loop:
    """Compile `loop` on first use, and keep the result on disk where that is possible.

    It may call helpers that its module imports by name from any other. Each dtype, memory order
    and read-only flag compiles anew, so callers normalise arguments.
    """
    dispatcher = numba.njit(**_OPTIONS)(loop)
    with suppress(OSError, RuntimeError):  # no source to read, or no writable folder
        # Numba watches only the loop's own file, but it names the cache's files after the loop.
        loop.__qualname__ += f"_{_fingerprint(loop.__module__):08x}"
        dispatcher._cache = _OptionalCache(loop)
    return dispatcher


def helper(loop: Loop) -> Loop:
    """For a loop that only other loops call. It is cached with them, and Python cannot call it."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(loop)


def inlined(function: Loop) -> Loop:
    """A `helper` that is always copied into its caller, so that the caller's loop can vectorise."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def in_order(loop: Loop) -> Loop:
    """A `helper` whose sums keep their order, so that it does not vectorise.

    It is for loops that look values up by index, which vector instructions make slower.
    """
    options = _OPTIONS | {"fastmath": {"contract", "nnan", "ninf"}}
    return numba.njit(no_cpython_wrapper=True, **options)(loop)


def expanded(loop: Loop) -> Loop:
    """A large `helper` with one caller. Numba inlines it first, so it is compiled only once."""
    return numba.njit(no_cpython_wrapper=True, inline="always", **_OPTIONS)(loop)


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
