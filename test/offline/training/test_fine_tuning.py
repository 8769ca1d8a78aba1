"""`train --data` from end to end."""

import signal
import subprocess
import sys
import time

import pytest

pytest.importorskip("torch")

from support import scenes

from transfusion_py import Detector
from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.training.checkpoint import Checkpoint

pytestmark = pytest.mark.heavy


@pytest.fixture
def drive(cli):
    cli("simulate", "-o", "drive", "--frames", 5, "--beams", 16)


@pytest.mark.usefixtures("drive")
def test_a_teachers_boxes_lead_to_a_model_and_can_be_given_back(cli, refusal, tmp_path):
    command = "train", "--data", "drive", "--rounds", 1, "-o"
    done = cli(*command, "mine", "--teacher", "builtin")
    card = (tmp_path / "mine/MODEL_CARD.md").read_text()
    for words in ("Before", "False positives a frame", "agreement with the teacher", "no better"):
        assert words in done.out
        assert words in card
    cli("detect", "drive", "--model", "mine", "-o", "x.jsonl")
    labels = "mine/model-labelled/drive.jsonl"
    assert len(scenes.read(tmp_path / labels)) == 5
    assert "model-labelled boxes" in cli(*command, "again", "--truth", labels, "--from", "mine").out
    assert "other data" in refusal(*command, "mine", "--truth", "drive.truth.jsonl")


@pytest.mark.usefixtures("drive")
def test_no_area_overrules_the_classes_that_ground_truth_taught(cli, tmp_path):
    def a_car_may_become():
        allowed = Detector.load(tmp_path / "mine").config.allow_remapping_by_area_matrix
        return {label.name for label in Label if allowed[len(Label) * Label.CAR + label]}

    command = "train", "--data", "drive", "--rounds", 1, "-o", "mine"
    cli(*command, "--truth", "drive.truth.jsonl")
    assert a_car_may_become() == {"TRAILER"}
    cli(*command, "--teacher", "builtin", "--force")
    assert a_car_may_become() == {"TRUCK", "TRAILER"}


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
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    rounds = Checkpoint.load(path).rounds_done
    assert f"after round {rounds}." in cli(*command, "--minutes", 0.1).err
    assert Checkpoint.load(path).share_done == 1
    assert sorted(file.name for file in path.parent.glob("[!.]*")) == [
        "MODEL_CARD.md",
        "checkpoint.pt",
        "detection_class_remapper.param.yaml",
        "transfusion.onnx",
        "transfusion_ml_package.param.yaml",
        "weights.pt",
    ]
