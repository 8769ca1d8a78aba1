"""Writes the frames of a run as JSON Lines, or as a bag of object messages."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from transfusion_py.errors import CloudError
from transfusion_py.geometry.boxes import BoxesAtStamp
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.messages import cdr
from transfusion_py.messages.families import MessageFamily, find_family
from transfusion_py.messages.markers import MARKERS_TYPE, encode_markers
from transfusion_py.network.files import replacing
from transfusion_py.offline.recordings.bag_source import BagSource
from transfusion_py.offline.recordings.bags.storage import BagMessage
from transfusion_py.offline.recordings.jsonl import format_frame, is_jsonl
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud

if TYPE_CHECKING:
    from transfusion_py.offline.recordings.bags.writer import BagWriter

# The launch files' defaults.
CLOUD_TOPIC, OBJECTS_TOPIC = "/sensing/lidar/pointcloud", "/objects"
TRACKS_TOPIC, OBSTACLES_TOPIC = "/tracks", "/obstacles"
MARKERS_TOPIC = "/lidar_transfusion/debug/markers"

# Poses are copied from this long before the first cloud until this long after the last.
_POSE_MARGIN_NS = 2 * NS_PER_S

Sink = Callable[[BoxesAtStamp, RecordedCloud], None]


@dataclass(frozen=True)
class Output:
    """The path of an output. `storage` and `with_input` apply only if it is a bag."""

    path: Path
    storage: str = "mcap"
    with_input: bool = False

    @property
    def is_jsonl(self) -> bool:
        """Whether this is JSON Lines; anything else is a bag."""
        return is_jsonl(self.path)


@contextmanager
def open_output(
    output: Output, source: CloudSource, message_package: str = "auto"
) -> Iterator[Sink]:
    """Yield a function that writes one frame. The output appears when the block succeeds."""
    if output.is_jsonl:
        with replacing(output.path) as partial, partial.open("w", newline="\n") as file:

            def write_line(frame: BoxesAtStamp, _: RecordedCloud) -> None:
                file.write(format_frame(frame))

            yield write_line
    else:
        from transfusion_py.offline.recordings.bags.writer import writing_bag  # slow to import

        with writing_bag(output.path, output.storage) as writer:
            sink = _BagSink(
                writer, find_family(message_package), source if output.with_input else None
            )
            yield sink
            sink.finish()


class _BagSink:
    """Writes frames to a bag. Objects get their cloud's recording time, so the two play together."""

    def __init__(
        self, writer: "BagWriter", family: MessageFamily, source: CloudSource | None
    ) -> None:
        self._writer, self._source = writer, source
        self._family = family
        self._poses: Iterator[BagMessage] = iter(())
        self._pose_types: dict[str, str] = {}  # by topic
        if isinstance(source, BagSource):
            topics = [name for group in source.tf_groups for name in group]
            topics += [source.pose_topic] if source.pose_topic else []
            self._pose_types = {name: source.bag.topics[name].type for name in topics}
            self._poses = source.bag.read(topics)
        self._next_pose = next(self._poses, None)
        self._last_clouds: list[RecordedCloud] = []
        self._first_ns: int | None = None
        self._last_ns = 0
        writer.declare(OBJECTS_TOPIC, self._family.type)

    def __call__(self, frame: BoxesAtStamp, cloud: RecordedCloud) -> None:
        self._last_ns = now = cloud.recorded_ns
        header, family = (frame.stamp_ns, frame.frame_id), self._family
        if self._source:
            self._write_input(self._source, cloud, now)
            shown = frame.boxes if frame.tracks is None else frame.tracks
            markers = encode_markers(*header, shown, frame.velocity_relative_to)
            self._writer.write(MARKERS_TOPIC, MARKERS_TYPE, now, markers)
        if frame.status == "ok":
            self._writer.write(OBJECTS_TOPIC, family.type, now, family.encode(*header, frame.boxes))
        if frame.status == "ok" and frame.obstacles is not None:
            obstacles = cdr.serialize(cdr.build_cloud_message(*header, frame.obstacles))
            self._writer.write(OBSTACLES_TOPIC, cdr.CLOUD_TYPE, now, obstacles)
        if frame.published_tracks:
            tracks = family.encode_tracks(frame.stamp_ns, frame.published_tracks)
            self._writer.write(TRACKS_TOPIC, family.tracks_type, now, tracks)

    def finish(self) -> None:
        """Copy the last poses: the last cloud's pose may have been recorded after it."""
        self._copy_poses(self._last_ns + _POSE_MARGIN_NS)

    def _write_input(self, source: CloudSource, cloud: RecordedCloud, now: int) -> None:
        self._first_ns = now if self._first_ns is None else self._first_ns
        if cloud.record:
            self._copy_clouds(cloud.merged.clouds if cloud.merged else [cloud])
            return
        if samples := source.poses.list_poses_around(cloud.stamp_ns):
            stamped = [
                sample._replace(stamp_ns=now) if sample.static else sample for sample in samples
            ]
            self._writer.write(cdr.TF_TOPIC, cdr.TF_TYPE, now, cdr.encode_transforms(stamped))
        with suppress(CloudError):  # the frame's status already reports this error
            self._writer.write(CLOUD_TOPIC, cdr.CLOUD_TYPE, now, cloud.as_cdr())

    def _copy_clouds(self, clouds: list[RecordedCloud]) -> None:
        """Copy a frame's clouds as they were recorded. A slow lidar's sweep serves several frames."""
        for cloud in sorted(clouds, key=attrgetter("recorded_ns", "stamp_ns")):
            if (record := cloud.record) and not any(cloud is old for old in self._last_clouds):
                self._copy_poses(record.recorded_ns)
                self._writer.write(record.topic, cdr.CLOUD_TYPE, record.recorded_ns, record.data)
        self._last_clouds = clouds

    def _copy_poses(self, until_ns: int) -> None:
        start = (self._first_ns or 0) - _POSE_MARGIN_NS
        while (record := self._next_pose) and record.recorded_ns <= until_ns:
            if record.recorded_ns >= start or cdr.is_static_tf(record.topic):
                kind = self._pose_types[record.topic]
                self._writer.write(record.topic, kind, max(record.recorded_ns, start), record.data)
            self._next_pose = next(self._poses, None)
