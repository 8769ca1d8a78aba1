"""`ego_crop`, `pillar_sampling`, `min_points_per_box` and the thresholds by class and distance."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.clouds import scatter

from transfusion_py import Config, Detector, Preprocessor, Stream
from transfusion_py.errors import ConfigError
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.geometry.overlap import count_points
from transfusion_py.geometry.transforms import from_euler
from transfusion_py.postprocess.postprocessor import Postprocessor


def test_each_sweep_is_cropped_where_the_vehicle_stood_then():
    crop, points = [-5, -5, 1, 5, 5, 9], scatter(reach=10)
    preprocess = Preprocessor(Config(ego_crop=crop, mount=[1, 0, 0.5, 0, 0, 0]))
    in_base = points[:, :3] + (1, 0, 0.5)
    kept = in_base[~((in_base >= crop[:3]) & (in_base <= crop[3:])).all(axis=1)]
    assert 0 < len(kept) < len(points)
    for i in range(2):
        rows = preprocess(points, stream=Stream(0, i * 10**8, from_euler(x=8 * i))).points
    assert np.allclose(rows[:, :3], np.concatenate([kept, kept - (8, 0, 0)]), atol=1e-5)


@pytest.mark.parametrize("count", [1, 19, 20, 21, 39, 40, 1000])
def test_spread_spaces_a_pillars_points_evenly(count):
    points = np.column_stack([np.full((count, 2), 1.0), np.linspace(0, 2, count), np.zeros(count)])
    voxels = Preprocessor(Config(pillar_sampling="spread"))(points).onnx_inputs()["voxels"]
    chosen = np.searchsorted(np.float32(points[:, 2]), voxels[0, : min(count, 20), 2])
    steps = np.diff(chosen, append=chosen[0] + count)
    assert steps.min() >= 1
    assert np.ptp(steps) <= 1


def test_points_in_boxes_are_counted_as_numpy_counts_them():
    points = scatter(count=20_000, reach=20)
    geometry = np.random.default_rng(0).uniform(
        (-20, -20, 0, 1, 1, 1, -3), (20, 20, 1, 9, 3, 2, 3), (30, 7)
    )
    expected = [
        (abs(Rotation.from_euler("z", -row[6]).apply(points[:, :3] - row[:3])) <= row[3:6] / 2)
        .all(1)
        .sum()
        for row in geometry
    ]
    assert count_points(Boxes.from_arrays(geometry, [1] * 30), points).tolist() == expected


def test_a_box_with_too_few_points_is_removed(probe):
    detector, points = Detector.load(probe), scatter(count=50_000)
    (inside,) = count_points(detector(points).boxes, points).tolist()
    for least, boxes in ((inside, 1), (inside + 1, 0)):
        detector.tune(min_points_per_box=least)
        assert len(detector(points).boxes) == boxes


def test_thresholds_go_by_the_networks_class_and_the_distance():
    """Each proposal is a class, a distance and a score."""
    proposals = [
        (0, 10, 0.6),
        (0, 20, 0.4),
        (0, 40, 0.07),
        (0, 50, 0.04),
        (0, 70, 0.9),
        (4, 80, 0.2),
    ]
    scores, boxes = np.zeros((1, 5, 6), "f4"), np.zeros((1, 8, 6), "f4")
    for i, (kind, distance, score) in enumerate(proposals):
        scores[0, kind, i], boxes[0, :2, i] = score, (96 + distance / 0.96, 96)
    boxes[0, 3:5, 0] = np.log([7, 2.5])  # which is remapped to a TRUCK
    rows = {"CAR": [0.5, 0.05], "TRUCK": [1.0, 1.0]}
    table = {"distance_bin_upper_limits": [30.0, 60.0], "min_confidence_scores": rows}
    found = Postprocessor(Config(detection_score_thresholds=table))(
        scores, boxes, np.ones((1, 2, 6), "f4")
    )
    assert [(box.label, round(box.x)) for box in found] == [
        ("TRUCK", 10),
        ("PEDESTRIAN", 80),
        ("CAR", 40),
    ]
    with pytest.raises(ConfigError, match="one entry for each of the 1"):
        Config(detection_score_thresholds={**table, "distance_bin_upper_limits": [30.0]})
