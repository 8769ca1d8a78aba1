import copy
import json
import math

import numpy as np
import pytest
from support import scenes
from support.scenes import box, frame

from transfusion_py.offline.recordings.detection_sets import read_detection_set
from transfusion_py.offline.recordings.jsonl import format_frame
from transfusion_py.offline.recordings.labels import parse_label


@pytest.fixture
def compare(cli, tmp_path):
    def run(a, b, *options, baseline=None):
        files = [
            scenes.write(tmp_path / f"{i}.jsonl", side) if isinstance(side, list) else side
            for i, side in enumerate((a, b))
        ]
        if baseline:
            options += "--baseline", scenes.write(tmp_path / "baseline.jsonl", baseline)
        done = cli("compare", *files, "--json", *options, check=False)
        assert done.status == {"agree": 0, "differ": 1, "inconclusive": 2}[done.json["verdict"]]
        assert done.json["agree"] == (done.status == 0)
        return done.json

    return run


def each(frames, change):
    """A copy in which `change` has given each object, counted from 0, new values or None."""
    frames, count = copy.deepcopy(frames), iter(range(10**6))
    for line in frames:
        changes = [(item, change(item, next(count))) for item in line["objects"]]
        line["objects"] = [{**item, **new} for item, new in changes if new is not None]
    return frames


def every_twentieth_confident(frames, new):
    confident = iter(range(10**6))
    return each(frames, lambda o, _: new if o["score"] >= 0.5 and next(confident) % 20 == 0 else {})


FAULTS = {
    "quarter turn": (
        lambda f: each(f, lambda o, _: {"yaw": o["yaw"] + math.pi / 2}),
        ["quarter_turn"],
    ),
    "half turn": (lambda f: each(f, lambda o, _: {"yaw": o["yaw"] - math.pi}), ["half_turn"]),
    "exchanged": (
        lambda f: each(f, lambda o, _: {"length": o["width"], "width": o["length"]}),
        ["exchanged_sizes"],
    ),
    "shift": (lambda f: each(f, lambda o, _: {"x": o["x"] + 0.5}), ["constant_offset"]),
    "far shift": (lambda f: each(f, lambda o, _: {"y": o["y"] - 3.7}), ["constant_offset"]),
    "lift": (lambda f: each(f, lambda o, _: {"z": o["z"] + 0.9}), ["constant_offset"]),
    "delay": (
        lambda f: [
            {**now, "objects": old["objects"]} for old, now in zip([f[0], *f], f, strict=False)
        ],
        ["one_frame_delay"],
    ),
    "frame id": (lambda f: [{**line, "frame_id": "lidar"} for line in f], ["frame_ids"]),
    "missing": (lambda f: every_twentieth_confident(f, None), []),
    "relabelled": (lambda f: every_twentieth_confident(f, {"label": "MOTORCYCLE"}), []),
    "frames lost": (lambda f: [{**line, "status": "no_answer"} for line in f[:2]] + f[2:], []),
}


@pytest.fixture(scope="module", params=["made up", "autoware_objects"])
def original(request):
    if request.param == "made up":
        return scenes.scene(1, frames=20)[0]
    side = read_detection_set(
        str(request.getfixturevalue("shared") / "bags/autoware_objects"), parse_label
    )
    return [json.loads(format_frame(line)) for line in side.frames]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found_and_named(compare, original, fault):
    plant, names = FAULTS[fault]
    figures = compare(original, plant(original))
    assert (figures["verdict"], list(figures["findings"])) == ("differ", names)


def test_order_and_half_precision_change_nothing(compare, original):
    def in_half_precision(item, _):
        cells = {key: float(np.float16((item[key] + 92.16) / 0.96)) * 0.96 - 92.16 for key in "xy"}
        return {
            **cells,
            **{
                key: float(np.float16(item[key]))
                for key in ("z", "length", "width", "yaw", "score")
            },
        }

    rounded = [
        {**line, "objects": line["objects"][::-1]} for line in each(original, in_half_precision)
    ]
    figures = compare(original, rounded[::-1])
    assert (figures["verdict"], figures["findings"]) == ("agree", {})
    assert figures["frames"] == {"paired": len(original), "only_a": 0, "only_b": 0}
    assert figures["objects"]["paired"] == sum(len(line["objects"]) for line in original)


def test_the_real_bag_equals_itself(compare, shared):
    figures = compare(*[shared / "bags/autoware_objects"] * 2)
    assert (figures["agree"], figures["objects"]["paired"]) == (True, 4589)


def test_the_assignment_is_optimal_and_blind_to_class(compare):
    a = [frame([box(0, score=0.9), box(1.5, score=0.9), box(40, yaw=3.124, score=0.9)])]
    b = [
        frame(
            [
                box(1.0, score=0.9),
                box(2.5, label="TRUCK", score=0.9),
                box(40, yaw=-3.124, score=0.9),
            ]
        )
    ]
    figures = compare(a, b)
    assert (figures["objects"]["paired"], figures["objects"]["relabelled"]) == (3, 1)
    values = {name: check["value"] for name, check in figures["checks"].items()}
    assert (values["position_m_median"], values["position_m_p95"]) == (1, 1)
    assert values["heading_deg_p95"] == pytest.approx(0.9 * 2, abs=0.02)  # of 0, 0 and 2 degrees


def test_objects_that_barely_passed_are_counted_apart(compare):
    a, b = [frame([box(score=0.9)])], [frame([box(score=0.9), box(30, score=0.11)])]
    figures = compare(a, b)
    assert (figures["agree"], figures["objects"]["only_b"], figures["objects"]["marginal_b"]) == (
        True,
        0,
        1,
    )
    assert compare(a, b, "--score-threshold", 0.01)["objects"]["only_b"] == 1


def test_a_tolerance_can_be_changed(compare, refusal):
    a, b = [frame([box(10, score=0.9)])], [frame([box(10.5, score=0.9)])]
    assert compare(
        a, b, "--tolerance", "position_m_median=0.6", "--tolerance", "position_m_p95=0.6"
    )["agree"]
    assert "position_m_p95" in refusal("compare", "0.jsonl", "1.jsonl", "--tolerance", "position=1")


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([], []),
        ([frame([])], [frame([])]),
        ([frame([box()])], [frame([box()], 5)]),
        ([frame([], status="no_pose")], [frame([box()])]),
    ],
)
def test_nothing_to_compare_is_an_error(refusal, tmp_path, a, b):
    assert "nothing to compare" in refusal(
        "compare", scenes.write(tmp_path / "a.jsonl", a), scenes.write(tmp_path / "b.jsonl", b)
    )


def noisy(frames, seed, sigma, lost):
    rng = np.random.default_rng(seed)
    return each(
        frames,
        lambda o, _: (
            None if rng.random() < lost else {k: o[k] + rng.normal(0, sigma) for k in "xy"}
        ),
    )


def test_a_baseline_widens_the_tolerances_but_not_without_end(compare):
    a, second, b = (noisy(scenes.scene(2, frames=20)[0], seed, 0.2, 0.1) for seed in range(3))
    assert compare(a, b)["verdict"] == "differ"
    assert compare(a, b, baseline=second)["verdict"] == "agree"
    assert (
        compare(a, each(b, lambda o, _: {"x": o["x"] + 1}), baseline=second)["verdict"] == "differ"
    )
    hopeless = compare(a, b, baseline=noisy(a, 9, 0.2, 0.9))
    assert hopeless["verdict"] == "inconclusive"
    assert "cloud_capacity" in hopeless["reason"]
