"""Tells what a path holds, and opens it as a source of clouds."""

import logging
import re
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

from transfusion_py.config import Config
from transfusion_py.errors import InputError
from transfusion_py.geometry.frames import CloudFrames
from transfusion_py.geometry.transform_buffer import TransformBuffer
from transfusion_py.geometry.transforms import BASE_FRAME
from transfusion_py.messages import cdr
from transfusion_py.offline.recordings import kitti, nuscenes
from transfusion_py.offline.recordings.bags.reader import METADATA_FILE, Bag, bag_name, is_bag
from transfusion_py.offline.recordings.bags.tf import find_tf_topics, read_poses
from transfusion_py.offline.recordings.cloud_files import is_cloud_file, read_cloud_file
from transfusion_py.offline.recordings.folders import (
    list_entries,
    list_files,
    natural_key,
    walk_files,
)
from transfusion_py.offline.recordings.source import (
    FILE_PERIOD_NS,
    CloudSource,
    DataSet,
    ReadOptions,
    RecordedCloud,
)

log = logging.getLogger(__name__)

_SPLIT_NUMBER = re.compile(r"_\d+$")


class BagSource(CloudSource):
    """One cloud topic of a bag."""

    topic: str

    def __init__(self, bag: Bag, reading: ReadOptions) -> None:
        self.bag = bag
        try:
            self.topic = bag.pick([cdr.CLOUD_TYPE], reading.topic, "PointCloud2", "--topic")
            self.tf_groups = find_tf_topics(bag, self.topic, reading.tf_topics)
        except InputError:
            bag.__exit__()
            raise
        self.count = bag.topics[self.topic].messages

    def __exit__(self, *_: object) -> None:
        self.bag.__exit__()

    def clouds(self) -> Iterator[RecordedCloud]:
        delay, frame_id = 0, ""
        for record in self.bag.read([self.topic]):
            # A message too broken for a header is stamped by the delay of the one before.
            stamp, frame_id = cdr.read_header(record.data) or (record.recorded_ns - delay, frame_id)
            delay = record.recorded_ns - stamp
            yield RecordedCloud(
                stamp, frame_id, partial(cdr.read_cloud, record.data), self.topic, record=record
            )

    @cached_property
    def poses(self) -> TransformBuffer:
        return read_poses(self.bag, self.tf_groups)


class FileSource(CloudSource):
    """Loose cloud files, each one sweep."""

    def __init__(self, files: Sequence[Path], columns: Sequence[str]) -> None:
        self._files, self._columns, self.count = files, columns, len(files)
        self._frame_id = BASE_FRAME

    def adapt_to(self, config: Config) -> None:
        super().adapt_to(config)
        self._frame_id = CloudFrames.from_config(config).cloud_frame_id

    def clouds(self) -> Iterator[RecordedCloud]:
        for i, file in enumerate(self._files):
            load = partial(read_cloud_file, file, self._columns, self.intensity_scale)
            yield RecordedCloud(i * FILE_PERIOD_NS, self._frame_id, load, file=file.name)


def is_data_set(path: Path) -> bool:
    """Whether this is a data set's root, tables or split."""
    return bool(nuscenes.find_tables(path) or kitti.find_split(path))


def open_data_set(path: Path, columns: Sequence[str] = ()) -> DataSet | None:
    """The data set at this path, if it is one."""
    if tables := nuscenes.find_tables(path):
        return nuscenes.NuScenes(tables, columns)
    if split := kitti.find_split(path):
        return kitti.Kitti(split, columns)
    return None


def is_one_input(paths: Sequence[Path]) -> bool:
    """Whether these paths make one run: one path, cloud files, or the splits of one bag."""
    if len(paths) == 1 or all(_cloud_files(path) and not is_bag(path) for path in paths):
        return True
    origins = {(path.resolve().parent, _SPLIT_NUMBER.sub("", bag_name(path))) for path in paths}
    splits = all(
        path.is_file() and is_bag(path) and _SPLIT_NUMBER.search(bag_name(path)) for path in paths
    )
    return splits and len(origins) == 1


def open_source(paths: Sequence[Path], reading: ReadOptions | None = None) -> CloudSource:
    """Open paths that make one input."""
    paths = [path.parent if path.name == METADATA_FILE else path for path in paths]
    reading, first = reading or ReadOptions(), paths[0]
    for path in paths:
        if not path.exists():
            raise InputError(f"There is nothing at {path}. Check the path.")
    if is_bag(first):
        if reading.columns:
            raise InputError(
                f"{first} is a bag, whose clouds name their fields. Leave --columns out."
            )
        return BagSource(Bag(*sorted(paths, key=natural_key)), reading)
    if reading.topic or reading.tf_topics:
        option = "--topic" if reading.topic else "--tf-topic"
        raise InputError(f"{first} is no bag, so it has no topics. Leave {option} out.")
    if data_set := open_data_set(first, reading.columns):
        return data_set
    if files := [file for path in paths for file in _cloud_files(path)]:
        _warn_of_merging(files)
        return FileSource(files, reading.columns)
    raise InputError(_why_no_input(first))


def list_input_files(path: Path) -> Iterator[Path]:
    """Every file that reading this input may touch."""
    if path.name == METADATA_FILE:
        path = path.parent
    if not path.is_dir():
        yield path
    elif is_data_set(path):
        tables = nuscenes.find_tables(path)
        yield from walk_files(tables.resolve().parent if tables else path)
    else:
        yield from list_files(path)


def _cloud_files(path: Path) -> list[Path]:
    return list(filter(is_cloud_file, list_files(path) if path.is_dir() else [path]))


def _warn_of_merging(files: Sequence[Path]) -> None:
    if len(folders := {file.parent for file in files}) > 1:
        log.warning(
            "The clouds of %d folders are merged into one recording. For a result for each folder, "
            "add --jobs 1 and let -o name a folder.",
            len(folders),
        )


def _why_no_input(path: Path) -> str:
    inside = list_entries(path) if path.is_dir() else []
    if any(map(is_bag, inside)):
        return f"{path} holds bags. Name one, or all as {path / '*'}."
    if folder := next((entry for entry in inside if entry.is_dir() and _cloud_files(entry)), None):
        return f"{path} holds folders of clouds. Name one, such as {folder}."
    return (
        f"{path} is no input. Name a bag (a folder, .db3, .mcap, .bag), clouds (.pcd, .bin, "
        ".npy, or their folder), or the root of a nuScenes, T4 or KITTI data set."
    )
