"""Writes the frames of a run as JSON Lines, or as a bag of object messages."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from transfusion_py.errors import CloudError
from transfusion_py.geometry.boxes import BoxesAtStamp
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.messages import cdr
from transfusion_py.messages.families import MessageFamily, find_family
from transfusion_py.messages.markers import MARKERS_TYPE, encode_markers
from transfusion_py.network.files import replacing
from transfusion_py.offline.recordings.bag_source import BagSource
from transfusion_py.offline.recordings.bags.storage import BagMessage
from transfusion_py.offline.recordings.bags.writer import (
    BagWriter,
    writing_bag,
)
from transfusion_py.offline.recordings.jsonl import format_frame
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud

# The launch files' defaults.
CLOUD_TOPIC, OBJECTS_TOPIC = "/sensing/lidar/pointcloud", "/objects"
TRACKS_TOPIC, OBSTACLES_TOPIC = "/tracks", "/obstacles"
MARKERS_TOPIC = "/lidar_transfusion/debug/markers"

# tf is copied from this long before the first cloud until this long after the last.
_TF_MARGIN_NS = 2 * NS_PER_S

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


def is_jsonl(path: Path) -> bool:
    """Return whether an output of this name is JSON Lines."""
    return path.suffix.lower() == ".jsonl"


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
        with writing_bag(output.path, output.storage) as writer:
            sink = _BagSink(
                writer, find_family(message_package), source if output.with_input else None
            )
            yield sink
            sink.finish()


class _BagSink:
    """Writes frames to a bag. Objects get their cloud's recording time, so the two play together."""

    def __init__(
        self, writer: BagWriter, family: MessageFamily, source: CloudSource | None
    ) -> None:
        self._writer, self._source = writer, source
        self._family = family
        self._tf: Iterator[BagMessage] = iter(())
        if isinstance(source, BagSource):
            self._tf = source.bag.read([name for group in source.tf_groups for name in group])
        self._next_tf = next(self._tf, None)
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
        """Copy the last tf messages: the last cloud's pose may have been recorded after it."""
        self._copy_tf(self._last_ns + _TF_MARGIN_NS)

    def _write_input(self, source: CloudSource, cloud: RecordedCloud, now: int) -> None:
        self._first_ns = now if self._first_ns is None else self._first_ns
        self._copy_tf(now)
        if cloud.record:
            self._writer.write(cloud.record.topic, cdr.CLOUD_TYPE, now, cloud.record.data)
            return
        if samples := source.poses.list_poses_around(cloud.stamp_ns):
            stamped = [
                sample._replace(stamp_ns=now) if sample.static else sample for sample in samples
            ]
            self._writer.write(cdr.TF_TOPIC, cdr.TF_TYPE, now, cdr.encode_transforms(stamped))
        with suppress(CloudError):  # the frame's status already reports this error
            self._writer.write(CLOUD_TOPIC, cdr.CLOUD_TYPE, now, cloud.as_cdr())

    def _copy_tf(self, until_ns: int) -> None:
        start = (self._first_ns or 0) - _TF_MARGIN_NS
        while (record := self._next_tf) and record.recorded_ns <= until_ns:
            if record.recorded_ns >= start or cdr.is_static_tf(record.topic):
                self._writer.write(
                    record.topic, cdr.TF_TYPE, max(record.recorded_ns, start), record.data
                )
            self._next_tf = next(self._tf, None)
