"""The simulated ground: a street's rise and fall, its camber and kerbs, and the banks beside it."""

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
_SLOPE_BASE_M = 4.0  # an object leans with the ground over this length

# A terrain has five rows, each sampled every _STEP metres.
# Along x: _ALONG is the height, and _BLOCK is 0 in a side street and 1 between side streets.
# Along y: _ACROSS is the height, _VERGE is what kerbs and banks add to it between side streets,
# and _ROUGHNESS is the height of the grass.
_ALONG, _BLOCK, _ACROSS, _VERGE, _ROUGHNESS = range(5)
Terrain = NDArray[np.float64]


def wrap(difference: Any) -> Any:
    """Wrap a difference in x or y to within half a PERIOD, the street's repetition length."""
    return (difference + PERIOD / 2) % PERIOD - PERIOD / 2


def build_flat_terrain() -> Terrain:
    """Build a level floor at z = 0."""
    return np.zeros((5, _SAMPLES))


def build_random_terrain(
    rng: Random,
    half_road: float,
    pavement: float,
    side_streets: Sequence[tuple[float, float]],
    banks: bool = True,
) -> Terrain:
    """Build the ground for a road along y = 0, with side streets at each (x, half width).

    With `banks`, the ground behind the pavements may rise, fall and have grass on it.
    """
    u = rng.uniform
    s = np.arange(_SAMPLES) * _STEP - PERIOD / 2
    hilly = rng.choice([0.15, 0.4, 0.4, 1.0, 1.0, 2.2])
    terrain = build_flat_terrain()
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
        bank = rng.choice([0.0, 0.0, u(-0.5, 0.7), u(-2.0, 3.0)]) * banks
        rise = np.clip((beyond - pavement) / u(2, 12), 0, 1)
        rise *= np.clip((PERIOD / 2 - abs(s)) / 20, 0, 1)  # both banks are level where they meet
        kerb = rng.choice([0.0, u(0.08, 0.2), u(0.08, 0.2)])
        terrain[_VERGE] += (beyond > 0) * kerb + bank * rise
        grass = rng.choice([0.0, u(0, 0.08), u(0, 0.45)]) * banks
        terrain[_ROUGHNESS] += (beyond > pavement) * grass
    return terrain


def add_hill(terrain: Terrain, rng: Random) -> None:
    """Add slopes of up to 16 %, along the road or across it, with level stretches between them."""
    u, profile = rng.uniform, rng.choice([_ALONG, _ALONG, _ACROSS])
    phases = 2 * np.pi * rng.choice([1, 2, 2, 3]) * np.arange(_SAMPLES) / _SAMPLES + u(0, 2 * np.pi)
    wave = np.sin(phases)
    slopes = np.sign(wave) * np.clip((abs(wave) - u(0, 0.6)) * u(2, 8), 0, 1) * u(0.04, 0.16)
    terrain[profile] = 0.3 * terrain[profile] + np.cumsum(slopes - slopes.mean()) * _STEP


def add_platform(terrain: Terrain, y: tuple[float, float], height: float, edge: float) -> None:
    """Raise the strip `y` between the side streets. Its sides are ramps `edge` metres wide."""
    s = np.arange(_SAMPLES) * _STEP - PERIOD / 2
    terrain[_VERGE] += height * np.clip(np.minimum(s - min(y), max(y) - s) / edge, 0, 1)


@helper
def _get_index(coordinate: float) -> int:
    return int((coordinate + PERIOD * 1000.5) * (1 / _STEP)) % _SAMPLES


@kernel(reads(float64, 2), float64, float64)
def get_height(terrain: Terrain, x: float, y: float) -> Any:
    """Return the ground's height at (x, y)."""
    i, j = _get_index(x), _get_index(y)
    return terrain[_ALONG, i] + terrain[_ACROSS, j] + terrain[_BLOCK, i] * terrain[_VERGE, j]


@kernel(reads(float64, 2))
def bound_height(terrain: Terrain) -> Any:
    """Return a height that the ground exceeds nowhere."""
    return terrain[_ALONG].max() + terrain[_ACROSS].max() + max(terrain[_VERGE].max(), 0.0)


def sample_ground(
    terrain: Terrain, places: NDArray[np.float64], yaws: NDArray[np.float64]
) -> tuple[Any, Any]:
    """Return the ground's height at each place, and its slope in each heading without the kerbs."""
    i, j = ((places + PERIOD * 1000.5) * (1 / _STEP)).astype(np.int64).T % _SAMPLES
    heights = terrain[_ALONG, i] + terrain[_ACROSS, j] + terrain[_BLOCK, i] * terrain[_VERGE, j]
    reach = round(_SLOPE_BASE_M / 2 / _STEP)
    along = terrain[_ALONG, (i + reach) % _SAMPLES] - terrain[_ALONG, i - reach]
    across = terrain[_ACROSS, (j + reach) % _SAMPLES] - terrain[_ACROSS, j - reach]
    return heights, (along * np.cos(yaws) + across * np.sin(yaws)) / _SLOPE_BASE_M


@helper
def get_grass_height(terrain: Terrain, x: float, y: float) -> Any:
    """Return the height of the grass, which grows in patches."""
    tallest = terrain[_BLOCK, _get_index(x)] * terrain[_ROUGHNESS, _get_index(y)]
    if not tallest:
        return 0.0
    return tallest * max(np.sin(0.31 * x + 0.2 * y) + np.sin(0.23 * y - 0.13 * x), 0.0)
