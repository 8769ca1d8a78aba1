"""The layers and small operations that the network's steps have in common."""

import torch
from torch import Tensor, nn

from transfusion_py.network.hardware import cpu_has


def convolution(
    inputs: int, outputs: int, stride: int = 1, size: int = 3, dilation: int = 1
) -> nn.Sequential:
    """A convolution that keeps the map's extent, with its batch norm and ReLU."""
    padding = size // 2 * dilation
    layer = nn.Conv2d(inputs, outputs, size, stride, padding, dilation, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def dense(inputs: int, outputs: int) -> nn.Sequential:
    """A linear layer with its batch norm and ReLU."""
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU())


def training_precision(module: nn.Module) -> torch.autocast:
    """bfloat16 while training on a CPU that has it, where a step then takes a third less time."""
    return torch.autocast("cpu", torch.bfloat16, module.training and cpu_has("avx512bf16"))


def zeros_at_run_time(values: Tensor, *shape: int) -> Tensor:
    """Zeros that depend on an input, so that the exporter does not store them in the file."""
    return (values.reshape(-1)[:1] * 0).expand(shape)


def rows_of(table: Tensor, indices: Tensor) -> Tensor:
    """`table[indices]`, which is exported as one Gather."""
    return table.index_select(0, indices.reshape(-1)).reshape(*indices.shape, *table.shape[1:])
