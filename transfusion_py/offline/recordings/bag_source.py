"""A bag as a source of clouds: finds its lidar's topic, its tf and its topic of poses."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import FrameError, InputError, join_some
from transfusion_py.geometry.ground import has_optical_axes
from transfusion_py.geometry.transforms import NS_PER_S, StampedTransform, stamp_ns, strip_slash
from transfusion_py.messages import cdr
from transfusion_py.offline.recordings.bags.reader import Bag
from transfusion_py.offline.recordings.bags.storage import (
    LIVOX_TYPES,
    BagMessage,
    convert_livox_message,
)
from transfusion_py.offline.recordings.source import CloudSource, ReadOptions, RecordedCloud
from transfusion_py.sensor.merging import CLOUDS_TO_LEARN, MergedFrame, Merger
from transfusion_py.sensor.monitor import sample_cloud
from transfusion_py.sensor.tf import TransformBuffer, read_transform_message

log = logging.getLogger(__name__)

CLOUD_TYPES = (cdr.CLOUD_TYPE, *LIVOX_TYPES)
POSE_TYPES = ("nav_msgs/msg/Odometry", "geometry_msgs/msg/PoseStamped")
WORLD_FRAMES = ("map", "odom", "world", "camera_init")

_MIN_LIDAR_POINTS = 1000  # most radars give some hundreds, and so does a planar scanner
_MESSAGES_TO_SAMPLE = 3  # a driver's first cloud may be empty, or part of a turn
_RADAR = re.compile(r"radar|\brcs\b", re.IGNORECASE)


class BagSource(CloudSource):
    """The clouds of a bag's lidar topics, with the bag's tf and its topic of poses."""

    topic: str
    splits_and_joins = True  # several lidars on one topic, and parts of a turn, are merged

    def __init__(self, bag: Bag, reading: ReadOptions) -> None:
        self.bag, self._tf_topics = bag, reading.tf_topics
        pick = partial(bag.pick, CLOUD_TYPES, what="PointCloud2", how="--topic")
        try:
            self.topic = pick(reading.topic or self._find_lidar_topic())
            self.topics = tuple(dict.fromkeys([self.topic, *map(pick, reading.extra_topics)]))
            self.tf_groups = find_tf_topics(bag, self.topic, reading.tf_topics)
            self.pose_topic = _find_pose_topic(bag, reading.poses)
        except InputError:
            bag.__exit__()
            raise
        self.is_pose_topic_given = bool(reading.poses)
        self.count = bag.topics[self.topic].messages

    def __exit__(self, *_: object) -> None:
        self.bag.__exit__()

    def adapt_to(self, config: Config) -> None:
        super().adapt_to(config)
        self.splits_and_joins = config.sets_itself_up
        pick = partial(self.bag.pick, CLOUD_TYPES, what="PointCloud2", how="extra_input_topics")
        self.topics = tuple(dict.fromkeys([*self.topics, *map(pick, config.extra_input_topics)]))

    def clouds(self) -> Iterator[RecordedCloud]:
        """Yield the cloud that gives each frame its stamp, with the frame's others as `merged`."""
        merger = Merger[RecordedCloud](self.topics, splits_and_joins=self.splits_and_joins)
        messages = self._read_messages()
        first = list(islice(messages, CLOUDS_TO_LEARN if self.splits_and_joins else 0))
        for cloud in first:  # unlike the node, a replay can know its lidars from the start
            merger.add(cloud.topic or "", cloud, cloud.load, cloud.recorded_ns)
        merger.restart()
        if merger.merges and len(self.topics) == 1:
            self.count = None

        def list_frames() -> Iterator[MergedFrame]:
            for cloud in chain(first, messages):
                yield from merger.add(cloud.topic or "", cloud, cloud.load, cloud.recorded_ns)
            yield from merger.finish()

        for frame in list_frames():
            yield replace(frame.clouds[0], merged=frame) if merger.merges else frame.clouds[0]

    def _read_messages(self) -> Iterator[RecordedCloud]:
        earlier = dict.fromkeys(self.topics, (0, ""))  # each topic's delay and frame id
        for record in self._read_clouds(self.topics):
            # If a message has no readable header, assume the previous message's.
            delay, frame_id = earlier[record.topic]
            stamp, frame_id = cdr.read_header(record.data) or (record.recorded_ns - delay, frame_id)
            earlier[record.topic] = record.recorded_ns - stamp, frame_id
            yield RecordedCloud(
                stamp, frame_id, partial(cdr.read_cloud, record.data), self.topic, record=record
            )

    @cached_property
    def poses(self) -> TransformBuffer:
        return read_poses(self.bag, self.tf_groups)

    @cached_property
    def topic_poses(self) -> TransformBuffer | None:
        """The poses of `pose_topic`. Their child frame is "" if they name none."""
        if self.pose_topic is None:
            return None
        buffer, kind = TransformBuffer(), self.bag.topics[self.pose_topic].type
        for record in self.bag.read([self.pose_topic]):
            with suppress(InputError):
                message = cdr.deserialize(record.data, kind)
                header, child = message.header, getattr(message, "child_frame_id", "")
                placed = getattr(message.pose, "pose", message.pose)
                p, q = placed.position, placed.orientation
                pose = p.x, p.y, p.z, q.x, q.y, q.z, q.w
                sample = StampedTransform(
                    header.frame_id or "odom", child, stamp_ns(header.stamp), pose
                )
                buffer.add(sample, record.recorded_ns)
        return buffer

    def _read_clouds(self, topics: Sequence[str]) -> Iterator[BagMessage]:
        for record in self.bag.read(topics):
            is_livox = self.bag.topics[record.topic].type in LIVOX_TYPES
            yield record._replace(data=convert_livox_message(record.data)) if is_livox else record

    def _find_lidar_topic(self) -> str | None:
        """Return the one lidar among several topics of clouds. None leaves the choice to the user."""
        topics = self.bag.list_topics(CLOUD_TYPES)
        if len(topics) < 2:
            return None
        samples = {topic: self._sample_topic(topic) for topic in topics}
        worlds = self._find_world_frames(samples)
        lidars = [
            topic
            for topic, sample in samples.items()
            if not (sample.is_radar or sample.is_ours or _is_world_frame(sample.frame_id, worlds))
        ]
        for is_better in (
            lambda topic: samples[topic].points >= _MIN_LIDAR_POINTS,
            lambda topic: not samples[topic].is_camera,
            lambda topic: "concatenated" in topic,  # Autoware's name for all lidars together
        ):
            lidars = list(filter(is_better, lidars)) or lidars
        if len(lidars) != 1:
            return None
        log.info("Of %d topics of clouds, %s is the lidar's.", len(topics), lidars[0])
        return lidars[0]

    def _sample_topic(self, topic: str) -> "_TopicSample":
        samples = [_TopicSample()]
        for record in islice(self._read_clouds([topic]), _MESSAGES_TO_SAMPLE):
            with suppress(FrameError):
                message = cdr.read_cloud(record.data)
                sample, frame_id = sample_cloud(message), strip_slash(message.header.frame_id)
                names = " ".join([topic, frame_id, *(field.name for field in message.fields)])
                is_radar, is_camera = bool(_RADAR.search(names)), has_optical_axes(sample.points)
                is_ours = names.endswith("label id vx vy")
                stamp = stamp_ns(message.header.stamp)
                samples.append(
                    _TopicSample(sample.total, frame_id, stamp, is_radar, is_camera, is_ours)
                )
        return max(samples)

    def _find_world_frames(self, samples: dict[str, "_TopicSample"]) -> set[str]:
        """Return the frames in which odometry is given, or in which another cloud's frame moves."""
        worlds = set()
        for topic in self.bag.list_topics(POSE_TYPES[:1]):
            headers = (cdr.read_header(record.data) for record in islice(self.bag.read([topic]), 1))
            worlds |= {strip_slash(frame_id) for _, frame_id in filter(None, headers)}
        tf = read_poses(self.bag, find_tf_topics(self.bag, next(iter(samples)), self._tf_topics))
        for sample in samples.values():
            if links := tf.as_of().list_ancestors(sample.frame_id, sample.stamp_ns):
                # Some robots repeat a fixed mount on /tf, so only a pose that changes counts.
                look_up = partial(tf.lookup, links[-1].frame, sample.frame_id, clamp=True)
                before, after = (look_up(sample.stamp_ns + ns) for ns in (-NS_PER_S, NS_PER_S))
                if not np.allclose(before, after):
                    worlds.add(links[-1].frame)
        return worlds


class _TopicSample(NamedTuple):
    """What a topic's largest early cloud shows."""

    points: int = 0
    frame_id: str = ""
    stamp_ns: int = 0
    is_radar: bool = False
    is_camera: bool = False
    is_ours: bool = False  # it holds this package's obstacles


def _is_world_frame(frame_id: str, worlds: set[str]) -> bool:
    return frame_id in worlds or frame_id.rpartition("/")[2] in WORLD_FRAMES


def _find_pose_topic(bag: Bag, named: str) -> str | None:
    """Return the topic that `--poses` names, or else the bag's only one, if there is such a one."""
    if named:
        return bag.pick(POSE_TYPES, named, "Odometry or PoseStamped", "--poses")
    topics = [topic for topic in bag.list_topics(POSE_TYPES) if "goal" not in topic]
    return topics[0] if len(topics) == 1 else None


def find_tf_topics(bag: Bag, beside: str, named: Sequence[str] = ()) -> list[list[str]]:
    """Find the tf topics for the cloud topic `beside`. If the user has `named` some, return those.

    The result has one list for each namespace, the most trusted first. Robots in one bag often use
    the same frame names. So the topic's own namespace comes first, and another namespace is used
    only if it is the only other one.
    """
    if named:
        return [[bag.pick([cdr.TF_TYPE], name, "transforms", "--tf-topic") for name in named]]
    groups: dict[str, list[str]] = {}
    for name, topic in bag.topics.items():
        namespace, _, last = f"/{name.lstrip('/')}".rpartition("/")
        if topic.type == cdr.TF_TYPE and last in ("tf", "tf_static"):
            groups.setdefault(namespace, []).append(name)
    own = [space for space in groups if f"/{beside.lstrip('/')}".startswith(f"{space}/")]
    foreign = [space for space in groups if space not in own]
    chosen = sorted(own, key=len, reverse=True)
    if len(foreign) == 1 and not any(own):
        chosen += foreign
    elif foreign and not own:
        topics = join_some(name for names in groups.values() for name in names)
        log.warning(
            "%s has the tf of several robots. Name yours with --tf-topic: %s.", bag.path, topics
        )
    return [groups[space] for space in chosen]


def read_poses(bag: Bag, groups: Sequence[Sequence[str]]) -> TransformBuffer:
    """Read these groups of tf topics. Each child frame comes from the first group that has it."""
    buffer, damaged = TransformBuffer(), 0
    owners: dict[str, int] = {}
    for number, topics in enumerate(groups):
        for record in bag.read(topics):
            try:
                message = cdr.deserialize(record.data, cdr.TF_TYPE)
            except InputError:
                damaged += 1
                continue
            for transform in message.transforms:
                sample = read_transform_message(transform, cdr.is_static_tf(record.topic))
                if owners.setdefault(strip_slash(sample.child), number) == number:
                    buffer.add(sample, record.recorded_ns)
    if damaged:
        log.warning("%d tf messages of %s are damaged and left out.", damaged, bag.path)
    return buffer
