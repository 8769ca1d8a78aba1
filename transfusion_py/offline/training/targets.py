"""Turns an example into pillars, and into what the network should say at each cell."""

from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.geometry.boxes import Box, Boxes
from transfusion_py.network.spec import POINTS_PER_PILLAR
from transfusion_py.offline.training.examples import Example
from transfusion_py.offline.training.grid import Grid

TILE_CELLS = 56  # along a side: 28 m
BOX_HEAT = 0.3  # cells hotter than this are asked for their object's box
NOBODY = -1

_FAINT_HEAT = 0.02
_DOUBT_MARGIN_M = 0.6
_SHARE_AT_OBJECTS = 0.6  # of the tiles
# How often a tile is cut at an object, against a car. The rare classes need more.
_INTEREST = {"TRUCK": 3.0, "BUS": 4.0, "BICYCLE": 3.0, "PEDESTRIAN": 1.5}


class TrainingSample(NamedTuple):
    """One frame with its targets, packed for the way between two processes."""

    points: NDArray[np.float32]  # the pillars' used slots: x, y, z and time lag
    num_points: NDArray[np.int32]
    coors: NDArray[np.int32]
    heat: NDArray[np.float16]  # by cell; exactly 1 at a centre
    owners: NDArray[np.int16]  # the object whose heat that is, or NOBODY
    loss_mask: NDArray[np.bool_]  # False where finding an object is no fault
    geometry: NDArray[np.float32]  # by object
    classes: NDArray[np.int64]
    heat_sums: NDArray[np.float32]  # over the cells that are asked for its box
    tiles: NDArray[np.int64]  # each one's top and left cell


def lesson_of(example: Example, config: Config, tiles: int, rng: Random) -> TrainingSample | None:
    """None if no point lies on the grid."""
    grid, prepared = Grid.from_config(config), example.preprocess(config)
    if prepared.skipped:
        return None
    inputs = prepared.onnx_inputs()
    used = np.arange(POINTS_PER_PILLAR) < inputs["num_points"][:, None]
    points = inputs["voxels"][used][:, [0, 1, 2, 4]]

    on_grid = abs(example.truth.centres[:, :2]).max(axis=1) < -grid.edge_m
    truth = example.truth[on_grid]
    heat, owners = _heat_map(truth, grid)
    asked = heat > BOX_HEAT
    loss_mask = _loss_mask(example, example.truth[~on_grid], grid) | asked
    return TrainingSample(
        points,
        inputs["num_points"].copy(),
        inputs["coors"].copy(),
        heat,
        owners,
        loss_mask,
        truth.geometry.astype(np.float32),
        np.array([grid.class_names.index(box.label) for box in truth], np.int64),
        np.bincount(owners[asked], heat[asked], len(truth)).astype(np.float32),
        _choose_tiles(truth, inputs, loss_mask, grid, tiles, rng),
    )


def _patch(box: Box, reach_m: float, grid: Grid) -> tuple[tuple[slice, slice], Any, Any]:
    """The cells around a box, and how far ahead and to the left of its centre they lie."""
    first, last = (
        np.clip((np.array([box.y, box.x]) + step - grid.edge_m) // grid.cell_m, 0, grid.cells)
        for step in (-reach_m, reach_m + grid.cell_m)
    )
    rows, columns = (slice(int(a), int(b)) for a, b in zip(first, last, strict=True))
    centres = _cell_centres(grid)
    dx, dy = centres[columns] - box.x, centres[rows, None] - box.y
    cos, sin = np.cos(box.yaw), np.sin(box.yaw)
    return (rows, columns), dx * cos + dy * sin, dy * cos - dx * sin


def _cell_centres(grid: Grid) -> NDArray[np.float64]:
    return (np.arange(grid.cells) + 0.5) * grid.cell_m + grid.edge_m


def _heat_map(truth: Boxes, grid: Grid) -> tuple[NDArray[np.float16], NDArray[np.int16]]:
    heat = np.zeros((grid.cells, grid.cells), np.float16)
    owners = np.full(heat.shape, NOBODY, np.int16)
    for i, box in enumerate(truth):
        along_m, across_m = max(0.15 * box.length, 0.4), max(0.25 * box.width, 0.4)
        cells, ahead, left = _patch(box, 3 * max(along_m, across_m), grid)
        bump = 0.99 * np.exp(-((ahead / along_m) ** 2 + (left / across_m) ** 2) / 2)
        bump.flat[(ahead**2 + left**2).argmin()] = 1
        hotter = bump > np.maximum(heat[cells], _FAINT_HEAT)
        heat[cells][hotter], owners[cells][hotter] = bump[hotter], i
    return heat, owners


def _loss_mask(example: Example, beyond_edge: Boxes, grid: Grid) -> NDArray[np.bool_]:
    x, y = np.meshgrid(_cell_centres(grid), _cell_centres(grid))
    mask = example.labelled(np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)
    for box in (*example.doubtful, *beyond_edge):
        half_length, half_width = box.length / 2 + _DOUBT_MARGIN_M, box.width / 2 + _DOUBT_MARGIN_M
        cells, ahead, left = _patch(box, float(np.hypot(half_length, half_width)), grid)
        mask[cells] &= (abs(ahead) > half_length) | (abs(left) > half_width)
    return mask


def _choose_tiles(
    truth: Boxes,
    inputs: dict[str, NDArray[Any]],
    loss_mask: NDArray[np.bool_],
    grid: Grid,
    count: int,
    rng: Random,
) -> NDArray[np.int64]:
    """Most of a frame is empty. Tiles at objects and clutter teach as much for less work."""
    pillar_cells = inputs["coors"][:, 2:] // 2
    is_clutter = (inputs["voxels"][:, :, 2].max(axis=1) > 0.5) & loss_mask[tuple(pillar_cells.T)]
    clutter = pillar_cells[is_clutter] if is_clutter.any() else pillar_cells
    object_cells = (truth.centres[:, [1, 0]] - grid.edge_m) / grid.cell_m
    interest = [_INTEREST.get(box.label, 1.0) for box in truth]
    corners = []
    for _ in range(count):
        if interest and rng.random() < _SHARE_AT_OBJECTS:
            cell = object_cells[rng.choices(range(len(truth)), interest)[0]]
        else:
            cell = clutter[rng.randrange(len(clutter))]
        corners.append([place - TILE_CELLS * rng.uniform(0.15, 0.85) for place in cell])
    return np.clip(corners, 0, grid.cells - TILE_CELLS).astype(np.int64)
