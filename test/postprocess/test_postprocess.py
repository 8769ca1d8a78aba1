import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import twins

from transfusion_py import Config
from transfusion_py.geometry.overlap import iou_2d
from transfusion_py.postprocess.postprocessor import Postprocessor, circle_nms, iou_nms
from transfusion_py.postprocess.score_thresholds import build_remapping_rules, remap

V1 = Config(
    point_cloud_range=[-76.8, -76.8, -3, 76.8, 76.8, 5],
    voxel_size=[0.3, 0.3, 8],
    score_threshold=0.2,
    yaw_norm_thresholds=[0.5] * 5,
)


def tensors(
    proposals=(42,), kind=2, score=1.0, direction=(0.5**0.5,) * 2, size=(3.2, 9.3, 1.7), classes=5
):
    scores, boxes, directions = (np.zeros((1, rows, 500), np.float32) for rows in (classes, 8, 2))
    for p in proposals:
        scores[0, kind, p], directions[0, :, p] = score, direction
        boxes[0, :6, p] = (50 + 76.8) / 1.2, (-38.4 + 76.8) / 1.2, 1, *np.log(size)
    return scores, boxes, directions


def flat(*rows):
    """Rows of x, y, length and width."""
    return np.array([(x, y, 0, length, width, 1, 0) for x, y, length, width in rows], float)


def test_autowares_decoding_cases():
    postprocess = Postprocessor(V1)
    (box,) = postprocess(*tensors())
    assert (box.label, box.score, box.yaw) == ("BUS", 1, np.float32(math.pi / 4))
    assert (box.x, box.y, box.z) == (50, np.float32(-38.4), 1)
    assert (box.length, box.width, box.height) == pytest.approx((3.2, 9.3, 1.7), abs=1e-6)
    assert len(postprocess(*tensors(()))) == 0
    assert len(postprocess(*tensors(direction=(0, 0.2)))) == 0
    assert len(postprocess(*tensors((42, 43)))) == 1


def test_a_car_heading_30_degrees_has_its_length_along_the_heading():
    (box,) = Postprocessor(V1)(*tensors(kind=0, direction=(0.5, 0.75**0.5), size=(4.5, 1.8, 1.5)))
    assert (math.degrees(box.yaw), box.length, box.width) == pytest.approx((30, 4.5, 1.8))


def test_classes_become_labels_by_name():
    names = ["CAR", "TRUCK", "BUS", "TRAILER", "BICYCLE", "MOTORCYCLE", "PEDESTRIAN", "MOTORBIKE"]
    postprocess = Postprocessor(V1.replace(class_names=names, yaw_norm_thresholds=[0] * 11))
    found = [postprocess(*tensors(kind=k, size=(1, 1, 1), classes=11)) for k in (*range(8), 10)]
    assert [boxes.labels[0] for boxes in found] == [1, 2, 3, 4, 6, 5, 7, 0, 0]
    assert [boxes.oriented[0] for boxes in found] == [True] * 4 + [False] * 5


def test_the_score_must_exceed_its_threshold_and_zero_has_two_meanings():
    def found(score, **parameters):
        return len(Postprocessor(V1.replace(**parameters))(*tensors(score=score)))

    assert [found(0.2), found(0.2000001), found(0.01, score_threshold=0)] == [0, 1, 1]
    assert [found(s, score_threshold=0, sampling_mode="autoware_compat") for s in (0.19, 0.21)] == [
        0,
        1,
    ]
    twice, off = tensors((1, 2)), V1.replace(circle_nms_dist_threshold=0, iou_nms_threshold=1)
    assert len(Postprocessor(off)(*twice)) == 2
    assert len(Postprocessor(off.replace(sampling_mode="autoware_compat"))(*twice)) == 1


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30])
@pytest.mark.parametrize(("tensor", "row"), [*((1, row) for row in range(6)), (2, 0), (2, 1)])
def test_an_absurd_proposal_is_dropped_and_removes_no_other(tensor, row, value):
    outputs = tensors((1, 2))
    outputs[0][0, 2, 2], outputs[tensor][0, row, 1] = 0.5, value
    assert Postprocessor(V1)(*outputs).scores.tolist() == [0.5]


@pytest.mark.parametrize("score", [np.nan, np.inf])
def test_a_score_that_is_no_number_is_dropped(score):
    assert len(Postprocessor(V1)(*tensors(kind=0, score=score))) == 0


def test_circle_nms_is_greedy_and_strict():
    row = flat(*((x, 0, 1, 1) for x in (0, 0.4, 0.8, 1.5, 2.0)))
    assert circle_nms(row, np.float32(0.5)).tolist() == [True, False, True, True, True]


@pytest.mark.parametrize(
    ("boxes", "labels", "distance", "threshold", "kept"),
    [
        (
            flat((0, 0, 4, 2), (0.5, 0.5, 4, 2), (5, 5, 4, 2), (0, 0, 0.5, 0.5)),
            [0, 0, 0, 1],
            1.0,
            0.2,
            [0, 2, 3],
        ),
        (flat((0, 0, 2, 2), (1, 0, 2, 2), (2, 0, 2, 2)), [1, 1, 1], 10.0, 0.2, [0]),
        (flat((0, 0, 4, 2), (0.2, 0, 4, 2)), [1, 1], 10.0, 0.2, [0]),
        (flat((0, 0, 2, 2), (0, 0, 2, 2)), [1, 7], 10.0, 0.0, [0, 1]),
        (flat((0, 0, 2, 2), (0.1, 0, 2, 2), (0.2, 0, 2, 2)), [7, 7, 7], 10.0, 0.0, [0]),
        (flat((0, 0, 9, 2), (2, 0, 9, 2)), [1, 2], 1.9, 0.1, [0, 1]),
    ],
    ids=["shared case", "chain", "no sort", "car and pedestrian", "pedestrians", "too far apart"],
)
def test_autowares_iou_nms_cases(boxes, labels, distance, threshold, kept):
    assert (
        np.flatnonzero(iou_nms(boxes, np.array(labels, np.uint8), distance, threshold)).tolist()
        == kept
    )


def test_autowares_remapping_cases():
    config = Config(
        allow_remapping_by_area_matrix=[0, 0, 0, 0, 0, 1, 0, 1, 0],
        min_area_matrix=[0, 0, 0, 0, 0, 10, 0, 0, 0],
        max_area_matrix=[0, 0, 0, 0, 0, 999, 0, 10, 0],
    )
    boxes = flat(*((0, 0, *size) for size in ((2, 2), (8, 2), (3, 3), (4, 3), (8, 2))))
    assert remap(
        boxes, np.array([0, 1, 2, 2, 7], np.uint8), build_remapping_rules(config)
    ).tolist() == [
        0,
        2,
        1,
        2,
        7,
    ]
    large = flat((0, 0, 12, 3), (0, 0, 12, 3.01), (0, 0, 12, 3))
    assert remap(
        large, np.array([1, 1, 3], np.uint8), build_remapping_rules(Config())
    ).tolist() == [
        2,
        4,
        4,
    ]


_SIZE = st.sampled_from([0, 1e-4, 0.05, 1, 2, 4]) | st.floats(0.01, 12)
_PLACE = st.sampled_from([0, 1, 2, -0.5]) | st.floats(-5, 5)
_YAW = st.sampled_from([0, math.pi / 4, math.pi / 2, math.pi, 1e-9]) | st.floats(-4, 4)
_BOX = st.tuples(_PLACE, _PLACE, st.just(0), _SIZE, _SIZE, st.just(1), _YAW)


@given(_BOX, _BOX)
def test_iou_agrees_with_shapely_on_degenerate_boxes(a, b):
    for first, second in ((a, b), (b, a), (a, a)):
        expected = twins.iou(twins.footprint(first), twins.footprint(second))
        assert iou_2d(np.array(first, float), np.array(second, float)) == pytest.approx(
            expected, abs=1e-7
        )


def test_iou_agrees_with_shapely_on_random_boxes():
    pairs = np.random.default_rng(0).uniform(
        (-2, -2, 0, 0.2, 0.2, 1, -4), (2, 2, 0, 8, 3, 1, 4), (1500, 2, 7)
    )
    expected = [twins.iou(*map(twins.footprint, pair)) for pair in pairs]
    assert [iou_2d(*pair) for pair in pairs] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_the_whole_stage_equals_its_twin(seed):
    rng = np.random.default_rng(seed)
    scores = (rng.random((1, 5, 500)) ** 12).round(2).astype(np.float32)  # with ties
    boxes = rng.uniform(
        (60, 60, -1, -0.5, -0.7, 0, 0, 0), (130, 130, 2, 2.7, 1.2, 1, 1, 1), (500, 8)
    )
    outputs = (
        scores,
        boxes.T[None].astype(np.float32),
        rng.normal(0, 0.5, (1, 2, 500)).astype(np.float32),
    )
    expected = twins.postprocess(*outputs, Config())
    assert len(expected) > 100
    assert list(Postprocessor(Config())(*outputs)) == expected


@pytest.mark.parametrize("seed", range(5))
def test_weak_boxes_follow_the_detections_and_remove_none_of_them(seed):
    rng = np.random.default_rng(seed)
    scores, boxes, directions = tensors(range(500))
    scores[:] = rng.uniform(size=scores.shape) ** 20
    boxes[0, :2], boxes[0, 3:6] = rng.uniform(40, 90, (2, 500)), rng.uniform(0, 1.6, (3, 500))
    postprocess = Postprocessor(
        V1.replace(
            distance_bin_upper_limits=[20, 30], car_scores=[0.9, 0.5], bus_scores=[0.01, 0.3]
        )
    )
    detections = postprocess(scores, boxes, directions)
    candidates = postprocess.find_candidates(scores, boxes, directions)
    assert candidates[: len(detections)] == detections
    weak = candidates[len(detections) :].scores
    assert weak.max() > 0.5 > detections.scores.min()
    assert 0.02 < weak.min() < 0.1
