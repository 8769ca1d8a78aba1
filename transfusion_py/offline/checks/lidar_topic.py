"""Picks the lidar among a bag's PointCloud2 topics, which radars, cameras and maps use too."""

from contextlib import suppress
from itertools import islice

from transfusion_py.errors import FrameError
from transfusion_py.geometry.ground import has_optical_axes
from transfusion_py.messages import cdr
from transfusion_py.offline.recordings.bag_source import WORLD_FRAMES
from transfusion_py.offline.recordings.bags.reader import Bag
from transfusion_py.sensor.monitor import sample_cloud

MIN_LIDAR_POINTS = 1000  # a radar gives some hundreds at most

_MESSAGES_TO_READ = 3  # a driver's first cloud may be empty, or part of a turn


def pick_lidar_topic(bag: Bag) -> str | None:
    """Return the topic that is best to detect in, or None if the bag offers no choice."""
    topics = [name for name, topic in bag.topics.items() if topic.type == cdr.CLOUD_TYPE]
    return max(topics, key=lambda name: _rank_topic(bag, name)) if len(topics) > 1 else None


def _rank_topic(bag: Bag, topic: str) -> tuple[int, ...]:
    """Return a sort key. From low to high: radar, map, depth camera, lidar, concatenated lidars."""
    ranks: list[tuple[int, ...]] = [()]
    for record in islice(bag.read([topic]), _MESSAGES_TO_READ):
        with suppress(FrameError):
            message = cdr.read_cloud(record.data)
            sample = sample_cloud(message)
            ranks.append(
                (
                    sample.total >= MIN_LIDAR_POINTS,
                    message.header.frame_id.lstrip("/") not in WORLD_FRAMES,
                    not has_optical_axes(sample.points),
                    "concatenated" in topic,
                    sample.total,
                )
            )
    return max(ranks)
