"""ROS 1 bags. Their clouds and transforms are handed on as ROS 2 messages."""

import bz2
import io
import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import lz4.frame
from rosbags.rosbag1 import Reader

from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.offline.recordings.bags.storage import (
    MAX_UNPACKED_BYTES,
    BagMessage,
    Storage,
    Topic,
    from_ros1,
    ros2_type,
    too_large,
)

MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE, _CHUNK, _CONNECTION = b"\x02", b"\x05", b"\x07"
_DECOMPRESSORS = {b"bz2": bz2.BZ2Decompressor, b"lz4": lz4.frame.LZ4FrameDecompressor}

_Fields = dict[bytes, bytes]


class Ros1Storage(Storage):
    """Lists topics through rosbags if the index is there. Messages are read chunk by chunk,
    which also serves a recording that was cut off before its index."""

    def __init__(self, path: Path, name: Path) -> None:
        super().__init__(path, name)
        self._connections: dict[bytes, str] = {}
        with self.salvaging(quietly=True), Reader(path) as reader:
            for c in reader.connections:
                self._add(struct.pack("<I", c.id), c.topic, c.msgtype, c.msgcount)
            return
        self.report_damage()
        for fields, data in self._all_records():
            if fields.get(b"op") == _CONNECTION and {b"conn", b"topic"} <= fields.keys():
                with suppress(struct.error):
                    kind = _fields(data).get(b"type", b"").decode(errors="replace")
                    topic = fields[b"topic"].decode(errors="replace")
                    self._add(fields[b"conn"], topic, kind, None)

    def _add(self, number: bytes, topic: str, kind: str, messages: int | None) -> None:
        self._connections[number] = topic = f"/{topic.lstrip('/')}"
        if messages is not None and topic in self.topics:
            messages += self.topics[topic].messages or 0
        self.topics[topic] = Topic(ros2_type(kind), messages)

    def read(self, topics: Collection[str]) -> Iterator[BagMessage]:
        for fields, data in self._all_records():
            topic = self._connections.get(fields.get(b"conn", b""), "")
            time = fields.get(b"time", b"")
            if fields.get(b"op") == _MESSAGE and topic in topics and len(time) == 8:
                seconds, nanoseconds = struct.unpack("<II", time)
                converted = from_ros1(data, self.topics[topic].type)
                yield BagMessage(topic, seconds * NS_PER_S + nanoseconds, converted)

    def _all_records(self) -> Iterator[tuple[_Fields, bytes]]:
        with self.path.open("rb") as file:
            file.seek(len(MAGIC))
            for fields, data in self._records(file):
                if fields.get(b"op") == _CHUNK:
                    yield from self._records(io.BytesIO(self._unpacked(fields, data)))
                else:
                    yield fields, data

    def _records(self, stream: IO[bytes]) -> Iterator[tuple[_Fields, bytes]]:
        try:
            while start := stream.read(4):
                yield _fields(_block(stream, start)), _block(stream, stream.read(4))
        except struct.error:
            self.report_damage()

    def _unpacked(self, fields: _Fields, data: bytes) -> bytes:
        if (kind := fields.get(b"compression", b"")) not in _DECOMPRESSORS:
            return data
        size = int.from_bytes(fields.get(b"size", b""), "little")
        if size > MAX_UNPACKED_BYTES:
            raise too_large(self.name)
        try:
            return bytes(_DECOMPRESSORS[kind]().decompress(data, size))
        except (OSError, RuntimeError):
            self.report_damage()
            return b""


def _block(stream: IO[bytes], prefix: bytes) -> bytes:
    (length,) = struct.unpack("<I", prefix)
    if length > MAX_UNPACKED_BYTES or len(block := stream.read(length)) < length:
        raise struct.error("the block is cut short")
    return block


def _fields(header: bytes) -> _Fields:
    stream, fields = io.BytesIO(header), {}
    while prefix := stream.read(4):
        name, _, value = _block(stream, prefix).partition(b"=")
        fields[name] = value
    return fields
