"""Boxes to and from Autoware's object messages."""

import math
import struct
from typing import Any

import numpy as np

from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp, Label, label_name
from transfusion_py.messages import cdr
from transfusion_py.messages.decoding import DecodedObject, LabelOf, angles_of, frame_of

_CYLINDER, _POLYGON = 1, 2
# A DetectedObject with one classification and no footprint, when it starts on a multiple of 8.
_PLACES = {
    "score": ("<f4", 0),
    "classifications": ("<u4", 4),
    "label": ("u1", 8),
    "probability": ("<f4", 12),
    "position": ("(3,)<f8", 16),
    "quaternion": ("(4,)<f8", 40),
    "orientation_availability": ("u1", 361),
    "dimensions": ("(3,)<f8", 712),
}
_OBJECT = np.dtype(
    {
        "names": list(_PLACES),
        "formats": [kind for kind, _ in _PLACES.values()],
        "offsets": [offset for _, offset in _PLACES.values()],
    }
)
_BEFORE_POSE = 16


def encode_objects(stamp_ns: int, frame_id: str, boxes: Boxes) -> bytes:
    """DetectedObjects as CDR with zeroed padding. Autoware's two packages lay it out alike."""
    start = cdr.header_bytes(stamp_ns, frame_id) + struct.pack("<I", len(boxes))
    objects = np.zeros(len(boxes), _OBJECT)
    objects["score"], objects["label"] = boxes.scores, boxes.labels
    objects["classifications"] = objects["probability"] = 1
    objects["position"], objects["dimensions"] = boxes.centres, boxes.sizes
    objects["quaternion"] = boxes.quaternions
    objects["orientation_availability"] = boxes.oriented
    body = objects.view(np.uint8).data
    # Alignment counts from the end of the four leading bytes. Only the first pose can be off.
    padding = bytes(-(len(start) - 4) % 8 if len(boxes) else 0)
    return b"".join((start, body[:_BEFORE_POSE], padding, body[_BEFORE_POSE:]))


def decode_objects(data: cdr.Bytes, message_type: str, label_of: LabelOf) -> BoxesAtStamp:
    """DetectedObjects or TrackedObjects. Cylinders and polygons become the boxes around them."""
    message = cdr.deserialize(data, message_type)
    return frame_of(message.header, map(_object, message.objects), label_of)


def _object(item: Any) -> DecodedObject:
    likeliest = max(item.classification, key=lambda entry: entry.probability, default=None)
    name = label_name(likeliest.label if likeliest else Label.UNKNOWN)
    pose, shape = item.kinematics.pose_with_covariance.pose, item.shape
    x, y, angles = pose.position.x, pose.position.y, angles_of(pose.orientation)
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
    return DecodedObject(name, item.existence_probability, centre, size, angles)
