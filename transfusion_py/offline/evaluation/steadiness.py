"""Measures how often an object's detected heading, class or id changes between frames."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from transfusion_py.geometry.boxes import NO_ID, UNCOUNTED, label_name
from transfusion_py.offline.evaluation.identities import number_by_id, number_recordings
from transfusion_py.offline.evaluation.metrics import angle_between
from transfusion_py.offline.evaluation.pairing import Pair, split_by_recording
from transfusion_py.offline.evaluation.scoring import PooledBoxes

MIN_POINTS, MAX_RANGE_M, MAX_DISTANCE_M = 5, 40.0, 1.0


class StepFigures(TypedDict):
    """The fraction of steps in which the heading, the class or the id changes.

    A step is one true object in two consecutive frames.
    """

    steps: int
    heading_flips: float
    class_changes: float
    id_changes: float | None  # None for detections without ids


class Steadiness(StepFigures):
    """The `steadiness` section of `evaluate --json`: for all objects, and by true class."""

    classes: dict[str, StepFigures]


def measure_steadiness(pairs: Sequence[Pair]) -> Steadiness | None:
    """Count the changes of heading, class and id. Return None if there is no step.

    A step is a true object in two consecutive frames. In both it has 5 points or more, lies within
    40 m, and has a box of any class within 1 m; the nearest such box counts. The ground truth needs
    ids, but the detections do not. A heading flips if it turns by over 90° more than the object
    does.
    """
    found = PooledBoxes.from_frames([pair.first.boxes for pair in pairs])
    truth = PooledBoxes.from_frames([pair.second.boxes for pair in pairs])
    points = truth.boxes.points
    is_clear = ((points >= MIN_POINTS) | (points == UNCOUNTED)) & ~truth.boxes.doubtful
    truth = truth.part(is_clear & (truth.boxes.ranges < MAX_RANGE_M) & (truth.boxes.ids != NO_ID))
    if not (len(truth.boxes) and len(found.boxes)):
        return None
    distances, nearest = KDTree(_stack_frames(found)).query(
        _stack_frames(truth), distance_upper_bound=MAX_DISTANCE_M
    )
    truth, boxes = truth.part(np.isfinite(distances)), found.boxes[nearest[np.isfinite(distances)]]

    recordings = number_recordings(list(map(len, split_by_recording(pairs))))
    objects = number_by_id(truth, recordings, per_class=True)
    order = np.lexsort((truth.frames, objects))
    is_step = (np.diff(objects[order]) == 0) & (np.diff(truth.frames[order]) == 1)
    before, after = order[:-1][is_step], order[1:][is_step]
    if not len(before):
        return None

    heading_errors = boxes.yaws - truth.boxes.yaws
    flips = angle_between(heading_errors[before], heading_errors[after]) > np.pi / 2
    new_class = boxes.labels[before] != boxes.labels[after]
    new_id = boxes.ids[before] != boxes.ids[after]
    has_id = (boxes.ids[before] != NO_ID) | (boxes.ids[after] != NO_ID)

    def summarize(steps: NDArray[np.bool_]) -> StepFigures:
        return StepFigures(
            steps=int(steps.sum()),
            heading_flips=float(flips[steps].mean()),
            class_changes=float(new_class[steps].mean()),
            id_changes=float(new_id[steps & has_id].mean()) if has_id[steps].any() else None,
        )

    labels = truth.boxes.labels[before]
    classes = {
        label_name(label): summarize(labels == label) for label in np.unique(labels).tolist()
    }
    return {**summarize(np.ones(len(before), np.bool_)), "classes": classes}


def _stack_frames(pool: PooledBoxes) -> NDArray[np.float64]:
    """Return each box's x and y, and a third coordinate that keeps different frames apart."""
    return np.column_stack([pool.boxes.centres[:, :2], pool.frames * 2 * MAX_DISTANCE_M])
