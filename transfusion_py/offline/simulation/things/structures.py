"""Buildings, walls and other large things: above all what a detector mistakes for a vehicle."""

from random import Random

from transfusion_py.offline.simulation.solids import BURIED, Span, Surface, Thing, around
from transfusion_py.offline.simulation.things.furniture import add_oddment
from transfusion_py.offline.simulation.things.plants import foliage, hedge


def bulk(rng: Random) -> Thing:
    """Something of a vehicle's size that is none."""
    u = rng.uniform
    length, width, height = u(1.5, 7), u(1.1, 3), u(0.8, 3)
    thing, x, y = Thing(length, width), around(0, length), around(0, width)
    skin = Surface(depth=u(0, 0.1), reflectivity=u(10, 70))
    kind = rng.choice(["shed", "skip", "shelter", "heap", "stairs", "bed", "pen", "porch", "goods"])
    if kind == "shed":
        thing.prism(x, y, (-0.3, height), skin)
    elif kind == "skip":
        top = u(1.0, 1.9)
        thing.prism(x, y, (u(0, 0.25), top), skin, lean=rng.choice([0, 0.3]))
        thing.prism(x, y, (top, top + u(0, 0.4)), skin, taper=(0, 0, width * u(0, 0.45)))
    elif kind == "shelter":
        thing.prism(x, y, (2.3, 2.5), skin)
        thing.prism(x, (y[0], y[0] + 0.05), (0.1, 2.3), Surface(opacity=u(0.1, 0.8)))
        for end in x:
            thing.prism(around(end, 0.1), y, (0, 2.3), Surface(opacity=u(0.15, 1)))
    elif kind == "heap":
        for _ in range(rng.randint(1, 4)):
            z = around(0, height * u(0.6, 1.3))
            thing.ellipsoid(around(u(*x) / 2, length * 0.7), y, z, skin._replace(depth=0.2))
    elif kind == "stairs":
        thing.prism(x, y, (-0.3, height * 0.7), skin, taper=(length * u(0.3, 0.9), 0, 0))
        for side in y:
            thing.rod((x[1], side, 0.9), (x[0], side, height * 0.7 + 0.9), 0.06, skin)
    elif kind == "bed":
        thing.prism(x, y, (-0.3, u(0.3, 0.9)), skin)
        thing.ellipsoid(x, y, (0.2, u(0.8, 2)), foliage(rng))
    elif kind == "pen":  # low walls around a corner
        z, fence = (-0.3, u(0.6, 1.8)), skin._replace(opacity=rng.choice([1, u(0.3, 1)]))
        thing.prism(x, around(y[0], 0.2), z, fence)
        for end in x[: rng.randint(1, 2)]:
            thing.prism(around(end, 0.2), y, z, fence)
    elif kind == "porch":
        floor = u(0.2, 1.1)
        thing.prism(x, y, (-0.3, floor), skin)
        thing.prism(x, y, (floor, floor + 0.9), Surface(opacity=u(0.1, 0.6)))
        for end in x:
            thing.post(u(0.1, 0.35), (floor, floor + u(1, 2.6)), skin, (end, rng.choice(y)))
    else:
        for _ in range(rng.randint(3, 9)):
            place = around(u(*x) * 0.8, u(0.4, 1.6)), around(u(*y) * 0.6, u(0.4, 1.4))
            add = thing.prism if rng.random() < 0.5 else thing.ellipsoid
            add(*place, (0, u(0.3, height)), skin)
    return thing


def boundary(rng: Random, length: float) -> Thing:
    """A hedge, wall, concrete barrier, guard rail or fence."""
    u, thing, x = rng.uniform, Thing(length, 0.4), around(0, length)
    kind = rng.choices(["hedge", "wall", "barrier", "rail", "fence"], [6, 5, 1, 1, 5])[0]
    if kind == "hedge":
        return hedge(rng, length)
    if kind == "barrier":
        thing.prism(x, around(0, 0.6), (-0.3, u(0.7, 1.1)), taper=(0, 0, 0.22))
        return thing
    height, post = u(0.5, 2.4), rng.choice([0.07, 0.12, u(0.2, 0.55)])
    if kind == "wall":
        thing.prism(x, around(0, u(0.15, 0.4)), (BURIED, height), Surface(depth=u(0, 0.08)))
    elif kind == "rail":
        height, post = 0.78, 0.12
        thing.prism(x, around(0, 0.06), (0.45, height))
    else:
        height = max(height, 1.0)
        thing.prism(x, around(0, 0.06), (u(-0.3, 0.3), height), Surface(opacity=u(0.03, 0.8)))
        thing.prism(x, around(0, 0.25), (BURIED, rng.choice([0, u(0.2, 0.8)])))
    bays, top = max(1, round(length / u(1.5, 3.5))), height + rng.choice([0.05, u(0, 0.6)])
    for i in range(bays + 1):
        thing.prism(around(x[0] + i * length / bays, post), around(0, post), (-0.3, top))
    if rng.random() < 0.3:  # plants that grow over it
        leaves = foliage(rng)
        for _ in range(rng.randint(1, 2 + int(length / 2))):
            z = around(height * u(0.3, 1.1), u(0.5, 1.8))
            thing.ellipsoid(around(u(*x), u(0.4, 3)), around(u(-0.3, 0.3), u(0.4, 1.3)), z, leaves)
    return thing


def scaffold(rng: Random, length: float) -> Thing:
    """Scaffolding or an arcade: a roof on two rows of posts."""
    u, thing = rng.uniform, Thing(0.0, 0.0)
    x, y, clearance = around(0, length), around(0, u(1.2, 3)), u(2.2, 4)
    thing.prism(x, y, (clearance, clearance + u(0.1, 1)))
    bays, girth = max(1, round(length / u(2, 4))), rng.choice([0.06, 0.1, u(0.2, 0.6)])
    for i in range(bays + 1):
        at = x[0] + i * length / bays
        for side in y:
            thing.post(girth, (-0.3, clearance), at=(at, side))
        if girth < 0.2 and i < bays:
            thing.rod((at, y[0], 0.3), (at + length / bays, y[0], clearance), 0.05)
    return thing


def building(rng: Random, length: float, depth: float, height: float) -> Thing:
    """A house or a block, with bays, steps and awnings on its long sides."""
    u, thing = rng.uniform, Thing(length, depth)
    x = around(0, length)
    wall = Surface(1.0, rng.choice([0, 0, u(0, 0.6), u(0.8, 1)]), u(0, 0.15), u(10, 70))
    inner = around(0, depth - 2 * rng.choice([u(0, 0.3), u(0, 1.2)]))
    ceiling = min(height - 0.3, u(2.4, 6))
    thing.prism(x, around(0, depth), (ceiling, height), wall)
    if rng.random() < 0.65:
        _rooms(thing, rng, inner, ceiling, wall)
    else:
        thing.prism(x, inner, (BURIED, ceiling), wall)
    # Seen at a grazing angle, each narrow pier is an upright patch of a person's size.
    bays = max(1, round(length / u(1.2, 5)))
    pier = rng.choice([u(0.08, 0.5), u(0.1, 0.7) * length / (bays + 1)])
    stone, top = Surface(depth=u(0, 0.15)), rng.choice([ceiling, ceiling, u(1.2, 2.6)])
    for i in range(bays + 1):
        at = x[0] + pier / 2 + i * (length - pier) / bays
        for side in (-1, 1):
            edge = side * depth / 2
            thing.prism(around(at, pier), (edge - side * u(0.15, 0.8), edge), (BURIED, top), stone)
            if rng.random() < 0.12:
                low = rng.choice([BURIED, 2.3])
                z = (low, max(low, 0) + u(0.2, 1.3))
                thing.prism(around(at + 1.5, u(1, 4)), (edge, edge + side * u(0.4, 1.5)), z, wall)
    for _ in range(int(length * u(0, 0.3))):  # meters, pipes, bins and creepers at its foot
        add_oddment(thing, rng, u(*x), rng.choice([-1, 1]) * (depth / 2 + u(-0.1, 0.4)))
    return thing


def _rooms(thing: Thing, rng: Random, y: Span, ceiling: float, wall: Surface) -> None:
    """A ground floor behind glass. A lidar sees slivers of its walls and of what stands in it."""
    u, x = rng.uniform, around(0, thing.length)
    thing.prism(x, y, (BURIED, u(0.1, 1.4)), wall)
    thing.prism(x, y, (BURIED, ceiling), Surface(u(0.05, 0.8), 0.9, 0.03, 5))
    thing.prism(x, around(0, 0.3), (BURIED, ceiling), wall)
    for _ in range(int(thing.length / u(3, 12))):
        thing.prism(around(u(*x), 0.2), (u(*y), u(*y)), (BURIED, ceiling), wall)
    for _ in range(int(thing.length * thing.width * u(0.03, 0.16))):
        add_oddment(thing, rng, u(*x) * 0.95, u(*y) * 0.92)


def overpass(rng: Random, span: float) -> Thing:
    """A bridge or a sign gantry, across the street."""
    u, thing = rng.uniform, Thing(0.0, 0.0)
    x, clearance = around(0, rng.choice([0.4, u(3, 14)])), u(4.4, 6)
    thing.prism(x, around(0, span + 4), (clearance, clearance + u(0.6, 2)))
    for side in (-1, 1):
        thing.prism(x, around(side * span / 2, 0.6), (BURIED, clearance))
    return thing
