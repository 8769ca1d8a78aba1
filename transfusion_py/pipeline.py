"""The pipeline: one sensor's clouds over time, with their poses, the mount, past sweeps and tracks.

Everything that reads a sequence of clouds calls it: the node, the replay, training and quantizing.
"""

import logging
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from transfusion_py.config import Config
from transfusion_py.detector import DetectionResult, Detector
from transfusion_py.geometry.boxes import Boxes, TrackedBoxes, VelocityReference
from transfusion_py.geometry.frames import StampedCloud
from transfusion_py.geometry.mount import Mount, MountEstimator
from transfusion_py.geometry.pose_source import PoseSource
from transfusion_py.geometry.transforms import Transform, check_optional_transform
from transfusion_py.network.models import ModelName, resolve_model
from transfusion_py.preprocess.densify import SweepHistory
from transfusion_py.preprocess.monitoring.sensor_monitor import SensorMonitor, sample_cloud
from transfusion_py.preprocess.preprocessor import Preprocessor
from transfusion_py.preprocess.result import PreprocessResult
from transfusion_py.preprocess.sweep_collector import PastSweeps

if TYPE_CHECKING:
    from transfusion_py.tracking.tracker import Tracker

log = logging.getLogger(__name__)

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


class PreprocessingPipeline:
    """The pipeline up to the network's inputs, for training and quantizing, which need no boxes.

    Callers pass each cloud's header to `monitor.check_header` as it arrives. That method and
    `poses` may be used from a second thread. Everything else must stay on one thread.
    """

    def __init__(self, preprocessor: Preprocessor, *, wants_pose: bool = False) -> None:
        self._preprocessor = preprocessor
        self.poses = PoseSource(preprocessor.config, wants_pose=wants_pose)
        self.mount_estimator = MountEstimator(preprocessor.config)
        self.monitor = SensorMonitor(preprocessor.config)
        self._history = SweepHistory(preprocessor.config)

    @property
    def config(self) -> Config:
        """The parameters in use."""
        return self._preprocessor.config

    @property
    def mount(self) -> Mount:
        """The mount in use: x, y, z (m), roll, pitch, yaw (degrees). Empty if there is none yet."""
        return self.mount_estimator.mount

    def prepare(self, cloud: StampedCloud) -> PreprocessResult:
        """Turn the next cloud and its past sweeps into the network's inputs. Raises FrameError."""
        return self._preprocessor.prepare(cloud, self.mount_estimator, self._get_past_sweeps(cloud))

    def prepare_and_check(self, cloud: StampedCloud) -> PreprocessResult:
        """Prepare the next cloud as `prepare` does, and let the monitor check its points."""
        sample = sample_cloud(cloud.points)
        self.monitor.check_points(sample)  # first, because it may explain why the cloud is refused
        prepared = self.prepare(cloud)
        self.monitor.check_ego_crop(sample, prepared.frames)
        if not self.mount_estimator.is_searching:
            self.monitor.check_ground(sample, prepared.frames)
        return prepared

    def add_cloud(self, cloud: StampedCloud) -> None:
        """Use a cloud only as a past sweep and for `mount: auto`, without preparing any inputs."""
        if (past := self._get_past_sweeps(cloud)) or self.mount_estimator.is_searching:
            self._preprocessor.collector.collect(cloud, self.mount_estimator, past)

    def reset(self) -> None:
        """Start again, as for a new scene: forget the earlier clouds, but keep the mount."""
        self._history.clear()

    def _get_past_sweeps(self, cloud: StampedCloud) -> PastSweeps:
        uses_history = cloud.has_pose and self.config.densification_num_past_frames
        return self._history if uses_history else ()


class Pipeline(PreprocessingPipeline):
    """Finds road users in one sensor's clouds over time. Give each sensor and thread its own.

    Args:
        detector: The detector whose model and parameters are used. `Pipeline.load` makes one.
        tracking: Follow objects over time, as the parameter of this name does.
    """

    def __init__(self, detector: Detector, *, tracking: bool = False) -> None:
        tracking = tracking or detector.config.tracking
        super().__init__(detector.preprocess, wants_pose=tracking)
        self.detector = detector
        self._tracker = _build_tracker(detector.config) if tracking else None
        self.velocity_relative_to: VelocityReference | None = None  # set with each frame's tracks
        self._has_warned_of_relative_velocities = False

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
    def is_tracking(self) -> bool:
        """Whether the results have tracks."""
        return self._tracker is not None

    def reset(self) -> None:
        """Start a new scene: forget the earlier clouds and tracks, but keep the mount."""
        super().reset()
        if self._tracker:
            self._tracker.reset()

    def __call__(
        self,
        points: Any,
        stamp_ns: int,
        world_from_cloud: ArrayLike | None = None,
        *,
        model_from_cloud: ArrayLike | None = None,
    ) -> PipelineResult:
        """Detect in the sensor's next cloud.

        Args:
            points: The cloud, in any form that `Detector` takes.
            stamp_ns: The cloud's time in nanoseconds. If it goes back, the pipeline starts again.
            world_from_cloud: The cloud's 4 x 4 pose in a fixed frame, in metres. If no cloud has
                one, each is used without past sweeps, and velocities are relative to the sensor.
            model_from_cloud: The 4 x 4 transform from the cloud's frame into `model_frame_id`.

        Returns:
            The stamp and the poses, with the boxes and tracks or the reason for skipping the frame.

        Raises:
            FrameError: This cloud is refused. The pipeline goes on with the next.
        """
        return self.detect(self._make_cloud(points, stamp_ns, world_from_cloud, model_from_cloud))

    def pass_over(
        self,
        points: Any,
        stamp_ns: int,
        world_from_cloud: ArrayLike | None = None,
        *,
        model_from_cloud: ArrayLike | None = None,
    ) -> None:
        """Store a cloud as a past sweep for the next one, without running detection on it.

        The arguments and errors are those of `__call__`.
        """
        self.add_cloud(self._make_cloud(points, stamp_ns, world_from_cloud, model_from_cloud))

    def detect(self, cloud: StampedCloud) -> PipelineResult:
        """Detect in a cloud whose transforms `poses` has looked up. Raises FrameError."""
        started_s = perf_counter()
        prepared = self.prepare_and_check(cloud)
        detections = self.detector.find_boxes(prepared, started_s, with_candidates=self.is_tracking)
        result = PipelineResult(**vars(detections), stamp_ns=cloud.stamp_ns)
        return self._add_tracks(result, self._tracker) if self._tracker else result

    def _add_tracks(self, result: PipelineResult, tracker: "Tracker") -> PipelineResult:
        if result.candidates is None:  # a skipped frame says nothing of the road
            return replace(result, tracks=Boxes.empty(), network_tracks=Boxes.empty())
        started_s, frames, config = perf_counter(), result.frames, self.config
        pose = frames.world_from_network
        tracker.set_thresholds(config)
        tracked = tracker.update(result.candidates, result.stamp_ns, pose, frames.network_frame_id)
        tracks = frames.to_output_frame(tracked.boxes).rounded()
        if pose is None:
            published = replace(tracked, frame_id=result.frame_id, boxes=tracks)
        else:
            world = config.densification_world_frame_id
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
        if not (has_pose or self._has_warned_of_relative_velocities):
            self._has_warned_of_relative_velocities = True
            log.warning(
                "%s For velocities over the ground, give its poses in '%s' (densification_world_frame_id).",
                RELATIVE_VELOCITIES,
                self.config.densification_world_frame_id,
            )
        return self.velocity_relative_to

    def _make_cloud(
        self, points: Any, stamp_ns: int, pose: ArrayLike | None, move: ArrayLike | None
    ) -> StampedCloud:
        header = getattr(points, "header", None)  # an array has none
        self.monitor.check_header(int(stamp_ns), getattr(header, "frame_id", None))
        cloud = StampedCloud(
            points,
            int(stamp_ns),
            world_from_cloud=check_optional_transform(pose, "world_from_cloud"),
            model_from_cloud=check_optional_transform(move, "model_from_cloud"),
        )
        return self.poses.accept(cloud)


def _build_tracker(config: Config) -> "Tracker":
    # Imported late, because a run without tracking should not wait for the tracker's kernels.
    from transfusion_py.tracking.tracker import Tracker

    return Tracker(config)
