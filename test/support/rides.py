"""A sensor that rides through a street in which nothing moves, and sees the same points each time."""

import numpy as np

from support import bags
from support.clouds import cloud_bytes
from transfusion_py.geometry import transforms
from transfusion_py.geometry.transforms import StampedTransform
from transfusion_py.messages import cdr

TURNED = transforms.from_euler(1, 0, 1.9, 0, 0, 90)

_rng = np.random.default_rng(0)
_ground = _rng.uniform((-20, -20, 0, 0), (20, 20, 0, 255), (6000, 4))
_car = _rng.uniform((8, 3, 0.5, 0), (12, 5, 1.5, 255), (500, 4))
STREET = np.concatenate([_ground, _car])


def ride_pose(i):
    """The vehicle's pose at frame i: a metre further each time, on a bend."""
    return transforms.from_euler(i, 0.02 * i * i, 0, yaw=2 * i)


def measure_street(world_from_sensor):
    return np.c_[transforms.apply(np.linalg.inv(world_from_sensor), STREET), STREET[:, 3]]


def link(parent, child, transform, stamp_ns=0):
    pose = transforms.to_quaternion(transform)
    return cdr.encode_transforms([StampedTransform(parent, child, stamp_ns, pose)])


def ride(base_from_sensor, tf="base", frames=7, frame_id="lidar"):
    """A bag's messages. tf has nothing ("none"), the vehicle ("base"), or its "sensor" too."""
    messages = []
    if tf == "sensor":
        calibration = link("base_link", frame_id, base_from_sensor)
        messages.append(("/tf_static", cdr.TF_TYPE, bags.START_NS - 1, calibration))
    for i in range(frames):
        stamp = bags.START_NS + i * bags.PERIOD_NS
        if tf != "none":
            messages.append(
                ("/tf", cdr.TF_TYPE, stamp, link("map", "base_link", ride_pose(i), stamp))
            )
        points = measure_street(ride_pose(i) @ base_from_sensor)
        messages.append(
            ("/points", cdr.CLOUD_TYPE, stamp + 1, cloud_bytes(stamp, points, frame_id))
        )
    return messages
