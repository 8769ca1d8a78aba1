"""A seeded synthetic street, as input for comparing a rewritten graph with the original."""

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.network import spec
from transfusion_py.network.spec import POINTS_PER_PILLAR, Tensors

_RINGS, _POINTS_PER_RING = 40, 900  # on the ground
_OBJECTS = 150  # cars, people and walls
_SIZES_M = np.array([(4.4, 1.8, 1.5), (0.6, 0.6, 1.7), (12.0, 0.3, 3.0)])


def make_street_pillars(config: Config) -> Tensors:
    """Return the network's inputs for the street. Its pillars hold from 1 to 20 points."""
    rng, (low, high) = np.random.default_rng(0), np.reshape(config.point_cloud_range, (2, 3))
    reach = float(min(high[:2] - low[:2])) / 2
    points = np.concatenate(
        [_sample_ground(reach, rng), *(_sample_object(reach, rng) for _ in range(_OBJECTS))]
    )
    points[:, :2] += (low + high)[:2] / 2
    intensities, lags = rng.gamma(2, 10, len(points)).round(), rng.choice([0, 0.1], len(points))
    rows = rng.permutation(np.column_stack([points, intensities, lags]))

    xy = np.floor((rows[:, :2] - low[:2]) / config.voxel_size[:2]).astype(np.int64)
    on_grid = ((xy >= 0) & (xy < config.grid_size)).all(axis=1)
    cells = xy[on_grid] @ (1, config.grid_size[0])
    order = np.argsort(cells, kind="stable")
    occupied, firsts, counts = np.unique(cells[order], return_index=True, return_counts=True)
    tensors = spec.make_pillars(occupied, config)
    tensors[spec.NUM_POINTS][:] = np.minimum(counts, POINTS_PER_PILLAR)
    is_used = np.arange(POINTS_PER_PILLAR) < counts[:, None]
    taken = (firsts[:, None] + np.arange(POINTS_PER_PILLAR))[is_used]
    tensors[spec.VOXELS][is_used] = rows[on_grid][order][taken]
    return {name: tensor[: spec.MAX_PILLARS] for name, tensor in tensors.items()}


def _sample_ground(reach: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """Return x, y and z of points on rings around the sensor."""
    radii = np.repeat(np.geomspace(0.04, 0.8, _RINGS) * reach, _POINTS_PER_RING)
    bearings = rng.uniform(0, 2 * np.pi, len(radii))
    heights = rng.normal(0, 0.03, len(radii))
    return np.column_stack([radii * np.cos(bearings), radii * np.sin(bearings), heights])


def _sample_object(reach: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """Return points on two sides of a random box. A box that is further away has fewer."""
    distance, bearing, yaw = rng.uniform((0.05, 0, 0), (0.9, 2 * np.pi, 2 * np.pi))
    size = rng.choice(_SIZES_M)
    points = rng.uniform(0, size, (int(8 * size[0] * size[2] / distance), 3))
    points[np.arange(len(points)), rng.choice(2, len(points), p=(0.3, 0.7))] = 0
    xy = (points[:, 0] + 1j * points[:, 1]) * np.exp(1j * yaw)
    xy += reach * distance * np.exp(1j * bearing)
    return np.column_stack([xy.real, xy.imag, points[:, 2]])
