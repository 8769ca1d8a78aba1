"""Reads data sets in the layout of nuScenes, of TIER IV's variant T4, or of KITTI's object set."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from transfusion_py.errors import CloudError, InputError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import UNCOUNTED, Boxes, BoxesAtStamp, id_from_token
from transfusion_py.geometry.transforms import BASE_FRAME, NS_PER_S, StampedTransform, Transform
from transfusion_py.messages.decoding import LabelParser
from transfusion_py.offline.recordings.cloud_files import (
    is_cloud_file,
    make_default_columns,
    read_cloud_file,
)
from transfusion_py.offline.recordings.files import list_entries, list_files, read_json, read_rows
from transfusion_py.offline.recordings.source import DataSet, RecordedCloud
from transfusion_py.offline.recordings.stamps import DEFAULT_PERIOD_NS
from transfusion_py.sensor.tf import TransformBuffer

log = logging.getLogger(__name__)

_T4_TABLES = "annotation"
_USUAL_WIDTH, _MAX_WIDTH = 5, 1000
_IDENTITY = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0)
_MAX_VELOCITY_GAP_S = 1.5  # between two annotations, as in nuscenes-devkit
_CHANNELS = ("LIDAR_CONCAT", "LIDAR_TOP")

Row = dict[str, Any]

_KITTI_LIDAR = "velodyne"
_KITTI_MOUNT = (0.0, 0.0, 1.73, 0.0, 0.0, 0.0, 1.0)


def find_nuscenes_tables(path: Path) -> Path | None:
    """Find the folder of JSON tables, if `path` is that folder or a data set's root."""
    if not path.is_dir():
        return None
    folders = [p for p in (path, *list_entries(path)) if (p / "sample_data.json").is_file()]
    if not folders and (versions := [p for p in list_entries(path) if p.name.isdecimal()]):
        # As in t4-devkit, the highest of a T4 data set's numbered versions counts.
        tables = max(versions, key=lambda version: int(version.name)) / _T4_TABLES
        return tables if (tables / "sample_data.json").is_file() else None
    if len(folders) > 1:
        raise InputError(
            f"{path} holds several versions. Name one: {', '.join(map(str, folders))}."
        )
    return folders[0] if folders else None


class NuScenes(DataSet):
    """Every lidar sweep of a data set, scene by scene. Only the key frames are labelled."""

    def __init__(self, tables: Path, columns: Sequence[str] = ()) -> None:
        self._tables, self._root = tables, tables.resolve().parent
        self._columns = columns
        with self._explain_table_errors():
            channels = {row["token"]: row["channel"] for row in self._read_table("sensor")}
            self._mounts = {row["token"]: row for row in self._read_table("calibrated_sensor")}
            by_channel = defaultdict(list)
            for row in self._read_table("sample_data"):
                mount = self._mounts[row["calibrated_sensor_token"]]
                if row.get("is_valid", True):
                    by_channel[channels[mount["sensor_token"]]].append(row)
            channel = next((name for name in _CHANNELS if name in by_channel), None)
            if channel is None:
                raise InputError(f"{tables} lists no clouds of {' or '.join(_CHANNELS)}.")
            self._sweeps = sorted(by_channel[channel], key=_read_stamp)
            mounts = {
                _read_pose(self._mounts[row["calibrated_sensor_token"]]) for row in self._sweeps
            }
            self._frame_id = BASE_FRAME if mounts == {_IDENTITY} else channel.lower()
            self._scenes = {row["token"]: row["scene_token"] for row in self._read_table("sample")}
            needed = {row["ego_pose_token"] for row in self._sweeps}
            self._ego = {
                r["token"]: _read_pose(r)
                for r in self._read_table("ego_pose")
                if r["token"] in needed
            }
            self._poses = self._collect_poses()
            self._clouds = self._collect_clouds()
        self.count = len(self._clouds)

    def clouds(self) -> Iterator[RecordedCloud]:
        if absent := len(self._sweeps) - len(self._clouds):
            log.warning(
                "%d of the %d listed sweeps are not in %s.", absent, len(self._sweeps), self._root
            )
        return iter(self._clouds)

    @property
    def poses(self) -> TransformBuffer:
        return self._poses

    def truth(self, label_parser: LabelParser) -> Iterator[BoxesAtStamp]:
        with self._explain_table_errors():
            categories = {row["token"]: row["name"] for row in self._read_table("category")}
            names = {
                row["token"]: categories[row["category_token"]]
                for row in self._read_table("instance")
            }
            by_sample = defaultdict(list)
            annotations = self._read_table("sample_annotation")
            by_token = {row.get("token"): row for row in annotations}
            samples = {row["token"]: row for row in self._read_table("sample")}
            for row in annotations:
                if (label := label_parser(names[row["instance_token"]])) is not None:
                    by_sample[row["sample_token"]].append((label, row))
            for sweep in self._sweeps:
                if sweep["is_key_frame"]:
                    base_from_world = np.linalg.inv(
                        transforms.from_quaternion(self._ego[sweep["ego_pose_token"]])
                    )
                    labelled = by_sample[sweep["sample_token"]]
                    velocities = [_estimate_velocity(row, by_token, samples) for _, row in labelled]
                    boxes = _build_truth_boxes(
                        [_read_box(row, base_from_world) for _, row in labelled],
                        [label for label, _ in labelled],
                        points=[row.get("num_lidar_pts", UNCOUNTED) for _, row in labelled],
                        ids=[id_from_token(row["instance_token"].encode()) for _, row in labelled],
                        velocities=np.reshape(velocities, (-1, 3)) @ base_from_world[:3, :3].T,
                    )
                    yield BoxesAtStamp(
                        _read_stamp(sweep), BASE_FRAME, boxes, file=sweep["filename"]
                    )

    def _collect_poses(self) -> TransformBuffer:
        history = TransformBuffer()
        for sweep in self._sweeps:
            stamp, mount = _read_stamp(sweep), self._mounts[sweep["calibrated_sensor_token"]]
            history.add(
                StampedTransform("map", BASE_FRAME, stamp, self._ego[sweep["ego_pose_token"]]),
                stamp,
            )
            # Each scene has its own calibration, so this is not static.
            history.add(
                StampedTransform(BASE_FRAME, self._frame_id, stamp, _read_pose(mount)), stamp
            )
        return history

    def _collect_clouds(self) -> list[RecordedCloud]:
        """List the sweeps whose files exist. A download of the key frames lacks the others."""
        clouds, scene = [], next(iter(self._scenes.values()), "")
        for sweep in self._sweeps:
            # T4 names no sample between key frames.
            scene = self._scenes.get(sweep["sample_token"], scene)
            if (file := self._root / sweep["filename"]).is_file():
                load = partial(self._read_sweep, file, sweep.get("info_filename"))
                clouds.append(
                    RecordedCloud(
                        _read_stamp(sweep), self._frame_id, load, scene, sweep["filename"]
                    )
                )
        return clouds

    def _read_sweep(self, file: Path, info_name: str | None) -> Any:
        """Read a sweep. T4 states its number of columns in the file `info_name`."""
        columns, info = self._columns, self._root / str(info_name)
        if info_name and not columns and info.is_file():
            try:
                width = read_json(info, "").get("num_pts_feats", _USUAL_WIDTH)
            except (InputError, AttributeError):
                width = None
            if not (isinstance(width, int) and 3 <= width <= _MAX_WIDTH):
                raise CloudError(f"{info} gives no usable num_pts_feats. Copy it again.")
            columns = make_default_columns(width)
        return read_cloud_file(file, columns)

    def _read_table(self, name: str) -> list[Row]:
        return list(read_json(self._tables / f"{name}.json", "Copy the data set's tables again."))

    @contextmanager
    def _explain_table_errors(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise InputError(
                f"The tables in {self._tables} do not fit together ({type(error).__name__}: {error}). "
                "Copy them again, all from one version."
            ) from error


def _read_stamp(row: Row) -> int:
    return int(row["timestamp"]) * 1000


def _read_pose(row: Row) -> tuple[float, ...]:
    (w, x, y, z), (tx, ty, tz) = map(float, row["rotation"]), map(float, row["translation"])
    return tx, ty, tz, x, y, z, w


def _read_box(row: Row, base_from_world: transforms.Transform) -> list[float]:
    pose = base_from_world @ transforms.from_quaternion(_read_pose(row))
    width, length, height = row["size"]
    return [*pose[:3, 3], length, width, height, np.arctan2(pose[1, 0], pose[0, 0])]


def _estimate_velocity(
    row: Row, annotations: dict[Any, Row], samples: dict[str, Row]
) -> NDArray[np.float64]:
    """Return an object's velocity in the world, from its previous and its next annotation.

    As in nuscenes-devkit's `box_velocity`, it is NaN if there is neither, or if they lie too far apart.
    """
    first, last = (annotations.get(row.get(link) or "", row) for link in ("prev", "next"))
    if steps := (first is not row) + (last is not row):
        start_ns, end_ns = (_read_stamp(samples[one["sample_token"]]) for one in (first, last))
        if 0 < (seconds := (end_ns - start_ns) / NS_PER_S) <= steps * _MAX_VELOCITY_GAP_S:
            return np.subtract(last["translation"], first["translation"], dtype=float) / seconds
    return np.full(3, np.nan)


def _build_truth_boxes(geometry: ArrayLike, labels: ArrayLike, **columns: Any) -> Boxes:
    """Build a data set's boxes. Raises ValueError for a value that is not finite."""
    boxes = Boxes.from_arrays(geometry, labels, **columns)
    if not (abs(boxes.geometry) < 1e9).all() or len(boxes.geometry) != len(boxes):
        raise ValueError("a box has a value that is not a number")
    return boxes


def find_kitti_split(path: Path) -> Path | None:
    """Find the folder that holds `velodyne/`: `path`, or its `training` or `testing` folder."""
    return next(
        (p for p in (path, path / "training", path / "testing") if (p / _KITTI_LIDAR).is_dir()),
        None,
    )


class Kitti(DataSet):
    """One split of KITTI. Its frames are unrelated and have no stamps, so they have no past sweeps."""

    half_view_deg = 41.0  # only the camera's field of view is labelled

    def __init__(self, split: Path, columns: Sequence[str] = ()) -> None:
        self._split, self._columns = split, columns
        self._files = [file for file in list_files(split / _KITTI_LIDAR) if is_cloud_file(file)]
        self.count = len(self._files)
        if not self._files and (
            drives := [p for p in list_entries(split / _KITTI_LIDAR) if p.is_dir()]
        ):
            raise InputError(
                f"{split} has a folder of clouds for each drive, as KITTI's tracking set does. Name "
                f"one, such as {drives[0]}, with --mount 0,0,{_KITTI_MOUNT[2]},0,0,0."
            )

    def clouds(self) -> Iterator[RecordedCloud]:
        for i, file in enumerate(self._files):
            load = partial(read_cloud_file, file, self._columns, self.intensity_scale)
            yield RecordedCloud(i * DEFAULT_PERIOD_NS, _KITTI_LIDAR, load, file=file.name)

    @cached_property
    def poses(self) -> TransformBuffer:
        history = TransformBuffer()
        history.add(StampedTransform(BASE_FRAME, _KITTI_LIDAR, 0, _KITTI_MOUNT, static=True))
        return history

    def truth(self, label_parser: LabelParser) -> Iterator[BoxesAtStamp]:
        for i, file in enumerate(self._files):
            labels, calibration = (
                self._split / part / f"{file.stem}.txt" for part in ("label_2", "calib")
            )
            try:
                boxes = _read_kitti_boxes(
                    labels, _read_kitti_calibration(calibration), label_parser
                )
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


def _read_kitti_calibration(path: Path) -> Transform:
    """Return the transform from the rectified camera's frame into base_link."""
    values = {name.rstrip(":"): numbers for _, _, (name, *numbers) in read_rows(path)}
    rectified, camera = np.eye(4), np.eye(4)
    rectified[:3, :3] = np.array(values["R0_rect"], float).reshape(3, 3)
    camera[:3] = np.array(values["Tr_velo_to_cam"], float).reshape(3, 4)
    return transforms.from_quaternion(_KITTI_MOUNT) @ np.linalg.inv(rectified @ camera)


def _read_kitti_boxes(path: Path, base_from_camera: Transform, label_parser: LabelParser) -> Boxes:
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
    return _build_truth_boxes(geometry, labels)
