"""Simulated frames for training: a street, a rig, one sweep or two, and augmentation."""

from random import Random

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import Boxes
from transfusion_py.offline.replay import perturb
from transfusion_py.offline.simulation.lidar import random_rig
from transfusion_py.offline.simulation.scan import SWEEP_PERIOD_S, scan
from transfusion_py.offline.simulation.street import random_street
from transfusion_py.offline.training.recipe import AUGMENTATION

_SENSOR = np.array([1.0, 0.0, 1.9])  # roughly, on every rig


def example(name: str) -> tuple[NDArray[np.float32], Boxes]:
    """Densified rows and their truth. The same name gives the same frame."""
    choice = Random(name)
    rng = np.random.default_rng(choice.getrandbits(64))
    street, rig = random_street(choice), random_rig(choice)
    now = scan(street, rig, 0.0, rng)
    sweeps = [(now.points, 0.0)]
    if choice.random() < 0.55:
        lag = SWEEP_PERIOD_S * choice.choice([0.5, 1, 1, 1, 1, 1, 2])
        before = scan(street, rig, -lag, rng)
        past = perturb.pose_noise(perturb.Perturbed(before.points), rng, 0.015, 0.04)
        into_now = np.linalg.inv(now.world_from_base) @ past.pose(before.world_from_base)
        sweeps.append((past.moved(into_now).points, lag))
    if choice.random() < 0.25:
        sweeps.append((_own_vehicle(rng), 0.0))
    if choice.random() < 0.5:
        sweeps += [(_reflection(sweeps[0][0], rng), 0.0) for _ in range(choice.randint(1, 3))]

    rows = np.concatenate([np.insert(points, 4, lag, axis=1) for points, lag in sweeps])
    strays = f"stray:{choice.choice([0, 0, 10, 40, 200])}"
    augmented = perturb.Chain([strays, *AUGMENTATION], choice.getrandbits(64))(rows, 0)
    return augmented.points, now.truth.moved(augmented.transform)


def _own_vehicle(rng: np.random.Generator) -> NDArray[np.float32]:
    """Returns from the ego vehicle's roof and bonnet, which a raw cloud holds. They get no box."""
    corners = (rng.uniform(-1.2, 0), -0.8, 0, 0), (rng.uniform(1.5, 3.6), 0.8, 0.08, 50)
    points = rng.uniform(*corners, (rng.integers(30, 3000), 4)).astype(np.float32)
    points[:, 2] += rng.uniform(1.3, 1.8) - 0.6 * np.clip(points[:, 0] - 1.7, 0, 1)
    return points[np.hypot(points[:, 0] - 1, points[:, 1]) > rng.uniform(0, 1.2)]


def _reflection(points: NDArray[np.float32], rng: np.random.Generator) -> NDArray[np.float32]:
    """Ghosts behind a wall, as its glass makes them: a few of its points, further along their rays."""
    upright = points[(points[:, 2] > 0.6) & (points[:, 2] < 4)]
    high = points[points[:, 2] > 3]
    if not len(high):
        return high
    centre = high[rng.integers(len(high)), :2]
    near = upright[abs(upright[:, :2] - centre).max(axis=1) < rng.uniform(3, 12)]
    rays = near[:, :3] - _SENSOR
    panes = (np.arctan2(rays[:, 1], rays[:, 0]) // rng.uniform(0.004, 0.025)).astype(int) % 512
    stretch = np.where(rng.random(512) < 0.25, rng.uniform(1.1, 1.9, 512), 0)[panes]
    near[:, :3] = _SENSOR + rays * stretch[:, None]
    return near[(stretch > 0) & (rng.random(len(near)) < rng.uniform(0.3, 1))]
