"""The layout of a street while it is being built: its widths, and which object stands where."""

import math
from collections.abc import Callable
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.offline.simulation.shapes import Shape, Span
from transfusion_py.offline.simulation.terrain import PERIOD

END = PERIOD / 2  # the street runs from -END to END along x
REACH = 68.0  # how far the plots extend to each side
QUARTER_TURN = math.pi / 2

EGO_SHAPE = Shape(7.0, 2.1)  # room for the ego vehicle, centred on base_link. It has no solids

_CELL_M = 0.25


class PlacedObject(NamedTuple):
    """A shape with its pose at the start. It moves in the direction that it faces."""

    shape: Shape
    x: float
    y: float
    yaw: float
    speed: float = 0.0
    yaw_rate: float = 0.0

    @property
    def pose(self) -> tuple[float, float, float]:
        """The x, y and yaw."""
        return self.x, self.y, self.yaw


class SideStreet(NamedTuple):
    """A street that crosses the main road at a right angle."""

    x: float
    half_width: float


class StreetLayout:
    """A main road along y = 0 with random widths, and the objects placed on and beside it so far."""

    def __init__(self, rng: Random) -> None:
        u = rng.uniform
        self.rng = rng
        self.placed: list[PlacedObject] = []
        self.lanes, self.lane_width = rng.choice([1, 2, 2, 2, 3, 4, 4, 6]), u(2.9, 3.7)
        self.parking_width = rng.choice([0.0, 2.3, 2.3, 2.3, 5.2])
        self.half_road = self.lanes * self.lane_width / 2 + self.parking_width + u(0.1, 1.2)
        self.pavement = u(1.5, 6)
        self.crowd = rng.choice([0.2, 0.6, 1, 1, 2.5])  # factors on the usual numbers
        self.greenery = rng.choice([0.3, 1, 2])
        self.is_suburb = rng.random() < 0.35
        first = u(-45, 45)
        second = first - math.copysign(u(50, 80), first)
        places = rng.choice([[], [first], [first], [first, second]])
        self.side_streets = sorted(SideStreet(x, u(4, 9)) for x in places)
        self._taken = np.zeros((round(PERIOD / _CELL_M),) * 2, bool)

    @property
    def lane_centres(self) -> list[float]:
        """The y of each lane of the main road."""
        return [(lane - (self.lanes - 1) / 2) * self.lane_width for lane in range(self.lanes)]

    def is_free(self, shape: Shape, x: float, y: float, yaw: float = 0.0) -> bool:
        """Return whether there is room for a shape."""
        return not self._get_cells(shape, x, y, yaw).any()

    def reserve(self, shape: Shape, x: float, y: float, yaw: float) -> None:
        """Mark a shape's place as taken."""
        self._get_cells(shape, x, y, yaw)[:] = True

    def place(self, shape: Shape, x: float, y: float, yaw: float, *motion: float) -> None:
        """Place a shape, whatever is there already. `motion` is its speed, and perhaps a yaw rate."""
        self.reserve(shape, x, y, yaw)
        self.placed.append(PlacedObject(shape, x, y, yaw, *motion))

    def place_if_free(self, shape: Shape, x: float, y: float, yaw: float, *motion: float) -> None:
        """Place a shape, unless another is in its way."""
        if self.is_free(shape, x, y, yaw):
            self.place(shape, x, y, yaw, *motion)

    def line_up(
        self, make: Callable[[], Shape], span: Span, gap: Span, fill: float = 1.0
    ) -> list[tuple[Shape, float]]:
        """Return new shapes in a row, each with its centre. `fill` is the share of places used."""
        at, line = span[0], []
        while at < span[1]:
            at += self.rng.uniform(*gap)
            if self.rng.random() > fill:
                at += 5
                continue
            shape = make()
            if at + shape.length <= span[1]:
                line.append((shape, at + shape.length / 2))
            at += shape.length
        return line

    def _get_cells(self, shape: Shape, x: float, y: float, yaw: float) -> NDArray[np.bool_]:
        cos, sin = abs(math.cos(yaw)), abs(math.sin(yaw))
        dx = (shape.length * cos + shape.width * sin) / 2
        dy = (shape.length * sin + shape.width * cos) / 2
        edges = (x - dx, x + dx, y - dy, y + dy)
        x0, x1, y0, y1 = (max(0, round((edge + END) / _CELL_M)) for edge in edges)
        return self._taken[x0:x1, y0:y1]
