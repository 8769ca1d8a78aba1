"""Small scenes of boxes, and a ray caster for them that owes nothing to the package's simulator."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

OPEN = 1e4  # the half width of a scene without walls, or its height without a ceiling


class Scene(NamedTuple):
    """The floor is z = 0. A box is its least and its greatest corner."""

    half_length: float
    half_width: float
    ceiling: float
    boxes: list
    vault: bool = False  # the roof is half a cylinder along x, as high as the ceiling


def fan(low=-25, high=15, beams=32, view=(-180, 180), step=1.0):
    """The rays of a spinning lidar, or with a narrow view those of a solid-state one."""
    return _rays(*np.meshgrid(np.arange(*view, step), np.linspace(low, high, beams)))


def rosette(seed, half_view=35, count=10_000):
    """The rays of a lidar whose pattern never repeats, and is densest in the middle."""
    rng = np.random.default_rng(seed)
    radius, angle = rng.uniform(0, half_view, count), rng.uniform(0, 2 * np.pi, count)
    return _rays(radius * np.cos(angle), radius * np.sin(angle))


def _rays(azimuths, elevations):
    a, e = np.radians(azimuths).ravel(), np.radians(elevations).ravel()
    return np.column_stack([np.cos(e) * np.cos(a), np.cos(e) * np.sin(a), np.sin(e)])


def box(x, y, length, width, top, bottom=0.0):
    return (x - length / 2, y - width / 2, bottom), (x + length / 2, y + width / 2, top)


def _parked_cars(rng, xs, ys, share):
    spots = [(x + rng.uniform(-1, 1), y) for x in xs for y in ys if rng.random() < share]
    return [box(x, y, 4.4, 1.8, rng.uniform(1.4, 1.7), 0.15) for x, y in spots]


def street(seed):
    """Parked cars, posts and houses, for 60 m behind the origin and 90 m ahead of it."""
    rng = np.random.default_rng(seed)
    houses = [
        box(x, side * rng.uniform(14, 24), rng.uniform(8, 16), 8, rng.uniform(4, 12))
        for x in range(-60, 90, 18)
        for side in (-1, 1)
    ]
    posts = [box(x, rng.choice([-7, 7]), 0.3, 0.3, 5) for x in range(-50, 90, 25)]
    cars = _parked_cars(rng, range(-42, 70, 7), (-4.5, 4.5), 0.4)
    return Scene(OPEN, OPEN, OPEN, houses + posts + cars)


def garage(seed, ceiling=3.0, cars=0.5, beam_depth=0.0):
    rng = np.random.default_rng(seed)
    pillars = [box(x, y, 0.5, 0.5, ceiling) for x in range(-20, 21, 8) for y in (-6.5, 6.5)]
    beams = [box(x, 0, 0.4, 24, ceiling, ceiling - beam_depth) for x in range(-20, 21, 8)]
    parked = _parked_cars(rng, range(-18, 19, 6), (-9, -4, 4, 9), cars)
    return Scene(25, 12, ceiling, pillars + parked + (beams if beam_depth else []))


def room(seed, ceiling=2.6):
    """A hall with a few cupboards and people."""
    rng = np.random.default_rng(seed)
    places = rng.choice([-1, 1], (6, 2)) * rng.uniform((2, 2), (8, 6), (6, 2))
    return Scene(9, 7, ceiling, [box(x, y, 0.6, 0.5, rng.uniform(0.8, 1.8)) for x, y in places])


def tunnel(seed, ceiling=5.0, vault=False):
    rng = np.random.default_rng(seed)
    return Scene(OPEN, 5, ceiling, _parked_cars(rng, (-25, -12, 11, 22), (-2.5, 2.5), 0.4), vault)


def scan(scene, height, roll=0, pitch=0, yaw=0, *, x=0.0, rays=None, seed=0):
    """What a sensor of this mount sees from this x: rows of x, y, z, intensity in its own frame."""
    rays = fan() if rays is None else rays
    turned = Rotation.from_euler("xyz", [roll, pitch, yaw], degrees=True).apply(rays)
    origin, per_metre = np.array([x, 0, height]), 1 / np.where(turned == 0, 1e-9, turned).T

    def cross(corners):
        return (np.array(corners) - origin)[:, :, None] * per_metre

    walls = box(0, 0, 2 * scene.half_length, 2 * scene.half_width, scene.ceiling)
    ranges = cross(walls).max(axis=0).min(axis=0)
    if scene.vault:
        across, up = (turned[:, 1:] ** 2).sum(axis=1) + 1e-12, turned[:, 2] * height
        to_roof = (np.sqrt(up**2 + across * (scene.ceiling**2 - height**2)) - up) / across
        ranges = np.minimum(ranges, to_roof)
    for corners in scene.boxes:
        sides = cross(corners)
        enter, leave = sides.min(axis=0).max(axis=0), sides.max(axis=0).min(axis=0)
        ranges = np.where((enter > 0) & (enter < leave), np.minimum(ranges, enter), ranges)
    rng = np.random.default_rng(seed)
    points = rays * (ranges + rng.normal(0, 0.015, len(rays)))[:, None]
    rows = np.column_stack([points, rng.integers(5, 200, len(rays))])
    return rows[ranges < 70].astype(np.float32)


@cache
def level_drive(seed, frames=12):
    """The clouds of a drive down a street, in a frame on the road under the sensor."""
    lift = np.float32([0, 0, 1.9, 0])
    rays = fan(beams=24, step=1.5)
    return [scan(street(seed), 1.9, x=i, rays=rays, seed=i) + lift for i in range(frames)]


def sector(points, start_deg, width_deg):
    azimuths = np.degrees(np.arctan2(points[:, 1], points[:, 0]))
    return points[(azimuths - start_deg) % 360 < width_deg]


def in_optical_frame(points):
    """The front of a level cloud as a depth camera at 1.9 m has it: x right, y down, z forward."""
    x, y, z, intensity = sector(points, -40, 80).T
    return np.column_stack([-y, 1.9 - z, x, intensity])
