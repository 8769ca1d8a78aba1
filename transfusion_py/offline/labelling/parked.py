"""Fits a parked vehicle's box to its points from all frames.

The points are counted in cells, as seen from above, so memory does not grow with the frames.
"""

import numpy as np
from numba import float32, float64
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import HEIGHT, LENGTH, WIDTH, YAW, X, Y, Z
from transfusion_py.kernels.jit import kernel, reads, writes
from transfusion_py.offline.labelling.fusion import Values
from transfusion_py.offline.labelling.track_fitting import Track

MARGIN_M = 0.4  # around a box, in which points are taken. No face moves further than this.

_CELL_M = 0.04
_ABOVE_GROUND_M = 0.35  # lower points may be the road or the kerb
_LEAST_POINTS = 100
_TURNS = np.radians(sorted(np.arange(-5, 5.1, 0.5), key=abs))
_ON_FACE_M = 0.08
_STRAY_SHARE = 0.02  # of the points, which may lie beyond a face: mirrors, noise and errors of pose
_PADDING_M = 0.08  # from the outermost of the other points to the face
_POINTS_SHARE = 0.5  # in a face's place. The detections' mean is about as exact, and gets the rest.


class ParkedVehicle:
    """Collects the points in and around one parked track's box, and then fits the box to them."""

    def __init__(self, track: Track) -> None:
        self.track = track
        cells = np.ceil((track.geometry[0, LENGTH:HEIGHT] + 2 * MARGIN_M) / _CELL_M).astype(int)
        self._counts = np.zeros(cells, np.float32)
        # Along and across the box: whether the sensor was ever beyond the lower and the upper face.
        self._has_seen_face = np.zeros((2, 2), np.bool_)

    def add_points(self, box: Values, points: NDArray[np.float32]) -> None:
        """Add one cloud. `box` is the track's geometry in the cloud's frame."""
        if _count_in_cells(box, points, self._counts):
            sensor = -complex(box[X], box[Y]) * np.exp(-1j * box[YAW])
            beyond = np.outer((sensor.real, sensor.imag), (-1, 1))
            self._has_seen_face |= beyond > box[LENGTH:HEIGHT, None] / 2 + MARGIN_M

    def fit_box(self) -> None:
        """Turn the track's box to the points, and move the faces that the sensor has seen towards them."""
        if self._counts.sum() < _LEAST_POINTS:
            return
        cells, geometry = np.argwhere(self._counts), self.track.geometry
        places = (cells + 0.5 - np.array(self._counts.shape) / 2) * _CELL_M @ (1, 1j)
        # The root keeps the many points of one near pass from outvoting all other views.
        weights = np.sqrt(self._counts[tuple(cells.T)]).astype(np.float64)
        turn = max(_TURNS, key=lambda turn: _measure_flatness(places * np.exp(-1j * turn), weights))
        places = places * np.exp(-1j * turn)
        (ahead, length), (left, width) = (
            _fit_faces(values, weights, size, has_seen)
            for values, size, has_seen in zip(
                (places.real, places.imag),
                geometry[0, LENGTH:HEIGHT],
                self._has_seen_face,
                strict=True,
            )
        )
        shift = complex(ahead, left) * np.exp(1j * (geometry[0, YAW] + turn))
        geometry[:, [X, Y, YAW]] += shift.real, shift.imag, turn
        geometry[:, [LENGTH, WIDTH]] = length, width


def _measure_flatness(places: NDArray[np.complex128], weights: Values) -> float:
    """Return a number that is greatest when the points lie on few lines along the two axes."""
    total = 0.0
    for values in (places.real, places.imag):
        bins = np.bincount(((values - values.min()) / (_ON_FACE_M / 4)).astype(int), weights)
        total += (np.convolve(bins, (1, 2, 3, 4, 3, 2, 1)) ** 2).sum()
    return total


def _fit_faces(
    values: Values, weights: Values, size: float, has_seen: NDArray[np.bool_]
) -> tuple[float, float]:
    """Return the box's new middle and size along one axis. `values` are the points along it."""
    order = np.argsort(values)
    shares = np.cumsum(weights[order]) / weights.sum()
    faces = np.interp((_STRAY_SHARE, 1 - _STRAY_SHARE), shares, values[order])
    faces += (-_PADDING_M, _PADDING_M)
    expected = np.array([-size, size]) / 2
    # Points far inside mean that the face was hidden. Points at the margin are something else's.
    is_found = has_seen & (abs(faces - expected) < MARGIN_M - _PADDING_M)
    faces = expected + _POINTS_SHARE * (faces - expected)
    if is_found.all():
        return faces.mean(), faces[1] - faces[0]
    if is_found.any():
        return (faces - expected)[is_found][0], size
    return 0.0, size


@kernel(reads(float64), reads(float32, 2), writes(float32, 2))
def _count_in_cells(box: Values, points: NDArray[np.float32], counts: NDArray[np.float32]) -> int:
    """Add each point to its cell, in a grid that is centred on the box. Return how many were added."""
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
