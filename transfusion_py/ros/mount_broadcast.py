"""Publishes the mount, which is the sensor's pose on the vehicle, on /tf_static.

The node does this if both `mount` and `model_frame_id` are set.
"""

import logging
from time import monotonic
from typing import NamedTuple

import numpy as np
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from transfusion_py.config import Config
from transfusion_py.errors import PoseError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.transforms import StampedTransform, Transform, strip_slash
from transfusion_py.messages import cdr
from transfusion_py.ros import installed
from transfusion_py.ros.tf_listener import TfListener
from transfusion_py.sensor.mount import Mount

log = logging.getLogger(__name__)

_LISTEN_FIRST_S = 2.0  # DDS needs this time to find other tf publishers and deliver their messages
_LATEST_ONLY = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class SensorMount(NamedTuple):
    """A sensor's tf frame and its pose on the vehicle, with the stamp of one of its clouds."""

    frame_id: str
    stamp_ns: int
    mount: Mount


class MountBroadcaster:
    """Publishes a static transform that joins the sensor's tf tree to that of `model_frame_id`.

    It never replaces an existing link. A frame has one parent in tf, and the last one that is
    published wins. So only the root of a tree is ever given a parent, and the link is no longer
    published once another publisher gives that frame a parent.
    """

    def __init__(self, node: Node, config: Config, tf: TfListener) -> None:
        message_class = installed.require_message_class("tf2_msgs", "TFMessage")
        self._publisher = node.create_publisher(message_class, cdr.TF_STATIC_TOPIC, _LATEST_ONLY)
        self._base_frame = config.model_frame_id
        self._world_frame = config.densification_world_frame_id
        self._tf = tf
        self._started_s = monotonic()
        self._decided_for: tuple[str, str, str] | None = None  # the sensor, and both trees' roots
        self._has_published = False

    def update(self, sensor: SensorMount | None) -> None:
        """Publish the link, or change it if tf's trees have changed. Call this regularly."""
        if sensor is None or monotonic() - self._started_s < _LISTEN_FIRST_S:
            return
        frame = strip_slash(sensor.frame_id)
        trees = frame, self._tf.find_root(frame), self._tf.find_root(self._base_frame)
        if trees == self._decided_for:
            return
        self._decided_for = trees
        links = self._choose_links(sensor, *trees)
        if links or self._has_published:
            self._has_published = True
            self._tf.ignore(links)
            self._publisher.publish(cdr.encode_transforms(links))

    def _choose_links(
        self, sensor: SensorMount, frame: str, sensor_root: str, base_root: str
    ) -> list[StampedTransform]:
        """Return the one link to publish, or none if no link would be safe."""
        base = self._base_frame
        if sensor_root == base_root:
            log.warning("tf has '%s' in '%s' already, so the mount is not broadcast.", frame, base)
            return []
        base_from_sensor = transforms.from_euler(*sensor.mount)
        options = [
            (base, base_from_sensor, frame, sensor_root),
            (frame, np.linalg.inv(base_from_sensor), base, base_root),
        ]
        for parent, parent_from_member, member, root in options:
            if (member_from_root := self._look_up_static(member, root)) is not None:
                pose = transforms.to_quaternion(parent_from_member @ member_from_root)
                return [StampedTransform(parent, root, sensor.stamp_ns, pose, static=True)]
        log.warning(
            "tf has '%s' under '%s' and '%s' under '%s'. A fixed link cannot join those two trees, "
            "so the mount is not broadcast. Publish the sensor's transform yourself.",
            *(frame, sensor_root, base, base_root),
        )
        return []

    def _look_up_static(self, frame: str, root: str) -> Transform | None:
        """Return frame_from_root if it is static and the root may get a parent, else None."""
        if root == self._world_frame or not self._tf.is_fixed_in_tree(frame):
            return None
        try:
            return np.eye(4) if frame == root else self._tf.lookup(frame, root, 0)
        except PoseError:  # tf has dropped the link as invalid
            return None
