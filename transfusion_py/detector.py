"""The detector: pre-processing, the network and post-processing, for one cloud.

A runner leads from a densified cloud to TransFusion's three outputs. TransFusion's takes pillars of
20 points through one graph. The small model's sorts every point into pillars over the ground, and
has two graphs. All that comes after a runner serves both.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypedDict

from numpy.typing import ArrayLike

from transfusion_py.config import Config
from transfusion_py.config.parameters import is_tunable
from transfusion_py.errors import ConfigError, Throttle
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.geometry.overlap import count_points
from transfusion_py.kernels.jit import compile_late_kernels
from transfusion_py.network.models import Model, ModelName, resolve_model
from transfusion_py.network.network import Network
from transfusion_py.network.spec import Outputs, Tensors, unpack_outputs
from transfusion_py.postprocess.postprocessor import Postprocessor
from transfusion_py.preprocess.cuda.start import check_binding
from transfusion_py.preprocess.densify import DensifiedCloud, Sweep
from transfusion_py.preprocess.frame_stats import AnyPillars, FrameStats, describe_overflow
from transfusion_py.preprocess.pillars import Pillars, drop_farthest_cells
from transfusion_py.preprocessor import ModelInputs, select_voxelizer
from transfusion_py.sensor.frames import CloudFrames
from transfusion_py.sensor.sensor import PreparedCloud
from transfusion_py.sensor.streams import SensorsByStream, Stream

if TYPE_CHECKING:
    from transfusion_py.geometry.ground_map import GroundMap
    from transfusion_py.network.small import cells


class _TrackingTime(TypedDict, total=False):
    tracking_ms: float  # present only if tracking is on


class Timings(_TrackingTime):
    """How long one frame's stages took, in milliseconds."""

    preprocess_ms: float
    inference_ms: float
    postprocess_ms: float
    total_ms: float


@dataclass(frozen=True, eq=False)
class DetectionResult:
    """The result of detection in one cloud.

    Attributes:
        boxes: The detections, with the highest score first.
        frame_id: The frame that the boxes are in.
        skipped: The reason why the network was not run, or None. A skipped frame has no boxes,
            which does not mean that the road is clear.
        stats: Counts of the points, pillars and sweeps that were used or dropped.
        timings: The time of each stage, in milliseconds.
        prepared: The model's inputs, with the points, the pillars and the ground.
        network_boxes: The same boxes in the network's frame, where they are upright.
        candidates: `network_boxes` and the boxes with low scores, as input for a tracker. It is
            None without tracking, and for a skipped frame.
        proposals_dropped: The number of the farthest proposals, beyond the small model's limit.
    """

    boxes: Boxes
    frame_id: str
    skipped: str | None
    stats: FrameStats
    timings: Timings
    prepared: ModelInputs = field(repr=False)
    network_boxes: Boxes = field(repr=False)
    candidates: Boxes | None = field(repr=False)
    proposals_dropped: int = field(repr=False)

    @property
    def frames(self) -> CloudFrames:
        """The frames of the cloud, the network and the boxes, and the transforms between them."""
        return self.prepared.frames


class Detector:
    """Finds road users in one cloud. Create one per thread, with `Detector.load`."""

    def __init__(
        self,
        model: Model,
        config: Config,
        *,
        reuse_buffers: bool = False,
        network: Network | None = None,
    ) -> None:
        self.model, self.config, self.reuse_buffers = model, config, reuse_buffers
        self._sensors = SensorsByStream(config, reuse_buffers=reuse_buffers, clouds_to_check=1)
        self.runner = load_runner(model, config, reuse_buffers=reuse_buffers, network=network)
        self.network = self.runner.network
        self._postprocess = Postprocessor(config)
        self._once = Throttle()
        _compile_point_counting(config)

    @classmethod
    def load(
        cls,
        model: ModelName = None,
        config: Config | None = None,
        *,
        reuse_buffers: bool = False,
        **parameters: Any,
    ) -> "Detector":
        """Load a model, and run it once to see that it works.

        Args:
            model: `"autoware"`, `"builtin"`, a model folder or an .onnx file. None is Autoware's if
                it is on disk, else the built-in one.
            config: Parameters. Those that were set explicitly override the model folder's.
            reuse_buffers: Saves time, but a result's arrays then last only until the next call.
            **parameters: Single parameters by name. They replace all others.

        Raises:
            ConfigError: A parameter is unknown or wrong, or `tracking` is on.
            ModelError: The model cannot be found or loaded, or does not fit the parameters.
            SetupError: The machine lacks what the parameters ask for, such as a GPU.
        """
        given = config.as_dict(only_given=True) if config else {}
        found, config = resolve_model(model, {**given, **parameters})
        if config.tracking:
            raise ConfigError(
                "Parameter tracking is true, but a Detector sees one cloud at a time and cannot track. "
                "Use Pipeline.load(..., tracking=True), or detect_recording(..., track=True)."
            )
        return cls(found, config, reuse_buffers=reuse_buffers)

    def __call__(
        self,
        points: Any,
        *,
        sweeps: Iterable[Sweep] = (),
        stream: Stream | None = None,
        sampling_offset: int | None = None,
        model_from_cloud: ArrayLike | None = None,
    ) -> DetectionResult:
        """Detect in one frame. The arguments are those of a call of `Preprocessor`.

        Returns:
            The boxes, with the highest score first, or the reason why the frame was skipped.

        Raises:
            FrameError: The points or the poses are unusable, or the network failed on this frame.
        """
        cloud = self._sensors.process(points, sweeps, stream, model_from_cloud)
        return self.find_boxes(cloud, sampling_offset=sampling_offset)

    def find_boxes(
        self,
        cloud: PreparedCloud,
        *,
        with_candidates: bool = False,
        sampling_offset: int | None = None,
    ) -> DetectionResult:
        """Run the model and the post-processing on a cloud that a `Sensor` has prepared."""
        started_s, inputs = cloud.started_s, self.runner.prepare(cloud, sampling_offset)
        prepared_s = inferred_s = perf_counter()
        boxes, candidates, dropped = Boxes.empty(), None, 0
        if not inputs.skipped:
            tensors, dropped = self.runner.run(inputs.pillars)
            outputs, inferred_s = unpack_outputs(tensors), perf_counter()
            if overflow := describe_overflow(inputs.stats(), dropped):
                self._once.warn("overflow", overflow)
            boxes = self._drop_sparse_boxes(self._postprocess(*outputs), inputs)
            if with_candidates:
                candidates = self._drop_sparse_boxes(
                    self._postprocess.find_candidates(*outputs), inputs
                )
        published = inputs.frames.to_output_frame(boxes)
        ended_s = perf_counter()

        timings = Timings(
            preprocess_ms=1e3 * (prepared_s - started_s),
            inference_ms=1e3 * (inferred_s - prepared_s),
            postprocess_ms=1e3 * (ended_s - inferred_s),
            total_ms=1e3 * (ended_s - started_s),
        )
        frame_id = inputs.frames.output_frame_id
        return DetectionResult(
            published,
            frame_id,
            inputs.skipped,
            inputs.stats(),
            timings,
            inputs,
            boxes,
            candidates,
            dropped,
        )

    @property
    def mount(self) -> tuple[float, ...]:
        """The mount that the last call has used: x, y, z (m), roll, pitch, yaw (degrees)."""
        return self._sensors.last.mount

    def tune(self, **thresholds: Any) -> None:
        """Change the thresholds on scores, yaws, points and overlaps, from the next frame on.

        Raises:
            ConfigError: A value is wrong, or the parameter is fixed at load. Nothing has changed.
        """
        if fixed := [name for name in Config.by_ros_name(thresholds) if not is_tunable(name)]:
            raise ConfigError(f"Parameter {fixed[0]} is fixed at load. Load the detector again.")
        config = self.config.replace(**thresholds)
        if len(config.yaw_norm_thresholds) != len(config.class_names):
            raise ConfigError(
                f"Parameter yaw_norm_thresholds is {list(config.yaw_norm_thresholds)}: "
                f"it needs one entry for each of the {len(config.class_names)} classes."
            )
        _compile_point_counting(config)
        self.config, self._postprocess = config, Postprocessor(config)

    def _drop_sparse_boxes(self, boxes: Boxes, prepared: ModelInputs) -> Boxes:
        if not self.config.min_points_per_box:
            return boxes
        return boxes[count_points(boxes, prepared.points) >= self.config.min_points_per_box]


def _compile_point_counting(config: Config) -> None:
    if config.min_points_per_box:
        compile_late_kernels(count_points.__module__)


class Runner(ABC):
    """A network with the steps around it. Each thread needs its own, but they may share a network."""

    def __init__(self, network: Network, config: Config) -> None:
        self.network, self.config = network, config

    def prepare(self, cloud: PreparedCloud, sampling_offset: int | None = None) -> ModelInputs:
        """Build a frame's pillars, count them, and decide whether the frame is skipped."""
        return ModelInputs.build(cloud, self.voxelize, self.config, sampling_offset)

    @abstractmethod
    def voxelize(self, cloud: DensifiedCloud) -> AnyPillars:
        """Build what `run` takes."""

    @abstractmethod
    def run(self, pillars: Any) -> Outputs:
        """Run the model on one frame's pillars. Raises InferenceError."""


def load_runner(
    model: Model, config: Config, *, reuse_buffers: bool = False, network: Network | None = None
) -> Runner:
    """Return the runner for a model's kind. Its network is loaded, unless it is given."""
    if model.is_small:
        return _SmallRunner(network or Network(model, config), config)
    voxelize = select_voxelizer(config, reuse_buffers)
    return _TransFusionRunner(network or Network(model, config), config, voxelize)


class _TransFusionRunner(Runner):
    def __init__(
        self, network: Network, config: Config, voxelize: Callable[[DensifiedCloud], Pillars]
    ) -> None:
        super().__init__(network, config)
        self._voxelize = voxelize
        self._keeps_inputs_on_gpu = config.preprocess_device == "cuda" and network.provider != "cpu"
        if self._keeps_inputs_on_gpu:
            check_binding(network, config)

    def voxelize(self, cloud: DensifiedCloud) -> Pillars:
        """If the pillars do not all fit, keep the nearest ones, and not the grid's first rows."""
        every = self._voxelize(cloud)
        if every.found == every.kept or self.config.autoware_compat:
            return every
        near = self._voxelize(
            DensifiedCloud.from_rows(drop_farthest_cells(cloud.rows, self.config))
        )
        return replace(near, found=every.found, out_of_range=every.out_of_range)

    def run(self, pillars: Pillars) -> Outputs:
        if self._keeps_inputs_on_gpu and pillars.device_tensors:
            return Outputs(self.network.session.run_bound(pillars.device_tensors))
        return Outputs(self.network(pillars.tensors))


@dataclass
class _SmallPillars:
    """The small model's pillars, with the members of `frame_stats.AnyPillars`. None is ever full."""

    grouped: "cells.Pillars"
    found: int
    kept: int
    out_of_range: int
    ground: "GroundMap | None"
    beyond_full: int = 0
    lost_in_shuffle: int = 0

    @property
    def tensors(self) -> Tensors:
        from transfusion_py.network.small.cells import build_cells

        return build_cells(self.grouped).inputs._asdict()


class _SmallRunner(Runner):
    def __init__(self, network: Network, config: Config) -> None:
        # Imported late, because TransFusion should not wait for these kernels.
        from transfusion_py.network.small import stages

        super().__init__(network, config)
        self._stages = stages

    def voxelize(self, cloud: DensifiedCloud) -> _SmallPillars:
        grouped = self._stages.group_points(cloud.finite_rows, self.config)
        count, out_of_range = grouped.count, grouped.out_of_range
        not_finite = cloud.count - len(grouped.points)
        return _SmallPillars(grouped, count, count, out_of_range + not_finite, grouped.ground)

    def run(self, pillars: _SmallPillars) -> Outputs:
        return self._stages.run_stages(pillars.grouped, self.config, *self.network.sessions)
