"""The pipeline: one sensor's clouds over time, with their poses, the mount and the past sweeps.

Everything that reads a sequence of clouds calls it: the node, the replay, training and quantizing.
"""

from dataclasses import dataclass
from time import perf_counter
from typing import Any

from numpy.typing import ArrayLike

from transfusion_py.config import Config
from transfusion_py.detector import DetectionResult, Detector
from transfusion_py.geometry.frames import StampedCloud
from transfusion_py.geometry.mount import Mount, MountEstimator
from transfusion_py.geometry.pose_source import PoseSource
from transfusion_py.geometry.transforms import Transform, check_optional_transform
from transfusion_py.network.models import ModelName
from transfusion_py.preprocess.densify import SweepHistory
from transfusion_py.preprocess.preprocessor import Preprocessor
from transfusion_py.preprocess.result import PreprocessResult
from transfusion_py.preprocess.sweep_collector import PastSweeps


@dataclass(frozen=True, eq=False)
class PipelineResult(DetectionResult):
    """One cloud's detections, with its stamp and its poses."""

    stamp_ns: int

    @property
    def world_from_cloud(self) -> Transform | None:
        """The cloud's 4 x 4 pose in the world, or None if it had none."""
        return self.frames.world_from_cloud

    @property
    def model_from_cloud(self) -> Transform | None:
        """The 4 x 4 transform into the frame in which the network ran, or None if it needed none."""
        return self.frames.network_from_cloud


class PreprocessingPipeline:
    """The pipeline up to the network's inputs, for training and quantizing, which need no boxes.

    `poses` may be used from another thread than all the rest.
    """

    def __init__(self, preprocessor: Preprocessor) -> None:
        self._preprocessor = preprocessor
        self.poses = PoseSource(preprocessor.config)
        self.mount_estimator = MountEstimator(preprocessor.config)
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
        return self._preprocessor.prepare(cloud, self.mount_estimator, self._get_past(cloud))

    def add_cloud(self, cloud: StampedCloud) -> None:
        """Take note of a cloud that is passed over: as a past sweep, and for `mount: auto`."""
        if (past := self._get_past(cloud)) or self.mount_estimator.is_searching:
            self._preprocessor.collector.collect(cloud, self.mount_estimator, past)

    def reset(self) -> None:
        """Start again, as for a new scene: forget the earlier clouds, but keep the mount."""
        self._history.clear()

    def _get_past(self, cloud: StampedCloud) -> PastSweeps:
        uses_history = cloud.has_pose and self.config.densification_num_past_frames
        return self._history if uses_history else ()


class Pipeline(PreprocessingPipeline):
    """Finds road users in one sensor's clouds over time. Give each sensor and thread its own.

    Args:
        detector: Lends its model and its parameters. `Pipeline.load` makes one.
    """

    def __init__(self, detector: Detector) -> None:
        super().__init__(detector.preprocess)
        self.detector = detector

    @classmethod
    def load(
        cls,
        model: ModelName = None,
        config: Config | None = None,
        *,
        reuse_buffers: bool = False,
        **parameters: Any,
    ) -> "Pipeline":
        """Load a model into a new pipeline. The arguments and errors are those of `Detector.load`."""
        return cls(Detector.load(model, config, reuse_buffers=reuse_buffers, **parameters))

    @property
    def config(self) -> Config:
        """The parameters in use, with the thresholds as they were last tuned."""
        return self.detector.config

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
                one, each is used without past sweeps.
            model_from_cloud: The 4 x 4 transform from the cloud's frame into `model_frame_id`.

        Returns:
            The boxes, or the reason why the frame was skipped, with the stamp and the poses.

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
        """Take note of a cloud without detecting in it, so that it can be the next one's past sweep.

        The arguments and errors are those of a call.
        """
        self.add_cloud(self._make_cloud(points, stamp_ns, world_from_cloud, model_from_cloud))

    def detect(self, cloud: StampedCloud) -> PipelineResult:
        """Detect in a cloud whose transforms `poses` has looked up. Raises FrameError."""
        started_s = perf_counter()
        prepared = self.prepare(cloud)
        self.mount_estimator.check_ground(lambda: prepared.points)
        detections = self.detector.find_boxes(prepared, started_s)
        return PipelineResult(**vars(detections), stamp_ns=cloud.stamp_ns)

    def _make_cloud(
        self, points: Any, stamp_ns: int, pose: ArrayLike | None, move: ArrayLike | None
    ) -> StampedCloud:
        cloud = StampedCloud(
            points,
            int(stamp_ns),
            world_from_cloud=check_optional_transform(pose, "world_from_cloud"),
            model_from_cloud=check_optional_transform(move, "model_from_cloud"),
        )
        return self.poses.accept(cloud)
