"""Chooses the frames that are most worth a person's time: doubtful ones that are unlike each other."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import BoxesAtStamp, Label

_CELL_M, _CELLS = 10.0, 12  # the grid on which the layouts of two frames are compared
_BASE_PRIORITY = 0.1  # added to each frame's doubt, so that frames without any are spread out too


def pick_frames(frames: Sequence[BoxesAtStamp], count: int) -> list[int]:
    """Return the indices of `count` frames, in their order. The frames must be in order of time.

    Each round takes the frame with the greatest product of its doubt and its novelty. A frame loses
    its novelty if a chosen one is near it in time, or shows the same classes at the same places, as
    when the vehicle stands.
    """
    if count >= len(frames):
        return list(range(len(frames)))
    priority = _BASE_PRIORITY + np.array([_measure_doubt(frame) for frame in frames])
    layouts = np.array([_describe_layout(frame) for frame in frames])
    even_gap = len(frames) / count
    novelty, is_chosen = np.ones(len(frames)), np.zeros(len(frames), bool)
    for _ in range(count):
        best = np.where(is_chosen, -1, priority * novelty).argmax()
        is_chosen[best] = True
        apart_in_time = np.minimum(abs(np.arange(len(frames)) - best) / even_gap, 1)
        apart_in_layout = 1.01 - layouts @ layouts[best]  # never 0, so that time still counts
        novelty = np.minimum(novelty, apart_in_time * apart_in_layout)
    return list(np.flatnonzero(is_chosen).tolist())


def _measure_doubt(frame: BoxesAtStamp) -> float:
    """Return the square root of the number of boxes that are marked doubtful or score near 0.5."""
    if frame.labelled_by == "person":
        return 0.0
    scores = frame.boxes.scores.clip(0, 1)
    return float(np.sqrt(np.maximum(4 * scores * (1 - scores), frame.boxes.doubtful).sum()))


def _describe_layout(frame: BoxesAtStamp) -> NDArray[np.float32]:
    """Return a unit vector of the summed scores by class and grid cell."""
    boxes, grid = frame.boxes, np.zeros((len(Label), _CELLS, _CELLS), np.float32)
    # The grid wraps around, so it also serves boxes in a map frame.
    columns, rows = (boxes.centres[:, :2] // _CELL_M % _CELLS).astype(int).T
    np.add.at(grid, (boxes.labels % len(Label), columns, rows), boxes.scores.clip(0.01, 1))
    layout = np.append(grid, np.float32(not len(boxes)))  # empty frames are like each other
    return np.asarray(layout / np.linalg.norm(layout), np.float32)
