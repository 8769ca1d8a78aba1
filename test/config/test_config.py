import codecs
import re
from pathlib import Path

import numpy as np
import pytest
import yaml

from transfusion_py import Config
from transfusion_py.config.files import parse_assignment, read_parameters
from transfusion_py.errors import ConfigError

CONFIG = Path(__file__).parents[2] / "config"
PLAIN = "/**:\n  ros__parameters:\n    score_threshold: 0.25\n"


def read(tmp_path, content):
    path = tmp_path / "Größe と space.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_parameters(path)


def test_the_shipped_files_hold_every_default():
    shipped = {
        name: value
        for file in CONFIG.glob("*.param.yaml")
        for name, value in read_parameters(file).items()
    }
    assert shipped.pop("model") == "auto"
    assert Config(**shipped).as_dict() == Config().as_dict()
    unset = {name.partition(".")[0] for name in set(Config.names()) - set(shipped)}
    left_to_models = re.findall(r"# (\w+): (.*)", (CONFIG / "transfusion.param.yaml").read_text())
    for name, text in left_to_models:
        assert yaml.safe_load(text) == getattr(Config(), name)
        unset.remove(name)
    empty_lists = {"mount", "ego_crop", "extra_input_topics"}  # ROS cannot load one from a file
    assert unset == {"build_only", "detection_score_thresholds", *empty_lists}
    assert not any(getattr(Config(), name) for name in empty_lists)


def test_keywords_take_ros_names_and_numpy_values():
    config = Config(
        **{"diagnostics.max_allowed_processing_time_ms": 50}, voxel_size=np.array([0.32, 0.32, 10])
    )
    assert (config.max_allowed_processing_time_ms, config.grid_size) == (50.0, (576, 576))
    assert config.replace(score_threshold=np.float64(0.5)).as_dict(only_given=True).keys() == {
        "diagnostics.max_allowed_processing_time_ms",
        "voxel_size",
        "score_threshold",
    }


@pytest.mark.parametrize(
    ("name", "value", "allowed"),
    [
        ("trt_precision", "FP16", "'fp32', 'fp16' or 'int8'"),
        ("score_threshold", 1.5, "less than or equal to 1"),
        ("score_threshold", "high", "number"),
        ("score_threshold", True, "number"),
        ("iou_nms_threshold", float("nan"), "finite"),
        ("iou_nms_search_distance_2d", float("nan"), "finite"),
        ("yaw_norm_thresholds", [0.3, 1.0], "entry 1"),
        ("point_cloud_range", [0, 0, 0], "at least 6"),
        ("point_cloud_range", [9, 0, 0, 1, 1, 1], "below its maximum"),
        ("voxel_size", [0.001, 0.001, 10.0], "184320 x 184320 cells"),
        ("densification_num_past_frames", 10**6, "100"),
        ("cloud_capacity", 10**9, "50000000"),
        ("allow_remapping_by_area_matrix", [0, 0], "square"),
        ("min_area_matrix", [0.0, 0.0], "64 entries"),
        ("mount", [0.0, 0.0, 2.0], "six numbers"),
        ("sampling_offset", 5, "autoware_compat"),
    ],
)
def test_a_wrong_value_is_refused_with_its_name_and_what_is_allowed(name, value, allowed):
    with pytest.raises(ConfigError) as error:
        Config(**{name: value})
    assert name in str(error.value)
    assert allowed in str(error.value)
    assert str(value[-1] if isinstance(value, list) else value) in str(error.value)


def test_a_file_of_june_2024_loads_with_a_notice(tmp_path, caplog):
    old = (
        PLAIN
        + '    iou_nms_target_class_names: ["CAR"]\n    onnx_path: "$(var model_path)/transfusion.onnx"\n'
    )
    assert Config(**read(tmp_path, old)).score_threshold == 0.25
    (notice,) = caplog.messages
    assert "iou_nms_target_class_names is retired" in notice


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + PLAIN.replace("\n", "\r\n\r\n").encode(),
        PLAIN.encode("utf-16"),
        PLAIN.replace("0.25", "25e-2"),
        PLAIN.replace("/**", "lidar_transfusion"),
        PLAIN.replace("/**", "/perception/**"),
        "perception:\n  lidar_transfusion:\n    ros__parameters: {score_threshold: 0.25, use_sim_time: true}",
        "---\nother_node:\n  ros__parameters: {speed: 3, score_threshold: 0.9}\n" + PLAIN,
        PLAIN.replace("/**", "/lidar_transfusion") + PLAIN.replace("0.25", "0.9"),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content) == {"score_threshold": 0.25}


def test_integers_serve_as_doubles(tmp_path):
    text = (
        "/**: {ros__parameters: {score_threshold: 0, yaw_norm_thresholds: [0, 0, 0, 0, 0], "
        "voxel_size: [0.3, 0.3, 10], iou_nms_threshold: 1e-1}}"
    )
    config = Config(**read(tmp_path, text))
    values = (
        config.score_threshold,
        config.yaw_norm_thresholds[0],
        config.voxel_size[2],
        config.iou_nms_threshold,
    )
    assert repr(values) == "(0.0, 0.0, 10.0, 0.1)"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (PLAIN.replace("threshold", "treshold"), "line 3: .*Did you mean score_threshold"),
        (PLAIN.replace("0.25", "7"), "line 3: Parameter score_threshold is 7"),
        (PLAIN + "\tcloud_capacity: 3", "line 4"),
        (PLAIN.replace("/**", "other"), "sections for /other"),
        ("score_threshold: 0.25", "ros__parameters"),
        ("", "no parameters"),
        (b"\xff\x00\x01", "UTF-8"),
        ("a: " + "[" * 5000, "nesting"),
        ("a: &a [1, 1]\nb: [*a, *a]", "aliases"),
        ("#" * 300_000, "larger than"),
        ("a: !!python/object/apply:os.getcwd []", "constructor"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused_by_name(tmp_path, content, words):
    with pytest.raises(ConfigError, match=f"space.yaml.*{words}"):
        read(tmp_path, content)


def test_assignments():
    texts = [
        "score_threshold:=1e-1",
        "mount:=[0,0,2,0,0,0]",
        "intensity_field:=1",
        "drop_zero_points:=false",
    ]
    assert [parse_assignment(text)[1] for text in texts] == [0.1, [0, 0, 2, 0, 0, 0], "1", False]
    with pytest.raises(ConfigError, match="name:=value"):
        parse_assignment("score_threshold=0.3")
