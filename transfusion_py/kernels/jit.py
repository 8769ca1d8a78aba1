"""The decorators and argument types with which every numba kernel is compiled."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numba
from numba import types

from transfusion_py.kernels.cache import KernelCache

F = TypeVar("F", bound=Callable[..., Any])


def reads(dtype: Any, ndim: int = 1) -> Any:
    """Return the type of an array that a kernel only reads. Writable arrays fit it too."""
    return types.Array(dtype, ndim, "C", readonly=True)


def writes(dtype: Any, ndim: int = 1) -> Any:
    """Return the type of an array that a kernel writes to."""
    return types.Array(dtype, ndim, "C")


def kernel(*argument_types: Any) -> Callable[[F], F]:
    """Return a decorator that compiles at import, for these types only, so that no frame waits."""

    def compile_now(function: F) -> F:
        compiled = numba.njit(nogil=True, error_model="numpy")(function)
        try:
            compiled._cache = KernelCache(function)
        except RuntimeError as error:
            if "no locator available" not in str(error):
                raise
            _warn_of_missing_cache()
        compiled.compile(argument_types)
        compiled.disable_compile()
        return cast(F, compiled)

    return compile_now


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
