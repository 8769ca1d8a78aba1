"""Step 3: a small U-Net of sparse convolutions, written as Gather and MatMul."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from transfusion_py.offline.training.model.layers import (
    build_linear_block,
    gather_rows,
    training_precision,
)
from transfusion_py.offline.training.model.sparse.cells import Level
from transfusion_py.offline.training.model.sparse.pillar_features import NUM_FEATURES

FINE_CHANNELS, MIDDLE_CHANNELS, _COARSE_CHANNELS = 32, 48, 64


class BackboneFeatures(NamedTuple):
    """The backbone's results, one row for each cell."""

    # For cells of 0.5 m: per class, the logit that the cell is nearest to an object's centre.
    heat: Tensor
    fine: Tensor  # cells of 0.5 m
    middle: Tensor  # cells of 1 m


class SparseBackbone(nn.Module):
    """A U-Net that goes down through cells of 0.5 m, 1 m and 2 m, and back up to 0.5 m."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        fine, middle, coarse = FINE_CHANNELS, MIDDLE_CHANNELS, _COARSE_CHANNELS
        self.stem = nn.Sequential(
            build_linear_block(4 * NUM_FEATURES, 64), build_linear_block(64, fine)
        )
        self.fine_in = ResidualConvolutions(fine, 1)
        self.middle_down = build_linear_block(4 * fine, middle)
        self.middle_in = ResidualConvolutions(middle, 2)
        self.coarse_down = build_linear_block(4 * middle, coarse)
        self.coarse = ResidualConvolutions(coarse, 3)
        self.middle_up = Upsampling(coarse, middle)
        self.middle_out = ResidualConvolutions(middle, 1)
        self.fine_up = Upsampling(middle, fine)
        self.fine_out = ResidualConvolutions(fine, 1)
        self.heat = nn.Sequential(build_linear_block(fine, fine), nn.Linear(fine, classes))
        nn.init.constant_(self.heat[1].get_parameter("bias"), -4.0)

    def forward(self, pillar_features: Tensor, levels: list[Level]) -> BackboneFeatures:
        """Compute the features of every active cell."""
        at_fine, at_middle, at_coarse = levels
        with training_precision(self):
            fine = self.stem(_gather_side_by_side(pillar_features, at_fine.children))
            fine = self.fine_in(fine, at_fine)
            middle = self.middle_down(_gather_side_by_side(fine, at_middle.children))
            middle = self.middle_in(middle, at_middle)
            coarse = self.coarse_down(_gather_side_by_side(middle, at_coarse.children))
            coarse = self.coarse(coarse, at_coarse)
            middle = middle + self.middle_up(coarse, at_coarse, at_middle)
            middle = self.middle_out(middle, at_middle)
            fine = self.fine_out(fine + self.fine_up(middle, at_middle, at_fine), at_fine)
            hidden = self.heat[0](fine)
        return BackboneFeatures(self.heat[1](hidden.float()), fine.float(), middle.float())


class ResidualConvolutions(nn.Module):
    """Submanifold convolutions of 3 x 3, each with a batch norm, a ReLU and a skip connection."""

    def __init__(self, channels: int, count: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            build_linear_block(9 * channels, channels) for _ in range(count)
        )

    def forward(self, features: Tensor, level: Level) -> Tensor:
        """Convolve `features`, which has one row for each cell of the level."""
        for linear, norm, relu in map(nn.Module.children, self.blocks):
            if self.training:
                weight = linear.get_parameter("weight").to(features.dtype)
                convolved = _Convolution.apply(features, weight, level.neighbours)  # type: ignore[no-untyped-call]
            else:
                convolved = linear(_gather_side_by_side(features, level.neighbours))
            features = features + relu(norm(convolved))
        return features


class Upsampling(nn.Module):
    """A transposed convolution of 2 x 2: each corner of a cell has weights of its own."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self._outputs = outputs
        self.corners = build_linear_block(inputs, 4 * outputs)

    def forward(self, features: Tensor, coarse: Level, fine: Level) -> Tensor:
        """Upsample `features` from the cells of `coarse` to the cells of `fine`."""
        corner = (fine.row - fine.row // 2 * 2) * 2 + fine.column - fine.column // 2 * 2
        numbers = (4 * coarse.parents + corner - 3).clamp(min=0)
        return gather_numbered(self.corners(features).reshape(-1, self._outputs), numbers)


class _Convolution(torch.autograd.Function):
    """Gather and MatMul, with a faster backward pass than autograd's scatter.

    Being a neighbour is mutual, so the gradient is a convolution too, with the kernel mirrored.
    """

    @staticmethod
    def forward(context: Any, features: Tensor, weight: Tensor, neighbours: Tensor) -> Tensor:
        context.save_for_backward(features, weight, neighbours)
        return _gather_side_by_side(features, neighbours) @ weight.T

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        features, weight, neighbours = context.saved_tensors
        channels = len(weight)
        around = _gather_side_by_side(gradients[0], neighbours.flip(1))
        by_offset = weight.reshape(channels, 9, channels).transpose(0, 1).reshape(-1, channels)
        of_weight = (features.T @ around).reshape(channels, 9, channels).permute(2, 1, 0)
        return around @ by_offset, of_weight.reshape(weight.shape), None


def gather_numbered(features: Tensor, numbers: Tensor) -> Tensor:
    """Return the rows with these numbers, which start at 1. Number 0 gives a row of zeros."""
    return gather_rows(
        torch.cat([features.new_zeros(1, int(features.shape[1])), features]), numbers
    )


def _gather_side_by_side(features: Tensor, numbers: Tensor) -> Tensor:
    width = int(numbers.shape[1]) * int(features.shape[1])
    return gather_numbered(features, numbers.reshape(-1)).reshape(-1, width)
