"""Computes once what does not depend on the inputs, such as the keys' position encoding."""

from onnx import TensorProto, helper, shape_inference

from transfusion_py.network.rewriting.editor import Editor, attribute
from transfusion_py.network.runtime import onnxruntime

# A quantized weight must stay as it is, for the runtime to use its integer kernels.
_NOT_FOLDED = ("DequantizeLinear", "QuantizeLinear", "Random", "Multinomial", "Bernoulli")
_MOST_SHAPE_VALUES = 64


def fold_constants(graph: Editor) -> int:
    """Return the number of nodes that are gone."""
    fixed, folded = {"", *graph.constants}, []
    outputs = {value.name for value in graph.outputs}
    for node in graph.nodes():
        is_plain = not (node.domain or node.op_type.startswith(_NOT_FOLDED))
        if is_plain and fixed.issuperset(node.input) and outputs.isdisjoint(node.output):
            fixed.update(filter(None, node.output))
            folded.append(node)
    readers = graph.consumers()
    needed = [
        name
        for node in folded
        for name in filter(None, node.output)
        if any(reader.output[0] not in fixed for reader in readers[name])
    ]
    if needed:
        part = graph.model_of(folded, [], list(map(helper.make_empty_tensor_value_info, needed)))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        cpu = ["CPUExecutionProvider"]
        session = onnxruntime.InferenceSession(part.SerializeToString(), options, cpu)
        for name, value in zip(needed, session.run(needed, {}), strict=True):
            graph.fix(name, value)
    return len(folded)


def learn_shapes(graph: Editor) -> None:
    """Fill `graph.shapes` for the tensors of float32 and of integers, and drop casts that do nothing."""
    inferred = shape_inference.infer_shapes(graph.model(_MOST_SHAPE_VALUES), data_prop=True).graph
    kinds = {}
    for value in (*inferred.input, *inferred.value_info):
        tensor = value.type.tensor_type
        kinds[value.name] = tensor.elem_type
        is_usual = tensor.elem_type in (TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64)
        if is_usual and tensor.HasField("shape"):
            graph.shapes[value.name] = tuple(size.dim_value or None for size in tensor.shape.dim)
    for cast in graph.nodes("Cast"):
        if kinds.get(cast.input[0]) == attribute(cast, "to"):
            graph.replace(cast.output[0], cast.input[0])
