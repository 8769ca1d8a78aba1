"""`doctor` on inputs: the options that it finds, and that its command then runs without a warning."""

import json
import re
import shlex

import numpy as np
import pytest
from support import bags, rooms, scenes
from support.clouds import XYZ, XYZI, cloud_bytes, flat_street, message
from support.rooms import box, in_optical_frame, level_drive

from transfusion_py.messages import cdr
from transfusion_py.offline.checks import machine
from transfusion_py.sensor.ego_points import suggest_ego_crop


@pytest.fixture(autouse=True)
def no_machine(monkeypatch):
    monkeypatch.setattr(machine, "check_machine", lambda model: [])  # it takes seconds each time


@pytest.fixture
def prescribe(cli, probe):
    """Runs `doctor` and then its command, which must not warn. Gives the set-up and the options."""

    def run(path):
        out = cli("doctor", path, "--model", probe).out
        words = shlex.split(out.splitlines()[-1])
        assert words[:3] == ["transfusion", "detect", str(path)]
        setup, said = re.search("Set-up of .*", out)[0], cli(*words[1:]).err
        assert (setup in said, "Warning" in said) == (True, False)
        return setup, " ".join(words[5:]).replace(f"--model {probe}", "").strip()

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
        *topic("/lidar", drive[:3]),
    ]


def street(height, peak=255, frame_id="lidar"):
    return topic("/points", [flat_street(height, peak)] * 6, frame_id)


INPUTS = {
    "right": (lambda: street(0, frame_id="base_link") + poses(range(6)), "no mount; poses in 'map' from tf."),
    "calibrated": (lambda: [bags.mounting(), *street(2), *poses(range(6))], "mount 1,0,2,0,0,0 from tf"),
    "bare": (lambda: street(1.7, 0.99), "0,0,1.7,0,0,0 from the ground.*no poses.*times 255"),
    "tf starts late": (lambda: street(0, frame_id="base_link") + poses(range(2, 6)), "poses in 'map'"),
    "tf ends early": (lambda: street(0, frame_id="base_link") + poses(range(4)), "poses in 'map'"),
    "other sensors": (lambda: beside_other_sensors(level_drive(0)), "'base_link': no mount"),
    "no intensity": (
        lambda: topic("/points", level_drive(0)[:2], fields=XYZ, step=12),
        "no intensity",
    ),
    "ouster": (
        lambda: ouster(level_drive(0)[0]),
        "'reflectivity' times 0.0128",
    ),
    "optical": (
        lambda: topic("/points", [in_optical_frame(level_drive(0)[0])]),
        "mount 0,0,1.9,-90,0,-90",
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", INPUTS)
def test_doctor_shows_the_set_up_of_detect_which_needs_no_option(prescribe, tmp_path, name):
    make, words = INPUTS[name]
    bags.write(tmp_path / "my bag", sorted(make(), key=lambda record: record[2]))
    setup, options = prescribe("my bag")
    assert (bool(re.search(words, setup)), options) == (True, ""), setup
    assert {line["status"] for line in scenes.read(tmp_path / "detections.jsonl")} == {"ok"}


def test_times_in_file_names_become_stamps_and_no_output_is_in_the_way(prescribe, tmp_path):
    (tmp_path / "files").mkdir()
    for i, points in enumerate(level_drive(0)[:3]):
        np.save(tmp_path / f"files/{bags.START_NS + i * 50 * bags.MS}.npy", points)
    assert prescribe("files")[1] == prescribe("files")[1] == ""
    assert (
        scenes.read(tmp_path / "detections_2.jsonl")[1]["stamp_ns"] == bags.START_NS + 50 * bags.MS
    )


@pytest.mark.slow
def test_the_commands_foresee_the_model(cli, tmp_path):
    np.save(tmp_path / "a.npy", level_drive(0)[0])
    assert "Warning" not in cli(*shlex.split(cli("doctor", "a.npy").out.splitlines()[-1])[1:]).err
    simulate, detect = map(shlex.split, cli("doctor").out.splitlines()[-1].split("&&"))
    assert "Warning" not in cli(*simulate[1:], "--frames", 2).err + cli(*detect[1:]).err


def test_each_of_many_inputs_is_examined_and_a_faulty_one_gets_no_command(cli, probe, tmp_path):
    bags.write(tmp_path / "stuck", [(*m[:3], cloud_bytes(0, flat_street(0))) for m in street(0)])
    bags.write(tmp_path / "fine", street(1.7))
    done = cli("doctor", "stuck", "missing", "fine", "--model", probe, check=False)
    assert re.search("warn +clouds +The clouds' stamps do not advance", done.out)
    assert re.search("FAIL +input .*missing", done.out)
    assert (done.status, re.findall(r"transfusion detect (\w+)", done.out)) == (1, ["fine"])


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
    crop = json.loads(re.search(r"ego_crop:=(\S+)", prescribe("moving")[1])[1])
    assert crop == pytest.approx([-1.3, -1.05, 1.35, 1.7, 1.05, 1.95], abs=0.15)
    assert "ego_crop" not in prescribe("standing")[1]


@pytest.mark.slow
def test_every_command_for_the_shared_inputs_runs_without_a_warning(shared, cli, probe):
    patterns = "bags/*", "streets/*", "drives/*", "pcd/*", "cases/*/*"
    inputs = [path for pattern in patterns for path in sorted(shared.glob(pattern))]
    commands = {}
    for path in (path for path in inputs if path.suffix not in (".jsonl", ".yaml")):
        out = cli("doctor", path, "--model", probe, check=False).out
        if command := re.search(r"^  transfusion (detect .*)", out, re.MULTILINE):
            assert "Warning" not in cli(*shlex.split(command[1]), "--duration", 1).err, path
            commands[str(path.relative_to(shared))] = command[1]
    assert len(commands) > 40
