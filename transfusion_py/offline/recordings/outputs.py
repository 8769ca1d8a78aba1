"""Where a run's frames go: JSON Lines, or a bag of DetectedObjects."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from transfusion_py.errors import CloudError, OutputError
from transfusion_py.geometry.boxes import Frame
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.messages import cdr
from transfusion_py.messages.definitions import AUTOWARE
from transfusion_py.messages.markers import MARKERS_TYPE, encode_markers
from transfusion_py.messages.objects import detected_objects_type, encode_objects
from transfusion_py.offline.recordings.atomic import replacing
from transfusion_py.offline.recordings.bags.reader import METADATA_FILE, is_bag
from transfusion_py.offline.recordings.bags.storage import Record
from transfusion_py.offline.recordings.bags.writer import BagWriter, writing_bag
from transfusion_py.offline.recordings.inputs import BagSource
from transfusion_py.offline.recordings.jsonl import format_frame
from transfusion_py.offline.recordings.source import Cloud, Source

# The launch files' defaults.
CLOUD_TOPIC, OBJECTS_TOPIC = "/sensing/lidar/pointcloud", "/objects"
MARKERS_TOPIC = "/lidar_transfusion/debug/markers"

_TF_MARGIN_NS = 2 * NS_PER_S  # of tf copied from before the first cloud and after the last

Sink = Callable[[Frame, Cloud], None]


@dataclass(frozen=True)
class Output:
    """A path, and for a bag how to write it."""

    path: Path
    storage: str = "mcap"
    with_input: bool = False
    force: bool = False

    @property
    def is_jsonl(self) -> bool:
        """Whether this is JSON Lines; anything else is a bag."""
        return self.path.suffix.lower() == ".jsonl"

    def check(self, inputs: Sequence[Path]) -> None:
        """Refuse, before any work, to destroy what the user may still want."""
        path, resolved = self.path, self.path.resolve()
        if self.with_input and self.is_jsonl:
            raise OutputError(
                f"--with-input writes a bag, but {path} is JSON Lines. Name a folder."
            )
        for given in map(Path.resolve, inputs):
            if given.is_relative_to(resolved) or (resolved.is_relative_to(given) and is_bag(given)):
                raise OutputError(
                    f"Writing {path} would change the input {given}. Choose another place."
                )
        if not path.exists():
            return
        if not self.force:
            raise OutputError(f"{path} exists. Choose another name, or replace it with --force.")
        if path.is_dir() and (self.is_jsonl or not all(map(_belongs_to_bag, path.iterdir()))):
            raise OutputError(
                f"{path} is a folder with other things than a bag. Choose another name."
            )


def _belongs_to_bag(path: Path) -> bool:
    return path.is_file() and (path.name == METADATA_FILE or is_bag(path))


@contextmanager
def open_output(output: Output, source: Source, message_package: str = "auto") -> Iterator[Sink]:
    """A function that takes each frame. The output appears when the block ends well."""
    if output.is_jsonl:
        with replacing(output.path) as partial, partial.open("w", newline="\n") as file:

            def write_line(frame: Frame, _: Cloud) -> None:
                file.write(format_frame(frame))

            yield write_line
    else:
        with writing_bag(output.path, output.storage) as writer:
            package = AUTOWARE if message_package == "auto" else message_package
            sink = _BagSink(writer, package, source if output.with_input else None)
            yield sink
            sink.finish()


class _BagSink:
    """Each frame's objects are recorded at the time of its cloud, so that they play together."""

    def __init__(self, writer: BagWriter, package: str, source: Source | None) -> None:
        self._writer, self._source = writer, source
        self._type = detected_objects_type(package)
        self._tf: Iterator[Record] = iter(())
        if isinstance(source, BagSource):
            self._tf = source.bag.read(source.bag.tf_topics)
        self._next_tf = next(self._tf, None)
        self._first_ns: int | None = None
        self._last_ns = 0
        writer.declare(OBJECTS_TOPIC, self._type)

    def __call__(self, frame: Frame, cloud: Cloud) -> None:
        self._last_ns = now = cloud.record.recorded_ns if cloud.record else cloud.stamp_ns
        content = frame.stamp_ns, frame.frame_id, frame.boxes
        if self._source:
            self._write_input(self._source, cloud, now)
            self._writer.write(MARKERS_TOPIC, MARKERS_TYPE, now, encode_markers(*content))
        if frame.status == "ok":
            self._writer.write(OBJECTS_TOPIC, self._type, now, encode_objects(*content))

    def finish(self) -> None:
        """The last cloud's pose may have been recorded after it."""
        self._copy_tf(self._last_ns + _TF_MARGIN_NS)

    def _write_input(self, source: Source, cloud: Cloud, now: int) -> None:
        self._first_ns = now if self._first_ns is None else self._first_ns
        self._copy_tf(now)
        if cloud.record:
            self._writer.write(cloud.record.topic, cdr.CLOUD_TYPE, now, cloud.record.data)
            return
        if samples := source.poses.samples_around(cloud.stamp_ns):
            stamped = [
                sample._replace(stamp_ns=now) if sample.static else sample for sample in samples
            ]
            self._writer.write(cdr.TF_TOPIC, cdr.TF_TYPE, now, cdr.tf_bytes(stamped))
        with suppress(CloudError):  # the frame's status tells
            self._writer.write(CLOUD_TOPIC, cdr.CLOUD_TYPE, now, cloud.as_cdr())

    def _copy_tf(self, until_ns: int) -> None:
        start = (self._first_ns or 0) - _TF_MARGIN_NS
        while (record := self._next_tf) and record.recorded_ns <= until_ns:
            if record.recorded_ns >= start or record.topic == cdr.TF_STATIC_TOPIC:
                self._writer.write(
                    record.topic, cdr.TF_TYPE, max(record.recorded_ns, start), record.data
                )
            self._next_tf = next(self._tf, None)
