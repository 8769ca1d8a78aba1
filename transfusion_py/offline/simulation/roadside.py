"""Fills a layout beside the road: pavements, and the plots behind them."""

import math
from collections.abc import Callable
from functools import partial
from random import Random

from transfusion_py.offline.simulation import traffic
from transfusion_py.offline.simulation.layout import END, QUARTER_TURN, REACH, StreetLayout
from transfusion_py.offline.simulation.objects import furniture, plants, structures
from transfusion_py.offline.simulation.shapes import Shape, Span


def fill_roadside(layout: StreetLayout) -> None:
    """Place everything but the moving traffic: parked vehicles, pavements, plots and bridges."""
    rng = layout.rng
    corners = [x + side * half_width for x, half_width in layout.side_streets for side in (-1, 1)]
    edges = [-END, *corners, END]
    for side in (-1, 1):
        for side_street in layout.side_streets:
            traffic.fill_side_street(layout, side_street, side)
        outwards = (side * layout.half_road, side * REACH)
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            traffic.park_at_kerb(layout, (start + 3, end - 3), side)
            fill_plots(layout, (start + 2.5, end - 2.5), side)
            fill_pavement(layout, (start, end), side)
            for pavement in ((start, start + 2.2), (end - 2.2, end)):
                scatter(layout, pavement, outwards, 0.1, QUARTER_TURN)
    if rng.random() < 0.15:
        bridge = structures.build_overpass(rng, 2 * layout.half_road + 2)
        layout.place(bridge, rng.uniform(-60, 60), 0, 0)


def fill_pavement(layout: StreetLayout, block: Span, side: int) -> None:
    """Beds, rows of posts and trees, and what is strewn between them."""
    rng, u, kerb = layout.rng, layout.rng.uniform, layout.half_road
    if rng.random() < 0.25:
        bed = partial(plants.build_thicket, rng, u(4, 30), layout.pavement * u(0.3, 0.7))
        for shape, x in layout.line_up(bed, block, (1, 15)):
            layout.place(shape, x, side * (kerb + 0.3 + shape.width / 2), 0)
    if rng.random() < 0.1:
        y = side * (kerb + layout.pavement / 2)
        layout.place(structures.build_scaffold(rng, u(5, 25)), u(*block), y, 0)
    rows = {
        furniture.build_pole: 0.7,
        plants.build_tree: 0.6,
        plants.build_sapling: 0.2,
        furniture.build_furniture: 0.3,
    }
    for make, chance in rows.items():
        if rng.random() < chance:
            for shape, x in layout.line_up(partial(make, rng), block, (3, u(6, 30))):
                y = side * (kerb + u(0.4, 1.0))
                layout.place_if_free(shape, x, y, rng.choice([0, QUARTER_TURN]))
    scatter(layout, block, (side * (kerb + 0.3), side * (kerb + layout.pavement)), u(0.03, 0.15), 0)


def fill_plots(layout: StreetLayout, block: Span, side: int) -> None:
    """Plots side by side, each used in strips from the pavement outwards."""
    rng, u, x = layout.rng, layout.rng.uniform, block[0]
    while (width := min(u(10, 22 if layout.is_suburb else 45), block[1] - x)) > 5:
        span, y = (x, x + width), layout.half_road + layout.pavement
        x += width + rng.choice([0, u(0, 5)])
        if layout.is_suburb:
            y += _front_garden(layout, span, y, side)
        elif rng.random() < 0.45:
            _boundary_along(layout, span, y, side)
            y += 1
        while y < REACH:
            use = rng.choices([_building, _car_park, _garden], [4, 1.3, 2.7])[0]
            y += use(layout, span, y, side)


def _boundary_along(layout: StreetLayout, span: Span, y: float, side: int) -> None:
    def piece() -> Shape:
        return structures.build_boundary(layout.rng, layout.rng.uniform(1.5, 14))

    for shape, x in layout.line_up(piece, span, (0, 3)):
        layout.place_if_free(shape, x, side * (y + shape.width / 2), 0)


def _front_garden(layout: StreetLayout, span: Span, y: float, side: int) -> float:
    """A house behind a drive, a garden and a fence. Return the depth that they take."""
    rng, u = layout.rng, layout.rng.uniform
    garden, depth = u(4, 12), u(8, 14)
    house = structures.build_building(rng, (span[1] - span[0]) * u(0.6, 0.9), depth, u(2.6, 7))
    layout.place(house, sum(span) / 2, side * (y + garden + depth / 2), 0)
    drive = u(span[0] + 2, span[1] - 2)
    for i in range(rng.choice([0, 1, 1, 2])):
        car, yaw = traffic.build_vehicle(rng, 0.01), rng.choice([-1, 1]) * QUARTER_TURN
        place = drive + 2.8 * i, side * (y + garden - car.length / 2 - u(0.3, 2.5))
        layout.place_if_free(car, *place, yaw + rng.gauss(0, 0.05))
    if rng.random() < 0.55:
        _boundary_along(layout, span, y, side)
    if rng.random() < 0.6:
        fence = structures.build_boundary(rng, garden * u(0.4, 1))
        layout.place_if_free(fence, span[0], side * (y + garden - fence.length / 2), QUARTER_TURN)
    scatter(layout, span, (side * y, side * (y + garden)), u(0.04, 0.16), 0, green=True)
    return garden + depth + u(10, 40)


def _building(layout: StreetLayout, span: Span, y: float, side: int) -> float:
    rng, u = layout.rng, layout.rng.uniform
    yard, depth = rng.choice([0.0, u(1, 4), u(5, 10)]), u(8, 25)
    length, height = (span[1] - span[0]) * u(0.6, 1), rng.choice([u(2.6, 5), u(5, 20)])
    house = structures.build_building(rng, length, depth, height)
    layout.place(house, sum(span) / 2, side * (y + yard + depth / 2), 0)
    if yard > 5:
        traffic.park_in_bays(layout, span, side * (y + yard - 2.8), QUARTER_TURN, u(0, 0.4))
    scatter(layout, span, (side * y, side * (y + yard)), u(0.03, 0.15), 0, green=True)
    hides_the_rest = length > 25
    return REACH if hides_the_rest else yard + depth + u(2, 10)


def _car_park(layout: StreetLayout, span: Span, y: float, side: int) -> float:
    rng, u = layout.rng, layout.rng.uniform
    fill = u(0.15, 0.9) if y < 35 else u(0.05, 0.35)
    yaw = QUARTER_TURN + rng.choice([0, 0, u(-0.6, 0.6)])
    rows = rng.choice([[3.0], [3.0, 8.4], [3.0, 14.5]])
    for row in rows:
        traffic.park_in_bays(layout, span, side * (y + row), yaw, fill)
    depth = rows[-1] + u(4, 9)
    lorry = traffic.build_vehicle(rng, 1.0)
    layout.place_if_free(lorry, u(*span), side * (y + depth - 1.5), rng.gauss(0, 0.2))
    scatter(layout, span, (side * y, side * (y + depth)), 0.015, 0)
    return depth


def _garden(layout: StreetLayout, span: Span, y: float, side: int) -> float:
    rng, u = layout.rng, layout.rng.uniform
    depth = u(8, 25)
    if rng.random() < 0.6:
        belt = plants.build_thicket(rng, span[1] - span[0], depth * u(0.1, 0.7))
        layout.place(belt, sum(span) / 2, side * (y + belt.width / 2), 0)
    for _ in range(rng.randint(0, 3)):
        fence, yaw = (
            structures.build_boundary(rng, u(2, depth - 1)),
            rng.choice([0, QUARTER_TURN, u(0, 3)]),
        )
        layout.place_if_free(fence, u(*span), side * (y + depth / 2), yaw)
    scatter(layout, span, (side * y, side * (y + depth)), u(0.008, 0.06), None, green=True)
    return depth


def scatter(
    layout: StreetLayout, x: Span, y: Span, density: float, yaw: float | None, green: bool = False
) -> None:
    """Strew people and small things over an area, so many to a square metre."""
    rng, u = layout.rng, layout.rng.uniform
    plant = layout.greenery * (3 if green else 0.6)

    def prop(make: Callable[[Random], Shape]) -> Callable[[float, float, float], None]:
        return lambda x, y, yaw: layout.place_if_free(make(rng), x, y, yaw + rng.gauss(0, 0.1))

    weights: dict[Callable[[float, float, float], None], float] = {
        prop(furniture.build_furniture): 4,
        prop(furniture.build_jumble): 2.5,
        prop(furniture.build_pole): 2,
        prop(structures.build_bulk): 1.1 if green else 0.4,
        prop(plants.build_bush): plant,
        prop(plants.build_column_shrub): plant * 0.6,
        prop(plants.build_sapling): plant * 0.4,
        prop(plants.build_tree): plant * 0.5,
        partial(traffic.place_group, layout): layout.crowd * (0.35 if green else 2.6),
        partial(traffic.place_rack, layout): 0.25 if green else 0.8,
    }
    count = int(abs((x[1] - x[0]) * (y[1] - y[0])) * density + rng.random())
    for put in rng.choices(list(weights), list(weights.values()), k=count):
        heading = u(-math.pi, math.pi) if yaw is None else yaw + rng.choice([0, math.pi])
        put(u(*x), u(*y), heading)
