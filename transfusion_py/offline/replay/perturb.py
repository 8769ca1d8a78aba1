"""Seeded perturbations of a cloud, such as noise or a rotation, for `--perturb` and training."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from transfusion_py.errors import ConfigError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.transforms import Transform

_GROUND_CELL_M = 2.0
_STRAY_RANGE_M = 60.0


@dataclass(frozen=True)
class PerturbedCloud:
    """A perturbed cloud, with the transform applied to its points and the error in its pose."""

    points: NDArray[np.float32]  # finite x, y, z, then any other columns
    transform: Transform = field(default_factory=lambda: np.eye(4))  # applied to the points so far
    pose_error: Transform = field(default_factory=lambda: np.eye(4))
    dropped: bool = False

    def select_points(self, which: NDArray[np.bool_]) -> "PerturbedCloud":
        """Return the cloud with only these points."""
        return replace(self, points=self.points.compress(which, axis=0))

    def transformed(self, transform: Transform) -> "PerturbedCloud":
        """Return the cloud with its points transformed."""
        points, (x, y, z) = self.points.copy(), self.points[:, :3].T.copy()
        for axis, (a, b, c, shift) in enumerate(transform[:3].astype(np.float32)):
            points[:, axis] = a * x + b * y + c * z + shift
        return replace(self, points=points, transform=transform @ self.transform)

    @property
    def pose_correction(self) -> Transform:
        """The transform T for which `original_pose @ T` is the pose of these points."""
        return self.pose_error @ np.linalg.inv(self.transform)


def dropout(sweep: PerturbedCloud, rng: Generator, share: float) -> PerturbedCloud:
    """Drop each point with the probability `share`."""
    return sweep.select_points(rng.random(len(sweep.points)) >= share)


def subsample(sweep: PerturbedCloud, rng: Generator, count: float) -> PerturbedCloud:
    """Keep this many points, in their order."""
    return sweep.select_points(rng.permutation(len(sweep.points)) < count)


def jitter(sweep: PerturbedCloud, rng: Generator, sigma_m: float) -> PerturbedCloud:
    """Add Gaussian noise to x, y and z."""
    points = sweep.points.copy()
    points[:, :3] += rng.standard_normal((len(points), 3), np.float32) * np.float32(sigma_m)
    return replace(sweep, points=points)


def stray(sweep: PerturbedCloud, rng: Generator, count: float) -> PerturbedCloud:
    """Add points in thin air and under the ground, as from dust, rain and reflections."""
    extra = np.zeros((int(count), sweep.points.shape[1]), np.float32)
    bearing, distance = rng.uniform(-np.pi, np.pi, len(extra)), rng.random(len(extra))
    extra[:, 0] = np.cos(bearing) * distance * _STRAY_RANGE_M
    extra[:, 1] = np.sin(bearing) * distance * _STRAY_RANGE_M
    extra[:, 2] = rng.uniform(-2, 4, len(extra))
    return replace(sweep, points=np.concatenate([sweep.points, extra]))


def crop_range(sweep: PerturbedCloud, rng: Generator, metres: float) -> PerturbedCloud:
    """Keep the points within this distance, seen from above."""
    return sweep.select_points(np.hypot(sweep.points[:, 0], sweep.points[:, 1]) <= metres)


def crop_view(sweep: PerturbedCloud, rng: Generator, degrees: float) -> PerturbedCloud:
    """Keep a field of view this wide, centred on +x."""
    bearings = np.degrees(np.arctan2(sweep.points[:, 1], sweep.points[:, 0], dtype=np.float64))
    return sweep.select_points(abs(bearings) <= degrees / 2)


def remove_ground(sweep: PerturbedCloud, rng: Generator, metres: float) -> PerturbedCloud:
    """Drop the points that lie less than `metres` above the lowest one of their 2 m square."""
    squares = np.clip(sweep.points[:, :2] // _GROUND_CELL_M, -1e6, 1e6).astype(np.int64)
    unique, square = np.unique(squares[:, 0] * 2**32 + squares[:, 1], return_inverse=True)
    lowest = np.full(len(unique), np.inf, np.float32)
    np.minimum.at(lowest, square, sweep.points[:, 2])
    return sweep.select_points(sweep.points[:, 2] >= lowest[square] + metres)


def rotate(sweep: PerturbedCloud, rng: Generator, yaw: float, tilt: float = 0) -> PerturbedCloud:
    """Turn by up to `yaw` degrees either way, and roll and pitch by up to `tilt`."""
    return sweep.transformed(
        transforms.from_euler(0, 0, 0, *rng.uniform(-1, 1, 3) * (tilt, tilt, yaw))
    )


def shift(
    sweep: PerturbedCloud, rng: Generator, sigma_m: float, sigma_z_m: float = 0
) -> PerturbedCloud:
    """Shift the whole sweep by a Gaussian step."""
    return sweep.transformed(transforms.from_euler(*rng.normal(0, (sigma_m, sigma_m, sigma_z_m))))


def flip(sweep: PerturbedCloud, rng: Generator, chance: float = 1) -> PerturbedCloud:
    """Exchange left and right with this chance."""
    return sweep.transformed(np.diag([1.0, -1.0, 1.0, 1.0])) if rng.random() < chance else sweep


def scale(sweep: PerturbedCloud, rng: Generator, share: float) -> PerturbedCloud:
    """Grow or shrink by up to this share."""
    return sweep.transformed(np.diag([1 + rng.uniform(-share, share)] * 3 + [1.0]))


def pose_noise(
    sweep: PerturbedCloud, rng: Generator, sigma_m: float, degrees: float = 0
) -> PerturbedCloud:
    """Add Gaussian noise to the pose's position and heading. The points stay."""
    x, y, z, yaw = rng.normal(0, (sigma_m, sigma_m, sigma_m, degrees))
    return replace(sweep, pose_error=sweep.pose_error @ transforms.from_euler(x, y, z, yaw=yaw))


def frame_drop(sweep: PerturbedCloud, rng: Generator, chance: float) -> PerturbedCloud:
    """Drop the whole sweep with the probability `chance`."""
    return replace(sweep, dropped=sweep.dropped or rng.random() < chance)


class _Operation(NamedTuple):
    apply: Callable[..., PerturbedCloud]
    usage: str
    max_values: tuple[float, ...]  # the maximum of each argument. The minimum is 0
    required: int = 1  # the number of arguments that must be given


OPERATIONS = {
    "dropout": _Operation(dropout, "SHARE", (1,)),
    "subsample": _Operation(subsample, "POINTS", (1e9,)),
    "jitter": _Operation(jitter, "METRES", (100,)),
    "stray": _Operation(stray, "POINTS", (5e6,)),
    "range": _Operation(crop_range, "METRES", (1e6,)),
    "fov": _Operation(crop_view, "DEGREES", (360,)),
    "ground": _Operation(remove_ground, "METRES", (100,)),
    "rotate": _Operation(rotate, "DEGREES[,TILT]", (180, 45)),
    "shift": _Operation(shift, "METRES[,Z]", (1000, 100)),
    "flip": _Operation(flip, "CHANCE", (1,), required=0),
    "scale": _Operation(scale, "SHARE", (0.9,)),
    "pose-noise": _Operation(pose_noise, "METRES[,DEGREES]", (1000, 180)),
    "frame-drop": _Operation(frame_drop, "CHANCE", (1,)),
}


class Perturbation:
    """A sequence of perturbations, each written as `name:number,number`."""

    def __init__(self, steps: Sequence[str], seed: int = 0) -> None:
        self._steps = [_parse_step(step) for step in steps]
        self._seed = seed

    def __call__(self, points: NDArray[np.float32], stamp_ns: int) -> PerturbedCloud:
        """Perturb one sweep. The result depends on the seed, the stamp and the points alone."""
        sweep = PerturbedCloud(points)
        for i, (operation, arguments) in enumerate(self._steps):
            rng = np.random.default_rng([self._seed % 2**64, stamp_ns % 2**64, i])
            sweep = operation.apply(sweep, rng, *arguments)
        return sweep


def _parse_step(step: str) -> tuple[_Operation, list[float]]:
    name, _, numbers = step.partition(":")
    if name not in OPERATIONS:
        known = ", ".join(f"{name}:{operation.usage}" for name, operation in OPERATIONS.items())
        raise ConfigError(f"There is no perturbation '{name}'. Choose from {known}.")
    operation = OPERATIONS[name]
    try:
        arguments = [float(number) for number in numbers.split(",")] if numbers else []
    except ValueError:
        arguments = [math.nan]
    in_range = all(0 <= a <= high for a, high in zip(arguments, operation.max_values, strict=False))
    if not (in_range and operation.required <= len(arguments) <= len(operation.max_values)):
        limits = " and ".join(f"0 to {high:g}" for high in operation.max_values)
        raise ConfigError(
            f"The perturbation '{step}' is wrong. Write {name}:{operation.usage} ({limits})."
        )
    return operation, arguments
