"""The stages' boxes: how a box is encoded, which cells' boxes become proposals, and which are kept.

A box is a row of x, y, z, length, width, height and yaw. A head gives it as eleven values, relative
to an anchor box: for the first stage a cube of 1 m at a cell, and for the second the proposal.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import boolean, float32, float64
from numpy.typing import NDArray

from transfusion_py.geometry import Floats, Values
from transfusion_py.geometry.boxes import GEOMETRY, LENGTH, WIDTH, YAW, X, Y, Z
from transfusion_py.geometry.overlap import iou_2d
from transfusion_py.kernels.jit import kernel, reads
from transfusion_py.network.small.cells import Cells

OFFSET = slice(0, 2)  # ahead and left of the anchor
RISE = 2
LOG_SIZE = slice(3, 6)
AXIS = slice(6, 8)  # The sine and cosine of twice the turn, which are equal for opposite headings.
HEADING = slice(8, 10)  # The sine and cosine of the turn. They only decide which end is the front.
QUALITY = 10  # a logit: how near the centre is to the truth
NUM_VALUES = 11

MIN_HEAT = -1.5  # The backbone reads a box at each cell whose heat is above this logit.
MAX_PROPOSALS = 4096  # A full car park has a tenth of this.

_MIN_SIZE_M, _MAX_SIZE_M = 0.05, 33.0
# These may stand in neighbouring cells, so their cells need not be local maxima of the heat.
_SMALL_CLASSES = ("BICYCLE", "PEDESTRIAN")
# A weaker box is a duplicate if its centre lies within this share of the stronger box's width.
_DUPLICATE_REACH = 0.5
# The heat that a proposal needs, at two distances. Most faint ones are far away, and come to nothing.
_DISTANCES_M, _MIN_HEATS = (20.0, 30.0), (MIN_HEAT, -0.9)
# The boxes of people in a crowd overlap, so the model's NMS is loose. Those of vehicles do not.
_MAX_VEHICLE_IOU = 0.1


class BackboneOutputs(NamedTuple):
    """The outputs of the backbone's graph. It reads a box at each cell that has some heat.

    Attributes:
        heat: For every fine cell and class, the logit that it is the nearest to an object's centre.
        cells: The indices of the cells at which a box was read.
        values: For each of these, the encoded box.
        context: For each of these, the backbone's features.
    """

    heat: Floats
    cells: NDArray[np.int64]
    values: Floats
    context: Floats


class Proposals(NamedTuple):
    """The boxes that the second stage looks at, the strongest first.

    Attributes:
        rows: Each one's row in the backbone's boxes.
        heat: The heat of its cell, for each class.
        ground_z: The ground's height at its cell.
        dropped: The number of further proposals, which were beyond MAX_PROPOSALS.
    """

    boxes: Floats
    rows: NDArray[np.int64]
    heat: Floats
    ground_z: Floats
    dropped: int = 0

    def take(self, which: NDArray[np.int64]) -> "Proposals":
        """Return the proposals with these indices."""
        return Proposals(
            self.boxes[which], self.rows[which], self.heat[which], self.ground_z[which]
        )


def build_anchor_boxes(places: Floats) -> Floats:
    """Return a cube of 1 m that faces +x, at each x, y and z."""
    boxes = np.zeros((len(places), len(GEOMETRY)), np.float32)
    boxes[:, :LENGTH], boxes[:, LENGTH:YAW] = places, 1
    return boxes


def encode_boxes(boxes: Floats, anchors: Floats) -> Floats:
    """Return the values before QUALITY, which `decode_boxes` turns back into `boxes`."""
    dx, dy, dz = (boxes[:, :LENGTH] - anchors[:, :LENGTH]).T
    sin, cos, turn = (
        np.sin(anchors[:, YAW]),
        np.cos(anchors[:, YAW]),
        boxes[:, YAW] - anchors[:, YAW],
    )
    log_size = np.log(np.maximum(boxes[:, LENGTH:YAW], 2 * _MIN_SIZE_M) / anchors[:, LENGTH:YAW])
    turns = np.sin(2 * turn), np.cos(2 * turn), np.sin(turn), np.cos(turn)
    return np.column_stack([dx * cos + dy * sin, dy * cos - dx * sin, dz, log_size, *turns])


def decode_boxes(values: Floats, anchors: Floats) -> Floats:
    """Return the boxes that a head's values describe, one for each anchor."""
    sin, cos, (ahead, left) = np.sin(anchors[:, YAW]), np.cos(anchors[:, YAW]), values[:, OFFSET].T
    # On strided columns, the last bit of numpy 1's arctan2 depends on where they lie in memory.
    turn = np.arctan2(*np.ascontiguousarray(values[:, AXIS].T)) / 2
    front_sin, front_cos = values[:, HEADING].T
    is_backwards = np.sin(turn) * front_sin + np.cos(turn) * front_cos < 0
    boxes = anchors.copy()
    boxes[:, X] += ahead * cos - left * sin
    boxes[:, Y] += ahead * sin + left * cos
    boxes[:, Z] += values[:, RISE]
    sizes = anchors[:, LENGTH:YAW] * np.exp(np.minimum(values[:, LOG_SIZE], 10))
    boxes[:, LENGTH:YAW] = sizes.clip(_MIN_SIZE_M, _MAX_SIZE_M)
    boxes[:, YAW] += turn + np.float32(np.pi) * is_backwards
    return boxes


def select_proposals(cells: Cells, found: BackboneOutputs, class_names: Sequence[str]) -> Proposals:
    """Return the boxes at the peaks of the heat, without duplicates.

    Beyond MAX_PROPOSALS, the farthest are dropped.
    """
    heat = found.heat[found.cells]
    strength = heat.max(axis=1)
    by_number = np.full(len(found.heat) + 1, -np.inf, np.float32)
    by_number[found.cells + 1] = strength
    is_peak = strength >= by_number[cells.inputs.fine_neighbours[found.cells].T].max(axis=0)
    distances = np.hypot(*cells.anchors[found.cells, :Z].T)
    is_warm = strength > np.interp(distances, _DISTANCES_M, _MIN_HEATS)
    rows = np.flatnonzero(is_warm & (is_peak | _find_small(heat, class_names)))

    dropped = max(len(rows) - MAX_PROPOSALS, 0)
    if dropped:
        rows = rows[np.argsort(distances[rows], kind="stable")[:MAX_PROPOSALS]]
    rows = rows[np.argsort(-strength[rows], kind="stable")]
    places = cells.anchors[found.cells[rows]]
    boxes = decode_boxes(found.values[rows], build_anchor_boxes(places))
    kept = _find_distinct(boxes)
    return Proposals(boxes[kept], rows[kept], heat[rows[kept]], places[kept, Z], dropped)


def find_duplicate_vehicles(
    boxes: Floats, scores: Floats, class_names: Sequence[str]
) -> NDArray[np.int64]:
    """Return the indices of the refined vehicles that overlap a better one."""
    rows = np.flatnonzero(~_find_small(scores, class_names))
    rows = rows[np.argsort(-scores[rows].max(axis=1), kind="stable")]
    return rows[_find_overlapping(boxes[rows].astype(np.float64))]


def _find_small(by_class: Floats, class_names: Sequence[str]) -> NDArray[np.bool_]:
    """Return a mask of the rows whose highest value is that of a person or a two-wheeler."""
    return np.array([name in _SMALL_CLASSES for name in class_names])[by_class.argmax(axis=1)]


@kernel(reads(float64, 2))
def _find_overlapping(boxes: Values) -> NDArray[np.bool_]:
    """Return a mask of the boxes that overlap a kept box before them."""
    overlaps = np.empty(len(boxes), boolean)
    for i in range(len(boxes)):
        overlaps[i] = False
        for j in range(i):
            if not overlaps[j] and iou_2d(boxes[i], boxes[j]) > _MAX_VEHICLE_IOU:
                overlaps[i] = True
                break
    return overlaps


@kernel(reads(float32, 2))
def _find_distinct(boxes: Floats) -> NDArray[np.bool_]:
    """Return a mask of the boxes whose centre is not near that of a kept box before them."""
    keep, count = np.empty(len(boxes), boolean), 0
    kept = np.empty((3, len(boxes)), np.float32)  # x, y and the square of the reach
    for i in range(len(boxes)):
        x, y, nearby = boxes[i, X], boxes[i, Y], 0
        for j in range(count):
            dx, dy = x - kept[0, j], y - kept[1, j]
            nearby += dx * dx + dy * dy < kept[2, j]
        keep[i] = nearby == 0
        kept[0, count], kept[1, count] = x, y
        kept[2, count] = (_DUPLICATE_REACH * boxes[i, WIDTH]) ** 2
        count += keep[i]
    return keep
