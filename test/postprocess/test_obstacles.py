from dataclasses import replace

import numpy as np
import pytest
from support.terrain import as_rows, cuboid, place, scan_ground

from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.geometry.ground_map import estimate_ground
from transfusion_py.geometry.overlap import count_points
from transfusion_py.postprocess.obstacles import describe_obstacles, find_obstacle_points


def find(rows):
    return find_obstacle_points(rows, estimate_ground(rows))


@pytest.mark.parametrize("start_m", [-100, 4, 9.3])
@pytest.mark.parametrize("slope", [0, 0.15, -0.15])
def test_a_ramp_is_no_obstacle(slope, start_m):
    rows = scan_ground(lambda x, y: slope * (np.maximum(x, start_m) - max(start_m, 0)))
    assert len(find(rows[np.hypot(rows[:, 0], rows[:, 1]) < 25])) == 0


@pytest.mark.parametrize("size", [(0.25, 0.25, 0.25), (0.5, 1.8, 0.3), (0.03, 0.03, 1)])
@pytest.mark.parametrize("corner", [(5, 0, 0), (-3.1, 3.9, 0), (0.4, -5.2, 0)])
def test_a_crate_a_lying_person_and_a_post_are_found(corner, size):
    high = np.add(corner, size)
    found = find(place(scan_ground(), corner, high))
    assert len(found) > 1
    assert ((found >= np.subtract(corner, 0.01)) & (found <= high + 0.01)).all()


def test_a_wall_is_thinned_to_one_point_in_each_voxel_up_to_four_metres():
    wall = cuboid((7.02, -3, 0), (7.04, 3, 6), 0.02)
    found = find(np.concatenate([scan_ground(), wall]))
    standing = wall[(wall[:, 2] > 0.2) & (wall[:, 2] < 3.9)]

    def voxels(rows):
        return [*map(tuple, np.floor(rows[:, :3].astype(float) / 0.1).tolist())]

    assert len(set(voxels(found))) == len(found)
    assert set(voxels(standing)) <= set(voxels(found))
    assert 0.1 < found[:, 2].min() < found[:, 2].max() < 4.05


@pytest.mark.parametrize("returns", [1, 2])
def test_lone_points_are_left_out(returns):
    flakes = np.random.default_rng(0).uniform((-12, -12, 0.3), (12, 12, 3), (60, 3))
    assert len(find(np.concatenate([scan_ground(), *[as_rows(flakes)] * returns]))) == 0


def test_the_labels_of_many_boxes_agree_with_a_count_of_their_points():
    rng = np.random.default_rng(0)
    places = np.indices((15, 10)).reshape(2, -1).T * 9.0 - 60
    sizes, yaws = rng.uniform(0.5, 6, (150, 3)), rng.uniform(-4, 4, 150)
    boxes = Boxes.from_arrays(
        np.c_[places, np.ones(150), sizes, yaws], np.ones(150), ids=range(150)
    )
    points = np.float32(rng.uniform((-70, -70, -3), (75, 30, 5), (100_000, 3)))
    grown = replace(boxes, geometry=boxes.geometry + np.array([0, 0, 0, 0.2, 0.2, 0.2, 0]))
    ids = describe_obstacles(points, boxes, None)["id"]
    assert (
        np.bincount(ids[ids >= 0], minlength=150).tolist() == count_points(grown, points).tolist()
    )


def test_a_point_in_a_box_has_its_label_and_its_track_in_the_output_frame():
    points = np.float32([(5, 0, 1), (5, 0, 3), (9, 4, 1), (20, 0, 1)])
    car, person = (5, 0, 0.8, 4, 2, 1.6, 0), (9, 4, 0.9, 0.6, 0.6, 1.8, 0)
    detections = Boxes.from_arrays([car, person], [Label.TRUCK, Label.PEDESTRIAN])
    tracks = Boxes.from_arrays([car], [Label.CAR], ids=7, velocities=(3, 0, 0))
    boxes, turn = Boxes.concatenate([tracks, detections]), transforms.from_euler(z=1, yaw=90)
    expected = [
        (0, 5, 2, Label.CAR, 7, 0, 3),
        (0, 5, 4, Label.UNKNOWN, -1, 0, 0),
        (-4, 9, 2, Label.PEDESTRIAN, -1, 0, 0),
        (0, 20, 2, Label.UNKNOWN, -1, 0, 0),
    ]
    np.testing.assert_allclose(
        describe_obstacles(points, boxes, turn).tolist(), expected, atol=1e-6
    )
