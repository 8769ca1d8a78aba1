"""Converts Livox's CustomMsg to the PointCloud2 that its driver would have published instead."""

import struct

import numpy as np

from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.messages import cdr

PACKAGES = ("livox_ros_driver", "livox_ros_driver2", "livox_ros2_driver", "livox_interfaces")
TYPES = tuple(f"{package}/msg/CustomMsg" for package in PACKAGES)

_SHARED = [(name, "<f4") for name in "xyz"]
_CUSTOM_POINT = np.dtype(
    [("offset_time", "<u4"), *_SHARED, ("intensity", "u1"), ("tag", "u1"), ("line", "u1")]
)
_CLOUD_POINT = np.dtype(
    [*_SHARED, ("intensity", "<f4"), ("tag", "u1"), ("line", "u1"), ("timestamp", "<f8")]
)
_HEADER = struct.Struct("<4xiII")  # the stamp, and the length of the frame id
_COUNT = struct.Struct("<16xI")  # the points' count, after the time base and the lidar's id


def convert_message(data: cdr.Bytes) -> bytes:
    """Convert a message of ROS 1 or ROS 2. A damaged one gives no bytes, which the decoder reports.

    Its points are read as one array: rosbags would build an object for each of them.
    """
    seconds, nanoseconds, letters = _HEADER.unpack(bytes(data[:16]).ljust(16, b"\0"))
    end = _HEADER.size + letters
    # ROS 1 packs the values, and CDR aligns them, counted from its fifth byte.
    for start, step in ((end, _CUSTOM_POINT.itemsize), (end + (4 - end) % 8, 20)):
        first = start + _COUNT.size
        count = _COUNT.unpack_from(data, start)[0] if first <= len(data) else -1
        # In CDR the last point's byte of padding is optional.
        if count >= 0 and first + count * step - len(data) in {0, step - _CUSTOM_POINT.itemsize}:
            custom = np.ndarray(count, _CUSTOM_POINT, data, first, (step,))
            break
    else:
        return b""
    stamp_ns, points = seconds * NS_PER_S + nanoseconds, np.empty(count, _CLOUD_POINT)
    for name in ("x", "y", "z", "intensity", "tag", "line"):
        points[name] = custom[name]
    points["timestamp"] = custom["offset_time"] + np.float64(stamp_ns)
    frame_id = bytes(data[_HEADER.size : end]).rstrip(b"\0").decode(errors="replace")
    return cdr.serialize(cdr.build_cloud_message(stamp_ns, frame_id, points))
