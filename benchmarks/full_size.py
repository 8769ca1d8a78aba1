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
from transfusion_py.network.spec import COLUMN, COORS, NUM_POINTS, ROW, VOXELS
from transfusion_py.offline.training.recipe import MODEL_PARAMETERS

_WIDTH, _HEADS, _CLASSES = 128, 8, 5
_LAST = 2**63 - 1
# Of a point's eleven features: offsets in a pillar, intensity and time lag, and more offsets.
_FEATURE_SPREADS = np.array([0.1, 0.1, 2.0, 50.0, 0.1, 0.1, 0.1, 0.5, 0.1, 0.1, 2.0])


class StandIn(GraphWriter):
    """Builds the published network for a square grid. Tests ask for a small grid."""

    def __init__(self, config: Config, seed: int = 0) -> None:
        super().__init__(seed)
        self._config, self._grid, self._queries = config, config.grid_size[0], config.num_proposals
        self._side = self._grid // 4

    def build_model(self) -> onnx.ModelProto:
        """Return the whole graph."""
        maps = self._add_backbone(self._add_canvas(self._add_encoder(self._add_point_features())))
        flat = self.op("Reshape", maps, [1, _WIDTH, -1])
        places = self._add_places()
        queries, at, scores = self._select_queries(self._add_peaks(maps), flat, places)
        decoded = self._add_decoder(queries, at, flat, places)
        return self.finish(*self._add_heads(decoded, at, scores), self._queries)

    def _add_point_features(self) -> str:
        op, config = self.op, self._config
        xyz, xyz_again = (op("Slice", VOXELS, [0], [3], [2], [1]) for _ in range(2))
        count = op("Reshape", op("Cast", NUM_POINTS, to=FLOAT), [-1, 1, 1])
        mean = op("Div", op("ReduceSum", xyz, axes=[1], keepdims=1), count)
        size = np.array(config.voxel_size[::-1], np.float32)
        cells = op("Cast", op("Slice", COORS, [1], [_LAST], [1], [1]), to=FLOAT)
        first = np.array(config.point_cloud_range[2::-1], np.float32) + size / 2
        zyx = op("Unsqueeze", op("Add", op("Mul", cells, size), first), axes=[1])
        offsets = op("Sub", xyz_again, op("Slice", zyx, [-1], [-_LAST], [2], [-1]))
        rest = op("Slice", VOXELS, [3], [_LAST], [2], [1])
        features = op("Concat", offsets, rest, op("Sub", xyz, mean), offsets, axis=-1)

        slots = op(
            "Range", np.int32(0), op("Cast", self._count_slots(features), to=INT32), np.int32(1)
        )
        counts = op("Cast", op("Unsqueeze", NUM_POINTS, axes=[1]), to=INT32)
        is_real = op("Greater", counts, op("Reshape", slots, [1, -1]))
        return op("Mul", features, op("Cast", op("Unsqueeze", is_real, axes=[-1]), to=FLOAT))

    def _count_slots(self, features: str) -> str:
        return self.op("Gather", self.op("Shape", features), np.int64(1), axis=0)

    def _add_encoder(self, features: str) -> str:
        op, slots = self.op, self._count_slots(features)
        first = self._add_point_layer(
            features, self.draw_weights(11, 32, fan=11) / _FEATURE_SPREADS[:, None]
        )
        repeats = [
            op("Concat", [1], op("Unsqueeze", slots, axes=[0]), [1], axis=0) for _ in range(2)
        ]
        peak = op("ReduceMax", first, axes=[1], keepdims=1)
        tiled = op("Tile", op("Expand", peak, self.ones(op("Shape", repeats[0]))), repeats[1])
        second = self._add_point_layer(
            op("Concat", first, tiled, axis=2), self.draw_weights(64, 64, fan=64)
        )
        return op("Squeeze", op("ReduceMax", second, axes=[1], keepdims=1), axes=[1])

    def _add_point_layer(self, points: str, weights: Any) -> str:
        mixed = self.swap_axes(self.op("MatMul", points, self.add_weights(weights)))
        return self.op("Relu", self.swap_axes(self.batch_norm(mixed, weights.shape[1])))

    def _add_canvas(self, pillars: str) -> str:
        op, grid = self.op, self._grid
        row, column = (op("Gather", COORS, np.int64(i), axis=1) for i in (ROW, COLUMN))
        cells = op("Cast", op("Add", op("Mul", row, np.int32(grid)), column), to=INT64)
        zeros, updates = np.zeros((64, grid**2), np.float32), op("Transpose", pillars, perm=[1, 0])
        canvas = op("ScatterElements", zeros, self.expand(cells, [64, -1]), updates, axis=1)
        return op("Reshape", canvas, [1, 64, grid, grid])

    def _add_backbone(self, maps: str) -> str:
        levels, inputs = [], 64
        for channels, layers in ((64, 4), (128, 6), (256, 6)):
            for i in range(layers):
                maps = self.op(
                    "Relu", self.conv(maps, channels, inputs, 3, 3, stride=1 if i else 2)
                )
                inputs = channels
            levels.append(maps)
        weights = self.add_weights(self.draw_weights(256, _WIDTH, 2, 2, fan=256))
        options = {"kernel_shape": [2, 2], "pads": [0, 0, 0, 0], "strides": [2, 2]}
        necks = (
            self.conv(levels[0], _WIDTH, 64, 2, 2, stride=2),
            self.conv(levels[1], _WIDTH, 128, 1, 1),
            self.batch_norm(self.op("ConvTranspose", levels[2], weights, **options), _WIDTH),
        )
        joined = self.op("Concat", *(self.op("Relu", neck) for neck in necks), axis=1)
        return self.conv(joined, _WIDTH, 3 * _WIDTH, 3, 3, gain=0.5)

    def _add_peaks(self, maps: str) -> str:
        op, side = self.op, self._side
        hidden = op("Relu", self.conv(op("Cast", maps, to=FLOAT), _WIDTH, _WIDTH, 3, 3))
        heat = op("Sigmoid", self.conv(hidden, _CLASSES, _WIDTH, 3, 3, gain=1.5, bias=-2.19))
        options = {"kernel_shape": [3, 3], "pads": [0, 0, 0, 0], "strides": [1, 1]}
        peaks = op("MaxPool", heat, ceil_mode=0, **options)
        for axis, edge in ((2, (1, side - 2)), (3, (side, 1))):
            zeros = self.add_constant(np.zeros((1, _CLASSES, *edge), np.float32))
            peaks = op("Concat", zeros, peaks, zeros, axis=axis)
        is_peak = op("Equal", heat, op("Expand", peaks, [1, _CLASSES, side, side]))
        return op("Reshape", op("Mul", heat, op("Cast", is_peak, to=FLOAT)), [1, _CLASSES, -1])

    def _add_places(self) -> str:
        rows, columns = np.divmod(np.arange(self._side**2), self._side)
        places = np.column_stack([columns, rows])[None].astype(np.float32) + 0.5
        repeated = self.op("Tile", self.op("Expand", places, self.ones([3])), [1, 1, 1])
        return self.op("Cast", repeated, to=FLOAT)

    def _select_queries(self, peaks: str, flat: str, places: str) -> tuple[str, str, str]:
        """Return the queries' features, their places, and their scores on the heat map."""
        op, cells = self.op, self.add_constant(np.int64(self._side**2))
        best = self.top_k(op("Reshape", peaks, [1, -1]), self._queries)
        best = op("Slice", best, [0], [self._queries], [1], [1])
        kinds = op("Cast", op("Cast", op("Div", best, cells), to=INT64), to=INT64)
        cell = op("Unsqueeze", op("Sub", best, op("Mul", kinds, cells)), axes=[1])
        one_hot = self.swap_axes(op("OneHot", kinds, np.int64(_CLASSES), [0, 1], axis=-1))
        of_class = self.conv(op("Cast", one_hot, to=FLOAT), _WIDTH, _CLASSES, 1)
        features = op("GatherElements", flat, self.expand(cell, [-1, _WIDTH, -1]), axis=-1)
        at = op("GatherElements", places, self.expand(self.swap_axes(cell), [-1, -1, 2]), axis=1)
        scores = op("GatherElements", peaks, self.expand(cell, [-1, _CLASSES, -1]), axis=-1)
        return self.swap_axes(op("Add", features, of_class)), at, scores

    def _add_decoder(self, queries: str, at: str, flat: str, places: str) -> str:
        op, own_place = self.op, self._add_position_encoding(at)

        def add_position(tokens: str, embedding: str) -> str:
            return op("Transpose", op("Add", tokens, embedding), perm=[1, 0, 2])

        thrice = [add_position(queries, own_place) for _ in range(3)]
        queries = self.layer_norm(
            op("Add", queries, self._add_attention(thrice, self._queries)), _WIDTH
        )
        keys = add_position(self.swap_axes(flat), self._add_position_encoding(places))
        seen = self._add_attention([add_position(queries, own_place), keys, keys], self._side**2)
        queries = self.layer_norm(op("Add", queries, seen), _WIDTH)
        fed = self.linear(op("Relu", self.linear(queries, _WIDTH, 256)), 256, _WIDTH)
        return self.swap_axes(self.layer_norm(op("Add", queries, fed), _WIDTH))

    def _add_position_encoding(self, places: str) -> str:
        hidden = self.conv(self.swap_axes(places), _WIDTH, 2, 1, gain=1 / self._side)
        return self.swap_axes(self.conv(self.op("Relu", hidden), _WIDTH, _WIDTH, 1))

    def _add_attention(self, tokens: list[str], keys: int) -> str:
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

    def _add_heads(self, queries: str, at: str, scores: str) -> tuple[str, str, str]:
        op = self.op
        heads = [
            self.conv(op("Relu", self.conv(queries, 64, _WIDTH, 1)), rows, 64, 1, gain=0.3)
            for rows in (2, 1, 3, 2, 2, _CLASSES)
        ]
        heads[0] = op("Add", heads[0], self.swap_axes(at))
        centre, height, size, turn, velocity, logits = (op("Concat", h, axis=-1) for h in heads)
        return (
            op("Concat", op("Mul", scores, op("Sigmoid", logits)), axis=1),
            op("Concat", centre, height, size, velocity, axis=1),
            op("Concat", turn, axis=1),
        )


def write_model(folder: Path, config: Config | None = None) -> Path:
    """Write the stand-in as a model folder, which has 172 MB at the published size."""
    config = config or Config()
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(StandIn(config).build_model(), folder / ONNX_FILE)
    parameters = {name: config.as_dict()[name] for name in MODEL_PARAMETERS}
    (folder / ML_PACKAGE_FILE).write_text(yaml.safe_dump({"/**": {"ros__parameters": parameters}}))
    return folder


if __name__ == "__main__":
    write_model(Path(sys.argv[1]))
