"""How vehicles and riders plan: they follow, brake, wait at signals, change lanes and turn."""

import math
from collections.abc import Iterator
from random import Random

import numpy as np
from numba import float64
from numpy.typing import NDArray

from transfusion_py.kernels.jit import kernel, writes
from transfusion_py.offline.simulation.motion.roads import Path, RoadMap
from transfusion_py.offline.simulation.motion.schedule import (
    PLAN_STEPS,
    PLAN_TIMES,
    ROUND_STEPS,
    STEP_S,
    Schedule,
)
from transfusion_py.offline.simulation.terrain import PERIOD

Array = NDArray[np.float64]

_LOOK_AHEAD_S = 4.0  # a plan keeps its speed for this long before it brakes
# A plan is made this much longer if it has to end beyond a junction.
_JUNCTION_M = 40.0
# After this many rounds, a driver gives up waiting to turn.
_PATIENCE_ROUNDS = 12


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
    profile: Array,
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
        pose: Array,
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

    def _obeys_signals(self, trajectory: Array, time_s: float) -> bool:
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
