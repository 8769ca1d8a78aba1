"""Small, real ONNX models with the six tensors."""

import numpy as np
import onnx
import onnx.parser
import yaml

from transfusion_py import Config

PROPOSALS = 500

# One CAR, with the mean slot's five values and the pillar count worked into its box.
_PROBE = """
<ir_version: 8, opset_import: ["" : 13]>
probe (float[N,20,5] voxels, {integer}[N] num_points, {integer}[N,4] coors)
    => (float[1,2,{p}] {directions}, float[1,{classes},{p}] {scores}, float[1,8,{p}] {boxes}) {{
    mean = ReduceMean <axes = [0, 1], keepdims = 0> (voxels)
    counts = Cast <to = 1> (num_points)
    count = ReduceMean <axes = [0]> (counts)
    cells = Cast <to = 1> (coors)
    cell = ReduceMean <axes = [0], keepdims = 0> (cells)
    facts = Concat <axis = 0> (mean, count, cell)
    mixed = MatMul (facts, mixing)
    column = Unsqueeze (mixed, axes)
    {boxes} = Add (column, base)
    {scores} = Identity (fixed_scores)
    {directions} = Identity (fixed_directions)
}}
"""


def probe(
    folder,
    *,
    integer="int32",
    classes=5,
    names=("cls_score0", "bbox_pred0", "dir_cls_pred0"),
    **parameters,
):
    text = _PROBE.format(
        integer=integer,
        p=PROPOSALS,
        classes=classes,
        scores=names[0],
        boxes=names[1],
        directions=names[2],
    )
    model = onnx.parser.parse_model(text)
    mixing = np.zeros((10, 8), "f4")
    mixing[[0, 1, 4, 2, 3, 5, 8, 9], [0, 1, 2, 3, 4, 5, 0, 1]] = (
        1,
        1,
        100,
        0.01,
        1e-3,
        0.01,
        1e-3,
        1e-3,
    )
    scores = np.zeros((1, classes, PROPOSALS), "f4")
    scores[0, 0, 0] = 0.75
    constants = {
        "mixing": mixing,
        "axes": np.array([0, 2], "i8"),
        "base": np.tile(
            np.array([100, 96, 0, 1.4, 0.6, 0.4, 0, 0], "f4")[None, :, None], PROPOSALS
        ),
        "fixed_scores": scores,
        "fixed_directions": np.tile(np.array([0.6, 0.8], "f4")[None, :, None], PROPOSALS),
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in constants.items())
    return save(model, folder, **parameters)


def save(model, folder, **parameters):
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "transfusion.onnx")
    keys = ("class_names", "voxels_num", "point_cloud_range", "voxel_size", "num_proposals")
    values = {key: Config().as_dict()[key] for key in keys} | parameters
    write_parameters(folder / "transfusion_ml_package.param.yaml", **values)
    return folder


def write_parameters(path, **values):
    path.write_text(yaml.safe_dump({"/**": {"ros__parameters": values}}))
    return path
