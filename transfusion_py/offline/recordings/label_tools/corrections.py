"""Compares a frame that comes back from a labelling tool with the frame that was exported."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from transfusion_py.geometry.boxes import YAW, Boxes, BoxesAtStamp, label_name
from transfusion_py.offline.recordings.label_tools.tool import ToolBox, format_class_name

_SAME_OBJECT_M = 1.0  # a box that is moved by less keeps its id, in a format that has no ids
_CANDIDATES = 16  # a box is paired with one of this many nearest, so that memory stays linear
_WEIGHTS = (1, 1, 1, 1e-3, 1e-3, 1e-3)  # of centre and size, which only breaks ties
_UNCHANGED = 5e-4  # metres or radians; the tools round less than this when they save


def merge_corrections(
    exported: BoxesAtStamp, saved: Sequence[ToolBox], *, has_ids: bool, is_checked: bool
) -> BoxesAtStamp:
    """Return the exported frame with the boxes that the tool has saved, in the order of `saved`.

    If no box has changed and `is_checked` is False, the frame keeps its scores and doubtful marks.
    Otherwise a person has confirmed it: all scores are 1, and no box is doubtful. The boxes' labels
    are left for the caller to set.
    """
    before, boxes = exported.boxes, build_boxes(saved)
    new, old = _match_boxes(boxes, before)
    if not has_ids:
        boxes.ids[new] = before.ids[old]
    changes = np.column_stack([boxes.geometry[new] - before.geometry[old], boxes.tilts[new]])
    changes[:, YAW] = (changes[:, YAW] + np.pi) % (2 * np.pi) - np.pi
    is_in_place = (abs(changes) < _UNCHANGED).all(axis=1)
    new, old = new[is_in_place], old[is_in_place]
    boxes.tilts[new], boxes.velocities[new] = before.tilts[old], before.velocities[old]
    boxes.points[new] = before.points[old]

    old_names = [format_class_name(label_name(label)) for label in before.labels[old]]
    is_unchanged = (
        len(boxes) == len(before) == len(new)
        and [saved[i].name for i in new] == old_names
        and np.array_equal(boxes.ids[new], before.ids[old])
    )
    if is_checked or not is_unchanged:
        return replace(exported, boxes=boxes, labelled_by="person")
    boxes.scores[new], boxes.doubtful[new] = before.scores[old], before.doubtful[old]
    return replace(exported, boxes=boxes)


def build_boxes(saved: Sequence[ToolBox]) -> Boxes:
    """Turn a tool's boxes into arrays. All get the label UNKNOWN."""
    return Boxes.from_arrays(
        [box.geometry for box in saved],
        np.zeros(len(saved)),
        tilts=[box.tilt for box in saved],
        ids=[box.id for box in saved],
    )


def _match_boxes(first: Boxes, second: Boxes) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Pair boxes that lie close together, the most alike first. Return the rows of both sets."""
    distances, nearest = KDTree(second.geometry[:, :YAW] * _WEIGHTS).query(
        first.geometry[:, :YAW] * _WEIGHTS, _CANDIDATES, distance_upper_bound=_SAME_OBJECT_M
    )
    rows, ranks = np.nonzero(np.isfinite(distances))
    columns = nearest[rows, ranks]
    gaps = abs(first.geometry[rows, :YAW] - second.geometry[columns, :YAW]).sum(axis=1)
    turns = 1 - np.cos(first.yaws[rows] - second.yaws[columns])
    pairs: dict[int, int] = {}
    taken = set()
    for i in np.argsort(gaps + turns, kind="stable"):
        if rows[i] not in pairs and columns[i] not in taken:
            pairs[rows[i]] = columns[i]
            taken.add(columns[i])
    return np.array(list(pairs), np.intp), np.array(list(pairs.values()), np.intp)
