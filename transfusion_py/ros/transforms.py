"""Listens to tf: through tf2_ros where it is installed, else into the replay's own pose buffer."""

import logging
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.time import Time

from transfusion_py.errors import PoseError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.pose_history import PoseHistory, clock_hint
from transfusion_py.geometry.transforms import NS_PER_S, Transform
from transfusion_py.messages.cdr import TF_STATIC_TOPIC, TF_TOPIC
from transfusion_py.ros import installed

log = logging.getLogger(__name__)

TF_QOS = QoSProfile(depth=100)
TF_STATIC_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)

_KEEP_S = 10.0  # tf2's default
_JUMP_NS = 300_000_000  # a frame's stamps going back by more than this mean that time restarted


class _Tf2Buffer:
    """tf2_ros' buffer, with the two methods of PoseHistory that are used here."""

    def __init__(self, tf2_ros: Any) -> None:
        self._buffer, self._failure = tf2_ros.Buffer(), tf2_ros.TransformException
        self._latest_ns: int | None = None

    def add_message(self, transform: Any, *, static: bool) -> None:
        if static:
            self._buffer.set_transform_static(transform, "tf_static")
        else:
            self._buffer.set_transform(transform, "tf")
            self._latest_ns = transforms.stamp_ns(transform.header.stamp)

    def lookup(self, target: str, source: str, stamp: int) -> Transform:
        try:
            # To tf2 the time 0 means "the latest", which is never the right pose.
            time = Time(nanoseconds=max(stamp, 1))
            found = self._buffer.lookup_transform_core(target.lstrip("/"), source.lstrip("/"), time)
        except self._failure as error:
            gap_s = abs(stamp - (self._latest_ns or stamp)) / NS_PER_S
            hint = clock_hint(gap_s)
            gap = f" The cloud's stamp is {gap_s:.0f} s from tf's." if hint else ""
            raise PoseError(f"{str(error).strip(' .')}.{gap}{hint}") from None
        return transforms.from_quaternion(transforms.pose_of(found.transform))


class Transforms:
    """The poses heard so far. It lives on the executor's thread, and never waits."""

    def __init__(self, node: Node, on_news: Callable[[], None]) -> None:
        self._on_news = on_news
        self._tf2_ros = installed.optional("tf2_ros")
        self._static: dict[str, Any] = {}
        self._latest_ns: dict[str, int] = {}
        self._buffer = self._new_buffer()
        if self._tf2_ros:
            self._listener = self._tf2_ros.TransformListener(self, node)
            return
        log.info("tf2_ros is not installed, so the node keeps the poses of /tf itself.")
        kind = installed.required_class("tf2_msgs", "TFMessage")
        node.create_subscription(kind, TF_TOPIC, self._each(self.set_transform), TF_QOS)
        node.create_subscription(
            kind, TF_STATIC_TOPIC, self._each(self.set_transform_static), TF_STATIC_QOS
        )

    def lookup(self, target: str, source: str, stamp_ns: int) -> Transform:
        """target_from_source at that time, or PoseError."""
        return self._buffer.lookup(target, source, stamp_ns)

    def set_transform(self, transform: Any, authority: str = "") -> None:
        """Take a moving frame's pose. tf2_ros' listener calls this."""
        child, stamp = transform.child_frame_id, transforms.stamp_ns(transform.header.stamp)
        if stamp < self._latest_ns.get(child, stamp) - _JUMP_NS:
            log.info("The stamps of tf went back, as in a looping bag. Older poses are forgotten.")
            self._buffer = self._new_buffer()
            self._latest_ns.clear()
        self._latest_ns[child] = max(stamp, self._latest_ns.get(child, stamp))
        self._buffer.add_message(transform, static=False)
        self._on_news()

    def set_transform_static(self, transform: Any, authority: str = "") -> None:
        """Take a fixed frame's pose, which outlasts a jump in time."""
        self._static[transform.child_frame_id] = transform
        self._buffer.add_message(transform, static=True)
        self._on_news()

    def _new_buffer(self) -> _Tf2Buffer | PoseHistory:
        buffer = _Tf2Buffer(self._tf2_ros) if self._tf2_ros else PoseHistory(_KEEP_S)
        for transform in self._static.values():
            buffer.add_message(transform, static=True)
        return buffer

    @staticmethod
    def _each(take: Callable[[Any], None]) -> Callable[[Any], None]:
        def on_message(message: Any) -> None:
            for transform in message.transforms:
                take(transform)

        return on_message
