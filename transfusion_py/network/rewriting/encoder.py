"""Rewrite: runs the pillar encoder on the real points, and skips most of the zero padding.

A pillar has 20 slots for points, and real points fill under a third of them. An unused slot is a
row of zeros that takes part in the max pooling, where one such row has the same effect as many.
So pillars are grouped by their number of points. Each group keeps just enough slots for its points
and one row of zeros, unless the pillar is full.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

from transfusion_py.network.rewriting.editor import Array, GraphEditor, get_attribute, require
from transfusion_py.network.spec import NUM_POINTS, POINTS_PER_PILLAR, VOXELS

_GROUP_SLOTS = (2, 3, 5, 8, 13, POINTS_PER_PILLAR)


class _Layer(NamedTuple):
    """A linear layer with its batch norm folded in, which a ReLU follows."""

    source: str
    weights: Array
    bias: Array


def rewrite(graph: GraphEditor, reduce_max: NodeProto) -> None:
    """Replace the two-layer encoder that ends in `reduce_max` with one per group of pillars."""
    second = _match_layer(graph, reduce_max)
    joined = graph.require_producer(second.source, "Concat")
    require(len(joined.input) == 2 and get_attribute(joined, "axis") in (2, -1))
    points, repeated = joined.input
    first_reduce_max = graph.require_producer(
        graph.trace_back(repeated, "Tile", "Expand"), "ReduceMax"
    )
    require(first_reduce_max.input[0] == points and get_attribute(first_reduce_max, "keepdims", 1))
    first = _match_layer(graph, first_reduce_max)
    require(len(second.weights) == 2 * len(first.bias))
    _require_masked(graph, first.source)

    counts = graph.add("Cast", NUM_POINTS, to=TensorProto.INT64)
    rows = graph.add("Reshape", first.source, [-1, len(first.weights)])
    members, results = [], []
    for fewer, slots in pairwise((0, *_GROUP_SLOTS)):
        members.append(_select_pillars(graph, counts, fewer, slots))
        starts = graph.add("Mul", members[-1], np.int64(POINTS_PER_PILLAR))
        kept = graph.add("Reshape", graph.add("Add", starts, np.arange(slots)[:, None]), [-1])
        results.append(_encode_group(graph, graph.add("Gather", rows, kept), slots, first, second))

    order = graph.add("Concat", *members, axis=0)
    positions = graph.add("ScatterElements", order, order, graph.add_range(order))
    encoded = graph.add("Gather", graph.add("Concat", *results, axis=0), positions)
    if get_attribute(reduce_max, "keepdims", 1):
        encoded = graph.add("Reshape", encoded, [-1, 1, len(second.bias)])
    graph.replace(reduce_max.output[0], encoded)


def _match_layer(graph: GraphEditor, reduce_max: NodeProto) -> _Layer:
    """Match the layer before a ReduceMax: MatMul, an optional bias and batch norm, and Relu."""
    require(graph.get_axes(reduce_max) == [1])
    name = graph.require_producer(reduce_max.input[0], "Relu").input[0]
    scale, shift = np.ones(1), np.zeros(1)
    if graph.is_made_by(name, "Transpose"):
        norm = graph.require_producer(_match_transpose(graph, name), "BatchNormalization")
        gain, offset, mean, variance = (
            graph.require_constant(x).astype(float) for x in norm.input[1:]
        )
        scale = gain / np.sqrt(variance + get_attribute(norm, "epsilon", 1e-5))
        shift, name = offset - mean * scale, _match_transpose(graph, norm.input[0])
    if graph.is_made_by(name, "Add"):
        name, bias = sorted(
            graph.require_producer(name, "Add").input, key=graph.constants.__contains__
        )
        require(graph.require_constant(bias).ndim == 1)
        shift = shift + graph.require_constant(bias) * scale
    source, matrix = graph.require_producer(name, "MatMul").input
    weights = graph.require_constant(matrix)
    require(weights.ndim == 2 and weights.dtype == np.float32)
    biases = np.broadcast_to(shift, weights.shape[1])
    return _Layer(source, (weights * scale).astype(np.float32), biases.astype(np.float32))


def _match_transpose(graph: GraphEditor, name: str) -> str:
    """Return the input of the Transpose that gives `name` by swapping the last two axes."""
    transpose = graph.require_producer(name, "Transpose")
    require(get_attribute(transpose, "perm") == [0, 2, 1])
    return transpose.input[0]


def _require_masked(graph: GraphEditor, features: str) -> None:
    """Require that the features of unused slots are zeroed by the mask `slot < num_points`."""
    require(graph.shapes.get(features, ())[1:2] in [(POINTS_PER_PILLAR,), (None,)])
    factors = graph.require_producer(features, "Mul").input
    masks = [name for name in factors if VOXELS not in graph.find_ancestors(name)]
    require(len(masks) == 1)
    test = graph.require_producer(
        graph.trace_back(masks[0], "Cast", "Unsqueeze", "Reshape"), "Greater", "Less"
    )
    counts, slots = test.input if test.op_type == "Greater" else reversed(test.input)
    require(graph.trace_back(counts, "Cast", "Unsqueeze", "Reshape") == NUM_POINTS)
    slots = graph.trace_back(slots, "Cast", "Unsqueeze", "Reshape")
    if slots in graph.constants:
        require(np.array_equal(graph.require_constant(slots).ravel(), np.arange(POINTS_PER_PILLAR)))
    else:
        start, _, step = graph.require_producer(slots, "Range").input
        require(graph.require_constant(start) == 0 and graph.require_constant(step) == 1)


def _select_pillars(graph: GraphEditor, counts: str, min_points: int, slots: int) -> str:
    """Add the indices of the pillars with at least `min_points` points that fit in `slots`."""
    too_many = slots if slots < POINTS_PER_PILLAR else np.iinfo(np.int32).max
    above = graph.add("Greater", counts, np.int64(min_points - 1))
    inside = graph.add("And", above, graph.add("Less", counts, np.int64(too_many)))
    return graph.add("Reshape", graph.add("NonZero", inside), [-1])


def _encode_group(graph: GraphEditor, rows: str, slots: int, first: _Layer, second: _Layer) -> str:
    """Add the encoder for one group of pillars, whose `rows` are ordered slot by slot.

    The part of the second layer that all of a pillar's points share is added after their maximum.
    """

    def add_maximum(values: str, width: int) -> str:
        by_slot = graph.add("Reshape", values, [slots, -1, width])
        return graph.add("ReduceMax", by_slot, axes=[0], keepdims=0)

    point_weights, pillar_weights = np.split(second.weights, 2)
    points = graph.add("Relu", graph.add("Gemm", rows, first.weights, first.bias))
    own = add_maximum(graph.add("MatMul", points, point_weights), len(second.bias))
    shared = graph.add("Gemm", add_maximum(points, len(first.bias)), pillar_weights, second.bias)
    return graph.add("Relu", graph.add("Add", own, shared))
