"""How numba compiles every kernel, and the cache that keeps it until any of its sources changes.

numba's own cache looks only at the file that defines a kernel. But a kernel's machine code also
holds the helpers, vector operations and constants of the modules which that file imports.
"""

import atexit
import hashlib
import logging
import re
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import types
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

from transfusion_py.kernels import pausing_garbage_collection

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_late_kernels: dict[str, list[Callable[[], Any]]] = {}  # what compiles each, by its module

# Its kernels take a third of the time to compile, and are needed last.
_TRACKING = "transfusion_py.tracking"
_compilers: list["subprocess.Popen[bytes]"] = []  # the process that compiles them, if there is one

_INSTALL_FOLDER = Path(__file__).parents[2]
_OWN_IMPORT = re.compile(r"^from (transfusion_py[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def reads(dtype: Any, ndim: int = 1) -> Any:
    """Return the type of an array that a kernel only reads. Writable arrays fit it too."""
    return types.Array(dtype, ndim, "C", readonly=True)


def writes(dtype: Any, ndim: int = 1) -> Any:
    """Return the type of an array that a kernel writes to."""
    return types.Array(dtype, ndim, "C")


def kernel(*argument_types: Any) -> Callable[[F], F]:
    """Return a decorator that compiles at import, for these types only, so that no frame waits."""

    def compile_now(function: F) -> F:
        compiled = numba.njit(nogil=True, **_OPTIONS)(function)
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

    It gets no entry point for Python and counts no references, which saves most of the time to
    compile it. So never call it from Python, and let it neither allocate nor return an array.
    """
    return cast(F, numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function))


def get_kernel_cache_folder(compiled: Any) -> str | None:
    """Return the folder in which a kernel's machine code is cached, or None."""
    return cast(str | None, compiled.stats.cache_path)


@cache
def _warn_of_missing_cache() -> None:
    logging.getLogger(__name__).warning(
        "numba has nowhere to keep compiled kernels, so every start compiles them. "
        "Set NUMBA_CACHE_DIR to a writable folder to start faster."
    )


class _MachineCode(CompileResultCacheImpl):
    """How a kernel is stored: without references to the modules of the numba functions it calls.

    Loading it would import those, and with them SciPy. Only a function with constants needs its module.
    """

    def reduce(self, compiled: Any) -> tuple[Any, ...]:
        *code, environments = super().reduce(compiled)
        return *code, tuple(each for each in environments if each.consts)


class KernelCache(FunctionCache):
    """numba's cache, stamped with the hash of all the kernel's sources."""

    _impl_class = _MachineCode
    has_been_used = False  # by any kernel of this process

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = _hash_sources(Path(function.__code__.co_filename))
        # With the stamp in its name, a file cannot be taken for a new one that is being written.
        self._stamp, name = stamp[:8], f"{self._impl.filename_base}.{stamp[:8]}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the cached machine code, or None if the kernel must be compiled."""
        # numba's own method first loads all that its compiler needs, which takes longer than the
        # rest of a start. Machine code needs only the memory allocator.
        rtsys.initialize(target_context)
        is_first, KernelCache.has_been_used = not KernelCache.has_been_used, True
        if _compilers and _TRACKING in sys.modules:
            _compilers.pop().wait()
        with self._guard_against_spurious_io_errors():
            if (code := self._load_overload(sig, target_context)) is not None:
                return code
        _announce_compiling()
        if is_first:
            _compile_tracker_meanwhile()
        self._remove_stale_files()
        return None

    def _remove_stale_files(self) -> None:
        kernel_name = self._impl.filename_base.rpartition("-")[0]  # a line's number follows
        for file in Path(self.cache_path).glob(f"{kernel_name}-*.nb?"):
            if self._stamp not in file.name:
                with suppress(OSError):
                    file.unlink()


@cache
def _announce_compiling() -> None:
    logging.getLogger(__name__).info(
        "Compiling kernels that this machine has not run before. That takes some seconds."
    )


def _compile_tracker_meanwhile() -> None:
    """Have a second core compile the tracker's kernels into the cache, for as long as this run lasts."""
    has_second_core = numba.config.NUMBA_DEFAULT_NUM_THREADS > 1
    if has_second_core and _TRACKING not in sys.modules:
        program = f"import sys; sys.path[:] = sys.argv[1:]; import {_TRACKING}.tracker"
        quiet = subprocess.DEVNULL  # What fails there is compiled here, where the error shows.
        with suppress(OSError):
            process = subprocess.Popen(
                [sys.executable, "-c", program, *sys.path], stdout=quiet, stderr=quiet
            )
            _compilers.append(process)
            atexit.register(process.wait)
            atexit.register(process.kill)  # the last to be registered runs first


@cache
def _hash_sources(file: Path) -> str:
    """Hash a module and all that it imports from this package, however indirectly."""
    sources, waiting = set(), [file]
    while waiting:
        source = waiting.pop()
        if source not in sources:
            sources.add(source)
            waiting += _find_imported_files(source)
    return hashlib.sha256(b"".join(source.read_bytes() for source in sorted(sources))).hexdigest()


@cache
def _find_imported_files(file: Path) -> list[Path]:
    candidates = []
    for module, names in _OWN_IMPORT.findall(file.read_text("utf-8")):
        path = _INSTALL_FOLDER.joinpath(*module.split("."))
        candidates.append(path.with_suffix(".py"))
        candidates += [path / f"{name}.py" for name in re.findall(r"\w+", names)]
    return [candidate for candidate in candidates if candidate.is_file()]
