"""Tracking as users reach it: the commands, the Python API and the node."""

import math
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from support import bags, rides, scenes
from support.clouds import scatter

from transfusion_py import Detector, Pipeline, detect_recording
from transfusion_py.errors import ConfigError
from transfusion_py.offline.recordings.detection_sets import read_detection_set
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.labels import parse_label
from transfusion_py.offline.recordings.source import ReadOptions
from transfusion_py.offline.replay.options import InputOptions
from transfusion_py.offline.reports.scenes import SceneReader


def test_a_detector_alone_refuses_to_track(probe):
    with pytest.raises(ConfigError, match=r"Pipeline\.load"):
        Detector.load(probe, tracking=True)


def test_a_run_without_tracking_loads_none_of_its_kernels(probe):
    program = (
        f"import sys, transfusion_py as t; t.detect_recording; t.Pipeline.load({str(probe)!r}); "
        "assert not [name for name in sys.modules if name.startswith('transfusion_py.tracking')]"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_skipped_frame_has_no_tracks_and_ends_none(probe):
    pipeline = Pipeline.load(probe, tracking=True, densification_num_past_frames=0)
    clouds = [scatter()] * 3 + [scatter()[:0]] * 8 + [scatter()]
    results = [pipeline(cloud, i * 10**8) for i, cloud in enumerate(clouds)]
    assert all(result.skipped and result.published_tracks is None for result in results[3:-1])
    assert [track.id for result in results for track in result.tracks] == [1] * 4
    assert results[-1].tracks[0].score > results[2].tracks[0].score


def test_tuned_thresholds_apply_to_the_tracks_and_keep_their_ids(probe):
    pipeline, ids = Pipeline.load(probe, tracking=True), []
    for i, threshold in enumerate([0.1, 0.99, 0.1]):
        pipeline.detector.tune(score_threshold=threshold)
        ids.append(pipeline(scatter(), i * 10**8, np.eye(4)).tracks.ids.tolist())
    assert ids == [[1], [], [1]]


@pytest.mark.parametrize(("tf", "reference"), [("base", "ground"), ("none", "sensor")])
def test_the_command_and_the_api_give_the_same_tracks(cli, probe, tmp_path, tf, reference):
    bag = bags.write(tmp_path / "bag", rides.ride(rides.TURNED, tf))
    options = (
        bag,
        "--model",
        probe,
        "--mount",
        "1,0,1.9,0,0,90",
        "-p",
        "densification_num_past_frames:=0",
    )
    run = cli("detect", *options, "--track", "-o", "tracks.jsonl")
    assert ("relative" in run.err) == (reference == "sensor")
    cli("detect", *options, "--track", "-o", "tracked")
    cli("detect", *options, "-o", "plain")

    def read(name):
        return read_detection_set(str(tmp_path / name), parse_label).frames

    detector = Detector.load(probe, densification_num_past_frames=0)
    frames = list(detect_recording(bag, detector, mount=(1, 0, 1.9, 0, 0, 90), track=True))
    assert read("tracked:/objects") == read("plain")
    for i, (frame, line, message) in enumerate(
        zip(frames, read("tracks.jsonl"), read("tracked:/tracks"), strict=True)
    ):
        assert len(frame.tracks)
        assert (line.frame_id, line.velocity_relative_to) == ("lidar", reference)
        assert replace(line.boxes.rounded(), scores=np.float32(line.boxes.scores)) == frame.tracks
        assert message.frame_id == ("map" if reference == "ground" else "lidar")
        assert message.velocity_relative_to == reference
        expected = frame.tracks
        if reference == "ground":
            expected = expected.transformed(rides.ride_pose(i) @ rides.TURNED)
        assert message.boxes.ids.tolist() == expected.ids.tolist()
        assert message.boxes.centres == pytest.approx(expected.centres, abs=1e-4)
        assert message.boxes.velocities == pytest.approx(expected.velocities, abs=1e-4)


def test_each_of_many_bags_gets_the_tracks_that_it_gets_alone(cli, detect, probe, tmp_path):
    inputs = [bags.write(tmp_path / name, bags.drive()) for name in "ab"]
    cli("detect", *inputs, "--model", probe, "--track", "--jobs", 2, "-o", "many")
    alone = detect(inputs[0], "--track")
    assert "id" in alone[-1]["objects"][0]
    assert [scenes.read(tmp_path / "many" / f"{name}.jsonl") for name in "ab"] == [alone] * 2


def test_view_draws_the_tracks_that_detect_writes(cli, refusal, detect, probe, tmp_path):
    bag = bags.write(tmp_path / "bag", bags.drive())
    lines = detect(bag, "--track")
    with open_source([bag], ReadOptions()) as source:
        (shown,) = (
            SceneReader(source, [], None, str(probe), InputOptions({"tracking": True}), 0)
            .read_one(2)
            .boxes.values()
        )
    assert [(box.id, box.score) for box in shown] == [
        (item["id"], pytest.approx(item["score"])) for item in lines[2]["objects"]
    ]
    cli("view", bag, "--model", probe, "--track", "--frame", 2, "-o", "a.png")
    assert "--track" in refusal("view", bag, "--track", "--detections", "out.jsonl", "-o", "a.png")


def test_cloud_files_without_stamps_say_which_period_is_assumed(cli, probe, tmp_path):
    (tmp_path / "clouds").mkdir()
    for i in range(2):
        np.save(tmp_path / "clouds" / f"{i}.npy", scatter())
    options = "detect", "clouds", "--model", probe, "--track", "-o"
    assert "0.1 s" in cli(*options, "a.jsonl").err
    assert "0.1 s" not in cli(*options, "b.jsonl", "--stamps", 0.05).err


def count_lasting(path, label):
    """The ids of a class that are within 40 m for two seconds. True objects need 5 points."""
    frames = Counter(
        item["id"]
        for line in scenes.read(path)
        for item in line["objects"]
        if item["label"] == label and math.hypot(item["x"], item["y"]) < 40
        if item.get("points", 5) >= 5
    )
    return sum(count >= 20 for count in frames.values())


@pytest.mark.slow
def test_a_sensor_on_a_pole_counts_the_cars_and_the_people(cli, tmp_path):
    cli("simulate", "-o", "pole", "--frames", 60, "--speed", 0, "--pitch", 15, "--height", 4)
    cli("detect", "pole", "--model", "builtin", "--track", "-o", "tracks.jsonl")
    for label in ("CAR", "PEDESTRIAN"):
        true = count_lasting(tmp_path / "pole.truth.jsonl", label)
        assert true >= 5
        assert count_lasting(tmp_path / "tracks.jsonl", label) == pytest.approx(true, rel=0.15)
