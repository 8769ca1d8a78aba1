"""The launch files under the real `ros2 launch`, from a colcon build."""

import os
import shutil
from pathlib import Path

import pytest

pytest.importorskip("launch_ros")

from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python
from support import bags, installs, models, scenes
from support.clouds import cloud_bytes
from support.live import OBJECTS, stamp

from transfusion_py.ros.installed import required_class

XML = "lidar_transfusion.launch.xml"
AUTO = required_class("autoware_auto_perception_msgs", "DetectedObjects")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return installs.colcon_build(tmp_path_factory.mktemp("workspace"))


@pytest.fixture
def launch(bench, prefix):
    def start(file, **arguments):
        words = [f"{name.replace('__', '/')}:={value}" for name, value in arguments.items()]
        sourced = "bash", "-c", '. "$0" && exec "$@"', prefix.parent / "local_setup.bash"
        return bench.run(*sourced, "ros2", "launch", "transfusion_py", file, *words)

    return start


def values(bench, *names):
    return list(
        map(
            parameter_value_to_python,
            bench.call(GetParameters, "get_parameters", names=list(names)).values,
        )
    )


def test_with_no_argument_objects_come_out(bench, launch):
    process = launch("transfusion.launch.py")
    bench.connect(process, AUTO)
    assert bench.ask(0).header.frame_id == "base_link"
    assert "built-in" in process.log
    assert process.end() == 0
    assert "finished cleanly" in process.log


def test_a_bare_lidar_needs_only_arguments(bench, launch, probe, tmp_path):
    own = models.write_parameters(
        tmp_path / "own.yaml", score_threshold=0.4, densification_num_past_frames=3
    )
    arguments = {
        "mount": "0,0,2,0,0,0",
        "densification_num_past_frames": 0,
        "use_sim_time": "true",
        "log_level": "info",
    }
    process = launch(
        "transfusion.launch.py",
        model=probe,
        params_file=own,
        use_pointcloud_container="true",
        **arguments,
    )
    bench.connect(process, AUTO)
    assert bench.ask(0, cloud_bytes(stamp(0), frame_id="lidar"), pose=False).objects
    assert values(bench, "score_threshold", "use_sim_time", "onnx_path") == [
        0.4,
        True,
        str(probe / "transfusion.onnx"),
    ]
    assert "its own process" in process.log


@pytest.mark.parametrize("file", ["transfusion.launch.py", XML])
def test_the_arguments_of_autowares_include(bench, launch, probe, tmp_path, file):
    folder = shutil.copytree(probe, tmp_path / "data/lidar_transfusion")
    config = Path(__file__).parents[2] / "config"
    common = models.write_parameters(
        tmp_path / "common.yaml", diagnostics={"max_allowed_processing_time_ms": 77.0}
    )
    process = launch(
        file,
        input__pointcloud="/sensing/lidar/pointcloud",
        output__objects=OBJECTS,
        model_name="transfusion",
        model_path=folder,
        model_param_path=config / "transfusion.param.yaml",
        ml_package_param_path=folder / "transfusion_ml_package.param.yaml",
        class_remapper_param_path=config / "detection_class_remapper.param.yaml",
        common_param_path=common,
        use_pointcloud_container="true",
        pointcloud_container_name="/pointcloud_container",
    )
    bench.connect(
        process,
        required_class("autoware_perception_msgs", "DetectedObjects") if file == XML else AUTO,
    )
    assert bench.ask(0).objects[0].existence_probability == 0.75
    assert values(bench, "diagnostics.max_allowed_processing_time_ms", "engine_path") == [
        77.0,
        str(folder / "transfusion.engine"),
    ]
    assert "its own process" in process.log


@pytest.mark.parametrize("file", ["transfusion.launch.py", XML])
def test_a_model_named_by_path_never_gives_way(launch, probe, tmp_path, file):
    folder = shutil.copytree(probe, tmp_path / "lidar_transfusion")
    built = launch(file, data_path=tmp_path, build_only="true")
    assert built.popen.wait(90) == 0
    assert "finished cleanly" in built.log
    (folder / "transfusion.onnx").unlink()
    failed = launch(file, data_path=tmp_path)
    failed.popen.wait(90)
    assert f"There is no model at {folder}" in failed.log


def test_rviz_is_started_on_the_layout(launch, probe, tmp_path, monkeypatch):
    """A script that prints its arguments stands where RViz would be."""
    for path in ("share/ament_index/resource_index/packages/rviz2", "lib/rviz2/rviz2"):
        (file := tmp_path / "rviz" / path).parent.mkdir(parents=True)
        file.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/arguments')
        file.chmod(0o755)
    monkeypatch.setenv(
        "AMENT_PREFIX_PATH", f"{tmp_path / 'rviz'}:{os.environ['AMENT_PREFIX_PATH']}"
    )
    assert (
        launch("transfusion.launch.py", model=probe, rviz="true", build_only="true").popen.wait(90)
        == 0
    )
    option, layout, *_ = (tmp_path / "arguments").read_text().split()
    assert option == "-d"
    assert "/lidar_transfusion/debug/markers" in Path(layout).read_text()


def test_replay_records_and_ends_with_the_bag(launch, probe, detect, tmp_path):
    bag = bags.write(tmp_path / "my bag", bags.drive())
    assert (
        launch("replay.launch.py", bag=bag, model=probe, output=tmp_path / "live.jsonl").popen.wait(
            90
        )
        == 0
    )
    assert [line["objects"] for line in scenes.read(tmp_path / "live.jsonl")] == [
        line["objects"] for line in detect(bag)
    ]
    failed = launch("replay.launch.py", bag=tmp_path / "gone", model=probe)
    assert failed.popen.wait(90) != 0
    assert "There is nothing at" in failed.log
