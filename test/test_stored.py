"""What users stored with any release must open. Never rewrite the files in stored/; add a folder."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
from support import bags, scenes

from transfusion_py.offline.evaluation.detection_sets import read_detection_set
from transfusion_py.offline.evaluation.labels import parse_label
from transfusion_py.offline.recordings.run_record import FORMAT_VERSION, recorded_input

STORED = Path(__file__).parent / "stored"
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
    assert recorded_input(side.record)[0] == [Path("/data/drive")]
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
    from transfusion_py.offline.training.checkpoint import Checkpoint, weights_in

    (tmp_path / "old").mkdir()
    path = tmp_path / "old/checkpoint.pt"
    path.write_bytes(gzip.decompress((STORED / "format_1/checkpoint.pt.gz").read_bytes()))
    old, new = torch.load(path, weights_only=True), Checkpoint.load(path)
    weights = weights_in(path.parent).items()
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
