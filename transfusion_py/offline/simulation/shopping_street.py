"""Lays out a shopping street: arcades, goods on the pavement, crowds and rows of scooters."""

import math
from functools import partial

from transfusion_py.offline.simulation import crowds, traffic
from transfusion_py.offline.simulation.objects import furniture, plants, shops, structures
from transfusion_py.offline.simulation.objects.two_wheelers import TwoWheeler, build_two_wheeler
from transfusion_py.offline.simulation.shapes import Span
from transfusion_py.offline.simulation.street_layout import QUARTER_TURN, Placer, StreetLayout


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
        shop = shops.build_shop(rng, length, overhang, ceiling + u(-0.2, 0.2))
        y = side * (shop_front + shops.SHOP_DEPTH_M / 2)
        layout.place(shop, x + length / 2, y, 0.0 if side > 0 else math.pi)
        if overhang:
            y, size = side * (shop_front - overhang + girth / 2), girth * u(0.85, 1.15)
            layout.place(shops.build_pillar(rng, size, ceiling + 0.2, is_round), x, y, 0.0)
            if rng.random() < 0.1 * layout.crowd:
                yaw = rng.randrange(4) * QUARTER_TURN
                face = x + size / 2 * math.cos(yaw), y + size / 2 * math.sin(yaw)
                crowds.place_against(layout, *face, yaw)
        if rng.random() < 0.1 * layout.crowd:
            crowds.place_against(layout, x + u(0, length), side * shop_front, -side * QUARTER_TURN)
        x += length
    # The side streets are lined with houses too.
    depth, length = u(25, 45), min(12.0, (block[1] - block[0]) / 2)
    for x in (block[0] + length / 2 + 1.5, block[1] - length / 2 - 1.5):
        house = structures.build_building(rng, depth, length, u(6, 15))
        layout.place(house, x, side * (shop_front + shops.SHOP_DEPTH_M + depth / 2), QUARTER_TURN)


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
            crowds.place_two_wheeler_row(layout, (x, x + length), y, yaw, kind)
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
        layout.make_placer(shops.build_goods): 4.0,
        layout.make_placer(furniture.build_furniture): 3.0,
        layout.make_placer(furniture.build_jumble): 1.5,
        partial(crowds.place_seats, layout): 0.7,
        partial(crowds.place_two_wheelers, layout): 0.6,
        partial(crowds.place_group, layout): 2.2 * layout.crowd,
        partial(crowds.place_crowd, layout): 0.04 * layout.crowd,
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
