"""Shapes of street furniture, mainly those that a detector mistakes for a person or a bicycle."""

import math
from random import Random

from transfusion_py.offline.simulation.objects.plants import choose_foliage
from transfusion_py.offline.simulation.shapes import Shape, Surface, make_span


def build_pole(rng: Random) -> Shape:
    """Build a lamp post, sign, signal or parking meter."""
    u, shape = rng.uniform, Shape(0.4, 0.4)
    height = rng.choice([u(1.1, 1.7), u(2, 3.5), u(4, 10)])
    girth = u(0.15, 0.4) if height > 4 else u(0.05, 0.14)
    shape.add_cylinder(
        make_span(0, girth), make_span(0, girth), (-0.3, height), lean=u(-0.03, 0.03) * height
    )
    if height > 4:
        shape.add_prism(
            make_span(0, 0.2), (0, rng.choice([-1, 1]) * u(0.5, 6)), (height - 0.25, height)
        )
        if rng.random() < 0.5:
            shape.add_cylinder(
                make_span(0, girth + 0.2), make_span(0, girth + 0.2), (0, u(0.4, 1.3))
            )
    if rng.random() < 0.3:  # a push button, a litter bin or a switch box
        z = make_span(u(0.7, 1.6), u(0.2, 0.8))
        shape.add_prism(make_span(u(-0.2, 0.2), u(0.15, 0.45)), make_span(0, u(0.15, 0.45)), z)
    if rng.random() < 0.7:
        top, sign = min(height, u(2.2, 3.5)), Surface(reflectivity=u(40, 250))
        shape.add_prism(
            make_span(0, u(0.04, 0.3)),
            make_span(0, u(0.15, 0.8)),
            (top - u(0.25, 0.8), top),
            sign,
            turn=rng.choice([0, u(0, math.pi)]),
        )
    return shape


def choose_finish(rng: Random) -> Surface:
    """Return a surface of paint, plastic or stone."""
    u = rng.uniform
    return Surface(1.0, rng.choice([0, 0, u(0, 0.7)]), u(0, 0.06), u(5, 120))


def build_bollard(rng: Random) -> Shape:
    """Build a bollard, a hydrant, a cone or a barrel."""
    u, shape, finish = rng.uniform, Shape(0.5, 0.5), choose_finish(rng)
    diameter, height = rng.choice([u(0.08, 0.3), u(0.2, 0.65)]), u(0.5, 1.35)
    span = make_span(0, diameter)
    if rng.random() < 0.3:
        taper = (diameter * u(0.1, 0.42),) * 3
        shape.add_prism(span, span, (0, height), finish, taper=taper, corner=diameter * 0.28)
    else:
        shape.add_post(diameter, (0, height), finish)
    if rng.random() < 0.4:  # a cap, outlets or a lamp
        size = u(0.15, 0.45)
        shape.add_ellipsoid(
            make_span(0, size), make_span(0, 0.2), make_span(height * u(0.7, 1.1), 0.25), finish
        )
    return shape


def build_cabinet(rng: Random) -> Shape:
    """Build a bin, a switch cabinet, a ticket machine, a gate pillar or an advertising panel."""
    u, finish = rng.uniform, choose_finish(rng)
    length, width, height = u(0.3, 1.3), u(0.15, 0.8), rng.choice([u(0.8, 1.3), u(1.1, 2.4)])
    shape, x, y = Shape(length, width), make_span(0, length), make_span(0, width)
    foot = rng.choices([0, u(0.1, 0.9)], [3, 1])[0] * height * 0.7
    if rng.random() < 0.25:
        shape.add_post(max(width, 0.4), (foot, height), finish)
    else:
        shape.add_prism(x, y, (foot, height), finish, corner=u(0, 0.08), taper=(u(0, 0.1), 0, 0))
    shape.add_post(u(0.06, 0.25), (0, foot), finish)
    if rng.random() < 0.3:  # a lid, a lamp or a ball
        size = u(0.15, 0.6)
        shape.add_ellipsoid(
            make_span(0, size), make_span(0, size), make_span(height + 0.05, u(0.1, 0.4)), finish
        )
    return shape


def build_head_on_a_post(rng: Random) -> Shape:
    """Build a parking meter, a letter box, a low sign or a lantern."""
    u, shape, finish = rng.uniform, Shape(0.5, 0.5), choose_finish(rng)
    height, head = u(1.0, 2.1), u(0.2, 0.8)
    x, y, z = (
        make_span(u(-0.1, 0.1), u(0.05, 0.55)),
        make_span(0, u(0.15, 0.65)),
        (height - head, height),
    )
    for at in rng.choices([[0.0], list(y)], [4, 1])[0]:
        shape.add_post(u(0.05, 0.16), (0, height - head), finish, (0, at))
    rng.choice([shape.add_prism, shape.add_prism, shape.add_ellipsoid])(x, y, z, finish)
    return shape


def build_planter(rng: Random) -> Shape:
    """Build a pot with a plant in it."""
    u = rng.uniform
    pot, crown, rim = u(0.3, 0.9), u(0.3, 1.1), u(0.3, 0.9)
    shape = Shape(max(pot, crown), max(pot, crown))
    shape.add_post(pot, (0, rim), choose_finish(rng))
    bottom = rim + rng.choice([-0.2, u(0, 0.7)])
    shape.add_post(0.05, (rim, bottom + 0.1))
    shape.add_ellipsoid(
        make_span(0, crown),
        make_span(0, crown),
        (bottom, bottom + u(0.4, 1.5)),
        choose_foliage(rng),
    )
    return shape


def build_board(rng: Random) -> Shape:
    """Build a sandwich board, or a banner on a stand."""
    u, shape, finish = rng.uniform, Shape(0.7, 0.7), choose_finish(rng)
    x = make_span(0, u(0.4, 0.9))
    if rng.random() < 0.6:
        spread = u(0.3, 0.7)
        shape.add_prism(
            x, make_span(0, spread), (0.1, u(0.8, 1.5)), finish, taper=(0, 0, spread * 0.45)
        )
    else:
        shape.add_prism(
            x, make_span(0, 0.04), (u(0.1, 0.8), u(1.5, 2.8)), finish, lean=u(-0.2, 0.2)
        )
        shape.add_post(0.04, (0, 2), finish, (x[0], 0))
    return shape


def build_bench(rng: Random) -> Shape:
    """Build a bench that faces +y."""
    u, finish = rng.uniform, choose_finish(rng)
    shape, slats = Shape(u(1.2, 2.2), u(0.45, 0.8)), finish._replace(opacity=u(0.4, 1))
    x, y = make_span(0, shape.length), make_span(0, shape.width)
    shape.add_prism(x, y, (0.38, 0.47), finish)
    shape.add_prism(x, (y[0], y[0] + 0.07), (rng.choice([0, 0.45]), u(0.5, 1.0)), slats)
    for end in x:
        shape.add_prism(make_span(end, 0.06), y, (0, u(0.45, 0.65)), slats)
    return shape


def build_table(rng: Random) -> Shape:
    """Build a table between two chairs, perhaps under a parasol."""
    u, shape, finish = rng.uniform, Shape(1.8, 1.2), choose_finish(rng)
    slats, seat = finish._replace(opacity=u(0.4, 1)), make_span(0, 0.42)
    shape.add_post(u(0.6, 0.9), (0.7, 0.75), finish)
    shape.add_post(0.07, (0, 0.7), finish)
    for side in (-1, 1):
        shape.add_prism(make_span(side * 0.6, 0.42), seat, (0, 0.46), slats._replace(opacity=0.4))
        shape.add_prism(make_span(side * 0.82, 0.05), seat, (0.46, 0.9), slats)
    if rng.random() < 0.4:
        furled = rng.random() < 0.5
        shape.add_post(0.05, (0, 2.3), finish)
        shape.add_post(0.28 if furled else 2.2, (u(0.9, 1.3) if furled else 2.1, 2.4), finish)
    return shape


def build_gate_post(rng: Random) -> Shape:
    """Build a gate pillar of a person's size, perhaps with a cap and a piece of wall or gate."""
    u, finish = rng.uniform, choose_finish(rng)
    size, height = u(0.25, 0.7), u(1.1, 2.2)
    shape, span = Shape(size, size), make_span(0, size)
    rng.choice([shape.add_prism, shape.add_prism, shape.add_cylinder])(
        span, span, (-0.3, height), finish
    )
    if rng.random() < 0.6:
        cap = make_span(0, size * u(0.4, 1.3))
        add_cap = rng.choice([shape.add_prism, shape.add_ellipsoid])
        add_cap(cap, cap, (height - 0.03, height + u(0.08, 0.35)), finish)
    if rng.random() < 0.5:
        wall = finish._replace(opacity=rng.choice([1.0, u(0.1, 0.6)]))
        shape.add_prism(
            (0, u(0.6, 2)), make_span(0, u(0.05, 0.3)), (-0.3, height * u(0.3, 0.9)), wall
        )
    return shape


def build_barrier(rng: Random) -> Shape:
    """Build a road-works barrier, a railing, a trolley or an empty bicycle stand."""
    u, finish = rng.uniform, choose_finish(rng)
    shape = Shape(u(0.7, 2.4), u(0.3, 0.8))
    x, y, top = make_span(0, shape.length), make_span(0, shape.width), u(0.7, 1.4)
    mesh = finish._replace(opacity=u(0.15, 1))
    shape.add_prism(
        x, make_span(0, rng.choice([0.06, 0.06, shape.width])), (top * u(0, 0.9), top), mesh
    )
    for end in x:
        for foot in rng.choice([(0.0,), y]):
            shape.add_rod((end, foot, 0), (end, 0, top), u(0.04, 0.1), finish)
    return shape


def build_furniture(rng: Random) -> Shape:
    """Build a piece of street furniture of a random kind."""
    weights = {
        build_bollard: 4.0,
        build_cabinet: 6.0,
        build_head_on_a_post: 4.0,
        build_gate_post: 2.5,
        build_planter: 2.0,
        build_board: 2.0,
        build_bench: 1.0,
        build_table: 0.7,
        build_barrier: 3.0,
    }
    return rng.choices(list(weights), list(weights.values()))[0](rng)


def build_jumble(rng: Random) -> Shape:
    """Build bars, panels and lumps of about a person's size, for whatever else stands in a city."""
    u = rng.uniform
    shape = Shape(u(0.4, 1.6), u(0.4, 1.2))
    for _ in range(rng.randint(1, 6)):
        add_clutter(shape, rng, u(-0.5, 0.5) * shape.length, u(-0.5, 0.5) * shape.width)
    return shape


def add_clutter(shape: Shape, rng: Random, x: float, y: float) -> None:
    """Add one random bar, panel, block or lump to a shape."""
    u, kind = rng.uniform, rng.choice(["bar", "panel", "block", "lump"])
    opacity, depth = rng.choice([1.0, u(0.15, 1)]), rng.choice([0.02, u(0, 0.4)])
    finish = Surface(opacity, u(0, 0.4), depth, u(5, 80))
    low, turn = rng.choice([0.0, 0.0, u(0, 1.8)]), rng.choice([0, math.pi / 2, u(0, math.pi)])
    z = (low, low + u(0.2, 2.2))
    if kind == "bar":
        slant = rng.choice([0, 0.7])
        top = (x + u(-slant, slant), y + u(-slant, slant), z[1])
        shape.add_rod((x, y, low), top, u(0.04, 0.3), finish)
    elif kind == "panel":
        shape.add_prism(
            make_span(x, u(0.03, 0.15)), make_span(y, u(0.2, 1.8)), z, finish, turn=turn
        )
    elif kind == "block":
        shape.add_prism(make_span(x, u(0.2, 1.2)), make_span(y, u(0.2, 1.2)), z, finish, turn=turn)
    else:
        shape.add_ellipsoid(
            make_span(x, u(0.2, 1.3)), make_span(y, u(0.2, 1.3)), z, finish, turn=turn
        )
