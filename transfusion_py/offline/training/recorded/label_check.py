"""Checks that a recording's labels fit its points and follow this project's box convention."""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from transfusion_py.errors import GroundError, InputError
from transfusion_py.geometry.boxes import HEIGHT, LENGTH, UNCOUNTED, WIDTH, Boxes, Z
from transfusion_py.geometry.containment import count_points
from transfusion_py.geometry.ground import find_ground
from transfusion_py.offline.evaluation.conventions import ConventionCheck
from transfusion_py.offline.recordings.detection_sets import DetectionSet
from transfusion_py.offline.training.examples import MIN_POINTS
from transfusion_py.preprocess.decode import Rows
from transfusion_py.sensor.mount import Mount, advise_on_ground, is_level

log = logging.getLogger(__name__)

_MAX_RANGE_M = 35.0
_ROAD_M = 0.3  # The lowest part of a box is ignored, because the road may fill it.
_INNER_MARGIN_M = 0.15  # points this near to a box count as its own
# The ring around a box must be nearly empty. It is narrower around people, who stand close to walls.
_RING_PER_WIDTH, _MIN_RING_M, _MAX_RING_M = 0.35, 0.25, 0.7
_MIN_POINTS = 3
_MIN_OWN_PER_RING_POINT = 3
# The share of the boxes that must fit the points. On real streets, correct labels reach 0.9, and
# labels that are half a second late reach 0.2 to 0.65. A model's boxes are looser than a person's.
_MIN_SHARE, _MIN_SHARE_OF_MODEL = 0.68, 0.45


class LabelCheck:
    """Checks a recording's labels. Call `add` for each frame, and then `finish`."""

    def __init__(self, truth: DetectionSet, recording_name: str, *, is_teachers: bool) -> None:
        self._truth_name, self._recording_name = truth.name, recording_name
        self._is_teachers = is_teachers
        self._conventions, self._fit = ConventionCheck(truth.frames), _PointFit()
        self._ground_advice: str | None = None
        self._has_frame = False

    def add(self, boxes: Boxes, sweep: Rows, mount: Mount, is_model_labelled: bool) -> None:
        """Collect evidence from one sweep and its boxes, both in the network's frame."""
        if not self._has_frame:
            with suppress(GroundError):
                if not is_level(ground := find_ground(sweep)):
                    self._ground_advice = advise_on_ground(ground, mount)
        self._has_frame = True
        self._fit.add(boxes, sweep, _MIN_SHARE_OF_MODEL if is_model_labelled else _MIN_SHARE)
        if not self._is_teachers:
            self._conventions.add(boxes, sweep)

    def finish(self) -> None:
        """Raise InputError if the labels are wrong. If this run's teacher made them, only warn."""
        fit = self._fit
        if not self._is_teachers and (fault := self._conventions.find_fault()):
            raise InputError(f"{self._truth_name} cannot be learnt from. {fault}")
        if fit.is_poor and self._is_teachers:
            log.warning(
                "Only %d of the teacher's %d boxes nearby lie on points. Is it a trained model?",
                *(fit.fitting, fit.boxes),
            )
        elif fit.is_poor:
            cause = self._ground_advice or (
                "Are they in another frame than they say, do the clouds need a --mount, or are the "
                "stamps shifted? Look at them with `transfusion view --truth`."
            )
            raise InputError(
                f"The boxes of {self._truth_name} do not lie on the points of "
                f"{self._recording_name}: only {fit.fitting} of the {fit.boxes} nearby do. {cause}"
            )
        if self._ground_advice:
            log.warning("%s", self._ground_advice)


@dataclass
class _PointFit:
    """Counts the nearby boxes that fit: they hold points, and have few unlabelled ones around."""

    boxes: int = 0
    fitting: int = 0
    _needed: float = 0.0

    def add(self, boxes: Boxes, sweep: Rows, min_share: float) -> None:
        boxes = boxes[boxes.ranges < _MAX_RANGE_M]
        inner = _grow(boxes, _INNER_MARGIN_M)
        ring_m = np.clip(_RING_PER_WIDTH * boxes.geometry[:, WIDTH], _MIN_RING_M, _MAX_RING_M)
        own = count_points(inner, sweep)
        in_ring = count_points(_grow(boxes, ring_m), _remove_points_in(inner, sweep))
        fits = (own >= _MIN_POINTS) & (own >= _MIN_OWN_PER_RING_POINT * in_ring)
        # A box whose label states hardly any points is not judged. An empty box without a stated
        # count may belong to a hidden object, so it counts half.
        is_uncounted = boxes.points == UNCOUNTED
        is_judged = is_uncounted | (boxes.points >= MIN_POINTS)
        may_be_hidden = is_uncounted & (own + in_ring < _MIN_POINTS)
        self.boxes += int(is_judged.sum())
        self.fitting += int((fits & is_judged).sum())
        self._needed += min_share * (is_judged.sum() - may_be_hidden.sum() / 2)

    @property
    def is_poor(self) -> bool:
        """Whether too few boxes fit, by more than chance explains."""
        return self.fitting < self._needed - math.sqrt(self.boxes) / 2


def _grow(boxes: Boxes, margin_m: float | NDArray[np.float64]) -> Boxes:
    """Add a margin to the sides and the top of the boxes, and cut off the road."""
    geometry = boxes.geometry.copy()
    geometry[:, LENGTH] += 2 * margin_m
    geometry[:, WIDTH] += 2 * margin_m
    geometry[:, Z] += (_ROAD_M + margin_m) / 2
    geometry[:, HEIGHT] += margin_m - _ROAD_M
    return replace(boxes, geometry=geometry)


def _remove_points_in(boxes: Boxes, sweep: Rows) -> Rows:
    is_outside, xs = np.ones(len(sweep), np.bool_), np.ascontiguousarray(sweep[:, 0])
    for x, y, z, length, width, height, yaw in boxes.geometry.tolist():
        near = np.flatnonzero(abs(xs - x) < (length + width) / 2)
        dx, dy, dz = (sweep[near, :3] - (x, y, z)).T
        ahead = dx * math.cos(yaw) + dy * math.sin(yaw)
        left = dy * math.cos(yaw) - dx * math.sin(yaw)
        is_inside = (abs(ahead) <= length / 2) & (abs(left) <= width / 2) & (abs(dz) <= height / 2)
        is_outside[near[is_inside]] = False
    return sweep[is_outside]
