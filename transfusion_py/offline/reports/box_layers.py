"""Turns boxes and points into the columns of numbers that the frame viewer draws."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.errors import TransfusionError
from transfusion_py.geometry import Indices, Points
from transfusion_py.geometry.boxes import NO_ID, Boxes, label_name
from transfusion_py.offline.evaluation.pairing import Pair, load_pair_points
from transfusion_py.offline.evaluation.scoring import PooledBoxes
from transfusion_py.offline.replay.stored_boxes import CloudInput
from transfusion_py.offline.reports.picture import estimate_ground_level

# The score slider has the levels 0 to TOP_LEVEL. Level n hides the scores below n / 100.
TOP_LEVEL = 100
# At most this many boxes are drawn per layer and frame.
MAX_BOXES = 500
MAX_SHADED_HEIGHT_M = 5.0

Columns = dict[str, Any]

# This limit is for all frames together. A point takes 12 bytes in the file.
MAX_POINTS = 900_000
MAX_POINTS_PER_FRAME = 60_000


def convert_to_levels(scores: NDArray[np.float64]) -> Indices:
    """Return the highest level of the score slider at which each score is still shown."""
    return np.clip(np.floor(scores * TOP_LEVEL + 1e-4), 0, TOP_LEVEL).astype(np.int64)


class Layer(NamedTuple):
    """One kind of box in all frames, such as the false positives.

    A box is shown while the score slider is between its first and its last level.

    Attributes:
        name: The text in the legend.
        pool: The boxes, each with its frame number.
        first_levels, last_levels: The minimum and maximum slider level of each box.
        has_scores: Whether the scores are written above the boxes.
    """

    name: str
    colour: str
    line_width: float
    pool: PooledBoxes
    first_levels: Indices
    last_levels: Indices
    has_scores: bool = False

    @classmethod
    def from_detections(
        cls, name: str, colour: str, line_width: float, pool: PooledBoxes
    ) -> "Layer":
        """Build a layer whose boxes are shown up to their own score."""
        last = convert_to_levels(pool.boxes.scores)
        return cls(name, colour, line_width, pool, np.zeros_like(last), last, has_scores=True)

    def count_by_level(self, frame: int) -> list[int]:
        """Return a frame's number of boxes at each slider level, without the limit of MAX_BOXES."""
        own, levels = self.pool.frames == frame, np.arange(TOP_LEVEL + 1)[:, None]
        is_shown = (self.first_levels[own] <= levels) & (levels <= self.last_levels[own])
        return list(is_shown.sum(axis=1).tolist())

    def build_columns(self, frame: int) -> Columns:
        """Return the columns of a frame's boxes."""
        rows = np.flatnonzero(self.pool.frames == frame)[:MAX_BOXES]
        boxes: Boxes = self.pool.boxes[rows]
        x, y, _, length, width, height, yaw = boxes.geometry.T
        outlines = boxes.outlines()
        (front_x, front_y), (_, top) = outlines[:, 1].T, outlines.max(axis=1).T
        numbers = {"x": x, "y": y, "length": length, "width": width, "height": height, "yaw": yaw}
        numbers.update(front_x=front_x, front_y=front_y, top=top, score=boxes.scores)
        # An id that was hashed from a UUID is long, and its last digits tell it apart.
        ids = ["" if number == NO_ID else f"#{number % 10_000} " for number in boxes.ids.tolist()]
        names = map(label_name, boxes.labels.tolist())
        return {
            "label": np.array([i + name for i, name in zip(ids, names, strict=True)], object),
            "text": np.array(
                [f"{i}{s:.2f}" for i, s in zip(ids, boxes.scores, strict=True)], object
            ),
            "first_level": self.first_levels[rows].astype(np.uint8),
            "last_level": self.last_levels[rows].astype(np.uint8),
            **{name: values.astype(np.float32) for name, values in numbers.items()},
        }


def build_point_columns(points: Points) -> Columns:
    """Return the columns of a frame's points. `z` is the height above ground, as 0 to 255."""
    x, y, z = points.T
    shades = np.clip((z - estimate_ground_level(z)) / MAX_SHADED_HEIGHT_M, 0, 1) * 255
    return {"x": x.copy(), "y": y.copy(), "z": shades.astype(np.uint8)}


def load_backdrops(pairs: Sequence[Pair], clouds: CloudInput) -> tuple[list[Points], list[str]]:
    """Return each pair's points, and notes for the reader on what is left out.

    Raises InputError if `clouds` is given and cannot be read. A missing input of a run record only
    makes a note.
    """
    backdrops: list[Points] = [np.zeros((0, 3), np.float32)] * len(pairs)
    notes = []
    for sets in dict.fromkeys(pair.sets for pair in pairs):
        rows = [i for i, pair in enumerate(pairs) if pair.sets == sets]
        try:
            for k, points in load_pair_points([pairs[i] for i in rows], clouds).items():
                backdrops[rows[k]] = points
        except TransfusionError as error:
            if clouds.name:
                raise
            notes.append(f"There are no points: {error} Give the input with --clouds.")
    limit = min(MAX_POINTS // len(pairs), MAX_POINTS_PER_FRAME)
    if any(len(points) > limit for points in backdrops):
        notes.append(
            f"Points are thinned to at most {limit:,} a frame, and past sweeps are not drawn."
        )
    return [_thin_points(points, limit) for points in backdrops], list(dict.fromkeys(notes))


def _thin_points(points: Points, limit: int) -> Points:
    """Keep the highest point of each 10 cm square, and then a random choice of those.

    Most points lie near the sensor, on top of each other, where a view from above cannot show them.
    """
    if len(points) > limit:
        points = points[np.argsort(-points[:, 2], kind="stable")]
        squares = (points[:, :2].astype(np.float64) * 10).round()
        points = points[np.unique(squares[:, 0] + 1j * squares[:, 1], return_index=True)[1]]
    if len(points) > limit:
        points = points[np.sort(np.random.default_rng(0).choice(len(points), limit, replace=False))]
    return points
