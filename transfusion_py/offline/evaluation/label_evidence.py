"""Weighs how well labelled boxes agree with points, detections and their own velocities.

The results are log-likelihoods, so that independent evidence adds up.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from transfusion_py.geometry.boxes import HEIGHT, LENGTH, WIDTH, YAW, Boxes, Z
from transfusion_py.geometry.containment import count_points
from transfusion_py.geometry.overlap import Geometry
from transfusion_py.offline.evaluation import matching
from transfusion_py.offline.evaluation.frame_points import Points
from transfusion_py.offline.evaluation.matching import UNMATCHED
from transfusion_py.offline.evaluation.metrics import Values
from transfusion_py.offline.evaluation.scoring import PooledBoxes

# Only labels within this range are checked. Farther objects have too few points.
REACH_M = 40
_GROUND_CLEARANCE_M = 0.25
# At most this many points are kept per frame, after the ground is removed.
_MAX_POINTS = 30_000
# Points are counted in two enlarged boxes, with these margins added on every side.
_TIGHT_M, _LOOSE_M = 0.15, 0.7
_GOOD_POINT_FIT, _GOOD_IOU, _CLEAR_GAIN = 0.75, 0.45, 0.2
_IOUS = tuple(np.arange(0.025, 1, 0.05).tolist())
# The log-likelihood of one object that fits only after a correction, or only before it.
_EVIDENCE_IF_FIXED, _EVIDENCE_IF_BROKEN = 3.0, -9.0

_MIN_EDGE_POINTS, _MAX_EDGE_POINTS, _EDGE_BIN_M = 25, 200, 0.08
_AXES = np.radians(np.arange(0, 90, 0.5))
# Above this speed in m/s, an object is assumed to move in the direction that it faces.
_MIN_SPEED = 2.0
# The noise of the measured headings is unknown, so each convention gets the best-fitting model:
# the spread in degrees, a common bias in degrees, and the share of headings that point backwards.
_NOISE_MODELS = list(product((0.7, 1.5, 3.0, 6.0), (-2, -1, 0, 1, 2), (0.03, 0.25, 0.5)))
_OUTLIER_SHARE = 0.15


class LabelledFrame(NamedTuple):
    """One frame's labels, and what they can be checked against."""

    boxes: Boxes
    points: Points | None  # without the ground
    detections: Boxes


class Headings(NamedTuple):
    """The heading of each labelled object, measured without using the label's yaw.

    Attributes:
        angles: The headings in radians, with NaN where none could be measured.
        period: 2 pi, or pi / 2 if only the direction of the object's sides is known.
    """

    angles: Values
    period: float


class LabelEvidence:
    """Scores how well a candidate geometry for the labels of some frames fits the evidence."""

    def __init__(self, frames: Sequence[LabelledFrame]) -> None:
        self._frames = frames
        self.labels = PooledBoxes.from_frames([frame.boxes for frame in frames])
        self._detections = PooledBoxes.from_frames([frame.detections for frame in frames])
        self.weights = _weigh_repeats(self.labels)

    def measure_fit(self, geometry: Geometry) -> Values:
        """Return two rows, from 0 to 1: how well each box fits its points, and its detection."""
        fit = np.zeros((2, len(geometry)))
        for number, frame in enumerate(self._frames):
            if frame.points is not None:
                rows = self.labels.frames == number
                boxes = replace(frame.boxes, geometry=geometry[rows])
                tight, loose = (
                    count_points(_grow_boxes(boxes, m), frame.points) for m in (_TIGHT_M, _LOOSE_M)
                )
                fit[0, rows] = tight / (loose + 2)
        fit[1] = (self._match(geometry, matching.IOU_3D, _IOUS) != UNMATCHED).mean(axis=0)
        return fit

    def compare_fits(self, given: Values, corrected: Values) -> float:
        """Return the evidence for a correction, from the boxes whose fit it improves or spoils."""
        good = np.array([[_GOOD_POINT_FIT], [_GOOD_IOU]])
        mended = ((corrected >= good) & (corrected - given >= _CLEAR_GAIN)).any(axis=0)
        broken = ((given >= good) & (given - corrected >= _CLEAR_GAIN)).any(axis=0)
        return float(self.weights @ (mended * _EVIDENCE_IF_FIXED + broken * _EVIDENCE_IF_BROKEN))

    def measure_headings(self, geometry: Geometry) -> list[Headings]:
        """Measure the headings three ways: by the detections, the motion and the points."""
        is_oblong = geometry[:, LENGTH] > np.maximum(1.5 * geometry[:, WIDTH], 1.4)
        (nearest,) = self._match(geometry, matching.CENTRE_BEV, (1.0,))
        detected = np.append(self._detections.boxes.yaws, np.nan)[nearest]
        vx, vy, _ = self.labels.boxes.velocities.T
        moving = np.where(np.hypot(vx, vy) > _MIN_SPEED, np.arctan2(vy, vx), np.nan)
        sides = np.full(len(geometry), np.nan)
        for row in np.flatnonzero(is_oblong):
            if (points := self._frames[self.labels.frames[row]].points) is not None:
                sides[row] = _find_side_direction(geometry[row], points)
        return [
            Headings(np.where(is_oblong, detected, np.nan), 2 * np.pi),
            Headings(moving, 2 * np.pi),
            Headings(sides, np.pi / 2),
        ]

    def score_yaws(self, yaws: Values, measured: Sequence[Headings]) -> float:
        """Return the log-likelihood of the measured headings, if these yaws were right."""
        spreads, biases, backwards = np.array(_NOISE_MODELS).T[:, :, None]
        total = 0.0
        for angles, period in measured:
            known = ~np.isnan(angles)
            errors = angles[known] - yaws[known] - np.radians(biases)
            ahead, behind = (
                _compute_density(
                    (errors + turn + period / 2) % period - period / 2, np.radians(spreads)
                )
                for turn in (0, np.pi)
            )
            density = (1 - backwards) * ahead + backwards * behind
            likelihoods = (1 - _OUTLIER_SHARE) * density + _OUTLIER_SHARE / period
            total += (np.log(likelihoods) @ self.weights[known]).max()
        return total

    def _match(
        self, geometry: Geometry, measure: int, limits: tuple[float, ...]
    ) -> matching.Indices:
        """Return the detection of each label, of any class, for each limit."""
        found = self._detections
        return matching.match(
            geometry, self.labels.frames, found.boxes.geometry, found.frames, measure, limits
        )


def remove_ground(points: Points) -> Points:
    """Return the x, y and z of the nearby points that are well above the local ground."""
    points = points[(abs(points[:, :2]) < REACH_M + 5).all(axis=1) & np.isfinite(points[:, Z]), :3]
    rows, columns = (points[:, :2] + REACH_M + 6).astype(np.int64).T  # of cells of 1 m
    lowest = np.full((2 * REACH_M + 13,) * 2, np.inf, np.float32)
    np.minimum.at(lowest, (rows, columns), points[:, Z])
    shifts = product((-1, 0, 1), repeat=2)
    ground = np.min([np.roll(lowest, shift, axis=(0, 1)) for shift in shifts], axis=0)
    points = points[points[:, Z] > ground[rows, columns] + _GROUND_CLEARANCE_M]
    return np.ascontiguousarray(points[:: len(points) // _MAX_POINTS + 1], np.float32)


def _weigh_repeats(labels: PooledBoxes) -> Values:
    """Return weights that make each object count once over all frames.

    An object is recognised by its box size, which stays the same from frame to frame.
    """
    sizes = list(map(tuple, labels.boxes.sizes.round(3).tolist()))
    frames_with = Counter(size for size, _ in set(zip(sizes, labels.frames.tolist(), strict=True)))
    return np.array([1 / frames_with[size] for size in sizes])


def _grow_boxes(boxes: Boxes, margin_m: float) -> Boxes:
    geometry = boxes.geometry.copy()
    geometry[:, LENGTH:YAW] += 2 * margin_m
    return replace(boxes, geometry=geometry)


def _find_side_direction(box: Geometry, points: Points) -> float:
    """Return the angle, within a quarter turn, at which a vehicle's points line up best, or NaN."""
    offsets = points[abs(points[:, 0] - box[0]) < box[LENGTH]] - box[:LENGTH]
    places = (offsets[:, 0] + 1j * offsets[:, 1]) * np.exp(-1j * box[YAW])
    # The lidar draws arcs on a roof or a bonnet, so only the lower half counts.
    is_inside = (abs(places.real) < box[LENGTH] / 2 + 0.3) & (
        abs(places.imag) < box[WIDTH] / 2 + 0.3
    )
    places = places[is_inside & (offsets[:, Z] < 0.1) & (offsets[:, Z] > -box[HEIGHT] / 2)]
    if len(places) < _MIN_EDGE_POINTS:
        return np.nan
    places = places[:: len(places) // _MAX_EDGE_POINTS + 1] * np.exp(1j * box[YAW])
    turned = np.outer(np.exp(-1j * _AXES), places) / _EDGE_BIN_M
    sharpness = np.zeros(len(_AXES))
    for coordinates in (turned.real, turned.imag, turned.real + 0.5, turned.imag + 0.5):
        bins = np.floor(coordinates).astype(np.int64)
        bins -= bins.min()
        width = bins.max() + 1
        counts = np.bincount(
            (bins + width * np.arange(len(_AXES))[:, None]).ravel(), None, width * len(_AXES)
        )
        sharpness += (counts.reshape(len(_AXES), -1) ** 2).sum(axis=1)
    return float(_AXES[sharpness.argmax()])


def _compute_density(errors: Values, spreads: Values) -> Values:
    """Return Laplace's density, whose long tails keep one odd object from deciding."""
    return np.exp(-abs(errors) / spreads) / (2 * spreads)
