"""Fills the space around a training scene's sensor with road users and with their decoys.

What is near gets the most points, and must never be missed. But in an evenly filled street it is
rare, and a network would hardly learn it.
"""

import math
from collections.abc import Callable
from random import Random

from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.simulation import traffic
from transfusion_py.offline.simulation.objects import decoys, structures, vehicles
from transfusion_py.offline.simulation.objects.figures import Pose, build_figure, build_rider
from transfusion_py.offline.simulation.objects.people import build_two_wheeler
from transfusion_py.offline.simulation.shapes import Shape, Span
from transfusion_py.offline.simulation.street_layout import (
    QUARTER_TURN,
    PlacedObject,
    Placer,
    StreetLayout,
)

_ROOM_FOR_A_PERSON = Shape(0.3, 0.3)
_NEAREST_M = 0.5
_TRIES = 4
_RESTING_POSES: dict[Pose, float] = {
    "standing": 84,
    "bending": 6,
    "crouching": 4,
    "wheelchair": 3,
    "scooting": 3,
}


class Surroundings:
    """The space around one sensor.

    `floor` is the interval of y in which anything can stand, and `view` that of the bearings that
    the sensor sees.
    """

    def __init__(self, layout: StreetLayout, ego: PlacedObject, floor: Span, view: Span) -> None:
        self._layout, self._rng, self._ego = layout, layout.rng, ego
        self._floor, self._view = floor, view
        self._child_share = self._rng.choice([0.05, 0.1, 0.15, 0.5])

    def fill(self, is_outdoors: bool) -> None:
        """Place a random mix. Some sensors get no people, so that being near proves nothing."""
        layout, rng, u = self._layout, self._rng, self._rng.uniform
        people = rng.choice([0, 0.5, 1, 1, 1, 1.8])
        greenery = rng.choice([0.3, 1, 1, 2.5]) if is_outdoors else 0.1
        nearest = max(_NEAREST_M, self._ego.shape.width / 2 + 0.4)
        arms_reach, near, far = (nearest, nearest + 2), (nearest + 1, 20), (4, 35)
        plan: list[tuple[Placer, float, Span]] = [
            (self._place_person, 1.6 * people, arms_reach),
            (self._place_company, 0.3 * people, arms_reach),
            (layout.make_placer(decoys.build_fitting), 0.7, arms_reach),
            (layout.make_placer(decoys.build_plant), 0.4 * greenery, (nearest + 1, nearest + 3)),
            (layout.make_placer(traffic.build_vehicle), 7 * is_outdoors, (5, 40)),
            (self._place_rider, 7 * people * (1 if is_outdoors else 0.3), near),
            (self._place_person, 6 * people, near),
            (self._place_company, 2.5 * people, near),
            (self._place_person_with_thing, 2 * people, near),
            (self._place_parked_two_wheeler, 1.2, near),
            (layout.make_placer(decoys.build_plant), 13 * greenery, far),
            (layout.make_placer(decoys.build_fitting), 9, (nearest + 1, 25)),
        ]
        seen_share = math.sqrt((self._view[1] - self._view[0]) / (2 * math.pi))
        for place, usual_count, distances in plan:
            for _ in range(int(usual_count * seen_share * u(0.5, 1.5) + rng.random())):
                if spot := self._find_room(distances):
                    place(*spot, u(-math.pi, math.pi))

    def add_plumes(self) -> None:
        """Put exhaust or spray behind some of the near vehicles, and steam or dust anywhere."""
        layout, rng = self._layout, self._rng
        for item in list(layout.placed):
            is_vehicle = item.shape.label in (Label.CAR, Label.TRUCK, Label.BUS)
            if is_vehicle and math.dist(item[1:3], self._ego[1:3]) < 25 and rng.random() < 0.3:
                x, y = _step(*item.pose, -item.shape.length / 2, rng.uniform(-0.6, 0.6))
                layout.place(decoys.build_plume(rng), x, y, item.yaw, item.speed)
        for _ in range(rng.randint(1, 3)):
            if spot := self._find_room((2, 15)):
                layout.place(decoys.build_plume(rng), *spot, rng.uniform(-math.pi, math.pi))

    def _find_room(self, distances: Span) -> tuple[float, float] | None:
        """Return a free place in view, at one of these distances and more often a short one."""
        u, (nearest, farthest) = self._rng.uniform, distances
        for _ in range(_TRIES):
            distance = nearest + (farthest - nearest) * u(0, 1) ** 1.3
            x, y = _step(self._ego.x, self._ego.y, self._ego.yaw + u(*self._view), distance)
            if self._has_room(x, y):
                return x, y
        return None

    def _has_room(self, x: float, y: float) -> bool:
        return (
            self._floor[0] < y < self._floor[1]
            and math.dist((x, y), self._ego[1:3]) > _NEAREST_M
            and self._layout.is_free(_ROOM_FOR_A_PERSON, x, y)
        )

    def _choose_speed(self) -> float:
        u = self._rng.uniform
        return self._rng.choices([0.0, u(0.5, 1.8), u(1.8, 3.5)], [42, 55, 3])[0]

    def _build_person(self, speed: float, pose: Pose = "standing") -> Shape:
        is_child = self._rng.random() < self._child_share
        return build_figure(self._rng, "walking" if speed else pose, is_child)

    def _place_person(self, x: float, y: float, yaw: float) -> None:
        speed = self._choose_speed()
        pose = self._rng.choices(list(_RESTING_POSES), list(_RESTING_POSES.values()))[0]
        self._layout.place(self._build_person(speed, pose), x, y, yaw, speed)

    def _place_company(self, x: float, y: float, yaw: float) -> None:
        """Place people abreast, in a queue or in a ring, 0.5 to 0.9 m apart."""
        rng, u, speed = self._rng, self._rng.uniform, self._choose_speed()
        kind = rng.choices(["abreast", "queue", "ring"], [6, 2, 0 if speed else 3])[0]
        count, gap = rng.choice([2, 2, 2, 3, 3, 4, 5, 8]), u(0.5, 0.8)
        direction, members = yaw + (math.pi if kind == "queue" else QUARTER_TURN), []
        for _ in range(count):
            if self._has_room(x, y):
                heading = direction + QUARTER_TURN if kind == "ring" else yaw
                members.append((x, y, heading + rng.gauss(0, 0.1 if speed else 0.4)))
            direction += 2 * math.pi / count * (kind == "ring")
            x, y = _step(x, y, direction, gap + u(0, 0.1), rng.gauss(0, 0.1))
        for member in members:
            self._layout.place(self._build_person(speed), *member, speed)

    def _place_person_with_thing(self, x: float, y: float, yaw: float) -> None:
        """Place a person who pushes a pram or a bicycle, or touches a post, a shrub or a car."""
        layout, rng, u = self._layout, self._rng, self._rng.uniform
        kind, speed = rng.random(), self._choose_speed()
        build: Callable[[Random], Shape] = rng.choice([decoys.build_fitting, decoys.build_plant])
        if kind < 0.2:
            thing = structures.build_trolley(rng)
            place = _step(x, y, yaw, thing.length / 2 + u(0.3, 0.5))
        elif kind < 0.35:
            thing = build_two_wheeler(rng, False, "bicycle")
            place = _step(x, y, yaw, u(0, 0.4), rng.choice([-1, 1]) * u(0.45, 0.6))
        else:
            thing, speed = (vehicles.build_car if kind < 0.55 else build)(rng), 0.0
            place = _step(x, y, yaw, u(-0.4, 0.4) * thing.length, thing.width / 2 + u(0.25, 0.5))
        if self._floor[0] < place[1] < self._floor[1]:
            layout.place_if_free(thing, *place, yaw, speed)
        layout.place(self._build_person(speed), x, y, yaw if speed else u(0, 2 * math.pi), speed)

    def _place_rider(self, x: float, y: float, yaw: float) -> None:
        """Place a rider. Most follow the road, and so are seen from behind or from the front."""
        rng = self._rng
        heading = rng.choice([yaw, rng.gauss(0, 0.1), rng.gauss(math.pi, 0.1)])
        speed = rng.choice([0.0, rng.uniform(1, 8), rng.uniform(1, 8)])
        self._layout.place_if_free(build_rider(rng), x, y, heading, speed)

    def _place_parked_two_wheeler(self, x: float, y: float, yaw: float) -> None:
        traffic.place_two_wheelers(self._layout, x, y, yaw)


def _step(x: float, y: float, yaw: float, ahead: float, left: float = 0.0) -> tuple[float, float]:
    """Return the place that lies so far ahead and to the left of a pose."""
    cos, sin = math.cos(yaw), math.sin(yaw)
    return x + ahead * cos - left * sin, y + ahead * sin + left * cos
