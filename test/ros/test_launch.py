"""The launch files under the real `ros2 launch`, from a colcon build."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

pytest.importorskip("launch_ros")

from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python
from sensor_msgs.msg import PointCloud2
from support import bags, installs, models, scenes
from support.clouds import cloud_bytes
from support.data_sets import tilted_street
from support.live import CLOUDS, OBJECTS, stamp

from transfusion_py.network import published
from transfusion_py.ros.installed import require_message_class

XML = "lidar_transfusion.launch.xml"
AUTO = require_message_class("autoware_auto_perception_msgs", "DetectedObjects")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return installs.colcon_build(tmp_path_factory.mktemp("workspace"))


@pytest.fixture
def launch(bench, prefix):
    def start(*file, hide=(), **arguments):
        file = file if isinstance(file[0], Path) else ("transfusion_py", *file)
        words = [f"{name.replace('__', '/')}:={value}" for name, value in arguments.items()]
        sourced = "bash", "-c", '. "$0" && exec "$@"', prefix.parent / "local_setup.bash"
        active = "env", f"PATH={Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return bench.run(*active, *sourced, "ros2", "launch", *file, *words, hide=hide)

    return start


def values(bench, *names, node="/lidar_transfusion"):
    return list(
        map(
            parameter_value_to_python,
            bench.call(GetParameters, "get_parameters", node, names=list(names)).values,
        )
    )


def test_with_no_argument_objects_come_out(bench, launch):
    process = launch("transfusion.launch.py")
    bench.connect(process, AUTO)
    bench.listen(PointCloud2, "/obstacles")
    bench.until(lambda: bench.ros.count_publishers("/obstacles"))
    bench.pass_time(0.4)
    assert bench.ask(0).header.frame_id == "base_link"
    assert bench.until(lambda: bench.heard["/obstacles"])[0].header.frame_id == "base_link"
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
        require_message_class("autoware_perception_msgs", "DetectedObjects")
        if file == XML
        else AUTO,
    )
    assert bench.ask(0).objects[0].existence_probability == 0.75
    assert values(bench, "diagnostics.max_allowed_processing_time_ms", "engine_path") == [
        77.0,
        str(folder / "transfusion.engine"),
    ]
    assert "its own process" in process.log


@pytest.mark.parametrize("file", ["transfusion.launch.py", XML])
@pytest.mark.parametrize("users", [{}, {"circle_nms_dist_threshold": 0.5}])
def test_a_models_own_settings_beat_our_files_but_not_the_users(
    bench, launch, tmp_path, file, users
):
    own = {"circle_nms_dist_threshold": 0.2, "densification_num_past_frames": 0}
    arguments = {"model_path": models.probe(tmp_path / "model", **own)}
    if users:
        arguments["model_param_path"] = models.write_parameters(tmp_path / "users.yaml", **users)
    bench.connect(launch(file, **arguments), None)
    assert values(bench, *own) == list((own | users).values())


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


def test_one_line_is_enough_for_a_tilted_lidar_without_tf_or_autoware(bench, launch):
    hidden = "autoware_perception_msgs", "autoware_auto_perception_msgs"
    process = launch(
        "transfusion.launch.py",
        hide=hidden,
        input__pointcloud=CLOUDS,
        input_reliability="reliable",
    )
    bench.connect(process, require_message_class("vision_msgs", "Detection3DArray"))
    answer = bench.ask(0, cloud_bytes(stamp(0), tilted_street(1.9, 5, 20)[0], "lidar"), pose=False)
    assert [d.results[0].hypothesis.class_id for d in answer.detections].count("CAR") >= 3


def test_an_argument_beats_every_file_and_a_near_miss_is_named(bench, launch, probe, tmp_path):
    own = tmp_path / "own.yaml"
    own.write_text(
        "lidar_transfusion:\n  ros__parameters:\n"
        f"    score_threshold: 0.4\n    iou_nms_threshold: 0.2\n    model: {probe}\n"
    )
    given = {
        "score_threshold": 0.6,
        "intensity_field": "7",
        "model_frame_id": "base_link",
        "ego_crop": [-1.0, -1.0, 0.0, 3.0, 1.0, 2.0],
        "drop_zero_points": False,
        "diagnostics.max_allowed_processing_time_ms": 77,
    }
    process = launch("transfusion.launch.py", params_file=own, score_treshold=0.9, **given)
    bench.connect(process, AUTO)
    assert values(bench, *given, "iou_nms_threshold", "model") == [*given.values(), 0.2, str(probe)]
    assert (
        "no argument score_treshold, so it is ignored. Did you mean score_threshold?" in process.log
    )


def test_in_a_namespace_the_parameter_file_still_names_the_model(bench, launch, probe, tmp_path):
    folder, other = (shutil.copytree(probe, tmp_path / name) for name in ("model", "other"))
    own = models.write_parameters(tmp_path / "own.yaml", onnx_path=str(other / "transfusion.onnx"))
    vehicle = models.write_parameters(tmp_path / "vehicle.yaml", wheel_base=2.7)
    (outer := tmp_path / "outer.launch.xml").write_text(
        f'<launch><set_parameters_from_file filename="{vehicle}"/><push-ros-namespace namespace="car"/>'
        f'<include file="$(find-pkg-share transfusion_py)/launch/{XML}"/></launch>'
    )
    bench.connect(launch(outer, model_path=folder, model_param_path=own), None)
    assert values(bench, "onnx_path", node="/car/lidar_transfusion") == [
        str(other / "transfusion.onnx")
    ]


@pytest.mark.parametrize(
    ("file", "argument"),
    [
        ("transfusion.launch.py", "model"),
        ("transfusion.launch.py", "model_path"),
        ("replay.launch.py", "model"),
        (XML, "model_path"),
    ],
)
def test_no_file_of_a_model_folder_runs_a_command(launch, probe, tmp_path, file, argument):
    folder, marker = shutil.copytree(probe, tmp_path / "model"), tmp_path / "marker"
    shutil.copy(Path(__file__).parents[2] / "config/transfusion.param.yaml", folder)
    shutil.copy(Path(__file__).parents[2] / "config/detection_class_remapper.param.yaml", folder)
    for path in folder.glob("*.yaml"):
        path.write_text(f"# $(command 'touch {marker}')\n{path.read_text()}")
    (link := tmp_path / "link.yaml").symlink_to(folder / "transfusion.param.yaml")
    process = launch(
        file,
        **{argument: folder},
        model_param_path=link,
        class_remapper_param_path=folder / "detection_class_remapper.param.yaml",
        build_only="true",
        bag=bags.write(tmp_path / "bag", bags.drive()),
    )
    process.popen.wait(90)
    assert f"Ready: the model {folder}" in process.log
    assert not marker.exists()


@pytest.mark.parametrize("file", ["transfusion.launch.py", XML])
def test_the_model_is_found_in_ml_models_and_own_files_keep_substitutions(
    bench, launch, probe, tmp_path, file, monkeypatch
):
    folder = shutil.copytree(probe, tmp_path / "data/ml_models/lidar_transfusion")
    monkeypatch.setenv("WORLD", "odom")
    own = models.write_parameters(
        tmp_path / "own.yaml", densification_world_frame_id="$(env WORLD)"
    )
    bench.connect(launch(file, data_path=tmp_path / "data", model_param_path=own), None)
    assert values(bench, "onnx_path", "densification_world_frame_id") == [
        str(folder / "transfusion.onnx"),
        "odom",
    ]


def test_one_line_gives_tracks_and_their_markers_without_tf_or_autoware(bench, launch):
    hidden = "autoware_perception_msgs", "autoware_auto_perception_msgs"
    process = launch(
        "transfusion.launch.py",
        hide=hidden,
        input__pointcloud=CLOUDS,
        tracking="true",
    )
    kind, markers = (
        require_message_class("vision_msgs", "Detection3DArray"),
        "/lidar_transfusion/debug/markers",
    )
    bench.listen(kind, "/tracks")
    bench.listen(require_message_class("visualization_msgs", "MarkerArray"), markers)
    bench.connect(process, kind)
    points = tilted_street(1.9, 5, 20)[0]
    for i in range(100):  # the subscription is best effort, so a large cloud may be lost
        if min(len(bench.heard["/tracks"]), len(bench.heard[markers])) < 3:
            bench.send(i, cloud_bytes(stamp(i), points, "lidar"), pose=False)
            bench.pass_time(0.5)
    first, _, third = ({d.id for d in message.detections} for message in bench.heard["/tracks"][:3])
    shown = {m.text.split()[0] for m in bench.heard[markers][2].markers if m.ns == "id"}
    assert len({f"#{number}" for number in first & third} & shown) >= 3


def test_autowares_include_can_track_too(bench, launch, probe):
    process = launch(XML, model_path=probe, tracking="true", output__tracks="/followed")
    bench.listen(require_message_class("autoware_perception_msgs", "TrackedObjects"), "/followed")
    bench.connect(process)
    bench.ask(0)
    assert bench.until(lambda: bench.heard["/followed"])[0].header.frame_id == "map"


def test_a_namespace_and_a_name_and_no_rviz(bench, launch, probe):
    process = launch(
        "transfusion.launch.py", model=probe, namespace="robot", name="people", rviz="true"
    )
    bench.connect(process, None)
    assert values(bench, "auto_setup", node="/robot/people") == [True]
    assert "to /robot/objects" in process.log
    assert shutil.which("rviz2") or "RViz is not installed" in process.log


def test_rviz_opens_anew_in_the_frame_of_a_lidar_without_tf(
    bench, launch, probe, tmp_path, monkeypatch
):
    for path in ("share/ament_index/resource_index/packages/rviz2", "lib/rviz2/rviz2"):
        (file := tmp_path / "rviz" / path).parent.mkdir(parents=True)
        file.write_text('#!/bin/sh\necho "$4" >> ' + f"{tmp_path}/frames; exec sleep 90")
        file.chmod(0o755)
    monkeypatch.setenv(
        "AMENT_PREFIX_PATH", f"{tmp_path / 'rviz'}:{os.environ['AMENT_PREFIX_PATH']}"
    )
    process = launch("transfusion.launch.py", model=probe, rviz="true")
    bench.connect(process, AUTO)
    bench.ask(0, cloud_bytes(stamp(0), frame_id="os_lidar"), pose=False)
    bench.until(lambda: (tmp_path / "frames").read_text() == "base_link\nos_lidar\n")
    os.killpg(process.popen.pid, signal.SIGINT)  # as Ctrl-C does
    assert process.popen.wait(20) == 0


def test_autowares_include_is_exact_and_takes_the_model_that_is_checked(bench, launch, probe, home):
    missing = launch(XML)
    missing.popen.wait(90)
    assert "transfusion model download" in missing.log
    older, _ = (shutil.copytree(probe, folder) for folder in published.list_usual_folders()[::-1])
    assert older == home / "autoware_data/lidar_transfusion"
    bench.connect(launch(XML), None)
    checked = published.find_folder_on_disk() / "transfusion.onnx"
    assert values(bench, "auto_setup", "onnx_path") == [False, str(checked)]
    named = launch(XML, model_path=older, build_only="true")
    named.popen.wait(90)
    assert f"the model {older}" in named.log
