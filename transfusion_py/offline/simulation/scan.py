"""What a rig on the ego vehicle sees of a street at one moment, and what is really there."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.geometry.transforms import Transform
from transfusion_py.offline.simulation import raycast
from transfusion_py.offline.simulation.lidar import Lidar, Order
from transfusion_py.offline.simulation.solids import REFLECTIVITY
from transfusion_py.offline.simulation.street import Street
from transfusion_py.offline.simulation.terrain import PERIOD, height_at

SWEEP_PERIOD_S = 0.1
_ASPHALT = 8.0
_WHEEL_BASE_M, _TRACK_M = 2.8, 1.6
_BLURRED_STEP_M = (0.15, 1.5)  # surfaces further apart give two echoes, not one between them


@dataclass(frozen=True)
class Scan:
    """One sweep in `base_link`, which lies on the road."""

    points: NDArray[np.float32]  # x, y, z, intensity
    truth: Boxes
    world_from_base: Transform


def ego_pose(street: Street, time_s: float) -> Transform:
    """world_from_base. The ego vehicle never turns, but it leans with the road under its wheels."""
    x, y = street.ego_x + street.ego_speed * time_s, street.ego_y
    rear_right, rear_left, front_right, front_left = (
        height_at(street.terrain, x + ahead, y + left)
        for ahead in (0.0, _WHEEL_BASE_M)
        for left in (-_TRACK_M / 2, _TRACK_M / 2)
    )
    roll = np.arctan2(rear_left + front_left - rear_right - front_right, 2 * _TRACK_M)
    pitch = np.arctan2(rear_left + rear_right - front_left - front_right, 2 * _WHEEL_BASE_M)
    return transforms.from_euler(x, y, (rear_left + rear_right) / 2, *np.degrees([roll, pitch]))


def scan(street: Street, rig: list[Lidar], time_s: float, rng: np.random.Generator) -> Scan:
    """Cast all of a rig's rays."""
    world_from_base = ego_pose(street, time_s)
    ego, lean = world_from_base[:3, 3], np.eye(4)
    lean[:3, :3] = world_from_base[:3, :3]
    places = street.positions + street.velocities * time_s
    places = (places - ego[:2] + PERIOD / 2) % PERIOD - PERIOD / 2 + ego[:2]
    ground = [height_at(street.terrain, x, y) for x, y in places.tolist()]
    stands = np.column_stack([places, ground, street.yaws])

    parts = [_returns(street, stands, lidar, ego, rng) for lidar in rig]
    points, hits = (np.concatenate(column) for column in zip(*parts, strict=True))
    counts = np.bincount(street.owners[hits[hits >= 0]], minlength=len(stands))

    centres = stands[:, :3] - ego + street.sizes * (0, 0, 0.5)
    yaws = (street.yaws + np.pi) % (2 * np.pi) - np.pi
    things = Boxes.from_arrays(
        np.column_stack([centres, street.sizes, yaws]), street.labels, points=counts
    )
    truth = things[(street.labels != Label.UNKNOWN) & (things.ranges < raycast.MAX_RANGE)]
    points[:, :3] = points[:, :3] @ lean[:3, :3].astype(np.float32)
    return Scan(points, truth.transformed(lean.T).upright().rounded(), world_from_base)


def _returns(
    street: Street,
    stands: NDArray[np.float64],
    lidar: Lidar,
    ego: NDArray[np.float64],
    rng: np.random.Generator,
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """One lidar's points, each with the solid that it hit."""
    step = 2 * np.pi / round(2 * np.pi / lidar.azimuth_step)
    columns = round((lidar.view[1] - lidar.view[0]) / step)
    azimuths = lidar.view[0] + (np.arange(columns) + rng.random()) * step
    stagger = rng.uniform(-0.5, 0.5, len(lidar.elevations)) * step
    bearings = (azimuths[:, None] + stagger).astype(np.float32)
    rays = np.empty((*bearings.shape, 3), np.float32)
    level = np.cos(lidar.elevations).astype(np.float32)
    rays[..., 0], rays[..., 1] = np.cos(bearings) * level, np.sin(bearings) * level
    rays[..., 2] = np.sin(lidar.elevations)

    ranges = np.full(bearings.shape, raycast.MAX_RANGE, np.float32)
    hits = np.full(bearings.shape, raycast.NO_RETURN, np.int64)
    fan, seed = (ego + lidar.position, azimuths, lidar.elevations), int(rng.integers(2**62))
    raycast.cast_ground(street.terrain, *fan, lidar.ground_reach, seed, ranges, hits)
    raycast.cast_solids(
        street.terrain,
        street.solids,
        street.owners,
        stands,
        *fan,
        rays,
        lidar.divergence,
        seed,
        ranges,
        hits,
    )

    _blur_edges(ranges, lidar.edge_blur, rng)
    ranges += rng.normal(0, lidar.beam_bias, len(lidar.elevations)).astype(np.float32)

    returned = (hits != raycast.NO_RETURN) & (rng.random(hits.shape, np.float32) >= lidar.dropout)
    kept = _in_order(hits.shape, lidar.order, rng)
    kept = kept[returned.take(kept)]
    if lidar.second_returns:
        kept = kept.repeat(np.where(rng.random(len(kept)) < lidar.second_returns, 2, 1))
    hit = hits.take(kept)
    measured = ranges.take(kept) + rng.standard_normal(len(kept), np.float32) * lidar.range_noise
    points = np.empty((len(kept), 4), np.float32)
    directions = rays.reshape(-1, 3).take(kept, axis=0)
    for axis in range(3):
        points[:, axis] = directions[:, axis] * measured + lidar.position[axis]
    brightness = np.append(street.solids[:, REFLECTIVITY], _ASPHALT).take(hit)  # GROUND is -1
    points[:, 3] = np.floor(brightness * (0.6 + 0.4 * rng.random(len(kept), np.float32)))
    return points, hit


def _blur_edges(ranges: NDArray[np.float32], share: float, rng: np.random.Generator) -> None:
    """Move some returns at an edge part of the way to the surface beside them."""
    if not share:
        return
    steps = ranges[1:] - ranges[:-1]
    least, most = _BLURRED_STEP_M
    columns, beams = np.nonzero((abs(steps) > least) & (abs(steps) < most))
    ways = np.where(rng.random(len(beams)) < share, rng.random(len(beams)), 0)
    ranges[columns, beams] += ways * steps[columns, beams]


def _in_order(shape: tuple[int, ...], order: Order, rng: np.random.Generator) -> NDArray[np.int64]:
    """The numbers of all rays, as the driver lists them."""
    columns, beams = shape
    rays = np.arange(columns * beams).reshape(shape)
    if order == Order.SHUFFLED:
        return rng.permutation(rays.ravel())
    if order == Order.COLUMNS_INTERLEAVED:
        rays = rays[:, rng.permutation(beams)]
    if order in (Order.COLUMNS_DOWNWARDS, Order.BEAMS_DOWNWARDS):
        rays = rays[:, ::-1]
    if order in (Order.BEAMS_UPWARDS, Order.BEAMS_DOWNWARDS):
        rays = rays.T
    return rays.ravel()
