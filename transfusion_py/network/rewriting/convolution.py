"""A plain two-dimensional Conv node, and the way between its maps and rows of pixels."""

from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from transfusion_py.network.rewriting.editor import Array, Editor, attribute, require


class Convolution(NamedTuple):
    """It is square, and has one group, no dilation and the same padding all round."""

    source: str
    weights: Array  # outputs x inputs x rows x columns
    bias: Array
    stride: int
    padding: int
    has_relu: bool  # as its only reader
    result: str  # after the ReLU, if there is one

    @classmethod
    def of(cls, graph: Editor, node: NodeProto) -> "Convolution":
        """Raises MismatchError for any other kind."""
        require(node.op_type == "Conv" and not node.domain)
        weights = graph.constant(node.input[1])
        require(weights.ndim == 4 and weights.dtype == np.float32)
        strides, pads = set(attribute(node, "strides", [1])), set(attribute(node, "pads", [0]))
        require(weights.shape[2] == weights.shape[3] and len(strides) == len(pads) == 1)
        require(attribute(node, "group", 1) == 1 and set(attribute(node, "dilations", [1])) == {1})
        require(attribute(node, "auto_pad", b"NOTSET") == b"NOTSET")
        bias = np.zeros(len(weights), np.float32)
        if len(node.input) > 2 and node.input[2]:
            bias = graph.constant(node.input[2])
        readers = graph.consumers()[node.output[0]]
        has_relu = [reader.op_type for reader in readers] == ["Relu"]
        result = readers[0].output[0] if has_relu else node.output[0]
        return cls(node.input[0], weights, bias, strides.pop(), pads.pop(), has_relu, result)

    @property
    def size(self) -> int:
        """The kernel's side."""
        return int(self.weights.shape[2])

    def activated(self, graph: Editor, values: str) -> str:
        """Add its ReLU, if it has one."""
        return graph.add("Relu", values) if self.has_relu else values


def as_maps(graph: Editor, rows: str, height: int, width: int) -> str:
    """From a row of channels for each pixel to 1 x channels x height x width."""
    return graph.add(
        "Transpose", graph.add("Reshape", rows, [1, height, width, -1]), perm=[0, 3, 1, 2]
    )
