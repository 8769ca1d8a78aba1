"""The lanes and junctions of a street, and how vehicles and riders plan their ways through them.

They follow, brake, wait at signals, change lanes and turn.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numba import float64
from numpy.typing import NDArray

from transfusion_py.geometry import Values
from transfusion_py.kernels.jit import kernel, writes
from transfusion_py.offline.simulation.motion import (
    PLAN_STEPS,
    PLAN_TIMES,
    ROUND_STEPS,
    STEP_S,
    Schedule,
)
from transfusion_py.offline.simulation.street_layout import SideStreet
from transfusion_py.offline.simulation.terrain import PERIOD, wrap

MAIN_GREEN_S = 18.0
_SIGNAL_CYCLE_S, _ALL_RED_S = 28.0, 1.0
# The stop line lies this far before a junction.
_STOP_LINE_M = 2.0
_ENDLESS_M = 1e7
_CURVE = np.linspace(0, 1, 24)[:, None]

_LOOK_AHEAD_S = 4.0  # a plan keeps its speed for this long before it brakes
# A plan is made this much longer if it has to end beyond a junction.
_JUNCTION_M = 40.0
# After this many rounds, a driver gives up waiting to turn.
_PATIENCE_ROUNDS = 12


class Lane(NamedTuple):
    """A straight lane through the point (x, y), along one of the axes."""

    x: float
    y: float
    yaw: float

    def locate(self, pose: Values) -> tuple[float, float]:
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

    def is_in_junction(self, poses: Values, length: float) -> NDArray[np.bool_]:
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

    distances: Values
    poses: Values
    curve: tuple[float, float] = (0.0, 0.0)
    curve_speed: float = math.inf

    @classmethod
    def straight(cls, start: Values) -> "Path":
        """Build the path that keeps its lane."""
        end = start + np.append(_ENDLESS_M * _get_direction(start[2]), 0)
        return cls(np.array([0, _ENDLESS_M]), np.array([start, end]))

    @classmethod
    def lane_change(cls, start: Values, left: float, length: float) -> "Path":
        """Build a path that moves `left` metres sideways within the next `length` metres."""
        ahead, aside = _get_direction(start[2]), _get_direction(start[2] + math.pi / 2)
        shift = left * _CURVE**2 * (3 - 2 * _CURVE)
        yaws = start[2] + np.arctan(left / length * 6 * _CURVE * (1 - _CURVE))
        places = start[:2] + (0.1 + length * _CURVE) * ahead + shift * aside
        return cls._from_curve(start, np.hstack([places, yaws]), math.inf)

    @classmethod
    def turn(cls, start: Values, corner_m: float, side: int, radius: float) -> "Path":
        """Build a 90° turn at a corner `corner_m` ahead. `side` is 1 for left, and -1 for right."""
        ahead, aside = _get_direction(start[2]), _get_direction(start[2] + side * math.pi / 2)
        angles = _CURVE * math.pi / 2
        forwards, sideways = corner_m - radius * (1 - np.sin(angles)), radius * (1 - np.cos(angles))
        places = start[:2] + forwards * ahead + sideways * aside
        speed = math.sqrt(3.0 * radius)  # at 3 m/s² sideways
        return cls._from_curve(start, np.hstack([places, start[2] + side * angles]), speed)

    @classmethod
    def _from_curve(cls, start: Values, curve: Values, speed: float) -> "Path":
        poses = np.vstack([start, curve, cls.straight(curve[-1]).poses[-1]])
        distances = np.append(0, np.linalg.norm(np.diff(poses[:, :2], axis=0), axis=1).cumsum())
        return cls(distances, poses, (distances[1], distances[-2]), speed)

    def interpolate(self, distances: Any) -> Values:
        """Return the poses at these distances from the start."""
        return np.stack([np.interp(distances, self.distances, c) for c in self.poses.T], axis=-1)


def _get_direction(yaw: float) -> Values:
    """Return the unit vector of the axis that is nearest to a heading."""
    return np.array([round(math.cos(yaw)), round(math.sin(yaw))], np.float64)


@kernel(*[float64] * 8, writes(float64, 2))
def _fill_speed_profile(
    speed: float,
    target: float,
    acceleration: float,
    braking: float,
    stop_m: float,
    curve_start_m: float,
    curve_end_m: float,
    curve_speed: float,
    profile: Values,
) -> None:
    """Fill `profile` with the distance and the speed at each step.

    The vehicle approaches the speed `target`, slows down for the curve, and stops at `stop_m`.
    """
    distance = 0.0
    for step in range(len(profile)):
        profile[step, 0], profile[step, 1] = distance, speed
        distance = min(distance + speed * STEP_S, stop_m)
        speed = min(max(target, speed - braking * STEP_S), speed + acceleration * STEP_S)
        speed = min(speed, np.sqrt(2 * braking * (stop_m - distance)))
        if distance < curve_end_m:
            to_curve = max(curve_start_m - distance, 0.0)
            speed = min(speed, np.sqrt(curve_speed**2 + 2 * braking * to_curve))


class Driver:
    """Plans the motion of one vehicle or rider.

    In each round (one second), the driver reserves the best free trajectory in the `Schedule`.
    `row` is its index there. `speed` is its preferred speed on an empty road, in m/s. It may turn
    at junctions from the time `turns_from_s` on.
    """

    def __init__(
        self,
        row: int,
        pose: Values,
        length: float,
        speed: float,
        turns_from_s: float,
        roads: RoadMap,
        rng: Random,
    ) -> None:
        self._row, self._length, self._roads, self._rng = row, length, roads, rng
        self._usual_speed = self._wanted_speed = speed
        self._turns_from_s = turns_from_s
        self._acceleration, self._braking = rng.uniform(1.2, 2.8), rng.uniform(2.0, 4.5)
        self._headway_s, self._gap_m = rng.uniform(0.4, 0.9), rng.uniform(0.8, 2.5)
        self._path = Path.straight(pose)
        self._profile = np.zeros((1, 2))  # distance along the path, and speed, from now on
        self._pause_rounds = self._waited_rounds = 0

    def plan(self, schedule: Schedule) -> None:
        """Plan for the round that begins at the schedule's time."""
        self._profile = self._profile[min(ROUND_STEPS, len(self._profile) - 1) :]
        distance, speed = self._profile[0]
        self._waited_rounds = 0 if speed else self._waited_rounds + 1
        self._vary_intent(schedule.time_s)
        if self._pause_rounds:  # the old plan ends with a stop
            self._pause_rounds -= 1
            return
        new_path = self._propose_path(schedule, distance, speed)
        if new_path and self._try_path(schedule, new_path, 0.0):
            return
        self._try_path(schedule, self._path, distance)

    def _vary_intent(self, time_s: float) -> None:
        """Now and then, choose another speed, or stop for a while as a taxi or a van would."""
        if self._rng.random() < 0.15:
            self._wanted_speed = self._usual_speed * self._rng.uniform(0.55, 1.15)
        if self._rng.random() < 0.004 and time_s > 0:
            self._pause_rounds = self._rng.randint(8, 14)

    def _propose_path(self, schedule: Schedule, distance: float, speed: float) -> Path | None:
        """Return a turn or a lane change now and then, or a way on after waiting too long."""
        rng, (curve_start, curve_end) = self._rng, self._path.curve
        pose = schedule.trajectories[self._row, 0].copy()
        if distance < curve_end:
            gives_up = distance <= curve_start and self._waited_rounds > _PATIENCE_ROUNDS
            return Path.straight(pose) if gives_up else None
        if not self._roads.lanes:
            return None
        lane = rng.choice(self._roads.lanes)
        (ahead, left), side = lane.locate(pose), round(math.sin(lane.yaw - pose[2]))
        eagerness = 0.25 if abs(math.cos(pose[2])) > 0.5 else 0.9  # side streets have a short green
        if side and schedule.time_s >= self._turns_from_s and rng.random() < eagerness:
            radius, corner_m = rng.uniform(5, 8), ahead % PERIOD
            if 1 < corner_m - radius - speed**2 / (2 * self._braking) < 35:
                return Path.turn(pose, corner_m, side, radius)
        is_beside = math.cos(lane.yaw - pose[2]) > 0.9 and 2 < abs(left) < 4.5
        if is_beside and speed > 3 and rng.random() < 0.4:
            return Path.lane_change(pose, left, max(3.5 * speed, 3 * self._length, 15))
        return None

    def _try_path(self, schedule: Schedule, path: Path, start: float) -> bool:
        """Reserve the first free speed profile along a path, from `start` metres on."""
        speed, profile = self._profile[0, 1], np.empty((PLAN_STEPS, 2))
        curve_start, curve_end = (distance - start for distance in path.curve)
        for target, stop_m in self._list_speeds_and_stops(speed):
            if curve_start < stop_m < curve_end:
                continue
            limits = (self._acceleration, self._braking, stop_m, curve_start, curve_end)
            _fill_speed_profile(speed, target, *limits, path.curve_speed, profile)
            if profile[-2, 1] > 0:
                continue
            trajectory = path.interpolate(start + profile[:, 0])
            if not self._obeys_signals(trajectory, schedule.time_s):
                continue
            margins = np.full((PLAN_STEPS, 2), 0.05)
            margins[:, 0] = self._gap_m + self._headway_s * profile[:, 1] / 2
            if schedule.try_reserve(self._row, trajectory, max(speed, target), margins):
                self._path, self._profile = path, profile + np.array([start, 0])
                return True
        return False

    def _list_speeds_and_stops(self, speed: float) -> Iterator[tuple[float, float]]:
        """Yield target speeds with distances to stop at, in order of preference."""
        wanted = self._wanted_speed
        for target in (
            wanted,
            *(other for other in (speed + 2, speed, speed - 2) if 2 < other < wanted),
        ):
            stop_m = target * _LOOK_AHEAD_S + max(speed, target) ** 2 / (2 * self._braking)
            yield target, stop_m
            yield target, stop_m + _JUNCTION_M
        # Last, try to move up in a queue: stop a little beyond the end of the current plan.
        planned_m = self._profile[-1, 0] - self._profile[0, 0]
        for extra_m in (24, 12, 6, 3, 1.5):
            yield min(wanted, max(speed, 4.0)), planned_m + extra_m

    def _obeys_signals(self, trajectory: Values, time_s: float) -> bool:
        """Return whether a trajectory enters junctions only on green, and stops in none."""
        inside = self._roads.is_in_junction(trajectory, self._length)
        entries = np.flatnonzero(inside[1:] & ~inside[:-1])
        return not inside[-1] and all(
            self._roads.is_green(trajectory[step, 2], time_s + step * STEP_S) for step in entries
        )


class ConstantSpeedDriver:
    """Drives along +x at one speed. Nobody else may stop in its lane, so it never has to brake."""

    def __init__(self, row: int, speed: float) -> None:
        self._row, self._speed = row, speed

    def plan(self, schedule: Schedule) -> None:
        """Extend the trajectory to the end of the schedule."""
        steps = np.outer(PLAN_TIMES, (self._speed, 0, 0))
        schedule.reserve(self._row, schedule.trajectories[self._row, 0] + steps, self._speed)
