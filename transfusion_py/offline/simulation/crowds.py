"""Places people and parked two-wheelers: in groups, crowds and rows, seated, and against walls."""

import math

from transfusion_py.offline.simulation.objects import furniture
from transfusion_py.offline.simulation.objects.people import build_pedestrian
from transfusion_py.offline.simulation.objects.two_wheelers import (
    TwoWheeler,
    build_two_wheeler,
    choose_two_wheeler,
)
from transfusion_py.offline.simulation.shapes import Shape, Span
from transfusion_py.offline.simulation.street_layout import QUARTER_TURN, StreetLayout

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
