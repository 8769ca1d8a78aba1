"""What users stored with any release must open. Never rewrite the files in stored/; add a folder."""

import gzip
import json
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
from support import bags, scenes

from transfusion_py import Config, Detector
from transfusion_py.cli import options
from transfusion_py.errors import OutputError
from transfusion_py.offline.evaluation.detection_sets import read_detection_set
from transfusion_py.offline.evaluation.labels import parse_label
from transfusion_py.offline.recordings.guard import OutputGuard
from transfusion_py.offline.recordings.locks import release_locks
from transfusion_py.offline.recordings.run_record import FORMAT_VERSION, get_recorded_input
from transfusion_py.offline.recordings.source import ReadOptions
from transfusion_py.offline.replay.selection import TimeWindow
from transfusion_py.offline.training.model_folder import ModelFolder
from transfusion_py.offline.training.recipe import MODEL_PARAMETERS
from transfusion_py.offline.training.recorded.data_key import compute_data_key, matches_version_1
from transfusion_py.offline.training.recorded.recordings import InputOptions, Recording
from transfusion_py.offline.training.recorded.teacher import Teacher

STORED = Path(__file__).parent / "stored"
CONFIG = Config(**MODEL_PARAMETERS)
VERSIONS = [STORED / f"format_{version}" for version in range(1, FORMAT_VERSION + 1)]


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", ["objects.jsonl", "objects"])
def test_outputs_and_their_records_open_whole(folder, name):
    side, lines = (
        read_detection_set(str(folder / name), parse_label),
        scenes.read(folder / "objects.jsonl"),
    )
    assert [(f.stamp_ns, f.status) for f in side.frames] == [
        (x["stamp_ns"], x["status"]) for x in lines
    ]
    assert {line["status"] for line in lines} == {"ok", "dropped"}
    for frame, line in zip(side.frames, lines, strict=True):
        assert [box._asdict() for box in frame.boxes] == [
            pytest.approx(item) for item in line["objects"]
        ]
    assert side.config.grid_size == (768, 768)
    assert get_recorded_input(side.record)[0] == [Path("/data/drive")]
    assert side.record["timings"]["total_ms"]["median"] > 0


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_model_folder_gives_what_it_gave(folder, detect, tmp_path):
    lines = detect(
        bags.write(tmp_path / "bag", bags.drive(3)),
        "--perturb",
        "frame-drop:0.4",
        model=folder / "model",
    )
    for now, then in zip(lines, scenes.read(folder / "objects.jsonl"), strict=True):
        assert now == {
            **then,
            "objects": [pytest.approx(item, abs=1e-4) for item in then["objects"]],
        }


def test_a_record_of_a_later_release_costs_only_itself(tmp_path, caplog):
    shutil.copy(VERSIONS[0] / "objects.jsonl", tmp_path)
    (tmp_path / "objects.jsonl.run.json").write_text(
        json.dumps({"format_version": FORMAT_VERSION + 1})
    )
    assert len(read_detection_set(str(tmp_path / "objects.jsonl"), parse_label).frames) == 3
    assert "later release" in caplog.text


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
    """Unpacks a drive, its truth, and two folders of `train --data`, all of release 12215c1.

    `stopped` was killed after the first of two rounds, and has lost its examples. `finished` has
    the same weights, and no ONNX file. The weights are rounded and most of the optimisers' state
    is 0, so that they pack well. objects.jsonl and the bag vision_msgs hold what `finished` found.
    """
    with tarfile.open(STORED / "format_2/training.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "text"), [("tilted.jsonl", "tilted.jsonl"), ("vision_msgs", "objects.jsonl")]
)
def test_tilted_boxes_and_a_vision_msgs_bag_open_whole(name, text):
    found = read_detection_set(str(STORED / "format_2" / name), parse_label)
    lines = scenes.read(STORED / "format_2" / text)
    for frame, line in zip(found.frames, lines, strict=True):
        assert frame.stamp_ns == line["stamp_ns"]
        for box, tilt, item in zip(frame.boxes, frame.boxes.tilts, line["objects"], strict=True):
            stored = {"roll": 0, "pitch": 0, **item}
            read = {**box._asdict(), "roll": tilt[0], "pitch": tilt[1]}
            assert read == pytest.approx(stored, abs=1e-5)
    assert found.record["frames"] == len(lines) == 4


def test_fitted_thresholds_still_apply(detect, training):
    fitted = detect("drive", "--params", STORED / "format_2/thresholds.yaml", model="builtin")
    config = read_detection_set("out.jsonl", parse_label).config
    assert config.distance_bin_upper_limits == (25, 50, 90, 200)
    cars = [item["score"] for line in fitted for item in line["objects"] if item["label"] == "CAR"]
    assert min(cars) >= 0.4552
    assert "[0.4552, 0.1161, 0.1028, 0.1086]" in json.dumps(config.as_dict())


def test_the_keys_that_checkpoints_hold_for_their_data_never_change(training):
    plain = [Recording(Path("drive"), "drive.truth.jsonl")], InputOptions()
    every_option = (
        [Recording(Path("drive"), f"{STORED}/format_2/vision_msgs:/objects")],
        InputOptions(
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
    assert matches_version_1("dc15fe48a598d890", *plain)
    assert matches_version_1("8b2b782590a65b86", *every_option)
    for reading in (ReadOptions("/other"), ReadOptions(stamps="names")):
        other = replace(plain[1], reading=reading)
        assert not matches_version_1("dc15fe48a598d890", plain[0], other)
    assert [compute_data_key(*data) for data in (plain, every_option)] == [
        "2:b050a79c1b1ef234",
        "2:d17f51ce72448abf",
    ]


@pytest.mark.heavy
def test_a_checkpoint_of_a_run_with_data_resumes(cli, refusal, training):
    pytest.importorskip("torch")
    from transfusion_py.offline.training.checkpoint import Checkpoint

    command = "train", "--data", "drive", "--truth", "drive.truth.jsonl", "-o", "stopped"
    assert "other data" in refusal(*command, "--stride", 2)
    assert "after round 1" in cli(*command).err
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


def test_force_recognises_what_the_release_wrote(cli, probe, training):
    stored = shutil.copytree(STORED / "format_2", Path("stored"), copy_function=shutil.copyfile)
    for name in ("objects.jsonl", "vision_msgs"):
        cli("detect", "drive", "--model", probe, "-o", stored / name, "--force")
    cli(
        "evaluate",
        stored / "tilted.jsonl",
        "drive.truth.jsonl",
        "--write-thresholds",
        stored / "thresholds.yaml",
    )
    guard, teacher = OutputGuard([], force=True), Teacher(str(probe), InputOptions())
    try:
        for name in ("finished", "stopped"):
            ModelFolder(Path(name), guard)
        teacher.plan([Path("drive")], stored, guard, force=True)
        lines = scenes.read(stored / "model-labelled/drive.jsonl")
        del lines[0]["objects"][0]
        scenes.write(stored / "model-labelled/drive.jsonl", lines)
        with pytest.raises(OutputError, match="your corrections"):
            teacher.plan([Path("drive")], stored, guard, force=True)
        with Path("finished/transfusion_ml_package.param.yaml").open("a") as file:
            file.write("# tuned by hand\n")
        with pytest.raises(OutputError, match="other things"):
            ModelFolder(Path("finished"), guard)
    finally:
        release_locks()


@pytest.mark.heavy
def test_weights_of_format_2_give_the_boxes_that_they_gave(detect, training):
    pytest.importorskip("torch")
    from transfusion_py.offline.training.checkpoint import build_network, read_weights
    from transfusion_py.offline.training.export import export

    folder = Path("finished")
    export(build_network(CONFIG, read_weights(folder, CONFIG)), MODEL_PARAMETERS, folder)
    stored = scenes.read(STORED / "format_2/objects.jsonl")
    for now, then in zip(detect("drive", model=folder), stored, strict=True):
        assert now["objects"] == [pytest.approx(item, abs=1e-3) for item in then["objects"]]
