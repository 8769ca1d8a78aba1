"""Reads a recording's labels, checks them against its points, and decides which carry a loss."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.errors import GroundError, InputError
from transfusion_py.geometry import Indices, Points, Values
from transfusion_py.geometry.boxes import HEIGHT, LENGTH, UNCOUNTED, WIDTH, Boxes, Label, Z
from transfusion_py.geometry.ground import find_ground
from transfusion_py.geometry.overlap import count_points
from transfusion_py.offline.evaluation.conventions import ConventionCheck
from transfusion_py.offline.evaluation.region import find_half_view
from transfusion_py.offline.labelling.track_scores import discount_sparse_and_far
from transfusion_py.offline.recordings.detection_sets import DetectionSet, read_detection_set
from transfusion_py.offline.recordings.labels import LabelTable
from transfusion_py.offline.training.examples import MIN_POINTS
from transfusion_py.offline.training.recorded.recordings import Recording
from transfusion_py.sensor.mount import Mount, advise_on_ground, is_level

MIN_MODEL_SCORE = 0.35  # a model's box that scores less carries no loss
# A model's box with this score counts as certain, and a weaker one as that much less likely.
# Otherwise a model would become sure of its own mistakes.
_CERTAIN_MODEL_SCORE = 0.85

_BEYOND_LAST_BOX_M = 2.0
_MIN_GAP_DEG = 180  # A sector without boxes is taken to be unlabelled if it is at least this wide.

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


def read_truth(recording: Recording, label_overrides: Sequence[str]) -> DetectionSet:
    """Read the labels, and set `labelled_by` in every frame that was stored without it."""
    table = LabelTable(label_overrides)
    # A box of an unknown class is kept, because it must not count as background.
    truth = read_detection_set(recording.truth, lambda name: table(name) or Label.UNKNOWN)
    if warning := table.describe_unknown_names(truth.name):
        log.warning("%s", warning)
    truth.frames = [
        replace(
            frame, labelled_by=frame.labelled_by or ("model" if recording.has_teacher else labeller)
        )
        for frame, labeller in zip(truth.frames, truth.find_labellers(), strict=True)
    ]
    return truth


class FilteredBoxes(NamedTuple):
    """The boxes of one frame, grouped by their use in training."""

    to_learn: Boxes  # with the scores that training aims for
    ignored: (
        Boxes  # all the others; marked `doubtful` unless their class or few points are the reason
    )
    # The boxes to learn, and those that are ignored only because they have few points. They are
    # used to check that the labels fit the clouds.
    certain: Boxes


class BoxFilter:
    """Splits a recording's labelled boxes into those to learn and those to ignore.

    Attributes:
        objects: The number of boxes to learn so far, by class.
        ignored: The number of other boxes, by reason.
    """

    def __init__(self, class_names: Sequence[str]) -> None:
        self._classes = [Label[name] for name in class_names]
        self.objects, self.ignored = Counter[str](), Counter[str]()

    def __call__(self, boxes: Boxes, sweep: Points, is_model_labelled: bool) -> FilteredBoxes:
        """Filter one frame's boxes. Scores count only if no person has checked the frame."""
        is_kept = np.ones(len(boxes), np.bool_)

        def keep_only(passes: np.ndarray, reason: str) -> None:
            self.ignored[reason] += int((is_kept & ~passes).sum())
            is_kept[~passes] = False

        keep_only(np.isin(boxes.labels, self._classes), "of an unknown class")
        keep_only(~boxes.doubtful, "marked as doubtful")
        if is_model_labelled:
            keep_only(boxes.scores >= MIN_MODEL_SCORE, f"with a score below {MIN_MODEL_SCORE}")
        certain = boxes[is_kept]
        is_in_doubt = ~is_kept & np.isin(boxes.labels, self._classes)
        # The labels' own count may be of other lidars, or of points that were cropped since.
        points = count_points(boxes, sweep)
        points = np.where(boxes.points == UNCOUNTED, points, np.minimum(boxes.points, 2 * points))
        keep_only(points >= MIN_POINTS, f"with fewer than {MIN_POINTS} points")
        self.objects.update(box.label for box in boxes[is_kept])
        to_learn = boxes[is_kept]
        scores = np.ones(len(to_learn))
        if is_model_labelled:
            scores = _estimate_probabilities(to_learn, points[is_kept])
        ignored = replace(boxes, doubtful=is_in_doubt)[~is_kept]
        return FilteredBoxes(replace(to_learn, scores=scores), ignored, certain)


def _estimate_probabilities(boxes: Boxes, points: Indices) -> Values:
    """Return how likely each of a model's boxes is to be a real object.

    `label` lowers the scores of sparse and far boxes, even of certain objects. That is undone here,
    or small objects would fade from the teacher to its student.
    """
    certain = np.full(len(boxes), _CERTAIN_MODEL_SCORE)
    return np.minimum(boxes.scores / discount_sparse_and_far(certain, points, boxes.ranges), 1)


@dataclass(frozen=True)
class LabelledArea:
    """The area that the labels cover: the intersection of a range, a grid and a sector.

    Call it with N x 2 positions to learn which lie inside. A limit that is None does not apply.
    """

    reach_m: float | None = None
    # min x, min y, max x and max y, in metres
    grid: tuple[float, float, float, float] | None = None
    # The sector's central bearing, and half of its opening angle.
    bearings_deg: tuple[float, float] | None = None

    def __call__(self, places: NDArray[np.float64]) -> NDArray[np.bool_]:
        x, y = places.T
        inside = np.hypot(x, y) < (self.reach_m or math.inf)
        if self.grid:
            inside &= ((places > self.grid[:2]) & (places < self.grid[2:])).all(axis=1)
        if self.bearings_deg:
            middle, half = self.bearings_deg
            inside &= abs((np.degrees(np.arctan2(y, x)) - middle + 180) % 360 - 180) <= half
        return np.asarray(inside)

    def describe(self) -> str:
        """Return the limits in words."""
        limits = [f"within {self.reach_m:.0f} m"] if self.reach_m else []
        if self.grid:
            limits.append("at x {0:g} to {2:g} m and y {1:g} to {3:g} m".format(*self.grid))
        if self.bearings_deg:
            middle, half = self.bearings_deg
            limits.append(f"at bearings of {middle - half:.0f}° to {middle + half:.0f}°")
        return ", and ".join(limits) or "everywhere"


class LabelledAreaFinder:
    """Finds one recording's labelled area. If nothing states it, it is inferred from the boxes."""

    def __init__(self, truth: DetectionSet, fov_deg: float | None = None) -> None:
        self._truth, self._fov_deg = truth, fov_deg
        self._reach_m = 0.0
        self._has_box = np.zeros(360, np.bool_)  # one entry per degree of bearing

    def add(self, places: NDArray[np.float64]) -> None:
        """Note the x and y of a frame's boxes."""
        x, y = places.T
        self._reach_m = max(self._reach_m, float(np.hypot(x, y).max(initial=0)))
        self._has_box[np.degrees(np.arctan2(y, x)).round().astype(int) % 360] = True

    def find_area(self) -> LabelledArea:
        """Return the labelled area: the detector's grid, or else the range of the furthest box.

        Either is limited to the labelled field of view.
        """
        truth, sector = self._truth, None
        # A labelling tool's folder does not state its field of view, just as JSON Lines do not.
        has_known_view = self._fov_deg or (truth.data_set and not truth.is_in_cloud_frame)
        if has_known_view:
            half_deg = find_half_view(truth, self._fov_deg)
            sector = None if half_deg is None else (0.0, half_deg)
        if config := truth.config:
            min_x, min_y, _, max_x, max_y, _ = config.point_cloud_range
            last_distance = max(config.distance_bin_upper_limits, default=None)
            return LabelledArea(last_distance, (min_x, min_y, max_x, max_y), sector)
        if not has_known_view:
            sector = self._find_sector_of_boxes()
        return LabelledArea(self._reach_m + _BEYOND_LAST_BOX_M, bearings_deg=sector)

    def _find_sector_of_boxes(self) -> tuple[float, float] | None:
        """Return the sector that holds all boxes, if they leave half of the circle empty."""
        seen = np.flatnonzero(self._has_box)
        if not len(seen):
            return None
        gaps = np.diff(seen, append=seen[0] + 360)
        if gaps.max() < _MIN_GAP_DEG:
            return None
        opposite = seen[gaps.argmax()] + gaps.max() / 2
        return float(opposite % 360 - 180), float(180 - gaps.max() / 2 + 1)


class LabelCheck:
    """Checks a recording's labels. Call `add` for each frame, and then `finish`."""

    def __init__(self, truth: DetectionSet, recording_name: str, *, is_teachers: bool) -> None:
        self._truth_name, self._recording_name = truth.name, recording_name
        self._is_teachers = is_teachers
        self._conventions, self._fit = ConventionCheck(truth.frames), _PointFit()
        self._ground_advice: str | None = None
        self._has_frame = False

    def add(self, boxes: Boxes, sweep: Points, mount: Mount, is_model_labelled: bool) -> None:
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

    def add(self, boxes: Boxes, sweep: Points, min_share: float) -> None:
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


def _remove_points_in(boxes: Boxes, sweep: Points) -> Points:
    is_outside, xs = np.ones(len(sweep), np.bool_), np.ascontiguousarray(sweep[:, 0])
    for x, y, z, length, width, height, yaw in boxes.geometry.tolist():
        near = np.flatnonzero(abs(xs - x) < (length + width) / 2)
        dx, dy, dz = (sweep[near, :3] - (x, y, z)).T
        ahead = dx * math.cos(yaw) + dy * math.sin(yaw)
        left = dy * math.cos(yaw) - dx * math.sin(yaw)
        is_inside = (abs(ahead) <= length / 2) & (abs(left) <= width / 2) & (abs(dz) <= height / 2)
        is_outside[near[is_inside]] = False
    return sweep[is_outside]
