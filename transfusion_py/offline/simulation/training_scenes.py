"""The sites that training uses, and the sensors that look at each."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import NamedTuple

import numpy as np

from transfusion_py.offline.simulation import indoors, lidar, roadside, terrain, traffic
from transfusion_py.offline.simulation.objects import decoys, furniture, structures, vehicles
from transfusion_py.offline.simulation.roadside import fill_shopping_street
from transfusion_py.offline.simulation.shapes import Shape, Span
from transfusion_py.offline.simulation.street import Street, remove_overlaps
from transfusion_py.offline.simulation.street_layout import (
    EGO_SHAPE,
    END,
    QUARTER_TURN,
    REACH,
    ROBOT_SHAPE,
    PlacedObject,
    StreetLayout,
)
from transfusion_py.offline.simulation.surroundings import Surroundings

_POLE_SHARE = 0.07
_HILL_SHARE, _PLATFORM_SHARE, _PLUME_SHARE = 0.16, 0.12, 0.12
_USUAL_MAX_RAYS = 125_000  # Denser rigs cost more than they teach, so most of them are thinned.
_ROOM_FOR_A_ROBOT = Shape(0.5, 0.5)


@dataclass(frozen=True)
class Site:
    """A street, an open space or a building, before any sensor is in it.

    Attributes:
        ego: A vehicle in the lane or the aisle that is kept for the sensors.
        paths: The interval of y in which a robot moves.
        robot_share: The fraction of the sensors that are on robots.
        floor: The interval of y between the walls.
        ceiling: The height that a sensor must stay below.
    """

    layout: StreetLayout
    ground: terrain.Terrain
    ego: PlacedObject
    paths: Span
    robot_share: float
    floor: Span = (-REACH, REACH)
    ceiling: float = math.inf


class View(NamedTuple):
    """A rig of lidars, and the street whose ego vehicle carries it."""

    street: Street
    rig: list[lidar.Lidar]


def build_street_site(rng: Random) -> Site:
    """Build an ordinary outdoor street."""
    return _build_road_site(StreetLayout(rng), roadside.fill_roadside, banks=True)


def build_shopping_site(rng: Random) -> Site:
    """Build a narrow, busy street between shops."""
    layout = StreetLayout(rng)
    layout.set_road(rng.choice([1, 2, 2, 2, 3, 4]), rng.choice([0.0, 2.3, 2.3, 2.3]))
    layout.pavement, layout.crowd = rng.uniform(2.5, 6.5), rng.choice([0.6, 1, 1.5, 2.5])
    return _build_road_site(layout, fill_shopping_street, banks=False)


def _build_road_site(
    layout: StreetLayout, fill_sides: Callable[[StreetLayout], None], banks: bool
) -> Site:
    rng, kerb = layout.rng, layout.half_road
    ground = terrain.build_random_terrain(rng, kerb, layout.pavement, layout.side_streets, banks)
    if rng.random() < _HILL_SHARE:
        terrain.add_hill(ground, rng)
    elif rng.random() < _PLATFORM_SHARE:
        side = rng.choice([-1, 1])
        terrain.add_platform(ground, (side * (kerb + 0.2), side * END), rng.uniform(0.15, 0.9), 0.1)
    # Of two vehicles that overlap, the first stays. So these push the ordinary traffic aside.
    for y in layout.lane_centres:
        for _ in range(rng.choice([0, 0, 1, 2])):
            x, yaw = rng.uniform(-85, 85), rng.choice([0, math.pi]) + rng.gauss(0, 0.02)
            speed = rng.choice([0.0, rng.uniform(0, 20)])
            layout.place(vehicles.build_rare_vehicle(rng), x, y, yaw, speed)
    ego = traffic.fill_road(layout)
    fill_sides(layout)
    return Site(layout, ground, ego, (-kerb - layout.pavement, kerb + layout.pavement), 0.24)


def build_open_site(rng: Random) -> Site:
    """Build a square, a yard or a park, perhaps with platforms and ramps."""
    layout, u = StreetLayout(rng), rng.uniform
    half_width = rng.choice([u(3, 10), u(8, 35)])
    ground = terrain.build_random_terrain(rng, half_width, u(0, 5), layout.side_streets)
    if rng.random() < 2 * _HILL_SHARE:
        terrain.add_hill(ground, rng)
    for side in (-1, 1):
        if rng.random() < 2 * _PLATFORM_SHARE:
            start, edge = u(2, 8), rng.choice([0.1, 0.1, u(0.5, 4)])
            strip = (side * start, side * (start + 2 * edge + u(3, 20)))
            terrain.add_platform(ground, strip, u(0.2, 1.2), edge)
        _line_with_buildings(layout, side * (half_width + u(0, 8)))
    weights = {
        layout.make_placer(decoys.build_plant): 2 * layout.greenery,
        layout.make_placer(decoys.build_fitting): 2.0,
        layout.make_placer(structures.build_bulk): 0.6,
        layout.make_placer(traffic.build_vehicle): rng.choice([0.1, 1.0]),
        layout.make_placer(vehicles.build_rare_vehicle): rng.choice([0.0, 0.3]),
    }
    layout.scatter(weights, (-END, END), (-half_width - 8, half_width + 8), u(0.003, 0.015), None)
    ego = PlacedObject(EGO_SHAPE, 0.0, 0.0, 0.0, u(0.5, 6))
    return Site(layout, ground, ego, (-half_width, half_width), 0.75)


def build_car_park_site(rng: Random) -> Site:
    """Build a large car park that is nearly full, or a depot of lorries and buses."""
    layout, u = StreetLayout(rng), rng.uniform
    is_depot = rng.random() < 0.3
    build = vehicles.build_rare_vehicle if is_depot else vehicles.build_car
    fleet = [build(rng) for _ in range(40)]  # each is used often, which saves building it
    depth, aisle, pitch = (19, u(8, 20), u(3.3, 6)) if is_depot else (5.2, u(5, 7), u(2.35, 2.8))
    fill = u(0.15, 0.7) if is_depot else u(0.6, 1.0)
    for side in (-1, 1):
        rows = range(1 if is_depot else rng.randint(1, 6))
        offsets = [(row + 0.5) * depth + (row // 2 + 0.5) * aisle for row in rows]
        for y in offsets:
            for x in np.arange(-END + 2, END - 2, pitch).tolist():
                if rng.random() < fill:
                    yaw = rng.choice([-1, 1]) * QUARTER_TURN + rng.gauss(0, 0.03)
                    place = x + rng.gauss(0, 0.08), side * y + rng.gauss(0, 0.2)
                    layout.place(rng.choice(fleet), *place, yaw)
        _line_with_buildings(layout, side * (offsets[-1] + depth / 2 + u(1, 10)))
    layout.scatter({layout.make_placer(furniture.build_pole): 1}, (-END, END), (-40, 40), 0.003, 0)
    ground = terrain.build_random_terrain(rng, REACH, 0.0, [], banks=False)
    ego = PlacedObject(EGO_SHAPE, 0.0, 0.0, 0.0, u(0.5, 5))
    return Site(layout, ground, ego, (-aisle / 2, aisle / 2), 0.25)


def _line_with_buildings(layout: StreetLayout, y: float) -> None:
    """Place a row of buildings, or of walls and hedges, with their fronts at `y`."""
    rng, u = layout.rng, layout.rng.uniform
    houses_share = rng.choice([0.0, 0.4, 0.9])

    def build() -> Shape:
        if rng.random() < houses_share:
            return structures.build_building(rng, u(8, 30), u(6, 10), u(3, 12))
        return structures.build_boundary(rng, u(4, 20))

    for shape, x in layout.line_up(build, (-END, END), (0, u(1, 20))):
        layout.place(shape, x, y + math.copysign(shape.width / 2, y), 0.0)


def build_tunnel_site(rng: Random) -> Site:
    """Build a road tunnel with its traffic."""
    layout, ceiling = StreetLayout(rng), rng.uniform(4.4, 6.5)
    layout.set_road(rng.choice([2, 2, 3, 4]), 0.0)
    ego = traffic.fill_lanes(layout)
    floor = indoors.fill_tunnel(layout, ceiling)
    return Site(layout, terrain.build_flat_terrain(), ego, floor, 0.1, floor, ceiling)


def build_garage_site(rng: Random) -> Site:
    """Build one floor of a parking garage."""
    return _build_building_site(rng, indoors.fill_garage, rng.uniform(2.2, 3.4), 0.4)


def build_hall_site(rng: Random) -> Site:
    """Build a corridor, or a station's or a warehouse's hall."""
    return _build_building_site(rng, indoors.fill_hall, rng.uniform(2.5, 9), 0.85)


def _build_building_site(
    rng: Random, fill: Callable[[StreetLayout, float], Span], ceiling: float, robot_share: float
) -> Site:
    layout = StreetLayout(rng)
    walls = fill(layout, ceiling)
    floor = (walls[0] + 0.35, walls[1] - 0.35)
    ego = PlacedObject(EGO_SHAPE, 0.0, rng.uniform(-1, 1), 0.0, rng.uniform(0.5, 4))
    return Site(layout, terrain.build_flat_terrain(), ego, floor, robot_share, floor, ceiling)


def build_views(site: Site, count: int) -> list[View]:
    """Put `count` random rigs on a site, and fill the surroundings of each."""
    layout, rng = site.layout, site.layout.rng
    stations = [_choose_station(site) for _ in range(count)]
    for ego, _ in stations:
        layout.reserve(ego.shape if ego.shape.length else Shape(0.25, 0.25), *ego.pose)
    for ego, rig in stations:
        surroundings = Surroundings(layout, ego, site.floor, rig[0].view)
        surroundings.fill(is_outdoors=site.ceiling == math.inf)
        if rng.random() < _PLUME_SHARE:
            surroundings.add_plumes()
    street = Street.from_objects(site.ground, remove_overlaps(layout.placed))
    return [_mount(street.with_ego(ego), rig, rng) for ego, rig in stations]


def _choose_station(site: Site) -> tuple[PlacedObject, list[lidar.Lidar]]:
    """Return a vehicle, a robot or a pole somewhere on the site, and its rig."""
    rng, u, ego = site.layout.rng, site.layout.rng.uniform, site.ego
    choose_x = partial(u, -0.75 * END, 0.75 * END)
    if rng.random() < _POLE_SHARE:
        y, yaw = ego.y + math.copysign(u(1.5, 2.5), ego.y), rng.choice([0, math.pi]) + u(-1, 1)
        pole = PlacedObject(Shape(0.6, 0.6), choose_x(), float(np.clip(y, *site.floor)), yaw)
        return pole, lidar.build_random_fixed_rig(rng, site.ceiling)
    if rng.random() < site.robot_share:
        places = ((choose_x(), u(*site.paths)) for _ in range(20))
        free = (place for place in places if site.layout.is_free(_ROOM_FOR_A_ROBOT, *place))
        x, y = next(free, (choose_x(), ego.y))
        yaw = rng.choice([u(-math.pi, math.pi), rng.gauss(0, 0.1)])
        motion = rng.choice([(0.0, 0.0), (u(0.3, 2), rng.gauss(0, 0.3))])
        return PlacedObject(ROBOT_SHAPE, x, y, yaw, *motion), lidar.build_random_robot_rig(rng)
    speed = rng.choices([ego.speed, u(0, 14), 0.0], [6, 3, 1])[0]
    yaw_rate = min(3 / max(speed, 0.1), speed / 6) * rng.choice([rng.gauss(0, 0.1), u(-1, 1)])
    vehicle = ego._replace(x=choose_x(), speed=speed, yaw_rate=yaw_rate)
    return vehicle, lidar.build_random_rig(rng, site.ceiling)


def _mount(street: Street, rig: list[lidar.Lidar], rng: Random) -> View:
    """Return the view of a rig that tilts with its carrier, and perhaps sees the carrier's body."""
    (x, _, height), is_vehicle = rig[0].position, street.ego.shape is EGO_SHAPE
    if is_vehicle and rng.random() < 0.3 and (body := vehicles.build_ego_body(rng, height)):
        street = street.with_ego_body(body, x + rng.uniform(-0.5, 0.7))
    climb = math.asin(street.get_ego_pose(0.0)[2, 0])
    tilt = -climb if abs(climb) > 0.04 else 0.0  # a level lidar is faster to simulate
    excess = sum(each.ray_count for each in rig) / _USUAL_MAX_RAYS
    thinning = max(excess, 1.0) if rng.random() < 0.85 else 1.0
    blind_m = rng.choice([0.0, rng.uniform(0.3, 2.5) if is_vehicle else rng.uniform(0.1, 0.6)])
    rig = [
        replace(
            each,
            pitch=each.pitch + tilt,
            azimuth_step=each.azimuth_step * thinning,
            min_range=blind_m,
        )
        for each in rig
    ]
    return View(street, rig)
