"""Keeps what became of a model's graph, for the next start. A damaged or read-only cache is a miss."""

import hashlib
import platform
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from llvmlite import binding
from pydantic import BaseModel, ValidationError

from transfusion_py.network.hardware import cache_folder
from transfusion_py.network.published import hash_file
from transfusion_py.network.runtime import onnxruntime


class Entry(BaseModel):
    """Without rewrites there is no graph, and the model's own file runs."""

    rewrites: tuple[str, ...] = ()
    sha256: str = ""  # of the graph
    refusal: str = ""  # why a rewritten graph is not used


class GraphCache:
    """The place for one model, on one kind of provider."""

    def __init__(self, source_sha256: str, for_gpu: bool) -> None:
        machine = platform.machine(), binding.get_host_cpu_name()
        facts = _rewriter_version(), onnxruntime.__version__, machine, for_gpu
        key = hashlib.sha256(repr(facts).encode()).hexdigest()
        stem = cache_folder() / "transfusion_py_graphs" / f"{source_sha256[:24]}-{key[:16]}"
        self.graph_path, self._entry_path = stem.with_suffix(".onnx"), stem.with_suffix(".json")

    def load(self) -> Entry | None:
        """The entry, if it and its graph are whole."""
        with suppress(OSError, ValidationError):
            entry = Entry.model_validate_json(self._entry_path.read_bytes())
            if not entry.rewrites or hash_file(self.graph_path) == entry.sha256:
                return entry
        return None

    def store(self, entry: Entry, graph: bytes) -> None:
        """Raises OSError. The entry comes last, and so names only a graph that is there."""
        self._entry_path.parent.mkdir(parents=True, exist_ok=True)
        if graph:
            _write_whole(self.graph_path, graph)
        _write_whole(self._entry_path, entry.model_dump_json().encode())


def _write_whole(path: Path, content: bytes) -> None:
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        partial = Path(folder, path.name)
        partial.write_bytes(content)
        partial.replace(path)


@cache
def _rewriter_version() -> str:
    """A hash of its sources, so that no edit can leave an old graph in use."""
    sources = sorted(Path(__file__).with_name("rewriting").glob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
