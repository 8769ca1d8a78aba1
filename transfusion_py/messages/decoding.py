"""What the decoders of all message families share."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp

# A name in a file or a message -> its label, or None to leave the object out.
LabelOf = Callable[[str], int | None]

Triple = tuple[float, float, float]


class DecodedObject(NamedTuple):
    """One object of a message."""

    name: str
    score: float
    centre: Triple
    size: Triple
    angles: Triple  # roll, pitch and yaw


def angles_of(q: Any) -> Triple:
    """Roll, pitch and yaw of a geometry_msgs/Quaternion, which need not be of unit length."""
    xx, yy, zz, ww = q.x * q.x, q.y * q.y, q.z * q.z, q.w * q.w
    ahead_x, ahead_y = ww + xx - yy - zz, 2 * (q.w * q.z + q.x * q.y)
    roll = math.atan2(2 * (q.w * q.x + q.y * q.z), ww - xx - yy + zz)
    pitch = math.atan2(2 * (q.w * q.y - q.x * q.z), math.hypot(ahead_x, ahead_y))
    return roll + 0.0, pitch + 0.0, math.atan2(ahead_y, ahead_x)


def frame_of(header: Any, objects: Iterable[DecodedObject], label_of: LabelOf) -> BoxesAtStamp:
    """A frame of the objects that have a label, and numbers for their values."""
    geometry, labels, scores, tilts = [], [], [], []
    for name, score, centre, size, (roll, pitch, yaw) in objects:
        label = label_of(name)
        if label is not None and math.isfinite(sum((score, *centre, *size, roll, pitch, yaw))):
            geometry.append((*centre, *size, yaw))
            labels.append(label)
            scores.append(score)
            tilts.append((roll, pitch))
    boxes = Boxes.from_arrays(geometry, labels, scores, tilts=tilts)
    return BoxesAtStamp(transforms.stamp_ns(header.stamp), header.frame_id, boxes)
