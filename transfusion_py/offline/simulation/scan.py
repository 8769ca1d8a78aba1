"""Scans a street with a rig of lidars, and gives the cloud with its ground truth.

For each lidar it works out when and where the rays are fired, and what points their echoes give.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry import Values
from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.geometry.transforms import Transform, from_euler
from transfusion_py.offline.simulation import raycast
from transfusion_py.offline.simulation.lidar import Lidar, PointOrder
from transfusion_py.offline.simulation.motion import EGO
from transfusion_py.offline.simulation.raycast import MAX_RANGE
from transfusion_py.offline.simulation.shapes import REFLECTIVITY
from transfusion_py.offline.simulation.street import Street
from transfusion_py.offline.simulation.terrain import PERIOD, sample_ground, wrap

_ASPHALT_REFLECTIVITY = 8.0
# A range step between these limits is an edge that can blur. A larger step gives two echoes.
_EDGE_STEP_M = (0.15, 1.5)
_STEEPEST = np.radians(88)
_WALKING_SPEED = 1.3  # m/s, at which limbs swing by their full amount

SWEEP_PERIOD_S = 0.1


class SceneState(NamedTuple):
    """All objects of a street at a sweep's stamp, in the world frame.

    Attributes:
        positions: Each object's x and y, and the z of the ground there.
        slopes: The slope of the ground along each object's heading.
        rates: The time derivatives of x, y and yaw.
    """

    time_s: float
    positions: Values
    yaws: Values
    slopes: Values
    rates: Values
    world_from_base: Transform


class LidarSweep(NamedTuple):
    """One lidar's points, and what they show of each object.

    Attributes:
        points: The x, y, z and intensity of each point, in base_link.
        counts: The number of points on each object.
        shifts: For each object, how far motion during the sweep displaced its points, summed over
            the points, in world x and y.
    """

    points: NDArray[np.float32]
    counts: NDArray[np.int64]
    shifts: Values


class _Rays(NamedTuple):
    """A sweep's rays in the world frame, as a table of columns and beams.

    Attributes:
        azimuths: The azimuth of each column.
        times: The firing time of each column of a whole rotation, in seconds after the stamp.
        rises: The tangents of the elevations. There is a row per column, or one row for all.
        directions: Unit vectors of shape (3, columns, beams).
    """

    azimuths: Values
    times: Values
    rises: Values
    directions: NDArray[np.float32]


def measure_sweep(
    street: Street, scene: SceneState, lidar: Lidar, rng: np.random.Generator
) -> LidarSweep:
    """Cast one lidar's rays while it and the objects move, and add its noise."""
    rays = _aim_rays(lidar, scene.yaws[EGO], rng)
    rotation, base = scene.world_from_base[:3, :3], scene.world_from_base[:3, 3]
    origin, ego_velocity = base + rotation @ lidar.position, scene.rates[EGO] * (1, 1, 0)
    times = rays.times[: len(rays.azimuths)]
    origins = origin + np.outer(times, ego_velocity)

    ranges = np.full(rays.directions.shape[1:], raycast.MAX_RANGE, np.float32)
    hits = np.full(ranges.shape, raycast.NO_RETURN, np.int64)
    out = (int(rng.integers(2**62)), ranges, hits)
    raycast.cast_ground(
        street.terrain, origins, rays.azimuths, rays.rises, lidar.ground_reach, *out
    )
    objects = _build_object_table(scene, origin)
    gaps = abs(objects[:, :2]) - street.sizes[:, :2] / 2
    order = gaps.max(axis=1).take(street.owners).argsort(kind="stable")
    raycast.cast_solids(order, street.solids, street.owners, objects, *rays, lidar.divergence, *out)
    fired, measured, hit = _list_echoes(lidar, ranges, hits, rng)

    columns = fired // len(lidar.elevations)
    offsets = rays.directions.reshape(3, -1).take(fired, axis=1) * measured
    if lidar.spin_s and lidar.deskewed:
        offsets[:2] += (origins - origin).T[:2].astype(np.float32).take(columns, axis=1)
    elif lidar.spin_s:  # each point is given as if the lidar had not moved or turned
        turns = (scene.rates[EGO, 2] * times).astype(np.float32).take(columns)
        offsets[:2] += turns * offsets[1], -turns * offsets[0]
    error, points = from_euler(*lidar.calibration_error), np.empty((len(fired), 4), np.float32)
    for axis, row in enumerate((error[:3, :3] @ rotation.T).astype(np.float32) @ offsets):
        points[:, axis] = row + np.float32(lidar.position[axis] + error[axis, 3])
    brightness = np.append(street.solids[:, REFLECTIVITY], _ASPHALT_REFLECTIVITY)  # GROUND is -1
    shading = 0.6 + 0.4 * rng.random(len(fired), np.float32)
    points[:, 3] = np.floor(brightness.astype(np.float32).take(hit) * shading)

    on_object = hit >= 0
    owners = street.owners.take(hit[on_object])
    summed_times = np.bincount(owners, times.take(columns[on_object]), len(scene.yaws))
    drifts = scene.rates[:, :2] if lidar.deskewed else _get_apparent_velocities(scene, origin)
    counts = np.bincount(owners, minlength=len(scene.yaws))
    return LidarSweep(points, counts, drifts * summed_times[:, None])


def _aim_rays(lidar: Lidar, ego_yaw: float, rng: np.random.Generator) -> _Rays:
    whole_turn = round(2 * np.pi / lidar.azimuth_step)
    step = 2 * np.pi / whole_turn
    azimuths: Values = lidar.view[0] + (np.arange(whole_turn) + rng.random()) * step
    turned = (azimuths - lidar.start_azimuth) / (2 * np.pi) % 1
    times = lidar.delay_s + (turned - 0.5) * lidar.spin_s
    azimuths = azimuths[: round((lidar.view[1] - lidar.view[0]) / step)]

    elevations = lidar.elevations[None]
    if lidar.wobble:
        elevations = elevations + rng.uniform(0, lidar.wobble, (len(azimuths), 1))
    if lidar.pitch:  # each beam sweeps a cone around the tilted axis
        along, up = np.sin(lidar.pitch) * np.cos(azimuths)[:, None], np.cos(lidar.pitch)
        sines = np.clip(np.sin(elevations) / np.hypot(along, up), -1, 1)
        elevations = np.clip(np.arcsin(sines) - np.arctan2(along, up), -_STEEPEST, _STEEPEST)
    azimuths += ego_yaw % (2 * np.pi)
    stagger = rng.uniform(-step / 2, step / 2, len(lidar.elevations))
    bearings = azimuths.astype(np.float32)[:, None] + np.asarray(stagger, np.float32)
    directions, level = np.empty((3, *bearings.shape), np.float32), np.cos(elevations, dtype="f")
    directions[0], directions[1] = np.cos(bearings) * level, np.sin(bearings) * level
    directions[2] = np.sin(elevations, dtype="f")
    return _Rays(azimuths, times, np.tan(elevations), directions)


def _build_object_table(scene: SceneState, origin: Values) -> Values:
    """Return the table of objects that `raycast.cast_solids` takes."""
    cos, sin = np.cos(scene.yaws), np.sin(scene.yaws)
    (x, y, z), (vx, vy, _) = (origin - scene.positions).T, (scene.rates[EGO] - scene.rates).T
    lidar = [cos * x + sin * y, cos * y - sin * x, z, cos * vx + sin * vy, cos * vy - sin * vx]
    strides = np.minimum(np.hypot(*scene.rates[:, :2].T) / _WALKING_SPEED, 1.2)
    phases = raycast.STRIDE_RATE * scene.time_s + 2.4 * np.arange(len(cos))  # nobody is in step
    return np.column_stack([*lidar, scene.yaws, cos, sin, scene.slopes, strides, phases])


def _get_apparent_velocities(scene: SceneState, origin: Values) -> Values:
    """Return each object's velocity relative to the moving, turning lidar, in world x and y."""
    x, y, _ = (scene.positions - origin).T
    relative: Values = scene.rates[:, :2] - scene.rates[EGO, :2]
    return relative + scene.rates[EGO, 2] * np.column_stack([y, -x])


def _list_echoes(
    lidar: Lidar, ranges: NDArray[np.float32], hits: NDArray[np.int64], rng: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.int64]]:
    """Return each point's ray, measured range and solid, in the driver's order."""
    beams = ranges.shape[1]
    _blur_edges(ranges, lidar.edge_blur, rng)
    _add_snow(ranges, hits, lidar.snow, rng)
    biases = np.random.default_rng(lidar.serial_number).standard_normal(beams, np.float32)
    ranges += biases * lidar.beam_bias
    returned = (hits != raycast.NO_RETURN) & (rng.random(hits.shape, np.float32) >= lidar.dropout)
    if lidar.min_range:
        returned &= ranges > lidar.min_range
    fired = _order_rays(hits.shape, lidar.order, rng)
    fired = fired[returned.take(fired)]
    noise = rng.standard_normal(len(fired), np.float32) * lidar.range_noise
    if not lidar.second_returns:
        return fired, ranges.take(fired) + noise, hits.take(fired)
    # A ray at an edge also returns from what its neighbour hits behind. Any other gives its one
    # echo twice, as a driver does in dual-return mode.
    copies = np.where(rng.random(len(fired)) < lidar.second_returns, 2, 1)
    fired, noise, seconds = (
        fired.repeat(copies),
        noise.repeat(copies),
        copies.cumsum()[copies > 1] - 1,
    )
    sources, beside = fired.copy(), (fired[seconds] + beams) % ranges.size
    is_behind = ranges.take(beside) - ranges.take(fired[seconds]) > _EDGE_STEP_M[1]
    is_behind &= returned.take(beside)
    sources[seconds[is_behind]] = beside[is_behind]
    return fired, ranges.take(sources) + noise, hits.take(sources)


def _blur_edges(ranges: NDArray[np.float32], share: float, rng: np.random.Generator) -> None:
    """Move some returns at an edge part of the way to the surface beside them."""
    if not share:
        return
    steps = ranges[1:] - ranges[:-1]
    min_step, max_step = _EDGE_STEP_M
    columns, beams = np.nonzero((abs(steps) > min_step) & (abs(steps) < max_step))
    ways = np.where(rng.random(len(beams)) < share, rng.random(len(beams)), 0)
    ranges[columns, beams] += ways * steps[columns, beams]


def _add_snow(
    ranges: NDArray[np.float32], hits: NDArray[np.int64], share: float, rng: np.random.Generator
) -> None:
    """End some rays at a flake. Only those within a few metres return enough light."""
    if not share:
        return
    rays = rng.integers(ranges.size, size=round(share * ranges.size))
    flakes = 0.4 + rng.gamma(rng.uniform(1, 3), rng.uniform(1, 3), len(rays))
    is_in_front = flakes < ranges.take(rays)
    ranges.put(rays[is_in_front], flakes[is_in_front])
    hits.put(rays[is_in_front], raycast.GROUND)  # like the ground, a flake is part of no object


def _order_rays(
    shape: tuple[int, ...], order: PointOrder, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Return the numbers of all rays, in the order in which the driver lists them."""
    columns, beams = shape
    rays = np.arange(columns * beams).reshape(shape)
    if order == PointOrder.SHUFFLED:
        return rng.permutation(rays.ravel())
    if order == PointOrder.COLUMNS_INTERLEAVED:
        rays = rays[:, rng.permutation(beams)]
    if order in (PointOrder.COLUMNS_DOWNWARDS, PointOrder.BEAMS_DOWNWARDS):
        rays = rays[:, ::-1]
    if order in (PointOrder.BEAMS_UPWARDS, PointOrder.BEAMS_DOWNWARDS):
        rays = rays.T
    return rays.ravel()


@dataclass(frozen=True)
class Scan:
    """One cloud and its ground truth in `base_link`, which lies on the road.

    Attributes:
        points: The x, y, z and intensity of each point.
        truth: The boxes, with point counts, ids, and velocities over the ground.
        world_from_base: The ego pose at the stamp.
    """

    points: NDArray[np.float32]
    truth: Boxes
    world_from_base: Transform


def scan(street: Street, rig: list[Lidar], time_s: float, rng: np.random.Generator) -> Scan:
    """Return what all lidars of a rig measure in the sweep that is stamped `time_s`."""
    world_from_base, (poses, rates) = street.get_ego_pose(time_s), street.motion.get_state(time_s)
    # The street repeats, and each object is seen where it is nearest.
    places = poses[EGO, :2] + wrap(poses[:, :2] - poses[EGO, :2])
    repeats = np.rint((places - poses[:, :2]) / PERIOD).astype(np.int64)
    ground, slopes = sample_ground(street.terrain, places, poses[:, 2])
    scene = SceneState(
        time_s, np.column_stack([places, ground]), poses[:, 2], slopes, rates, world_from_base
    )

    sweeps = [measure_sweep(street, scene, lidar, rng) for lidar in rig]
    truth = _build_truth(street, scene, sweeps, _number_objects(repeats))
    return Scan(np.concatenate([sweep.points for sweep in sweeps]), truth, world_from_base)


def _number_objects(repeats: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return ids that differ between objects, and between repetitions of one object."""
    x, y = np.where(repeats < 0, -2 * repeats - 1, 2 * repeats).T
    repetition = (x + y) * (x + y + 1) // 2 + y  # Cantor's pairing
    return np.asarray(repetition * len(repeats) + np.arange(len(repeats)), np.int64)


def _build_truth(
    street: Street, scene: SceneState, sweeps: list[LidarSweep], ids: NDArray[np.int64]
) -> Boxes:
    """Return the road users' boxes. As in a labelled data set, each lies where its points are."""
    counts = np.sum([sweep.counts for sweep in sweeps], axis=0)
    shifts = np.sum([sweep.shifts for sweep in sweeps], axis=0) / np.maximum(counts, 1)[:, None]
    centres = scene.positions + street.sizes * (0, 0, 0.5)
    centres[:, :2] += shifts
    boxes = Boxes.from_arrays(
        np.column_stack([centres, street.sizes, scene.yaws]),
        street.labels,
        points=counts,
        ids=ids,
        velocities=scene.rates * (1, 1, 0),
    )
    boxes = boxes[street.labels != Label.UNKNOWN].transformed(np.linalg.inv(scene.world_from_base))
    return boxes[boxes.ranges < MAX_RANGE].upright().rounded()
