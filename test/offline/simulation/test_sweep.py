"""A lidar's tilt, timing and second returns, against geometry that is worked out here."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.simulation.lidar import Lidar
from transfusion_py.offline.simulation.objects.people import build_pedestrian
from transfusion_py.offline.simulation.scan import scan
from transfusion_py.offline.simulation.shapes import Shape
from transfusion_py.offline.simulation.street import Street
from transfusion_py.offline.simulation.street_layout import EGO_SHAPE, PlacedObject
from transfusion_py.offline.simulation.terrain import build_flat_terrain

ELEVATIONS = np.radians(np.linspace(-20, 10, 60))
EXACT = Lidar((0, 0, 2), ELEVATIONS, np.radians(0.25), range_noise=0, dropout=0, ground_reach=500)


def build_post(diameter=0.4):
    post = Shape(diameter, diameter, 9, Label.PEDESTRIAN)
    post.add_post(diameter, (0, 9))
    return post


def look(objects, time_s=0.0, ego_motion=(), **lidar):
    street = Street.from_objects(
        build_flat_terrain(), objects, PlacedObject(EGO_SHAPE, 0, 0, 0, *ego_motion)
    )
    return scan(street, [replace(EXACT, **lidar)], time_s, np.random.default_rng(0))


def above_ground(seen):
    return seen.points[seen.points[:, 2] > 0.02, :3]


@pytest.mark.parametrize("pitch", [25, -10, 60])
def test_a_pitched_lidar_has_its_beams_around_its_own_axis(pitch):
    seen = look([PlacedObject(build_post(), 3, 3, 0)], position=(0, 0, 5), pitch=np.radians(pitch))
    turn = Rotation.from_euler("y", pitch, degrees=True)
    x, y, z = turn.inv().apply(seen.points[:, :3] - (0, 0, 5)).T
    assert abs(np.arctan2(z, np.hypot(x, y))[:, None] - ELEVATIONS).min(axis=1).max() < 3e-3
    on_post = above_ground(seen)
    assert len(on_post) > 50
    assert np.hypot(*(on_post[:, :2] - 3).T) == pytest.approx(0.2, abs=3e-3)
    assert seen.points[:, 2].min() > -3e-3


# A sweep that begins behind and turns left passes the left side after three quarters of its time.
@pytest.mark.parametrize(
    ("timing", "seen_at"),
    [
        ({"spin_s": 0.1}, 0.025),
        ({"spin_s": -0.1}, -0.025),
        ({"spin_s": 0.1, "delay_s": 0.05}, 0.075),
        ({"spin_s": 0.1, "start_azimuth": 0.0}, -0.025),
    ],
)
@pytest.mark.parametrize("deskewed", [True, False])
def test_an_object_and_its_box_lie_where_the_beam_met_it(timing, seen_at, deskewed):
    post, ego_motion = PlacedObject(build_post(), 0, 20, np.pi, 10), (5, 0.2)
    seen = look([post], 0.0, ego_motion, deskewed=deskewed, **timing)
    # Without deskewing, the lidar's own 5 m/s and 0.2 rad/s move the post too.
    centre = np.array([(-10 if deskewed else -10 - 5 + 0.2 * 20) * seen_at, 20])
    assert np.hypot(*(above_ground(seen)[:, :2] - centre).T) == pytest.approx(0.2, abs=0.025)
    assert seen.truth.centres[0, :2] == pytest.approx(centre, abs=0.02)
    assert seen.truth.velocities[0] == pytest.approx([-10, 0, 0], abs=1e-5)


def test_a_car_that_crosses_the_start_of_the_sweep_is_seen_at_two_times():
    wall = Shape(1, 4, 3, Label.CAR)
    wall.add_prism((-0.5, 0.5), (-2, 2), (0, 3))
    x, y, _ = above_ground(look([PlacedObject(wall, -20, 0, 0, 10)], spin_s=0.1)).T
    assert x[y < -0.1] == pytest.approx(-20, abs=0.03)
    assert x[y > 0.1] == pytest.approx(-19, abs=0.03)


def test_a_second_return_repeats_the_first_or_comes_from_behind_an_edge():
    objects = [PlacedObject(build_post(), 6, 0, 0), PlacedObject(build_post(5), 15, 0, 0)]
    single, dual = (look(objects, second_returns=share).points[:, :3] for share in (0.0, 1.0))
    first, second = dual[::2] - (0, 0, 2), dual[1::2] - (0, 0, 2)
    assert np.array_equal(dual[::2], single)
    differs = (first != second).any(axis=1)
    assert 10 < differs.sum() < len(first) / 100
    near, far = (np.linalg.norm(rays[differs], axis=1)[:, None] for rays in (first, second))
    assert (far > near + 1).all()
    assert second[differs] / far == pytest.approx(first[differs] / near, abs=1e-5)


@pytest.mark.parametrize(("speed", "least", "most"), [(1.3, 0.25, 0.8), (0.0, 0.0, 0.05)])
def test_the_legs_swing_only_in_a_walk(speed, least, most):
    person, spreads = build_pedestrian(Random(1), "walking"), []
    for time_s in np.arange(0, 0.6, 0.1):
        x, _, z = above_ground(look([PlacedObject(person, 0, 6, 0, speed)], time_s)).T
        spreads.append(np.ptp(x[(z > 0.12) & (z < 0.3)]))
    assert least <= np.ptp(spreads) < most


def test_a_calibration_error_moves_the_points_but_not_the_box():
    post = [PlacedObject(build_post(), 10, 0, 0)]
    right, wrong = look(post), look(post, calibration_error=(0.05, 0, 0, 0, 0, 1.0))
    expected = Rotation.from_euler("z", 1, degrees=True).apply(right.points[:, :3]) + np.array(
        [0.05, 0, 0]
    )
    assert wrong.points[:, :3] == pytest.approx(expected, abs=1e-4)
    assert wrong.truth == right.truth
