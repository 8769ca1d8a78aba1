"""Encodes and decodes Autoware's DetectedObjects and TrackedObjects.

The encoders fill numpy records that have the layout of the bytes on the wire. That is many times
faster than building a message object for each box.
"""

import math
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import (
    NO_ID,
    Boxes,
    BoxesAtStamp,
    Label,
    TrackedBoxes,
    id_from_token,
    label_name,
)
from transfusion_py.messages import cdr
from transfusion_py.messages.decoding import (
    UNKNOWN_VELOCITY,
    DecodedObject,
    LabelParser,
    Triple,
    build_frame,
    quaternion_to_euler,
)
from transfusion_py.messages.definitions import AUTOWARE, AUTOWARE_AUTO

_CYLINDER, _POLYGON = 1, 2

# The fields that the encoders set. All other bytes are zero.
_FIELD_TYPES = {
    "id": "<i8",  # the first half of the UUID
    "score": "<f4",
    "classifications": "<u4",
    "label": "u1",
    "probability": "<f4",
    "position": "(3,)<f8",
    "quaternion": "(4,)<f8",
    "pose_covariance": "(6,6)<f8",
    "velocity": "(3,)<f8",
    "yaw_rate": "<f8",
    "twist_covariance": "(6,6)<f8",
    "orientation_availability": "u1",
    "is_stationary": "u1",
    "dimensions": "(3,)<f8",
}

# The variance of the values that the tracker does not filter, such as height and roll. Autoware's
# tracker writes the same number, and it keeps the matrices invertible.
_UNFILTERED_VARIANCE = 0.1**2


def _define_layout(start: int, **offsets: int) -> np.dtype[Any]:
    """Return the numpy dtype that matches the CDR bytes of one object, with fields at these offsets.

    It holds for an object with one classification and no footprint that starts at a multiple of
    8 bytes. All object types share the fields from the score to the pose, which begin at `start`.
    """
    shared = {"score": 0, "classifications": 4, "label": 8, "probability": 12}
    shared |= {"position": 16, "quaternion": 40}
    offsets |= {name: start + offset for name, offset in shared.items()}
    formats = [_FIELD_TYPES[name] for name in offsets]
    return np.dtype({"names": list(offsets), "formats": formats, "offsets": list(offsets.values())})


_DETECTED_OBJECT = _define_layout(0, orientation_availability=361, dimensions=712)
_TRACKED_OBJECTS = {
    AUTOWARE: _define_layout(
        16,
        id=0,
        pose_covariance=88,
        velocity=376,
        yaw_rate=416,
        twist_covariance=424,
        orientation_availability=1048,
        is_stationary=1049,
        dimensions=1056,
    ),
    AUTOWARE_AUTO: _define_layout(
        16,
        id=0,
        pose_covariance=88,
        orientation_availability=376,
        velocity=384,
        yaw_rate=424,
        twist_covariance=432,
        is_stationary=1056,
        dimensions=1064,
    ),
}


def encode_objects(stamp_ns: int, frame_id: str, boxes: Boxes) -> bytes:
    """Encode detections as DetectedObjects in CDR.

    The bytes are the same for autoware_perception_msgs and autoware_auto_perception_msgs.
    """
    return _join_message(stamp_ns, frame_id, _fill_records(_DETECTED_OBJECT, boxes))


def encode_tracks(package: str, stamp_ns: int, tracks: TrackedBoxes) -> bytes:
    """Encode tracks as TrackedObjects in CDR. `package` is AUTOWARE or AUTOWARE_AUTO.

    As in Autoware's tracker, the pose and its covariance are in the header's frame, and the twist
    and its covariance are along the object's own axes. The UUID is the id as a little-endian number.
    """
    boxes = tracks.boxes
    records = _fill_records(_TRACKED_OBJECTS[package], boxes)
    records["id"] = boxes.ids
    records["pose_covariance"] = build_pose_covariances(tracks)
    records["velocity"] = np.einsum("nji,nj->ni", boxes.rotations(), boxes.velocities)
    records["yaw_rate"] = tracks.yaw_rates
    records["twist_covariance"] = build_twist_covariances(tracks)
    records["is_stationary"] = tracks.stationary
    return _join_message(stamp_ns, tracks.frame_id, records)


def _fill_records(layout: np.dtype[Any], boxes: Boxes) -> NDArray[Any]:
    records = np.zeros(len(boxes), layout)
    records["score"], records["label"] = boxes.scores, boxes.labels
    records["classifications"] = records["probability"] = 1
    records["position"], records["dimensions"] = boxes.centres, boxes.sizes
    records["quaternion"] = boxes.quaternions
    records["orientation_availability"] = boxes.oriented
    return records


def _join_message(stamp_ns: int, frame_id: str, records: NDArray[Any]) -> bytes:
    start = cdr.encode_header(stamp_ns, frame_id) + struct.pack("<I", len(records))
    fields: Any = records.dtype.fields
    body, pose_offset = records.view(np.uint8).data, fields["position"][1]
    # CDR aligns a pose to 8 bytes, counted from the end of the message's four leading bytes. Every
    # object ends on such a boundary, so only the first object can need padding.
    padding = bytes(-(len(start) - 4) % 8 if len(records) else 0)
    return b"".join((start, body[:pose_offset], padding, body[pose_offset:]))


def decode_objects(data: cdr.Bytes, message_type: str, label_parser: LabelParser) -> BoxesAtStamp:
    """Decode DetectedObjects or TrackedObjects, with their ids and velocities if they have any.

    Cylinders and polygons become the boxes around them.
    """
    message = cdr.deserialize(data, message_type)
    return build_frame(message.header, map(_decode_object, message.objects), label_parser)


def _decode_object(item: Any) -> DecodedObject:
    likeliest = max(item.classification, key=lambda entry: entry.probability, default=None)
    name = label_name(likeliest.label if likeliest else Label.UNKNOWN)
    pose, shape = item.kinematics.pose_with_covariance.pose, item.shape
    x, y, angles = pose.position.x, pose.position.y, quaternion_to_euler(pose.orientation)
    length, width = shape.dimensions.x, shape.dimensions.y
    if shape.type == _CYLINDER:
        width = length
    elif shape.type == _POLYGON and shape.footprint.points:
        corners = np.array([(point.x, point.y) for point in shape.footprint.points])
        ahead, left = (corners.min(0) + corners.max(0)) / 2
        length, width = np.ptp(corners, axis=0)
        _, _, yaw = angles
        x += ahead * math.cos(yaw) - left * math.sin(yaw)
        y += ahead * math.sin(yaw) + left * math.cos(yaw)
    centre, size = (x, y, pose.position.z), (length, width, shape.dimensions.z)
    object_id = _decode_uuid(item.object_id.uuid.tobytes()) if hasattr(item, "object_id") else NO_ID
    velocity = _decode_velocity(item.kinematics)
    return DecodedObject(
        name, item.existence_probability, centre, size, angles, object_id, velocity
    )


def _decode_uuid(uuid: bytes) -> int:
    """Return the number that `encode_tracks` wrote. Another tracker's random UUID is hashed."""
    number = int.from_bytes(uuid, "little")
    return number if number < 2**63 else id_from_token(uuid)


def _decode_velocity(kinematics: Any) -> Triple:
    if not getattr(kinematics, "has_twist", True):  # a tracked object always has one
        return UNKNOWN_VELOCITY
    linear = kinematics.twist_with_covariance.twist.linear
    return linear.x, linear.y, linear.z


def build_pose_covariances(tracks: TrackedBoxes) -> NDArray[np.float64]:
    """Return the N covariances of the poses, along the axes of the tracks' frame."""
    covariances = _expand_to_6x6(tracks.position_covariances)
    covariances[:, 5, 5] = tracks.yaw_variances
    rotations = np.zeros_like(covariances)
    rotations[:, :3, :3] = rotations[:, 3:, 3:] = tracks.boxes.rotations()
    return rotations @ covariances @ rotations.transpose(0, 2, 1)


def build_twist_covariances(tracks: TrackedBoxes) -> NDArray[np.float64]:
    """Return the N covariances of the twists, along each object's own axes."""
    return _expand_to_6x6(tracks.velocity_covariances)


def _expand_to_6x6(in_plane: NDArray[np.float64]) -> NDArray[np.float64]:
    covariances = np.tile(_UNFILTERED_VARIANCE * np.eye(6), (len(in_plane), 1, 1))
    covariances[:, :2, :2] = in_plane
    return covariances
