"""Reads the MCAP files of a bag, even if they are cut off or damaged.

The mcap package parses the summary's records. Its readers are not used: they take a chunk's header
of zeros for an empty chunk, stop at the first damage, and always unpack a whole chunk.
"""

import heapq
import io
import re
import struct
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import lz4.frame
import zstandard
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.records import Channel, ChunkIndex, Schema, Statistics

from transfusion_py.offline.recordings.bags.storage import (
    BLOCK_BYTES,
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
    warn_of_wrong_checksum,
)

MAGIC = b"\x89MCAP0\r\n"

_PREFIX = struct.Struct("<BQ")  # a record's opcode and length
_MESSAGE = struct.Struct("<9xH4xQ8x")  # a message's channel and log time; then come its bytes
_CHUNK = struct.Struct("<BQ16xQII")  # opcode, length, unpacked size, CRC, length of the compression
_FOOTER = struct.Struct("<9xQ12x8s")  # the summary's offset, and the file's last bytes
_DATA_END = struct.Struct("<B8xI")  # its opcode, and the CRC of all before it
_COMPRESSIONS = (b"", b"zstd", b"lz4")
_DECLARATIONS: dict[int, Any] = {
    Opcode.SCHEMA: Schema,
    Opcode.CHANNEL: Channel,
    Opcode.STATISTICS: Statistics,
    Opcode.CHUNK_INDEX: ChunkIndex,
}


class _Chunk(NamedTuple):
    start: int  # of its packed records
    end: int
    compression: str
    unpacked_size: int
    crc: int = 0  # 0 means that there is none, as with rosbag2's defaults

    @property
    def is_plain(self) -> bool:
        return not (self.compression or self.crc)


class _Record(NamedTuple):
    opcode: int
    data: Data
    start: int
    end: int


def _read_chunk_header(data: Data, offset: int) -> _Chunk | None:
    """Return the chunk at an offset, or None unless the sizes in its header agree."""
    header = data[offset : offset + _CHUNK.size + 12].ljust(_CHUNK.size, b"\0")
    opcode, length, unpacked_size, crc, letters = _CHUNK.unpack_from(header)
    compression, rest = header[_CHUNK.size :][:letters], header[_CHUNK.size + letters :]
    start, end = offset + _CHUNK.size + letters + 8, offset + _PREFIX.size + length
    is_whole = compression in _COMPRESSIONS and int.from_bytes(rest[:8], "little") == end - start
    if opcode != Opcode.CHUNK or not is_whole:
        return None
    return _Chunk(start, end, compression.decode(), unpacked_size, crc if end <= len(data) else 0)


def _find_end(data: Data, offset: int) -> int | None:
    """Return where the next record starts. That of a plain chunk is the first one inside it."""
    opcode, length = _PREFIX.unpack(data[offset : offset + _PREFIX.size].ljust(_PREFIX.size, b"\0"))
    if opcode == Opcode.CHUNK:
        chunk = _read_chunk_header(data, offset)
        return chunk and (chunk.start if chunk.is_plain else min(chunk.end, len(data)))
    end = offset + _PREFIX.size + length
    is_short = end - offset < (_MESSAGE.size if opcode == Opcode.MESSAGE else _PREFIX.size + 1)
    if not opcode or is_short or length > MAX_UNPACKED_BYTES or end > len(data):
        return None
    return int(end + len(MAGIC) if opcode == Opcode.FOOTER else end)


# After damage, reading goes on at a chunk, or at a message in CDR or packed with zstd.
_CHUNK_START = rb"\x06.{4}\0{4}.{28}[\0\x03\x04]\0{3}"
_MESSAGE_START = rb"\x05.{4}\0{4}.{22}(\0\x01\0\0|\x28\xb5\x2f\xfd)"
_STARTS = b"(?=%b|%b)" % (_CHUNK_START, _MESSAGE_START)
_FRAMING = Framing(_find_end, re.compile(_STARTS, re.DOTALL))


class McapStorage(Storage):
    """An MCAP file. It is read by its index, or from its start if that is missing or damaged."""

    def __init__(self, path: Path, name: Path) -> None:
        super().__init__(path, name)
        with path.open("rb") as file:
            data = FileBytes(file)
            summary, magic = _FOOTER.unpack(data[-_FOOTER.size :].rjust(_FOOTER.size))
            self.is_damaged = magic != MAGIC
            found = [] if self.is_damaged or not summary else self._read_declarations(data, summary)
            self._chunks = [record for record in found if isinstance(record, ChunkIndex)]
            if self.is_damaged or not any(isinstance(record, Channel) for record in found):
                found, self._chunks = self._read_declarations(data, len(MAGIC)), []
            if not (self.is_damaged or self._has_chunk_crcs(data)):
                self._check_data_crc(data, summary or len(data) - _FOOTER.size)
        schemas = {record.id: record.name for record in found if isinstance(record, Schema)}
        self._channels = {record.id: record for record in found if isinstance(record, Channel)}
        counts = next((r.channel_message_counts for r in found if isinstance(r, Statistics)), None)
        for number, channel in self._channels.items():
            kind = schemas.get(channel.schema_id, "no type")
            if channel.message_encoding == "ros1":
                kind = convert_ros1_type(kind)
            elif channel.message_encoding != "cdr":
                kind = f"{kind} as {channel.message_encoding}"
            earlier = self.topics.get(channel.topic, Topic(kind, 0)).messages or 0
            self.topics[channel.topic] = Topic(
                kind, earlier + counts.get(number, 0) if counts else None
            )

    def _has_chunk_crcs(self, data: Data) -> bool:
        headers = (_read_chunk_header(data, index.chunk_start_offset) for index in self._chunks[:1])
        return any(header and header.crc for header in headers)

    def _check_data_crc(self, data: Data, end: int) -> None:
        """Check the one CRC that a file may have over all its messages."""
        start, found = max(end - _DATA_END.size, 0), 0
        opcode, crc = _DATA_END.unpack(data[start:end].ljust(_DATA_END.size))
        if opcode == Opcode.DATA_END and crc:
            for block in range(0, start, BLOCK_BYTES):
                found = zlib.crc32(data[block : min(block + BLOCK_BYTES, start)], found)
            if found != crc:
                warn_of_wrong_checksum(self.name)

    def _read_declarations(self, data: Data, start: int) -> list[Any]:
        found = []
        for record in self._list_records(data, start, len(data)):
            if record.opcode in _DECLARATIONS:
                body = io.BytesIO(record.data[record.start + _PREFIX.size : record.end])
                with self._stop_at_damage():
                    found.append(_DECLARATIONS[record.opcode].read(ReadDataStream(body)))
        return found

    def _read(self, data: FileBytes, topics: Collection[str]) -> Iterator[BagMessage]:
        wanted = {number for number, channel in self._channels.items() if channel.topic in topics}
        if not self._chunks:
            yield from self._pick_messages(self._list_records(data, len(MAGIC), len(data)), wanted)
        # Chunks and their messages wait in one queue, by log time and then by place in the file.
        queue: list[tuple[int, int, int, ChunkIndex | BagMessage]] = [
            (index.message_start_time, number, -1, index)
            for number, index in enumerate(sorted(self._chunks, key=lambda c: c.chunk_start_offset))
            if wanted & index.message_index_offsets.keys() or not index.message_index_offsets
        ]
        heapq.heapify(queue)
        while queue:
            _, number, _, item = heapq.heappop(queue)
            if isinstance(item, BagMessage):
                yield item
                continue
            with self._stop_at_damage():
                for place, message in enumerate(self._read_chunk(data, item, wanted)):
                    heapq.heappush(queue, (message.recorded_ns, number, place, message))

    def _read_chunk(self, data: FileBytes, index: ChunkIndex, wanted: set[int]) -> list[BagMessage]:
        """Read a chunk's wanted messages. The index tells where they are, even without its header."""
        end = index.chunk_start_offset + index.chunk_length
        header = _read_chunk_header(data, index.chunk_start_offset)
        sizes = end - index.compressed_size, end, index.compression, index.uncompressed_size
        chunk = _Chunk(*sizes, header.crc if header else 0)
        if chunk.is_plain:
            return list(self._pick_messages(self._list_records(data, chunk.start, end), wanted))
        if not (chunk.crc or _has_own_checksum(data, chunk)):
            # A cloud fills its chunk and closes it, so reading tf need not unpack the clouds.
            size, count = _measure_wanted_part(data, index, wanted)
            messages = list(self._pick_messages(self._unpack(data, chunk, size), wanted))
            if len(messages) == count or size == chunk.unpacked_size:
                return messages
        return list(self._pick_messages(self._unpack(data, chunk, chunk.unpacked_size), wanted))

    def _list_records(self, data: Data, start: int, stop: int) -> Iterator[_Record]:
        """Yield the intact records between two offsets, with those inside chunks."""
        for offset, end in self._walk(data, _FRAMING, start, stop):
            (opcode,) = data[offset : offset + 1]
            if opcode != Opcode.CHUNK:
                yield _Record(opcode, data, offset, end)
            elif isinstance(data, FileBytes) and (chunk := _read_chunk_header(data, offset)):
                yield from () if chunk.is_plain else self._unpack(data, chunk, chunk.unpacked_size)

    def _unpack(self, data: FileBytes, chunk: _Chunk, size: int) -> Iterator[_Record]:
        """Yield the records in a chunk's first `size` bytes, or none if it is damaged."""
        if chunk.unpacked_size > MAX_UNPACKED_BYTES:
            raise build_size_error(self.name)
        plain = b""
        with self._stop_at_damage():
            plain = _decompress(data, chunk, size)
        if chunk.crc and zlib.crc32(plain) != chunk.crc:
            self.is_damaged = True
        else:
            yield from self._list_records(plain, 0, len(plain))

    def _pick_messages(self, records: Iterator[_Record], wanted: set[int]) -> Iterator[BagMessage]:
        for opcode, data, start, end in records:
            if opcode != Opcode.MESSAGE:
                continue
            number, log_time = _MESSAGE.unpack(data[start : start + _MESSAGE.size])
            if number in wanted:
                source = memoryview(data) if isinstance(data, bytes) else data  # so none is copied
                channel, body = self._channels[number], source[start + _MESSAGE.size : end]
                if channel.message_encoding == "ros1":
                    body = bytes(convert_ros1_message(bytes(body), self.topics[channel.topic].type))
                yield BagMessage(channel.topic, log_time, body)


def _measure_wanted_part(data: Data, index: ChunkIndex, wanted: set[int]) -> tuple[int, int]:
    """Return the size of a chunk up to the end of its last wanted message, and their count."""
    offsets: dict[int, tuple[int, ...]] = {}
    for number, start in index.message_index_offsets.items():
        record = data[start : _find_end(data, start) or start]
        if record[:1] != bytes([Opcode.MESSAGE_INDEX]) or (len(record) - 15) % 16:
            return index.uncompressed_size, 0
        offsets[number] = tuple(at for (at,) in struct.iter_unpack("<8xQ", record[15:]))
    ours = [at for number in wanted for at in offsets.get(number, ())]
    last = max(ours, default=index.uncompressed_size)
    later = [at for channel in offsets.values() for at in channel if at > last]
    return min([index.uncompressed_size, *later]), len(ours)


def _has_own_checksum(data: Data, chunk: _Chunk) -> bool:
    """Tell whether the packed bytes end in a checksum. zstd and lz4 have the same flag for that."""
    return any(flags & 4 for flags in data[chunk.start + 4 : chunk.start + 5])


def _decompress(data: FileBytes, chunk: _Chunk, size: int) -> bytes:
    """Unpack a chunk's first `size` bytes. Asking a whole one for a byte more checks its checksum."""
    size += size == chunk.unpacked_size
    if chunk.compression == "zstd":
        data.file.seek(chunk.start)
        return zstandard.ZstdDecompressor().stream_reader(data.file, closefd=False).read(size)
    packed = data[chunk.start : chunk.end]
    return (
        lz4.frame.LZ4FrameDecompressor().decompress(packed, size) if chunk.compression else packed
    )
