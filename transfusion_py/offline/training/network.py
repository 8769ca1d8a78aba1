"""A small pillar network with the published model's six tensors.

Like TransFusion-L it picks the peaks of a bird's-eye heat map as queries and reads a box from
each. It has no attention, and pillars are described by fixed features instead of a PointNet.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from transfusion_py.offline.training.recipe import GRID

PILLARS = GRID.grid_size[0]  # along each side
PILLAR_M = GRID.voxel_size[0]
EDGE_M = GRID.point_cloud_range[0]
CELL_M = 2 * PILLAR_M  # of the heat map
CLASSES = len(GRID.class_names)

_OUTPUT_CELL_M = 4 * PILLAR_M  # the unit of bbox_pred0, fixed by Autoware's decoder
_HEIGHT_BINS, _BINS_PER_M = 18, 5.0
_FEATURES = _HEIGHT_BINS + 14
_PILLAR_CHANNELS = 8
_GROUND_SQUARE = 8  # pillars
_SKY = 20.0
# The focal loss pulls scores towards the middle: on held-out streets, one in a hundred bicycles and
# pedestrians that score 0.15 is real. Raising a class's odds to this power undoes that.
_SHARPNESS = (1.0, 1.0, 1.0, 2.0, 2.0)

# What the head says of a query.
OFFSET, HEIGHT, LOG_SIZE, AXIS, HEADING, QUALITY = (
    slice(0, 2),
    slice(2, 3),
    slice(3, 6),
    slice(6, 8),  # sine and cosine of twice the yaw, which front and back agree on
    slice(8, 10),  # of the yaw itself: only decides which end is the front
    slice(10, 11),
)


def _zeros(values: Tensor, *shape: int) -> Tensor:
    """Zeros that depend on an input, so that the exporter does not store them in the file."""
    return (values[:1].sum() * 0).expand(shape)


def ground_map(lowest: Tensor, coors: Tensor) -> Tensor:
    """For each 2 m square, the lowest point in it or its neighbours; 0 where there is none."""
    cells = coors[:, 2].long() * PILLARS + coors[:, 3].long()
    depth = _zeros(lowest, PILLARS * PILLARS).scatter(0, cells, _SKY - lowest)
    depth = functional.max_pool2d(depth.reshape(1, 1, PILLARS, PILLARS), _GROUND_SQUARE)
    depth = functional.max_pool2d(depth, 3, 1, 1).reshape(-1)
    return torch.where(depth > 0, _SKY - depth, depth)


def ground_under(ground: Tensor, row: Tensor, column: Tensor) -> Tensor:
    """The ground's height at pillars."""
    squares = PILLARS // _GROUND_SQUARE
    return ground.index_select(0, row // _GROUND_SQUARE * squares + column // _GROUND_SQUARE)


def describe(voxels: Tensor, num_points: Tensor, coors: Tensor) -> tuple[Tensor, Tensor]:
    """Each pillar's features, and the ground map. Heights count from the ground nearby.

    Intensity is left out, so its scale cannot matter.
    """
    x, y, z, _, lag = voxels.permute(2, 0, 1).contiguous().unbind(0)
    count = num_points.float()[:, None]
    used = torch.arange(voxels.shape[1], device=voxels.device).float() < count
    mean_x, mean_y, mean_z = (v.sum(1, keepdim=True) / count for v in (x, y, z))
    z = torch.where(used, z, z[:, :1])
    ground = ground_map(z.amin(1), coors)
    row, column = coors[:, 2].long(), coors[:, 3].long()
    base = ground_under(ground, row, column)[:, None]

    height = z - base
    bins = (height * _BINS_PER_M).clamp(0, _HEIGHT_BINS - 1).long()
    occupied = torch.zeros_like(z[:, :_HEIGHT_BINS]).scatter(1, bins, torch.ones_like(z))
    low, high = height.amin(1, keepdim=True), height.amax(1, keepdim=True)
    fresh = (used & (lag.abs() < 0.01)).float()
    fresh_count = fresh.sum(1, keepdim=True)
    distance = (mean_x * mean_x + mean_y * mean_y + 1).sqrt()
    measures = [
        low.clamp(max=4) * 0.5,
        high.clamp(max=4) * 0.5,
        (mean_z - base).clamp(max=4) * 0.5,
        (high - low).clamp(max=1),
        (height * fresh).amax(1, keepdim=True).clamp(max=4) * 0.5,
        base * 0.5,
        ((mean_x - EDGE_M) / PILLAR_M - column[:, None].float()) * 2 - 1,
        ((mean_y - EDGE_M) / PILLAR_M - row[:, None].float()) * 2 - 1,
        count.log() * 0.5,
        fresh_count / count,
        fresh_count.clamp(max=1),
        mean_x / distance,
        mean_y / distance,
        distance * 0.03,
    ]
    return torch.cat([occupied, *measures], 1), ground


def canvas_slot(row: Tensor, column: Tensor, side: int) -> Tensor:
    """Where a pillar goes on a canvas whose cells each hold four pillars side by side."""
    cell_row, cell_column = row // 2, column // 2
    within = (row - 2 * cell_row) * 2 + column - 2 * cell_column
    return (cell_row * (side // 2) + cell_column) * 4 + within


def _conv(inputs: int, outputs: int, stride: int = 1, size: int = 3, gap: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2 * gap, gap, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _dense(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU())


def _doubled(maps: Tensor) -> Tensor:
    return functional.interpolate(maps, scale_factor=2.0)


class Maps(NamedTuple):
    """The backbone's results, each batch x channels x rows x columns."""

    heat: Tensor  # logits, at 0.5 m
    fine: Tensor  # at 0.5 m
    middle: Tensor  # at 1 m


class Network(nn.Module):
    """The trainable parts. They work on square tiles of any size."""

    def __init__(self) -> None:
        super().__init__()
        self.pillar = nn.Sequential(_dense(_FEATURES, 32), nn.Linear(32, _PILLAR_CHANNELS))
        self.fine = _conv(4 * _PILLAR_CHANNELS, 32)
        self.middle = nn.Sequential(_conv(32, 48, 2), _conv(48, 48))
        self.coarse = nn.Sequential(_conv(48, 96, 2), _conv(96, 96))
        self.coarse_more = nn.Sequential(_conv(96, 96, gap=2), _conv(96, 96))
        self.coarse_up = _conv(96, 48, size=1)
        self.middle_out = _conv(48, 64)
        self.middle_up = _conv(64, 32, size=1)
        self.fine_out = _conv(32, 16)
        self.heat = nn.Conv2d(16, CLASSES, 1)
        self.head = nn.Sequential(
            _dense(16 + 64 + 2, 128), _dense(128, 128), nn.Linear(128, QUALITY.stop)
        )
        assert self.heat.bias is not None
        nn.init.constant_(self.heat.bias, -5.0)

    def forward(self, features: Tensor, slots: Tensor, tiles: int, side: int) -> Maps:
        """Run the backbone on `tiles` squares of `side` pillars."""
        canvas = _zeros(features, tiles * side * side, _PILLAR_CHANNELS)
        canvas = canvas.index_put((slots,), self.pillar(features))
        canvas = canvas.reshape(tiles, side // 2, side // 2, -1).permute(0, 3, 1, 2)
        fine = self.fine(canvas)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        coarse = coarse + self.coarse_more(coarse)
        middle = self.middle_out(middle + _doubled(self.coarse_up(coarse)))
        fine = self.fine_out(fine + _doubled(self.middle_up(middle)))
        return Maps(self.heat(fine), fine, middle)

    def answer(self, maps: Maps, tile: Tensor, row: Tensor, column: Tensor) -> Tensor:
        """The head's values for queries at cells of the heat map."""
        half_row, half_column = row // 2, column // 2
        corner = torch.stack([row - 2 * half_row, column - 2 * half_column], 1).float() - 0.5
        fine, middle = (
            _at(maps.fine, tile, row, column),
            _at(maps.middle, tile, half_row, half_column),
        )
        values: Tensor = self.head(torch.cat([fine, middle, corner], 1))
        return values


def _at(maps: Tensor, tile: Tensor, row: Tensor, column: Tensor) -> Tensor:
    _, channels, side, _ = maps.shape
    cells = maps.permute(0, 2, 3, 1).reshape(-1, channels)
    return cells.index_select(0, (tile * side + row) * side + column)


class WholeFrame(nn.Module):
    """The network between Autoware's three input tensors and its three output tensors."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, voxels: Tensor, num_points: Tensor, coors: Tensor) -> tuple[Tensor, ...]:
        """Return cls_score0, bbox_pred0 and dir_cls_pred0."""
        features, ground = describe(voxels, num_points, coors)
        slots = canvas_slot(coors[:, 2].long(), coors[:, 3].long(), PILLARS)
        maps = self.network(features, slots, 1, PILLARS)

        best = maps.heat.amax(1, keepdim=True)
        # People stand in neighbouring cells, so theirs need be no peaks. The NMS takes duplicates.
        person = best == maps.heat[:, GRID.class_names.index("PEDESTRIAN"), None]
        peaks = torch.where(
            person | (best == functional.max_pool2d(best, 3, 1, 1)), best, best - 100
        )
        logits, cells = peaks.reshape(-1).topk(GRID.num_proposals)
        row = cells // (PILLARS // 2)
        column = cells - row * (PILLARS // 2)
        values = self.network.answer(maps, torch.zeros_like(cells), row, column)

        heat = maps.heat.reshape(CLASSES, -1).index_select(1, cells).sigmoid()
        scores = heat * (values[:, QUALITY].sigmoid().sqrt().T * (logits > -50).float())
        sharpness = scores.new_tensor(_SHARPNESS)[:, None]
        scores = scores**sharpness / (scores**sharpness + (1 - scores) ** sharpness)
        centre = (torch.stack([column, row], 1).float() + 0.5) * CELL_M + values[:, OFFSET]
        z = values[:, HEIGHT] + ground_under(ground, 2 * row, 2 * column)[:, None]
        velocity = torch.zeros_like(centre)
        boxes = torch.cat([centre / _OUTPUT_CELL_M, z, values[:, LOG_SIZE], velocity], 1)
        return scores[None], boxes.T[None], _direction(values).T[None]


def _direction(values: Tensor) -> Tensor:
    """Sine and cosine of the yaw: half the doubled angle, turned to the likelier front."""
    sin, cos = values[:, AXIS].unbind(1)
    length = (sin * sin + cos * cos).sqrt()
    halved = torch.where(
        cos[:, None] > 0, torch.stack([sin, length + cos], 1), torch.stack([length - cos, sin], 1)
    )
    halved = halved / ((halved * halved).sum(1, keepdim=True) + 1e-12).sqrt()
    return torch.where((halved * values[:, HEADING]).sum(1, keepdim=True) < 0, -halved, halved)
