"""Figures over time: identities, velocities and steadiness."""

import math

import numpy as np
import pytest
from support import bags, scenes
from support.scenes import box, frame

from transfusion_py.geometry.boxes import Boxes, TrackedBoxes
from transfusion_py.geometry.transforms import StampedTransform
from transfusion_py.messages import cdr
from transfusion_py.messages.definitions import AUTOWARE
from transfusion_py.messages.families import FAMILIES


@pytest.fixture
def run(cli, tmp_path):
    def evaluate(found, truth, *options):
        scenes.write(tmp_path / "found.jsonl", found)
        scenes.write(tmp_path / "truth.jsonl", truth)
        return cli("evaluate", "found.jsonl", "truth.jsonl", *options)

    return evaluate


def crowd(seed, frames=30, objects=14):
    """Objects that cross each other, and tracks that miss, break, swap and make things up."""
    rng = np.random.default_rng(seed)
    places, speeds = rng.uniform(5, 17, (objects, 2)), rng.normal(0, 0.3, (objects, 2))
    tracks, found, truth = list(range(objects)), [], []
    for i in range(frames):
        places = places + speeds
        if rng.random() < 0.2:
            a, b = rng.choice(objects, 2, replace=False)
            tracks[a], tracks[b] = tracks[b], tracks[a]
        if rng.random() < 0.3:
            tracks[rng.integers(objects)] = 100 + i
        true, seen = [], [box(*rng.uniform(5, 17, 2), id=200 + i // 4, score=rng.uniform(0, 0.9))]
        for k, place in enumerate(places):
            label = "CAR" if k % 3 else "PEDESTRIAN"
            if rng.random() < 0.95:
                true.append(box(*place, label, id=k))
            if rng.random() < 0.85:
                score = rng.uniform(0.2, 1)
                seen.append(box(*rng.normal(place, 0.6), label, id=tracks[k], score=score))
        found.append(frame(seen, i))
        truth.append(frame(true, i))
    return found, truth


@pytest.mark.parametrize("seed", range(5))
def test_mota_idf1_and_switches_equal_py_motmetrics(run, seed):
    motmetrics = pytest.importorskip("motmetrics")
    found, truth = crowd(seed)
    tracking = run(found, truth, "--json").json["tracking"]
    assert list(tracking) == ["CAR", "PEDESTRIAN"]
    for label, ours in tracking.items():
        events = motmetrics.MOTAccumulator(auto_id=True)
        for lines in zip(truth, found, strict=True):
            true, seen = ([o for o in line["objects"] if o["label"] == label] for line in lines)
            gaps = np.array(
                [[math.hypot(a["x"] - b["x"], a["y"] - b["y"]) for b in seen] for a in true]
            )
            ids = ([item["id"] for item in side] for side in (true, seen))
            events.update(*ids, np.where(gaps < 2, gaps, np.nan))
        theirs = motmetrics.metrics.create().compute(
            events, metrics=["mota", "idf1", "num_switches"]
        )
        assert [ours["MOTA"], ours["IDF1"], ours["id_switches"]] == pytest.approx(theirs.values[0])
        assert ours["id_switches"] > 0


@pytest.mark.slow
def test_amota_equals_the_devkits(run):
    devkit = pytest.importorskip("support.devkit", reason="nuscenes-devkit is not installed")
    found, truth = crowd(0, frames=15)
    ours = run(found, truth, "--json").json["tracking"]["CAR"]["AMOTA"]
    assert ours == pytest.approx(devkit.amota(found, truth, "CAR"), abs=1e-9)
    assert 0.2 < ours < 0.9


def test_tracking_figures_need_ids_on_both_sides(run):
    with_ids = [frame([box(id=7)], i) for i in range(3)]
    without = [frame([box()], i) for i in range(3)]
    assert "tracking" not in run(without, with_ids, "--json").json
    assert not {"tracking", "steadiness"} & set(run(with_ids, without, "--json").json)
    cars = run(with_ids, with_ids, "--json").json["tracking"]["CAR"]
    assert [cars[name] for name in ("MOTA", "IDF1", "AMOTA", "velocity_error")] == [1, 1, 1, None]
    assert "MOTA" in run(with_ids, with_ids).out


def test_each_recording_has_its_own_ids(cli, tmp_path):
    for name, track in (("a", 5), ("b", 6)):
        scenes.write(tmp_path / f"ours/{name}.jsonl", [frame([box(id=track)], i) for i in range(3)])
        scenes.write(tmp_path / f"true/{name}.jsonl", [frame([box(id=1)], i) for i in range(3)])
    figures = cli("evaluate", "ours", "true", "--json").json
    assert (figures["tracking"]["CAR"]["IDF1"], figures["tracking"]["CAR"]["id_switches"]) == (1, 0)
    assert (figures["steadiness"]["steps"], figures["steadiness"]["id_changes"]) == (4, 0)


def test_an_id_that_repeats_within_a_frame_is_named(run):
    lines = [frame([box(10, id=0), box(20, id=0)], i) for i in range(3)]
    assert "have the same id" in run(lines, lines).err


def test_velocities_are_scored_only_against_their_own_kind(run):
    truth = [frame([box(id=1, vx=10, vy=0)], i) for i in range(21)]
    found = [frame([box(id=2, vx=10 + 0.03 * i, vy=0.04 * i)], i) for i in range(21)]
    done = run(found, truth, "--json")
    cars = done.json["tracking"]["CAR"]
    assert (cars["velocity_error"], cars["velocity_error_p95"]) == pytest.approx((0.5, 0.95))
    assert done.err == ""

    found = [{**line, "velocity_relative_to": "sensor"} for line in found]
    done = run(found, truth, "--json")
    assert done.json["tracking"]["CAR"]["velocity_error"] is None
    assert "relative to the sensor and those of truth.jsonl are over the ground" in done.err
    truth = [{**line, "velocity_relative_to": "sensor"} for line in truth]
    assert run(found, truth, "--json").json["tracking"]["CAR"] == cars


def test_relative_velocities_without_their_mark_are_noticed(run):
    truth = [frame([box(10 * k, id=k, vx=3 * k, vy=0) for k in range(4)], i) for i in range(5)]
    found = [
        {**line, "objects": [{**o, "vx": o["vx"] - 8} for o in line["objects"]]} for line in truth
    ]
    assert "by about (-8.0, 0.0) m/s" in run(found, truth).err


def test_autowares_recorded_tracks_are_scored_through_tf(cli, tmp_path):
    """The vehicle faces north, 100 km from the map's origin, and a car drives away from it."""
    messages, truth, family = [], [], FAMILIES[AUTOWARE]
    for i in range(4):
        stamp_ns = frame([], i)["stamp_ns"]
        pose = StampedTransform(
            "map", "base_link", stamp_ns, (1e5, 2e5 + i, 0, 0, 0, 0.5**0.5, 0.5**0.5)
        )
        geometry = [(1e5, 2e5 + 10 + 1.5 * i, 1, 4.4, 1.9, 1.6, math.pi / 2)]
        track = Boxes.from_arrays(geometry, [1], 0.9, ids=7 + (i > 2), velocities=(0, 15.5, 0))
        messages.append(("/tf", cdr.TF_TYPE, stamp_ns, cdr.encode_transforms([pose])))
        tracks = TrackedBoxes("map", track, *np.ones((2, 1, 2, 2)), *np.zeros((3, 1), bool))
        messages.append(
            ("/tracks", family.tracks_type, stamp_ns, family.encode_tracks(stamp_ns, tracks))
        )
        truth.append(frame([box(10 + 0.5 * i, id=1, vx=15, vy=0)], i))
    bag, truth = (
        bags.write(tmp_path / "bag", messages),
        scenes.write(tmp_path / "truth.jsonl", truth),
    )
    cars = cli("evaluate", bag, truth, "--json").json["tracking"]["CAR"]
    assert [cars[name] for name in ("MOTA", "id_switches", "velocity_error")] == pytest.approx(
        [0.75, 1, 0.5]
    )


def test_steps_and_what_changes_in_them(run):
    """The car turns by 2 rad a frame, which is no flip. Frame 6 misses it, which ends two steps."""
    no_steps = [box(45, id=2), box(-10, id=3, points=4), box(0, 10, id=4)]
    truth = [frame([box(id=1, yaw=2.0 * i % math.tau), *no_steps], i) for i in range(13)]
    cars = [box(yaw=2.0 * i % math.tau, id=1 + (i > 9)) for i in range(13)]
    cars[2]["yaw"] -= math.pi
    cars[0]["label"], cars[6]["x"] = "TRUCK", 30
    found = [frame([car, box(45), box(-10), box(0, 11.1)], i) for i, car in enumerate(cars)]
    expected = {"steps": 10, "heading_flips": 0.2, "class_changes": 0.1, "id_changes": 0.1}
    assert run(found, truth, "--json").json["steadiness"] == {
        **expected,
        "classes": {"CAR": expected},
    }
    for car in cars:
        del car["id"]
    assert run(found, truth, "--json").json["steadiness"]["classes"]["CAR"] == {
        **expected,
        "id_changes": None,
    }


def test_doubtful_truth_counts_neither_way(run):
    truth = [
        frame(
            [box(10), box(10, 1.5, doubtful=True), box(20, doubtful=True), box(30, doubtful=True)]
        )
    ]
    found = [frame([box(10, score=0.5), box(20.5, label="TRUCK", score=0.9), box(20, score=0.8)])]
    figures = run(found, truth, "--json").json
    assert (figures["mAP"], figures["truth"], figures["doubtful_truth"]) == (1, 1, 3)
    assert [figures["classes"][name]["detections"] for name in ("CAR", "TRUCK")] == [1, 0]
