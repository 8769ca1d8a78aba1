import json
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import yaml
from support import bags, models, scenes
from support.bags import PERIOD_NS, START_NS
from support.clouds import cloud_bytes, scatter

from transfusion_py import Detector, Stream, detect_recording
from transfusion_py.geometry.transforms import from_quaternion
from transfusion_py.messages import cdr
from transfusion_py.sensor.tf import TransformBuffer


@pytest.fixture
def bag(tmp_path):
    return bags.write(tmp_path / "bag", bags.drive(8))


def test_a_replay_is_the_detector_with_the_bags_poses(bag, detect, probe):
    detector, poses = Detector.load(probe), TransformBuffer()
    for i, line in enumerate(detect(bag)):
        stamp = START_NS + i * PERIOD_NS
        for sample in (bags.ego(stamp - 30 * bags.MS), bags.ego(stamp + 20 * bags.MS)):
            poses.add(sample)
        stream = Stream(0, stamp, poses.lookup("map", "base_link", stamp))
        (box,) = detector(cdr.read_cloud(cloud_bytes(stamp)), stream=stream).boxes
        assert (line["stamp_ns"], line["points"]) == (stamp, 4000 if i else 2000)
        assert np.array_equal(np.float32(list(line["objects"][0].values())[1:]), box[1:])


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        (["--start", 0.3], slice(3, None)),
        (["--duration", 0.2], slice(2)),
        (["--stride", 3], slice(0, None, 3)),
        (["--start", 0.1, "--duration", 0.55, "--stride", 2], slice(1, 7, 2)),
    ],
)
@pytest.mark.parametrize(
    "perturb",
    [
        [],
        [
            "--perturb",
            "dropout:0.3",
            "--perturb",
            "pose-noise:0.1,0.5",
            "--perturb",
            "frame-drop:0.3",
            "--seed",
            1,
        ],
    ],
)
def test_choosing_frames_changes_none_of_them(bag, detect, options, chosen, perturb):
    assert detect(bag, *options, *perturb) == detect(bag, *perturb)[chosen]


def test_an_empty_window_is_refused(bag, refusal, probe):
    assert "0.7 s after the first" in refusal(
        "detect", bag, "--model", probe, "-o", "x.jsonl", "--start", 5
    )


def test_every_cloud_gets_a_line_and_a_bad_one_costs_no_other(detect, tmp_path):
    stamps = [START_NS + i * PERIOD_NS for i in range(8)]
    bad = {
        1: cloud_bytes(stamps[1])[:900],
        2: b"",
        3: cloud_bytes(stamps[3], np.zeros((0, 4))),
        5: cloud_bytes(5),
    }
    clouds = iter(range(8))
    messages = [
        (*m[:3], bad.get(next(clouds), m[3])) if m[0] == "/points" else m for m in bags.drive(8)
    ]
    lines = detect(bags.write(tmp_path / "bag", messages), "-p", "auto_setup:=false")
    assert [line["status"] for line in lines] == [
        "ok",
        "bad_cloud",
        "bad_cloud",
        "no_points",
        "ok",
        "no_pose",
        "ok",
        "ok",
    ]
    assert [line["stamp_ns"] for line in lines[:5]] == stamps[:5]
    assert json.loads((tmp_path / "out.jsonl.run.json").read_text())["skipped"] == {
        "bad_cloud": 2,
        "no_points": 1,
        "no_pose": 1,
    }


def test_a_bag_without_poses(detect, refusal, probe, tmp_path):
    bag = bags.write(tmp_path / "bag", bags.drive(poses=False))
    line = refusal("detect", bag, "--model", probe, "-o", "x.jsonl", "-p", "auto_setup:=false")
    assert "'base_link' in 'map'" in line
    assert "-p densification_num_past_frames:=0" in line
    assert not (tmp_path / "x.jsonl").exists()
    assert {line["points"] for line in detect(bag, "-p", "densification_num_past_frames:=0")} == {
        2000
    }


def test_a_mount_and_tf_are_two_ways_to_the_same_boxes(detect, tmp_path):
    with_tf = bags.write(tmp_path / "with", [bags.mounting(), *bags.drive(frame_id="lidar")])
    without = bags.write(tmp_path / "without", bags.drive(frame_id="lidar"))
    by_tf, by_mount = (
        detect(with_tf, "-p", "model_frame_id:=base_link")[-1],
        detect(without, "--mount", "1,0,2,0,0,0")[-1],
    )
    assert (by_tf["frame_id"], by_mount["frame_id"]) == ("base_link", "lidar")
    (a,), (b,) = by_tf["objects"], by_mount["objects"]
    assert a == pytest.approx({**b, "x": b["x"] + 1, "z": b["z"] + 2}, abs=1e-5)


def test_a_recording_of_densified_clouds_needs_no_past_frames(detect, refusal, probe, tmp_path):
    cloud = cdr.build_cloud_message(START_NS, "base_link", np.insert(scatter(), 4, 0.1, axis=1))
    messages = [(*m[:3], cdr.serialize(cloud)) if m[0] == "/points" else m for m in bags.drive(1)]
    bag = bags.write(tmp_path / "bag", messages)
    assert "densified already" in refusal("detect", bag, "--model", probe, "-o", "x.jsonl")
    assert detect(bag, "-p", "densification_num_past_frames:=0")[0]["objects"][0]["z"] > 0


def test_the_run_record(bag, detect, tmp_path):
    detect(bag, "-p", "score_threshold:=0.3")
    record = json.loads((tmp_path / "out.jsonl.run.json").read_text())
    assert (record["format_version"], record["provider"], record["frames"]) == (1, "cpu", 8)
    assert (record["parameters"]["score_threshold"], len(record["model"]["sha256"])) == (0.3, 64)
    assert record["input"].pop("fingerprint")
    assert record["input"] == {"paths": [str(bag)], "topic": "/points"}
    assert set(record["timings"]) == {"preprocess_ms", "inference_ms", "postprocess_ms", "total_ms"}


@pytest.mark.parametrize(
    ("storage", "package"), [("mcap", "auto"), ("sqlite3", "autoware_auto_perception_msgs")]
)
def test_a_written_bag_holds_the_same_objects(bag, cli, detect, probe, tmp_path, storage, package):
    detect(bag)
    cli(
        "detect",
        bag,
        "--model",
        probe,
        "-o",
        "objects",
        "--storage",
        storage,
        "-p",
        f"message_package:={package}",
    )
    metadata = yaml.safe_load((tmp_path / "objects/metadata.yaml").read_text())[
        "rosbag2_bagfile_information"
    ]
    (topic,) = metadata["topics_with_message_count"]
    assert (metadata["version"], metadata["storage_identifier"], topic["message_count"]) == (
        8,
        storage,
        8,
    )
    assert topic["topic_metadata"]["type"].split("/")[0] == package.replace(
        "auto", "autoware_perception_msgs", package == "auto"
    )
    figures = cli("compare", "out.jsonl", "objects", "--json").json
    assert figures["objects"]["paired"] == 8
    assert figures["checks"]["position_m_p95"]["value"] < 1e-5


def test_with_input_adds_all_that_a_viewer_or_a_replay_needs(cli, detect, probe, tmp_path):
    bag = bags.write(tmp_path / "bag", [bags.mounting(), *bags.drive(frame_id="lidar")])
    cli("detect", bag, "--model", probe, "-o", "all", "--with-input")
    written = bags.messages_of(tmp_path / "all")
    assert set(bags.messages_of(bag)) < set(written)
    assert {topic for topic, *_ in written} == {
        "/points",
        "/tf",
        "/tf_static",
        "/objects",
        "/obstacles",
        "/lidar_transfusion/debug/markers",
    }
    assert "durability: 1" in (tmp_path / "all/metadata.yaml").read_text()
    assert detect("all") == detect(bag)


@pytest.mark.parametrize(
    ("rear_topic", "delay_ms", "rear_frames", "front_frames", "storage"),
    [
        ("/rear", 30, range(6), range(6), "mcap"),
        ("/rear", -30, range(0, 6, 2), range(6), "sqlite3"),
        ("/rear", 30, range(6), range(3), "mcap"),
        ("/points", 30, range(6), range(6), "mcap"),
    ],
    ids=["two topics", "a slow lidar", "the first falls silent", "one topic"],
)
def test_with_input_holds_each_cloud_of_every_lidar_once(
    cli, detect, probe, tmp_path, rear_topic, delay_ms, rear_frames, front_frames, storage
):
    messages = [m for m in bags.drive(7) if m[0] == "/tf"]
    messages += [bags.mounting("rear", (-1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0))]
    for topic, frame_id, delay, frames, points in (
        ("/points", "base_link", 0, front_frames, scatter()),
        (rear_topic, "rear", delay_ms * bags.MS, rear_frames, scatter(1)[:1500]),
    ):
        for stamp in (START_NS + i * PERIOD_NS + delay for i in frames):
            data = cloud_bytes(stamp, points, frame_id)
            messages.append((topic, cdr.CLOUD_TYPE, stamp + 80 * bags.MS, data))
    bag = bags.write(tmp_path / "bag", sorted(messages, key=lambda message: message[2]))
    topics = "--topic", "/points", "--topic", rear_topic
    cli("detect", bag, *topics, "--model", probe, "-o", "all", "--with-input", "--storage", storage)
    copied = [m for m in bags.messages_of(tmp_path / "all") if m[0] in ("/points", "/rear")]
    assert copied == [m for m in bags.messages_of(bag) if m[1] == cdr.CLOUD_TYPE]
    lines = detect(bag, *topics)
    assert [line["status"] for line in lines] == ["ok"] * 6
    assert lines[0]["points"] == len(scatter()) + 1500
    assert detect("all", *topics) == lines


def test_with_input_keeps_a_topic_of_poses(cli, detect, probe, tmp_path):
    messages, store, kind = [], cdr.load_typestore(), "geometry_msgs/msg/PoseStamped"
    for i, cloud in enumerate(bags.drive(3, poses=False)):
        header = cdr.build_header(START_NS + i * PERIOD_NS, "odom")
        pose = store.types[kind](header, cdr.build_pose((i, 0, 0), (0, 0, 0, 1)))
        messages += [("/pose", kind, cloud[2] - 1, bytes(store.serialize_cdr(pose, kind))), cloud]
    bag = bags.write(tmp_path / "bag", messages)
    cli("detect", bag, "--model", probe, "-o", "all", "--with-input")
    lines = detect(bag)
    assert lines[-1]["points"] == 2 * len(scatter())  # a past sweep needs the poses
    assert detect("all") == lines


def test_nothing_of_the_users_is_replaced_unasked(bag, cli, refusal, probe, tmp_path):
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers/thesis.txt").write_text("years")
    command = "detect", bag, "--model", probe, "-o"
    for name in ("out.jsonl", "out"):
        cli(*command, name)
        assert "--force" in refusal(*command, name)
        cli(*command, name, "--force")
    assert "other things" in refusal(*command, "papers", "--force")
    for target in (bag, tmp_path, bag / "x.jsonl"):
        assert "would change the input" in refusal(*command, target, "--force")
    assert "Cannot write" in refusal(*command, "papers/thesis.txt/x.jsonl")
    assert (tmp_path / "papers/thesis.txt").read_text() == "years"


@pytest.mark.parametrize("output", [["x.jsonl"], ["x"], ["x", "--storage", "sqlite3"]])
def test_a_full_disk_leaves_the_old_output(bag, cli, probe, tmp_path, output):
    command = "detect", bag, "--model", probe, "--force", "-o", *output
    cli(*command, "--duration", 0.1)
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        failed = cli(*command, check=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot write" in failed.error
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_a_signal_leaves_no_partial_output(tmp_path, number):
    bag, folder = bags.write(tmp_path / "bag", bags.drive(300)), tmp_path / "results"
    command = [
        sys.executable,
        "-m",
        "transfusion_py",
        "detect",
        bag,
        "--model",
        "builtin",
        "-o",
        folder / "x.jsonl",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not list(folder.glob(".partial*/x.jsonl")):
            time.sleep(0.02)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    if number == signal.SIGKILL:
        assert [f.name for f in folder.iterdir() if f.name[0] != "."] == []
    else:
        assert not folder.exists()


def test_the_smallest_api(tmp_path):
    result = Detector.load("builtin")(scatter())
    assert result.stats["points_given"] == 2000
    assert result.timings["total_ms"] >= result.timings["inference_ms"] > 0
    assert sorted(result.boxes.scores, reverse=True) == [box.score for box in result.boxes]


@pytest.mark.parametrize(("name", "least"), [("street_av2", 0.6), ("street_pandaset", 0.75)])
def test_the_builtin_model_finds_real_cars_with_the_same_bytes_twice(
    shared, cli, tmp_path, name, least
):
    for out in ("a.jsonl", "b.jsonl"):
        cli("detect", shared / "bags" / name, "--model", "builtin", "-o", out)
    assert (tmp_path / "a.jsonl").read_bytes() == (tmp_path / "b.jsonl").read_bytes()
    assert {line["status"] for line in scenes.read(tmp_path / "a.jsonl")} == {"ok"}
    options = "--metric", "nuscenes", "--max-range", 50, "--min-points", 5, "--json"
    cars = cli("evaluate", "a.jsonl", shared / "bags" / f"{name}.truth.jsonl", *options).json[
        "classes"
    ]["CAR"]
    assert cars["AP"] >= least
    assert cars["median_axis_error_deg"] < 6


def test_a_full_temporary_folder_is_no_damage_to_the_bag(refusal, probe, tmp_path):
    messages = bags.drive(6)
    parts = bags.write_splits(tmp_path / "bag", messages[:4], 1, "sqlite3", "file")
    larger = bags.write_splits(tmp_path / "more", messages[4:], 1, "sqlite3", "file")
    next(larger.iterdir()).rename(parts / "bag_1.db3.zstd")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (130_000, limits[1]))
    try:
        line = refusal("detect", parts, "--model", probe, "-o", "x.jsonl")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "bag_1.db3.zstd" in line
    assert "TMPDIR" in line
    assert not list(tmp_path.glob("x.jsonl*"))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"start": 0.1, "duration": 0.5, "stride": 2},
        {"perturb": "frame-drop:0.4", "seed": 2},
        {"mount": "1,0,2,0,5,0"},
    ],
)
def test_detect_recording_yields_what_the_command_writes(bag, detect, probe, options):
    lines = detect(bag, *(word for name, value in options.items() for word in (f"--{name}", value)))
    frames = list(detect_recording(bag, Detector.load(probe), **options))
    assert [(f.stamp_ns, f.frame_id, f.status) for f in frames] == [
        (line["stamp_ns"], line["frame_id"], line["status"]) for line in lines
    ]
    assert [box.x for f in frames for box in f.boxes] == [
        np.float32(item["x"]) for line in lines for item in line["objects"]
    ]


def test_a_parameter_file_may_use_the_models_name(bag, detect, tmp_path):
    path = "$(var model_path)/$(var model_name).onnx"
    file = models.write_parameters(tmp_path / "fork.param.yaml", onnx_path=path)
    assert detect(bag, "--params", file) == detect(bag)


@pytest.mark.parametrize("perturb", [(), "rotate:40"])
@pytest.mark.parametrize("past_frames", [0, 1])
def test_detect_recording_gives_each_clouds_pose(tmp_path, probe, perturb, past_frames):
    detector = Detector.load(probe, densification_num_past_frames=past_frames)
    bag = bags.write(tmp_path / "bag", bags.drive(3))
    for frame in detect_recording(bag, detector, perturb=perturb):
        expected = from_quaternion(bags.ego(frame.stamp_ns).pose)
        assert np.allclose(frame.world_from_cloud, expected, rtol=0, atol=0.01)
