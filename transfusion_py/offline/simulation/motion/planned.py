"""Traffic for drives of any length, in which every road user plans around the others."""

import math
from collections.abc import Sequence
from random import Random

import numpy as np

from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.simulation.motion.drivers import ConstantSpeedDriver, Driver
from transfusion_py.offline.simulation.motion.roads import RoadMap
from transfusion_py.offline.simulation.motion.schedule import ROUND_STEPS, STEP_S, Schedule
from transfusion_py.offline.simulation.motion.state import EGO, MotionState
from transfusion_py.offline.simulation.motion.walkers import Walker
from transfusion_py.offline.simulation.street_layout import PlacedObject

WARM_UP_S = 7.0  # everyone starts from rest this long before time 0
_MAX_TURNING_LENGTH_M = 7.0  # longer vehicles do not fit around the corners
_EGO_TURNS_FROM_S = 3.0  # a drive begins on the main road
_KEPT_STEPS = 40  # going further back in time than this replays the traffic from its start


class PlannedMotion:
    """A `Motion` that is planned one second at a time, up to the time that is requested.

    Objects with a speed plan to move at about that speed, and all others are obstacles. If
    `closed_lane_y` is given, the vehicles in the lane at that y keep their speed exactly.
    """

    def __init__(
        self,
        objects: Sequence[PlacedObject],
        roads: RoadMap,
        closed_lane_y: float | None,
        seed: int,
    ) -> None:
        self._objects, self._roads, self._closed_lane_y = objects, roads, closed_lane_y
        self._seed = seed
        self._poses = np.array([item.pose for item in objects])
        self._moves = np.array([item.speed > 0 for item in objects])
        self._restart()

    def get_state(self, time_s: float) -> MotionState:
        """Return the state at a time. It is fastest when the times rise."""
        steps = max((time_s + WARM_UP_S) / STEP_S, 1.0)
        step = math.floor(steps)
        if step - 1 < self._steps_done - len(self._history):
            self._restart()
        while step + 2 >= self._steps_done:
            self._run_round()
        first = step - 1 - self._steps_done + len(self._history)
        window, share = self._history[first : first + 4], steps - step
        slopes = (window[2:] - window[:2]) / (2 * STEP_S)
        poses, rates = self._poses.copy(), np.zeros_like(self._poses)
        poses[self._moves] = window[1] + share * (window[2] - window[1])
        rates[self._moves] = slopes[0] + share * (slopes[1] - slopes[0])
        return MotionState(poses, rates)

    def _restart(self) -> None:
        moves, rng = self._moves, Random(self._seed)
        sizes = np.array([item.shape.footprint for item in self._objects])
        is_obstacle = ~moves & sizes.all(axis=1)
        obstacles = self._poses[is_obstacle], sizes[is_obstacle]
        self._schedule = Schedule(-WARM_UP_S, self._poses[moves], sizes[moves], *obstacles)
        movers = [item for item in self._objects if item.speed > 0]
        planners = [self._build_planner(row, item, rng) for row, item in enumerate(movers)]
        # Those who cannot give way reserve first.
        self._planners = sorted(planners, key=lambda p: not isinstance(p, ConstantSpeedDriver))
        self._history, self._steps_done = np.empty((0, len(movers), 3)), 0

    def _build_planner(
        self, row: int, item: PlacedObject, rng: Random
    ) -> Driver | ConstantSpeedDriver | Walker:
        if item.shape.label == Label.PEDESTRIAN:
            return Walker(row, item.speed, self._roads, rng)
        if item.y == self._closed_lane_y:
            return ConstantSpeedDriver(row, item.speed)
        turns_from_s = -math.inf if item.shape.length < _MAX_TURNING_LENGTH_M else math.inf
        if item is self._objects[EGO]:
            turns_from_s = _EGO_TURNS_FROM_S
        pose, length = np.array(item.pose), item.shape.length
        return Driver(row, pose, length, item.speed, turns_from_s, self._roads, rng)

    def _run_round(self) -> None:
        for planner in self._planners:
            planner.plan(self._schedule)
        driven = self._schedule.trajectories[:, :ROUND_STEPS].transpose(1, 0, 2)
        self._history = np.concatenate([self._history, driven])[-_KEPT_STEPS:]
        self._steps_done += ROUND_STEPS
        self._schedule.advance()
