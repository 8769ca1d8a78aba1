"""Tells what a path holds, and opens it as a source of clouds."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from transfusion_py.errors import InputError
from transfusion_py.geometry.pose_history import PoseHistory
from transfusion_py.geometry.transforms import BASE_FRAME
from transfusion_py.messages import cdr
from transfusion_py.offline.recordings import kitti, nuscenes
from transfusion_py.offline.recordings.bags.reader import METADATA_FILE, Bag, bag_name, is_bag
from transfusion_py.offline.recordings.cloud_files import is_cloud_file, read_cloud_file
from transfusion_py.offline.recordings.folders import entries_in, files_in, natural_key
from transfusion_py.offline.recordings.source import FILE_PERIOD_NS, Cloud, DataSet, Source

_SPLIT_NUMBER = re.compile(r"_\d+$")


class BagSource(Source):
    """One cloud topic of a bag."""

    topic: str

    def __init__(self, bag: Bag, topic: str | None) -> None:
        self.bag = bag
        try:
            self.topic = bag.pick([cdr.CLOUD_TYPE], topic, "PointCloud2", "--topic")
        except InputError:
            bag.__exit__()
            raise
        self.count = bag.topics[self.topic].messages

    def __exit__(self, *_: object) -> None:
        self.bag.__exit__()

    def clouds(self) -> Iterator[Cloud]:
        delay, frame_id = 0, ""
        for record in self.bag.read([self.topic]):
            # A message too broken for a header is stamped by the delay of the one before.
            stamp, frame_id = cdr.read_header(record.data) or (record.recorded_ns - delay, frame_id)
            delay = record.recorded_ns - stamp
            yield Cloud(
                stamp, frame_id, partial(cdr.read_cloud, record.data), self.topic, record=record
            )

    @property
    def poses(self) -> PoseHistory:
        return self.bag.poses


class FileSource(Source):
    """Loose cloud files, each one sweep."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files, self.count = files, len(files)

    def clouds(self) -> Iterator[Cloud]:
        for i, file in enumerate(self._files):
            yield Cloud(
                i * FILE_PERIOD_NS, BASE_FRAME, partial(read_cloud_file, file), file=file.name
            )


def open_data_set(path: Path) -> DataSet | None:
    """The data set at this path, if it is one."""
    if tables := nuscenes.find_tables(path):
        return nuscenes.NuScenes(tables)
    if split := kitti.find_split(path):
        return kitti.Kitti(split)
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


def open_source(paths: Sequence[Path], topic: str | None = None) -> Source:
    """Open paths that make one input."""
    paths = [path.parent if path.name == METADATA_FILE else path for path in paths]
    for path in paths:
        if not path.exists():
            raise InputError(f"There is nothing at {path}. Check the path.")
    if is_bag(first := paths[0]):
        return BagSource(Bag(*sorted(paths, key=natural_key)), topic)
    if topic:
        raise InputError(f"{first} is no bag, so it has no topic {topic}. Leave --topic out.")
    if data_set := open_data_set(first):
        return data_set
    if files := [file for path in paths for file in _cloud_files(path)]:
        return FileSource(files)
    holds_bags = first.is_dir() and any(map(is_bag, entries_in(first)))
    raise InputError(
        f"{first} holds bags. Name one, or all as {first / '*'}."
        if holds_bags
        else f"{first} is no input. Name a bag (a folder, .db3, .mcap, .bag), clouds (.pcd, .bin, "
        ".npy, or their folder), or the root of a nuScenes, T4 or KITTI data set."
    )


def _cloud_files(path: Path) -> list[Path]:
    return list(filter(is_cloud_file, files_in(path) if path.is_dir() else [path]))
