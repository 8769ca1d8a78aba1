"""The small network's learnt layers: the backbone with its box head, and the refiner.

Each of the two becomes one ONNX graph. All geometry around them is in `network/small`.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from transfusion_py.geometry.boxes import KINDS, Label
from transfusion_py.network.hardware import cpu_has
from transfusion_py.network.small.cells import PILLAR_FEATURES, BackboneInputs
from transfusion_py.network.small.outlines import OUTLINE_FEATURES
from transfusion_py.network.small.proposals import HEADING, NUM_VALUES, QUALITY
from transfusion_py.network.small.sampling import (
    BOX_FEATURES,
    DISTANCE,
    DISTANCE_SCALE,
    EXTRA_POINT_FEATURES,
    MAP_FEATURES,
    POINT_FEATURES,
    RefinerInputs,
)

_FINE, _MIDDLE, _COARSE = 32, 48, 64  # the backbone's channels
CONTEXT_CHANNELS = _FINE + _MIDDLE
_FIRST, _SECOND = 64, 128  # the channels of a point, in the refiner's first and second pass
_CONTEXT_OUTPUTS, _HIDDEN = 32, 256
_MIN_CHANCE = 1e-4  # keeps a logit finite
_MIN_QUALITY, _TIE_BREAK = 0.2, 0.01
# A box at the sensor gains these logits, which fade out towards this distance.
_VEHICLE_BENEFIT, _VULNERABLE_BENEFIT, _BENEFIT_M = 0.8, 1.9, 22.0


def build_linear_block(inputs: int, outputs: int) -> nn.Sequential:
    """Build a linear layer with its batch norm and ReLU."""
    linear = nn.Linear(inputs, outputs, bias=False)
    return nn.Sequential(linear, nn.BatchNorm1d(outputs), nn.ReLU(inplace=True))


def _build_silent_layer(inputs: int, outputs: int) -> nn.Linear:
    """Build a linear layer that gives zeros until it is trained."""
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.zeros_(layer.weight)
    return layer


def fold_batch_norms(network: nn.Module) -> Any:
    """Return a copy for export, in which each linear layer includes the batch norm after it.

    cuDNN's batch norm takes at most 65,535 rows, and a frame may have more.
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


class BackboneFeatures(NamedTuple):
    """The backbone's results."""

    heat: Tensor  # for each fine cell and class, the logit that it is nearest to an object's centre
    fine: Tensor
    middle: Tensor
    fine_corners: Tensor

    def gather_context(self, cells: Tensor) -> Tensor:
        """Return the features of these fine cells, beside those of the middle cells around them."""
        parents = self.fine_corners.index_select(0, cells) // 4
        return torch.cat(
            [self.fine.index_select(0, cells), self.middle.index_select(0, parents)], 1
        )


class Backbone(nn.Module):
    """A U-Net of sparse convolutions, down through cells of 0.5 m, 1 m and 2 m, and back up."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            build_linear_block(4 * PILLAR_FEATURES, 64), build_linear_block(64, _FINE)
        )
        self.fine_in = ResidualConvolutions(_FINE, 1)
        self.middle_down = build_linear_block(4 * _FINE, _MIDDLE)
        self.middle_in = ResidualConvolutions(_MIDDLE, 2)
        self.coarse_down = build_linear_block(4 * _MIDDLE, _COARSE)
        self.coarse = ResidualConvolutions(_COARSE, 3)
        self.middle_up = Upsampling(_COARSE, _MIDDLE)
        self.middle_out = ResidualConvolutions(_MIDDLE, 1)
        self.fine_up = Upsampling(_MIDDLE, _FINE)
        self.fine_out = ResidualConvolutions(_FINE, 1)
        self.heat = nn.Sequential(build_linear_block(_FINE, _FINE), nn.Linear(_FINE, classes))
        nn.init.constant_(self.heat[1].get_parameter("bias"), -4.0)

    def forward(self, cells: BackboneInputs) -> BackboneFeatures:
        """Compute the features of every active cell."""
        with training_precision(self):
            fine = self.fine_in(self.stem(cells.features), cells.fine_neighbours)
            middle = self.middle_down(_gather_side_by_side(fine, cells.middle_children))
            middle = self.middle_in(middle, cells.middle_neighbours)
            coarse = self.coarse_down(_gather_side_by_side(middle, cells.coarse_children))
            coarse = self.coarse(coarse, cells.coarse_neighbours)
            middle = middle + self.middle_up(coarse, cells.middle_corners)
            middle = self.middle_out(middle, cells.middle_neighbours)
            fine = fine + self.fine_up(middle, cells.fine_corners)
            fine = self.fine_out(fine, cells.fine_neighbours)
            hidden = self.heat[0](fine)
        heat = self.heat[1](hidden.float())
        return BackboneFeatures(heat, fine.float(), middle.float(), cells.fine_corners)


class ResidualConvolutions(nn.Module):
    """Submanifold convolutions of 3 x 3, each with a batch norm, a ReLU and a skip connection."""

    def __init__(self, channels: int, count: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            build_linear_block(9 * channels, channels) for _ in range(count)
        )

    def forward(self, features: Tensor, neighbours: Tensor) -> Tensor:
        """Convolve `features`, which has one row for each cell."""
        for linear, norm, relu in map(nn.Module.children, self.blocks):
            if self.training:
                weight = linear.get_parameter("weight").to(features.dtype)
                convolved = _Convolution.apply(features, weight, neighbours)  # type: ignore[no-untyped-call]
            else:
                convolved = linear(_gather_side_by_side(features, neighbours))
            features = features + relu(norm(convolved))
        return features


class Upsampling(nn.Module):
    """A transposed convolution of 2 x 2: each corner of a cell has weights of its own."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self._outputs = outputs
        self.corners = build_linear_block(inputs, 4 * outputs)

    def forward(self, features: Tensor, corners: Tensor) -> Tensor:
        """Return a row for each finer cell, which lies in one of the `corners`."""
        return self.corners(features).reshape(-1, self._outputs).index_select(0, corners)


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
        around = _gather_side_by_side(gradients[0], neighbours)
        by_offset = weight.reshape(channels, 9, channels).flip(1).transpose(0, 1)
        of_weight = (features.T @ around).reshape(channels, 9, channels).flip(1).permute(2, 1, 0)
        return around @ by_offset.reshape(-1, channels), of_weight.reshape(weight.shape), None


def _gather_side_by_side(features: Tensor, numbers: Tensor) -> Tensor:
    """Return the rows with these numbers side by side. They start at 1, and 0 gives zeros."""
    channels, width = int(features.shape[1]), int(numbers.shape[1])
    padded = torch.cat([features.new_zeros(1, channels), features])
    return padded.index_select(0, numbers.reshape(-1)).reshape(-1, width * channels)


class Proposer(nn.Module):
    """The first stage's box head. As in VoxelNeXt, an object's centre need not lie in its cell."""

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Sequential(
            build_linear_block(CONTEXT_CHANNELS, 128),
            build_linear_block(128, 128),
            nn.Linear(128, NUM_VALUES),
        )
        self.spreads = Spreads(128)

    def forward(self, context: Tensor) -> Tensor:
        """Return an encoded box for each row of the backbone's features."""
        hidden = self.head[1](self.head[0](context))
        return self.spreads(self.head[2](hidden), hidden)


class Spreads(nn.Module):
    """Predicts how far each value of a box will be off. Only the loss needs that."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.linear = _build_silent_layer(inputs, HEADING.start)

    def forward(self, values: Tensor, hidden: Tensor) -> Tensor:
        """Return the encoded boxes, followed in training by the logarithms of their spreads."""
        return torch.cat([values, self.linear(hidden)], 1) if self.training else values


class Refiner(nn.Module):
    """The second stage: classifies each proposal by its own points, and corrects its box.

    In cells of half a metre, a post, a shrub and a person look alike. This is a PointNet in two
    passes. In the second, each point also gets the first's pooled features.
    """

    def __init__(self, classes: int) -> None:
        super().__init__()
        box_features = BOX_FEATURES + classes + _CONTEXT_OUTPUTS
        self.context = build_linear_block(CONTEXT_CHANNELS, _CONTEXT_OUTPUTS)
        # A batch norm over all points is slow to train, so the norms come after the pooling.
        self.first = nn.Sequential(
            nn.Linear(POINT_FEATURES, 32), nn.ReLU(inplace=True), nn.Linear(32, _FIRST)
        )
        self.first_norm = nn.BatchNorm1d(_FIRST)
        self.summary = nn.Sequential(
            build_linear_block(_FIRST + box_features, 128), nn.Linear(128, _FIRST)
        )
        self.second = nn.Linear(_FIRST, _SECOND, bias=False)
        self.second_norm = nn.BatchNorm1d(_FIRST + _SECOND)
        self.head = nn.Sequential(
            build_linear_block(2 * _FIRST + _SECOND + box_features, _HIDDEN),
            build_linear_block(_HIDDEN, _HIDDEN),
        )
        self.logits = nn.Linear(_HIDDEN, classes + 1)
        self.values = nn.Linear(_HIDDEN, NUM_VALUES)

        # These start with no effect, so weights that lack them give the same boxes with them.
        self.extra_features = _build_silent_layer(EXTRA_POINT_FEATURES, 32)
        self.surroundings = nn.Sequential(
            build_linear_block(
                MAP_FEATURES + box_features + OUTLINE_FEATURES + CONTEXT_CHANNELS, 128
            ),
            build_linear_block(128, 128),
            _build_silent_layer(128, _HIDDEN),
        )
        self.deeper = nn.Sequential(
            build_linear_block(_HIDDEN, _HIDDEN), _build_silent_layer(_HIDDEN, _HIDDEN)
        )
        self.spreads = Spreads(_HIDDEN)

    def forward(self, inputs: RefinerInputs) -> tuple[Tensor, Tensor]:
        """Return the logits of the classes and then of the background, and the encoded boxes."""
        points, point_features = map(int, inputs.points.shape[1:])
        entry = self.first[0]
        weight = torch.cat([entry.get_parameter("weight"), self.extra_features.weight], 1)
        with training_precision(self):
            box = torch.cat([inputs.boxes, self.context(inputs.context)], 1)
            rows = inputs.points.reshape(-1, point_features)
            first = self.first[2](
                functional.linear(rows, weight, entry.get_parameter("bias")).relu_()
            )
            first = first.reshape(-1, points, _FIRST)
            first_peak = self.first_norm(self._pool_maximum(first))
            summary = self.summary(torch.cat([first_peak, box], 1))
            informed = (first + summary[:, None]).relu_()
            mean = (inputs.shares[:, None] @ informed)[:, 0]
            second = self.second(informed.reshape(-1, _FIRST)).reshape(-1, points, _SECOND)
            pooled = self.second_norm(torch.cat([mean, self._pool_maximum(second)], 1))
            hidden = self.head[0](torch.cat([first_peak, pooled, box], 1))
            around = inputs.surroundings, box, inputs.outlines, inputs.context
            hidden = hidden + self.surroundings(torch.cat(around, 1))
            hidden = self.head[1](hidden + self.deeper(hidden)).float()
        return self.logits(hidden), self.spreads(self.values(hidden), hidden)

    def _pool_maximum(self, features: Tensor) -> Tensor:
        """Return the maximum over each proposal's points."""
        return _Maximum.apply(features) if self.training else features.amax(1)  # type: ignore[no-untyped-call, no-any-return]


class _Maximum(torch.autograd.Function):
    """The same as `amax(1)`, with a faster backward pass."""

    @staticmethod
    def forward(context: Any, features: Tensor) -> Tensor:
        as_image = features[:, None].permute(0, 3, 1, 2)
        peaks, winners = functional.max_pool2d(
            as_image, (1, features.shape[1]), return_indices=True
        )
        context.winners, context.shape = winners.flatten(1)[:, None], features.shape
        return peaks.flatten(1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        zeros = gradients[0].new_zeros(context.shape)
        return zeros.scatter_(1, context.winners, gradients[0][:, None])


class Scores(nn.Module):
    """Turns the refiner's outputs into a score for each box's likeliest class, and 0 for the others.

    The chances of the classes of one kind add up, so a doubt between CAR and TRUCK hides no vehicle.
    Nor does a doubt about the box, as for a lorry of which one end is seen. What is near gets
    the benefit of the doubt, above all people and two-wheelers: to miss them is the worst mistake.
    """

    def __init__(self, class_names: Sequence[str]) -> None:
        super().__init__()
        kinds = torch.from_numpy(KINDS[[Label[name] for name in class_names]])
        self.is_same_kind = nn.Buffer((kinds[:, None] == kinds).float(), persistent=False)
        benefits = torch.where(kinds == Label.CAR, _VEHICLE_BENEFIT, _VULNERABLE_BENEFIT)
        self.benefits = nn.Buffer(benefits, persistent=False)

    def forward(self, logits: Tensor, values: Tensor, boxes: Tensor, calibration: Tensor) -> Tensor:
        """Return the calibrated scores. `boxes` has the features of the proposals."""
        by_class = logits.softmax(1)[:, :-1]
        by_kind = by_class @ self.is_same_kind
        ranks = by_kind + _TIE_BREAK * by_class
        is_likeliest = (ranks == ranks.amax(1, keepdim=True)).float()
        quality = _MIN_QUALITY + (1 - _MIN_QUALITY) * values[:, QUALITY, None].sigmoid()
        distance = boxes[:, DISTANCE, None] / DISTANCE_SCALE
        benefit = self.benefits * (1 - distance / _BENEFIT_M).relu()
        return calibrate_chances(by_kind * quality, calibration, benefit) * is_likeliest


def calibrate_chances(chances: Tensor, calibration: Tensor, benefit: Tensor | float = 0) -> Tensor:
    """Apply each class's slope and offset to the logit of its chance, which `benefit` raises."""
    chances = chances.clamp(_MIN_CHANCE, 1 - 10 * _MIN_CHANCE)
    slope, offset = calibration.unbind(1)
    return (((chances / (1 - chances)).log() + benefit) * slope + offset).sigmoid()
