"""A cloud with its transforms, and the frames in which it is detected and published.

| mount | model_frame_id | The network runs in | Boxes are published in |
|-------|----------------|---------------------|------------------------|
| no    | no             | the cloud's frame   | the cloud's frame      |
| no    | yes            | that frame, by tf   | that frame             |
| yes   | no             | base_link           | the cloud's frame      |
| yes   | yes            | that frame          | that frame             |

The mount is the sensor's pose in a level frame on the ground, which is called base_link here. One
that `auto_setup` has found counts as in the third row.
A transform named `a_from_b` is a 4 x 4 matrix that takes points from the frame b into the frame a.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.geometry import Points, transforms
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.geometry.transforms import BASE_FRAME, Transform, strip_slash
from transfusion_py.preprocess.densify import DensifiedCloud
from transfusion_py.sensor.mount import Mount
from transfusion_py.sensor.tf import Tf

SENSOR_FRAME = "lidar"  # the frame of a cloud that has a mount, but no frame id

# Returns new points, and the transform that their pose must be multiplied with on the right.
PerturbPoints = Callable[[Points], tuple[Points, Transform | None]]


class Pose(NamedTuple):
    """Where a sensor is in the world at one time.

    If tf does not know the sensor, the vehicle's pose and the mount give it. Both are set for a
    pose of which it is not known whose it is.
    """

    stamp_ns: int
    world_from_cloud: Transform | None
    world_from_base: Transform | None = None


@dataclass(frozen=True, eq=False)
class Location:
    """The transforms that were looked up for a cloud.

    Attributes:
        world_frame_id: The frame in which the sensor has poses, even if this cloud has none.
        source: Where those poses come from, in words.
        pose: The cloud's pose.
        missing: Why it has none, if it should have.
        motion: Two poses near the cloud's time, which give the sensor's velocity.
        model_from_cloud: The transform into the frame of the parameter `model_frame_id`.
        calibrations: The transforms into the vehicle's other frames in tf, by their names.
        others: The further clouds that tf places, each with its transform into this one's frame.
    """

    world_frame_id: str = ""
    source: str = ""
    pose: Pose | None = None
    missing: str = ""
    motion: tuple[Pose, Pose] | None = None
    model_from_cloud: Transform | None = None
    calibrations: Mapping[str, Transform] = field(default_factory=dict)
    others: tuple[tuple["StampedCloud", Transform], ...] = ()


@dataclass(frozen=True, eq=False)
class StampedCloud:
    """One cloud with its stamp, its frame id and the sources of its transforms.

    It is never changed, so it may be handed to another thread.

    Attributes:
        points: A PointCloud2 or an array. It is None if only the `others` have come.
        stamp_ns: The cloud's time in nanoseconds.
        frame_id: The cloud's frame. None means the message's own, or the default for an array.
        tf: Where its transforms are looked up. None if the caller gives them.
        is_alone: It belongs to no sequence, so it needs no pose.
        pose_topic: The poses of a bag's topic of Odometry or PoseStamped.
        is_pose_topic_given: The user has named that topic, so it wins over tf.
        world_from_cloud: The pose that the caller gives.
        model_from_cloud: The transform into `model_frame_id` that the caller gives.
        perturb: Changes the decoded points, after the set-up has seen them.
        others: The further clouds of its frame: other lidars' sweeps, or parts of a turn.
        absent: The lidars that have been late or silent.
        location: What `Sensor.locate` has found.
    """

    points: Any
    stamp_ns: int = 0
    frame_id: str | None = None
    tf: Tf | None = None
    is_alone: bool = False
    pose_topic: Tf | None = None
    is_pose_topic_given: bool = False
    world_from_cloud: Transform | None = None
    model_from_cloud: Transform | None = None
    perturb: PerturbPoints | None = None
    others: tuple["StampedCloud", ...] = ()
    absent: tuple[str, ...] = ()
    location: Location | None = None


@dataclass(frozen=True, eq=False)
class CloudFrames:
    """The frames that one cloud and its boxes pass through, and the transforms between them."""

    cloud_frame_id: str
    model_frame_id: str  # the parameter; empty if it is not set
    mount: Mount = ()
    network_from_cloud: Transform | None = None  # None if the network runs in the cloud's frame
    world_from_cloud: Transform | None = None  # None if the pose is unknown
    world_frame_id: str = ""

    @classmethod
    def from_config(
        cls, config: Config, frame_id: str | None = None, mount: Mount | None = None
    ) -> "CloudFrames":
        """Work out the frames from the parameters alone, without any transform from tf.

        `mount` is the one that was found.
        """
        if frame_id is None:
            frame_id = SENSOR_FRAME if config.mount else BASE_FRAME
        mount = config.fixed_mount if mount is None else mount
        move = transforms.from_euler(*mount) if mount else None
        return cls(strip_slash(frame_id), config.model_frame_id, mount, move)

    def add_transforms(self, location: Location) -> "CloudFrames":
        """Return these frames with the transforms that were looked up for a cloud."""
        move = location.model_from_cloud
        return replace(
            self,
            network_from_cloud=self.network_from_cloud if move is None else move,
            world_from_cloud=self.place(location.pose) if location.pose else None,
            world_frame_id=location.world_frame_id,
        )

    def place(self, pose: Pose) -> Transform | None:
        """Return the sensor's pose in the world, or None if that takes a mount and there is none."""
        mount = self.network_from_cloud
        if pose.world_from_base is None or mount is None or not self.mount:
            return pose.world_from_cloud
        own = pose.world_from_cloud  # of two, take the one that leaves the ground more level
        if own is not None and own[2, :3] @ mount[2, :3] >= pose.world_from_base[2, 2]:
            return own
        return pose.world_from_base @ mount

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

    def move_points_to_output_frame(self, rows: Points) -> Points:
        """Move points from the network's frame into that of the boxes. Other columns stay."""
        if (move := self.network_from_output) is None:
            return rows
        # A matrix product of this size would keep BLAS's threads spinning until the next frame.
        return DensifiedCloud.from_rows(rows, np.linalg.inv(move)).rows

    def to_network_frame(self, boxes: Boxes) -> Boxes:
        """Move published boxes into the network's frame."""
        return boxes if (move := self.network_from_output) is None else boxes.transformed(move)
