"""Rigid transforms as 4 x 4 float64 matrices."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from transfusion_py.errors import PoseError

Transform = NDArray[Any]  # 4 x 4, float64

BASE_FRAME = "base_link"
NS_PER_S = 1_000_000_000

_MAX_SCALE_ERROR = 0.002  # a rotation that is rounded to three decimals passes


def strip_slash(frame_id: str | None) -> str:
    """Return a frame id without the leading slash of ROS 1, as tf2 compares it."""
    return (frame_id or "").lstrip("/")


class StampedTransform(NamedTuple):
    """A frame's pose in its parent at one time. `pose` is x, y, z and a quaternion x, y, z, w."""

    parent: str
    child: str
    stamp_ns: int
    pose: Sequence[float]
    static: bool = False


def stamp_ns(stamp: Any) -> int:
    """Convert a builtin_interfaces/Time to nanoseconds."""
    return int(stamp.sec) * NS_PER_S + int(stamp.nanosec)


def from_quaternion(pose: Sequence[float]) -> Transform:
    """Build a transform from x, y, z and a unit quaternion x, y, z, w."""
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
    """Build a transform from a translation (m) and roll, pitch and yaw (degrees).

    As in tf2, it rotates about the fixed x, y and z axes in this order, and then translates.
    """
    a, b, c = (math.radians(angle) / 2 for angle in (roll, pitch, yaw))
    return (
        from_quaternion((x, y, z, 0, 0, math.sin(c), math.cos(c)))
        @ from_quaternion((0, 0, 0, 0, math.sin(b), 0, math.cos(b)))
        @ from_quaternion((0, 0, 0, math.sin(a), 0, 0, math.cos(a)))
    )


def rotation_to_euler(rotations: NDArray[Any]) -> NDArray[np.float64]:
    """Return roll, pitch and yaw in radians, of one 3 x 3 rotation or of a stack of them."""
    roll = np.arctan2(rotations[..., 2, 1], rotations[..., 2, 2])
    pitch = np.arctan2(-rotations[..., 2, 0], np.hypot(rotations[..., 0, 0], rotations[..., 1, 0]))
    yaw = np.arctan2(rotations[..., 1, 0], rotations[..., 0, 0])
    return np.stack([roll, pitch, yaw], axis=-1) + 0.0  # adding 0.0 turns -0.0 into 0.0


def to_euler(transform: Transform) -> tuple[float, ...]:
    """Return the arguments of `from_euler` that give a transform, with the smallest angles."""
    rotation = transform[:3, :3]
    if math.hypot(*rotation[:2, 0]) < 1e-6:  # at a pitch of ±90°, a roll is the same as a yaw
        yaw = math.degrees(math.atan2(-rotation[0, 1], rotation[1, 1]))
        return *transform[:3, 3].tolist(), 0.0, math.copysign(90, -rotation[2, 0]), yaw
    angles = np.degrees(rotation_to_euler(rotation))
    others = (angles * (1, -1, 1)) % 360 - 180
    is_smaller = abs(others).sum() < abs(angles).sum() - 90
    return *transform[:3, 3].tolist(), *(others if is_smaller else angles).tolist()


def euler_to_quaternion(roll: float, pitch: float, yaw: float) -> tuple[float, float, float, float]:
    """Convert angles in radians to a quaternion x, y, z, w."""
    # This uses `math`, because numpy's sine differs in the last bit between processors.
    yaw_sin, yaw_cos = math.sin(yaw / 2), math.cos(yaw / 2)
    if not (roll or pitch):
        return 0.0, 0.0, yaw_sin, yaw_cos
    roll_sin, roll_cos = math.sin(roll / 2), math.cos(roll / 2)
    pitch_sin, pitch_cos = math.sin(pitch / 2), math.cos(pitch / 2)
    return (
        roll_sin * pitch_cos * yaw_cos - roll_cos * pitch_sin * yaw_sin,
        roll_cos * pitch_sin * yaw_cos + roll_sin * pitch_cos * yaw_sin,
        roll_cos * pitch_cos * yaw_sin - roll_sin * pitch_sin * yaw_cos,
        roll_cos * pitch_cos * yaw_cos + roll_sin * pitch_sin * yaw_sin,
    )


def to_quaternion(transform: Transform) -> tuple[float, ...]:
    """Convert a transform to x, y, z and a quaternion x, y, z, w."""
    return *transform[:3, 3].tolist(), *euler_to_quaternion(
        *rotation_to_euler(transform[:3, :3]).tolist()
    )


def apply(transform: Transform, points: NDArray[Any]) -> NDArray[np.float32]:
    """Transform the first three columns of `points`, and return them as N x 3."""
    return np.asarray(points[:, :3] @ transform[:3, :3].T + transform[:3, 3], np.float32)


def read_pose(transform: Any) -> tuple[float, ...]:
    """Convert a geometry_msgs/Transform to x, y, z and a quaternion x, y, z, w."""
    t, q = transform.translation, transform.rotation
    return t.x, t.y, t.z, q.x, q.y, q.z, q.w


def check_transform(value: ArrayLike, name: str) -> Transform:
    """Validate a user's transform, and return a float64 copy. `name` names it in errors.

    Raises PoseError unless it is a finite 4 x 4 matrix that only rotates and translates.
    """
    try:
        matrix = np.array(value, np.float64)
    except (TypeError, ValueError) as error:
        raise PoseError(f"{name} is not numeric. Pass a 4 x 4 matrix.") from error
    if matrix.shape != (4, 4):
        raise PoseError(f"{name} has the shape {matrix.shape}. Pass a 4 x 4 matrix.")
    if not np.isfinite(matrix).all():
        raise PoseError(f"{name} holds NaN or infinity. Check the source of the poses.")
    if abs(matrix[3] - (0, 0, 0, 1)).max() > 1e-6 or abs(np.linalg.det(matrix[:3, :3])) < 1e-6:
        raise PoseError(
            f"{name} is not a transform: {matrix.round(3).tolist()}. Pass a matrix with a rotation "
            "in its upper left 3 x 3 block, and a last row of 0, 0, 0, 1."
        )
    scales = np.linalg.svd(matrix[:3, :3], compute_uv=False)
    if np.linalg.det(matrix[:3, :3]) < 0:
        raise PoseError(
            f"{name} mirrors, as a pose from a left-handed frame does. Convert it: negate y in the "
            "points, and in both the rows and the columns of the matrix."
        )
    if abs(scales - 1).max() > _MAX_SCALE_ERROR:
        raise PoseError(
            f"{name} scales lengths by {scales[abs(scales - 1).argmax()]:.4g}. Pass a rotation and "
            "a translation in metres, without a scale."
        )
    return matrix


def check_optional_transform(value: ArrayLike | None, name: str) -> Transform | None:
    """Validate a transform as `check_transform` does. Return None if `value` is None."""
    return None if value is None else check_transform(value, name)
