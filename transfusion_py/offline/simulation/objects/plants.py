"""Shapes of trees, shrubs and hedges, from the size of a person to that of a bus."""

import math
from random import Random

from transfusion_py.offline.simulation.shapes import BURIED, Shape, Surface, make_span


def choose_foliage(rng: Random) -> Surface:
    """Return a random surface of leaves, between a dense, trimmed hedge and a loose crown."""
    u = rng.uniform
    return Surface(u(0.4, 1.0), 0.05, rng.choice([u(0.04, 0.25), u(0.1, 0.9)]), u(8, 40))


def build_tree(rng: Random) -> Shape:
    """Build a tree: a trunk under a ragged crown."""
    u, shape, leaves = rng.uniform, Shape(0.8, 0.8), choose_foliage(rng)
    girth, fork, spread = u(0.1, 0.7), u(1.3, 4.0), u(0.7, 4.0)
    shape.add_cylinder(
        make_span(0, girth), make_span(0, girth), (-0.3, fork + 1), lean=u(-0.4, 0.4)
    )
    crown = leaves._replace(opacity=leaves.opacity * u(0.2, 0.9), depth=spread * 0.6)
    for _ in range(rng.randint(2, 5)):
        x, y, low = u(-0.5, 0.5) * spread, u(-0.5, 0.5) * spread, fork + u(0, 1.5)
        size = spread * u(0.9, 1.6)
        shape.add_ellipsoid(
            make_span(x, size), make_span(y, size), (low, low + size * u(0.7, 1.5)), crown
        )
        shape.add_cylinder(
            make_span(x / 2, girth / 2), make_span(0, girth / 2), (fork * 0.7, low + 1), lean=x
        )
    return shape


def build_bush(rng: Random) -> Shape:
    """Build a bush, from a tuft to the size of a van."""
    u, leaves = rng.uniform, choose_foliage(rng)
    length = rng.choice([u(0.4, 1.2), u(1, 2.5), u(2.5, 6)])
    width, height = min(length, u(0.5, 2.6)), u(0.4, 2.3)
    shape = Shape(length, width)
    for _ in range(1 + int(length * u(0.5, 1.3))):
        size = width * u(0.7, 1.2)
        x, y = u(-0.5, 0.5) * (length - width), u(-0.2, 0.2) * width
        shape.add_ellipsoid(
            make_span(x, size * u(1, 1.4)), make_span(y, size), (-0.3, height * u(0.6, 1)), leaves
        )
    return shape


def build_thicket(rng: Random, length: float, width: float) -> Shape:
    """Build an area of loose plants, which rays enter deeply and to varying depths."""
    u, shape = rng.uniform, Shape(length, width)
    x, y, height = make_span(0, length), make_span(0, width), u(0.5, 3.2)
    if rng.random() < 0.5:
        haze = Surface(u(0.3, 1), 0.05, u(0.8, 5), 20)
        shape.add_prism(x, y, (BURIED, height * u(0.3, 1)), haze, taper=(1, 1, width * u(0, 0.3)))
    size = min(width, rng.choice([u(0.4, 0.9), u(0.8, 3)]))
    leaves = Surface(u(0.3, 1), 0.05, size * u(0.3, 1.5), 20)
    for _ in range(min(int(length * width / size**2 * u(0.15, 0.7)), 90)):
        across = size * u(0.7, 1.4)
        z = (-0.4, height * u(0.5, 1.1))
        shape.add_ellipsoid(make_span(u(*x), across), make_span(u(*y) * 0.8, across), z, leaves)
    return shape


def build_sapling(rng: Random) -> Shape:
    """Build a young or an ornamental tree, whose crown may be no higher than a head."""
    u, shape, leaves = rng.uniform, Shape(0.7, 0.7), choose_foliage(rng)
    fork, girth = u(0.3, 2.0), u(0.04, 0.2)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        top = (u(-0.25, 0.25), u(-0.25, 0.25), fork)
        shape.add_rod((u(-0.08, 0.08), u(-0.08, 0.08), -0.2), top, girth)
        for _ in range(rng.randint(1, 4)):
            tip = (top[0] + u(-0.6, 0.6), top[1] + u(-0.6, 0.6), fork + u(0.2, 1.6))
            shape.add_rod(top, tip, girth * 0.4)
            size = u(0.25, 1.1)
            twigs = leaves._replace(opacity=leaves.opacity * u(0.1, 1))
            shape.add_ellipsoid(
                make_span(tip[0], size), make_span(tip[1], size), make_span(tip[2], size), twigs
            )
    if rng.random() < 0.3:  # the posts that support or protect a young tree
        for side in (-1, 1):
            shape.add_post(0.07, (0, u(1.0, 2.0)), at=(side * u(0.15, 0.4), 0))
    return shape


def build_column_shrub(rng: Random) -> Shape:
    """Build a conifer, a clipped shrub or a tuft of reeds: upright, and about as wide as a person."""
    u, leaves = rng.uniform, choose_foliage(rng)
    width, height = u(0.35, 1.4), u(0.8, 3.0)
    shape, span = Shape(width, width), make_span(0, width)
    kind = rng.choice(["cone", "column", "lumps", "reeds"])
    if kind == "cone":
        taper = (width * u(0.3, 0.48),) * 3
        shape.add_prism(span, span, (u(0, 0.4), height), leaves, taper=taper, corner=width * 0.28)
    elif kind == "column":
        shape.add_ellipsoid(span, span, (-0.4 * height, height), leaves)
    elif kind == "lumps":
        for _ in range(rng.randint(3, 8)):
            size = width * u(0.3, 0.9)
            x, y, z = u(*span) * 0.6, u(*span) * 0.6, u(0.1, height - size / 2)
            shape.add_ellipsoid(
                make_span(x, size), make_span(y, size), make_span(z, size * u(0.8, 2)), leaves
            )
    else:
        for _ in range(rng.randint(5, 12)):
            tip = (u(*span), u(*span), height * u(0.4, 0.8))
            shape.add_rod((tip[0] * 0.3, tip[1] * 0.3, 0), tip, u(0.03, 0.15), leaves)
    return shape


def build_hedge(rng: Random, length: float) -> Shape:
    """Build a hedge, clipped or overgrown, perhaps on a low wall."""
    u, leaves = rng.uniform, choose_foliage(rng)
    width, height = u(0.5, 2.2), rng.choice([u(0.5, 1.9), u(0.8, 3.2)])
    shape, x, y = Shape(length, width), make_span(0, length), make_span(0, width)
    foot = rng.choices([BURIED, u(0.1, 0.5)], [3, 1])[0]
    taper = (u(0, 0.7), u(0, 0.7), u(0, 0.3) * width)
    shape.add_prism(x, y, (foot, height), leaves, taper=taper, corner=u(0.05, 0.3) * width)
    if rng.random() < 0.25:
        shape.add_prism(x, y, (BURIED, u(0.2, 0.9)))
    for _ in range(round(length * rng.choice([0, 0.5, 1.5]))):
        size = u(0.3, 1.5)
        z = make_span(height * u(0.5, 1), size * u(0.6, 1.3))
        turn = u(0, math.pi)
        shape.add_ellipsoid(
            make_span(u(*x), size * 1.5), make_span(u(*y) * 0.7, size), z, leaves, turn=turn
        )
    return shape
