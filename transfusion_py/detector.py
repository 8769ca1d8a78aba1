"""The whole line from points to boxes. The node and the replay are two thin callers of it."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from transfusion_py.config import Config
from transfusion_py.errors import ConfigError, InferenceError, PoseError, SetupError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.geometry.ground import ground_advice, ground_height
from transfusion_py.geometry.pose_history import PoseLookup
from transfusion_py.geometry.transforms import Transform
from transfusion_py.network.models import Model, ModelName, find_model
from transfusion_py.network.session import Network, Tensors
from transfusion_py.postprocess.postprocessor import Postprocessor
from transfusion_py.preprocess.cuda.start import CURE, trial_sweeps
from transfusion_py.preprocess.densify import Stream, Sweep, gather
from transfusion_py.preprocess.prepared import Prepared
from transfusion_py.preprocess.preprocessor import Preprocessor

log = logging.getLogger(__name__)

# The parameters that `Detector.tune` can change.
TUNABLE = (
    "score_threshold",
    "yaw_norm_thresholds",
    "circle_nms_dist_threshold",
    "iou_nms_search_distance_2d",
    "iou_nms_threshold",
)
_GROUND_TRIES = 10


@dataclass(frozen=True, eq=False)
class Result:
    """One frame's boxes. If `skipped` gives a reason, there are none and the road is unknown."""

    boxes: Boxes
    frame_id: str  # of the boxes
    skipped: str | None
    stats: dict[str, Any]
    timings: dict[str, float]  # preprocess_ms, inference_ms, postprocess_ms, total_ms
    prepared: Prepared = field(repr=False)


class Detector:
    """Finds road users in clouds. Make one with `Detector.load`; give each thread its own."""

    def __init__(
        self,
        model: Model,
        config: Config,
        *,
        reuse_buffers: bool = False,
        threads: int | None = None,
    ) -> None:
        self.model, self.config = model, config
        self.preprocess = Preprocessor(config, reuse_buffers=reuse_buffers)
        self.network = Network(model, config, threads)
        self._postprocess = Postprocessor(config)
        self._cloud_from_base = np.linalg.inv(transforms.from_euler(*config.mount))
        self._ground_tries = _GROUND_TRIES
        if config.preprocess_device == "cuda":
            self._check_binding()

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
        given = {**(config.as_dict(only_given=True) if config else {}), **parameters}
        return cls(*resolve(model, given), reuse_buffers=reuse_buffers)

    def __call__(
        self,
        points: Any,
        *,
        sweeps: Iterable[Sweep] = (),
        stream: Stream | None = None,
        sampling_offset: int | None = None,
        model_from_cloud: ArrayLike | None = None,
    ) -> Result:
        """Detect in one frame. The arguments are those of `Preprocessor`."""
        start = perf_counter()
        prepared = self.preprocess(
            points,
            sweeps=sweeps,
            stream=stream,
            sampling_offset=sampling_offset,
            model_from_cloud=model_from_cloud,
        )
        self._check_ground(prepared)
        boxes, voxelized = Boxes.of(), perf_counter()
        inferred = voxelized
        if not prepared.skipped:
            outputs = self._infer(prepared)
            inferred = perf_counter()
            boxes = self._postprocess(**outputs)
        frame_id = prepared.frame_id
        if self.config.mount:
            boxes, frame_id = boxes.moved(self._cloud_from_base).rounded(), prepared.cloud_frame_id
        end = perf_counter()
        timings = {
            "preprocess_ms": 1e3 * (voxelized - start),
            "inference_ms": 1e3 * (inferred - voxelized),
            "postprocess_ms": 1e3 * (end - inferred),
            "total_ms": 1e3 * (end - start),
        }
        return Result(boxes, frame_id, prepared.skipped, prepared.stats(), timings, prepared)

    def tune(self, **thresholds: Any) -> None:
        """Change the score, yaw and NMS thresholds, from the next frame on."""
        if fixed := [name for name in thresholds if name not in TUNABLE]:
            raise ConfigError(f"Parameter {fixed[0]} is fixed at load. Load the detector again.")
        config = self.config.replace(**thresholds)
        if len(config.yaw_norm_thresholds) != len(config.class_names):
            raise ConfigError(
                f"Parameter yaw_norm_thresholds is {list(config.yaw_norm_thresholds)}: "
                f"it needs one entry for each of the {len(config.class_names)} classes."
            )
        self.config, self._postprocess = config, Postprocessor(config)

    def _infer(self, prepared: Prepared) -> Tensors:
        if prepared.device_inputs and self.network.provider != "cpu":
            return self.network.run_bound(prepared.device_inputs)
        return self.network(prepared.onnx_inputs())

    def _check_binding(self) -> None:
        """The network must answer the GPU's tensors as it answers the CPU's."""
        config = self.config.replace(sampling_mode="clean", sampling_offset=0, mount=())
        rows = gather(trial_sweeps(config), in_place=False)
        prepared = Preprocessor(config)(rows)
        try:
            theirs = self._infer(prepared)
        except InferenceError as error:
            raise SetupError(
                f"The network does not take tensors on the GPU. {error} {CURE}."
            ) from None
        ours = self.network(
            Preprocessor(config.replace(preprocess_device="cpu"))(rows).onnx_inputs()
        )
        if wrong := [
            name for name in ours if not np.allclose(ours[name], theirs[name], 1e-3, 1e-3)
        ]:
            raise SetupError(
                f"With the CUDA kernels, {', '.join(wrong)} differ. {CURE}, and report it."
            )

    def _check_ground(self, prepared: Prepared) -> None:
        if self._ground_tries:
            height = ground_height(prepared.points)
            self._ground_tries = self._ground_tries - 1 if height is None else 0
            if height is not None and (advice := ground_advice(height, self.config)):
                log.warning(advice)


def resolve(model: ModelName, given: dict[str, Any]) -> tuple[Model, Config]:
    """The model that a name and parameters mean, and its complete parameters."""
    for name, value in given.items():  # before any download
        Config.check_alone(name, value)
    found = find_model(model, str(given.get("onnx_path", "")))
    return found, found.configure(given)


def needs_tf(config: Config) -> bool:
    """Whether `locate` will look anything up."""
    return bool(config.densification_num_past_frames or config.model_frame_id)


def locate(
    config: Config, frame_id: str, stamp_ns: int, lookup: PoseLookup, *, alone: bool = False
) -> tuple[Transform | None, Transform | None]:
    """Look up what a cloud needs: world_from_cloud and model_from_cloud, each None if needless.

    A cloud that stands `alone` has no past sweeps, and so needs no place in the world.
    """
    world_from_cloud = model_from_cloud = None
    if config.densification_num_past_frames and not alone:
        world, source = (
            config.densification_world_frame_id,
            transforms.BASE_FRAME if config.mount else frame_id,
        )
        try:
            world_from_cloud = lookup(world, source, stamp_ns) @ transforms.from_euler(
                *config.mount
            )
        except PoseError as error:
            raise PoseError(
                f"There is no pose of '{source}' in '{world}'. {error} "
                "To detect without poses, use -p densification_num_past_frames:=0."
            ) from None
    if config.model_frame_id and config.model_frame_id != frame_id:
        try:
            model_from_cloud = lookup(config.model_frame_id, frame_id, stamp_ns)
        except PoseError as error:
            raise PoseError(
                f"The cloud cannot be moved into model_frame_id '{config.model_frame_id}'. {error} "
                "For a sensor without tf, use mount instead."
            ) from None
    return world_from_cloud, model_from_cloud
