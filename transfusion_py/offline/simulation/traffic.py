"""Places road users as they are at one moment: people, parked rows, and the traffic in the lanes."""

import math
from functools import partial
from random import Random

import numpy as np

from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.simulation.objects import furniture, vehicles
from transfusion_py.offline.simulation.objects.people import (
    TwoWheeler,
    build_pedestrian,
    build_two_wheeler,
    choose_two_wheeler,
)
from transfusion_py.offline.simulation.shapes import Shape, Span
from transfusion_py.offline.simulation.street_layout import (
    EGO_SHAPE,
    END,
    QUARTER_TURN,
    REACH,
    PlacedObject,
    SideStreet,
    StreetLayout,
)

_ROOM_FOR_A_PERSON = Shape(0.4, 0.4)


def place_group(layout: StreetLayout, x: float, y: float, yaw: float, size: int = 0) -> None:
    """Place people who walk together, or stand and talk.

    `size` is the number of people. With 0 it is random, and most often 1.
    """
    rng, u = layout.rng, layout.rng.uniform
    speed = rng.choices([0.0, u(0.5, 1.8), u(1.8, 3.5)], [35, 62, 3])[0]
    for i in range(size or rng.choice([1, 1, 1, 1, 2, 2, 3, 6])):
        bearing, distance = u(-math.pi, math.pi), u(0.5, 1.0) * math.sqrt(i)
        place = x + distance * math.cos(bearing), y + distance * math.sin(bearing)
        if layout.is_free(_ROOM_FOR_A_PERSON, *place):
            heading = yaw + rng.gauss(0, 0.15) if speed else u(-math.pi, math.pi)
            person = build_pedestrian(rng, "walking" if speed else "standing")
            layout.place(person, *place, heading, speed)


def place_crowd(layout: StreetLayout, x: float, y: float, yaw: float) -> None:
    """Place a dense crowd, as at a bus stop or a crossing."""
    place_group(layout, x, y, yaw, layout.rng.randint(8, 22))


def place_against(layout: StreetLayout, x: float, y: float, yaw: float) -> None:
    """Place a person with the back or a shoulder to a surface at (x, y), which faces `yaw`."""
    rng = layout.rng
    is_seated = rng.random() < 0.2
    gap = rng.uniform(0.15, 0.4) + 0.2 * is_seated
    heading = yaw if is_seated else yaw + rng.choice([0, 0, -1, 1, 2]) * QUARTER_TURN
    person = build_pedestrian(rng, "seated" if is_seated else "standing")
    layout.place(
        person, x + gap * math.cos(yaw), y + gap * math.sin(yaw), heading + rng.gauss(0, 0.2)
    )


def place_seats(layout: StreetLayout, x: float, y: float, yaw: float) -> None:
    """Place a bench or a table with chairs, with people on some of the seats."""
    rng = layout.rng
    if rng.random() < 0.55:
        seating = furniture.build_bench(rng)
        seats = [(ahead, 0.2, QUARTER_TURN) for ahead in (-0.35, 0.35)]
    else:
        seating, seats = furniture.build_table(rng), [(-0.45, 0.0, 0.0), (0.45, 0.0, math.pi)]
    if not layout.is_free(seating, x, y, yaw):
        return
    layout.place(seating, x, y, yaw)
    cos, sin = math.cos(yaw), math.sin(yaw)
    for ahead, left, turn in seats:
        if rng.random() < 0.5:
            place = x + ahead * cos - left * sin, y + ahead * sin + left * cos
            layout.place(build_pedestrian(rng, "seated"), *place, yaw + turn)


def place_two_wheelers(layout: StreetLayout, x: float, y: float, yaw: float) -> None:
    """Place a few parked two-wheelers side by side."""
    rng = layout.rng
    yaw += rng.choice([0, QUARTER_TURN])
    kind, spacing = choose_two_wheeler(rng), rng.uniform(0.55, 1.2)
    for i in range(rng.choice([1, 1, 1, 2, 4, 7])):
        place = x - spacing * i * math.sin(yaw), y + spacing * i * math.cos(yaw)
        parked = build_two_wheeler(rng, ridden=False, kind=kind)
        layout.place_if_free(parked, *place, yaw + rng.gauss(0, 0.06))


def place_two_wheeler_row(
    layout: StreetLayout, span: Span, y: float, yaw: float, kind: TwoWheeler
) -> None:
    """Place a tight row of parked two-wheelers along x. People stand in some of its gaps."""
    rng, u = layout.rng, layout.rng.uniform
    x, fill = span[0], u(0.65, 0.97)
    spacing = u(0.55, 0.9) / abs(math.sin(yaw))
    while (x := x + spacing * u(0.9, 1.2)) < span[1]:
        if rng.random() < fill:
            parked = build_two_wheeler(rng, False, kind if rng.random() < 0.88 else None)
            heading = yaw + rng.gauss(0, 0.05) + (math.pi if rng.random() < 0.08 else 0)
            layout.place(parked, x, y + rng.gauss(0, 0.12), heading)
        elif rng.random() < 0.25:
            layout.place(build_pedestrian(rng, "standing"), x, y + u(-1, 1), u(-math.pi, math.pi))


def build_vehicle(rng: Random, heavy: float = 0.14) -> Shape:
    """Build a car, a truck or a bus. `heavy` is about the chance of each of the last two."""
    builders = [vehicles.build_car, vehicles.build_truck, vehicles.build_bus]
    return rng.choices(builders, [1, heavy, heavy * 0.7])[0](rng)


def build_road_user(rng: Random) -> Shape:
    """Build a vehicle, or now and then a two-wheeler with its rider."""
    return build_two_wheeler(rng, ridden=True) if rng.random() < 0.08 else build_vehicle(rng)


def fill_lanes(layout: StreetLayout) -> PlacedObject:
    """Place the main road's traffic as it is at one moment, and return the ego vehicle."""
    rng, u = layout.rng, layout.rng.uniform
    ego_y, oncoming_side = rng.choice(layout.lane_centres), rng.choice([-1, 1])
    for y in layout.lane_centres:
        if rng.random() < 0.3:  # a queue
            speed, gap, skew = 0.0, (0.8, rng.choice([3, 6, 25])), 0.04
        else:
            speed = u(0.5, 16) if rng.random() < 0.9 else u(16, 30)
            gap, skew = (4, rng.choice([20, 50, 120])), 0.015
        yaw = math.pi if y * oncoming_side > 0 and y != ego_y else 0.0
        for span in [(-END, -3.5), (5.0, END)] if y == ego_y else [(-END, END)]:
            for shape, x in layout.line_up(partial(build_road_user, rng), span, gap):
                own_speed = speed * u(0.8, 1.2) * (0.5 if shape.label == Label.BICYCLE else 1)
                layout.place(shape, x, y + u(-0.3, 0.3), yaw + rng.gauss(0, skew), own_speed)
        if y == ego_y:
            ego = PlacedObject(EGO_SHAPE, 0.0, y, 0.0, speed)
            layout.reserve(Shape(8, 3), 1, y, 0)
    for _ in range(rng.randint(0, 4)):
        side = rng.choice([-1, 1])
        y = side * (layout.lanes * layout.lane_width / 2 + 0.1)
        yaw = math.pi if side == oncoming_side else 0.0
        layout.place_if_free(build_two_wheeler(rng, ridden=True), u(-70, 70), y, yaw, u(2, 8))
    return ego


def fill_road(layout: StreetLayout) -> PlacedObject:
    """Place the traffic in the lanes and in the junctions, and return the ego vehicle."""
    ego = fill_lanes(layout)
    for side_street in layout.side_streets:
        _fill_junction(layout, side_street)
    return ego


def _fill_junction(layout: StreetLayout, side_street: SideStreet) -> None:
    """Place vehicles that turn, and people who cross."""
    rng, u = layout.rng, layout.rng.uniform
    for _ in range(rng.randint(0, 3)):
        x, y = side_street.x + u(-1, 1) * side_street.half_width, u(-1, 1) * layout.half_road
        layout.place_if_free(
            build_road_user(rng), x, y, u(-math.pi, math.pi), u(0, 9), u(-0.6, 0.6)
        )
    for _ in range(round(u(0, 4) * layout.crowd)):
        x = side_street.x + rng.choice([-1, 1]) * (side_street.half_width + u(0, 3))
        y = u(-1, 1) * (layout.half_road + 2)
        place_people = place_crowd if rng.random() < 0.04 * layout.crowd else place_group
        place_people(layout, x, y, rng.choice([-1, 1]) * QUARTER_TURN)


def fill_side_street(layout: StreetLayout, side_street: SideStreet, side: int) -> None:
    """Place queues or parked rows in one arm of a side street."""
    rng, u = layout.rng, layout.rng.uniform
    lanes = int(2 * side_street.half_width / 2.9)
    for lane in range(lanes):
        x = side_street.x + (lane - (lanes - 1) / 2) * 2 * side_street.half_width / lanes
        span, fill = (layout.half_road + u(0, 5), REACH), rng.choice([0.05, 0.15, 0.3, 0.8])
        yaw = math.copysign(QUARTER_TURN, x - side_street.x)
        for shape, y in layout.line_up(partial(build_vehicle, rng), span, (0.7, 3), fill):
            layout.place(shape, x + u(-0.2, 0.2), side * y, yaw + rng.gauss(0, 0.03))


def park_at_kerb(layout: StreetLayout, span: Span, side: int) -> None:
    """Place a row of parked vehicles, with now and then a person between two cars."""
    rng, u, kerb = layout.rng, layout.rng.uniform, layout.half_road
    fill = rng.choice([0.15, 0.6, 0.85, 0.95])
    if layout.parking_width > 3:
        yaw = QUARTER_TURN + rng.choice([0, u(-0.7, 0.7)])
        park_in_bays(layout, span, side * (kerb - 2.6), yaw, fill)
    elif layout.parking_width:
        usual = rng.choice([0, math.pi])
        for shape, x in layout.line_up(partial(build_vehicle, rng, 0.05), span, (0.4, 2.2), fill):
            y = side * (kerb - shape.width / 2 - u(-0.2, 0.4))
            yaw = rng.choices([usual, usual + math.pi], [9, 1])[0]
            layout.place(shape, x, y, yaw + rng.gauss(0, 0.025))
    for _ in range(round(u(0, 2) * layout.crowd)):
        person = build_pedestrian(rng, "standing")
        layout.place_if_free(person, u(*span), side * (kerb - u(0, 2.6)), u(-math.pi, math.pi))


def park_in_bays(layout: StreetLayout, span: Span, y: float, yaw: float, fill: float) -> None:
    """Place cars side by side along x. `fill` is the share of bays that are taken."""
    rng = layout.rng
    pitch = rng.uniform(2.35, 2.9) / abs(math.sin(yaw))
    for x in np.arange(span[0] + 1.5, span[1] - 1.5, pitch).tolist():
        if rng.random() < fill:
            heading = rng.choices([yaw, yaw + math.pi], [7, 3])[0] + rng.gauss(0, 0.035)
            layout.place(
                vehicles.build_car(rng), x + rng.gauss(0, 0.1), y + rng.gauss(0, 0.25), heading
            )
