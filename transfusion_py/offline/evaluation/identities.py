"""Works out which boxes of different frames show the same object.

Six people seen in a hundred frames are not six hundred independent samples. So statistics count
sightings instead of boxes: a sighting is one object seen for one second.
"""

from collections.abc import Sequence

import numpy as np

from transfusion_py.geometry.boxes import NO_ID
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.offline.evaluation import matching
from transfusion_py.offline.evaluation.matching import UNMATCHED, Indices
from transfusion_py.offline.evaluation.metrics import Values
from transfusion_py.offline.evaluation.scoring import LABELS, PooledBoxes

_MAX_STEP_M = 2.5  # how far an object without an id may move from one frame to the next
_NEW_SIGHTING_AFTER_S = 1.0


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
    (before,) = matching.match(
        geometry, groups, geometry, groups + LABELS, matching.CENTRE_BEV, (_MAX_STEP_M,)
    )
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
