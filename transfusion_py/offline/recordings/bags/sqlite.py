"""Reads the sqlite3 files of a bag, even if they are cut off."""

import os
import shutil
import sqlite3
import struct
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

from transfusion_py.errors import InputError
from transfusion_py.offline.recordings.bags.storage import (
    MAX_UNPACKED_BYTES,
    BagMessage,
    Storage,
    Topic,
    build_size_error,
)
from transfusion_py.offline.recordings.files import raise_if_system_error

_GIVE_UP_AFTER = 5000  # reading stops after this many consecutive unreadable rows


class SqliteStorage(Storage):
    """A `.db3` file. It is opened as immutable, so that sqlite writes nothing beside it."""

    def __init__(self, path: Path, name: Path, scratch: Callable[[], Path]) -> None:
        super().__init__(path, name)
        self._is_cut_off = False
        try:
            self._repair_copy(scratch)
            with closing(self._connect()) as db:
                rows = db.execute("SELECT id, name, type FROM topics").fetchall()
                counts = None
                with suppress(sqlite3.DatabaseError):
                    query = "SELECT topic_id, count(*) FROM messages GROUP BY topic_id"
                    counts = None if self._is_cut_off else dict(db.execute(query))
        except (sqlite3.Error, struct.error, UnicodeError) as error:
            raise_if_system_error(error, name)
            raise InputError(
                f"{name} is not a readable rosbag2 database ({error}). Copy it again."
            ) from error
        self._names = {number: str(topic) for number, topic, _ in rows}
        for number, topic, kind in rows:
            self.topics[str(topic)] = Topic(
                str(kind), None if counts is None else counts.get(number, 0)
            )

    def _repair_copy(self, scratch: Callable[[], Path]) -> None:
        """Switch to a repaired copy if messages lie in a write-ahead log, or the last page is cut."""
        write_ahead_log = Path(f"{self.path}-wal")
        if write_ahead_log.is_file() and write_ahead_log.stat().st_size:
            self.path = shutil.copyfile(self.path, scratch())
            shutil.copyfile(write_ahead_log, f"{self.path}-wal")
            with closing(sqlite3.connect(self.path)) as db:
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        with self.path.open("rb") as file:
            page_size, pages = struct.unpack(">16xH10xI", file.read(32))
        page_size, size = 65536 if page_size <= 1 else page_size, self.path.stat().st_size
        self._is_cut_off = size < pages * page_size or size % page_size > 0
        if size % page_size:  # sqlite would fill the page up with zeros, and say nothing
            self.path = shutil.copyfile(self.path, scratch())
            os.truncate(self.path, size - size % page_size)

    def _connect(self) -> sqlite3.Connection:
        uri = f"{self.path.absolute().as_uri()}?immutable=1"
        db = sqlite3.connect(uri, uri=True, check_same_thread=False)
        db.execute("PRAGMA writable_schema=ON")  # tolerates missing pages
        return db

    def read(self, topics: Collection[str]) -> Iterator[BagMessage]:
        numbers = [number for number, name in self._names.items() if name in topics]
        query = (
            f"SELECT id, topic_id, timestamp, iif(length(data) > {MAX_UNPACKED_BYTES}, NULL, data) "
            "FROM messages WHERE typeof(data) = 'blob' AND typeof(timestamp) = 'integer' "
            f"AND topic_id IN ({','.join('?' * len(numbers))})"
        )
        last = 0
        with closing(self._connect()) as db:
            if not self._is_cut_off:
                with self.stop_at_damage():
                    for row, *message in db.execute(f"{query} ORDER BY timestamp", numbers):
                        last = max(last, row)
                        yield self._build_message(*message)
                    return
            self.report_damage()
            for row in count(last + 1):
                found = []
                with self.stop_at_damage():
                    found = db.execute(f"{query} AND id = ?", [*numbers, row]).fetchall()
                    if found or db.execute("SELECT 1 FROM messages WHERE id = ?", [row]).fetchall():
                        last = row
                yield from (self._build_message(*message) for _, *message in found)
                if row - last > _GIVE_UP_AFTER:
                    return

    def _build_message(self, topic_id: int, recorded_ns: int, data: bytes | None) -> BagMessage:
        if data is None:
            raise build_size_error(self.name)
        return BagMessage(self._names[topic_id], recorded_ns, data)
