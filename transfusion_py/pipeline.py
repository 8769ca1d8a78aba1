"""The pipeline: one sensor's clouds go through its `Sensor`, the detector and the tracker."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from transfusion_py.config import Config
from transfusion_py.detector import DetectionResult, Detector
from transfusion_py.errors import CloudError, Throttle
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes, TrackedBoxes, VelocityReference
from transfusion_py.geometry.transforms import Transform
from transfusion_py.network.models import ModelName, resolve_model
from transfusion_py.sensor.frames import StampedCloud
from transfusion_py.sensor.mount import Mount
from transfusion_py.sensor.sensor import PreparedCloud, Sensor

if TYPE_CHECKING:
    from transfusion_py.tracking.tracker import Tracker

RELATIVE_VELOCITIES = (
    "There is no pose for the sensor, so the tracks' velocities are relative to it."
)


@dataclass(frozen=True, eq=False)
class PipelineResult(DetectionResult):
    """One cloud's detections, with its stamp, its poses and, with tracking on, its tracks.

    Attributes:
        stamp_ns: The cloud's time in nanoseconds.
        tracks: The tracks in the frame of `boxes`. They are empty if the frame was skipped, and
            None if tracking is off.
        velocity_relative_to: "ground", or "sensor" if the cloud had no pose.
        network_tracks: The same tracks in the network's frame.
        published_tracks: The tracks as the node publishes them, in the world frame if there is a
            pose. They are None if the frame was skipped.
    """

    stamp_ns: int
    tracks: Boxes | None = None
    velocity_relative_to: VelocityReference = "ground"
    network_tracks: Boxes | None = field(default=None, repr=False)
    published_tracks: TrackedBoxes | None = field(default=None, repr=False)

    @property
    def world_from_cloud(self) -> Transform | None:
        """The cloud's 4 x 4 pose in the world, or None if it had none."""
        return self.frames.world_from_cloud

    @property
    def model_from_cloud(self) -> Transform | None:
        """The 4 x 4 transform into the network's frame, or None if the cloud was in it already."""
        return self.frames.network_from_cloud

    @cached_property
    def obstacles(self) -> NDArray[np.void]:
        """The current sweep's points that stand above the ground, in the frame of `boxes`.

        They have the fields x, y, z, label, id, vx and vy, and are found when first asked for. A
        skipped frame has none, which does not mean that the way is clear.
        """
        return self.find_obstacles()

    def find_obstacles(self, move: Transform | None = None) -> NDArray[np.void]:
        """Return the obstacles, after `move` has been applied to them in the network's frame."""
        # Imported late, because a run without obstacles should not wait for these kernels.
        from transfusion_py.postprocess import obstacles

        if self.skipped:
            return np.zeros(0, obstacles.OBSTACLE)
        rows, boxes = self.prepared.cloud.densified.own_rows, self.network_boxes
        if self.network_tracks:
            boxes = Boxes.concatenate([self.network_tracks, boxes])
        move = np.eye(4) if move is None else move
        if (network_from_output := self.frames.network_from_output) is not None:
            move = np.linalg.inv(network_from_output) @ move
        points = obstacles.find_obstacle_points(rows, self.prepared.ground)
        return obstacles.describe_obstacles(points, boxes, move)


class Pipeline:
    """Finds road users in one sensor's clouds over time. Give each sensor and thread its own.

    Args:
        detector: The detector whose model and parameters are used. `Pipeline.load` makes one.
        tracking: Follow objects over time, as the parameter of this name does.
    """

    def __init__(self, detector: Detector, *, tracking: bool = False) -> None:
        tracking = tracking or detector.config.tracking
        self.detector = detector
        self.sensor = Sensor(
            detector.config, wants_pose=tracking, reuse_buffers=detector.reuse_buffers
        )
        self._tracker = _build_tracker(detector.config) if tracking else None
        self.velocity_relative_to: VelocityReference | None = None  # set with each frame's tracks
        self._once = Throttle()

    @classmethod
    def load(
        cls,
        model: ModelName = None,
        config: Config | None = None,
        *,
        reuse_buffers: bool = False,
        **parameters: Any,
    ) -> "Pipeline":
        """Load a model into a new pipeline.

        The arguments and errors are those of `Detector.load`, and `tracking=True` is allowed too.
        """
        given = config.as_dict(only_given=True) if config else {}
        return cls(
            Detector(*resolve_model(model, {**given, **parameters}), reuse_buffers=reuse_buffers)
        )

    @property
    def config(self) -> Config:
        """The parameters in use, with the thresholds as they were last tuned."""
        return self.detector.config

    @property
    def mount(self) -> Mount:
        """The mount in use: x, y, z (m), roll, pitch, yaw (degrees). Empty if there is none."""
        return self.sensor.mount

    @property
    def is_tracking(self) -> bool:
        """Whether the results have tracks."""
        return self._tracker is not None

    def reset(self) -> None:
        """Start a new scene: forget the earlier clouds and tracks, but keep the mount."""
        self.sensor.reset()
        if self._tracker:
            self._tracker.reset()

    def __call__(
        self,
        points: Any,
        stamp_ns: int | None = None,
        world_from_cloud: ArrayLike | None = None,
        *,
        model_from_cloud: ArrayLike | None = None,
    ) -> PipelineResult:
        """Detect in the sensor's next cloud.

        Args:
            points: The cloud, in any form that `Detector` takes.
            stamp_ns: The cloud's time in nanoseconds. If it goes back, the pipeline starts again.
                None takes a message's own stamp.
            world_from_cloud: The cloud's 4 x 4 pose in a fixed frame, in metres. Without one,
                the cloud is used without past sweeps, and velocities are relative to the sensor.
            model_from_cloud: The 4 x 4 transform from the cloud's frame into `model_frame_id`.

        Returns:
            The stamp and the poses, with the boxes and tracks or the reason for skipping the frame.

        Raises:
            FrameError: This cloud is refused. The pipeline goes on with the next.
        """
        return self.detect(_make_cloud(points, stamp_ns, world_from_cloud, model_from_cloud))

    def pass_over(
        self,
        points: Any,
        stamp_ns: int | None = None,
        world_from_cloud: ArrayLike | None = None,
        *,
        model_from_cloud: ArrayLike | None = None,
    ) -> None:
        """Store a cloud as a past sweep for the next one, without running detection on it.

        The arguments and errors are those of `__call__`.
        """
        self.sensor.pass_over(_make_cloud(points, stamp_ns, world_from_cloud, model_from_cloud))

    def detect(self, cloud: StampedCloud) -> PipelineResult:
        """Run the sensor, the detector and the tracker on the next cloud. Raises FrameError."""
        return self.detect_prepared(self.sensor.process(cloud), cloud.stamp_ns)

    def detect_prepared(self, cloud: PreparedCloud, stamp_ns: int) -> PipelineResult:
        """Detect and track in what `sensor.process` has made of a cloud. Raises FrameError."""
        detections = self.detector.find_boxes(cloud, with_candidates=self.is_tracking)
        result = PipelineResult(**vars(detections), stamp_ns=stamp_ns)
        return self._add_tracks(result, self._tracker) if self._tracker else result

    def _add_tracks(self, result: PipelineResult, tracker: "Tracker") -> PipelineResult:
        """Track in the network's frame, and move the tracks into the boxes' frame and the world."""
        if result.candidates is None:  # a skipped frame says nothing of the road
            return replace(result, tracks=Boxes.empty(), network_tracks=Boxes.empty())
        started_s, frames, config = perf_counter(), result.frames, self.config
        pose = frames.world_from_network
        tracker.set_thresholds(config)
        scene_key = f"{frames.network_frame_id} in {frames.world_frame_id}"
        tracked = tracker.update(result.candidates, result.stamp_ns, pose, scene_key)
        tracks = frames.to_output_frame(tracked.boxes).rounded()
        if pose is None:
            published = replace(tracked, frame_id=result.frame_id, boxes=tracks)
        else:
            world = frames.world_frame_id
            published = replace(tracked, frame_id=world, boxes=tracked.boxes.transformed(pose))
        timings = result.timings.copy()
        timings["tracking_ms"] = 1e3 * (perf_counter() - started_s)
        timings["total_ms"] += timings["tracking_ms"]
        return replace(
            result,
            timings=timings,
            tracks=tracks,
            velocity_relative_to=self._update_velocity_reference(has_pose=pose is not None),
            network_tracks=tracked.boxes,
            published_tracks=published,
        )

    def _update_velocity_reference(self, *, has_pose: bool) -> VelocityReference:
        """Store and return what the velocities are relative to. Warn once if it is the sensor."""
        self.velocity_relative_to = "ground" if has_pose else "sensor"
        if not has_pose and self.sensor.poses.is_strict:  # else the line on the set-up says it
            world = self.config.densification_world_frame_id
            cure = f"For velocities over the ground, give its poses in '{world}'"
            self._once.warn(
                "relative", f"{RELATIVE_VELOCITIES} {cure} (densification_world_frame_id)."
            )
        return self.velocity_relative_to


def _make_cloud(
    points: Any, stamp_ns: int | None, pose: ArrayLike | None, move: ArrayLike | None
) -> StampedCloud:
    header = getattr(points, "header", None)  # an array has none
    if stamp_ns is None:
        if header is None:
            raise CloudError("An array has no stamp of its own. Pass stamp_ns, in nanoseconds.")
        stamp_ns = transforms.stamp_ns(header.stamp)
    return StampedCloud(
        points,
        int(stamp_ns),
        None if header is None else header.frame_id,
        world_from_cloud=transforms.check_optional_transform(pose, "world_from_cloud"),
        model_from_cloud=transforms.check_optional_transform(move, "model_from_cloud"),
    )


def _build_tracker(config: Config) -> "Tracker":
    # Imported late, because a run without tracking should not wait for the tracker's kernels.
    from transfusion_py.tracking.tracker import Tracker

    return Tracker(config)
