"""The node over real DDS. The probe model's box has the mean time lag in its z."""

import signal
import sys
import time

import numpy as np
import pytest

pytest.importorskip("rclpy")

from rcl_interfaces import srv
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy, qos_profile_sensor_data
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import PointCloud2
from support import bags, models
from support.clouds import XYZ, cloud_bytes, message, scatter
from support.live import CLOUDS, OBJECTS, stamp
from visualization_msgs.msg import MarkerArray

from transfusion_py import Config, Detector, Stream
from transfusion_py.config.parameters import is_tunable
from transfusion_py.geometry import transforms
from transfusion_py.messages import cdr
from transfusion_py.messages.definitions import AUTOWARE, AUTOWARE_AUTO, DEBUG_PACKAGES
from transfusion_py.messages.families import FAMILIES
from transfusion_py.ros.installed import require_message_class
from transfusion_py.ros.publishers import DEBUG_TIMES

DEBUG = "/lidar_transfusion/debug"
TIMING = "processing_time_status"


def position(objects):
    point = objects.objects[0].kinematics.pose_with_covariance.pose.position
    return point.x, point.y, point.z


def expected(probe, *frames):
    detector = Detector.load(probe)
    for i in frames:
        pose = transforms.from_quaternion(bags.ego(stamp(i)).pose)
        (box,) = detector(
            cdr.read_cloud(cloud_bytes(stamp(i))), stream=Stream(0, stamp(i), pose)
        ).boxes
    return pytest.approx(box[2:5], abs=1e-5)


def test_it_has_the_interface_of_the_cpp_node(bench, probe):
    times = {
        f"{DEBUG}/{name}": require_message_class(DEBUG_PACKAGES[0], "Float64Stamped")
        for name in DEBUG_TIMES
    }
    published = f"{OBJECTS}/debug/published_time"
    for topic, kind in {
        **times,
        published: require_message_class("autoware_internal_msgs", "PublishedTime"),
    }.items():
        bench.listen(kind, topic)
    node = bench.start(input_reliability=None, use_sim_time="true")
    status, values = bench.status(TIMING, level=0)
    assert (status.hardware_id, values) == ("lidar_transfusion", {})

    (cloud,) = bench.ros.get_subscriptions_info_by_topic(CLOUDS)
    assert cloud.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT
    for topic in (OBJECTS, published, "/diagnostics", *times):
        (publisher,) = bench.ros.get_publishers_info_by_topic(topic)
        qos = publisher.qos_profile
        assert (qos.reliability, qos.durability) == (
            ReliabilityPolicy.RELIABLE,
            DurabilityPolicy.VOLATILE,
        )

    before = time.time_ns()
    bench.ask(0)
    answer = bench.ask(1)
    assert (answer.header.frame_id, position(answer)) == ("base_link", expected(probe, 0, 1))
    bench.until(lambda: all(len(bench.heard[topic]) == 2 for topic in (*times, published)))
    _, latency, total, *stages = (bench.heard[topic][1].data for topic in times)
    assert latency == pytest.approx(-stamp(1) / 1e6)  # simulated time stands at 0
    assert total >= sum(stages) > 0
    notice = bench.heard[published][1]
    assert (transforms.stamp_ns(notice.header.stamp), notice.header.frame_id) == (stamp(1), "")
    assert before < transforms.stamp_ns(notice.published_stamp) < time.time_ns()
    assert list(bench.status(TIMING, is_consecutive_processing_delay_in_range=True)[1]) == [
        "is_processing_time_ms_in_expected_range",
        "processing_time_ms",
        "is_consecutive_processing_delay_in_range",
        "consecutive_processing_delay_ms",
    ]
    assert node.end(signal.SIGTERM) == 0
    assert "Traceback" not in node.log


def test_the_diagnostics_tell_of_slowness_and_silence(bench):
    bench.start(**{"diagnostics.max_allowed_processing_time_ms": 0.001, "model": "builtin"})
    bench.ask(0)
    bench.status(TIMING, level=1, is_processing_time_ms_in_expected_range=False)
    status, values = bench.status(frames_published=1)
    assert "built-in model" in status.message
    assert (values["model"], values["provider"]) == ("builtin", "cpu")
    bench.status(TIMING, level=2, is_consecutive_processing_delay_in_range=False)
    assert "No cloud has come" in bench.status(level=2)[0].message


def test_no_frame_ends_it_and_each_is_accounted_for(bench):
    node = bench.start(cloud_capacity=5000)
    short, no_x = message(scatter()), message(scatter(), [("a", "f4", 0)])
    short.data = short.data[:100]
    bad = [
        short,
        no_x,
        message([], [], 0),
        message(scatter() * np.nan),
        message(scatter(count=6000)),
    ]
    for i, cloud in enumerate(bad * 2):
        cloud.header = cdr.build_header(stamp(i), "base_link")
        bench.send(i, cdr.serialize(cloud))
        bench.status(frames_skipped=i + 1)
    bench.send(10, cloud_bytes(stamp(10))[:500])
    bench.status(frames_skipped=11)
    for i, layout in ((11, (XYZ, 12)), (12, ([*XYZ, ("intensity", "u1", 12)], 32))):
        assert bench.ask(i, cdr.serialize(message(scatter(), *layout, stamp_ns=stamp(i)))).objects
    bench.status(
        frames_received=13,
        frames_published=2,
        skipped_bad_cloud=5,
        skipped_no_points=4,
        skipped_over_capacity=2,
        frames_pending=0,
    )
    assert 1 <= node.log.count("(no_points)") < 4


@pytest.mark.usefixtures("either_tf")
def test_a_late_pose_is_waited_for_and_a_missing_one_is_given_up(bench, probe):
    node = bench.start()
    bench.ask(0)
    bench.tf.publish(cdr.encode_transforms([bags.ego(stamp(0.8))]))
    bench.send(1, pose=False)
    bench.pass_time(0.03)
    bench.tf.publish(cdr.encode_transforms([bags.ego(stamp(1.2))]))
    assert position(bench.answer(1)) == pytest.approx(expected(probe, 0, 1).expected, abs=1e-2)

    for i in range(2, 80):
        bench.send(i, pose=False)
        bench.pass_time(0.06)
    assert "Every frame is skipped (no_pose)" in bench.status(level=2)[0].message
    bench.status(skipped_no_pose=78, frames_pending=0)
    assert "'base_link' in 'map'" in node.log
    assert "densification_num_past_frames:=0" in node.log


@pytest.mark.usefixtures("either_tf")
def test_another_clock_is_named_and_the_latest_pose_never_used(bench):
    node = bench.start()
    bench.ask(0)
    for count, stamp_ns in enumerate((614_660_000_000, 0), 1):
        bench.send(count, cloud_bytes(stamp_ns))
        bench.status(skipped_no_pose=count, frames_published=1)
    assert "different clocks" in node.log


@pytest.mark.usefixtures("either_tf")
@pytest.mark.parametrize("clock", ["false", "true"])
def test_a_looping_bag_gives_the_same_again_and_keeps_static_tf(bench, clock):
    bench.tf_static.publish(bags.mounting()[3])
    ticks = bench.ros.create_publisher(Clock, "/clock", 1)
    bench.start(use_sim_time=clock)

    def one_pass():
        for i in (0, 1, 150, 300, 301):
            ticks.publish(Clock(clock=Time(nanoseconds=stamp(i)).to_msg()))
            yield position(bench.ask(i, cloud_bytes(stamp(i), frame_id="lidar")))

    first = list(one_pass())
    assert list(one_pass()) == first
    assert first[0][2] == 0 < first[1][2]


@pytest.mark.usefixtures("either_tf")
def test_busy_tf_and_clock_topics_cost_no_cloud(bench):
    ticks = bench.ros.create_publisher(Clock, "/clock", 1)
    bench.start(use_sim_time="true")
    for i in range(15):
        for millisecond in range(-99, 1):
            now = stamp(i) + millisecond * bags.MS
            ticks.publish(Clock(clock=Time(nanoseconds=now).to_msg()))
            if millisecond % 5 == 0:
                bench.tf.publish(cdr.encode_transforms([bags.ego(now)]))
        bench.ask(i, pose=False)
    bench.status(frames_published=15, frames_skipped=0)


def test_a_bare_lidar_needs_no_tf_and_rviz_sees_it(bench):
    bench.listen(MarkerArray, f"{DEBUG}/markers")
    bench.listen(PointCloud2, f"{DEBUG}/densified")
    bench.start(densification_num_past_frames=0, mount="'0,0,2,0,0,0'")
    assert bench.tf.get_subscription_count() == 0
    answer = bench.ask(0, cloud_bytes(stamp(0), scatter() - (0, 0, 2, 0), "lidar"), pose=False)
    assert (answer.header.frame_id, position(answer)[2]) == ("lidar", -2)
    (markers,), (cloud,) = (
        bench.until(bench.heard[f"{DEBUG}/{name}"].copy) for name in ("markers", "densified")
    )
    clear, cube, *_ = markers.markers
    assert (clear.action, cube.header.frame_id, cube.pose.position.z) == (
        clear.DELETEALL,
        "lidar",
        -2,
    )
    assert cloud.header.frame_id == "lidar"
    points = np.frombuffer(cloud.data, "f4").reshape(-1, 5)[:, :4]
    assert np.allclose(points, scatter() - (0, 0, 2, 0), atol=1e-6)


@pytest.mark.parametrize("mode", ["clean", "autoware_compat"])
def test_a_cloud_that_nobody_listens_for_is_a_past_sweep_in_clean_mode_only(bench, tmp_path, mode):
    model = models.probe(tmp_path / "model", voxels_num=[1, 1, 60000])
    bench.start(objects=None, sampling_mode=mode, model=model, cloud_capacity=4001)
    bench.send(0)
    bench.status(skipped_no_subscriber=1)
    bench.listen(require_message_class(AUTOWARE, "DetectedObjects"), OBJECTS)
    bench.pass_time(0.7)
    assert (position(bench.ask(1))[2] > 0) == (mode == "clean")


def test_under_overload_the_newest_cloud_is_taken_with_the_one_before_it(bench):
    bench.listen(PointCloud2, f"{DEBUG}/densified")
    bench.start(model="builtin", input_depth=50, densification_num_past_frames=1)
    clouds = [cloud_bytes(stamp(i)) for i in range(40)]
    bench.tf.publish(cdr.encode_transforms([bags.ego(stamp(i)) for i in range(40)]))
    bench.pass_time(0.2)
    for i, cloud in enumerate(clouds):
        bench.send(i, cloud, pose=False)
    bench.answer(39)
    _, values = bench.status(frames_received=40, frames_pending=0)
    assert int(values["skipped_overloaded"]) == 40 - int(values["frames_published"]) > 20
    bench.until(
        lambda: [
            c
            for c in bench.heard[f"{DEBUG}/densified"]
            if transforms.stamp_ns(c.header.stamp) == stamp(39)
        ]
    )
    lags = np.frombuffer(bench.heard[f"{DEBUG}/densified"][-1].data, "f4")[4::5]
    assert np.unique(lags) == pytest.approx([0, 0.1], abs=1e-6)


def test_thresholds_can_be_tuned_and_the_rest_is_read_only(bench):
    node = bench.start(
        iou_nms_threshold=1, yaw_norm_thresholds="[0,0,0,0,0]", score_treshold=0.9, wheel_base=2.7
    )
    assert "Did you mean score_threshold" in node.log
    assert "wheel_base" not in node.log
    described = bench.call(
        srv.DescribeParameters, "describe_parameters", names=list(Config.names())
    ).descriptors
    assert all(d.description for d in described)
    assert {d.name for d in described if not d.read_only} == set(filter(is_tunable, Config.names()))

    def change(name, value):
        (result,) = bench.call(
            srv.SetParameters,
            "set_parameters",
            parameters=[Parameter(name, value=value).to_parameter_msg()],
        ).results
        return "" if result.successful else result.reason

    assert len(bench.ask(0).objects) == 1
    assert change("score_threshold", 1) == ""
    assert "less than or equal to 1" in change("score_threshold", 1.5)
    assert "5 classes" in change("yaw_norm_thresholds", [0.1])
    assert "read-only" in change("cloud_capacity", 5)
    assert len(bench.ask(1).objects) == 0


def test_both_kinds_of_publisher_are_heard_and_mismatches_are_named(bench):
    relaxed = bench.start(input_reliability=None)
    bench.ask(0)
    bench.clouds = bench.ros.create_publisher(PointCloud2, CLOUDS, qos_profile_sensor_data)
    bench.pass_time(0.7)
    bench.ask(1)
    relaxed.end()
    strict = bench.spawn(message_package=AUTOWARE_AUTO)
    bench.until(
        lambda: (
            "Set input_reliability to best_effort" in strict.log
            and "Set message_package" in strict.log
        )
    )
    assert f"as {AUTOWARE}/msg/DetectedObjects" in strict.log


@pytest.mark.parametrize(
    ("hidden", "family", "debug"),
    [
        ((), AUTOWARE_AUTO, DEBUG_PACKAGES[0]),
        ((AUTOWARE_AUTO, DEBUG_PACKAGES[0]), AUTOWARE, DEBUG_PACKAGES[1]),
    ],
)
def test_it_uses_the_packages_that_are_installed(bench, hidden, family, debug):
    bench.listen(require_message_class(debug, "Float64Stamped"), f"{DEBUG}/cyclic_time_ms")
    bench.start(
        message_package=None, hide=hidden, objects=require_message_class(family, "DetectedObjects")
    )
    assert bench.ask(0).objects[0].existence_probability == 0.75
    assert bench.until(bench.heard[f"{DEBUG}/cyclic_time_ms"].copy)[0].data > 0


def test_a_missing_debug_package_costs_one_notice(bench):
    node = bench.start(hide=(*DEBUG_PACKAGES, "autoware_internal_msgs"))
    assert bench.ask(0).objects
    assert node.log.count("there is no topic for") == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (
            {"hide": FAMILIES, "message_package": None},
            "Install ros-$ROS_DISTRO-autoware-perception-msgs",
        ),
        ({"hide": ["numba"]}, f"{sys.executable} cannot import"),
        ({"hide": ["rclpy"]}, "Source ROS 2"),
        ({"score_threshold": 7}, "score_threshold is 7"),
        ({"model": None, "onnx_path": "'$(var model_path)/transfusion.onnx'"}, "unresolved"),
        ({"model": None, "onnx_path": "/gone/transfusion.onnx"}, "There is no model at /gone"),
    ],
)
def test_start_up_stops_with_one_clear_line(bench, options, words):
    node = bench.spawn(**options)
    assert node.popen.wait(90) == 2
    assert words in node.log
    assert "Traceback" not in node.log


def test_build_only_ends_by_itself_and_a_signal_ends_start_up(bench):
    node = bench.spawn(build_only="true")
    assert node.popen.wait(90) == 0
    assert "Ready" in node.log
    node = bench.spawn(model=None)
    bench.until(lambda: "built-in" in node.log)
    assert node.end() == 0
    assert "Traceback" not in node.log
