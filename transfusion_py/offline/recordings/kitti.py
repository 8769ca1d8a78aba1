"""Reads data sets in the layout of KITTI's object benchmark."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from transfusion_py.errors import InputError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.geometry.transforms import BASE_FRAME, StampedTransform, Transform
from transfusion_py.messages.decoding import LabelParser
from transfusion_py.offline.recordings.cloud_files import is_cloud_file, read_cloud_file
from transfusion_py.offline.recordings.files import list_entries, list_files, read_rows
from transfusion_py.offline.recordings.source import (
    DataSet,
    RecordedCloud,
    build_truth_boxes,
)
from transfusion_py.offline.recordings.stamps import DEFAULT_PERIOD_NS
from transfusion_py.sensor.tf import TransformBuffer

_LIDAR = "velodyne"
_MOUNT = (0.0, 0.0, 1.73, 0.0, 0.0, 0.0, 1.0)


def find_split(path: Path) -> Path | None:
    """Find the folder that holds `velodyne/`: `path`, or its `training` or `testing` folder."""
    return next(
        (p for p in (path, path / "training", path / "testing") if (p / _LIDAR).is_dir()), None
    )


class Kitti(DataSet):
    """One split of KITTI. Its frames are unrelated and have no stamps, so they have no past sweeps."""

    half_view_deg = 41.0  # only the camera's field of view is labelled

    def __init__(self, split: Path, columns: Sequence[str] = ()) -> None:
        self._split, self._columns = split, columns
        self._files = [file for file in list_files(split / _LIDAR) if is_cloud_file(file)]
        self.count = len(self._files)
        if not self._files and (drives := [p for p in list_entries(split / _LIDAR) if p.is_dir()]):
            raise InputError(
                f"{split} has a folder of clouds for each drive, as KITTI's tracking set does. Name "
                f"one, such as {drives[0]}, with --mount 0,0,{_MOUNT[2]},0,0,0."
            )

    def clouds(self) -> Iterator[RecordedCloud]:
        for i, file in enumerate(self._files):
            load = partial(read_cloud_file, file, self._columns, self.intensity_scale)
            yield RecordedCloud(i * DEFAULT_PERIOD_NS, _LIDAR, load, file=file.name)

    @cached_property
    def poses(self) -> TransformBuffer:
        history = TransformBuffer()
        history.add(StampedTransform(BASE_FRAME, _LIDAR, 0, _MOUNT, static=True))
        return history

    def truth(self, label_parser: LabelParser) -> Iterator[BoxesAtStamp]:
        for i, file in enumerate(self._files):
            labels, calibration = (
                self._split / part / f"{file.stem}.txt" for part in ("label_2", "calib")
            )
            try:
                boxes = _read_boxes(labels, _read_calibration(calibration), label_parser)
            except InputError as error:
                raise InputError(
                    f"{error} KITTI's truth needs "
                    "label_2/ and calib/, which only its training split has. If your boxes are in "
                    "the lidar's frame, use OpenPCDet's layout instead: the clouds in points/, and "
                    "lines of 'x y z length width height yaw class' in labels/, with z at the centre."
                ) from error
            except (ValueError, LookupError) as error:
                raise InputError(
                    f"{labels} or {calibration} is not in KITTI's format ({error}). Copy them again."
                ) from error
            yield BoxesAtStamp(i * DEFAULT_PERIOD_NS, BASE_FRAME, boxes, file=file.name)


def _read_calibration(path: Path) -> Transform:
    """Return the transform from the rectified camera's frame into base_link."""
    values = {name.rstrip(":"): numbers for _, _, (name, *numbers) in read_rows(path)}
    rectified, camera = np.eye(4), np.eye(4)
    rectified[:3, :3] = np.array(values["R0_rect"], float).reshape(3, 3)
    camera[:3] = np.array(values["Tr_velo_to_cam"], float).reshape(3, 4)
    return transforms.from_quaternion(_MOUNT) @ np.linalg.inv(rectified @ camera)


def _read_boxes(path: Path, base_from_camera: Transform, label_parser: LabelParser) -> Boxes:
    geometry, labels = [], []
    for _, _, (name, *numbers) in read_rows(path):
        if name != "DontCare" and (label := label_parser(name)) is not None:
            height, width, length, x, y, z, turn = map(float, numbers[7:14])
            centre = base_from_camera @ (x, y - height / 2, z, 1)  # y points down, from the bottom
            heading = base_from_camera @ (np.cos(turn), 0, -np.sin(turn), 0)
            geometry.append(
                [*centre[:3], length, width, height, np.arctan2(heading[1], heading[0])]
            )
            labels.append(label)
    return build_truth_boxes(geometry, labels)
