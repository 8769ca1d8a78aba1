"""A cloud with its transforms, and the frames in which it is detected and published.

| mount | model_frame_id | The network runs in | Boxes are published in |
|-------|----------------|---------------------|------------------------|
| no    | no             | the cloud's frame   | the cloud's frame      |
| no    | yes            | that frame, by tf   | that frame             |
| yes   | no             | base_link           | the cloud's frame      |
| yes   | yes            | that frame          | that frame             |

The mount is the sensor's pose in base_link, for a sensor that has no tf.
A transform named `a_from_b` is a 4 x 4 matrix that takes points from the frame b into the frame a.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.geometry.transforms import BASE_FRAME, Transform
from transfusion_py.sensor.mount import Mount
from transfusion_py.sensor.tf import Tf

Rows = NDArray[np.float32]

SENSOR_FRAME = "lidar"  # the frame of a cloud that has a mount, but no frame id


@dataclass(frozen=True, eq=False)
class StampedCloud:
    """One cloud with its stamp, its frame id and the transforms that were looked up for it.

    It is made once and never changed, so it may be handed to another thread.

    Attributes:
        points: A PointCloud2 or an array.
        stamp_ns: The cloud's time in nanoseconds.
        frame_id: The cloud's frame. None means the message's own, or the default for an array.
        tf: Where its transforms are looked up. None if the caller gives them.
        is_alone: It belongs to no sequence, so it needs no pose.
        is_located: `Sensor.locate` has dealt with it.
        model_from_cloud: The transform into the frame of the parameter `model_frame_id`.
        world_from_cloud: The sensor's pose in the world.
        world_from_base: The vehicle's pose, if tf does not know the sensor's. Together with the
            mount, it gives the sensor's pose.
        pose_correction: A transform that the pose is multiplied with on the right, if the points
            were moved after they were measured.
    """

    points: Any
    stamp_ns: int = 0
    frame_id: str | None = None
    tf: Tf | None = None
    is_alone: bool = False
    is_located: bool = False
    model_from_cloud: Transform | None = None
    world_from_cloud: Transform | None = None
    world_from_base: Transform | None = None
    pose_correction: Transform | None = None

    @property
    def has_pose(self) -> bool:
        """Whether the cloud's pose in the world is known."""
        return self.world_from_cloud is not None or self.world_from_base is not None


@dataclass(frozen=True, eq=False)
class CloudFrames:
    """The frames that one cloud and its boxes pass through, and the transforms between them."""

    cloud_frame_id: str
    model_frame_id: str  # the parameter; empty if it is not set
    mount: Mount = ()
    network_from_cloud: Transform | None = None  # None if the network runs in the cloud's frame
    world_from_cloud: Transform | None = None  # None if the pose is unknown

    @classmethod
    def from_config(
        cls, config: Config, frame_id: str | None = None, mount: Mount | None = None
    ) -> "CloudFrames":
        """Work out the frames from the parameters alone, without any transform from tf.

        `mount` is the one that `mount: auto` has found.
        """
        if frame_id is None:
            frame_id = SENSOR_FRAME if config.mount else BASE_FRAME
        mount = config.fixed_mount if mount is None else mount
        move = transforms.from_euler(*mount) if mount else None
        return cls(frame_id.lstrip("/"), config.model_frame_id.lstrip("/"), mount, move)

    def add_transforms(self, cloud: StampedCloud) -> "CloudFrames":
        """Return these frames with the transforms that were looked up for a cloud."""
        pose = cloud.world_from_cloud
        if cloud.world_from_base is not None and self.network_from_cloud is not None:
            pose = cloud.world_from_base @ self.network_from_cloud
        if pose is not None and cloud.pose_correction is not None:
            pose = pose @ cloud.pose_correction
        move = self.network_from_cloud if cloud.model_from_cloud is None else cloud.model_from_cloud
        return replace(self, network_from_cloud=move, world_from_cloud=pose)

    @property
    def network_frame_id(self) -> str:
        """The level frame in which the network sees the points."""
        if self.model_frame_id:
            return self.model_frame_id
        return self.cloud_frame_id if self.network_from_cloud is None else BASE_FRAME

    @property
    def output_frame_id(self) -> str:
        """The frame in which the boxes are published."""
        return self.network_frame_id if self.network_from_output is None else self.cloud_frame_id

    @property
    def network_from_output(self) -> Transform | None:
        """The transform from the output frame into the network's, or None if they are the same."""
        return self.network_from_cloud if self.mount and not self.model_frame_id else None

    @property
    def world_from_network(self) -> Transform | None:
        """The pose of the network's frame in the world, or None if it is unknown."""
        if self.world_from_cloud is None or self.network_from_cloud is None:
            return self.world_from_cloud
        return self.world_from_cloud @ np.linalg.inv(self.network_from_cloud)

    def to_output_frame(self, boxes: Boxes) -> Boxes:
        """Move boxes from the network's frame into the one in which they are published."""
        if (move := self.network_from_output) is None:
            return boxes
        return boxes.transformed(np.linalg.inv(move)).rounded()

    def move_points_to_output_frame(self, rows: Rows) -> Rows:
        """Move points from the network's frame into that of the boxes. Other columns stay."""
        if (move := self.network_from_output) is None:
            return rows
        return np.column_stack([transforms.apply(np.linalg.inv(move), rows), rows[:, 3:]])

    def to_network_frame(self, boxes: Boxes) -> Boxes:
        """Move published boxes into the network's frame."""
        return boxes if (move := self.network_from_output) is None else boxes.transformed(move)
