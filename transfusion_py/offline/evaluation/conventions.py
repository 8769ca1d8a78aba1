"""Recognises labels that follow another convention, such as z at the bottom or yaw in degrees.

A wrong unit shows in the numbers alone. For the other conventions, each correction is tried, and
one is named only if the corrected boxes clearly agree better with the points or the detections.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from transfusion_py.geometry.boxes import (
    HEIGHT,
    LENGTH,
    WIDTH,
    YAW,
    Boxes,
    BoxesAtStamp,
    Label,
    X,
    Y,
    Z,
)
from transfusion_py.geometry.overlap import Geometry
from transfusion_py.offline.evaluation.frame_points import Points
from transfusion_py.offline.evaluation.label_evidence import (
    REACH_M,
    Headings,
    LabelEvidence,
    LabelledFrame,
    remove_ground,
)

# At most this many frames are kept as evidence, evenly spread over all that are added.
MAX_FRAMES = 16

_MIN_EVIDENCE = 8.0  # a log-likelihood ratio: about 3,000 to 1
_MAX_FAULTS = 3
_QUARTER_TURN = np.pi / 2
_VEHICLES = [Label.CAR, Label.TRUCK, Label.BUS, Label.TRAILER, Label.MOTORCYCLE, Label.BICYCLE]
_USUAL_LONGEST_SIDE_M = {Label.CAR: 4.4, Label.BICYCLE: 1.8, Label.PEDESTRIAN: 1.7}
# Each message applies if the boxes are more than this many times their usual size.
_OVERSIZES = {
    400: "their sizes seem to be in millimetres (write metres)",
    40: "their sizes seem to be in centimetres (write metres)",
    2.7: "their sizes seem to be in feet (write metres)",
    1.7: "their sizes are about twice the usual ones (halve length, width and height)",
}
# Boxes below this fraction of their usual size may have been given as half sizes.
_HALF_SIZE = 0.62


class Convention(NamedTuple):
    """A box convention that differs from ours.

    Attributes:
        description: What the user is told about it, and how to correct the labels.
        correct: Converts boxes from that convention to ours.
        changes_only_yaw: Whether `correct` leaves the centres and sizes as they are.
    """

    description: str
    correct: Callable[[Geometry], Geometry]
    changes_only_yaw: bool = False


def _map_yaw(description: str, factor: float, offset: float = 0.0) -> Convention:
    def correct(geometry: Geometry) -> Geometry:
        return np.column_stack([geometry[:, :YAW], factor * geometry[:, YAW] + offset])

    return Convention(description, correct, changes_only_yaw=True)


def _shift_z(description: str, heights: float = 0.0, metres: float = 0.0) -> Convention:
    def correct(geometry: Geometry) -> Geometry:
        return geometry + np.outer(geometry[:, HEIGHT] * heights + metres, np.eye(7)[Z])

    return Convention(description, correct)


def _swap_sizes(description: str, other: int) -> Convention:
    order = [{LENGTH: other, other: LENGTH}.get(column, column) for column in range(7)]
    return Convention(description, lambda geometry: np.ascontiguousarray(geometry[:, order]))


def _map_axes(description: str, *, mirrors: bool, turn: float) -> Convention:
    """Return the convention that is undone by mirroring y, if at all, and then turning about z."""

    def correct(geometry: Geometry) -> Geometry:
        sign = -1 if mirrors else 1
        places = (geometry[:, X] + 1j * sign * geometry[:, Y]) * np.exp(1j * turn)
        return np.column_stack(
            [places.real, places.imag, geometry[:, Z:YAW], sign * geometry[:, YAW] + turn]
        )

    return Convention(description, correct)


_QUARTER = "their yaw is a quarter turn off (add or subtract π/2, so that 0 faces +x)"
_FROM_Y = (
    "their yaw runs clockwise from the y axis (write π/2 - yaw for a compass heading, "
    "or -π/2 - yaw for KITTI's rotation_y)"
)
_DEGREES = "their yaw is in degrees (write radians)"
_EXCHANGED = _swap_sizes(
    "their length and width are exchanged (length lies along the heading)", WIDTH
)
_HEIGHT_FIRST = _swap_sizes(
    "their length and height are exchanged, as in KITTI's order (exchange them back)", HEIGHT
)
_HALF_SIZES = Convention(
    "their sizes are half sizes (double length, width and height)",
    lambda boxes: boxes * [1, 1, 1, 2, 2, 2, 1],
)
_BOTTOM = _shift_z("their z is the bottom of the box, not its centre (add half the height)", 0.5)
# A wrong sensor height is not a convention. These candidates are never reported. They only keep
# such an offset from being mistaken for one.
_WRONG_MOUNTS = [_shift_z("", metres=sign * m) for m in (1.3, 1.7, 2.1, 2.5) for sign in (1, -1)]
# If two conventions explain the evidence equally well, the earlier one is reported.
_CONVENTIONS = (
    _BOTTOM,
    _shift_z("their z is the top of the box, not its centre (subtract half the height)", -0.5),
    _map_yaw(_QUARTER, 1, _QUARTER_TURN),
    _map_yaw(_QUARTER, 1, -_QUARTER_TURN),
    _map_yaw("their yaw runs clockwise (change its sign, so that it runs from +x towards +y)", -1),
    _map_yaw("their yaw runs clockwise from -x (write π - yaw)", -1, np.pi),
    _map_yaw(_FROM_Y, -1, _QUARTER_TURN),
    _map_yaw(_FROM_Y, -1, -_QUARTER_TURN),
    _map_yaw("their yaw is a half turn off, so that they face backwards (add π)", 1, np.pi),
    _map_yaw(_DEGREES, np.pi / 180),
    _map_axes(
        "they are mirrored: y points right, not left (change the sign of y and yaw)",
        mirrors=True,
        turn=0,
    ),
    _map_axes(
        "they are mirrored: x points backwards (write -x and π - yaw)", mirrors=True, turn=np.pi
    ),
    _map_axes(
        "their x and y are exchanged (exchange them back, and write π/2 - yaw)",
        mirrors=True,
        turn=_QUARTER_TURN,
    ),
    *(
        _map_axes(
            f"their axes are turned (turn the boxes by {turn}° about z)",
            mirrors=False,
            turn=np.radians(turn),
        )
        for turn in (90, -90, 180)
    ),
)


class ConventionCheck:
    """Collects evidence on one set of labels, frame by frame, and then names their convention."""

    def __init__(self, stored: Iterable[BoxesAtStamp]) -> None:
        """Take the labels untransformed, since a transform would wrap a yaw in degrees."""
        self._unit_faults = _find_wrong_units(Boxes.concatenate(frame.boxes for frame in stored))
        self._frames: list[LabelledFrame] = []
        self._added, self._stride = 0, 1

    def add(
        self, boxes: Boxes, points: Points | None = None, detections: Boxes | None = None
    ) -> None:
        """Add one frame's labels, with its sweep, its detections, or both.

        All must be in one level frame with the vehicle at its origin, and velocities over the
        ground.
        """
        if self._added % self._stride == 0:
            boxes = boxes[(boxes.ranges < REACH_M) & (boxes.points != 0) & ~boxes.doubtful]
            found = Boxes.empty() if detections is None else detections
            best = found[np.argsort(-found.scores, kind="stable")]
            best = best[best.ranges < REACH_M + 2][: 2 * len(boxes) + 10]
            self._frames.append(
                LabelledFrame(boxes, None if points is None else remove_ground(points), best)
            )
        if len(self._frames) > MAX_FRAMES:
            self._frames, self._stride = self._frames[::2], 2 * self._stride
        self._added += 1

    def find_fault(self) -> str | None:
        """Return a message that names the convention and its fix, or None if there is none."""
        faults = self._unit_faults or _find_conventions(LabelEvidence(self._frames))
        if not faults:
            return None
        return f"The labels seem to follow another convention: {'; and '.join(faults)}."


def _find_wrong_units(boxes: Boxes) -> list[str]:
    faults = []
    # Even an unwrapped angle in radians stays below 4 pi.
    if (abs(boxes.yaws) > 4 * np.pi).sum() > len(boxes) / 10:
        faults.append(_DEGREES)
    scale = _measure_scale(boxes.geometry, boxes)
    return faults + [words for limit, words in _OVERSIZES.items() if scale > limit][:1]


def _measure_scale(geometry: Geometry, boxes: Boxes) -> float:
    """Return the median size of the boxes, as a multiple of their classes' usual size."""
    longest = geometry[:, LENGTH:YAW].max(axis=1)
    ratios = np.concatenate(
        [longest[boxes.labels == label] / usual for label, usual in _USUAL_LONGEST_SIDE_M.items()]
    )
    return float(np.median(ratios)) if len(ratios) > len(boxes) / 4 else 1.0


def _find_conventions(evidence: LabelEvidence) -> list[str]:
    """Describe each convention that is found. Labels from another tool often have several."""
    boxes, found = evidence.labels.boxes, []
    geometry = boxes.geometry
    if not len(boxes):
        return []
    if len(boxes) > 3 and geometry[:, Z].std() > max(5.0, 3 * geometry[:, Y].std()):
        return ["their axes are a camera's, with z ahead (write x ahead, y to the left and z up)"]
    vehicles = np.isin(boxes.labels, _VEHICLES) * evidence.weights
    for convention, side in ((_EXCHANGED, WIDTH), (_HEIGHT_FIRST, HEIGHT)):
        is_longer = geometry[:, side] > 1.3 * geometry[:, LENGTH]
        if vehicles @ is_longer > 0.7 * vehicles.sum() > 0:
            found.append(convention)
            geometry = convention.correct(geometry)
    while len(found) < _MAX_FAULTS and (best := _find_best_correction(evidence, geometry)):
        found.append(best)
        geometry = best.correct(geometry)
    return list(dict.fromkeys(convention.description for convention in found))


def _find_best_correction(evidence: LabelEvidence, geometry: Geometry) -> Convention | None:
    """Return the correction with the most evidence, if that is enough."""
    gains = _weigh_corrections(evidence, geometry, evidence.measure_headings(geometry))
    best = max(gains, key=gains.__getitem__)
    if best.changes_only_yaw and gains[best] >= _MIN_EVIDENCE:
        # A box that lay across its object held few of its points, so measure the sides again.
        headings = evidence.measure_headings(best.correct(geometry))
        gains = _weigh_corrections(evidence, geometry, headings)
        best = max(gains, key=gains.__getitem__)
    return best if gains[best] >= _MIN_EVIDENCE and best not in _WRONG_MOUNTS else None


def _weigh_corrections(
    evidence: LabelEvidence, geometry: Geometry, headings: list[Headings]
) -> dict[Convention, float]:
    """Return the evidence for each correction, against the geometry as it is."""
    fit, yaw_score = evidence.measure_fit(geometry), evidence.score_yaws(geometry[:, YAW], headings)
    # A larger box holds more points whatever the truth, so it is tried only on boxes that are too
    # small.
    is_small = _measure_scale(geometry, evidence.labels.boxes) < _HALF_SIZE
    gains = {}
    for convention in (*[_HALF_SIZES] * is_small, *_CONVENTIONS, *_WRONG_MOUNTS):
        corrected = convention.correct(geometry)
        gain = evidence.compare_fits(fit, evidence.measure_fit(corrected))
        if convention.changes_only_yaw:
            gain += evidence.score_yaws(corrected[:, YAW], headings) - yaw_score
        elif convention is _BOTTOM:  # a box that is also turned fits after neither correction alone
            turned = corrected + np.eye(7)[YAW] * _QUARTER_TURN
            gain = max(gain, evidence.compare_fits(fit, evidence.measure_fit(turned)))
        gains[convention] = round(gain, 3)
    return gains
