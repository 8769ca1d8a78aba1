"""Quantizes a graph's convolutions with ONNX Runtime's own tools."""

import contextlib
import io
import logging
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import version_converter

from transfusion_py.errors import ModelError, summarize_error
from transfusion_py.network import hardware
from transfusion_py.network.providers import Graph
from transfusion_py.network.rewriting.editor import GraphEditor
from transfusion_py.network.rewriting.rewrite import infer_tensor_shapes
from transfusion_py.network.runtime import import_quantization_tools
from transfusion_py.network.spec import Tensors

_MIN_OPSET = 13  # the first opset with a scale per channel
_MIN_STORED_ZEROS = 1 << 16  # an all-zero constant of this size becomes a ConstantOfShape node
# A convolution with fewer output channels gives a heat map. Rounding would reorder its peaks.
_MIN_OUTPUT_CHANNELS = 16


def quantize(graph: Graph, target: Path, frames: Sequence[Tensors], keep_float: int) -> int:
    """Write the graph to `target` with int8 convolutions, and return how many those are.

    The value ranges are calibrated on `frames`. The first `keep_float` convolutions stay in
    float32. Raise ModelError if the graph cannot be quantized.
    """
    source = graph.model.onnx_path
    try:
        model, convolutions = _prepare_graph(graph.content)
    except Exception as error:  # the errors of ONNX and protobuf share no base class
        raise ModelError(
            f"{source} cannot be prepared for int8: {summarize_error(error)}"
        ) from error
    if any(node.op_type == "QuantizeLinear" for node in model.graph.node):
        raise ModelError(f"{source} is quantized already. Name its source instead.")
    if not convolutions:
        raise ModelError(f"{source} has no convolution to quantize. Run it as it is.")
    tools, chosen = (
        import_quantization_tools(),
        convolutions[min(keep_float, len(convolutions) - 1) :],
    )
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch, _quiet_root_logger():
        onnx.save(model, prepared := Path(scratch, "prepared.onnx"))
        tools.quantize_static(
            prepared,
            target,
            _CalibrationReader(frames),
            quant_format=tools.QuantFormat.QDQ,
            op_types_to_quantize=["Conv", "Relu", "Gather", "Reshape", "Gemm"],
            nodes_to_quantize=[name for names in chosen for name in names],
            per_channel=True,
            # Without VNNI, x86 adds pairs of products in 16 bits, which weights of 8 bits overflow.
            reduce_range=not has_exact_int8(),
            activation_type=tools.QuantType.QUInt8,
            weight_type=tools.QuantType.QInt8,
            calibration_providers=["CPUExecutionProvider"],
        )
    return len(chosen)


def has_exact_int8() -> bool:
    """Return whether this processor sums products of bytes in 32 bits, as VNNI and Arm do."""
    return not hardware.cpu_has("sse2") or any(map(hardware.cpu_has, ("avx512vnni", "avxvnni")))


class _CalibrationReader:
    """Hands frames to ONNX Runtime's calibration, one at a time."""

    def __init__(self, frames: Sequence[Tensors]) -> None:
        self._frames = iter(frames)

    def get_next(self) -> Tensors | None:
        return next(self._frames, None)


def _prepare_graph(content: Path | bytes) -> tuple[onnx.ModelProto, list[list[str]]]:
    """Return the graph without its stored zeros, and the nodes to quantize in it."""
    graph = GraphEditor(onnx.load(io.BytesIO(content) if isinstance(content, bytes) else content))
    for name, value in list(graph.constants.items()):
        if value.size >= _MIN_STORED_ZEROS and value.dtype == np.float32 and not value.any():
            graph.replace(name, graph.add("ConstantOfShape", list(value.shape)))
    infer_tensor_shapes(graph)
    model = graph.build_model()
    if graph.opsets[""] < _MIN_OPSET:
        model = version_converter.convert_version(model, _MIN_OPSET)
    for number, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{number}"
    graph = GraphEditor(model)
    return model, _find_convolutions(graph) or _find_sparse_convolutions(graph)


def _find_convolutions(graph: GraphEditor) -> list[list[str]]:
    """Return the node names of each wide 2-D convolution and its ReLU.

    The convolution that reads the scattered pillars is left out, and stays in float32.
    """
    readers, names = graph.find_consumers(), []
    for conv in graph.list_nodes("Conv"):
        weights = graph.constants.get(conv.input[1])
        if weights is None or weights.ndim != 4 or len(weights) < _MIN_OUTPUT_CHANNELS:
            continue
        source = graph.trace_back(conv.input[0], "Reshape", "Transpose")
        if not graph.is_made_by(source, "ScatterElements", "ScatterND"):
            relus = [node.name for node in readers[conv.output[0]] if node.op_type == "Relu"]
            names.append([conv.name, *relus])
    return names


def _find_sparse_convolutions(graph: GraphEditor) -> list[list[str]]:
    """Return the node names of each sparse convolution: a Gather, a Reshape, a Gemm and a ReLU."""
    readers, names = graph.find_consumers(), []
    for gather in graph.list_nodes("Gather"):
        chain = [gather]
        for op_type in ("Reshape", "Gemm", "Relu"):
            chain += [node for node in readers[chain[-1].output[0]] if node.op_type == op_type]
        if [node.op_type for node in chain] == ["Gather", "Reshape", "Gemm", "Relu"]:
            names.append([node.name for node in chain])
    return names


@contextlib.contextmanager
def _quiet_root_logger() -> Iterator[None]:
    """Hide the advice that ONNX Runtime's tools give on the root logger. It does not apply here."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
