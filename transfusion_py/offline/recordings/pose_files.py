"""Reads the trajectory of `--poses`, in KITTI's or TUM's form, and pairs it with cloud files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from transfusion_py.errors import InputError
from transfusion_py.geometry.pose_series import StampedTransform
from transfusion_py.geometry.transform_buffer import TransformBuffer
from transfusion_py.geometry.transforms import NS_PER_S, Transform, from_quaternion
from transfusion_py.offline.recordings.stamps import (
    MAX_STAMP_NS,
    make_periodic_stamps,
    parse_number,
)
from transfusion_py.offline.recordings.text_tables import TextRow, read_rows

_KITTI_WIDTH, _TUM_WIDTH = 12, 8
_FORMS = (
    "a pose, with spaces between the numbers: the 12 of a 3 x 4 matrix, row by row (KITTI), or "
    "'seconds x y z qx qy qz qw' (TUM). All lines need the same form"
)
_ROUNDING_NS = 1_000_000  # KISS-ICP writes stamps with four decimals
_ROTATION_TOLERANCE = 0.01
_MIN_CLIMB_M = 2.0


@dataclass(frozen=True)
class Trajectory:
    """The poses of a sensor in a world frame."""

    path: Path
    poses: NDArray[np.float64]  # N x 7: x, y, z and a quaternion x, y, z, w
    stamps_ns: list[int] | None  # None if the file has no times

    def pair_in_order(self, cloud_stamps_ns: Sequence[int]) -> "Trajectory":
        """Give the first pose the first cloud's stamp, and so on. Raises InputError."""
        if len(self.poses) != len(cloud_stamps_ns):
            by_time = ", or give --stamps names or --stamps FILE to pair them by time"
            raise InputError(
                f"{self.path} has {len(self.poses)} poses, but there are {len(cloud_stamps_ns)} "
                f"clouds. Give one pose for each cloud{by_time if self.stamps_ns else ''}."
            )
        return replace(self, stamps_ns=list(cloud_stamps_ns))

    def pair_by_time(self, cloud_stamps_ns: Sequence[int]) -> "Trajectory":
        """Keep the file's own times, between which poses are interpolated. Raises InputError."""
        if self.stamps_ns is None:
            return self.pair_in_order(cloud_stamps_ns)
        stamps = list(self.stamps_ns)
        first, last = stamps[0] - _ROUNDING_NS, stamps[-1] + _ROUNDING_NS
        if not (covered := [stamp for stamp in cloud_stamps_ns if first <= stamp <= last]):
            raise InputError(
                f"The poses in {self.path} span {_format_span(stamps)}, but the clouds "
                f"{_format_span(cloud_stamps_ns)}. Put both on one clock. To pair them in order "
                "and use the times of the poses, leave --stamps out."
            )
        stamps[0] = min(stamps[0], covered[0])
        stamps[-1] = max(stamps[-1], covered[-1])
        return replace(self, stamps_ns=stamps)

    def check_moves_on_ground(self, base_from_sensor: Transform) -> None:
        """Refuse poses that move mostly along z, which shows that they are a camera's poses."""
        steps = [
            from_quaternion(pose)[:3, :3].T @ (following[:3] - pose[:3])
            for pose, following in pairwise(self.poses)
        ]
        level_steps = np.reshape(steps, (-1, 3)) @ base_from_sensor[:3, :3].T
        climb, travel = abs(level_steps[:, 2].sum()), np.linalg.norm(level_steps, axis=1).sum()
        if climb > max(_MIN_CLIMB_M, 0.9 * travel):
            raise InputError(
                f"By {self.path}, the sensor moves {climb:.0f} m straight up or down. These seem to "
                "be the poses of a camera, as KITTI's own are, but --poses needs the lidar's. Convert "
                "them. If the lidar does look along its z axis, give --mount with its angles."
            )

    def build_buffer(self, world_frame: str, sensor_frame: str) -> TransformBuffer:
        """Return the poses as tf, once they have been paired with clouds."""
        buffer = TransformBuffer()
        for stamp, pose in zip(self.stamps_ns or (), self.poses.tolist(), strict=True):
            buffer.add(StampedTransform(world_frame, sensor_frame, stamp, pose))
        return buffer


def read_trajectory(path: Path) -> Trajectory:
    """Read a pose file. Raises InputError with the line that is wrong."""
    if not (rows := read_rows(path)):
        raise InputError(f"{path} holds no poses. Each line must hold {_FORMS}.")
    width = _KITTI_WIDTH if len(rows[0].words) == _KITTI_WIDTH else _TUM_WIDTH
    table = np.array([_parse_row(row, width) for row in rows])
    if width == _KITTI_WIDTH:
        return Trajectory(path, _convert_matrices(table.reshape(-1, 3, 4), rows), None)
    lengths = np.linalg.norm(table[:, 4:], axis=1, keepdims=True)
    for i in np.flatnonzero(abs(lengths - 1) > _ROTATION_TOLERANCE):
        raise rows[i].error("'seconds x y z qx qy qz qw', with a quaternion of length 1")
    poses = np.column_stack([table[:, 1:4], table[:, 4:] / lengths])
    return Trajectory(path, poses, _parse_times(rows))


def _parse_row(row: TextRow, width: int) -> list[float]:
    numbers = [float(number) for word in row.words if (number := parse_number(word)) is not None]
    if not len(row.words) == len(numbers) == width or math.hypot(*numbers[1:]) > 1e9:
        raise row.error(_FORMS)
    return numbers


def _convert_matrices(matrices: NDArray[np.float64], rows: list[TextRow]) -> NDArray[np.float64]:
    from scipy.spatial.transform import Rotation  # slow to import, and seldom needed

    rotations = matrices[:, :, :3]
    errors = abs(rotations @ rotations.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2))
    for i in np.flatnonzero((errors > _ROTATION_TOLERANCE) | (np.linalg.det(rotations) < 0)):
        raise rows[i].error("a 3 x 4 matrix, row by row, whose first three columns are a rotation")
    return np.column_stack([matrices[:, :, 3], Rotation.from_matrix(rotations).as_quat()])


def _parse_times(rows: list[TextRow]) -> list[int] | None:
    """Parse TUM's first column. For clouds without stamps, KISS-ICP writes 0, 1, 2 ... there."""
    stamps = [round((parse_number(row.words[0]) or 0) * NS_PER_S) for row in rows]
    if stamps == make_periodic_stamps(len(stamps), NS_PER_S):
        return None
    for row, before, stamp in zip(rows, [-1, *stamps], stamps, strict=False):
        if not before < stamp < MAX_STAMP_NS:
            raise row.error("first a time in seconds, which is later than that of the line before")
    return stamps


def _format_span(stamps_ns: Sequence[int]) -> str:
    return f"{stamps_ns[0] / NS_PER_S:.3f} to {stamps_ns[-1] / NS_PER_S:.3f} s"
