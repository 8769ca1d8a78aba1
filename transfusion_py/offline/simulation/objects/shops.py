"""Shapes of shops with arcades, and of the goods that stand in front of them and in halls."""

from random import Random

from transfusion_py.offline.simulation.objects.furniture import add_clutter, choose_finish
from transfusion_py.offline.simulation.shapes import BURIED, Shape, Surface, make_span

SHOP_DEPTH_M = 9.0


def build_pillar(rng: Random, size: float, height: float, is_round: bool) -> Shape:
    """Build a pillar, perhaps with a sign, a meter or a fire extinguisher on it."""
    u, shape, span = rng.uniform, Shape(size, size), make_span(0, size)
    add_shaft = shape.add_cylinder if is_round else shape.add_prism
    add_shaft(span, span, (-0.4, height), Surface(depth=0.02))
    if rng.random() < 0.3:
        x, y = rng.choice([(0, -1), (0, 1), (-1, 0), (1, 0)])
        box = make_span(x * size / 2, u(0.15, 0.5)), make_span(y * size / 2, u(0.15, 0.5))
        shape.add_prism(*box, make_span(u(0.4, 1.8), u(0.3, 0.9)), choose_finish(rng))
    return shape


def build_shop(rng: Random, length: float, overhang: float, ceiling: float) -> Shape:
    """Build a shop whose upper floors reach `overhang` metres over the pavement on its -y side."""
    u, shape = rng.uniform, Shape(length, SHOP_DEPTH_M)
    x, (front, back) = make_span(0, length), make_span(0, SHOP_DEPTH_M)
    wall, face = Surface(1.0, rng.choice([0, u(0, 0.5)]), u(0, 0.1), u(10, 70)), front - overhang
    shape.add_prism(x, (face, back), (ceiling, ceiling + u(1, 12)), wall)
    kind = rng.choices(["open", "glass", "shut"], [4, 3, 2])[0]
    inner_wall = front if kind == "shut" else u(front + 1.5, back - 0.5)
    shape.add_prism(x, (inner_wall, back), (BURIED, ceiling), wall)
    shape.add_prism(make_span(x[0], u(0.2, 0.9)), (front, back), (BURIED, ceiling), wall)
    if kind == "glass":
        glass = Surface(u(0.05, 0.7), 0.85, 0.03, 5)
        shape.add_prism(x, make_span(front, 0.05), (BURIED, ceiling), glass)
    for _ in range(0 if kind == "shut" else int(length * u(0.2, 0.8))):
        add_clutter(shape, rng, u(*x), u(front + 0.3, inner_wall))
    if rng.random() < 0.6:  # an awning or a fascia
        low = min(u(2.1, 3.2), ceiling)
        reach = rng.choice([0.2, u(0.6, 2.2)])
        shape.add_prism(x, (face - reach, face), (low, low + u(0.1, 0.9)), choose_finish(rng))
    for _ in range(rng.randint(0, 2)):  # signs that stick out, or hang from the ceiling
        low, edge = u(2.1, 4.5), rng.choice([face, front])
        sign = make_span(u(*x), u(0.08, 0.3)), (edge - u(0.4, 1.3), edge), (low, low + u(0.4, 2.5))
        shape.add_prism(*sign, choose_finish(rng))
    return shape


def build_stall(rng: Random) -> Shape:
    """Build a food cart or a market stall, with goods on it and perhaps a roof."""
    u, finish = rng.uniform, choose_finish(rng)
    shape, top = Shape(u(0.9, 2.4), u(0.6, 1.1)), u(0.7, 1.1)
    x, y = make_span(0, shape.length), make_span(0, shape.width)
    shape.add_prism(x, y, (rng.choice([0.0, 0.2, top - 0.1]), top), finish)
    for _ in range(rng.randint(0, 4)):
        goods = make_span(u(*x) * 0.8, u(0.2, 0.6)), make_span(u(*y) * 0.5, u(0.2, 0.5))
        rng.choice([shape.add_prism, shape.add_ellipsoid])(*goods, (top - 0.05, top + u(0.1, 0.7)))
    roof = rng.choice([top, u(1.9, 2.4)])
    for end in x:
        shape.add_post(0.05, (0, roof), finish, (end, rng.choice(y)))
    if roof > top:
        canopy = make_span(0, shape.length + 0.4), make_span(0, u(1, 2.4)), (roof, roof + 0.25)
        shape.add_prism(*canopy, finish, taper=(0.3, 0.3, 0.4))
    return shape


def build_rack(rng: Random) -> Shape:
    """Build a rail of clothes or a set of shelves."""
    u, finish = rng.uniform, choose_finish(rng)
    shape, top = Shape(u(0.6, 2.2), u(0.35, 0.7)), u(1.2, 2.1)
    x, y = make_span(0, shape.length), make_span(0, shape.width)
    goods = finish._replace(opacity=u(0.5, 1), depth=u(0.05, 0.4))
    shape.add_prism(x, y, (u(0.1, 0.9), top), goods, taper=(0, 0, u(0, 0.15)))
    for end in x:
        shape.add_post(0.05, (0, top + 0.1), finish, (end, 0))
    return shape


def build_stack(rng: Random) -> Shape:
    """Build a pile of crates, boxes or sacks, as on a pallet."""
    u, finish = rng.uniform, choose_finish(rng)
    shape, z = Shape(u(0.35, 1.3), u(0.35, 1.0)), 0.0
    add = rng.choice([shape.add_prism, shape.add_prism, shape.add_ellipsoid])
    for level in range(rng.randint(1, 5)):
        share, height = u(1 - 0.12 * level, 1), u(0.2, 0.55)
        x, y = make_span(u(-0.06, 0.06), shape.length * share), make_span(0, shape.width * share)
        add(x, y, (z - 0.05, z + height), finish, turn=rng.gauss(0, 0.12))
        z += height
    return shape


def build_trolley(rng: Random) -> Shape:
    """Build a pram, a shopping trolley or a hand cart."""
    u, finish = rng.uniform, choose_finish(rng)
    shape, top = Shape(u(0.7, 1.2), u(0.45, 0.65)), u(0.7, 1.05)
    x, y = make_span(0, shape.length), make_span(0, shape.width)
    shape.add_prism(x, y, (0.03, 0.4), finish._replace(opacity=0.3))
    basket = finish._replace(opacity=rng.choice([1.0, u(0.3, 0.7)]))
    shape.add_prism(x, y, (0.4, top), basket, taper=(u(0, 0.5), 0, 0.04))
    shape.add_prism(make_span(x[0], 0.04), y, make_span(1.05, 0.04), finish)
    return shape


def build_goods(rng: Random) -> Shape:
    """Build a stall, a rack, a pile or a trolley."""
    return rng.choices([build_stall, build_rack, build_stack, build_trolley], [2, 3, 4, 1])[0](rng)
