"""`mount: auto`, the ground warning and `doctor` on tilted sensors."""

import json
import re

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import scenes
from support.data_sets import moved, tilted_street

from transfusion_py import Detector
from transfusion_py.errors import GroundError
from transfusion_py.geometry.boxes import BoxesAtStamp
from transfusion_py.geometry.ground import find_ground
from transfusion_py.geometry.transforms import from_euler
from transfusion_py.offline.recordings.jsonl import format_frame
from transfusion_py.offline.simulation import street, terrain


def without_hills(*arguments):
    """Kerbs, banks and grass stay."""
    profiles = terrain.build_random_terrain(*arguments)
    profiles[[terrain._ALONG, terrain._ACROSS]] = 0
    return profiles


def errors(ground, height, roll, pitch):
    ups = (from_euler(0, 0, *mount)[2, :3] for mount in (ground, (height, roll, pitch)))
    return abs(ground.height - height), np.degrees(np.arccos(min(np.dot(*ups), 1)))


@pytest.mark.parametrize("view", [360, 70])
@pytest.mark.parametrize(
    "mount", [(0.3, 0, 0), (1.9, 0, 30), (1.9, -30, 10), (1.2, 180, 5), (4.0, 5, -20), (8.0, 0, 25)]
)
def test_the_mount_is_found_within_half_a_degree_and_5_cm(mount, view, monkeypatch):
    if mount[0] > 2:  # the nearest ground in view is then far away, where a hilly road is another
        monkeypatch.setattr(street, "build_random_terrain", without_hills)
    found = [
        errors(find_ground(tilted_street(*mount, seed, view=view)[0]), *mount) for seed in range(3)
    ]
    height_error, angle_error = np.median(found, axis=0)
    assert height_error < 0.05
    assert angle_error < 0.5


def test_a_wall_or_a_cloud_without_ground_is_refused(probe):
    wall = np.random.default_rng(0).uniform((5, -10, -1, 0), (5.02, 10, 4, 9), (20_000, 4))
    level, _ = tilted_street(1.9, 0, 0)
    for points in (wall, level[level[:, 2] > -1.2], level[:20]):
        with pytest.raises(GroundError, match="mount auto finds no ground: "):
            Detector.load(probe, mount="auto")(points)


@pytest.mark.slow
def test_a_tilted_cloud_scores_as_the_level_one_and_the_mount_can_be_reused(cli, tmp_path):
    tilted, truth = tilted_street(1.9, 8, 20)
    np.save(tmp_path / "tilted.npy", tilted)
    np.save(tmp_path / "level.npy", moved(tilted, from_euler(0, 0, 1.9, 8, 20)))
    (tmp_path / "truth.jsonl").write_text(
        format_frame(BoxesAtStamp(0, "base_link", truth), truth=True)
    )

    def run(name, *options):
        done = cli("detect", name, "--model", "builtin", "-o", "x.jsonl", "--force", *options)
        limits = "--max-range", 50, "--min-points", 5, "--json"
        ap = cli("evaluate", "x.jsonl", "truth.jsonl", *limits).json["classes"]["CAR"]["AP"]
        return ap, done.err, scenes.read(tmp_path / "x.jsonl")

    level_ap, _, _ = run("level.npy")
    ap, said, lines = run("tilted.npy", "--mount", "auto")
    assert ap > level_ap - 0.05 > 0.5
    mount = re.search(r"--mount (\S+)\. ", said)[1]
    stored = json.loads((tmp_path / "x.jsonl.run.json").read_text())["parameters"]["mount"]
    assert stored == list(map(float, mount.split(",")))
    assert run("tilted.npy", "--mount", mount)[2] == lines
    assert f"--mount {mount}" in run("tilted.npy", "-p", "auto_setup:=false")[1]
    assert run("tilted.npy")[2][0]["objects"] == lines[0]["objects"]
    assert f"mount {mount} from the ground" in cli("doctor", "tilted.npy", "--model", "builtin").out


def test_truth_without_a_frame_draws_a_warning_beside_a_mount(cli, detect, tmp_path):
    tilted, truth = tilted_street(1.9, 8, 20)
    np.save(tmp_path / "tilted.npy", tilted)
    (tmp_path / "truth.jsonl").write_text(format_frame(BoxesAtStamp(0, "", truth), truth=True))
    mounted, cure = ("tilted.npy", "--mount", "0,0,1.9,8,20,0"), "model_frame_id:=base_link"
    detect(*mounted)
    assert cure in cli("evaluate", "out.jsonl", "truth.jsonl").err
    detect(*mounted, "-p", cure)
    assert cure not in cli("evaluate", "out.jsonl", "truth.jsonl").err


def test_boxes_in_a_tilted_frame_stand_on_the_road(detect, tmp_path):
    np.save(tmp_path / "tilted.npy", tilted_street(1.9, 8, 20)[0])
    mount = "--mount", "0,0,1.9,8,20,40"
    (leaning,), (level,) = (
        detect("tilted.npy", *mount, *more) for more in ([], ["-p", "model_frame_id:=body"])
    )
    (ours,), (upright,) = leaning["objects"], level["objects"]
    assert (leaning["frame_id"], level["frame_id"], "roll" in upright) == ("lidar", "body", False)
    turn = Rotation.from_euler("xyz", [8, 20, 40], degrees=True)
    in_body = turn * Rotation.from_euler("xyz", [ours[name] for name in ("roll", "pitch", "yaw")])
    assert in_body.as_euler("xyz") == pytest.approx([0, 0, upright["yaw"]], abs=1e-5)
    centre = turn.apply([ours[axis] for axis in "xyz"]) + np.array([0, 0, 1.9])
    assert centre == pytest.approx([upright[axis] for axis in "xyz"], abs=1e-4)
