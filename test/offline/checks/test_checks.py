"""`model check` on models broken in the known ways, and `doctor` on the machine."""

import re
from importlib import metadata

import numpy as np
import onnx
import pytest
from support import models
from support.stored import SIX_TENSOR_MODEL

from transfusion_py.geometry.boxes import Boxes
from transfusion_py.network.models import find_model
from transfusion_py.offline.checks.model_checks import check_provider_agreement


def changed(name, *steps):
    """The stored model, with operators added after one output. A step is a type and a constant."""
    model, source = onnx.load(find_model(SIX_TENSOR_MODEL).onnx_path), f"{name} 0"
    for node in model.graph.node:
        node.output[:] = [source if output == name else output for output in node.output]
    for i, (kind, constant) in enumerate(steps, 1):
        target = name if i == len(steps) else f"{name} {i}"
        inputs = [source] if constant is None else [source, f"constant {i}"]
        if constant is not None:
            model.graph.initializer.append(onnx.numpy_helper.from_array(constant, inputs[1]))
        model.graph.node.append(
            onnx.helper.make_node(
                kind, inputs, [target], **({"axis": 1} if kind == "Gather" else {})
            )
        )
        source = target
    return model


def exchanged():
    model, names = (
        changed("bbox_pred0", ("Identity", None)),
        {"bbox_pred0": "dir_cls_pred0", "dir_cls_pred0": "bbox_pred0"},
    )
    for node in model.graph.node:
        node.output[:] = [names.get(output, output) for output in node.output]
    for output in model.graph.output:
        output.name = names.get(output.name, output.name)
    return model


def with_plugin():
    model = changed("cls_score0", ("ScaledDotProductAttentionTRT", None))
    model.graph.node[-1].domain = "mmdeploy"
    return model


def intact():
    return onnx.load(find_model(SIX_TENSOR_MODEL).onnx_path)


SWAP = "Gather", np.array([1, 0])
BROKEN = {
    "exchanged outputs": (exchanged, {}, "tensors .*exchanged"),
    "raw logits": (
        lambda: changed(
            "cls_score0", ("Add", np.float32(1e-6)), ("Log", None), ("Add", np.float32(1))
        ),
        {},
        "scores .*raw logits",
    ),
    "quarter turn": (
        lambda: changed("dir_cls_pred0", SWAP, ("Mul", np.float32([[1], [-1]]))),
        {},
        "heading .*quarter turn",
    ),
    "sine and cosine": (
        lambda: changed("dir_cls_pred0", SWAP),
        {},
        "heading .*the sine, then the cosine",
    ),
    "sizes": (
        lambda: changed("bbox_pred0", ("Gather", np.array([0, 1, 2, 4, 3, 5, 6, 7]))),
        {},
        "size .*exchanged",
    ),
    "larger grid": (
        intact,
        {
            "point_cloud_range": [-92.16, -92.16, -3, 92.16, 92.16, 7],
            "voxel_size": [0.24, 0.24, 10],
        },
        "tensors .*grid of 768",
    ),
    "coarser grid": (
        intact,
        {"point_cloud_range": [-102.4, -102.4, -3, 102.4, 102.4, 7], "voxel_size": [0.4, 0.4, 10]},
        "the grid fit",
    ),
    "plugin": (with_plugin, {}, "operators .*mmdeploy"),
}


def test_the_builtin_model_passes(cli):
    out = cli("model", "check", "builtin").out
    assert {"hash", "operators", "tensors", "cars", "place", "size", "heading"} <= {
        line.split()[1] for line in out.splitlines() if line.split()[0] == "ok"
    }
    assert find_model("builtin").onnx_path.stat().st_size < 4e6


@pytest.mark.parametrize("trap", BROKEN)
@pytest.mark.slow
def test_a_known_trap_is_named(cli, tmp_path, trap):
    make, grid, words = BROKEN[trap]
    folder = models.save(
        make(), tmp_path / "model", **{**find_model(SIX_TENSOR_MODEL).own_parameters(), **grid}
    )
    done = cli("model", "check", folder, check=False)
    assert done.status == 1
    assert re.search(f"FAIL .*{words}", done.out), done.out


def test_a_provider_whose_boxes_differ_fails():
    boxes = Boxes.from_arrays([(10 * i, 0, 1, 4, 2, 1.5, 0) for i in range(9)], [1] * 9, 0.9)
    assert [
        check_provider_agreement("cuda", [boxes], [theirs], 0.1).level
        for theirs in (boxes[::-1], boxes[1:])
    ] == ["ok", "FAIL"]


def test_doctor_spots_both_runtimes(cli, monkeypatch):
    assert "transfusion simulate" in cli("doctor").out
    monkeypatch.setattr(metadata, "version", lambda name: "1.0")
    done = cli("doctor", check=False)
    assert (done.status, "both installed" in done.out) == (1, True)
