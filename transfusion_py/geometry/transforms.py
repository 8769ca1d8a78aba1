"""Rigid transforms as 4 x 4 float64 matrices."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from transfusion_py.errors import PoseError

Transform = NDArray[Any]  # 4 x 4, float64

BASE_FRAME = "base_link"
NS_PER_S = 1_000_000_000


def stamp_ns(stamp: Any) -> int:
    """A builtin_interfaces/Time in nanoseconds."""
    return int(stamp.sec) * NS_PER_S + int(stamp.nanosec)


def from_quaternion(pose: Sequence[float]) -> Transform:
    """The transform of x, y, z and a unit quaternion x, y, z, w."""
    tx, ty, tz, x, y, z, w = pose
    return np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w), tx],
            [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w), ty],
            [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y), tz],
            [0.0, 0.0, 0.0, 1.0],
        ]
    )


def from_euler(
    x: float = 0, y: float = 0, z: float = 0, roll: float = 0, pitch: float = 0, yaw: float = 0
) -> Transform:
    """The transform that turns about the fixed x, y and z axes (degrees), then shifts."""
    a, b, c = (math.radians(angle) / 2 for angle in (roll, pitch, yaw))
    return (
        from_quaternion((x, y, z, 0, 0, math.sin(c), math.cos(c)))
        @ from_quaternion((0, 0, 0, 0, math.sin(b), 0, math.cos(b)))
        @ from_quaternion((0, 0, 0, math.sin(a), 0, 0, math.cos(a)))
    )


def pose_of(transform: Any) -> tuple[float, ...]:
    """A geometry_msgs/Transform as the seven numbers of `from_quaternion`."""
    t, q = transform.translation, transform.rotation
    return t.x, t.y, t.z, q.x, q.y, q.z, q.w


def checked(value: ArrayLike, name: str) -> Transform:
    """A caller's transform as our own float64 copy, or the reason why it is none."""
    try:
        matrix = np.array(value, np.float64)
    except (TypeError, ValueError):
        raise PoseError(f"{name} is not numeric. Pass a 4 x 4 matrix.") from None
    if matrix.shape != (4, 4):
        raise PoseError(f"{name} has the shape {matrix.shape}. Pass a 4 x 4 matrix.")
    if not np.isfinite(matrix).all():
        raise PoseError(f"{name} holds NaN or infinity. Check the source of the poses.")
    if abs(matrix[3] - (0, 0, 0, 1)).max() > 1e-6 or abs(np.linalg.det(matrix[:3, :3])) < 1e-6:
        raise PoseError(
            f"{name} is no transform. It needs a rotation and a last row of 0, 0, 0, 1."
        )
    return matrix
