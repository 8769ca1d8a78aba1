"""Does without the stored canvas, onto which the pillars are scattered, and which is nearly empty."""

from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

from transfusion_py.network.rewriting.convolution import Convolution, as_maps
from transfusion_py.network.rewriting.editor import Editor, attribute, require


class _Canvas(NamedTuple):
    features: str  # pillars x channels
    cells: str  # of the pillars
    channels: int
    height: int
    width: int

    @classmethod
    def of(cls, graph: Editor, reshape: NodeProto) -> "_Canvas":
        scatter = graph.made_by(reshape.input[0], "ScatterElements")
        zeros, indices, updates = scatter.input
        shape, empty = graph.shape(reshape.output[0]), graph.constant(zeros)
        require(len(shape) == 4 and empty.shape == (shape[1], shape[2] * shape[3]))
        require(empty.dtype == np.float32 and not empty.any())
        require(attribute(scatter, "axis") in (1, -1))
        require(attribute(scatter, "reduction", b"none") == b"none")
        transpose = graph.made_by(updates, "Transpose")
        require(attribute(transpose, "perm", [1, 0]) == [1, 0])
        repeat = graph.made_by(graph.before(indices, "Cast"), "Expand", "Tile")
        require(graph.shapes.get(repeat.input[0]) in [(None,), (1, None)])
        cells = graph.add("Cast", graph.add("Reshape", repeat.input[0], [-1]), to=TensorProto.INT64)
        return cls(transpose.input[0], cells, *shape[1:])

    def numbers(self, graph: Editor) -> str:
        """For each cell the number of its pillar, from 1, or else 0."""
        return _number_map(graph, self.cells, self.height * self.width)

    def rows(self, graph: Editor) -> str:
        """The features by those numbers."""
        return graph.add("Concat", np.zeros((1, self.channels), np.float32), self.features, axis=0)


def gather(graph: Editor, reshape: NodeProto) -> None:
    """Let each cell fetch its pillar. `reshape` gives the canvas."""
    canvas = _Canvas.of(graph, reshape)
    columns = graph.add("Transpose", canvas.rows(graph), perm=[1, 0])
    flat = graph.add("Gather", columns, canvas.numbers(graph), axis=1)
    graph.replace(reshape.input[0], flat)


def convolve_sparsely(graph: Editor, node: NodeProto) -> None:
    """Compute the first convolution only where it meets a pillar. Elsewhere it gives its bias."""
    canvas = _Canvas.of(graph, graph.made_by(node.input[0], "Reshape"))
    conv, add = Convolution.of(graph, node), graph.add
    require(conv.padding < conv.size)
    _, channels, height, width = graph.shape(node.output[0])
    numbers = add("Reshape", canvas.numbers(graph), [1, 1, canvas.height, canvas.width])
    padded = add("Pad", numbers, [0, 0, conv.padding, conv.padding] * 2)
    occupancy = add("Cast", padded, to=TensorProto.FLOAT)
    meets_pillar = add(
        "MaxPool", occupancy, kernel_shape=[conv.size] * 2, strides=[conv.stride] * 2
    )
    active = add("Reshape", add("NonZero", add("Reshape", meets_pillar, [-1])), [-1])

    row_length = canvas.width + 2 * conv.padding
    corners = conv.stride * (np.arange(height)[:, None] * row_length + np.arange(width))
    corner = add("Gather", corners.reshape(-1, 1), active)
    flat, features, total = add("Reshape", padded, [-1]), canvas.rows(graph), graph.named(conv.bias)
    for row in range(conv.size):  # one row of the kernel at a time, to hold less
        taps = add("Gather", flat, add("Add", corner, row * row_length + np.arange(conv.size)))
        patches = add("Reshape", add("Gather", features, taps), [-1, conv.size * canvas.channels])
        weights = conv.weights[:, :, row].transpose(2, 1, 0).reshape(-1, channels)
        total = add("Gemm", patches, weights, total)

    results = conv.activated(graph, add("Concat", conv.bias[None], total, axis=0))
    rows = add("Gather", results, _number_map(graph, active, height * width))
    graph.replace(conv.result, as_maps(graph, rows, height, width))


def _number_map(graph: Editor, places: str, size: int) -> str:
    numbers = graph.add("Add", graph.counting(places), np.int64(1))
    narrow = graph.add("Cast", numbers, to=TensorProto.INT32)
    return graph.add("ScatterElements", np.zeros(size, np.int32), places, narrow)
