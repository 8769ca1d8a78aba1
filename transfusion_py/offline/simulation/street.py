"""A random street, as the arrays that rays are cast at."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.simulation import roadside, traffic
from transfusion_py.offline.simulation.site import END, QUARTER_TURN, REACH, PlacedObject, Site
from transfusion_py.offline.simulation.solids import Thing
from transfusion_py.offline.simulation.terrain import Terrain, random_terrain
from transfusion_py.offline.simulation.things import structures


@dataclass(frozen=True)
class Street:
    """Everything in one scene at time 0. The ego vehicle drives along +x."""

    terrain: Terrain
    solids: NDArray[np.float64]  # rows as in `solids.py`
    owners: NDArray[np.int64]  # each solid's thing; the next five have a row for each thing
    positions: NDArray[np.float64]
    yaws: NDArray[np.float64]
    velocities: NDArray[np.float64]
    sizes: NDArray[np.float64]
    labels: NDArray[np.uint8]
    ego_x: float = 0.0
    ego_y: float = 0.0
    ego_speed: float = 0.0

    @classmethod
    def of(cls, terrain: Terrain, placed: Sequence[PlacedObject]) -> "Street":
        """The street on which these things stand."""
        things = [item.thing for item in placed]
        yaws, speeds = np.array([(item.yaw, item.speed) for item in placed], np.float64).T
        return cls(
            terrain,
            np.array([solid for thing in things for solid in thing.solids]),
            np.repeat(np.arange(len(things)), [len(thing.solids) for thing in things]),
            np.array([(item.x, item.y) for item in placed], np.float64),
            yaws,
            speeds[:, None] * np.column_stack([np.cos(yaws), np.sin(yaws)]),
            np.array([(thing.length, thing.width, thing.height) for thing in things], np.float64),
            np.array([thing.label for thing in things], np.uint8),
        )

    def seen_from(self, ego_x: float) -> "Street":
        """The street from another place in the ego vehicle's lane, cleared of what stood there."""
        apart = abs(self.positions - (ego_x + 1, self.ego_y))
        half_lengths = self.sizes[:, 0] / 2
        across = np.maximum(half_lengths * abs(np.sin(self.yaws)), self.sizes[:, 1] / 2)
        in_the_way = (apart[:, 0] < half_lengths + 3.5) & (apart[:, 1] < across + 1.1)
        kept = ~(in_the_way & (self.labels != Label.UNKNOWN))[self.owners]
        return replace(self, solids=self.solids[kept], owners=self.owners[kept], ego_x=ego_x)

    def with_ego_body(self, body: Thing, centre_x: float) -> "Street":
        """With a vehicle around the sensors, which gives returns and shadows but gets no box."""
        place = self.ego_x + centre_x, self.ego_y
        own = Street.of(self.terrain, [PlacedObject(body, *place, 0.0, self.ego_speed)])
        return replace(
            self,
            solids=np.concatenate([own.solids, self.solids]),
            owners=np.concatenate([own.owners, self.owners + 1]),
            positions=np.concatenate([own.positions, self.positions]),
            yaws=np.concatenate([own.yaws, self.yaws]),
            velocities=np.concatenate([own.velocities, self.velocities]),
            sizes=np.concatenate([own.sizes, self.sizes]),
            labels=np.insert(self.labels, 0, Label.UNKNOWN),
        )


def random_street(rng: Random, *, moving: bool = False) -> Street:
    """A new street. With `moving`, the ego vehicle waits in no queue, and nothing crosses its way."""
    site = Site(rng)
    ego_y, ego_speed = traffic.fill_lanes(site, moving)
    if not moving:
        for crossing in site.crossings:
            traffic.fill_crossing(site, crossing)
    corners = [x + side * half_width for x, half_width in site.crossings for side in (-1, 1)]
    edges = [-END, *corners, END]
    for side in (-1, 1):
        for crossing in site.crossings:
            traffic.fill_side_street(site, crossing, side)
        outwards = (side * site.half_road, side * REACH)
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            traffic.park_at_kerb(site, (start + 3, end - 3), side)
            roadside.fill_plots(site, (start + 2.5, end - 2.5), side)
            roadside.fill_pavement(site, (start, end), side)
            for pavement in ((start, start + 2.2), (end - 2.2, end)):
                roadside.scatter(site, pavement, outwards, 0.1, QUARTER_TURN)
    if rng.random() < 0.15:
        site.put(structures.overpass(rng, 2 * site.half_road + 2), rng.uniform(-60, 60), 0, 0)
    terrain = random_terrain(rng, site.half_road, site.pavement, site.crossings)
    return replace(Street.of(terrain, site.placed), ego_y=ego_y, ego_speed=ego_speed)
