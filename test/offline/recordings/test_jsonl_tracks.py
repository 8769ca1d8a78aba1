import json
import pickle

import numpy as np
import pytest
from support import scenes

from transfusion_py.errors import InputError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import NO_ID, Boxes, BoxesAtStamp, Label
from transfusion_py.offline.recordings import jsonl

CAR = {"label": "CAR", "x": 1, "y": 2, "z": 1, "length": 4, "width": 2, "height": 2, "yaw": 0}
TRACKS = Boxes.from_arrays(
    [[1, 2, 1, 4, 2, 2, 0.5], [9, 0, 1, 1, 1, 2, 0]],
    [Label.CAR, Label.PEDESTRIAN],
    ids=[7, NO_ID],
    velocities=[[3, -4, 0], [np.nan] * 3],
    doubtful=[False, True],
)


def read(tmp_path, text):
    (tmp_path / "a.jsonl").write_text(text)
    (frame,) = jsonl.read_frames(tmp_path / "a.jsonl", Label.__members__.get)
    return frame


def test_a_track_unpacks_like_a_detection_and_has_an_id_and_a_velocity():
    track, detection = pickle.loads(pickle.dumps(list(TRACKS)))
    assert tuple(track) == ("CAR", 1.0, 1, 2, 1, 4, 2, 2, 0.5)
    assert (track.id, track.vx, track.vy) == (7, 3, -4)
    assert (detection.id, detection.vx, detection.vy) == (None, None, None)


def test_a_line_keeps_ids_velocities_and_marks(tmp_path):
    frame = BoxesAtStamp(
        5, "a", Boxes.empty(), tracks=TRACKS, velocity_relative_to="sensor", labelled_by="model"
    )
    line = jsonl.format_frame(frame)
    car, person = json.loads(line)["objects"]
    assert (car["id"], car["vx"], car["vy"], person["doubtful"]) == (7, 3, -4, True)
    assert not {"id", "vx", "vy"} & set(person)
    again = read(tmp_path, line)
    assert again.boxes == TRACKS
    assert (again.velocity_relative_to, again.labelled_by) == ("sensor", "model")


def test_a_velocity_survives_a_tilted_frame(tmp_path):
    tilt = transforms.from_euler(0, 0, 2, -90, 0, -90)
    line = jsonl.format_frame(BoxesAtStamp(5, "a", TRACKS.transformed(np.linalg.inv(tilt))))
    level = read(tmp_path, line).boxes.transformed(tilt)
    assert level.velocities[0] == pytest.approx([3, -4, 0], abs=1e-6)


def test_ids_in_text_stay_apart_and_ids_follow_their_boxes(tmp_path):
    objects = [CAR | {"id": name} for name in ("a", "b", "a", None)]
    objects.insert(0, CAR | {"label": "cone", "id": 3})
    ids = read(tmp_path, json.dumps({"stamp_ns": 0, "objects": objects})).boxes.ids
    assert ids[0] == ids[2] != ids[1]
    assert ids[3] == NO_ID


def test_an_unknown_mark_is_refused(tmp_path):
    with pytest.raises(InputError, match="'labelled_by' is 'me', not 'model' or 'person'"):
        read(tmp_path, json.dumps({"stamp_ns": 0, "objects": [], "labelled_by": "me"}))


def read_objects(tmp_path, *extras):
    objects = [CAR | extra for extra in extras]
    return read(tmp_path, json.dumps({"stamp_ns": 0, "objects": objects})).boxes


def test_one_id_may_be_spelt_in_several_ways_and_odd_ids_stay_apart(tmp_path):
    same, none, odd = (
        [7, 7.0, "7"],
        [-1, "-1", "", np.nan],
        [0, -2, -3, 1.5, 2**63, 2**70, "\ud800"],
    )
    ids = read_objects(tmp_path, *({"id": value} for value in same + none + odd)).ids.tolist()
    assert ids[:8] == [7] * 3 + [NO_ID] * 4 + [0]
    assert len(set(ids[7:])) == len(odd)
    assert min(ids[7:]) >= 0


def test_a_velocity_of_null_or_nan_is_unknown(tmp_path):
    boxes = read_objects(tmp_path, {"vx": None, "vy": None}, {"vx": np.nan, "vy": np.nan}, {})
    assert [box.vx for box in boxes] == [None] * 3


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({"vx": "3.5", "vy": 1}, "'vx' of its object 2 is '3.5', not a number"),
        ({"vx": 1, "vy": True}, "'vy' of its object 2 is True"),
        ({"vy": 1}, "velocity of its object 2"),
        ({"vx": np.inf, "vy": 1}, "velocity of its object 2"),
        ({"id": [1]}, "'id' of its object 2 is \\[1\\]"),
        ({"doubtful": "yes"}, "'doubtful' of its object 2 is 'yes', not true or false"),
    ],
)
def test_an_optional_key_that_is_wrong_is_refused_and_not_dropped(tmp_path, extra, cause):
    with pytest.raises(InputError, match=cause):
        read_objects(tmp_path, {}, extra)


def write_with_scores_under(path, frames, key, convert=float):
    lines = json.loads(json.dumps(frames))
    for item in (item for line in lines for item in line["objects"]):
        item[key] = convert(item.pop("score"))
    return scenes.write(path, lines)


@pytest.mark.parametrize("key", ["confidence", "Score", "detection_score", "prob"])
def test_scores_under_another_name_are_read(cli, tmp_path, key):
    found, truth = scenes.scene(0, frames=4, objects=20)
    scenes.write(tmp_path / "truth.jsonl", truth)
    usual, other = (
        cli("evaluate", write_with_scores_under(tmp_path / "a.jsonl", found, name), "truth.jsonl")
        for name in ("score", key)
    )
    assert other == usual


@pytest.mark.parametrize(("key", "convert"), [("p", float), ("confidence", str)])
def test_scores_that_cannot_be_read_are_refused_but_in_truth(cli, refusal, tmp_path, key, convert):
    found, truth = scenes.scene(0, frames=4, objects=20)
    scenes.write(tmp_path / "truth.jsonl", truth)
    write_with_scores_under(tmp_path / "a.jsonl", found, key, convert)
    assert f"no 'score', but there is '{key}'" in refusal("evaluate", "a.jsonl", "truth.jsonl")
    cli("evaluate", "truth.jsonl", "a.jsonl")


def test_a_detection_without_a_score_does_not_count_as_the_surest(cli, refusal, tmp_path):
    found, truth = scenes.scene(0, frames=4, objects=20)
    scenes.write(tmp_path / "truth.jsonl", truth)
    found[1]["objects"][2]["score"] = None
    scenes.write(tmp_path / "a.jsonl", found)
    assert "line 2: its object 3 has no 'score'" in refusal("evaluate", "a.jsonl", "truth.jsonl")
    cli("evaluate", "truth.jsonl", "a.jsonl")
    found[1]["labelled_by"] = "person"  # who has added that box
    cli("evaluate", scenes.write(tmp_path / "a.jsonl", found), "truth.jsonl")


@pytest.mark.parametrize("is_whole_line", [False, True])
def test_a_missing_score_is_refused_in_detections_but_not_in_labels(
    cli, refusal, tmp_path, is_whole_line
):
    found, truth = scenes.scene(0, frames=4, objects=20)
    scenes.write(tmp_path / "truth.jsonl", truth)
    for item in found[2]["objects"] if is_whole_line else found[2]["objects"][:1]:
        del item["score"]
    scenes.write(tmp_path / "a.jsonl", found)
    for command in ("evaluate", "compare"):
        assert "line 3: its object 1 has no 'score'" in refusal(command, "a.jsonl", "truth.jsonl")
    cli("evaluate", "truth.jsonl", "a.jsonl")
    cli("export", "a.jsonl", "--format", "csv", "-o", "a.csv")
    found[2]["labelled_by"] = "person"
    cli("evaluate", scenes.write(tmp_path / "a.jsonl", found), "truth.jsonl")


def test_true_is_no_number_in_any_object(tmp_path):
    with pytest.raises(InputError, match="'x' of its object 2 is True"):
        read_objects(tmp_path, {}, {"x": True})
