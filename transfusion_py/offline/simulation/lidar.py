"""Lidar models, and rigs of one or more lidars: beam patterns, mounting, timing and noise."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from random import Random

import numpy as np
from numpy.typing import NDArray


class Order(Enum):
    """The order in which a driver lists a sweep's points. It decides which a full pillar keeps."""

    COLUMNS_UPWARDS = auto()
    COLUMNS_DOWNWARDS = auto()
    COLUMNS_INTERLEAVED = auto()
    BEAMS_UPWARDS = auto()
    BEAMS_DOWNWARDS = auto()
    SHUFFLED = auto()


@dataclass(frozen=True)
class Lidar:
    """One spinning lidar. Lengths are in metres, and angles in radians."""

    position: tuple[float, float, float]  # in base_link
    elevations: NDArray[np.float64]  # rising
    azimuth_step: float
    view: tuple[float, float] = (-np.pi, np.pi)
    range_noise: float = 0.02
    dropout: float = 0.02
    ground_reach: float = 60.0  # asphalt at a grazing angle fades out about here
    order: Order = Order.COLUMNS_UPWARDS
    divergence: float = 0.0  # the part of a beam's width that still gives a return
    beam_bias: float = 0.0  # how far the beams' calibrations disagree on a range (m)
    edge_blur: float = 0.0  # the share of returns at an edge that fall between its two surfaces
    second_returns: float = 0.0  # the share of rays that give two points
    pitch: float = 0.0  # positive looks down ahead
    spin_s: float = 0.0  # the time of one turn; negative is clockwise, and 0 takes all at once
    start_azimuth: float = np.pi  # where a sweep begins
    delay_s: float = 0.0  # from the stamp to the middle of the sweep
    deskewed: bool = True  # whether the points are corrected for the ego motion during the sweep


def _spread_beams(beams: int, low: float, high: float, focus: float) -> NDArray[np.float64]:
    """Return elevations from `low` to `high` degrees. A `focus` crowds them near the horizon."""
    even = np.linspace(low, high, beams)
    crowded = np.linspace(np.cbrt(low), np.cbrt(high), beams) ** 3
    return np.radians((1 - focus) * even + focus * crowded)


def standard_rig(beams: int = 64, height: float = 1.9, pitch: float = 0.0) -> list[Lidar]:
    """Build a rig of one lidar, `height` metres above the road and `pitch` degrees nose down."""
    elevations = _spread_beams(beams, -25, 12, 0.6)
    return [Lidar((1.0, 0.0, height), elevations, np.radians(0.2), pitch=np.radians(pitch))]


def random_rig(rng: Random) -> list[Lidar]:
    """A main lidar of 16 to 128 beams, mostly on a car's roof, perhaps with others around it."""
    u, main = rng.uniform, _random_lidar(rng)
    x, y, z = main.position
    kind = rng.choices(["alone", "stacked", "ahead", "sides", "narrow"], [55, 10, 12, 13, 10])[0]
    if kind == "stacked" and len(main.elevations) <= 40:
        upside_down, offset = -main.elevations[::-1], main.elevations + 0.003
        below = (x, y, z - u(0.1, 0.25))
        return [main, replace(main, position=below, elevations=rng.choice([upside_down, offset]))]
    half_view = np.radians(u(30, 60))
    if kind == "narrow":
        return [replace(main, view=(-half_view, half_view))]
    if kind == "ahead":
        ahead = replace(
            main,
            position=(x + 0.5, y, z - 0.2),
            elevations=_spread_beams(rng.randint(60, 130), -u(8, 13), u(5, 10), 0),
            view=(-half_view, half_view),
        )
        return rng.choice([[main, ahead], [ahead, main]])
    if kind == "sides":
        sparse = _spread_beams(16, -u(15, 40), u(2, 15), 0)
        height = z * u(0.4, 0.9)
        right = replace(main, position=(x, -0.9, height), elevations=sparse, view=(-np.pi, 0.0))
        return [main, right, replace(right, position=(x, 0.9, height), view=(0.0, np.pi))]
    return [main]


def _random_lidar(rng: Random) -> Lidar:
    u = rng.uniform
    beams = rng.choice([16, 32, 32, 40, 40, 64, 64, 64, 64, 128])
    even_fans = [(-15, 15, 0), (-30.7, 10.7, 0), (-22.5, 22.5, 0), (-24.8, 2, 0), (-17.6, 2.4, 0.4)]
    if rng.random() < 0.5:
        low, high, focus = rng.choice(even_fans)
    else:
        low, high, focus = -u(16, 26), u(7, 15), u(0.5, 0.9)
    heights = [u(1.7, 2.2), u(1.2, 2.6), u(0.5, 1.2), u(2.6, 6)]
    steps = [0.1, 0.16, 0.2, 0.2, 0.2, 0.33] if beams < 128 else [0.2, 0.35, 0.4]
    return Lidar(
        (rng.choice([0.0, u(0, 1.6)]), u(-0.1, 0.1), rng.choices(heights, [58, 36, 3, 3])[0]),
        _spread_beams(beams, low, high, focus) + np.radians(u(-1.5, 0.5)),
        np.radians(rng.choice(steps)),
        range_noise=u(0.005, 0.035),
        dropout=rng.choice([0.01, u(0, 0.1), u(0, 0.3)]),
        ground_reach=u(25, 90),
        order=rng.choices(list(Order), [15, 20, 17, 13, 27, 8])[0],
        divergence=rng.choice([0.0, u(0, 0.003)]),
        beam_bias=rng.choice([0.0, u(0, 0.035)]),
        edge_blur=rng.choice([0.0, u(0, 0.5)]),
        second_returns=rng.choices([0.0, u(0, 1)], [9, 1])[0],
    )
