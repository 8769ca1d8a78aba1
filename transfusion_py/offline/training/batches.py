"""One round's lessons on the training device, and the tiles that are cut from them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from transfusion_py.network.spec import POINTS_PER_PILLAR
from transfusion_py.offline.training.grid import Grid
from transfusion_py.offline.training.model.coding import BoxTensors
from transfusion_py.offline.training.model.pillar_features import MARGIN, Pillars, describe
from transfusion_py.offline.training.model.proposals import Tiles
from transfusion_py.offline.training.targets import TILE_CELLS, TrainingSample

_NOWHERE_M = 1e4  # where the fillers of a frame's objects stand


class Objects(NamedTuple):
    """The ground truth. Every frame has `per_frame` rows, of which the last are fillers."""

    boxes: BoxTensors
    classes: Tensor
    heat_sums: Tensor
    per_frame: int


class Round:
    """Pillars, targets by cell (frames x rows x columns) and objects."""

    def __init__(self, lessons: Sequence[TrainingSample], grid: Grid, device: torch.device) -> None:
        self._device = device
        self.pillars = Pillars.joined([self._pillars_of(lesson, grid) for lesson in lessons])
        self.heat = self._tensor(np.stack([lesson.heat for lesson in lessons])).float()
        self.owners = self._tensor(np.stack([lesson.owners for lesson in lessons])).long()
        self.loss_mask = self._tensor(np.stack([lesson.loss_mask for lesson in lessons]))
        self.objects = self._objects_of(lessons)
        self._tiles = np.concatenate(
            [np.insert(lesson.tiles, 0, frame, axis=1) for frame, lesson in enumerate(lessons)]
        )

    def batches(self, size: int, rng: np.random.Generator) -> list[Tiles]:
        """All tiles, shuffled."""
        shuffled = self._tensor(rng.permutation(self._tiles))
        return [
            Tiles(*part.unbind(1)) for part in shuffled.tensor_split(max(len(shuffled) // size, 1))
        ]

    def cells_of(self, by_cell: Tensor, tiles: Tiles) -> Tensor:
        """The tiles' parts of `heat`, `owners` or `loss_mask`."""
        return _windows(by_cell, tiles, TILE_CELLS)

    def pillars_of(self, tiles: Tiles) -> tuple[Tensor, Tensor]:
        """The features of the tiles' pillars, and each one's tile, row and column."""
        corners = Tiles(tiles.frame, 2 * tiles.top + MARGIN, 2 * tiles.left + MARGIN)
        numbers = _windows(self.pillars.numbers, corners, 2 * TILE_CELLS)
        places = numbers.nonzero()
        return self.pillars.features[numbers[places.unbind(1)] - 1], places

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def _pillars_of(self, lesson: TrainingSample, grid: Grid) -> Pillars:
        num_points, points = self._tensor(lesson.num_points), self._tensor(lesson.points)
        used = torch.arange(POINTS_PER_PILLAR, device=self._device) < num_points[:, None]
        rows = torch.cat([points[:, :3], torch.zeros_like(points[:, :1]), points[:, 3:]], 1)
        voxels = rows.new_zeros((*used.shape, 5)).masked_scatter_(used[:, :, None], rows)
        return describe(voxels, num_points, self._tensor(lesson.coors), grid)

    def _objects_of(self, lessons: Sequence[TrainingSample]) -> Objects:
        per_frame = 1 + max(len(lesson.classes) for lesson in lessons)
        filler = [_NOWHERE_M, _NOWHERE_M, 0, 1, 1, 1, 0, 0, 1]
        table = np.tile(np.array(filler, np.float32), (len(lessons), per_frame, 1))
        for rows, lesson in zip(table, lessons, strict=True):
            columns = lesson.geometry, lesson.classes, lesson.heat_sums
            rows[: len(lesson.classes)] = np.column_stack(columns)
        parts = self._tensor(table).flatten(0, 1).split([2, 1, 3, 1, 1, 1], 1)
        centre, z, size, yaw, classes, heat_sums = parts
        direction = torch.cat([yaw.sin(), yaw.cos()], 1)
        boxes = BoxTensors(centre, z, size.clamp(min=0.1).log(), direction)
        return Objects(boxes, classes[:, 0].long(), heat_sums[:, 0], per_frame)


def _windows(maps: Tensor, corners: Tiles, side: int) -> Tensor:
    steps = torch.arange(side, device=maps.device)
    frame, top, left = (part[:, None, None] for part in corners)
    return maps[frame, top + steps[:, None], left + steps]
