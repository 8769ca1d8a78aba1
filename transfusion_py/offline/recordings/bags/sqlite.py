"""Reads the sqlite3 files of a bag, even if they are cut off or damaged.

sqlite stops at the first bad page, and cannot reach the rows below a lost page of its tree. So a
damaged file's rows are read from its pages, as SQLite's page "Database File Format" lays them out.
"""

import shutil
import sqlite3
import struct
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from transfusion_py.errors import InputError
from transfusion_py.offline.recordings.bags.storage import (
    MAX_UNPACKED_BYTES,
    BagMessage,
    FileBytes,
    Storage,
    Topic,
    build_size_error,
    is_overwritten,
)
from transfusion_py.offline.recordings.files import raise_if_system_error

_TABLE_LEAF = b"\x0d"
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8, 8: 0, 9: 0}  # by serial type; 8 is 0, 9 is 1
_FIRST_BLOB_TYPE = 12


class _Row(NamedTuple):
    """Where a row of the table `messages` lies. Rows sort in the order of recording."""

    timestamp: int
    id: int
    topic_id: int
    start: int  # of the message's first bytes in the file
    end: int  # of those in this page; the number of the page with the next ones follows
    size: int


class SqliteStorage(Storage):
    """A `.db3` file. It is opened as immutable, so that sqlite writes nothing beside it."""

    def __init__(self, path: Path, name: Path, scratch: Callable[[], Path]) -> None:
        super().__init__(path, name)
        self._missing_ids = 0
        try:
            self._apply_write_ahead_log(scratch)
            with self.path.open("rb") as file:
                page_size, pages = struct.unpack(">16xH10xI", file.read(32))
            self._page_size, size = 65536 if page_size <= 1 else page_size, self.path.stat().st_size
            self.is_damaged = size < pages * self._page_size or size % self._page_size > 0
            with closing(self._connect()) as db:
                rows = db.execute("SELECT id, name, type FROM topics").fetchall()
                counts = {}
                with self._stop_at_damage():
                    query = "SELECT topic_id, count(*) FROM messages GROUP BY topic_id"
                    counts = dict(db.execute(query))
        except (sqlite3.Error, struct.error, UnicodeError) as error:
            raise_if_system_error(error, name)
            raise InputError(
                f"{name} is not a readable rosbag2 database ({error}). Copy it again."
            ) from error
        self.is_damaged |= None in counts  # a row of zeros has no topic
        self._names = {number: str(topic) for number, topic, _ in rows}
        for number, topic, kind in rows:
            count = None if self.is_damaged else counts.get(number, 0)
            self.topics[str(topic)] = Topic(str(kind), count)

    def _apply_write_ahead_log(self, scratch: Callable[[], Path]) -> None:
        """Switch to a complete copy if a killed recorder has left messages in its log."""
        write_ahead_log = Path(f"{self.path}-wal")
        if write_ahead_log.is_file() and write_ahead_log.stat().st_size:
            self.path = shutil.copyfile(self.path, scratch())
            shutil.copyfile(write_ahead_log, f"{self.path}-wal")
            with closing(sqlite3.connect(self.path)) as db:
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _connect(self) -> sqlite3.Connection:
        uri = f"{self.path.absolute().as_uri()}?immutable=1"
        db = sqlite3.connect(uri, uri=True, check_same_thread=False)
        db.execute("PRAGMA writable_schema=ON")  # tolerates missing pages
        return db

    def _read(self, data: FileBytes, topics: Collection[str]) -> Iterator[BagMessage]:
        numbers = [number for number, name in self._names.items() if name in topics]
        query = (
            f"SELECT id, topic_id, timestamp, iif(length(data) > {MAX_UNPACKED_BYTES}, NULL, data) "
            "FROM messages WHERE typeof(data) = 'blob' AND typeof(timestamp) = 'integer' "
            f"AND topic_id IN ({','.join('?' * len(numbers))}) ORDER BY timestamp"
        )
        done = set()
        if not self.is_damaged:
            with closing(self._connect()) as db, self._stop_at_damage():
                for row_id, topic_id, timestamp, message in db.execute(query, numbers):
                    if message is None:
                        raise build_size_error(self.name)
                    done.add(row_id)
                    yield BagMessage(self._names[topic_id], timestamp, message)
                if len(done) >= sum(self.topics[self._names[n]].messages or 0 for n in numbers):
                    return
        rows = {row.id: row for row in self._find_rows(data) if row.topic_id in self._names}
        self._missing_ids = max(rows, default=0) - len(rows)
        for row in sorted(rows.values()):
            if row.topic_id in numbers and row.id not in done:
                if (message := self._join_message(data, row)) is None:
                    self._missing_ids += 1
                else:
                    yield BagMessage(self._names[row.topic_id], row.timestamp, message)

    def _describe_losses(self, counts: dict[str, int]) -> str:
        is_counted = self.listed_counts or all(t.messages is not None for t in self.topics.values())
        if is_counted or self._missing_ids <= 0:
            return super()._describe_losses(counts)
        return f"at least {self._missing_ids} messages of all topics"

    def _find_rows(self, data: FileBytes) -> Iterator[_Row]:
        """Yield the rows of every page that is a leaf of the table of messages."""
        for start in range(self._page_size, len(data) - self._page_size + 1, self._page_size):
            if data[start : start + 1] == _TABLE_LEAF:
                page = data[start : start + self._page_size]
                count = min(int.from_bytes(page[3:5], "big"), (len(page) - 8) // 2)
                for cell in struct.unpack_from(f">{count}H", page, 8):
                    with suppress(LookupError, ValueError):
                        row = _parse_row(page, cell)
                        if not is_overwritten(page, row.end):
                            yield row._replace(start=start + row.start, end=start + row.end)

    def _join_message(self, data: FileBytes, row: _Row) -> bytes | None:
        """Read a message along its chain of overflow pages. Return None if that is broken."""
        message, link = bytearray(data[row.start : row.end]), data[row.end : row.end + 4]
        while len(message) < row.size <= min(len(data), MAX_UNPACKED_BYTES):
            start = (int.from_bytes(link, "big") - 1) * self._page_size
            if start <= 0 or len(page := data[start : start + self._page_size]) < self._page_size:
                return None
            link = page[:4]
            message += page[4:]
        return bytes(message[: row.size]) if len(message) >= row.size else None


def _parse_row(page: bytes, cell: int) -> _Row:
    """Parse a leaf's cell. Raises LookupError or ValueError unless it has the columns of a message."""
    (size, row_id), payload = _read_varints(page, cell, 2)
    (header_size, id_type, *integer_types, blob_type), start = _read_varints(page, payload, 5)
    if id_type or start != payload + header_size or blob_type < _FIRST_BLOB_TYPE or blob_type % 2:
        raise ValueError("It is a row of another table.")
    integers = []
    for kind in integer_types:
        digits = page[start : start + _INTEGER_BYTES[kind]]
        integers.append(int.from_bytes(digits, "big", signed=True) if digits else kind - 8)
        start += len(digits)
    topic_id, timestamp = integers
    blob_size = (blob_type - _FIRST_BLOB_TYPE) // 2
    # The format's rule for how much of a row stays in its leaf.
    most, least = len(page) - 35, (len(page) - 12) * 32 // 255 - 23
    in_page = size if size <= most else least + (size - least) % (len(page) - 4)
    end = payload + (in_page if in_page <= most else least)
    if start + blob_size != payload + size or end > len(page):
        raise ValueError("Its sizes do not agree.")
    return _Row(timestamp, row_id, topic_id, start, end, blob_size)


def _read_varints(page: bytes, offset: int, count: int) -> tuple[list[int], int]:
    """Read numbers of seven bits a byte, and return them with the offset after the last."""
    numbers = []
    for _ in range(count):
        number = 0
        for byte in page[offset : offset + 8]:
            number, offset = number << 7 | byte & 0x7F, offset + 1
            if byte < 0x80:
                break
        numbers.append(number)
    return numbers, offset
