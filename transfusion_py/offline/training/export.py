"""Writes a PyTorch network as a model folder."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from transfusion_py.network.files import replacing
from transfusion_py.network.spec import Tensors


class _Graph(torch.nn.Module):
    """One method of a network, as a module of its own."""

    def __init__(self, network: torch.nn.Module, method: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self.forward = network, method


def export_graph(
    network: torch.nn.Module,
    method: Callable[..., Any],
    example: Tensors,
    outputs: Sequence[str],
    path: Path,
    axis: str | None = None,
) -> None:
    """Write a method of a network as ONNX. `example` has its inputs by name.

    Each input may have any number of rows. With `axis`, they share that number under this name.
    """
    with replacing(path) as partial, warnings.catch_warnings():
        # The tracing exporter is deprecated, but it alone writes opset 13.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _Graph(network, method).eval(),
            tuple(map(torch.from_numpy, example.values())),
            str(partial),
            input_names=list(example),
            output_names=list(outputs),
            dynamic_axes={name: {0: axis or f"{name}_rows"} for name in example},
            opset_version=13,
            dynamo=False,
        )
