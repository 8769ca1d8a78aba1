"""What the second stage sees of a proposal: some of its points, and a map of its surroundings.

Each pillar near a box has a cost, in metres of distance from it. The points of a pillar add costs
that spread evenly from 0 to 1, so that all pillars are thinned alike. The cheapest points are taken.
Within a pillar, points are ranked by a hash of their place, so their order in the cloud is of no account.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import float32, int32, int64, uint32
from numpy.typing import NDArray

from transfusion_py.geometry import Floats, Indices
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
    Pillars,
)
from transfusion_py.network.small.outlines import (
    ABOVE_GROUND,
    AHEAD,
    AHEAD_UNIT_M,
    OUTLINE_FEATURES,
    describe_outlines,
)
from transfusion_py.network.small.proposals import Proposals

POINTS = 96  # for each proposal
POINT_FEATURES, EXTRA_POINT_FEATURES = 11, 4
BOX_FEATURES = 9  # Each class adds one more.
DISTANCE, DISTANCE_SCALE = 7, 0.03  # the column of these that has the distance, and its unit

# The map has these bands on each side of the box, which itself is cut into 4 x 2 parts.
_BANDS_M = (0.3, 0.8, 1.6)
_MAP_ROWS, _MAP_COLUMNS = 4 + 2 * len(_BANDS_M), 2 + 2 * len(_BANDS_M)
_MAP_CHANNELS = 3  # bare ground, the top of what stands there, and whether anything is above 3 m
MAP_FEATURES = _MAP_ROWS * _MAP_COLUMNS * _MAP_CHANNELS

_MAX_PILLARS, _POINTS_PER_PILLAR = 48, 20
_GROUND_COST = 0.9  # for a pillar in which nothing stands
# The most noise on a pillar's cost, for each metre of the box's length. It lets surroundings in.
_JITTER, _MAX_JITTER = 0.3, 1.5
_MAX_HEIGHT_M = 4.6  # No road user has points above this height.
_VOXELS_PER_M = 32  # Points in the same voxel count as one.
_FEATURE_LIMIT = 4.0
_LANES, _LAST_HASH = 32, 2**32 - 1  # Loops over a multiple of _LANES hashes run on whole vectors.

Hashes = NDArray[np.uint32]
Keys = NDArray[np.int64]


class RefinerInputs(NamedTuple):
    """The inputs of the refiner's graph, with a row for each proposal.

    Attributes:
        points: The features of POINTS points. A proposal with fewer repeats its first one.
        shares: Each point's weight in a mean, which is 0 for a repeat.
        boxes: The features of the box itself.
        surroundings: A map from above: where there is bare ground, how high things stand, and
            whether they go on overhead.
        outlines: The outline of the points in the box, and how well it fits them when turned.
        context: The backbone's features.
    """

    points: Any
    shares: Any
    boxes: Any
    surroundings: Any
    outlines: Any
    context: Any


def describe_proposals(
    pillars: Pillars, proposals: Proposals, context: NDArray[Any]
) -> RefinerInputs:
    """Return the refiner's inputs. `context` has a row for each of the backbone's boxes."""
    count = len(proposals.boxes)
    points = np.zeros((count, POINTS, POINT_FEATURES + EXTRA_POINT_FEATURES), np.float32)
    shares = np.zeros((count, POINTS), np.float32)
    surroundings = np.zeros((count, MAP_FEATURES), np.float32)
    frame = pillars.points, pillars.ground.heights, pillars.numbers, pillars.table, pillars.previous
    _sample_points(proposals.boxes, *frame, points, shares, surroundings)
    outlines = np.zeros((count, OUTLINE_FEATURES), np.float32)
    describe_outlines(proposals.boxes, points, shares, outlines)
    points.clip(-_FEATURE_LIMIT, _FEATURE_LIMIT, out=points)
    boxes = _describe_boxes(proposals)
    return RefinerInputs(points, shares, boxes, surroundings, outlines, context[proposals.rows])


def _describe_boxes(proposals: Proposals) -> Floats:
    """Return each box's size, yaw, yaw against the line of sight, distance, heat and height."""
    boxes = proposals.boxes
    sin, cos = np.sin(boxes[:, YAW]), np.cos(boxes[:, YAW])
    distance = np.sqrt(boxes[:, X] ** 2 + boxes[:, Y] ** 2 + 1)
    ray_cos, ray_sin = boxes[:, X] / distance, boxes[:, Y] / distance
    aspect = sin * ray_cos - cos * ray_sin, cos * ray_cos + sin * ray_sin
    log_size, heat = np.log(boxes[:, LENGTH:YAW]), np.maximum(proposals.heat, -8) / 4
    rise = boxes[:, Z] - proposals.ground_z
    return np.column_stack([log_size, sin, cos, *aspect, distance * DISTANCE_SCALE, heat, rise])


@helper
def _hash(a: Any, b: Any, c: Any) -> int:
    """Return 31 bits that look random."""
    mixed = (a * 73_856_093 + b * 19_349_663 + c * 83_492_791) * 0x2545_F491_4F6C_DD1D
    return ((mixed ^ (mixed >> 29)) * 0x2545_F491_4F6C_DD1D >> 32) & 0x7FFF_FFFF


@helper
def _find_band(place: np.float32, half_size: np.float32, parts: int) -> int:
    """Return the map's row or column for a place along one of the box's axes."""
    beyond = abs(place) - half_size
    steps = (beyond >= 0) + (beyond > float32(_BANDS_M[0])) + (beyond > float32(_BANDS_M[1]))
    steps += (parts > 2) & (abs(place) >= half_size / float32(2))
    middle = parts // 2 + len(_BANDS_M)
    return middle + steps if place >= 0 else middle - 1 - steps


@helper
def _survey_pillars(
    box: Floats, numbers: Indices, table: Indices, found: Indices, costs: Floats, chart: Floats
) -> int:
    """Draw the map of a box's surroundings. List the pillars there with their costs, and count them."""
    sin, cos = np.sin(box[YAW]) * float32(PILLAR_M), np.cos(box[YAW]) * float32(PILLAR_M)
    half_length, half_width = box[LENGTH] / float32(2), box[WIDTH] / float32(2)
    long, wide = half_length + _BANDS_M[2], half_width + _BANDS_M[2]
    # From here on, x and y are in pillars.
    reach_x = (abs(cos) * long + abs(sin) * wide) / PILLAR_M**2
    reach_y = (abs(sin) * long + abs(cos) * wide) / PILLAR_M**2
    side, jitter, count = len(numbers), float32(min(_JITTER * box[LENGTH], _MAX_JITTER) / 2**31), 0
    x, y = float32(box[X] / PILLAR_M + side / 2), float32(box[Y] / PILLAR_M + side / 2)
    # Listing first saves a branch that the processor cannot predict.
    listed = 0
    for row in range(max(int(y - reach_y), 0), min(int(y + reach_y) + 1, side)):
        for column in range(max(int(x - reach_x), 0), min(int(x + reach_x) + 1, side)):
            found[uint32(listed)] = row << 16 | column
            listed += numbers[uint32(row), uint32(column)] > 0
    for i in range(listed):
        row, column = uint32(found[i] >> 16), uint32(found[i] & 0xFFFF)
        dx, dy = float32(column) + float32(0.5) - x, float32(row) + float32(0.5) - y
        ahead, left = dx * cos + dy * sin, dy * cos - dx * sin
        outside = max(abs(ahead) - half_length, abs(left) - half_width, float32(0))
        if not outside < _BANDS_M[2]:
            continue
        pillar = uint32(numbers[row, column])
        low, top = table[pillar, LOW], float32(table[pillar, HIGH]) * float32(1 / 3000)
        reaches_up = table[pillar, BINS] & STANDING_BINS != 0
        part = _find_band(ahead, half_length, 4) * _MAP_COLUMNS + _find_band(left, half_width, 2)
        seen = (
            float32(~reaches_up & (low < 1000)),
            min(top, float32(1)) * float32(reaches_up),
            float32(top > 1),
        )
        for channel in range(_MAP_CHANNELS):
            place = uint32(_MAP_CHANNELS * part + channel)
            chart[place] = max(chart[place], seen[channel])
        ground_cost = float32(_GROUND_COST) * float32(1 - table[pillar, IS_STANDING])
        found[uint32(count)] = found[i]
        costs[uint32(count)] = (
            outside + ground_cost + jitter * float32(_hash(int64(row), int64(column), 0))
        )
        count += low < 1000 * _MAX_HEIGHT_M
    return count


@helper
def _hash_points(
    points: Floats, last: int, previous: Indices, max_z: float, voxels: Hashes, keys: Keys
) -> int:
    """List the hash of each point's voxel in a pillar, and count them. The current sweep's are lower.

    A point's key holds its place within the voxel, and then its index.
    """
    count, i = uint32(0), last
    while i >= 0:
        point, i = uint32(i), previous[uint32(i)]
        if points[point, Z] > max_z:
            continue
        # The lowest ten bits of each are the place within the voxel.
        x = np.int64(points[point, X] * np.float32(1024 * _VOXELS_PER_M))
        y = np.int64(points[point, Y] * np.float32(1024 * _VOXELS_PER_M))
        z = np.int64(points[point, Z] * np.float32(1024 * _VOXELS_PER_M))
        is_past = abs(points[point, LAG]) > PAST_LAG_S
        voxels[count] = _hash(x >> 10, y >> 10, z >> 10) | is_past << 31
        keys[count] = ((x & 1023) << 20 | (y & 1023) << 10 | z & 1023) << 32 | point
        count = uint32(count + 1)
    return int(count)


@helper
def _rank_points(voxels: Hashes, keys: Keys, count: int, lowest: Hashes, ranked: Keys) -> int:
    """Write the lowest key of each of the voxels with the lowest hashes, and count those voxels.

    It takes the minimum again and again, because the branches of a sort cannot be predicted.
    """
    padded = (count + _LANES - 1) // _LANES * _LANES
    for i in range(count, padded):
        voxels[i] = voxels[0]
    found, floor = 0, uint32(0)
    while found < _POINTS_PER_PILLAR and count:
        gap = uint32(_LAST_HASH)  # A hash below the floor wraps around, and so gives a wide gap.
        for i in range(padded):
            gap = min(gap, uint32(voxels[i] - floor))
        if found and uint32(floor + gap) <= lowest[found - 1]:
            break
        lowest[found], floor = floor + gap, uint32(floor + gap + 1)
        found += 1
    for k in range(_POINTS_PER_PILLAR + 1):
        ranked[k] = 1 << 62
    for k in range(found, _LANES):
        lowest[k] = _LAST_HASH
    for i in range(count):
        rank = uint32(0)
        for k in range(len(lowest)):
            rank = uint32(rank + (lowest[k] < voxels[i]))
        ranked[rank] = min(ranked[rank], keys[i])
    return found


@helper
def _count_cheaper(cost: np.float32, points: np.float32, limit: np.float32) -> np.int32:
    """Count the points of a pillar whose costs are below the limit."""
    return int32(min(max(np.ceil((limit - cost) * points), float32(0)), points))


@helper
def _find_cost_limit(costs: Floats, points: Floats, count: int, wanted: int) -> np.float32:
    """Return the highest cost below which the first `count` pillars have at most `wanted` points."""
    limit, step = float32(0), float32(4)
    for _ in range(12):
        total, tried = int32(0), limit + step
        for i in range(count):
            total = int32(total + _count_cheaper(costs[i], points[i], tried))
        limit, step = tried if total <= wanted else limit, step / float32(2)
    return limit


@helper
def _compute_point_features(box: Floats, gathered: Floats, count: int, out: Floats) -> None:
    """Write each point's place along the box's axes and the line of sight, and its heights.

    `gathered` has a row for each point: x, y, z, time lag, and the ground's z, the top and the
    bottom of its pillar. Rows beyond `count` repeat the first.
    """
    x, y, z, sin, cos = box[X], box[Y], box[Z], np.sin(box[YAW]), np.cos(box[YAW])
    along, across, up = float32(2) / box[LENGTH], float32(2) / box[WIDTH], float32(4) / box[HEIGHT]
    gain = float32(3) / np.sqrt(x * x + y * y + float32(1))
    ray_cos, ray_sin = x * gain, y * gain
    for slot in range(POINTS):
        i = uint32(slot if slot < count else 0)
        dx, dy, dz = gathered[i, X] - x, gathered[i, Y] - y, gathered[i, Z] - z
        ahead, left = dx * cos + dy * sin, dy * cos - dx * sin
        out[slot, 0], out[slot, 1], out[slot, 2], out[slot, 3] = (
            ahead,
            left,
            ahead * along,
            left * across,
        )
        out[slot, 4], out[slot, 5] = dx * ray_cos + dy * ray_sin, dy * ray_cos - dx * ray_sin
        out[slot, 6], out[slot, 7], out[slot, 8] = dz, dz * up, float32(8) * gathered[i, 3]
        out[slot, 9], out[slot, 10] = abs(ahead * along), abs(left * across)  # 1 on the box's faces
        out[slot, ABOVE_GROUND], out[slot, 12] = gathered[i, Z] - gathered[i, 4], gathered[i, 5]
        out[slot, 13], out[slot, AHEAD] = gathered[i, 6], ahead * float32(1 / AHEAD_UNIT_M)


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
    """Fill the last three arguments, which have a row for each box."""
    # A pillar's points are ranked when a box first needs them.
    ranked = np.empty((len(table), _POINTS_PER_PILLAR + 1), np.int64)
    num_ranked, ones = np.empty(len(table), np.int32), np.empty(len(table), np.float32)
    for pillar in range(len(table)):
        num_ranked[pillar], ones[pillar] = -1, 1
    found, costs = np.empty(len(table), np.int32), np.empty(len(table), np.float32)
    voxels, keys = np.empty(len(points) + _LANES, np.uint32), np.empty(len(points), np.int64)
    lowest, sizes = np.empty(_LANES, np.uint32), np.empty(_MAX_PILLARS, np.float32)
    gathered = np.empty((POINTS, 7), np.float32)

    for b in range(len(boxes)):
        count = _survey_pillars(boxes[b], numbers, table, found, costs, surroundings[b])
        limit, chosen = _find_cost_limit(costs, ones, count, _MAX_PILLARS), 0
        for i in range(count):
            found[chosen], costs[chosen] = found[i], costs[i]
            chosen += costs[i] < limit
        for i in range(chosen):
            row, column = found[i] >> 16, found[i] & 0xFFFF
            pillar = numbers[row, column]
            if num_ranked[pillar] < 0:
                last, max_z = (
                    table[pillar, LAST_POINT],
                    ground[row >> 1, column >> 1] + _MAX_HEIGHT_M,
                )
                hashed = _hash_points(points, last, previous, max_z, voxels, keys)
                num_ranked[pillar] = _rank_points(voxels, keys, hashed, lowest, ranked[pillar])
            sizes[i] = num_ranked[pillar]

        limit, taken = _find_cost_limit(costs, sizes, chosen, POINTS), 0
        for i in range(chosen):
            row, column = uint32(found[i] >> 16), uint32(found[i] & 0xFFFF)
            pillar, ground_z = uint32(numbers[row, column]), ground[row >> 1, column >> 1]
            top, bottom = table[pillar, HIGH] * 0.001, table[pillar, LOW] * 0.001
            for rank in range(_count_cheaper(costs[i], sizes[i], limit)):
                point, slot = uint32(ranked[pillar, rank]), uint32(taken)
                gathered[slot, X], gathered[slot, Y] = points[point, X], points[point, Y]
                gathered[slot, Z], gathered[slot, 3] = points[point, Z], points[point, LAG]
                gathered[slot, 4], gathered[slot, 5], gathered[slot, 6] = ground_z, top, bottom
                taken += 1
        if taken:
            _compute_point_features(boxes[b], gathered, taken, features[b])
        for slot in range(taken):
            shares[b, slot] = 1 / taken
