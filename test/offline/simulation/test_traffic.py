"""The planned traffic of drives, against shapely and against differences of positions."""

from dataclasses import replace
from functools import cache
from random import Random

import numpy as np
import pytest
import shapely
from support import scenes, twins

from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.simulation.lidar import build_standard_rig
from transfusion_py.offline.simulation.motion import PLAN_TIMES, Schedule, drop_overlapping
from transfusion_py.offline.simulation.scan import scan
from transfusion_py.offline.simulation.street import build_random_street
from transfusion_py.offline.simulation.terrain import PERIOD

TIMES = np.arange(0, 60, 0.1)
DRIVES = [(0, None), (1, None), (2, 25.0), (6, 0.0)]
COARSE = [replace(build_standard_rig(4)[0], azimuth_step=0.1)]


def build_drive(seed, speed):
    return build_random_street(Random(f"drive {seed}"), moving=True, ego_speed=speed)


@cache
def follow(seed, speed):
    """The street, and all poses and rates as time x object x 3."""
    street = build_drive(seed, speed)
    poses, rates = map(np.array, zip(*map(street.motion.get_state, TIMES), strict=True))
    return street, poses, rates


def test_the_overlap_test_agrees_with_shapely():
    rng, results = np.random.default_rng(0), []
    for _ in range(300):
        poses, sizes = rng.uniform(-3, 3, (2, 3)), rng.uniform(0.3, 6, (2, 2))
        first, second = (
            twins.footprint((x, y, 0, *size, 0, yaw))
            for (x, y, yaw), size in zip(poses, sizes, strict=True)
        )
        poses[1, :2] += PERIOD * rng.integers(-2, 3, 2)
        kept = np.ones(2, bool)
        drop_overlapping(poses, sizes, kept)
        assert kept.tolist() == [True, not first.intersects(second)]
        results.append(kept[1])
    assert 0.2 < np.mean(results) < 0.8


@pytest.mark.parametrize(("seed", "speed"), DRIVES)
def test_no_road_user_ever_overlaps_another(seed, speed):
    street, poses, _ = follow(seed, speed)
    users = street.labels != Label.UNKNOWN
    users[0] = speed != 0  # the ego vehicle
    halves = np.array([item.shape.footprint for item in street.objects])[users] / 2
    corners = halves[:, :1] * [1, 1, -1, -1] + 1j * halves[:, 1:] * [1, -1, -1, 1]
    for x, y, yaw in poses[::4, users].transpose(0, 2, 1):
        outlines = (x % PERIOD + 1j * (y % PERIOD))[:, None] + corners * np.exp(1j * yaw)[:, None]
        shapes = shapely.polygons(np.stack([outlines.real, outlines.imag], axis=-1))
        first, second = shapely.STRtree(shapes).query(shapes, "intersects")
        assert (first == second).all()


@pytest.mark.parametrize(("seed", "speed"), DRIVES)
def test_road_users_move_smoothly_the_way_they_face_and_never_jam(seed, speed):
    street, poses, _ = follow(seed, speed)
    steps = np.diff(poses[..., 0] + 1j * poses[..., 1], axis=0) * np.exp(-1j * poses[:-1, :, 2])
    ahead, sideways = steps.real / 0.1, steps.imag / 0.1
    assert ahead.min() > -1e-6
    assert (abs(sideways) <= 0.1 * ahead + 1e-6).all()
    assert abs(np.diff(ahead, axis=0)).max() / 0.1 < 10  # m/s²
    assert abs(np.diff(poses[..., 2], axis=0)).max() / 0.1 < 2.01  # rad/s
    drives = np.array([item.speed > 0 for item in street.objects]) & (
        street.labels < Label.PEDESTRIAN
    )
    assert (ahead[-400:, drives].max(axis=0) > 1).mean() > 0.9


def test_road_users_turn_change_lanes_stop_start_and_cross():
    counts = dict.fromkeys(["turn", "change lanes", "stop and start", "cross", "turn back"], 0)
    for drive in DRIVES:
        street, poses, rates = follow(*drive)
        walks, speeds = street.labels == Label.PEDESTRIAN, np.hypot(rates[..., 0], rates[..., 1])
        (_, across, turned), y = np.ptp(poses, axis=0).T, poses[..., 1]
        has_stopped = np.maximum.accumulate(np.maximum.accumulate(speeds > 3) & (speeds == 0))
        counts["turn"] += (~walks & (turned > 1.5)).sum()
        counts["change lanes"] += (~walks & (turned > 0.05) & (turned < 1) & (across > 2)).sum()
        counts["stop and start"] += (~walks & (has_stopped & (speeds > 3)).any(axis=0)).sum()
        counts["cross"] += (walks & (y.min(axis=0) < 0) & (y.max(axis=0) > 0)).sum()
        counts["turn back"] += (walks & (turned > 2.5)).sum()
    assert min(counts.values()) >= 5, counts


def test_a_driver_pulls_away_from_one_that_waits_close_behind():
    poses, sizes = np.array([(0.0, 0, 0), (-4.5, 0, 0)]), np.array([(4.0, 2), (4, 2)])
    schedule = Schedule(0.0, poses, sizes, np.empty((0, 3)), np.empty((0, 2)))
    creep, margins = np.outer(np.minimum(PLAN_TIMES, 5), (0.3, 0, 0)), np.array([2.5, 0.05])
    assert not schedule.try_reserve(1, poses[1] + creep, 0.3, margins)
    assert schedule.try_reserve(0, poses[0] + creep, 0.3, margins)


def test_the_ego_vehicle_moves_with_the_traffic_unless_it_is_given_a_speed():
    for seed, speed in DRIVES:
        poses = follow(seed, speed)[1]
        speeds = np.linalg.norm(np.diff(poses[:, 0, :2], axis=0), axis=1) / 0.1
        assert np.ptp(speeds) > 4 if speed is None else speeds == pytest.approx(speed)


def test_a_state_does_not_depend_on_the_times_that_were_asked_for_before():
    motion, poses = build_drive(1, None).motion, follow(1, None)[1]
    for step in (120, 100, 3, 121):
        assert np.array_equal(motion.get_state(TIMES[step]).poses, poses[step])


@pytest.mark.parametrize(("seed", "speed"), [(1, None), (2, 25.0)])
def test_an_id_stays_with_its_object_whose_velocity_leads_to_its_next_place(seed, speed):
    street, rng, last, errors, speeds = (
        build_drive(seed, speed),
        np.random.default_rng(0),
        {},
        [],
        [],
    )
    for frame in range(110):  # at 25 m/s, the street begins to repeat
        seen = scan(street, COARSE, frame / 10, rng)
        boxes = seen.truth.transformed(seen.world_from_base)
        assert len(set(boxes.ids)) == len(boxes) > 0
        columns = boxes.ids, boxes.sizes, boxes.centres[:, :2], boxes.velocities[:, :2]
        for id_, size, place, velocity in zip(*columns, strict=True):
            if id_ in last:
                then, old_size, old_place, old_velocity = last[id_]
                assert np.allclose(size, old_size)
                assert np.hypot(*(place - old_place)) < 2.6 * (frame - then)
                if then == frame - 1:
                    errors.append(
                        np.hypot(*((place - old_place) / 0.1 - (velocity + old_velocity) / 2))
                    )
                    speeds.append(np.hypot(*velocity))
                else:  # it was out of range. What stands still must not have moved on meanwhile
                    assert (
                        velocity.any() or old_velocity.any() or np.hypot(*(place - old_place)) < 50
                    )
            last[id_] = frame, size, place, velocity
    assert max(speeds) > 8
    assert np.percentile(errors, 99) < 0.08
    assert max(errors) < 0.4


def test_simulate_gives_a_sensor_on_a_pole(cli, tmp_path):
    cli(
        "simulate",
        "-o",
        "pole",
        "--frames",
        3,
        "--beams",
        16,
        "--speed",
        0,
        "--pitch",
        15,
        "--height",
        5,
    )
    first, _, last = (
        {box["id"]: box for box in line["objects"]}
        for line in scenes.read(tmp_path / "pole.truth.jsonl")
    )
    both = first.keys() & last.keys()
    velocities = np.array([[(first[i][v] + last[i][v]) / 2 for v in ("vx", "vy")] for i in both])
    steps = np.array([[last[i][axis] - first[i][axis] for axis in "xy"] for i in both])
    assert steps / 0.2 == pytest.approx(velocities, abs=0.2)
    assert abs(velocities).max() > 3
    assert not velocities.all(axis=1).all()
