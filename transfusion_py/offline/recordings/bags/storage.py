"""The interface that the readers of MCAP, sqlite3 and ROS 1 files share."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from transfusion_py.errors import InputError, TransfusionError
from transfusion_py.messages import cdr
from transfusion_py.offline.recordings.files import raise_if_system_error

log = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 512 * 1024 * 1024  # the size limit for one message or chunk


class Topic(NamedTuple):
    """A topic's type, and its number of messages if that is known without reading them."""

    type: str
    messages: int | None


class BagMessage(NamedTuple):
    """One serialized message, and the time at which it was recorded. Its header's stamp is earlier."""

    topic: str
    recorded_ns: int
    data: bytes | memoryview


class Storage(ABC):
    """One file of a bag. `name` is the user's path, for messages. `path` may be an unpacked copy."""

    def __init__(self, path: Path, name: Path) -> None:
        self.path, self.name = path, name
        self.topics: dict[str, Topic] = {}
        self._damage_reported = False

    @abstractmethod
    def read(self, topics: Collection[str]) -> Iterator[BagMessage]:
        """Yield the messages of these topics, in the order of recording."""

    @contextmanager
    def stop_at_damage(self, *, quietly: bool = False) -> Iterator[None]:
        """Leave the `with` block when it meets damaged data, and warn of that unless `quietly`.

        It catches every exception, because parsers and decompressors raise all kinds on wrong bytes.
        """
        try:
            yield
        except TransfusionError:
            raise
        except Exception as error:
            raise_if_system_error(error, self.name)
            if not quietly:
                self.report_damage()

    def report_damage(self) -> None:
        """Warn, once for each file, that a part of it is lost."""
        if not self._damage_reported:
            self._damage_reported = True
            log.warning("%s is cut off or damaged. Only its intact messages are read.", self.name)


def build_size_error(name: Path) -> InputError:
    """Build the error for a message or chunk that would not fit in memory."""
    return InputError(
        f"{name} holds a message or chunk that unpacks to more than {MAX_UNPACKED_BYTES >> 20} MB. "
        "No cloud is so large, so the file is probably damaged. Copy it again."
    )


def convert_ros1_type(ros1_type: str) -> str:
    """Return the ROS 2 name of a ROS 1 message type."""
    name = ros1_type if "/msg/" in ros1_type else ros1_type.replace("/", "/msg/")
    return cdr.TF_TYPE if name == "tf/msg/tfMessage" else name


def convert_ros1_message(data: bytes, message_type: str) -> cdr.Bytes:
    """Convert a ROS 1 message to CDR. A damaged one gives no bytes, which its decoder then reports."""
    try:
        return cdr.find_typestore(message_type).ros1_to_cdr(data, message_type)
    except MemoryError:
        raise
    except Exception:
        return b""
