"""Measures the outline of the points in each proposal, and how well a rectangle fits them.

A PointNet is slow to learn this geometry, and it decides where a box lies and which way it faces.
"""

import numpy as np
from numba import float32, int32, uint32

from transfusion_py.geometry import Floats
from transfusion_py.geometry.boxes import LENGTH, WIDTH
from transfusion_py.kernels.jit import helper, kernel, reads, writes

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
