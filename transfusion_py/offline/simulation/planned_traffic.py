"""The traffic of a drive of any length, in which every road user plans around the others.

Vehicles start in lanes that stay clear. People walk, pause, change direction and cross the road.
"""

import math
from collections.abc import Sequence
from functools import partial
from random import Random

import numpy as np

from transfusion_py.geometry import Values
from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.simulation.drivers import (
    MAIN_GREEN_S,
    ConstantSpeedDriver,
    Driver,
    Lane,
    RoadMap,
)
from transfusion_py.offline.simulation.motion import (
    EGO,
    PLAN_TIMES,
    ROUND_STEPS,
    STEP_S,
    MotionState,
    Schedule,
)
from transfusion_py.offline.simulation.objects.people import build_two_wheeler
from transfusion_py.offline.simulation.shapes import Shape
from transfusion_py.offline.simulation.street_layout import (
    EGO_SHAPE,
    END,
    QUARTER_TURN,
    PlacedObject,
    SideStreet,
    StreetLayout,
)
from transfusion_py.offline.simulation.terrain import wrap
from transfusion_py.offline.simulation.traffic import build_road_user

_ACCELERATION = 1.5  # m/s²
_YAW_RATE = 2.0  # rad/s
_MARGINS_M = np.array([0.2, 0.2])
_ATTEMPTS = 8
_PATIENCE_ROUNDS = 12
# Only people within this distance of the kerb start to cross the road.
_NEAR_KERB_M = 7.0

WARM_UP_S = 7.0  # everyone starts from rest this long before time 0
_MAX_TURNING_LENGTH_M = 7.0  # longer vehicles do not fit around the corners
_EGO_TURNS_FROM_S = 3.0  # a drive begins on the main road
_KEPT_STEPS = 40  # going further back in time than this replays the traffic from its start

_CYCLE_LANE_M = 1.1
_SIDE_LANE_M = 3.2  # each side street has two such lanes in its middle
_CLEAR_OF_POLE_M = 5.0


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

    def _wants_to_cross(self, pose: Values) -> bool:
        is_near = abs(wrap(pose[1])) < self._roads.half_road + _NEAR_KERB_M
        return bool(is_near) and self._rng.random() < 0.15

    def _choose_crossing(self, pose: Values) -> tuple[float, float, float]:
        """Return the heading, speed and duration of a walk to the opposite pavement."""
        u, y = self._rng.uniform, wrap(pose[1])
        slant, speed = u(-0.5, 0.5), self._usual_speed * u(1.0, 1.6)
        distance = (abs(y) + self._roads.half_road + u(0.8, 2)) / math.cos(slant)
        return -math.copysign(QUARTER_TURN, y) + slant, speed, distance / speed + 1.5

    def _choose_walk(self, pose: Values, attempt: int) -> tuple[float, float, float]:
        """Return a heading, speed and duration. Later attempts turn further from the street."""
        rng = self._rng
        along_street = round(pose[2] / math.pi) * math.pi
        heading = along_street + rng.gauss(0, 0.08 + 0.06 * attempt**2)
        if rng.random() < 0.1:
            heading = rng.uniform(-math.pi, math.pi)
        duration = rng.uniform(3, 12 if attempt < 3 else 4)
        return heading, self._usual_speed * rng.uniform(0.85, 1.15), duration

    def _build_trajectory(
        self, pose: Values, heading: float, speed: float, duration: float
    ) -> tuple[Values, Values]:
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


class DriveTraffic:
    """The moving vehicles of a drive. Create it on an empty layout, before the roadside is filled.

    `ego_speed` is None for an ego vehicle that moves with the traffic, a constant speed in m/s, or
    0 for a fixed sensor.
    """

    def __init__(self, layout: StreetLayout, ego_speed: float | None) -> None:
        rng = layout.rng
        layout.half_road += _CYCLE_LANE_M
        if not layout.side_streets:
            layout.side_streets = [SideStreet(rng.uniform(40, 90), rng.uniform(4, 9))]
        self._layout, self._lanes = layout, list[Lane]()
        self._oncoming_side = rng.choice([-1, 1])
        ego_y = rng.choice([y for y in layout.lane_centres if y * self._oncoming_side <= 0])
        self._closed_lane_y = ego_y if ego_speed else None
        for y in layout.lane_centres:
            self._fill_main_lane(y, y == ego_y, ego_speed)
        for side_street in layout.side_streets:
            self._fill_side_lanes(side_street)
        self._fill_cycle_lanes()
        self._vehicles, layout.placed = layout.placed, []
        if ego_speed == 0:
            self.ego = self._place_pole()
        else:
            self.ego = PlacedObject(EGO_SHAPE, 0.0, ego_y, 0.0, ego_speed or rng.uniform(7, 15))

    def list_objects(self) -> list[PlacedObject]:
        """Return the vehicles, and the roadside objects that block no lane and no fixed sensor."""
        return self._vehicles + [
            item for item in self._layout.placed if not self._is_in_the_way(item)
        ]

    def plan_motion(self, objects: list[PlacedObject]) -> PlannedMotion:
        """Return the motion of these objects. The main road's signals are green at first."""
        layout = self._layout
        green_since = -layout.rng.uniform(WARM_UP_S, MAIN_GREEN_S - 4)
        roads = RoadMap(layout.half_road, layout.side_streets, self._lanes, green_since)
        return PlannedMotion(objects, roads, self._closed_lane_y, layout.rng.getrandbits(64))

    def _fill_main_lane(self, y: float, has_ego: bool, ego_speed: float | None) -> None:
        layout, rng = self._layout, self._layout.rng
        yaw = math.pi if y * self._oncoming_side > 0 else 0.0
        is_closed, usual_speed = y == self._closed_lane_y, rng.uniform(7, 15)
        if not is_closed:
            self._lanes.append(Lane(0.0, y, yaw))
        span, gap = (6, 2 * END - 6) if has_ego else (-END, END), (5, rng.choice([25, 50, 90]))
        if is_closed and ego_speed:  # leave gaps in which others can cross the lane
            gap = (10, 40 + 8 * round(ego_speed))
        for shape, x in layout.line_up(partial(build_road_user, rng), span, gap):
            if is_closed and ego_speed:
                layout.place(shape, wrap(x), y, yaw, ego_speed)
                continue
            room = min((layout.lane_width - shape.width) / 2 - 0.08, 0.3)
            offset, speed = room * rng.uniform(-1, 1), usual_speed * rng.uniform(0.85, 1.15)
            layout.place(shape, wrap(x), y + offset, yaw, speed)

    def _fill_side_lanes(self, side_street: SideStreet) -> None:
        layout, rng = self._layout, self._layout.rng
        for direction in (-1, 1):
            x = side_street.x + direction * self._oncoming_side * _SIDE_LANE_M / 2
            self._lanes.append(Lane(x, 0.0, direction * QUARTER_TURN))
            span = (layout.half_road + 3, 2 * END - layout.half_road - 3)
            for shape, y in layout.line_up(partial(build_road_user, rng), span, (8, 90)):
                layout.place(shape, x, wrap(y), direction * QUARTER_TURN, rng.uniform(6, 11))

    def _fill_cycle_lanes(self) -> None:
        layout, rng = self._layout, self._layout.rng
        for _ in range(rng.randint(1, 5)):
            side, rider = rng.choice([-1, 1]), build_two_wheeler(rng, ridden=True)
            y = side * (layout.lanes * layout.lane_width + _CYCLE_LANE_M) / 2
            yaw = math.pi if side == self._oncoming_side else 0.0
            layout.place_if_free(rider, rng.uniform(-70, 70), y, yaw, rng.uniform(3.5, 8))

    def _place_pole(self) -> PlacedObject:
        """Return a fixed sensor on the pavement, which looks across a junction."""
        layout, side = self._layout, self._layout.rng.choice([-1, 1])
        junction = layout.side_streets[0]
        x, y = junction.x - junction.half_width - 8, side * (layout.half_road + 0.9)
        return PlacedObject(Shape(0.3, 0.3), x, y, -side * math.radians(25))

    def _is_in_the_way(self, item: PlacedObject) -> bool:
        """Return whether a roadside object reaches into a lane, or blocks a fixed sensor."""
        layout, (length, width) = self._layout, item.shape.footprint
        if not length:  # a bridge or a roof
            return False
        cos, sin = abs(math.cos(item.yaw)), abs(math.sin(item.yaw))
        half_x, half_y = (length * cos + width * sin) / 2, (length * sin + width * cos) / 2
        if abs(item.y) - half_y < layout.lanes * layout.lane_width / 2 + _CYCLE_LANE_M:
            return True
        if any(abs(item.x - x) - half_x < _SIDE_LANE_M for x, _ in layout.side_streets):
            return True
        is_near = math.dist(item.pose[:2], self.ego.pose[:2]) < _CLEAR_OF_POLE_M
        return is_near and not self.ego.speed and item.shape.label != Label.PEDESTRIAN
