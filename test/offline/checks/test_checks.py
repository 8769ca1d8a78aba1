"""`model check` on models broken in the known ways, and `doctor`."""

import re
import shlex
from importlib import metadata

import numpy as np
import onnx
import pytest
from support import bags, models, scenes
from support.clouds import cloud_bytes, flat_street

from transfusion_py.geometry.boxes import Boxes
from transfusion_py.messages import cdr
from transfusion_py.network.models import find_model
from transfusion_py.offline.checks.model_checks import check_provider_agreement


def changed(name, *steps):
    """The built-in model, with operators added after one output. A step is a type and a constant."""
    model, source = onnx.load(find_model("builtin").onnx_path), f"{name} 0"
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
    return onnx.load(find_model("builtin").onnx_path)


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
        make(), tmp_path / "model", **{**find_model("builtin").own_parameters(), **grid}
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


def recording(path, points, *extra, frame_id="lidar", poses=True):
    messages = [
        (*m[:3], cloud_bytes(cdr.read_header(m[3])[0], points, frame_id))
        if m[0] == "/points"
        else m
        for m in bags.drive(3, poses=poses)
    ]
    return bags.write(
        path, [*extra, *messages, ("/rear", *next(m for m in messages if m[0] == "/points")[1:])]
    )


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda p: recording(p, flat_street(0, 255), frame_id="base_link"), ""),
        (
            lambda p: recording(p, flat_street(2, 255), bags.mounting()),
            "-p model_frame_id:=base_link",
        ),
        (
            lambda p: recording(p, flat_street(1.7, 0.99), poses=False),
            "-p intensity_scale:=255 --mount 0,0,1.7,0,0,0 -p densification_num_past_frames:=0",
        ),
    ],
)
@pytest.mark.slow
def test_doctor_ends_with_a_command_that_works(cli, tmp_path, make, options):
    make(tmp_path / "my bag")
    command = cli("doctor", "my bag", "--model", "builtin").out.splitlines()[-1].strip()
    start = "transfusion detect 'my bag' -o detections.jsonl --topic /points --model builtin"
    assert command == f"{start} {options}".strip()
    assert cli(*shlex.split(command)[1:], "-p", "execution_provider:=cpu").err == ""
    assert [line["status"] for line in scenes.read(tmp_path / "detections.jsonl")] == ["ok"] * 3


def test_doctor_spots_both_runtimes(cli, monkeypatch):
    assert "transfusion simulate" in cli("doctor").out
    monkeypatch.setattr(metadata, "version", lambda name: "1.0")
    done = cli("doctor", check=False)
    assert (done.status, "both installed" in done.out) == (1, True)
