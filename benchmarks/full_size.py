"""A stand-in for Autoware's published graph: its operators and structure, with seeded weights.

Its boxes mean nothing, but its time and memory do. Usage: python -m benchmarks.full_size FOLDER
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import yaml

from benchmarks.graph_writer import FLOAT, INT32, INT64, GraphWriter
from transfusion_py.config import Config
from transfusion_py.network.published import ML_PACKAGE_FILE, ONNX_FILE
from transfusion_py.offline.training.recipe import MODEL_PARAMETERS

_WIDTH, _HEADS, _CLASSES = 128, 8, 5
_LAST = 2**63 - 1
# Of a point's eleven features: offsets in a pillar, intensity and time lag, and more offsets.
_FEATURE_SPREADS = np.array([0.1, 0.1, 2.0, 50.0, 0.1, 0.1, 0.1, 0.5, 0.1, 0.1, 2.0])


class StandIn(GraphWriter):
    """The published network for a square grid. Tests ask for a small one."""

    def __init__(self, config: Config, seed: int = 0) -> None:
        super().__init__(seed)
        self._config, self._grid, self._queries = config, config.grid_size[0], config.num_proposals
        self._side = self._grid // 4

    def model(self) -> onnx.ModelProto:
        """The whole graph."""
        maps = self._backbone(self._canvas(self._encoder(self._point_features())))
        flat = self.op("Reshape", maps, [1, _WIDTH, -1])
        places = self._places()
        queries, at, scores = self._select(self._peaks(maps), flat, places)
        decoded = self._decoder(queries, at, flat, places)
        return self.finish(*self._heads(decoded, at, scores), self._queries)

    def _point_features(self) -> str:
        op, config = self.op, self._config
        xyz, xyz_again = (op("Slice", "voxels", [0], [3], [2], [1]) for _ in range(2))
        count = op("Reshape", op("Cast", "num_points", to=FLOAT), [-1, 1, 1])
        mean = op("Div", op("ReduceSum", xyz, axes=[1], keepdims=1), count)
        size = np.array(config.voxel_size[::-1], np.float32)
        cells = op("Cast", op("Slice", "coors", [1], [_LAST], [1], [1]), to=FLOAT)
        first = np.array(config.point_cloud_range[2::-1], np.float32) + size / 2
        zyx = op("Unsqueeze", op("Add", op("Mul", cells, size), first), axes=[1])
        offsets = op("Sub", xyz_again, op("Slice", zyx, [-1], [-_LAST], [2], [-1]))
        rest = op("Slice", "voxels", [3], [_LAST], [2], [1])
        features = op("Concat", offsets, rest, op("Sub", xyz, mean), offsets, axis=-1)

        slots = op("Range", np.int32(0), op("Cast", self._slots(features), to=INT32), np.int32(1))
        counts = op("Cast", op("Unsqueeze", "num_points", axes=[1]), to=INT32)
        is_real = op("Greater", counts, op("Reshape", slots, [1, -1]))
        return op("Mul", features, op("Cast", op("Unsqueeze", is_real, axes=[-1]), to=FLOAT))

    def _slots(self, features: str) -> str:
        return self.op("Gather", self.op("Shape", features), np.int64(1), axis=0)

    def _encoder(self, features: str) -> str:
        op, slots = self.op, self._slots(features)
        first = self._point_layer(features, self.random(11, 32, fan=11) / _FEATURE_SPREADS[:, None])
        repeats = [
            op("Concat", [1], op("Unsqueeze", slots, axes=[0]), [1], axis=0) for _ in range(2)
        ]
        peak = op("ReduceMax", first, axes=[1], keepdims=1)
        tiled = op("Tile", op("Expand", peak, self.ones(op("Shape", repeats[0]))), repeats[1])
        second = self._point_layer(op("Concat", first, tiled, axis=2), self.random(64, 64, fan=64))
        return op("Squeeze", op("ReduceMax", second, axes=[1], keepdims=1), axes=[1])

    def _point_layer(self, points: str, weights: Any) -> str:
        mixed = self.swapped(self.op("MatMul", points, self.weights(weights)))
        return self.op("Relu", self.swapped(self.batch_norm(mixed, weights.shape[1])))

    def _canvas(self, pillars: str) -> str:
        op, grid = self.op, self._grid
        row, column = (op("Gather", "coors", np.int64(i), axis=1) for i in (2, 3))
        cells = op("Cast", op("Add", op("Mul", row, np.int32(grid)), column), to=INT64)
        zeros, updates = np.zeros((64, grid**2), np.float32), op("Transpose", pillars, perm=[1, 0])
        canvas = op("ScatterElements", zeros, self.expanded(cells, [64, -1]), updates, axis=1)
        return op("Reshape", canvas, [1, 64, grid, grid])

    def _backbone(self, maps: str) -> str:
        levels, inputs = [], 64
        for channels, layers in ((64, 4), (128, 6), (256, 6)):
            for i in range(layers):
                maps = self.op(
                    "Relu", self.conv(maps, channels, inputs, 3, 3, stride=1 if i else 2)
                )
                inputs = channels
            levels.append(maps)
        weights = self.weights(self.random(256, _WIDTH, 2, 2, fan=256))
        options = {"kernel_shape": [2, 2], "pads": [0, 0, 0, 0], "strides": [2, 2]}
        necks = (
            self.conv(levels[0], _WIDTH, 64, 2, 2, stride=2),
            self.conv(levels[1], _WIDTH, 128, 1, 1),
            self.batch_norm(self.op("ConvTranspose", levels[2], weights, **options), _WIDTH),
        )
        joined = self.op("Concat", *(self.op("Relu", neck) for neck in necks), axis=1)
        return self.conv(joined, _WIDTH, 3 * _WIDTH, 3, 3, gain=0.5)

    def _peaks(self, maps: str) -> str:
        op, side = self.op, self._side
        hidden = op("Relu", self.conv(op("Cast", maps, to=FLOAT), _WIDTH, _WIDTH, 3, 3))
        heat = op("Sigmoid", self.conv(hidden, _CLASSES, _WIDTH, 3, 3, gain=1.5, bias=-2.19))
        options = {"kernel_shape": [3, 3], "pads": [0, 0, 0, 0], "strides": [1, 1]}
        peaks = op("MaxPool", heat, ceil_mode=0, **options)
        for axis, edge in ((2, (1, side - 2)), (3, (side, 1))):
            zeros = self.constant(np.zeros((1, _CLASSES, *edge), np.float32))
            peaks = op("Concat", zeros, peaks, zeros, axis=axis)
        is_peak = op("Equal", heat, op("Expand", peaks, [1, _CLASSES, side, side]))
        return op("Reshape", op("Mul", heat, op("Cast", is_peak, to=FLOAT)), [1, _CLASSES, -1])

    def _places(self) -> str:
        rows, columns = np.divmod(np.arange(self._side**2), self._side)
        places = np.column_stack([columns, rows])[None].astype(np.float32) + 0.5
        repeated = self.op("Tile", self.op("Expand", places, self.ones([3])), [1, 1, 1])
        return self.op("Cast", repeated, to=FLOAT)

    def _select(self, peaks: str, flat: str, places: str) -> tuple[str, str, str]:
        """The queries' features, their places, and their scores on the heat map."""
        op, cells = self.op, self.constant(np.int64(self._side**2))
        best = self.top_indices(op("Reshape", peaks, [1, -1]), self._queries)
        best = op("Slice", best, [0], [self._queries], [1], [1])
        kinds = op("Cast", op("Cast", op("Div", best, cells), to=INT64), to=INT64)
        cell = op("Unsqueeze", op("Sub", best, op("Mul", kinds, cells)), axes=[1])
        one_hot = self.swapped(op("OneHot", kinds, np.int64(_CLASSES), [0, 1], axis=-1))
        of_class = self.conv(op("Cast", one_hot, to=FLOAT), _WIDTH, _CLASSES, 1)
        features = op("GatherElements", flat, self.expanded(cell, [-1, _WIDTH, -1]), axis=-1)
        at = op("GatherElements", places, self.expanded(self.swapped(cell), [-1, -1, 2]), axis=1)
        scores = op("GatherElements", peaks, self.expanded(cell, [-1, _CLASSES, -1]), axis=-1)
        return self.swapped(op("Add", features, of_class)), at, scores

    def _decoder(self, queries: str, at: str, flat: str, places: str) -> str:
        op, own_place = self.op, self._embedded(at)

        def placed(tokens: str, embedding: str) -> str:
            return op("Transpose", op("Add", tokens, embedding), perm=[1, 0, 2])

        thrice = [placed(queries, own_place) for _ in range(3)]
        queries = self.layer_norm(
            op("Add", queries, self._attention(thrice, self._queries)), _WIDTH
        )
        keys = placed(self.swapped(flat), self._embedded(places))
        seen = self._attention([placed(queries, own_place), keys, keys], self._side**2)
        queries = self.layer_norm(op("Add", queries, seen), _WIDTH)
        fed = self.linear(op("Relu", self.linear(queries, _WIDTH, 256)), 256, _WIDTH)
        return self.swapped(self.layer_norm(op("Add", queries, fed), _WIDTH))

    def _embedded(self, places: str) -> str:
        hidden = self.conv(self.swapped(places), _WIDTH, 2, 1, gain=1 / self._side)
        return self.swapped(self.conv(self.op("Relu", hidden), _WIDTH, _WIDTH, 1))

    def _attention(self, tokens: list[str], keys: int) -> str:
        op, count = self.op, self._queries
        query, key, value = (
            op("Transpose", op("Reshape", self.linear(part, _WIDTH, _WIDTH), shape), perm=order)
            for part, shape, order in zip(
                tokens,
                ([length, _HEADS, _WIDTH // _HEADS] for length in (count, keys, keys)),
                ([1, 0, 2], [1, 2, 0], [1, 0, 2]),
                strict=True,
            )
        )
        weights = op("Softmax", op("MatMul", op("Div", query, np.float32(4)), key), axis=2)
        mixed = op("Transpose", op("MatMul", weights, value), perm=[1, 0, 2])
        out = self.gemm(op("Reshape", mixed, [count, _WIDTH]), _WIDTH)
        return op("Transpose", op("Reshape", out, [count, 1, _WIDTH]), perm=[1, 0, 2])

    def _heads(self, queries: str, at: str, scores: str) -> tuple[str, str, str]:
        op = self.op
        heads = [
            self.conv(op("Relu", self.conv(queries, 64, _WIDTH, 1)), rows, 64, 1, gain=0.3)
            for rows in (2, 1, 3, 2, 2, _CLASSES)
        ]
        heads[0] = op("Add", heads[0], self.swapped(at))
        centre, height, size, turn, velocity, logits = (op("Concat", h, axis=-1) for h in heads)
        return (
            op("Concat", op("Mul", scores, op("Sigmoid", logits)), axis=1),
            op("Concat", centre, height, size, velocity, axis=1),
            op("Concat", turn, axis=1),
        )


def write(folder: Path, config: Config | None = None) -> Path:
    """Write it as a model folder, which at the published size has 172 MB."""
    config = config or Config()
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(StandIn(config).model(), folder / ONNX_FILE)
    parameters = {name: config.as_dict()[name] for name in MODEL_PARAMETERS}
    (folder / ML_PACKAGE_FILE).write_text(yaml.safe_dump({"/**": {"ros__parameters": parameters}}))
    return folder


if __name__ == "__main__":
    write(Path(sys.argv[1]))
