"""Bicycles, scooters and motorcycles, with and without riders."""

from random import Random

from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.simulation.solids import Surface, Thing, around
from transfusion_py.offline.simulation.things.people import clothes_of, upper_body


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
        clothes, lean = clothes_of(rng), u(0.05, 0.5)
        shoulder = upper_body(thing, rng, -0.28, saddle, u(0.88, 1.05) - lean * 0.2, lean)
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
