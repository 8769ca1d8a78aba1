"""Tells whether boxes lie on their points. With a wrong frame, mount or stamp they do not."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import HEIGHT, LENGTH, WIDTH, Boxes, Z
from transfusion_py.geometry.containment import count_points
from transfusion_py.offline.training.examples import LEAST_POINTS

_NEAR_M = 35.0
_CLEARANCE_M = 0.3  # of a box's height, which the road itself may fill
_TIGHT_M, _LOOSE_M = 0.15, 0.7  # added all around a box
_LEAST_POINTS = 3
_LEAST_TIGHT_SHARE = 0.75
# Of the boxes nearby. Right labels reach 0.9 on real streets, and those of the next half second 0.6.
_LEAST_FITTING_SHARE = 0.68
_LEAST_DETECTED_SHARE = 0.45  # a detector's boxes are looser


@dataclass
class Fit:
    """Counts the boxes nearby, and those that hold points with few just outside them."""

    is_model_labelled: bool
    near: int = 0
    fitting: int = 0
    empty: int = 0

    def add(self, boxes: Boxes, rows: NDArray[np.float32]) -> None:
        """Look at one sweep. A box that is said to have no points is hidden, and proves nothing."""
        boxes = boxes[(boxes.ranges < _NEAR_M) & (boxes.points != 0)]
        tight, loose = (count_points(_grown(boxes, m), rows) for m in (_TIGHT_M, _LOOSE_M))
        self.near += len(boxes)
        self.empty += int(((loose < _LEAST_POINTS) & (boxes.points < LEAST_POINTS)).sum())
        self.fitting += int(
            ((tight >= _LEAST_POINTS) & (tight >= _LEAST_TIGHT_SHARE * loose)).sum()
        )

    @property
    def is_poor(self) -> bool:
        """Whether too few boxes fit."""
        least = _LEAST_DETECTED_SHARE if self.is_model_labelled else _LEAST_FITTING_SHARE
        # An empty box may be of a hidden object, and a few boxes may be odd by chance.
        return self.fitting < least * (self.near - self.empty / 2) - math.sqrt(self.near) / 2


def _grown(boxes: Boxes, margin_m: float) -> Boxes:
    geometry = boxes.geometry.copy()
    geometry[:, [LENGTH, WIDTH]] += 2 * margin_m
    geometry[:, Z] += (_CLEARANCE_M + margin_m) / 2
    geometry[:, HEIGHT] += margin_m - _CLEARANCE_M
    return replace(boxes, geometry=geometry)
