"""The lanes and junctions of a street, and the paths that vehicles take through them."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.offline.simulation.street_layout import SideStreet
from transfusion_py.offline.simulation.terrain import wrap

Array = NDArray[np.float64]

MAIN_GREEN_S = 18.0
_SIGNAL_CYCLE_S, _ALL_RED_S = 28.0, 1.0
# The stop line lies this far before a junction.
_STOP_LINE_M = 2.0
_ENDLESS_M = 1e7
_CURVE = np.linspace(0, 1, 24)[:, None]


class Lane(NamedTuple):
    """A straight lane through the point (x, y), along one of the axes."""

    x: float
    y: float
    yaw: float

    def locate(self, pose: Array) -> tuple[float, float]:
        """Return how far the lane's point lies ahead and to the left of a pose."""
        dx, dy, cos, sin = self.x - pose[0], self.y - pose[1], math.cos(pose[2]), math.sin(pose[2])
        return wrap(dx * round(cos) + dy * round(sin)), wrap(dy * round(cos) - dx * round(sin))


@dataclass(frozen=True)
class RoadMap:
    """What road users know of the street. The main road runs along y = 0.

    Attributes:
        half_road: Half the width of the main road, in metres.
        lanes: The lanes that a vehicle may turn or change into.
        green_since_s: The time at which the main road's signals turned green.
    """

    half_road: float
    side_streets: list[SideStreet]
    lanes: list[Lane]
    green_since_s: float

    def is_on_road(self, x: float, y: float) -> bool:
        """Return whether a place is on the main road or on a side street."""
        on_side_street = any(abs(wrap(x - at)) < half + 0.4 for at, half in self.side_streets)
        return on_side_street or abs(wrap(y)) < self.half_road + 0.4

    def is_in_junction(self, poses: Array, length: float) -> NDArray[np.bool_]:
        """Return, for each pose, whether a vehicle of this length is past a stop line."""
        reach, inside = length / 2 + _STOP_LINE_M, np.zeros(len(poses), np.bool_)
        for x, half_width in self.side_streets:
            inside |= abs(wrap(poses[:, 0] - x)) < half_width + reach
        return inside & (abs(wrap(poses[:, 1])) < self.half_road + reach)

    def is_green(self, yaw: float, time_s: float) -> bool:
        """Return whether traffic with this heading may enter a junction."""
        phase = (time_s - self.green_since_s) % _SIGNAL_CYCLE_S
        if abs(math.cos(yaw)) > abs(math.sin(yaw)):
            return phase < MAIN_GREEN_S
        return MAIN_GREEN_S + _ALL_RED_S < phase < _SIGNAL_CYCLE_S - _ALL_RED_S


@dataclass(frozen=True)
class Path:
    """A line to drive along: straight, perhaps through one curve, and then straight for ever.

    Attributes:
        distances: The distance from the start to each pose, in metres.
        poses: The x, y and yaw of each point on the line.
        curve: The distances at which the curve begins and ends.
        curve_speed: The maximum speed in the curve, in m/s.
    """

    distances: Array
    poses: Array
    curve: tuple[float, float] = (0.0, 0.0)
    curve_speed: float = math.inf

    @classmethod
    def straight(cls, start: Array) -> "Path":
        """Build the path that keeps its lane."""
        end = start + np.append(_ENDLESS_M * _get_direction(start[2]), 0)
        return cls(np.array([0, _ENDLESS_M]), np.array([start, end]))

    @classmethod
    def lane_change(cls, start: Array, left: float, length: float) -> "Path":
        """Build a path that moves `left` metres sideways within the next `length` metres."""
        ahead, aside = _get_direction(start[2]), _get_direction(start[2] + math.pi / 2)
        shift = left * _CURVE**2 * (3 - 2 * _CURVE)
        yaws = start[2] + np.arctan(left / length * 6 * _CURVE * (1 - _CURVE))
        places = start[:2] + (0.1 + length * _CURVE) * ahead + shift * aside
        return cls._from_curve(start, np.hstack([places, yaws]), math.inf)

    @classmethod
    def turn(cls, start: Array, corner_m: float, side: int, radius: float) -> "Path":
        """Build a 90° turn at a corner `corner_m` ahead. `side` is 1 for left, and -1 for right."""
        ahead, aside = _get_direction(start[2]), _get_direction(start[2] + side * math.pi / 2)
        angles = _CURVE * math.pi / 2
        forwards, sideways = corner_m - radius * (1 - np.sin(angles)), radius * (1 - np.cos(angles))
        places = start[:2] + forwards * ahead + sideways * aside
        speed = math.sqrt(3.0 * radius)  # at 3 m/s² sideways
        return cls._from_curve(start, np.hstack([places, start[2] + side * angles]), speed)

    @classmethod
    def _from_curve(cls, start: Array, curve: Array, speed: float) -> "Path":
        poses = np.vstack([start, curve, cls.straight(curve[-1]).poses[-1]])
        distances = np.append(0, np.linalg.norm(np.diff(poses[:, :2], axis=0), axis=1).cumsum())
        return cls(distances, poses, (distances[1], distances[-2]), speed)

    def interpolate(self, distances: Any) -> Array:
        """Return the poses at these distances from the start."""
        return np.stack([np.interp(distances, self.distances, c) for c in self.poses.T], axis=-1)


def _get_direction(yaw: float) -> Array:
    """Return the unit vector of the axis that is nearest to a heading."""
    return np.array([round(math.cos(yaw)), round(math.sin(yaw))], np.float64)
