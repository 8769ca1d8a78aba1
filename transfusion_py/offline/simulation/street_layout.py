"""The layout of a street while it is being built: its widths, and which object stands where."""

import math
from collections.abc import Callable, Mapping
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.offline.simulation.shapes import Shape, Span
from transfusion_py.offline.simulation.terrain import PERIOD

END = PERIOD / 2  # the street runs from -END to END along x
REACH = 68.0  # how far the plots extend to each side
QUARTER_TURN = math.pi / 2

# The space kept free for the ego vehicle, centred on base_link. Rays do not hit it.
EGO_SHAPE = Shape(7.0, 2.1)
# A robot is smaller than any gap, and tilts with the ground as a vehicle does.
ROBOT_SHAPE = Shape(0.0, 0.0)

Placer = Callable[[float, float, float], None]  # places something at an x, y and yaw

_CELL_M = 0.25
_SMALLEST_SHAPE = Shape(0.3, 0.3)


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
    """A main road along y = 0 with random widths, and the objects placed on and beside it so far.

    Attributes:
        placed: The objects so far.
        lane_width, pavement: The width of one lane, and of each pavement (sidewalk), in metres.
        half_road: The distance from the road's centre line to the kerb, in metres.
        crowd: A factor on the usual number of people.
        greenery: A factor on the usual number of plants.
    """

    def __init__(self, rng: Random) -> None:
        u = rng.uniform
        self.rng = rng
        self.placed: list[PlacedObject] = []
        lanes, self.lane_width = rng.choice([1, 2, 2, 2, 3, 4, 4, 6]), u(2.9, 3.7)
        self.set_road(lanes, rng.choice([0.0, 2.3, 2.3, 2.3, 5.2]))
        self.pavement = u(1.5, 6)
        self.crowd = rng.choice([0.2, 0.6, 1, 1, 2.5])
        self.greenery = rng.choice([0.3, 1, 2])
        self.is_suburb = rng.random() < 0.35
        first = u(-45, 45)
        second = first - math.copysign(u(50, 80), first)
        places = rng.choice([[], [first], [first], [first, second]])
        self.side_streets = sorted(SideStreet(x, u(4, 9)) for x in places)
        self._taken = np.zeros((round(PERIOD / _CELL_M),) * 2, bool)

    def set_road(self, lanes: int, parking_width: float) -> None:
        """Set the number of lanes, and the width of the parking strip on each side."""
        self.lanes, self.parking_width = lanes, parking_width
        self.half_road = lanes * self.lane_width / 2 + parking_width + self.rng.uniform(0.1, 1.2)

    @property
    def blocks(self) -> list[Span]:
        """The intervals of x between the side streets."""
        corners = [x + side * half_width for x, half_width in self.side_streets for side in (-1, 1)]
        edges = [-END, *corners, END]
        return list(zip(edges[::2], edges[1::2], strict=True))

    @property
    def lane_centres(self) -> list[float]:
        """The y of each lane of the main road."""
        return [(lane - (self.lanes - 1) / 2) * self.lane_width for lane in range(self.lanes)]

    def is_free(self, shape: Shape, x: float, y: float, yaw: float = 0.0) -> bool:
        """Return whether there is room for a shape."""
        return not np.count_nonzero(self._get_cells(shape, x, y, yaw))

    def reserve(self, shape: Shape, x: float, y: float, yaw: float) -> None:
        """Mark a shape's footprint as occupied."""
        self._get_cells(shape, x, y, yaw)[:] = True

    def place(self, shape: Shape, x: float, y: float, yaw: float, *motion: float) -> None:
        """Place a shape without checking for room. `motion` is a speed and an optional yaw rate."""
        self.reserve(shape, x, y, yaw)
        self.placed.append(PlacedObject(shape, x, y, yaw, *motion))

    def place_if_free(self, shape: Shape, x: float, y: float, yaw: float, *motion: float) -> None:
        """Place a shape, unless another is in its way."""
        if self.is_free(shape, x, y, yaw):
            self.place(shape, x, y, yaw, *motion)

    def make_placer(self, build: Callable[[Random], Shape]) -> Placer:
        """Return a function that builds a shape and places it, slightly askew, if there is room."""
        rng = self.rng

        def place_new(x: float, y: float, yaw: float) -> None:
            if self.is_free(_SMALLEST_SHAPE, x, y):  # a quick test, before the shape is built
                self.place_if_free(build(rng), x, y, yaw + rng.gauss(0, 0.1))

        return place_new

    def scatter(
        self, weights: Mapping[Placer, float], x: Span, y: Span, density: float, yaw: float | None
    ) -> None:
        """Call `Placer`s at random positions in an area, `density` times per square metre.

        Each call chooses a placer by its weight. The heading is `yaw` or its opposite, or random if
        `yaw` is None.
        """
        rng, u = self.rng, self.rng.uniform
        count = int(abs((x[1] - x[0]) * (y[1] - y[0])) * density + rng.random())
        for place in rng.choices(list(weights), list(weights.values()), k=count):
            heading = u(-math.pi, math.pi) if yaw is None else yaw + rng.choice([0, math.pi])
            place(u(*x), u(*y), heading)

    def line_up(
        self, build: Callable[[], Shape], span: Span, gap: Span, fill: float = 1.0
    ) -> list[tuple[Shape, float]]:
        """Build a row of shapes within `span`, and return each with the position of its centre.

        `gap` is the minimum and maximum gap between two shapes, in metres. `fill` is the
        probability that a position in the row is used.
        """
        at, line = span[0], []
        while at < span[1]:
            at += self.rng.uniform(*gap)
            if self.rng.random() > fill:
                at += 5
                continue
            shape = build()
            if at + shape.length <= span[1]:
                line.append((shape, at + shape.length / 2))
            at += shape.length
        return line

    def _get_cells(self, shape: Shape, x: float, y: float, yaw: float) -> NDArray[np.bool_]:
        """Return a view of the occupancy grid's cells around a shape's footprint."""
        cos, sin = abs(math.cos(yaw)), abs(math.sin(yaw))
        length, width = shape.footprint
        column, row = (x + END) / _CELL_M + 0.5, (y + END) / _CELL_M + 0.5
        dx = (length * cos + width * sin) / (2 * _CELL_M)
        dy = (length * sin + width * cos) / (2 * _CELL_M)
        columns = slice(max(int(column - dx), 0), max(int(column + dx), 0))
        return self._taken[columns, max(int(row - dy), 0) : max(int(row + dy), 0)]
