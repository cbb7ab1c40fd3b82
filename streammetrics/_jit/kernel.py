"""The `@kernel` decorator: numba functions that compile on demand and survive a bad cache."""

from __future__ import annotations

import contextlib
import functools
import pkgutil
import threading
import types
import zlib
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from numpy import ndarray

from streammetrics._jit.steps import Step

#: A contiguous array that a kernel reads. It is compiled as read-only, which keeps kernels from
#: modifying the caller's data and lets one specialisation serve writable and read-only arrays.
In: TypeAlias = np.ndarray
#: A contiguous array that a kernel writes.
Out: TypeAlias = np.ndarray

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Taking the GIL back from a busy thread costs far more than a short kernel, so those keep it.
RELEASE_GIL_ABOVE = 16_384

# Without numba's runtime a kernel cannot allocate, and in return neither a call nor a slice counts references.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}

compiling = threading.RLock()
_completers: list[Callable[[], None]] = []


@contextlib.contextmanager
def _jit_enabled() -> Iterator[None]:
    """People set NUMBA_DISABLE_JIT to cover their own code. Our kernels use intrinsics, so they compile anyway."""
    with compiling:
        disabled = numba.config.DISABLE_JIT
        try:
            numba.config.DISABLE_JIT = False
            yield
        finally:
            numba.config.DISABLE_JIT = disabled


def helper(function: _Function) -> _Function:
    """A function that only kernels call. It must live in their file or in `vector_math`."""
    with _jit_enabled():
        return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def kernel(function: _Function) -> _Function:
    """A numba function whose first argument is an array as large as the work to be done."""
    # Index 0 holds the GIL and index 1 releases it.
    dispatchers: list[Any] = [_nothing_compiled, _nothing_compiled]
    entry_points: dict[tuple[Any, ...], Callable[..., Any]] = {}

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        nogil = args[0].size > RELEASE_GIL_ABOVE
        try:
            return dispatchers[nogil](*args)
        except TypeError:  # no specialisation fits these arguments yet
            pass
        specialise(_signature(function, args), nogil)
        return dispatchers[nogil](*args)

    def find_entry_point(args: tuple[Any, ...]) -> Callable[..., Any]:
        nogil = args[0].size > RELEASE_GIL_ABOVE
        key = (nogil, *[(arg.dtype, arg.ndim, arg.flags.num) if type(arg) is ndarray else type(arg) for arg in args])
        if (found := entry_points.get(key)) is None:
            signature = _signature(function, args)
            specialise(signature, nogil)
            found = entry_points[key] = dispatchers[nogil].overloads[signature].entry_point
        return found

    def specialise(signature: tuple[Any, ...], nogil: bool) -> None:
        with _jit_enabled():
            if dispatchers[nogil] is _nothing_compiled:
                dispatchers[nogil] = _compile(function, signature, nogil)
            elif signature not in dispatchers[nogil].overloads:
                dispatchers[nogil].add_overload(_compile(function, signature, nogil).overloads[signature])

    def complete() -> None:
        for signature in list(getattr(dispatchers[False], "overloads", ())):
            specialise(signature, True)

    _completers.append(complete)
    vars(call)["entry_point"] = find_entry_point
    return call  # type: ignore[return-value]


def step(function: Any, *args: Any) -> Step:
    """A kernel's call for `commit`. It is compiled now, so that making the call runs no Python."""
    return function.entry_point(args), *args


def entry_point(function: Any, *args: Any) -> Callable[..., Any]:
    """The quickest way to call a kernel. It checks nothing, so it must be given arguments of exactly these types."""
    return function.entry_point(args)


def compile_for_large_batches() -> None:
    """Give every specialisation used so far its twin that releases the GIL."""
    for complete in _completers:
        complete()


def _nothing_compiled(*args: Any) -> None:
    raise TypeError


def _signature(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, ...]:
    names = function.__code__.co_varnames
    return tuple(
        numba.typeof(arg).copy(readonly="Out" not in function.__annotations__[name])
        if isinstance(arg, np.ndarray)
        else numba.typeof(arg)
        for name, arg in zip(names, args, strict=False)
    )


def _compile(function: Any, signature: tuple[Any, ...], nogil: bool) -> Any:
    """A dispatcher for this signature alone, from the disk cache where there is a usable one."""
    # numba names cache files after the function. It does not notice changed flags or a changed
    # callee in another file, and two processes that compile different signatures at once can
    # swap each other's entries. A name for each variant avoids all three.
    variant = repr((signature, nogil, _OPTIONS, numba.config.BOUNDSCHECK, _shared_source_checksum()))
    twin = types.FunctionType(function.__code__, function.__globals__, function.__name__)
    twin.__qualname__ = f"{function.__name__}_{zlib.crc32(variant.encode()):08x}"
    jit = functools.partial(numba.njit, nogil=nogil, **_OPTIONS)
    try:
        return jit(signature, cache=True)(twin)
    except Exception:  # nowhere to write, or a damaged cache file, which can raise nearly anything
        with contextlib.suppress(Exception):
            jit(cache=True)(twin).recompile()  # empties the index, so that the next process caches again
        return jit(signature)(twin)


@functools.cache
def _shared_source_checksum() -> int:
    return zlib.crc32(pkgutil.get_data("streammetrics._jit", "vector_math.py") or b"")
