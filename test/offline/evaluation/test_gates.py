"""A gate fails a broken run, and an evaluation says what it has scored."""

import shutil

import pytest
from support import bags, scenes
from support.scenes import box, frame

from transfusion_py.geometry.boxes import Boxes
from transfusion_py.messages.families import FAMILIES

TRUTH = [frame([box(10), box(0, 20, "PEDESTRIAN")], i) for i in range(20)]


@pytest.fixture
def gate(cli, tmp_path):
    scenes.write(tmp_path / "truth.jsonl", TRUTH)

    def run(found, *options):
        scenes.write(tmp_path / "found.jsonl", found)
        return cli("evaluate", "found.jsonl", "truth.jsonl", *options, check=False)

    return run


@pytest.mark.parametrize("limit", [("--min-map", 0.45), ("--min-ap", "CAR=0.1")])
def test_every_gate_counts_the_missing_frames(gate, limit):
    assert gate(TRUTH, *limit).status == 0
    failed = gate(TRUTH[:1], *limit)
    assert (failed.status, "19 of 20 frames are unanswered" in failed.err) == (1, True)
    assert gate(TRUTH[:1], *limit, "--max-unanswered", 0.95).status == 0
    assert gate([*TRUTH[1:], frame([], status="no_pose")], *limit).status == 1
    assert gate(TRUTH[:1]).status == 0


def test_one_class_is_gated_and_fails_without_truth(gate):
    cars = [frame([box(10)], i) for i in range(20)]
    assert gate(cars, "--min-ap", "CAR=0.9").status == 0
    assert "PEDESTRIAN" in gate(cars, "--min-ap", "car=0.9", "--min-ap", "PEDESTRIAN=0.1").err
    no_truth = gate(cars, "--min-ap", "BUS=0")
    assert (no_truth.status, "BUS has no ground truth" in no_truth.err) == (1, True)
    assert "Write CLASS=AP" in gate(cars, "--min-ap", "CARS=0.5").error


@pytest.fixture
def drive(tmp_path, detect):
    """A bag whose ground truth is the probe's own box, and one beyond the grid."""
    bag = bags.write(tmp_path / "bag", bags.drive(10))
    lines = [{**line, "objects": [*line["objects"], box(120)]} for line in detect(bag)]
    scenes.write(tmp_path / "truth.jsonl", lines)
    return bag


@pytest.mark.parametrize("window", [("--stride", 3), ("--start", 0.35), ("--duration", 0.35)])
def test_a_window_in_the_run_record_is_allowed_for(drive, detect, cli, tmp_path, window):
    lines = detect(drive, *window)
    command = "evaluate", "out.jsonl", "truth.jsonl", "--min-map", 0.5
    cli(*command)
    for cut in (lines[:-1], lines[1:]):
        scenes.write(tmp_path / "out.jsonl", cut)
        assert cli(*command, check=False).status == 1


def test_a_bag_scores_the_same_by_its_folder_and_its_file(drive, cli, probe):
    cli("detect", drive, "--model", probe, "-o", "dr", "--perturb", "frame-drop:0.5")
    first, second = (cli("evaluate", x, "truth.jsonl", "--json").json for x in ("dr", "dr/dr.mcap"))
    assert first == second
    assert first["frames"]["skipped_by_detector"] > 0


def test_the_region_and_its_source_are_stated(drive, cli, tmp_path):
    shutil.copy(tmp_path / "out.jsonl", tmp_path / "copy.jsonl")

    def region(*words):
        found = cli("evaluate", *words, "--json").json["region"]
        assert found["description"] in cli("evaluate", *words).out
        return found["source"], found["truth_left_out"]

    assert region("out.jsonl", "truth.jsonl") == ("the run record", 10)
    assert region("copy.jsonl", "truth.jsonl") == ("none", 0)
    assert region("out.jsonl", "truth.jsonl", "--max-range", 150) == ("--max-range", 0)
    bands = cli("evaluate", "out.jsonl", "truth.jsonl", "--max-range", 130, "--json").json["ranges"]
    assert list(bands)[-1] == "90-130 m"


def test_a_recording_that_one_folder_lacks_fails_and_is_named(cli, tmp_path):
    for name in ("a/monday", "b/monday", "b/friday"):
        scenes.write(tmp_path / f"{name}.jsonl", TRUTH)
    for command in (
        ("compare", "a", "b"),
        ("compare", "b", "a"),
        ("evaluate", "a", "b", "--min-map", 0.1),
    ):
        done = cli(*command, check=False)
        assert done.status == 1
        assert "friday" in (done.out + done.err).splitlines()[-1] + done.out


def test_ground_truth_never_stands_in_for_detections(refusal, tmp_path):
    scenes.write(tmp_path / "sim/drive.truth.jsonl", TRUTH)
    scenes.write(tmp_path / "found/drive.jsonl", TRUTH)
    for command in (
        ("evaluate", "sim", "sim"),
        ("compare", "sim", "sim"),
        ("compare", "found", "sim"),
    ):
        assert "count only as ground truth" in refusal(*command)
    assert "against itself" in refusal("evaluate", "found", "found")


def test_a_baseline_with_every_label_changed_proves_nothing(cli, tmp_path):
    scenes.write(tmp_path / "a.jsonl", TRUTH)
    relabelled = [
        {**line, "objects": [{**o, "label": "BUS"} for o in line["objects"]]} for line in TRUTH
    ]
    scenes.write(tmp_path / "x.jsonl", relabelled)
    done = cli("compare", "a.jsonl", "x.jsonl", "--baseline", "x.jsonl", check=False)
    assert (done.status, "Verdict: inconclusive" in done.out) == (2, True)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_each_message_family_is_scored(cli, tmp_path, family):
    boxes = Boxes.from_arrays([(10, 0, 1, 4.4, 1.9, 1.6, 0)], [1], 0.9)
    message = family.encode(10**9, "base_link", boxes)
    bag = bags.write(tmp_path / "bag", [("/objects", family.type, 1, message)])
    scenes.write(tmp_path / "truth.jsonl", [frame([box()])])
    assert cli("evaluate", bag, "truth.jsonl", "--json").json["modes"]["iou_3d"]["mAPH"] == 1
