"""The checkpoints and weights that users stored with any release must open, and train on."""

import gzip
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support import scenes
from support.stored import STORED, unpack, unpack_drive

from transfusion_py import Config, Detector
from transfusion_py.cli import options
from transfusion_py.network.models import BUILTIN_FOLDER
from transfusion_py.offline.evaluation.learnt_frames import read_learnt_frames, write_learnt_frames
from transfusion_py.offline.outputs import record_files
from transfusion_py.offline.recordings.source import ReadOptions
from transfusion_py.offline.replay.options import TimeWindow
from transfusion_py.offline.training.options import DataOptions
from transfusion_py.offline.training.recipe import MODEL_PARAMETERS
from transfusion_py.offline.training.recorded.recordings import Recording, compute_data_key

CONFIG = Config(**MODEL_PARAMETERS)


@pytest.mark.heavy
def test_a_checkpoint_of_format_1_keeps_its_first_stage_and_trains_on(cli, tmp_path):
    """The stored one is after the first of two rounds. Most values are 0, so that it packs well."""
    torch = pytest.importorskip("torch")
    from transfusion_py.offline.training.checkpoint import Checkpoint, read_weights

    (tmp_path / "old").mkdir()
    path = tmp_path / "old/checkpoint.pt"
    path.write_bytes(gzip.decompress((STORED / "format_1/checkpoint.pt.gz").read_bytes()))
    old, new = torch.load(path, weights_only=True), Checkpoint.load(path)
    weights = read_weights(path.parent, CONFIG).items()
    first_stage = {
        name.partition(".")[2]: v for name, v in weights if not name.startswith("refiner")
    }
    assert all(torch.equal(first_stage[name], value) for name, value in old["best"][1].items())
    assert len(new.moments) == sum(len(optimiser["state"]) for optimiser in old["optimisers"])
    for name, moments in new.moments.items():
        assert {m.numel() for m in moments.values() if m.ndim} == {new.weights[name].numel()}
    assert "after round 1" in cli("train", "-o", "old").err
    assert Checkpoint.load(path).rounds_done == 2
    cli("model", "info", "old")


@pytest.fixture
def training(tmp_path, monkeypatch):
    """Unpacks a drive, its truth, and two folders of `train --data`, all in format 2.

    `stopped` was killed after the first of two rounds, and has lost its examples. `finished` has
    the same weights, and no ONNX file. The weights are rounded and most of the optimisers' state
    is 0, so that they pack well. objects.jsonl and the bag vision_msgs hold what `finished` found.
    """
    unpack("format_2/training.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)


def test_the_keys_that_checkpoints_hold_for_their_data_never_change(training):
    pytest.importorskip("torch")
    from transfusion_py.offline.training.legacy.migration import (
        compute_version_1_key,
        compute_version_2_key,
    )

    plain = [Recording(Path("drive"), "drive.truth.jsonl")], DataOptions()
    every_option = (
        [Recording(Path("drive"), f"{STORED}/format_2/vision_msgs:/objects")],
        DataOptions(
            options.collect_parameters(
                [STORED / "format_2/thresholds.yaml"], ["ego_crop:=[0,-1,0,1,1,2]"], "0,0,0,0,0,0"
            ),
            ReadOptions("/sensing/lidar/pointcloud", ("/tf",)),
            TimeWindow(0.1, 2.0, 2),
            ("dropout:0.1",),
            3,
            ("van=TRUCK",),
        ),
    )
    assert compute_version_1_key(*plain) == "dc15fe48a598d890"
    assert compute_version_1_key(*every_option) == "8b2b782590a65b86"
    for reading in (ReadOptions("/other"), ReadOptions(stamps="names")):
        other = replace(plain[1], reading=reading)
        assert compute_version_1_key(plain[0], other) != "dc15fe48a598d890"
    assert compute_version_2_key(*plain) == "2:b050a79c1b1ef234"
    assert compute_version_2_key(*every_option) == "2:d17f51ce72448abf"
    assert [compute_data_key(*data) for data in (plain, every_option)] == [
        "3:50afd3ade5b9c499",
        "3:06dbaa4f741b05ba",
    ]


@pytest.mark.heavy
def test_a_checkpoint_of_a_run_with_data_resumes(cli, refusal, training):
    pytest.importorskip("torch")
    from transfusion_py.offline.training.checkpoint import Checkpoint

    command = "train", "--data", "drive", "--truth", "drive.truth.jsonl", "-o", "stopped"
    assert "other data" in refusal(*command, "--stride", 2)
    before = Path("stopped/checkpoint.pt").read_bytes()
    Path("stopped/MODEL_CARD.md").write_text("has no hash")
    shutil.copy(BUILTIN_FOLDER / "refiner.onnx", "stopped")
    record_files(Path("stopped"), [Path("stopped/refiner.onnx")])
    assert "after round 1" in cli(*command).err
    assert not list(Path("stopped").glob("refiner*"))  # The dense network has one graph.
    assert Path("stopped/checkpoint.pt.kept-1").read_bytes() == before
    assert Path("stopped/MODEL_CARD.md.kept-1").read_text() == "has no hash"
    assert Checkpoint.load(Path("stopped/checkpoint.pt")).rounds_done == 2
    assert Detector.load("stopped").config.grid_size == (512, 512)


@pytest.mark.heavy
def test_a_run_that_learnt_from_the_builtin_teacher_resumes(cli, training):
    """Its labels are stored, and the key is the one that the release gave them."""
    pytest.importorskip("torch")
    from transfusion_py.offline.training.checkpoint import Checkpoint

    labels = shutil.copytree(STORED / "format_2/model-labelled", Path("stopped/model-labelled"))
    state = Checkpoint.load(Path("stopped/checkpoint.pt"))
    state.origin["data"], state.share_done = "426fabc0398b80d3", 1.0
    state.save(Path("stopped/checkpoint.pt"))
    done = cli("train", "--data", "drive", "--teacher", "builtin", "-o", "stopped")
    assert "model-labelled earlier" in done.err
    assert "ended earlier" in done.err
    assert scenes.read(labels / "drive.jsonl") == scenes.read(
        STORED / "format_2/model-labelled/drive.jsonl"
    )


@pytest.mark.heavy
def test_weights_of_format_2_give_the_boxes_that_they_gave(detect, training):
    pytest.importorskip("torch")
    from transfusion_py.offline.training.checkpoint import build_network, read_weights
    from transfusion_py.offline.training.model_folder import write_parameters

    folder = Path("finished")
    build_network(CONFIG, read_weights(folder, CONFIG)).export(folder)
    write_parameters(MODEL_PARAMETERS, folder / "transfusion_ml_package.param.yaml")
    stored = scenes.read(STORED / "format_2/objects.jsonl")
    for now, then in zip(detect("drive", model=folder), stored, strict=True):
        assert now["objects"] == [pytest.approx(item, abs=1e-3) for item in then["objects"]]


@pytest.fixture
def training_3(tmp_path, monkeypatch):
    """Unpacks the drive, and three folders of `train --data` in format 3.

    `stopped` had the truth and `self_taught` had no labels. Both were killed after the first of two
    rounds, and have lost their examples. Their weights are rounded, and most of the optimisers'
    state is 0. `finished` has lost its three large files.
    """
    unpack_drive(tmp_path)
    unpack("format_3/training.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("folder", "labels"),
    [("stopped", ("--truth", "drive.truth.jsonl")), ("self_taught", ("--teacher", "builtin"))],
)
def test_a_checkpoint_of_format_3_keeps_every_value_and_resumes(cli, training_3, folder, labels):
    torch = pytest.importorskip("torch")
    from transfusion_py.offline.training.checkpoint import Checkpoint

    path = Path(folder, "checkpoint.pt")
    old, new = torch.load(path, weights_only=True), Checkpoint.load(path)
    assert all(torch.equal(new.weights[name], value) for name, value in old["weights"].items())
    assert new.moments.keys() == old["moments"].keys()
    assert not new.recipe.auto_setup
    assert "after round 1" in cli("train", "--data", "drive", *labels, "-o", folder).err
    resumed = Checkpoint.load(path)
    assert resumed.rounds_done == 2
    cli("model", "info", folder)

    # It began with built-in weights that are gone, so today's must take no part in its average.
    written = torch.load(Path(folder, "weights.pt"), weights_only=True)
    name = "backbone.stem.0.0.weight"
    tuned = resumed.best_weights[name]
    assert torch.equal(written[name], (tuned + old["weights"][name]) / 2)
    card = Path(folder, "MODEL_CARD.md").read_text()
    assert "own weights after round 1" in card or folder == "self_taught"


@pytest.mark.heavy
@pytest.mark.parametrize("version", [3, 4])
def test_a_resumed_run_has_the_weights_that_it_started_from(training_3, version):
    torch = pytest.importorskip("torch")
    from transfusion_py.offline.training.options import TrainOptions
    from transfusion_py.offline.training.start import (
        StartingModel,
        create_checkpoint,
        resume_checkpoint,
    )

    path, run = Path("stopped/checkpoint.pt"), TrainOptions(Path("stopped"), start="builtin")
    then = StartingModel.load(str(STORED / "format_3/model"), 0)
    if version == 3:  # The user names a copy of the built-in model of that time.
        content = torch.load(path, weights_only=True)
        del content["origin"]["data"]
        torch.save(content, path)
        now = then
    else:
        then = replace(then, folder=BUILTIN_FOLDER, parameters={"iou_nms_threshold": 0.3})
        create_checkpoint(run, then).save(path)
        now = StartingModel(BUILTIN_FOLDER, "another", {}, {}, {})
    state = resume_checkpoint(path, run, now, None)
    assert (state.start_round, state.parameters) == (0, then.parameters)
    assert all(torch.equal(state.start_weights[name], w) for name, w in then.weights.items())


@pytest.mark.heavy
def test_training_starts_from_the_weights_of_format_3(cli, training_3):
    pytest.importorskip("torch")
    data = "--data", "drive", "--truth", "drive.truth.jsonl"
    cli("train", *data, "--from", STORED / "format_3/model", "--rounds", 1, "-o", "mine")
    assert "36 CAR" in cli("detect", "drive", "--model", "mine", "-o", "out.jsonl").out


def test_the_list_of_learnt_frames_opens(training_3):
    (learnt,) = read_learnt_frames(Path("finished"))
    assert (learnt.path, len(learnt.frames)) == ("/data/drive", 3)


def test_that_list_knows_its_moved_recording_after_it_was_written_again(
    training_3, cli, detect, probe
):
    model = shutil.copytree(probe, Path("model"))
    write_learnt_frames(model, read_learnt_frames(Path("finished")))  # as `train --from` does
    detect("drive", model=model)
    assert "learnt from 3 of" in cli("evaluate", "out.jsonl", "drive.truth.jsonl").err
