"""TransFusion-L at the published size, with seeded random weights, to measure time and memory.

Its boxes mean nothing. Usage: python -m benchmarks.full_size FOLDER
"""

import sys
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from transfusion_py.config import Config
from transfusion_py.offline.training.export import export
from transfusion_py.offline.training.recipe import MODEL_PARAMETERS

CONFIG = Config()
GRID, HEAD, WIDTH, CLASSES, HEADS = 768, 192, 128, 5, 8


def _block(layer: nn.Module, channels: int, eps: float = 1e-3) -> nn.Sequential:
    norm = nn.BatchNorm1d if isinstance(layer, nn.Conv1d) else nn.BatchNorm2d
    return nn.Sequential(layer, norm(channels, eps), nn.ReLU())


def _stage(inputs: int, outputs: int, more: int) -> nn.Sequential:
    layers = [nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False)]
    layers += [nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False) for _ in range(more)]
    return nn.Sequential(*(_block(layer, outputs) for layer in layers))


def _mlp(inputs: int, hidden: int, outputs: int, bias: bool) -> nn.Sequential:
    return nn.Sequential(
        _block(nn.Conv1d(inputs, hidden, 1, bias=bias), hidden, 1e-5), nn.Conv1d(hidden, outputs, 1)
    )


class PillarEncoder(nn.Module):
    """Eleven features a point, two PointNet layers, and the scatter onto the canvas."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(11, 32, bias=False), nn.Linear(64, 64, bias=False)
        self.first_norm, self.second_norm = nn.BatchNorm1d(32, 1e-3), nn.BatchNorm1d(64, 1e-3)

    def forward(self, voxels: Tensor, num_points: Tensor, coors: Tensor) -> Tensor:
        xyz, count = voxels[:, :, :3], num_points.float()[:, None, None]
        centres = coors.float()[:, [3, 2, 1]] * torch.tensor(CONFIG.voxel_size) + torch.tensor(
            [-92.04, -92.04, 2.0]
        )
        offsets = xyz - centres[:, None]
        features = torch.cat(
            [offsets, voxels[:, :, 3:], xyz - xyz.sum(1, keepdim=True) / count, offsets], 2
        )
        features = features * (torch.arange(20.0)[:, None] < count).float()
        features = self.first_norm(self.first(features).transpose(1, 2)).transpose(1, 2).relu()
        features = torch.cat([features, features.amax(1, keepdim=True).repeat(1, 20, 1)], 2)
        pillars = self.second_norm(self.second(features).transpose(1, 2)).relu().amax(2)
        cells = (coors[:, 2] * GRID + coors[:, 3]).long()[None].repeat(64, 1)
        return torch.zeros(64, GRID * GRID).scatter(1, cells, pillars.T).reshape(1, 64, GRID, GRID)


class Attention(nn.Module):
    """Post-norm. The position embedding is added to the values too."""

    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, queries: Tensor, placed_queries: Tensor, placed_keys: Tensor) -> Tensor:
        q, k, v = (
            t.reshape(-1, HEADS, WIDTH // HEADS).transpose(0, 1)
            for t in (
                self.query(placed_queries) / 4,
                self.key(placed_keys),
                self.value(placed_keys),
            )
        )
        mixed = ((q @ k.transpose(1, 2)).softmax(2) @ v).transpose(0, 1).reshape(-1, WIDTH)
        return self.norm(queries + self.out(mixed))


class TransFusion(nn.Module):
    """The layers of Autoware's model v2.1."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = PillarEncoder()
        self.backbone = nn.ModuleList([_stage(64, 64, 3), _stage(64, 128, 5), _stage(128, 256, 5)])
        necks = (
            nn.Conv2d(64, WIDTH, 2, 2, bias=False),
            nn.Conv2d(128, WIDTH, 1, bias=False),
            nn.ConvTranspose2d(256, WIDTH, 2, 2, bias=False),
        )
        self.neck = nn.ModuleList(_block(layer, WIDTH) for layer in necks)
        self.shared = nn.Conv2d(3 * WIDTH, WIDTH, 3, 1, 1)
        self.heat = nn.Sequential(
            _block(nn.Conv2d(WIDTH, WIDTH, 3, 1, 1, bias=False), WIDTH, 1e-5),
            nn.Conv2d(WIDTH, CLASSES, 3, 1, 1),
        )
        self.of_class = nn.Linear(CLASSES, WIDTH)
        self.query_place, self.key_place = _mlp(2, WIDTH, WIDTH, True), _mlp(2, WIDTH, WIDTH, True)
        self.own, self.cross = Attention(), Attention()
        self.feed = nn.Sequential(nn.Linear(WIDTH, 256), nn.ReLU(), nn.Linear(256, WIDTH))
        self.norm = nn.LayerNorm(WIDTH)
        self.heads = nn.ModuleList(
            _mlp(WIDTH, 64, rows, False) for rows in (2, 1, 3, 2, 2, CLASSES)
        )

    def forward(self, voxels: Tensor, num_points: Tensor, coors: Tensor) -> tuple[Tensor, ...]:
        maps, levels = self.encoder(voxels, num_points, coors), []
        for stage, neck in zip(self.backbone, self.neck, strict=True):
            levels.append(neck(maps := stage(maps)))
        maps = self.shared(torch.cat(levels, 1))
        heat = self.heat(maps).sigmoid()
        peaks = (
            heat * (heat == functional.pad(functional.max_pool2d(heat, 3, 1), (1, 1, 1, 1))).float()
        ).reshape(CLASSES, -1)
        best = peaks.reshape(-1).topk(CONFIG.num_proposals).indices
        kinds, cells = best // HEAD**2, best % HEAD**2

        every = torch.arange(HEAD**2)
        places = torch.stack([every % HEAD, every // HEAD]).float()[None] + 0.5
        keys, at = maps.reshape(WIDTH, -1).T, places[:, :, cells]
        queries = keys[cells] + self.of_class(torch.eye(CLASSES)[kinds])
        embedding = self.query_place(at)[0].T
        queries = self.own(queries, queries + embedding, queries + embedding)
        queries = self.cross(queries, queries + embedding, keys + self.key_place(places)[0].T)
        queries = self.norm(queries + self.feed(queries)).T[None]
        centre, height, size, turn, velocity, logits = (head(queries) for head in self.heads)
        return (
            logits.sigmoid() * peaks[None, :, cells],
            torch.cat([centre + at, height, size, velocity], 1),
            turn,
        )


def write(folder: Path) -> Path:
    """Export it as a model folder of about 172 MB."""
    torch.manual_seed(0)
    model = TransFusion()
    assert sum(weights.numel() for weights in model.parameters()) == 5_273_972
    parameters = {name: CONFIG.as_dict()[name] for name in MODEL_PARAMETERS}
    with torch.no_grad():
        export(model, parameters, folder, opset=11)
    return folder


if __name__ == "__main__":
    write(Path(sys.argv[1]))
