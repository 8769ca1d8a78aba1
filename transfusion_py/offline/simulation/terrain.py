"""The ground: a street's rise and fall, its camber and kerbs, and the banks beside it."""

from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np
from numba import float64
from numpy.typing import NDArray

from transfusion_py.kernels.jit import helper, kernel, reads

PERIOD = 200.0  # a street repeats after this many metres, so a drive can be of any length
_STEP = 0.1
_SAMPLES = round(PERIOD / _STEP)

# A terrain is a table of profiles: the first two run along x, the others along y.
_ALONG, _BLOCK, _ACROSS, _VERGE, _ROUGHNESS = range(5)
Terrain = NDArray[np.float64]


def wrap(difference: Any) -> Any:
    """Return a difference of x or y as the way to the nearest repetition of the street."""
    return (difference + PERIOD / 2) % PERIOD - PERIOD / 2


def random_terrain(
    rng: Random, half_road: float, pavement: float, side_streets: Sequence[tuple[float, float]]
) -> Terrain:
    """Build the ground for a road along y = 0, with side streets at each (x, half width)."""
    u = rng.uniform
    s = np.arange(_SAMPLES) * _STEP - PERIOD / 2
    hilly = rng.choice([0.15, 0.4, 0.4, 1.0, 1.0, 2.2])
    terrain = np.zeros((5, _SAMPLES))
    for waves in (1, 2, 5):
        for profile in (_ALONG, _ACROSS):
            height = hilly * u(0, 1.5) / waves**1.7
            terrain[profile] += height * np.sin(2 * np.pi * waves * s / PERIOD + u(0, 2 * np.pi))
    terrain[_ACROSS] -= u(0, 0.025) * np.minimum(abs(s), half_road)

    terrain[_BLOCK] = 1.0
    for x, half_width in side_streets:
        terrain[_BLOCK] *= np.clip((abs(s - x) - half_width) / 0.3, 0, 1)
    for side in (-1, 1):
        beyond = side * s - half_road
        bank = rng.choice([0.0, 0.0, u(-0.5, 0.7), u(-2.0, 3.0)])
        rise = np.clip((beyond - pavement) / u(2, 12), 0, 1)
        rise *= np.clip((PERIOD / 2 - abs(s)) / 20, 0, 1)  # both banks are level where they meet
        terrain[_VERGE] += (beyond > 0) * rng.choice(
            [0.0, u(0.08, 0.2), u(0.08, 0.2)]
        ) + bank * rise
        terrain[_ROUGHNESS] += (beyond > pavement) * rng.choice([0.0, u(0, 0.08), u(0, 0.45)])
    return terrain


@helper
def _get_index(coordinate: float) -> int:
    return int((coordinate + PERIOD * 1000.5) * (1 / _STEP)) % _SAMPLES


@kernel(reads(float64, 2), float64, float64)
def get_height(terrain: Terrain, x: float, y: float) -> Any:
    """Return the ground's height at a place."""
    i, j = _get_index(x), _get_index(y)
    return terrain[_ALONG, i] + terrain[_ACROSS, j] + terrain[_BLOCK, i] * terrain[_VERGE, j]


@helper
def get_slope(terrain: Terrain, x: float, y: float, yaw: float) -> Any:
    """Return the ground's slope in a direction, without kerbs and banks."""
    along = terrain[_ALONG, _get_index(x + 2)] - terrain[_ALONG, _get_index(x - 2)]
    across = terrain[_ACROSS, _get_index(y + 2)] - terrain[_ACROSS, _get_index(y - 2)]
    return (along * np.cos(yaw) + across * np.sin(yaw)) / 4


@helper
def get_grass_height(terrain: Terrain, x: float, y: float) -> Any:
    """Return the height of the grass, which grows in patches."""
    patch = max(np.sin(0.31 * x + 0.2 * y) + np.sin(0.23 * y - 0.13 * x), 0.0)
    return patch * terrain[_BLOCK, _get_index(x)] * terrain[_ROUGHNESS, _get_index(y)]
