import math

import numpy as np
import pytest
from support import bags, scenes, twins
from support.scenes import box, frame

from transfusion_py.geometry.boxes import Boxes
from transfusion_py.geometry.transforms import StampedTransform
from transfusion_py.messages import cdr
from transfusion_py.messages.autoware import encode_objects
from transfusion_py.messages.definitions import AUTOWARE, AUTOWARE_AUTO
from transfusion_py.messages.families import FAMILIES
from transfusion_py.offline.evaluation.metrics import CENTRE_3D, IOU_2D, IOU_3D, PLANE, match


@pytest.fixture
def score(cli, tmp_path):
    def run(found, truth, *options):
        files = (
            scenes.write(tmp_path / "found.jsonl", found),
            scenes.write(tmp_path / "truth.jsonl", truth),
        )
        return cli("evaluate", *files, "--json", *options).json

    return run


@pytest.mark.parametrize(
    ("ranked", "truths", "nuscenes", "autoware"),
    [
        ("FT", 1, 0.2, 0.4444),
        ("TFT", 2, 0.7377, 0.7901),
        ("T", 2, 0.4444, 0.4444),
        ("TF", 1, 0.9938, 0.9938),
    ],
)
def test_the_check_values(score, ranked, truths, nuscenes, autoware):
    places = iter([10, 20])
    found = [
        frame(
            [
                box(next(places) if c == "T" else -30, score=0.9 - 0.1 * i)
                for i, c in enumerate(ranked)
            ]
        )
    ]
    truth = [frame([box(10), box(20)][:truths])]
    assert score(found, truth, "--metric", "nuscenes")["mAP"] == pytest.approx(nuscenes, abs=5e-5)
    assert score(found, truth)["mAP"] == pytest.approx(autoware, abs=5e-5)


def test_a_quarter_turn_costs_aph_alone(score):
    figures = score([frame([box(yaw=math.pi / 2, score=0.5)])], [frame([box()])])
    assert (figures["mAP"], figures["mAPH"]) == pytest.approx((1, 0.4444), abs=5e-5)
    assert (figures["modes"]["iou_2d"]["mAP"], figures["modes"]["plane_distance"]["mAP"]) == (0, 1)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_nuscenes_figures_equal_the_devkits(score, seed):
    devkit = pytest.importorskip("support.devkit", reason="nuscenes-devkit is not installed")
    found, truth = scenes.scene(seed)
    for line in found if seed % 2 else ():
        for item in line["objects"]:
            item["score"] = round(item["score"], 1)
    ours = score(found, truth, "--metric", "nuscenes", "--max-range", 999)["classes"]
    for label in scenes.SIZES:
        theirs = devkit.figures(devkit.eval_boxes(found), devkit.eval_boxes(truth), label)
        assert {name: ours[label][name] for name in theirs} == pytest.approx(theirs, abs=1e-9)


def plane_distance(a, b):
    ours, true = (np.array(twins.footprint(x).exterior.coords[:4]) for x in (a, b))
    gaps = min((np.hypot(*(np.roll(ours, i, 0) - true).T) for i in range(4)), key=sum)
    return np.sqrt((gaps[np.argsort(np.hypot(*true.T))[:2]] ** 2).mean())


def iou_3d(a, b):
    height = max(0, min(a[2] + a[5] / 2, b[2] + b[5] / 2) - max(a[2] - a[5] / 2, b[2] - b[5] / 2))
    shared = twins.footprint(a).intersection(twins.footprint(b)).area * height
    return shared / (a[3:6].prod() + b[3:6].prod() - shared)


@pytest.mark.parametrize(
    ("measure", "oracle"),
    [
        (CENTRE_3D, lambda a, b: np.linalg.norm(a[:3] - b[:3])),
        (PLANE, plane_distance),
        (IOU_2D, lambda a, b: twins.iou(twins.footprint(a), twins.footprint(b))),
        (IOU_3D, iou_3d),
    ],
)
def test_each_measure_turns_at_its_oracles_value(measure, oracle):
    group = np.zeros(1, np.int64)
    for a, b in np.random.default_rng(0).uniform(
        (9, 4, 0, 3, 1.5, 1, -3), (10, 5, 0.9, 6, 2.5, 2, 3), (60, 2, 7)
    ):
        value = oracle(a, b)
        matches = match(a[None], group, b[None], group, measure, (value - 1e-9, value + 1e-9))
        assert matches.ravel().tolist() == ([0, -1] if measure >= IOU_2D else [-1, 0])


def test_a_class_without_truth_shows_as_such(score, cli):
    figures = score([frame([box(score=0.5), box(30, label="BUS", score=0.9)])], [frame([box()])])
    assert (
        figures["mAP"],
        figures["classes"]["BUS"]["AP"],
        figures["classes"]["BUS"]["detections"],
    ) == (1, None, 1)
    table = cli("evaluate", "found.jsonl", "truth.jsonl").out
    assert (
        next(line for line in table.splitlines() if line.startswith("BUS")).count("no truth") == 2
    )
    assert "Definition (autoware)" in table


def test_ranges_and_point_counts(score):
    truth = [
        frame(
            [
                box(10, points=4),
                box(30, points=5),
                box(60),
                box(0, 9, points=0),
                box(0, 45, "PEDESTRIAN"),
            ]
        )
    ]

    def counted(*options):
        return score([frame([])], truth, *options)["truth"]

    assert [counted(), counted("--min-points", 5), counted("--max-range", 30)] == [5, 3, 2]
    assert [
        counted("--metric", "nuscenes"),
        counted("--metric", "nuscenes", "--max-range", 70),
    ] == [2, 4]
    bands = score([frame([box(30, score=0.5)])], truth)["ranges"]
    assert {
        name: (band["classes"]["CAR"]["truth"], band["classes"]["CAR"]["AP"])
        for name, band in bands.items()
    } == {"0-25 m": (2, 0), "25-50 m": (1, 1), "50-90 m": (1, 0)}


def test_truth_beyond_the_runs_grid_is_left_out(cli, detect, tmp_path):
    (line,) = detect(bags.write(tmp_path / "bag", bags.drive(1)))
    scenes.write(
        tmp_path / "truth.jsonl", [{**line, "objects": [*line["objects"], box(91, 91), box(93, 0)]}]
    )
    assert cli("evaluate", "out.jsonl", "truth.jsonl", "--json").json["truth"] == 2


def test_frames_pair_within_75_ms_and_a_skipped_one_counts_as_missed(score, cli, refusal, tmp_path):
    truth = [frame([box()], 3 * i) for i in range(4)]
    found = [frame([box(score=0.5)], 3 * i) for i in range(4)]
    found[0]["stamp_ns"] += 75_000_000
    found[1]["stamp_ns"] += 75_000_001
    found[2].update(status="no_pose", objects=[])
    figures = score(found, truth)
    assert figures["frames"] == {
        "paired": 3,
        "skipped_by_detector": 1,
        "only_truth": 1,
        "only_detections": 1,
        "without_pose": 0,
    }
    assert figures["classes"]["CAR"]["best_F1"]["recall"] == pytest.approx(2 / 3)
    assert "1 truth frames have no detections" in cli("evaluate", "found.jsonl", "truth.jsonl").out
    scenes.write(tmp_path / "late.jsonl", [frame([], 500), frame([], 600)])
    assert "51.000 to 61.000 s, and truth.jsonl spans 1.000 to 1.900 s" in refusal(
        "evaluate", "late.jsonl", "truth.jsonl"
    )


def test_labels_fold_as_the_model_was_trained(score, refusal):
    names = [
        "motorcycle",
        "TRAILER",
        "human.pedestrian.adult",
        "vehicle.bus.rigid",
        "Van",
        "static_object.bicycle_rack",
    ]
    truth = [frame([box(10 * i, label=name) for i, name in enumerate(names)])]
    found = [
        frame(
            [
                box(10 * i, label=name, score=0.5)
                for i, name in enumerate(["BICYCLE", "TRUCK", "PEDESTRIAN", "BUS", "CAR"])
            ]
        )
    ]
    figures = score(found, truth)
    assert (figures["mAP"], figures["truth"]) == (1, 5)
    classes = score(found, truth, "--labels", "MOTORCYCLE=motorcycle,van=none")["classes"]
    assert (classes["MOTORCYCLE"]["AP"], classes["BICYCLE"]["AP"], classes["CAR"]["AP"]) == (
        0,
        None,
        None,
    )
    assert "Choose from" in refusal(
        "evaluate", "found.jsonl", "truth.jsonl", "--labels", "van=LORRY"
    )
    assert "No truth is left" in refusal("evaluate", "found.jsonl", "truth.jsonl", "--max-range", 0)


def test_the_best_threshold_and_the_gate(score, cli):
    found = [
        frame([box(10, score=0.9), box(20, score=0.6), box(-9, score=0.4), box(-20, score=0.3)])
    ]
    best = score(found, [frame([box(10), box(20), box(30)])])["classes"]["CAR"]["best_F1"]
    assert best == pytest.approx(
        {"score_threshold": 0.5, "F1": 0.8, "precision": 1, "recall": 2 / 3}
    )
    assert [
        cli("evaluate", "found.jsonl", "truth.jsonl", "--min-map", x, check=False).status
        for x in (0.6, 0.7)
    ] == [0, 1]


def test_two_folders_are_pooled(score, cli, tmp_path):
    found, truth = scenes.scene(0)
    for name, part in (("a", slice(3)), ("b", slice(3, None))):
        scenes.write(tmp_path / f"ours/{name}.jsonl", found[part])
        scenes.write(tmp_path / f"true/{name}.truth.jsonl", truth[part])
    scenes.write(tmp_path / "ours/c.jsonl", found)
    pooled = cli("evaluate", "ours", "true", "--json")
    unanswered = {"frames": 8, "of": 16, "share": 0.5, "recordings": ["c"]}
    assert pooled.json == {**score(found, truth), "unanswered": unanswered}
    assert "Only one of the folders has c" in pooled.err


def test_objects_in_the_map_come_through_the_bags_tf(cli, refusal, tmp_path):
    pose = StampedTransform(
        "map", "base_link", 10**9, (1e5, 2e5, 0.0, 0.0, 0.0, 0.5**0.5, 0.5**0.5)
    )
    objects = encode_objects(
        10**9, "map", Boxes.from_arrays([(1e5, 2e5 + 10, 1, 4.4, 1.9, 1.6, math.pi / 2)], [1])
    )
    messages = [
        ("/tracks", FAMILIES[AUTOWARE].type, 1, objects),
        ("/other", FAMILIES[AUTOWARE_AUTO].type, 1, objects),
    ]
    bags.write(
        tmp_path / "with", [*messages, ("/tf", cdr.TF_TYPE, 2, cdr.encode_transforms([pose]))]
    )
    bags.write(tmp_path / "without", messages[:1])
    scenes.write(tmp_path / "found.jsonl", [frame([box(10, score=0.5)])])
    for sides in (
        ("found.jsonl", "with:/tracks"),
        ("with:/other", "found.jsonl"),
        ("with:/other", "without"),
    ):
        assert (
            cli("evaluate", *sides, "--json", "--max-range", 20).json["modes"]["iou_3d"]["mAPH"]
            == 1
        )
    assert "different frames" in refusal("evaluate", "found.jsonl", "without")
    assert "BAG:/topic: /tracks, /other" in refusal("evaluate", "found.jsonl", "with")


def test_ranges_count_from_the_vehicle_also_in_the_users_own_world_frame(cli, probe, tmp_path):
    stamps = [bags.START_NS + i * bags.PERIOD_NS for i in range(4)]
    poses = [cdr.encode_transforms([bags.ego(stamp, "site")]) for stamp in stamps]
    tf = [("/tf", cdr.TF_TYPE, *pair) for pair in zip(stamps, poses, strict=True)]
    bag = bags.write(tmp_path / "bag", sorted(bags.drive(4, poses=False) + tf, key=lambda m: m[2]))
    world = "-p", "densification_world_frame_id:=site"
    cli("detect", bag, "--model", probe, *world, "-o", "found.jsonl")
    x, y = bags.ego(stamps[0]).pose[:2]
    for name, score in (("found", {"score": 0.5}), ("truth", {})):
        objects = [box(x + 10, y, **score), box(x + 60, y, **score)]
        scenes.write(
            tmp_path / f"{name}.jsonl", [frame(objects, stamp_ns=stamps[0], frame_id="site")]
        )
    figures = cli("evaluate", "found.jsonl", "truth.jsonl", "--max-range", 30, "--json").json
    assert (figures["truth"], figures["mAP"]) == (1, 1)


def test_a_frame_skipped_in_a_written_bag_counts_as_missed(cli, probe, tmp_path):
    bag = bags.write(tmp_path / "bag", bags.drive(8))
    cli("detect", bag, "--model", probe, "-o", "all.jsonl")
    cli("detect", bag, "--model", probe, "-o", "some", "--perturb", "frame-drop:0.5")
    frames = cli("evaluate", "some", "all.jsonl", "--json").json["frames"]
    assert frames["paired"] == 8 > frames["skipped_by_detector"] > 0


@pytest.mark.parametrize("metric", ["autoware", "nuscenes"])
@pytest.mark.slow
def test_the_real_recordings(shared, cli, detect, metric):
    objects, street = shared / "bags/autoware_objects", shared / "bags/street_av2"
    assert cli("evaluate", objects, objects, "--json", "--metric", metric).json["mAP"] == 1
    detect(street, model="builtin")
    by_topic = cli(
        "evaluate", "out.jsonl", f"{street}:/ground_truth/objects", "--json", "--metric", metric
    ).json
    by_file = cli(
        "evaluate",
        "out.jsonl",
        f"{street}.truth.jsonl",
        "--json",
        "--metric",
        metric,
        "--min-points",
        5,
    ).json
    for label, row in by_file["classes"].items():
        assert (row["truth"], row["AP"]) == pytest.approx(
            (by_topic["classes"][label]["truth"], by_topic["classes"][label]["AP"])
        )
