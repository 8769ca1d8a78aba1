"""The whole line from points to boxes. The node and the replay are two thin callers of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, TypedDict

from numpy.typing import ArrayLike

from transfusion_py.config import Config
from transfusion_py.config.parameters import is_tunable
from transfusion_py.errors import ConfigError
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.geometry.containment import count_points
from transfusion_py.geometry.mount import GroundWatch
from transfusion_py.network.models import Model, ModelName, resolve_model
from transfusion_py.network.network import Network
from transfusion_py.network.spec import Tensors
from transfusion_py.postprocess.postprocessor import Postprocessor
from transfusion_py.preprocess.cuda.start import check_binding
from transfusion_py.preprocess.densify import Stream, Sweep
from transfusion_py.preprocess.frame_stats import FrameStats
from transfusion_py.preprocess.preprocessor import Preprocessor
from transfusion_py.preprocess.result import PreprocessResult


class Timings(TypedDict):
    """How long one frame's stages took."""

    preprocess_ms: float
    inference_ms: float
    postprocess_ms: float
    total_ms: float


@dataclass(frozen=True, eq=False)
class DetectionResult:
    """One frame's boxes. If `skipped` gives a reason, there are none and the road is unknown."""

    boxes: Boxes
    frame_id: str  # of the boxes
    skipped: str | None
    stats: FrameStats
    timings: Timings
    prepared: PreprocessResult = field(repr=False)
    network_boxes: Boxes = field(repr=False)  # the same boxes, upright in `prepared.frame_id`


class Detector:
    """Finds road users in clouds. Make one with `Detector.load`; give each thread its own."""

    def __init__(
        self,
        model: Model,
        config: Config,
        *,
        reuse_buffers: bool = False,
        network: Network | None = None,
    ) -> None:
        self.model, self.config = model, config
        self.preprocess = Preprocessor(config, reuse_buffers=reuse_buffers)
        self.frames = self.preprocess.frames
        self.network = network or Network(model, config)
        self._postprocess = Postprocessor(config)
        self._ground_watch = GroundWatch(config)
        self._binds = config.preprocess_device == "cuda" and self.network.provider != "cpu"
        if self._binds:
            check_binding(self.network, config)

    @classmethod
    def load(
        cls,
        model: ModelName = None,
        config: Config | None = None,
        *,
        reuse_buffers: bool = False,
        **parameters: Any,
    ) -> "Detector":
        """Load `"autoware"`, `"builtin"`, a model folder or an .onnx file.

        The parameters in the model's folder replace the defaults. Those set in `config` replace
        these in turn, and keywords replace all.
        """
        given = config.as_dict(only_given=True) if config else {}
        return cls(*resolve_model(model, {**given, **parameters}), reuse_buffers=reuse_buffers)

    def __call__(
        self,
        points: Any,
        *,
        sweeps: Iterable[Sweep] = (),
        stream: Stream | None = None,
        sampling_offset: int | None = None,
        model_from_cloud: ArrayLike | None = None,
    ) -> DetectionResult:
        """Detect in one frame. The arguments are those of `Preprocessor`."""
        start = perf_counter()
        prepared = self.preprocess(
            points,
            sweeps=sweeps,
            stream=stream,
            sampling_offset=sampling_offset,
            model_from_cloud=model_from_cloud,
        )
        self._ground_watch.look_at(lambda: prepared.points)
        voxelized = inferred = perf_counter()
        boxes = Boxes.empty()
        if not prepared.skipped:
            outputs = self._infer(prepared)
            inferred = perf_counter()
            boxes = self._with_enough_points(self._postprocess(**outputs), prepared)
        published = self.frames.published(boxes)
        end = perf_counter()

        timings = Timings(
            preprocess_ms=1e3 * (voxelized - start),
            inference_ms=1e3 * (inferred - voxelized),
            postprocess_ms=1e3 * (end - inferred),
            total_ms=1e3 * (end - start),
        )
        is_moved_back = self.frames.network_from_output is not None
        frame_id = prepared.cloud_frame_id if is_moved_back else prepared.frame_id
        return DetectionResult(
            published, frame_id, prepared.skipped, prepared.stats(), timings, prepared, boxes
        )

    @property
    def mount(self) -> tuple[float, ...]:
        """The mount in use, which with `mount="auto"` is the one found so far."""
        return self.frames.mount

    def tune(self, **thresholds: Any) -> None:
        """Change the thresholds on scores, yaws, points and overlaps, from the next frame on."""
        if fixed := [name for name in Config.by_ros_name(thresholds) if not is_tunable(name)]:
            raise ConfigError(f"Parameter {fixed[0]} is fixed at load. Load the detector again.")
        config = self.config.replace(**thresholds)
        if len(config.yaw_norm_thresholds) != len(config.class_names):
            raise ConfigError(
                f"Parameter yaw_norm_thresholds is {list(config.yaw_norm_thresholds)}: "
                f"it needs one entry for each of the {len(config.class_names)} classes."
            )
        self.config, self._postprocess = config, Postprocessor(config)

    def _infer(self, prepared: PreprocessResult) -> Tensors:
        if self._binds and prepared.device_inputs:
            return self.network.session.run_bound(prepared.device_inputs)
        return self.network(prepared.onnx_inputs())

    def _with_enough_points(self, boxes: Boxes, prepared: PreprocessResult) -> Boxes:
        if not self.config.min_points_per_box:
            return boxes
        return boxes[count_points(boxes, prepared.points) >= self.config.min_points_per_box]
