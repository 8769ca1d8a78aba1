"""Tells what a path holds, and opens it as a source of clouds."""

import logging
import os
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from transfusion_py.errors import InputError
from transfusion_py.offline.recordings.bag_source import BagSource
from transfusion_py.offline.recordings.bags.reader import METADATA_FILE, Bag, get_bag_name, is_bag
from transfusion_py.offline.recordings.bags.storage import BLOCK_BYTES
from transfusion_py.offline.recordings.cloud_files import is_cloud_file
from transfusion_py.offline.recordings.data_sets import (
    Kitti,
    NuScenes,
    find_kitti_split,
    find_nuscenes_tables,
)
from transfusion_py.offline.recordings.file_source import FileSource
from transfusion_py.offline.recordings.files import (
    list_entries,
    list_files,
    natural_key,
    walk_files,
)
from transfusion_py.offline.recordings.label_tools import export_notes
from transfusion_py.offline.recordings.label_tools.tool_folder import (
    ExportedFolder,
    ToolFolder,
    find_layout,
    open_exported_clouds,
    open_tool_folder,
)
from transfusion_py.offline.recordings.source import CloudSource, DataSet, ReadOptions
from transfusion_py.offline.recordings.stamps import KITTI_RAW_STAMPS, find_kitti_raw_clouds

log = logging.getLogger(__name__)

_MAX_BYTES_READ_WHOLE, _SAMPLE_BYTES = 64 << 20, 4096
_TEXT_NAME = re.compile(r"(?<!\.run)\.(json|txt)$", re.IGNORECASE)
_SPLIT_NUMBER = re.compile(r"_\d+$")


def is_data_set(path: Path) -> bool:
    """Tell whether a path has labels: it is a data set, a part of one, or a tool's label folder."""
    path = _find_data(path)
    return bool(find_nuscenes_tables(path) or find_kitti_split(path) or find_layout(path))


def open_data_set(path: Path, reading: ReadOptions | None = None) -> DataSet | None:
    """Open the data set at this path. Return None if it is not a data set."""
    path, reading = _find_data(path), reading or ReadOptions()
    if tables := find_nuscenes_tables(path):
        return NuScenes(tables, reading.columns)
    if split := find_kitti_split(path):
        return Kitti(split, reading.columns)
    if layout := find_layout(path):
        return open_tool_folder(layout, reading)
    return None


def is_one_input(paths: Sequence[Path]) -> bool:
    """Tell whether paths make one recording: one path, cloud files, or the splits of one bag."""
    if len(paths) == 1 or all(_list_cloud_files(path) and not is_bag(path) for path in paths):
        return True
    origins = {(path.resolve().parent, _SPLIT_NUMBER.sub("", get_bag_name(path))) for path in paths}
    splits = all(
        path.is_file() and is_bag(path) and _SPLIT_NUMBER.search(get_bag_name(path))
        for path in paths
    )
    return splits and len(origins) == 1


def open_source(paths: Sequence[Path], reading: ReadOptions | None = None) -> CloudSource:
    """Open paths that make one recording.

    Raises InputError if they are no known input, or if an option does not apply to their kind.
    """
    paths = list(map(_find_data, paths))
    reading, first = reading or ReadOptions(), paths[0]
    for path in paths:
        if not path.exists():
            raise InputError(f"There is nothing at {path}. Check the path.")
    stamps_and_poses = {"--stamps": reading.stamps, "--poses": reading.poses}
    if is_bag(first):
        columns = {"--columns": reading.columns}
        _refuse_options(f"{first} is a bag, whose clouds name their fields", columns)
        files = {"--stamps": reading.stamps, "--poses FILE": os.path.isfile(reading.poses)}
        _refuse_options(f"{first} is a bag, which has stamps and poses of its own", files)
        return BagSource(Bag(*sorted(paths, key=natural_key)), reading)
    topics = {"--topic": reading.topic, "--tf-topic": reading.tf_topics}
    _refuse_options(f"{first} is not a bag, so it has no topics", topics)
    source = open_data_set(first, reading) or _open_cloud_files(paths, reading)
    if isinstance(source, ExportedFolder) or not isinstance(source, FileSource):
        _refuse_options(f"{first} is a data set with stamps and poses of its own", stamps_and_poses)
    if isinstance(source, ToolFolder) and not source.count:
        raise InputError(
            f"{first} holds labels of {source.layout.tool.title}, but no .pcd, .bin or .npy clouds "
            f"in {source.layout.tool.cloud_folder}/. Name the clouds as the input, and this folder "
            "as their ground truth."
        )
    return source


def list_input_files(path: Path) -> Iterator[Path]:
    """Yield every file that may be opened when this input is read."""
    path = _find_data(path)
    if not path.is_dir():
        yield path
    elif is_data_set(path):
        tables = find_nuscenes_tables(path)
        yield from walk_files(tables.resolve().parent if tables else path)
        if (layout := find_layout(path)) and not layout.clouds and (root := layout.export_root):
            yield from export_notes.list_label_notes(root)
    else:
        yield from list_files(path)
        if find_kitti_raw_clouds(path.parent) == path:
            yield path.parent / KITTI_RAW_STAMPS


class Fingerprint(NamedTuple):
    """Checksums of an input. Stored files hold them, so they must not change."""

    names: str  # of its bags and cloud files
    clouds: str  # of the contents of those
    texts: str  # of its labels, tables, stamps and poses
    times: str  # of when the clouds were last written, if they were only sampled; else empty

    def __str__(self) -> str:
        return ":".join(self)


def fingerprint_input(paths: Sequence[Path], max_bytes: float | None = None) -> Fingerprint:
    """Return the fingerprint of these files and folders. Results that lie in a folder do not count.

    Of clouds beyond `max_bytes`, only each file's size, start, middle and end are read. An edit
    elsewhere then shows in their `times`, which a copy does not share.
    """
    clouds, texts = [], []
    for file in filter(Path.is_file, chain.from_iterable(map(list_input_files, paths))):
        if is_cloud_file(file) or is_bag(file):
            clouds.append(file)
        elif file in paths or _TEXT_NAME.search(file.name):
            texts.append(file)
    names = zlib.crc32(b"/".join(os.fsencode(file.name) for file in clouds))
    stats = [file.stat() for file in clouds]
    is_large = sum(stat.st_size for stat in stats) > (max_bytes or _MAX_BYTES_READ_WHOLE)
    times = f"{zlib.crc32(b'/'.join(b'%d' % s.st_mtime_ns for s in stats)):08x}" if is_large else ""
    return Fingerprint(f"{names:08x}", _add_up(clouds, is_sampled=is_large), _add_up(texts), times)


def _add_up(files: Sequence[Path], *, is_sampled: bool = False) -> str:
    checksum = 0
    for file in files:
        with suppress(OSError), file.open("rb") as stream:  # its reader reports the error
            size = file.stat().st_size
            checksum = zlib.crc32(b"%d" % size, checksum)
            samples = 0, size // 2, max(size - _SAMPLE_BYTES, 0)
            for start in samples if is_sampled else range(0, size, BLOCK_BYTES):
                stream.seek(start)
                checksum = zlib.crc32(
                    stream.read(_SAMPLE_BYTES if is_sampled else BLOCK_BYTES), checksum
                )
    return f"{checksum:08x}"


def _find_data(path: Path) -> Path:
    """Return the folder of a bag for its metadata, and that of the clouds for a raw KITTI drive."""
    return path.parent if path.name == METADATA_FILE else find_kitti_raw_clouds(path) or path


def _refuse_options(reason: str, options: Mapping[str, object]) -> None:
    if given := [name for name, value in options.items() if value]:
        raise InputError(f"{reason}. Leave {' and '.join(given)} out.")


def _list_cloud_files(path: Path) -> list[Path]:
    return list(filter(is_cloud_file, list_files(path) if path.is_dir() else [path]))


def _open_cloud_files(paths: Sequence[Path], reading: ReadOptions) -> FileSource:
    if not (files := [file for path in paths for file in _list_cloud_files(path)]):
        raise InputError(_explain_unknown_input(paths[0]))
    if len(folders := {file.parent for file in files}) > 1:
        log.warning(
            "The clouds of %d folders are merged into one recording. For a result for each folder, "
            "add --jobs 1 and let -o name a folder.",
            len(folders),
        )
    # The clouds of an export keep its frame and its stamps, or its labels would not fit them.
    return open_exported_clouds(files, reading) or FileSource(files, reading)


def _explain_unknown_input(path: Path) -> str:
    inside = list_entries(path) if path.is_dir() else []
    if any(map(is_bag, inside)):
        return f"{path} holds bags. Name one, or all as {path / '*'}."
    for folder in filter(Path.is_dir, inside):
        if (layout := find_layout(folder)) and layout.clouds:
            return f"{path} holds the folders of a labelling tool. Name one, such as {folder}."
        if _list_cloud_files(folder):
            return f"{path} holds folders of clouds. Name one, such as {folder}."
    return (
        f"{path} is not an input. Name a bag (a folder, .db3, .mcap, .bag), clouds (.pcd, .bin, "
        ".npy, or their folder), or the root of a data set: nuScenes, T4, KITTI, SUSTechPOINTS, "
        "OpenPCDet or labelCloud."
    )
