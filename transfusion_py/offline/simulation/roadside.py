"""Fills a site beside the road: pavements, and the plots behind them."""

import math
from collections.abc import Callable
from functools import partial
from random import Random

from transfusion_py.offline.simulation import traffic
from transfusion_py.offline.simulation.site import QUARTER_TURN, REACH, Site
from transfusion_py.offline.simulation.solids import Span, Thing
from transfusion_py.offline.simulation.things import furniture, plants, structures


def fill_pavement(site: Site, block: Span, side: int) -> None:
    """Beds, rows of posts and trees, and what is strewn between them."""
    rng, u, kerb = site.rng, site.rng.uniform, site.half_road
    if rng.random() < 0.25:
        bed = partial(plants.thicket, rng, u(4, 30), site.pavement * u(0.3, 0.7))
        for thing, x in site.line(bed, block, (1, 15)):
            site.put(thing, x, side * (kerb + 0.3 + thing.width / 2), 0)
    if rng.random() < 0.1:
        y = side * (kerb + site.pavement / 2)
        site.put(structures.scaffold(rng, u(5, 25)), u(*block), y, 0)
    rows = {furniture.pole: 0.7, plants.tree: 0.6, plants.sapling: 0.2, furniture.furniture: 0.3}
    for make, chance in rows.items():
        if rng.random() < chance:
            for thing, x in site.line(partial(make, rng), block, (3, u(6, 30))):
                y = side * (kerb + u(0.4, 1.0))
                site.put_if_free(thing, x, y, rng.choice([0, QUARTER_TURN]))
    scatter(site, block, (side * (kerb + 0.3), side * (kerb + site.pavement)), u(0.03, 0.15), 0)


def fill_plots(site: Site, block: Span, side: int) -> None:
    """Plots side by side, each used in strips from the pavement outwards."""
    rng, u, x = site.rng, site.rng.uniform, block[0]
    while (width := min(u(10, 22 if site.is_suburb else 45), block[1] - x)) > 5:
        span, y = (x, x + width), site.half_road + site.pavement
        x += width + rng.choice([0, u(0, 5)])
        if site.is_suburb:
            y += _front_garden(site, span, y, side)
        elif rng.random() < 0.45:
            _boundary_along(site, span, y, side)
            y += 1
        while y < REACH:
            use = rng.choices([_building, _car_park, _garden], [4, 1.3, 2.7])[0]
            y += use(site, span, y, side)


def _boundary_along(site: Site, span: Span, y: float, side: int) -> None:
    def piece() -> Thing:
        return structures.boundary(site.rng, site.rng.uniform(1.5, 14))

    for thing, x in site.line(piece, span, (0, 3)):
        site.put_if_free(thing, x, side * (y + thing.width / 2), 0)


def _front_garden(site: Site, span: Span, y: float, side: int) -> float:
    """A house behind a drive, a garden and a fence. Return the depth that they take."""
    rng, u = site.rng, site.rng.uniform
    garden, depth = u(4, 12), u(8, 14)
    house = structures.building(rng, (span[1] - span[0]) * u(0.6, 0.9), depth, u(2.6, 7))
    site.put(house, sum(span) / 2, side * (y + garden + depth / 2), 0)
    drive = u(span[0] + 2, span[1] - 2)
    for i in range(rng.choice([0, 1, 1, 2])):
        car, yaw = traffic.vehicle(rng, 0.01), rng.choice([-1, 1]) * QUARTER_TURN
        place = drive + 2.8 * i, side * (y + garden - car.length / 2 - u(0.3, 2.5))
        site.put_if_free(car, *place, yaw + rng.gauss(0, 0.05))
    if rng.random() < 0.55:
        _boundary_along(site, span, y, side)
    if rng.random() < 0.6:
        fence = structures.boundary(rng, garden * u(0.4, 1))
        site.put_if_free(fence, span[0], side * (y + garden - fence.length / 2), QUARTER_TURN)
    scatter(site, span, (side * y, side * (y + garden)), u(0.04, 0.16), 0, green=True)
    return garden + depth + u(10, 40)


def _building(site: Site, span: Span, y: float, side: int) -> float:
    rng, u = site.rng, site.rng.uniform
    yard, depth = rng.choice([0.0, u(1, 4), u(5, 10)]), u(8, 25)
    length, height = (span[1] - span[0]) * u(0.6, 1), rng.choice([u(2.6, 5), u(5, 20)])
    house = structures.building(rng, length, depth, height)
    site.put(house, sum(span) / 2, side * (y + yard + depth / 2), 0)
    if yard > 5:
        traffic.park_in_bays(site, span, side * (y + yard - 2.8), QUARTER_TURN, u(0, 0.4))
    scatter(site, span, (side * y, side * (y + yard)), u(0.03, 0.15), 0, green=True)
    hides_the_rest = length > 25
    return REACH if hides_the_rest else yard + depth + u(2, 10)


def _car_park(site: Site, span: Span, y: float, side: int) -> float:
    rng, u = site.rng, site.rng.uniform
    fill = u(0.15, 0.9) if y < 35 else u(0.05, 0.35)
    yaw = QUARTER_TURN + rng.choice([0, 0, u(-0.6, 0.6)])
    rows = rng.choice([[3.0], [3.0, 8.4], [3.0, 14.5]])
    for row in rows:
        traffic.park_in_bays(site, span, side * (y + row), yaw, fill)
    depth = rows[-1] + u(4, 9)
    lorry = traffic.vehicle(rng, 1.0)
    site.put_if_free(lorry, u(*span), side * (y + depth - 1.5), rng.gauss(0, 0.2))
    scatter(site, span, (side * y, side * (y + depth)), 0.015, 0)
    return depth


def _garden(site: Site, span: Span, y: float, side: int) -> float:
    rng, u = site.rng, site.rng.uniform
    depth = u(8, 25)
    if rng.random() < 0.6:
        belt = plants.thicket(rng, span[1] - span[0], depth * u(0.1, 0.7))
        site.put(belt, sum(span) / 2, side * (y + belt.width / 2), 0)
    for _ in range(rng.randint(0, 3)):
        fence, yaw = (
            structures.boundary(rng, u(2, depth - 1)),
            rng.choice([0, QUARTER_TURN, u(0, 3)]),
        )
        site.put_if_free(fence, u(*span), side * (y + depth / 2), yaw)
    scatter(site, span, (side * y, side * (y + depth)), u(0.008, 0.06), None, green=True)
    return depth


def scatter(
    site: Site, x: Span, y: Span, density: float, yaw: float | None, green: bool = False
) -> None:
    """Strew people and small things over an area, so many to a square metre."""
    rng, u = site.rng, site.rng.uniform
    plant = site.greenery * (3 if green else 0.6)

    def prop(make: Callable[[Random], Thing]) -> Callable[[float, float, float], None]:
        return lambda x, y, yaw: site.put_if_free(make(rng), x, y, yaw + rng.gauss(0, 0.1))

    weights: dict[Callable[[float, float, float], None], float] = {
        prop(furniture.furniture): 4,
        prop(furniture.jumble): 2.5,
        prop(furniture.pole): 2,
        prop(structures.bulk): 1.1 if green else 0.4,
        prop(plants.bush): plant,
        prop(plants.column_shrub): plant * 0.6,
        prop(plants.sapling): plant * 0.4,
        prop(plants.tree): plant * 0.5,
        partial(traffic.put_group, site): site.crowd * (0.35 if green else 2.6),
        partial(traffic.put_rack, site): 0.25 if green else 0.8,
    }
    count = int(abs((x[1] - x[0]) * (y[1] - y[0])) * density + rng.random())
    for put in rng.choices(list(weights), list(weights.values()), k=count):
        heading = u(-math.pi, math.pi) if yaw is None else yaw + rng.choice([0, math.pi])
        put(u(*x), u(*y), heading)
