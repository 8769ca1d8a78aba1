"""The dense network's training data: heat map targets, and the square tiles that it trains on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from transfusion_py.geometry.boxes import LENGTH, WIDTH, X, Y
from transfusion_py.network.spec import ROW
from transfusion_py.offline.training.legacy.grid import Grid
from transfusion_py.offline.training.legacy.ground_truth import GroundTruth
from transfusion_py.offline.training.legacy.pillar_features import (
    Pillars,
    compute_pillar_features,
)
from transfusion_py.offline.training.legacy.pillar_window import MARGIN
from transfusion_py.offline.training.legacy.proposer import Tiles
from transfusion_py.offline.training.legacy.samples import (
    TrainingSample,
    locate_cells_around,
    unpack_voxels,
)

TILE_CELLS = 56  # the side of a tile, which is 28 m
# Cells with a higher heat map target are trained to regress their object's box.
MIN_HEAT_FOR_BOX_LOSS = 0.3
NO_OBJECT = -1

_FAINT_HEAT = 0.02
# This share of the tiles is cut around objects, and the others around clutter.
_SHARE_AT_OBJECTS = 0.6
# How often a tile is cut around an object of each class, relative to a car. Rare classes need more.
_CLASS_WEIGHTS = {"TRUCK": 3.0, "BUS": 4.0, "BICYCLE": 3.0, "PEDESTRIAN": 1.5}


class TiledFrames:
    """The frames of one training round, with their heat map targets, on the training device.

    Batches are made of tiles, which are square crops of the frames' bird's-eye maps.
    """

    def __init__(self, samples: Sequence[TrainingSample], grid: Grid, device: torch.device) -> None:
        self._samples, self._grid, self._device = samples, grid, device
        self.pillars = Pillars.concatenate([self._compute_pillars(sample) for sample in samples])
        heat, owners = zip(*(_draw_heat_map(sample, grid) for sample in samples), strict=True)
        # The heat map is frames x rows x columns, and exactly 1 at an object's centre.
        self.heat = self._to_device(np.stack(heat))
        # For each cell, the index of the object that its heat belongs to.
        self.owners = self._to_device(np.stack(owners))
        truth, is_asked = (
            GroundTruth.from_samples(samples, device),
            self.heat > MIN_HEAT_FOR_BOX_LOSS,
        )
        self.truth = truth._replace(loss_mask=truth.loss_mask | is_asked)
        rows = is_asked.nonzero()[:, 0] * truth.per_frame + self.owners[is_asked]
        # For each object, the total heat of the cells that regress its box.
        self.heat_sums = rows.bincount(self.heat[is_asked], len(truth.classes))

    def cut_batches(self, per_frame: int, per_batch: int, rng: np.random.Generator) -> list[Tiles]:
        """Choose `per_frame` tiles in each frame, and return them shuffled, in batches."""
        tiles = [
            np.insert(_choose_tiles(sample, self._grid, per_frame, rng), 0, frame, axis=1)
            for frame, sample in enumerate(self._samples)
        ]
        shuffled = self._to_device(rng.permutation(np.concatenate(tiles)))
        batches = shuffled.tensor_split(max(len(shuffled) // per_batch, 1))
        return [Tiles(*batch.unbind(1)) for batch in batches]

    def crop_pillars(self, tiles: Tiles) -> tuple[Tensor, Tensor]:
        """Return the features of the tiles' pillars, and each one's tile, row and column."""
        corners = Tiles(tiles.frame, 2 * tiles.top + MARGIN, 2 * tiles.left + MARGIN)
        numbers = crop_maps(self.pillars.numbers, corners, 2 * TILE_CELLS)
        places = numbers.nonzero()
        return self.pillars.features[numbers[places.unbind(1)] - 1], places

    def _to_device(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def _compute_pillars(self, sample: TrainingSample) -> Pillars:
        inputs = unpack_voxels(sample.points, sample.num_points), sample.num_points, sample.coors
        voxels, num_points, coors = map(self._to_device, inputs)
        return compute_pillar_features(voxels, num_points, coors, self._grid)


def crop_maps(maps: Tensor, tiles: Tiles, side: int = TILE_CELLS) -> Tensor:
    """Return the tiles' parts of `maps`, which is frames x rows x columns."""
    steps = torch.arange(side, device=maps.device)
    frame, top, left = (part[:, None, None] for part in tiles)
    return maps[frame, top + steps[:, None], left + steps]


def _draw_heat_map(
    sample: TrainingSample, grid: Grid
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Return a Gaussian bump at each object, and the object that each cell's heat belongs to."""
    heat = np.zeros((grid.cells, grid.cells), np.float32)
    owners = np.full(heat.shape, NO_OBJECT, np.int64)
    for i, box in enumerate(sample.geometry):
        along_m, across_m = max(0.15 * box[LENGTH], 0.4), max(0.25 * box[WIDTH], 0.4)
        cells, ahead, left = locate_cells_around(box, 3 * max(along_m, across_m), grid)
        bump = 0.99 * np.exp(-((ahead / along_m) ** 2 + (left / across_m) ** 2) / 2)
        bump.flat[(ahead**2 + left**2).argmin()] = 1
        hotter = bump > np.maximum(heat[cells], _FAINT_HEAT)
        heat[cells][hotter], owners[cells][hotter] = bump[hotter], i
    return heat, owners


def _choose_tiles(
    sample: TrainingSample, grid: Grid, count: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Return the top row and left column of each tile.

    Tiles are cut around objects and clutter, because most of a frame is empty.
    """
    point_cells = np.repeat(sample.coors[:, ROW:] // 2, sample.num_points, axis=0)
    is_clutter = (sample.points[:, 2] > 0.5) & sample.loss_mask[tuple(point_cells.T)]
    is_clutter_pillar = np.logical_or.reduceat(
        is_clutter, sample.num_points.cumsum() - sample.num_points
    )
    pillars = sample.coors[is_clutter_pillar] if is_clutter.any() else sample.coors
    cells = rng.choice(pillars[:, ROW:] / 2, count)
    if len(sample.classes):
        weights = np.array([_CLASS_WEIGHTS.get(grid.class_names[i], 1.0) for i in sample.classes])
        centres = rng.choice(sample.geometry[:, [Y, X]], count, p=weights / weights.sum())
        at_object = rng.random(count) < _SHARE_AT_OBJECTS
        cells[at_object] = (centres[at_object] - grid.edge_m) / grid.cell_m
    corners = cells - TILE_CELLS * rng.uniform(0.15, 0.85, cells.shape)
    return np.clip(corners, 0, grid.cells - TILE_CELLS).astype(np.int64)
