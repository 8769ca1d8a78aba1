"""A lack of memory, which ONNX Runtime really reports here, is told apart from other faults."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import models
from support.clouds import scatter

from transfusion_py import Detector
from transfusion_py.errors import InferenceError, SetupError
from transfusion_py.network.session import OutOfMemoryError


def greedy_model(folder, spared_pillars, floats=2**45, name="greedy"):
    """The probe, which also fills so many floats for each pillar beyond the spared ones."""
    model = onnx.load(models.probe(folder) / "transfusion.onnx")
    constants = {"spared": [spared_pillars], "none": [0], "floats": [floats]}
    model.graph.initializer.extend(
        numpy_helper.from_array(np.array(value), key) for key, value in constants.items()
    )
    next(node for node in model.graph.node if node.output == ["mixed"]).output[0] = "before"
    nodes = [
        helper.make_node("Shape", ["num_points"], ["pillars"]),
        helper.make_node("Sub", ["pillars", "spared"], ["beyond"]),
        helper.make_node("Max", ["beyond", "none"], ["more"]),
        helper.make_node("Mul", ["more", "floats"], ["size"]),
        helper.make_node("ConstantOfShape", ["size"], ["zeros"], name),
        helper.make_node("ReduceSum", ["zeros"], ["zero"]),
        helper.make_node("Add", ["before", "zero"], ["mixed"]),
    ]
    model.graph.node.extend(nodes)
    return models.save(model, folder)


def test_a_frame_that_needs_too_much_memory_has_an_error_of_its_own(tmp_path):
    detector = Detector.load(greedy_model(tmp_path, 50), execution_provider="cpu")
    with pytest.raises(OutOfMemoryError, match="not enough memory") as raised:
        detector(scatter())
    assert raised.value.reason == "inference_failed"
    assert len(detector(scatter(count=20)).boxes) == 1


def test_another_fault_with_alloc_in_its_text_is_no_lack_of_memory(tmp_path):
    folder = greedy_model(tmp_path, 50, floats=-1, name="allocate")
    with pytest.raises(InferenceError, match="allocate") as raised:
        Detector.load(folder, execution_provider="cpu")(scatter())
    assert not isinstance(raised.value, OutOfMemoryError)


def test_a_lack_of_memory_at_load_is_not_blamed_on_the_model(tmp_path):
    with pytest.raises(SetupError, match="not enough memory"):
        Detector.load(greedy_model(tmp_path, 0), execution_provider="cpu")


def test_a_lack_of_memory_ends_a_replay(tmp_path, refusal):
    np.save(tmp_path / "cloud.npy", scatter())
    arguments = "--model", greedy_model(tmp_path / "model", 50), "-o", "out.jsonl"
    assert "not enough memory" in refusal("detect", "cloud.npy", *arguments)
