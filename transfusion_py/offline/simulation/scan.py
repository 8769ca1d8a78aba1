"""Scans a street with a rig of lidars, and gives the cloud with its ground truth."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.geometry.transforms import Transform
from transfusion_py.offline.simulation.lidar import Lidar
from transfusion_py.offline.simulation.motion.state import EGO
from transfusion_py.offline.simulation.raycast import MAX_RANGE
from transfusion_py.offline.simulation.street import Street
from transfusion_py.offline.simulation.sweep import LidarSweep, SceneState, measure_sweep
from transfusion_py.offline.simulation.terrain import PERIOD, sample_ground, wrap

SWEEP_PERIOD_S = 0.1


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
