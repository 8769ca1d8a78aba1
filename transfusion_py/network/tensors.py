"""The six tensors that make a model a TransFusion model, and the check that a file has them."""

from collections.abc import Mapping, Sequence
from typing import Any

from transfusion_py.config import Config
from transfusion_py.errors import ModelError

INPUTS = ("voxels", "num_points", "coors")
OUTPUTS = ("cls_score0", "bbox_pred0", "dir_cls_pred0")

_INPUT_SHAPES = {"voxels": [20, 5], "num_points": [], "coors": [4]}  # after the pillar axis
_FLOATS = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(double)": "float64"}
_INTEGERS = {"tensor(int32)": "int32", "tensor(int64)": "int64", "tensor(uint32)": "uint32"}


def input_types(inputs: Sequence[Any], outputs: Sequence[Any]) -> dict[str, str]:
    """Check a session's tensors by name. Return the numpy type that each input must have."""
    given, produced = (
        {tensor.name: tensor for tensor in inputs},
        [tensor.name for tensor in outputs],
    )
    if set(given) != set(INPUTS) or not set(OUTPUTS) <= set(produced):
        raise ModelError(
            f"it takes {', '.join(given)} and gives {', '.join(produced)}, but a TransFusion model "
            f"takes {', '.join(INPUTS)} and gives {', '.join(OUTPUTS)}. Export it with these names"
        )
    types = {}
    for name, tensor in given.items():
        known, wanted = {**_FLOATS, **({} if name == "voxels" else _INTEGERS)}, _INPUT_SHAPES[name]
        shape = [size if isinstance(size, int) else None for size in tensor.shape]
        fits = len(shape) == 1 + len(wanted) and shape[0] is None
        if (
            tensor.type not in known
            or not fits
            or any(size not in (None, right) for size, right in zip(shape[1:], wanted, strict=True))
        ):
            raise ModelError(
                f"its input {name} is {tensor.type} {tensor.shape}. It must be {['N', *wanted]} "
                f"for any number N of pillars, as one of {', '.join(known.values())}"
            )
        types[name] = known[tensor.type]
    return types


def check_outputs(shapes: Mapping[str, tuple[int, ...]], config: Config) -> None:
    """Check the shapes that a model really gave, against each other and the parameters."""
    scores, boxes, directions = (shapes[name] for name in OUTPUTS)
    proposals = scores[-1] if scores else 0
    if (boxes, directions) == ((1, 2, proposals), (1, 8, proposals)):
        raise ModelError(
            "bbox_pred0 and dir_cls_pred0 are exchanged, as in Autoware's old v2 file. "
            "Get v2.1 with `transfusion model download`"
        )
    if len(scores) != 3 or (scores[0], boxes, directions) != (
        1,
        (1, 8, proposals),
        (1, 2, proposals),
    ):
        raise ModelError(
            f"its outputs have the shapes {scores}, {boxes} and {directions}. They must be "
            "(1, classes, P), (1, 8, P) and (1, 2, P) for P proposals"
        )
    if proposals != config.num_proposals:
        raise ModelError(
            f"it gives {proposals} proposals, but num_proposals is {config.num_proposals}. "
            f"Set it to {proposals}"
        )
    for name in ("class_names", "yaw_norm_thresholds"):
        if (entries := len(getattr(config, name))) != scores[1]:
            raise ModelError(
                f"it has {scores[1]} classes, but {name} has {entries} entries. Give one for each class"
            )
