"""Shapes of a street's pedestrians and two-wheelers, with what they carry and their riders."""

import math
from random import Random
from typing import Literal

from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.simulation.shapes import Point, Shape, Surface, make_span

Posture = Literal["walking", "standing", "seated"]

_USUAL_HEIGHT = 1.75
# The footprint used for collisions. It is smaller than the label's box, so people can stand close.
_BODY_M = (0.4, 0.45)

TwoWheeler = Literal["bicycle", "scooter", "motorcycle"]

# The ranges of each kind's length, of its wheels' diameter and of its saddle's height.
_SIZES = {
    "bicycle": ((1.55, 1.85), (0.55, 0.72), (0.85, 1.0)),
    "scooter": ((1.6, 2.0), (0.4, 0.52), (0.72, 0.82)),
    "motorcycle": ((1.9, 2.3), (0.55, 0.68), (0.75, 0.87)),
}
_PARKED_WIDTH_M = 0.4  # parked two-wheelers stand so close that their handlebars interlock


def choose_cloth(rng: Random) -> Surface:
    """Return a cloth surface. Most return nearly every ray, but black ones can lose most."""
    darkness = rng.uniform(0, 0.15) if rng.random() < 0.75 else rng.uniform(0.15, 0.9)
    return Surface(1.0, darkness, rng.uniform(0, 0.04), rng.uniform(3, 50))


def add_upper_body(
    shape: Shape, rng: Random, x: float, hip: float, scale: float, lean: float
) -> float:
    """Add a trunk, a neck and a head. Return the shoulders' height."""
    u, clothes = rng.uniform, choose_cloth(rng)
    shoulder, build = hip + 0.55 * scale, rng.triangular(0.85, 1.65, 1.0)
    depth, width = u(0.22, 0.3) * scale * build, u(0.32, 0.4) * scale * math.sqrt(build)
    trunk = (hip - 0.1 * scale, shoulder - 0.08)
    shape.add_cylinder(
        make_span(x + lean / 2, depth), make_span(0, width), trunk, clothes, lean=lean
    )
    chest = (shoulder - 0.3 * scale, shoulder + 0.04)
    shape.add_ellipsoid(
        make_span(x + lean * 0.9, depth * 1.05), make_span(0, width + 0.14), chest, clothes
    )
    bow = u(0, 0.17) if rng.random() < 0.25 else 0.0  # over a phone, or at work
    head_x, hair = x + lean + u(0, 0.08) + bow, choose_cloth(rng)
    neck = (shoulder - 0.05, shoulder + 0.12 - bow / 2)
    shape.add_post(u(0.11, 0.17) * scale, neck, clothes, (x + lean, 0))
    size = u(0.17, 0.23) if rng.random() < 0.8 else u(0.23, 0.3)  # a hood, a hat or a helmet
    head = (shoulder + 0.04 * scale - bow, shoulder + 0.3 * scale - bow)
    shape.add_ellipsoid(make_span(head_x, size + 0.04), make_span(u(-0.02, 0.02), size), head, hair)
    if rng.random() < 0.25:
        thickness = u(0.2, 0.36)
        rucksack = make_span(x + lean / 2 - depth / 2 - thickness / 4, thickness)
        shape.add_ellipsoid(rucksack, make_span(0, 0.34), (hip, shoulder), choose_cloth(rng))
    return shoulder


def build_pedestrian(rng: Random, posture: Posture) -> Shape:
    """Build an adult or a child. The arms and legs swing when the person moves."""
    u, walking, seated = rng.uniform, posture == "walking", posture == "seated"
    height = rng.triangular(1.45, 1.98, 1.7) if rng.random() < 0.95 else u(1.05, 1.5)
    scale = height / _USUAL_HEIGHT
    length = u(0.55, 0.8) if posture == "standing" else u(0.65, 1.0)
    shape = Shape(length, 0.6 * scale + u(0, 0.25), 0.0, Label.PEDESTRIAN, core=_BODY_M)
    x = -0.2 if seated else 0.0  # the x of the hips
    hip = (
        rng.choices([u(0.45, 0.6), u(0.6, 0.8), u(0.15, 0.4)], [6, 1, 1])[0]
        if seated
        else 0.88 * scale
    )
    lean = rng.choices([u(-0.03, 0.08), u(0.08, 0.4)], [3 if seated else 7, 1])[0]
    stoop = 1 - max(lean, 0) ** 2
    shoulder = add_upper_body(shape, rng, x, hip, scale * stoop, lean)
    shape.height = shoulder + 0.3 * scale + u(0, 0.1)

    trousers, sleeves = choose_cloth(rng), choose_cloth(rng)
    stance, step, swing = u(0.06, 0.1 if walking else 0.2), u(-0.1, 0.1), u(0.3, 0.46)
    for side in (-1, 1):
        first_solid, ahead = shape.solid_count, 0.0 if walking else side * step
        knee: Point = (ahead * 0.6 + u(0, 0.1), side * (0.09 + stance) / 2, hip * 0.53)
        foot: Point = (ahead - u(0, 0.08), side * stance, 0.0)
        if seated:
            knee, foot = (0.2, side * 0.13, u(0.45, 0.55)), (u(0.05, 0.35), side * 0.13, 0.0)
        shape.add_rod((x, side * 0.09 * scale, hip), knee, u(0.15, 0.21) * scale, trousers)
        shape.add_rod(knee, foot, u(0.1, 0.16) * scale, trousers)
        shoe = make_span(foot[0] + 0.05, 0.29), make_span(foot[1], 0.11), (-0.03, 0.12)
        shape.add_ellipsoid(*shoe, trousers)
        shape.make_limb(first_solid, side * swing, hip)
        _add_arm(shape, rng, (x + lean, side * 0.2 * scale, shoulder - 0.05), scale, sleeves)
    if not seated:
        add_belongings(shape, rng, hip, scale)
    return shape


def _add_arm(shape: Shape, rng: Random, shoulder: Point, scale: float, sleeve: Surface) -> None:
    u, (x, y, z), first_solid = rng.uniform, shoulder, shape.solid_count
    elbow = (x + u(-0.08, 0.05), y * u(1.05, 1.5), z - 0.29 * scale)
    shape.add_rod(shoulder, elbow, u(0.09, 0.14) * scale, sleeve)
    hangs = rng.random() < 0.7
    if hangs:
        hand = (elbow[0] + u(0, 0.12), y * u(0.9, 1.4), elbow[2] - 0.33 * scale)
    else:
        hand = (elbow[0] + u(0.15, 0.33), y * u(0, 1), elbow[2] + u(-0.1, 0.3))
    shape.add_rod(elbow, hand, u(0.07, 0.11) * scale, sleeve)
    if hangs:  # it swings against the leg on its side
        shape.make_limb(first_solid, -math.copysign(u(0.1, 0.45), y), z)


def add_belongings(shape: Shape, rng: Random, hip: float, scale: float) -> None:
    """Add a coat and a carried item. As in the data sets, they may stick out of the box."""
    u, cloth, side = rng.uniform, choose_cloth(rng), rng.choice([-1, 1])
    if rng.random() < 0.2:  # a coat or a skirt
        z = (u(0.25, 0.7) * scale, hip + 0.1)
        shape.add_cylinder(make_span(0, u(0.3, 0.42)), make_span(0, u(0.4, 0.5)), z, cloth)
    kinds = {"none": 62, "bag": 20, "bags": 4, "parcel": 4, "suitcase": 3, "umbrella": 4}
    kind = rng.choices(list(kinds), list(kinds.values()))[0]
    if kind in ("bag", "bags"):
        for hand in (side * 0.3, -side * 0.3)[: 1 + (kind == "bags")]:
            z = make_span(u(0.45, 1.05), u(0.25, 0.45))
            shape.add_ellipsoid(
                make_span(u(-0.1, 0.1), 0.42), make_span(hand, u(0.12, 0.25)), z, cloth
            )
    elif kind == "parcel":  # or a child, in the arms
        z = (hip + u(0, 0.15), hip + u(0.3, 0.7))
        shape.add_prism((0.12, u(0.3, 0.5)), make_span(0, u(0.25, 0.55)), z, cloth, corner=0.05)
    elif kind == "suitcase":
        z = (0.03, u(0.5, 0.8))
        shape.add_prism(make_span(-0.5, 0.25), make_span(side * 0.3, 0.4), z, cloth, lean=0.3)
    elif kind == "umbrella":
        canopy, top = u(0.85, 1.1), shape.height + u(0.15, 0.3)
        x, y, z = make_span(0.1, canopy), make_span(0, canopy), (top - 0.25, top)
        shape.add_prism(x, y, z, cloth, taper=(0.35, 0.35, 0.35), corner=0.28)


def choose_two_wheeler(rng: Random) -> TwoWheeler:
    """Return a kind of two-wheeler, as often as an ordinary street has it."""
    kinds: list[TwoWheeler] = ["bicycle", "scooter", "motorcycle"]
    return rng.choices(kinds, [55, 25, 20])[0]


def build_two_wheeler(rng: Random, ridden: bool, kind: TwoWheeler | None = None) -> Shape:
    """Build a bicycle, a scooter or a motorcycle. Autoware's model calls them all BICYCLE."""
    u, kind = rng.uniform, kind or choose_two_wheeler(rng)
    length, wheel, saddle = (u(*limits) for limits in _SIZES[kind])
    motor, bar, front = kind != "bicycle", u(0.95, 1.15), (length - wheel) / 2
    width = u(0.62, 0.92) if motor else u(0.5, 0.7)
    shape = Shape(length + u(0, 0.15), width, bar + u(0.03, 0.2), Label.BICYCLE)
    metal = Surface(1.0, rng.choice([u(0, 0.3), u(0, 0.7)]), 0.05, u(5, 60))
    spokes = metal if motor else metal._replace(opacity=u(0.25, 0.6))
    tyre = make_span(0, 0.16 if motor else 0.08)
    for x in (-front, front):
        shape.add_ellipsoid(make_span(x, wheel), tyre, (0, wheel), spokes)
    fork = make_span(front - 0.12, 0.08), make_span(0, 0.1), (wheel / 2, bar)
    shape.add_cylinder(*fork, metal, lean=-0.25)
    handlebar = make_span(front - 0.25, 0.07), make_span(0, u(0.45, 0.7)), make_span(bar, 0.07)
    shape.add_prism(*handlebar, metal, turn=0.0 if ridden else u(-0.7, 0.7))
    if motor:
        add_body = _add_scooter_body if kind == "scooter" else _add_motorcycle_body
        add_body(shape, rng, front, saddle, bar, metal._replace(depth=u(0.02, 0.15)))
        _add_mirrors_and_screen(shape, rng, front - 0.25, bar, metal)
    else:
        shape.add_prism((-0.35, 0.35), make_span(0, 0.06), (0.3, 0.8), spokes)
        shape.add_cylinder(
            make_span(-0.25, 0.06), make_span(0, 0.06), (0.3, saddle), metal, lean=-0.15
        )
        shape.add_ellipsoid(
            make_span(-0.32, 0.28), make_span(0, 0.17), make_span(saddle, 0.09), metal
        )
    if rng.random() < 0.3:  # a basket or a top box
        x, size = -front if motor else rng.choice([-front, front]), u(0.3, 0.48)
        shape.add_prism(
            make_span(x, size), make_span(0, size), (0.8, 0.75 + size), metal, corner=0.05
        )
        shape.height = max(shape.height, 0.75 + size)
    if ridden:
        _add_rider(shape, rng, front, saddle, bar, motor)
    else:
        shape.core = (length - 0.2, _PARKED_WIDTH_M)
    return shape


def _add_scooter_body(
    shape: Shape, rng: Random, front: float, saddle: float, bar: float, paint: Surface
) -> None:
    """Add a leg shield, a low floor, and a round tail under a long dark seat."""
    u, sides = rng.uniform, make_span(0, rng.uniform(0.36, 0.5))
    shape.add_cylinder(
        make_span(front - 0.12, u(0.3, 0.45)), sides, (0.25, bar - 0.1), paint, lean=-0.15
    )
    shape.add_ellipsoid(
        make_span(front - 0.22, 0.25), make_span(0, 0.4), make_span(bar, 0.2), paint
    )
    shape.add_prism((-0.1, front - 0.2), sides, (0.15, 0.32), paint)
    shape.add_cylinder((-front - 0.25, u(0, 0.15)), sides, (0.28, saddle - 0.08), paint, lean=-0.12)
    seat = (-front - 0.15, 0.1), make_span(0, 0.36), (saddle - 0.18, saddle + 0.06)
    shape.add_ellipsoid(*seat, Surface(darkness=u(0.1, 0.8), reflectivity=5))


def _add_motorcycle_body(
    shape: Shape, rng: Random, front: float, saddle: float, bar: float, paint: Surface
) -> None:
    u = rng.uniform
    frame = (-front - 0.2, front - 0.2), make_span(0, u(0.3, 0.5)), (0.25, saddle)
    shape.add_prism(*frame, paint, corner=0.12)
    fairing = make_span(front - 0.2, 0.55), make_span(0, u(0.3, 0.6)), (0.45, bar + u(-0.1, 0.2))
    shape.add_ellipsoid(*fairing, paint)


def _add_mirrors_and_screen(
    shape: Shape, rng: Random, x: float, bar: float, metal: Surface
) -> None:
    z = make_span(bar + rng.uniform(0.1, 0.22), 0.1)
    for side in (-1, 1):
        shape.add_ellipsoid(make_span(x, 0.06), make_span(side * 0.28, 0.15), z, metal)
    if rng.random() < 0.15:
        top, screen = bar + rng.uniform(0.2, 0.45), metal._replace(opacity=0.4)
        shape.add_prism(
            make_span(x + 0.1, 0.03), make_span(0, 0.45), (bar, top), screen, lean=-0.12
        )
        shape.height = max(shape.height, top)


def _add_rider(
    shape: Shape, rng: Random, front: float, saddle: float, bar: float, motor: bool
) -> None:
    u, clothes = rng.uniform, choose_cloth(rng)
    lean = u(0.0, 0.3) if motor else u(0.05, 0.5)
    shoulder = add_upper_body(shape, rng, -0.28, saddle, u(0.88, 1.05) - lean * 0.2, lean)
    reach = front + 0.03 - lean
    for side in (-1, 1):
        leg = make_span(-0.05, 0.2), make_span(side * (0.24 if motor else 0.16), 0.15)
        shape.add_cylinder(*leg, (u(0.05, 0.45), saddle), clothes, lean=u(-0.35, 0.05))
        arm = make_span(front - 0.25 - reach / 2, 0.14), make_span(side * 0.23, 0.1)
        shape.add_cylinder(*arm, (bar, shoulder), clothes, lean=-reach)
    if motor and rng.random() < 0.15:  # a passenger
        add_upper_body(shape, rng, -0.62, saddle + 0.03, u(0.8, 0.98), u(0, 0.12))
    shape.height, shape.width = shoulder + 0.3, max(shape.width, 0.7)
