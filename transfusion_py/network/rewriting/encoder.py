"""Runs the pillar encoder on the real points, which fill less than a third of the slots.

Every unused slot is a row of zeros, and takes part in each maximum. One such row does as well as
many. So pillars are grouped by their number of points, and each group keeps just enough slots to
hold one unused row too, unless the pillar is full.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

from transfusion_py.network.rewriting.editor import Array, Editor, attribute, require
from transfusion_py.network.spec import POINTS_PER_PILLAR

_GROUP_SLOTS = (2, 3, 5, 8, 13, POINTS_PER_PILLAR)


class _Layer(NamedTuple):
    """A linear layer with its batch norm folded in, which a ReLU follows."""

    source: str
    weights: Array
    bias: Array


def rewrite(graph: Editor, peak: NodeProto) -> None:
    """`peak` is the encoder's last ReduceMax."""
    second = _layer_under(graph, peak)
    joined = graph.made_by(second.source, "Concat")
    require(len(joined.input) == 2 and attribute(joined, "axis") in (2, -1))
    points, repeated = joined.input
    first_peak = graph.made_by(graph.before(repeated, "Tile", "Expand"), "ReduceMax")
    require(first_peak.input[0] == points and attribute(first_peak, "keepdims", 1))
    first = _layer_under(graph, first_peak)
    require(len(second.weights) == 2 * len(first.bias))
    _require_masked(graph, first.source)

    counts = graph.add("Cast", "num_points", to=TensorProto.INT64)
    rows = graph.add("Reshape", first.source, [-1, len(first.weights)])
    members, results = [], []
    for fewer, slots in pairwise((0, *_GROUP_SLOTS)):
        members.append(_pillars_with(graph, counts, fewer, slots))
        starts = graph.add("Mul", members[-1], np.int64(POINTS_PER_PILLAR))
        kept = graph.add("Reshape", graph.add("Add", starts, np.arange(slots)[:, None]), [-1])
        results.append(_encoded(graph, graph.add("Gather", rows, kept), slots, first, second))

    order = graph.add("Concat", *members, axis=0)
    places = graph.add("ScatterElements", order, order, graph.counting(order))
    encoded = graph.add("Gather", graph.add("Concat", *results, axis=0), places)
    if attribute(peak, "keepdims", 1):
        encoded = graph.add("Reshape", encoded, [-1, 1, len(second.bias)])
    graph.replace(peak.output[0], encoded)


def _layer_under(graph: Editor, peak: NodeProto) -> _Layer:
    """Of MatMul, perhaps a bias, perhaps a batch norm between two transposes, Relu and `peak`."""
    require(graph.axes(peak) == [1])
    name = graph.made_by(peak.input[0], "Relu").input[0]
    scale, shift = np.ones(1), np.zeros(1)
    if graph.is_made_by(name, "Transpose"):
        norm = graph.made_by(_unswapped(graph, name), "BatchNormalization")
        gain, offset, mean, variance = (graph.constant(x).astype(float) for x in norm.input[1:])
        scale = gain / np.sqrt(variance + attribute(norm, "epsilon", 1e-5))
        shift, name = offset - mean * scale, _unswapped(graph, norm.input[0])
    if graph.is_made_by(name, "Add"):
        name, bias = sorted(graph.made_by(name, "Add").input, key=graph.constants.__contains__)
        require(graph.constant(bias).ndim == 1)
        shift = shift + graph.constant(bias) * scale
    source, matrix = graph.made_by(name, "MatMul").input
    weights = graph.constant(matrix)
    require(weights.ndim == 2 and weights.dtype == np.float32)
    biases = np.broadcast_to(shift, weights.shape[1])
    return _Layer(source, (weights * scale).astype(np.float32), biases.astype(np.float32))


def _unswapped(graph: Editor, name: str) -> str:
    transpose = graph.made_by(name, "Transpose")
    require(attribute(transpose, "perm") == [0, 2, 1])
    return transpose.input[0]


def _require_masked(graph: Editor, features: str) -> None:
    """They must be multiplied by `slot < num_points`."""
    require(graph.shapes.get(features, ())[1:2] in [(POINTS_PER_PILLAR,), (None,)])
    factors = graph.made_by(features, "Mul").input
    masks = [name for name in factors if "voxels" not in graph.ancestors(name)]
    require(len(masks) == 1)
    test = graph.made_by(graph.before(masks[0], "Cast", "Unsqueeze", "Reshape"), "Greater", "Less")
    counts, slots = test.input if test.op_type == "Greater" else reversed(test.input)
    require(graph.before(counts, "Cast", "Unsqueeze", "Reshape") == "num_points")
    slots = graph.before(slots, "Cast", "Unsqueeze", "Reshape")
    if slots in graph.constants:
        require(np.array_equal(graph.constant(slots).ravel(), np.arange(POINTS_PER_PILLAR)))
    else:
        start, _, step = graph.made_by(slots, "Range").input
        require(graph.constant(start) == 0 and graph.constant(step) == 1)


def _pillars_with(graph: Editor, counts: str, least: int, slots: int) -> str:
    """The numbers of the pillars that need more than `least` slots, and no more than `slots`."""
    too_many = slots if slots < POINTS_PER_PILLAR else np.iinfo(np.int32).max
    above = graph.add("Greater", counts, np.int64(least - 1))
    inside = graph.add("And", above, graph.add("Less", counts, np.int64(too_many)))
    return graph.add("Reshape", graph.add("NonZero", inside), [-1])


def _encoded(graph: Editor, rows: str, slots: int, first: _Layer, second: _Layer) -> str:
    """The rows come slot by slot. What a pillar's points share is added after their maximum."""

    def peak(values: str, width: int) -> str:
        by_slot = graph.add("Reshape", values, [slots, -1, width])
        return graph.add("ReduceMax", by_slot, axes=[0], keepdims=0)

    of_point, of_pillar = np.split(second.weights, 2)
    points = graph.add("Relu", graph.add("Gemm", rows, first.weights, first.bias))
    own = peak(graph.add("MatMul", points, of_point), len(second.bias))
    shared = graph.add("Gemm", peak(points, len(first.bias)), of_pillar, second.bias)
    return graph.add("Relu", graph.add("Add", own, shared))
