"""A cache of rewritten graphs on disk, so that only the first start rewrites and checks one."""

import hashlib
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path

from llvmlite import binding
from pydantic import BaseModel, ValidationError

from transfusion_py.network.files import hash_file, staging_folder
from transfusion_py.network.hardware import find_cache_folder
from transfusion_py.network.runtime import onnxruntime


class CacheEntry(BaseModel, extra="forbid"):
    """The result of rewriting a model and checking it against the original.

    Errors are not stored, because they may be temporary. Entries of earlier releases had a field
    for one, so they fail validation and count as missing.

    Attributes:
        rewrites: The names of the rewrites. If empty, no graph is stored and the original runs.
        sha256: The hash of the stored graph.
        mismatch: How the rewritten graph's outputs differed, if it was rejected for that reason.
    """

    rewrites: tuple[str, ...] = ()
    sha256: str = ""
    mismatch: str = ""


class GraphCache:
    """The cached entry and graph of one model, for the CPU or for a GPU."""

    def __init__(self, source_sha256: str, for_gpu: bool) -> None:
        machine = platform.machine(), binding.get_host_cpu_name()
        facts = _hash_sources(), onnxruntime.__version__, machine, for_gpu
        key = hashlib.sha256(repr(facts).encode()).hexdigest()
        stem = find_cache_folder() / "transfusion_py_graphs" / f"{source_sha256[:24]}-{key[:16]}"
        self.graph_path, self._entry_path = stem.with_suffix(".onnx"), stem.with_suffix(".json")

    def load(self) -> CacheEntry | None:
        """Return the entry, or None if it or its graph is missing or damaged."""
        with suppress(OSError, ValidationError):
            entry = CacheEntry.model_validate_json(self._entry_path.read_bytes())
            if not entry.rewrites or hash_file(self.graph_path) == entry.sha256:
                return entry
        return None

    def store(self, entry: CacheEntry, graph: bytes) -> None:
        """Write the graph, if there is one, and then its entry. Raise OutputError if that fails."""
        files = {self.graph_path: graph, self._entry_path: entry.model_dump_json().encode()}
        for path, content in files.items():
            if content:
                # Not `replacing`: two processes may store the same graph at once.
                with staging_folder(path.parent, path) as staging:
                    (staging / path.name).write_bytes(content)
                    (staging / path.name).replace(path)


@cache
def _hash_sources() -> str:
    """Hash the code that rewrites and checks graphs, so that an edit to it renews the cache."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
