import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import models
from support.clouds import flat_street, message, scatter

from transfusion_py import Config, Detector, Pipeline
from transfusion_py.errors import ConfigError, ModelError
from transfusion_py.geometry import transforms
from transfusion_py.network.models import find_model

CONFIG = Path(__file__).parents[2] / "config"


def test_without_a_name_the_builtin_model_comes_with_a_warning(caplog):
    assert find_model().is_builtin
    assert "transfusion model download" in caplog.text


@pytest.mark.parametrize("folder", ["ml_models/lidar_transfusion", "lidar_transfusion"])
@pytest.mark.parametrize("name", [None, "autoware"])
def test_autowares_model_is_found_in_either_folder(home, probe, folder, name, caplog):
    target = shutil.copytree(probe, home / "autoware_data" / folder)
    assert find_model(name).onnx_path == target / "transfusion.onnx"
    assert "no file that Autoware published" in caplog.text


def test_a_model_that_was_asked_for_never_gives_way(tmp_path, probe):
    for arguments in (
        {"model": tmp_path},
        {"model": "bultin"},
        {"onnx_path": tmp_path / "gone.onnx"},
    ):
        with pytest.raises(ModelError, match="There is no model at"):
            Detector.load(**arguments)
    with pytest.raises(ConfigError, match="Give only one"):
        Detector.load("builtin", onnx_path=probe / "transfusion.onnx")
    with pytest.raises(ConfigError, match="unresolved"):
        Detector.load(probe, onnx_path="$(env HOME)/a.onnx")


def test_a_folder_a_file_and_the_parameter_name_the_same_model(probe):
    file = probe / "transfusion.onnx"
    found = [
        d(scatter()).boxes
        for d in (Detector.load(probe), Detector.load(str(file)), Detector.load(onnx_path=file))
    ]
    assert found[0] == found[1] == found[2]
    assert [box.label for box in found[0]] == ["CAR"]


def test_the_later_source_of_a_parameter_wins(cli, tmp_path):
    folder = models.probe(tmp_path / "m", class_names=["BUS", "CAR", "CAR", "CAR", "CAR"])
    file = models.write_parameters(tmp_path / "p.yaml", class_names=["TRUCK"] * 5)
    steps = [[], ["--params", file], ["-p", "class_names:=[A,B,C,D,E]", "--params", file]]
    assert [
        cli("model", "info", folder, "--json", *step).json["class_names"][0] for step in steps
    ] == ["BUS", "TRUCK", "A"]
    assert Detector.load(folder, Config(score_threshold=0.5)).config.class_names[0] == "BUS"


def test_a_models_own_settings_beat_our_files_but_not_the_user(cli, tmp_path):
    own = {"circle_nms_dist_threshold": 0.2, "densification_num_past_frames": 0}
    folder = models.probe(tmp_path / "m", **own)
    ours = [word for file in sorted(CONFIG.glob("*.yaml")) for word in ("--params", file)]
    users = models.write_parameters(tmp_path / "p.yaml", circle_nms_dist_threshold=0.5)
    np.save(tmp_path / "cloud.npy", scatter())
    for options, expected in (
        (ours, [0.2, 0]),
        ([*ours, "--params", users], [0.5, 0]),
        (["-p", "densification_num_past_frames:=1"], [0.2, 1]),
    ):
        cli("detect", "cloud.npy", "--model", folder, "-o", "out.jsonl", "--force", *options)
        used = json.loads((tmp_path / "out.jsonl.run.json").read_text())["parameters"]
        assert [used[name] for name in own] == expected


def test_a_model_without_past_sweeps_still_gets_poses_and_deskewing(tmp_path):
    folder = models.probe(tmp_path, densification_num_past_frames=0)
    cloud = np.zeros(2000, [(name, "f4") for name in ("x", "y", "z", "intensity", "time")])
    cloud["x"], cloud["y"] = np.random.default_rng(0).uniform(-20, 20, (2, 2000))
    cloud["time"] = np.linspace(0, 0.1, 2000, endpoint=False)
    pipeline = Pipeline.load(folder, tracking=True)
    *_, result = [pipeline(cloud, i * 10**8, transforms.from_euler(x=i)) for i in range(1, 4)]
    assert (result.velocity_relative_to, result.stats["sweeps_used"]) == ("ground", 1)
    assert result.prepared.points[:, 0] == pytest.approx(cloud["x"] + 10 * cloud["time"], abs=0.02)


def test_autowares_files_load_unchanged_and_a_foreign_grid_is_refused(cli, refusal, probe):
    files = [word for file in sorted(CONFIG.glob("*.yaml")) for word in ("--params", file)]
    facts = cli("model", "info", probe, "--json", *files).json
    assert (facts["file"], facts["grid"], facts["bbox_pred0"]) == (
        str(probe / "transfusion.onnx"),
        [768, 768],
        [1, 8, 500],
    )
    assert "was trained with [-64.0" in refusal("model", "info", "builtin", *files)


def test_the_folders_own_remapping_applies(tmp_path):
    folder = models.probe(tmp_path)
    matrices = {
        "allow_remapping_by_area_matrix": [0, 0, 1, 0],
        "min_area_matrix": [0.0] * 4,
        "max_area_matrix": [99.0] * 4,
    }
    models.write_parameters(folder / "detection_class_remapper.param.yaml", **matrices)
    assert Detector.load(folder)(scatter()).boxes[0].label == "UNKNOWN"


def test_tensor_types_are_read_from_the_file(tmp_path, probe):
    wide = Detector.load(models.probe(tmp_path, integer="int64"))
    assert wide(scatter()).boxes == Detector.load(probe)(scatter()).boxes


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"names": ("cls_score0", "dir_cls_pred0", "bbox_pred0")}, "exchanged.* v2"),
        (
            {"names": ("scores", "bbox_pred0", "dir_cls_pred0")},
            "gives .*scores.* Export it with these names",
        ),
        ({"classes": 3}, "3 classes, but class_names has 5"),
        ({"classes": 3, "class_names": ["CAR"] * 3}, "yaw_norm_thresholds has 5"),
        ({"num_proposals": 200}, "500 proposals, but num_proposals is 200"),
        ({"integer": "int8"}, "its input num_points"),
    ],
)
def test_a_model_is_checked_at_load(tmp_path, options, words):
    with pytest.raises(ModelError, match=words):
        Detector.load(models.probe(tmp_path, **options))


def test_a_cut_file_is_refused(refusal, tmp_path):
    file = models.probe(tmp_path / "m") / "transfusion.onnx"
    file.write_bytes(file.read_bytes()[:5000])
    assert "Fetch or export it again" in refusal("model", "info", file)


def test_with_a_mount_boxes_come_back_in_the_clouds_frame(probe):
    points = scatter()
    lowered = np.column_stack([points[:, 1], 1 - points[:, 0], points[:, 2] - 2, points[:, 3]])
    (upright,) = Detector.load(probe)(points).boxes
    result = Detector.load(probe, mount=[1, 0, 2, 0, 0, 90])(message(lowered, frame_id="lidar"))
    (box,) = result.boxes
    assert result.frame_id == "lidar"
    assert (box.x, box.y, box.z, box.yaw) == pytest.approx(
        (upright.y, 1 - upright.x, upright.z - 2, upright.yaw - np.pi / 2), abs=1e-2
    )


def test_a_cloud_in_the_sensors_frame_is_levelled_without_a_warning(probe, caplog):
    detector = Detector.load(probe, execution_provider="cpu")
    for _ in range(2):
        detector(flat_street(1.8))
    assert detector.mount == pytest.approx((0, 0, 1.8, 0, 0, 0), abs=0.02)
    assert not caplog.messages


def test_without_auto_setup_a_cloud_in_the_sensors_frame_draws_one_warning(probe, caplog):
    for drop, warnings in ((0, 0), (1.8, 1)):
        detector = Detector.load(probe, execution_provider="cpu", auto_setup=False)
        for _ in range(2):
            detector(flat_street(drop))
        assert len(caplog.messages) == warnings
    assert "z = -1.8 m" in caplog.text
    assert 'mount="0,0,1.8,0,0,0"' in caplog.text
