"""Shapes of buildings, shops and walls, and of goods and other bulky things that are no vehicles."""

from random import Random

from transfusion_py.offline.simulation.objects.furniture import add_clutter, choose_finish
from transfusion_py.offline.simulation.objects.plants import build_hedge, choose_foliage
from transfusion_py.offline.simulation.shapes import BURIED, Shape, Span, Surface, make_span

SHOP_DEPTH_M = 9.0


def build_bulk(rng: Random) -> Shape:
    """Build an object of a vehicle's size, such as a shed, a skip, a bus shelter or a heap."""
    u = rng.uniform
    length, width, height = u(1.5, 7), u(1.1, 3), u(0.8, 3)
    shape, x, y = Shape(length, width), make_span(0, length), make_span(0, width)
    skin = Surface(depth=u(0, 0.1), reflectivity=u(10, 70))
    kind = rng.choice(["shed", "skip", "shelter", "heap", "stairs", "bed", "pen", "porch", "goods"])
    if kind == "shed":
        shape.add_prism(x, y, (-0.3, height), skin)
    elif kind == "skip":
        top = u(1.0, 1.9)
        shape.add_prism(x, y, (u(0, 0.25), top), skin, lean=rng.choice([0, 0.3]))
        shape.add_prism(x, y, (top, top + u(0, 0.4)), skin, taper=(0, 0, width * u(0, 0.45)))
    elif kind == "shelter":
        shape.add_prism(x, y, (2.3, 2.5), skin)
        shape.add_prism(x, (y[0], y[0] + 0.05), (0.1, 2.3), Surface(opacity=u(0.1, 0.8)))
        for end in x:
            shape.add_prism(make_span(end, 0.1), y, (0, 2.3), Surface(opacity=u(0.15, 1)))
    elif kind == "heap":
        for _ in range(rng.randint(1, 4)):
            z = make_span(0, height * u(0.6, 1.3))
            shape.add_ellipsoid(make_span(u(*x) / 2, length * 0.7), y, z, skin._replace(depth=0.2))
    elif kind == "stairs":
        shape.add_prism(x, y, (-0.3, height * 0.7), skin, taper=(length * u(0.3, 0.9), 0, 0))
        for side in y:
            shape.add_rod((x[1], side, 0.9), (x[0], side, height * 0.7 + 0.9), 0.06, skin)
    elif kind == "bed":
        shape.add_prism(x, y, (-0.3, u(0.3, 0.9)), skin)
        shape.add_ellipsoid(x, y, (0.2, u(0.8, 2)), choose_foliage(rng))
    elif kind == "pen":  # low walls around a corner
        z, fence = (-0.3, u(0.6, 1.8)), skin._replace(opacity=rng.choice([1, u(0.3, 1)]))
        shape.add_prism(x, make_span(y[0], 0.2), z, fence)
        for end in x[: rng.randint(1, 2)]:
            shape.add_prism(make_span(end, 0.2), y, z, fence)
    elif kind == "porch":
        floor = u(0.2, 1.1)
        shape.add_prism(x, y, (-0.3, floor), skin)
        shape.add_prism(x, y, (floor, floor + 0.9), Surface(opacity=u(0.1, 0.6)))
        for end in x:
            shape.add_post(u(0.1, 0.35), (floor, floor + u(1, 2.6)), skin, (end, rng.choice(y)))
    else:
        for _ in range(rng.randint(3, 9)):
            place = make_span(u(*x) * 0.8, u(0.4, 1.6)), make_span(u(*y) * 0.6, u(0.4, 1.4))
            add = shape.add_prism if rng.random() < 0.5 else shape.add_ellipsoid
            add(*place, (0, u(0.3, height)), skin)
    return shape


def build_boundary(rng: Random, length: float) -> Shape:
    """Build a hedge, wall, concrete barrier, guard rail or fence."""
    u, shape, x = rng.uniform, Shape(length, 0.4), make_span(0, length)
    kind = rng.choices(["hedge", "wall", "barrier", "rail", "fence"], [6, 5, 1, 1, 5])[0]
    if kind == "hedge":
        return build_hedge(rng, length)
    if kind == "barrier":
        shape.add_prism(x, make_span(0, 0.6), (-0.3, u(0.7, 1.1)), taper=(0, 0, 0.22))
        return shape
    height, post = u(0.5, 2.4), rng.choice([0.07, 0.12, u(0.2, 0.55)])
    if kind == "wall":
        shape.add_prism(x, make_span(0, u(0.15, 0.4)), (BURIED, height), Surface(depth=u(0, 0.08)))
    elif kind == "rail":
        height, post = 0.78, 0.12
        shape.add_prism(x, make_span(0, 0.06), (0.45, height))
    else:
        height = max(height, 1.0)
        shape.add_prism(
            x, make_span(0, 0.06), (u(-0.3, 0.3), height), Surface(opacity=u(0.03, 0.8))
        )
        shape.add_prism(x, make_span(0, 0.25), (BURIED, rng.choice([0, u(0.2, 0.8)])))
    bays, top = max(1, round(length / u(1.5, 3.5))), height + rng.choice([0.05, u(0, 0.6)])
    for i in range(bays + 1):
        shape.add_prism(make_span(x[0] + i * length / bays, post), make_span(0, post), (-0.3, top))
    if rng.random() < 0.3:  # plants that grow over it
        leaves = choose_foliage(rng)
        for _ in range(rng.randint(1, 2 + int(length / 2))):
            z = make_span(height * u(0.3, 1.1), u(0.5, 1.8))
            shape.add_ellipsoid(
                make_span(u(*x), u(0.4, 3)), make_span(u(-0.3, 0.3), u(0.4, 1.3)), z, leaves
            )
    return shape


def build_scaffold(rng: Random, length: float) -> Shape:
    """Build scaffolding or a covered walk: a roof on two rows of posts."""
    u, shape = rng.uniform, Shape(0.0, 0.0)
    x, y, clearance = make_span(0, length), make_span(0, u(1.2, 3)), u(2.2, 4)
    shape.add_prism(x, y, (clearance, clearance + u(0.1, 1)))
    bays, girth = max(1, round(length / u(2, 4))), rng.choice([0.06, 0.1, u(0.2, 0.6)])
    for i in range(bays + 1):
        at = x[0] + i * length / bays
        for side in y:
            shape.add_post(girth, (-0.3, clearance), at=(at, side))
        if girth < 0.2 and i < bays:
            shape.add_rod((at, y[0], 0.3), (at + length / bays, y[0], clearance), 0.05)
    return shape


def build_building(rng: Random, length: float, depth: float, height: float) -> Shape:
    """Build a house or a block, with bays, steps and awnings on its long sides."""
    u, shape = rng.uniform, Shape(length, depth)
    x = make_span(0, length)
    wall = Surface(1.0, rng.choice([0, 0, u(0, 0.6), u(0.8, 1)]), u(0, 0.15), u(10, 70))
    inner = make_span(0, depth - 2 * rng.choice([u(0, 0.3), u(0, 1.2)]))
    ceiling = min(height - 0.3, u(2.4, 6))
    shape.add_prism(x, make_span(0, depth), (ceiling, height), wall)
    if rng.random() < 0.65:
        _add_rooms(shape, rng, inner, ceiling, wall)
    else:
        shape.add_prism(x, inner, (BURIED, ceiling), wall)
    # Seen at a grazing angle, each narrow pier is an upright patch of a person's size.
    bays = max(1, round(length / u(1.2, 5)))
    pier = rng.choice([u(0.08, 0.5), u(0.1, 0.7) * length / (bays + 1)])
    stone, top = Surface(depth=u(0, 0.15)), rng.choice([ceiling, ceiling, u(1.2, 2.6)])
    for i in range(bays + 1):
        at = x[0] + pier / 2 + i * (length - pier) / bays
        for side in (-1, 1):
            edge = side * depth / 2
            shape.add_prism(
                make_span(at, pier), (edge - side * u(0.15, 0.8), edge), (BURIED, top), stone
            )
            if rng.random() < 0.12:
                low = rng.choice([BURIED, 2.3])
                z = (low, max(low, 0) + u(0.2, 1.3))
                shape.add_prism(
                    make_span(at + 1.5, u(1, 4)), (edge, edge + side * u(0.4, 1.5)), z, wall
                )
    for _ in range(int(length * u(0, 0.3))):  # meters, pipes, bins and creepers at its foot
        add_clutter(shape, rng, u(*x), rng.choice([-1, 1]) * (depth / 2 + u(-0.1, 0.4)))
    return shape


def _add_rooms(shape: Shape, rng: Random, y: Span, ceiling: float, wall: Surface) -> None:
    """Add a ground floor behind glass, where a lidar sees slivers of walls and of furniture."""
    u, x = rng.uniform, make_span(0, shape.length)
    shape.add_prism(x, y, (BURIED, u(0.1, 1.4)), wall)
    shape.add_prism(x, y, (BURIED, ceiling), Surface(u(0.05, 0.8), 0.9, 0.03, 5))
    shape.add_prism(x, make_span(0, 0.3), (BURIED, ceiling), wall)
    for _ in range(int(shape.length / u(3, 12))):
        shape.add_prism(make_span(u(*x), 0.2), (u(*y), u(*y)), (BURIED, ceiling), wall)
    for _ in range(int(shape.length * shape.width * u(0.03, 0.16))):
        add_clutter(shape, rng, u(*x) * 0.95, u(*y) * 0.92)


def build_overpass(rng: Random, span: float) -> Shape:
    """Build a bridge or a sign gantry, across the street."""
    u, shape = rng.uniform, Shape(0.0, 0.0)
    x, clearance = make_span(0, rng.choice([0.4, u(3, 14)])), u(4.4, 6)
    shape.add_prism(x, make_span(0, span + 4), (clearance, clearance + u(0.6, 2)))
    for side in (-1, 1):
        shape.add_prism(x, make_span(side * span / 2, 0.6), (BURIED, clearance))
    return shape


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
