"""Street furniture: above all what a detector mistakes for a person or a bicycle."""

import math
from random import Random

from transfusion_py.offline.simulation.solids import Surface, Thing, around
from transfusion_py.offline.simulation.things.plants import foliage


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
    if rng.random() < 0.3:  # a push button, a litter bin or a switch box
        z = around(u(0.7, 1.6), u(0.2, 0.8))
        thing.prism(around(u(-0.2, 0.2), u(0.15, 0.45)), around(0, u(0.15, 0.45)), z)
    if rng.random() < 0.7:
        top, sign = min(height, u(2.2, 3.5)), Surface(reflectivity=u(40, 250))
        thing.prism(
            around(0, u(0.04, 0.3)),
            around(0, u(0.15, 0.8)),
            (top - u(0.25, 0.8), top),
            sign,
            turn=rng.choice([0, u(0, math.pi)]),
        )
    return thing


def _skin(rng: Random) -> Surface:
    u = rng.uniform
    return Surface(1.0, rng.choice([0, 0, u(0, 0.7)]), u(0, 0.06), u(5, 120))


def bollard(rng: Random) -> Thing:
    """A bollard, a hydrant, a cone or a barrel."""
    u, thing, skin = rng.uniform, Thing(0.5, 0.5), _skin(rng)
    diameter, height = rng.choice([u(0.08, 0.3), u(0.2, 0.65)]), u(0.5, 1.35)
    span = around(0, diameter)
    if rng.random() < 0.3:
        taper = (diameter * u(0.1, 0.42),) * 3
        thing.prism(span, span, (0, height), skin, taper=taper, corner=diameter * 0.28)
    else:
        thing.post(diameter, (0, height), skin)
    if rng.random() < 0.4:  # a cap, outlets or a lamp
        size = u(0.15, 0.45)
        thing.ellipsoid(around(0, size), around(0, 0.2), around(height * u(0.7, 1.1), 0.25), skin)
    return thing


def cabinet(rng: Random) -> Thing:
    """A bin, a switch cabinet, a ticket machine, a gate pillar or an advertising panel."""
    u, skin = rng.uniform, _skin(rng)
    length, width, height = u(0.3, 1.3), u(0.15, 0.8), rng.choice([u(0.8, 1.3), u(1.1, 2.4)])
    thing, x, y = Thing(length, width), around(0, length), around(0, width)
    foot = rng.choices([0, u(0.1, 0.9)], [3, 1])[0] * height * 0.7
    if rng.random() < 0.25:
        thing.post(max(width, 0.4), (foot, height), skin)
    else:
        thing.prism(x, y, (foot, height), skin, corner=u(0, 0.08), taper=(u(0, 0.1), 0, 0))
    thing.post(u(0.06, 0.25), (0, foot), skin)
    if rng.random() < 0.3:  # a lid, a lamp or a ball
        size = u(0.15, 0.6)
        thing.ellipsoid(around(0, size), around(0, size), around(height + 0.05, u(0.1, 0.4)), skin)
    return thing


def head_on_a_post(rng: Random) -> Thing:
    """A parking meter, a letter box, a low sign or a lantern."""
    u, thing, skin = rng.uniform, Thing(0.5, 0.5), _skin(rng)
    height, head = u(1.0, 2.1), u(0.2, 0.8)
    x, y, z = around(u(-0.1, 0.1), u(0.05, 0.55)), around(0, u(0.15, 0.65)), (height - head, height)
    for at in rng.choices([[0.0], list(y)], [4, 1])[0]:
        thing.post(u(0.05, 0.16), (0, height - head), skin, (0, at))
    rng.choice([thing.prism, thing.prism, thing.ellipsoid])(x, y, z, skin)
    return thing


def planter(rng: Random) -> Thing:
    """A pot with a plant in it."""
    u = rng.uniform
    pot, crown, rim = u(0.3, 0.9), u(0.3, 1.1), u(0.3, 0.9)
    thing = Thing(max(pot, crown), max(pot, crown))
    thing.post(pot, (0, rim), _skin(rng))
    bottom = rim + rng.choice([-0.2, u(0, 0.7)])
    thing.post(0.05, (rim, bottom + 0.1))
    thing.ellipsoid(
        around(0, crown), around(0, crown), (bottom, bottom + u(0.4, 1.5)), foliage(rng)
    )
    return thing


def board(rng: Random) -> Thing:
    """A sandwich board, or a banner on a stand."""
    u, thing, skin = rng.uniform, Thing(0.7, 0.7), _skin(rng)
    x = around(0, u(0.4, 0.9))
    if rng.random() < 0.6:
        spread = u(0.3, 0.7)
        thing.prism(x, around(0, spread), (0.1, u(0.8, 1.5)), skin, taper=(0, 0, spread * 0.45))
    else:
        thing.prism(x, around(0, 0.04), (u(0.1, 0.8), u(1.5, 2.8)), skin, lean=u(-0.2, 0.2))
        thing.post(0.04, (0, 2), skin, (x[0], 0))
    return thing


def seating(rng: Random) -> Thing:
    """A bench, or a table with chairs and perhaps a parasol."""
    u, skin = rng.uniform, _skin(rng)
    slats = skin._replace(opacity=u(0.4, 1))
    if rng.random() < 0.6:
        thing = Thing(u(1.2, 2.2), u(0.45, 0.8))
        x, y = around(0, thing.length), around(0, thing.width)
        thing.prism(x, y, (0.38, 0.47), skin)
        thing.prism(x, (y[0], y[0] + 0.07), (rng.choice([0, 0.45]), u(0.5, 1.0)), slats)
        for end in x:
            thing.prism(around(end, 0.06), y, (0, u(0.45, 0.65)), slats)
        return thing
    thing = Thing(1.8, 1.2)
    thing.post(u(0.6, 0.9), (0.7, 0.75), skin)
    thing.post(0.07, (0, 0.7), skin)
    for side in (-1, 1):
        thing.prism(
            around(side * 0.6, 0.42), around(0, 0.42), (0, 0.46), slats._replace(opacity=0.4)
        )
        thing.prism(around(side * 0.82, 0.05), around(0, 0.42), (0.46, 0.9), slats)
    if rng.random() < 0.4:
        furled = rng.random() < 0.5
        thing.post(0.05, (0, 2.3), skin)
        thing.post(0.28 if furled else 2.2, (u(0.9, 1.3) if furled else 2.1, 2.4), skin)
    return thing


def barrier(rng: Random) -> Thing:
    """A road-works barrier, a railing, a trolley or an empty bicycle stand."""
    u, skin = rng.uniform, _skin(rng)
    thing = Thing(u(0.7, 2.4), u(0.3, 0.8))
    x, y, top = around(0, thing.length), around(0, thing.width), u(0.7, 1.4)
    mesh = skin._replace(opacity=u(0.15, 1))
    thing.prism(x, around(0, rng.choice([0.06, 0.06, thing.width])), (top * u(0, 0.9), top), mesh)
    for end in x:
        for foot in rng.choice([(0.0,), y]):
            thing.rod((end, foot, 0), (end, 0, top), u(0.04, 0.1), skin)
    return thing


def furniture(rng: Random) -> Thing:
    """Any of the above."""
    makers = [bollard, cabinet, head_on_a_post, planter, board, seating, barrier]
    return rng.choices(makers, [4, 6, 4, 2, 2, 2, 3])[0](rng)


def jumble(rng: Random) -> Thing:
    """Bars, panels and lumps of about a person's size: whatever else stands around in a city."""
    u = rng.uniform
    thing = Thing(u(0.4, 1.6), u(0.4, 1.2))
    for _ in range(rng.randint(1, 6)):
        add_oddment(thing, rng, u(-0.5, 0.5) * thing.length, u(-0.5, 0.5) * thing.width)
    return thing


def add_oddment(thing: Thing, rng: Random, x: float, y: float) -> None:
    """Add one bar, panel, block or lump."""
    u, kind = rng.uniform, rng.choice(["bar", "panel", "block", "lump"])
    opacity, depth = rng.choice([1.0, u(0.15, 1)]), rng.choice([0.02, u(0, 0.4)])
    skin = Surface(opacity, u(0, 0.4), depth, u(5, 80))
    low, turn = rng.choice([0.0, 0.0, u(0, 1.8)]), rng.choice([0, math.pi / 2, u(0, math.pi)])
    z = (low, low + u(0.2, 2.2))
    if kind == "bar":
        slant = rng.choice([0, 0.7])
        top = (x + u(-slant, slant), y + u(-slant, slant), z[1])
        thing.rod((x, y, low), top, u(0.04, 0.3), skin)
    elif kind == "panel":
        thing.prism(around(x, u(0.03, 0.15)), around(y, u(0.2, 1.8)), z, skin, turn=turn)
    elif kind == "block":
        thing.prism(around(x, u(0.2, 1.2)), around(y, u(0.2, 1.2)), z, skin, turn=turn)
    else:
        thing.ellipsoid(around(x, u(0.2, 1.3)), around(y, u(0.2, 1.3)), z, skin, turn=turn)
