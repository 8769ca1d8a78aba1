"""`transfusion export`, and the way back from a labelling tool."""

import csv
import json
import os
import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pypcd4 import PointCloud
from support import bags, rides

from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp, Label
from transfusion_py.geometry.transforms import from_euler
from transfusion_py.offline.labelling.export_job import pick_frames
from transfusion_py.offline.recordings import jsonl
from transfusion_py.offline.recordings.inputs import open_data_set
from transfusion_py.offline.recordings.labels import parse_label

TOOLS = ("sustech", "openpcdet", "labelcloud")
MOUNT = (1, 0, 1.9, 4, 20, 90)
MOUNT_OPTION = "--mount", ",".join(map(str, MOUNT))
FRAMES = 4
# The car of the street, and two boxes that a labeller might be unsure of.
STREET_BOXES = Boxes.from_arrays(
    [[10, 4, 1, 4.2, 2.2, 1.2, 0], [-7, 2, 1, 0.6, 0.7, 1.8, -3.1], [3, -9, 1, 9, 2.5, 3, 2]],
    [Label.CAR, Label.PEDESTRIAN, Label.TRAILER],
    [0.9, 0.2, 0.5],
    ids=[2**53 - 1, 0, 7],
    velocities=[[0, 0, 0], [1, -1, 0], [np.nan] * 3],
    doubtful=[False, True, False],
)


@pytest.fixture
def labels(tmp_path):
    """A bag from a tilted sensor, and labels.jsonl with boxes in that sensor's frame."""
    bags.write(tmp_path / "bag", rides.ride(from_euler(*MOUNT), frames=FRAMES))
    frames = [
        BoxesAtStamp(
            bags.START_NS + i * bags.PERIOD_NS,
            "lidar",
            STREET_BOXES.transformed(np.linalg.inv(rides.ride_pose(i) @ from_euler(*MOUNT))),
        )
        for i in range(FRAMES)
    ]
    (tmp_path / "labels.jsonl").write_text("".join(map(jsonl.format_frame, frames)))
    return frames


@pytest.fixture
def export(cli, labels):
    def run(tool, *options, out="set"):
        clouds = "--clouds", "bag", *MOUNT_OPTION
        return cli("export", "labels.jsonl", "--format", tool, "-o", out, *clouds, *options)

    return run


def read_truth(path):
    return list(open_data_set(Path(path)).truth(parse_label))


def assert_same_places(found, expected):
    assert abs(found.geometry[:, :6] - expected.geometry[:, :6]).max() < 1e-3
    cosines = abs((found.quaternions * expected.quaternions).sum(axis=1))
    assert np.degrees(2 * np.arccos(cosines.clip(max=1))).max() < 0.01
    assert found.labels.tolist() == expected.labels.tolist()


def edit_json(path, change):
    content = json.loads(Path(path).read_text())
    change(content)
    Path(path).write_text(json.dumps(content))


@pytest.mark.parametrize("tool", TOOLS)
def test_an_untouched_export_comes_back_as_it_was(tool, export, labels):
    assert "set: 4 frames, 12 objects (4 doubtful)" in export(tool).out
    for path in ("set", "set/label" if tool == "sustech" else "set/labels"):
        for found, expected in zip(read_truth(path), labels, strict=True):
            assert (found.stamp_ns, found.frame_id) == (expected.stamp_ns, "lidar")
            assert found.labelled_by == "model"
            assert_same_places(found.boxes, expected.boxes)
            for column in ("scores", "doubtful", "velocities"):
                values = getattr(expected.boxes, column)
                assert getattr(found.boxes, column) == pytest.approx(values, abs=1e-5, nan_ok=True)
            assert found.boxes.ids.tolist() == STREET_BOXES.ids.tolist()


@pytest.mark.parametrize("tool", TOOLS)
def test_the_tools_own_files_hold_level_clouds_with_the_boxes_on_them(tool, export):
    export(tool)
    shutil.rmtree("set/transfusion")
    level_from_street = np.linalg.inv(rides.ride_pose(3))
    last = read_truth("set")[-1]
    assert_same_places(last.boxes, STREET_BOXES.transformed(level_from_street))
    (file,) = Path("set").glob("*/000003.npy" if tool == "openpcdet" else "*/000003.pcd")
    points = np.load(file) if tool == "openpcdet" else PointCloud.from_path(file).numpy()
    expected = rides.measure_street(rides.ride_pose(3))
    assert points[:, :3] == pytest.approx(expected[:, :3], abs=1e-4)
    assert points[:, 3] == pytest.approx(expected[:, 3], abs=1)
    if tool == "sustech":  # only this format has ids, and a mark for boxes that a machine made
        assert (last.boxes.ids.tolist(), last.labelled_by) == (STREET_BOXES.ids.tolist(), "model")


def test_a_change_or_a_confirmation_makes_a_frame_a_persons(export, labels):
    export("labelcloud")
    edit_json("set/labels/000000.json", lambda c: c["objects"][1]["centroid"].update(x=-6.7))
    edit_json("set/labels/000001.json", lambda content: content["objects"].reverse())  # a mere save
    checked = Path("set/checked.txt")
    checked.write_text(checked.read_text().replace("# 000002", "000002"))
    edit_json("set/labels/000003.json", lambda content: content["objects"][2].update(name="Bus"))
    moved, saved, confirmed, renamed = frames = read_truth("set")
    assert [frame.labelled_by for frame in frames] == ["person", "model", "person", "person"]
    for frame in (moved, confirmed, renamed):
        assert (frame.boxes.scores.tolist(), frame.boxes.doubtful.any()) == ([1, 1, 1], False)
        assert frame.boxes.ids.tolist() == STREET_BOXES.ids.tolist()
    assert saved.boxes.scores == pytest.approx([0.5, 0.2, 0.9])
    shift = from_euler(*MOUNT)[:3, :3] @ (moved.boxes.centres[1] - labels[0].boxes.centres[1])
    assert shift == pytest.approx([0.3, 0, 0], abs=1e-4)
    assert renamed.boxes[2].label == "BUS"


def test_a_removed_box_is_a_change_and_a_wrong_name_in_checked_is_refused(export, refusal):
    export("sustech")
    edit_json("set/label/000001.json", list.clear)
    assert [frame.labelled_by == "person" for frame in read_truth("set")] == [0, 1, 0, 0]
    Path("set/checked.txt").write_text("all\n")
    assert {frame.labelled_by for frame in read_truth("set")} == {"person"}
    Path("set/checked.txt").write_text("17\n")
    assert "checked.txt, line 1, is '17'" in refusal("evaluate", "labels.jsonl", "set")


@pytest.mark.parametrize("options", [MOUNT_OPTION, ("-p", "model_frame_id:=base_link")])
def test_picked_frames_give_the_bags_detections_and_score_them(options, cli, detect, tmp_path):
    bags.write(tmp_path / "bag", rides.ride(from_euler(*MOUNT), "sensor"))
    options = *options, "-p", "intensity_scale:=0.5"
    of_bag = {line["stamp_ns"]: line for line in detect("bag", *options)}
    cli("export", "out.jsonl", "--format", "sustech", "--pick", 3, "-o", "set")
    Path("set/checked.txt").write_text("all")
    for _ in range(2):  # first the whole bag's detections, then those of the export
        figures = cli("evaluate", "out.jsonl", "set", "--json", "--metric", "nuscenes").json
        assert figures["frames"]["paired"] == 3
        assert figures["classes"]["CAR"]["translation_error"] < 1e-3
        lines = detect("set", *options)  # the export has had these options, and ignores them
    assert [line["points"] for line in lines] == [of_bag[n["stamp_ns"]]["points"] for n in lines]
    assert lines[-1]["points"] == 2 * len(rides.STREET)
    assert detect("set", "-p", "densification_num_past_frames:=0")[-1]["points"] == len(
        rides.STREET
    )


def test_an_exports_clouds_fit_its_labels_also_when_they_are_named_alone(cli, detect, tmp_path):
    bags.write(tmp_path / "bag", rides.ride(from_euler(*MOUNT), frames=3, frame_id="base_link"))
    detect("bag", *MOUNT_OPTION, "-p", "densification_num_past_frames:=0")
    cli("export", "out.jsonl", "--format", "openpcdet", "-o", "set")
    for clouds, frames in (("set/points", 3), ("set/points/000001.npy", 1)):
        assert len(detect(clouds)) == frames
        figures = cli("evaluate", "out.jsonl", "set/labels", "--json", "--metric", "nuscenes").json
        assert figures["classes"]["CAR"]["translation_error"] < 0.01


def test_min_score_spares_what_a_person_has_confirmed(cli, labels):
    frames = labels[0], replace(labels[1], labelled_by="person")
    Path("both.jsonl").write_text("".join(map(jsonl.format_frame, frames)))
    run = cli("export", "both.jsonl", "--format", "csv", "-o", "a.csv", "--min-score", 0.8)
    assert "2 frames, 4 objects" in run.out


def test_cloud_files_keep_their_names(cli, detect, tmp_path):
    (tmp_path / "clouds").mkdir()
    for name in ("a.1", "b 2"):
        np.save(tmp_path / f"clouds/{name}.npy", rides.STREET)
    detect("clouds")
    cli("export", "out.jsonl", "--format", "labelcloud", "-o", "set")
    cli("export", "set", "--format", "openpcdet", "-o", "again")
    assert Path("again/ImageSets/val.txt").read_text() == "b 2\n"
    assert [frame.labelled_by for frame in read_truth("again")] == ["model"] * 2
    assert cli("evaluate", "out.jsonl", "again/labels", "--json").json["frames"]["paired"] == 2


def test_force_replaces_an_export_but_never_a_correction(export, refusal):
    export("sustech")
    again = "export", "labels.jsonl", "--format", "sustech", "--clouds", "bag", "-o"
    assert "--force" in refusal(*again, "set")
    export("openpcdet", "--force")
    assert not Path("set/lidar").exists()
    Path("set/labels/000001.txt").write_text("")
    assert "labels/000001.txt was edited" in refusal(*again, "set", "--force")
    assert "would change the input" in refusal(*again, "bag", "--force")
    assert Path("set/labels/000001.txt").read_text() == ""


def test_boxes_without_their_clouds_are_refused_and_nothing_is_written(labels, refusal):
    arguments = "--format", "sustech", "-o", "set"
    assert "--clouds INPUT" in refusal("export", "labels.jsonl", *arguments)
    Path("late.jsonl").write_text(
        jsonl.format_frame(replace(labels[0], stamp_ns=bags.START_NS + 10**11))
    )
    assert "pairs with a cloud" in refusal("export", "late.jsonl", "--clouds", "bag", *arguments)
    numbered = (replace(frame, stamp_ns=i) for i, frame in enumerate(labels))
    Path("numbered.jsonl").write_text("".join(map(jsonl.format_frame, numbered)))
    assert "frame numbers" in refusal("export", "numbered.jsonl", "--clouds", "bag", *arguments)
    assert not Path("set").exists()


def test_csv_has_a_row_for_each_object_and_no_formula(cli, labels):
    texts = ["=1+1", " @SUM(A1)", "a;-2+3", "-\n+1"]
    frames = [replace(f, frame_id=text, file=text) for f, text in zip(labels, texts, strict=True)]
    Path("odd.jsonl").write_text("".join(map(jsonl.format_frame, frames)))
    cli("export", "odd.jsonl", "--format", "csv", "-o", "table.csv")
    with open("table.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["file"] for row in rows[::3]] == ["'=1+1", "' @SUM(A1)", "a;'-2+3", "'-\n'+1"]
    assert all(row["frame_id"] == row["file"] for row in rows)
    for row, box in zip(rows, (box for frame in labels for box in frame.boxes), strict=True):
        assert (row["label"], int(row["id"]), row["vx"] == "") == (
            box.label,
            box.id,
            box.vx is None,
        )
        assert [float(row[name]) for name in box._fields[1:]] == pytest.approx(box[1:], abs=1e-5)
    assert [row["doubtful"] for row in rows[:3]] == ["false", "true", "false"]


def test_detect_names_export_when_asked_for_a_table(cli, probe, tmp_path):
    np.save(tmp_path / "a.npy", rides.STREET)
    assert "--format csv" in cli("detect", "a.npy", "--model", probe, "-o", "x.csv").err


def test_picking_prefers_doubt_but_not_the_same_scene_twice():
    def frame(x, score):
        return BoxesAtStamp(0, "", Boxes.from_arrays([[x, 0, 0, 4, 2, 2, 0]], [1], score))

    standing, sure, other = [frame(5, 0.5)] * 30, [frame(25, 0.99)] * 10, [frame(45, 0.7)] * 3
    frames = [*standing, *sure, *other, *standing]
    assert [frames[i].boxes[0].x for i in pick_frames(frames, 2)] == [5, 45]
    assert np.diff(pick_frames(standing, 3)).min() >= 10
    assert pick_frames(other, 5) == [0, 1, 2]


def test_csv_refuses_the_options_that_it_would_ignore(cli):
    run = cli("export", "a.jsonl", "--format", "csv", "-o", "a.csv", "--mount", "auto", check=False)
    assert (run.status, "reads no clouds" in run.err) == (2, True)


def test_a_crowded_export_is_read_back_and_scored_in_little_memory(labels, cli, refusal):
    places = np.indices((60, 50)).reshape(2, -1).T * 2.0
    crowd = Boxes.from_arrays(
        np.column_stack([places, np.ones((3000, 5))]), np.ones(3000), 0.5, doubtful=places[:, 0] < 9
    )
    frame = replace(labels[0], boxes=crowd, labelled_by="model")
    Path("crowd.jsonl").write_text(jsonl.format_frame(frame))
    cli("export", "crowd.jsonl", "--clouds", "bag", "--format", "labelcloud", "-o", "set")
    cli("evaluate", "crowd.jsonl", "crowd.jsonl")  # which imports all that it needs
    tracemalloc.start()
    figures = cli("evaluate", "crowd.jsonl", "set", "--json").json
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (figures["mAP"], figures["truth"], figures["model_labelled_frames"]) == (1, 2750, 1)
    assert peak < 3000 * 3000 * 8  # one number for each pair of boxes
    os.truncate("set/labels/000000.json", 65 << 20)
    assert "limit of 64 MiB" in refusal("evaluate", "crowd.jsonl", "set")
