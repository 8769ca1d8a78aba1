"""From recordings and their boxes to examples. None of it needs PyTorch."""

import sys
from pathlib import Path
from random import Random

import numpy as np
import pytest
from support import bags, scenes
from support.data_sets import write_kitti, write_nuscenes

from transfusion_py.errors import InputError, OutputError
from transfusion_py.messages.families import FAMILIES
from transfusion_py.offline.evaluation.detection_sets import read_detection_set
from transfusion_py.offline.evaluation.labels import parse_label
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.replay.selection import TimeWindow
from transfusion_py.offline.replay.steps import Replay
from transfusion_py.offline.simulation.lidar import standard_rig
from transfusion_py.offline.simulation.recorder import record_drive, truth_path
from transfusion_py.offline.simulation.scan import scan
from transfusion_py.offline.simulation.street import random_street
from transfusion_py.offline.training.grid import Grid
from transfusion_py.offline.training.recipe import MODEL_CONFIG
from transfusion_py.offline.training.recorded.data import Data, model_labelled
from transfusion_py.offline.training.recorded.recordings import InputOptions, with_truth
from transfusion_py.offline.training.recorded.split import split
from transfusion_py.offline.training.recorded.store import Entry
from transfusion_py.offline.training.recorded.survey import Findings, Survey
from transfusion_py.offline.training.samples import build_sample
from transfusion_py.pipeline import Pipeline


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    bag = tmp_path_factory.mktemp("recorded") / "drive"
    assert len(list(record_drive(bag, standard_rig(32), 5, 0, "mcap"))) == 5
    return bag


@pytest.fixture
def lines(drive):
    return scenes.read(truth_path(drive))


@pytest.fixture
def prepare(drive, tmp_path):
    def run(truth, source=drive, **options):
        if isinstance(truth, list):
            truth = scenes.write(tmp_path / "truth.jsonl", truth)
        recordings = with_truth([source], [str(truth)] if truth else [])
        return Data.of(
            recordings, InputOptions(**options), tmp_path / "model", None, lambda *_: None
        )

    return run


def examples_of(data):
    return list(data.store.stream(data.survey.entries))


def each_object(lines, change):
    return [{**line, "objects": list(map(change, line["objects"]))} for line in lines]


def test_training_sees_the_points_that_the_detector_sees(drive, prepare):
    parameters = {"ego_crop": [0, -9, -1, 9, 9, 3], "densification_num_past_frames": 2}
    data = prepare(truth_path(drive), parameters=parameters, selection=TimeWindow(start_s=0.15))
    with open_source([drive]) as source:
        steps = list(Replay(Pipeline.load("builtin", **parameters), source).run(TimeWindow()))
    for example, step in zip(examples_of(data), steps[2:], strict=True):
        assert np.array_equal(example.rows, step.result.prepared.points)


@pytest.mark.parametrize("form", ["uncounted", "folder", *FAMILIES, "in map"])
def test_every_form_of_truth_gives_the_same_boxes(drive, lines, prepare, tmp_path, form):
    uncounted = each_object(lines, lambda item: {**item, "points": None})
    expected, frames = (
        examples_of(prepare(uncounted)),
        read_detection_set(str(truth_path(drive)), parse_label).frames,
    )
    if form == "uncounted":
        counted = sum(len(example.truth) for example in examples_of(prepare(lines)))
        assert sum(len(example.truth) for example in expected) == pytest.approx(counted, rel=0.25)
        return
    if form == "folder":
        truth = scenes.write(tmp_path / "labels/drive.truth.jsonl", uncounted).parent
    else:
        family, messages = FAMILIES.get(form, FAMILIES["vision_msgs"]), []
        with open_source([drive]) as source:
            for frame in frames:
                frame_id = "map" if form == "in map" else "base_link"
                boxes = frame.boxes.transformed(
                    source.poses.lookup(frame_id, "base_link", frame.stamp_ns)
                )
                messages.append(
                    ("/boxes", family.type, 1, family.encode(frame.stamp_ns, frame_id, boxes))
                )
        truth = f"{bags.write(tmp_path / 'boxes', messages)}:/boxes"
    for example, right in zip(examples_of(prepare(truth)), expected, strict=True):
        assert np.allclose(example.truth.outlines(), right.truth.outlines(), atol=1e-3)


def test_a_data_set_brings_its_own_truth_and_view(prepare, tmp_path):
    street = random_street(Random("data sets"), moving=True)
    scans = [scan(street, standard_rig(32), 0.1 * i, np.random.default_rng(i)) for i in range(4)]
    nuscenes = prepare(None, write_nuscenes(tmp_path / "nuscenes", scans, t4=False))
    assert (len(nuscenes.survey.entries), nuscenes.split.is_by_recording) == (2, True)
    assert nuscenes.survey.recordings[0].left_out["without ground truth"] == 2
    (example, *_) = examples_of(prepare(None, write_kitti(tmp_path / "kitti", scans)))
    assert example.labelled(np.array([(10.0, 0), (-10, 0), (0, 10)])).tolist() == [
        True,
        False,
        False,
    ]


def test_nothing_doubtful_becomes_background(lines, prepare):
    near = [item for item in lines[0]["objects"] if item["points"] > 30 and abs(item["x"]) < 60]
    changes = (
        {"label": "UNKNOWN"},
        {"score": 0.2},
        {"points": 3},
        {"label": "TRAILER"},
        {"label": "MOTORCYCLE"},
    )
    for item, change in zip(near, changes, strict=False):
        item.update(change)
    lines[1]["status"] = "no_pose"
    del lines[2]
    data = prepare(lines)
    assert [entry.stamp_ns for entry in data.survey.entries] == [
        lines[i]["stamp_ns"] for i in (0, 2, 3)
    ]
    example, grid = examples_of(data)[0], Grid.from_config(MODEL_CONFIG)
    sample = build_sample(example, MODEL_CONFIG)
    cells = [
        tuple(int((item[axis] - grid.edge_m) // grid.cell_m) for axis in "yx") for item in near[:5]
    ]
    assert [bool(sample.loss_mask[cell]) for cell in cells] == [False] * 3 + [True] * 2
    nearest = [
        abs(sample.geometry[:, :2] - (item["x"], item["y"])).sum(1).argmin() for item in near[3:5]
    ]
    assert list(sample.classes[nearest]) == [1, 3]


def test_beyond_the_labelled_part_there_is_no_loss(lines, prepare):
    for line in lines:
        line["objects"] = [o for o in line["objects"] if abs(o["y"]) < o["x"] < 35]
    example = examples_of(prepare(lines))[0]
    assert example.labelled(example.truth.centres[:, :2]).all()
    assert not example.labelled(np.array([(-10.0, 0), (60, 0)])).any()
    flipped = example.augmented(["rotate:180"], 1)
    assert flipped.labelled(flipped.truth.centres[:, :2]).all()


@pytest.mark.parametrize(
    "change",
    [
        lambda o: {**o, "x": o["y"], "y": -o["x"]},
        lambda o: {**o, "z": o["z"] + 1.9},
        lambda o: {**o, "x": o["x"] + 3},
    ],
    ids=["turned", "raised", "shifted"],
)
def test_boxes_that_do_not_lie_on_points_stop_it(lines, prepare, change):
    with pytest.raises(InputError, match="do not lie on the points"):
        prepare(each_object(lines, change))


def test_truth_of_another_time_stops_it(lines, prepare):
    with pytest.raises(InputError, match="pairs with a cloud"):
        prepare([{**line, "stamp_ns": line["stamp_ns"] + 10**10} for line in lines])


def test_whole_recordings_or_the_last_stretch_are_held_out():
    def held_out(*lengths):
        entries = [
            Entry(i, k, None, i, 1) for k, length in enumerate(lengths) for i in range(length)
        ]
        parts = split(entries)
        assert not set(parts.learnt) & set(parts.held_out)
        return [(entry.recording, entry.number) for entry in parts.held_out]

    assert held_out(30) == [(0, i) for i in range(24, 30)]
    assert held_out(9, 2, 9) == [(1, 0), (1, 1)]
    assert {recording for recording, _ in held_out(*[3] * 10)} == {8, 9}


def test_a_teacher_labels_nothing_twice(drive, probe, tmp_path):
    asked = []

    def label(stop_after=None, model=probe):
        def progress(done, _):
            asked.append(done)
            if done == stop_after:
                raise KeyboardInterrupt

        return model_labelled(
            [drive], str(model), InputOptions(), tmp_path / "m", None, False, progress
        )

    with pytest.raises(KeyboardInterrupt):
        label(stop_after=2)
    (resumed,), _ = label(), label()
    assert asked == [1, 2, 3, 4, 5]
    whole = model_labelled([drive], str(probe), InputOptions(), tmp_path / "n", None, False, print)
    assert scenes.read(Path(resumed.truth)) == scenes.read(Path(whole[0].truth))
    with pytest.raises(OutputError, match="another teacher"):
        label(model="builtin")


def test_what_was_found_is_told_before_pytorch_is_needed(drive, cli, refusal, probe, monkeypatch):
    monkeypatch.setitem(sys.modules, "transfusion_py.offline.training.run", None)
    done = cli("train", "--data", drive, "--truth", truth_path(drive), "-o", "m", check=False)
    assert "transfusion_py[train]" in done.error
    for words in ("PEDESTRIAN", "Boxes ignored", "4 frames to learn from, and 1 held out"):
        assert words in done.out
    assert f"--teacher {probe}" in refusal("train", "--data", drive, "--from", probe, "-o", "m")
    assert "--teacher" in refusal("train", "--data", drive, "-o", "m")


def test_the_notes_on_many_recordings_are_summed():
    findings = [Findings(f"bag{i}", "truth", i < 2, clouds=3, frames=1) for i in range(6)]
    for i, found in enumerate(findings):
        found.left_out["without truth"], found.ignored["too far"] = 2, i
    entries = [Entry(i, i, None, 0, 1) for i in range(6)]
    lines = Survey("key", findings, entries, "first").lines(split(entries))
    assert lines[:3] == [
        "6 recordings, 2 of them model-labelled: 6 of 18 clouds.",
        "  Clouds left out: 12 without truth.",
        "  Boxes ignored: 15 too far.",
    ]
    assert lines[3].startswith("  Labelled in 6 of them")
    assert lines[4].startswith("Split")
