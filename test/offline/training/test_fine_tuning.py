"""`train --data` from end to end."""

import json
import re
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from support import scenes

pytest.importorskip("torch")

import torch
from markdown_it import MarkdownIt

from transfusion_py import Detector
from transfusion_py.cli import terminal
from transfusion_py.errors import SetupError
from transfusion_py.geometry.boxes import Label
from transfusion_py.network.models import BUILTIN_FOLDER
from transfusion_py.offline.training.checkpoint import Checkpoint, initialize_weights, read_weights
from transfusion_py.offline.training.model_folder import write_parameters
from transfusion_py.offline.training.options import DataOptions, TrainOptions
from transfusion_py.offline.training.recipe import FINE_TUNING, MODEL_PARAMETERS, build_model_config
from transfusion_py.offline.training.train import train

pytestmark = pytest.mark.heavy


@pytest.fixture
def drive(cli):
    cli("simulate", "-o", "drive", "--frames", 5, "--beams", 16)


def assert_weights_are_averaged(folder, start_folder):
    config = build_model_config()
    written, start = read_weights(folder, config), read_weights(start_folder, config)
    tuned = Checkpoint.load(folder / "checkpoint.pt").weights
    changed = [n for n, w in tuned.items() if w.is_floating_point() and not w.equal(start[n])]
    assert changed
    assert all(torch.equal(written[name], (tuned[name] + start[name]) / 2) for name in changed)


@pytest.mark.usefixtures("drive")
def test_a_teachers_boxes_lead_to_a_model_and_corrections_are_kept(cli, spared, tmp_path):
    def list_classes_a_car_may_become():
        allowed = Detector.load(tmp_path / "mine").config.allow_remapping_by_area_matrix
        return {label.name for label in Label if allowed[len(Label) * Label.CAR + label]}

    name = "<img src=x>|[a](b)"
    (tmp_path / "drive").rename(tmp_path / name)
    command = "train", "--data", name, "--rounds", 1, "-o", "mine"
    cli(*command, "--truth", "drive.truth.jsonl")
    assert list_classes_a_car_may_become() == {"TRAILER"}  # ground truth has taught the rest
    cli("detect", name, "--model", "mine", "-o", "x.jsonl")
    assert "learnt from" in "".join(cli("evaluate", "x.jsonl", "drive.truth.jsonl")[1:])
    assert "other data" in spared(*command, "--teacher", "builtin")

    (tmp_path / "mine/notes.txt").write_text("mine")
    done = cli(*command, "--teacher", "builtin", "--force")
    assert list_classes_a_car_may_become() == {"TRUCK", "TRAILER"}
    assert_weights_are_averaged(tmp_path / "mine", BUILTIN_FOLDER)
    card = (tmp_path / "mine/MODEL_CARD.md").read_text()
    for text in (done.out, card):
        assert all(words in text for words in ("no verdict", "export --pick 30"))
        assert not re.search("The new model is|1[.]000", text)
    page = MarkdownIt("commonmark").enable("table").render(card)
    assert "<td>&lt;img src=x&gt;|[a](b)</td>" in page
    assert not re.search("<(img|a) ", page)

    labels = tmp_path / f"mine/model-labelled/{name}.jsonl"
    labels.write_text(labels.read_text().replace('"CAR"', '"BUS"', 1))
    other_teacher = "--teacher", "builtin", "-p", "score_threshold:=0.2", "--force"
    assert "your corrections" in spared(*command, *other_teacher)
    assert "other data" in spared(*command, "--truth", labels)
    assert (tmp_path / "mine/notes.txt").read_text() == "mine"


@pytest.mark.usefixtures("drive")
def test_a_model_keeps_its_starts_parameters_and_is_scored_as_the_detector_runs_it(cli, tmp_path):
    start = shutil.copytree(BUILTIN_FOLDER, tmp_path / "start")
    own = {"densification_num_past_frames": 2, "circle_nms_dist_threshold": 9.0}
    write_parameters({**MODEL_PARAMETERS, **own}, start / "transfusion_ml_package.param.yaml")
    lines = scenes.read(tmp_path / "drive.truth.jsonl")
    for line in lines:
        cars = [item for item in line["objects"] if item["label"] == "CAR" and item["points"] > 30]
        for few, doubtful in zip(cars[::4], cars[1::4], strict=False):
            few["points"], doubtful["doubtful"] = 4, True
    scenes.write(tmp_path / "drive.truth.jsonl", lines)
    data = DataOptions()
    options = TrainOptions(
        Path("mine"), (Path("drive"),), ("drive.truth.jsonl",), None, data, "start", rounds=1
    )
    card = train(options, terminal)
    assert Detector.load("mine").config.as_dict().items() >= own.items()

    for name, model in (("before", "start"), ("after", "mine")):
        cli("detect", "drive", "--start", 0.35, "--model", model, "-o", f"{name}.jsonl")
    limits = "--max-range", 50, "--min-points", 5, "--against", "before.jsonl", "--json"
    figures = json.loads(cli("evaluate", "after.jsonl", "drive.truth.jsonl", *limits).out)
    ours, theirs = (each["classes"]["CAR"] for each in (card.changes, figures["against"]))
    assert ours["truth"] == theirs["truth"]
    for side in ("value", "other"):
        assert 0 < ours["recall"][side] == theirs["recall"][side] < 0.7  # the wide NMS costs cars
        assert ours["precision"][side] == theirs["precision"][side]


def test_a_full_disk_is_one_line_and_keeps_the_checkpoint(refusal, full_disk, tmp_path):
    path = tmp_path / "mine/checkpoint.pt"
    path.parent.mkdir()
    recipe = replace(FINE_TUNING, rounds=1, examples_per_round=1, examples_per_scene=1)
    Checkpoint(recipe, initialize_weights(build_model_config(), 0)).save(path)
    before = path.read_bytes()
    with full_disk(len(before) // 2):
        assert "Cannot write" in refusal("train", "-o", "mine")
    assert [file.read_bytes() for file in path.parent.glob("[!.]*")] == [before]


def test_a_missing_exporter_is_said_before_the_training(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "needs onnxscript" in refusal("train", "-o", "mine")


def test_an_old_pytorch_loads_nothing(refusal, monkeypatch):
    monkeypatch.setattr("torch.__version__", "2.9.1+cpu")
    monkeypatch.setattr("torch.load", pytest.fail)
    assert "2.10 or later" in refusal("train", "--from", "builtin", "-o", "mine")
    with pytest.raises(SetupError, match="can run code"):
        read_weights(BUILTIN_FOLDER, build_model_config())


@pytest.mark.usefixtures("drive")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_it_goes_on_after_a_signal(cli, tmp_path, number):
    command = ["train", "--data", "drive", "--truth", "drive.truth.jsonl", "-o", "mine"]
    path = tmp_path / "mine/checkpoint.pt"
    with subprocess.Popen(
        [sys.executable, "-m", "transfusion_py", *command], stderr=subprocess.PIPE, text=True
    ) as process:
        while process.poll() is None and not path.exists():
            time.sleep(0.1)
        second = cli(*command, "--stride", 2, "--force", check=False)
        process.send_signal(number)
        assert "Another transfusion command" in second.error
        assert "Traceback" not in process.communicate()[1]
    rounds = Checkpoint.load(path).rounds_done
    assert f"after round {rounds}." in cli(*command, "--minutes", 0.1).err
    assert Checkpoint.load(path).share_done == 1
    assert sorted(file.name for file in path.parent.iterdir()) == [
        ".transfusion-files.json",
        "MODEL_CARD.md",
        "checkpoint.pt",
        "detection_class_remapper.param.yaml",
        "learnt_frames.json",
        "refiner.onnx",
        "transfusion.onnx",
        "transfusion_ml_package.param.yaml",
        "weights.pt",
    ]
