"""The graph that a session opens."""

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from transfusion_py.network.models import Model


class Target(Enum):
    """What a graph is rewritten for."""

    CPU = auto()
    GPU = auto()
    INT8 = auto()  # the CPU, once its convolutions are quantized


@dataclass(frozen=True)
class Graph:
    """A model's own file, or a rewritten one that gives the same outputs."""

    model: Model
    content: Path | bytes
    sha256: str
    rewrites: tuple[str, ...] = ()

    @classmethod
    def as_it_is(cls, model: Model) -> "Graph":
        """The model's own file."""
        return cls(model, model.onnx_path, model.sha256)
