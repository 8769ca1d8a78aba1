"""Publishes the node's results: objects, tracks, obstacles and the debug topics."""

import logging
import time
from importlib import import_module
from typing import Any

import numpy as np
from rclpy.node import Node
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import PointCloud2

from transfusion_py.config import Config
from transfusion_py.errors import SetupError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes, TrackedBoxes
from transfusion_py.messages import cdr
from transfusion_py.messages.definitions import DEBUG_PACKAGES
from transfusion_py.messages.families import find_family
from transfusion_py.messages.markers import encode_markers
from transfusion_py.pipeline import PipelineResult
from transfusion_py.ros import installed

log = logging.getLogger(__name__)

DEBUG_TIMES = (
    "cyclic_time_ms",
    "pipeline_latency_ms",
    "processing_time/total_ms",
    "processing_time/preprocess_ms",
    "processing_time/inference_ms",
    "processing_time/postprocess_ms",
)
_DEPTH = 1  # reliable and volatile, as in the C++ node
_PROBES = Boxes.from_arrays(
    [[1, 2, 3, 4, 5, 6, 0]] * 2, [1, 7], 0.25, ids=[1, 2], velocities=np.ones((2, 3))
)


def _check_type(kind: Any, data: bytes) -> None:
    """Read `_PROBES` back through the installed type, since boxes are written at fixed offsets.

    That also builds the encoder, so that no frame waits for it.
    """
    try:
        message = deserialize_message(data, kind)
        if hasattr(message, "detections"):
            last = message.detections[1]
            score, pose, size = last.results[0].hypothesis.score, last.bbox.center, last.bbox.size
        else:
            last = message.objects[1]
            score, size = last.existence_probability, last.shape.dimensions
            pose = last.kinematics.pose_with_covariance.pose
        values = score, pose.position.x, pose.position.z, pose.orientation.w, size.x, size.z
        is_same = (
            values == (0.25, 1, 3, 1, 4, 6) and abs(len(serialize_message(message)) - len(data)) < 4
        )
    except Exception:  # what a wrong type raises depends on the middleware
        is_same = False
    if not is_same:
        raise SetupError(
            f"The installed {kind.__module__.partition('.')[0]}/{kind.__name__} differs from the "
            "definition that this node writes. Install that package's current release, or choose "
            "another message_package."
        )


def _has_subscriber(publisher: Any) -> bool:
    return publisher is not None and publisher.get_subscription_count() > 0


class Publishers:
    """The node's output topics. Obstacles and debug messages are built only for a subscriber."""

    def __init__(self, node: Node, config: Config) -> None:
        self._node = node
        self._family = find_family(config.message_package, installed.has_family)
        self.objects_type = self._family.type
        kind = installed.require_message_class(self._family.package, self._family.objects_message)
        _check_type(kind, self._family.encode(0, "probe", _PROBES))
        self._objects = node.create_publisher(kind, "~/output/objects", _DEPTH)
        self.objects_topic: str = self._objects.topic_name
        self.output_types = {self.objects_topic: self.objects_type}  # by topic
        self._tracks = self._create_tracks_publisher() if config.tracking else None
        # Imported now, so that no frame waits for its kernels.
        import_module("transfusion_py.postprocess.obstacles")
        self._obstacles = node.create_publisher(PointCloud2, "~/output/obstacles", _DEPTH)
        self._densified = node.create_publisher(PointCloud2, "~/debug/densified", _DEPTH)
        (self._markers,) = self._create_if_installed(
            ["visualization_msgs"], "MarkerArray", ["~/debug/markers"]
        )
        (self._published_time,) = self._create_if_installed(
            ["autoware_internal_msgs"],
            "PublishedTime",
            [f"{self.objects_topic}/debug/published_time"],
        )
        topics = [f"~/debug/{name}" for name in DEBUG_TIMES]
        self._times = self._create_if_installed(list(DEBUG_PACKAGES), "Float64Stamped", topics)
        self._last_published_s = time.monotonic()

    def _create_tracks_publisher(self) -> Any:
        kind = installed.require_message_class(self._family.package, self._family.tracks_message)
        spreads, zeros = np.zeros((2, 2, 2)), np.zeros(2)
        tracks = TrackedBoxes("probe", _PROBES, spreads, spreads, zeros, zeros, zeros > 0)
        _check_type(kind, self._family.encode_tracks(0, tracks))
        publisher = self._node.create_publisher(kind, "~/output/tracks", _DEPTH)
        self.output_types[publisher.topic_name] = self._family.tracks_type
        log.info("Tracks go to %s (%s).", publisher.topic_name, self._family.tracks_type)
        return publisher

    def _create_if_installed(self, packages: list[str], name: str, topics: list[str]) -> list[Any]:
        if (kind := installed.find_message_class(packages, name)) is None:
            what = topics[0] if len(topics) == 1 else "the debug times"
            log.info("Without %s, there is no topic for %s.", " or ".join(packages), what)
            return [None] * len(topics)
        return [self._node.create_publisher(kind, topic, _DEPTH) for topic in topics]

    @property
    def anyone_listens(self) -> bool:
        """Whether a result would reach anybody."""
        outputs = self._objects, self._tracks, self._obstacles, self._markers, self._densified
        return any(map(_has_subscriber, outputs))

    def publish(self, result: PipelineResult, started_s: float, waited_ms: float) -> float:
        """Publish a frame's objects, tracks and obstacles, then its debug messages. Return its time in ms.

        As in the C++ node, this time includes the wait for the pose, but not the time in the queue.
        """
        stamp_ns = result.stamp_ns
        self._objects.publish(self._family.encode(stamp_ns, result.frame_id, result.boxes))
        if self._tracks and result.published_tracks is not None:
            self._tracks.publish(self._family.encode_tracks(stamp_ns, result.published_tracks))
        if _has_subscriber(self._obstacles):
            cloud = cdr.build_cloud_message(stamp_ns, result.frame_id, result.obstacles)
            self._obstacles.publish(cdr.serialize(cloud))
        now_s, now = time.monotonic(), self._node.get_clock().now()
        if _has_subscriber(self._published_time):
            message = self._published_time.msg_type()
            _set_stamp(message.header.stamp, stamp_ns)
            # As in Autoware, this is the system's clock even in simulation.
            _set_stamp(message.published_stamp, time.time_ns())
            self._published_time.publish(message)
        total_ms = waited_ms + 1e3 * (now_s - started_s)
        times = (
            1e3 * (now_s - self._last_published_s),
            (now.nanoseconds - stamp_ns) / 1e6,
            total_ms,
            waited_ms + result.timings["preprocess_ms"],
            result.timings["inference_ms"],
            result.timings["postprocess_ms"],
        )
        self._last_published_s = now_s
        for publisher, value in zip(self._times, times, strict=True):
            if _has_subscriber(publisher):
                publisher.publish(publisher.msg_type(stamp=now.to_msg(), data=value))
        self._publish_debug_views(result)
        return total_ms

    def _publish_debug_views(self, result: PipelineResult) -> None:
        """Publish markers and points in the boxes' frame. The network's may be unknown to tf."""
        stamp_ns, frame_id = result.stamp_ns, result.frame_id
        if _has_subscriber(self._markers):
            shown = result.boxes if result.tracks is None else result.tracks
            self._markers.publish(
                encode_markers(stamp_ns, frame_id, shown, result.velocity_relative_to)
            )
        if _has_subscriber(self._densified):
            points = result.frames.move_points_to_output_frame(result.prepared.points)
            self._densified.publish(
                cdr.serialize(cdr.build_cloud_message(stamp_ns, frame_id, points))
            )


def _set_stamp(stamp: Any, nanoseconds: int) -> None:
    stamp.sec, stamp.nanosec = divmod(nanoseconds, transforms.NS_PER_S)
