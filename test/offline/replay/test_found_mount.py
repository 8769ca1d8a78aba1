"""Under a mount that nobody gave, every command moves boxes and points alike."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import bags, rides, scenes

from transfusion_py import Config
from transfusion_py.geometry import transforms
from transfusion_py.offline.evaluation.evaluation import EvaluationOptions, evaluate
from transfusion_py.offline.evaluation.metrics import METRICS
from transfusion_py.offline.evaluation.pairing import load_pair_points
from transfusion_py.offline.recordings.detection_sets import read_detection_set
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.labels import parse_label
from transfusion_py.offline.replay.loop import Replay
from transfusion_py.offline.replay.options import InputOptions, TimeWindow
from transfusion_py.offline.replay.perturb import Perturbation
from transfusion_py.offline.replay.stored_boxes import (
    CloudInput,
    list_clouds,
    pair_with_clouds,
    read_labelled,
)
from transfusion_py.offline.reports.scenes import SceneReader

TILTED = transforms.from_euler(0, 0, 2.4, 5, 20, 0)
FRAMES = 4


def count_inside(points, boxes):
    """The street's car has 500 points."""
    (box,) = boxes
    pose = transforms.from_euler(box.x, box.y, box.z, *np.degrees([*boxes.tilts[0], box.yaw]))
    inside = abs(transforms.apply(np.linalg.inv(pose), points)) < boxes.geometry[0, 3:6] / 2
    return int(inside.all(axis=1).sum())


@pytest.fixture(params=["files", "none", "base", "sensor", "cropped"])
def recording(request, tmp_path, detect):
    """Clouds of a tilted lidar, and out.jsonl, which has their record and a box around the car."""
    path = tmp_path / "ride"
    if request.param == "files":
        path.mkdir()
        for i in range(FRAMES):
            np.save(path / f"{i}.npy", rides.measure_street(rides.ride_pose(i) @ TILTED))
    else:
        bags.write(path, rides.ride(TILTED, request.param, FRAMES))
    crop = ["-p", "ego_crop:=[-1,-1,-1,1,1,1]"] * (request.param == "cropped")
    lines = detect(path, *crop)
    for i, line in enumerate(lines):
        pose = np.linalg.inv(rides.ride_pose(i) @ TILTED) @ transforms.from_euler(10, 4, 1)
        values = (*pose[:3, 3], 4.2, 2.2, 1.2, *transforms.rotation_to_euler(pose[:3, :3]))
        keys = "x", "y", "z", "length", "width", "height", "roll", "pitch", "yaw"
        line["objects"] = [{"label": "CAR", **dict(zip(keys, map(float, values), strict=True))}]
    scenes.write(tmp_path / "out.jsonl", lines)
    scenes.write(tmp_path / "truth.jsonl", lines)
    return path


@pytest.mark.parametrize("perturb", [[], ["rotate:30,3", "shift:1"]])
def test_labels_without_a_record_move_with_their_clouds(recording, perturb):
    truth = read_detection_set("truth.jsonl", parse_label)
    with open_source([recording]) as source:
        config = Config(densification_num_past_frames=0)
        replay = Replay.without_model(config, source, Perturbation(perturb))
        labels = pair_with_clouds(truth, *list_clouds(source, TimeWindow()), "ride")
        for _, prepared, frame in read_labelled(replay, truth, labels):
            assert count_inside(prepared.points, frame.boxes) == 500
            assert perturb or frame.boxes[0].z == pytest.approx(1, abs=0.05)
    assert not replay.refusals


def test_view_and_evaluate_are_level(recording):
    with open_source([recording]) as source:
        scene = SceneReader(source, ["out.jsonl"], "truth.jsonl", None, InputOptions(), 0).read_one(
            2
        )
    pairs = evaluate("out.jsonl", "truth.jsonl", EvaluationOptions(METRICS["nuscenes"])).pairs
    shown = [(scene.points, boxes) for boxes in scene.boxes.values()]
    for points, boxes in [
        *shown,
        (load_pair_points(pairs, CloudInput())[2], pairs[2].second.boxes),
    ]:
        assert count_inside(points, boxes) == 500
        assert boxes[0].z == pytest.approx(1, abs=0.05)


def test_an_export_is_level_and_comes_back_in_the_frame_of_the_boxes(recording, cli):
    cli("export", "out.jsonl", "--format", "openpcdet", "-o", "tool")
    assert np.median(np.load(sorted(Path("tool/points").iterdir())[2])[:, 2]) == pytest.approx(
        0, abs=0.05
    )
    back, original = (read_detection_set(n, parse_label).frames[2] for n in ("tool", "out.jsonl"))
    assert back.frame_id == original.frame_id
    assert np.allclose(back.boxes.geometry, original.boxes.geometry, atol=0.02)
    assert cli("evaluate", "out.jsonl", "tool", "--json").json["mAP"] == pytest.approx(1)


def test_a_record_without_auto_setup_means_that_nothing_was_levelled(recording, cli):
    record = json.loads(Path("out.jsonl.run.json").read_text())
    del record["setup"], record["parameters"]["auto_setup"]
    record["parameters"].update(mount=[], densification_num_past_frames=0)
    Path("out.jsonl.run.json").write_text(json.dumps(record))
    cli("export", "out.jsonl", "--format", "openpcdet", "-o", "tool")
    exported = np.load(sorted(Path("tool/points").iterdir())[0])
    assert np.allclose(exported[:, :3], rides.measure_street(TILTED)[:, :3], atol=1e-4)


def test_each_bag_of_a_folder_is_set_up_by_itself(tmp_path, cli, detect, probe):
    mounts = {"tilted": TILTED, "level": np.eye(4), "high": transforms.from_euler(0, 0, 4)}
    paths = [
        bags.write(tmp_path / name, rides.ride(mount, "none", 3)) for name, mount in mounts.items()
    ]
    cli("detect", *paths, "--model", probe, "-o", "all")
    for path in paths:
        assert scenes.read(tmp_path / f"all/{path.name}.jsonl") == detect(path)
        record = json.loads((tmp_path / f"all/{path.name}.jsonl.run.json").read_text())
        height = (record["setup"]["mount"] or [0, 0, 0])[2]
        assert height == pytest.approx(mounts[path.name][2, 3], abs=0.05)


def test_an_export_keeps_one_frame_though_the_mount_changes(tmp_path, detect, cli):
    (tmp_path / "scans").mkdir()
    for i, mount in enumerate([TILTED, TILTED, transforms.from_euler(0, 0, 4)]):
        np.save(tmp_path / f"scans/{i}.npy", rides.measure_street(mount))
    detect("scans")
    cli("export", "out.jsonl", "--format", "openpcdet", "-o", "tool")
    with open_source([tmp_path / "tool"]) as source:
        last = list(source.clouds())[-1]
        back = source.poses.lookup("base_link", last.frame_id, 0)
        assert np.allclose(
            transforms.apply(back, last.load()), np.load("scans/2.npy")[:, :3], atol=1e-3
        )
