"""Tells whether boxes lie on their points. With a wrong frame, mount or stamp they do not."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import HEIGHT, LENGTH, WIDTH, Boxes, Z
from transfusion_py.geometry.containment import count_points

_NEAR_M = 35.0
_CLEARANCE_M = 0.3  # of a box's height, which the road itself may fill
_TIGHT_M, _LOOSE_M = 0.15, 0.7  # added all around a box
_LEAST_POINTS = 3
_LEAST_TIGHT_SHARE = 0.75
_LEAST_FITTING_SHARE = 0.4


@dataclass
class Fit:
    """Counts the boxes nearby, and those that hold points with few just outside them."""

    near: int = 0
    fitting: int = 0

    def add(self, boxes: Boxes, rows: NDArray[np.float32]) -> None:
        """Look at one sweep. A box that is said to have no points is hidden, and proves nothing."""
        boxes = boxes[(boxes.ranges < _NEAR_M) & (boxes.points != 0)]
        tight, loose = (count_points(_grown(boxes, m), rows) for m in (_TIGHT_M, _LOOSE_M))
        self.near += len(boxes)
        self.fitting += int(
            ((tight >= _LEAST_POINTS) & (tight >= _LEAST_TIGHT_SHARE * loose)).sum()
        )

    @property
    def is_poor(self) -> bool:
        """Whether too few boxes fit."""
        return self.fitting < _LEAST_FITTING_SHARE * self.near


def _grown(boxes: Boxes, margin_m: float) -> Boxes:
    geometry = boxes.geometry.copy()
    geometry[:, [LENGTH, WIDTH]] += 2 * margin_m
    geometry[:, Z] += (_CLEARANCE_M + margin_m) / 2
    geometry[:, HEIGHT] += margin_m - _CLEARANCE_M
    return replace(boxes, geometry=geometry)
