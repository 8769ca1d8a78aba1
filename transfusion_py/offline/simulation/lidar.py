"""Lidars and the rigs that carry them: beam patterns, mounting, noise."""

from dataclasses import dataclass, replace
from random import Random

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Lidar:
    """One scanner, upright. Angles are in radians."""

    position: tuple[float, float, float]  # in base_link
    elevations: NDArray[np.float64]  # rising
    azimuth_step: float
    view: tuple[float, float] = (-np.pi, np.pi)
    range_noise: float = 0.02
    dropout: float = 0.02
    ground_reach: float = 60.0  # asphalt at a grazing angle fades out about here
    beam_by_beam: bool = False  # the order of its points; otherwise column by column


def _elevations(beams: int, low: float, high: float, focus: float) -> NDArray[np.float64]:
    """From `low` to `high` degrees. With a `focus` above 0 they crowd near the horizon."""
    even = np.linspace(-1, np.cbrt(high / -low) if focus else high / -low, beams)
    if not focus:
        return np.radians(even * -low)
    crowded = (1 - focus) * np.linspace(low, high, beams) + focus * even**3 * -low
    return np.radians(crowded)


def standard_rig(beams: int = 64, height: float = 1.9) -> list[Lidar]:
    """One spinning lidar on the roof."""
    return [Lidar((1.0, 0.0, height), _elevations(beams, -25, 12, 0.6), np.radians(0.2))]


def random_rig(rng: Random) -> list[Lidar]:
    """A roof lidar of 16 to 128 beams at 1.2 to 2.5 m, perhaps with others around it."""
    u = rng.uniform
    beams = rng.choice([16, 32, 32, 40, 64, 64, 64, 128])
    low, high, focus = rng.choice(
        [(-15, 15, 0), (-30.7, 10.7, 0), (-22.5, 22.5, 0), (-24.8, 2, 0)]
        + [(-u(16, 26), u(7, 15), u(0.5, 0.85))] * 4
    )
    height = u(1.2, 2.5) if rng.random() < 0.5 else u(1.7, 2.1)
    main = Lidar(
        (u(0, 1.6), u(-0.1, 0.1), height),
        _elevations(beams, low, high, focus) + np.radians(u(-0.5, 0.5)),
        np.radians(rng.choice([0.16, 0.2, 0.2, 0.35] if beams < 128 else [0.2, 0.35, 0.4])),
        range_noise=u(0.005, 0.035),
        dropout=rng.choice([0.01, u(0, 0.1), u(0, 0.35)]),
        ground_reach=u(25, 90),
        beam_by_beam=rng.random() < 0.4,
    )
    x, y, z = main.position
    extra = rng.random()
    if extra < 0.25 and beams <= 40:  # a second one, upside down beneath the first
        below = -main.elevations[::-1] if rng.random() < 0.5 else main.elevations + 0.003
        return [main, replace(main, position=(x, y, z - u(0.1, 0.25)), elevations=below)]
    if extra < 0.4:  # a dense one that looks ahead
        half = np.radians(u(30, 60))
        dense = _elevations(rng.randint(60, 130), -u(8, 13), u(5, 10), 0)
        ahead = replace(main, position=(x + 0.5, y, z - 0.2), elevations=dense, view=(-half, half))
        return rng.choice([[main, ahead], [ahead, main]])
    if extra < 0.55:  # a short-sighted one at each side
        sparse = _elevations(16, -u(15, 40), u(2, 15), 0)
        views = {-0.7: (-np.pi, 0.0), 0.7: (0.0, np.pi)}
        return [main] + [
            replace(main, position=(x, side, z - 0.3), elevations=sparse, view=view)
            for side, view in views.items()
        ]
    return [main]
