"""The decoding steps that are the same for Autoware's object messages and for vision_msgs."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import NO_ID, Boxes, BoxesAtStamp

# Turns a class name from a file or a message into its label, or into None to leave the object out.
LabelParser = Callable[[str], int | None]

Triple = tuple[float, float, float]
UNKNOWN_VELOCITY = (math.nan, math.nan, math.nan)


class DecodedObject(NamedTuple):
    """One object of a message, in a form that does not depend on the message type."""

    name: str  # of its class
    score: float
    centre: Triple
    size: Triple
    angles: Triple  # roll, pitch and yaw
    id: int = NO_ID
    velocity: Triple = UNKNOWN_VELOCITY  # m/s along the object's own axes: ahead, left and up


def quaternion_to_euler(q: Any) -> Triple:
    """Return roll, pitch and yaw in radians of a geometry_msgs/Quaternion. It need not be normalised."""
    xx, yy, zz, ww = q.x * q.x, q.y * q.y, q.z * q.z, q.w * q.w
    ahead_x, ahead_y = ww + xx - yy - zz, 2 * (q.w * q.z + q.x * q.y)
    roll = math.atan2(2 * (q.w * q.x + q.y * q.z), ww - xx - yy + zz)
    pitch = math.atan2(2 * (q.w * q.y - q.x * q.z), math.hypot(ahead_x, ahead_y))
    return roll + 0.0, pitch + 0.0, math.atan2(ahead_y, ahead_x)


def build_frame(
    header: Any, objects: Iterable[DecodedObject], label_parser: LabelParser
) -> BoxesAtStamp:
    """Gather a message's objects into one frame of boxes, with velocities along the frame's axes.

    An object is left out if `label_parser` returns None, or if its box holds NaN or infinity.
    """
    geometry, labels, scores, tilts, ids, velocities = [], [], [], [], [], []
    for name, score, centre, size, (roll, pitch, yaw), object_id, velocity in objects:
        label = label_parser(name)
        if label is not None and math.isfinite(sum((score, *centre, *size, roll, pitch, yaw))):
            geometry.append((*centre, *size, yaw))
            labels.append(label)
            scores.append(score)
            tilts.append((roll, pitch))
            ids.append(object_id)
            velocities.append(velocity if math.isfinite(sum(velocity)) else UNKNOWN_VELOCITY)
    boxes = Boxes.from_arrays(geometry, labels, scores, tilts=tilts, ids=ids)
    along_frame = np.einsum("nij,nj->ni", boxes.rotations(), np.reshape(velocities, (-1, 3)))
    boxes = replace(boxes, velocities=along_frame)
    return BoxesAtStamp(transforms.stamp_ns(header.stamp), header.frame_id, boxes)
