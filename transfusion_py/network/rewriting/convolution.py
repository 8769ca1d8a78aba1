"""Reads Conv nodes, and rewrites the canvas: the nearly empty map that pillars are scattered onto."""

from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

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


class _Canvas(NamedTuple):
    """The tensors that are scattered onto a canvas, and its size."""

    features: str  # pillars x channels
    cells: str  # each pillar's cell
    channels: int
    height: int
    width: int

    @classmethod
    def from_node(cls, graph: GraphEditor, reshape: NodeProto) -> "_Canvas":
        """Match a scatter onto stored zeros, from the Reshape that follows it."""
        scatter = graph.require_producer(reshape.input[0], "ScatterElements")
        zeros, indices, updates = scatter.input
        shape, empty = graph.require_shape(reshape.output[0]), graph.require_constant(zeros)
        require(len(shape) == 4 and empty.shape == (shape[1], shape[2] * shape[3]))
        require(empty.dtype == np.float32 and not empty.any())
        require(get_attribute(scatter, "axis") in (1, -1))
        require(get_attribute(scatter, "reduction", b"none") == b"none")
        transpose = graph.require_producer(updates, "Transpose")
        require(get_attribute(transpose, "perm", [1, 0]) == [1, 0])
        repeat = graph.require_producer(graph.trace_back(indices, "Cast"), "Expand", "Tile")
        require(graph.shapes.get(repeat.input[0]) in [(None,), (1, None)])
        cells = graph.add("Cast", graph.add("Reshape", repeat.input[0], [-1]), to=TensorProto.INT64)
        return cls(transpose.input[0], cells, *shape[1:])

    def add_pillar_numbers(self, graph: GraphEditor) -> str:
        """Add a map with each cell's pillar number, counted from 1. An empty cell has 0."""
        return _add_number_map(graph, self.cells, self.height * self.width)

    def add_feature_table(self, graph: GraphEditor) -> str:
        """Add a table of the features by pillar number. Row 0 holds zeros."""
        return graph.add("Concat", np.zeros((1, self.channels), np.float32), self.features, axis=0)


def replace_scatter(graph: GraphEditor, reshape: NodeProto) -> None:
    """Replace the scatter with a Gather, which needs no stored zeros. `reshape` follows it."""
    canvas = _Canvas.from_node(graph, reshape)
    columns = graph.add("Transpose", canvas.add_feature_table(graph), perm=[1, 0])
    flat = graph.add("Gather", columns, canvas.add_pillar_numbers(graph), axis=1)
    graph.replace(reshape.input[0], flat)


def convolve_sparsely(graph: GraphEditor, node: NodeProto) -> None:
    """Compute the first convolution only where it meets a pillar. Elsewhere it gives its bias."""
    canvas = _Canvas.from_node(graph, graph.require_producer(node.input[0], "Reshape"))
    conv, add = Convolution.from_node(graph, node), graph.add
    require(conv.padding < conv.size)
    _, channels, height, width = graph.require_shape(node.output[0])
    numbers = add("Reshape", canvas.add_pillar_numbers(graph), [1, 1, canvas.height, canvas.width])
    padded = add("Pad", numbers, [0, 0, conv.padding, conv.padding] * 2)
    occupancy = add("Cast", padded, to=TensorProto.FLOAT)
    meets_pillar = add(
        "MaxPool", occupancy, kernel_shape=[conv.size] * 2, strides=[conv.stride] * 2
    )
    active = add("Reshape", add("NonZero", add("Reshape", meets_pillar, [-1])), [-1])

    row_length = canvas.width + 2 * conv.padding
    corners = conv.stride * (np.arange(height)[:, None] * row_length + np.arange(width))
    corner = add("Gather", corners.reshape(-1, 1), active)
    flat, features, total = (
        add("Reshape", padded, [-1]),
        canvas.add_feature_table(graph),
        graph.add_operand(conv.bias),
    )
    for row in range(conv.size):  # one row of the kernel at a time, to hold less
        taps = add("Gather", flat, add("Add", corner, row * row_length + np.arange(conv.size)))
        patches = add("Reshape", add("Gather", features, taps), [-1, conv.size * canvas.channels])
        weights = conv.weights[:, :, row].transpose(2, 1, 0).reshape(-1, channels)
        total = add("Gemm", patches, weights, total)

    results = conv.add_activation(graph, add("Concat", conv.bias[None], total, axis=0))
    rows = add("Gather", results, _add_number_map(graph, active, height * width))
    graph.replace(conv.result, add_rows_to_maps(graph, rows, height, width))


def _add_number_map(graph: GraphEditor, indices: str, size: int) -> str:
    """Add a vector of `size` zeros, with 1, 2, 3 and so on at the given indices."""
    numbers = graph.add("Add", graph.add_range(indices), np.int64(1))
    narrow = graph.add("Cast", numbers, to=TensorProto.INT32)
    return graph.add("ScatterElements", np.zeros(size, np.int32), indices, narrow)
