"""`mount: auto` in garages, rooms and tunnels, and on sensors that are not the usual way up."""

import re
from functools import partial

import numpy as np
import pytest
from support import rooms

from transfusion_py import Detector
from transfusion_py.errors import GroundError
from transfusion_py.geometry.ground import find_ground
from transfusion_py.geometry.transforms import apply, from_euler

INDOORS = {
    "garage": rooms.garage,
    "low garage": partial(rooms.garage, ceiling=2.3),
    "empty garage": partial(rooms.garage, cars=0),
    "garage with beams": partial(rooms.garage, ceiling=3.2, beam_depth=0.7),
    "room": rooms.room,
    "tunnel": rooms.tunnel,
    "vault": partial(rooms.tunnel, vault=True),
}
WIDE = rooms.fan(-45, 45, 48, step=1.5)


def assert_mount(ground, height, roll, pitch):
    ups = (from_euler(0, 0, *mount)[2, :3] for mount in (ground, (height, roll, pitch)))
    assert ground.height == pytest.approx(height, abs=0.05)
    assert np.dot(*ups) > np.cos(np.radians(0.5))


@pytest.mark.parametrize("place", INDOORS)
@pytest.mark.parametrize("mount", [(1.9, 0, 0), (0.5, 0, 0), (1.2, 8, 15), (2.1, 0, -10)])
def test_an_upright_sensor_finds_the_floor_under_a_ceiling(place, mount):
    for seed, rays in enumerate([rooms.fan(), WIDE]):
        assert_mount(find_ground(rooms.scan(INDOORS[place](seed), *mount, rays=rays)), *mount)


@pytest.mark.parametrize("mount", [(1.9, 180, 0), (2.6, 172, 10)])
@pytest.mark.parametrize("place", [rooms.garage, rooms.street, INDOORS["vault"]])
def test_a_hanging_sensor_is_known_by_the_cars_or_the_vault(place, mount):
    for seed in range(2):
        ground = find_ground(rooms.scan(place(seed), *mount, rays=WIDE))
        assert_mount(ground, *mount)
        assert ground.tilt > 160


def test_what_may_be_either_way_up_is_refused(probe):
    trusses = rooms.scan(rooms.garage(0, ceiling=6, cars=0, beam_depth=1.5), 1.9, rays=WIDE)
    garage = rooms.scan(rooms.garage(0), 1.9)
    for points, words in (
        (trusses, r"upright at 1\.9 m, or hangs upside down at 4\.1 m"),
        (garage[garage[:, 2] > -1.5], "either a ceiling, or the ground"),
    ):
        with pytest.raises(GroundError, match=words):
            Detector.load(probe, mount="auto")(points)


@pytest.mark.parametrize(
    ("roll", "words"), [(0, "taken to be upright, 1.9 m"), (180, "be upside down, 1.9 m")]
)
def test_detect_says_which_way_up_the_sensor_is(cli, probe, tmp_path, roll, words):
    np.save(tmp_path / "garage.npy", rooms.scan(rooms.garage(0), 1.9, roll))
    said = cli("detect", "garage.npy", "--model", probe, "-o", "a.jsonl", "--mount", "auto").err
    assert words in said
    _, _, z, found_roll, *_ = map(float, re.search(r"--mount (\S+)\. ", said)[1].split(","))
    assert (z, abs(found_roll)) == pytest.approx((1.9, roll), abs=0.1)


def test_no_height_is_negative(probe, caplog):
    level = rooms.scan(rooms.street(0), 1.9) + np.array([0, 0, 1.9, 0])
    detector = Detector.load(probe, mount="auto")
    detector(level + np.array([0, 0, 0.2, 0]))
    assert detector.mount[2] == 0
    sunken = level + np.array([0, 0, 1.0, 0])
    with pytest.raises(GroundError, match=r"1\.0 m above the origin"):
        Detector.load(probe, mount="auto")(sunken)
    Detector.load(probe)(sunken)
    assert "1.0 m above the origin" in caplog.text
    Detector.load(probe, auto_setup=False)(sunken)
    assert "lies at z = 1.0 m" in caplog.text
    assert "0,0," not in caplog.text


@pytest.mark.parametrize("angles", [(-90, 0, -90), (-105, 0, -90), (90, 0, 90)])
@pytest.mark.parametrize("view", [(-40, 40), (-180, 180)])
def test_a_frame_whose_z_axis_looks_ahead_gets_its_mount(probe, angles, view):
    points = rooms.scan(rooms.street(1), 1.5, rays=rooms.fan(view=view))
    detector = Detector.load(probe, mount="auto")
    detector(apply(from_euler(0, 0, 0, *angles).T, points))
    assert detector.mount == pytest.approx((0, 0, 1.5, *angles), abs=0.1)


def test_the_shared_garage(shared):
    assert_mount(find_ground(np.load(shared / "cases/garage/garage.npy")), 1.9, 0, 0)


@pytest.mark.parametrize("height", [1.0, 1.3])
def test_a_level_cloud_that_shows_mostly_its_ceiling_is_left_alone(height):
    people = [rooms.box(3 * np.cos(a), 3 * np.sin(a), 0.5, 0.5, 1.8) for a in range(6)]
    hall = rooms.Scene(18, 14, 3.4, people)
    points = rooms.scan(hall, height, rays=rooms.fan(-7, 52, 40, step=3))
    assert find_ground(points + np.array([0, 0, height, 0]))[:3] == pytest.approx([0] * 3, abs=0.1)


@pytest.mark.parametrize("slope", [0.13, 0.17])
@pytest.mark.parametrize("mount", [(0, 0, 0), (1.9, 6, 15)])
def test_the_walls_show_that_the_ground_ahead_is_a_ramp(mount, slope):
    street = rooms.street(2)
    walls = [rooms.box(x, y, 3, 3, 5) for x, y in ((16, 7), (24, -7), (32, 5))]
    rays = rooms.fan(-20, 15, 64, (-60, 60), 0.4)
    level = rooms.scan(street._replace(boxes=walls), 1.9, rays=rays) + np.array([0, 0, 1.9, 0])
    level[:, 2] += slope * (level[:, 0] - 4).clip(0)
    ground = find_ground(apply(np.linalg.inv(from_euler(0, 0, *mount)), level))
    assert ground[:3] == pytest.approx(mount, abs=4.5)
    assert ground.height == pytest.approx(mount[0], abs=0.5)


def test_a_low_inverted_lidar_in_an_open_field_is_not_taken_to_be_under_it():
    field = rooms.Scene(*[rooms.OPEN] * 3, [rooms.box(9, 4, 0.5, 0.5, 1.7)])
    ground = find_ground(rooms.scan(field, 0.3, 170, 10, rays=rooms.fan(-15, 15, 32)))
    assert_mount(ground, 0.3, 170, 10)
