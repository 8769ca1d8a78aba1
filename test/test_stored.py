"""The results, labels, exports and model folders that users stored with any release must open."""

import json
import shutil
from pathlib import Path

import pytest
from support import bags, scenes
from support.stored import STORED, unpack, unpack_drive

from transfusion_py.offline.recordings.detection_sets import read_detection_set
from transfusion_py.offline.recordings.labels import parse_label
from transfusion_py.offline.recordings.run_record import FORMAT_VERSION, get_recorded_input

# Each stored result, and the JSON Lines that hold the same boxes.
RESULTS = {
    "format_1/objects.jsonl": "objects.jsonl",
    "format_1/objects": "objects.jsonl",
    "format_2/objects.jsonl": "objects.jsonl",
    "format_2/vision_msgs": "objects.jsonl",
    "format_2/tilted.jsonl": "tilted.jsonl",
    "format_2/model-labelled/drive.jsonl": "model-labelled/drive.jsonl",
    "format_3/objects.jsonl": "objects.jsonl",
    "format_3/objects": "objects.jsonl",
    "format_3/tracks.jsonl": "tracks.jsonl",
    "format_3/labels.jsonl": "labels.jsonl",
    "format_3/many/drive.jsonl": "labels.jsonl",
}


def read(path):
    return read_detection_set(str(path), parse_label)


def describe(boxes):
    """Return all that is known of each box, under the keys of JSON Lines."""
    columns = boxes, boxes.tilts, boxes.points, boxes.doubtful
    return [
        box._asdict() | {"roll": tilt[0], "pitch": tilt[1], "points": points, "doubtful": doubtful}
        for box, tilt, points, doubtful in zip(*columns, strict=True)
    ]


def assert_holds(boxes, objects, tolerance=1e-5):
    for found, item in zip(describe(boxes), objects, strict=True):
        assert {key: found[key] for key in item} == pytest.approx(item, abs=tolerance)


def test_every_format_has_results():
    assert {name.partition("/")[0] for name in RESULTS} == {path.name for path in STORED.iterdir()}


@pytest.mark.parametrize(("name", "text"), RESULTS.items())
def test_results_and_their_records_open_whole(name, text):
    found, lines = read(STORED / name), scenes.read(STORED / name.partition("/")[0] / text)
    for frame, line in zip(found.frames, lines, strict=True):
        assert (frame.stamp_ns, frame.status) == (line["stamp_ns"], line["status"])
        assert_holds(frame.boxes, line["objects"])
    assert any(line["objects"] for line in lines)
    assert found.config.grid_size == ((768, 768) if "format_1" in name else (512, 512))
    assert get_recorded_input(found.record)[0][0].parent == Path("/data")
    assert found.record["frames"] == len(lines)


def test_a_bag_of_tracks_opens_whole():
    found = read(f"{STORED}/format_3/tracks:/tracks")
    lines = scenes.read(STORED / "format_3/tracks.jsonl")
    ids = set()
    for frame, line in zip(found.frames, lines, strict=True):
        # The bag has them in the world frame, so their places and headings differ.
        keys = "label", "score", "length", "width", "height"
        assert_holds(frame.boxes, [{key: item[key] for key in keys} for item in line["objects"]])
        ids |= {
            (box.id, item["id"]) for box, item in zip(frame.boxes, line["objects"], strict=True)
        }
    assert len(ids) == len(dict(ids)) == len({item["id"] for x in lines for item in x["objects"]})


@pytest.mark.parametrize("tool", ["sustech", "openpcdet", "labelcloud"])
def test_an_export_opens_whole(tool, tmp_path):
    """A person has moved the first box of SUSTechPOINTS' second frame by half a metre."""
    unpack("format_3/exports.tar.xz", tmp_path)
    found, lines = read(tmp_path / tool), scenes.read(STORED / "format_3/labels.jsonl")[::2]
    if tool == "sustech":
        lines[1]["objects"][0]["x"] += 0.5
    assert found.find_labellers() == ["model", "person" if tool == "sustech" else "model"]
    for frame, line in zip(found.frames, lines, strict=True):
        assert frame.stamp_ns == line["stamp_ns"]
        keys = "label", "x", "y", "z", "length", "width", "height", "yaw", "id"
        objects = [{key: item[key] for key in keys} for item in line["objects"]]
        assert_holds(frame.boxes, objects, 1e-3)


def assert_same_lines(lines, path, tolerance):
    for now, then in zip(lines, scenes.read(path), strict=True):
        objects = [pytest.approx(item, abs=tolerance) for item in then["objects"]]
        assert now == {**then, "objects": objects}


def test_a_model_folder_of_format_1_gives_what_it_gave(detect, tmp_path):
    bag, folder = bags.write(tmp_path / "bag", bags.drive(3)), STORED / "format_1"
    lines = detect(bag, "--perturb", "frame-drop:0.4", model=folder / "model")
    assert_same_lines(lines, folder / "objects.jsonl", 1e-4)


def test_a_model_folder_of_format_3_gives_what_it_gave(detect, tmp_path):
    """It has TransFusion's six tensors, so it takes the path of Autoware's model."""
    folder = STORED / "format_3"
    lines = detect(unpack_drive(tmp_path), model=folder / "model")
    assert_same_lines(lines, folder / "objects.jsonl", 1e-3)


def test_a_record_of_a_later_release_costs_only_itself(tmp_path, caplog):
    shutil.copy(STORED / "format_1/objects.jsonl", tmp_path)
    (tmp_path / "objects.jsonl.run.json").write_text(
        json.dumps({"format_version": FORMAT_VERSION + 1})
    )
    assert len(read(tmp_path / "objects.jsonl").frames) == 3
    assert "later release" in caplog.text


def test_fitted_thresholds_still_apply(detect, tmp_path):
    thresholds, model = STORED / "format_2/thresholds.yaml", STORED / "format_3/model"
    fitted = detect(unpack_drive(tmp_path), "--params", thresholds, model=model)
    config = read("out.jsonl").config
    assert config.distance_bin_upper_limits == (25, 50, 90, 200)
    cars = [item["score"] for line in fitted for item in line["objects"] if item["label"] == "CAR"]
    assert min(cars) >= 0.4552
    assert "[0.4552, 0.1161, 0.1028, 0.1086]" in json.dumps(config.as_dict())


def test_force_replaces_only_what_a_release_stored_with_a_hash(cli, refusal, probe, tmp_path):
    unpack_drive(tmp_path)
    old, new = (
        shutil.copytree(STORED / name, Path(name), copy_function=shutil.copyfile)
        for name in ("format_2", "format_3")
    )
    again = "detect", "drive", "--model", probe, "--force", "-o"
    fit = "evaluate", old / "tilted.jsonl", "drive.truth.jsonl", "--write-thresholds"
    cli(*again, new / "objects.jsonl")
    cli(*fit, new / "thresholds.yaml")
    for target in (old / "objects.jsonl", old / "vision_msgs", new / "objects"):
        assert "no hash on record" in refusal(*again, target)
    assert "no hash on record" in refusal(*fit, old / "thresholds.yaml")
    pytest.importorskip("torch")
    train = "train", "--data", "drive", "--teacher", probe, "--force", "-o", old
    assert "your corrections" in refusal(*train)
