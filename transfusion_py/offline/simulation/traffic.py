"""Puts the road users on a site: traffic, parked vehicles, and people."""

import math
from functools import partial
from random import Random

import numpy as np

from transfusion_py.offline.simulation.site import (
    END,
    QUARTER_TURN,
    REACH,
    Crossing,
    PlacedObject,
    Site,
)
from transfusion_py.offline.simulation.solids import Span, Thing
from transfusion_py.offline.simulation.things import people, vehicles
from transfusion_py.offline.simulation.things.two_wheelers import two_wheeler


def vehicle(rng: Random, heavy: float = 0.14) -> Thing:
    """A car, or with about this chance each, a truck or a bus."""
    make = rng.choices([vehicles.car, vehicles.truck, vehicles.bus], [1, heavy, heavy * 0.7])[0]
    return make(rng)


def _road_user(rng: Random) -> Thing:
    return two_wheeler(rng, ridden=True) if rng.random() < 0.08 else vehicle(rng)


def fill_lanes(site: Site, ego_moves: bool) -> tuple[float, float]:
    """Return the ego vehicle's y and speed. All in a lane keep one speed, so that none collide."""
    rng, u, ego = site.rng, site.rng.uniform, (0.0, 0.0)
    ego_lane, oncoming_side = rng.randrange(site.lanes), rng.choice([-1, 1])
    for lane in range(site.lanes):
        y, is_egos = (lane - (site.lanes - 1) / 2) * site.lane_width, lane == ego_lane
        is_queue = rng.random() < 0.3 and not (ego_moves and is_egos)
        if is_queue:
            speed, gap, skew = 0.0, (0.8, rng.choice([3, 6, 25])), 0.04
        else:
            speed, gap, skew = u(2, 16), (4, rng.choice([20, 50, 120])), 0.0
        yaw = math.pi if y * oncoming_side > 0 and not is_egos else 0.0
        for span in [(-END, -3.0), (5.0, END)] if is_egos else [(-END, END)]:
            for thing, x in site.line(partial(_road_user, rng), span, gap):
                site.put(thing, x, y + u(-0.3, 0.3), yaw + rng.gauss(0, skew), speed)
        if is_egos:
            ego = y, speed
            site.reserve(Thing(8, 3), 1, y, 0)
    for _ in range(rng.randint(0, 4)):
        side = rng.choice([-1, 1])
        y = side * (site.lanes * site.lane_width / 2 + 0.1)
        yaw = math.pi if side == oncoming_side else 0.0
        site.put_if_free(two_wheeler(rng, ridden=True), u(-70, 70), y, yaw, u(2, 8))
    return ego


def fill_crossing(site: Site, crossing: Crossing) -> None:
    """Vehicles that turn, and people who cross."""
    rng, u = site.rng, site.rng.uniform
    for _ in range(rng.randint(0, 3)):
        x, y = crossing.x + u(-1, 1) * crossing.half_width, u(-1, 1) * site.half_road
        site.put_if_free(_road_user(rng), x, y, u(-math.pi, math.pi), u(0, 9))
    for _ in range(round(u(0, 4) * site.crowd)):
        x = crossing.x + rng.choice([-1, 1]) * (crossing.half_width + u(0, 3))
        y = u(-1, 1) * (site.half_road + 2)
        put_group(site, x, y, rng.choice([-1, 1]) * QUARTER_TURN)


def fill_side_street(site: Site, crossing: Crossing, side: int) -> None:
    """Queues, or parked rows."""
    rng, u = site.rng, site.rng.uniform
    lanes = int(2 * crossing.half_width / 2.9)
    for lane in range(lanes):
        x = crossing.x + (lane - (lanes - 1) / 2) * 2 * crossing.half_width / lanes
        span, fill = (site.half_road + u(0, 5), REACH), rng.choice([0.05, 0.15, 0.3, 0.8])
        yaw = math.copysign(QUARTER_TURN, x - crossing.x)
        for thing, y in site.line(partial(vehicle, rng), span, (0.7, 3), fill):
            site.put(thing, x + u(-0.2, 0.2), side * y, yaw + rng.gauss(0, 0.03))


def park_at_kerb(site: Site, span: Span, side: int) -> None:
    """A parked row, with now and then a person between two cars."""
    rng, u, kerb = site.rng, site.rng.uniform, site.half_road
    fill = rng.choice([0.15, 0.6, 0.85, 0.95])
    if site.parking_width > 3:
        yaw = QUARTER_TURN + rng.choice([0, u(-0.7, 0.7)])
        park_in_bays(site, span, side * (kerb - 2.6), yaw, fill)
    elif site.parking_width:
        usual = rng.choice([0, math.pi])
        for thing, x in site.line(partial(vehicle, rng, 0.05), span, (0.4, 2.2), fill):
            y = side * (kerb - thing.width / 2 - u(-0.2, 0.4))
            yaw = rng.choices([usual, usual + math.pi], [9, 1])[0]
            site.put(thing, x, y, yaw + rng.gauss(0, 0.025))
    for _ in range(round(u(0, 2) * site.crowd)):
        person = people.pedestrian(rng, walking=rng.random() < 0.5)
        site.put_if_free(person, u(*span), side * (kerb - u(0, 2.6)), u(-math.pi, math.pi))


def park_in_bays(site: Site, span: Span, y: float, yaw: float, fill: float) -> None:
    """Cars side by side."""
    rng = site.rng
    pitch = rng.uniform(2.35, 2.9) / abs(math.sin(yaw))
    for x in np.arange(span[0] + 1.5, span[1] - 1.5, pitch).tolist():
        if rng.random() < fill:
            heading = rng.choices([yaw, yaw + math.pi], [7, 3])[0] + rng.gauss(0, 0.035)
            site.put(vehicles.car(rng), x + rng.gauss(0, 0.1), y + rng.gauss(0, 0.25), heading)


def put_rack(site: Site, x: float, y: float, yaw: float) -> None:
    """Parked two-wheelers, side by side."""
    rng = site.rng
    yaw += rng.choice([0, QUARTER_TURN])
    for i in range(rng.choice([1, 1, 2, 4])):
        place = x - 1.1 * i * math.sin(yaw), y + 1.1 * i * math.cos(yaw)
        site.put_if_free(two_wheeler(rng, ridden=False), *place, yaw + rng.gauss(0, 0.08))


def put_group(site: Site, x: float, y: float, yaw: float) -> None:
    """People who walk together, or stand and talk."""
    rng, u = site.rng, site.rng.uniform
    speed = u(0.7, 1.8) if rng.random() < 0.65 else 0.0
    for i in range(rng.choice([1, 1, 1, 1, 2, 2, 3, 6])):
        bearing, distance = u(-math.pi, math.pi), u(0.6, 1.1) * math.sqrt(i)
        place = x + distance * math.cos(bearing), y + distance * math.sin(bearing)
        heading = yaw + rng.gauss(0, 0.15) if speed else u(-math.pi, math.pi)
        person = people.pedestrian(rng, walking=speed > 0)
        # A label's box is roomy. People stand closer to each other, and to walls, than that.
        if site.is_free(Thing(0.45, 0.45), *place):
            site.reserve(Thing(0.5, 0.5), *place, 0.0)
            site.placed.append(PlacedObject(person, *place, heading, speed))
