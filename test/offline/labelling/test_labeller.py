"""The stage after detection, on objects whose true paths and surfaces are known."""

from dataclasses import replace

import numpy as np
import pytest
from support import traffic
from support.traffic import build_boxes, drive_round_a_corner, drive_straight, street

from transfusion_py import Config
from transfusion_py.geometry.boxes import YAW, Boxes, Label
from transfusion_py.offline.labelling import labeller
from transfusion_py.offline.labelling.labeller import Labeller
from transfusion_py.offline.labelling.scene import DetectedFrame
from transfusion_py.offline.labelling.views import fuse_views

TIMES = np.arange(40) / 10
_UNIT = np.random.default_rng(0).uniform(-0.5, 0.5, (4, 25, 3))
_UNIT[0, :, 0], _UNIT[1, :, 0], _UNIT[2, :, 1], _UNIT[3, :, 1] = -0.5, 0.5, -0.5, 0.5


def sample_surfaces(boxes):
    """Points on the sides of each object, which lie 5 cm inside its box."""
    local = _UNIT.reshape(-1, 3) * (boxes.sizes[:, None] - 0.1)
    points = local @ boxes.rotations().transpose(0, 2, 1) + boxes.centres[:, None]
    return points.reshape(-1, 3).astype(np.float32)


def label(world, times=TIMES, ego=drive_straight, *, poses=True, alter=None, solid=None, **config):
    """Each frame's truth and labels. `alter` spoils the detections, and `solid` has the points."""
    rng, frames, truths, solids = np.random.default_rng(0), [], [], []
    for i, t in enumerate(times):
        truths.append(world(t).transformed(np.linalg.inv(ego(t))))
        solids.append(solid(t).transformed(np.linalg.inv(ego(t))) if solid else truths[-1])
        found = traffic.detect(truths[-1], rng)
        found = alter(found, t) if alter else found
        frames.append(DetectedFrame(i, round(t * 1e9), None, ego(t) if poses else None, found))
    run = Labeller(Config(**config), lambda frame: sample_surfaces(solids[frame.number]))
    return truths, [frame.boxes for frame in run.label(frames)]


def match(truths, labels):
    """The label of each true object in each frame. There must be no other."""
    matched = []
    for truth, boxes in zip(truths, labels, strict=True):
        gaps = np.linalg.norm(truth.centres[:, None, :2] - boxes.centres[:, :2], axis=2)
        assert len(boxes) == len(truth)
        assert gaps.min(axis=1).max() < 0.5
        matched.append(boxes[gaps.argmin(axis=1)])
    return matched


def stack(frames, name):
    return np.array([getattr(boxes, name) for boxes in frames])


@pytest.mark.parametrize("period", [0.1, 0.2])
@pytest.mark.parametrize("poses", [True, False])
def test_each_object_keeps_one_id_class_and_size_through_flips_and_gaps(poses, period):
    def alter(found, t):
        if round(t * 10) % 6 == 2:
            found.geometry[:, YAW] += np.pi
            found = replace(found, labels=np.uint8([Label.TRUCK] * 3 + [*found.labels[3:]]))
        return found[:-3] if 1.5 < t < 2.5 else found

    times = np.arange(0, 4, period)
    truths, labels = label(street, times, drive_round_a_corner, poses=poses, alter=alter)
    matched = match(truths, labels)
    assert not np.ptp(stack(matched, "ids"), axis=0).any()
    assert np.ptp(stack(matched, "sizes"), axis=0).max() < 1e-9
    assert (stack(matched, "labels") == stack(truths, "labels")).all()
    assert np.cos(stack(matched, "yaws") - stack(truths, "yaws")).min() > 0.95
    errors = np.linalg.norm(stack(matched, "centres") - stack(truths, "centres"), axis=2)
    assert errors.mean() < 0.1  # the detections' is 0.13


def test_velocities_are_over_the_ground_with_poses_and_else_relative_to_the_sensor():
    for poses, sensors in ((True, 0), (False, (9, 0, 0))):
        truths, labels = label(street, poses=poses)
        errors = stack(match(truths, labels), "velocities") + sensors - stack(truths, "velocities")
        assert np.percentile(np.linalg.norm(errors, axis=2), 90) < 0.6


def test_a_track_that_the_online_tracker_loses_is_joined():
    def alter(found, t):
        return found[1:-4] if 1 < t < 3.6 else found

    matched = match(*label(street, np.arange(48) / 10, alter=alter, score_threshold=0.05))
    assert not np.ptp(stack(matched, "ids"), axis=0).any()


def test_a_parked_car_is_held_still():
    _, labels = label(lambda t: build_boxes((18, 5, 0, 0, 0.0)))
    in_world = [
        boxes.transformed(drive_straight(t)) for boxes, t in zip(labels, TIMES, strict=True)
    ]
    geometry = stack(in_world, "geometry")[:, 0]
    assert np.ptp(geometry, axis=0).max() < 1e-9
    assert not stack(labels, "velocities").any()
    assert geometry[0, [0, 1, 3]] == pytest.approx((18, 5, 4.4), abs=0.1)
    assert abs(geometry[0, YAW]) < 0.02


def test_a_car_that_moves_off_is_not_held():
    def world(t):
        return build_boxes((18 + max(t - 2.5, 0) ** 2, 5, 2 * max(t - 2.5, 0), 0, 0.0))

    match(*label(world))


def test_a_car_that_drives_backwards_in_every_detection_is_turned_round():
    _, labels = label(lambda t: build_boxes((10 + 8 * t, 4, 8, 0, np.pi)))
    assert np.cos(stack(labels, "yaws")).min() > 0.99


def test_a_person_who_turns_back_faces_each_way_in_turn():
    def world(t):
        return build_boxes(
            (20, 9 - 1.4 * abs(t - 2), 0, 1 if t < 2 else -1), label=Label.PEDESTRIAN
        )

    sines = np.sin(stack(label(world)[1], "yaws"))
    assert sines[:15].min() > 0.9
    assert sines[25:].max() < -0.9


def test_a_ghost_that_comes_and_goes_is_dropped_and_a_weak_object_is_doubtful():
    def world(t):
        return build_boxes((20, 6, 0, 0, 0), (25, -6, 0, 0, 0), (30, 12, 0, 0, 0))

    def alter(found, t):
        found.scores[1:] = 0.2
        return found if round(t * 10) % 10 == 0 else found[:2]

    for boxes in label(world, alter=alter)[1]:
        assert boxes.centres[:, 1].round().tolist() == [6, -6]
        assert boxes.doubtful.tolist() == [False, True]


def test_a_box_without_points_is_no_label():
    def world(t):
        return build_boxes((20, 6, 0, 0, 0))

    _, labels = label(world, solid=lambda t: Boxes.empty() if 1 <= t < 2 else world(t))
    assert [len(boxes) for boxes in labels] == [1] * 10 + [0] * 10 + [1] * 20
    assert len(set(Boxes.concatenate(labels).ids)) == 1


def test_the_users_thresholds_hold():
    _, labels = label(street, score_threshold=0.45, min_points_per_box=10)
    assert Boxes.concatenate(labels).scores.min() > 0.45
    assert not len(Boxes.concatenate(label(street, min_points_per_box=101)[1]))


@pytest.mark.parametrize("times", [[0], [0, 0], [0, 1e-9], [0, 9, 20], [1, 1.1, 0, 0.1]])
def test_frames_that_follow_no_other_keep_their_detections(times):
    match(*label(lambda t: street(0), times, ego=lambda t: np.eye(4)))


@pytest.mark.parametrize("poses", [True, False])
def test_frames_that_do_not_link_are_labelled_one_by_one(poses):
    """They were picked from anywhere, and are only taken to be 0.1 s apart."""

    def world(t):
        places = np.random.default_rng(round(10 * t)).permutation(400)[:12]
        return build_boxes(*((p // 20 * 5 - 47, p % 20 * 3 - 28, 0, 0, 0) for p in places))

    def weaken(found, t):
        found.scores[::2] = 0.2
        return found

    match(*label(world, TIMES[:8], lambda t: np.eye(4), poses=poses, alter=weaken))


def test_a_sure_detection_needs_no_track():
    def world(t):
        passer = build_boxes((9, -1, 0, 0), label=Label.PEDESTRIAN, score=0.5)
        return Boxes.concatenate([street(t), passer[: int(t == 2)]])

    matched = match(*label(world))
    assert np.isnan(matched[20].velocities[-1]).all()
    assert not np.ptp([boxes.ids[: len(street(0))] for boxes in matched], axis=0).any()


def test_an_empty_road_and_no_frames_give_no_labels():
    assert [len(boxes) for boxes in label(lambda t: Boxes.empty(), TIMES[:3])[1]] == [0, 0, 0]
    assert label(street, [])[1] == []


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(labeller, "WINDOW_FRAMES", 12)
    monkeypatch.setattr(labeller, "OVERLAP_FRAMES", 12)


@pytest.mark.parametrize("frames", [24, 36, 40])
def test_tracks_go_on_from_one_window_to_the_next(small_windows, frames):
    matched = match(*label(street, TIMES[:frames]))
    assert not np.ptp(stack(matched, "ids"), axis=0).any()
    assert np.ptp(stack(matched, "sizes"), axis=0).max() < 1e-9
    places = [boxes[:16].centres[:, 0] + 9 * t for boxes, t in zip(matched, TIMES, strict=False)]
    assert np.median(np.ptp(places, axis=0)) < 1e-9


def test_only_one_window_of_frames_is_held(small_windows):
    taken = []

    def frames():
        for i in range(100):
            taken.append(i)
            yield DetectedFrame(i, i * 10**8, None, None, street(0))

    for frame in Labeller(Config(), lambda _: sample_surfaces(street(0))).label(frames()):
        assert taken[-1] - frame.number < 24


def test_views_are_fused_into_one_box_for_each_object():
    car = [
        build_boxes((10 + dx, 0, 0, 0, yaw), score=0.6) for dx, yaw in ((-0.3, 0.1), (0.3, -0.1))
    ]
    backwards = replace(
        build_boxes((10, 0, 0, 0, np.pi), score=0.3), labels=np.uint8([Label.TRUCK])
    )
    people = build_boxes((5, 5, 0, 1), (5.5, 5, 0, 1), label=Label.PEDESTRIAN, score=0.4)
    views = [Boxes.concatenate([car[0], people]), Boxes.concatenate([car[1], people]), backwards]
    fused = fuse_views(views, lambda centres: np.full(len(centres), 4))
    assert [box.label for box in fused] == ["CAR", "PEDESTRIAN", "PEDESTRIAN"]
    assert fused.scores == pytest.approx([1.5 / 4, 0.2, 0.2])
    assert fused.geometry[:, [0, YAW]].ravel() == pytest.approx(
        [10, 0, 5, np.pi / 2, 5.5, np.pi / 2]
    )
