"""Lays out indoor scenes: a parking garage, a tunnel and a hall.

Each `fill_` function returns the interval of y that its floor covers.
"""

import math
from functools import partial

import numpy as np

from transfusion_py.offline.simulation import traffic
from transfusion_py.offline.simulation.objects import furniture, structures, vehicles
from transfusion_py.offline.simulation.shapes import BURIED, Shape, Span, Surface, make_span
from transfusion_py.offline.simulation.street_layout import END, QUARTER_TURN, Placer, StreetLayout

_ALONG = (-END, END)
# Walls and ceilings are cut into pieces of this length, so that they repeat with the street.
_PIECE_M = 10.0
_BAY_M, _AISLE_M = 5.2, 6.2


def fill_garage(layout: StreetLayout, ceiling: float) -> Span:
    """Place aisles along x, one of them at y = 0, with parking bays and pillars on both sides."""
    rng, u = layout.rng, layout.rng.uniform
    pitch = _AISLE_M + 2 * _BAY_M
    aisles = [pitch * i for i in range(-rng.randint(0, 1), rng.randint(0, 1) + 1)]
    walls = (aisles[0] - pitch / 2 - 0.2, aisles[-1] + pitch / 2 + 0.2)
    _place_walls_and_ceiling(layout, walls, ceiling)
    span, girth, is_round = rng.choice([5.6, 8.1]), u(0.35, 0.9), rng.random() < 0.3
    fill, setback = u(0.1, 0.9), u(0.5, 2.5)
    for aisle in aisles:
        for side in (-1, 1):
            for x in np.arange(-END, END - span, span).tolist():
                pillar = structures.build_pillar(rng, girth, ceiling, is_round)
                _place_pillar(layout, pillar, x, aisle + side * (_AISLE_M / 2 + setback))
                bays = round(span / 2.7)
                for bay in range(bays):
                    if rng.random() < fill:
                        centre = x + girth / 2 + (bay + 0.5) * (span - girth) / bays
                        _park_car(layout, centre, aisle + side * (_AISLE_M + _BAY_M) / 2, ceiling)
        for car, x in layout.line_up(partial(vehicles.build_car, rng), _ALONG, (10, 120)):
            if car.height < ceiling - 0.1:
                layout.place_if_free(
                    car, x, aisle + u(-1.5, 1.5), rng.choice([0, math.pi]), u(0, 4)
                )
    _scatter_contents(layout, walls, u(0.004, 0.02), people=1.5)
    return walls


def fill_tunnel(layout: StreetLayout, ceiling: float) -> Span:
    """Place a tube around the main road, with a ledge on each side."""
    half_width = layout.half_road + layout.rng.uniform(0.5, 1.5)
    _place_walls_and_ceiling(layout, (-half_width, half_width), ceiling)
    for side in (-1, 1):
        _scatter_contents(layout, (side * layout.half_road, side * half_width), 0.04, people=0.7)
    return -layout.half_road, layout.half_road


def fill_hall(layout: StreetLayout, ceiling: float) -> Span:
    """Place a station's or a warehouse's hall, with a way along y = 0 that is free of fittings."""
    rng, u = layout.rng, layout.rng.uniform
    walls = (-rng.choice([u(1.5, 4), u(4, 22)]), rng.choice([u(1.5, 4), u(4, 22)]))
    _place_walls_and_ceiling(layout, walls, ceiling)
    spacing, girth, is_round = u(6, 14), u(0.25, 1.1), rng.random() < 0.5
    is_warehouse = rng.random() < 0.4
    for y in np.arange(walls[0] + u(2, 6), walls[1] - 1, spacing).tolist():
        if abs(y) < 2:
            continue
        for x in np.arange(-END, END, spacing).tolist():
            _place_pillar(layout, structures.build_pillar(rng, girth, ceiling, is_round), x, y)
            if is_warehouse and rng.random() < 0.6:
                shelves = _build_shelves(layout, spacing - girth - u(0.5, 3), ceiling)
                layout.place(shelves, x + spacing / 2, y, 0.0)
    for _ in range(rng.randint(0, 6) if ceiling > 4.2 else 0):
        vehicle = traffic.build_vehicle(rng, 0.5)
        layout.place_if_free(vehicle, u(*_ALONG), u(*walls) * 0.6, u(-math.pi, math.pi))
    _scatter_contents(layout, walls, u(0.015, 0.05), people=1 if is_warehouse else 4)
    return walls


def _place_walls_and_ceiling(layout: StreetLayout, walls: Span, ceiling: float) -> None:
    """Place the two long walls and the ceiling, with its beams, ducts and hanging signs."""
    rng, u = layout.rng, layout.rng.uniform
    concrete, x = (
        Surface(1.0, rng.choice([0, u(0, 0.6)]), u(0, 0.06), u(10, 60)),
        make_span(0, _PIECE_M),
    )
    beam, rib = rng.choice([0.0, u(0.1, 0.5)]), rng.choice([0.0, u(0.1, 0.5)])
    ducts = [(make_span(u(*walls), u(0.1, 0.9)), u(0.1, 0.35)) for _ in range(rng.randint(0, 3))]
    for centre in np.arange(-END, END, _PIECE_M).tolist():
        piece = Shape(0.0, 0.0)
        piece.add_prism(x, walls, (ceiling + beam, ceiling + beam + 0.5), concrete)
        piece.add_prism(make_span(0, 0.5), walls, (ceiling, ceiling + beam + 0.1), concrete)
        for y, outwards in zip(walls, (-1, 1), strict=True):
            piece.add_prism(x, (y, y + outwards), (BURIED, ceiling + beam), concrete)
            piece.add_prism(make_span(0, 0.5), (y - outwards * rib, y), (BURIED, ceiling), concrete)
            if rng.random() < 0.4:
                furniture.add_clutter(piece, rng, u(*x), y - outwards * u(0, 0.3))
            if rng.random() < 0.06 * layout.crowd:
                traffic.place_against(layout, centre + u(1, 4), y, -outwards * QUARTER_TURN)
        for duct, height in ducts:
            piece.add_prism(x, duct, (ceiling + beam - height, ceiling + beam))
        if rng.random() < 0.3:
            sign = make_span(u(*x), 0.1), make_span(u(*walls), u(0.4, 2))
            piece.add_prism(*sign, (max(ceiling - u(0.2, 1), 2.1), ceiling))
        layout.place(piece, centre, 0.0, 0.0)


def _place_pillar(layout: StreetLayout, pillar: Shape, x: float, y: float) -> None:
    layout.place(pillar, x, y, 0.0)
    if layout.rng.random() < 0.04 * layout.crowd:
        yaw, half = layout.rng.randrange(4) * QUARTER_TURN, pillar.length / 2
        traffic.place_against(layout, x + half * math.cos(yaw), y + half * math.sin(yaw), yaw)


def _park_car(layout: StreetLayout, x: float, y: float, ceiling: float) -> None:
    rng, car = layout.rng, vehicles.build_car(layout.rng)
    if car.height < ceiling - 0.1:
        yaw = rng.choice([-1, 1]) * QUARTER_TURN + rng.gauss(0, 0.03)
        layout.place(car, x + rng.gauss(0, 0.08), y + rng.gauss(0, 0.15), yaw)


def _build_shelves(layout: StreetLayout, length: float, ceiling: float) -> Shape:
    """Build a warehouse's rack, with goods in some of its bays."""
    u = layout.rng.uniform
    shape = Shape(length, u(0.8, 2.2))
    x, y, top = make_span(0, length), make_span(0, shape.width), min(ceiling - 0.4, u(2, 6))
    for end in x:
        shape.add_prism(make_span(end, 0.1), y, (0, top), Surface(opacity=0.4))
    for z in np.arange(0.1, top - 0.5, u(0.9, 1.8)).tolist():
        shape.add_prism(x, y, (z, z + 0.1))
        for _ in range(int(length * u(0.1, 0.6))):
            shape.add_prism(make_span(u(*x) * 0.85, u(0.5, 1.2)), y, (z, z + u(0.3, 1.0)))
    return shape


def _scatter_contents(layout: StreetLayout, y: Span, density: float, people: float) -> None:
    """Scatter goods, furniture and people.

    `people` is the sampling weight of people. The weights of all other things add up to 8.
    """
    weights: dict[Placer, float] = {
        layout.make_placer(structures.build_goods): 2.8,
        layout.make_placer(furniture.build_furniture): 3.0,
        layout.make_placer(furniture.build_jumble): 1.0,
        layout.make_placer(structures.build_bulk): 0.4,
        partial(traffic.place_seats, layout): 0.4,
        partial(traffic.place_two_wheelers, layout): 0.4,
        partial(traffic.place_group, layout): people * layout.crowd,
        partial(traffic.place_crowd, layout): 0.02 * people * layout.crowd,
    }
    layout.scatter(weights, _ALONG, y, density, None)
