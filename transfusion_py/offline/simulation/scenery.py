"""What stands along a street and is no road user, above all what a detector mistakes for one."""

from random import Random

from transfusion_py.offline.simulation.solids import MATT, Span, Surface, Thing, around

_BURIED = -1.5  # long things reach below the ground, so that no slope opens a gap under them


def _foliage(rng: Random) -> Surface:
    return Surface(rng.uniform(0.4, 1.0), 0.05, rng.uniform(0.1, 0.8), rng.uniform(8, 40))


def pole(rng: Random) -> Thing:
    """A lamp post, sign, signal or parking meter."""
    u, thing = rng.uniform, Thing(0.4, 0.4)
    height = rng.choice([u(1.1, 1.7), u(2, 3.5), u(4, 10)])
    girth = u(0.15, 0.4) if height > 4 else u(0.05, 0.14)
    thing.cylinder(around(0, girth), around(0, girth), (-0.3, height), lean=u(-0.03, 0.03) * height)
    if height > 4:
        thing.prism(around(0, 0.2), (0, rng.choice([-1, 1]) * u(0.5, 6)), (height - 0.25, height))
        if rng.random() < 0.5:
            thing.cylinder(around(0, girth + 0.2), around(0, girth + 0.2), (0, u(0.4, 1.3)))
    if rng.random() < 0.7:
        top, sign = min(height, u(2.2, 3.5)), Surface(reflectivity=u(40, 250))
        thing.prism(
            around(0, u(0.04, 0.3)), around(0, u(0.15, 0.8)), (top - u(0.25, 0.8), top), sign
        )
    return thing


def tree(rng: Random) -> Thing:
    """A trunk under a ragged crown."""
    u, thing, leaves = rng.uniform, Thing(0.8, 0.8), _foliage(rng)
    girth, fork, spread = u(0.1, 0.7), u(1.3, 4.0), u(0.7, 4.0)
    thing.cylinder(around(0, girth), around(0, girth), (-0.3, fork + 1), lean=u(-0.4, 0.4))
    crown = leaves._replace(opacity=leaves.opacity * u(0.2, 0.9), depth=spread * 0.6)
    for _ in range(rng.randint(2, 5)):
        x, y, low = u(-0.5, 0.5) * spread, u(-0.5, 0.5) * spread, fork + u(0, 1.5)
        size = spread * u(0.9, 1.6)
        thing.ellipsoid(around(x, size), around(y, size), (low, low + size * u(0.7, 1.5)), crown)
        thing.cylinder(
            around(x / 2, girth / 2), around(0, girth / 2), (fork * 0.7, low + 1), lean=x
        )
    return thing


def bush(rng: Random) -> Thing:
    """Shrubs, from a tuft to the size of a van."""
    u, leaves = rng.uniform, _foliage(rng)
    length = rng.choice([u(0.4, 1.2), u(1, 2.5), u(2.5, 6)])
    width, height = min(length, u(0.5, 2.6)), u(0.4, 2.3)
    thing = Thing(length, width)
    for _ in range(1 + int(length * u(0.5, 1.3))):
        size = width * u(0.7, 1.2)
        x, y = u(-0.5, 0.5) * (length - width), u(-0.2, 0.2) * width
        thing.ellipsoid(
            around(x, size * u(1, 1.4)), around(y, size), (-0.3, height * u(0.6, 1)), leaves
        )
    return thing


def thicket(rng: Random, length: float, width: float) -> Thing:
    """A bed or a belt of plants, through which rays reach far and unevenly."""
    u, thing = rng.uniform, Thing(length, width)
    x, y, height = around(0, length), around(0, width), u(0.5, 3.2)
    if rng.random() < 0.5:
        haze = Surface(u(0.3, 1), 0.05, u(0.8, 5), 20)
        thing.prism(x, y, (_BURIED, height * u(0.3, 1)), haze, taper=(1, 1, width * u(0, 0.3)))
    size = min(width, rng.choice([u(0.4, 0.9), u(0.8, 3)]))
    leaves = Surface(u(0.3, 1), 0.05, size * u(0.3, 1.5), 20)
    for _ in range(min(int(length * width / size**2 * u(0.15, 0.7)), 90)):
        across = size * u(0.7, 1.4)
        z = (-0.4, height * u(0.5, 1.1))
        thing.ellipsoid(around(u(*x), across), around(u(*y) * 0.8, across), z, leaves)
    return thing


def furniture(rng: Random) -> Thing:
    """A bin, hydrant, bollard, cone, cabinet, bench, planter or sandwich board."""
    u, kind = rng.uniform, rng.randrange(8)
    skin = Surface(depth=u(0, 0.08), reflectivity=u(5, 120))
    length, width = (u(1.2, 2.2), u(0.45, 0.8)) if kind >= 6 else (u(0.35, 1.1), u(0.35, 0.8))
    thing, x, y = Thing(length, width), around(0, length), around(0, width)
    if kind == 0:
        thing.cylinder(y, y, (0, u(0.7, 1.3)), skin)
    elif kind == 1:
        post = around(0, u(0.1, 0.35))
        thing.cylinder(post, post, (0, u(0.5, 1.2)), skin)
    elif kind == 2:
        thing.prism(y, y, (0, u(0.5, 1.1)), skin, taper=(width * 0.4,) * 3, corner=0.08)
    elif kind == 3:
        thing.prism(x, y, (u(0, 0.2), u(0.8, 2.0)), skin, corner=u(0, 0.1))
    elif kind == 4:
        thing.cylinder(y, y, (0, u(0.3, 0.7)), skin)
        thing.ellipsoid(x, around(0, length), (0.4, u(0.9, 2.2)), _foliage(rng))
    elif kind == 5:
        thing.prism(x, y, (0.1, u(0.8, 1.4)), skin, taper=(0, 0, width * 0.45))
    elif kind == 6:
        thing.prism(x, y, (0.38, 0.47), skin)
        thing.prism(x, (y[0], y[0] + 0.07), (0, u(0.5, 1.0)), skin._replace(opacity=0.7))
    else:  # a barrier or a rack
        thing.prism(x, around(0, 0.08), (u(0, 0.6), u(0.8, 1.3)), skin._replace(opacity=u(0.2, 1)))
        for end in x:
            thing.prism(around(end, 0.06), y, (0, 1.0), skin, taper=(0, 0, width * 0.45))
    return thing


def bulk(rng: Random) -> Thing:
    """Something of a vehicle's size: a skip, shed, shelter, heap, staircase or stack of goods."""
    u, kind = rng.uniform, rng.randrange(6)
    length, width, height = u(1.5, 7), u(1.1, 3), u(0.8, 3)
    thing, x, y = Thing(length, width), around(0, length), around(0, width)
    skin = Surface(depth=u(0, 0.1), reflectivity=u(10, 70))
    if kind == 0:
        thing.prism(x, y, (-0.3, height), skin)
    elif kind == 1:
        thing.prism(x, y, (2.3, 2.5), skin)
        thing.prism(x, (y[0], y[0] + 0.05), (0.1, 2.3), Surface(opacity=u(0.1, 0.8)))
        for end in x:
            thing.prism(around(end, 0.1), y, (0, 2.3), Surface(opacity=u(0.15, 1)))
    elif kind == 2:
        thing.ellipsoid(x, y, around(0, height * 1.3), skin._replace(depth=0.2))
    elif kind == 3:
        thing.prism(x, y, (-0.3, height * 0.7), skin, taper=(length * u(0.3, 0.9), 0, 0))
    elif kind == 4:
        thing.prism(x, y, (-0.3, u(0.3, 0.9)), skin)
        thing.ellipsoid(x, y, (0.2, u(0.8, 2)), _foliage(rng))
    else:
        for _ in range(rng.randint(3, 7)):
            add = rng.choice([thing.prism, thing.cylinder, thing.ellipsoid])
            add(
                around(u(*x) * 0.8, u(0.4, 1.6)),
                around(u(*y) * 0.6, u(0.4, 1.4)),
                (0, u(0.3, height)),
                skin,
            )
    return thing


def boundary(rng: Random, length: float) -> Thing:
    """A wall, hedge, fence, guard rail or concrete barrier."""
    u, kind, x = rng.uniform, rng.randrange(5), around(0, length)
    thing = Thing(length, u(0.6, 1.8) if kind == 1 else 0.4)
    height, y = u(0.5, 2.4), around(0, thing.width)
    if kind == 0:
        thing.prism(x, y, (_BURIED, height), Surface(depth=u(0, 0.08)))
    elif kind == 1:
        thing.prism(
            x,
            y,
            (_BURIED, height),
            _foliage(rng),
            taper=(u(0, 0.4),) * 2 + (u(0, 0.25),),
            corner=0.15,
        )
    elif kind == 2:
        thing.prism(x, around(0, 0.6), (-0.3, u(0.7, 1.1)), taper=(0, 0, 0.22))
    else:
        height = 0.78 if kind == 3 else max(height, 1.0)
        panel = (
            ((0.45, height), MATT) if kind == 3 else ((-0.3, height), Surface(opacity=u(0.1, 0.7)))
        )
        thing.prism(x, around(0, 0.06), *panel)
        posts, girth = max(1, round(length / u(1.8, 3.5))), rng.choice([0.07, 0.12, u(0.2, 0.5)])
        for i in range(posts + 1):
            thing.prism(
                around(x[0] + i * length / posts, girth), around(0, girth), (-0.3, height + 0.05)
            )
    return thing


def jumble(rng: Random) -> Thing:
    """Bars, panels and lumps of about a person's size: whatever else stands around in a city."""
    thing = Thing(rng.uniform(0.4, 1.6), rng.uniform(0.4, 1.2))
    for _ in range(rng.randint(1, 4)):
        _oddment(
            thing, rng, rng.uniform(-0.5, 0.5) * thing.length, rng.uniform(-0.5, 0.5) * thing.width
        )
    return thing


def _oddment(thing: Thing, rng: Random, x: float, y: float) -> None:
    u, kind = rng.uniform, rng.randrange(4)
    skin = Surface(
        rng.choice([1.0, u(0.15, 1)]), u(0, 0.4), rng.choice([0.02, u(0, 0.4)]), u(5, 80)
    )
    low = rng.choice([0.0, 0.0, u(0, 2)])
    z = (low, low + u(0.2, 2.4))
    if kind == 0:
        girth = u(0.04, 0.3)
        thing.cylinder(
            around(x, girth), around(y, girth), z, skin, lean=rng.choice([0, u(-0.7, 0.7)])
        )
    elif kind == 1:
        thin, wide = u(0.03, 0.15), u(0.2, 1.8)
        length, width = rng.choice([(thin, wide), (wide, thin)])
        thing.prism(around(x, length), around(y, width), z, skin)
    elif kind == 2:
        thing.prism(around(x, u(0.25, 1.3)), around(y, u(0.25, 1.3)), z, skin)
    else:
        leaves = skin._replace(depth=u(0.1, 0.6))
        thing.ellipsoid(around(x, u(0.3, 1.4)), around(y, u(0.3, 1.4)), z, leaves)


def building(rng: Random, length: float, depth: float) -> Thing:
    """A house or a block, with bays, steps and awnings on its long sides."""
    u, thing = rng.uniform, Thing(length, depth)
    x, height = around(0, length), rng.choice([u(2.6, 5), u(5, 20)])
    wall = Surface(1.0, rng.choice([0, 0, u(0, 0.6), u(0.8, 1)]), u(0, 0.15), u(10, 70))
    inner = around(0, depth - 2 * rng.choice([u(0, 0.3), u(0, 1.2)]))
    ceiling = min(height - 0.3, u(2.4, 6))
    thing.prism(x, around(0, depth), (ceiling, height), wall)
    if rng.random() < 0.65:
        _rooms(thing, rng, inner, ceiling, wall)
    else:
        thing.prism(x, inner, (_BURIED, ceiling), wall)
    # Seen at a grazing angle, each narrow pier is an upright patch of a person's size.
    bays = max(1, round(length / u(1.2, 5)))
    pier = rng.choice([u(0.08, 0.5), u(0.1, 0.7) * length / (bays + 1)])
    stone, top = Surface(depth=u(0, 0.15)), rng.choice([ceiling, ceiling, u(1.2, 2.6)])
    for i in range(bays + 1):
        at = x[0] + pier / 2 + i * (length - pier) / bays
        for side in (-1, 1):
            edge = side * depth / 2
            thing.prism(around(at, pier), (edge - side * u(0.15, 0.8), edge), (_BURIED, top), stone)
            if rng.random() < 0.12:
                low = rng.choice([_BURIED, 2.3])
                z = (low, max(low, 0) + u(0.2, 1.3))
                thing.prism(around(at + 1.5, u(1, 4)), (edge, edge + side * u(0.4, 1.5)), z, wall)
    return thing


def _rooms(thing: Thing, rng: Random, y: Span, ceiling: float, wall: Surface) -> None:
    """A ground floor behind glass. A lidar sees slivers of its walls and of what stands in it."""
    u, x = rng.uniform, around(0, thing.length)
    thing.prism(x, y, (_BURIED, u(0.1, 1.4)), wall)
    thing.prism(x, y, (_BURIED, ceiling), Surface(u(0.05, 0.8), 0.9, 0.03, 5))
    thing.prism(x, around(0, 0.3), (_BURIED, ceiling), wall)
    for _ in range(int(thing.length / u(3, 12))):
        thing.prism(around(u(*x), 0.2), (u(*y), u(*y)), (_BURIED, ceiling), wall)
    for _ in range(int(thing.length * thing.width * u(0.05, 0.25))):
        _oddment(thing, rng, u(*x) * 0.95, u(*y) * 0.92)


def overpass(rng: Random, span: float) -> Thing:
    """A bridge or a sign gantry, across the street."""
    u, thing = rng.uniform, Thing(0.0, 0.0)
    x, clearance = around(0, rng.choice([0.4, u(3, 14)])), u(4.4, 6)
    thing.prism(x, around(0, span + 4), (clearance, clearance + u(0.6, 2)))
    for side in (-1, 1):
        thing.prism(x, around(side * span / 2, 0.6), (_BURIED, clearance))
    return thing
