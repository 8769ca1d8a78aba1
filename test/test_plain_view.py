"""What the built-in model must find, on scenes that are hard in one way each."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from transfusion_py import Detector
from transfusion_py.geometry.boxes import KINDS, Label
from transfusion_py.offline.simulation.lidar import Lidar, build_standard_rig
from transfusion_py.offline.simulation.objects import vehicles
from transfusion_py.offline.simulation.objects.figures import build_figure
from transfusion_py.offline.simulation.scan import scan
from transfusion_py.offline.simulation.street import Street
from transfusion_py.offline.simulation.street_layout import PlacedObject
from transfusion_py.offline.simulation.terrain import build_flat_terrain

ROBOT = [Lidar((0, 0, 0.6), np.radians(np.linspace(-15, 15, 16)), np.radians(0.2))]


@pytest.fixture(scope="module")
def detector():
    return Detector.load("builtin", num_threads=1)


def look_at(placed, rig=None):
    street = Street.from_objects(build_flat_terrain(), placed)
    seen = scan(street, rig or build_standard_rig(), 0.0, np.random.default_rng(0))
    return seen.points, seen.truth[seen.truth.points >= 20]


def people_around(count, distance, is_child=False):
    rng, bearings = Random(count), np.linspace(0.3, 6.0, count, endpoint=False)
    return [
        PlacedObject(
            build_figure(rng, "standing", is_child),
            distance * np.cos(b),
            distance * np.sin(b),
            2 * b,
        )
        for b in bearings
    ]


def count_found(detector, points, truth):
    boxes = detector(points).boxes
    reach = np.where(KINDS[truth.labels] == Label.CAR, 2.0, 0.6)[:, None]
    fits = cdist(truth.centres[:, :2], boxes.centres[:, :2]) < reach
    fits &= KINDS[truth.labels][:, None] == KINDS[boxes.labels]
    return fits[linear_sum_assignment(fits, maximize=True)].sum()


def test_people_of_whom_a_low_lidar_sees_the_legs(detector):
    scenes = [look_at(people_around(count, 1.5), ROBOT) for count in (3, 4, 5)]
    assert sum(count_found(detector, *scene) for scene in scenes) >= 10


def test_children(detector):
    points, truth = look_at(people_around(8, 8, is_child=True))
    assert count_found(detector, points, truth) >= len(truth) - 1 == 7


def test_people_abreast(detector):
    rng = Random(0)
    row = [PlacedObject(build_figure(rng, "walking"), 8, 0.6 * i - 2, np.pi) for i in range(8)]
    assert count_found(detector, *look_at(row)) >= 7


def test_a_wet_road_and_snow_hide_nobody(detector):
    placed = [*people_around(6, 9), PlacedObject(vehicles.build_car(Random(0)), 5, -3, 0)]
    points, truth = look_at(placed)
    mirrored = points[points[:, 2] > 0.2][::4] * np.float32([1, 1, -1, 1])
    in_snow, _ = look_at(placed, [replace(build_standard_rig()[0], snow=0.03)])
    for cloud in (points, np.concatenate([points, mirrored]), in_snow):
        assert count_found(detector, cloud, truth) == len(truth) == 7


def test_a_car_park_with_more_than_224_cars(detector):
    rng, rig = Random(0), build_standard_rig(128, 12, 0)
    rig = [replace(rig[0], elevations=np.radians(np.linspace(-70, -12, 128)))]
    rows = [x for x in np.arange(-42, 43, 8.0) if abs(x) > 3]
    placed = [
        PlacedObject(vehicles.build_car(rng), x, y, 0)
        for x in rows
        for y in np.arange(-40, 40, 2.8)
    ]
    points, truth = look_at(placed, rig)
    assert count_found(detector, points, truth) > max(0.95 * len(truth), 224)


@pytest.mark.parametrize("seed", range(6))
def test_a_semi_trailer_whose_side_is_seen_gets_its_length(detector, seed):
    points, truth = look_at([PlacedObject(vehicles.build_semi_trailer(Random(seed)), 2, 5, 0)])
    assert truth[0].length > 12
    assert detector(points).boxes[0].length == pytest.approx(truth[0].length, abs=1)


def test_the_order_of_the_points_changes_no_box(detector):
    points, _ = look_at(
        [*people_around(6, 5), PlacedObject(vehicles.build_car(Random(0)), 9, 0, 1)]
    )
    boxes = detector(points).boxes
    assert len(boxes) >= 7
    assert detector(np.random.default_rng(0).permutation(points)).boxes == boxes


def test_an_articulated_bus_is_no_trailer(detector):
    bus = vehicles.build_bus(Random(0), 18.0)
    boxes = detector(look_at([PlacedObject(bus, 3.0, 9.0, 0.0)])[0]).boxes
    assert boxes.labels.tolist() == [Label.BUS]
    assert boxes.sizes[0, 0] * boxes.sizes[0, 1] > 36  # from which Autoware's remapping makes one
