"""Turns an example into a training sample: its pillars, its objects and its loss mask."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.geometry.boxes import LENGTH, WIDTH, YAW, Boxes, X, Y
from transfusion_py.network.spec import POINT_COLUMNS, POINTS_PER_PILLAR
from transfusion_py.offline.training.examples import Example
from transfusion_py.offline.training.legacy.grid import Grid

_DOUBT_MARGIN_M = 0.6  # The loss is also masked this far around a doubtful box.


class TrainingSample(NamedTuple):
    """One frame, packed compactly to be sent from a worker process to the trainer.

    Attributes:
        points: The rows of the network's input `voxels`, without the padding.
        num_points: The number of points in each pillar.
        coors: The grid position of each pillar.
        loss_mask: For each heat map cell, whether a false positive there is penalised.
        geometry: Each object's x, y, z, length, width, height and yaw.
        classes: Each object's index in the model's class names.
        scores: How sure the network should be of each object.
    """

    points: NDArray[np.float32]
    num_points: NDArray[np.int32]
    coors: NDArray[np.int32]
    loss_mask: NDArray[np.bool_]
    geometry: NDArray[np.float32]
    classes: NDArray[np.int64]
    scores: NDArray[np.float32]


def build_sample(example: Example, config: Config) -> TrainingSample | None:
    """Pre-process an example for a network of `config`. Return None if no point is on the grid."""
    grid, result = Grid.from_config(config), example.preprocess(config)
    if result.skipped:
        return None
    inputs = result.onnx_inputs()
    points = (
        inputs["voxels"].reshape(-1, POINT_COLUMNS).take(_find_used_slots(inputs["num_points"]), 0)
    )
    on_grid = abs(example.truth.centres[:, :2]).max(axis=1) < -grid.edge_m
    truth = example.truth[on_grid]
    return TrainingSample(
        points,
        inputs["num_points"].copy(),
        inputs["coors"].copy(),
        _build_loss_mask(example, example.truth[~on_grid], grid),
        truth.geometry.astype(np.float32),
        np.array([grid.class_names.index(box.label) for box in truth], np.int64),
        truth.scores.astype(np.float32),
    )


def unpack_voxels(
    points: NDArray[np.float32], num_points: NDArray[np.int32]
) -> NDArray[np.float32]:
    """Return the network's input `voxels`, from a sample's `points` and `num_points`."""
    voxels = np.zeros((len(num_points), POINTS_PER_PILLAR, POINT_COLUMNS), np.float32)
    point = np.dtype((np.void, points.itemsize * POINT_COLUMNS))  # numpy moves these whole
    voxels.view(point).put(_find_used_slots(num_points), points.view(point))
    return voxels


def locate_cells_around(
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


def _find_used_slots(num_points: NDArray[np.int32]) -> NDArray[np.int64]:
    return np.flatnonzero(np.arange(POINTS_PER_PILLAR, dtype=np.int32) < num_points[:, None])


def _compute_cell_centres(grid: Grid) -> NDArray[np.float64]:
    return (np.arange(grid.cells) + 0.5) * grid.cell_m + grid.edge_m


def _build_loss_mask(example: Example, beyond_edge: Boxes, grid: Grid) -> NDArray[np.bool_]:
    x, y = np.meshgrid(_compute_cell_centres(grid), _compute_cell_centres(grid))
    mask = example.labelled(np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)
    for box in (*example.doubtful.geometry, *beyond_edge.geometry):
        half_length, half_width = box[[LENGTH, WIDTH]] / 2 + _DOUBT_MARGIN_M
        cells, ahead, left = locate_cells_around(
            box, float(np.hypot(half_length, half_width)), grid
        )
        mask[cells] &= (abs(ahead) > half_length) | (abs(left) > half_width)
    return mask
