"""Lidar models, and rigs of one or more lidars: beam patterns, mounting, timing and noise."""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray


class PointOrder(Enum):
    """The order in which a driver lists a sweep's points.

    The order matters because a full pillar keeps only some of its points.
    """

    COLUMNS_UPWARDS = auto()
    COLUMNS_DOWNWARDS = auto()
    COLUMNS_INTERLEAVED = auto()
    BEAMS_UPWARDS = auto()
    BEAMS_DOWNWARDS = auto()
    SHUFFLED = auto()


@dataclass(frozen=True)
class Lidar:
    """One spinning lidar. Lengths are in metres, and angles in radians.

    Attributes:
        position: The x, y and z in base_link.
        elevations: The elevation of each beam, in ascending order.
        view: The minimum and maximum azimuth.
        range_noise: The standard deviation of a measured range.
        dropout: The fraction of returns that are lost at random.
        ground_reach: The range at which returns from asphalt, hit at a grazing angle, fade out.
        divergence: The angular width of the part of a beam that still gives a return.
        beam_bias: The standard deviation of the beams' constant range offsets.
        edge_blur: The fraction of returns at an edge that fall between its two surfaces.
        second_returns: The fraction of rays that give two points.
        pitch: The tilt. A positive pitch looks down at the front.
        spin_s: The time of one rotation. It is negative for clockwise, and 0 fires all rays at
            once.
        start_azimuth: The azimuth at which a sweep begins.
        delay_s: The time from the stamp to the middle of the sweep.
        deskewed: Whether the points are corrected for the ego motion during the sweep.
        calibration_error: An error applied to the points: x, y and z, then roll, pitch and yaw in
            degrees.
        serial_number: Seeds the beams' range offsets, which are the same in every sweep.
        wobble: How far each column's beams are raised at random, as in a pattern that never repeats.
        min_range: The range within which the driver drops all returns.
        snow: The fraction of rays that end at a flake or a drop.
    """

    position: tuple[float, float, float]
    elevations: NDArray[np.float64]
    azimuth_step: float
    view: tuple[float, float] = (-np.pi, np.pi)
    range_noise: float = 0.02
    dropout: float = 0.02
    ground_reach: float = 60.0
    order: PointOrder = PointOrder.COLUMNS_UPWARDS
    divergence: float = 0.0
    beam_bias: float = 0.0
    edge_blur: float = 0.0
    second_returns: float = 0.0
    pitch: float = 0.0
    spin_s: float = 0.0
    start_azimuth: float = np.pi
    delay_s: float = 0.0
    deskewed: bool = True
    calibration_error: tuple[float, ...] = ()
    serial_number: int = 0
    wobble: float = 0.0
    min_range: float = 0.0
    snow: float = 0.0

    @property
    def ray_count(self) -> float:
        """The number of rays in one sweep."""
        return len(self.elevations) * (self.view[1] - self.view[0]) / self.azimuth_step


def _spread_beams(beams: int, low: float, high: float, focus: float) -> NDArray[np.float64]:
    """Return elevations from `low` to `high` degrees. A `focus` crowds them near the horizon."""
    even = np.linspace(low, high, beams)
    crowded = np.linspace(np.cbrt(low), np.cbrt(high), beams) ** 3
    return np.radians((1 - focus) * even + focus * crowded)


def build_standard_rig(beams: int = 64, height: float = 1.9, pitch: float = 0.0) -> list[Lidar]:
    """Build a rig of one lidar, `height` metres above the road and `pitch` degrees nose down."""
    elevations = _spread_beams(beams, -25, 12, 0.6)
    return [Lidar((1.0, 0.0, height), elevations, np.radians(0.2), pitch=np.radians(pitch))]


def build_random_rig(rng: Random, ceiling: float = math.inf) -> list[Lidar]:
    """Build a vehicle's rig: a main lidar of 16 to 128 beams, perhaps with others around it."""
    u = rng.uniform
    height = rng.choices([u(1.7, 2.2), u(1.2, 2.6), u(0.4, 1.2), u(2.6, 4)], [58, 34, 6, 2])[0]
    x, y, z = rng.choice([0.0, u(0, 1.6)]), u(-0.1, 0.1), min(height, ceiling - 0.4)
    main = _build_random_lidar(rng, (x, y, z))
    kind = rng.choices(["alone", "stacked", "ahead", "sides", "narrow"], [47, 18, 11, 11, 13])[0]
    half_view = np.radians(u(30, 60))
    if kind == "stacked" and len(main.elevations) <= 40:
        elevations = rng.choice([-main.elevations[::-1], main.elevations + 0.003])
        return [
            main,
            _derive_lidar(main, rng, position=(x, y, z - u(0.1, 0.25)), elevations=elevations),
        ]
    if kind == "narrow":
        return [replace(main, view=(-half_view, half_view))]
    if kind == "ahead":
        dense = _spread_beams(rng.randint(60, 130), -u(8, 13), u(5, 10), 0)
        view = (-half_view, half_view)
        ahead = _derive_lidar(
            main, rng, position=(x + 0.5, y, z - 0.2), elevations=dense, view=view
        )
        return rng.choice([[main, ahead], [ahead, main]])
    if kind == "sides":
        sparse, low = _spread_beams(16, -u(15, 40), u(2, 15), 0), z * u(0.4, 0.9)
        sides = [((x, -0.9, low), (-np.pi, 0.0)), ((x, 0.9, low), (0.0, np.pi))]
        others = [_derive_lidar(main, rng, position=p, elevations=sparse, view=v) for p, v in sides]
        return [main, *others]
    return [main]


def build_random_fixed_rig(rng: Random, ceiling: float = math.inf) -> list[Lidar]:
    """Build the rig of a pole or a wall: one lidar, high up and mostly tilted down."""
    u = rng.uniform
    lidar = _build_random_lidar(rng, (0.0, 0.0, min(u(2.5, 7), ceiling - 0.3)))
    half_view = rng.choice([np.pi, np.pi, np.radians(u(35, 90))])
    pitch = np.radians(rng.choice([0, u(3, 15), u(3, 15), u(15, 35)]))
    return [replace(lidar, pitch=pitch, view=(-half_view, half_view))]


def build_random_robot_rig(rng: Random) -> list[Lidar]:
    """Build a robot's rig: one low lidar that spins, or sees a dome or a narrow window."""
    u = rng.uniform
    height = rng.choices([u(0.25, 0.6), u(0.6, 1.2), u(1.2, 1.8)], [4, 5, 1])[0]
    lidar = _build_random_lidar(rng, (0.0, 0.0, height))
    lidar = replace(lidar, ground_reach=lidar.ground_reach * min(1.0, 0.3 + height / 2))
    kind = rng.choices(["any", "16 beams", "wide", "dome", "window"], [22, 25, 13, 27, 13])[0]
    if kind == "any":
        return [lidar]
    if kind == "16 beams":
        return [
            replace(lidar, elevations=_spread_beams(16, -15, 15, 0), azimuth_step=u(0.003, 0.007))
        ]
    view, pitch, is_irregular = lidar.view, 0.0, rng.random() < 0.75
    if kind == "wide":
        half, beams, step = u(20, 45), rng.choice([32, 64, 128]), rng.choice([0.35, 0.7])
        low, high, is_irregular = -half, half, False
    elif kind == "dome":  # upright or hanging, and often tilted to see the ground ahead
        low, high = rng.choices([(-7, 52), (-52, 7), (-u(0, 15), u(40, 60))], [6, 2, 2])[0]
        beams, step, pitch = rng.randint(32, 72), u(0.5, 1.1), rng.choice([0, u(-5, 25)])
    else:
        half, half_view = u(10, 38), np.radians(u(30, 65))
        low, high, beams, step = -half, half, rng.randint(48, 128), u(0.2, 0.5)
        view, pitch = (-half_view, half_view), rng.choice([0, u(-10, 15)])
    elevations = _spread_beams(beams, low, high, 0)
    wobble = (elevations[1] - elevations[0]) * is_irregular
    lidar = replace(lidar, elevations=elevations, azimuth_step=np.radians(step), wobble=wobble)
    return [replace(lidar, view=view, pitch=np.radians(pitch))]


def _derive_lidar(main: Lidar, rng: Random, **changes: Any) -> Lidar:
    """Return a further lidar of a rig. It turns out of phase, and is not calibrated exactly."""
    level = rng.choice([0.2, rng.random()])
    error = tuple(rng.gauss(0, level * sigma) for sigma in (0.04, 0.04, 0.02, 0.2, 0.2, 0.3))
    start = main.start_azimuth + rng.choice([0, np.pi, rng.uniform(-np.pi, np.pi)])
    delay = main.delay_s + rng.choice([0, rng.uniform(-0.03, 0.03)])
    changes |= {"start_azimuth": start, "delay_s": delay, "serial_number": rng.getrandbits(32)}
    return replace(main, calibration_error=error, **changes)


def _build_random_lidar(rng: Random, position: tuple[float, float, float]) -> Lidar:
    u = rng.uniform
    beams = rng.choice([16, 32, 32, 32, 40, 40, 64, 64, 64, 64, 128])
    even_fans = [(-15, 15, 0), (-30.7, 10.7, 0), (-22.5, 22.5, 0), (-24.8, 2, 0), (-17.6, 2.4, 0.4)]
    if rng.random() < 0.5:
        low, high, focus = rng.choice(even_fans)
    else:
        low, high, focus = -u(16, 26), u(7, 15), u(0.5, 0.9)
    steps = [0.1, 0.16, 0.2, 0.2, 0.2, 0.33] if beams < 128 else [0.2, 0.35, 0.4]
    spin_s = rng.choices([0.1, 0.05, 0.0], [8, 1, 1])[0]
    return Lidar(
        position,
        _spread_beams(beams, low, high, focus) + np.radians(u(-1.5, 0.5)),
        np.radians(rng.choice(steps)),
        range_noise=u(0.005, 0.035),
        dropout=rng.choice([0.01, u(0, 0.1), u(0, 0.3)]),
        ground_reach=u(25, 90),
        order=rng.choices(list(PointOrder), [15, 20, 17, 13, 27, 8])[0],
        divergence=rng.choice([0.0, u(0, 0.003)]),
        beam_bias=rng.choice([0.0, u(0, 0.035)]),
        edge_blur=rng.choice([0.0, u(0, 0.5)]),
        second_returns=rng.choices([0.0, u(0, 1), 1.0], [84, 6, 10])[0],
        spin_s=spin_s * rng.choice([-1, 1]),
        start_azimuth=rng.choice([np.pi, np.pi, u(-np.pi, np.pi)]),
        delay_s=spin_s * rng.choice([-0.5, 0, 0.5]),  # the stamp is the end, middle or start
        deskewed=rng.random() < 0.6,
        serial_number=rng.getrandbits(32),
    )
