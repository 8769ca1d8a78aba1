import numpy as np
import pytest
from support.terrain import as_rows, cuboid, place, scan_ground

from transfusion_py.geometry.ground_map import estimate_ground

SURFACES = {
    "plain": lambda x, y: 0 * x,
    "under a lidar's own frame": lambda x, y: 0 * x - 1.9,
    "slope": lambda x, y: 0.15 * (0.8 * x + 0.6 * y),
    "ramp up": lambda x, y: 0.15 * np.maximum(x - 6, 0),
    "ramp down": lambda x, y: -0.15 * np.maximum(x - 6, 0),
    "kerb": lambda x, y: 0.14 * (y > 3.3),
}


@pytest.mark.parametrize("height", SURFACES.values(), ids=SURFACES)
def test_the_map_follows_the_ground(height):
    rows = scan_ground(height)
    near = rows[np.hypot(rows[:, 0], rows[:, 1]) < 20]
    assert abs(near[:, 2] - estimate_ground(rows).height_at(near)).max() < 0.2
    assert np.percentile(near[:, 2] - estimate_ground(rows).height_at(near), 99) < 0.13


@pytest.mark.parametrize("height_m", [0.3, 0.6, 1.0])
def test_a_platform_is_ground(height_m):
    rows = scan_ground(lambda x, y: height_m * (y > 3.3), beams=96)
    places = np.array([(0, 7.5), (2, 7.5), (0, 1.0), (0, -5)])
    expected = [height_m, height_m, 0, 0]
    assert estimate_ground(rows).height_at(places) == pytest.approx(expected, abs=0.2)


def test_roofs_ceilings_and_mirror_images_are_not_ground():
    rows = place(scan_ground(), (6, 2, 0.2), (10.5, 3.9, 1.5))
    mirrored = rows[rows[:, 2] > 0.1] * np.float32([1, 1, -1, 1, 1])
    ceiling = scan_ground(lambda x, y: 0 * x + 2.3, beams=31)
    for extra in (mirrored[::50], mirrored, ceiling):
        assert abs(estimate_ground(np.concatenate([rows, extra])).heights).max() < 0.1


def test_without_ground_in_view_it_lies_at_zero():
    ceiling = scan_ground(lambda x, y: 0 * x + 2.5)
    wild = as_rows([(np.nan, 0, 0), (1, 1, np.inf), (1e30, 0, 0), (2, 2, -1e30)])
    for rows in (ceiling, cuboid((3, 3, 0.6), (3.1, 9, 2)), wild, wild[:0]):
        assert not estimate_ground(rows).heights.any()


def test_the_order_of_the_points_changes_nothing():
    rows = place(scan_ground(SURFACES["slope"]), (6, 2, 1), (10.5, 3.9, 3))
    shuffled = np.random.default_rng(0).permutation(rows)
    np.testing.assert_array_equal(estimate_ground(rows).heights, estimate_ground(shuffled).heights)
