"""Faults of real recordings that ray casting lacks: pose errors, ego points and mirror images."""

from random import Random

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry import transforms
from transfusion_py.geometry.transforms import Transform
from transfusion_py.offline.simulation.scan import Scan
from transfusion_py.offline.simulation.terrain import Terrain, sample_ground

Points = NDArray[np.float32]  # x, y, z and intensity


def add_pose_error(now_from_past: Transform, rng: Random) -> Transform:
    """Return the motion between two sweeps as a real localisation reports it.

    Where the sweeps do not fit, a post is doubled and seems to have taken a step. A network that
    has only seen exact poses takes it for a person.
    """
    u, gauss = rng.uniform, rng.gauss
    level = rng.choices([u(0, 0.15), u(0.15, 0.6), u(0.6, 1.6)], [4, 4.5, 1.5])[0]
    jitter = [gauss(0, level * sigma) for sigma in (0.1, 0.07, 0.05, 0.25, 0.3, 0.3)]
    # A wrong clock or wheel size scales the translation, and a miscalibrated lidar rotates it.
    way = transforms.from_euler(pitch=gauss(0, level), yaw=gauss(0, 2 * level))[:3, :3]
    reported = now_from_past.copy()
    reported[:3, 3] = way @ reported[:3, 3] * (1 + gauss(0, 0.08 * level))
    return transforms.from_euler(*jitter) @ reported


def build_own_vehicle_points(rng: np.random.Generator) -> Points:
    """Return the ego vehicle's points that a rough crop box leaves: parts of its roof and rack."""
    corners = (rng.uniform(-1.2, 0), -0.8, 0, 0), (rng.uniform(1.5, 3.6), 0.8, 0.08, 50)
    roof = rng.uniform(*corners, (rng.integers(2) * rng.integers(30, 3000), 4))
    height = rng.uniform(1.3, 1.8)
    roof[:, 2] += height - 0.6 * np.clip(roof[:, 0] - 1.7, 0, 1)
    roof = roof[np.hypot(roof[:, 0] - 1, roof[:, 1]) > rng.uniform(0, 1.2)]
    clumps = [
        rng.normal(centre, (*rng.uniform(0.01, 0.15, 3), 1), (rng.integers(3, 150), 4))
        for centre in rng.uniform((-1, -1, height - 0.6, 10), (2.5, 1, height + 0.4, 50), (8, 4))
    ]
    return np.concatenate([roof, *clumps[: rng.integers(9)]], dtype=np.float32)


def mirror_in_wet_road(
    sweep: Scan, terrain: Terrain, share: float, rng: np.random.Generator
) -> Points:
    """Return the images under the ground that a wet road gives of a share of the points."""
    points, world_from_base = sweep.points, sweep.world_from_base
    chosen = points[rng.integers(len(points), size=round(share * len(points)))]
    if rng.random() < 0.5:  # puddles mirror some things in full, and others not at all
        rate = rng.uniform(3, 25)
        chosen = chosen[np.sin(np.arctan2(chosen[:, 1], chosen[:, 0]) * rate + rate**2) > 0.3]
    world = chosen[:, :3] @ world_from_base[:3, :3].T + world_from_base[:3, 3]
    heights = (
        world[:, 2] - sample_ground(terrain, world[:, :2].astype(float), np.zeros(len(world)))[0]
    )
    chosen[:, :3] -= 2 * np.outer(heights, world_from_base[2, :3])
    images: Points = chosen[(heights > 0.15) & (heights < rng.uniform(1.5, 5))]
    return images


class Reflection:
    """Simulates ghost points behind a glass wall.

    A ghost is a copy of one of the wall's points, moved further along its ray. The same wall
    reflects in every sweep, so past sweeps have ghosts there too.
    """

    def __init__(
        self, points: Points, sensor: NDArray[np.float64], rng: np.random.Generator
    ) -> None:
        points = points[::16]  # enough to find a wall
        high = np.flatnonzero(points[:, 2] > 3)
        self._sensor, self._rng = sensor, rng
        self._centre = points[rng.choice(high), :2] if len(high) else (1e3, 0.0)
        self._reach, self._pane_angle = rng.uniform(3, 12), rng.uniform(0.004, 0.025)
        self._range_factors = np.where(rng.random(512) < 0.25, rng.uniform(1.1, 1.9, 512), 0)
        self._share = rng.uniform(0.3, 1)

    def build_ghosts(self, points: Points, now_from_sweep: Transform) -> Points:
        """Return the ghosts of one sweep, in that sweep's frame."""
        x, y, _, _ = np.linalg.solve(now_from_sweep, (*self._centre, 0, 1)).tolist()
        reach = self._reach
        near = points.compress(abs(points[:, 0] - x) < reach, axis=0)
        near = near.compress((abs(near[:, 1] - y) < reach) & (abs(near[:, 2] - 2.3) < 1.7), axis=0)
        rays = near[:, :3] - self._sensor
        panes = (np.arctan2(rays[:, 1], rays[:, 0]) // self._pane_angle).astype(int)
        factors = self._range_factors.take(panes, mode="wrap")
        near[:, :3] = self._sensor + rays * factors[:, None]
        ghosts: Points = near[(factors > 0) & (self._rng.random(len(near)) < self._share)]
        return ghosts
