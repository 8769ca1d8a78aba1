"""The decorators and argument types with which every numba kernel is compiled."""

import logging
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numba
from numba import types

from transfusion_py.kernels import pausing_garbage_collection
from transfusion_py.kernels.cache import KernelCache

F = TypeVar("F", bound=Callable[..., Any])

_late_kernels: dict[str, list[Callable[[], Any]]] = {}  # what compiles each, by its module


def reads(dtype: Any, ndim: int = 1) -> Any:
    """Return the type of an array that a kernel only reads. Writable arrays fit it too."""
    return types.Array(dtype, ndim, "C", readonly=True)


def writes(dtype: Any, ndim: int = 1) -> Any:
    """Return the type of an array that a kernel writes to."""
    return types.Array(dtype, ndim, "C")


def kernel(*argument_types: Any) -> Callable[[F], F]:
    """Return a decorator that compiles at import, for these types only, so that no frame waits."""

    def compile_now(function: F) -> F:
        compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
        try:
            compiled._cache = KernelCache(function)
        except RuntimeError as error:
            if "no locator available" not in str(error):
                raise
            _warn_of_missing_cache()
        with pausing_garbage_collection():
            compiled.compile(argument_types)
        compiled.disable_compile()
        return cast(F, compiled)

    return compile_now


def late_kernel(*argument_types: Any) -> Callable[[F], F]:
    """Return a decorator for a kernel that most runs do not need, and that no other kernel calls.

    It compiles at its first call. Call `compile_late_kernels` before, if a frame would wait for that.
    """

    def defer(function: F) -> F:
        compile_once = cache(lambda: kernel(*argument_types)(function))
        _late_kernels.setdefault(function.__module__, []).append(compile_once)
        return cast(F, wraps(function)(lambda *arguments: compile_once()(*arguments)))

    return defer


def compile_late_kernels(module: str) -> None:
    """Compile the late kernels of the module with this name."""
    for compile_once in _late_kernels[module]:
        compile_once()


def helper(function: F) -> F:
    """Mark a function that only kernels call.

    It gets no entry point for Python, which halves the time to compile it. Never call it from Python.
    """
    jit = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
    return cast(F, jit(function))


def get_kernel_cache_folder(compiled: Any) -> str | None:
    """Return the folder in which a kernel's machine code is cached, or None."""
    return cast(str | None, compiled.stats.cache_path)


@cache
def _warn_of_missing_cache() -> None:
    logging.getLogger(__name__).warning(
        "numba has nowhere to keep compiled kernels, so every start compiles them. "
        "Set NUMBA_CACHE_DIR to a writable folder to start faster."
    )
