"""The dense network's training data: heat map targets, and the square tiles that it trains on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from transfusion_py.config import Config
from transfusion_py.geometry.boxes import LENGTH, WIDTH, YAW, Boxes, X, Y, Z
from transfusion_py.network.spec import ROW, Tensors
from transfusion_py.offline.training.examples import Example
from transfusion_py.offline.training.legacy.boxes import BoxTensors
from transfusion_py.offline.training.legacy.first_stage import Tiles
from transfusion_py.offline.training.legacy.pillars import (
    MARGIN,
    Grid,
    Pillars,
    compute_pillar_features,
)

_DOUBT_MARGIN_M = 0.6  # The loss is also masked this far around a doubtful box.

_NOWHERE_M = 1e4  # The rows that pad a frame's objects have this x and y, far from any proposal.

TILE_CELLS = 56  # the side of a tile, which is 28 m
# Cells with a higher heat map target are trained to regress their object's box.
MIN_HEAT_FOR_BOX_LOSS = 0.3
NO_OBJECT = -1

_FAINT_HEAT = 0.02
# This share of the tiles is cut around objects, and the others around clutter.
_SHARE_AT_OBJECTS = 0.6
# How often a tile is cut around an object of each class, relative to a car. Rare classes need more.
_CLASS_WEIGHTS = {"TRUCK": 3.0, "BUS": 4.0, "BICYCLE": 3.0, "PEDESTRIAN": 1.5}


class TrainingSample(NamedTuple):
    """One frame's pillars and objects.

    Attributes:
        inputs: The network's three inputs, by name.
        loss_mask: For each heat map cell, whether a false positive there is penalised.
        geometry: Each object's x, y, z, length, width, height and yaw.
        classes: Each object's index in the model's class names.
        scores: How sure the network should be of each object.
    """

    inputs: Tensors
    loss_mask: NDArray[np.bool_]
    geometry: NDArray[np.float32]
    classes: NDArray[np.int64]
    scores: NDArray[np.float32]


def build_sample(example: Example, config: Config) -> TrainingSample | None:
    """Pre-process an example for a network of `config`. Return None if no point is on the grid."""
    grid, result = Grid.from_config(config), example.preprocess(config)
    if result.skipped:
        return None
    on_grid = abs(example.truth.centres[:, :2]).max(axis=1) < -grid.edge_m
    truth = example.truth[on_grid]
    return TrainingSample(
        {name: array.copy() for name, array in result.onnx_inputs().items()},
        _build_loss_mask(example, example.truth[~on_grid], grid),
        truth.geometry.astype(np.float32),
        np.array([grid.class_names.index(box.label) for box in truth], np.int64),
        truth.scores.astype(np.float32),
    )


def _locate_cells_around(
    box: NDArray[Any], reach_m: float, grid: Grid
) -> tuple[tuple[slice, slice], Any, Any]:
    """Return the cells around a row of `geometry`, and how far ahead and left of it each lies."""
    first, last = (
        np.clip((box[[Y, X]] + step - grid.edge_m) // grid.cell_m, 0, grid.cells)
        for step in (-reach_m, reach_m + grid.cell_m)
    )
    rows, columns = (slice(int(a), int(b)) for a, b in zip(first, last, strict=True))
    centres = _compute_cell_centres(grid)
    dx, dy = centres[columns] - box[X], centres[rows, None] - box[Y]
    cos, sin = np.cos(box[YAW]), np.sin(box[YAW])
    return (rows, columns), dx * cos + dy * sin, dy * cos - dx * sin


def _compute_cell_centres(grid: Grid) -> NDArray[np.float64]:
    return (np.arange(grid.cells) + 0.5) * grid.cell_m + grid.edge_m


def _build_loss_mask(example: Example, beyond_edge: Boxes, grid: Grid) -> NDArray[np.bool_]:
    x, y = np.meshgrid(_compute_cell_centres(grid), _compute_cell_centres(grid))
    mask = example.labelled(np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)
    for box in (*example.doubtful.geometry, *beyond_edge.geometry):
        half_length, half_width = box[[LENGTH, WIDTH]] / 2 + _DOUBT_MARGIN_M
        cells, ahead, left = _locate_cells_around(
            box, float(np.hypot(half_length, half_width)), grid
        )
        mask[cells] &= (abs(ahead) > half_length) | (abs(left) > half_width)
    return mask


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
        voxels, num_points, coors = map(self._to_device, sample.inputs.values())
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
        cells, ahead, left = _locate_cells_around(box, 3 * max(along_m, across_m), grid)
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
    pillars, tops = sample.inputs["coors"][:, ROW:], sample.inputs["voxels"][:, :, Z].max(axis=1)
    is_clutter = (tops > 0.5) & sample.loss_mask[tuple(pillars.T // 2)]
    cells = rng.choice((pillars[is_clutter] if is_clutter.any() else pillars) / 2, count)
    if len(sample.classes):
        weights = np.array([_CLASS_WEIGHTS.get(grid.class_names[i], 1.0) for i in sample.classes])
        centres = rng.choice(sample.geometry[:, [Y, X]], count, p=weights / weights.sum())
        at_object = rng.random(count) < _SHARE_AT_OBJECTS
        cells[at_object] = (centres[at_object] - grid.edge_m) / grid.cell_m
    corners = cells - TILE_CELLS * rng.uniform(0.15, 0.85, cells.shape)
    return np.clip(corners, 0, grid.cells - TILE_CELLS).astype(np.int64)
