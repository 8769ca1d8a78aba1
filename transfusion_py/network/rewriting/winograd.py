"""Rewrite: computes wide 3 x 3 convolutions by Winograd's F(4 x 4, 3 x 3) algorithm.

That takes a quarter of the multiplications.

A map is held as rows of channels, one for each pixel. Tiles of 6 x 6 pixels are gathered from the
rows, and three matrix products turn each into 4 x 4 pixels of the result. That is done for a few
tiles at a time, so that the steps between stay in the processor's cache.
"""

from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from transfusion_py.network.rewriting.convolution import Convolution, add_rows_to_maps
from transfusion_py.network.rewriting.editor import Array, GraphEditor, require

_TILE, _PATCH = 4, 6
_MIN_CHANNELS = 128  # with fewer, the two transforms cost what the products save
# One step has this many tiles per output channel, so that larger weights are shared by more tiles.
_TILES_PER_CHANNEL = 1.5

# Lavin and Gray's matrices, for the interpolation points 0, ±1, ±2 and infinity.
_INPUT_TRANSFORM = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL_TRANSFORM = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_OUTPUT_TRANSFORM = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)


class _PixelTable(NamedTuple):
    """A feature map as a table with one row of channels for each pixel. Row 0 holds zeros.

    Attributes:
        name: The name of the table's tensor.
        numbers: Each pixel's row number in the table, as height x width.
    """

    name: str
    numbers: Array


class Winograd:
    """Rewrites one Conv node per call, and keeps each result's table for the next convolution."""

    def __init__(self) -> None:
        self._rows: dict[str, _PixelTable] = {}  # by the name of the NCHW feature map

    def __call__(self, graph: GraphEditor, node: NodeProto) -> None:
        conv = Convolution.from_node(graph, node)
        batch, inputs, height, width = graph.require_shape(conv.source)
        outputs = len(conv.bias)
        require((conv.size, conv.stride, conv.padding, batch) == (3, 1, 1, 1))
        require(min(inputs, outputs) >= _MIN_CHANNELS and height % _TILE == width % _TILE == 0)

        source = self._rows.get(conv.source) or _add_maps_to_rows(graph, conv.source)
        patches = _index_patches(source.numbers)
        tiles = patches.shape[1]
        steps = np.array_split(
            np.arange(tiles), max(round(tiles / (_TILES_PER_CHANNEL * outputs)), 1)
        )
        convolve = _TileConvolver(graph, conv)
        parts = [convolve(source.name, patches[:, step]) for step in steps]
        rows = graph.add("Concat", np.zeros((1, outputs), np.float32), *parts, axis=0)

        result = _PixelTable(rows, _index_results(steps, height, width))
        maps = add_rows_to_maps(
            graph, graph.add("Gather", rows, result.numbers.ravel()), height, width
        )
        self._rows[maps] = result
        graph.replace(conv.result, maps)


class _TileConvolver:
    """Adds the nodes that convolve one batch of tiles. All batches share the matrices."""

    def __init__(self, graph: GraphEditor, conv: Convolution) -> None:
        self._graph, self._conv = graph, conv
        outputs, inputs, _, _ = conv.weights.shape
        kernels = np.kron(_KERNEL_TRANSFORM, _KERNEL_TRANSFORM) @ conv.weights.reshape(-1, 9).T
        kernels = kernels.reshape(-1, outputs, inputs).transpose(0, 2, 1)
        matrices = (
            np.kron(_INPUT_TRANSFORM, _INPUT_TRANSFORM),
            kernels,
            np.kron(_OUTPUT_TRANSFORM, _OUTPUT_TRANSFORM),
            conv.bias,
        )
        self._input_transform, self._kernels, self._output_transform, self._bias = (
            graph.add_operand(matrix.astype(np.float32)) for matrix in matrices
        )

    def __call__(self, rows: str, patches: Array) -> str:
        add, (outputs, inputs, _, _) = self._graph.add, self._conv.weights.shape
        pixels = add("Reshape", add("Gather", rows, patches), [_PATCH**2, -1])
        spectra = add(
            "Reshape", add("MatMul", self._input_transform, pixels), [_PATCH**2, -1, inputs]
        )
        products = add("Reshape", add("MatMul", spectra, self._kernels), [_PATCH**2, -1])
        tiles = add("Reshape", add("MatMul", self._output_transform, products), [-1, outputs])
        return self._conv.add_activation(self._graph, add("Add", tiles, self._bias))


def _add_maps_to_rows(graph: GraphEditor, maps: str) -> _PixelTable:
    _, channels, height, width = graph.require_shape(maps)
    rows = graph.add("Reshape", graph.add("Transpose", maps, perm=[0, 2, 3, 1]), [-1, channels])
    with_zeros = graph.add("Concat", np.zeros((1, channels), np.float32), rows, axis=0)
    return _PixelTable(
        with_zeros, 1 + np.arange(height * width, dtype=np.int32).reshape(height, width)
    )


def _index_patches(numbers: Array) -> Array:
    """Return the row number of each pixel of each 6 x 6 patch, as 36 x tiles."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(numbers, 1), (_PATCH, _PATCH))
    return windows[::_TILE, ::_TILE].reshape(-1, _PATCH**2).T


def _index_results(steps: list[Array], height: int, width: int) -> Array:
    """Return the row number of each pixel of the result, as height x width.

    Each step writes the first pixel of all its tiles, then the second, and so on.
    """
    by_tile = [
        1 + _TILE**2 * step[0] + np.arange(_TILE**2 * len(step)).reshape(_TILE**2, -1).T
        for step in steps
    ]
    tiled = np.concatenate(by_tile).reshape(height // _TILE, width // _TILE, _TILE, _TILE)
    return tiled.transpose(0, 2, 1, 3).reshape(height, width).astype(np.int32)
