"""Layers and small tensor operations that the networks' steps share."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from transfusion_py.network.hardware import cpu_has


def build_linear_block(inputs: int, outputs: int) -> nn.Sequential:
    """Build a linear layer with its batch norm and ReLU."""
    linear = nn.Linear(inputs, outputs, bias=False)
    return nn.Sequential(linear, nn.BatchNorm1d(outputs), nn.ReLU(inplace=True))


def fold_batch_norms(network: nn.Module) -> nn.Module:
    """Return a copy for export, in which each linear layer includes the batch norm after it.

    cuDNN's batch norm takes at most 65,535 rows, and a frame may have more pillars.
    """
    folded = deepcopy(network).eval()
    for block in [module for module in folded.modules() if isinstance(module, nn.Sequential)]:
        linear, norm, *_ = block
        if isinstance(linear, nn.Linear) and isinstance(norm, nn.BatchNorm1d):
            block[0], block[1] = nn.utils.fuse_linear_bn_eval(linear, norm), nn.Identity()
    return folded


def training_precision(module: nn.Module) -> torch.autocast:
    """Return a context that uses bfloat16 while `module` trains, if the CPU is faster with it."""
    return torch.autocast("cpu", torch.bfloat16, module.training and cpu_has("avx512bf16"))


def zeros_at_run_time(values: Tensor, *shape: int) -> Tensor:
    """Return zeros that depend on `values`, so that the exporter does not store them in the file."""
    return (values.reshape(-1)[:1] * 0).expand(shape)


def gather_rows(table: Tensor, indices: Tensor) -> Tensor:
    """Return `table[indices]`, in a form that is exported as one Gather."""
    rows = table.index_select(0, indices.reshape(-1))
    return rows if indices.ndim == 1 else rows.reshape(*indices.shape, *table.shape[1:])


def look_up(table: Tensor, indices: Tensor) -> Tensor:
    """Return `table.flatten()[indices]`, exported as GatherElements: faster for scalars."""
    values = table.reshape(-1).gather(0, indices.reshape(-1))
    return values if indices.ndim == 1 else values.reshape(indices.shape)
