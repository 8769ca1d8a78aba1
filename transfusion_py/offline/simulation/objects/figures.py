"""Shapes of the people and riders near a training scene's sensors, where every detail is seen.

They have jointed limbs, and differ in age, build, clothes, pose and what they take along.
"""

import math
from random import Random
from typing import Literal, NamedTuple

from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.simulation.objects.people import (
    add_belongings,
    build_two_wheeler,
    choose_cloth,
    choose_two_wheeler,
)
from transfusion_py.offline.simulation.shapes import Point, Shape, Surface, make_span

Pose = Literal["walking", "standing", "bending", "crouching", "wheelchair", "scooting"]

# A figure is built at this height, with these lengths in metres, and then scaled to its own.
_HEIGHT, _HIP, _THIGH, _SHIN, _SPINE, _UPPER_ARM, _FOREARM = 1.75, 0.92, 0.44, 0.46, 0.52, 0.3, 0.33


class _Build(NamedTuple):
    """A body with its clothes. The numbers are factors on the sizes of a slim adult."""

    trunk: float
    legs: float
    head: float
    top: Surface
    trousers: Surface


def _choose_build(rng: Random, is_child: bool) -> _Build:
    u = rng.uniform
    trunk = rng.triangular(0.85, 1.6, 1.1)
    top, trousers = (
        choose_cloth(rng)._replace(depth=rng.choice([u(0, 0.03), u(0, 0.1)])) for _ in range(2)
    )
    head = u(1.15, 1.45) if is_child else u(0.9, 1.15)
    return _Build(trunk, math.sqrt(trunk) * u(0.85, 1.25), head, top, trousers)


def _reach(start: Point, length: float, forward: float, outward: float = 0.0) -> Point:
    """Return the end of a bone that hangs from `start`, swung by these angles in radians."""
    in_plane = length * math.cos(outward)
    x, y, z = start
    return (
        x + in_plane * math.sin(forward),
        y + length * math.sin(outward),
        z - in_plane * math.cos(forward),
    )


def _add_trunk(shape: Shape, rng: Random, build: _Build, hip: Point, bow: float) -> Point:
    """Add all from the hips up but the arms, bowed by `bow` radians. Return the neck's place."""
    u, (x, _, z) = rng.uniform, hip
    depth, width = u(0.21, 0.27) * build.trunk, u(0.32, 0.38) * math.sqrt(build.trunk)
    sin, cos = math.sin(bow), math.cos(bow)
    seat = make_span(x - 0.02, depth * 1.1), make_span(0, width * u(1, 1.15)), make_span(z, 0.42)
    shape.add_ellipsoid(*seat, build.trousers)
    for along, length, wider in ((0.2, 0.62, u(0, 0.08)), (0.39, 0.34, u(0.04, 0.13))):
        ahead = make_span(x + along * sin, math.hypot(depth * cos * u(1, 1.15), length * sin))
        up = make_span(z + along * cos, math.hypot(length * cos, depth * sin))
        shape.add_ellipsoid(ahead, make_span(0, width + wider), up, build.top)
    if bow < 0.7 and rng.random() < 0.5:  # a jacket, which hangs straight
        hem, lean = z - u(0, 0.25), _SPINE * sin
        jacket = make_span(x + lean * 0.4, depth * u(1.05, 1.3)), make_span(0, width + u(0, 0.14))
        shape.add_cylinder(*jacket, (hem, z + 0.42 * cos), build.top, lean=lean * 0.8)
    if rng.random() < 0.22:  # a rucksack
        back = x + 0.28 * sin - depth * 0.65 * cos, 0, z + 0.28 * cos + depth * 0.65 * sin
        shape.add_lump(back, u(0.25, 0.4), u(0.35, 0.6), choose_cloth(rng))

    neck, nod = (x + _SPINE * sin, 0.0, z + _SPINE * cos), bow + rng.choice([u(0, 0.3), u(0, 0.9)])
    head, hair = _reach(neck, 0.18, math.pi - nod, u(-0.15, 0.15)), choose_cloth(rng)
    shape.add_lump(neck, u(0.12, 0.24), 0.24, build.top)
    shape.add_lump(head, u(0.17, 0.22) * build.head, 0.25 * build.head, hair)
    headwear = rng.random()
    if headwear < 0.3:  # long hair or a hood
        shape.add_lump((head[0] - 0.05, 0, head[2] - 0.07), u(0.2, 0.3), u(0.3, 0.45), hair)
    elif headwear < 0.42:  # a hat or a helmet
        shape.add_lump((head[0], 0, head[2] + 0.08), u(0.24, 0.4), u(0.08, 0.2), build.top)
    shape.height = max(head[2] + 0.13 * build.head, neck[2] + 0.15) + u(0, 0.06)
    return neck


def _add_leg(
    shape: Shape, build: _Build, hip: Point, thigh: float, knee: float, out: float
) -> None:
    """Add a leg whose thigh is swung by `thigh` and `out`, and whose knee is bent by `knee`."""
    joint = _reach(hip, _THIGH, thigh, out)
    x, y, z = _reach(joint, _SHIN, thigh - knee, out / 2)
    ankle = x, y, max(z, 0.03)
    shape.add_rod(hip, joint, 0.165 * build.legs, build.trousers)
    shape.add_lump(joint, 0.14 * build.legs, 0.3, build.trousers)
    shape.add_rod(joint, ankle, 0.115 * build.legs, build.trousers)
    shoe = make_span(x + 0.06, 0.29), make_span(y, 0.11), make_span(ankle[2] + 0.01, 0.14)
    shape.add_ellipsoid(*shoe, build.trousers, turn=3 * out)


def _add_arm(
    shape: Shape, build: _Build, neck: Point, side: int, swing: float, elbow: float, out: float
) -> None:
    shoulder = neck[0], side * 0.19 * math.sqrt(build.trunk), neck[2] - 0.05
    joint = _reach(shoulder, _UPPER_ARM, swing, side * out)
    hand = _reach(joint, _FOREARM, swing + elbow, side * (out - 0.25 * elbow))
    shape.add_rod(shoulder, joint, 0.105 * build.trunk, build.top)
    shape.add_rod(joint, hand, 0.08 * build.trunk, build.top)


def _choose_stance(rng: Random, pose: Pose) -> tuple[Point, float, list[tuple[float, float]]]:
    """Return the hips' place, the trunk's bow, and the angles of each leg's thigh and knee."""
    u = rng.uniform
    if pose == "walking":
        stride = rng.choice([u(0, 0.45), u(0.2, 0.5)])
        legs = [(stride + u(0, 0.12), u(0, 0.35)), (u(0, 0.2) - stride * 0.8, u(0.1, 0.85))]
        return (0, 0, _HIP - 0.3 * stride**2), rng.choice([u(-0.05, 0.12), u(0, 0.3)]), legs
    if pose == "bending":
        bow = u(0.4, 1.3)
        return (-0.25 * math.sin(bow), 0, _HIP - 0.04), bow, [(u(0.2, 0.5), u(0.2, 0.5))] * 2
    if pose == "crouching":
        return (-0.2, 0, u(0.25, 0.42)), u(0.2, 0.7), [(u(1.1, 1.7), u(2.1, 2.5)) for _ in "lr"]
    if pose == "wheelchair":
        return (-0.2, 0, 0.58), u(-0.1, 0.2), [(1.5, u(1.2, 1.5))] * 2
    legs = [(u(-0.08, 0.08), u(0, 0.1)), (u(-0.15, 0.25), u(0, 0.4))]
    return (0, 0, _HIP + 0.12 * (pose == "scooting")), u(-0.06, 0.14), legs


def build_figure(rng: Random, pose: Pose, is_child: bool = False) -> Shape:
    """Build an adult of 1.45 to 2 m, or a child of 0.8 to 1.45 m."""
    u, build = rng.uniform, _choose_build(rng, is_child)
    hip, bow, legs = _choose_stance(rng, pose)
    is_upright, is_walking = pose in ("walking", "standing"), pose == "walking"
    length = u(0.55, 0.75) if pose == "standing" else u(0.6, 0.8) + 0.45 * abs(legs[0][0])
    width = 0.58 * math.sqrt(build.trunk) + u(0, 0.15)
    shape = Shape(min(length, 1.05), width, 0.0, Label.PEDESTRIAN, core=(0.35, 0.42))
    neck = _add_trunk(shape, rng, build, hip, bow)
    apart = rng.choice([u(-0.04, 0.04), u(-0.02, 0.05 if is_walking else 0.16)])
    for side, (thigh, knee) in zip(rng.choice([(-1, 1), (1, -1)]), legs, strict=True):
        first_solid = shape.solid_count
        _add_leg(shape, build, (hip[0], side * 0.09, hip[2]), thigh, knee, side * apart)
        shape.make_limb(first_solid, side * 0.15, hip[2])
        hanging = (-thigh * u(0.3, 1.2) * is_walking, u(0, 0.5), u(0.02, 0.25))
        holding, waving = (u(-0.2, 0.6), u(1, 2.5), u(0, 0.4)), (u(0, 2.8), u(0, 1), u(0.2, 1.3))
        _add_arm(shape, build, neck, side, *rng.choices([hanging, holding, waving], [65, 30, 5])[0])
    if is_upright:
        add_belongings(shape, rng, _HIP, 1.0)
        _add_dress_or_stick(shape, rng, build)
    elif pose in ("wheelchair", "scooting"):
        _add_wheels(shape, rng, pose)
    scale = (u(0.8, 1.45) if is_child else rng.triangular(1.45, 2.0, 1.7)) / _HEIGHT
    return shape.stretch(scale**0.75, scale)


def _add_dress_or_stick(shape: Shape, rng: Random, build: _Build) -> None:
    u, kind = rng.uniform, rng.random()
    if kind < 0.12:  # a dress, a robe or a long coat, which widens towards its hem
        x, y, z = make_span(0, u(0.4, 0.6)), make_span(0, u(0.45, 0.65)), (u(0.05, 0.55), 1.15)
        shape.add_prism(x, y, z, build.top, taper=(0.1, 0.1, 0.08), corner=0.13)
    elif kind < 0.16:
        side = rng.choice([-0.3, 0.3])
        shape.add_rod((u(0.1, 0.5), side, 0), (0.15, side, u(0.8, 1.3)), 0.035)


def _add_wheels(shape: Shape, rng: Random, pose: Pose) -> None:
    """Add a wheelchair or a kick scooter. The data sets count their users as people."""
    frame = Surface(rng.uniform(0.3, 0.9), rng.uniform(0, 0.5))
    if pose == "wheelchair":
        shape.add_prism((-0.4, -0.34), make_span(0, 0.45), (0.4, 0.95), frame)
        for y in (-0.3, 0.3):
            shape.add_ellipsoid((-0.5, 0.1), make_span(y, 0.06), (0, 0.6), frame)
    else:
        shape.add_prism((-0.5, 0.5), make_span(0, 0.15), (0, 0.16), frame)
        shape.add_rod((0.48, 0, 0.1), (0.35, 0, 1.15), 0.05)
        shape.add_rod((0.35, -0.25, 1.15), (0.35, 0.25, 1.15), 0.04)


def build_rider(rng: Random) -> Shape:
    """Build a two-wheeler whose rider pedals, or has a foot on the ground.

    Of many a bicycle, with its thin tubes and black tyres, a lidar sees next to nothing.
    """
    u, kind = rng.uniform, rng.choice(["bicycle", choose_two_wheeler(rng)])
    is_pedalled = kind == "bicycle"
    is_child = is_pedalled and rng.random() < 0.08
    shape, build = build_two_wheeler(rng, False, kind), _choose_build(rng, is_child)
    shape.fade(rng.choice([1.0, u(0.25, 1)]) if is_pedalled else 1.0)
    hip = (u(-0.35, -0.15), 0.0, u(0.88, 1.1) if is_pedalled else u(0.8, 0.92))
    bow = rng.choice([u(0, 0.35), u(0.1, 1.0 if is_pedalled else 0.6)])
    neck, crank = _add_trunk(shape, rng, build, hip, bow), u(0, 2 * math.pi)
    foot_down = rng.choice([0, 0, 0, 0, -1, 1])
    for side in (-1, 1):
        if side == foot_down:
            leg = (u(0, 0.4), u(0, 0.3), side * 0.25)
        elif is_pedalled:
            leg = (0.85 + side * 0.4 * math.sin(crank), 1.2 + side * 0.6 * math.sin(crank + 0.4), 0)
        else:
            leg = (u(1.1, 1.45), u(1.2, 1.9), side * u(0.05, 0.35))
        _add_leg(shape, build, (hip[0], side * 0.13, hip[2]), *leg)
        _add_arm(shape, build, neck, side, u(0.4, 0.9), u(0.1, 0.7), u(0.1, 0.35))
    luggage = rng.random()
    if luggage < 0.15:  # panniers
        bags = make_span(-0.58, 0.38), make_span(0, u(0.4, 0.65)), (0.35, 0.78)
        shape.add_prism(*bags, choose_cloth(rng), corner=0.06)
    elif luggage < 0.27:  # a child in its seat, a passenger or a courier's box
        shape.add_lump((-0.62, 0, u(1.0, 1.25)), u(0.35, 0.55), u(0.5, 0.9), choose_cloth(rng))
    shape.width, shape.core = max(shape.width, u(0.6, 0.8)), None
    scale = u(0.6, 0.85) if is_child else u(0.93, 1.06)
    return shape.stretch(scale, scale)
