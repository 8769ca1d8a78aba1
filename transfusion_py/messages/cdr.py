"""Builds, serializes and reads ROS 2 messages through rosbags. CDR is their form on the wire."""

import struct
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from transfusion_py.errors import CloudError, InputError
from transfusion_py.geometry.transforms import NS_PER_S, StampedTransform
from transfusion_py.messages.definitions import PACKAGES

CLOUD_TYPE = "sensor_msgs/msg/PointCloud2"
TF_TYPE = "tf2_msgs/msg/TFMessage"
TF_TOPIC, TF_STATIC_TOPIC = "/tf", "/tf_static"

_LITTLE_ENDIAN = b"\x00\x01\x00\x00"
_DATATYPES = {"i1": 1, "u1": 2, "i2": 3, "u2": 4, "i4": 5, "u4": 6, "f4": 7, "f8": 8}
_COLUMNS = ("x", "y", "z", "intensity", "time_lag")

Bytes = bytes | memoryview


@cache
def load_typestore(package: str = "") -> Any:
    """Return a rosbags type store with Humble's types, plus those of `package` if it is in PACKAGES.

    Jazzy and Kilted lay these types out in the same way.
    """
    store = get_typestore(Stores.ROS2_HUMBLE)
    for name, lines in PACKAGES.get(package, {}).items():
        store.register(get_types_from_msg("\n".join(lines), f"{package}/msg/{name}"))
    return store


def find_typestore(message_type: str) -> Any:
    """Return the type store that knows this type. A package is parsed at its first use."""
    if message_type in load_typestore().types:
        return load_typestore()
    return load_typestore(message_type.split("/")[0])


def build_message(message_type: str, *values: Any, **fields: Any) -> Any:
    """Build a message of a type such as "geometry_msgs/Point"."""
    name = message_type.replace("/", "/msg/")
    return find_typestore(name).types[name](*values, **fields)


def serialize(message: Any) -> bytes:
    """Serialize a rosbags message to CDR."""
    return bytes(find_typestore(message.__msgtype__).serialize_cdr(message, message.__msgtype__))


def deserialize(data: Bytes, message_type: str) -> Any:
    """Read a message from CDR. Its arrays of numbers are views of `data`.

    Raises InputError if the bytes are cut short or of another type.
    """
    try:
        return find_typestore(message_type).deserialize_cdr(data, message_type)
    except MemoryError:
        raise
    except Exception as error:  # rosbags fails in as many ways as the bytes can be wrong
        raise InputError(
            f"A message of {len(data)} bytes cannot be read as {message_type}: it is cut short, "
            "damaged or of another type."
        ) from error


def read_cloud(data: Bytes) -> Any:
    """Read a PointCloud2 from CDR. Raises CloudError if the bytes are not one."""
    try:
        return deserialize(data, CLOUD_TYPE)
    except InputError as error:
        raise CloudError(f"{error} Check its publisher or recorder.") from error


def prepare_cloud_decoder() -> None:
    """Make rosbags generate its PointCloud2 decoder now, so that the first cloud is not slow."""
    load_typestore().get_msgdef(CLOUD_TYPE)


def read_header(data: Bytes) -> tuple[int, str] | None:
    """Read the stamp (ns) and frame id at a message's start. Return None if it is too short."""
    if len(data) < 16:
        return None
    byte_order = "<" if data[1] & 1 else ">"
    seconds, nanoseconds, length = struct.unpack_from(f"{byte_order}iII", data, 4)
    if 16 + length > len(data):
        return None
    frame_id = bytes(data[16 : 16 + length]).rstrip(b"\0").decode(errors="replace")
    return seconds * NS_PER_S + nanoseconds, frame_id


def is_static_tf(topic: str) -> bool:
    """Return whether a tf topic holds static transforms, judging by its name."""
    return "static" in topic.rpartition("/")[2]


def encode_header(stamp_ns: int, frame_id: str) -> bytes:
    """Return the first bytes of a message with this header, padded to a multiple of four."""
    name = frame_id.encode() + b"\0"
    fixed = struct.pack("<iII", *divmod(stamp_ns, NS_PER_S), len(name))
    return _LITTLE_ENDIAN + fixed + name + bytes(-len(name) % 4)


def build_header(stamp_ns: int, frame_id: str) -> Any:
    """Build a std_msgs/Header."""
    return build_message(
        "std_msgs/Header",
        build_message("builtin_interfaces/Time", *divmod(stamp_ns, NS_PER_S)),
        frame_id,
    )


def build_pose(position: Iterable[float], quaternion: Iterable[float]) -> Any:
    """Build a geometry_msgs/Pose."""
    parts = (
        build_message("geometry_msgs/Point", *position),
        build_message("geometry_msgs/Quaternion", *quaternion),
    )
    return build_message("geometry_msgs/Pose", *parts)


def build_cloud_message(stamp_ns: int, frame_id: str, points: NDArray[Any]) -> Any:
    """Build a PointCloud2 from a structured array, or from rows of x, y, z, intensity and time lag."""
    if points.dtype.names is None:
        columns = [(name, "<f4") for name in _COLUMNS[: points.shape[1]]]
        points = np.ascontiguousarray(points, "<f4").view(columns)
    points = np.ascontiguousarray(points.reshape(-1))
    fields = [
        build_message(
            "sensor_msgs/PointField",
            name,
            offset,
            _DATATYPES[kind.base.str[1:]],
            kind.itemsize // kind.base.itemsize,
        )
        for name, (kind, offset, *_) in (points.dtype.fields or {}).items()
        if kind.base.str[1:] in _DATATYPES
    ]
    return build_message(
        "sensor_msgs/PointCloud2",
        header=build_header(stamp_ns, frame_id),
        height=1,
        width=len(points),
        fields=fields,
        is_bigendian=points.dtype[0].base.str[0] == ">",
        point_step=points.itemsize,
        row_step=points.nbytes,
        data=points.view(np.uint8),
        is_dense=False,
    )


def encode_transforms(samples: Iterable[StampedTransform]) -> bytes:
    """Encode transforms as a TFMessage in CDR."""
    transforms = []
    for parent, child, stamp_ns, numbers, _ in samples:
        parts = (
            build_message("geometry_msgs/Vector3", *numbers[:3]),
            build_message("geometry_msgs/Quaternion", *numbers[3:]),
        )
        transform = build_message("geometry_msgs/Transform", *parts)
        transforms.append(
            build_message(
                "geometry_msgs/TransformStamped", build_header(stamp_ns, parent), child, transform
            )
        )
    return serialize(build_message("tf2_msgs/TFMessage", transforms))
