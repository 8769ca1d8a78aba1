"""Training examples from the simulator: random scenes, scanned with random lidar setups."""

from dataclasses import dataclass
from random import Random

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.transforms import Transform
from transfusion_py.offline.replay.perturb import Perturbation, PerturbedCloud, stray
from transfusion_py.offline.simulation import artefacts, training_scenes
from transfusion_py.offline.simulation.lidar import Lidar, build_random_fixed_rig, build_random_rig
from transfusion_py.offline.simulation.objects.vehicles import build_ego_body
from transfusion_py.offline.simulation.scan import SWEEP_PERIOD_S, Scan, scan
from transfusion_py.offline.simulation.street import Street
from transfusion_py.offline.training.examples import MIN_POINTS, Example

_SCENE_SHARES = {
    training_scenes.build_street_scene: 0.68,
    training_scenes.build_shopping_scene: 0.22,
    training_scenes.build_garage_scene: 0.04,
    training_scenes.build_hall_scene: 0.04,
    training_scenes.build_tunnel_scene: 0.02,
}
_POLE_SHARE = 0.07
_PAST_SWEEP_SHARE = 0.55


@dataclass(frozen=True)
class SimulatedStreets:
    """An `ExampleSource` of simulated scenes. A scene is slow to build, so it is scanned often.

    `views_per_street` is the number of scans per scene, each from another position.
    """

    views_per_street: int

    def __call__(self, name: str) -> list[Example]:
        choice = Random(name)
        build_scene = choice.choices(list(_SCENE_SHARES), list(_SCENE_SHARES.values()))[0]
        scene = build_scene(choice)
        return [build_example(scene, choice) for _ in range(self.views_per_street)]


def build_example(scene: training_scenes.Scene, choice: Random) -> Example:
    """Scan a scene from a random place with a random rig, and augment the result."""
    street, rig = _choose_view(scene, choice)
    rng = np.random.default_rng(choice.getrandbits(64))
    now = scan(street, rig, 0.0, rng)
    augmentation = _choose_augmentation(choice)
    rows = _build_rows(street, rig, now, augmentation, choice, rng)
    rows = stray(PerturbedCloud(rows), rng, choice.choice([0, 0, 10, 40, 200])).points
    seen = now.truth[now.truth.points > 0].transformed(augmentation)
    is_clear = seen.points >= MIN_POINTS
    return Example(rows, seen[is_clear], seen[~is_clear])


def _choose_augmentation(choice: Random) -> Transform:
    """Return a random mirroring, rotation, scaling and shift, as one transform."""
    # Most clouds have +x ahead, and that hints at the traffic's headings. So most rotations are
    # small.
    yaw, tilt = choice.choice([12, 12, 180]), choice.choice([0.8, 0.8, 2.0])
    steps = ["flip:0.5", f"rotate:{yaw},{tilt}", "scale:0.05", "shift:0.3,0.17"]
    return Perturbation(steps, choice.getrandbits(64))(np.empty((0, 3), np.float32), 0).transform


def _choose_view(scene: training_scenes.Scene, choice: Random) -> tuple[Street, list[Lidar]]:
    if choice.random() < _POLE_SHARE:
        return scene.view_from_pole(choice), build_random_fixed_rig(choice, scene.ceiling)
    street, rig = scene.view_from_vehicle(choice), build_random_rig(choice, scene.ceiling)
    x, _, height = rig[0].position
    if choice.random() < 0.35 and (body := build_ego_body(choice, height)):
        street = street.with_ego_body(body, x + choice.uniform(-0.5, 0.7))
    return street, rig


def _build_rows(
    street: Street,
    rig: list[Lidar],
    now: Scan,
    augmentation: Transform,
    choice: Random,
    rng: np.random.Generator,
) -> NDArray[np.float32]:
    """Return the current sweep and perhaps a past one, with their artefacts and time lags."""
    sweeps = [(now.points, 0.0, np.eye(4))]
    if choice.random() < _PAST_SWEEP_SHARE:
        # 10 Hz is usual. 20 Hz, 5 Hz and a skipped sweep occur too, and stamps are never exact.
        periods = choice.choices([0.5, 1, 2, choice.uniform(0.5, 2)], [10, 68, 14, 8])[0]
        lag = SWEEP_PERIOD_S * periods * choice.gauss(1, 0.015)
        past = scan(street, rig, -lag, rng)
        now_from_past = np.linalg.inv(now.world_from_base) @ past.world_from_base
        if street.ego.speed:
            now_from_past = artefacts.add_pose_error(now_from_past, choice)
        sweeps.append((past.points, lag, now_from_past))

    sensor = np.array(rig[0].position)
    own = artefacts.build_own_vehicle_points(rng) if choice.random() < 0.25 else now.points[:0]
    count = choice.choice([0, choice.randint(1, 3)])
    reflections = [artefacts.Reflection(now.points, sensor, rng) for _ in range(count)]
    # the minimum range of the lidar's driver
    blind_m = choice.choice([0.0, choice.uniform(0.3, 2.0)])
    parts = []
    for measured, lag, now_from_sweep in sweeps:
        ghosts = [mirror.build_ghosts(measured, now_from_sweep) for mirror in reflections]
        points = np.concatenate([measured, own, *ghosts])
        if blind_m:
            x, y = points[:, 0] - rig[0].position[0], points[:, 1] - rig[0].position[1]
            points = points.compress(x * x + y * y > blind_m**2, axis=0)
        parts.append(_move_and_add_lag(points, augmentation @ now_from_sweep, lag))
    return np.concatenate(parts)


def _move_and_add_lag(
    points: NDArray[np.float32], transform: Transform, lag: float
) -> NDArray[np.float32]:
    """Return rows of x, y, z, intensity and time lag, in one product for speed."""
    matrix = np.eye(4, 5, dtype=np.float32)
    matrix[:3, :3] = transform[:3, :3].T
    rows = points @ matrix
    for column, value in zip((0, 1, 2, 4), (*transform[:3, 3].tolist(), lag), strict=True):
        rows[:, column] += value
    return rows
