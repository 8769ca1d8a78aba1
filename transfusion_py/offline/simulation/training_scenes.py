"""The kinds of scene that training uses, and the sensor positions in each."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from transfusion_py.offline.simulation import indoors, traffic
from transfusion_py.offline.simulation.shapes import Shape
from transfusion_py.offline.simulation.shopping_street import fill_shopping_street
from transfusion_py.offline.simulation.street import Street, build_random_street, remove_overlaps
from transfusion_py.offline.simulation.street_layout import EGO_SHAPE, PlacedObject, StreetLayout
from transfusion_py.offline.simulation.terrain import build_flat_terrain, build_random_terrain

_VIEW_RANGE_M = 95.0


@dataclass(frozen=True)
class Scene:
    """A street or an indoor space at one moment."""

    street: Street
    ceiling: float = math.inf  # the height that a sensor must stay below

    def view_from_vehicle(self, rng: Random) -> Street:
        """Return the street as seen from anywhere in the ego lane, perhaps standing or turning."""
        u, ego = rng.uniform, self.street.ego
        speed = rng.choices([ego.speed, u(0, 14), 0.0], [6, 3, 1])[0]
        yaw_rate = min(3 / max(speed, 0.1), speed / 6) * rng.choice([rng.gauss(0, 0.1), u(-1, 1)])
        x = u(-_VIEW_RANGE_M, _VIEW_RANGE_M)
        return self.street.with_ego(ego._replace(x=x, speed=speed, yaw_rate=yaw_rate))

    def view_from_pole(self, rng: Random) -> Street:
        """Return the street as a fixed sensor beside the ego lane sees it."""
        u, ego = rng.uniform, self.street.ego
        x, y = u(-_VIEW_RANGE_M, _VIEW_RANGE_M), ego.y + math.copysign(u(1.5, 2.5), ego.y)
        yaw = rng.choice([0, math.pi]) + u(-1, 1)
        return self.street.with_ego(PlacedObject(Shape(0.6, 0.6), x, y, yaw))


def build_street_scene(rng: Random) -> Scene:
    """Build an ordinary outdoor street."""
    return Scene(build_random_street(rng))


def build_shopping_scene(rng: Random) -> Scene:
    """Build a narrow, busy street between shops."""
    layout = StreetLayout(rng)
    layout.set_road(rng.choice([1, 2, 2, 2, 3, 4]), rng.choice([0.0, 2.3, 2.3, 2.3]))
    layout.pavement, layout.crowd = rng.uniform(2.5, 6.5), rng.choice([0.6, 1, 1.5, 2.5])
    terrain = build_random_terrain(
        rng, layout.half_road, layout.pavement, layout.side_streets, banks=False
    )
    ego = traffic.fill_lanes(layout)
    for side_street in layout.side_streets:
        traffic.fill_junction(layout, side_street)
    fill_shopping_street(layout)
    return Scene(Street.from_objects(terrain, remove_overlaps(layout.placed), ego))


def build_tunnel_scene(rng: Random) -> Scene:
    """Build a road tunnel with its traffic."""
    layout, ceiling = StreetLayout(rng), rng.uniform(4.4, 6.5)
    layout.set_road(rng.choice([2, 2, 3, 4]), 0.0)
    ego = traffic.fill_lanes(layout)
    indoors.fill_tunnel(layout, ceiling)
    return Scene(
        Street.from_objects(build_flat_terrain(), remove_overlaps(layout.placed), ego), ceiling
    )


def build_garage_scene(rng: Random) -> Scene:
    """Build one floor of a parking garage."""
    return _build_building_scene(rng, indoors.fill_garage, rng.uniform(2.2, 3.4))


def build_hall_scene(rng: Random) -> Scene:
    """Build a station's or a warehouse's hall."""
    return _build_building_scene(rng, indoors.fill_hall, rng.uniform(2.8, 9))


def _build_building_scene(
    rng: Random, fill: Callable[[StreetLayout, float], None], ceiling: float
) -> Scene:
    layout = StreetLayout(rng)
    fill(layout, ceiling)
    ego = PlacedObject(EGO_SHAPE, 0.0, rng.uniform(-1, 1), 0.0, rng.uniform(0.5, 4))
    return Scene(
        Street.from_objects(build_flat_terrain(), remove_overlaps(layout.placed), ego), ceiling
    )
