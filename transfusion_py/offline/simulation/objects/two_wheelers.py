"""Shapes of bicycles, scooters and motorcycles, with and without riders."""

from random import Random
from typing import Literal

from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.simulation.objects.people import add_upper_body, choose_cloth
from transfusion_py.offline.simulation.shapes import Shape, Surface, make_span

TwoWheeler = Literal["bicycle", "scooter", "motorcycle"]

# The ranges of each kind's length, of its wheels' diameter and of its saddle's height.
_SIZES = {
    "bicycle": ((1.55, 1.85), (0.55, 0.72), (0.85, 1.0)),
    "scooter": ((1.6, 2.0), (0.4, 0.52), (0.72, 0.82)),
    "motorcycle": ((1.9, 2.3), (0.55, 0.68), (0.75, 0.87)),
}
_PARKED_WIDTH_M = 0.4  # parked two-wheelers stand so close that their handlebars interlock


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
