"""Reads the MCAP files of a bag, even if they are cut off."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from mcap.reader import SeekingReader
from mcap.records import Channel, Chunk, Message, Schema
from mcap.stream_reader import StreamReader, breakup_chunk

from transfusion_py.offline.recordings.bags.storage import (
    MAX_UNPACKED_BYTES,
    BagMessage,
    Storage,
    Topic,
    build_size_error,
    convert_ros1_message,
    convert_ros1_type,
)


class McapStorage(Storage):
    """An MCAP file. It is read by its index, or from its start if the index is lost."""

    def __init__(self, path: Path, name: Path) -> None:
        super().__init__(path, name)
        summary = None
        with path.open("rb") as file, self.stop_at_damage(quietly=True):
            summary = SeekingReader(file, record_size_limit=MAX_UNPACKED_BYTES).get_summary()
        self._indexed = bool(summary and summary.chunk_indexes and summary.channels)
        counts = None
        if summary and self._indexed:
            if any(chunk.uncompressed_size > MAX_UNPACKED_BYTES for chunk in summary.chunk_indexes):
                raise build_size_error(name)
            schemas, self._channels = summary.schemas, summary.channels
            counts = summary.statistics.channel_message_counts if summary.statistics else None
        else:
            declared = [r for r in self._scan_records() if isinstance(r, Schema | Channel)]
            schemas = {r.id: r for r in declared if isinstance(r, Schema)}
            self._channels = {r.id: r for r in declared if isinstance(r, Channel)}
        for number, channel in self._channels.items():
            kind = schemas[channel.schema_id].name if channel.schema_id in schemas else "no type"
            if channel.message_encoding == "ros1":
                kind = convert_ros1_type(kind)
            elif channel.message_encoding != "cdr":
                kind = f"{kind} as {channel.message_encoding}"
            earlier = self.topics.get(channel.topic, Topic(kind, 0)).messages or 0
            self.topics[channel.topic] = Topic(
                kind, None if counts is None else earlier + counts.get(number, 0)
            )

    def read(self, topics: Collection[str]) -> Iterator[BagMessage]:
        latest = -1
        if self._indexed:
            with self.path.open("rb") as file, self.stop_at_damage(quietly=True):
                reader = SeekingReader(
                    file, validate_crcs=True, record_size_limit=MAX_UNPACKED_BYTES
                )
                for _, channel, message in reader.iter_messages(list(topics)):
                    latest = message.log_time
                    yield self._build_message(channel, message)
                return
        wanted = {number: c for number, c in self._channels.items() if c.topic in topics}
        for record in self._scan_records():
            if (
                isinstance(record, Message)
                and record.channel_id in wanted
                and record.log_time > latest
            ):
                yield self._build_message(wanted[record.channel_id], record)

    def _build_message(self, channel: Channel, message: Message) -> BagMessage:
        if channel.message_encoding == "ros1":
            data = convert_ros1_message(message.data, self.topics[channel.topic].type)
            return BagMessage(channel.topic, message.log_time, data)
        return BagMessage(channel.topic, message.log_time, message.data)

    def _scan_records(self) -> Iterator[Any]:
        """Yield the file's records up to where it breaks off, without those of damaged chunks."""
        with self.path.open("rb") as file, self.stop_at_damage():
            reader = StreamReader(file, emit_chunks=True, record_size_limit=MAX_UNPACKED_BYTES)
            for record in reader.records:
                if isinstance(record, Chunk):
                    yield from self._unpack_chunk(record)
                else:
                    yield record

    def _unpack_chunk(self, chunk: Chunk) -> list[Any]:
        if chunk.uncompressed_size > MAX_UNPACKED_BYTES:
            raise build_size_error(self.name)
        with self.stop_at_damage():
            return breakup_chunk(chunk, validate_crc=True)
        return []
