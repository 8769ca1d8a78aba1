"""Reads a plain 2-D Conv node, for the rewrites that replace one."""

from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from transfusion_py.network.rewriting.editor import Array, GraphEditor, get_attribute, require


class Convolution(NamedTuple):
    """A square convolution with one group, no dilation and the same padding on all sides.

    Attributes:
        source: The name of the input tensor.
        weights: The kernel, as output channels x input channels x rows x columns.
        bias: One value for each output channel.
        stride: The stride in both directions.
        padding: The padding on each side, in pixels.
        has_relu: Whether a ReLU, and nothing else, reads the output.
        result: The name of the output tensor, after the ReLU if there is one.
    """

    source: str
    weights: Array
    bias: Array
    stride: int
    padding: int
    has_relu: bool
    result: str

    @classmethod
    def from_node(cls, graph: GraphEditor, node: NodeProto) -> "Convolution":
        """Read a Conv node. Raise MismatchError if it is of any other kind."""
        require(node.op_type == "Conv" and not node.domain)
        weights = graph.require_constant(node.input[1])
        require(weights.ndim == 4 and weights.dtype == np.float32)
        strides, pads = (
            set(get_attribute(node, "strides", [1])),
            set(get_attribute(node, "pads", [0])),
        )
        require(weights.shape[2] == weights.shape[3] and len(strides) == len(pads) == 1)
        require(
            get_attribute(node, "group", 1) == 1
            and set(get_attribute(node, "dilations", [1])) == {1}
        )
        require(get_attribute(node, "auto_pad", b"NOTSET") == b"NOTSET")
        bias = np.zeros(len(weights), np.float32)
        if len(node.input) > 2 and node.input[2]:
            bias = graph.require_constant(node.input[2])
        readers = graph.find_consumers()[node.output[0]]
        has_relu = [reader.op_type for reader in readers] == ["Relu"]
        result = readers[0].output[0] if has_relu else node.output[0]
        return cls(node.input[0], weights, bias, strides.pop(), pads.pop(), has_relu, result)

    @property
    def size(self) -> int:
        """The kernel's width and height."""
        return int(self.weights.shape[2])

    def add_activation(self, graph: GraphEditor, values: str) -> str:
        """Add the convolution's ReLU after `values`, if it has one."""
        return graph.add("Relu", values) if self.has_relu else values


def add_rows_to_maps(graph: GraphEditor, rows: str, height: int, width: int) -> str:
    """Add nodes that turn pixels x channels into 1 x channels x height x width."""
    return graph.add(
        "Transpose", graph.add("Reshape", rows, [1, height, width, -1]), perm=[0, 3, 1, 2]
    )
