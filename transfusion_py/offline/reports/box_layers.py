"""What the frame viewer draws, as columns of numbers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import Boxes, label_name
from transfusion_py.offline.evaluation.frame_points import Points
from transfusion_py.offline.evaluation.region import Region
from transfusion_py.offline.evaluation.scoring import PooledBoxes
from transfusion_py.offline.viewing.points import estimate_ground_level

STEPS = 100  # of the score slider, whose positions are called levels
MOST_BOXES = 500  # in one layer of one frame
TOP_M = 5.0  # of the points' shading

Columns = dict[str, Any]
Levels = NDArray[np.int64]


def levels_of(scores: NDArray[np.float64]) -> Levels:
    """The highest level at which each score is shown."""
    return np.clip(np.floor(scores * STEPS + 1e-4), 0, STEPS).astype(np.int64)


class Layer(NamedTuple):
    """One kind of box in all frames. Each box is shown from its first level to its last."""

    name: str
    colour: str
    width: float
    pool: PooledBoxes
    first_levels: Levels
    last_levels: Levels
    has_scores: bool = False

    @classmethod
    def of_detections(cls, name: str, colour: str, width: float, pool: PooledBoxes) -> "Layer":
        """Boxes that are shown up to their own score."""
        last = levels_of(pool.boxes.scores)
        return cls(name, colour, width, pool, np.zeros_like(last), last, has_scores=True)

    def counts(self, frame: int) -> list[int]:
        """The number of a frame's boxes at each level, drawn or not."""
        own, levels = self.pool.frames == frame, np.arange(STEPS + 1)[:, None]
        is_shown = (self.first_levels[own] <= levels) & (levels <= self.last_levels[own])
        return list(is_shown.sum(axis=1).tolist())

    def columns(self, frame: int) -> Columns:
        """A frame's boxes."""
        rows = np.flatnonzero(self.pool.frames == frame)[:MOST_BOXES]
        boxes: Boxes = self.pool.boxes[rows]
        x, y, _, length, width, height, yaw = boxes.geometry.T
        outlines = boxes.outlines()
        (front_x, front_y), (_, top) = outlines[:, 1].T, outlines.max(axis=1).T
        numbers = {"x": x, "y": y, "length": length, "width": width, "height": height, "yaw": yaw}
        numbers.update(front_x=front_x, front_y=front_y, top=top, score=boxes.scores)
        return {
            "label": np.array(list(map(label_name, boxes.labels.tolist())), object),
            "score_text": np.array([f"{score:.2f}" for score in boxes.scores], object),
            "first_level": self.first_levels[rows].astype(np.uint8),
            "last_level": self.last_levels[rows].astype(np.uint8),
            **{name: values.astype(np.float32) for name, values in numbers.items()},
        }


def point_columns(points: Points) -> Columns:
    """A frame's points, with their height as a shade."""
    x, y, z = points.T
    shades = np.clip((z - estimate_ground_level(z)) / TOP_M, 0, 1) * 255
    return {"x": x.copy(), "y": y.copy(), "z": shades.astype(np.uint8)}


def border_columns(region: Region | None) -> Columns:
    """The region's border as one line, which NaN breaks where classes have ranges of their own."""
    borders: Sequence[NDArray[np.float64]] = region.trace_borders() if region else ()
    gap = np.full((1, 2), np.nan)
    x, y = np.concatenate([gap, *(np.vstack([border, gap]) for border in borders)]).T
    return {"x": x.astype(np.float32), "y": y.astype(np.float32)}
