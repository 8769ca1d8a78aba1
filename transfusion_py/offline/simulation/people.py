"""Pedestrians, and two-wheelers with and without riders."""

from random import Random

from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.simulation.solids import Surface, Thing, around


def _clothes(rng: Random) -> Surface:
    return Surface(1.0, rng.uniform(0, 0.35), rng.uniform(0, 0.06), rng.uniform(3, 50))


def _upper_body(
    thing: Thing, rng: Random, x: float, hip: float, scale: float, lean: float
) -> float:
    """Add a trunk and a head. Return the shoulders' height."""
    u, clothes = rng.uniform, _clothes(rng)
    shoulder = hip + 0.57 * scale
    depth, width = u(0.22, 0.38) * scale, u(0.34, 0.47) * scale
    thing.cylinder(
        around(x + lean / 2, depth), around(0, width), (hip - 0.1, shoulder), clothes, lean=lean
    )
    head = around(x + lean + 0.02, 0.21 * scale)
    thing.ellipsoid(head, around(0, 0.18 * scale), (shoulder, shoulder + 0.28 * scale), clothes)
    if rng.random() < 0.25:  # a rucksack
        thing.ellipsoid(
            around(x + lean / 2 - depth * 0.7, 0.3), around(0, 0.34), (hip + 0.1, shoulder), clothes
        )
    return shoulder


def pedestrian(rng: Random, walking: bool) -> Thing:
    """An adult or a child, standing or in mid-stride."""
    u, clothes = rng.uniform, _clothes(rng)
    height = u(1.5, 1.95) if rng.random() < 0.93 else u(1.05, 1.5)
    scale = height / 1.75
    stride = (u(-0.38, 0.38) if walking else u(-0.08, 0.08)) * scale
    length, width = max(0.55, 2 * abs(stride) + 0.15) + u(0, 0.2), 0.6 * scale + u(0, 0.2)
    thing = Thing(length, width, height + u(0, 0.08), Label.PEDESTRIAN)
    hip, limb = 0.9 * scale, u(0.13, 0.19) * scale
    shoulder = _upper_body(thing, rng, 0.0, hip, scale, u(-0.02, 0.1))
    for side in (-1, 1):
        step, swing = side * stride, -side * stride * 0.6 + u(-0.05, 0.15)
        thing.cylinder(
            around(step / 2, limb), around(side * 0.1 * scale, limb), (0, hip), clothes, lean=-step
        )
        arm = around(side * 0.25 * scale, 0.1)
        thing.cylinder(
            around(swing / 2, 0.11),
            arm,
            (hip - u(-0.2, 0.1), shoulder - 0.03),
            clothes,
            lean=-swing,
        )
    extra = rng.random()
    if extra < 0.15:  # a coat or a skirt
        thing.cylinder(
            around(0, 0.36 * scale), around(0, 0.45 * scale), (u(0.3, 0.6) * scale, hip), clothes
        )
    elif extra < 0.3:  # a bag
        thing.prism(
            around(0, 0.35),
            around(rng.choice([-0.3, 0.3]), 0.14),
            around(u(0.5, 0.9), 0.35),
            clothes,
        )
    return thing


def two_wheeler(rng: Random, ridden: bool) -> Thing:
    """A bicycle, scooter or motorcycle. Autoware's model calls them all BICYCLE."""
    u, motor = rng.uniform, rng.random() < 0.4
    length, wheel = (u(1.7, 2.3), u(0.45, 0.66)) if motor else (u(1.55, 1.85), u(0.6, 0.72))
    bar, saddle = u(0.95, 1.15), u(0.75, 0.85) if motor else u(0.85, 1.0)
    thing = Thing(
        length + u(0, 0.15),
        u(0.7, 0.95) if motor else u(0.5, 0.7),
        bar + u(0.03, 0.2),
        Label.BICYCLE,
    )
    metal = Surface(1.0, u(0, 0.4), 0.05, u(5, 60))
    spokes = metal if motor else metal._replace(opacity=u(0.25, 0.6))
    front = (length - wheel) / 2
    for x in (-front, front):
        thing.ellipsoid(around(x, wheel), around(0, 0.18 if motor else 0.08), (0, wheel), spokes)
    thing.cylinder(around(front - 0.12, 0.08), around(0, 0.1), (wheel / 2, bar), metal, lean=-0.25)
    thing.prism(around(front - 0.25, 0.07), around(0, u(0.45, 0.7)), around(bar, 0.07), metal)
    if motor:
        body = metal._replace(depth=0.15)
        thing.prism(
            (-front - 0.2, front - 0.2), around(0, u(0.3, 0.5)), (0.25, saddle), body, corner=0.12
        )
        thing.ellipsoid(
            around(front - 0.2, 0.55), around(0, u(0.3, 0.6)), (0.45, bar + u(-0.1, 0.2)), body
        )
    else:
        thing.prism((-0.35, 0.35), around(0, 0.06), (0.3, 0.8), spokes)
        thing.cylinder(around(-0.25, 0.06), around(0, 0.06), (0.3, saddle), metal, lean=-0.15)
        thing.ellipsoid(around(-0.32, 0.28), around(0, 0.17), around(saddle, 0.09), metal)
    if rng.random() < 0.3:  # a basket or a top box
        thing.prism(around(rng.choice([-front, front]), 0.35), around(0, 0.35), (0.75, 1.05), metal)
    if ridden:
        clothes, lean = _clothes(rng), u(0.05, 0.4)
        shoulder = _upper_body(thing, rng, -0.28, saddle, u(0.88, 1.05) - lean * 0.2, lean)
        reach = front + 0.03 - lean
        for side in (-1, 1):
            leg = around(side * (0.26 if motor else 0.16), 0.15)
            thing.cylinder(
                around(-0.05, 0.2), leg, (u(0.1, 0.45), saddle), clothes, lean=u(-0.35, 0.05)
            )
            arm = around(front - 0.25 - reach / 2, 0.14)
            thing.cylinder(arm, around(side * 0.23, 0.1), (bar, shoulder), clothes, lean=-reach)
        thing.height, thing.width = shoulder + 0.3, max(thing.width, 0.7)
    return thing
