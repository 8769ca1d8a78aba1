"""A simulated street: its ground, its objects and their motion, and how a random one is built."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Label
from transfusion_py.geometry.transforms import Transform
from transfusion_py.offline.simulation import roadside, shapes, traffic
from transfusion_py.offline.simulation.motion import EGO, Motion, SteadyMotion, drop_overlapping
from transfusion_py.offline.simulation.planned_traffic import DriveTraffic
from transfusion_py.offline.simulation.shapes import Shape
from transfusion_py.offline.simulation.street_layout import (
    EGO_SHAPE,
    ROBOT_SHAPE,
    PlacedObject,
    StreetLayout,
)
from transfusion_py.offline.simulation.terrain import (
    Terrain,
    build_random_terrain,
    get_height,
    sample_ground,
    wrap,
)

_PARKED_EGO = PlacedObject(EGO_SHAPE, 0.0, 0.0, 0.0)
_WHEELS = np.array([(0.0, -0.8), (0.0, 0.8), (2.8, -0.8), (2.8, 0.8)])  # in base_link


@dataclass(frozen=True)
class Street:
    """One scene, as the arrays that rays are cast at. Its first object carries the sensors.

    Attributes:
        solids: One row for each solid (a prism, cylinder or ellipsoid), with the columns of
            `shapes.py`.
        owners: For each solid, the index of its object.
        sizes: For each object, the length, width and height of its box, in metres.
        labels: For each object, its class. Scenery is UNKNOWN.
    """

    terrain: Terrain
    objects: Sequence[PlacedObject]
    motion: Motion
    solids: NDArray[np.float64]
    owners: NDArray[np.int64]
    sizes: NDArray[np.float64]
    labels: NDArray[np.uint8]

    @classmethod
    def from_objects(
        cls, terrain: Terrain, placed: Sequence[PlacedObject], ego: PlacedObject = _PARKED_EGO
    ) -> "Street":
        """Build a street on which each object keeps its speed and its yaw rate."""
        objects = [ego, *placed]
        parts = [item.shape for item in objects]
        return cls(
            terrain,
            objects,
            _build_steady_motion(objects),
            np.frombuffer(b"".join(shape.solids for shape in parts)).reshape(-1, shapes.COLUMNS),
            np.repeat(np.arange(len(parts)), [shape.solid_count for shape in parts]),
            np.array([(shape.length, shape.width, shape.height) for shape in parts], np.float64),
            np.array([shape.label for shape in parts], np.uint8),
        )

    @property
    def ego(self) -> PlacedObject:
        """The vehicle or the pole that carries the sensors, as it is at the start."""
        return self.objects[EGO]

    def get_ego_pose(self, time_s: float) -> Transform:
        """Return world_from_base. A vehicle tilts with the road, and a pole stays level."""
        x, y, yaw = self.motion.get_state(time_s).poses[EGO]
        pose = transforms.from_euler(x, y, get_height(self.terrain, x, y), yaw=np.degrees(yaw))
        if self.ego.shape is ROBOT_SHAPE:
            headings = np.array([yaw + np.pi / 2, yaw + np.pi])
            _, slopes = sample_ground(self.terrain, np.array([(x, y)] * 2), headings)
            return transforms.from_euler(*pose[:3, 3], *np.degrees([*np.arctan(slopes), yaw]))
        if self.ego.shape is not EGO_SHAPE:
            return pose
        wheels = _WHEELS @ pose[:2, :2].T + (x, y)
        (right, left), (front_right, front_left) = heights = np.reshape(
            [get_height(self.terrain, *wheel) for wheel in wheels], (2, 2)
        )
        wheel_base, track = _WHEELS[-1] - _WHEELS[0]
        roll = np.arctan2(left + front_left - right - front_right, 2 * track)
        pitch = np.arctan2(left + right - front_left - front_right, 2 * wheel_base)
        return transforms.from_euler(x, y, heights[0].mean(), *np.degrees([roll, pitch, yaw]))

    def with_ego(self, ego: PlacedObject) -> "Street":
        """Return the street with a new ego pose, and without the objects that stood there."""
        objects = [ego, *self.objects[1:]]
        motion = _build_steady_motion(objects)
        (dx, dy), yaws = wrap((ego.x, ego.y) - motion.poses[:, :2]).T, motion.poses[:, 2]
        cos, sin = abs(np.cos(yaws - ego.yaw)), abs(np.sin(yaws - ego.yaw))
        (length, width, _), (own_length, own_width) = self.sizes.T, ego.shape.footprint
        ahead, left = dx * np.cos(yaws) + dy * np.sin(yaws), dy * np.cos(yaws) - dx * np.sin(yaws)
        in_the_way = 2 * abs(ahead) < length + own_length * cos + own_width * sin
        in_the_way &= 2 * abs(left) < width + own_length * sin + own_width * cos
        kept = ~(in_the_way & (length > 0))[self.owners]
        solids, owners = self.solids.compress(kept, axis=0), self.owners[kept]
        return replace(self, objects=objects, motion=motion, solids=solids, owners=owners)

    def with_ego_body(self, body: Shape, centre_x: float) -> "Street":
        """Return the street with a vehicle around the sensors. It gives points but gets no box."""
        solids = np.reshape(np.array(body.solids), (-1, shapes.COLUMNS))
        solids[:, shapes.X] += centre_x
        owners = np.concatenate([np.full(len(solids), EGO), self.owners])
        return replace(self, solids=np.concatenate([solids, self.solids]), owners=owners)


def _build_steady_motion(objects: Sequence[PlacedObject]) -> SteadyMotion:
    table = np.array([item[1:] for item in objects], np.float64)
    return SteadyMotion(table[:, :3], table[:, 3], table[:, 4])


def build_random_street(
    rng: Random, *, moving: bool = False, ego_speed: float | None = None
) -> Street:
    """Build an ordinary outdoor street.

    Without `moving`, it shows one moment, and is meant for a few sweeps around time 0. With it, the
    road users plan their ways and never collide, however long the drive. The ego vehicle then moves
    with the traffic, unless `ego_speed` gives it a constant speed in m/s. With 0, the sensors stand
    on the pavement at a junction.
    """
    layout = StreetLayout(rng)
    drive = DriveTraffic(layout, ego_speed) if moving else None
    terrain = build_random_terrain(rng, layout.half_road, layout.pavement, layout.side_streets)
    if drive is None:
        ego = traffic.fill_road(layout)
        roadside.fill_roadside(layout)
        return Street.from_objects(terrain, remove_overlaps(layout.placed), ego)
    roadside.fill_roadside(layout)
    street = Street.from_objects(terrain, remove_overlaps(drive.list_objects()), drive.ego)
    return replace(street, motion=drive.plan_motion(list(street.objects)))


def remove_overlaps(placed: Sequence[PlacedObject]) -> list[PlacedObject]:
    """Return the objects without those road users that overlap an earlier one."""
    users = [item for item in placed if item.shape.label != Label.UNKNOWN]
    poses = np.array([item.pose for item in users], np.float64).reshape(-1, 3)
    sizes = np.array([item.shape.footprint for item in users], np.float64).reshape(-1, 2)
    kept = np.ones(len(users), np.bool_)
    drop_overlapping(poses, sizes, kept)
    scenery = [item for item in placed if item.shape.label == Label.UNKNOWN]
    return [item for item, is_kept in zip(users, kept, strict=True) if is_kept] + scenery
