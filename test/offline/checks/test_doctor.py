"""`doctor` on inputs: the options that it finds, and that its command then runs without a warning."""

import json
import re
import shlex

import numpy as np
import pytest
from support import bags, rooms, scenes
from support.clouds import XYZ, XYZI, cloud_bytes, flat_street, message
from support.rooms import box, in_optical_frame, level_drive, sector

from transfusion_py.messages import cdr
from transfusion_py.offline.checks import machine
from transfusion_py.offline.checks.ego_points import suggest_ego_crop

SINGLE = "-p densification_num_past_frames:=0"


@pytest.fixture
def prescribe(cli, probe, monkeypatch):
    """Runs `doctor` and then its command, which must be silent. Gives the options for the input."""
    monkeypatch.setattr(machine, "check_machine", lambda model: [])  # it takes seconds each time

    def run(path):
        words = shlex.split(cli("doctor", path, "--model", probe).out.splitlines()[-1])
        assert words[:3] == ["transfusion", "detect", str(path)]
        assert cli(*words[1:]).err == ""
        options = " ".join(words[5:]).replace(f"--model {probe}", "")
        return " ".join(options.replace("-p execution_provider:=cpu", "").split())

    return run


def topic(name, clouds, frame_id="base_link", fields=XYZI, step=16):
    stamps = (bags.START_NS + i * bags.PERIOD_NS for i in range(len(clouds)))
    return [
        (name, cdr.CLOUD_TYPE, at, cdr.serialize(message(p, fields, step, stamp_ns=at, frame_id=frame_id)))
        for at, p in zip(stamps, clouds, strict=True)
    ]  # fmt: skip


def poses(numbers):
    stamps = [bags.START_NS + i * bags.PERIOD_NS for i in numbers]
    return [("/tf", cdr.TF_TYPE, at, cdr.encode_transforms([bags.ego(at)])) for at in stamps]


def ouster(points):
    """Its intensity counts photons, and its reflectivity has 16 bits."""
    rows = np.column_stack([points[:, :3], points[:, 3] * 20, points[:, 3] * 100])
    return topic("/points", [rows], fields=[*XYZI, ("reflectivity", "u2", 16)], step=20)


def beside_other_sensors(drive):
    return [
        *topic("/radar", [points[:200] for points in drive], "radar"),
        *topic("/camera", [np.tile(in_optical_frame(drive[0]), (9, 1))] * 3, "camera"),
        *topic("/map", [np.concatenate(drive)], "map"),
        *topic("/side_lidar", [points[::3] for points in drive]),
        *topic("/lidar", drive[:3]),
    ]


def street(height, peak=255, frame_id="lidar"):
    return topic("/points", [flat_street(height, peak)] * 6, frame_id)


INPUTS = {
    "right": (lambda: street(0, frame_id="base_link") + poses(range(6)), ""),
    "calibrated": (lambda: [bags.mounting(), *street(2), *poses(range(6))], "-p model_frame_id:=base_link"),
    "bare": (lambda: street(1.7, 0.99), f"-p intensity_scale:=255 --mount 0,0,1.7,0,0,0 {SINGLE}"),
    "tf starts late": (lambda: street(0, frame_id="base_link") + poses(range(2, 6)), "--start 0.15"),
    "tf ends early": (lambda: street(0, frame_id="base_link") + poses(range(4)), SINGLE),
    "other sensors": (lambda: beside_other_sensors(level_drive(0)), f"--topic /lidar {SINGLE}"),
    "no intensity": (
        lambda: topic("/points", level_drive(0)[:2], fields=XYZ, step=12),
        f"-p intensity_field:=none {SINGLE}",
    ),
    "ouster": (
        lambda: ouster(level_drive(0)[0]),
        f"-p intensity_field:=reflectivity -p intensity_scale:=0.0128 {SINGLE}",
    ),
    "optical": (
        lambda: topic("/points", [in_optical_frame(level_drive(0)[0])]),
        f"--mount 0,0,1.9,-90,0,-90 {SINGLE}",
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", INPUTS)
def test_the_command_has_the_options_that_the_input_needs(prescribe, tmp_path, name):
    make, options = INPUTS[name]
    bags.write(tmp_path / "my bag", sorted(make(), key=lambda record: record[2]))
    assert prescribe("my bag") == options
    assert {line["status"] for line in scenes.read(tmp_path / "detections.jsonl")} == {"ok"}


def test_times_in_file_names_become_stamps_and_no_output_is_in_the_way(prescribe, tmp_path):
    (tmp_path / "files").mkdir()
    for i, points in enumerate(level_drive(0)[:3]):
        np.save(tmp_path / f"files/{bags.START_NS + i * 50 * bags.MS}.npy", points)
    assert prescribe("files") == prescribe("files") == ""
    assert (
        scenes.read(tmp_path / "detections_2.jsonl")[1]["stamp_ns"] == bags.START_NS + 50 * bags.MS
    )


@pytest.mark.slow
def test_the_commands_foresee_the_model_and_the_provider(cli, tmp_path):
    np.save(tmp_path / "a.npy", level_drive(0)[0])
    assert cli(*shlex.split(cli("doctor", "a.npy").out.splitlines()[-1])[1:]).err == ""
    simulate, detect = map(shlex.split, cli("doctor").out.splitlines()[-1].split("&&"))
    assert cli(*simulate[1:], "--frames", 2).err == cli(*detect[1:]).err == ""


def test_a_fault_that_no_option_cures_gets_no_command(cli, probe, tmp_path):
    halves = [sector(points, 180 * i, 180) for i, points in enumerate(level_drive(0))]
    bags.write(tmp_path / "bag", topic("/points", halves))
    out = cli("doctor", "bag", "--model", probe).out
    assert re.search("warn +clouds +The clouds cover changing sectors", out)
    assert "transfusion detect" not in out


def test_two_frames_get_no_mount(cli, probe, tmp_path):
    front, rear = (street(1.7, frame_id=frame_id) for frame_id in ("front", "rear"))
    bags.write(
        tmp_path / "bag", [record for pair in zip(front, rear, strict=True) for record in pair]
    )
    *checks, options = cli("doctor", "bag", "--model", probe).out.splitlines()
    assert "'front' and 'rear'" in " ".join(checks)
    assert "--mount" not in options


def test_two_lidars_in_one_frame_have_no_rate_of_1000_hz(cli, probe, tmp_path):
    stamps = [bags.START_NS + i // 2 * bags.PERIOD_NS + i % 2 * bags.MS for i in range(6)]
    bags.write(
        tmp_path / "bag", [("/points", cdr.CLOUD_TYPE, at, cloud_bytes(at)) for at in stamps]
    )
    assert "bursts, 1 to 99 ms apart" in cli("doctor", "bag", "--model", probe).out


ROOF, BONNET = box(0.2, 0, 2.4, 1.5, 1.65, 1.6), box(3, 0, 1.4, 1.7, 1.3, 1.1)
OTHERS = {
    "alone": [],
    "following car": [box(-5.4, 0, 4.4, 1.8, 1.5, 0.2)],
    "following bus": [box(-9.2, 0, 12, 2.5, 3.2, 0.3)],
    "following motorcycle": [box(-4, 0.3, 2, 0.6, 1.6)],
    "leading van": [box(6.9, 0, 5, 2, 2.5, 0.3)],
    "car alongside": [box(0, 2.7, 4.4, 1.8, 1.5, 0.2)],
}


def drive_with(parts, speed=1.0):
    """Level clouds of a drive on which these boxes keep their places around the sensor."""
    places = np.random.default_rng(0).uniform((-30, 5), (40, 25), (40, 2)) * np.tile(
        [[1, 1], [1, -1]], (20, 1)
    )
    road = rooms.Scene(*[rooms.OPEN] * 3, [box(x, y, 1, 1, 3) for x, y in places])
    rays = rooms.fan(beams=24, step=1.5)
    clouds = []
    for x in speed * np.arange(8):
        moved = [np.add(part, (x, 0, 0)) for part in parts]
        seen = rooms.scan(road._replace(boxes=road.boxes + moved), 1.9, x=x, rays=rays)
        clouds.append(seen[:, :3] + np.float32([0, 0, 1.9]))
    return clouds


@pytest.mark.parametrize("other", OTHERS)
def test_the_crop_holds_the_own_vehicle_and_no_other(other):
    assert suggest_ego_crop(drive_with(OTHERS[other])) is None
    crop = suggest_ego_crop(drive_with([ROOF, BONNET, *OTHERS[other]]))
    assert crop == pytest.approx([-1.3, -1.15, 1, 3.9, 1.15, 1.95], abs=0.25)


def test_doctor_suggests_the_crop_unless_the_vehicle_stands(prescribe, tmp_path):
    for name, speed in (("moving", 1), ("standing", 0)):
        bags.write(
            tmp_path / name, topic("/points", drive_with([ROOF], speed), fields=XYZ, step=12)
        )
    crop = json.loads(re.search(r"ego_crop:=(\S+)", prescribe("moving"))[1])
    assert crop == pytest.approx([-1.3, -1.05, 1.35, 1.7, 1.05, 1.95], abs=0.15)
    assert "ego_crop" not in prescribe("standing")


@pytest.mark.slow
def test_every_command_for_the_shared_inputs_runs_without_a_warning(
    shared, cli, probe, monkeypatch
):
    monkeypatch.setattr(machine, "check_machine", lambda model: [])
    patterns = "bags/*", "streets/*", "drives/*", "pcd/*", "cases/*/*"
    inputs = [path for pattern in patterns for path in sorted(shared.glob(pattern))]
    commands = {}
    for path in (path for path in inputs if path.suffix not in (".jsonl", ".yaml")):
        out = cli("doctor", path, "--model", probe, check=False).out
        if command := re.search(r"^  transfusion (detect .*)", out, re.MULTILINE):
            assert cli(*shlex.split(command[1])).err == "", path
            commands[str(path.relative_to(shared))] = command[1]
    assert len(commands) > 40
    assert "--topic /lidar/points" in commands["cases/doctor-picks-radar/bag"]
    assert not {"cases/half-turns/bag", "cases/two-lidars-one-topic/bag"} & commands.keys()
