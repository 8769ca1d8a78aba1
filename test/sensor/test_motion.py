"""De-skewing, and poses that the scene contradicts."""

from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import bags, rooms
from support.clouds import XYZI, message

from transfusion_py import Config
from transfusion_py.geometry import transforms
from transfusion_py.geometry.transforms import StampedTransform, apply, from_euler
from transfusion_py.sensor.frames import StampedCloud
from transfusion_py.sensor.sensor import Sensor
from transfusion_py.sensor.tf import TransformBuffer

START_S = bags.START_NS / 1e9
# The field, its type, its values for times after the stamp, and when the sweep begins.
DRIVERS = {
    "Ouster": ("t", "u4", lambda t: t * 1e9, 0.0),
    "Velodyne": ("time", "f4", lambda t: t, -0.1),
    "Hesai": ("timestamp", "f8", lambda t: START_S + t, 0.0),
    "RoboSense": ("timestamp", "f8", lambda t: START_S + t, -0.1),
    "Livox": ("timestamp", "f8", lambda t: (START_S + t) * 1e9, 0.0),
    "Livox, offsets": ("offset_time", "u4", lambda t: t * 1e9, 0.0),
}


def drive_arc(seconds, speed, turn_rate):
    angle = turn_rate * seconds
    along, across = np.sinc(angle / np.pi), np.sin(angle / 2) * np.sinc(angle / 2 / np.pi)
    return speed * seconds * along, speed * seconds * across, angle


def measure_errors(driver, speed, turn_rate, field=None, **parameters):
    """How far each point of a raw sweep lies from its place at the stamp."""
    name, kind, encode, start_s = DRIVERS[driver]
    true = rooms.level_drive(0)[0]
    times = start_s + 0.1 * (np.arctan2(true[:, 1], true[:, 0]) / (2 * np.pi) + 0.5).astype(float)
    x, y, yaw = drive_arc(times, speed, turn_rate)
    turns = Rotation.from_rotvec(np.outer(yaw, (0, 0, 1)))
    raw = turns.inv().apply(true[:, :3] - np.column_stack([x, y, 0 * x]))
    rows = np.column_stack([raw, true[:, 3], encode(times)])
    tf = TransformBuffer()
    for at in np.arange(-10, 1) / 50:  # no pose after the stamp is known yet
        x, y, yaw = drive_arc(at, speed, turn_rate)
        pose = transforms.to_quaternion(from_euler(x, y, 0, 0, 0, np.degrees(yaw)))
        tf.add(StampedTransform("odom", "lidar", bags.START_NS + round(at * 1e9), pose))
    cloud = message(rows, [*XYZI, (field or name, kind, 18)], 26, frame_id="lidar")
    prepared = Sensor(Config(**parameters)).process(StampedCloud(cloud, bags.START_NS, "lidar", tf))
    assert not prepared.points[:, 4].any()
    return np.linalg.norm(prepared.points[:, :3] - true[:, :3], axis=1)


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize(("speed", "turn_rate"), [(25, 0), (0, 1), (12, -1)])
def test_a_raw_sweep_is_corrected(driver, speed, turn_rate):
    assert measure_errors(driver, speed, turn_rate).max() < 0.03


@pytest.mark.parametrize("options", [{"field": "time_stamp"}, {"deskew": False}])
def test_autowares_layouts_are_left_alone_and_so_is_all_without_deskew(options):
    assert np.median(measure_errors("Ouster", 25, 0, **options)) == pytest.approx(1.25, abs=0.3)


RAYS = rooms.fan(beams=32, step=0.6)


def true_pose(i):
    """A metre a frame, swaying, in a world in which the street does not run along x."""
    return from_euler(30, -20, 0, 0, 0, 50) @ from_euler(i, 0, 0, 0, 0, 2 * i)


@cache
def street_cloud(i):
    return rooms.scan(rooms.street(3), 1.9, 0, 0, 2 * i, x=i, rays=RAYS, seed=i) + np.float32(
        [0, 0, 1.9, 0]
    )


def find_used_poses(clouds, poses):
    sensor = Sensor(Config())
    return [
        sensor.process(
            StampedCloud(cloud, i * bags.PERIOD_NS, world_from_cloud=pose)
        ).frames.world_from_cloud
        is not None
        for i, (cloud, pose) in enumerate(zip(clouds, poses, strict=True))
    ]


def with_w_first(pose):
    *place, x, y, z, w = transforms.to_quaternion(pose)
    return transforms.from_quaternion((*place, w, x, y, z))


FAULTS = {
    "turned": (lambda i: true_pose(i) @ from_euler(yaw=180), "turned against"),
    "a quarter turn": (lambda i: true_pose(i) @ from_euler(yaw=90), "turned against"),
    "inverted": (lambda i: np.linalg.inv(true_pose(i)), "inverted"),
    "millimetres": (
        lambda i: true_pose(i) * np.where(np.eye(4)[3] > np.eye(4)[3][:, None], 1000, 1),
        "millimetres",
    ),
    "w first": (lambda i: with_w_first(true_pose(i)), "w first"),
    "held": (lambda i: true_pose(i // 10 * 10), "stand still"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_poses_that_the_scene_contradicts_are_set_aside_with_their_cause(fault, caplog):
    pose, cause = FAULTS[fault]
    used = find_used_poses(map(street_cloud, range(14)), map(pose, range(14)))
    assert not any(used[2:])
    assert (caplog.text.count("contradicts the poses"), cause in caplog.text) == (1, True)


def test_poses_are_used_again_once_they_are_right():
    poses = [FAULTS["turned"][0](i) if i < 4 else true_pose(i) for i in range(14)]
    used = find_used_poses(map(street_cloud, range(14)), poses)
    assert (used[3], all(used[9:])) == (False, True)
    assert all(find_used_poses(map(street_cloud, range(14)), map(true_pose, range(14))))


@pytest.mark.parametrize("others", [2.5, 1.5, 3.2], ids=["convoy", "overtaking", "overtaken"])
def test_right_poses_stay_on_a_motorway_where_only_traffic_is_seen(others):
    places = [(x, y) for x in (-24, -12, 0, 13, 25) for y in (-3.6, 0, 3.6) if x or y]
    lorries = rooms.Scene(*[rooms.OPEN] * 3, [rooms.box(x, y, 7, 2.4, 3) for x, y in places])
    clouds = [
        apply(from_euler(z=1.9), rooms.scan(lorries, 1.9, x=(2.5 - others) * i, rays=RAYS, seed=i))
        for i in range(6)
    ]
    assert all(find_used_poses(clouds, [from_euler(2.5 * i) for i in range(6)]))
