"""Shapes that have the size of a person, a bicycle or a car, and are none: the hard negatives.

Training scenes put them near the sensors, among the road users that they resemble.
"""

import math
from random import Random

from transfusion_py.offline.simulation.objects import furniture, plants, structures
from transfusion_py.offline.simulation.objects.furniture import choose_finish
from transfusion_py.offline.simulation.objects.plants import choose_foliage
from transfusion_py.offline.simulation.shapes import Shape, Surface, make_span


def _choose_size(rng: Random) -> tuple[float, float, float]:
    """Return the length, width and height of something like a person, a bicycle, a car or a van."""
    u = rng.uniform
    sizes = [
        (u(0.4, 1.0), u(0.4, 0.9), u(0.8, 2.1)),
        (u(1.2, 2.2), u(0.4, 1.1), u(0.8, 1.9)),
        (u(2.8, 5.2), u(1.3, 2.2), u(1.1, 2.0)),
        (u(4.5, 9), u(1.8, 2.8), u(2, 3.5)),
    ]
    return rng.choices(sizes, [8, 4, 5, 1])[0]


def _build_wild_shrub(rng: Random) -> Shape:
    """Build a shrub of many tufts of leaves, with gaps between them and shoots on top."""
    u, leaves, (length, width, height) = rng.uniform, choose_foliage(rng), _choose_size(rng)
    shape, tuft = Shape(length, width), min(width, 1.2) * u(0.35, 0.8)
    bare = rng.choice([0.0, u(0, 0.5)]) * height
    if rng.random() < 0.5:
        heart = make_span(0, length * 0.8), make_span(0, width * 0.8), (bare - 0.3, height * 0.85)
        shape.add_ellipsoid(*heart, leaves)
    for i in range(rng.randint(6, 12) + int(3 * length)):
        z = u(bare, height - tuft / 3)
        spread = 0.5 * math.sqrt(1 - 0.8 * (z / height) ** 2)
        x, y = u(-spread, spread) * length, u(-spread, spread) * width
        shape.add_lump((x, y, z), tuft * u(0.5, 1.3), tuft * u(0.5, 1.6), leaves)
        if i < 4:
            shoot = (x * 1.2, y * 1.2, z + u(0, 0.7))
            shape.add_rod((x * 0.4, y * 0.4, -0.1), shoot, u(0.02, 0.07))
    return shape


def _build_clipped_shrub(rng: Random) -> Shape:
    """Build a block, a dome or a row of columns, clipped so that its skin is nearly smooth."""
    u, (length, width, height) = rng.uniform, _choose_size(rng)
    shape, x, y = Shape(length, width), make_span(0, length), make_span(0, width)
    leaves = Surface(u(0.75, 1), u(0, 0.3), u(0.03, 0.25), u(8, 40))
    kind, foot = rng.random(), rng.choice([-0.3, u(0, 0.35)])
    if kind < 0.45:
        taper = (u(0, 0.3) * length, u(0, 0.3) * length, u(0, 0.25) * width)
        shape.add_prism(x, y, (foot, height), leaves, taper=taper, corner=u(0, 0.3) * width)
    elif kind < 0.7:
        shape.add_ellipsoid(x, y, (foot - u(0, 0.7) * height, height), leaves)
    else:
        count = max(1, round(length / width * u(1, 1.8)))
        for i in range(count):
            centre = (x[0] + (i + 0.5) * length / count, u(-0.1, 0.1), height * 0.4)
            shape.add_lump(centre, width * u(0.7, 1.1), height * u(1, 1.4), leaves)
    for _ in range(rng.choice([0, rng.randint(1, 8)])):  # what has grown since
        centre = (u(*x) * 0.9, u(*y), height * u(0.4, 1))
        shape.add_lump(centre, u(0.2, 0.6), u(0.2, 0.7), choose_foliage(rng))
    return shape


def _build_topiary(rng: Random) -> Shape:
    """Build balls or tiers of leaves on a stem, perhaps in a pot."""
    u, leaves = rng.uniform, choose_foliage(rng)
    width, height, tiers = u(0.35, 1.2), u(0.9, 2.6), rng.choice([1, 1, 2, 3, 5])
    shape, foot = Shape(width, width), height * u(0.1, 0.6)
    shape.add_post(u(0.03, 0.14), (-0.2, height - 0.2))
    step = (height - foot) / tiers
    for i in range(tiers):
        centre = (u(-0.06, 0.06), u(-0.06, 0.06), foot + (i + 0.5) * step)
        shape.add_lump(centre, width * (1 - u(0.4, 0.9) * i / tiers), step * u(0.9, 1.7), leaves)
    if rng.random() < 0.35:
        shape.add_post(u(0.3, 0.6), (0, u(0.25, 0.7)), choose_finish(rng))
    return shape


def _build_weeds(rng: Random) -> Shape:
    """Build tall grass, reeds or a leafless shrub: stalks that fan out, in a haze of twigs."""
    u, (length, width, height) = rng.uniform, _choose_size(rng)
    shape, x, y = Shape(length, width), make_span(0, length), make_span(0, width)
    height *= u(0.5, 1.1)
    shape.add_ellipsoid(
        x, y, (-0.4 * height, height), Surface(u(0.05, 0.6), 0.1, width * u(0.3, 1))
    )
    for _ in range(rng.randint(4, 14)):
        tip = (u(*x), u(*y), height * u(0.6, 1.2))
        root = (tip[0] * u(0.2, 1), tip[1] * u(0.2, 1), -0.1)
        shape.add_rod(root, tip, u(0.015, 0.09), Surface(u(0.4, 1), depth=0.1))
    return shape


def _build_low_tree(rng: Random) -> Shape:
    """Build a tree that forks low, is overgrown with ivy, or has boughs that hang to a head."""
    u, shape, leaves = rng.uniform, Shape(0.7, 0.7), choose_foliage(rng)
    girth, fork, bark = u(0.12, 0.55), u(0.2, 2.0), Surface(depth=u(0, 0.08))
    knot = (u(-0.2, 0.2), u(-0.2, 0.2), fork)
    shape.add_rod((0, 0, -0.3), knot, girth, bark)
    for _ in range(rng.randint(1, 3)):
        tip = (u(-0.9, 0.9), u(-0.9, 0.9), fork + u(1, 3))
        shape.add_rod(knot, tip, girth * u(0.4, 0.9), bark)
        shape.add_lump((tip[0], tip[1], tip[2] + 0.8), u(1, 3.5), u(1, 2.5), leaves)
    for _ in range(rng.choice([0, rng.randint(1, 4)])):
        shape.add_lump((u(-0.2, 0.2), u(-0.2, 0.2), u(0.1, 2)), girth + u(0.1, 0.6), 1.0, leaves)
    for _ in range(rng.choice([0, rng.randint(1, 6)])):
        shape.add_lump((u(-2, 2), u(-2, 2), u(1.6, 2.8)), u(0.25, 0.9), u(0.5, 1.8), leaves)
    return shape


def _build_posts(rng: Random) -> Shape:
    """Build a marker, a stake or a few of them in a row, perhaps with a rail or a plate."""
    u, finish = rng.uniform, choose_finish(rng)
    count, gap = rng.choice([1, 1, 2, 2, 3, 5]), rng.choice([u(0.3, 0.8), u(0.8, 1.8)])
    girth, height = rng.choice([u(0.04, 0.12), u(0.08, 0.3)]), rng.choice([u(0.6, 1.3), u(1, 2.6)])
    shape = Shape((count - 1) * gap + 0.3, 0.3)
    for i in range(count):
        x = (i - (count - 1) / 2) * gap
        shape.add_rod((x, 0, -0.2), (x + rng.gauss(0, 0.03), rng.gauss(0, 0.03), height), girth)
    if rng.random() < 0.5:
        plate = make_span(0, shape.length + u(-0.2, 0.3)), make_span(0, u(0.03, 0.2))
        shape.add_prism(*plate, (height - u(0.05, 0.6) * height, height), finish)
    return shape


def _build_bins(rng: Random) -> Shape:
    """Build wheelie bins side by side, with sacks beside them."""
    u, finish = rng.uniform, choose_finish(rng)
    count, size, height = rng.choice([1, 1, 2, 3, 5]), rng.choice([u(0.45, 0.7), 1.1]), u(0.9, 1.35)
    shape = Shape(count * (size + 0.1), size + 0.1)
    for i in range(count):
        x, turn = (i - (count - 1) / 2) * (size + 0.1), rng.gauss(0, 0.2)
        for share, z in ((0.85, (0.05, height * 0.6)), (1.0, (height * 0.6, height))):
            sides = make_span(x, size * share), make_span(0, size * share)
            shape.add_prism(*sides, z, finish, corner=0.05, turn=turn)
        if rng.random() < 0.3:
            shape.add_lump((x, u(-0.6, 0.6), rng.choice([0.25, height])), u(0.4, 0.7), 0.6, finish)
    return shape


def _build_mound(rng: Random) -> Shape:
    """Build boulders, or a heap of earth or snow."""
    u, (length, width, height) = rng.uniform, _choose_size(rng)
    shape, skin = Shape(length, width), Surface(depth=u(0, 0.12))
    for _ in range(rng.randint(2, 7)):
        centre = (u(-0.4, 0.4) * length, u(-0.2, 0.2) * width, 0)
        shape.add_lump(centre, width * u(0.6, 1.3), height * u(0.6, 1.7), skin)
    return shape


def _build_short_boundary(rng: Random) -> Shape:
    return structures.build_boundary(rng, rng.uniform(1, 7))


_PLANTS = {
    _build_wild_shrub: 6.0,
    _build_clipped_shrub: 4.0,
    _build_topiary: 2.0,
    _build_weeds: 2.5,
    _build_low_tree: 2.5,
    plants.build_sapling: 1.5,
    plants.build_column_shrub: 1.5,
    _build_mound: 0.7,
}
_FITTINGS = {
    _build_posts: 3.0,
    _build_bins: 1.5,
    _build_short_boundary: 1.0,
    furniture.build_furniture: 4.0,
    furniture.build_pole: 1.5,
    furniture.build_jumble: 1.0,
    structures.build_goods: 1.0,
}


def build_plant(rng: Random) -> Shape:
    """Build a plant of a random kind."""
    return rng.choices(list(_PLANTS), list(_PLANTS.values()))[0](rng)


def build_fitting(rng: Random) -> Shape:
    """Build a post, a bin or another made thing of a random kind."""
    return rng.choices(list(_FITTINGS), list(_FITTINGS.values()))[0](rng)


def build_plume(rng: Random) -> Shape:
    """Build exhaust, spray, steam or dust, which widens and rises from the origin towards -x."""
    u, shape = rng.uniform, Shape(0.0, 0.0)
    length, rise, drift, density = u(0.6, 3.5), u(0.1, 1.4), u(-0.5, 0.5), u(0.03, 0.5)
    for share in (0.15, 0.4, 0.7, 1.0):
        size = 0.25 + share * length * u(0.25, 0.6)
        centre = (-share * length, share * length * drift, 0.35 + share * rise)
        shape.add_lump(centre, size, size * u(0.6, 1.2), Surface(density, 0.0, size, 3))
    return shape
