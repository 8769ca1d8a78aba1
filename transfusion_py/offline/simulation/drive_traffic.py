"""Places the traffic of a drive, in lanes that stay clear so that it can flow for any time."""

import math
from functools import partial

from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.simulation.motion.planned import WARM_UP_S, PlannedMotion
from transfusion_py.offline.simulation.motion.roads import MAIN_GREEN_S, Lane, RoadMap
from transfusion_py.offline.simulation.objects.two_wheelers import build_two_wheeler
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

_CYCLE_LANE_M = 1.1
_SIDE_LANE_M = 3.2  # each side street has two such lanes in its middle
_CLEAR_OF_POLE_M = 5.0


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
