"""Cuts frames into square tiles, each with what the network should say of it.

Most of a frame is empty. Tiles around the objects teach as much for a fraction of the work.
"""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.offline.training import network as net
from transfusion_py.offline.training.examples import example
from transfusion_py.offline.training.recipe import GRID
from transfusion_py.preprocess.preprocessor import Preprocessor

TILE = 112  # pillars along a side: 28 m
_CELLS = TILE // 2
_LEAST_POINTS = 5  # an object with fewer, but some, is neither asked for nor held against
_CLASS_OF = {Label[name]: i for i, name in enumerate(GRID.class_names)}
_INTEREST = {
    Label.CAR: 1.0,
    Label.TRUCK: 3.0,
    Label.BUS: 4.0,
    Label.BICYCLE: 3.0,
    Label.PEDESTRIAN: 1.5,
}


class Tiles(NamedTuple):
    """One tile, or a batch of them."""

    features: Tensor  # of each pillar
    slots: Tensor
    heat: Tensor  # tiles x classes x rows x columns; exactly 1 at a centre
    counts: Tensor  # tiles x 1 x rows x columns; 0 where any answer will do
    queries: Tensor  # tile, row, column of the cells near a centre
    targets: Tensor  # the head's values there, QUALITY aside
    weights: Tensor  # they add up to 1 for each object

    def to(self, device: torch.device) -> "Tiles":
        """The same on another device."""
        return Tiles(*(tensor.to(device) for tensor in self))


def batched(tiles: Sequence[Tiles]) -> Tiles:
    """Single tiles as one batch."""
    numbered = [
        tile._replace(
            slots=tile.slots + i * TILE**2, queries=tile.queries + torch.tensor([i, 0, 0])
        )
        for i, tile in enumerate(tiles)
    ]
    return Tiles(*(torch.cat(parts) for parts in zip(*numbered, strict=True)))


def tiles_of(name: str, count: int, preprocess: Preprocessor) -> list[Tiles]:
    """Simulate the frame of this name and cut tiles from it: most at objects, some anywhere."""
    rows, truth = example(name)
    inputs = {key: torch.from_numpy(value) for key, value in preprocess(rows).onnx_inputs().items()}
    features, ground = net.describe(**inputs)
    row, column = inputs["coors"][:, 2].long(), inputs["coors"][:, 3].long()
    rng = Random(f"tiles of {name}")
    seen = truth[
        (truth.points >= _LEAST_POINTS) & (abs(truth.geometry[:, :2]).max(1) < -net.EDGE_M)
    ]
    interest = [_INTEREST[label] for label in seen.labels]
    standing = torch.nonzero(features[:, 2:10].sum(1))[:, 0].tolist() or [0]

    tiles = []
    for _ in range(count):
        if interest and rng.random() < 0.6:
            x, y = (rng.choices(seen.geometry, interest)[0][:2] - net.EDGE_M) / net.PILLAR_M
        else:
            pillar = rng.choice(standing)
            x, y = int(column[pillar]), int(row[pillar])
        left, top = (
            min(max(int(v - TILE * rng.uniform(0.15, 0.85)), 0), net.PILLARS - TILE) // 2 * 2
            for v in (x, y)
        )
        inside = (column >= left) & (column < left + TILE) & (row >= top) & (row < top + TILE)
        slots = net.canvas_slot(row[inside] - top, column[inside] - left, TILE)
        heat, counts, queries, targets, weights = map(torch.from_numpy, _answers(truth, left, top))
        targets[:, net.HEIGHT.start] -= net.ground_under(
            ground, top + 2 * queries[:, 1], left + 2 * queries[:, 2]
        )
        tiles.append(Tiles(features[inside], slots, heat, counts, queries, targets, weights))
    return tiles


def _answers(truth: Boxes, left: int, top: int) -> tuple[NDArray[np.generic], ...]:
    """The last five parts of a tile."""
    side = TILE * net.PILLAR_M
    places = truth.geometry[:, :2] - net.EDGE_M - np.array([left, top]) * net.PILLAR_M
    room = np.minimum(places, side - places).min(1)  # to the tile's edge; negative outside
    near = (room > -truth.geometry[:, 3] / 2) & (truth.points > 0)
    centres = (np.arange(_CELLS, dtype=np.float32) + 0.5) * net.CELL_M
    heat = np.zeros((1, net.CLASSES, _CELLS, _CELLS), np.float32)
    counts = np.ones((1, 1, _CELLS, _CELLS), np.float32)
    queries, targets, weights = [np.zeros((0, 3), np.int64)], [np.zeros((0, 10))], [np.zeros(0)]

    for i in np.flatnonzero(near):
        (x, y), (z, length, width, height, yaw) = places[i].tolist(), truth.geometry[i, 2:].tolist()
        dx, dy = np.meshgrid(x - centres, y - centres)
        along = (dx * np.cos(yaw) + dy * np.sin(yaw)) / max(0.15 * length, 0.4)
        across = (dy * np.cos(yaw) - dx * np.sin(yaw)) / max(0.25 * width, 0.4)
        bump = np.exp(-(along**2 + across**2) / 2)
        if truth.points[i] < _LEAST_POINTS or room[i] < 0.3 * length:
            counts[0, 0][bump > 0.02] = 0
            continue
        bump[int(y / net.CELL_M), int(x / net.CELL_M)] = 1
        layer = heat[0, _CLASS_OF[truth.labels[i]]]
        np.maximum(layer, bump, out=layer)
        rows, columns = np.nonzero(bump > 0.3)
        same = [
            z,
            *np.log([length, width, height]),
            np.sin(2 * yaw),
            np.cos(2 * yaw),
            np.sin(yaw),
            np.cos(yaw),
        ]
        queries.append(np.column_stack([0 * rows, rows, columns]))
        targets.append(np.column_stack([dx[rows, columns], dy[rows, columns], [same] * len(rows)]))
        weights.append(bump[rows, columns] / bump[rows, columns].sum())
    as_floats = (np.concatenate(parts).astype(np.float32) for parts in (targets, weights))
    return heat, counts, np.concatenate(queries), *as_floats
