"""The scenes and the examples that training takes from the simulator."""

from random import Random

import numpy as np
import pytest
import shapely
from scipy.spatial import KDTree
from support import twins

from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.simulation import training_scenes
from transfusion_py.offline.simulation.lidar import (
    build_random_fixed_rig,
    build_random_rig,
    build_standard_rig,
)
from transfusion_py.offline.simulation.scan import scan
from transfusion_py.offline.training.simulated import SimulatedStreets

INDOORS = [
    training_scenes.build_garage_scene,
    training_scenes.build_hall_scene,
    training_scenes.build_tunnel_scene,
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
        scene.view_from_vehicle(rng),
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
        street = training_scenes.build_shopping_scene(Random(seed)).street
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
    return [example for i in range(8) for example in SimulatedStreets(4)(f"test {i}")]


def test_an_example_has_its_boxes_on_the_points_of_the_current_sweep(examples):
    shares = []
    for example in examples:
        current, truth = example.rows[example.rows[:, 4] == 0], example.truth
        truth = truth[(truth.points > 30) & (truth.ranges > 6)][:12]  # nearer points may be cropped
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
    for old, new in zip(examples, SimulatedStreets(4)("test 0"), strict=False):
        assert np.array_equal(old.rows, new.rows)
        assert old.truth == new.truth
