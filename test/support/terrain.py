"""Plain surfaces as rows of x, y, z, intensity and time lag, for the ground and what stands on it."""

import numpy as np


def as_rows(xyz):
    return np.column_stack([xyz, np.zeros((len(xyz), 2))]).astype(np.float32)


def scan_ground(height=lambda x, y: 0 * x, beams=48, noise_m=0.01):
    """Rings on a surface, as a lidar 1.9 m above the origin would leave them on a plain."""
    radii = 1.9 / np.tan(np.radians(np.linspace(2.5, 35, beams)))
    bearings = np.radians(np.arange(0, 360, 0.3))
    x, y = (np.outer(radii, turn(bearings)).ravel() for turn in (np.cos, np.sin))
    noise = np.random.default_rng(0).normal(0, noise_m, len(x))
    return as_rows(np.column_stack([x, y, height(x, y) + noise]))


def cuboid(low, high, spacing_m=0.04):
    """Points on the top and the four sides."""
    axes = [
        np.linspace(a, b, round((b - a) / spacing_m) + 2) for a, b in zip(low, high, strict=True)
    ]
    xyz = np.stack(np.meshgrid(*axes), -1).reshape(-1, 3)
    return as_rows(xyz[(xyz == high).any(axis=1) | (xyz == low)[:, :2].any(axis=1)])


def place(ground, low, high):
    """The ground without what lies under a cuboid, and the cuboid."""
    is_under = ((ground[:, :2] > low[:2]) & (ground[:, :2] < high[:2])).all(axis=1)
    return np.concatenate([ground[~is_under], cuboid(low, high)])
