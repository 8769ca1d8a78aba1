"""How pedestrians plan: they walk, pause, change direction, avoid each other and cross the road."""

import math
from random import Random

import numpy as np
from numpy.typing import NDArray

from transfusion_py.offline.simulation.motion.roads import RoadMap
from transfusion_py.offline.simulation.motion.schedule import (
    PLAN_TIMES,
    ROUND_STEPS,
    STEP_S,
    Schedule,
)
from transfusion_py.offline.simulation.street_layout import QUARTER_TURN
from transfusion_py.offline.simulation.terrain import wrap

Array = NDArray[np.float64]

_ACCELERATION = 1.5  # m/s²
_YAW_RATE = 2.0  # rad/s
_MARGINS_M = np.array([0.2, 0.2])
_ATTEMPTS = 8
_PATIENCE_ROUNDS = 12
# Only people within this distance of the kerb start to cross the road.
_NEAR_KERB_M = 7.0


class Walker:
    """Plans for one pedestrian, a few seconds' walk at a time."""

    def __init__(self, row: int, speed: float, roads: RoadMap, rng: Random) -> None:
        self._row, self._usual_speed, self._roads, self._rng = row, speed, roads, rng
        # The planned speed at each step from now on.
        self._speeds = np.zeros(1)
        # The number of rounds spent waiting for a gap in the traffic.
        self._kerb_rounds = 0

    def plan(self, schedule: Schedule) -> None:
        """Choose the next walk when the present one is about to end, or pause."""
        self._speeds = self._speeds[min(ROUND_STEPS, len(self._speeds) - 1) :]
        pause_chance = 0.08 if self._speeds[0] else 0.4
        if self._speeds[2 * ROUND_STEPS :].any() or self._rng.random() < pause_chance:
            return
        pose = schedule.trajectories[self._row, 0]
        if self._kerb_rounds or self._wants_to_cross(pose):
            self._kerb_rounds = (self._kerb_rounds + 1) % _PATIENCE_ROUNDS
            walks = (self._choose_crossing(pose) for _ in range(_ATTEMPTS))
        else:
            walks = (self._choose_walk(pose, attempt) for attempt in range(_ATTEMPTS))
        for walk in walks:
            trajectory, speeds = self._build_trajectory(pose, *walk)
            strays = (
                not self._kerb_rounds and abs(wrap(trajectory[:, 1])).min() < self._roads.half_road
            )
            if strays or speeds[-2] or self._roads.is_on_road(*trajectory[-1, :2]):
                continue
            if schedule.try_reserve(self._row, trajectory, speeds.max(), _MARGINS_M):
                self._speeds, self._kerb_rounds = speeds, 0
                return

    def _wants_to_cross(self, pose: Array) -> bool:
        is_near = abs(wrap(pose[1])) < self._roads.half_road + _NEAR_KERB_M
        return bool(is_near) and self._rng.random() < 0.15

    def _choose_crossing(self, pose: Array) -> tuple[float, float, float]:
        """Return the heading, speed and duration of a walk to the opposite pavement."""
        u, y = self._rng.uniform, wrap(pose[1])
        slant, speed = u(-0.5, 0.5), self._usual_speed * u(1.0, 1.6)
        distance = (abs(y) + self._roads.half_road + u(0.8, 2)) / math.cos(slant)
        return -math.copysign(QUARTER_TURN, y) + slant, speed, distance / speed + 1.5

    def _choose_walk(self, pose: Array, attempt: int) -> tuple[float, float, float]:
        """Return a heading, speed and duration. Later attempts turn further from the street."""
        rng = self._rng
        along_street = round(pose[2] / math.pi) * math.pi
        heading = along_street + rng.gauss(0, 0.08 + 0.06 * attempt**2)
        if rng.random() < 0.1:
            heading = rng.uniform(-math.pi, math.pi)
        duration = rng.uniform(3, 12 if attempt < 3 else 4)
        return heading, self._usual_speed * rng.uniform(0.85, 1.15), duration

    def _build_trajectory(
        self, pose: Array, heading: float, speed: float, duration: float
    ) -> tuple[Array, Array]:
        """Return the poses and speeds of a walk that turns to a heading and ends at rest."""
        turn = math.remainder(heading - pose[2], math.tau)
        turned = np.clip(turn, -_YAW_RATE * PLAN_TIMES, _YAW_RATE * PLAN_TIMES)
        wanted = np.where(abs(turn - turned) > 1, 0.2, speed)  # a sharp turn is made slowly
        change, now = _ACCELERATION * PLAN_TIMES, self._speeds[0]
        sharp_s = max(abs(turn) - 1, 0) / _YAW_RATE
        slowest = max(now - _ACCELERATION * sharp_s, 0.2) if sharp_s else now
        fastest = slowest + np.maximum(change - _ACCELERATION * sharp_s, 0)
        speeds = np.maximum(np.minimum(wanted, fastest), now - change)
        speeds = np.clip(_ACCELERATION * duration - change, 0, speeds)
        yaws = pose[2] + turned
        steps = speeds[:, None] * STEP_S * np.column_stack([np.cos(yaws), np.sin(yaws)])
        return np.column_stack([pose[:2] + steps.cumsum(axis=0) - steps, yaws]), speeds
