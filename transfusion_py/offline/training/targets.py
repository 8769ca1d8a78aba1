"""What the small network should answer on a frame: which cell and proposal belongs to which object."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.geometry import Floats
from transfusion_py.geometry.boxes import LENGTH, Label
from transfusion_py.geometry.overlap import find_boxes_around
from transfusion_py.network.small.cells import build_cells
from transfusion_py.network.small.proposals import encode_boxes
from transfusion_py.network.small.stages import group_points
from transfusion_py.offline.training.examples import Example

_OWNER_MARGIN_M = 0.25  # a cell belongs to the object whose box, grown by this, holds its points
_MATCH_MARGIN_M = 0.3  # a proposal belongs to the object whose box, grown by this, holds its centre
_DOUBT_MARGIN_M = 0.6  # Nothing this near to an ignored box counts as background.
# An object's heat has a standard deviation of this share of its length, and at least these metres.
_SPREAD_OF_LENGTH, _MIN_SPREAD_M = 0.16, 0.3

# To miss a person or a two-wheeler nearby is the worst mistake, so they weigh more.
_VULNERABLE = (Label.PEDESTRIAN, Label.BICYCLE, Label.MOTORCYCLE)
NEAR_M, _NEAR_WEIGHT = 20.0, 2.0


class Targets(NamedTuple):
    """The targets of some cells or proposals, with a row for each.

    Attributes:
        objects: The index of the object that each belongs to, or -1.
        chances: How likely each should be to be of each class.
        weights: The weight of each one's loss. It is 0 where nothing is labelled.
    """

    objects: NDArray[np.int64]
    chances: Floats
    weights: Floats


class TrainingFrame:
    """An example's pillars and cells, as the detector builds them, beside its objects."""

    def __init__(self, example: Example, config: Config) -> None:
        self.pillars = group_points(example.rows, config)
        self.cells = build_cells(self.pillars)
        is_on_grid = abs(example.truth.centres[:, :2]).max(axis=1) < self.pillars.ground.reach_m
        truth, beyond_edge = example.truth[is_on_grid], example.truth[~is_on_grid]
        self._labelled, self._boxes = example.labelled, truth.geometry.astype(np.float32)
        self._ignored = np.vstack(
            [example.ignored.geometry, beyond_edge.geometry], dtype=np.float32
        )

        # Both have one more row, which the index -1 reads, for the background.
        is_class = truth.labels[:, None] == [Label[name] for name in config.class_names]
        self._classes = np.vstack([is_class, np.zeros(len(config.class_names))], dtype=np.float32)
        self._scores = np.append(truth.scores, 0).astype(np.float32)
        is_urgent = np.isin(truth.labels, _VULNERABLE) & (truth.ranges < NEAR_M)
        self._weights = np.append(np.where(is_urgent, _NEAR_WEIGHT, 1), 1).astype(np.float32)

    def assign_cells(self) -> Targets:
        """Return the fine cells' targets: 1 nearest to an object's centre, less at its other cells."""
        places = self.cells.centroids
        objects = find_boxes_around(places, self._boxes, _OWNER_MARGIN_M)
        owned, heat = np.flatnonzero(objects >= 0), np.zeros((len(places), 1), np.float32)
        boxes = self._boxes[objects[owned]]
        squares = np.square(places[owned] - boxes[:, :2]).sum(axis=1)
        nearest = np.full(len(self._boxes), np.inf, np.float32)
        np.minimum.at(nearest, objects[owned], squares)
        spread = np.maximum(_SPREAD_OF_LENGTH * boxes[:, LENGTH], _MIN_SPREAD_M)
        heat[owned, 0] = np.exp((nearest[objects[owned]] - squares) / (2 * spread**2))
        return Targets(objects, self._classes[objects] * heat, self._weigh(places, objects))

    def assign_proposals(self, boxes: Floats) -> Targets:
        """Return the targets of proposals: the class and score of the object that each lies on."""
        places = np.ascontiguousarray(boxes[:, :2])
        objects = find_boxes_around(places, self._boxes, _MATCH_MARGIN_M)
        chances = self._classes[objects] * self._scores[objects, None]
        return Targets(objects, chances, self._weigh(places, objects))

    def encode_objects(self, objects: NDArray[np.int64], anchors: Floats) -> Floats:
        """Return the boxes of these objects, relative to the anchors."""
        return encode_boxes(self._boxes[objects], anchors)

    def _weigh(self, places: Floats, objects: NDArray[np.int64]) -> Floats:
        is_certain = find_boxes_around(places, self._ignored, _DOUBT_MARGIN_M) < 0
        is_known = (objects >= 0) | (is_certain & self._labelled(places.astype(np.float64)))
        return self._weights[objects] * is_known


def join_targets(parts: Sequence[Targets]) -> Targets:
    """Return the targets of several frames as one."""
    return Targets(*map(np.concatenate, zip(*parts, strict=True)))
