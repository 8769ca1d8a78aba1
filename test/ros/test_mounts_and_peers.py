"""The node over real DDS: a mount beside other tf, and neighbours that do not fit."""

import time

import numpy as np
import pytest

pytest.importorskip("rclpy")

from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import LaserScan, PointCloud2
from support import bags
from support.clouds import cloud_bytes
from support.live import CLOUDS, stamp
from support.rides import TURNED, link, measure_street, ride_pose
from tf2_msgs.msg import TFMessage

from transfusion_py.geometry import transforms
from transfusion_py.messages import cdr

LATCHED = QoSProfile(depth=5, durability=DurabilityPolicy.TRANSIENT_LOCAL)
MOUNT, MOUNT_TEXT = transforms.from_euler(0, 0, 1.9, 0, 15), "'0,0,1.9,0,15,0'"
WARN = 1


def start_broadcaster(bench):
    node = bench.start(
        mount=MOUNT_TEXT, model_frame_id="base_link", densification_num_past_frames=0
    )
    bench.ros.create_subscription(TFMessage, "/tf_static", bench.heard["static"].append, LATCHED)
    bench.ask(0, cloud_bytes(stamp(0), measure_street(MOUNT), "os_lidar"), pose=False)
    return node


def find_links(bench, parent):
    links = [one for message in bench.heard["static"] for one in message.transforms]
    return {
        one.child_frame_id: transforms.from_quaternion(transforms.read_pose(one.transform))
        for one in links
        if one.header.frame_id == parent
    }


@pytest.mark.usefixtures("either_tf")
def test_the_mount_is_attached_to_the_root_of_the_sensors_tree(bench):
    inside = transforms.from_euler(0, 0, 0.036, 0, 0, 180)
    bench.tf_static.publish(link("os_sensor", "os_lidar", inside))
    start_broadcaster(bench)
    links = bench.until(lambda: find_links(bench, "base_link"))
    assert list(links) == ["os_sensor"]
    assert np.allclose(links["os_sensor"] @ inside, MOUNT)

    bench.tf_static.publish(link("bracket", "os_sensor", np.eye(4)))
    bench.until(lambda: "bracket" in find_links(bench, "base_link"))
    assert [one.child_frame_id for one in bench.heard["static"][-1].transforms] == ["bracket"]


def test_a_calibration_is_not_overwritten_even_without_past_frames(bench):
    bench.tf_static.publish(link("base_link", "os_lidar", np.eye(4)))
    node = start_broadcaster(bench)
    bench.until(lambda: "the mount is not broadcast" in node.log)
    assert len(bench.heard["static"]) == 1


def test_a_fixed_mount_goes_on_without_tf_and_then_follows_the_sensors_own(bench):
    bench.start(mount="'0,0,1.9,0,0,0'")
    bench.listen(PointCloud2, densified := "/lidar_transfusion/debug/densified")

    def ask(i):
        cloud = cloud_bytes(stamp(i), measure_street(ride_pose(i) @ TURNED), "lidar")
        bench.ask(i, cloud, pose=False)

    ask(0)
    assert "each cloud is used alone" in bench.status(frames_published=1)[0].message
    bench.tf_static.publish(link("base_link", "lidar", TURNED))
    for i in (1, 2):
        bench.tf.publish(link("map", "base_link", ride_pose(i), stamp(i)))
    bench.pass_time(0.5)
    ask(1)
    ask(2)
    (message,) = bench.until(
        lambda: [
            m for m in bench.heard[densified] if transforms.stamp_ns(m.header.stamp) == stamp(2)
        ]
    )
    now, past = np.split(np.frombuffer(message.data, "f4").reshape(-1, 5)[:, :3], 2)
    assert abs(now - past).max() < 0.01
    assert "each cloud is used alone" not in bench.status(frames_published=3)[0].message


def wait_for_status(bench, text):
    return bench.until(lambda: text in (status := bench.status()[0]).message and status)


@pytest.mark.usefixtures("either_tf")
def test_tf_with_odom_and_no_map_is_named(bench):
    bench.start()
    for i in range(20):
        bench.tf.publish(cdr.encode_transforms([bags.ego(stamp(i), "odom")]))
        bench.send(i, pose=False)
        bench.pass_time(0.1)
    wait_for_status(bench, "densification_world_frame_id:=odom")


@pytest.mark.usefixtures("either_tf")
def test_clouds_in_tai_beside_tf_in_utc_are_named(bench):
    node = bench.start()
    bench.tf.publish(cdr.encode_transforms([bags.ego(stamp(0))]))
    bench.send(370, pose=False)
    bench.until(lambda: "37 s ahead of UTC" in node.log)


def test_clouds_in_tai_are_named_without_tf_and_a_publisher_of_another_type_too(bench):
    node = bench.start(densification_num_past_frames=0)
    bench.clouds.publish(cloud_bytes(time.time_ns() + 37 * 10**9))
    assert wait_for_status(bench, "37 s ahead of the node's clock").level[0] >= WARN
    bench.ros.destroy_publisher(bench.clouds)
    bench.ros.create_publisher(LaserScan, CLOUDS, 1)
    wait_for_status(bench, "as sensor_msgs/msg/LaserScan, but this node takes")
    assert "LaserScan" in node.log


def test_no_frame_id_has_a_leading_slash(bench):
    bench.start(densification_num_past_frames=0)
    cloud = cloud_bytes(stamp(0), frame_id="/velodyne")
    assert bench.ask(0, cloud, pose=False).header.frame_id == "velodyne"
