"""Cloud files as one recording, with their stamps, and the poses of a KITTI or TUM file."""

import math
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.errors import InputError
from transfusion_py.geometry.transforms import (
    BASE_FRAME,
    NS_PER_S,
    StampedTransform,
    Transform,
    from_euler,
)
from transfusion_py.offline.recordings.cloud_files import read_cloud_file
from transfusion_py.offline.recordings.files import TextRow, read_rows
from transfusion_py.offline.recordings.source import CloudSource, ReadOptions, RecordedCloud
from transfusion_py.offline.recordings.stamps import (
    FrameNumbersError,
    convert_to_ns,
    find_dates_in_names,
    find_kitti_raw_stamps,
    make_periodic_stamps,
    parse_number,
    read_stamps,
)
from transfusion_py.sensor.frames import CloudFrames
from transfusion_py.sensor.tf import TransformBuffer

_KITTI_WIDTH, _TUM_WIDTH = 12, 8
_FORMS = (
    "a pose, with spaces between the numbers: the 12 of a 3 x 4 matrix, row by row (KITTI), or "
    "'seconds x y z qx qy qz qw' (TUM). All lines need the same form"
)
_ROUNDING_NS = 1_000_000  # KISS-ICP writes stamps with four decimals
_ROTATION_TOLERANCE = 0.01
_MIN_CLIMB_M = 2.0
_SEQUENCE = "files"


@dataclass(frozen=True)
class Trajectory:
    """The poses of a sensor in a world frame."""

    path: Path
    poses: NDArray[np.float64]  # N x 7: x, y, z and a quaternion x, y, z, w
    stamps_ns: list[int] | None  # None if the file has no times
    skips_frames: bool = False  # whether it has frame numbers that do not rise by one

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
                f"{_format_span(cloud_stamps_ns)}. Put both on one clock. Or give one pose for "
                "each cloud and leave --stamps out, to use the times of the poses."
            )
        stamps[0] = min(stamps[0], covered[0])
        stamps[-1] = max(stamps[-1], covered[-1])
        return replace(self, stamps_ns=stamps)

    def check_moves_on_ground(self, base_from_sensor: Transform) -> None:
        """Refuse poses that move mostly along z, which shows that they are a camera's poses."""
        moves, axes, w = (
            np.diff(self.poses[:, :3], axis=0),
            self.poses[:-1, 3:6],
            self.poses[:-1, 6:],
        )
        own_steps = moves + 2 * np.cross(axes, np.cross(axes, moves) - w * moves)
        level_steps = own_steps @ base_from_sensor[:3, :3].T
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
    numbers, times, width = array("d"), list[Decimal](), 0
    for row in read_rows(path):
        width = width or (_KITTI_WIDTH if len(row.words) == _KITTI_WIDTH else _TUM_WIDTH)
        numbers.extend(_parse_row(row, width))
        if width == _TUM_WIDTH:
            if (time := parse_number(row.words[0])) is None or (times and time <= times[-1]):
                raise row.error("first a time, which is later than that of the line before")
            times.append(time)
    if not width:
        raise InputError(f"{path} holds no poses. Each line must hold {_FORMS}.")
    table = np.reshape(numbers, (-1, width))
    if width == _KITTI_WIDTH:
        return Trajectory(path, _convert_matrices(table.reshape(-1, 3, 4), path), None)
    lengths = np.linalg.norm(table[:, 4:], axis=1, keepdims=True)
    is_wrong = abs(lengths - 1) > _ROTATION_TOLERANCE
    _refuse_rows(path, is_wrong, "'seconds x y z qx qy qz qw', with a quaternion of length 1")
    poses = np.column_stack([table[:, 1:4], table[:, 4:] / lengths])
    try:
        return Trajectory(path, poses, convert_to_ns(times, f"The times in {path}"))
    except FrameNumbersError:  # as KISS-ICP writes them for clouds without stamps
        return Trajectory(path, poses, None, skips_frames=times[-1] - times[0] >= len(times))


def _parse_row(row: TextRow, width: int) -> list[float]:
    with suppress(ValueError):
        numbers = list(map(float, row.words))
        if len(numbers) == width and math.isfinite(numbers[0]) and math.hypot(*numbers[1:]) < 1e9:
            return numbers
    raise row.error(_FORMS)


def _convert_matrices(matrices: NDArray[np.float64], path: Path) -> NDArray[np.float64]:
    from scipy.spatial.transform import Rotation  # slow to import, and seldom needed

    rotations = matrices[:, :, :3]
    errors = abs(rotations @ rotations.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2))
    is_wrong = (errors > _ROTATION_TOLERANCE) | (np.linalg.det(rotations) < 0)
    expected = "a 3 x 4 matrix, row by row, whose first three columns are a rotation"
    _refuse_rows(path, is_wrong, expected)
    return np.column_stack([matrices[:, :, 3], Rotation.from_matrix(rotations).as_quat()])


def _refuse_rows(path: Path, is_wrong: NDArray[np.bool_], expected: str) -> None:
    if is_wrong.any():
        raise next(islice(read_rows(path), int(is_wrong.argmax()), None)).error(expected)


def _format_span(stamps_ns: Sequence[int]) -> str:
    return f"{stamps_ns[0] / NS_PER_S:.3f} to {stamps_ns[-1] / NS_PER_S:.3f} s"


class FileSource(CloudSource):
    """Cloud files that each hold one sweep. They have past sweeps only with `--poses`."""

    def __init__(self, files: Sequence[Path], reading: ReadOptions) -> None:
        self.count, self._columns = len(files), reading.columns
        self._frame_id, self._world_frame = BASE_FRAME, "map"
        trajectory = read_trajectory(Path(reading.poses)) if reading.poses else None
        stamps = _find_stamps(files, reading, trajectory)
        self.assumes_period = stamps is None
        stamps = stamps or make_periodic_stamps(len(files))
        self.stamped_files = sorted(zip(stamps, files, strict=True))
        if trajectory and (self.assumes_period or parse_number(reading.stamps) is not None):
            self._trajectory: Trajectory | None = trajectory.pair_in_order(sorted(stamps))
        else:
            self._trajectory = trajectory and trajectory.pair_by_time(sorted(stamps))

    def adapt_to(self, config: Config) -> None:
        super().adapt_to(config)
        self._frame_id = self.given_frame_id or CloudFrames.from_config(config).cloud_frame_id
        self._world_frame = config.densification_world_frame_id
        vars(self).pop("poses", None)  # they were cached under the former frame names
        if self._trajectory:
            self._trajectory.check_moves_on_ground(from_euler(*config.fixed_mount or ()))

    def clouds(self) -> Iterator[RecordedCloud]:
        sequence = _SEQUENCE if self._trajectory else None
        for stamp, file in self.stamped_files:
            load = partial(self._load, file)
            yield RecordedCloud(stamp, self._frame_id, load, sequence, file.name)

    @cached_property
    def poses(self) -> TransformBuffer:
        if self._trajectory is None:
            return TransformBuffer()
        return self._trajectory.build_buffer(self._world_frame, self._frame_id)

    def _load(self, file: Path) -> Any:
        return read_cloud_file(file, self._columns, self.intensity_scale)


def _find_stamps(
    files: Sequence[Path], reading: ReadOptions, trajectory: Trajectory | None
) -> list[int] | None:
    """Return each file's stamp, from the first source that has them. Raises InputError."""
    if reading.stamps:
        return read_stamps(files, reading.stamps)
    own = find_kitti_raw_stamps(files) or find_dates_in_names(files)
    if trajectory and trajectory.stamps_ns and len(trajectory.poses) == len(files):
        places = np.argsort(np.argsort(own)) if own else range(len(files))
        return [trajectory.stamps_ns[place] for place in places]
    if trajectory and trajectory.skips_frames and not own:
        raise InputError(
            f"The times in {trajectory.path} seem to be frame numbers with gaps, so the time "
            "between the clouds is unknown. Give it with --stamps, as in --stamps 0.5."
        )
    return own
