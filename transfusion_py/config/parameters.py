"""Every parameter, with its type, limits and default. The node and the command line share it."""

import difflib
import logging
import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from transfusion_py.config.values import (
    MOUNT_RULE,
    build_parameter_error,
    explain_validation_error,
    flatten_parameters,
    normalise_value,
)
from transfusion_py.errors import ConfigError

log = logging.getLogger(__name__)

MODEL_PATH_VARIABLE = "$(var model_path)"
MODEL_NAME_VARIABLE, MODEL_NAME = "$(var model_name)", "transfusion"
MAX_GRID_CELLS = 8192 * 8192
MAX_POINTS = 50_000_000  # in one cloud

_RETIRED = {
    "iou_nms_target_class_names": "since Autoware 0.40 the IoU NMS looks at all classes",
}

# Autoware's remapping by footprint, as index 8 * from + to: (minimum, maximum area in m²).
_REMAPS = {10: (12.1, 36.0), 12: (36.0, 999.999), 20: (36.0, 999.999), 28: (36.0, 999.999)}

THRESHOLDS = "detection_score_thresholds"
DISTANCES = f"{THRESHOLDS}.distance_bin_upper_limits"
CLASS_SCORES = f"{THRESHOLDS}.min_confidence_scores"

# The parameters that may change while a detector runs, besides all those under THRESHOLDS.
_TUNABLE = (
    "score_threshold",
    "yaw_norm_thresholds",
    "circle_nms_dist_threshold",
    "iou_nms_search_distance_2d",
    "iou_nms_threshold",
    "min_points_per_box",
)

Scores = tuple[Annotated[float, Field(ge=0, le=1)], ...]
Positive = Annotated[float, Field(gt=0)]
AreaBound = Annotated[float, Field(allow_inf_nan=True)]


def _declare(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


def _declare_class_scores(label: str) -> Any:
    return _declare(
        (),
        f"A threshold for each distance bin, in place of `score_threshold` for {label}.",
        alias=f"{CLASS_SCORES}.{label}",
    )


def is_tunable(name: str) -> bool:
    """Tell whether the parameter of this ROS name may change while a detector runs."""
    return name in _TUNABLE or name.startswith(THRESHOLDS)


class Config(BaseModel):
    """The parameters of the detector and the node. docs/parameters.md lists them with their units.

    `Config()` has Autoware's shipped values, and a keyword sets any parameter by its name. A name
    or a value that is wrong raises ConfigError.
    """

    model_config = ConfigDict(
        frozen=True,
        strict=True,
        extra="forbid",
        allow_inf_nan=False,
        populate_by_name=True,
        protected_namespaces=(),
    )

    # transfusion.param.yaml
    trt_precision: Literal["fp32", "fp16", "int8"] = _declare(
        "fp16", "Precision of the TensorRT provider."
    )
    cloud_capacity: int = _declare(
        2_000_000, "A densified cloud holds fewer points than this.", ge=1, le=MAX_POINTS
    )
    onnx_path: str = _declare(f"{MODEL_PATH_VARIABLE}/transfusion.onnx", "The network's file.")
    engine_path: str = _declare(
        f"{MODEL_PATH_VARIABLE}/transfusion.engine",
        "TensorRT engines are kept in a folder beside this file, which is never written.",
    )
    densification_num_past_frames: int = _declare(
        1, "Past sweeps added to each cloud. 0 needs no poses.", ge=0, le=100
    )
    densification_world_frame_id: str = _declare(
        "map", "The fixed frame through which past sweeps are moved.", min_length=1
    )
    circle_nms_dist_threshold: float = _declare(
        0.5, "A box closer than this (m) to a better one is removed.", ge=0
    )
    iou_nms_search_distance_2d: float = _declare(
        10.0, "Boxes within this distance (m) are compared by IoU.", ge=0
    )
    iou_nms_threshold: float = _declare(
        0.1, "A box that overlaps a better one by more than this is removed.", ge=0, le=1
    )
    yaw_norm_thresholds: tuple[Annotated[float, Field(ge=0, lt=1)], ...] = _declare(
        (0.3, 0.3, 0.3, 0.3, 0.0),
        "For each class, a box whose (sin, cos) of the yaw has a smaller norm is removed.",
    )
    score_threshold: float = _declare(0.1, "Boxes must score more than this.", ge=0, le=1)

    # transfusion_ml_package.param.yaml
    class_names: tuple[str, ...] = _declare(
        ("CAR", "TRUCK", "BUS", "BICYCLE", "PEDESTRIAN"), "The network's classes.", min_length=1
    )
    voxels_num: tuple[Annotated[int, Field(ge=0)], ...] = _declare(
        (5000, 30000, 60000),
        "The min, opt and max pillar count of Autoware's TensorRT profile.",
        min_length=3,
        max_length=3,
    )
    point_cloud_range: tuple[Annotated[float, Field(ge=-1e6, le=1e6)], ...] = _declare(
        (-92.16, -92.16, -3.0, 92.16, 92.16, 7.0),
        "Minimum x, y, z, then maximum x, y, z (m) that the network sees.",
        min_length=6,
        max_length=6,
    )
    voxel_size: tuple[Annotated[float, Field(ge=1e-3)], ...] = _declare(
        (0.24, 0.24, 10.0), "A pillar's size in x, y, z (m).", min_length=3, max_length=3
    )
    num_proposals: int = _declare(500, "The number of boxes that the network proposes.", ge=1)

    # detection_class_remapper.param.yaml
    allow_remapping_by_area_matrix: tuple[int, ...] = _declare(
        tuple(int(i in _REMAPS) for i in range(64)),
        "Square matrix, a row for each label: non-zero lets it become the column's label.",
    )
    min_area_matrix: tuple[AreaBound, ...] = _declare(
        tuple(_REMAPS.get(i, (0.0, 0.0))[0] for i in range(64)),
        "Minimum footprint (m²) for each remapping.",
    )
    max_area_matrix: tuple[AreaBound, ...] = _declare(
        tuple(_REMAPS.get(i, (0.0, 0.0))[1] for i in range(64)),
        "Maximum footprint (m²) for each remapping.",
    )

    # transfusion_common.param.yaml, and the launch file
    max_allowed_processing_time_ms: Positive = _declare(
        200.0,
        "A slower frame turns the diagnostic status to WARN.",
        alias="diagnostics.max_allowed_processing_time_ms",
    )
    max_acceptable_consecutive_delay_ms: float = _declare(
        1000.0,
        "If frames stay too slow for longer than this, the diagnostic status turns to ERROR.",
        alias="diagnostics.max_acceptable_consecutive_delay_ms",
        ge=0,
    )
    validation_callback_interval_ms: Positive = _declare(
        100.0,
        "Time between two diagnostic messages.",
        alias="diagnostics.validation_callback_interval_ms",
    )
    build_only: bool = _declare(False, "The node loads the model, builds its engine and ends.")

    # transfusion_py.param.yaml
    sampling_mode: Literal["clean", "autoware_compat"] = _declare(
        "clean", "`clean` uses every point; `autoware_compat` copies the C++ node's defects."
    )
    sampling_offset: int = _declare(
        0,
        "The index at which `autoware_compat` starts in its shuffle table. Below `cloud_capacity`.",
        ge=0,
    )
    pillar_sampling: Literal["first", "spread"] = _declare(
        "first", "Which 20 points a full pillar keeps. `spread` spaces them evenly over all."
    )
    execution_provider: Literal["auto", "tensorrt", "cuda", "cpu"] = _declare(
        "auto", "`auto` takes the best that loads. A named one that fails is an error."
    )
    num_threads: int = _declare(0, "The network's threads. 0: all usable cores.", ge=0, le=1024)
    optimize_graph: bool = _declare(True, "false runs the model's file as it is.")
    preprocess_device: Literal["cpu", "cuda"] = _declare(
        "cpu", "Where pillars are built. `cuda` needs the extra `cuda12` or `cuda13`."
    )
    message_package: Literal[
        "auto", "autoware_perception_msgs", "autoware_auto_perception_msgs", "vision_msgs"
    ] = _declare(
        "auto",
        "The package of the output messages. `auto` takes the first that is installed, of "
        "autoware_auto_perception_msgs, autoware_perception_msgs and vision_msgs.",
    )
    auto_setup: bool = _declare(
        True,
        "Find the mount, the poses and the intensity's scale where none are given. With false, "
        "clouds are taken as the C++ node takes them. See [sensors](sensors.md).",
    )
    deskew: bool = _declare(
        True, "With `auto_setup`, correct a raw sweep for the sensor's motion by its points' times."
    )
    model_frame_id: str = _declare(
        "", "Move clouds into this frame, by tf or `mount`, and publish in it. Empty: their own."
    )
    mount: tuple[float, ...] | Literal["auto"] = _declare(
        (),
        "x, y, z (m), roll, pitch, yaw (degrees) in `base_link` of a sensor that has no tf. "
        "`auto` finds z, roll and pitch from the ground.",
    )
    ego_crop: tuple[float, ...] = _declare(
        (),
        "A box on the vehicle whose points are dropped: minimum x, y, z, then maximum x, y, z (m).",
    )
    intensity_field: str = _declare(
        "", "The field to read as intensity. Empty: found by name. `none`: the sensor has none."
    )
    intensity_scale: float = _declare(
        1.0, "The factor that brings intensity to 0 to 255.", ge=1e-12, le=1e12
    )
    drop_zero_points: bool = _declare(
        True, "Drop rows with x = y = z = 0. `autoware_compat` keeps them, as the C++ node does."
    )
    densification_max_age_s: float = _declare(
        0.0, "Past sweeps older than this (s) are left out. 0: no limit.", ge=0
    )
    extra_input_topics: tuple[str, ...] = _declare(
        (), "The topics of further lidars, whose clouds are merged with the first through tf."
    )
    input_reliability: Literal["best_effort", "reliable"] = _declare(
        "best_effort", "Reliability of the cloud subscription."
    )
    input_depth: int = _declare(5, "Queue depth of the cloud subscription.", ge=1, le=1000)
    min_points_per_box: int = _declare(0, "A box with fewer densified points is removed.", ge=0)
    tracking: bool = _declare(
        False,
        "Follow objects over time, and give them ids and velocities. See [tracking](tracking.md).",
    )
    distance_bin_upper_limits: tuple[Positive, ...] = _declare(
        (),
        "The upper limits (m) of the distance bins, in rising order. A class with thresholds has "
        "no boxes beyond the last.",
        alias=DISTANCES,
    )
    unknown_scores: Scores = _declare_class_scores("UNKNOWN")
    car_scores: Scores = _declare_class_scores("CAR")
    truck_scores: Scores = _declare_class_scores("TRUCK")
    bus_scores: Scores = _declare_class_scores("BUS")
    trailer_scores: Scores = _declare_class_scores("TRAILER")
    motorcycle_scores: Scores = _declare_class_scores("MOTORCYCLE")
    bicycle_scores: Scores = _declare_class_scores("BICYCLE")
    pedestrian_scores: Scores = _declare_class_scores("PEDESTRIAN")

    def __init__(self, /, **parameters: Any) -> None:
        self._validate(parameters)
        _check_combination(self)

    def _validate(self, parameters: Mapping[str, Any]) -> None:
        plain = self.by_ros_name(parameters)
        try:
            super().__init__(**plain)
        except ValidationError as error:
            raise ConfigError(explain_validation_error(error, plain)) from error

    @classmethod
    def by_ros_name(cls, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parameters under their ROS names, normalised. Unknown ones are refused."""
        ros_names = {attribute: name for name, attribute in cls.names().items()}
        known = {}
        for name, value in flatten_parameters(parameters):
            if name in _RETIRED:
                log.warning("Parameter %s is retired and ignored: %s.", name, _RETIRED[name])
            elif name in ros_names or name in ros_names.values():
                known[ros_names.get(name, name)] = normalise_value(name, value)
            else:
                near = difflib.get_close_matches(name, ros_names.values(), n=1)
                hint = f"Did you mean {near[0]}?" if near else "docs/parameters.md lists them all."
                raise ConfigError(f"There is no parameter {name}. {hint}")
        return known

    @classmethod
    def check_alone(cls, name: str, value: Any) -> None:
        """Check one parameter's name and value, without the rules that involve other parameters."""
        if name not in _RETIRED:
            cls.__new__(cls)._validate({name: value})

    @classmethod
    def names(cls) -> dict[str, str]:
        """Return each parameter's ROS name, with the attribute that holds it."""
        return {field.alias or name: name for name, field in cls.model_fields.items()}

    @classmethod
    def knows(cls, name: str) -> bool:
        """Tell whether this is a parameter's ROS name, or once was."""
        return name in cls.names() or name in _RETIRED

    def as_dict(self, *, only_given: bool = False) -> dict[str, Any]:
        """Return the parameters by their ROS names: all, or only those that were set explicitly."""
        return self.model_dump(by_alias=True, exclude_unset=only_given)

    def replace(self, **parameters: Any) -> "Config":
        """Return a copy with some parameters changed. Raises ConfigError if one is wrong."""
        return Config(**{**self.as_dict(only_given=True), **self.by_ros_name(parameters)})

    @property
    def autoware_compat(self) -> bool:
        """Whether the C++ node's defects are copied."""
        return self.sampling_mode == "autoware_compat"

    @property
    def sets_itself_up(self) -> bool:
        """Whether `auto_setup` is in force, which `autoware_compat` rules out."""
        return self.auto_setup and not self.autoware_compat

    @property
    def grid_size(self) -> tuple[int, int]:
        """The number of pillars along x and y. It is rounded, since 120 / 0.3 truncates to 399."""
        low, high, size = self.point_cloud_range[:2], self.point_cloud_range[3:5], self.voxel_size
        x, y = (round((high[i] - low[i]) / size[i]) for i in range(2))
        return x, y

    @property
    def fixed_mount(self) -> tuple[float, ...]:
        """The mount's six numbers. The tuple is empty if there is no mount, or if it is `auto`."""
        return () if self.mount == "auto" else self.mount

    @property
    def class_scores(self) -> dict[str, tuple[float, ...]]:
        """The score threshold of each distance bin, by class. Classes without any are left out."""
        rows = {
            name.removeprefix(f"{CLASS_SCORES}."): getattr(self, attribute)
            for name, attribute in self.names().items()
            if name.startswith(CLASS_SCORES)
        }
        return {label: row for label, row in rows.items() if row}

    def check_sampling_offset(self, offset: int) -> None:
        """Refuse an offset that this sampling mode and capacity do not allow."""
        if offset and not self.autoware_compat:
            rule = "only sampling_mode autoware_compat shuffles, so set that or use 0"
            raise build_parameter_error("sampling_offset", offset, rule)
        if not 0 <= offset < self.cloud_capacity:
            rule = f"it must be from 0 to {self.cloud_capacity - 1}, below cloud_capacity"
            raise build_parameter_error("sampling_offset", offset, rule)


def _check_combination(config: Config) -> None:
    """Refuse values that are valid alone, but contradict each other."""
    for name in ("point_cloud_range", "ego_crop"):
        _check_box(name, getattr(config, name))
    if not 1 <= math.prod(config.grid_size) <= MAX_GRID_CELLS:
        rule = "it gives {} x {} cells; 1 to {} are allowed".format(
            *config.grid_size, MAX_GRID_CELLS
        )
        raise build_parameter_error("voxel_size", config.voxel_size, rule)
    minimum, _, maximum = config.voxels_num
    if minimum > maximum:
        rule = "the first (minimum) must not exceed the last (maximum)"
        raise build_parameter_error("voxels_num", config.voxels_num, rule)
    if len(config.fixed_mount) not in (0, 6):
        raise build_parameter_error("mount", config.mount, MOUNT_RULE)
    if config.pillar_sampling == "spread" and config.autoware_compat:
        rule = "sampling_mode autoware_compat shuffles the points itself, so set that to clean"
        raise build_parameter_error("pillar_sampling", config.pillar_sampling, rule)
    config.check_sampling_offset(config.sampling_offset)
    _check_remapping(config)
    _check_class_scores(config)


def _check_box(name: str, bounds: tuple[float, ...]) -> None:
    if len(bounds) not in (0, 6):
        raise build_parameter_error(
            name, bounds, "it needs six numbers: minimum x, y, z, then maximum x, y, z"
        )
    if any(low >= high for low, high in zip(bounds[:3], bounds[3:], strict=True)):
        raise build_parameter_error(
            name, bounds, "each of the first three must be below its maximum"
        )


def _check_remapping(config: Config) -> None:
    allowed = config.allow_remapping_by_area_matrix
    if math.isqrt(len(allowed)) ** 2 != len(allowed) or len(allowed) > 255**2:
        rule = "it must be a square matrix, row by row"
        raise build_parameter_error("allow_remapping_by_area_matrix", allowed, rule)
    for name in ("min_area_matrix", "max_area_matrix"):
        if len(getattr(config, name)) != len(allowed):
            rule = f"it needs {len(allowed)} entries, as allow_remapping_by_area_matrix"
            raise build_parameter_error(name, getattr(config, name), rule)


def _check_class_scores(config: Config) -> None:
    distances = config.distance_bin_upper_limits
    if any(near >= far for near, far in pairwise(distances)):
        raise build_parameter_error(
            DISTANCES, distances, "each must be greater than the one before"
        )
    for label, row in config.class_scores.items():
        if len(row) != len(distances):
            rule = f"it needs one entry for each of the {len(distances)} {DISTANCES}"
            raise build_parameter_error(f"{CLASS_SCORES}.{label}", row, rule)
        if label not in (*config.class_names, "UNKNOWN"):
            rule = f"rows are for the network's classes, {', '.join(config.class_names)}"
            raise build_parameter_error(f"{CLASS_SCORES}.{label}", row, rule)
