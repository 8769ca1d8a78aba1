"""A tilted lidar without tf, on a robot without Autoware."""

import numpy as np
import pytest

pytest.importorskip("rclpy")

from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import deserialize_message, serialize_message
from scipy.spatial.transform import Rotation
from support.clouds import cloud_bytes
from support.data_sets import tilted_street
from support.live import stamp
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection3DArray

from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.messages.definitions import AUTOWARE, AUTOWARE_AUTO, VISION
from transfusion_py.messages.families import FAMILIES
from transfusion_py.offline.recordings.labels import parse_label

MOUNT = transforms.from_euler(0, 0, 1.9, 0, 15)


def tilted_cloud(i):
    return cloud_bytes(stamp(i), tilted_street(1.9, 0, 15, beams=16)[0], "lidar")


def up_of(orientation):
    turn = Rotation.from_quat([orientation.x, orientation.y, orientation.z, orientation.w])
    return turn.apply([0, 0, 1])


@pytest.mark.parametrize("frame_id", ["", "a", "base_link", "four"])
def test_detection_3d_arrays_equal_those_of_the_generated_type(frame_id):
    geometry = np.random.default_rng(0).uniform(0.5, 3, (5, 7))
    boxes = Boxes.from_arrays(geometry, [1, 7, 3, 2, 6], 0.25, tilts=np.full((5, 2), 0.2))
    family = FAMILIES[VISION]
    message = deserialize_message(family.encode(stamp(3), frame_id, boxes), Detection3DArray)
    for detection, box in zip(message.detections, boxes, strict=True):
        (result,), centre, size = (
            detection.results,
            detection.bbox.center.position,
            detection.bbox.size,
        )
        assert (detection.header, detection.header.frame_id) == (message.header, frame_id)
        assert (result.hypothesis.class_id, result.hypothesis.score) == box[:2]
        assert (centre.x, centre.y, centre.z, size.x, size.y, size.z) == box[2:8]
    again = family.decode(serialize_message(message), family.type, parse_label).boxes
    assert np.allclose(again.quaternions, boxes.quaternions)


@pytest.mark.usefixtures("either_tf")
def test_mount_auto_needs_neither_tf_nor_autoware(bench):
    hidden = AUTOWARE, AUTOWARE_AUTO
    node = bench.start(mount="auto", message_package=None, hide=hidden, objects=Detection3DArray)
    for i in range(5):
        answer = bench.ask(i, tilted_cloud(i), pose=False)
    assert answer.header.frame_id == "lidar"
    assert up_of(answer.detections[0].bbox.center.orientation) == pytest.approx(
        MOUNT[2, :3], abs=0.01
    )
    status, values = bench.status(frames_published=5)
    assert "each cloud is used alone" in status.message
    assert "each cloud is used alone" in node.log
    assert f"mount:={values['mount']}" in node.log


@pytest.mark.usefixtures("either_tf")
def test_with_a_model_frame_boxes_are_level_and_the_mount_is_broadcast(bench):
    latched = QoSProfile(depth=5, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    bench.ros.create_subscription(TFMessage, "/tf_static", bench.heard["static"].append, latched)
    bench.start(mount="'0,0,1.9,0,15,0'", model_frame_id="base_link")
    answer = bench.ask(0, tilted_cloud(0))
    pose = answer.objects[0].kinematics.pose_with_covariance.pose
    assert answer.header.frame_id == "base_link"
    assert up_of(pose.orientation) == pytest.approx([0, 0, 1])
    (sent,) = bench.until(bench.heard["static"].copy)[0].transforms
    assert (sent.header.frame_id, sent.child_frame_id) == ("base_link", "lidar")
    assert np.allclose(transforms.from_quaternion(transforms.read_pose(sent.transform)), MOUNT)
