"""The names, shapes and limits of a TransFusion model's six tensors.

Every other module takes them from here. Pre-processing imports this module, so it must not import
ONNX Runtime.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.errors import ModelError

Tensors = dict[str, NDArray[Any]]

POINTS_PER_PILLAR = 20
POINT_COLUMNS = 5  # x, y, z, intensity and time lag
COORS_COLUMNS = 4  # 0, 0, row and column
MAX_PILLARS = 65_536
OUTPUT_STRIDE = 4  # the unit of a box's x and y, in pillars
BOX_VALUES, DIRECTION_VALUES = 8, 2  # values per proposal

VOXELS, NUM_POINTS, COORS = "voxels", "num_points", "coors"
CLASS_SCORES, BOXES, DIRECTIONS = "cls_score0", "bbox_pred0", "dir_cls_pred0"
PILLAR_AXIS = "voxels_num"  # the name of the inputs' first axis in an exported graph

# Each input's type, and its shape after the axis of the pillars.
INPUTS: dict[str, tuple[Any, tuple[int, ...]]] = {
    VOXELS: (np.float32, (POINTS_PER_PILLAR, POINT_COLUMNS)),
    NUM_POINTS: (np.int32, ()),
    COORS: (np.int32, (COORS_COLUMNS,)),
}
ROW, COLUMN = 2, 3  # the indices of a pillar's row and column in COORS
OUTPUTS = (CLASS_SCORES, BOXES, DIRECTIONS)

_FLOATS = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(double)": "float64"}
_INTEGERS = {"tensor(int32)": "int32", "tensor(int64)": "int64", "tensor(uint32)": "uint32"}


class Outputs(NamedTuple):
    """What a model gives for one frame.

    Attributes:
        outputs: The three output tensors by name.
        dropped: The number of proposals beyond the small model's limit.
    """

    outputs: Tensors
    dropped: int = 0


def input_shapes(pillars: int) -> dict[str, tuple[int, ...]]:
    """Return each input's shape for this number of pillars, by name."""
    return {name: (pillars, *shape) for name, (_, shape) in INPUTS.items()}


def allocate_inputs(pillars: int) -> Tensors:
    """Return the three inputs for this number of pillars, filled with zeros."""
    return {name: np.zeros((pillars, *shape), dtype) for name, (dtype, shape) in INPUTS.items()}


def unpack_outputs(outputs: Tensors) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return the class scores, the boxes and the directions, from the outputs by name."""
    return outputs[CLASS_SCORES], outputs[BOXES], outputs[DIRECTIONS]


def get_pillar_limits(config: Config) -> tuple[int, int, int]:
    """Return the minimum, usual and maximum pillar count that the sampling mode can send."""
    minimum, usual, maximum = (min(max(count, 1), MAX_PILLARS) for count in config.voxels_num)
    if not config.autoware_compat:
        minimum, maximum = 1, MAX_PILLARS
    return minimum, min(max(usual, minimum), maximum), maximum


def make_pillars(cells: NDArray[Any], config: Config) -> Tensors:
    """Return inputs with one point in the middle of each cell. A cell is row * width + column."""
    tensors = allocate_inputs(len(cells))
    rows, columns = np.divmod(cells, config.grid_size[0])
    tensors[COORS][:, ROW], tensors[COORS][:, COLUMN] = rows, columns
    tensors[NUM_POINTS][:] = 1
    middles = (np.column_stack([columns, rows]) + 0.5) * config.voxel_size[:2]
    tensors[VOXELS][:, 0, :2] = middles + config.point_cloud_range[:2]
    return tensors


def make_trial_pillars(config: Config, count: int = 2) -> Tensors:
    """Return inputs for a trial run, with as near to `count` pillars as the limits allow.

    The pillars reach from the grid's first cell to its last, so a model that was exported for a
    smaller grid fails on them.
    """
    cells = config.grid_size[0] * config.grid_size[1]
    minimum, _, maximum = get_pillar_limits(config)
    count = min(max(minimum, count), maximum, cells)
    return make_pillars(np.linspace(0, cells - 1, count).round().astype(np.int32), config)


def check_input(tensor: Any) -> str | None:
    """Check the type and shape of one of TransFusion's inputs, and return its numpy type.

    Another graph's input gives None.
    """
    if tensor.name not in INPUTS:
        return None
    usual_type, wanted = INPUTS[tensor.name]
    allowed = _FLOATS if usual_type == np.float32 else _FLOATS | _INTEGERS
    sizes = [size if isinstance(size, int) else None for size in tensor.shape]
    fits = len(sizes) == 1 + len(wanted) and all(
        size in (None, right) for size, right in zip(sizes, (None, *wanted), strict=True)
    )
    if tensor.type not in allowed or not fits:
        raise ModelError(
            f"its input {tensor.name} is {tensor.type} {tensor.shape}. It must be {['N', *wanted]} "
            f"for any number N of pillars, as one of {', '.join(allowed.values())}"
        )
    return allowed[tensor.type]


def check_outputs(shapes: Mapping[str, tuple[int, ...]], config: Config) -> None:
    """Raise ModelError unless the outputs' shapes fit each other and the parameters."""
    scores, boxes, directions = (shapes[name] for name in OUTPUTS)
    proposals = scores[-1] if scores else 0
    right_boxes, right_directions = (1, BOX_VALUES, proposals), (1, DIRECTION_VALUES, proposals)
    if (boxes, directions) == (right_directions, right_boxes):
        raise ModelError(
            f"{BOXES} and {DIRECTIONS} are exchanged, as in Autoware's old v2 file. "
            "Get v2.1 with `transfusion model download`"
        )
    if len(scores) != 3 or (scores[0], boxes, directions) != (1, right_boxes, right_directions):
        raise ModelError(
            f"its outputs have the shapes {scores}, {boxes} and {directions}. They must be "
            f"(1, classes, P), (1, {BOX_VALUES}, P) and (1, {DIRECTION_VALUES}, P) for P proposals"
        )
    if proposals != config.num_proposals:
        raise ModelError(
            f"it gives {proposals} proposals, but num_proposals is {config.num_proposals}. "
            f"Set it to {proposals}"
        )
    check_classes(scores[1], config)


def check_classes(classes: int, config: Config) -> None:
    """Raise ModelError unless the parameters are for this number of classes."""
    for name in ("class_names", "yaw_norm_thresholds"):
        if (entries := len(getattr(config, name))) != classes:
            raise ModelError(
                f"it has {classes} classes, but {name} has {entries} entries. Give one for each class"
            )
