"""Keeps compiled kernels on disk until any source that went into them changes.

numba's own cache looks only at the file that defines a kernel. But a kernel's machine code also
holds the helpers, vector operations and constants of the modules which that file imports.
"""

import hashlib
import logging
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

_INSTALL_FOLDER = Path(__file__).parents[2]
_OWN_IMPORT = re.compile(r"^from (transfusion_py[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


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

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = _hash_sources(Path(function.__code__.co_filename))
        self._cache_file = IndexDataCacheFile(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the cached machine code, or None if the kernel must be compiled."""
        # numba's own method first loads all that its compiler needs, which takes longer than the
        # rest of a start. Machine code needs only the memory allocator.
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            if (code := self._load_overload(sig, target_context)) is not None:
                return code
        _announce_compiling()
        return None


@cache
def _announce_compiling() -> None:
    logging.getLogger(__name__).info(
        "Compiling kernels that this machine has not run before. That takes some seconds."
    )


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
