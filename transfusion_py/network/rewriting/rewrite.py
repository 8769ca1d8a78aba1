"""Folds a graph's constants, and applies each rewrite wherever the graph's structure fits it."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import onnx
from onnx import NodeProto, TensorProto, helper, shape_inference
from onnx.external_data_helper import uses_external_data

from transfusion_py.network.providers import Target
from transfusion_py.network.rewriting import encoder
from transfusion_py.network.rewriting.convolution import convolve_sparsely, replace_scatter
from transfusion_py.network.rewriting.editor import (
    GraphEditor,
    MismatchError,
    get_attribute,
    require,
)
from transfusion_py.network.rewriting.winograd import Winograd
from transfusion_py.network.runtime import onnxruntime

_MIN_OPSET = 11

# A quantized weight must stay as it is, for the runtime to use its integer kernels.
_NOT_FOLDED = ("DequantizeLinear", "QuantizeLinear", "Random", "Multinomial", "Bernoulli")
_MAX_SHAPE_VALUES = 64

_MIN_SCORES = 1 << 22  # a smaller score matrix fits in the processor's cache anyway


class _Rewrite(NamedTuple):
    """One rewrite, and where it is tried.

    Attributes:
        name: Its name in the log and in run records.
        op_type: The type of the nodes that it is tried on.
        apply: Rewrites the graph at one node, or raises MismatchError.
        targets: The hardware and precisions that it is used for.
    """

    name: str
    op_type: str
    apply: Callable[[GraphEditor, NodeProto], None]
    targets: tuple[Target, ...]


def _list_rewrites() -> list[_Rewrite]:
    # On a GPU dense work is cheap, and shapes should not depend on values.
    on_cpu = Target.CPU, Target.INT8
    return [
        _Rewrite("encoder on real points", "ReduceMax", encoder.rewrite, on_cpu),
        _Rewrite("sparse first convolution", "Conv", convolve_sparsely, on_cpu),
        _Rewrite("no stored canvas", "Reshape", replace_scatter, tuple(Target)),
        _Rewrite("attention in blocks", "MatMul", compute_attention_in_blocks, on_cpu),
        _Rewrite("Winograd convolutions", "Conv", Winograd(), (Target.CPU,)),
    ]


def rewrite_graph(path: Path, target: Target) -> tuple[bytes, tuple[str, ...]] | None:
    """Return a rewritten ONNX file's bytes and the rewrites' names, or None if none applies."""
    if (graph := _load_editor(path)) is None:
        return None
    folded = fold_constants(graph)
    infer_tensor_shapes(graph)
    applied = []
    for rewrite in _list_rewrites():
        if target not in rewrite.targets:
            continue
        for node in graph.list_nodes(rewrite.op_type):
            with suppress(MismatchError):
                rewrite.apply(graph, node)
                applied.append(rewrite.name)
    if not applied:
        return None
    if folded:
        applied.insert(0, "constants folded")
    return graph.build_model().SerializeToString(), tuple(dict.fromkeys(applied))


def _load_editor(path: Path) -> GraphEditor | None:
    """Load an ONNX file. Return None if it has subgraphs, external data or too old an opset."""
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    has_subgraphs = any(a.HasField("g") or a.graphs for node in graph.node for a in node.attribute)
    if has_subgraphs or model.functions or graph.sparse_initializer:
        return None
    if any(map(uses_external_data, graph.initializer)):
        return None
    editor = GraphEditor(model)
    return editor if editor.opsets.get("", 0) >= _MIN_OPSET else None


def fold_constants(graph: GraphEditor) -> int:
    """Precompute the constant nodes, such as a position encoding, and return their count."""
    fixed, folded = {"", *graph.constants}, []
    outputs = {value.name for value in graph.outputs}
    for node in graph.list_nodes():
        is_plain = not (node.domain or node.op_type.startswith(_NOT_FOLDED))
        if is_plain and fixed.issuperset(node.input) and outputs.isdisjoint(node.output):
            fixed.update(filter(None, node.output))
            folded.append(node)
    readers = graph.find_consumers()
    needed = [
        name
        for node in folded
        for name in filter(None, node.output)
        if any(reader.output[0] not in fixed for reader in readers[name])
    ]
    if needed:
        part = graph.build_submodel(
            folded, [], list(map(helper.make_empty_tensor_value_info, needed))
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        cpu = ["CPUExecutionProvider"]
        session = onnxruntime.InferenceSession(part.SerializeToString(), options, cpu)
        for name, value in zip(needed, session.run(needed, {}), strict=True):
            graph.set_constant(name, value)
    return len(folded)


def infer_tensor_shapes(graph: GraphEditor) -> None:
    """Fill `graph.shapes` for float32 and integer tensors, and drop casts that do nothing."""
    inferred = shape_inference.infer_shapes(
        graph.build_model(_MAX_SHAPE_VALUES), data_prop=True
    ).graph
    kinds = {}
    for value in (*inferred.input, *inferred.value_info):
        tensor = value.type.tensor_type
        kinds[value.name] = tensor.elem_type
        is_usual = tensor.elem_type in (TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64)
        if is_usual and tensor.HasField("shape"):
            graph.shapes[value.name] = tuple(size.dim_value or None for size in tensor.shape.dim)
    for cast in graph.list_nodes("Cast"):
        if kinds.get(cast.input[0]) == get_attribute(cast, "to"):
            graph.replace(cast.output[0], cast.input[0])


def compute_attention_in_blocks(graph: GraphEditor, mixing: NodeProto) -> None:
    """Replace MatMul, Softmax, MatMul with MultiHeadAttention. `mixing` is the second MatMul.

    Its scores are then never all in memory.
    """
    weights, value = mixing.input
    softmax = graph.require_producer(weights, "Softmax")
    require(get_attribute(softmax, "axis", -1 if graph.opsets[""] >= 13 else 1) in (2, -1))
    query, key = graph.require_producer(softmax.input[0], "MatMul").input
    require(len(graph.require_shape(query)) == 3)
    heads, queries, width = graph.require_shape(query)
    keys = graph.require_shape(key)[-1]
    require(graph.require_shape(key) == (heads, width, keys))
    require(graph.require_shape(value) == (heads, keys, width))
    require(heads * queries * keys >= _MIN_SCORES)

    def to_tokens(values: str, order: list[int]) -> str:
        return graph.add(
            "Reshape", graph.add("Transpose", values, perm=order), [1, -1, heads * width]
        )

    tokens = to_tokens(query, [1, 0, 2]), to_tokens(key, [2, 0, 1]), to_tokens(value, [1, 0, 2])
    mixed = graph.add(
        "MultiHeadAttention", *tokens, domain="com.microsoft", num_heads=heads, scale=1.0
    )
    by_head = graph.add("Reshape", mixed, [queries, heads, width])
    graph.replace(mixing.output[0], graph.add("Transpose", by_head, perm=[1, 0, 2]))
