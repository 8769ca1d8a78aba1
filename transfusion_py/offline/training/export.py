"""Writes a PyTorch network as a model folder."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from transfusion_py.config import Config
from transfusion_py.network.files import replacing
from transfusion_py.network.published import ML_PACKAGE_FILE, ONNX_FILE
from transfusion_py.network.spec import INPUTS, OUTPUTS, PILLAR_AXIS, make_pillars
from transfusion_py.offline.training.model.layers import fold_batch_norms
from transfusion_py.offline.training.model.two_stage import TwoStageNetwork


def export(model: torch.nn.Module, parameters: Mapping[str, Any], folder: Path) -> None:
    """Write `model` as ONNX into `folder`, beside a parameter file with `parameters`.

    The module takes the three input tensors and returns the three outputs.
    """
    if isinstance(model, TwoStageNetwork):
        model = fold_batch_norms(model)
    example = tuple(map(torch.from_numpy, make_pillars(np.arange(3), Config()).values()))
    with replacing(folder / ONNX_FILE) as partial, warnings.catch_warnings():
        # The tracing exporter is deprecated, but it alone writes opset 13.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model.eval(),
            example,
            str(partial),
            input_names=list(INPUTS),
            output_names=list(OUTPUTS),
            dynamic_axes={name: {0: PILLAR_AXIS} for name in INPUTS},
            opset_version=13,
            dynamo=False,
        )
    write_parameters(parameters, folder / ML_PACKAGE_FILE)


def write_parameters(parameters: Mapping[str, Any], path: Path) -> None:
    """Write a ROS parameter file that applies to any node."""
    with replacing(path) as partial:
        sections = {"/**": {"ros__parameters": dict(parameters)}}
        partial.write_text(yaml.safe_dump(sections, default_flow_style=None, sort_keys=False))
