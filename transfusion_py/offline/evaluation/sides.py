"""Reads one side of an evaluation or a comparison, whatever form it has."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from transfusion_py.config import Config
from transfusion_py.errors import ConfigError, InputError, PoseError, TransfusionError
from transfusion_py.geometry.boxes import Boxes, Frame
from transfusion_py.geometry.pose_history import PoseHistory
from transfusion_py.geometry.transforms import BASE_FRAME, NS_PER_S, Transform
from transfusion_py.messages.objects import OBJECT_TYPES, LabelOf, decode_objects
from transfusion_py.offline.recordings import jsonl
from transfusion_py.offline.recordings.bags.reader import Bag, bag_name, is_bag
from transfusion_py.offline.recordings.folders import entries_in
from transfusion_py.offline.recordings.inputs import open_data_set, open_source
from transfusion_py.offline.recordings.run_record import RunRecord, read_record
from transfusion_py.offline.recordings.source import DataSet

log = logging.getLogger(__name__)

WORLD_FRAMES = ("map", "odom", "world")


@dataclass
class Side:
    """Frames in the order of their stamps, and what else is known of them."""

    name: str
    frames: list[Frame]
    record: RunRecord = field(default_factory=dict)
    bag: Path | None = None
    data_set: DataSet | None = None

    @property
    def span(self) -> str:
        """The first and the last stamp, in words."""
        if not self.frames:
            return f"{self.name} has no frames"
        first, last = (self.frames[i].stamp_ns / NS_PER_S for i in (0, -1))
        return f"{self.name} spans {first:.3f} to {last:.3f} s"

    @property
    def inputs(self) -> list[Path]:
        """Where the run record says that the clouds are."""
        paths = self.record.get("input", {}).get("paths")
        return [Path(str(path)) for path in paths] if isinstance(paths, list) else []

    @cached_property
    def config(self) -> Config | None:
        """The parameters of the run, if its record has them."""
        stored = self.record.get("parameters", {})
        with suppress(ConfigError):
            known = {name: stored[name] for name in Config.names() if name in stored}
            return Config(**known) if known else None
        return None

    @cached_property
    def tf(self) -> list[PoseHistory]:
        """The poses in this side's bag, and in the input that it was made from."""
        buffers = []
        if self.bag:
            with Bag(self.bag) as bag:
                buffers.append(bag.poses)
        if self.inputs:
            with (
                suppress(TransfusionError),
                open_source(self.inputs, self.record["input"].get("topic")) as source,
            ):
                buffers.append(source.poses)
        return buffers


def split_topic(text: str) -> tuple[Path, str | None]:
    """`BAG:/topic` as a path and a topic. A path that exists may hold a colon."""
    path, colon, topic = text.rpartition(":")
    return (Path(path), topic) if colon and not os.path.exists(text) else (Path(text), None)


def read_side(text: str, label_of: LabelOf) -> Side:
    """JSON Lines, `BAG`, `BAG:/topic` or a data set's root."""
    path, topic = split_topic(text)
    if not path.exists():
        raise InputError(f"There is nothing at {path}. Check the path.")
    if is_bag(path):
        topic, frames = _bag_frames(path, topic, label_of)
        side = Side(text, frames, read_record(path, topic), bag=path)
        skipped = side.record.get("skipped_frames", [])
        side.frames += [Frame(stamp, "", Boxes.of(), reason) for stamp, reason in skipped]
    elif topic:
        raise InputError(f"{path} is no bag, so it has no topic {topic}. Name the path alone.")
    elif data_set := open_data_set(path):
        side = Side(text, list(data_set.truth(label_of)), data_set=data_set)
    elif path.is_dir():
        raise InputError(
            f"{path} is no bag or data set. A folder of results needs a folder opposite."
        )
    else:
        side = Side(text, list(jsonl.read_frames(path, label_of)), read_record(path))
    side.frames.sort(key=lambda frame: frame.stamp_ns)
    return side


def _bag_frames(path: Path, topic: str | None, label_of: LabelOf) -> tuple[str, list[Frame]]:
    frames, damaged = [], 0
    with Bag(path) as bag:
        topic = bag.pick(OBJECT_TYPES, topic, "DetectedObjects or TrackedObjects", "BAG:/topic")
        for record in bag.read([topic]):
            try:
                frames.append(decode_objects(record.data, bag.topics[topic].type, label_of))
            except InputError:
                damaged += 1
    if damaged:
        log.warning("%d messages of %s in %s are damaged and left out.", damaged, topic, path)
    return topic, frames


def paired_names(first: str, second: str) -> list[tuple[str, str]]:
    """The two sides themselves; or, of two folders, the entries that share a name."""
    ours, theirs = _entries(first, prefer_truth=False), _entries(second, prefer_truth=True)
    if not (ours and theirs):
        return [(first, second)]
    if not ours.keys() & theirs.keys():
        raise InputError(
            f"No name is in both {first} ({', '.join(ours):.200}) and {second} "
            f"({', '.join(theirs):.200}). Name the truth of X.jsonl X.jsonl or X.truth.jsonl."
        )
    if alone := sorted(ours.keys() ^ theirs.keys()):
        log.warning("Only one of the folders has %s, which is left out.", ", ".join(alone))
    return [(ours[name], theirs[name]) for name in ours if name in theirs]


def _entries(text: str, prefer_truth: bool) -> dict[str, str]:
    folder, topic = split_topic(text)
    if not folder.is_dir() or is_bag(folder) or open_data_set(folder):
        return {}
    ranked = []  # of several entries with one name, the last counts
    for path in entries_in(folder):
        if path.suffix.lower() == ".jsonl" and not topic:
            rank = 1 + (path.stem.endswith(".truth") == prefer_truth)
            ranked.append((rank, path.stem.removesuffix(".truth"), str(path)))
        elif is_bag(path) or open_data_set(path):
            ranked.append((0, bag_name(path), f"{path}:{topic}" if topic else str(path)))
    return {name: entry for _, name, entry in sorted(ranked, key=lambda item: item[0])}


def in_one_frame(first: Frame, second: Frame, sides: tuple[Side, Side]) -> tuple[Frame, Frame]:
    """Two frames with their boxes in one frame that moves with the vehicle, through the sides' tf.

    Raises PoseError if their frames differ and no tf links them.
    """
    ids = [frame.frame_id.lstrip("/") for frame in (first, second)]
    ids = [ids[0] or ids[1], ids[1] or ids[0]]
    target = next((name for name in ids if name not in WORLD_FRAMES), BASE_FRAME)
    if ids[0] != ids[1]:
        first, second = (
            frame
            if name == target
            else _moved(frame, target, _look_up(sides, target, name, frame.stamp_ns))
            for frame, name in zip((first, second), ids, strict=True)
        )
    elif ids[0] != target:
        with suppress(PoseError):  # only their ranges depend on it
            move = _look_up(sides, target, ids[0], second.stamp_ns, clamp=True)
            first, second = _moved(first, target, move), _moved(second, target, move)
    return first, second


def _moved(frame: Frame, frame_id: str, transform: Transform) -> Frame:
    return replace(frame, frame_id=frame_id, boxes=frame.boxes.moved(transform))


def _look_up(
    sides: tuple[Side, Side], target: str, source: str, stamp: int, clamp: bool = False
) -> Transform:
    failure = PoseError(f"Neither side has tf to bring '{source}' into '{target}'.")
    for buffer in sides[1].tf + sides[0].tf:
        try:
            return buffer.lookup(target, source, stamp, clamp=clamp)
        except PoseError as error:
            failure = error
    raise failure
