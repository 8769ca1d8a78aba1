"""Reads a bag as one sequence of messages, even if it is split, compressed or damaged."""

import logging
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import yaml
import zstandard

from transfusion_py.config.files import open_text
from transfusion_py.errors import InputError, join_some
from transfusion_py.messages import cdr
from transfusion_py.offline.recordings.bags import ros1
from transfusion_py.offline.recordings.bags.mcap import McapStorage
from transfusion_py.offline.recordings.bags.sqlite import SqliteStorage
from transfusion_py.offline.recordings.bags.storage import (
    BLOCK_BYTES,
    MAX_UNPACKED_BYTES,
    BagMessage,
    Storage,
    Topic,
    build_size_error,
    warn_of_wrong_checksum,
)
from transfusion_py.offline.recordings.files import list_files, raise_if_system_error

log = logging.getLogger(__name__)

METADATA_FILE = "metadata.yaml"
# A compressed file may unpack to MAX_UNPACKED_BYTES plus this many times its own size.
MAX_PACKING_RATIO = 200

_BAG_SUFFIX = re.compile(r"\.((db3|mcap)(\.zstd?)?|bag(\.active)?)$", re.IGNORECASE)
_ZSTD = b"\x28\xb5\x2f\xfd"


def is_bag(path: Path) -> bool:
    """Tell whether a path is a bag's folder or one of its files."""
    if path.is_dir():
        return (path / METADATA_FILE).is_file() or any(map(is_bag, list_files(path)))
    return bool(_BAG_SUFFIX.search(path.name))


def get_bag_name(path: Path) -> str:
    """Return the name of a bag's folder or file, without suffixes such as `.mcap`."""
    return _BAG_SUFFIX.sub("", path.resolve().name)


class Bag:
    """A ROS 1 or ROS 2 bag, opened for reading. The paths are its folder, or its files in order.

    Use it in a `with` block, because compressed files are unpacked into a temporary folder.
    Raises InputError if none of its files can be read.
    """

    def __init__(self, *paths: Path) -> None:
        self.path = paths[0]
        self._temporary: tempfile.TemporaryDirectory[str] | None = None
        try:
            self._files = self._open_all([file for path in paths for file in _list_bag_files(path)])
        except BaseException:
            self.__exit__()
            raise
        if len(self._files) == 1 and self._files[0].is_damaged:
            self._files[0].listed_counts = _read_metadata(self.path)[1]
        self.topics: dict[str, Topic] = {}
        for file in self._files:
            for name, topic in file.topics.items():
                so_far = self.topics.get(name, Topic("", 0)).messages
                total = (
                    None if so_far is None or topic.messages is None else so_far + topic.messages
                )
                self.topics[name] = Topic(topic.type, total)

    def __enter__(self) -> "Bag":
        return self

    def __exit__(self, *_: object) -> None:
        if self._temporary:
            self._temporary.cleanup()

    def read(self, topics: Collection[str]) -> Iterator[BagMessage]:
        """Yield the messages of these topics, in the order of recording."""
        for file in self._files:
            if not file.topics.keys() & set(topics):
                continue
            try:
                for record in file.read(topics):
                    if record.data[:4] == _ZSTD:  # no CDR message starts with these bytes
                        record = record._replace(data=_decompress_message(record.data, file.name))
                    yield record
            except OSError as error:
                raise_if_system_error(error, file.name)
                raise InputError(
                    f"Cannot read {file.name}: {error.strerror}. Copy it again."
                ) from error

    def list_topics(self, types: Collection[str]) -> list[str]:
        """List the topics of these message types, without those that are known to be empty."""
        return [
            n for n, topic in self.topics.items() if topic.type in types and topic.messages != 0
        ]

    def pick(self, types: Collection[str], wanted: str | None, what: str, how: str) -> str:
        """Return the `wanted` topic, or else the only topic that has one of these message types.

        Raises InputError if there is none, or several. In that message, `what` names the types, and
        `how` is the option that chooses a topic.
        """
        candidates = [name for name, topic in self.topics.items() if topic.type in types]
        if wanted:
            chosen = [name for name in candidates if name.strip("/") == wanted.strip("/")][:1]
        else:
            chosen = self.list_topics(types) or candidates
        if len(chosen) == 1:
            return chosen[0]
        if candidates:
            problem = (
                f"has no topic {wanted} of {what}" if wanted else f"has several topics of {what}"
            )
            raise InputError(
                f"{self.path} {problem}. Name one with {how}: {join_some(candidates, 20)}."
            )
        listing = [f"{name} ({topic.type})" for name, topic in self.topics.items()]
        raw = re.search("Scan|Packet|foxglove", "".join(listing)) and cdr.CLOUD_TYPE in types
        advice = (
            "Play it through the lidar's driver and record PointCloud2" if raw else "Record one"
        )
        raise InputError(
            f"{self.path} has no topic of {what}. It has {join_some(listing) or 'none'}. {advice}."
        )

    def _open_all(self, files: Sequence[Path]) -> list[Storage]:
        opened, errors = [], []
        for file in files:
            try:
                opened.append(self._open(file, file))
            except OSError as error:
                raise_if_system_error(error, file)
                errors.append(InputError(f"Cannot read {file}: {error.strerror}."))
            except InputError as error:
                errors.append(error)
        if not opened:
            raise errors[0]
        for failure in errors:
            log.warning("%s That part of the bag is left out.", failure)
        return opened

    def _open(self, path: Path, name: Path) -> Storage:
        with path.open("rb") as file:
            start = file.read(16)
        if start.startswith(_ZSTD) and path == name:
            return self._open(self._unpack_file(path), name)
        if start.startswith(b"SQLite format 3"):
            return SqliteStorage(path, name, self._make_scratch_path)
        if start.startswith(b"\x89MCAP"):
            return McapStorage(path, name)
        if start.startswith(ros1.MAGIC):
            return ros1.Ros1Storage(path, name)
        what = "is a Git LFS pointer" if start.startswith(b"version https") else "is not a bag file"
        raise InputError(f"{name} {what if start else 'is empty'}. Copy or download it again.")

    def _make_scratch_path(self) -> Path:
        self._temporary = self._temporary or tempfile.TemporaryDirectory(prefix="transfusion-")
        return Path(tempfile.mkdtemp(dir=self._temporary.name)) / "bag"

    def _unpack_file(self, path: Path) -> Path:
        """Unpack a zstd file as far as it is intact. If its end is lost, the storage reports that."""
        target = self._make_scratch_path()
        limit = MAX_UNPACKED_BYTES + MAX_PACKING_RATIO * path.stat().st_size
        with path.open("rb") as packed, target.open("wb") as plain:
            stream = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
            try:
                while block := stream.read1(BLOCK_BYTES):
                    plain.write(block)
                    if plain.tell() > limit:
                        raise InputError(
                            f"{path} unpacks to more than {MAX_PACKING_RATIO} times its size. "
                            "If it is a real recording, unpack it with `zstd -d`."
                        )
            except zstandard.ZstdError as error:
                if "checksum" in str(error):
                    warn_of_wrong_checksum(path)
        return target


def _decompress_message(data: cdr.Bytes, name: Path) -> bytes:
    """Decompress one message. A damaged one gives no bytes, which its decoder then reports."""
    with suppress(zstandard.ZstdError):
        if zstandard.frame_content_size(data) > MAX_UNPACKED_BYTES:
            raise build_size_error(name)
        return zstandard.decompress(data, MAX_UNPACKED_BYTES)
    return b""


def _read_metadata(folder: Path) -> tuple[set[str], dict[str, int]]:
    """Return the names of a bag's files and its topics' counts, as far as its metadata gives them."""
    names, counts = set(), {}
    with suppress(Exception), open_text(folder / METADATA_FILE) as file:
        metadata = yaml.safe_load(file)["rosbag2_bagfile_information"]
        names = {get_bag_name(Path(name)) for name in metadata["relative_file_paths"]}
        for topic in metadata["topics_with_message_count"]:
            counts[topic["topic_metadata"]["name"]] = int(topic["message_count"])
    return names, counts


def _list_bag_files(path: Path) -> list[Path]:
    """List a bag's files in numeric order. Its metadata may be wrong, so it is only checked."""
    if not path.is_dir():
        return [path]
    files = {file.name: file for file in list_files(path) if is_bag(file)}
    listed, _ = _read_metadata(path)
    if missing := sorted(listed - {get_bag_name(Path(name)) for name in files}):
        log.warning("%s lacks %s, which its %s lists.", path, join_some(missing), METADATA_FILE)
    if not files:
        raise InputError(f"{path} holds no .db3, .mcap or .bag file. Copy the whole bag.")
    # `ros2 bag play` leaves an unpacked copy beside a packed file, whole or not.
    return [file for name, file in files.items() if f"{name}.zstd" not in files]
