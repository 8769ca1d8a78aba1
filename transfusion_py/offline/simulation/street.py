"""Lays out a random street: traffic, parked rows, pavements, and the plots behind them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random

import numpy as np
from numpy.typing import NDArray

from transfusion_py.offline.simulation import people, scenery, vehicles
from transfusion_py.offline.simulation.solids import Span, Thing
from transfusion_py.offline.simulation.terrain import PERIOD, Terrain, random_terrain

_END = PERIOD / 2
_CELL = 0.25
_REACH = 68.0  # how far the plots extend to each side
_QUARTER = math.pi / 2

Maker = Callable[[], Thing]


@dataclass(frozen=True)
class Street:
    """Everything in one scene at time 0. The ego vehicle starts at x = 0 and drives along +x."""

    terrain: Terrain
    solids: NDArray[np.float64]  # rows as in `solids.py`
    owners: NDArray[np.int64]  # each solid's thing
    places: NDArray[np.float64]  # each thing's x, y, yaw and velocity in x and y
    sizes: NDArray[np.float64]
    labels: NDArray[np.uint8]
    ego_y: float
    ego_speed: float


def random_street(rng: Random, *, moving: bool = False) -> Street:
    """A new street. With `moving`, the ego vehicle does not wait in a queue."""
    return _Planner(rng, moving).street()


class _Planner:
    def __init__(self, rng: Random, moving: bool) -> None:
        u = rng.uniform
        self._rng, self._moving = rng, moving
        self._things: list[Thing] = []
        self._places: list[tuple[float, ...]] = []
        self._taken = np.zeros((round(PERIOD / _CELL),) * 2, bool)
        self._lanes, self._lane_width = rng.choice([1, 2, 2, 2, 3, 4, 4, 6]), u(2.9, 3.7)
        self._parking = rng.choice([0.0, 2.3, 2.3, 2.3, 5.2])
        self._half_road = self._lanes * self._lane_width / 2 + self._parking + u(0.1, 1.2)
        self._pavement = u(1.5, 6)
        self._crowd, self._greenery = rng.choice([0.3, 1, 1, 2.5]), rng.choice([0.3, 1, 2])
        first = u(-45, 45)
        starts = rng.choice(
            [[], [first], [first], [first, first + math.copysign(u(50, 80), -first)]]
        )
        self._crossings = sorted((x, u(4, 9)) for x in starts)

    def street(self) -> Street:
        rng, half_road = self._rng, self._half_road
        ego_y, ego_speed = self._traffic()
        edges = [-_END, *(x + s * half for x, half in self._crossings for s in (-1, 1)), _END]
        for side in (-1, 1):
            for x, half_width in self._crossings:
                self._side_street(x, half_width, side)
            for block in zip(edges[::2], edges[1::2], strict=True):
                self._kerbside(block, side)
                self._plots((block[0] + 2.5, block[1] - 2.5), side)
        if rng.random() < 0.15:
            self._put(scenery.overpass(rng, 2 * half_road + 2), rng.uniform(-60, 60), 0, 0)
        things = self._things
        return Street(
            random_terrain(rng, half_road, self._pavement, self._crossings),
            np.array([solid for thing in things for solid in thing.solids]),
            np.repeat(np.arange(len(things)), [len(thing.solids) for thing in things]),
            np.array(self._places),
            np.array([(thing.length, thing.width, thing.height) for thing in things]),
            np.array([thing.label for thing in things], np.uint8),
            ego_y,
            ego_speed,
        )

    def _footprint(self, thing: Thing, x: float, y: float, yaw: float) -> NDArray[np.bool_]:
        cos, sin = abs(math.cos(yaw)), abs(math.sin(yaw))
        dx, dy = (
            (thing.length * cos + thing.width * sin) / 2,
            (thing.length * sin + thing.width * cos) / 2,
        )
        x0, x1, y0, y1 = (
            max(0, round((v + _END) / _CELL)) for v in (x - dx, x + dx, y - dy, y + dy)
        )
        return self._taken[x0:x1, y0:y1]

    def _put(self, thing: Thing, x: float, y: float, yaw: float, speed: float = 0.0) -> None:
        self._footprint(thing, x, y, yaw)[:] = True
        self._things.append(thing)
        self._places.append((x, y, yaw, speed * math.cos(yaw), speed * math.sin(yaw)))

    def _put_if_free(
        self, thing: Thing, x: float, y: float, yaw: float, speed: float = 0.0
    ) -> None:
        if not self._footprint(thing, x, y, yaw).any():
            self._put(thing, x, y, yaw, speed)

    def _vehicle(self, heavy: float = 0.14) -> Thing:
        make = self._rng.choices(
            [vehicles.car, vehicles.truck, vehicles.bus], [1, heavy, heavy * 0.7]
        )
        return make[0](self._rng)

    def _road_user(self) -> Thing:
        rng = self._rng
        return people.two_wheeler(rng, ridden=True) if rng.random() < 0.08 else self._vehicle()

    def _line(
        self, make: Maker, span: Span, gap: Span, fill: float = 1.0
    ) -> list[tuple[Thing, float]]:
        """Things nose to tail, each with the place of its centre."""
        rng, at = self._rng, span[0]
        line: list[tuple[Thing, float]] = []
        while True:
            at += rng.uniform(*gap)
            if rng.random() > fill:
                at += 5
                if at > span[1]:
                    return line
                continue
            thing = make()
            if at + thing.length > span[1]:
                return line
            line.append((thing, at + thing.length / 2))
            at += thing.length

    def _traffic(self) -> tuple[float, float]:
        """Fill the lanes. All in one lane keep one speed, so none runs into another."""
        rng, u, ego = self._rng, self._rng.uniform, (0.0, 0.0)
        ego_lane, keep_right = rng.randrange(self._lanes), rng.choice([-1, 1])
        for lane in range(self._lanes):
            y = (lane - (self._lanes - 1) / 2) * self._lane_width
            queue = rng.random() < 0.3 and not (self._moving and lane == ego_lane)
            speed = 0.0 if queue else u(2, 16)
            gap = (0.8, rng.choice([3, 6, 25])) if queue else (4, rng.choice([20, 50, 120]))
            oncoming = lane != ego_lane and y * keep_right > 0
            spans = [(-_END, -3.0), (5.0, _END)] if lane == ego_lane else [(-_END, _END)]
            for span in spans:
                for thing, x in self._line(self._road_user, span, gap):
                    yaw = math.pi * oncoming + (rng.gauss(0, 0.04) if queue else 0)
                    self._put(thing, x, y + u(-0.3, 0.3), yaw, speed)
            if lane == ego_lane:
                ego = y, speed
                self._footprint(Thing(8, 3), 1, y, 0)[:] = True
        for _ in range(rng.randint(0, 3)):
            side = rng.choice([-1, 1])
            y = side * (self._lanes * self._lane_width / 2 + 0.1)
            rider = people.two_wheeler(rng, ridden=True)
            self._put_if_free(rider, u(-70, 70), y, math.pi * (side * keep_right > 0), u(2, 8))
        if not self._moving:  # these would cross the path of a drive
            for x, half_width in self._crossings:
                for _ in range(rng.randint(0, 3)):
                    place = (
                        x + u(-1, 1) * half_width,
                        u(-1, 1) * self._half_road,
                        u(-math.pi, math.pi),
                    )
                    self._put_if_free(self._road_user(), *place, u(0, 9))
                for _ in range(round(u(0, 3) * self._crowd)):
                    walk = x + rng.choice([-1, 1]) * (half_width + u(0, 3))
                    self._group(walk, u(-1, 1) * self._half_road, rng.choice([-1, 1]) * _QUARTER)
        return ego

    def _side_street(self, x: float, half_width: float, side: int) -> None:
        rng, u = self._rng, self._rng.uniform
        lanes = int(2 * half_width / 2.9)
        for lane in range(lanes):
            across = x + (lane - (lanes - 1) / 2) * 2 * half_width / lanes
            span, fill = (self._half_road + u(0, 5), _REACH), rng.choice([0.05, 0.15, 0.3, 0.8])
            yaw = _QUARTER if across > x else -_QUARTER
            for thing, y in self._line(self._vehicle, span, (0.7, 3), fill):
                self._put(thing, across + u(-0.2, 0.2), side * y, yaw + rng.gauss(0, 0.03))
        for edge in (x - half_width - 1.2, x + half_width + 1.2):
            self._scatter(
                (edge - 1, edge + 1), (side * self._half_road, side * _REACH), 0.12, _QUARTER
            )

    def _kerbside(self, block: Span, side: int) -> None:
        rng, u, kerb = self._rng, self._rng.uniform, self._half_road
        span, fill = (block[0] + 3, block[1] - 3), rng.choice([0.15, 0.6, 0.85, 0.95])
        if self._parking > 3:
            self._bays(span, side * (kerb - 2.6), _QUARTER + rng.choice([0, u(-0.7, 0.7)]), fill)
        elif self._parking:
            yaw = rng.choice([0, math.pi])
            for thing, x in self._line(lambda: self._vehicle(0.05), span, (0.4, 2.2), fill):
                y = side * (kerb - thing.width / 2 - u(-0.1, 0.4))
                self._put(thing, x, y, yaw + rng.gauss(0, 0.025))
        if rng.random() < 0.25:
            bed = partial(scenery.thicket, rng, u(4, 30), self._pavement * u(0.3, 0.7))
            for thing, x in self._line(bed, block, (1, 15)):
                self._put(thing, x, side * (kerb + 0.3 + thing.width / 2), 0)
        for make in (scenery.pole, scenery.tree):
            if rng.random() < 0.7:
                for thing, x in self._line(partial(make, rng), block, (4, u(8, 30))):
                    self._put_if_free(
                        thing, x, side * (kerb + u(0.4, 1.0)), rng.choice([0, _QUARTER])
                    )
        self._scatter(
            block, (side * (kerb + 0.3), side * (kerb + self._pavement)), u(0.03, 0.13), 0
        )

    def _bays(self, span: Span, y: float, yaw: float, fill: float) -> None:
        """Cars parked side by side."""
        rng = self._rng
        pitch = rng.uniform(2.35, 2.9) / abs(math.sin(yaw))
        for x in np.arange(span[0] + 1.5, span[1] - 1.5, pitch).tolist():
            if rng.random() < fill:
                heading = yaw + math.pi * (rng.random() < 0.3) + rng.gauss(0, 0.035)
                self._put(vehicles.car(rng), x + rng.gauss(0, 0.1), y + rng.gauss(0, 0.25), heading)

    def _plots(self, block: Span, side: int) -> None:
        rng, u, x = self._rng, self._rng.uniform, block[0]
        while (width := min(u(10, 45), block[1] - x)) > 5:
            span, y = (x, x + width), self._half_road + self._pavement
            x += width + rng.choice([0, u(0, 5)])
            if rng.random() < 0.45:
                for thing, at in self._line(lambda: scenery.boundary(rng, u(2, 16)), span, (0, 3)):
                    self._put_if_free(thing, at, side * (y + thing.width / 2), 0)
                y += 1
            while y < _REACH:
                use = rng.choices([self._built, self._car_park, self._garden], [4, 1.3, 2.7])[0]
                y += use(span, y, side)

    def _built(self, span: Span, y: float, side: int) -> float:
        rng, u = self._rng, self._rng.uniform
        yard, depth = rng.choice([0.0, u(1, 4), u(5, 10)]), u(8, 25)
        house = scenery.building(rng, (span[1] - span[0]) * u(0.6, 1), depth)
        self._put(house, sum(span) / 2, side * (y + yard + depth / 2), 0)
        if yard > 5:
            self._bays(span, side * (y + yard - 2.8), _QUARTER, u(0, 0.4))
        self._scatter(span, (side * y, side * (y + yard)), u(0.03, 0.15), 0, green=True)
        return yard + depth + (_REACH if house.length > 25 else u(2, 10))

    def _car_park(self, span: Span, y: float, side: int) -> float:
        rng, u = self._rng, self._rng.uniform
        fill, yaw = (
            u(0.15, 0.9) * (1 if y < 35 else 0.4),
            _QUARTER + rng.choice([0, 0, u(-0.6, 0.6)]),
        )
        rows = rng.choice([[3.0], [3.0, 8.4], [3.0, 14.5]])
        for row in rows:
            self._bays(span, side * (y + row), yaw, fill)
        depth = rows[-1] + u(4, 9)
        self._put_if_free(self._vehicle(1.0), u(*span), side * (y + depth - 1.5), rng.gauss(0, 0.2))
        self._scatter(span, (side * y, side * (y + depth)), 0.01, 0)
        return depth

    def _garden(self, span: Span, y: float, side: int) -> float:
        rng, depth = self._rng, self._rng.uniform(8, 25)
        if rng.random() < 0.6:
            plants = scenery.thicket(rng, span[1] - span[0], depth * rng.uniform(0.1, 0.7))
            self._put(plants, sum(span) / 2, side * (y + plants.width / 2), 0)
        for _ in range(rng.randint(0, 3)):
            place = (
                rng.uniform(*span),
                side * (y + depth / 2),
                rng.choice([0, _QUARTER, rng.uniform(0, 3)]),
            )
            self._put_if_free(scenery.boundary(rng, rng.uniform(2, depth - 1)), *place)
        self._scatter(
            span, (side * y, side * (y + depth)), rng.uniform(0.008, 0.06), None, green=True
        )
        return depth

    def _scatter(
        self, x: Span, y: Span, density: float, yaw: float | None, green: bool = False
    ) -> None:
        """Strew people and small things over an area; `density` is per square metre."""
        rng, u, plants = self._rng, self._rng.uniform, self._greenery * (3 if green else 0.6)
        chances: list[tuple[Callable[[float, float, float], None], float]] = [
            (partial(self._prop, scenery.furniture), 3),
            (partial(self._prop, scenery.jumble), 3),
            (partial(self._prop, scenery.pole), 2),
            (partial(self._prop, scenery.bulk), 0.9 if green else 0.4),
            (partial(self._prop, scenery.bush), plants),
            (partial(self._prop, scenery.tree), plants / 2),
            (self._group, self._crowd * (0.25 if green else 2.2)),
            (self._rack, 0.25 if green else 0.8),
        ]
        count = int(abs((x[1] - x[0]) * (y[1] - y[0])) * density + rng.random())
        for place, _ in rng.choices(chances, [weight for _, weight in chances], k=count):
            heading = u(-math.pi, math.pi) if yaw is None else yaw + rng.choice([0, math.pi])
            place(u(*x), u(*y), heading)

    def _prop(self, make: Callable[[Random], Thing], x: float, y: float, yaw: float) -> None:
        self._put_if_free(make(self._rng), x, y, yaw + self._rng.gauss(0, 0.1))

    def _rack(self, x: float, y: float, yaw: float) -> None:
        """Parked two-wheelers, side by side."""
        rng = self._rng
        yaw += rng.choice([0, _QUARTER])
        for i in range(rng.choice([1, 1, 2, 4])):
            place = (
                x - 1.1 * i * math.sin(yaw),
                y + 1.1 * i * math.cos(yaw),
                yaw + rng.gauss(0, 0.08),
            )
            self._put_if_free(people.two_wheeler(rng, ridden=False), *place)

    def _group(self, x: float, y: float, yaw: float) -> None:
        """People who walk together, or stand and talk."""
        rng, u = self._rng, self._rng.uniform
        speed = u(0.7, 1.8) if rng.random() < 0.65 else 0.0
        for i in range(rng.choice([1, 1, 1, 2, 2, 3, 5])):
            spread = 0.8 * math.sqrt(i)
            place = x + u(-1.3, 1.3) * spread, y + u(-1.3, 1.3) * spread
            heading = yaw if speed else u(-math.pi, math.pi)
            self._put_if_free(people.pedestrian(rng, walking=speed > 0), *place, heading, speed)
