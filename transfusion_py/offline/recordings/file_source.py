"""A list of cloud files as one recording, with the stamps and poses that the user gives them."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from transfusion_py.config import Config
from transfusion_py.geometry.frames import CloudFrames
from transfusion_py.geometry.transform_buffer import TransformBuffer
from transfusion_py.geometry.transforms import BASE_FRAME, from_euler
from transfusion_py.offline.recordings.cloud_files import read_cloud_file
from transfusion_py.offline.recordings.pose_files import Trajectory, read_trajectory
from transfusion_py.offline.recordings.source import CloudSource, ReadOptions, RecordedCloud
from transfusion_py.offline.recordings.stamps import (
    find_dates_in_names,
    make_periodic_stamps,
    parse_number,
    read_stamps,
)

_SEQUENCE = "files"


class FileSource(CloudSource):
    """Cloud files that each hold one sweep. They have past sweeps only with `--poses`."""

    def __init__(self, files: Sequence[Path], reading: ReadOptions) -> None:
        self.count, self._columns = len(files), reading.columns
        self._frame_id, self._world_frame = BASE_FRAME, "map"
        trajectory = read_trajectory(Path(reading.poses)) if reading.poses else None
        if reading.stamps:
            stamps = read_stamps(files, reading.stamps)
        elif trajectory and trajectory.stamps_ns and len(trajectory.poses) == len(files):
            stamps = trajectory.stamps_ns
        else:
            stamps, self.assumes_period = make_periodic_stamps(len(files)), True
        self.stamped_files = sorted(zip(stamps, files, strict=True))
        self._trajectory = trajectory and _pair_poses(trajectory, sorted(stamps), reading)

    @property
    def has_unused_stamps_in_names(self) -> bool:
        """Whether the period is assumed although `--stamps names` would give the real stamps."""
        files = [file for _, file in self.stamped_files]
        return self.assumes_period and find_dates_in_names(files) is not None

    def adapt_to(self, config: Config) -> None:
        super().adapt_to(config)
        self._frame_id = CloudFrames.from_config(config).cloud_frame_id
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


def _pair_poses(trajectory: Trajectory, stamps_ns: list[int], reading: ReadOptions) -> Trajectory:
    """Pair poses with clouds: by time if the clouds have real stamps, and otherwise in order."""
    if reading.stamps and parse_number(reading.stamps) is None:
        return trajectory.pair_by_time(stamps_ns)
    return trajectory.pair_in_order(stamps_ns)
