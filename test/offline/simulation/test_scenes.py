"""The scenes and the examples that training takes from the simulator."""

from dataclasses import replace
from functools import partial
from random import Random

import numpy as np
import pytest
import shapely
from scipy.spatial import KDTree
from support import twins

from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.simulation import terrain, training_scenes
from transfusion_py.offline.simulation.lidar import (
    build_random_fixed_rig,
    build_random_rig,
    build_standard_rig,
)
from transfusion_py.offline.simulation.objects.figures import build_figure, build_rider
from transfusion_py.offline.simulation.objects.vehicles import build_semi_trailer
from transfusion_py.offline.simulation.scan import scan
from transfusion_py.offline.simulation.street import Street, remove_overlaps
from transfusion_py.offline.simulation.street_layout import ROBOT_SHAPE, PlacedObject
from transfusion_py.offline.training.simulated import SimulatedStreets, mirror_in_wet_road

INDOORS = [
    training_scenes.build_garage_site,
    training_scenes.build_hall_site,
    training_scenes.build_tunnel_site,
]


def count_inside(points, box):
    """The points in a box that is 0.3 m larger on each side."""
    inside = shapely.contains_xy(twins.footprint(box).buffer(0.3), *points[:, :2].T)
    return (inside & (abs(points[:, 2] - box[2]) < box[5] / 2 + 0.3)).sum()


@pytest.mark.parametrize("build", INDOORS)
def test_indoors_the_sensors_are_under_a_roof(build):
    rng = Random(0)
    scene = build(rng)
    seen = scan(
        training_scenes.build_views(scene, 1)[0].street.with_ego(scene.ego),
        build_standard_rig(32, 1.2, -45),
        0.0,
        np.random.default_rng(0),
    )
    x, y, z, _ = seen.points.T
    assert z.max() < scene.ceiling + 0.7
    assert ((np.hypot(x, y) < 12) & (z > scene.ceiling - 0.05)).sum() > 500
    rigs = [
        make(rng, scene.ceiling)
        for make in (build_random_rig, build_random_fixed_rig)
        for _ in range(50)
    ]
    assert max(lidar.position[2] for rig in rigs for lidar in rig) < scene.ceiling


def test_shopping_streets_have_tight_rows_of_two_wheelers_and_people_under_arcades():
    in_rows = covered = 0
    for seed in range(3):
        site = training_scenes.build_shopping_site(Random(seed))
        street = Street.from_objects(site.ground, remove_overlaps(site.layout.placed), site.ego)
        seen = scan(street, build_standard_rig(64, 1.2), 0.0, np.random.default_rng(0))
        truth = seen.truth[seen.truth.points >= 5]
        bikes, people = (
            truth.centres[truth.labels == k, :2] for k in (Label.BICYCLE, Label.PEDESTRIAN)
        )
        in_rows += (KDTree(bikes).query(bikes, 2)[0][:, 1] < 0.9).sum()
        overhead = KDTree(seen.points[seen.points[:, 2] > 2.5, :2])
        covered += (overhead.query(people)[0] < 0.5).sum()
    assert in_rows > 30
    assert covered > 10


@pytest.fixture(scope="module")
def examples():
    return [example for i in range(16) for example in SimulatedStreets(4, 0.55)(f"test {i}")]


def test_an_example_has_its_boxes_on_the_points_of_the_current_sweep(examples):
    shares = []
    for example in examples:
        current, truth = example.rows[example.rows[:, 4] == 0], example.truth
        truth = truth[truth.points > 30][:12]
        for box, count in zip(truth.geometry, truth.points, strict=True):
            near = current[abs(current[:, 0] - box[0]) < 8]
            shares.append(count_inside(near, box) / count)
    assert len(shares) > 200
    assert np.percentile(shares, 5) > 0.9


def test_many_examples_have_a_past_sweep_that_nearly_fits_the_current_one(examples):
    lags, gaps = [example.rows[:, 4].max() for example in examples], []
    assert 0.4 < np.mean(np.array(lags) > 0) < 0.8
    assert all(lag == 0 or 0.045 < lag < 0.215 for lag in lags)
    for example in examples:
        rows = example.rows[(example.rows[:, 2] > 0.7) & (np.hypot(*example.rows[:, :2].T) < 25)]
        current, past = rows[rows[:, 4] == 0, :3], rows[rows[:, 4] > 0, :3]
        if len(past):
            gaps.append(np.median(KDTree(current).query(past[::20])[0]))
    assert np.median(gaps) < 0.12


def test_the_same_name_gives_the_same_examples(examples):
    for old, new in zip(examples, SimulatedStreets(4, 0.55)("test 0"), strict=False):
        assert np.array_equal(old.rows, new.rows)
        assert old.truth == new.truth


def test_examples_have_many_plain_people_with_children_and_close_neighbours(examples):
    plain = [
        truth[(truth.labels == Label.PEDESTRIAN) & (truth.points >= 100) & (truth.ranges < 20)]
        for truth in (example.truth for example in examples)
    ]
    gaps = [KDTree(p.centres[:, :2]).query(p.centres[:, :2], 2)[0][:, 1] for p in plain if len(p)]
    assert sum(map(len, plain)) > 5 * len(examples)
    assert sum((people.ranges < 1.5).sum() for people in plain) >= 5
    assert sum((people.geometry[:, 5] < 1.15).sum() for people in plain) >= 10
    assert (np.concatenate(gaps) < 0.8).sum() >= 40


def scan_alone(shape, x=5.0, **changes):
    placed = [PlacedObject(shape, x, 0.0, np.pi / 2)]
    street = Street.from_objects(terrain.build_flat_terrain(), placed)
    rig = [replace(build_standard_rig(64, 1.0)[0], **changes)]
    return street, scan(street, rig, 0.0, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("build", "x"),
    [
        *((partial(build_figure, pose=pose), 6) for pose in ("walking", "bending", "crouching")),
        (partial(build_figure, pose="standing", is_child=True), 6),
        (build_rider, 7),
        (build_semi_trailer, 18),
    ],
)
def test_a_body_fills_its_box(build, x):
    for seed in range(5):
        _, seen = scan_alone(build(Random(seed)), x)
        body, box = seen.points[seen.points[:, 2] > 0.1], seen.truth.geometry[0]
        assert count_inside(body, box) > 0.9 * len(body)
        assert body[:, 2].max() > 0.8 * box[5]
        assert np.ptp(body[:, 1]) > 0.3 * box[3]


def test_snow_and_a_minimum_range_take_points_from_the_count_of_a_box():
    person = build_figure(Random(0), "standing")
    (_, clear), (_, snowy) = scan_alone(person), scan_alone(person, snow=0.3)
    flakes = (snowy.points[:, 2] > 0.2) & (snowy.points[:, 0] < 4)
    assert flakes.sum() > 5000
    assert snowy.truth.points[0] < 0.97 * clear.truth.points[0]
    assert scan_alone(person, 2.0, min_range=2.0)[1].truth.points[0] == 0


def test_a_wet_road_shows_a_person_upside_down_under_it():
    street, seen = scan_alone(build_figure(Random(0), "standing"))
    images = mirror_in_wet_road(seen, street.terrain, 0.5, np.random.default_rng(0))
    assert len(images) > 50
    assert images[:, 2].max() < -0.1
    assert KDTree(seen.points[:, :3]).query(images[:, :3] * (1, 1, -1))[0].max() < 1e-3


def test_a_robot_tilts_with_a_hill_so_that_the_near_ground_stays_level():
    ground, tilts = terrain.build_flat_terrain(), []
    terrain.add_hill(ground, Random(0))
    for place in range(-80, 80, 20):
        street = Street.from_objects(ground, [], PlacedObject(ROBOT_SHAPE, place, place, 1.0))
        seen = scan(street, build_standard_rig(16, 0.5), 0.0, np.random.default_rng(0))
        assert abs(seen.points[np.hypot(*seen.points[:, :2].T) < 2.5, 2]).max() < 0.1
        tilts.append(np.arccos(seen.world_from_base[2, 2]))
    assert 0.04 < max(tilts) < 0.17
