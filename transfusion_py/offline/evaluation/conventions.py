"""Recognises labels that follow another convention, such as z at the bottom or a clockwise yaw.

Other units and exchanged sizes show in the numbers alone. For the rest, each correction is tried,
and one is named only if the corrected boxes clearly agree better with the points or the detections.
All evidence is a log-likelihood ratio, so that it adds up.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.ndimage import minimum_filter

from transfusion_py.geometry import Indices, Points, Values
from transfusion_py.geometry.boxes import HEIGHT, LENGTH, WIDTH, YAW, Boxes, BoxesAtStamp, Label, Z
from transfusion_py.geometry.overlap import count_points
from transfusion_py.offline.evaluation.metrics import CENTRE_BEV, IOU_3D, UNMATCHED, match
from transfusion_py.offline.evaluation.scoring import PooledBoxes

MAX_FRAMES = 16  # so many frames are kept as evidence, evenly spread over all that are added

_REACH_M = 40  # farther objects have too few points
_MAX_POINTS = 30_000
_MIN_EVIDENCE = 8.0  # about 3,000 to 1
# The evidence of one object that fits only after a correction, or only before it.
_IF_FIXED, _IF_BROKEN = 3.0, -9.0
_GOOD_FITS, _CLEAR_GAIN = np.array([[0.75], [0.45]]), 0.2  # to the points, and to a detection
_IOUS = tuple(np.arange(0.025, 1, 0.05).tolist())
# The error of a measured heading is unknown, so the best of these spreads and biases is taken.
_SPREADS, _BIASES = np.radians(list(product((0.7, 1.5, 3, 6), range(-2, 3)))).T[:, :, None]
_OUTLIER_SHARE = 0.15
_SIDE_ANGLES, _SIDE_BIN_M = np.radians(np.arange(0, 90, 0.5)), 0.08
_USUAL_LONGEST_SIDE_M = {Label.CAR: 4.4, Label.BICYCLE: 1.8, Label.PEDESTRIAN: 1.7}

_DEGREES = "their yaw is in degrees (write radians)"
_EXCHANGED = {
    WIDTH: "their length and width are exchanged (length lies along the heading)",
    HEIGHT: "their length and height are exchanged, as in KITTI's order (exchange them back)",
}
_BOTTOM = "their z is the bottom of the box, not its centre (add half the height)"
_HALF_SIZES = "their sizes are half sizes (double length, width and height)"
_QUARTER_TURN = "their yaw is a quarter turn off (add or subtract π/2, so that 0 faces +x)"
# Each corrects a yaw by this factor and offset. If two fit equally well, the earlier one is named.
_YAW_CORRECTIONS = {
    _QUARTER_TURN: (1, np.pi / 2),
    "their yaw runs clockwise (change its sign, so that it runs from +x towards +y)": (-1, 0),
    "their yaw runs clockwise from the y axis (write π/2 - yaw for a compass heading, or "
    "-π/2 - yaw for KITTI's rotation_y)": (-1, np.pi / 2),
    _DEGREES: (np.pi / 180, 0),
}


class ConventionCheck:
    """Collects evidence on one set of labels, frame by frame, and then names their convention."""

    def __init__(self, stored: Iterable[BoxesAtStamp]) -> None:
        """Take the labels untransformed, since a transform would wrap a yaw in degrees."""
        boxes = Boxes.concatenate(frame.boxes for frame in stored)
        # Even an unwrapped angle in radians stays below 4 pi.
        has_degrees = (abs(boxes.yaws) > 4 * np.pi).sum() > len(boxes) / 10
        self._unit_faults = [_DEGREES] if has_degrees else []
        if (scale := _measure_scale(boxes)) > 1.7:
            self._unit_faults += [f"their sizes are {scale:.0f} times the usual (write metres)"]
        self._frames: list[tuple[Boxes, Points, Boxes]] = []
        self._added, self._stride = 0, 1

    def add(self, boxes: Boxes, points: Points | None = None, found: Boxes | None = None) -> None:
        """Add one frame's labels with its sweep, its detections, or both, in one level frame."""
        if self._added % self._stride == 0:
            boxes = boxes[(boxes.ranges < _REACH_M) & (boxes.points != 0) & ~boxes.doubtful]
            found = found[found.ranges < _REACH_M + 2] if found else Boxes.empty()
            best = found[np.argsort(-found.scores, kind="stable")[: 2 * len(boxes) + 10]]
            points = np.zeros((0, 3), np.float32) if points is None else _remove_ground(points)
            self._frames.append((boxes, points, best))
        if len(self._frames) > MAX_FRAMES:
            self._frames, self._stride = self._frames[::2], 2 * self._stride
        self._added += 1

    def find_fault(self) -> str | None:
        """Return a message that names each convention and its fix, or None if there is none."""
        faults = self._unit_faults or (self._frames and _Evidence(self._frames).find_conventions())
        if not faults:
            return None
        return f"The labels seem to follow another convention: {'; and '.join(faults)}."


class _Evidence:
    """The labels of some frames, with the points and the detections to try corrections on."""

    def __init__(self, frames: list[tuple[Boxes, Points, Boxes]]) -> None:
        labels, self._points, found = zip(*frames, strict=True)
        self._labels, self._found = map(PooledBoxes.from_frames, (labels, found))
        # An object counts once over all frames. It is known by its size, which stays the same.
        sizes = list(map(tuple, self._labels.boxes.sizes.round(3).tolist()))
        frames_with = Counter(size for size, _ in set(zip(sizes, self._labels.frames, strict=True)))
        self._weights = np.array([1 / frames_with[size] for size in sizes])
        self._fits: dict[bytes, Values] = {}  # by geometry

    def find_conventions(self) -> list[str]:
        """Describe each convention that is found. Labels from another tool often have several."""
        boxes, faults = self._labels.boxes, []
        geometry = boxes.geometry.copy()
        vehicles = ~np.isin(boxes.labels, [Label.UNKNOWN, Label.PEDESTRIAN]) * self._weights
        for side, words in _EXCHANGED.items():
            if vehicles @ (geometry[:, side] > 1.3 * geometry[:, LENGTH]) > 0.7 * vehicles.sum():
                geometry[:, [LENGTH, side]] = geometry[:, [side, LENGTH]]
                faults.append(words)
        # A larger box always holds more points, so only boxes that are too small are doubled.
        doubled = geometry * (1, 1, 1, 2, 2, 2, 1)
        if _measure_scale(boxes) < 0.62 and self._weigh(geometry, doubled) >= _MIN_EVIDENCE:
            geometry, faults = doubled, [*faults, _HALF_SIZES]
        if self._is_z_at_bottom(geometry):
            geometry, faults = _lift(geometry, geometry[:, HEIGHT] / 2), [*faults, _BOTTOM]
        words, gain = self._choose_yaw_correction(geometry, geometry)
        if gain >= _MIN_EVIDENCE:  # a box across its object held few of its points: measure again
            turned = _map_yaw(geometry, *_YAW_CORRECTIONS[words])
            words, gain = self._choose_yaw_correction(geometry, turned)
        return [*faults, words] if gain >= _MIN_EVIDENCE else faults

    def _is_z_at_bottom(self, geometry: Values) -> bool:
        """Tell whether half a height up fits, and better than a wrong height of the sensor does."""
        lifted = _lift(geometry, geometry[:, HEIGHT] / 2)
        # A box that is also turned fits after neither correction alone.
        gain = max(self._weigh(geometry, _map_yaw(lifted, 1, turn)) for turn in (0, np.pi / 2))
        rivals = [_lift(geometry, metres) for metres in (1.3, 1.7, 2.1, 2.5)]
        rivals.append(_map_yaw(geometry, 1, np.pi / 2))
        return gain >= _MIN_EVIDENCE and all(gain >= self._weigh(geometry, r) for r in rivals)

    def _choose_yaw_correction(self, geometry: Values, on_objects: Values) -> tuple[str, float]:
        """Return the best correction and its evidence. Headings are measured within `on_objects`."""
        is_oblong = geometry[:, LENGTH] > np.maximum(1.5 * geometry[:, WIDTH], 1.4)
        (nearest,) = self._match(geometry, CENTRE_BEV, (1.0,))
        detected = np.where(is_oblong, np.append(self._found.boxes.yaws, np.nan)[nearest], np.nan)
        sides = np.full(len(geometry), np.nan)
        has_points = np.array([len(points) > 0 for points in self._points])[self._labels.frames]
        for row in np.flatnonzero(is_oblong & has_points):
            sides[row] = _find_side_angle(on_objects[row], self._points[self._labels.frames[row]])

        def score(yaws: Values) -> float:
            return self._score(detected - yaws, np.pi) + self._score(sides - yaws, np.pi / 2)

        gains = {}
        for words, correction in _YAW_CORRECTIONS.items():
            corrected = _map_yaw(geometry, *correction)
            by_headings = score(corrected[:, YAW]) - score(geometry[:, YAW])
            gains[words] = round(self._weigh(geometry, corrected) + by_headings, 3)
        return max(gains.items(), key=lambda item: item[1])

    def _score(self, errors: Values, period: float) -> float:
        """Return the log-likelihood of these errors. Long tails keep one object from deciding."""
        is_known = ~np.isnan(errors)
        errors = (errors[is_known] - _BIASES + period / 2) % period - period / 2
        densities = (1 - _OUTLIER_SHARE) * np.exp(-abs(errors) / _SPREADS) / (2 * _SPREADS)
        return float((np.log(densities + _OUTLIER_SHARE / period) @ self._weights[is_known]).max())

    def _weigh(self, given: Values, corrected: Values) -> float:
        """Return the evidence for a correction, from the boxes whose fit it improves or spoils."""
        before, after = self._measure_fit(given), self._measure_fit(corrected)
        is_fixed = ((after >= _GOOD_FITS) & (after - before >= _CLEAR_GAIN)).any(axis=0)
        is_broken = ((before >= _GOOD_FITS) & (before - after >= _CLEAR_GAIN)).any(axis=0)
        return float(self._weights @ (is_fixed * _IF_FIXED + is_broken * _IF_BROKEN))

    def _measure_fit(self, geometry: Values) -> Values:
        """Return two rows, from 0 to 1: how well each box fits its points, and its detection."""
        if (key := geometry.tobytes()) in self._fits:
            return self._fits[key]
        counts, growth = np.zeros((2, len(geometry))), np.array((0, 0, 0, 2, 2, 2, 0))
        for row, margin_m in enumerate((0.15, 0.7)):  # a tight box, and a loose one
            grown = replace(self._labels.boxes, geometry=geometry + margin_m * growth)
            for number, points in enumerate(self._points):
                own = self._labels.frames == number
                counts[row, own] = count_points(grown[own], points) if len(points) else 0
        ious = (self._match(geometry, IOU_3D, _IOUS) != UNMATCHED).mean(axis=0)
        return self._fits.setdefault(key, np.array([counts[0] / (counts[1] + 2), ious]))

    def _match(self, boxes: Values, measure: int, limits: tuple[float, ...]) -> Indices:
        found, frames = self._found, self._labels.frames
        return match(boxes, frames, found.boxes.geometry, found.frames, measure, limits)


def _lift(geometry: Values, metres: Values | float) -> Values:
    return geometry + np.outer(metres, np.eye(7)[Z])


def _map_yaw(geometry: Values, factor: float, offset: float) -> Values:
    return np.column_stack([geometry[:, :YAW], factor * geometry[:, YAW] + offset])


def _measure_scale(boxes: Boxes) -> float:
    """Return the median size of the boxes, as a multiple of their classes' usual size."""
    longest = boxes.sizes.max(axis=1)
    ratios = np.concatenate(
        [longest[boxes.labels == label] / usual for label, usual in _USUAL_LONGEST_SIDE_M.items()]
    )
    return float(np.median(ratios)) if len(ratios) > len(boxes) / 4 else 1.0


def _remove_ground(points: Points) -> Points:
    """Return the x, y and z of the nearby points that are well above the lowest around them."""
    points = points[(abs(points[:, :2]) < _REACH_M + 5).all(axis=1) & np.isfinite(points[:, Z]), :3]
    cells = tuple((points[:, :2] + _REACH_M + 5).astype(np.int64).T)  # of 1 m
    lowest = np.full((2 * _REACH_M + 11,) * 2, np.inf, np.float32)
    np.minimum.at(lowest, cells, points[:, Z])
    points = points[points[:, Z] > minimum_filter(lowest, 3)[cells] + 0.25]
    return np.ascontiguousarray(points[:: len(points) // _MAX_POINTS + 1], np.float32)


def _find_side_angle(box: Values, points: Points) -> float:
    """Return the angle, within a quarter turn, at which a vehicle's points line up best, or NaN."""
    offsets = points[abs(points[:, 0] - box[0]) < box[LENGTH]] - box[:LENGTH]
    places = offsets[:, 0] + 1j * offsets[:, 1]
    in_box = places * np.exp(-1j * box[YAW])
    beyond = np.maximum(abs(in_box.real) - box[LENGTH] / 2, abs(in_box.imag) - box[WIDTH] / 2)
    # The lidar draws arcs on a roof or a bonnet, so only the lower half counts.
    places = places[(beyond < 0.3) & (offsets[:, Z] < 0.1) & (offsets[:, Z] > -box[HEIGHT] / 2)]
    if len(places) < 25:
        return np.nan
    turned = np.outer(np.exp(-1j * _SIDE_ANGLES), places[:: len(places) // 200 + 1]) / _SIDE_BIN_M
    sharpness = np.zeros(len(_SIDE_ANGLES))
    for coordinates in (turned.real, turned.imag, turned.real + 0.5, turned.imag + 0.5):
        bins = (coordinates - np.floor(coordinates.min())).astype(np.int64)
        sharpness += [(np.bincount(row) ** 2).sum() for row in bins]
    return float(_SIDE_ANGLES[sharpness.argmax()])
