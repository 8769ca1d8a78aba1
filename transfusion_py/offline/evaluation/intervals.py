"""Measures how a class's scores differ between two detectors, with confidence intervals.

Each difference is a sum over boxes, exactly or nearly. The boxes are not independent, so they are
summed in groups, and a change is significant only if it passes two tests:

- Neighbouring frames show the same street. So the frames are cut into stretches, which are blocks
  of consecutive frames. The spread of the stretches' sums gives a Student's t interval, which must
  not contain 0.
- A detector that misses an object tends to go on missing it, and a short recording has only short
  stretches. So the boxes are also summed by sighting, which is one object for one second. The total
  must be larger than it would be if each sighting's sum had a random sign.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from transfusion_py.geometry import Indices, Values
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.offline.evaluation.metrics import (
    CENTRE_BEV,
    ERROR_DISTANCE_M,
    UNMATCHED,
    compute_ap_influence,
    match,
)
from transfusion_py.offline.evaluation.scoring import PooledBoxes, Scorer, number_by_position

Measure = Literal["AP", "precision", "recall", "false_positives_per_frame"]
MEASURES: tuple[Measure, ...] = ("AP", "precision", "recall", "false_positives_per_frame")

# A class gets an interval only if it appears in at least this many stretches.
_MIN_STRETCHES = 5
# Up to 100 frames are cut into this many stretches. More frames give more and longer ones.
_USUAL_STRETCHES = 10


class ClassDifference(NamedTuple):
    """The measures of one class for two detectors.

    Each array has one entry for each of MEASURES, which is NaN where the measure is undefined.

    Attributes:
        ours, other: The measures of each detector.
        margins: Half the width of the confidence interval around `ours - other`.
        is_significant: Whether the difference passes both tests of this module.
    """

    ours: Values
    other: Values
    margins: Values
    is_significant: NDArray[np.bool_]


def split_into_stretches(frames: int) -> Indices:
    """Return the stretch of each frame. The stretches are equally long, and numbered from 0."""
    count = min(frames, max(_USUAL_STRETCHES, math.isqrt(frames)))
    return np.arange(frames) * count // frames


def measure_difference(
    ours: Scorer,
    other: Scorer,
    label: int,
    stamps_ns: Sequence[int],
    true_objects: Indices,
    risk: float,
) -> ClassDifference:
    """Compare one class between two scorers that have the same ground truth.

    `true_objects` has the object number of each true box. `risk` is the chance that one
    interval may miss the true change.
    """
    stretches = split_into_stretches(len(stamps_ns))
    sides = [_ClassDetections(scorer, label, len(stretches)) for scorer in (ours, other)]
    frames = np.concatenate([side.found.frames for side in sides])
    matches = np.concatenate([side.matches for side in sides])
    terms = _split_difference(*sides)

    true_frames = ours.truth.frames[ours.truth.boxes.labels == label]
    # How much of each measure's denominator lies in each stretch.
    counted = [true_frames, frames, true_frames, np.arange(len(stretches))]
    sizes = [np.bincount(stretches[rows], minlength=stretches[-1] + 1) for rows in counted]

    objects = np.append(true_objects, -1)[matches]
    false_objects = _number_false_positives(
        *(side.found.part(side.matches == UNMATCHED) for side in sides)
    )
    objects[matches == UNMATCHED] = true_objects.max(initial=0) + 1 + false_objects
    seconds = (np.array(stamps_ns) - stamps_ns[0]) // NS_PER_S
    _, sightings = np.unique(objects + 1j * seconds[frames], return_inverse=True)

    values, others = (side.values for side in sides)
    margins = [
        _compute_margin(
            np.bincount(stretches[frames], row, len(size)).astype(np.float64), size, risk
        )
        for row, size in zip(terms, sizes, strict=True)
    ]
    chance = [ndtri(1 - risk / 2) * np.linalg.norm(np.bincount(sightings, row)) for row in terms]
    is_significant = abs(values - others) > np.maximum(margins, chance)
    return ClassDifference(
        values, others, np.where(np.isnan(values - others), np.nan, margins), is_significant
    )


class _ClassDetections:
    """One detector's boxes of one class, best first, and their measures."""

    def __init__(self, scorer: Scorer, label: int, frames: int) -> None:
        own = scorer.found.boxes.labels == label
        self.found, self.matches = scorer.found.part(own), scorer.near_matches[own]
        self.truth, self.frames = scorer.truth_count(label), frames
        hits, ap = (self.matches != UNMATCHED).sum(), scorer.ap(label)
        precision = hits / own.sum() if own.any() else np.nan
        recall = hits / self.truth if self.truth else np.nan
        false_positives = (own.sum() - hits) / frames
        self.values = np.array([np.nan if ap is None else ap, precision, recall, false_positives])
        hits_by_distance = scorer.matches(scorer.headline)[:, own] != UNMATCHED
        influences = [compute_ap_influence(row, max(self.truth, 1)) for row in hits_by_distance]
        self.ap_influence = np.mean(influences, axis=0)


def _split_difference(ours: _ClassDetections, other: _ClassDetections) -> Values:
    """Return each box's term in the difference of each measure, with our boxes first."""
    hits = np.concatenate([ours.matches, other.matches]) != UNMATCHED
    signs = np.repeat([1, -1], [len(ours.matches), len(other.matches)])
    boxes = max(len(hits), 1)
    terms = [
        np.concatenate([ours.ap_influence, other.ap_influence]),
        (hits - hits.sum() / boxes) / (boxes / 2),
        hits / max(ours.truth, 1),
        ~hits / ours.frames,
    ]
    return np.asarray(signs * terms)


def _number_false_positives(ours: PooledBoxes, other: PooledBoxes) -> Indices:
    """Number both detectors' false positives, ours first. Those on one object share a number."""
    (twins,) = match(
        other.boxes.geometry,
        other.groups,
        ours.boxes.geometry,
        ours.groups,
        CENTRE_BEV,
        (ERROR_DISTANCE_M,),
    )
    alone = other.part(twins == UNMATCHED)
    twins[twins == UNMATCHED] = len(ours.boxes) + np.arange(len(alone.boxes))
    boxes, frames = (
        Boxes.concatenate([ours.boxes, alone.boxes]),
        np.append(ours.frames, alone.frames),
    )
    numbers = number_by_position(PooledBoxes(boxes, frames))
    return np.append(numbers[: len(ours.boxes)], numbers[twins])


def _compute_margin(sums: Values, sizes: Indices, risk: float) -> float:
    """Return half the width of the interval around the total of the stretches' sums, or NaN."""
    if np.count_nonzero(sizes) < _MIN_STRETCHES:
        return math.nan
    shares = sizes / sizes.sum()
    variance = ((sums - shares * sums.sum()) ** 2 / (1 - shares)).sum()
    # Stretches of unequal size tell less than as many equal ones.
    degrees_of_freedom = max(1 / (shares**2).sum() - 1, 1.0)
    return float(stdtrit(degrees_of_freedom, 1 - risk / 2) * math.sqrt(variance))
