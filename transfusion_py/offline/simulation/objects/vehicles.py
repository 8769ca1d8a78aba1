"""Shapes of cars, trucks and buses, with cabins, wheels and glass."""

from random import Random
from typing import NamedTuple

from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.simulation.shapes import Shape, Span, Surface, make_span


class _BodyStyle(NamedTuple):
    """The minimum and maximum sizes of one style of car.

    Attributes:
        weight: How common the style is, as a sampling weight.
        length, width, height: The outer sizes in metres.
        bonnet, windscreen, boot, rear_window: The length of the hood, the windshield, the trunk and
            the rear window, as fractions of the car's length.
    """

    weight: float
    length: Span
    width: Span
    height: Span
    bonnet: Span
    windscreen: Span
    boot: Span
    rear_window: Span


_SALOON = _BodyStyle(
    27, (4.1, 5.0), (1.7, 1.9), (1.35, 1.52), (0.2, 0.3), (0.15, 0.22), (0.08, 0.19), (0.12, 0.22)
)
_HATCHBACK = _BodyStyle(
    27, (3.6, 4.6), (1.62, 1.83), (1.4, 1.6), (0.17, 0.27), (0.16, 0.24), (0, 0.03), (0.06, 0.2)
)
_SUV = _BodyStyle(
    26, (4.0, 5.1), (1.78, 2.02), (1.58, 1.95), (0.21, 0.29), (0.11, 0.18), (0, 0.02), (0.03, 0.13)
)
_VAN = _BodyStyle(
    9, (4.4, 5.5), (1.7, 2.0), (1.7, 2.3), (0.06, 0.2), (0.1, 0.2), (0, 0.01), (0.01, 0.06)
)
_HIGH_VAN = _BodyStyle(
    4, (5.0, 5.8), (1.9, 2.05), (2.2, 2.75), (0.1, 0.18), (0.1, 0.2), (0, 0.01), (0, 0.02)
)
_PICKUP = _BodyStyle(
    8, (5.0, 5.8), (1.8, 2.0), (1.7, 2.0), (0.22, 0.27), (0.1, 0.14), (0.27, 0.38), (0.01, 0.03)
)
_MICRO = _BodyStyle(
    4, (2.7, 3.5), (1.45, 1.65), (1.48, 1.85), (0.1, 0.2), (0.1, 0.2), (0, 0.02), (0.02, 0.08)
)
_SPORTS = _BodyStyle(
    2, (3.9, 4.7), (1.7, 1.95), (1.18, 1.36), (0.27, 0.36), (0.15, 0.2), (0.06, 0.18), (0.15, 0.25)
)
_BODIES = (_SALOON, _HATCHBACK, _SUV, _VAN, _HIGH_VAN, _PICKUP, _MICRO, _SPORTS)
_MAX_CAR_AREA = 11.9  # Autoware calls a car of 12.1 m² or more a truck
_TYRE = Surface(darkness=0.3, reflectivity=4)
_CLOTH = Surface(opacity=0.7, darkness=0.4, depth=0.1, reflectivity=6)


def _choose_paint(rng: Random) -> Surface:
    """Return a vehicle's paint. Dark gloss loses most rays."""
    dark = rng.random() < 0.3
    darkness = rng.uniform(0.3, 0.95) if dark else rng.uniform(0, 0.2)
    return Surface(
        1.0, darkness, rng.uniform(0, 0.12), rng.uniform(1, 8) if dark else rng.uniform(10, 90)
    )


def _choose_glass(rng: Random) -> Surface:
    if rng.random() < 0.25:  # tinted or dirty
        return Surface(rng.uniform(0.5, 1.0), rng.uniform(0.1, 0.9), 0.03, 3)
    return Surface(rng.uniform(0.05, 0.5), rng.uniform(0.3, 0.9), 0.03, 3)


def _add_wheels(shape: Shape, axles: list[float], width: float, diameter: float) -> None:
    for x in axles:
        for side in (-1, 1):
            y = make_span(side * (width / 2 - 0.13), 0.32)
            shape.add_ellipsoid(make_span(x, diameter * 1.1), y, (-0.06, diameter + 0.03), _TYRE)


def build_car(rng: Random) -> Shape:
    """Build a passenger car, van or pickup."""
    u = rng.uniform
    body = rng.choices(_BODIES, [body.weight for body in _BODIES])[0]
    length, width, height = u(*body.length), u(*body.width), u(*body.height)
    shape = Shape(length + u(0, 0.05), width + u(0, 0.15), height + u(0, 0.1), Label.CAR)
    shape.width = min(shape.width, _MAX_CAR_AREA / shape.length)
    # A label's box includes the bumpers' tips, of which a lidar sees little.
    length, width = length - u(0, 0.4), width - u(0, 0.12)
    paint, nose, tail, sides = _choose_paint(rng), length / 2, -length / 2, make_span(0, width)
    floor, belt = u(0.12, 0.2) * height, min(u(0.62, 0.7) * height, 1.3)
    cowl, deck = nose - u(*body.bonnet) * length, tail + u(*body.boot) * length
    tumble = u(0.02, 0.1)  # how far the sides lean in below the windows

    skirt = paint if rng.random() < 0.6 else paint._replace(darkness=u(0.4, 0.95), depth=u(0, 0.3))
    middle = (tail + 0.18 * length, nose - 0.14 * length)
    shape.add_prism(middle, sides, (floor, floor + 0.25), skirt)
    doors = (max(middle[0], deck), min(cowl, middle[1]))
    shape.add_prism(doors, sides, (floor + 0.25, belt), paint, taper=(0, 0, tumble))
    _add_front(shape, rng, (cowl, nose), width, (floor, belt), paint)
    if body is _PICKUP and rng.random() < 0.7:
        shape.add_prism((tail, deck), sides, (floor + 0.15, belt - 0.45), paint)
        shape.add_prism((tail, tail + 0.1), sides, (belt - 0.45, belt), paint)
        for side in (-1, 1):
            wall = make_span(side * (width / 2 - 0.07), 0.14)
            shape.add_prism((tail, deck), wall, (belt - 0.45, belt), paint)
    else:
        _add_rear(shape, rng, (tail, doors[0] + 0.6), width, (floor, belt), paint)
    cabin = (deck + u(0.05, 0.2), cowl)
    _add_cabin(shape, rng, body, cabin, width - 2 * tumble, (belt, height), paint)
    axles = [nose - u(0.17, 0.21) * length, tail + u(0.17, 0.24) * length]
    _add_wheels(shape, axles, width, u(0.58, 0.78))
    for side in (-1, 1):
        mirror = make_span(side * (width / 2 + 0.04), 0.22)
        shape.add_ellipsoid(
            make_span(cowl - u(0.45, 0.6), 0.14), mirror, (belt - 0.02, belt + 0.16), paint
        )
    if rng.random() < 0.08:  # a roof box, a rack or a taxi's sign
        load = make_span(-0.3, u(0.3, 2)), make_span(0, u(0.3, 1.1)), (height, height + u(0.1, 0.4))
        shape.add_prism(*load, paint, taper=(0.1, 0.05, 0.05))
        shape.height = load[2][1]
    return shape


def _add_front(shape: Shape, rng: Random, x: Span, width: float, z: Span, paint: Surface) -> None:
    """Add a low nose that is round from above, and a bonnet that rises from it."""
    u, (cowl, nose), (floor, belt) = rng.uniform, x, z
    sweep, top = u(0.25, 0.65), floor + u(0.58, 0.82) * (belt - floor)
    grille = paint._replace(darkness=max(paint.darkness, u(0, 0.6)), depth=u(0.02, 0.25))
    shape.add_cylinder(
        (nose - 2 * sweep, nose), make_span(0, width), (floor, top), grille, lean=-0.06
    )
    wings = (min(cowl, nose - sweep) - 0.3, nose - sweep * u(0.45, 0.9))
    shape.add_prism(wings, make_span(0, width), (floor + 0.05, top), paint, corner=u(0.05, 0.2))
    # Rays that graze smooth metal are mirrored away.
    grazed = paint._replace(darkness=max(paint.darkness, u(0, 0.8)))
    slope, bonnet = u(0.45, 0.95) * (nose - cowl), (cowl - 0.9, nose - u(0.04, 0.15))
    taper = (slope, 0, u(0.05, 0.2))
    shape.add_prism(
        bonnet, make_span(0, width), (top, belt), grazed, taper=taper, corner=sweep * 0.8
    )


def _add_rear(shape: Shape, rng: Random, x: Span, width: float, z: Span, paint: Surface) -> None:
    """Add a bumper that is clear of the ground, under a tail that is steep, square and high."""
    u, (floor, belt), sides = rng.uniform, z, make_span(0, width)
    bumper, corner = (floor + u(0.05, 0.2), floor + u(0.33, 0.48)), u(0.1, 0.36)
    shape.add_prism(x, sides, bumper, paint, corner=corner)
    tailgate, top = (x[0] + u(0.02, 0.12), x[1]), belt + u(0.02, 0.14)
    taper = (0, u(0.02, 0.18), u(0.04, 0.16))
    shape.add_prism(tailgate, sides, (bumper[1], top), paint, taper=taper, corner=corner)
    # The plate and the lamps are reflectors, and give returns even on a black car.
    reflector = Surface(reflectivity=200)
    shape.add_prism(
        make_span(x[0] + 0.08, 0.1), make_span(0, 0.45), make_span(u(0.5, 0.9), 0.14), reflector
    )
    for side in (-1, 1):
        lamp = make_span(side * (width / 2 - corner / 2 - 0.2), 0.3)
        shape.add_prism(make_span(x[0] + 0.2, 0.2), lamp, make_span(belt - 0.08, 0.14), reflector)


def _add_cabin(
    shape: Shape, rng: Random, body: _BodyStyle, x: Span, width: float, z: Span, paint: Surface
) -> None:
    u = rng.uniform
    screen, rear = u(*body.windscreen) * shape.length, u(*body.rear_window) * shape.length
    inset, eaves = u(0.08, 0.24), min(z[1] - u(0.05, 0.12), 2.1)
    taper, panes = (screen, rear, inset), (z[0], eaves)
    shape.add_prism(
        x, make_span(0, width), panes, _choose_glass(rng), taper=taper, corner=u(0.05, 0.3)
    )
    roof = (x[0] + rear - 0.05, x[1] - screen + 0.05)
    top = make_span(0, width - 2 * inset)
    shape.add_prism(roof, top, (eaves, z[1]), paint, taper=(u(0.3, 0.6), u(0.1, 0.4), 0.15))
    if body in (_VAN, _HIGH_VAN) and rng.random() < 0.6:  # no windows behind the driver
        hold = (x[0], roof[1] - 0.7)
        shape.add_prism(
            hold, make_span(0, width + 0.02), panes, paint, taper=(0, rear, inset), corner=0.08
        )
    thick, middle = u(0.1, 0.4), (roof[0] + roof[1]) / 2 + u(-0.1, 0.3)
    for side in (-1, 1):
        y = make_span(side * (width - inset - 0.08) / 2, 0.1)
        shape.add_prism(make_span(x[1] - screen / 2 - 0.1, 0.13), y, panes, paint, lean=-screen)
        shape.add_prism(make_span(middle, 0.14), y, panes, paint)
        shape.add_prism(
            make_span(x[0] + (rear + thick) / 2 + 0.05, thick), y, panes, paint, lean=rear
        )
        shape.add_ellipsoid(
            make_span(middle, 0.35),
            make_span(side * 0.37, 0.45),
            (z[0] - 0.3, eaves - 0.08),
            _CLOTH,
        )


def build_truck(rng: Random) -> Shape:
    """Build a box truck, flatbed, tanker or articulated lorry."""
    u = rng.uniform
    length = rng.choices([u(5.6, 7.5), u(7.5, 10.5), u(10.5, 13.5)], [6, 3, 1])[0]
    heavy = length > 7.5
    width, roof = (u(2.35, 2.55), u(2.6, 3.3)) if heavy else (u(2.0, 2.4), u(2.1, 2.6))
    paint, nose, tail = _choose_paint(rng), length / 2, -length / 2
    bonnet = rng.choice([0.0, u(0.7, 1.5)])
    back, belt, deck = nose - bonnet - u(1.4, 2.1), roof * u(0.55, 0.65), u(0.7, 1.25)
    cab, sides = make_span(0, width - u(0, 0.3)), make_span(0, width)
    load = rng.choices(["box", "flat", "tank"], [6, 3, 1])[0]
    top = deck + u(0.3, 1.2) if load == "flat" else min(roof + u(0.1, 1.2), 4.0)
    shape = Shape(length + u(0, 0.2), width + u(0, 0.2), max(roof, top), Label.TRUCK)

    shape.add_prism(
        (back, nose), cab, (0.4, belt), paint, taper=(bonnet * 0.4, 0, 0.03), corner=0.15
    )
    shape.add_prism(
        (back, nose - bonnet), cab, (belt, roof - 0.2), _choose_glass(rng), taper=(0.35, 0, 0.08)
    )
    shape.add_prism((back, back + 0.5), cab, (belt, roof), paint)
    shape.add_prism(
        (back, nose - bonnet - 0.3), cab, (roof - 0.22, roof), paint, taper=(0.2, 0, 0.15)
    )
    shape.add_prism(
        (tail + 0.1, back), make_span(0, width * u(0.4, 0.95)), (u(0.35, 0.6), deck), _TYRE
    )
    hold, skin = (tail, back - u(0.05, 0.4)), Surface(depth=u(0, 0.08), reflectivity=u(20, 90))
    if load == "tank":
        shape.add_prism(hold, sides, (deck, top), skin, taper=(0.2, 0.3, 0.6), corner=0.5)
    else:
        shape.add_prism(hold, sides, (deck, top), skin)
    axles = [nose - u(0.9, 1.4), tail + u(0.2, 0.3) * length]
    _add_wheels(shape, [*axles, axles[1] - 1.2] if heavy else axles, width, 1.0 if heavy else 0.78)
    return shape


def build_semi_trailer(rng: Random) -> Shape:
    """Build a tractor with its trailer, in one box of up to 18.5 m."""
    u = rng.uniform
    length, width, roof = rng.triangular(12, 18.5, 16.5), u(2.4, 2.6), u(2.9, 3.9)
    top, deck = rng.choices([u(3.5, 4.1), u(1.5, 3.3)], [4, 1])[0], u(1.0, 1.35)
    shape = Shape(length + u(0, 0.2), width + u(0, 0.2), max(roof, top), Label.TRUCK)
    paint, nose, tail, sides = _choose_paint(rng), length / 2, -length / 2, make_span(0, width)
    bonnet = rng.choice([0.0, 0.0, u(1, 2)])
    back, skin = nose - bonnet - u(1.9, 2.6), Surface(1, u(0, 0.3), u(0, 0.08), u(20, 90))
    shape.add_prism((back, nose), sides, (0.35, 1.9), paint, corner=0.2)
    shape.add_prism((back, nose - bonnet), sides, (1.9, 2.7), _choose_glass(rng), corner=0.2)
    shape.add_prism((back, back + 1), sides, (1.9, 2.7), paint)
    shape.add_prism((back, nose - bonnet), sides, (2.7, roof), paint, taper=(u(0.2, 1.2), 0, 0.15))
    shape.add_prism((back - 3.4, back), make_span(0, width - 0.3), (0.4, deck - 0.1), _TYRE)
    shape.add_prism((tail, back - u(0.1, 1.1)), sides, (deck, top), skin)
    shape.add_prism((tail, back), make_span(0, 1.0), (deck - 0.4, deck), _TYRE)
    shape.add_prism((tail, tail + 0.1), sides, (0.45, u(0.6, deck)), skin)
    if rng.random() < 0.6:  # side guards or skirts
        guard = skin._replace(opacity=rng.choice([1.0, u(0.2, 0.6)]))
        shape.add_prism((tail + 5.8, back - 3.8), sides, (u(0.3, 0.6), deck), guard)
    last = tail + u(1.2, 2.6)
    rear_axles = [last + 1.3 * i for i in range(rng.randint(2, 3))]
    _add_wheels(shape, [nose - 1.4, back - 2.7, *rear_axles], width, 1.0)
    return shape


def build_bus(rng: Random, length: float = 0.0) -> Shape:
    """Build a city bus, coach or minibus, of this length or else of up to 12.8 m."""
    u = rng.uniform
    length = length or (u(9.5, 12.8) if rng.random() < 0.8 else u(7.0, 9.5))
    width, height = u(2.3, 2.58), u(2.8, 3.6)
    shape = Shape(length + u(0, 0.2), width + u(0, 0.15), height, Label.BUS)
    paint, ends, sides = _choose_paint(rng), make_span(0, length), make_span(0, width)
    sill, eaves = u(1.1, 1.7), height - u(0.35, 0.7)
    shape.add_prism(ends, sides, (u(0.25, 0.4), sill), paint, corner=u(0.1, 0.3))
    shape.add_prism(
        ends, sides, (sill, eaves), _choose_glass(rng), taper=(u(0, 0.3), 0, 0.03), corner=0.2
    )
    shape.add_prism(ends, sides, (eaves, height), paint, taper=(u(0.2, 0.8), 0.1, 0.2), corner=0.25)
    if rng.random() < 0.7:
        shape.add_prism((ends[0], ends[0] + 0.4), sides, (sill, eaves), paint, corner=0.1)
    bays = round(length / u(1.2, 1.7))
    for i in range(1, bays):
        x = ends[0] + i * length / bays
        shape.add_prism(
            make_span(x + 0.5, 0.2), make_span(0, width - 0.2), (sill, sill + 0.4), _CLOTH
        )
        for side in (-1, 1):
            shape.add_prism(
                make_span(x, 0.14), make_span(side * (width / 2 - 0.04), 0.1), (sill, eaves), paint
            )
    _add_wheels(shape, [ends[1] - 0.2 * length, ends[0] + 0.27 * length], width, 1.0)
    return shape


def build_rare_vehicle(rng: Random) -> Shape:
    """Build a vehicle that an ordinary street seldom has: a very long one, or a small lorry."""
    u, kind = rng.uniform, rng.random()
    if kind < 0.4:
        return build_semi_trailer(rng)
    if kind < 0.65:
        return build_bus(rng, u(12, 18.5))
    scale = u(0.72, 1.05)
    return build_truck(rng).stretch(scale, scale * u(0.95, 1.1))


def build_ego_body(rng: Random, lidar_height: float) -> Shape | None:
    """Build a car with the posts of a sensor rack, or None if it is too high for the lidar."""
    body, u = build_car(rng), rng.uniform
    if body.height > lidar_height - 0.15:
        return None
    for _ in range(rng.randint(0, 5)):
        place = u(-1.2, 0.6), rng.choice([-1, 1]) * u(0.3, 0.7)
        body.add_post(u(0.03, 0.2), (body.height - 0.1, u(body.height, lidar_height)), at=place)
    return body
