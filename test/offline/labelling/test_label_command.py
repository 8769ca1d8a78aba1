"""`transfusion label`, with the built-in model on a short simulated drive."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import bags, scenes
from support.stored import SIX_TENSOR_MODEL

from transfusion_py import Detector
from transfusion_py.geometry import transforms
from transfusion_py.geometry.overlap import count_points
from transfusion_py.offline.labelling.views import VIEWS, ViewDetector
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.jsonl import read_frames
from transfusion_py.offline.recordings.labels import parse_label
from transfusion_py.offline.recordings.source import ReadOptions
from transfusion_py.offline.simulation.lidar import build_standard_rig
from transfusion_py.offline.simulation.recorder import get_truth_path, record_drive
from transfusion_py.preprocessor import Preprocessor

FRAMES = 5
MODEL = "--model", "builtin", "-p", "num_threads:=1"

KILL_AT_THE_FOURTH_FRAME = """
import os, sys
from transfusion_py.cli.main import main
from transfusion_py.offline.labelling.label_job import FrameCache
append, calls = FrameCache.append, []
def append_and_die(cache, frame):
    append(cache, frame)
    calls.append(1)
    if len(calls) == 4:
        os.kill(os.getpid(), 9)
FrameCache.append = append_and_die
main()
"""


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    bag = tmp_path_factory.mktemp("label") / "drive"
    list(record_drive(bag, build_standard_rig(16, 1.9), FRAMES, 0, "mcap"))
    return bag


@pytest.fixture(scope="module")
def clouds(drive):
    with open_source([drive], ReadOptions()) as source:
        return [Preprocessor()(cloud.load()).points for cloud in source.clouds()]


def read(path):
    return list(read_frames(Path(path), parse_label))


def count_clear_cars_found(labels, truths):
    found = total = 0
    for boxes, truth in zip(labels, truths, strict=True):
        cars = truth[(truth.labels == 1) & (truth.points > 50) & (truth.ranges < 40)]
        gaps = np.linalg.norm(cars.centres[:, None] - boxes[~boxes.doubtful].centres, axis=2)
        found, total = found + (gaps.min(axis=1) < 0.7).sum(), total + len(cars)
    assert total
    return found / total


def test_every_view_finds_the_cars_where_they_are(drive, clouds):
    detector, truth = Detector.load("builtin", num_threads=1), read(get_truth_path(drive))[0].boxes
    for view in VIEWS[1:]:
        boxes = ViewDetector(detector, [VIEWS[0], view]).detect(clouds[0], truth[:0])
        assert count_clear_cars_found([boxes[boxes.scores > 0.1]], [truth]) > 0.7


@pytest.mark.slow
def test_labels_are_right_and_a_killed_run_ends_with_the_same_bytes(cli, drive, clouds, tmp_path):
    assert "model-labelled" in cli("label", drive, *MODEL, "-o", "whole.jsonl").out
    frames = read("whole.jsonl")
    truths = [frame.boxes for frame in read(get_truth_path(drive))]
    assert count_clear_cars_found([frame.boxes for frame in frames], truths) > 0.8
    for frame, points in zip(frames, clouds, strict=True):
        assert (frame.labelled_by, frame.velocity_relative_to) == ("model", "ground")
        assert len(set(frame.boxes.ids)) == len(frame.boxes)
        assert count_points(frame.boxes, points).min() > 0
    figures = cli("evaluate", "whole.jsonl", get_truth_path(drive), "--json").json
    assert figures["tracking"]["CAR"]["id_switches"] == 0

    command = "label", drive, *MODEL, "-o", "resumed.jsonl"
    killed = subprocess.run([sys.executable, "-c", KILL_AT_THE_FOURTH_FRAME, *command])
    assert killed.returncode == -signal.SIGKILL
    (cache,) = tmp_path.glob(".partial-*")
    cache.write_bytes(cache.read_bytes()[:-50])
    assert "Going on after the 2 frames" in cli(*command).err
    assert Path("resumed.jsonl").read_bytes() == Path("whole.jsonl").read_bytes()
    assert not list(tmp_path.glob(".*"))


def test_a_tilted_sensor_without_poses_gets_labels_in_its_own_frame(cli, drive, clouds, tmp_path):
    sensor_from_base = np.linalg.inv(transforms.from_euler(0, 0, 1.9, 0, 15, 90))
    (tmp_path / "clouds").mkdir()
    for i, points in enumerate(clouds[:2]):
        moved = np.c_[transforms.apply(sensor_from_base, points), points[:, 3]]
        np.save(tmp_path / "clouds" / f"{i}.npy", moved)
    cli("label", "clouds", *MODEL, "--mount", "0,0,1.9,0,15,90", "-o", "a.jsonl")
    frames = read("a.jsonl")
    assert [(f.file, f.frame_id, f.velocity_relative_to) for f in frames] == [
        (name, "lidar", "sensor") for name in ("0.npy", "1.npy")
    ]
    truths = [
        frame.boxes.transformed(sensor_from_base) for frame in read(get_truth_path(drive))[:2]
    ]
    assert count_clear_cars_found([frame.boxes for frame in frames], truths) > 0.7
    assert len(set(frames[0].boxes.ids) & set(frames[1].boxes.ids)) > len(frames[0].boxes) / 2


def test_labels_of_a_perturbed_cloud_lie_on_the_unperturbed_truth(cli, drive):
    cli("label", drive, *MODEL, "--duration", 0.1, "--perturb", "rotate:90", "-o", "a.jsonl")
    truth = read(get_truth_path(drive))[0].boxes
    assert count_clear_cars_found([read("a.jsonl")[0].boxes], [truth]) > 0.7


def test_any_model_gives_a_line_for_each_cloud_that_detect_gives(cli, detect, probe, tmp_path):
    bags.write(tmp_path / "bag", bags.drive(8))
    options = "--start", 0.1, "--stride", 2, "--perturb", "frame-drop:0.4"
    cli("label", "bag", "--model", probe, *options, "-o", "a.jsonl")
    expected = [(line["stamp_ns"], line["status"]) for line in detect("bag", *options)]
    assert [(line["stamp_ns"], line["status"]) for line in scenes.read(Path("a.jsonl"))] == expected
    assert {status for _, status in expected} == {"ok", "dropped"}


def test_a_refused_input_leaves_nothing(refusal, probe, tmp_path):
    bags.write(tmp_path / "bag", bags.drive(2, poses=False))
    assert "Every frame was refused" in refusal(
        "label", "bag", "--model", probe, "-o", "a.jsonl", "-p", "auto_setup:=false"
    )
    assert "must end in .jsonl" in refusal("label", "bag", "--model", probe, "-o", "a.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["bag"]


@pytest.mark.slow
def test_many_bags_are_labelled_once_and_detections_do_not_count_as_labels(cli, probe, tmp_path):
    for name in "ab":
        bags.write(tmp_path / name, bags.drive(2))
    cli("detect", "b", "--model", probe, "-o", "out/b.jsonl")
    command = "label", "a", "b", "--model", probe, "--jobs", 1, "-o", "out"
    assert "b.jsonl exists" in cli(*command, check=False).err
    assert scenes.read(Path("out/a.jsonl"))[0]["labelled_by"] == "model"
    (tmp_path / "b").rename(tmp_path / "moved")
    assert "finished earlier" in cli(*command[:2], *command[3:]).out


def test_files_that_are_far_apart_lose_no_sure_detection(cli, detect, tmp_path):
    """Each is of another street, as frames that were picked for labelling are."""
    (tmp_path / "scans").mkdir()
    for seed in range(3):
        list(record_drive(tmp_path / f"{seed}", build_standard_rig(32, 1.9), 1, seed, "mcap"))
        with open_source([tmp_path / f"{seed}"], ReadOptions()) as source:
            np.save(f"scans/{seed}.npy", Preprocessor()(next(source.clouds()).load()).points[:, :4])
    options = "scans", "--stamps", 0.6, "-p", "num_threads:=1"
    cli("label", *options, "--model", SIX_TENSOR_MODEL, "-o", "labels.jsonl")
    detect(*options, model=SIX_TENSOR_MODEL)
    gaps = []
    for found, labels in zip(read("out.jsonl"), read("labels.jsonl"), strict=True):
        sure = found.boxes[found.boxes.scores > 0.5]
        gaps += list(
            np.linalg.norm(sure.centres[:, None] - labels.boxes.centres, axis=2).min(axis=1)
        )
    assert len(gaps) > 30
    assert max(gaps) < 1
