"""The rules of TensorRT 10's ONNX parser that a detector's graph can break."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from transfusion_py.network.rewriting.editor import GraphEditor, get_attribute
from transfusion_py.network.rewriting.rewrite import fold_constants
from transfusion_py.network.runtime import onnxruntime

# Those of its table that our graphs use. NonZero is left out, for its shape depends on values.
OPERATORS = """Abs Add And BatchNormalization Cast Clip Concat ConstantOfShape Conv ConvTranspose
Cos DequantizeLinear Div Equal Exp Expand Flatten Floor Gather GatherElements Gemm Greater Identity
Less Log MatMul Max MaxPool Min Mod Mul Neg Not OneHot Or Pad Pow QuantizeLinear Range Reciprocal
ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Resize ScatterElements ScatterND Shape Sigmoid
Sin Size Slice Softmax Split Sqrt Squeeze Sub Tanh Tile TopK Transpose Unsqueeze Where"""


def broken_rules(model, inputs):
    graph = GraphEditor(model)
    fold_constants(graph)
    shape, broken = _shapes(graph, inputs), []
    for node in graph.list_nodes():
        first, *others = node.input
        if node.domain or node.op_type not in OPERATORS.split():
            broken.append(f"{node.op_type} is unknown")
        elif node.op_type == "ScatterElements" and (shape[others[0]] > shape[first]).any():
            broken.append("a scatter has more indices than data")
        elif node.op_type == "TopK" and graph.constants.get(others[0], np.inf) > 3840:
            broken.append("K is not fixed, or beyond 3840")
        elif node.op_type == "OneHot" and others[0] not in graph.constants:
            broken.append("the depth of OneHot is not fixed")
        elif node.op_type == "Cast" and get_attribute(node, "to") == TensorProto.DOUBLE:
            broken.append("there is no double")
        elif node.op_type == "QuantizeLinear" and graph.constants[others[1]].any():
            broken.append("a zero point is not 0")
    return sorted(set(broken))


def _shapes(graph, inputs):
    """Those of the scatters' inputs, from a run."""
    names = [name for node in graph.list_nodes("ScatterElements") for name in node.input[:2]]
    model = graph.build_model()
    for i, name in enumerate(names):
        model.graph.node.append(helper.make_node("Shape", [name], [f"shape {i}"]))
        model.graph.output.append(onnx.ValueInfoProto(name=f"shape {i}"))
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    values = session.run([f"shape {i}" for i in range(len(names))], inputs)
    return dict(zip(names, values, strict=False))
