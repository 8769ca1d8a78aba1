"""A list of cloud files as one recording, with the stamps and poses that the user gives them."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import InputError
from transfusion_py.geometry.transforms import BASE_FRAME, from_euler
from transfusion_py.offline.recordings.cloud_files import read_cloud_file
from transfusion_py.offline.recordings.pose_files import Trajectory, read_trajectory
from transfusion_py.offline.recordings.source import CloudSource, ReadOptions, RecordedCloud
from transfusion_py.offline.recordings.stamps import (
    find_dates_in_names,
    find_kitti_raw_stamps,
    make_periodic_stamps,
    parse_number,
    read_stamps,
)
from transfusion_py.sensor.frames import CloudFrames
from transfusion_py.sensor.tf import TransformBuffer

_SEQUENCE = "files"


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
