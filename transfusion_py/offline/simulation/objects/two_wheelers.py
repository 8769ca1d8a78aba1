"""Bicycles, scooters and motorcycles, with and without riders."""

from random import Random

from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.simulation.objects.people import add_upper_body, random_cloth
from transfusion_py.offline.simulation.shapes import Shape, Surface, centred


def build_two_wheeler(rng: Random, ridden: bool) -> Shape:
    """A bicycle, scooter or motorcycle. Autoware's model calls them all BICYCLE."""
    u, motor = rng.uniform, rng.random() < 0.4
    length, wheel = (u(1.7, 2.3), u(0.45, 0.66)) if motor else (u(1.55, 1.85), u(0.6, 0.72))
    bar, saddle = u(0.95, 1.15), u(0.75, 0.85) if motor else u(0.85, 1.0)
    shape = Shape(
        length + u(0, 0.15),
        u(0.7, 0.95) if motor else u(0.5, 0.7),
        bar + u(0.03, 0.2),
        Label.BICYCLE,
    )
    metal = Surface(1.0, u(0, 0.4), 0.05, u(5, 60))
    spokes = metal if motor else metal._replace(opacity=u(0.25, 0.6))
    front = (length - wheel) / 2
    for x in (-front, front):
        shape.add_ellipsoid(
            centred(x, wheel), centred(0, 0.18 if motor else 0.08), (0, wheel), spokes
        )
    shape.add_cylinder(
        centred(front - 0.12, 0.08), centred(0, 0.1), (wheel / 2, bar), metal, lean=-0.25
    )
    shape.add_prism(
        centred(front - 0.25, 0.07), centred(0, u(0.45, 0.7)), centred(bar, 0.07), metal
    )
    if motor:
        body = metal._replace(depth=0.15)
        shape.add_prism(
            (-front - 0.2, front - 0.2), centred(0, u(0.3, 0.5)), (0.25, saddle), body, corner=0.12
        )
        shape.add_ellipsoid(
            centred(front - 0.2, 0.55), centred(0, u(0.3, 0.6)), (0.45, bar + u(-0.1, 0.2)), body
        )
    else:
        shape.add_prism((-0.35, 0.35), centred(0, 0.06), (0.3, 0.8), spokes)
        shape.add_cylinder(centred(-0.25, 0.06), centred(0, 0.06), (0.3, saddle), metal, lean=-0.15)
        shape.add_ellipsoid(centred(-0.32, 0.28), centred(0, 0.17), centred(saddle, 0.09), metal)
    if rng.random() < 0.3:  # a basket or a top box
        shape.add_prism(
            centred(rng.choice([-front, front]), 0.35), centred(0, 0.35), (0.75, 1.05), metal
        )
    if ridden:
        clothes, lean = random_cloth(rng), u(0.05, 0.5)
        shoulder = add_upper_body(shape, rng, -0.28, saddle, u(0.88, 1.05) - lean * 0.2, lean)
        reach = front + 0.03 - lean
        for side in (-1, 1):
            leg = centred(side * (0.26 if motor else 0.16), 0.15)
            shape.add_cylinder(
                centred(-0.05, 0.2), leg, (u(0.1, 0.45), saddle), clothes, lean=u(-0.35, 0.05)
            )
            arm = centred(front - 0.25 - reach / 2, 0.14)
            shape.add_cylinder(
                arm, centred(side * 0.23, 0.1), (bar, shoulder), clothes, lean=-reach
            )
        shape.height, shape.width = shoulder + 0.3, max(shape.width, 0.7)
    return shape
