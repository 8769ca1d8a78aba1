"""The checks of a sensor's clouds, through `Pipeline`, `detect` and `doctor`."""

import re

import numpy as np
import pytest
from support import bags, rooms
from support.clouds import XYZ, cloud_bytes, message
from support.rooms import in_optical_frame, level_drive, sector

from transfusion_py import Config, Pipeline
from transfusion_py.errors import FrameError
from transfusion_py.messages import cdr
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.replay.loop import Replay
from transfusion_py.offline.replay.options import TimeWindow
from transfusion_py.sensor.frames import StampedCloud
from transfusion_py.sensor.monitor import sample_cloud
from transfusion_py.sensor.sensor import Sensor

SINGLE = "-p", "densification_num_past_frames:=0"
MOUNT = (0, 0, 1.9, 0, 0, 0)


def watch(clouds, stamps=None, **parameters):
    """The subjects of the warnings that hold after each cloud."""
    sensor, held = (
        Sensor(Config(**{"auto_setup": False, **parameters}, densification_num_past_frames=0)),
        [],
    )
    for i, cloud in enumerate(clouds):
        sensor.process(StampedCloud(cloud, stamps[i] if stamps else i, "lidar"))
        held.append(set(sensor.monitor.warnings))
    return held


def stream(change=lambda points, i: points, frame=lambda i: "lidar", stamp=lambda i: i):
    """Six clouds, each as its stamp, its points and its frame id."""
    return [
        (bags.START_NS + stamp(i) * bags.PERIOD_NS, change(points, i), frame(i))
        for i, points in enumerate(level_drive(0)[:6])
    ]


FAULTS = {
    "two frames": (lambda: stream(frame=lambda i: ["front", "rear"][i % 2]), "'front' and 'rear'.*Concat"),
    "shared frame id": (lambda: stream(lambda p, i: p * (0.5, 0.5, 1, 1) if i % 2 else p), "two views"),
    "half turns": (lambda: stream(lambda p, i: sector(p, 180 * i, 180)), "changing sectors"),
    "optical frame": (lambda: stream(lambda p, i: in_optical_frame(p)), "mount.+0,0,1.9,-90,0,-90"),
    "frozen stamps": (lambda: stream(stamp=lambda i: 0), "stamps do not advance"),
    "centimetres": (lambda: stream(lambda p, i: p * (100, 100, 100, 1)), "not in metres.*in centimetres"),
    "millimetres": (lambda: stream(lambda p, i: p * (1e3, 1e3, 1e3, 1)), "not in metres.*in millimetres"),
    "sector": (lambda: stream(lambda p, i: sector(p, 50, 260) if i > 2 else p), "sector from -50° to 50°"),
    "blocked": (lambda: stream(lambda p, i: p[::10] if i > 2 else p), "seems blocked"),
}  # fmt: skip


def write_bag(path, clouds):
    return bags.write(
        path,
        [
            ("/points", cdr.CLOUD_TYPE, bags.START_NS + i * bags.PERIOD_NS, cloud_bytes(*cloud))
            for i, cloud in enumerate(clouds)
        ],
    )


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_by_the_api_by_detect_and_by_doctor(fault, cli, probe, tmp_path, caplog):
    make, words = FAULTS[fault]
    pipeline = Pipeline.load(probe, auto_setup=False, densification_num_past_frames=0)
    for stamp_ns, points, frame_id in make():
        pipeline(message(points, stamp_ns=stamp_ns, frame_id=frame_id), stamp_ns)
    (warning,) = pipeline.sensor.monitor.warnings.values()
    assert re.search(words, warning)
    assert caplog.text.count(warning) == 1

    write_bag(tmp_path / "bag", make())
    command = "detect", "bag", "--model", probe, "-o", "a.jsonl", *SINGLE, "-p", "auto_setup:=false"
    assert re.search(words, cli(*command, check=False).err)
    if fault not in ("optical frame", "half turns", "two frames"):  # auto_setup mends these
        assert re.search(words, cli("doctor", "bag", "--model", probe, check=False).out)


@pytest.mark.parametrize("mount", ["auto", "0,0,0,0,0,0"])
def test_one_mount_for_two_frames_is_refused(mount, refusal, probe, tmp_path):
    clouds = FAULTS["two frames"][0]()
    write_bag(tmp_path / "bag", clouds)
    error = refusal(
        "detect",
        "bag",
        "--model",
        probe,
        "-o",
        "a.jsonl",
        "--mount",
        mount,
        "-p",
        "auto_setup:=false",
    )
    assert "'front' and 'rear', but a mount describes one sensor" in error
    assert not (tmp_path / "a.jsonl").exists()

    pipeline = Pipeline.load(probe, mount=mount)
    first, *others = (message(points, frame_id=frame_id) for _, points, frame_id in clouds)
    pipeline(first, 0)
    for i, cloud in enumerate(others, 1):
        with pytest.raises(FrameError, match="'front' and 'rear'"):
            pipeline(cloud, i)


def test_a_leading_slash_makes_no_second_frame(probe):
    pipeline = Pipeline.load(probe, mount="0,0,0,0,0,0")
    for stamp_ns, points, frame_id in stream(frame=lambda i: ["lidar", "/lidar"][i % 2]):
        pipeline(message(points, frame_id=frame_id), stamp_ns)
    assert not pipeline.sensor.monitor.warnings


def test_wrong_units_are_named_even_if_mount_auto_refuses_the_cloud(probe, caplog):
    with pytest.raises(FrameError, match="no ground"):
        Pipeline.load(probe, mount="auto")(level_drive(0)[0] * (1e3, 1e3, 1e3, 1), 0)
    assert "not in metres" in caplog.text


def test_an_optical_frame_without_ground_gets_the_angles(probe, caplog):
    points = level_drive(0)[0]
    Pipeline.load(probe)(in_optical_frame(points[points[:, 2] > 0.5]), 0)
    assert 'mount="0,0,HEIGHT,-90,0,-90"' in caplog.text


def test_a_crop_that_removes_every_point_is_named(cli, probe, tmp_path):
    write_bag(tmp_path / "bag", stream())
    for size, is_named in ((80, True), (3, False)):
        crop = "-p", f"ego_crop:=[-{size},-{size},-3,{size},{size},30]"
        done = cli("detect", "bag", "--model", probe, "-o", f"{size}.jsonl", *SINGLE, *crop)
        assert ("removes every point" in done.err) == is_named


@pytest.mark.parametrize("width", [90, 120, 270, 310])
def test_any_part_of_a_turn_is_noticed_unless_it_stays(width):
    drive = level_drive(1)
    assert "coverage" in watch([sector(p, width * i, width) for i, p in enumerate(drive)])[-1]
    assert not any(watch([sector(p, -width / 2, width) for p in drive]))


@pytest.mark.parametrize(
    ("stamps", "is_named"),
    [
        ([0, 0, 0, 1, 1, 1], True),  # whole seconds
        ([9, 8, 7, 6, 5, 4], True),
        ([0, 1, 2, 0, 1, 2, 0, 1, 2], False),  # a bag in a loop
        ([0, 1, 1, 2, 3, 4], False),
    ],
)
def test_stamps_must_advance_but_may_start_again(stamps, is_named):
    assert ("stamps" in watch(level_drive(0)[: len(stamps)], stamps)[-1]) == is_named


@pytest.mark.parametrize(
    "cover", [lambda p: p[:0], lambda p: sector(p, 0, 60), lambda p: p * (0.02, 0.02, 1, 1)]
)
def test_a_blockage_is_named_for_as_long_as_it_lasts(cover):
    drive = level_drive(0)
    held = watch([*drive, *[cover(drive[0])] * 150, *drive])
    assert ["blockage" in subjects for subjects in held] == [False] * 14 + [True] * 148 + [
        False
    ] * 12


@pytest.mark.parametrize(
    "moved", [(1.9, 0, 6), (1.9, -6, 0), (1.1, 0, 0), (2.7, 0, 0), (1.9, 180, 0)]
)
@pytest.mark.parametrize("view", [(-180, 180), (-50, 50)])
def test_the_ground_is_checked_against_the_mount_all_the_time(moved, view):
    rays = rooms.fan(view=view)
    right, wrong = (rooms.scan(rooms.street(2), *mount, rays=rays) for mount in ((1.9,), moved))
    clouds = [right] * 6 + [wrong] * 4 + [right] * 5 + [wrong] * 12 + [right] * 12
    is_warned = ["ground" in subjects for subjects in watch(clouds, mount=MOUNT)]
    assert not any(is_warned[:20]), "a bump or a ramp is no reason to warn"
    assert (is_warned[26], is_warned[-1]) == (True, False)


def test_a_mount_from_an_empty_hall_is_questioned_in_the_street(probe):
    """Hanging at 1.9 m in an empty hall looks like standing at 1.1 m, until the sensor leaves it."""
    pipeline = Pipeline.load(probe, mount="auto", densification_num_past_frames=0)
    hall, street = (
        rooms.scan(scene, 1.9, 180) for scene in (rooms.garage(0, cars=0), rooms.street(0))
    )
    for i, points in enumerate([hall] * 6 + [street] * 12):
        pipeline(points, i)
    advised = re.search(
        r'upside down.* use mount="(\S+)"', pipeline.sensor.monitor.warnings["ground"]
    )
    _, _, z, roll, pitch, _ = map(float, advised[1].split(","))
    assert (z, abs(roll), pitch) == pytest.approx((1.9, 180, 0), abs=0.3)


LIDARS = {
    "spinning": lambda i: rooms.fan(step=2),
    "16 beams": lambda i: rooms.fan(-15, 15, 16, step=1.5),
    "dome": lambda i: rooms.fan(-7, 52, 30, step=2.5),
    "forward": lambda i: rooms.fan(-13, 13, 40, (-60, 60)),
    "rosette": lambda i: rooms.rosette(i, count=5000),
}


@pytest.mark.parametrize("lidar", LIDARS)
@pytest.mark.parametrize("height", [0.5, 1.9])
def test_a_healthy_lidar_draws_no_warning_wherever_it_drives(lidar, height):
    seed = list(LIDARS).index(lidar) + round(10 * height)
    places = rooms.street, rooms.garage, rooms.tunnel, lambda s: rooms.street(s + 100), rooms.room
    clouds = []
    for place in places:
        for x in (0, 0.5, 1):
            clouds += [rooms.scan(place(seed), height, x=x, rays=LIDARS[lidar](len(clouds)))] * 4
    assert not any(watch(clouds, mount=(0, 0, height, 0, 0, 0)))


@pytest.mark.parametrize(
    "name",
    [
        *(
            f"streets/{name}"
            for name in ("kitti", "kitti_objects", "lyft", "pandaset", "yard", "aachen")
        ),
        *(f"drives/{name}" for name in ("argoverse", "kitti", "kitti_0001")),
        "bags/street_av2",
        "bags/street_pandaset",
    ],
)
def test_real_level_clouds_draw_no_warning_and_are_left_alone(shared, name, caplog):
    with open_source([shared / name]) as source:
        steps = Replay(Sensor(Config(), wants_pose=True), source).run(TimeWindow())
        assert {step.prepared.frames.mount for step in steps} == {()}
    assert not caplog.text


@pytest.mark.parametrize("width", [90, 150, 220])
@pytest.mark.parametrize("middle", [0, 180, 77])
def test_a_covered_sector_is_named(width, middle, caplog):
    drive = level_drive(0)
    covered = [sector(points, middle + width / 2, 360 - width) for points in drive[4:8]]
    held = watch([*drive[:4], *covered, drive[8]])
    assert ["blockage" in subjects for subjects in held] == [False] * 6 + [True] * 2 + [False]
    start, end = map(int, re.search(r"from (-?\d+)° to (-?\d+)°", caplog.text).groups())
    errors = np.array([start - middle + width / 2, end - middle - width / 2])
    assert abs((errors + 180) % 360 - 180).max() <= 10


@pytest.mark.parametrize(("kept", "frames"), [(0.98, 150), (0.99, 300)])
def test_a_lidar_that_fades_slowly_is_named(kept, frames):
    rng, drive = np.random.default_rng(0), level_drive(0)
    clouds = [drive[i % 12] for i in range(frames)]
    held = watch([p[rng.random(len(p)) < kept**i] for i, p in enumerate(clouds)])
    assert not any(held[:50])
    assert all("blockage" in subjects for subjects in held[-20:])


def test_a_repeated_cloud_is_named_until_a_new_one_comes():
    drive = level_drive(0)
    held = watch([*drive[:3], *[drive[3]] * 12, drive[4]])
    assert [bool(subjects) for subjects in held] == [False] * 13 + [True] * 2 + [False]
    assert held[-2] == {"frozen"}


LANE = rooms.Scene(*[rooms.OPEN] * 3, [rooms.box(0, y, 200, 2, 12) for y in (-5, 5)])
BUSES = [rooms.box(0, y, 12, 2.5, 3.2) for y in (-2.6, 2.6)]
BUSES += [rooms.box(x, 0, 12, 2.5, 3.2) for x in (-8, 8)]


@pytest.mark.parametrize("lidar", ["16 beams", "dome"])
@pytest.mark.parametrize(
    "place",
    [
        rooms.Scene(*[rooms.OPEN] * 3, []),
        rooms.Scene(2, 1.5, 2.5, []),
        rooms.Scene(*[rooms.OPEN] * 3, BUSES),
    ],
    ids=["field", "room", "buses"],
)
@pytest.mark.parametrize("street", [rooms.street(0), LANE], ids=["street", "lane"])
def test_a_short_range_lidar_is_not_blocked_by_its_surroundings(lidar, place, street):
    scenes = [street] * 10 + [place] * 6 + [street] * 4
    clouds = [rooms.scan(s, 0.6, rays=LIDARS[lidar](0), seed=i) for i, s in enumerate(scenes)]
    held = watch(
        [p[np.linalg.norm(p[:, :3], axis=1) < 25] for p in clouds], mount=(0, 0, 0.6, 0, 0, 0)
    )
    assert not any("blockage" in subjects for subjects in held)


def test_the_sample_holds_points_of_any_layout():
    points = np.arange(1.0, 18001).reshape(-1, 3)
    points[::2] = np.nan
    fields = [(name, "f8", 3 + 2 * offset) for name, _, offset in XYZ]
    sample = sample_cloud(message(points, fields, 29, height=8, gap=5, order=">"))
    assert sample.total == pytest.approx(3000, rel=0.1)
    assert {*map(tuple, sample.points)} <= {*map(tuple, points[1::2])}
    assert np.ptp(sample.points) > 17_000
