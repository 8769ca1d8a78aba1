"""Measures the outline of the points in a box: for the refiner, and for the ends of a long vehicle.

A PointNet is slow to learn this geometry, and it decides where a box lies and which way it faces.
"""

import numpy as np
from numba import float32, int32, uint32
from numpy.typing import NDArray

from transfusion_py.geometry import Floats, Values
from transfusion_py.geometry.boxes import HEIGHT, LENGTH, WIDTH, YAW, X, Y
from transfusion_py.kernels.jit import helper, kernel, reads, writes
from transfusion_py.network.small.cells import HIGH, LOW, PILLAR_M, Pillars

# The columns of the points' features that are read here. AHEAD is in units of AHEAD_UNIT_M.
LEFT, ABOVE_GROUND, AHEAD, AHEAD_UNIT_M = 1, 11, 14, 3.0

_SLICES = 8  # along each of the box's two axes
_MARGIN_M = 0.5  # Points this far outside the box still count.
_LOWEST_M, _HIGHEST_M = 0.2, 3.0

# The turns that are tried, in radians. Most proposals are nearly right, so small ones are dense.
_STEPS = np.linspace(-1, 1, 16)
_TURNS = 0.75 * _STEPS * (0.35 + 0.65 * abs(_STEPS))
_SINES, _COSINES = np.sin(_TURNS).astype(np.float32), np.cos(_TURNS).astype(np.float32)
_MIN_LENGTH_M = 1.4  # A shorter box, such as a person's, has no straight side.
_BINS, _BINS_PER_M = 64, 10  # of the Hough transform, whose distances wrap around
_FIT_GAIN = 6.0

LONG_M = 8.0  # The refiner samples a longer vehicle too thinly to find its ends.
_MAX_CORRECTION_M, _MAX_GAP_M = 4.5, 1.0
_BODY_MM, _BARE_MM = 700, 250  # A pillar that reaches above the first is on the vehicle.
_OVERHEAD_SHARE = 0.8  # What begins above this share of its height hangs over it, as a tree does.
_BARE_PILLARS, _BARE_WITHIN_M = 4, 2.0  # So much bare ground behind an end shows that it is seen.

_PROFILE_FEATURES = 3 * _SLICES
OUTLINE_FEATURES = 2 * _PROFILE_FEATURES + len(_TURNS)


@helper
def _draw_profile(
    along: Floats,
    across: Floats,
    heights: Floats,
    count: int,
    length: float,
    width: float,
    out: Floats,
) -> None:
    """Write how far the points of each slice reach to both sides, and how high."""
    per_m, inner = float32(_SLICES / (length + 2 * _MARGIN_M)), float32(width / 2 - 2 * _MARGIN_M)
    for i in range(count):
        part = uint32(3 * min(int32(along[i] * per_m + float32(_SLICES / 2)), _SLICES - 1))
        out[part] = max(out[part], across[i] - inner)
        out[part + 1] = max(out[part + 1], -across[i] - inner)
        out[part + 2] = max(out[part + 2], heights[i] / float32(2))


@helper
def _measure_alignment(
    x: Floats, y: Floats, count: int, cos: np.float32, sin: np.float32, votes: Floats
) -> np.float32:
    """Return a sum that is high if the points lie on a few lines at right angles to a direction."""
    for i in range(_BINS):
        votes[i] = 0
    for i in range(count):
        distance = (x[i] * cos + y[i] * sin) * float32(_BINS_PER_M) + float32(4 * _BINS)
        first = uint32(distance)
        share = distance - float32(first)
        votes[first % uint32(_BINS)] += float32(1) - share
        votes[uint32(first + 1) % uint32(_BINS)] += share
    total = int32(0)  # Whole numbers are summed on vectors, since their order does not matter.
    for i in range(_BINS):
        total = int32(total + int32(votes[i] * votes[i] * float32(64)))
    return float32(total)


@kernel(reads(float32, 2), reads(float32, 3), reads(float32, 2), writes(float32, 2))
def describe_outlines(boxes: Floats, points: Floats, shares: Floats, outlines: Floats) -> None:
    """Write a row for each box, from the features of its sampled points. `outlines` holds zeros."""
    size = points.shape[1]
    ahead, left = np.empty(size, np.float32), np.empty(size, np.float32)
    heights, votes = np.empty(size, np.float32), np.empty(_BINS, np.float32)
    for b in range(len(boxes)):
        length, width, count = boxes[b, LENGTH], boxes[b, WIDTH], 0
        for i in range(size):
            x, y = points[b, i, AHEAD] * float32(AHEAD_UNIT_M), points[b, i, LEFT]
            z = points[b, i, ABOVE_GROUND]
            ahead[count], left[count], heights[count] = x, y, z
            is_near = (abs(x) < length / 2 + _MARGIN_M) & (abs(y) < width / 2 + _MARGIN_M)
            count += is_near & (z > _LOWEST_M) & (z < _HIGHEST_M) & (shares[b, i] > 0)
        _draw_profile(ahead, left, heights, count, length, width, outlines[b])
        _draw_profile(left, ahead, heights, count, width, length, outlines[b, _PROFILE_FEATURES:])
        if length < _MIN_LENGTH_M or count < 3:
            continue
        fits, mean = outlines[b, 2 * _PROFILE_FEATURES :], float32(0)
        for turn in range(len(fits)):
            cos, sin = _COSINES[turn], _SINES[turn]
            ends = _measure_alignment(ahead, left, count, cos, sin, votes)
            sides = _measure_alignment(ahead, left, count, -sin, cos, votes)
            fits[turn] = float32(_FIT_GAIN) * np.log(ends + sides)
            mean += fits[turn] / float32(len(fits))
        for turn in range(len(fits)):
            fits[turn] -= mean


def fit_ends(box: Floats, pillars: Pillars) -> None:
    """Move a long box's ends to those of the unbroken row of pillars that stands in it.

    An end moves inwards only if bare ground lies behind it, since the rest may be hidden. If the
    row is far longer or shorter than the box, it is a wall or a fragment, and nothing moves.
    """
    half, (places, sums) = box[LENGTH] / 2, _list_pillars_in_line(box, pillars)
    overhead_mm = 1000 * _OVERHEAD_SHARE * box[HEIGHT]
    on_body = np.sort(places[(sums[:, HIGH] > _BODY_MM) & (sums[:, LOW] < overhead_mm)])
    if not len(on_body):
        return
    row = max(np.split(on_body, np.flatnonzero(np.diff(on_body) > _MAX_GAP_M) + 1), key=np.ptp)
    signs, bare = np.array([-1, 1]), places[sums[:, HIGH] < _BARE_MM]
    reaches = signs * row[[0, -1]]
    if abs(reaches - half).max() > _MAX_CORRECTION_M:
        return
    beyond = signs * bare[:, None] - reaches
    is_seen = ((beyond > 0) & (beyond < _BARE_WITHIN_M)).sum(axis=0) >= _BARE_PILLARS
    back, front = np.where(is_seen, reaches, np.maximum(reaches, half))
    shift = (front - back) / 2 * np.exp(1j * box[YAW])
    box[X], box[Y], box[LENGTH] = box[X] + shift.real, box[Y] + shift.imag, back + front


def _list_pillars_in_line(box: Floats, pillars: Pillars) -> tuple[Values, NDArray[np.int32]]:
    """Return how far ahead of a box's centre each pillar in line with it is, and its sums."""
    reach, edge = box[LENGTH] / 2 + _MAX_CORRECTION_M + _MAX_GAP_M, pillars.ground.reach_m
    corners = ((box[[Y, X]] + edge + np.array([[-reach], [reach]])) / PILLAR_M).astype(int)
    (top, left), (bottom, right) = corners.clip(0)
    window = pillars.numbers[top:bottom, left:right]
    row, column = np.nonzero(window)
    places = ((column + left + 0.5) + 1j * (row + top + 0.5)) * PILLAR_M - complex(edge, edge)
    places = (places - complex(box[X], box[Y])) * np.exp(-1j * box[YAW])
    is_in_line = (abs(places.imag) < box[WIDTH] / 2 + PILLAR_M) & (abs(places.real) < reach)
    return places.real[is_in_line], pillars.table[window[row, column][is_in_line]]
