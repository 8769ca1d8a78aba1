"""The ground truth of a batch of frames, as tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from transfusion_py.offline.training.legacy.box_coding import BoxTensors
from transfusion_py.offline.training.legacy.samples import TrainingSample

_NOWHERE_M = 1e4  # The rows that pad a frame's objects have this x and y, far from any proposal.


class GroundTruth(NamedTuple):
    """The objects of several frames. Each frame has `per_frame` rows, padded at the end."""

    boxes: BoxTensors
    classes: Tensor
    scores: Tensor
    per_frame: int
    loss_mask: Tensor  # frames x rows x columns of the heat map

    @classmethod
    def from_samples(cls, samples: Sequence[TrainingSample], device: torch.device) -> "GroundTruth":
        """Stack the samples' objects and loss masks on the device."""
        per_frame = max(max(len(sample.classes) for sample in samples), 1)
        table = np.zeros((len(samples), per_frame, 9), np.float32)
        table[:, :, :2] = _NOWHERE_M
        for rows, sample in zip(table, samples, strict=True):
            objects = np.column_stack([sample.geometry, sample.classes, sample.scores])
            rows[: len(objects)] = objects
        columns = torch.from_numpy(table).to(device).flatten(0, 1).split([2, 1, 3, 1, 1, 1], 1)
        centre, z, size, yaw, classes, scores = columns
        boxes = BoxTensors(
            centre, z, size.clamp(min=0.1).log(), torch.cat([yaw.sin(), yaw.cos()], 1)
        )
        loss_mask = torch.from_numpy(np.stack([sample.loss_mask for sample in samples])).to(device)
        return cls(boxes, classes[:, 0].long(), scores[:, 0], per_frame, loss_mask)

    def match(self, frame: Tensor, places: Tensor, margin_m: float) -> tuple[Tensor, Tensor]:
        """Return the row of the object nearest to each x, y position, and whether it contains it.

        Boxes are grown by `margin_m`, and distances are measured as shares of a box's size.
        """
        rows, is_inside = torch.zeros_like(frame), torch.zeros_like(frame, dtype=torch.bool)
        for number in range(len(self.loss_mask)):
            first, own = number * self.per_frame, (frame == number).nonzero()[:, 0]
            centre, _, log_size, direction = (
                part[first : first + self.per_frame] for part in self.boxes
            )
            (sin, cos), reach = direction.T, log_size[:, :2].T.exp() / 2 + margin_m
            axes = torch.stack([cos, sin, -sin, cos]).reshape(2, 2, -1) / reach[:, None]
            ahead, left = (places[own] @ axis - (centre.T * axis).sum(0) for axis in axes)
            share, nearest = torch.maximum(ahead.abs_(), left.abs_()).min(1)
            rows[own], is_inside[own] = first + nearest, share < 1
        return rows, is_inside
