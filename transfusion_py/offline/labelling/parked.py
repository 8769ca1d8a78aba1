"""Fits a parked vehicle's box to its points from all frames.

The points are counted in cells, as seen from above, so memory does not grow with the frames.
"""

import numpy as np
from numba import float32, float64
from numpy.typing import NDArray

from transfusion_py.geometry import Values
from transfusion_py.geometry.boxes import HEIGHT, LENGTH, WIDTH, YAW, X, Y, Z
from transfusion_py.kernels.jit import kernel, reads, writes
from transfusion_py.offline.labelling.track_fitting import Track

# Points are collected this far around a box. No face of the box moves further than this.
MARGIN_M = 0.4

_CELL_M = 0.04
_ABOVE_GROUND_M = 0.35  # lower points may be the road or the kerb
_MIN_POINTS = 100
_YAW_CORRECTIONS = np.radians(sorted(np.arange(-5, 5.1, 0.5), key=abs))
_ON_FACE_M = 0.08
# This share of the points may lie outside a face, because of mirrors, noise and pose errors.
_STRAY_SHARE = 0.02
_PADDING_M = 0.08  # A face lies this far outside the remaining points.
# The weight of the points in a face's position. The mean of the detections is about as accurate,
# and gets the rest of the weight.
_POINTS_SHARE = 0.5


class ParkedVehicle:
    """Collects the points in and around one parked track's box, and then fits the box to them."""

    def __init__(self, track: Track) -> None:
        self.track = track
        cells = np.ceil((track.geometry[0, LENGTH:HEIGHT] + 2 * MARGIN_M) / _CELL_M).astype(int)
        self._counts = np.zeros(cells, np.float32)
        # For the length and the width axis: whether the sensor has seen the lower and the upper
        # face from outside.
        self._has_seen_face = np.zeros((2, 2), np.bool_)

    def add_points(self, box: Values, points: NDArray[np.float32]) -> None:
        """Add one cloud. `box` is the track's geometry in the cloud's frame."""
        if _count_in_cells(box, points, self._counts):
            sensor = -complex(box[X], box[Y]) * np.exp(-1j * box[YAW])
            beyond = np.outer((sensor.real, sensor.imag), (-1, 1))
            self._has_seen_face |= beyond > box[LENGTH:HEIGHT, None] / 2 + MARGIN_M

    def fit_box(self) -> None:
        """Rotate the track's box to fit the points, and move its visible faces towards them."""
        if self._counts.sum() < _MIN_POINTS:
            return
        cells, geometry = np.argwhere(self._counts), self.track.geometry
        positions = (cells + 0.5 - np.array(self._counts.shape) / 2) * _CELL_M @ (1, 1j)
        # The square root keeps the many points of one close pass from outweighing all other frames.
        weights = np.sqrt(self._counts[tuple(cells.T)]).astype(np.float64)
        turn = max(
            _YAW_CORRECTIONS,
            key=lambda turn: _measure_flatness(positions * np.exp(-1j * turn), weights),
        )
        positions = positions * np.exp(-1j * turn)
        (ahead, length), (left, width) = (
            _fit_faces(values, weights, size, has_seen)
            for values, size, has_seen in zip(
                (positions.real, positions.imag),
                geometry[0, LENGTH:HEIGHT],
                self._has_seen_face,
                strict=True,
            )
        )
        shift = complex(ahead, left) * np.exp(1j * (geometry[0, YAW] + turn))
        geometry[:, [X, Y, YAW]] += shift.real, shift.imag, turn
        geometry[:, [LENGTH, WIDTH]] = length, width


def _measure_flatness(positions: NDArray[np.complex128], weights: Values) -> float:
    """Return a score that is highest when the points lie on few lines parallel to the axes."""
    total = 0.0
    for values in (positions.real, positions.imag):
        bins = np.bincount(((values - values.min()) / (_ON_FACE_M / 4)).astype(int), weights)
        total += (np.convolve(bins, (1, 2, 3, 4, 3, 2, 1)) ** 2).sum()
    return total


def _fit_faces(
    values: Values, weights: Values, size: float, has_seen: NDArray[np.bool_]
) -> tuple[float, float]:
    """Return the box's new centre and size along one axis, from the points' coordinates on it."""
    order = np.argsort(values)
    shares = np.cumsum(weights[order]) / weights.sum()
    faces = np.interp((_STRAY_SHARE, 1 - _STRAY_SHARE), shares, values[order])
    faces += (-_PADDING_M, _PADDING_M)
    expected = np.array([-size, size]) / 2
    # Points far inside mean that the face was hidden. Points at the margin belong to another
    # object.
    is_found = has_seen & (abs(faces - expected) < MARGIN_M - _PADDING_M)
    faces = expected + _POINTS_SHARE * (faces - expected)
    if is_found.all():
        return faces.mean(), faces[1] - faces[0]
    if is_found.any():
        return (faces - expected)[is_found][0], size
    return 0.0, size


@kernel(reads(float64), reads(float32, 2), writes(float32, 2))
def _count_in_cells(box: Values, points: NDArray[np.float32], counts: NDArray[np.float32]) -> int:
    """Count the points in the cells of a grid centred on the box. Return how many were counted."""
    rows, columns = counts.shape
    cos, sin, added = np.cos(box[YAW]) / _CELL_M, np.sin(box[YAW]) / _CELL_M, 0
    bottom, top = box[Z] - box[HEIGHT] / 2 + _ABOVE_GROUND_M, box[Z] + box[HEIGHT] / 2
    for p in range(len(points)):
        dx, dy = points[p, X] - box[X], points[p, Y] - box[Y]
        row, column = dx * cos + dy * sin + rows / 2, dy * cos - dx * sin + columns / 2
        if 0 <= row < rows and 0 <= column < columns and bottom < points[p, Z] < top:
            counts[int(row), int(column)] += 1
            added += 1
    return added
