"""Reads ROS 1 bags, and converts their messages to those of ROS 2."""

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
    build_size_error,
    convert_ros1_message,
    convert_ros1_type,
)

MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE, _CHUNK, _CONNECTION = b"\x02", b"\x05", b"\x07"
_DECOMPRESSORS = {b"bz2": bz2.BZ2Decompressor, b"lz4": lz4.frame.LZ4FrameDecompressor}

_Fields = dict[bytes, bytes]


class Ros1Storage(Storage):
    """A `.bag` file.

    rosbags lists its topics if it has an index. Messages are read chunk by chunk without the index,
    so that a recording which was cut off can be read too.
    """

    def __init__(self, path: Path, name: Path) -> None:
        super().__init__(path, name)
        self._connections: dict[bytes, str] = {}
        with self.stop_at_damage(quietly=True), Reader(path) as reader:
            for c in reader.connections:
                self._add_connection(struct.pack("<I", c.id), c.topic, c.msgtype, c.msgcount)
            return
        self.report_damage()
        for fields, data in self._scan_records():
            if fields.get(b"op") == _CONNECTION and {b"conn", b"topic"} <= fields.keys():
                with suppress(struct.error):
                    kind = _parse_fields(data).get(b"type", b"").decode(errors="replace")
                    topic = fields[b"topic"].decode(errors="replace")
                    self._add_connection(fields[b"conn"], topic, kind, None)

    def _add_connection(self, number: bytes, topic: str, kind: str, messages: int | None) -> None:
        self._connections[number] = topic = f"/{topic.lstrip('/')}"
        if messages is not None and topic in self.topics:
            messages += self.topics[topic].messages or 0
        self.topics[topic] = Topic(convert_ros1_type(kind), messages)

    def read(self, topics: Collection[str]) -> Iterator[BagMessage]:
        for fields, data in self._scan_records():
            topic = self._connections.get(fields.get(b"conn", b""), "")
            time = fields.get(b"time", b"")
            if fields.get(b"op") == _MESSAGE and topic in topics and len(time) == 8:
                seconds, nanoseconds = struct.unpack("<II", time)
                converted = convert_ros1_message(data, self.topics[topic].type)
                yield BagMessage(topic, seconds * NS_PER_S + nanoseconds, converted)

    def _scan_records(self) -> Iterator[tuple[_Fields, bytes]]:
        with self.path.open("rb") as file:
            file.seek(len(MAGIC))
            for fields, data in self._read_records(file):
                if fields.get(b"op") == _CHUNK:
                    yield from self._read_records(io.BytesIO(self._unpack_chunk(fields, data)))
                else:
                    yield fields, data

    def _read_records(self, stream: IO[bytes]) -> Iterator[tuple[_Fields, bytes]]:
        try:
            while start := stream.read(4):
                yield _parse_fields(_read_block(stream, start)), _read_block(stream, stream.read(4))
        except struct.error:
            self.report_damage()

    def _unpack_chunk(self, fields: _Fields, data: bytes) -> bytes:
        if (kind := fields.get(b"compression", b"")) not in _DECOMPRESSORS:
            return data
        size = int.from_bytes(fields.get(b"size", b""), "little")
        if size > MAX_UNPACKED_BYTES:
            raise build_size_error(self.name)
        try:
            return bytes(_DECOMPRESSORS[kind]().decompress(data, size))
        except (OSError, RuntimeError):
            self.report_damage()
            return b""


def _read_block(stream: IO[bytes], prefix: bytes) -> bytes:
    (length,) = struct.unpack("<I", prefix)
    if length > MAX_UNPACKED_BYTES or len(block := stream.read(length)) < length:
        raise struct.error("the block is cut short")
    return block


def _parse_fields(header: bytes) -> _Fields:
    stream, fields = io.BytesIO(header), {}
    while prefix := stream.read(4):
        name, _, value = _read_block(stream, prefix).partition(b"=")
        fields[name] = value
    return fields
