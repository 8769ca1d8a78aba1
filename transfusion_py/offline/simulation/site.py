"""The ground plan of a street that is being laid out: its measures, and what stands where."""

import math
from collections.abc import Callable
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.offline.simulation.solids import Span, Thing
from transfusion_py.offline.simulation.terrain import PERIOD

END = PERIOD / 2  # the street runs from -END to END along x
REACH = 68.0  # how far the plots extend to each side
QUARTER_TURN = math.pi / 2

_CELL_M = 0.25


class PlacedObject(NamedTuple):
    """A thing, and where it is at time 0. It moves the way that it faces."""

    thing: Thing
    x: float
    y: float
    yaw: float
    speed: float = 0.0


class Crossing(NamedTuple):
    """A side street."""

    x: float
    half_width: float


class Site:
    """A road along y = 0 with random measures, and so far nothing on it."""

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
        self.crossings = sorted(Crossing(x, u(4, 9)) for x in places)
        self._taken = np.zeros((round(PERIOD / _CELL_M),) * 2, bool)

    def is_free(self, thing: Thing, x: float, y: float, yaw: float = 0.0) -> bool:
        """Whether there is room for a thing."""
        return not self._footprint(thing, x, y, yaw).any()

    def reserve(self, thing: Thing, x: float, y: float, yaw: float) -> None:
        """Keep a thing's place free."""
        self._footprint(thing, x, y, yaw)[:] = True

    def put(self, thing: Thing, x: float, y: float, yaw: float, speed: float = 0.0) -> None:
        """Place a thing, whatever is there already."""
        self.reserve(thing, x, y, yaw)
        self.placed.append(PlacedObject(thing, x, y, yaw, speed))

    def put_if_free(self, thing: Thing, x: float, y: float, yaw: float, speed: float = 0.0) -> None:
        """Place a thing, unless another is in its way."""
        if self.is_free(thing, x, y, yaw):
            self.put(thing, x, y, yaw, speed)

    def line(
        self, make: Callable[[], Thing], span: Span, gap: Span, fill: float = 1.0
    ) -> list[tuple[Thing, float]]:
        """Things nose to tail, each with the place of its centre. `fill` is the share of slots used."""
        at, line = span[0], []
        while at < span[1]:
            at += self.rng.uniform(*gap)
            if self.rng.random() > fill:
                at += 5
                continue
            thing = make()
            if at + thing.length <= span[1]:
                line.append((thing, at + thing.length / 2))
            at += thing.length
        return line

    def _footprint(self, thing: Thing, x: float, y: float, yaw: float) -> NDArray[np.bool_]:
        cos, sin = abs(math.cos(yaw)), abs(math.sin(yaw))
        dx = (thing.length * cos + thing.width * sin) / 2
        dy = (thing.length * sin + thing.width * cos) / 2
        edges = (x - dx, x + dx, y - dy, y + dy)
        x0, x1, y0, y1 = (max(0, round((edge + END) / _CELL_M)) for edge in edges)
        return self._taken[x0:x1, y0:y1]
