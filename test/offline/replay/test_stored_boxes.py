"""Stored boxes meet the clouds that they were made from, in every command."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import bags
from support.clouds import cloud_bytes, scatter

from transfusion_py.messages import cdr
from transfusion_py.offline.evaluation.evaluation import EvaluationOptions, evaluate
from transfusion_py.offline.evaluation.metrics import METRICS
from transfusion_py.offline.evaluation.pairing import load_pair_points
from transfusion_py.offline.labelling.label_job import FrameCache
from transfusion_py.offline.recordings import inputs
from transfusion_py.offline.replay.options import InputOptions
from transfusion_py.offline.replay.stored_boxes import CloudInput
from transfusion_py.offline.reports.scenes import SceneReader
from transfusion_py.offline.training.options import DataOptions
from transfusion_py.offline.training.recorded import recordings

EXPORT = "export", "out.jsonl", "--format", "openpcdet", "--force", "-o", "tool"


@pytest.fixture
def scans(tmp_path, detect):
    (tmp_path / "scans").mkdir()
    for i in range(4):
        np.save(tmp_path / f"scans/{i}.npy", scatter(i))
    detect("scans")
    return tmp_path / "scans"


@pytest.mark.parametrize("named", [(), ("--clouds", "scans")])
@pytest.mark.parametrize("is_large", [False, True])
def test_old_boxes_are_not_exported_on_new_clouds(
    scans, detect, spared, monkeypatch, named, is_large
):
    if is_large:
        monkeypatch.setattr(inputs, "_MAX_BYTES_READ_WHOLE", 0)
        detect("scans")
    np.save(scans / "2.npy", scatter(9))
    assert "have changed since out.jsonl" in spared(*EXPORT, *named)


@pytest.fixture(params=["bag", "scans"])
def large(request, scans, tmp_path, monkeypatch):
    """An input that counts as large, and a function that moves a point between its samples."""
    monkeypatch.setattr(inputs, "_MAX_BYTES_READ_WHOLE", 0)
    bags.write(tmp_path / "bag", bags.drive(4))
    path = tmp_path / request.param

    def edit():
        before = inputs.fingerprint_input([path])
        file = max(path.iterdir(), key=lambda file: file.stat().st_size)
        content = bytearray(file.read_bytes())
        content[len(content) // 3] ^= 1
        file.write_bytes(content)
        assert inputs.fingerprint_input([path]).clouds == before.clouds

    return path, edit


def test_a_large_input_is_refused_after_an_edit_but_not_as_a_copy(large, detect, cli, spared):
    path, edit = large
    detect(path)
    assert "4 frames" in cli(*EXPORT).out
    copy = shutil.copytree(path, "copy", copy_function=shutil.copy)
    assert "4 frames" in cli(*EXPORT, "--clouds", copy).out
    edit()
    for command in (EXPORT, (*EXPORT, "--clouds", path.name), ("view", "out.jsonl", "-o", "a.png")):
        assert "have changed since out.jsonl" in spared(*command)


def test_a_large_input_is_not_finished_after_an_edit(large, cli, probe):
    path, edit = large
    cli("detect", path, "--model", probe, "-o", f"many/{path.name}.jsonl")
    command = "detect", path, "--model", probe, "--jobs", 1, "-o", "many"
    assert "finished earlier" in cli(*command).out
    edit()
    assert "finished earlier" not in cli(*command).out


def test_label_does_not_go_on_after_an_edit_of_a_large_input(large, cli, probe, monkeypatch):
    monkeypatch.setattr(FrameCache, "remove", lambda self: None)  # as if each run were killed
    path, edit = large
    command = "label", path, "--model", probe, "--force", "-o", "labels.jsonl"
    cli(*command)
    assert "Going on" in cli(*command).err
    edit()
    assert "Going on" not in cli(*command).err


@pytest.mark.parametrize("is_huge", [False, True])
def test_the_data_key_of_a_large_input_tells_an_edit(large, monkeypatch, is_huge):
    def compute_key(path):
        return recordings.compute_data_key([recordings.Recording(path, "out.jsonl")], DataOptions())

    path, edit = large
    if is_huge:
        monkeypatch.setattr(recordings, "_MAX_BYTES_READ_WHOLE", 1)
    before = compute_key(path)
    copy = shutil.copytree(path, Path("copy"), copy_function=shutil.copy)
    assert (compute_key(copy) == before) == (path.name == "bag" or not is_huge)
    edit()
    assert compute_key(path) != before


def test_clouds_that_were_copied_or_added_to_are_exported(scans, cli, refusal):
    (scans / "1.npy").touch()
    (scans / "notes.txt").write_text("rain")
    assert "4 frames" in cli(*EXPORT).out
    assert "4 frames" in cli(*EXPORT, "--clouds", shutil.copytree(scans, "copy")).out
    np.save(scans / "4.npy", scatter(4))
    assert "give --clouds" in refusal(*EXPORT)
    assert "4 frames" in cli(*EXPORT, "--clouds", "scans").out


def test_export_takes_a_window_and_names_a_folders_fault(scans, cli, refusal, tmp_path):
    cli(*EXPORT, "--start", 0.1, "--stride", 2)
    assert sorted(file.stem for file in (tmp_path / "tool/points").iterdir()) == ["1", "3"]
    assert "score" not in refusal("export", "scans", "--format", "csv", "-o", "a.csv")


@pytest.mark.parametrize(
    "command",
    [
        "detect",
        "label",
        "view",
        "export",
        "evaluate",
        "compare",
        "train",
        "doctor",
        "drive",
        "model optimize",
    ],
)
def test_every_command_takes_the_options_of_an_input(cli, command):
    wanted = {"--topic", "--tf-topic", "--columns", "--stamps", "--poses"}
    if command not in ("evaluate", "compare", "doctor"):
        wanted |= {"--start", "--duration", "--stride"}
    assert wanted <= set(cli(*command.split(), "--help").out.split())


def test_view_and_evaluate_see_the_detectors_points(scans, detect):
    crop = "ego_crop:=[-30,-30,-9,30,30,9]"
    seen = detect("scans", "-p", crop)[0]["points"]
    assert 0 < seen < len(scatter())
    with inputs.open_source([scans]) as source:
        reader = SceneReader(source, ["out.jsonl"], None, None, InputOptions(), 0)
        assert len(reader.read_one(0).points) == seen
    pairs = evaluate(
        "out.jsonl", "out.jsonl", EvaluationOptions(METRICS["nuscenes"], 200)
    ).whole_pairs
    assert len(load_pair_points(pairs, CloudInput())[0]) == seen


def test_an_export_has_the_points_of_all_lidars_of_the_run(tmp_path, detect, cli):
    messages = bags.drive(3)
    for _, kind, time, data in [m for m in messages if m[0] == "/points"]:
        stamp_ns, _ = cdr.read_header(data)
        messages.append(("/rear", kind, time + 1, cloud_bytes(stamp_ns, scatter(1)[:1500])))
    bag = bags.write(tmp_path / "bag", sorted(messages, key=lambda message: message[2]))
    assert len(detect(bag, "--topic", "/points", "--topic", "/rear")) == 3
    cli(*EXPORT)
    sizes = [len(np.load(file)) for file in (tmp_path / "tool/points").iterdir()]
    assert sizes == [len(scatter()) + 1500] * 3


def test_one_fingerprint_tells_each_change_of_an_input_and_no_other(scans, tmp_path):
    poses = tmp_path / "poses.csv"
    poses.write_text("1")

    def list_changes():
        nonlocal before
        then, before = before, inputs.fingerprint_input([scans, poses])
        return [name for name in then._fields if getattr(then, name) != getattr(before, name)]

    before = inputs.fingerprint_input([shutil.copytree(scans, tmp_path / "copy"), poses])
    for name in ("a.jsonl", "a.jsonl.run.json", "a.png"):
        (scans / name).write_text("a result")
    assert list_changes() == []
    np.save(scans / "2.npy", scatter(9))
    assert list_changes() == ["clouds"]
    (scans / "3.npy").rename(scans / "4.npy")
    assert list_changes() == ["names"]
    for file in (poses, scans / "labels.json"):
        file.write_text("2")
        assert list_changes() == ["texts"]
