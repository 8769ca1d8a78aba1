"""Rewrite: computes attention in blocks, so that its scores are never all in memory."""

from onnx import NodeProto

from transfusion_py.network.rewriting.editor import GraphEditor, get_attribute, require

_MIN_SCORES = 1 << 22  # a smaller score matrix fits in the processor's cache anyway


def rewrite(graph: GraphEditor, mixing: NodeProto) -> None:
    """Replace MatMul, Softmax, MatMul with MultiHeadAttention. `mixing` is the second MatMul."""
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
