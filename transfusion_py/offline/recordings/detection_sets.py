"""Reads a recording's detections or ground truth from any format, and pairs folders of them."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import ConfigError, InputError, TransfusionError
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp, Labeller
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.messages.decoding import LabelParser
from transfusion_py.messages.families import OBJECT_TYPES, decode_objects
from transfusion_py.offline.recordings import jsonl
from transfusion_py.offline.recordings.bag_source import find_tf_topics, read_poses
from transfusion_py.offline.recordings.bags.reader import METADATA_FILE, Bag, get_bag_name, is_bag
from transfusion_py.offline.recordings.files import list_entries
from transfusion_py.offline.recordings.inputs import is_data_set, open_data_set, open_source
from transfusion_py.offline.recordings.jsonl import is_jsonl
from transfusion_py.offline.recordings.run_record import (
    RunRecord,
    get_record_path,
    get_recorded_input,
    read_record,
)
from transfusion_py.offline.recordings.source import CloudSource, DataSet
from transfusion_py.sensor.frames import CloudFrames
from transfusion_py.sensor.tf import TransformBuffer

log = logging.getLogger(__name__)

_TRUTH_SUFFIX = ".truth.jsonl"


@dataclass(eq=False)
class DetectionSet:
    """The frames of boxes in one file, bag or data set, in the order of their stamps.

    Attributes:
        name: The path as the user gave it.
        record: The run record that `detect` stored with its output. It is empty if there is none.
        bag_topic: The bag and the topic, if the boxes were read from a bag.
        data_set: The data set, if the boxes were read from one.
    """

    name: str
    frames: list[BoxesAtStamp]
    record: RunRecord = field(default_factory=RunRecord)
    bag_topic: tuple[Path, str] | None = None
    data_set: DataSet | None = None

    @property
    def span(self) -> str:
        """The first and the last stamp in words, for an error message."""
        if not self.frames:
            return f"{self.name} has no frames"
        first, last = (self.frames[i].stamp_ns / NS_PER_S for i in (0, -1))
        return f"{self.name} spans {first:.3f} to {last:.3f} s"

    def find_labellers(self) -> list[Labeller]:
        """Return who made the boxes of each frame: a person or a model.

        A frame's `labelled_by` decides. Frames without it count as a model's if their scores vary,
        since ground truth has either no scores or one constant score.
        """
        scores = [frame.boxes.scores for frame in self.frames if frame.labelled_by is None]
        values = np.unique(np.concatenate([np.zeros(0), *scores]))
        # A constant score is a placeholder, unless a run record shows that a model gave it.
        has_scores = len(values) > 1 or (bool(self.record.get("model")) and (values != 1).any())
        return [frame.labelled_by or ("model" if has_scores else "person") for frame in self.frames]

    @property
    def is_model_labelled(self) -> bool:
        """Whether a model made the boxes of any frame, and no person has checked them."""
        labellers = zip(self.find_labellers(), self.frames, strict=True)
        return any(who == "model" and frame.status == "ok" for who, frame in labellers)

    @property
    def is_in_cloud_frame(self) -> bool:
        """Whether the boxes have no frame id, but are known to be in their clouds' tf frame."""
        return self.data_set is not None and self.data_set.is_labelled_in_cloud_frame

    @cached_property
    def config(self) -> Config | None:
        """The parameters of the run, if its record has them. Those of 0.1 lack `auto_setup`."""
        stored = self.record.get("parameters", {})
        known = {name: stored[name] for name in Config.names() if name in stored}
        try:
            return Config(**{"auto_setup": False, **known}) if known else None
        except ConfigError as error:
            log.warning(
                "The grid and the mount of %s are unknown, as its run record is wrong: %s",
                self.name,
                error,
            )
            return None

    @cached_property
    def detector_frames(self) -> CloudFrames:
        """The tf frames in which the run detected and published, and its mount."""
        config = self.config or Config()
        if found := self.record.get("setup", {}).get("mount"):  # the parameters may lack it
            with suppress(ConfigError):
                config = config.replace(mount=found)
        return CloudFrames.from_config(config)

    def name_frames(self, source: CloudSource) -> None:
        """Give cloud files the frame id that they had in the run, whose mount may have been found."""
        source.given_frame_id = str(self.record.get("input", {}).get("frame_id", ""))

    @cached_property
    def tf(self) -> list[TransformBuffer]:
        """The tf buffers of this set's bag or data set, and of the detector's input."""
        buffers = [self.data_set.poses] if self.data_set else []
        if self.bag_topic:
            path, topic = self.bag_topic
            with Bag(path) as bag:
                buffers.append(read_poses(bag, find_tf_topics(bag, topic)))
        paths, reading = get_recorded_input(self.record)
        if paths:
            with suppress(TransfusionError), open_source(paths, reading) as source:
                self.name_frames(source)
                source.adapt_to(self.config or Config())
                buffers.append(source.poses)
        return buffers


def split_topic(text: str) -> tuple[Path, str | None]:
    """Split `BAG:/topic` into a path and a topic. A path that exists is never split."""
    path, colon, topic = text.rpartition(":")
    return (Path(path), topic) if colon and not os.path.exists(text) else (Path(text), None)


def read_detection_set(
    text: str, label_parser: LabelParser, *, needs_scores: bool = False
) -> DetectionSet:
    """Read JSON Lines, `BAG`, `BAG:/topic`, a data set or a folder of labels.

    `label_parser` gives each class name its class, or None to leave the box out. Raises InputError.
    """
    path, topic = split_topic(text)
    if not path.exists():
        raise InputError(f"There is nothing at {path}. Check the path.")
    if path.name == METADATA_FILE:
        path = path.parent
    if is_bag(path):
        topic, frames = _read_bag_frames(path, topic, label_parser)
        found = DetectionSet(text, frames, read_record(path, topic), (path, topic))
        _mark_relative_velocities(found)
        skipped = found.record.get("skipped_frames", [])
        found.frames += [
            BoxesAtStamp(stamp, "", Boxes.empty(), reason) for stamp, reason in skipped
        ]
    elif topic:
        raise InputError(f"{path} is not a bag, so it has no topic {topic}. Name the path alone.")
    elif data_set := open_data_set(path):
        found = DetectionSet(text, list(data_set.truth(label_parser)), data_set=data_set)
    elif path.is_dir():
        raise InputError(
            f"{path} is a folder, but no bag, data set or folder of labels. Name one file in it."
        )
    else:
        frames = jsonl.read_frames(path, label_parser, needs_scores=needs_scores)
        found = DetectionSet(text, frames, read_record(path))
    found.frames.sort(key=lambda frame: frame.stamp_ns)
    return found


def _mark_relative_velocities(found: DetectionSet) -> None:
    """Mark the velocities as relative to the sensor where the tracker had no ego poses.

    Such tracks are recognised by their frame id: with poses, tracks are written in the world frame.
    """
    if (config := found.config) and config.tracking:
        found.frames = [
            replace(frame, velocity_relative_to="sensor")
            if frame.boxes.has_ids and frame.frame_id != config.densification_world_frame_id
            else frame
            for frame in found.frames
        ]


def _read_bag_frames(
    path: Path, topic: str | None, label_parser: LabelParser
) -> tuple[str, list[BoxesAtStamp]]:
    frames, damaged = [], 0
    with Bag(path) as bag:
        kinds = "DetectedObjects, TrackedObjects or Detection3DArray"
        topic = bag.pick(OBJECT_TYPES, topic, kinds, "BAG:/topic")
        for record in bag.read([topic]):
            try:
                frames.append(decode_objects(record.data, bag.topics[topic].type, label_parser))
            except InputError:
                damaged += 1
    if damaged:
        log.warning("%d messages of %s in %s are damaged and left out.", damaged, topic, path)
    return topic, frames


class PairedRecordings(NamedTuple):
    """The recordings of two inputs, paired by name.

    Attributes:
        pairs: The two paths of each recording that both inputs have.
        alone: The path of each recording that only one folder has, keyed by its name.
    """

    pairs: list[tuple[str, str]]
    alone: dict[str, str]


def pair_recordings(first: str, second: str, *, second_is_truth: bool) -> PairedRecordings:
    """Pair the entries of two folders by name. Two single recordings are one pair.

    Raises InputError if the folders share no name, or if a file would be its own ground truth.
    """
    if is_folder_of_results(first) != is_folder_of_results(second):
        folder = first if is_folder_of_results(first) else second
        raise InputError(
            f"{folder} is a folder, but no bag, data set or folder of labels. Name one file in it. To "
            "score several recordings at once, both sides must be folders of X.jsonl files or bags."
        )
    if not is_folder_of_results(first):
        return PairedRecordings([(first, second)], {})
    ours, theirs = (
        _index_entries(first, as_truth=False),
        _index_entries(second, as_truth=second_is_truth),
    )
    if not ours.keys() & theirs.keys():
        raise InputError(
            f"No name is in both {first} ({', '.join(ours) or 'no detections':.200}) and {second} "
            f"({', '.join(theirs) or 'nothing':.200}). Detections are X.jsonl or a bag X. "
            f"X{_TRUTH_SUFFIX} and data sets count only as ground truth."
        )
    pairs = [(ours[name], theirs[name]) for name in ours if name in theirs]
    for found, true in pairs if second_is_truth else ():
        if _resolve_name(found) == _resolve_name(true):
            raise InputError(
                f"{found} would be scored against itself. Put its ground truth beside it as "
                f"X{_TRUTH_SUFFIX}, or name another folder."
            )
    alone = {name: ours.get(name) or theirs[name] for name in sorted(ours.keys() ^ theirs.keys())}
    if alone:
        log.warning("Only one of the folders has %s, which is left out.", ", ".join(alone))
    return PairedRecordings(pairs, alone)


def list_results(text: str, usual_topic: str) -> dict[str, str]:
    """Return one result, or those of a folder, by name. Raises InputError if a folder has none.

    A bag is read at `usual_topic` if it has that, and `text` names no other.
    """
    path, topic = split_topic(text)
    single = {path.stem if is_jsonl(path) else get_bag_name(path): text}
    results = _index_entries(text, as_truth=False) if is_folder_of_results(text) else single
    for name, entry in list(results.items()):
        if not topic and is_bag(Path(entry)):
            with Bag(Path(entry)) as bag:
                if usual_topic in bag.topics:
                    results[name] = f"{entry}:{usual_topic}"
                elif results is not single and not bag.list_topics(OBJECT_TYPES):
                    del results[name]  # a recording that lies among its results
    if not results:
        raise InputError(f"{text} holds no results. They are files X.jsonl, or bags of objects.")
    return results


def find_truth(recording: Path, text: str) -> str:
    """Return the path of a recording's ground truth.

    That is `text`, or if `text` is a folder, its entry with the recording's name. Raises InputError
    if the folder has no such entry.
    """
    if not is_folder_of_results(text):
        return text
    entries, name = _index_entries(text, as_truth=True), get_bag_name(recording)
    if name not in entries or _resolve_name(entries[name]) == (recording.resolve(), None):
        raise InputError(f"{text} holds no ground truth for {name}. Add {name}{_TRUTH_SUFFIX}.")
    return entries[name]


def is_folder_of_results(text: str) -> bool:
    """Return whether this names a folder that holds the boxes of several recordings."""
    path, _ = split_topic(text)
    return path.is_dir() and not is_bag(path) and not is_data_set(path)


def _resolve_name(text: str) -> tuple[Path, str | None]:
    path, topic = split_topic(text)
    return path.resolve(), topic


def _index_entries(text: str, as_truth: bool) -> dict[str, str]:
    """Return a folder's entries by name. JSON Lines wins over a bag, and a truth file over both."""
    folder, topic = split_topic(text)
    bags, lines, truth = {}, {}, {}
    for path in list_entries(folder):
        if path.name.lower().endswith(_TRUTH_SUFFIX):
            truth[path.name[: -len(_TRUTH_SUFFIX)]] = str(path)
        elif is_jsonl(path):
            lines[path.stem] = str(path)
        elif is_bag(path) or (as_truth and is_data_set(path)):
            bags[get_bag_name(path)] = f"{path}:{topic}" if topic else str(path)
    if topic:
        return bags
    return {**bags, **lines, **(truth if as_truth else {})}


def list_set_files(names: Iterable[str | None]) -> list[Path]:
    """Return the files of these detections or ground truth, with their run records and inputs."""
    paths = []
    for name in filter(None, names):
        named, topic = split_topic(name)
        results = [named]
        if is_folder_of_results(name):
            results = [entry for entry in list_entries(named) if is_jsonl(entry) or is_bag(entry)]
        for path in results:
            paths += [path, get_record_path(path), *get_recorded_input(read_record(path, topic))[0]]
    return paths
