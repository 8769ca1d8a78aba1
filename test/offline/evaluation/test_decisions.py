"""`--against` and `--write-thresholds`."""

import numpy as np
import pytest
from support import scenes
from support.detector_draws import Drive
from support.scenes import box, frame

from transfusion_py import Config
from transfusion_py.config.files import read_parameters

FRAMES = 40


def street(i):
    """Twelve cars that are elsewhere in each frame, and a person who stays."""
    turns = np.arange(12) * np.pi / 6 + 0.26 * i
    ranges = np.tile([15, 35], 6) + 3 * (i % 3)
    cars = zip((ranges * np.cos(turns)).tolist(), (ranges * np.sin(turns)).tolist(), strict=True)
    return [*(box(x, y) for x, y in cars), box(3, 3, "PEDESTRIAN")]


def detections(found=12, false=0):
    """Near cars score 0.8 and far ones 0.4. The false ones are near, and score 0.5."""
    lines = []
    for i in range(FRAMES):
        *cars, person = street(i)
        objects = [{**car, "score": 0.4 if k % 2 else 0.8} for k, car in enumerate(cars[:found])]
        objects += [box(-5, 3 * k - 5, score=0.5) for k in range(false)]
        lines.append(frame([*objects, {**person, "score": 0.9}], i))
    return lines


@pytest.fixture
def evaluate(cli, tmp_path):
    scenes.write(tmp_path / "truth.jsonl", [frame(street(i), i) for i in range(FRAMES)])

    def run(ours, other, *options):
        scenes.write(tmp_path / "ours.jsonl", ours)
        against = ["--against", scenes.write(tmp_path / "other.jsonl", other)] if other else []
        return cli("evaluate", "ours.jsonl", "truth.jsonl", *against, *options, check=False)

    return run


@pytest.mark.parametrize(
    ("ours", "other", "verdict"),
    [
        ((12, 0), (8, 0), "better"),
        ((12, 3), (12, 0), "worse"),
        ((8, 0), (12, 3), "a trade"),
        ((12, 1), (12, 1), "the same"),
    ],
)
def test_the_verdicts(evaluate, ours, other, verdict):
    against = evaluate(detections(*ours), detections(*other), "--json").json["against"]
    cars = against["classes"]["CAR"]
    assert (against["verdict"], cars["verdict"]) == (verdict, verdict)
    assert cars["recall"]["change"] == pytest.approx((ours[0] - other[0]) / 12)
    assert cars["precision"]["value"] == pytest.approx(ours[0] / sum(ours))
    assert cars["false_positives_per_frame"]["interval"] == [ours[1] - other[1]] * 2
    assert against["classes"]["PEDESTRIAN"]["verdict"] == "too few objects to tell"
    assert verdict in evaluate(detections(*ours), detections(*other)).out.splitlines()[-1]


def test_a_gain_in_one_stretch_alone_decides_nothing(evaluate):
    ours = [*detections(12)[:5], *detections(6)[5:]]
    cars = evaluate(ours, detections(6), "--json").json["against"]["classes"]["CAR"]
    assert cars["recall"]["interval"][0] < 0 < cars["recall"]["change"]
    assert cars["verdict"] == "too few objects to tell"


UNDECIDED = ("the same", "too few objects to tell")


@pytest.mark.parametrize(("frames", "trials"), [(20, 60), (200, 40)])
@pytest.mark.parametrize("lasting_frames", [1, 5])
def test_two_draws_of_one_detector_get_a_verdict_at_most_once_in_twenty(
    frames, trials, lasting_frames
):
    drives = [
        Drive(np.random.default_rng(seed), frames, has_ids=seed % 2) for seed in range(trials)
    ]
    verdicts = [
        d.judge(d.detect(lasting_frames), d.detect(lasting_frames))["verdict"] for d in drives
    ]
    assert sum(verdict not in UNDECIDED for verdict in verdicts) <= trials / 20


@pytest.mark.parametrize("whole_objects", [False, True])
def test_the_loss_of_a_tenth_of_the_cars_is_found_on_200_frames(whole_objects):
    drives = [Drive(np.random.default_rng(seed), 200, has_ids=seed % 2) for seed in range(20)]
    verdicts = [
        d.judge(d.detect(lost=d.lose_cars(0.1, whole_objects)), d.detect())["verdict"]
        for d in drives
    ]
    assert verdicts.count("worse") >= 16


def without_people(lines):
    return [{**line, "objects": line["objects"][:-1]} for line in lines]


def test_a_collapsed_class_forbids_better_and_is_named(evaluate):
    """The cars gain, and the one person, who is too few to judge, is lost."""
    blind, seeing = without_people(detections(12)), detections(12, 3)
    against = evaluate(blind, seeing, "--json").json["against"]
    assert (against["verdict"], against["classes"]["CAR"]["verdict"]) == ("a trade", "better")
    assert (against["collapsed"], against["unjudged"]) == (["PEDESTRIAN"], ["PEDESTRIAN"])
    assert (
        "a trade. Collapsed, and hardly found any more: PEDESTRIAN" in evaluate(blind, seeing).out
    )
    assert evaluate(seeing, blind, "--json").json["against"]["verdict"] == "a trade"
    assert evaluate(blind, detections(12), "--json").json["against"]["verdict"] == UNDECIDED[1]
    last_line = evaluate(detections(12), seeing).out.splitlines()[-1]
    assert "better. Not judged, for lack of evidence: PEDESTRIAN." in last_line


def test_true_ids_tell_how_many_objects_there_are(cli, tmp_path):
    """Three fast cars are 120 objects to a guess by place, and 15 sightings by their ids."""

    def verdict(has_ids):
        cars = [
            [box(4 * i - 80, 5 * k, id=k if has_ids else None) for k in range(3)]
            for i in range(FRAMES)
        ]
        scenes.write(tmp_path / "all.jsonl", [frame(row, i) for i, row in enumerate(cars)])
        scenes.write(tmp_path / "two.jsonl", [frame(row[:2], i) for i, row in enumerate(cars)])
        return cli("evaluate", "two.jsonl", "all.jsonl", "--against", "all.jsonl", "--json").json[
            "against"
        ]["verdict"]

    assert (verdict(False), verdict(True)) == ("worse", "too few objects to tell")


def test_max_drop(evaluate):
    assert evaluate(detections(8), detections(12), "--max-drop", 0.5).status == 0
    failed = evaluate(detections(8), detections(12), "--max-drop", 0.1)
    assert (failed.status, "The AP of CAR falls" in failed.err) == (1, True)
    assert evaluate(detections(12), detections(12)[:3], "--max-drop", 0.1).status == 1
    assert "needs --against" in evaluate(detections(8), None, "--max-drop", 0.1).err


def test_thresholds_are_fitted_only_on_enough_truth(evaluate, tmp_path):
    assert evaluate(detections(12, 3), None, "--write-thresholds", "t.yaml").status == 0
    config = Config(**read_parameters(tmp_path / "t.yaml"))
    near, far, *_ = config.class_scores["CAR"]
    assert 0.5 < near < 0.8
    assert far < 0.4
    assert config.distance_bin_upper_limits[-1] > np.hypot(92.16, 92.16)
    assert tuple(config.class_scores) == config.class_names
    comments = [line for line in (tmp_path / "t.yaml").read_text().splitlines() if "# PED" in line]
    assert ["pooled over all classes" in line for line in comments] == [True] * 4
