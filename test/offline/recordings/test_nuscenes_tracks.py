"""Ids and velocities of nuScenes and T4, held to nuscenes-devkit."""

import json
from types import SimpleNamespace

import pytest
from support.clouds import scatter
from support.data_sets import WORLD, write_nuscenes

from transfusion_py.geometry.boxes import Boxes
from transfusion_py.geometry.transforms import from_euler
from transfusion_py.offline.recordings.inputs import open_data_set
from transfusion_py.offline.recordings.labels import LabelTable

SECONDS = [0, 0.5, 1.1, 2.9, 3.3, 7.0]  # the long gaps leave some velocities unknown


def test_ids_and_velocities_are_those_of_the_devkit(tmp_path):
    devkit = pytest.importorskip("nuscenes.nuscenes")
    car = Boxes.from_arrays([(9, 1, 1, 4, 2, 1.5, 0)], [1], points=99)
    egos = [from_euler(i * i, i, yaw=10 * i) for i in range(2 * len(SECONDS))]
    scans = [SimpleNamespace(points=scatter()[:9, :4], truth=car, world_from_base=e) for e in egos]
    folder = write_nuscenes(tmp_path, scans, t4=False) / "v1.0-mini"
    rows = json.loads((folder / "sample_annotation.json").read_text())[::2]
    for i, row in enumerate(rows):
        row.update(token=f"a{i}", prev=f"a{i - 1}" if i else "", next=f"a{i + 1}" if i < 5 else "")
    lone = rows[0] | {"token": "b", "next": "", "instance_token": "other"}
    tables = {
        "sample_annotation": [*rows, lone],
        "instance": [{"token": name, "category_token": "car"} for name in ("car", "other")],
        "sample": [
            {"token": f"s{i}", "scene_token": "scene", "timestamp": round(1e6 * seconds)}
            for i, seconds in enumerate(SECONDS)
        ],
    }
    for name, table in tables.items():
        (folder / f"{name}.json").write_text(json.dumps(table))
    oracle = SimpleNamespace(
        get=lambda name, token: next(r for r in tables[name] if r["token"] == token)
    )

    frames = list(open_data_set(tmp_path).truth(LabelTable()))
    for frame, row, ego in zip(frames, rows, egos[1::2], strict=True):
        expected = (WORLD @ ego)[:3, :3].T @ devkit.NuScenes.box_velocity(oracle, row["token"])
        assert frame.boxes.velocities[0] == pytest.approx(expected, nan_ok=True)
    assert [frame.boxes[0].vx is None for frame in frames] == [False] * 4 + [True] * 2
    assert len({frame.boxes[0].id for frame in frames} - {None}) == 1
    assert frames[0].boxes[1].id not in (None, frames[0].boxes[0].id)
    assert frames[0].boxes[1].vx is None
