"""`export --format tracks`, and the other ways from a result to its road users."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import bags, rides

from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp, Label
from transfusion_py.geometry.transforms import from_euler, to_quaternion
from transfusion_py.messages import cdr
from transfusion_py.offline.recordings import jsonl

MOUNT = (1, 0, 5, 0, 30, 90)
FRAMES = 7


def read_rows(path="table.csv"):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def get_numbers(row, *names):
    return [float(row[name]) for name in names]


def build_street(i):
    """In the world: a parked car whose box jitters, a walker, and in one frame a bicycle."""
    geometry = [
        (10 + 0.1 * (-1) ** i, 4, 1, 4, 2, 1.5, 0),
        (5, -3 + 0.2 * i, 1, 0.6, 0.6, 1.7, np.pi / 2),
        (20, 9, 1, 1.8, 0.6, 1.7, 0),
    ]
    labels = [Label.TRUCK if i == 0 else Label.CAR, Label.PEDESTRIAN, Label.BICYCLE]
    velocities = [(0, 0, 0), (0, 2, 0), (0, 0, 0)]
    boxes = Boxes.from_arrays(
        geometry, labels, [0.9, 0.5, 0.1], ids=[1, 2, 3], velocities=velocities
    )
    return boxes[: 3 if i == 4 else 2]


def build_pose_message(i):
    stamp, pose = bags.START_NS + i * bags.PERIOD_NS, to_quaternion(rides.ride_pose(i))
    parts = cdr.build_header(stamp, "odom"), cdr.build_pose(pose[:3], pose[3:])
    message = cdr.build_message("geometry_msgs/PoseStamped", *parts)
    return "/pose", message.__msgtype__, stamp, cdr.serialize(message)


@pytest.fixture
def write_result(cli, probe, tmp_path):
    """Run `detect --track` for its record, and put the known street in place of its boxes."""

    def write(tf):
        messages = rides.ride(from_euler(*MOUNT), "none" if tf == "topic" else tf, FRAMES)
        messages += [build_pose_message(i) for i in range(FRAMES) if tf == "topic"]
        bags.write(tmp_path / "bag", sorted(messages, key=lambda message: message[2]))
        options = "--mount", ",".join(map(str, MOUNT)), "-p", "densification_num_past_frames:=0"
        cli("detect", "bag", "--model", probe, "--track", *options, "-o", "a.jsonl")
        with open("a.jsonl", "w") as file:
            for i in range(FRAMES):
                base = rides.ride_pose(i) if tf != "none" else np.eye(4)
                boxes = build_street(i).transformed(np.linalg.inv(base @ from_euler(*MOUNT)))
                reference = "sensor" if tf == "none" else "ground"
                stamp = bags.START_NS + i * bags.PERIOD_NS
                frame = BoxesAtStamp(stamp, "lidar", boxes, velocity_relative_to=reference)
                file.write(jsonl.format_frame(frame))

    return write


@pytest.mark.parametrize(
    ("tf", "frame_id"), [("base", "map"), ("topic", "odom"), ("none", "base_link")]
)
def test_places_are_over_the_ground_or_level_though_the_sensor_is_tilted(
    cli, write_result, tf, frame_id
):
    write_result(tf)
    run = cli("export", "a.jsonl", "--format", "tracks", "-o", "table.csv")
    assert "3 road users (1 CAR, 1 PEDESTRIAN, 1 BICYCLE)" in run.out
    car, walker, bicycle = rows = read_rows()
    assert {(row["recording"], row["frame_id"]) for row in rows} == {("a", frame_id)}
    assert [row["frames"] for row in rows] == ["7", "7", "1"]
    assert get_numbers(car, "path_length", "top_speed") == pytest.approx([0, 0], abs=0.01)
    places = get_numbers(walker, "first_x", "first_y", "last_x", "last_y", "path_length")
    assert places == pytest.approx([5, -3, 5, -1.8, 1.2], abs=0.01)
    assert get_numbers(walker, "median_speed", "last_s") == pytest.approx([2, 0.6], abs=0.01)
    assert get_numbers(bicycle, "first_s", "last_s") == [0.4, 0.4]
    bases = [rides.ride_pose(i) if tf != "none" else np.eye(4) for i in range(FRAMES)]
    distances = [
        np.linalg.norm((base @ from_euler(*MOUNT))[:2, 3] - build_street(i).centres[1, :2])
        for i, base in enumerate(bases)
    ]
    nearest = get_numbers(walker, "nearest_distance", "nearest_s")
    assert nearest == pytest.approx([min(distances), np.argmin(distances) / 10], abs=0.01)


def test_the_table_of_boxes_has_the_whole_velocity_in_a_tilted_frame(cli, write_result):
    write_result("none")
    cli("export", "a.jsonl", "--format", "csv", "-o", "table.csv")
    velocity = get_numbers(read_rows()[1], "vx", "vy", "vz")
    assert abs(velocity[2]) > 0.5
    assert np.linalg.norm(velocity) == pytest.approx(2, abs=1e-3)


def test_a_recording_that_has_moved_is_missed_until_it_is_named(cli, refusal, write_result):
    write_result("base")
    cli("view", "a.jsonl", "-o", "a.png")
    cli("view", "bag", "--detections", "a.jsonl", "-o", "b.png")
    assert Path("a.png").stat().st_size == pytest.approx(Path("b.png").stat().st_size, rel=0.05)
    shutil.move("bag", "moved")
    assert "--clouds" in refusal("view", "a.jsonl", "-o", "c.png")
    cli("view", "a.jsonl", "--clouds", "moved", "-o", "c.png")
    export = "export", "a.jsonl", "--format", "tracks", "--force", "-o", "table.csv"
    assert "--clouds" in cli(*export).err
    assert read_rows()[0]["frame_id"] == "base_link"
    cli(*export, "--clouds", "moved", "--min-score", 0.3)
    assert [row["frame_id"] for row in read_rows()] == ["map"] * 2


def test_a_folder_gives_the_same_rows_for_a_bag_and_a_file_as_the_summary_counts(
    cli, refusal, probe, tmp_path
):
    bags.write(tmp_path / "bag", rides.ride(rides.TURNED, "sensor"))
    detect = "detect", "bag", "--model", probe, "--mount", "1,0,1.9,0,0,90", "-o"
    Path("all").mkdir()
    summary = cli(*detect, "all/lines.jsonl", "--track").out
    cli(*detect, "all/messages", "--track")
    assert "objects" in cli(*detect, "all/plain.jsonl").out
    assert "plain.jsonl" in cli("export", "all", "--format", "tracks", "-o", "table.csv").err
    rows = read_rows()
    lines, messages = (
        [r for r in rows if r["recording"] == name] for name in ("lines", "messages")
    )
    assert f" {len(lines)} road users" in summary
    ids = {
        box["id"]
        for line in Path("all/lines.jsonl").read_text().splitlines()
        for box in json.loads(line)["objects"]
    }
    assert {int(row["id"]) for row in lines} == ids != set()
    names = "frames", "first_x", "last_y", "path_length", "top_speed", "nearest_distance"
    for line, message in zip(lines, messages, strict=True):
        assert get_numbers(line, *names) == pytest.approx(get_numbers(message, *names), abs=0.01)
    assert "--track" in refusal("export", "all/plain.jsonl", "--format", "tracks", "-o", "no.csv")
    assert not Path("no.csv").exists()
