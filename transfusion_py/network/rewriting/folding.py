"""Constant folding and shape inference, which prepare a graph for the other rewrites."""

from onnx import TensorProto, helper, shape_inference

from transfusion_py.network.rewriting.editor import GraphEditor, get_attribute
from transfusion_py.network.runtime import onnxruntime

# A quantized weight must stay as it is, for the runtime to use its integer kernels.
_NOT_FOLDED = ("DequantizeLinear", "QuantizeLinear", "Random", "Multinomial", "Bernoulli")
_MAX_SHAPE_VALUES = 64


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
