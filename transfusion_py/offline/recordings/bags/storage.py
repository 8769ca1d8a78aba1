"""What the three storage formats have in common."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from transfusion_py.errors import InputError, TransfusionError
from transfusion_py.messages import cdr
from transfusion_py.offline.recordings.faults import raise_if_system_error

log = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 512 * 1024 * 1024  # of one message or chunk


class Topic(NamedTuple):
    """A topic's type, and its number of messages if that is known without reading them."""

    type: str
    messages: int | None


class BagMessage(NamedTuple):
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
    def read(self, topics: Collection[str]) -> Iterator[BagMessage]:
        """The messages of these topics, in the order of recording."""

    @contextmanager
    def salvaging(self, *, quietly: bool = False) -> Iterator[None]:
        """End the block at damage. On wrong bytes, parsers and decompressors raise anything."""
        try:
            yield
        except TransfusionError:
            raise
        except Exception as error:
            raise_if_system_error(error, self.name)
            if not quietly:
                self.report_damage()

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


def ros2_type(ros1_type: str) -> str:
    """The ROS 2 name of a ROS 1 type."""
    name = ros1_type if "/msg/" in ros1_type else ros1_type.replace("/", "/msg/")
    return cdr.TF_TYPE if name == "tf/msg/tfMessage" else name


def from_ros1(data: bytes, message_type: str) -> cdr.Bytes:
    """A ROS 1 message as CDR. Of a broken one nothing is left, which its reader reports."""
    try:
        return cdr.store_for(message_type).ros1_to_cdr(data, message_type)
    except MemoryError:
        raise
    except Exception:
        return b""
