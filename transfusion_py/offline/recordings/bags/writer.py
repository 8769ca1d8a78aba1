"""Writes a rosbag2 that Humble and later can play."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import apsw
from rosbags import interfaces as qos
from rosbags.rosbag2 import StoragePlugin, Writer

from transfusion_py.messages import cdr
from transfusion_py.network.files import replacing

STORAGES = {"mcap": StoragePlugin.MCAP, "sqlite3": StoragePlugin.SQLITE3}

_UNLIMITED = qos.QosTime(0, 0)
_LATCHED = qos.Qos(
    history=qos.QosHistory.KEEP_LAST,
    depth=100,
    reliability=qos.QosReliability.RELIABLE,
    durability=qos.QosDurability.TRANSIENT_LOCAL,
    deadline=_UNLIMITED,
    lifespan=_UNLIMITED,
    liveliness=qos.QosLiveliness.AUTOMATIC,
    liveliness_lease_duration=_UNLIMITED,
    avoid_ros_namespace_conventions=False,
)


class BagWriter:
    """Writes serialized messages, and declares each topic at its first use."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._connections: dict[str, Any] = {}

    def declare(self, topic: str, message_type: str) -> Any:
        """List a topic in the bag, even if it stays empty."""
        if topic not in self._connections:
            is_static = message_type == cdr.TF_TYPE and cdr.is_static_tf(topic)
            self._connections[topic] = self._writer.add_connection(
                topic,
                message_type,
                typestore=cdr.find_typestore(message_type),
                offered_qos_profiles=[_LATCHED] if is_static else [],
            )
        return self._connections[topic]

    def write(self, topic: str, message_type: str, recorded_ns: int, data: cdr.Bytes) -> None:
        """Add one message."""
        self._writer.write(self.declare(topic, message_type), max(recorded_ns, 0), data)


@contextmanager
def writing_bag(path: Path, storage: str = "mcap") -> Iterator[BagWriter]:
    """Write a bag, which appears at `path` if the block raises no error.

    Its metadata has version 8, the highest that Humble reads.
    """
    with replacing(path) as partial:
        try:
            with Writer(partial, version=8, storage_plugin=STORAGES[storage]) as writer:
                yield BagWriter(writer)
        except apsw.Error as error:
            raise OSError(str(error)) from error
