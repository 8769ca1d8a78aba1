"""What users stored with any release must open. Never rewrite the files in stored/; add a folder."""

import json
import shutil
from pathlib import Path

import pytest
from support import bags, scenes

from transfusion_py.offline.evaluation.labels import unfolded
from transfusion_py.offline.evaluation.sides import read_side
from transfusion_py.offline.recordings.run_record import FORMAT_VERSION

STORED = Path(__file__).parent / "stored"
VERSIONS = [STORED / f"format_{version}" for version in range(1, FORMAT_VERSION + 1)]


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", ["objects.jsonl", "objects"])
def test_outputs_and_their_records_open_whole(folder, name):
    side, lines = read_side(str(folder / name), unfolded), scenes.read(folder / "objects.jsonl")
    assert [(f.stamp_ns, f.status) for f in side.frames] == [
        (x["stamp_ns"], x["status"]) for x in lines
    ]
    assert {line["status"] for line in lines} == {"ok", "dropped"}
    for frame, line in zip(side.frames, lines, strict=True):
        assert [box._asdict() for box in frame.boxes] == [
            pytest.approx(item) for item in line["objects"]
        ]
    assert (side.config.grid_size, side.inputs) == ((768, 768), [Path("/data/drive")])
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
    assert len(read_side(str(tmp_path / "objects.jsonl"), unfolded).frames) == 3
    assert "later release" in caplog.text
