from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from support.traffic import (
    build_boxes,
    count_ids,
    detect,
    drive_round_a_corner,
    drive_straight,
    follow,
    street,
)

from transfusion_py import Config
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.tracking.association import UNMATCHED, solve_assignment
from transfusion_py.tracking.tracker import Tracker

TIMES = np.arange(30) / 10


def no_poses(t):
    return None


def one_car(t):
    return build_boxes((10 + 6 * t, 4, 6, 0))


def parked_car(t):
    return build_boxes((15, 4, 0, 0, 0.3))


def all_ids(steps):
    return {track.id for step in steps for track in step.tracked.boxes}


@pytest.mark.parametrize("seed", range(20))
def test_the_sparse_assignment_gains_as_much_as_scipys(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 25, 2)
    dense = rng.normal(1, 2, shape).round(seed % 3) * (rng.random(shape) < rng.random())
    rows, columns = np.nonzero(dense)
    starts = np.searchsorted(rows, np.arange(shape[0] + 1))
    chosen = solve_assignment(starts, columns.copy(), dense[rows, columns], shape[1])
    matched = np.flatnonzero(chosen != UNMATCHED)
    assert len(set(chosen[matched])) == len(matched)
    best = dense.clip(0)[linear_sum_assignment(dense.clip(0), maximize=True)].sum()
    assert dense[matched, chosen[matched]].sum() == pytest.approx(best)


@pytest.mark.parametrize(
    "times",
    [np.arange(15) / 5, TIMES, np.arange(60) / 20, np.delete(TIMES, [3, 9, 10, 11, 20, 22])],
    ids=["5 Hz", "10 Hz", "20 Hz", "skipped frames"],
)
def test_ids_last_and_velocities_are_over_the_ground(times):
    steps = follow(street, times, drive_round_a_corner)
    assert count_ids(steps) == [1] * 20
    errors = np.array([step.velocity_errors for step in steps[len(steps) // 2 :]])
    assert np.median(errors[:, :16]) < 0.05
    assert np.median(errors[:, 16:]) < 0.25
    assert errors.max() < 1
    last = steps[-1]
    assert len(last.tracked.boxes) == 20
    is_slow = np.linalg.norm(last.tracked.boxes.velocities, axis=1) < 0.5
    assert last.tracked.stationary[is_slow].mean() > 0.8
    assert not last.tracked.stationary[~is_slow].any()


def test_a_far_and_tilted_world_gives_the_same_tracks():
    world = transforms.from_euler(1e5, -2e5, 40, roll=5, pitch=20, yaw=130)
    near = follow(street, TIMES, drive_round_a_corner)[-1].matches
    far = follow(street, TIMES, drive_round_a_corner, lambda t: world @ drive_round_a_corner(t))
    assert far[-1].matches.geometry == pytest.approx(near.geometry, abs=1e-6)
    assert far[-1].matches.velocities == pytest.approx(near.velocities, abs=1e-6)


@pytest.mark.parametrize("rate", [5, 10, 20])
@pytest.mark.parametrize("seed", range(3))
def test_without_poses_ids_outlast_a_turn_and_velocities_are_relative(rate, seed):
    times = np.arange(4 * rate) / rate
    steps = follow(street, times, drive_round_a_corner, no_poses, seed)
    assert count_ids(steps) == [1] * 20
    before, after = (
        street(t).transformed(np.linalg.inv(drive_round_a_corner(t))).centres
        for t in times[-1] + np.array([-0.01, 0.01])
    )
    relative = (after - before) / 0.02
    assert np.linalg.norm(relative, axis=1).max() > 20
    assert np.median(np.linalg.norm(steps[-1].matches.velocities - relative, axis=1)) < 0.7
    assert not steps[-1].tracked.stationary.any()


def test_without_poses_a_lone_car_is_followed_and_a_slower_one_does_not_turn_round():
    steps = follow(one_car, TIMES, lambda t: transforms.from_euler(x=14 * t), no_poses)
    (car,) = steps[-1].tracked.boxes
    assert count_ids(steps) == [1]
    assert (car.vx, car.vy, car.yaw) == pytest.approx((-8, 0, 0), abs=0.4)


@pytest.mark.parametrize(
    "jump", [{"y": 0.6}, {"x": -4}, {"yaw": 5}, {"x": 3e4, "yaw": 90}, {"z": 30}]
)
def test_a_jump_of_the_localisation_costs_no_id_and_gives_no_speed(jump):
    def poses(t):
        return (transforms.from_euler(**jump) if t > 1.55 else np.eye(4)) @ drive_straight(t)

    steps = follow(street, TIMES, drive_straight, poses)
    assert count_ids(steps) == [1] * 20
    assert max(step.velocity_errors.max() for step in steps[12:]) < 1
    assert max(abs(step.matches.centres[:, 2] - 0.8).max() for step in steps) < 0.4


def test_a_few_missing_poses_cost_no_id():
    steps = follow(
        street, TIMES, drive_straight, lambda t: None if 1 < t < 1.35 else drive_straight(t)
    )
    assert count_ids(steps) == [1] * 20
    assert steps[12].matches.velocities[:16, 0] == pytest.approx(-9, abs=0.7)
    assert steps[14].velocity_errors.max() < 1


@pytest.mark.parametrize("restart", [0.0, 0.9, 60.0, "reset"])
def test_after_a_break_in_time_ids_are_new_and_no_velocity_is_absurd(restart):
    tracker = Tracker(Config())
    before = follow(street, TIMES[:10], drive_straight, tracker=tracker)
    if restart == "reset":
        tracker.reset()
        restart = 1.0
    after = follow(
        lambda t: street(t - restart),
        restart + TIMES[:5],
        lambda t: drive_straight(t - restart),
        tracker=tracker,
    )
    assert not all_ids(before) & all_ids(after)
    assert max(np.abs(step.tracked.boxes.velocities).max() for step in after) < 13


def test_a_track_lives_through_an_occlusion_and_then_ends():
    def hide(boxes, t):
        return boxes[:0] if 1.45 < t < 2.45 or t > 3 else boxes

    steps = follow(one_car, np.arange(60) / 10, alter=hide)
    assert all_ids(steps) == {1}
    assert [len(steps[i].tracked.boxes) for i in (15, 25, 45)] == [1, 1, 0]


def test_weak_detections_keep_a_track_alive_but_start_none():
    def weaken(boxes, t):
        return replace(boxes, scores=np.full(1, 0.04 if t < 1 or 2 < t < 6 else 0.7))

    steps = follow(parked_car, np.arange(70) / 10, alter=weaken)
    assert not all_ids(steps[:10])
    assert all_ids(steps[10:20]) == all_ids(steps[60:]) == {1}


def test_the_score_grows_with_evidence_and_a_ghost_is_never_published():
    def add_ghost(boxes, t):
        ghost = build_boxes((-30 + 70 * t, -20, 0, 0), label=Label.PEDESTRIAN, score=0.15)
        return Boxes.concatenate([boxes, ghost])

    steps = follow(parked_car, TIMES, drive_straight, alter=add_ghost)
    scores = [score for step in steps for score in step.tracked.boxes.scores]
    assert len(scores) == len(TIMES)
    assert scores[0] < scores[2] < scores[5] < scores[20]


def test_thresholds_apply_to_the_tracks_score_and_may_change():
    tracker = Tracker(Config())
    (car,) = follow(parked_car, TIMES[:10], tracker=tracker)[-1].tracked.boxes
    counts = []
    for i, row in enumerate([(0.1, 0.95), (0.95, 0.1)]):
        tracker.set_thresholds(Config(distance_bin_upper_limits=[10, 50], car_scores=row))
        (step,) = follow(parked_car, [1 + i / 10], tracker=tracker)
        counts.append(len(step.tracked.boxes))
    assert counts == [0, 1]
    assert step.tracked.boxes[0].id == car.id


def test_class_size_and_heading_stay_steady_under_a_fickle_detector():
    def spoil(boxes, t):
        frame, geometry = round(t * 10), boxes.geometry.copy()
        geometry[:, 6] += np.pi * (frame % 4 == 3)
        geometry[:, [0, 3]] += np.array([0.6, 1.2]) * (frame % 2)  # the far end is in doubt
        return Boxes.from_arrays(geometry, [Label.TRUCK if frame % 5 == 4 else Label.CAR], 0.7)

    tracks = Boxes.concatenate(s.tracked.boxes for s in follow(parked_car, TIMES, alter=spoil))
    assert (set(tracks.ids), set(tracks.labels)) == ({1}, {Label.CAR})
    assert abs(tracks.yaws - 0.3).max() < 0.1
    assert np.ptp(tracks.sizes[10:, 0]) < 0.25
    assert np.abs(tracks.velocities[10:]).max() < 0.2


def test_motion_overrules_a_detector_that_mistakes_the_front():
    def turn_round(boxes, t):
        return replace(boxes, geometry=boxes.geometry + np.eye(7)[6] * np.pi)

    assert follow(one_car, TIMES[:10], alter=turn_round)[-1].matches.yaws == pytest.approx(
        0, abs=0.1
    )


def test_a_car_is_followed_as_it_brakes_and_as_it_turns():
    def manoeuvre(t):
        braking, angle = min(max(t - 1, 0), 2.5), 0.5 * t
        x = 10 * min(t, 1) + 10 * braking - 2 * braking**2
        place = 12 * np.exp(1j * angle)
        turning = place.real, 20 + place.imag, -0.5 * place.imag, 0.5 * place.real
        return build_boxes((x, -5, 10 - 4 * braking, 0, 0), turning)

    steps = follow(manoeuvre, np.arange(55) / 10)
    assert count_ids(steps) == [1, 1]
    errors = np.array([step.velocity_errors for step in steps[5:]])
    assert np.median(errors) < 0.5
    assert errors.max() < 2
    turning = steps[-1].tracked.boxes.centres[:, 1] > 0
    assert steps[-1].tracked.yaw_rates[turning] == pytest.approx(0.5, abs=0.25)


def test_people_who_pass_each_other_in_a_crowd_keep_their_ids():
    def crowd(t):
        rows = [
            (5 + 1.5 * k + 1.4 * t * way, 0.7 * lane, 1.4 * way, 0)
            for k in range(8)
            for lane, way in enumerate([1, -1] * 3)
        ]
        return build_boxes(*rows, label=Label.PEDESTRIAN, score=0.5)

    assert count_ids(follow(crowd, np.arange(20) / 5)) == [1] * 48


def test_the_covariances_cover_the_errors():
    steps = follow(street, TIMES, drive_straight)[5:]
    ratios = []
    for truth, tracked in steps:
        order = np.linalg.norm(tracked.boxes.centres[:, None] - truth.centres, axis=2).argmin(
            axis=1
        )
        gaps = np.einsum(
            "nji,nj->ni", tracked.boxes.rotations(), truth.centres[order] - tracked.boxes.centres
        )
        ratios += list(gaps[:, :2] ** 2 / tracked.position_covariances[:, [0, 1], [0, 1]])
    assert 0.15 < np.mean(ratios) < 2


def test_memory_is_bounded_among_endless_clutter_and_bad_boxes_do_no_harm():
    tracker, rng, counts = Tracker(Config(score_threshold=0.0)), np.random.default_rng(0), []
    for i in range(600):
        clutter = detect(build_boxes(*rng.uniform(-60, 60, (20, 4)), score=0.3), rng)
        clutter.geometry[0, i % 7], clutter.scores[1:3], clutter.labels[3] = np.nan, (0, 7), 200
        clutter.geometry[4, 3] = 0
        tracks = tracker.update(clutter, i * 10**8).boxes
        assert np.isfinite(tracks.geometry).all()
        assert np.abs(tracks.velocities).max() < 100
        counts.append(len(tracker._tracks))
    assert max(counts[300:]) < 1.5 * max(counts[:100]) < 400


@pytest.mark.parametrize("rate", [5, 10])
@pytest.mark.parametrize("poses", [None, no_poses], ids=["with poses", "without"])
def test_a_motorway_with_oncoming_traffic(rate, poses):
    def motorway(t):
        lanes = [
            (x + v * t, y, v, 0) for y, v in ((-3.5, 24), (0, 30), (3.5, 36)) for x in (-25, 20, 55)
        ]
        return build_boxes(*lanes, (60 - 33 * t, 11, -33, 0), (75 - 28 * t, 14.5, -28, 0))

    steps = follow(
        motorway, np.arange(2 * rate) / rate, lambda t: transforms.from_euler(x=30 * t), poses
    )
    # At 5 Hz and without poses, an oncoming car moves 12 m a frame, and may take some frames to catch.
    assert count_ids(steps[3 if poses and rate == 5 else 0 :]) == [1] * 11
    expected = steps[-1].truth.velocities - (30 if poses else 0, 0, 0)
    assert steps[-1].matches.velocities == pytest.approx(expected, abs=1)
    assert np.cos(steps[-1].matches.yaws - steps[-1].truth.yaws).min() > 0.9


@pytest.mark.parametrize(("period", "warnings"), [(0, 1), (3, 1), (1.9, 0)])
def test_stamps_that_let_no_track_last_are_warned_of(caplog, period, warnings):
    follow(parked_car, period * np.arange(8))
    assert caplog.text.count("every frame gets new ids") == warnings


def test_a_faint_walker_scores_more_than_a_faint_post():
    def scene(t):
        return build_boxes(
            (9, 5, 0, 0), (3 + 1.2 * t, -4, 1.2, 0), label=Label.PEDESTRIAN, score=0.17
        )

    walker, post = follow(scene, np.arange(100) / 10)[-1].tracked.boxes
    assert (walker.vx, post.vx) == pytest.approx((1.2, 0), abs=0.4)
    assert walker.score > 1.5 * post.score


@pytest.mark.parametrize("poses", [None, no_poses], ids=["with poses", "without"])
def test_a_faint_child_before_a_waiting_vehicle_is_tracked_whenever_it_is_detected(poses):
    def child(t):
        is_seen = round(t * 10) % 7 != 3
        return build_boxes(*[(6, 0, 0, 0)] * is_seen, label=Label.PEDESTRIAN, score=0.11)

    steps = [step for step in follow(child, TIMES, poses=poses) if len(step.truth)]
    assert count_ids(steps) == [1]


def test_every_near_detection_has_a_track_of_its_kind_on_it_in_the_same_frame():
    tracker, rng = Tracker(Config()), np.random.default_rng(0)
    for i in range(100):
        geometry = rng.uniform((-13, -13, 1, 0.5, 0.5, 1, -3), (13, 13, 1, 5, 2, 2, 3), (30, 7))
        found = Boxes.from_arrays(geometry, rng.choice([1, 2, 7], 30), rng.uniform(0.101, 1, 30))
        tracks = tracker.update(found, i * 10**8, np.eye(4)).boxes
        gaps = np.linalg.norm(found.centres[:, None, :2] - tracks.centres[:, :2], axis=2)
        gaps[(found.labels[:, None] == 7) != (tracks.labels == 7)] = np.inf
        assert gaps.min(axis=1).max() < 0.5


def test_a_size_that_was_wrong_at_first_does_not_pull_the_box_off_its_points():
    def lengthen(boxes, t):
        error = np.array([2, 0, 0, 4, 0, 0, 0]) * (t < 2)
        return Boxes.from_arrays(parked_car(t).geometry + error, boxes.labels, 0.9)

    for step in follow(parked_car, TIMES, alter=lengthen)[20:]:
        assert step.matches.centres[:, :2] == pytest.approx(step.truth.centres[:, :2], abs=0.06)


def test_a_cyclist_who_was_first_taken_for_a_walker_gets_the_right_class_soon():
    def mistake(boxes, t):
        is_mistaken = t < 2 or round(t * 10) % 3 == 0
        label, score = (Label.PEDESTRIAN, 0.4) if is_mistaken else (Label.BICYCLE, 0.7)
        return Boxes.from_arrays(boxes.geometry, [label], score)

    steps = follow(
        lambda t: build_boxes((30, 4 * t, 0, 4), label=Label.PEDESTRIAN), TIMES, alter=mistake
    )
    assert {track.label for step in steps[26:] for track in step.tracked.boxes} == {"BICYCLE"}


def test_a_box_that_cannot_be_tracked_shifts_no_other_boxs_serial():
    tracker, car, flat = Tracker(Config()), [10, 0, 1, 4, 2, 1.5, 0], [30, 0, 1, 0, 0, 0, 0]
    tracker.update(Boxes.from_arrays([car], [Label.CAR], 0.9), 0)
    (serial,) = tracker.last_serials
    tracker.update(Boxes.from_arrays([flat, car], [Label.CAR] * 2, 0.9), 10**8)
    assert (tracker.last_serials == serial).tolist() == [False, True]
