"""From recordings and their boxes to examples. None of it needs PyTorch."""

import sys
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
from support import bags, scenes
from support.data_sets import write_kitti, write_nuscenes

from transfusion_py.errors import InputError, OutputError
from transfusion_py.messages.families import FAMILIES
from transfusion_py.offline.outputs import OutputGuard
from transfusion_py.offline.recordings.detection_sets import read_detection_set
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.labels import parse_label
from transfusion_py.offline.replay.loop import Replay
from transfusion_py.offline.replay.options import TimeWindow
from transfusion_py.offline.simulation.lidar import build_standard_rig
from transfusion_py.offline.simulation.recorder import get_truth_path, record_drive
from transfusion_py.offline.simulation.scan import scan
from transfusion_py.offline.simulation.street import build_random_street
from transfusion_py.offline.training.options import DataOptions
from transfusion_py.offline.training.recipe import PAST_SWEEPS, Recipe, build_model_config
from transfusion_py.offline.training.recorded.data import TrainingInputs
from transfusion_py.offline.training.recorded.recordings import Teacher, assign_truth
from transfusion_py.offline.training.recorded.store import StoredFrame, split_frames
from transfusion_py.offline.training.recorded.survey import (
    RecordingSurvey,
    Survey,
    describe_recordings,
)
from transfusion_py.offline.training.targets import TrainingFrame
from transfusion_py.pipeline import Pipeline

CONFIG = build_model_config()


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    bag = tmp_path_factory.mktemp("recorded") / "drive"
    assert len(list(record_drive(bag, build_standard_rig(32), 5, 0, "mcap"))) == 5
    return bag


@pytest.fixture
def lines(drive):
    return scenes.read(get_truth_path(drive))


@pytest.fixture
def prepare(drive, tmp_path):
    def run(truth, source=drive, own_parameters=None, recipe=None, **options):
        if isinstance(truth, list):
            truth = scenes.write(tmp_path / "truth.jsonl", truth)
        inputs = TrainingInputs(
            assign_truth([source], [str(truth)] if truth else []), DataOptions(**options)
        )
        return inputs.prepare(
            tmp_path / "examples", own_parameters or {}, recipe or Recipe(), lambda *_: None
        )

    return run


def examples_of(data):
    return list(data.store.stream(data.survey.frames))


def each_object(lines, change):
    return [{**line, "objects": list(map(change, line["objects"]))} for line in lines]


def test_training_sees_the_points_that_the_detector_sees(drive, prepare):
    parameters = {"ego_crop": [0, -9, -1, 9, 9, 3], "densification_num_past_frames": 2}
    data = prepare(get_truth_path(drive), parameters=parameters, selection=TimeWindow(start_s=0.15))
    with open_source([drive]) as source:
        steps = list(Replay(Pipeline.load("builtin", **parameters), source).run(TimeWindow()))
    for example, step in zip(examples_of(data), steps[2:], strict=True):
        assert np.array_equal(example.rows, step.result.prepared.points)


def test_examples_have_the_models_past_sweeps_unless_the_user_gives_others(drive, prepare):
    def count_past_sweeps(own, **given):
        data = prepare(get_truth_path(drive), own_parameters={PAST_SWEEPS: own}, parameters=given)
        return len(np.unique(examples_of(data)[-1].rows[:, -1])) - 1

    assert [count_past_sweeps(own) for own in (0, 2)] == [0, 2]
    assert count_past_sweeps(0, densification_num_past_frames=1) == 1


def test_labels_move_with_a_found_mount_unless_the_run_is_without_auto_setup(
    drive, lines, prepare, tmp_path
):
    level = examples_of(prepare(lines, own_parameters={PAST_SWEEPS: 0}))
    (tmp_path / "clouds").mkdir()
    for i, example in enumerate(level):
        np.save(tmp_path / f"clouds/{i}.npy", example.rows[:, :4] - np.float32([0, 0, 1.9, 0]))
    lowered = each_object(lines, lambda item: {**item, "z": item["z"] - 1.9})
    lowered = [
        {"stamp_ns": i * 10**8, "objects": line["objects"]} for i, line in enumerate(lowered)
    ]
    for auto_setup, shift in ((True, 0), (False, -1.9)):
        data = prepare(lowered, tmp_path / "clouds", recipe=Recipe(auto_setup=auto_setup))
        for example, right in zip(examples_of(data), level, strict=True):
            heights = [np.median(each.truth.centres[:, 2]) for each in (example, right)]
            assert heights[0] - heights[1] == pytest.approx(shift, abs=0.2)


@pytest.mark.parametrize("form", ["uncounted", "folder", *FAMILIES, "in map"])
def test_every_form_of_truth_gives_the_same_boxes(drive, lines, prepare, tmp_path, form):
    uncounted = each_object(lines, lambda item: {**item, "points": None})
    expected, frames = (
        examples_of(prepare(uncounted)),
        read_detection_set(str(get_truth_path(drive)), parse_label).frames,
    )
    if form == "uncounted":
        counted = sum(len(example.truth) for example in examples_of(prepare(lines)))
        assert sum(len(example.truth) for example in expected) == pytest.approx(counted, rel=0.25)
        return
    if form == "folder":
        truth = scenes.write(tmp_path / "labels/drive.truth.jsonl", uncounted).parent
    else:
        family, messages = FAMILIES.get(form, FAMILIES["vision_msgs"]), []
        with open_source([drive]) as source:
            for frame in frames:
                frame_id = "map" if form == "in map" else "base_link"
                boxes = frame.boxes.transformed(
                    source.poses.lookup(frame_id, "base_link", frame.stamp_ns)
                )
                messages.append(
                    ("/boxes", family.type, 1, family.encode(frame.stamp_ns, frame_id, boxes))
                )
        truth = f"{bags.write(tmp_path / 'boxes', messages)}:/boxes"
    for example, right in zip(examples_of(prepare(truth)), expected, strict=True):
        assert np.allclose(example.truth.outlines(), right.truth.outlines(), atol=1e-3)


def test_a_data_set_brings_its_own_truth_and_view(prepare, tmp_path):
    street = build_random_street(Random("data sets"), moving=True)
    scans = [
        scan(street, build_standard_rig(32), 0.1 * i, np.random.default_rng(i)) for i in range(4)
    ]
    nuscenes = prepare(None, write_nuscenes(tmp_path / "nuscenes", scans, t4=False))
    assert (len(nuscenes.survey.frames), nuscenes.split.is_by_recording) == (2, True)
    assert nuscenes.survey.recordings[0].left_out["without ground truth"] == 2
    (example, *_) = examples_of(prepare(None, write_kitti(tmp_path / "kitti", scans)))
    assert example.labelled(np.array([(10.0, 0), (-10, 0), (0, 10)])).tolist() == [
        True,
        False,
        False,
    ]


def test_in_kittis_layout_the_view_follows_the_labels(prepare, tmp_path, monkeypatch):
    monkeypatch.setattr("support.data_sets.in_view", lambda boxes: boxes)
    street = build_random_street(Random("data sets"), moving=True)
    scans = [
        scan(street, build_standard_rig(32), 0.1 * i, np.random.default_rng(i)) for i in range(2)
    ]
    root, places = write_kitti(tmp_path / "kitti", scans), np.array([(10.0, 0), (0, 10), (-10, 0)])
    assert examples_of(prepare(None, root))[0].labelled(places).all()
    assert examples_of(prepare(None, root, fov_deg=200))[0].labelled(places).tolist() == [
        True,
        True,
        False,
    ]


def test_nothing_doubtful_becomes_background(lines, prepare):
    near = [item for item in lines[0]["objects"] if item["points"] > 30 and abs(item["x"]) < 60]
    changes = (
        {"label": "UNKNOWN"},
        {"score": 0.2},
        {"points": 3},
        {"label": "TRAILER"},
        {"label": "MOTORCYCLE"},
    )
    for item, change in zip(near, changes, strict=False):
        item.update(change)
    lines[1]["status"] = "no_pose"
    del lines[2]
    data = prepare(lines)
    assert [entry.stamp_ns for entry in data.survey.frames] == [
        lines[i]["stamp_ns"] for i in (0, 2, 3)
    ]
    places = np.array([(item["x"], item["y"]) for item in near[:5]], np.float32)
    targets = TrainingFrame(examples_of(data)[0], CONFIG).assign_proposals(places)
    assert (targets.weights > 0).tolist() == [False] * 3 + [True] * 2
    assert targets.chances[3:].argmax(axis=1).tolist() == [1, 3]


def test_beyond_the_labelled_part_there_is_no_loss(lines, prepare):
    for line in lines:
        line["objects"] = [o for o in line["objects"] if abs(o["y"]) < o["x"] < 35]
    example = examples_of(prepare(lines))[0]
    assert example.labelled(example.truth.centres[:, :2]).all()
    assert not example.labelled(np.array([(-10.0, 0), (60, 0)])).any()
    flipped = example.augmented(["rotate:180"], 1)
    assert flipped.labelled(flipped.truth.centres[:, :2]).all()


@pytest.mark.parametrize(
    "change",
    [
        lambda o: {**o, "x": o["y"], "y": -o["x"]},
        lambda o: {**o, "z": o["z"] + 1.9},
        lambda o: {**o, "x": o["x"] + 3},
    ],
    ids=["turned", "raised", "shifted"],
)
def test_boxes_that_do_not_lie_on_points_stop_it(lines, prepare, change):
    with pytest.raises(InputError, match=r"do not lie on the points|another convention"):
        prepare(each_object(lines, change))


def test_truth_of_another_time_stops_it(lines, prepare):
    with pytest.raises(InputError, match="pairs with a cloud"):
        prepare([{**line, "stamp_ns": line["stamp_ns"] + 10**10} for line in lines])


def test_people_in_groups_and_beside_walls_lie_on_their_points(prepare, tmp_path):
    rng = np.random.default_rng(0)
    places = [(x + dx, y) for x in range(6, 24, 4) for dx, y in ((0, 3), (0.75, 3), (0, -5.2))]
    people = [
        rng.uniform((x - 0.2, y - 0.2, 0.1, 0), (x + 0.2, y + 0.2, 1.7, 1), (40, 4))
        for x, y in places
    ]
    wall = rng.uniform((0, -6.0, 0, 0), (30, -5.98, 3, 1), (9000, 4))
    road = rng.uniform((-30, -6, 0, 0), (30, 6, 0.02, 1), (9000, 4))
    (tmp_path / "clouds").mkdir()
    for i in range(3):
        np.save(
            tmp_path / f"clouds/{i}.npy", np.concatenate([*people, wall, road], dtype=np.float32)
        )
    size = {"z": 0.85, "length": 0.6, "width": 0.6, "height": 1.7, "yaw": 0}
    objects = [{"label": "PEDESTRIAN", "x": x, "y": y, **size} for x, y in places]
    lines = [{"stamp_ns": i * 10**8, "objects": objects} for i in range(3)]
    data = prepare(lines, tmp_path / "clouds")
    assert data.survey.recordings[0].objects == {"PEDESTRIAN": 3 * len(places)}
    with pytest.raises(InputError, match="do not lie on the points"):
        prepare(each_object(lines, lambda o: {**o, "y": o["y"] - 0.7}), tmp_path / "clouds")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda o: {**o, "z": o["z"] - o["height"] / 2}, "bottom of the box"),
        (lambda o: {**o, "length": o["width"], "width": o["length"]}, "are exchanged"),
        (lambda o: {**o, "yaw": o["yaw"] + np.pi / 2}, "quarter turn"),
        (lambda o: {**o, "yaw": np.degrees(o["yaw"])}, "in degrees"),
    ],
    ids=["bottom z", "exchanged", "quarter turn", "degrees"],
)
def test_labels_of_another_convention_are_refused_by_name(lines, prepare, change, words):
    with pytest.raises(InputError, match=words):
        prepare(each_object(lines, change))


def test_frame_numbers_as_stamps_stop_it(lines, prepare):
    with pytest.raises(InputError, match="frame numbers"):
        prepare([{**line, "stamp_ns": i} for i, line in enumerate(lines)])


def test_fov_sets_the_labelled_view(lines, prepare):
    places = np.array([(10.0, 0), (10, 12), (-10, 0)])
    assert examples_of(prepare(lines, fov_deg=90))[0].labelled(places).tolist() == [
        True,
        False,
        False,
    ]
    for line in lines:
        line["objects"] = [o for o in line["objects"] if abs(o["y"]) < o["x"]]
    assert examples_of(prepare(lines, fov_deg=360))[0].labelled(places).all()


def test_a_weak_box_of_a_model_is_learnt_as_less_sure_than_one_of_a_person(lines, prepare):
    scored = each_object(lines, lambda o: {**o, "score": 0.9 if o["y"] > 0 else 0.425})

    def load_labels(labeller):
        data = prepare([{**line, "labelled_by": labeller} for line in scored])
        return data.store.load(data.survey.frames[0]).truth

    assert set(load_labels("person").scores) == {1.0}
    boxes = load_labels("model")
    assert set(boxes.scores[boxes.centres[:, 1] > 0]) == {1.0}
    weak = boxes[boxes.centres[:, 1] <= 0]
    assert 0.5 < weak.scores.min() < 0.55
    # `label` would give a far box this score even if it were sure of it.
    assert weak.scores[weak.ranges > 40].min() > 0.625


def test_what_a_person_has_checked_is_ground_truth_whatever_its_scores(lines, prepare):
    counts = [frame.objects for frame in prepare(lines).survey.frames]
    scored = each_object(lines, lambda o: {**o, "score": 0.9 if o["y"] > 0 else 0.2})
    unmarked = prepare(scored).survey.frames
    assert all(f.is_model_labelled and f.objects < n for f, n in zip(unmarked, counts, strict=True))

    for line in scored[:3]:
        line["labelled_by"] = "person"
    max(scored[0]["objects"], key=lambda o: o["points"])["doubtful"] = True
    data = prepare(scored)
    assert [frame.is_model_labelled for frame in data.survey.frames] == [False] * 3 + [True] * 2
    expected = [counts[0] - 1, *counts[1:3], *(frame.objects for frame in unmarked[3:])]
    assert [frame.objects for frame in data.survey.frames] == expected
    assert [frame.number for frame in data.split.test] == [2]
    assert "A person has checked 3 of the frames" in "".join(data.describe())

    without_scores = [{**line, "labelled_by": "model"} for line in lines]
    assert all(frame.is_model_labelled for frame in prepare(without_scores).survey.frames)


def test_labels_that_change_far_into_a_bag_are_other_data(drive, tmp_path):
    frames = read_detection_set(str(get_truth_path(drive)), parse_label).frames * 8

    def compute_key(name):
        family = FAMILIES["vision_msgs"]
        messages = [
            ("/boxes", family.type, i, family.encode(f.stamp_ns, "base_link", f.boxes))
            for i, f in enumerate(frames)
        ]
        truth = bags.write(tmp_path / name / "boxes", messages)
        assert sum(file.stat().st_size for file in truth.iterdir()) > 2**17
        return TrainingInputs(assign_truth([drive], [str(truth)]), DataOptions()).key

    first = compute_key("first")
    assert compute_key("copy") == first
    frames[-1] = replace(frames[-1], boxes=frames[-1].boxes[::-1])
    assert compute_key("corrected") != first


def make_frames(*lengths, model_labelled=lambda number: False):
    recordings = [k for k, length in enumerate(lengths) for _ in range(length)]
    return [StoredFrame(i, k, None, i, 1, model_labelled(i)) for i, k in enumerate(recordings)]


def numbers(frames):
    return [frame.number for frame in frames]


def test_whole_recordings_or_the_last_stretch_are_held_out():
    assert numbers(split_frames(make_frames(30)).test) == list(range(24, 30))
    assert numbers(split_frames(make_frames(9, 2, 9)).test) == [9, 10]
    assert {frame.recording for frame in split_frames(make_frames(*[3] * 10)).test} == {8, 9}


@pytest.mark.parametrize("lengths", [(40,), (100,), (30, 30), (6, 90), (3,) * 20, (50, 8, 8)])
def test_with_enough_ground_truth_the_final_table_has_frames_of_its_own(lengths):
    training, validation, test, _ = split_frames(make_frames(*lengths))
    assert len({*training, *validation, *test}) == len(training) + len(validation) + len(test)
    assert len(validation) >= 5
    assert len(training) > 0.4 * sum(lengths)


def test_few_frames_and_a_teachers_frames_share_one_held_out_part():
    for frames in (make_frames(39), make_frames(100, model_labelled=lambda _: True)):
        split = split_frames(frames)
        assert split.validation == split.test
        assert not set(split.training) & set(split.test)


def test_a_few_checked_frames_are_held_out_without_their_model_labelled_neighbours():
    split = split_frames(make_frames(100, model_labelled=lambda number: number % 10 != 0))
    assert numbers(split.test) == [80, 90]
    assert numbers(split.training) == [*range(78), *range(93, 100)]


def test_a_teacher_resumes_with_its_plan_and_labels_nothing_twice(drive, probe, tmp_path, caplog):
    def label(folder, seconds, stop_at=None, model=probe):
        def progress(done, _):
            if done == stop_at:
                raise KeyboardInterrupt

        teacher = Teacher(str(model), DataOptions())
        with OutputGuard([]) as guard:
            (recording,) = teacher.plan([drive], tmp_path / folder, guard, force=False)
            teacher.label(recording, 100, seconds, progress)
        return scenes.read(Path(recording.truth))

    caplog.set_level("INFO")
    with pytest.raises(KeyboardInterrupt):
        label("m", 100.0, stop_at=2)
    resumed = label("m", 0.0)
    assert "Going on after the 2 frames" in caplog.text
    assert "5 of 5 frames, in 6 views" in caplog.text
    assert resumed == label("m", 0.0, stop_at=0) == label("n", 100.0)
    assert not list(tmp_path.glob("m/*/.*"))
    label("slow", 0.0)
    assert "in one view" in caplog.text
    with pytest.raises(OutputError, match="another teacher"):
        label("m", 100.0, model="builtin")


def test_a_missing_pytorch_is_said_before_any_labelling(
    drive, refusal, probe, monkeypatch, tmp_path
):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "transfusion_py[train]" in refusal(
        "train", "--data", drive, "--teacher", probe, "-o", "m"
    )
    assert not list(tmp_path.iterdir())
    assert f"--teacher {probe}" in refusal("train", "--data", drive, "--from", probe, "-o", "m")
    assert "--teacher" in refusal("train", "--data", drive, "--from", "none", "-o", "m")
    assert not list(tmp_path.iterdir())


def test_the_notes_on_many_recordings_are_summed():
    found = [RecordingSurvey(f"bag{i}", "truth", 3, 1, int(i < 2)) for i in range(6)]
    for i, recording in enumerate(found):
        recording.left_out["without truth"], recording.ignored["too far"] = 2, i
    lines = describe_recordings(Survey("key", ("CAR",), found, [], "first"))
    assert lines[:3] == [
        "6 recordings, 2 of them model-labelled: 6 of 18 clouds.",
        "  Clouds left out: 12 without truth.",
        "  Boxes ignored: 15 too far.",
    ]
    assert lines[3].startswith("  Labelled in 6 of them")
