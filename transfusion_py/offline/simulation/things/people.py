"""Pedestrians: how they are built, how they stand and walk, and what they carry."""

import math
from random import Random

from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.simulation.solids import Point, Surface, Thing, around

_USUAL_HEIGHT = 1.75


def clothes_of(rng: Random) -> Surface:
    """Most cloth returns nearly every ray. Black cloth and hair can lose most."""
    darkness = rng.choices([rng.uniform(0, 0.15), rng.uniform(0.15, 0.9)], [3, 1])[0]
    return Surface(1.0, darkness, rng.uniform(0, 0.04), rng.uniform(3, 50))


def upper_body(thing: Thing, rng: Random, x: float, hip: float, scale: float, lean: float) -> float:
    """Add a trunk, a neck and a head. Return the shoulders' height."""
    u, clothes = rng.uniform, clothes_of(rng)
    shoulder, build = hip + 0.55 * scale, rng.triangular(0.85, 1.45, 1.0)
    depth, width = u(0.22, 0.3) * scale * build, u(0.32, 0.4) * scale * math.sqrt(build)
    trunk = (hip - 0.1 * scale, shoulder - 0.08)
    thing.cylinder(around(x + lean / 2, depth), around(0, width), trunk, clothes, lean=lean)
    chest = (shoulder - 0.3 * scale, shoulder + 0.04)
    thing.ellipsoid(around(x + lean * 0.9, depth * 1.05), around(0, width + 0.14), chest, clothes)
    head_x, hair = x + lean + u(0, 0.08), clothes_of(rng)
    thing.post(u(0.11, 0.17) * scale, (shoulder - 0.05, shoulder + 0.12), clothes, (x + lean, 0))
    size, head = u(0.17, 0.23), (shoulder + 0.04 * scale, shoulder + 0.3 * scale)
    thing.ellipsoid(around(head_x, size + 0.04), around(u(-0.02, 0.02), size), head, hair)
    if rng.random() < 0.25:
        thickness = u(0.2, 0.36)
        rucksack = around(x + lean / 2 - depth / 2 - thickness / 4, thickness)
        thing.ellipsoid(rucksack, around(0, 0.34), (hip, shoulder), clothes_of(rng))
    return shoulder


def pedestrian(rng: Random, walking: bool) -> Thing:
    """An adult or a child, in mid-stride, standing or, rarely, seated."""
    u = rng.uniform
    height = rng.triangular(1.48, 1.98, 1.7) if rng.random() < 0.95 else u(1.05, 1.5)
    scale = height / _USUAL_HEIGHT
    stride = (0.38 * math.sin(u(-math.pi, math.pi)) if walking else u(-0.1, 0.1)) * scale
    length, width = max(0.55, 2 * abs(stride) + 0.15) + u(0, 0.25), 0.6 * scale + u(0, 0.25)
    thing = Thing(length, width, 0.0, Label.PEDESTRIAN)
    seated = not walking and rng.random() < 0.06
    hip = u(0.45, 0.6) if seated else 0.9 * scale - 0.1 * abs(stride)
    lean = rng.choices([u(-0.03, 0.08), u(0.08, 0.3)], [12, 1])[0]
    shoulder = upper_body(thing, rng, 0.0, hip, scale, lean)
    thing.height = shoulder + 0.3 * scale + u(0, 0.1)

    trousers, sleeves, stance = clothes_of(rng), clothes_of(rng), u(0.06, 0.1 if walking else 0.2)
    for side in (-1, 1):
        step = side * stride
        knee: Point = (step * 0.6 + u(0, 0.1), side * (0.09 + stance) / 2, hip * 0.53)
        foot: Point = (step, side * stance, 0.0)
        if seated:
            knee, foot = (0.4, side * 0.13, hip), (u(0.3, 0.55), side * 0.13, 0.0)
        thing.rod((0.0, side * 0.09 * scale, hip), knee, u(0.15, 0.21) * scale, trousers)
        thing.rod(knee, foot, u(0.1, 0.16) * scale, trousers)
        thing.ellipsoid(
            around(foot[0] + 0.05, 0.29), around(foot[1], 0.11), (-0.03, 0.12), trousers
        )
        _arm(thing, rng, (lean, side * 0.2 * scale, shoulder - 0.05), -step * 0.6, scale, sleeves)
    _belongings(thing, rng, hip, scale)
    return thing


def _arm(
    thing: Thing, rng: Random, shoulder: Point, swing: float, scale: float, sleeve: Surface
) -> None:
    u, (x, y, z) = rng.uniform, shoulder
    elbow = (x + swing / 2 + u(-0.08, 0.05), y * u(1.05, 1.5), z - 0.29 * scale)
    hanging = (elbow[0] + swing / 2 + u(0, 0.12), y * u(0.9, 1.4), elbow[2] - 0.33 * scale)
    holding = (elbow[0] + u(0.15, 0.33), y * u(0, 1), elbow[2] + u(-0.1, 0.3))
    thing.rod(shoulder, elbow, u(0.09, 0.14) * scale, sleeve)
    thing.rod(elbow, rng.choices([hanging, holding], [7, 3])[0], u(0.07, 0.11) * scale, sleeve)


def _belongings(thing: Thing, rng: Random, hip: float, scale: float) -> None:
    u, cloth, side = rng.uniform, clothes_of(rng), rng.choice([-1, 1])
    if rng.random() < 0.2:  # a coat or a skirt
        hem = u(0.25, 0.7) * scale
        thing.cylinder(around(0, u(0.3, 0.42)), around(0, u(0.4, 0.5)), (hem, hip + 0.1), cloth)
    kind = rng.choices(["none", "bag", "suitcase", "umbrella"], [72, 22, 3, 3])[0]
    if kind == "bag":
        z = around(u(0.45, 1.05), u(0.25, 0.45))
        thing.ellipsoid(around(u(-0.1, 0.1), 0.42), around(side * 0.3, u(0.12, 0.25)), z, cloth)
    elif kind == "suitcase":
        z = (0.03, u(0.5, 0.8))
        thing.prism(around(-0.65, 0.25), around(side * 0.3, 0.4), z, cloth, lean=0.3)
    elif kind == "umbrella":
        canopy, top = u(0.85, 1.1), thing.height + u(0.15, 0.3)
        x, y, z = around(0.1, canopy), around(0, canopy), (top - 0.25, top)
        thing.prism(x, y, z, cloth, taper=(0.35, 0.35, 0.35), corner=0.28)
