"""Ground truth that is not what it seems: conventions, stamps, names, the view, and who saw it before."""

import json
import shutil
from dataclasses import replace
from math import pi

import numpy as np
import pytest
from support import bags, scenes
from support.scenes import box, frame

from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.offline.evaluation.conventions import ConventionCheck
from transfusion_py.offline.evaluation.learnt_frames import (
    LearntRecording,
    read_learnt_frames,
    write_learnt_frames,
)
from transfusion_py.offline.recordings.labels import LabelTable

# How another convention writes x, y, z, length, width, height and yaw, and the words that name it.
CONVENTIONS = {
    "the bottom": lambda x, y, z, a, b, h, t: (x, y, z - h / 2, a, b, h, t),
    "length and width are exchanged": lambda x, y, z, a, b, h, t: (x, y, z, b, a, h, t),
    "length and height are exchanged": lambda x, y, z, a, b, h, t: (x, y, z, h, b, a, t),
    "a quarter turn": lambda x, y, z, a, b, h, t: (x, y, z, a, b, h, t - pi / 2),
    "clockwise (change": lambda x, y, z, a, b, h, t: (x, y, z, a, b, h, -t),
    "from the y axis": lambda x, y, z, a, b, h, t: (x, y, z, a, b, h, -t - pi / 2),
    "degrees": lambda x, y, z, a, b, h, t: (x, y, z, a, b, h, t * 180 / pi),
    "half sizes": lambda x, y, z, a, b, h, t: (x, y, z, a / 2, b / 2, h / 2, t),
    "times the usual": lambda *row: (*(100 * value for value in row[:6]), row[6]),
}


def street(seed, yaw_spread=pi):
    """Cars, their sides' points over flat ground, and noisy detections of which some face backwards."""
    rng = np.random.default_rng(seed)
    cells = rng.permutation([(x, y) for x in range(-27, 28, 9) for y in (-18, -9, 9, 18)])[:14]
    sizes = rng.normal((4.4, 1.8, 1.6), (0.3, 0.08, 0.1), (14, 3))
    yaws = rng.uniform(-yaw_spread, yaw_spread, 14) + pi * rng.integers(2, size=14)
    cars = np.column_stack([cells + rng.uniform(-1.5, 1.5, (14, 2)), sizes[:, 2] / 2, sizes, yaws])
    points = [rng.uniform((-35, -25, -0.02), (35, 25, 0.02), (8000, 3))]
    for x, y, z, *size, yaw in cars:
        on_sides = rng.uniform(-0.5, 0.5, (150, 3))
        on_sides[:100, 1], on_sides[100:, 0] = 0.5, -0.5
        along, across, up = (on_sides * size + rng.normal(0, 0.02, (150, 3))).T
        places = x + 1j * y + (along + 1j * across) * np.exp(1j * yaw)
        points.append(np.column_stack([places.real, places.imag, z + up]))
    found = rng.normal(cars, (0.12, 0.12, 0.06, 0.2, 0.06, 0.06, 0.03))
    found[:, 6] += pi * (rng.random(14) < 0.25)
    labels = np.ones(14)
    return (
        Boxes.from_arrays(cars, labels),
        np.float32(np.vstack(points)),
        Boxes.from_arrays(found, labels),
    )


def find_fault(streets, convention=lambda *row: row, evidence="points"):
    written = [
        replace(cars, geometry=np.column_stack(convention(*cars.geometry.T)))
        for cars, *_ in streets
    ]
    check = ConventionCheck(BoxesAtStamp(0, "", boxes) for boxes in written)
    for boxes, (_, points, found) in zip(written, streets, strict=True):
        check.add(boxes, *((points, None) if evidence == "points" else (None, found)))
    return check.find_fault()


@pytest.mark.parametrize("evidence", ["points", "detections"])
def test_each_convention_is_named_and_no_other(evidence):
    streets = [street(seed) for seed in range(2)]
    for words, convention in CONVENTIONS.items():
        fault = find_fault(streets, convention, evidence) or ""
        assert [named for named in CONVENTIONS if named in fault] == [words]


@pytest.mark.parametrize("evidence", ["points", "detections"])
def test_right_labels_and_a_wrong_mount_are_no_convention(evidence):
    for seed in range(12):
        streets = [street(seed, yaw_spread=(pi, 0.04, 0)[seed % 3])]
        assert find_fault(streets, evidence=evidence) is None
    assert find_fault(streets, lambda x, y, z, *rest: (x, y, z - 1.8, *rest), evidence) is None


def test_a_clockwise_yaw_shows_in_the_points_of_a_straight_street():
    streets = [street(seed, yaw_spread=0.04) for seed in range(3)]
    assert "clockwise" in find_fault(streets, CONVENTIONS["clockwise (change"])


def test_several_conventions_at_once_are_all_named():
    fault = find_fault(
        [street(0), street(1)], lambda x, y, z, a, b, h, t: (x, y, z - h / 2, b, a, h, t - pi / 2)
    )
    assert [words in fault for words in ("bottom", "exchanged", "quarter turn")] == [True] * 3


def as_objects(boxes):
    return [item._asdict() for item in boxes]


@pytest.fixture
def run(cli, tmp_path):
    def evaluate(found, truth, *options):
        scenes.write(tmp_path / "found.jsonl", found)
        scenes.write(tmp_path / "truth.jsonl", truth)
        return cli("evaluate", "found.jsonl", "truth.jsonl", *options, check=False)

    return evaluate


def test_evaluate_warns_of_conventions_heights_and_missing_counts(run, tmp_path):
    cars, points, found = street(0)
    found, truth = [frame(as_objects(found), stamp_ns=0)], as_objects(cars)
    assert run(found, [frame(truth, stamp_ns=0)]).err == ""
    assert "the key 'points'" in run(found, [frame(truth, stamp_ns=0)], "--min-points", 5).err
    lowered = [frame([{**car, "z": car["z"] - 1.8} for car in truth], stamp_ns=0)]
    assert "lie 1.8 m below" in run(found, lowered).err

    sunk = [frame([{**car, "z": 0.0} for car in truth], stamp_ns=0)]
    done = run(found, sunk, "--json")
    assert (done.status, "the bottom of the box" in done.json["warnings"][0]) == (0, True)
    assert "Or else found.jsonl does" in done.err
    np.save(tmp_path / "cloud.npy", points)
    only_points = run(
        [frame([], stamp_ns=0, frame_id="")], [{**sunk[0], "frame_id": ""}], "--clouds", "cloud.npy"
    )
    assert only_points.err.strip().endswith("(add half the height).")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["streets/kitti", "streets/pandaset", "bags/street_av2"])
def test_real_labels_draw_no_warning(shared, cli, name):
    truth = f"{shared / name}.truth.jsonl"
    assert cli("evaluate", truth, truth, "--clouds", shared / name, "--json").json["warnings"] == []


@pytest.mark.parametrize(
    ("start_ns", "stamps", "words"),
    [
        (0, [0, 1, 2, 3], "frame numbers"),
        (0, [3], "frame numbers"),
        (0, [0, 0, 0, 0], "all the same"),
        (0, [0, 100, 200, 300], "milliseconds"),
        (0, [0, 100_000, 200_000, 300_000], "microseconds"),
        (0, [0, 5_000_000], "microseconds"),
        (17 * 10**17, [1.7e9 + 0.4 * i for i in range(4)], "in seconds"),
        (17 * 10**17, [17 * 10**14 + i * 10**5 for i in range(4)], "microseconds"),
    ],
)
def test_stamps_that_are_no_nanoseconds_are_refused(run, start_ns, stamps, words):
    right = [frame([box()], stamp_ns=start_ns + i * 10**8) for i in range(60)]
    wrong = [frame([box()], stamp_ns=stamp) for stamp in stamps]
    for sides in ((right, wrong), (wrong, right)):
        error = run(*sides).error
        assert (words in error, "the key 'file'" in error) == (True, True)


def test_frame_numbers_pair_by_file_or_with_equal_numbers(run):
    found = [frame([box(10 * i)], stamp_ns=i * 10**8, file=f"{i}.npy") for i in range(4)]
    truth = [{**line, "stamp_ns": i} for i, line in enumerate(found)]
    assert run(found, truth, "--json").json["mAP"] == 1
    numbered = [frame([box(10 * i)], stamp_ns=i) for i in range(4)]
    figures = run(numbered[:2] + numbered[3:], numbered, "--json").json
    assert (figures["mAP"], figures["frames"]["only_truth"]) == (1, 1)


def test_two_lidars_a_millisecond_apart_have_real_stamps(run):
    found = [frame([box()], stamp_ns=10**9 + i // 2 * 10**8 + i % 2 * 10**6) for i in range(6)]
    truth = [{**line, "stamp_ns": line["stamp_ns"] - 5} for line in found[::2]]
    assert run(found, truth, "--json").json["frames"]["paired"] == 3


def test_the_names_of_labelling_tools_are_known():
    table = LabelTable()
    names = {
        "Vehicle": "CAR",
        "TYPE_VEHICLE": "CAR",
        "PoliceCar": "CAR",
        "Rider": "BICYCLE",
        "Scooter": "BICYCLE",
        "MotorcyleRider": "BICYCLE",
        "RoadWorker": "PEDESTRIAN",
        "Concrete Truck": "TRUCK",
    }
    assert {name: table(name).name for name in names} == names
    assert [table(name) for name in ("Cone", "DontCare", "vehicle.ego", "vehicle.boat")] == [
        None
    ] * 4
    assert table.count_unknown_names() == {"vehicle.boat": 1}


@pytest.mark.parametrize(("unknown", "status"), [(1, 0), (2, 1)])
def test_unknown_names_draw_a_warning_and_many_fail_a_gate(run, unknown, status):
    found = [frame([box(6 * i) for i in range(10)])]
    truth = [frame([box(6 * i, label="Voiture" if i < unknown else "Vehicle") for i in range(10)])]
    done = run(found, truth, "--min-map", 0.1)
    assert (done.status, "--labels 'Voiture=CAR'" in done.err) == (status, True)
    assert run(found, truth).status == 0
    for target in ("CAR", "none"):
        assert run(found, truth, "--min-map", 0.1, "--labels", f"Voiture={target}")[::2] == (0, "")


@pytest.mark.parametrize(
    ("places", "half_view", "counted"),
    [
        ([(20, 5), (30, -20), (4, 5)], 41, 2),  # KITTI labels a car that the image's edge cuts
        ([(20, 5), (10, 30), (10, -20)], 72, 3),
        ([(20, 5), (0, 30), (-20, 1)], None, 3),
    ],
)
def test_the_view_of_a_kitti_layout_follows_its_labels(cli, tmp_path, places, half_view, counted):
    for folder, name, text in (
        ("velodyne", "0.bin", ""),
        ("calib", "0.txt", "R0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0"),
        (
            "label_2",
            "0.txt",
            "\n".join(f"Car {'0 ' * 7}1.6 1.9 4.4 {-y} 1.7 {x} -1.57" for x, y in places),
        ),
    ):
        (tmp_path / "own" / folder).mkdir(parents=True)
        (tmp_path / "own" / folder / name).write_text(text)
    scenes.write(tmp_path / "found.jsonl", [frame([box(*place) for place in places], file="0.bin")])

    def score(*options):
        figures = cli("evaluate", "found.jsonl", "own", "--json", *options).json
        return figures["region"]["half_view_deg"], figures["truth"], figures["mAP"]

    assert score() == (half_view, counted, 1)
    assert (score("--fov", 40), score("--fov", 360)) == ((20, 1, 1), (None, 3, 1))


def test_only_frames_without_a_mark_are_judged_by_their_scores(run):
    scored = [frame([box(score=0.3), box(20, score=0.9)], i) for i in range(3)]
    plain = [frame([box()], i) for i in range(3)]

    def count(lines, *marks):
        marked = [{**line, "labelled_by": mark} for line, mark in zip(lines, marks, strict=True)]
        return run(plain, marked, "--json").json["model_labelled_frames"]

    assert (count(scored, None, None, None), count(scored, "person", "person", "model")) == (3, 1)
    assert (count(plain, None, None, None), count(plain, "model", "model", None)) == (0, 2)
    assert "model-labelled" in run(scored, scored).out
    assert ("right order" in run(plain, scored).err, run(scored, plain).err) == (True, "")


def test_a_model_that_is_scored_on_frames_it_learnt_from_draws_a_warning(
    cli, detect, probe, tmp_path
):
    model = shutil.copytree(probe, tmp_path / "model")
    bag, other = (
        bags.write(tmp_path / name, bags.drive(n)) for name, n in (("bag", 4), ("other", 5))
    )

    def warnings(recording):
        scenes.write(tmp_path / "truth.jsonl", detect(recording, model=model))
        return [
            w
            for w in cli("evaluate", "out.jsonl", "truth.jsonl", "--json").json["warnings"]
            if "learnt" in w
        ]

    assert warnings(bag) == []
    frames = [(bags.START_NS + i * bags.PERIOD_NS, None) for i in range(3)]
    write_learnt_frames(model, [LearntRecording.describe(bag, "labels.jsonl", frames)])
    assert read_learnt_frames(model)[0].frames == frames
    assert "learnt from 3 of the 4 frames" in warnings(bag.rename(tmp_path / "moved"))[0]
    assert warnings(other) == []  # although it has the same stamps

    warnings(tmp_path / "moved")
    record = json.loads((tmp_path / "out.jsonl.run.json").read_text())
    record["model"]["sha256"] = "that of the folder's earlier model"
    (tmp_path / "out.jsonl.run.json").write_text(json.dumps(record))
    assert "learnt" not in cli("evaluate", "out.jsonl", "truth.jsonl").err
