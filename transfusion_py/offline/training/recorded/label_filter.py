"""Decides which labelled boxes are learnt, and which count as neither object nor background."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from transfusion_py.geometry.boxes import UNCOUNTED, Boxes, Indices, Label, Values
from transfusion_py.geometry.containment import count_points
from transfusion_py.offline.labelling.track_scores import discount_sparse_and_far
from transfusion_py.offline.training.examples import MIN_POINTS
from transfusion_py.offline.training.recorded.survey import RecordingSurvey
from transfusion_py.preprocess.decode import Rows

MIN_MODEL_SCORE = 0.35  # a model's box that scores less carries no loss
# A model's box with this score counts as certain, and a weaker one as that much less likely.
# Otherwise a model would become sure of its own mistakes.
_CERTAIN_MODEL_SCORE = 0.85


class FilteredBoxes(NamedTuple):
    """The boxes of one frame, grouped by their use in training."""

    to_learn: Boxes  # with the scores that training aims for
    ignored: Boxes  # all the others
    # The boxes to learn, and those that are ignored only because they have few points. They are
    # used to check that the labels fit the clouds.
    certain: Boxes


class BoxFilter:
    """Splits a recording's labelled boxes into those to learn and those to ignore.

    It adds the count of each to `survey`, which holds the recording's statistics.
    """

    def __init__(self, class_names: Sequence[str], survey: RecordingSurvey) -> None:
        self._classes, self._survey = [Label[name] for name in class_names], survey

    def __call__(self, boxes: Boxes, sweep: Rows, is_model_labelled: bool) -> FilteredBoxes:
        """Filter one frame's boxes. Scores count only if no person has checked the frame."""
        is_kept = np.ones(len(boxes), np.bool_)

        def keep_only(passes: np.ndarray, reason: str) -> None:
            self._survey.ignored[reason] += int((is_kept & ~passes).sum())
            is_kept[~passes] = False

        keep_only(np.isin(boxes.labels, self._classes), "of an unknown class")
        keep_only(~boxes.doubtful, "marked as doubtful")
        if is_model_labelled:
            keep_only(boxes.scores >= MIN_MODEL_SCORE, f"with a score below {MIN_MODEL_SCORE}")
        certain = boxes[is_kept]
        # The labels' own count may be of other lidars, or of points that were cropped since.
        points = count_points(boxes, sweep)
        points = np.where(boxes.points == UNCOUNTED, points, np.minimum(boxes.points, 2 * points))
        keep_only(points >= MIN_POINTS, f"with fewer than {MIN_POINTS} points")
        self._survey.objects.update(box.label for box in boxes[is_kept])
        to_learn = boxes[is_kept]
        scores = np.ones(len(to_learn))
        if is_model_labelled:
            scores = _estimate_probabilities(to_learn, points[is_kept])
        return FilteredBoxes(replace(to_learn, scores=scores), boxes[~is_kept], certain)


def _estimate_probabilities(boxes: Boxes, points: Indices) -> Values:
    """Return how likely each of a model's boxes is to be a real object.

    `label` lowers the scores of sparse and far boxes, even of certain objects. That is undone here,
    or small objects would fade from the teacher to its student.
    """
    certain = np.full(len(boxes), _CERTAIN_MODEL_SCORE)
    return np.minimum(boxes.scores / discount_sparse_and_far(certain, points, boxes.ranges), 1)
