"""Reads ROS 1 bags, and converts their messages to those of ROS 2."""

import bz2
import re
import struct
from collections.abc import Collection, Iterator
from pathlib import Path

import lz4.frame
from rosbags.rosbag1 import Reader

from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.offline.recordings.bags.storage import (
    MAX_UNPACKED_BYTES,
    BagMessage,
    Data,
    FileBytes,
    Framing,
    Storage,
    Topic,
    build_size_error,
    convert_ros1_message,
    convert_ros1_type,
)

MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE, _CHUNK, _CONNECTION = b"\x02", b"\x05", b"\x07"
_DECOMPRESSORS = {b"bz2": bz2.BZ2Decompressor, b"lz4": lz4.frame.LZ4FrameDecompressor}
_MAX_HEADER_BYTES = 1 << 16

_Fields = dict[bytes, bytes]


def _read_length(data: Data, offset: int) -> int:
    return int.from_bytes(data[offset : offset + 4], "little")


def _parse_fields(header: bytes) -> _Fields:
    fields, start = {}, 0
    while length := _read_length(header, start):
        name, _, value = header[start + 4 : start + 4 + length].partition(b"=")
        fields[name], start = value, start + 4 + length
    return fields


def _read_header(data: Data, offset: int) -> tuple[_Fields, int]:
    """Return a record's fields, and the offset of its body."""
    length = min(_read_length(data, offset), _MAX_HEADER_BYTES)
    return _parse_fields(data[offset + 4 : offset + 4 + length]), offset + length + 8


def _find_end(data: Data, offset: int) -> int | None:
    """Return where the next record starts. That of a plain chunk is the first one inside it."""
    fields, body = _read_header(data, offset)
    length = 0 if fields.get(b"compression") == b"none" else _read_length(data, body - 4)
    is_whole = b"op" in fields and length <= MAX_UNPACKED_BYTES and body + length <= len(data)
    return body + length if is_whole else None


_FRAMING = Framing(_find_end, re.compile(rb"(?=..\0\0.\0\0\0(op|conn|compression)=)", re.DOTALL))


class Ros1Storage(Storage):
    """A `.bag` file.

    rosbags lists its topics if it has an index. Messages are read chunk by chunk without the index,
    so that a recording which was cut off can be read too.
    """

    def __init__(self, path: Path, name: Path) -> None:
        super().__init__(path, name)
        self._connections: dict[bytes, str] = {}
        with self._stop_at_damage(), Reader(path) as reader:
            for c in reader.connections:
                self._add_connection(struct.pack("<I", c.id), c.topic, c.msgtype, c.msgcount)
            return
        with path.open("rb") as file:
            for fields, data, body in self._list_records(FileBytes(file), len(MAGIC)):
                if fields[b"op"] == _CONNECTION and {b"conn", b"topic"} <= fields.keys():
                    kind = _parse_fields(data[body]).get(b"type", b"").decode(errors="replace")
                    topic = fields[b"topic"].decode(errors="replace")
                    self._add_connection(fields[b"conn"], topic, kind, None)

    def _add_connection(self, number: bytes, topic: str, kind: str, messages: int | None) -> None:
        self._connections[number] = topic = f"/{topic.lstrip('/')}"
        if messages is not None and topic in self.topics:
            messages += self.topics[topic].messages or 0
        self.topics[topic] = Topic(convert_ros1_type(kind), messages)

    def _read(self, data: FileBytes, topics: Collection[str]) -> Iterator[BagMessage]:
        for fields, holder, body in self._list_records(data, len(MAGIC)):
            topic = self._connections.get(fields.get(b"conn", b""), "")
            time = fields.get(b"time", b"")
            if fields[b"op"] == _MESSAGE and topic in topics and len(time) == 8:
                seconds, nanoseconds = struct.unpack("<II", time)
                converted = convert_ros1_message(holder[body], self.topics[topic].type)
                yield BagMessage(topic, seconds * NS_PER_S + nanoseconds, converted)

    def _list_records(self, data: Data, start: int) -> Iterator[tuple[_Fields, Data, slice]]:
        """Yield each intact record's fields and where its body lies, also inside chunks."""
        for offset, end in self._walk(data, _FRAMING, start, len(data)):
            fields, body = _read_header(data, offset)
            if fields[b"op"] != _CHUNK:
                yield fields, data, slice(body, end)
            elif isinstance(data, FileBytes) and fields.get(b"compression") in _DECOMPRESSORS:
                yield from self._list_records(self._unpack_chunk(fields, data[body:end]), 0)

    def _unpack_chunk(self, fields: _Fields, packed: bytes) -> bytes:
        size = int.from_bytes(fields.get(b"size", b""), "little")
        if size > MAX_UNPACKED_BYTES:
            raise build_size_error(self.name)
        with self._stop_at_damage():
            # Asking for a byte more makes it go on to its checksum.
            return bytes(_DECOMPRESSORS[fields[b"compression"]]().decompress(packed, size + 1))
        return b""
