"""The data sets nuScenes and T4, which is TIER IV's variant of it."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from transfusion_py.errors import CloudError, InputError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import UNCOUNTED, BoxesAtStamp
from transfusion_py.geometry.pose_series import StampedTransform
from transfusion_py.geometry.transform_buffer import TransformBuffer
from transfusion_py.geometry.transforms import BASE_FRAME
from transfusion_py.messages.decoding import LabelOf
from transfusion_py.offline.recordings.cloud_files import read_cloud_file
from transfusion_py.offline.recordings.columns import default_columns
from transfusion_py.offline.recordings.folders import list_entries
from transfusion_py.offline.recordings.source import DataSet, RecordedCloud, build_truth_boxes

log = logging.getLogger(__name__)

_T4_TABLES = "annotation"
_USUAL_WIDTH, _MOST_WIDTH = 5, 1000
_NO_MOVE = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0)
_CHANNELS = ("LIDAR_CONCAT", "LIDAR_TOP")

Row = dict[str, Any]


def find_tables(path: Path) -> Path | None:
    """The folder of JSON tables, if `path` is one or a data set's root."""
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
    """Every lidar sweep, scene by scene. Key frames have truth."""

    def __init__(self, tables: Path, columns: Sequence[str] = ()) -> None:
        self._tables, self._root = tables, tables.resolve().parent
        self._columns = columns
        with self._reading():
            channels = {row["token"]: row["channel"] for row in self._table("sensor")}
            self._mounts = {row["token"]: row for row in self._table("calibrated_sensor")}
            by_channel = defaultdict(list)
            for row in self._table("sample_data"):
                mount = self._mounts[row["calibrated_sensor_token"]]
                if row.get("is_valid", True):
                    by_channel[channels[mount["sensor_token"]]].append(row)
            channel = next((name for name in _CHANNELS if name in by_channel), None)
            if channel is None:
                raise InputError(f"{tables} lists no clouds of {' or '.join(_CHANNELS)}.")
            self._sweeps = sorted(by_channel[channel], key=_stamp_ns)
            mounts = {_pose(self._mounts[row["calibrated_sensor_token"]]) for row in self._sweeps}
            self._frame_id = BASE_FRAME if mounts == {_NO_MOVE} else channel.lower()
            self._scenes = {row["token"]: row["scene_token"] for row in self._table("sample")}
            needed = {row["ego_pose_token"] for row in self._sweeps}
            self._ego = {
                r["token"]: _pose(r) for r in self._table("ego_pose") if r["token"] in needed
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

    def truth(self, label_of: LabelOf) -> Iterator[BoxesAtStamp]:
        with self._reading():
            categories = {row["token"]: row["name"] for row in self._table("category")}
            names = {
                row["token"]: categories[row["category_token"]] for row in self._table("instance")
            }
            by_sample = defaultdict(list)
            for row in self._table("sample_annotation"):
                if (label := label_of(names[row["instance_token"]])) is not None:
                    by_sample[row["sample_token"]].append((label, row))
            for sweep in self._sweeps:
                if sweep["is_key_frame"]:
                    base_from_world = np.linalg.inv(
                        transforms.from_quaternion(self._ego[sweep["ego_pose_token"]])
                    )
                    labelled = by_sample[sweep["sample_token"]]
                    boxes = build_truth_boxes(
                        [_box(row, base_from_world) for _, row in labelled],
                        [label for label, _ in labelled],
                        points=[row.get("num_lidar_pts", UNCOUNTED) for _, row in labelled],
                    )
                    yield BoxesAtStamp(_stamp_ns(sweep), BASE_FRAME, boxes, file=sweep["filename"])

    def _collect_poses(self) -> TransformBuffer:
        history = TransformBuffer()
        for sweep in self._sweeps:
            stamp, mount = _stamp_ns(sweep), self._mounts[sweep["calibrated_sensor_token"]]
            history.add(
                StampedTransform("map", BASE_FRAME, stamp, self._ego[sweep["ego_pose_token"]]),
                stamp,
            )
            # Each scene has its own calibration, so this is not static.
            history.add(StampedTransform(BASE_FRAME, self._frame_id, stamp, _pose(mount)), stamp)
        return history

    def _collect_clouds(self) -> list[RecordedCloud]:
        """A download of key frames alone lacks the other sweeps' files."""
        clouds, scene = [], next(iter(self._scenes.values()), "")
        for sweep in self._sweeps:
            scene = self._scenes.get(sweep["sample_token"], scene)  # T4 gives a mere sweep none
            if (file := self._root / sweep["filename"]).is_file():
                load = partial(self._read_sweep, file, sweep.get("info_filename"))
                clouds.append(
                    RecordedCloud(_stamp_ns(sweep), self._frame_id, load, scene, sweep["filename"])
                )
        return clouds

    def _read_sweep(self, file: Path, info_name: str | None) -> Any:
        """T4 states a cloud's width in a file of its own."""
        columns, info = self._columns, self._root / str(info_name)
        if info_name and not columns and info.is_file():
            try:
                width = json.loads(info.read_bytes()).get("num_pts_feats", _USUAL_WIDTH)
            except (ValueError, AttributeError, RecursionError):
                width = None
            if not (isinstance(width, int) and 3 <= width <= _MOST_WIDTH):
                raise CloudError(f"{info} gives no usable num_pts_feats. Copy it again.")
            columns = default_columns(width)
        return read_cloud_file(file, columns)

    def _table(self, name: str) -> list[Row]:
        path = self._tables / f"{name}.json"
        try:
            return list(json.loads(path.read_bytes()))
        except (OSError, ValueError, RecursionError) as error:
            cause = getattr(error, "strerror", error)
            raise InputError(
                f"Cannot read {path}: {cause}. Copy the data set's tables again."
            ) from error

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise InputError(
                f"The tables in {self._tables} do not fit together ({type(error).__name__}: {error}). "
                "Copy them again, all from one version."
            ) from error


def _stamp_ns(row: Row) -> int:
    return int(row["timestamp"]) * 1000


def _pose(row: Row) -> tuple[float, ...]:
    (w, x, y, z), (tx, ty, tz) = map(float, row["rotation"]), map(float, row["translation"])
    return tx, ty, tz, x, y, z, w


def _box(row: Row, base_from_world: transforms.Transform) -> list[float]:
    pose = base_from_world @ transforms.from_quaternion(_pose(row))
    width, length, height = row["size"]
    return [*pose[:3, 3], length, width, height, np.arctan2(pose[1, 0], pose[0, 0])]
