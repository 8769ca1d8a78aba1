"""What the readers of MCAP, sqlite3 and ROS 1 files share: the way past damage, and conversions."""

import logging
import os
import re
import struct
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from transfusion_py.errors import InputError, TransfusionError, join_some
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.messages import cdr
from transfusion_py.offline.recordings.files import raise_if_system_error

log = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 512 * 1024 * 1024  # the size limit for one message or chunk
BLOCK_BYTES = 1 << 22  # a large file is read in parts of this size
FILL_BYTES = 8  # so many equal bytes are the header of no record

_SEARCH_BYTES, _SEARCH_OVERLAP = 1 << 20, 64

LIVOX_PACKAGES = ("livox_ros_driver", "livox_ros_driver2", "livox_ros2_driver", "livox_interfaces")
LIVOX_TYPES = tuple(f"{package}/msg/CustomMsg" for package in LIVOX_PACKAGES)

_SHARED = [(name, "<f4") for name in "xyz"]
_CUSTOM_POINT = np.dtype(
    [("offset_time", "<u4"), *_SHARED, ("intensity", "u1"), ("tag", "u1"), ("line", "u1")]
)
_CLOUD_POINT = np.dtype(
    [*_SHARED, ("intensity", "<f4"), ("tag", "u1"), ("line", "u1"), ("timestamp", "<f8")]
)
_LIVOX_HEADER = struct.Struct("<4xiII")  # the stamp, and the length of the frame id
_LIVOX_COUNT = struct.Struct("<16xI")  # the points' count, after the time base and the lidar's id


class Topic(NamedTuple):
    """A topic's type, and its number of messages if that is known without reading them."""

    type: str
    messages: int | None


class BagMessage(NamedTuple):
    """One serialized message, and the time at which it was recorded. Its header's stamp is earlier."""

    topic: str
    recorded_ns: int
    data: bytes | memoryview


class FileBytes:
    """An open file that is sliced like bytes. Unlike a memory map, it survives a bad disk."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self._size = file, os.fstat(file.fileno()).st_size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(self._size)
        self.file.seek(start)
        return self.file.read(max(stop - start, 0))


Data = bytes | FileBytes


class Framing(NamedTuple):
    """How a format lays its records one after the other."""

    find_end: Callable[[Data, int], int | None]  # of the record at an offset; None if there is none
    start_pattern: re.Pattern[bytes]  # matches where a record may start


class Storage(ABC):
    """One file of a bag. `name` is the user's path, for messages. `path` may be an unpacked copy."""

    def __init__(self, path: Path, name: Path) -> None:
        self.path, self.name = path, name
        self.topics: dict[str, Topic] = {}
        self.listed_counts: dict[str, int] = {}  # by the bag's metadata, for a file without its own
        self.is_damaged = False
        self._warnings: set[str] = set()

    def read(self, topics: Collection[str]) -> Iterator[BagMessage]:
        """Yield the intact messages of these topics in the order of recording, and warn of the lost."""
        counts, losses = Counter[str](), ""
        try:
            with self.path.open("rb") as file:
                for message in self._read(FileBytes(file), topics):
                    counts[message.topic] += 1
                    yield message
            losses = self._describe_losses({topic: counts[topic] for topic in topics})
        finally:
            if (losses and losses not in self._warnings) or (
                self.is_damaged and not self._warnings
            ):
                self._warnings.add(losses)
                text = "%s is cut off or damaged. Only its intact messages are read.%s"
                log.warning(text, self.name, losses and f" Lost: {losses}.")

    @abstractmethod
    def _read(self, data: FileBytes, topics: Collection[str]) -> Iterator[BagMessage]: ...

    def _describe_losses(self, counts: dict[str, int]) -> str:
        listed = self.listed_counts if self.is_damaged else {}
        totals = {
            name: topic.messages or listed.get(name, 0) for name, topic in self.topics.items()
        }
        return join_some(
            f"{totals[name] - count} of the {totals[name]} messages of {name}"
            for name, count in counts.items()
            if count < totals.get(name, 0)
        )

    def _walk(
        self, data: Data, framing: Framing, start: int, stop: int
    ) -> Iterator[tuple[int, int]]:
        """Yield the start and the end of each record. After damage, go on at the next record."""
        while start < stop:
            if (end := framing.find_end(data, start)) is None:
                self.is_damaged = True
                start = _search_record(data, framing, start + 1, stop)
                continue
            if is_overwritten(data, end):
                self.is_damaged = True
            else:
                yield start, end
            start = end

    @contextmanager
    def _stop_at_damage(self) -> Iterator[None]:
        """Leave the `with` block when it meets damaged data.

        It catches every exception, because parsers and decompressors raise all kinds on wrong bytes.
        """
        try:
            yield
        except TransfusionError:
            raise
        except Exception as error:
            raise_if_system_error(error, self.name)
            self.is_damaged = True


def is_overwritten(data: Data, end: int) -> bool:
    """Tell whether a run of one value, such as zeros, covers a record's end and the next one's start."""
    around = data[max(end - FILL_BYTES, 0) : end + FILL_BYTES]
    return around == around[:1] * 2 * FILL_BYTES


def _search_record(data: Data, framing: Framing, start: int, stop: int) -> int:
    """Find the next record. It must be followed by another, as a cloud's bytes may look like one."""
    for block in range(start, stop, _SEARCH_BYTES):
        searched = data[block : min(block + _SEARCH_BYTES + _SEARCH_OVERLAP, stop)]
        for match in framing.start_pattern.finditer(searched):
            end = framing.find_end(data, block + match.start())
            if end and (end == stop or framing.find_end(data, end)):
                return block + match.start()
    return stop


def build_size_error(name: Path) -> InputError:
    """Build the error for a message or chunk that would not fit in memory."""
    return InputError(
        f"{name} holds a message or chunk that unpacks to more than {MAX_UNPACKED_BYTES >> 20} MB. "
        "No cloud is so large, so the file is probably damaged. Copy it again."
    )


def warn_of_wrong_checksum(name: Path) -> None:
    """Warn of damage that only a checksum of the whole file shows, so that it has no known place."""
    log.warning(
        "%s is damaged: it fails its checksum, so any message may be wrong. Copy it again.", name
    )


def convert_ros1_type(ros1_type: str) -> str:
    """Return the ROS 2 name of a ROS 1 message type."""
    name = ros1_type if "/msg/" in ros1_type else ros1_type.replace("/", "/msg/")
    return cdr.TF_TYPE if name == "tf/msg/tfMessage" else name


def convert_ros1_message(data: bytes, message_type: str) -> cdr.Bytes:
    """Convert a ROS 1 message to CDR. A damaged one gives no bytes, which its decoder then reports."""
    if message_type in LIVOX_TYPES:  # its converter reads either form
        return data
    try:
        return cdr.find_typestore(message_type).ros1_to_cdr(data, message_type)
    except MemoryError:
        raise
    except Exception:
        return b""


def convert_livox_message(data: cdr.Bytes) -> bytes:
    """Convert Livox's CustomMsg to the PointCloud2 that its driver would have published instead.

    It may be of ROS 1 or ROS 2. A damaged one gives no bytes, which the decoder reports. Its points
    are read as one array: rosbags would build an object for each of them.
    """
    seconds, nanoseconds, letters = _LIVOX_HEADER.unpack(bytes(data[:16]).ljust(16, b"\0"))
    end = _LIVOX_HEADER.size + letters
    # ROS 1 packs the values, and CDR aligns them, counted from its fifth byte.
    for start, step in ((end, _CUSTOM_POINT.itemsize), (end + (4 - end) % 8, 20)):
        first = start + _LIVOX_COUNT.size
        count = _LIVOX_COUNT.unpack_from(data, start)[0] if first <= len(data) else -1
        # In CDR the last point's byte of padding is optional.
        if count >= 0 and first + count * step - len(data) in {0, step - _CUSTOM_POINT.itemsize}:
            custom = np.ndarray(count, _CUSTOM_POINT, data, first, (step,))
            break
    else:
        return b""
    stamp_ns, points = seconds * NS_PER_S + nanoseconds, np.empty(count, _CLOUD_POINT)
    for name in ("x", "y", "z", "intensity", "tag", "line"):
        points[name] = custom[name]
    points["timestamp"] = custom["offset_time"] + np.float64(stamp_ns)
    frame_id = bytes(data[_LIVOX_HEADER.size : end]).rstrip(b"\0").decode(errors="replace")
    return cdr.serialize(cdr.build_cloud_message(stamp_ns, frame_id, points))
