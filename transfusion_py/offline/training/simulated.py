"""Examples from the simulator: a street, seen from a few places through random rigs."""

from dataclasses import dataclass
from random import Random

import numpy as np
from numpy.typing import NDArray

from transfusion_py.offline.replay import perturb
from transfusion_py.offline.simulation.lidar import Lidar, random_rig
from transfusion_py.offline.simulation.objects import vehicles
from transfusion_py.offline.simulation.scan import SWEEP_PERIOD_S, scan
from transfusion_py.offline.simulation.shapes import Shape
from transfusion_py.offline.simulation.street import Street, random_street
from transfusion_py.offline.training.examples import LEAST_POINTS, Example

_SENSOR = np.array([1.0, 0.0, 1.9])  # roughly, on most rigs


@dataclass(frozen=True)
class SimulatedStreets:
    """An `ExampleSource`. Laying a street out costs more than a sweep, so each is seen again."""

    views_per_street: int

    def __call__(self, name: str) -> list[Example]:
        choice = Random(name)
        street = random_street(choice)
        places = [0.0, *(choice.uniform(-70, 70) for _ in range(self.views_per_street - 1))]
        return [_view(street.with_ego(street.ego._replace(x=x)), choice) for x in places]


def _view(street: Street, choice: Random) -> Example:
    rng, rig = np.random.default_rng(choice.getrandbits(64)), random_rig(choice)
    if choice.random() < 0.35 and (body := _ego_body(rig[0], choice)):
        street = street.with_ego_body(body, rig[0].position[0] + choice.uniform(-0.5, 0.7))
    now = scan(street, rig, 0.0, rng)
    sweeps = [(now.points, 0.0)]
    if choice.random() < 0.45:
        lag = SWEEP_PERIOD_S * choice.choice([0.5, 1, 1, 1, 1, 1, 2])
        before = scan(street, rig, -lag, rng)
        past = perturb.pose_noise(perturb.Perturbed(before.points), rng, 0.015, 0.04)
        into_now = np.linalg.inv(now.world_from_base) @ past.pose(before.world_from_base)
        sweeps.append((past.transformed(into_now).points, lag))
    if choice.random() < 0.15:
        sweeps.append((_own_vehicle(rng), 0.0))
    if choice.random() < 0.5:
        sweeps += [(_reflection(now.points, rng), 0.0) for _ in range(choice.randint(1, 3))]

    rows = np.concatenate([np.insert(points, 4, lag, axis=1) for points, lag in sweeps])
    blind_m = choice.choice([0.0, choice.uniform(0.3, 2.0)])  # a driver's least range
    rows = rows[np.hypot(*(rows[:, :2] - rig[0].position[:2]).T) > blind_m]
    seen = now.truth[now.truth.points > 0]
    is_clear = seen.points >= LEAST_POINTS
    # Most clouds come with +x ahead, which says something of how the traffic faces.
    yaw, tilt = choice.choice([12, 12, 180]), choice.choice([0.8, 0.8, 2.0])
    steps = [
        f"stray:{choice.choice([0, 0, 10, 40, 200])}",
        "flip:0.5",
        f"rotate:{yaw},{tilt}",
        "scale:0.05",
        "shift:0.3,0.17",
    ]
    return Example(rows, seen[is_clear], seen[~is_clear]).augmented(steps, choice.getrandbits(64))


def _ego_body(lidar: Lidar, choice: Random) -> Shape | None:
    """A car that fits under the lidar, with the posts and boxes of a sensor rack."""
    body, u, top = vehicles.build_car(choice), choice.uniform, lidar.position[2]
    if body.height > top - 0.15:
        return None
    for _ in range(choice.randint(0, 5)):
        place = u(-1.2, 0.6), choice.choice([-1, 1]) * u(0.3, 0.7)
        body.add_post(u(0.03, 0.2), (body.height - 0.1, u(body.height, top)), at=place)
    return body


def _own_vehicle(rng: np.random.Generator) -> NDArray[np.float32]:
    """What is left of the ego vehicle's own returns after a rough crop."""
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
