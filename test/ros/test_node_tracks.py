"""The node's tracks over real DDS."""

import pytest

pytest.importorskip("rclpy")

from rcl_interfaces import srv
from rclpy.parameter import Parameter
from rclpy.serialization import serialize_message
from support import bags
from support.clouds import cloud_bytes, scatter
from support.live import stamp
from visualization_msgs.msg import MarkerArray

from transfusion_py import Detector, detect_recording
from transfusion_py.messages import cdr
from transfusion_py.messages.definitions import AUTOWARE, AUTOWARE_AUTO, VISION
from transfusion_py.messages.families import FAMILIES
from transfusion_py.offline.recordings.bags.reader import Bag
from transfusion_py.ros.installed import require_message_class

TRACKS, MARKERS = "/lidar_transfusion/output/tracks", "/lidar_transfusion/debug/markers"


def start(bench, package, **options):
    family = FAMILIES[package]
    bench.listen(require_message_class(package, family.tracks_message), TRACKS)
    bench.listen(MarkerArray, MARKERS)
    return bench.start(
        tracking=True, objects=require_message_class(package, family.objects_message), **options
    )


def ask_for_tracks(bench, i, data=None, pose=True):
    bench.heard[TRACKS].clear()
    bench.ask(i, data, pose)
    return bench.until(lambda: bench.heard[TRACKS])[0]


@pytest.mark.parametrize("package", [AUTOWARE, AUTOWARE_AUTO])
def test_the_node_the_command_and_the_api_give_the_same_tracks(
    bench, cli, probe, tmp_path, package
):
    family, frames = FAMILIES[package], [0, 1, 2, 4, 5]
    # The poses of tf2_ros differ from those of a replay in their last bits.
    start(
        bench, package, message_package=package, densification_num_past_frames=0, hide=("tf2_ros",)
    )
    bench.tf.publish(cdr.encode_transforms([bags.ego(stamp(-1))]))
    bench.pass_time(0.3)  # so that the first cloud already waits for its pose
    heard = [ask_for_tracks(bench, i) for i in frames]
    assert [(m.header.frame_id, len(m.objects)) for m in heard] == [("map", 1)] * len(frames)
    assert bench.status(velocity_relative_to="ground")

    poses = [
        ("/tf", cdr.TF_TYPE, stamp(i), cdr.encode_transforms([bags.ego(stamp(i))])) for i in frames
    ]
    clouds = [("/points", cdr.CLOUD_TYPE, stamp(i), cloud_bytes(stamp(i))) for i in frames]
    bag = bags.write(tmp_path / "bag", sorted(poses + clouds, key=lambda message: message[2]))
    options = "-p", f"message_package:={package}", "-p", "densification_num_past_frames:=0"
    cli("detect", bag, "--model", probe, "--track", *options, "-o", "out")
    with Bag(tmp_path / "out") as written:
        recorded = [bytes(record.data) for record in written.read(["/tracks"])]
    # Generated type support does not zero its padding, so its bytes are written anew.
    live = [cdr.serialize(cdr.deserialize(serialize_message(m), family.tracks_type)) for m in heard]
    assert live == recorded
    by_api = detect_recording(
        bag, Detector.load(probe, densification_num_past_frames=0), track=True
    )
    assert [family.encode_tracks(f.stamp_ns, f.published_tracks) for f in by_api] == recorded


def test_a_robot_without_poses_or_autoware_gets_relative_tracks_and_can_tune_them(bench):
    node = start(
        bench, VISION, message_package=None, mount="0,0,0.1,0,0,0", hide=(AUTOWARE, AUTOWARE_AUTO)
    )

    def ask_for_ids(i):
        message = ask_for_tracks(bench, i, cloud_bytes(stamp(i), frame_id="lidar"), pose=False)
        assert message.header.frame_id == "lidar"
        return [detection.id for detection in message.detections]

    def set_threshold(value):
        parameters = [Parameter("score_threshold", value=value).to_parameter_msg()]
        assert (
            bench.call(srv.SetParameters, "set_parameters", parameters=parameters)
            .results[0]
            .successful
        )

    assert ask_for_ids(0) == ["1"]
    assert "#1" in [marker.text for marker in bench.until(lambda: bench.heard[MARKERS])[0].markers]
    assert "relative" in bench.status(velocity_relative_to="sensor")[0].message
    assert "velocities are relative" in node.log

    bench.heard[TRACKS].clear()
    bench.send(1, cloud_bytes(stamp(1), scatter()[:0], "lidar"), pose=False)
    bench.status(frames_skipped=1)
    assert not bench.heard[TRACKS]

    set_threshold(0.99)
    assert ask_for_ids(2) == []
    set_threshold(0.1)
    assert ask_for_ids(3) == ["1"]
