"""Both networks' exported graphs, against PyTorch."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support import tensorrt

pytest.importorskip("torch")

import torch

import transfusion_py
from transfusion_py import Detector
from transfusion_py.errors import ModelError
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.network import spec
from transfusion_py.network.models import BUILTIN_FOLDER
from transfusion_py.network.runtime import onnxruntime
from transfusion_py.network.small.graphs import WEIGHTS_KEY
from transfusion_py.offline.training.checkpoint import build_network, read_weights
from transfusion_py.offline.training.examples import Example
from transfusion_py.offline.training.legacy.dense_network import DenseNetwork
from transfusion_py.offline.training.recipe import build_model_config
from transfusion_py.offline.training.simulated import SimulatedStreets

pytestmark = pytest.mark.heavy

CONFIG = build_model_config()


@pytest.fixture(scope="module")
def street():
    torch.set_num_threads(1)
    return SimulatedStreets(1)("export")[0]


def share_that_agrees(first, second):
    """Rounding may exchange proposals of equal rank, so each is held against its nearest."""
    ours, theirs = (np.concatenate(list(outputs), 1)[0].T for outputs in (first, second))
    ours = ours[ours[:, :5].any(axis=1)]
    return (abs(ours[:, None] - theirs).max(axis=2).min(axis=1) < 1e-3).mean()


def round_to_half_precision(model):
    """Round every node's result, which is the worst that a runtime in fp16 can do."""
    model = onnx.shape_inference.infer_shapes(model)
    floats = {
        v.name for v in model.graph.value_info if v.type.tensor_type.elem_type == TensorProto.FLOAT
    }
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        for i, name in enumerate(node.output):
            if name in floats:
                node.output[i] = f"{name} exact"
                nodes.append(
                    helper.make_node(
                        "Cast", [node.output[i]], [f"{name} half"], to=TensorProto.FLOAT16
                    )
                )
                nodes.append(
                    helper.make_node("Cast", [f"{name} half"], [name], to=TensorProto.FLOAT)
                )
    graph = helper.make_graph(
        nodes, "half", model.graph.input, model.graph.output, model.graph.initializer
    )
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def open_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def test_the_small_networks_graphs_take_any_number_of_rows(street, tmp_path):
    folder = shutil.copytree(BUILTIN_FOLDER, tmp_path / "mine")
    network = build_network(CONFIG, read_weights(folder, CONFIG))
    with torch.no_grad():  # Then even a lone post is proposed.
        network.backbone.heat[1].bias += 20
    network.export(folder)
    detector = Detector.load(folder)
    post = np.float32([(5.1, 0.1, z, 0, 0) for z in (0, 0.5, 1)])
    for rows in (post, street.rows[abs(street.rows[:, :2]).max(axis=1) < 15]):
        expected = network.detect(Example(rows, Boxes.empty(), Boxes.empty()))
        found = detector.runner.run(detector(rows).prepared.pillars).outputs
        assert share_that_agrees(expected.values(), found.values()) > 0.97

    nodes = onnx.load(folder / "transfusion.onnx").graph.node
    casts = {node.output[0] for node in nodes if node.op_type == "Cast"}
    assert casts.isdisjoint(node.input[1] for node in nodes if node.op_type == "Gather")
    refiner = onnx.load(folder / "refiner.onnx")
    assert bytes(Path(transfusion_py.__file__).parent) not in refiner.SerializeToString()
    helper.set_model_props(refiner, {WEIGHTS_KEY: "other"})
    onnx.save(refiner, folder / "refiner.onnx")
    with pytest.raises(ModelError, match="different weights"):
        Detector.load(folder)


def test_the_dense_networks_graph_suits_tensorrt_and_half_precision(street, tmp_path):
    torch.manual_seed(0)
    network = DenseNetwork(CONFIG).eval()
    inputs = network.preprocess(street).onnx_inputs()
    with torch.no_grad():
        network.refiner.values.weight[6:8] = network.refiner.values.bias[6:8] = 0  # no axis at all
    network.export(tmp_path)
    model = onnx.load(tmp_path / "transfusion.onnx")
    exact = open_session(model).run(None, inputs)
    assert share_that_agrees(network.detect(street).values(), exact) > 0.9
    norms = [node.input[1] for node in model.graph.node if node.op_type == "BatchNormalization"]
    assert all("refiner" in name for name in norms)  # none over the pillars
    assert any("refiner" in tensor.name for tensor in model.graph.initializer)

    half = open_session(round_to_half_precision(model))
    assert not np.array_equal(half.run(None, inputs)[1], exact[1])
    for pillars in (1, spec.MAX_PILLARS):
        each = spec.make_pillars(np.arange(pillars) * 4, CONFIG)
        assert tensorrt.broken_rules(model, each) == []
        assert all(np.isfinite(values).all() for values in half.run(None, each))
