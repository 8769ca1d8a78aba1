"""What the three storage formats have in common."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from transfusion_py.errors import InputError

log = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 512 * 1024 * 1024  # of one message or chunk


class Topic(NamedTuple):
    """A topic's type, and its number of messages if that is known without reading them."""

    type: str
    messages: int | None


class Record(NamedTuple):
    """One message as CDR, and when it was recorded, which is later than its stamp."""

    topic: str
    recorded_ns: int
    data: bytes | memoryview


class Storage(ABC):
    """One file of a bag. `name` is what the user calls it; `path` may be an unpacked copy."""

    def __init__(self, path: Path, name: Path) -> None:
        self.path, self.name = path, name
        self.topics: dict[str, Topic] = {}
        self._damage_reported = False

    @abstractmethod
    def read(self, topics: Collection[str]) -> Iterator[Record]:
        """The messages of these topics, in the order of recording."""

    def report_damage(self) -> None:
        """Say once that part of the file is lost."""
        if not self._damage_reported:
            self._damage_reported = True
            log.warning("%s is cut off or damaged. Only its intact messages are read.", self.name)


def too_large(name: Path) -> InputError:
    """The error for a message or chunk that would not fit in memory."""
    return InputError(
        f"{name} holds a message or chunk that unpacks to more than {MAX_UNPACKED_BYTES >> 20} MB. "
        "It is damaged, or no recording of clouds."
    )
