"""With `mount` and `model_frame_id`, tells tf where the sensor sits."""

import logging

import numpy as np
from rclpy.node import Node

from transfusion_py.config import Config
from transfusion_py.errors import PoseError, UnlinkedError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.mount import Mount
from transfusion_py.geometry.pose_series import StampedTransform
from transfusion_py.geometry.transform_buffer import PoseLookup
from transfusion_py.messages import cdr
from transfusion_py.ros import installed
from transfusion_py.ros.tf_listener import TF_STATIC_QOS

log = logging.getLogger(__name__)


class MountBroadcast:
    """A frame has one parent in tf, so it takes care not to replace the one that a sensor has."""

    def __init__(self, node: Node, config: Config, lookup: PoseLookup) -> None:
        kind = installed.required_class("tf2_msgs", "TFMessage")
        self._publisher = node.create_publisher(kind, cdr.TF_STATIC_TOPIC, TF_STATIC_QOS)
        self._base, self._world = config.model_frame_id, config.densification_world_frame_id
        self._lookup = lookup
        self._sent: dict[str, Mount] = {}
        self._parents: dict[str, str | None] = {}  # by sensor; None if nothing is to be sent

    def send(self, sensor: str, stamp_ns: int, mount: Mount) -> None:
        """Broadcast a sensor's mount, unless it has been sent like this."""
        if not (mount and sensor) or self._sent.get(sensor) == mount:
            return
        self._sent[sensor] = mount
        if sensor not in self._parents:
            self._parents[sensor] = self._choose_parent(sensor, stamp_ns)
        if (parent := self._parents[sensor]) is None:
            return
        child, pose = sensor, transforms.from_euler(*mount)
        if parent == sensor:
            child, pose = self._base, np.linalg.inv(pose)
        sample = StampedTransform(
            parent, child, stamp_ns, transforms.to_quaternion(pose), static=True
        )
        self._publisher.publish(cdr.tf_bytes([sample]))

    def _choose_parent(self, sensor: str, stamp_ns: int) -> str | None:
        if self._are_linked(self._base, sensor, stamp_ns):
            log.warning(
                "tf has '%s' in '%s' already, so the mount is not broadcast.", sensor, self._base
            )
            return None
        return sensor if self._are_linked(self._world, sensor, stamp_ns) else self._base

    def _are_linked(self, first: str, second: str, stamp_ns: int) -> bool:
        try:
            self._lookup(first, second, stamp_ns)
        except PoseError as error:
            return not isinstance(error, UnlinkedError)
        return True
