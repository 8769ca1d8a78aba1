"""Computes attention in blocks, so that its scores are never all held at once."""

from onnx import NodeProto

from transfusion_py.network.rewriting.editor import Editor, attribute, require

_LEAST_SCORES = 1 << 22  # fewer stay in the processor's cache anyway


def rewrite(graph: Editor, mixing: NodeProto) -> None:
    """`mixing` is the second MatMul of MatMul, Softmax and MatMul."""
    weights, value = mixing.input
    softmax = graph.made_by(weights, "Softmax")
    require(attribute(softmax, "axis", -1 if graph.opsets[""] >= 13 else 1) in (2, -1))
    query, key = graph.made_by(softmax.input[0], "MatMul").input
    require(len(graph.shape(query)) == 3)
    heads, queries, width = graph.shape(query)
    keys = graph.shape(key)[-1]
    require((graph.shape(key), graph.shape(value)) == ((heads, width, keys), (heads, keys, width)))
    require(heads * queries * keys >= _LEAST_SCORES)

    def by_token(values: str, order: list[int]) -> str:
        return graph.add(
            "Reshape", graph.add("Transpose", values, perm=order), [1, -1, heads * width]
        )

    tokens = by_token(query, [1, 0, 2]), by_token(key, [2, 0, 1]), by_token(value, [1, 0, 2])
    mixed = graph.add(
        "MultiHeadAttention", *tokens, domain="com.microsoft", num_heads=heads, scale=1.0
    )
    by_head = graph.add("Reshape", mixed, [queries, heads, width])
    graph.replace(mixing.output[0], graph.add("Transpose", by_head, perm=[1, 0, 2]))
