"""Lays out both sides of a street: pavements with plots behind them, or shops with arcades."""

import math
from functools import partial

from transfusion_py.offline.simulation import traffic
from transfusion_py.offline.simulation.objects import furniture, plants, structures
from transfusion_py.offline.simulation.objects.people import (
    TwoWheeler,
    build_two_wheeler,
    choose_two_wheeler,
)
from transfusion_py.offline.simulation.shapes import Shape, Span
from transfusion_py.offline.simulation.street_layout import (
    QUARTER_TURN,
    REACH,
    Placer,
    StreetLayout,
)


def fill_roadside(layout: StreetLayout) -> None:
    """Place everything but the moving traffic: parked vehicles, pavements, plots and bridges."""
    rng = layout.rng
    for side in (-1, 1):
        for side_street in layout.side_streets:
            traffic.fill_side_street(layout, side_street, side)
        outwards = (side * layout.half_road, side * REACH)
        for start, end in layout.blocks:
            traffic.park_at_kerb(layout, (start + 3, end - 3), side)
            _fill_plots(layout, (start + 2.5, end - 2.5), side)
            _fill_pavement(layout, (start, end), side)
            for pavement in ((start, start + 2.2), (end - 2.2, end)):
                _scatter(layout, pavement, outwards, 0.1, QUARTER_TURN)
    if rng.random() < 0.15:
        bridge = structures.build_overpass(rng, 2 * layout.half_road + 2)
        layout.place(bridge, rng.uniform(-60, 60), 0, 0)


def _fill_pavement(layout: StreetLayout, block: Span, side: int) -> None:
    """Place flower beds, rows of posts and trees, and people and small objects between them."""
    rng, u, kerb = layout.rng, layout.rng.uniform, layout.half_road
    if rng.random() < 0.25:
        bed = partial(plants.build_thicket, rng, u(4, 30), layout.pavement * u(0.3, 0.7))
        for shape, x in layout.line_up(bed, block, (1, 15)):
            layout.place(shape, x, side * (kerb + 0.3 + shape.width / 2), 0)
    if rng.random() < 0.1:
        y = side * (kerb + layout.pavement / 2)
        layout.place(structures.build_scaffold(rng, u(5, 25)), u(*block), y, 0)
    if rng.random() < 0.12:
        start, kind = u(block[0], block[1] - 10), choose_two_wheeler(rng)
        y, yaw = side * (kerb + u(0.9, max(layout.pavement - 0.9, 1))), QUARTER_TURN + u(-0.4, 0.4)
        traffic.place_two_wheeler_row(layout, (start, start + u(3, 12)), y, yaw, kind)
    rows = {
        furniture.build_pole: 0.7,
        plants.build_tree: 0.6,
        plants.build_sapling: 0.2,
        furniture.build_furniture: 0.3,
        furniture.build_head_on_a_post: 0.12,
    }
    for build, chance in rows.items():
        if rng.random() < chance:
            for shape, x in layout.line_up(partial(build, rng), block, (3, u(6, 30))):
                y = side * (kerb + u(0.4, 1.0))
                layout.place_if_free(shape, x, y, rng.choice([0, QUARTER_TURN]))
    _scatter(
        layout, block, (side * (kerb + 0.3), side * (kerb + layout.pavement)), u(0.03, 0.15), 0
    )


def _fill_plots(layout: StreetLayout, block: Span, side: int) -> None:
    """Place plots side by side. Each is filled in strips, whose functions return their depth."""
    rng, u, x = layout.rng, layout.rng.uniform, block[0]
    while (width := min(u(10, 22 if layout.is_suburb else 45), block[1] - x)) > 5:
        span, y = (x, x + width), layout.half_road + layout.pavement
        x += width + rng.choice([0, u(0, 5)])
        if layout.is_suburb:
            y += _fill_house_plot(layout, span, y, side)
        elif rng.random() < 0.45:
            _place_boundary(layout, span, y, side)
            y += 1
        while y < REACH:
            use = rng.choices([_fill_building_plot, _fill_car_park, _fill_garden], [4, 1.3, 2.7])[0]
            y += use(layout, span, y, side)


def _place_boundary(layout: StreetLayout, span: Span, y: float, side: int) -> None:
    def build_piece() -> Shape:
        return structures.build_boundary(layout.rng, layout.rng.uniform(1.5, 14))

    for shape, x in layout.line_up(build_piece, span, (0, 3)):
        layout.place_if_free(shape, x, side * (y + shape.width / 2), 0)


def _fill_house_plot(layout: StreetLayout, span: Span, y: float, side: int) -> float:
    """Place a house behind a drive, a garden and a fence. Return the depth that they take."""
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
        _place_boundary(layout, span, y, side)
    if rng.random() < 0.6:
        fence = structures.build_boundary(rng, garden * u(0.4, 1))
        layout.place_if_free(fence, span[0], side * (y + garden - fence.length / 2), QUARTER_TURN)
    _scatter(layout, span, (side * y, side * (y + garden)), u(0.04, 0.16), 0, green=True)
    return garden + depth + u(10, 40)


def _fill_building_plot(layout: StreetLayout, span: Span, y: float, side: int) -> float:
    rng, u = layout.rng, layout.rng.uniform
    yard, depth = rng.choice([0.0, u(1, 4), u(5, 10)]), u(8, 25)
    length, height = (span[1] - span[0]) * u(0.6, 1), rng.choice([u(2.6, 5), u(5, 20)])
    house = structures.build_building(rng, length, depth, height)
    layout.place(house, sum(span) / 2, side * (y + yard + depth / 2), 0)
    if rng.random() < 0.25 * layout.crowd:
        x = sum(span) / 2 + u(-0.5, 0.5) * length
        traffic.place_against(layout, x, side * (y + yard), -side * QUARTER_TURN)
    if yard > 5:
        traffic.park_in_bays(layout, span, side * (y + yard - 2.8), QUARTER_TURN, u(0, 0.4))
    _scatter(layout, span, (side * y, side * (y + yard)), u(0.03, 0.15), 0, green=True)
    hides_the_rest = length > 25
    return REACH if hides_the_rest else yard + depth + u(2, 10)


def _fill_car_park(layout: StreetLayout, span: Span, y: float, side: int) -> float:
    rng, u = layout.rng, layout.rng.uniform
    fill = u(0.15, 0.9) if y < 35 else u(0.05, 0.35)
    yaw = QUARTER_TURN + rng.choice([0, 0, u(-0.6, 0.6)])
    rows = rng.choice([[3.0], [3.0, 8.4], [3.0, 14.5]])
    for row in rows:
        traffic.park_in_bays(layout, span, side * (y + row), yaw, fill)
    depth = rows[-1] + u(4, 9)
    lorry = traffic.build_vehicle(rng, 1.0)
    layout.place_if_free(lorry, u(*span), side * (y + depth - 1.5), rng.gauss(0, 0.2))
    _scatter(layout, span, (side * y, side * (y + depth)), 0.015, 0)
    return depth


def _fill_garden(layout: StreetLayout, span: Span, y: float, side: int) -> float:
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
    _scatter(layout, span, (side * y, side * (y + depth)), u(0.008, 0.06), None, green=True)
    return depth


def _scatter(
    layout: StreetLayout, x: Span, y: Span, density: float, yaw: float | None, green: bool = False
) -> None:
    """Scatter people and small objects over an area. A `green` one has more plants."""
    plant, people = layout.greenery * (3 if green else 0.6), layout.crowd * (0.35 if green else 2.6)
    builders = {
        furniture.build_furniture: 4.2,
        furniture.build_jumble: 2.3,
        furniture.build_pole: 2.0,
        structures.build_goods: 0.5,
        structures.build_bulk: 1.1 if green else 0.4,
        plants.build_bush: plant,
        plants.build_column_shrub: plant * 0.6,
        plants.build_sapling: plant * 0.4,
        plants.build_tree: plant * 0.5,
    }
    weights = {layout.make_placer(build): weight for build, weight in builders.items()}
    weights[partial(traffic.place_group, layout)] = people
    weights[partial(traffic.place_crowd, layout)] = people * 0.01
    weights[partial(traffic.place_seats, layout)] = people * 0.06
    weights[partial(traffic.place_two_wheelers, layout)] = 0.2 if green else 0.7
    layout.scatter(weights, x, y, density, yaw)


def fill_shopping_street(layout: StreetLayout) -> None:
    """Place everything but the traffic in the main road's lanes."""
    rng = layout.rng
    kind: TwoWheeler = "scooter" if rng.random() < 0.7 else "bicycle"
    for side in (-1, 1):
        for side_street in layout.side_streets:
            traffic.fill_side_street(layout, side_street, side)
        for block in layout.blocks:
            _fill_shops(layout, block, side)
            _fill_kerb(layout, block, side, kind)
            _fill_walkway(layout, block, side)
    _fill_gaps_with_riders(layout, kind)


def _fill_shops(layout: StreetLayout, block: Span, side: int) -> None:
    """Place a terrace of shops. Most reach over the pavement and rest on pillars."""
    rng, u, x = layout.rng, layout.rng.uniform, block[0] + 0.5
    shop_front = layout.half_road + layout.pavement
    overhang = min(layout.pavement - u(0.1, 0.8), u(2.5, 4.5)) if rng.random() < 0.75 else 0.0
    ceiling, girth, is_round = u(2.6, 4.6), u(0.3, 0.95), rng.random() < 0.25
    while (length := min(u(3.8, 8), block[1] - x)) > 2:
        shop = structures.build_shop(rng, length, overhang, ceiling + u(-0.2, 0.2))
        y = side * (shop_front + structures.SHOP_DEPTH_M / 2)
        layout.place(shop, x + length / 2, y, 0.0 if side > 0 else math.pi)
        if overhang:
            y, size = side * (shop_front - overhang + girth / 2), girth * u(0.85, 1.15)
            layout.place(structures.build_pillar(rng, size, ceiling + 0.2, is_round), x, y, 0.0)
            if rng.random() < 0.1 * layout.crowd:
                yaw = rng.randrange(4) * QUARTER_TURN
                face = x + size / 2 * math.cos(yaw), y + size / 2 * math.sin(yaw)
                traffic.place_against(layout, *face, yaw)
        if rng.random() < 0.1 * layout.crowd:
            traffic.place_against(layout, x + u(0, length), side * shop_front, -side * QUARTER_TURN)
        x += length
    # The side streets are lined with houses too.
    depth, length = u(25, 45), min(12.0, (block[1] - block[0]) / 2)
    for x in (block[0] + length / 2 + 1.5, block[1] - length / 2 - 1.5):
        house = structures.build_building(rng, depth, length, u(6, 15))
        layout.place(
            house, x, side * (shop_front + structures.SHOP_DEPTH_M + depth / 2), QUARTER_TURN
        )


def _fill_kerb(layout: StreetLayout, block: Span, side: int, kind: TwoWheeler) -> None:
    """Place rows of parked two-wheelers and of parked cars, on the road or just off it."""
    rng, u, x = layout.rng, layout.rng.uniform, block[0] + 2
    while (length := min(u(5, 22), block[1] - 2 - x)) > 3:
        use = rng.choices(["two-wheelers", "cars", "nothing"], [5, 2.5, 2.5])[0]
        if use == "two-wheelers":
            y = side * (layout.half_road + (-1.0 if layout.parking_width else u(0.2, 1.0)))
            yaw = (
                side * QUARTER_TURN + rng.choice([0, 0, u(-0.7, 0.7)]) + rng.choice([0, 0, math.pi])
            )
            traffic.place_two_wheeler_row(layout, (x, x + length), y, yaw, kind)
        elif use == "cars":
            traffic.park_at_kerb(layout, (x, x + length), side)
        x += length + u(0, 2)
    for build in (furniture.build_pole, plants.build_tree, furniture.build_furniture):
        if rng.random() < 0.5:
            for shape, x in layout.line_up(partial(build, rng), block, (4, 30)):
                layout.place_if_free(shape, x, side * (layout.half_road + u(0.2, 0.6)), 0.0)


def _fill_walkway(layout: StreetLayout, block: Span, side: int) -> None:
    y = (side * (layout.half_road - 0.5), side * (layout.half_road + layout.pavement - 0.2))
    weights: dict[Placer, float] = {
        layout.make_placer(structures.build_goods): 4.0,
        layout.make_placer(furniture.build_furniture): 3.0,
        layout.make_placer(furniture.build_jumble): 1.5,
        partial(traffic.place_seats, layout): 0.7,
        partial(traffic.place_two_wheelers, layout): 0.6,
        partial(traffic.place_group, layout): 2.2 * layout.crowd,
        partial(traffic.place_crowd, layout): 0.04 * layout.crowd,
    }
    layout.scatter(weights, block, y, layout.rng.uniform(0.08, 0.22), 0.0)


def _fill_gaps_with_riders(layout: StreetLayout, kind: TwoWheeler) -> None:
    """Place riders between the other vehicles: some alone, and some in packs that wait."""
    rng, u = layout.rng, layout.rng.uniform
    half_width = layout.lanes * layout.lane_width / 2
    for _ in range(rng.randint(2, 10)):
        x, y, yaw = u(-80, 80), u(-half_width, half_width), rng.choice([0, math.pi])
        speed = rng.choice([0.0, u(2, 12), u(2, 12)])
        for i in range(1 if speed else rng.randint(1, 6)):
            place = x + u(-1, 1) * i, y + u(-0.5, 0.5) * i
            rider = build_two_wheeler(rng, True, kind)
            layout.place_if_free(rider, *place, yaw + rng.gauss(0, 0.06), speed)
