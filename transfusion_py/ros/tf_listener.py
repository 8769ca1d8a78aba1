"""Listens to tf, through tf2_ros where that is installed, and else with our own TransformBuffer."""

import logging
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.time import Time

from transfusion_py.errors import PoseError, UnlinkedError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.transforms import NS_PER_S, StampedTransform, Transform, strip_slash
from transfusion_py.messages.cdr import TF_STATIC_TOPIC, TF_TOPIC
from transfusion_py.ros import installed
from transfusion_py.sensor.pose_series import explain_clock_gap
from transfusion_py.sensor.tf import (
    RESTART_NS,
    Link,
    TransformBuffer,
    read_transform_message,
)

log = logging.getLogger(__name__)

_QUEUE_DEPTH, _TAKE_INTERVAL_S = 1000, 0.1
TF_QOS = QoSProfile(depth=_QUEUE_DEPTH)
TF_STATIC_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)

_KEEP_S = 10  # tf2's default
_MAX_MESSAGES = 10_000  # at most this many are kept per tf frame, whatever their stamps


class _ReceivedTransform(NamedTuple):
    stamp_ns: int
    transform: Any
    static: bool


class _Tf2Buffer:
    """tf2's Buffer, extended so that a single frame's time can start again, as in a looping bag.

    tf2 can only be cleared as a whole. So the recent messages are kept, and a new buffer is filled
    with them when a lookup runs through a frame whose stamps have gone back.
    """

    def __init__(self, tf2_ros: Any) -> None:
        self._tf2_ros, self._buffer = tf2_ros, tf2_ros.Buffer()
        self._recent: dict[str, deque[_ReceivedTransform]] = {}  # by child frame
        self._latest_ns: dict[str, int] = {}  # each moving frame's newest stamp
        self._restarted: set[str] = set()

    def add(self, transform: Any, static: bool) -> None:
        child = strip_slash(transform.child_frame_id)
        stamp = transforms.stamp_ns(transform.header.stamp)
        recent = self._recent.setdefault(child, deque(maxlen=_MAX_MESSAGES))
        latest = self._latest_ns.pop(child, stamp)
        if static:
            recent.clear()
        elif stamp < latest - RESTART_NS:
            recent.clear()
            self._restarted.add(child)
            self._latest_ns[child] = stamp
        else:
            self._latest_ns[child] = max(stamp, latest)
        recent.append(_ReceivedTransform(stamp, transform, static))
        while recent[0].stamp_ns < stamp - _KEEP_S * NS_PER_S:
            recent.popleft()
        if child not in self._restarted:  # else tf2 would log each message as too old
            self._set_transform(transform, static)

    def lookup(self, target: str, source: str, stamp_ns: int) -> Transform:
        target, source = strip_slash(target), strip_slash(source)
        chain = self._find_ancestors(target) ^ self._find_ancestors(source)
        if chain & self._restarted:
            self._rebuild()
        try:
            # To tf2 the time 0 means "the latest", which is never the right pose.
            time = Time(nanoseconds=max(stamp_ns, 1))
            found = self._buffer.lookup_transform_core(target, source, time)
        except self._tf2_ros.ExtrapolationException as error:
            raise PoseError(
                f"{str(error).strip(' .')}.{self._explain_gap(chain, stamp_ns)}"
            ) from error
        except self._tf2_ros.TransformException as error:
            raise UnlinkedError(f"{str(error).strip(' .')}.") from error
        return transforms.from_quaternion(transforms.read_pose(found.transform))

    def _set_transform(self, transform: Any, static: bool) -> None:
        if static:
            self._buffer.set_transform_static(transform, "tf_static")
        else:
            self._buffer.set_transform(transform, "tf")

    def _find_ancestors(self, frame: str) -> set[str]:
        frames = set()
        while frame not in frames:
            frames.add(frame)
            if frame in self._recent:
                frame = strip_slash(self._recent[frame][-1].transform.header.frame_id)
        return frames

    def _rebuild(self) -> None:
        self._buffer = self._tf2_ros.Buffer()
        self._restarted.clear()
        for recent in self._recent.values():
            for _, transform, static in recent:
                self._set_transform(transform, static)

    def _explain_gap(self, chain: set[str], stamp_ns: int) -> str:
        gaps = [abs(stamp_ns - self._latest_ns[frame]) for frame in chain & self._latest_ns.keys()]
        gap_s = max(gaps, default=0) / NS_PER_S
        hint = explain_clock_gap(gap_s)
        return f" The cloud's stamp is {gap_s:.0f} s from tf's.{hint}" if hint else ""


class _OnDemandGroup(ReentrantCallbackGroup):
    """A callback group whose subscriptions wake the executor only while `is_active` is set."""

    is_active = False

    def can_execute(self, entity: Any) -> bool:
        return self.is_active


class TfListener:
    """Subscribes to tf, and looks up the transforms received so far. A lookup never waits.

    Waking rclpy's executor for each message of a 200 Hz tf would cost a good part of a core. So
    messages stay in the subscriptions' queues until `take_messages` reads them all, unless
    `set_urgent` says that a cloud is waiting. Use it from the executor's thread.
    """

    def __init__(self, node: Node, on_urgent_message: Callable[[], None], clock: Clock) -> None:
        self._on_urgent_message = on_urgent_message
        self._parents: dict[str, Link] = {}  # by child frame
        self._own_links: set[tuple[str, str, int]] = set()  # parent, child and stamp
        if not (tf2_ros := installed.import_optional("tf2_ros")):
            log.info("tf2_ros is not installed, so the node keeps the poses of /tf itself.")
        self._buffer = _Tf2Buffer(tf2_ros) if tf2_ros else TransformBuffer(_KEEP_S)
        self._group = _OnDemandGroup()
        message_class = installed.require_message_class("tf2_msgs", "TFMessage")
        self._subscriptions = {
            static: node.create_subscription(
                message_class,
                topic,
                partial(self._on_message, static),
                qos,
                callback_group=self._group,
            )
            for static, topic, qos in (
                (True, TF_STATIC_TOPIC, TF_STATIC_QOS),
                (False, TF_TOPIC, TF_QOS),
            )
        }
        node.create_timer(_TAKE_INTERVAL_S, self.take_messages, clock=clock)

    def take_messages(self) -> None:
        """Read the messages that have arrived since the last call."""
        for static, subscription in self._subscriptions.items():
            with subscription.handle:
                for _ in range(_QUEUE_DEPTH):  # bounded, so that a flood cannot hold up the clouds
                    if not (
                        taken := subscription.handle.take_message(subscription.msg_type, False)
                    ):
                        break
                    self._add_transforms(taken[0], static)

    def set_urgent(self, is_urgent: bool) -> None:
        """Say whether each message is to be read, and reported, as soon as it arrives."""
        self._group.is_active = is_urgent

    def lookup(self, target: str, source: str, stamp_ns: int) -> Transform:
        """Return target_from_source at that time. Raises PoseError."""
        return self._buffer.lookup(target, source, stamp_ns)

    def list_ancestors(self, frame: str, stamp_ns: int = 0) -> list[Link]:
        """List the latest links from a frame up to the root of its tree."""
        ancestors: list[Link] = []
        while (parent := self._parents.get(frame)) and parent not in ancestors:
            ancestors.append(parent)
            frame = parent.frame
        return ancestors

    def list_children(self) -> list[str]:
        """List the frames that have a parent."""
        return list(self._parents)

    def find_root(self, frame: str) -> str:
        """Return the root of a frame's tree, which is the frame itself if it has no parent."""
        ancestors = self.list_ancestors(frame)
        return ancestors[-1].frame if ancestors else frame

    def is_fixed_in_tree(self, frame: str) -> bool:
        """Tell whether all links from a frame up to its root are static."""
        return all(parent.is_static for parent in self.list_ancestors(frame))

    def ignore(self, links: Iterable[StampedTransform]) -> None:
        """Drop these links when they arrive, because this node has published them itself."""
        self._own_links.update((link.parent, link.child, link.stamp_ns) for link in links)

    def _on_message(self, static: bool, message: Any) -> None:
        self._add_transforms(message, static)
        self._on_urgent_message()

    def _add_transforms(self, message: Any, static: bool) -> None:
        for transform in message.transforms:
            header, child = transform.header, strip_slash(transform.child_frame_id)
            parent = strip_slash(header.frame_id)
            if static and (parent, child, transforms.stamp_ns(header.stamp)) in self._own_links:
                continue
            self._parents[child] = Link(parent, static)
            if isinstance(self._buffer, _Tf2Buffer):
                self._buffer.add(transform, static)
            else:
                self._buffer.add(read_transform_message(transform, static))
