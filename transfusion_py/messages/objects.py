"""Boxes to and from Autoware's object messages."""

import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes, Frame, Label, label_name
from transfusion_py.messages import cdr
from transfusion_py.messages.definitions import FAMILIES

OBJECT_TYPES = tuple(f"{p}/msg/{kind}Objects" for p in FAMILIES for kind in ("Detected", "Tracked"))

# A name in a file or a message -> its label, or None to leave the object out.
LabelOf = Callable[[str], int | None]

_CYLINDER, _POLYGON = 1, 2
# A DetectedObject with one classification and no footprint, when it starts on a multiple of 8.
_PLACES = {
    "score": ("<f4", 0),
    "classifications": ("<u4", 4),
    "label": ("u1", 8),
    "probability": ("<f4", 12),
    "position": ("(3,)<f8", 16),
    "quaternion_z": ("<f8", 56),
    "quaternion_w": ("<f8", 64),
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


def detected_objects_type(package: str) -> str:
    """The type name of one family's DetectedObjects."""
    return f"{package}/msg/DetectedObjects"


def encode_objects(stamp_ns: int, frame_id: str, boxes: Boxes) -> bytes:
    """DetectedObjects as CDR with zeroed padding. Both families have these same bytes."""
    start = cdr.header_bytes(stamp_ns, frame_id) + struct.pack("<I", len(boxes))
    objects = np.zeros(len(boxes), _OBJECT)
    objects["score"], objects["label"] = boxes.scores, boxes.labels
    objects["classifications"] = objects["probability"] = 1
    objects["position"], objects["dimensions"] = boxes.geometry[:, :3], boxes.geometry[:, 3:6]
    # numpy's vectorised sine differs in the last bit from one processor to the next.
    halves = (boxes.geometry[:, 6] / 2).tolist()
    objects["quaternion_z"] = list(map(math.sin, halves))
    objects["quaternion_w"] = list(map(math.cos, halves))
    objects["orientation_availability"] = boxes.oriented
    body = objects.view(np.uint8).data
    # Alignment counts from the end of the four leading bytes. Only the first pose can be off.
    padding = bytes(-(len(start) - 4) % 8 if len(boxes) else 0)
    return b"".join((start, body[:_BEFORE_POSE], padding, body[_BEFORE_POSE:]))


def decode_objects(data: cdr.Bytes, message_type: str, label_of: LabelOf) -> Frame:
    """Any of OBJECT_TYPES as a frame. Cylinders and polygons become the boxes around them."""
    message = cdr.deserialize(data, message_type)
    geometry, labels, scores = [], [], []
    for item in message.objects:
        likeliest = max(item.classification, key=lambda entry: entry.probability, default=None)
        label = label_of(label_name(likeliest.label if likeliest else Label.UNKNOWN))
        box = _box(item.kinematics.pose_with_covariance.pose, item.shape)
        if label is not None and math.isfinite(sum(box) + item.existence_probability):
            geometry.append(box)
            labels.append(label)
            scores.append(item.existence_probability)
    boxes = Boxes.of(geometry, labels, scores)
    return Frame(transforms.stamp_ns(message.header.stamp), message.header.frame_id, boxes)


def _box(pose: Any, shape: Any) -> tuple[float, ...]:
    p, q, size = pose.position, pose.orientation, shape.dimensions
    yaw = math.atan2(2 * (q.w * q.z + q.x * q.y), q.w * q.w + q.x * q.x - q.y * q.y - q.z * q.z)
    if shape.type == _POLYGON and shape.footprint.points:
        corners = np.array([(point.x, point.y) for point in shape.footprint.points])
        (ahead, left), (length, width) = (
            (corners.min(0) + corners.max(0)) / 2,
            np.ptp(corners, axis=0),
        )
        x = p.x + ahead * math.cos(yaw) - left * math.sin(yaw)
        y = p.y + ahead * math.sin(yaw) + left * math.cos(yaw)
        return x, y, p.z, length, width, size.z, yaw
    return p.x, p.y, p.z, size.x, size.x if shape.type == _CYLINDER else size.y, size.z, yaw
