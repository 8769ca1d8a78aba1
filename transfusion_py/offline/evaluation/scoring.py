"""Matches the detections of many frames to their ground truth, and tells which boxes are one object.

Six people seen in a hundred frames are not six hundred independent samples. So statistics count
sightings instead of boxes: a sighting is one object seen for one second.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from transfusion_py.geometry import Indices, Values
from transfusion_py.geometry.boxes import NO_ID, Boxes
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.offline.evaluation import metrics
from transfusion_py.offline.evaluation.metrics import CENTRE_BEV, UNMATCHED, Metric, Mode, match

LABELS = 256  # the number of values that a box's label can have

_MAX_STEP_M = 2.5  # how far an object without an id may move from one frame to the next
_NEW_SIGHTING_AFTER_S = 1.0


class PooledBoxes(NamedTuple):
    """The boxes of many frames in one array, each with its frame's number."""

    boxes: Boxes
    frames: Indices

    @classmethod
    def from_frames(cls, by_frame: Sequence[Boxes]) -> "PooledBoxes":
        """Pool the boxes of frames, which are numbered from 0 in this order."""
        counts = [len(boxes) for boxes in by_frame]
        return cls(Boxes.concatenate(by_frame), np.repeat(np.arange(len(by_frame)), counts))

    @property
    def groups(self) -> Indices:
        """For each box, a number that only the boxes of its class in its frame share."""
        return self.frames * LABELS + self.boxes.labels

    def part(self, which: NDArray[Any]) -> "PooledBoxes":
        """Return the boxes that a mask or a list of rows selects."""
        return PooledBoxes(self.boxes[which], self.frames[which])

    def select_range(self, near: float, far: float) -> "PooledBoxes":
        """Return the boxes between two distances from the origin, in metres."""
        ranges = self.boxes.ranges
        return self.part((ranges >= near) & (ranges < far))


class Scorer:
    """Matches detections to ground truth, and computes AP and errors from the matches.

    Attributes:
        found: The detections, which must be sorted by falling score.
        truth: The ground-truth boxes.
        headline: The metric's first matching mode, which gives the reported AP.
    """

    def __init__(self, found: PooledBoxes, truth: PooledBoxes, metric: Metric) -> None:
        self.found, self.truth, self.metric = found, truth, metric
        self.headline = next(iter(metric.modes.values()))
        self._matches: dict[Mode, Indices] = {}

    @classmethod
    def from_frames(
        cls, found: Sequence[Boxes], truth: Sequence[Boxes], metric: Metric
    ) -> "Scorer":
        """Build a scorer from each frame's detections and ground truth."""
        pool = PooledBoxes.from_frames(found)
        return cls(
            pool.part(metric.rank_scores(pool.boxes.scores)), PooledBoxes.from_frames(truth), metric
        )

    def matches(self, mode: Mode) -> Indices:
        """Return the matched true box or UNMATCHED, for each threshold and each detection."""
        if mode not in self._matches:
            found, truth = self.found, self.truth
            self._matches[mode] = match(
                found.boxes.geometry, found.groups, truth.boxes.geometry, truth.groups, *mode
            )
        return self._matches[mode]

    @property
    def near_matches(self) -> Indices:
        """Each detection's true box within 2 m, or UNMATCHED."""
        row = self.headline.thresholds.index(metrics.ERROR_DISTANCE_M)
        return np.asarray(self.matches(self.headline)[row])

    @property
    def hits(self) -> NDArray[np.bool_]:
        """Which detections are true positives within 2 m."""
        return np.asarray(self.near_matches != UNMATCHED)

    @property
    def is_found(self) -> NDArray[np.bool_]:
        """Which true boxes have a detection within 2 m."""
        return np.isin(np.arange(len(self.truth.boxes)), self.near_matches)

    def truth_count(self, label: int) -> int:
        """Return the number of true boxes of a class."""
        return int((self.truth.boxes.labels == label).sum())

    def count_errors(self, frames: int) -> Indices:
        """Return two rows: the misses of each frame, and its false positives, within 2 m."""
        wrong = self.truth.frames[~self.is_found], self.found.frames[~self.hits]
        return np.array([np.bincount(numbers, minlength=frames) for numbers in wrong])

    def compute_curves(self, label: int, mode: Mode, with_heading: bool = False) -> list[Values]:
        """Return a class's precision-recall curve for each threshold, or [] without truth.

        `with_heading` gives the curves of APH, in which a wrong heading lessens a true positive.
        """
        if not (truth := self.truth_count(label)):
            return []
        own, curves = self.found.boxes.labels == label, []
        for matched in self.matches(mode)[:, own]:
            hits = matched != UNMATCHED
            credits = hits.astype(np.float64)
            if with_heading:
                turns = metrics.angle_between(
                    self.found.boxes.yaws[own], self.truth.boxes.yaws[matched]
                )
                credits *= (1 - turns / np.pi).round(10)
            curves.append(self.metric.compute_curve(credits, hits, truth))
        return curves

    def ap(self, label: int) -> float | None:
        """Return a class's AP, averaged over the match distances. None without ground truth."""
        values = list(map(metrics.compute_ap, self.compute_curves(label, self.headline)))
        return sum(values) / len(values) if values else None

    def measure_errors(self, label: int | None = None) -> dict[str, Values]:
        """Return nuScenes' three errors for each true positive within 2 m, best score first."""
        hits = self.hits if label is None else self.hits & (self.found.boxes.labels == label)
        ours, true = self.found.boxes[hits], self.truth.boxes[self.near_matches[hits]]
        shared = np.minimum(ours.sizes, true.sizes).prod(1)
        union = ours.sizes.prod(1) + true.sizes.prod(1) - shared
        dx, dy, _ = (ours.centres - true.centres).T
        return {
            "translation": np.hypot(dx, dy),
            "scale": 1 - shared / np.maximum(union, 1e-300),
            "orientation": metrics.angle_between(ours.yaws, true.yaws),
        }

    def select_range(self, near: float, far: float) -> "Scorer":
        """Return a scorer of only the boxes between two distances, which it matches anew."""
        found, truth = (pool.select_range(near, far) for pool in (self.found, self.truth))
        return Scorer(found, truth, self.metric)


def lies_on_doubtful_box(found: Boxes, sure: Boxes, doubtful: Boxes) -> NDArray[np.bool_]:
    """Return which of a frame's detections belong to a doubtful label, and so are not scored.

    The doubtful label must lie within 2 m, and nearer than any sure one of the detection's class.
    It may be of any class, since its class is in doubt too.
    """
    places, to_sure = found.centres[:, :2], np.full(len(found), metrics.ERROR_DISTANCE_M)
    for label in np.unique(found.labels):
        own, tree = found.labels == label, KDTree(sure.centres[sure.labels == label, :2])
        to_sure[own] = np.minimum(tree.query(places[own])[0], metrics.ERROR_DISTANCE_M)
    return np.asarray(KDTree(doubtful.centres[:, :2]).query(places)[0] < to_sure)


def number_recordings(lengths: Sequence[int]) -> Indices:
    """Return the number of each frame's recording, given how many frames each recording has."""
    return np.repeat(np.arange(len(lengths)), lengths)


def number_by_id(pool: PooledBoxes, recordings: Indices, *, per_class: bool) -> Indices:
    """Give each box an object number from 0, which boxes with the same id in one recording share.

    `recordings` has the recording of each frame. With `per_class`, car 1 and pedestrian 1 are two
    objects. A box is an object of its own if it has no id, or shares its id with another box of its
    frame.
    """
    boxes = pool.boxes
    classes = boxes.labels.astype(np.int64) * per_class
    in_frame = _number_rows(pool.frames, classes, boxes.ids)
    is_alone = (boxes.ids == NO_ID) | (np.bincount(in_frame)[in_frame] > 1)
    own_rows = np.where(is_alone, np.arange(len(boxes)), -1)
    return _number_rows(recordings[pool.frames], classes, boxes.ids, own_rows)


def number_by_position(pool: PooledBoxes) -> Indices:
    """Number the objects by position: a box continues the previous frame's nearest of its class.

    Each box gets the row of its object's first box.
    """
    geometry, groups = pool.boxes.geometry, pool.groups
    (before,) = match(geometry, groups, geometry, groups + LABELS, CENTRE_BEV, (_MAX_STEP_M,))
    first = np.where(before == UNMATCHED, np.arange(len(before)), before)
    while not np.array_equal(earlier := first[first], first):
        first = earlier
    return first


def number_true_objects(truth: PooledBoxes, recordings: Indices) -> Indices:
    """Give each true box an object number: by its id, or by position if the ids are not tracks."""
    by_id = number_by_id(truth, recordings, per_class=True)
    box_recordings = recordings[truth.frames]
    # Some tools give each box a new id, so only an id that comes back shows that ids are tracks.
    tracked = np.unique(box_recordings[np.bincount(by_id)[by_id] > 1])
    has_true_id = np.isin(box_recordings, tracked) & (truth.boxes.ids != NO_ID)
    if has_true_id.all():
        return by_id
    return np.where(has_true_id, by_id, len(by_id) + number_by_position(truth))


def count_sightings(truth: PooledBoxes, objects: Indices, stamps_ns: Sequence[int]) -> Values:
    """Return each true box's weight in sightings.

    An object's first box weighs 1. Its later boxes together add 1 for each second that it stays.
    """
    order = np.lexsort((truth.frames, objects))
    gaps_s = abs(np.diff(np.array(stamps_ns)[truth.frames[order]], prepend=0)) / NS_PER_S
    is_new = np.diff(objects[order], prepend=-1) != 0
    weights = np.empty(len(order))
    weights[order] = np.where(is_new, 1.0, np.minimum(gaps_s / _NEW_SIGHTING_AFTER_S, 1.0))
    return weights


def _number_rows(*columns: Indices) -> Indices:
    """Number the distinct rows of these columns from 0."""
    order = np.lexsort(columns)
    is_new = np.zeros(len(order), np.bool_)
    for column in columns:
        is_new[1:] |= column[order[1:]] != column[order[:-1]]
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(is_new)
    return numbers
