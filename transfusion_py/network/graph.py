"""The ONNX graph that a session opens: a model's own file, or a rewritten copy of it."""

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from transfusion_py.network.models import Model


class Target(Enum):
    """The hardware and precision that a graph is rewritten for."""

    CPU = auto()
    GPU = auto()
    INT8 = auto()  # the CPU, with convolutions that are quantized afterwards


@dataclass(frozen=True)
class Graph:
    """A model's own ONNX file, or a rewritten graph that gives the same outputs.

    Attributes:
        model: The model that the graph belongs to.
        content: The path of an ONNX file, or its bytes.
        sha256: The hash of the content.
        rewrites: The names of the rewrites that were applied.
    """

    model: Model
    content: Path | bytes
    sha256: str
    rewrites: tuple[str, ...] = ()

    @classmethod
    def from_model(cls, model: Model) -> "Graph":
        """Return the graph in the model's own file, without rewrites."""
        return cls(model, model.onnx_path, model.sha256)
