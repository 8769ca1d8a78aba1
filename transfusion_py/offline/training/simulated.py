"""Training examples from the simulator: random sites, scanned by random rigs in any weather.

They get the faults of real recordings that ray casting lacks: pose errors, ego points and ghosts.
"""

from dataclasses import dataclass, replace
from random import Random

import numpy as np
from numba import float32, float64
from numpy.typing import NDArray

from transfusion_py.geometry import Points, transforms
from transfusion_py.geometry.transforms import Transform
from transfusion_py.kernels.jit import kernel, reads, writes
from transfusion_py.offline.replay.perturb import Perturbation, PerturbedCloud, stray
from transfusion_py.offline.simulation import training_scenes
from transfusion_py.offline.simulation.scan import SWEEP_PERIOD_S, Scan, scan
from transfusion_py.offline.simulation.street_layout import EGO_SHAPE
from transfusion_py.offline.simulation.terrain import Terrain, sample_ground
from transfusion_py.offline.simulation.training_scenes import View
from transfusion_py.offline.training.examples import MIN_POINTS, Example

_SITE_SHARES = {
    training_scenes.build_street_site: 0.56,
    training_scenes.build_shopping_site: 0.15,
    training_scenes.build_open_site: 0.14,
    training_scenes.build_car_park_site: 0.05,
    training_scenes.build_garage_site: 0.025,
    training_scenes.build_hall_site: 0.06,
    training_scenes.build_tunnel_site: 0.015,
}
_SNOW_SHARE, _WET_SHARE = 0.1, 0.14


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


@dataclass(frozen=True)
class SimulatedStreets:
    """An `ExampleSource` of simulated sites. A site is slow to build, so it is scanned often.

    Attributes:
        views_per_street: The number of scans per site, each from another position.
        past_sweep_share: The fraction of examples with a past sweep, which is a second scan.
    """

    views_per_street: int
    past_sweep_share: float = 0.35

    def __call__(self, name: str) -> list[Example]:
        choice = Random(name)
        build_site = choice.choices(list(_SITE_SHARES), list(_SITE_SHARES.values()))[0]
        views = training_scenes.build_views(build_site(choice), self.views_per_street)
        return [
            build_example(view, choice, choice.random() < self.past_sweep_share) for view in views
        ]


def build_example(view: View, choice: Random, has_past_sweep: bool) -> Example:
    """Scan a view in random weather, and augment the result."""
    u, rng = choice.uniform, np.random.default_rng(choice.getrandbits(64))
    snow = choice.choice([u(0, 0.02), u(0, 0.08)]) if choice.random() < _SNOW_SHARE else 0.0
    wetness = choice.choice([u(0, 0.06), u(0, 0.3)]) if choice.random() < _WET_SHARE else 0.0
    reach = u(0.2, 1) if wetness else 1.0  # a wet road mirrors most grazing rays away
    rig = [replace(each, snow=snow, ground_reach=each.ground_reach * reach) for each in view.rig]
    view = View(view.street, rig)

    now = scan(*view, 0.0, rng)
    sweeps = [(now, 0.0, np.eye(4))]
    if has_past_sweep:
        sweeps.append(_scan_past(view, now, choice, rng))
    augmentation = _choose_augmentation(choice)
    rows = _build_rows(view, sweeps, wetness, augmentation, rng)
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


def _scan_past(
    view: View, now: Scan, choice: Random, rng: np.random.Generator
) -> tuple[Scan, float, Transform]:
    """Return an earlier scan, its time lag, and now_from_past as a localisation reports it."""
    # 10 Hz is usual. 20 Hz, 5 Hz and a skipped sweep occur too, and stamps are never exact.
    periods = choice.choices([0.5, 1, 2, choice.uniform(0.5, 2)], [10, 68, 14, 8])[0]
    lag = SWEEP_PERIOD_S * periods * choice.gauss(1, 0.015)
    past = scan(*view, -lag, rng)
    now_from_past = np.linalg.inv(now.world_from_base) @ past.world_from_base
    if view.street.ego.speed:
        now_from_past = add_pose_error(now_from_past, choice)
    return past, lag, now_from_past


def _build_rows(
    view: View,
    sweeps: list[tuple[Scan, float, Transform]],
    wetness: float,
    augmentation: Transform,
    rng: np.random.Generator,
) -> NDArray[np.float32]:
    """Return the sweeps' points and their artefacts, as x, y, z, intensity and time lag."""
    current, sensor = sweeps[0][0].points, np.array(view.rig[0].position)
    sees_roof = view.street.ego.shape is EGO_SHAPE and rng.random() < 0.25
    own = build_own_vehicle_points(rng) if sees_roof else current[:0]
    pane_count = rng.integers(2) * rng.integers(1, 4)
    panes = [Reflection(current, sensor, rng) for _ in range(pane_count)]
    strays = stray(PerturbedCloud(current[:0]), rng, rng.choice([0, 0, 10, 40, 200])).points
    parts = [(strays, augmentation, 0.0)]
    for sweep, lag, now_from_sweep in sweeps:
        ghosts = [pane.build_ghosts(sweep.points, now_from_sweep) for pane in panes]
        if wetness:
            ghosts.append(mirror_in_wet_road(sweep, view.street.terrain, wetness, rng))
        transform = augmentation @ now_from_sweep
        parts += [(points, transform, lag) for points in (sweep.points, own, *ghosts)]
    ends = np.cumsum([len(points) for points, _, _ in parts])
    rows = np.empty((ends[-1], 5), np.float32)
    for part, out in zip(parts, np.split(rows, ends[:-1]), strict=True):
        _move_and_add_lag(*part, out)
    return rows


@kernel(reads(float32, 2), reads(float64, 2), float64, writes(float32, 2))
def _move_and_add_lag(
    points: NDArray[np.float32], transform: Transform, lag: float, rows: NDArray[np.float32]
) -> None:
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        for axis in range(3):
            turned = transform[axis, 0] * x + transform[axis, 1] * y + transform[axis, 2] * z
            rows[i, axis] = turned + transform[axis, 3]
        rows[i, 3], rows[i, 4] = points[i, 3], lag
