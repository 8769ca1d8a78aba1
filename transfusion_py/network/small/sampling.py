"""What the second stage sees of a proposal: some of its points, and a map of its surroundings.

Each pillar near a box has a cost, in metres of distance from it. The points of a pillar add costs
that spread evenly from 0 to 1, so that all pillars are thinned alike. The cheapest points are taken.
Within a pillar, points are ranked by a hash of their place, so their order in the cloud is of no account.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import float32, int32
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import HEIGHT, LENGTH, WIDTH, YAW, X, Y, Z
from transfusion_py.kernels.jit import helper, kernel, reads, writes
from transfusion_py.network.small.cells import (
    BINS,
    HIGH,
    IS_STANDING,
    LAG,
    LAST_POINT,
    LOW,
    PAST_LAG_S,
    PILLAR_M,
    STANDING_BINS,
    Floats,
    Indices,
    Pillars,
)
from transfusion_py.network.small.proposals import Proposals

POINTS = 96  # for each proposal
POINT_FEATURES, EXTRA_POINT_FEATURES = 11, 4
BOX_FEATURES = 9  # Each class adds one more.

# The map has these bands on each side of the box, which itself is cut into 4 x 2 parts.
_BANDS_M = (0.3, 0.8, 1.6)
_MAP_ROWS, _MAP_COLUMNS = 4 + 2 * len(_BANDS_M), 2 + 2 * len(_BANDS_M)
_BARE_GROUND, _TOP, _OVERHEAD = range(3)  # the map's channels
MAP_FEATURES = _MAP_ROWS * _MAP_COLUMNS * 3

_MAX_PILLARS, _POINTS_PER_PILLAR = 48, 20
_GROUND_COST = 0.9  # for a pillar in which nothing stands
# The most noise on a pillar's cost, for each metre of the box's length. It lets surroundings in.
_JITTER, _MAX_JITTER = 0.3, 1.5
_MAX_HEIGHT_M = 4.6  # No road user has points above this height.
_VOXELS_PER_M = 32  # Points in the same voxel count as one.
_FEATURE_LIMIT = 4.0


class RefinerInputs(NamedTuple):
    """The inputs of the refiner's graph, with a row for each proposal.

    Attributes:
        points: The features of POINTS points. A proposal with fewer repeats its first one.
        shares: Each point's weight in a mean, which is 0 for a repeat.
        boxes: The features of the box itself.
        surroundings: A map from above: where there is bare ground, how high things stand, and
            whether they go on overhead.
        context: The backbone's features.
    """

    points: Any
    shares: Any
    boxes: Any
    surroundings: Any
    context: Any


def describe_proposals(pillars: Pillars, proposals: Proposals, context: Floats) -> RefinerInputs:
    """Return the refiner's inputs. `context` has a row for each of the backbone's candidates."""
    count = len(proposals.boxes)
    points = np.zeros((count, POINTS, POINT_FEATURES + EXTRA_POINT_FEATURES), np.float32)
    shares = np.zeros((count, POINTS), np.float32)
    surroundings = np.zeros((count, MAP_FEATURES), np.float32)
    frame = pillars.points, pillars.ground.heights, pillars.numbers, pillars.table, pillars.previous
    _sample_points(proposals.boxes, *frame, points, shares, surroundings)
    boxes = _describe_boxes(proposals)
    return RefinerInputs(points, shares, boxes, surroundings, context[proposals.rows])


def _describe_boxes(proposals: Proposals) -> Floats:
    """Return each box's size, yaw, yaw against the line of sight, distance, heat and height."""
    boxes = proposals.boxes
    sin, cos = np.sin(boxes[:, YAW]), np.cos(boxes[:, YAW])
    distance = np.sqrt(boxes[:, X] ** 2 + boxes[:, Y] ** 2 + 1)
    ray_cos, ray_sin = boxes[:, X] / distance, boxes[:, Y] / distance
    aspect = sin * ray_cos - cos * ray_sin, cos * ray_cos + sin * ray_sin
    log_size, heat = np.log(boxes[:, LENGTH:YAW]), np.maximum(proposals.heat, -8) / 4
    rise = boxes[:, Z] - proposals.ground_z
    return np.column_stack([log_size, sin, cos, *aspect, distance * 0.03, heat, rise])


@helper
def _hash(a: int, b: int, c: int) -> int:
    """Return 31 bits that look random."""
    mixed = (a * 73_856_093 + b * 19_349_663 + c * 83_492_791) * 0x2545_F491_4F6C_DD1D
    return ((mixed ^ (mixed >> 29)) * 0x2545_F491_4F6C_DD1D >> 32) & 0x7FFF_FFFF


@helper
def _find_band(place: float, half_size: float, parts: int) -> int:
    """Return the map's row or column for a place along one of the box's axes."""
    beyond = abs(place) - half_size
    steps = int(abs(place) / half_size * (parts // 2))
    if beyond >= 0:
        steps = parts // 2 + (beyond > _BANDS_M[0]) + (beyond > _BANDS_M[1])
    middle = parts // 2 + len(_BANDS_M)
    return middle + steps if place >= 0 else middle - 1 - steps


@helper
def _survey_pillars(
    box: Floats,
    numbers: Indices,
    table: Indices,
    found: Indices,
    costs: Floats,
    surroundings: Floats,
) -> int:
    """Draw the map of a box's surroundings. List the pillars there with their costs, and count them."""
    sin, cos, half_length, half_width = (
        np.sin(box[YAW]),
        np.cos(box[YAW]),
        box[LENGTH] / 2,
        box[WIDTH] / 2,
    )
    long, wide = half_length + _BANDS_M[2], half_width + _BANDS_M[2]
    reach_x, reach_y = (
        (abs(cos) * long + abs(sin) * wide) / PILLAR_M,
        (abs(sin) * long + abs(cos) * wide) / PILLAR_M,
    )
    side, jitter, count = len(numbers), min(_JITTER * box[LENGTH], _MAX_JITTER) / 2**31, 0
    x, y = box[X] / PILLAR_M + side / 2, box[Y] / PILLAR_M + side / 2
    for row in range(max(int(y - reach_y), 0), min(int(y + reach_y) + 1, side)):
        for column in range(max(int(x - reach_x), 0), min(int(x + reach_x) + 1, side)):
            pillar = numbers[row, column]
            if pillar == 0:
                continue
            dx, dy = (column + 0.5 - x) * PILLAR_M, (row + 0.5 - y) * PILLAR_M
            ahead, left = dx * cos + dy * sin, dy * cos - dx * sin
            outside = max(abs(ahead) - half_length, abs(left) - half_width, 0.0)
            if not outside < _BANDS_M[2]:
                continue
            part = _find_band(ahead, half_length, 4) * _MAP_COLUMNS + _find_band(
                left, half_width, 2
            )
            top = table[pillar, HIGH] / 3000
            if table[pillar, BINS] & STANDING_BINS:
                surroundings[3 * part + _TOP] = max(surroundings[3 * part + _TOP], min(top, 1.0))
            elif table[pillar, LOW] < 1000:
                surroundings[3 * part + _BARE_GROUND] = 1
            if top > 1:
                surroundings[3 * part + _OVERHEAD] = 1
            if table[pillar, LOW] < 1000 * _MAX_HEIGHT_M:
                ground_cost = _GROUND_COST * (1 - table[pillar, IS_STANDING])
                found[count] = row * side + column
                costs[count] = outside + ground_cost + jitter * _hash(row, column, 0)
                count += 1
    return count


@helper
def _rank_points(
    points: Floats,
    last: int,
    previous: Indices,
    max_z: float,
    keys: NDArray[np.int64],
    ranked: Indices,
) -> int:
    """List a pillar's first points by their hash, the current sweep's first, and count them."""
    count, i = 0, last
    while i >= 0:
        point, i = i, previous[i]
        if points[point, Z] > max_z:
            continue
        # The lowest ten bits of each are the place within the voxel.
        x = np.int64(points[point, X] * np.float32(1024 * _VOXELS_PER_M))
        y = np.int64(points[point, Y] * np.float32(1024 * _VOXELS_PER_M))
        z = np.int64(points[point, Z] * np.float32(1024 * _VOXELS_PER_M))
        voxel = _hash(x >> 10, y >> 10, z >> 10) | (abs(points[point, LAG]) > PAST_LAG_S) << 31
        if count == len(ranked) and voxel > keys[count - 1] >> 30:
            continue
        key, place = voxel << 30 | (x & 1023) << 20 | (y & 1023) << 10 | z & 1023, 0
        for k in range(count):
            place += keys[k] >> 30 < voxel
        if place == count or keys[place] >> 30 != voxel:
            count = min(count + 1, len(ranked))
            for k in range(count - 1, place, -1):
                keys[k], ranked[k] = keys[k - 1], ranked[k - 1]
        elif keys[place] < key:
            continue
        keys[place], ranked[place] = key, point
    return count


@helper
def _count_cheaper(cost: float, points: int, limit: float) -> int:
    """Count the points of a pillar whose costs are below the limit."""
    return min(max(np.int32(np.ceil((limit - cost) * np.float32(points))), 0), points)


@helper
def _find_cost_limit(costs: Floats, points: Indices, count: int, wanted: int) -> np.float32:
    """Return the highest cost below which the first `count` pillars have at most `wanted` points."""
    limit, step = np.float32(0), np.float32(4)
    for _ in range(14):
        total = 0
        for i in range(count):
            total += _count_cheaper(costs[i], points[i], limit + step)
        limit += step if total <= wanted else np.float32(0)
        step /= np.float32(2)
    return limit


@helper
def _describe_point(
    point: Floats, box: Floats, axes: Any, ground_z: float, sums: Indices, out: Floats
) -> None:
    """Write a point's place along the box's axes, along the line of sight and as a share of its size."""
    sin, cos, ray_sin, ray_cos = axes
    dx, dy, dz = point[X] - box[X], point[Y] - box[Y], point[Z] - box[Z]
    ahead, left = dx * cos + dy * sin, dy * cos - dx * sin
    out[0], out[1], out[2], out[3] = ahead, left, 2 * ahead / box[LENGTH], 2 * left / box[WIDTH]
    out[4], out[5] = 3 * (dx * ray_cos + dy * ray_sin), 3 * (dy * ray_cos - dx * ray_sin)
    out[6], out[7], out[8] = dz, 4 * dz / box[HEIGHT], 8 * point[LAG]
    out[9], out[10] = abs(out[2]), abs(out[3])  # 1 on the box's faces
    # The extra features
    out[11], out[12], out[13], out[14] = (
        point[Z] - ground_z,
        sums[HIGH] / 1000,
        sums[LOW] / 1000,
        ahead / 3,
    )
    for i in range(POINT_FEATURES + EXTRA_POINT_FEATURES):
        out[i] = min(max(out[i], np.float32(-_FEATURE_LIMIT)), np.float32(_FEATURE_LIMIT))


@kernel(
    reads(float32, 2),
    reads(float32, 2),
    reads(float32, 2),
    reads(int32, 2),
    reads(int32, 2),
    reads(int32),
    writes(float32, 3),
    writes(float32, 2),
    writes(float32, 2),
)
def _sample_points(
    boxes: Floats,
    points: Floats,
    ground: Floats,
    numbers: Indices,
    table: Indices,
    previous: Indices,
    features: Floats,
    shares: Floats,
    surroundings: Floats,
) -> None:
    # A pillar's points are ranked when a box first needs them.
    ranked, keys = (
        np.empty((len(table), _POINTS_PER_PILLAR), np.int32),
        np.empty(_POINTS_PER_PILLAR, np.int64),
    )
    num_ranked, ones = np.empty(len(table), np.int32), np.empty(len(table), np.int32)
    for pillar in range(len(table)):
        num_ranked[pillar], ones[pillar] = -1, 1
    found, costs = np.empty(len(table), np.int32), np.empty(len(table), np.float32)
    sizes, side = np.empty(_MAX_PILLARS, np.int32), len(numbers)

    for b in range(len(boxes)):
        box, chosen, taken = boxes[b], 0, 0
        count = _survey_pillars(box, numbers, table, found, costs, surroundings[b])
        limit = _find_cost_limit(costs, ones, count, _MAX_PILLARS)
        for i in range(count):
            if costs[i] < limit:
                row, column = found[i] // side, found[i] % side
                pillar, max_z = numbers[row, column], ground[row >> 1, column >> 1] + _MAX_HEIGHT_M
                if num_ranked[pillar] < 0:
                    last = table[pillar, LAST_POINT]
                    num_ranked[pillar] = _rank_points(
                        points, last, previous, max_z, keys, ranked[pillar]
                    )
                found[chosen], costs[chosen], sizes[chosen] = found[i], costs[i], num_ranked[pillar]
                chosen += 1

        limit = _find_cost_limit(costs, sizes, chosen, POINTS)
        distance = np.sqrt(box[X] ** 2 + box[Y] ** 2 + np.float32(1))
        axes = np.sin(box[YAW]), np.cos(box[YAW]), box[Y] / distance, box[X] / distance
        for i in range(chosen):
            row, column = found[i] // side, found[i] % side
            pillar, ground_z = numbers[row, column], ground[row >> 1, column >> 1]
            for rank in range(_count_cheaper(costs[i], sizes[i], limit)):
                _describe_point(
                    points[ranked[pillar, rank]],
                    box,
                    axes,
                    ground_z,
                    table[pillar],
                    features[b, taken],
                )
                taken += 1
        for slot in range(POINTS):
            if slot < taken:
                shares[b, slot] = 1 / taken
            else:
                for i in range(features.shape[2]):
                    features[b, slot, i] = features[b, 0, i]
