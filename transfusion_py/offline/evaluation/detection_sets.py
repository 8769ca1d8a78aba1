"""Reads detections or ground truth, whatever form they have."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from transfusion_py.config import Config
from transfusion_py.errors import ConfigError, InputError, TransfusionError
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.geometry.frames import CloudFrames
from transfusion_py.geometry.transform_buffer import TransformBuffer
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.messages.decoding import LabelOf
from transfusion_py.messages.families import OBJECT_TYPES, decode_objects
from transfusion_py.offline.recordings import jsonl
from transfusion_py.offline.recordings.bags.reader import METADATA_FILE, Bag, is_bag
from transfusion_py.offline.recordings.bags.tf import find_tf_topics, read_poses
from transfusion_py.offline.recordings.inputs import open_data_set, open_source
from transfusion_py.offline.recordings.run_record import RunRecord, read_record, recorded_input
from transfusion_py.offline.recordings.source import DataSet

log = logging.getLogger(__name__)


@dataclass(eq=False)
class DetectionSet:
    """Frames of boxes in the order of their stamps, and what else is known of them."""

    name: str
    frames: list[BoxesAtStamp]
    record: RunRecord = field(default_factory=RunRecord)
    bag_topic: tuple[Path, str] | None = None
    data_set: DataSet | None = None

    @property
    def span(self) -> str:
        """The first and the last stamp, in words."""
        if not self.frames:
            return f"{self.name} has no frames"
        first, last = (self.frames[i].stamp_ns / NS_PER_S for i in (0, -1))
        return f"{self.name} spans {first:.3f} to {last:.3f} s"

    @property
    def is_in_cloud_frame(self) -> bool:
        """Whether the boxes name no frame, but are known to be in that of their clouds."""
        return self.data_set is not None and self.data_set.is_labelled_in_cloud_frame

    @cached_property
    def config(self) -> Config | None:
        """The parameters of the run, if its record has them."""
        stored = self.record.get("parameters", {})
        with suppress(ConfigError):
            known = {name: stored[name] for name in Config.names() if name in stored}
            return Config(**known) if known else None
        return None

    @cached_property
    def detector_frames(self) -> CloudFrames:
        """The frames in which the run detected and published."""
        return CloudFrames.from_config(self.config or Config())

    @cached_property
    def tf(self) -> list[TransformBuffer]:
        """The poses in this set's bag or data set, and in the input that it was made from."""
        histories = [self.data_set.poses] if self.data_set else []
        if self.bag_topic:
            path, topic = self.bag_topic
            with Bag(path) as bag:
                histories.append(read_poses(bag, find_tf_topics(bag, topic)))
        paths, reading = recorded_input(self.record)
        if paths:
            with suppress(TransfusionError), open_source(paths, reading) as source:
                source.adapt_to(self.config or Config())  # which names the frames of cloud files
                histories.append(source.poses)
        return histories


def split_topic(text: str) -> tuple[Path, str | None]:
    """`BAG:/topic` as a path and a topic. A path that exists may hold a colon."""
    path, colon, topic = text.rpartition(":")
    return (Path(path), topic) if colon and not os.path.exists(text) else (Path(text), None)


def read_detection_set(text: str, label_of: LabelOf) -> DetectionSet:
    """JSON Lines, `BAG`, `BAG:/topic` or a data set's root."""
    path, topic = split_topic(text)
    if not path.exists():
        raise InputError(f"There is nothing at {path}. Check the path.")
    if path.name == METADATA_FILE:
        path = path.parent
    if is_bag(path):
        topic, frames = _bag_frames(path, topic, label_of)
        found = DetectionSet(text, frames, read_record(path, topic), (path, topic))
        skipped = found.record.get("skipped_frames", [])
        found.frames += [
            BoxesAtStamp(stamp, "", Boxes.empty(), reason) for stamp, reason in skipped
        ]
    elif topic:
        raise InputError(f"{path} is no bag, so it has no topic {topic}. Name the path alone.")
    elif data_set := open_data_set(path):
        found = DetectionSet(text, list(data_set.truth(label_of)), data_set=data_set)
    elif path.is_dir():
        raise InputError(
            f"{path} is no bag or data set. A folder of results needs a folder opposite."
        )
    else:
        found = DetectionSet(text, list(jsonl.read_frames(path, label_of)), read_record(path))
    found.frames.sort(key=lambda frame: frame.stamp_ns)
    return found


def _bag_frames(path: Path, topic: str | None, label_of: LabelOf) -> tuple[str, list[BoxesAtStamp]]:
    frames, damaged = [], 0
    with Bag(path) as bag:
        kinds = "DetectedObjects, TrackedObjects or Detection3DArray"
        topic = bag.pick(OBJECT_TYPES, topic, kinds, "BAG:/topic")
        for record in bag.read([topic]):
            try:
                frames.append(decode_objects(record.data, bag.topics[topic].type, label_of))
            except InputError:
                damaged += 1
    if damaged:
        log.warning("%d messages of %s in %s are damaged and left out.", damaged, topic, path)
    return topic, frames
