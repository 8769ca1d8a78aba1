"""`auto_setup` and several lidars in the node, over real DDS."""

import numpy as np
import pytest

pytest.importorskip("rclpy")

from sensor_msgs.msg import PointCloud2
from support import bags, rooms, scenes
from support.clouds import cloud_bytes
from support.live import CLOUDS, OBJECTS, stamp
from support.rides import link
from visualization_msgs.msg import MarkerArray

from transfusion_py.geometry.transforms import from_euler
from transfusion_py.messages import cdr

DENSIFIED, MARKERS = "/lidar_transfusion/debug/densified", "/lidar_transfusion/debug/markers"
FRONT, REAR = from_euler(0, 0, 1.9, 5, 20), from_euler(0, 0, 0.8, 0, 0, 180)


def seen(i, height=1.9, angles=(5, 20, 0)):
    return rooms.scan(rooms.street(0), height, *angles, x=i, rays=rooms.fan(step=2), seed=i)


def read_points(message):
    return np.frombuffer(message.data, np.float32).reshape(message.width, -1)


@pytest.mark.usefixtures("either_tf")
def test_the_node_sets_itself_up_and_all_that_it_publishes_is_in_the_clouds_frame(bench):
    bench.listen(PointCloud2, DENSIFIED), bench.listen(MarkerArray, MARKERS)
    node = bench.start(auto_setup=None)
    assert (
        bench.ask(0, cloud_bytes(stamp(0), seen(0), "lidar"), pose=False).header.frame_id == "lidar"
    )
    (cloud,), (markers,) = (bench.until(bench.heard[topic].copy) for topic in (DENSIFIED, MARKERS))
    assert {cloud.header.frame_id, *(m.header.frame_id for m in markers.markers)} == {"lidar"}
    assert read_points(cloud)[:, :4] == pytest.approx(seen(0), abs=1e-3)
    assert "from the ground" in bench.status(level=0, frames_published=1)[1]["setup"]

    bench.tf_static.publish(link("base_link", "lidar", FRONT))
    for i in range(1, 4):
        bench.tf.publish(link("odom", "base_link", from_euler(i), stamp(i)))
        bench.pass_time(0.2)
        bench.ask(i, cloud_bytes(stamp(i), seen(i), "lidar"), pose=False)
    _, values = bench.status(level=0, frames_published=4)
    assert "0,0,1.9,5,20,0 from tf, in 'base_link'; poses in 'odom'" in values["setup"]
    assert values["setup"] in node.log
    assert "WARN" not in node.log


def test_the_node_advises_in_its_own_syntax(bench):
    node = bench.start()
    bench.send(0, pose=False)
    bench.until(lambda: "use densification_num_past_frames:=0" in node.log)


def test_lidars_are_merged_and_a_silent_one_is_named_even_if_it_is_the_first(bench):
    rear = bench.ros.create_publisher(PointCloud2, "/rear", 50)
    bench.listen(PointCloud2, DENSIFIED)
    bench.start(auto_setup=None, extra_input_topics="[/rear]", densification_num_past_frames=0)
    bench.tf_static.publish(link("front", "rear", np.linalg.solve(FRONT, REAR)))
    bench.until(rear.get_subscription_count)
    bench.pass_time(0.3)
    fronts, rears = [seen(i) for i in range(2)], [seen(i, 0.8, (0, 0, 180)) for i in range(8)]
    for i, points in enumerate(rears):
        rear.publish(cloud_bytes(stamp(i + 0.3 * (i < 2)), points, "rear"))
        if i < 2:
            bench.send(i, cloud_bytes(stamp(i), fronts[i], "front"), pose=False)
        assert bench.answer(i).header.frame_id == "front"
    clouds = bench.until(lambda: len(bench.heard[DENSIFIED]) == 8 and bench.heard[DENSIFIED])
    assert [clouds[i].width for i in (1, 7)] == [len(fronts[1]) + len(rears[1]), len(rears[7])]
    status, _ = bench.status(level=1, frames_received=8, frames_published=8)
    assert f"Late or silent: 'front' on {CLOUDS}" in status.message


@pytest.mark.parametrize("rear_topic", ["/rear", "/front"])
def test_drive_gets_one_answer_for_each_frame(bench, cli, detect, tmp_path, rear_topic):
    messages = [("/tf_static", cdr.TF_TYPE, 0, link("front", "rear", np.linalg.solve(FRONT, REAR)))]
    for i in range(4):
        for topic, at, points, name in (
            ("/front", stamp(i), seen(i), "front"),
            (rear_topic, stamp(i + 0.3), seen(i, 0.8, (0, 0, 180)), "rear"),
        ):
            messages.append((topic, cdr.CLOUD_TYPE, at, cloud_bytes(at, points, name)))
    bag = bags.write(tmp_path / "bag", messages)
    topics = "--topic", "/front", "--topic", rear_topic
    node = bench.spawn(
        auto_setup=None, extra_input_topics="[/rear]" if rear_topic == "/rear" else None
    )
    bench.connect(node, None)
    cli("drive", bag, *topics, "-o", "live.jsonl", "--output-topic", OBJECTS)
    live, replayed = scenes.read(tmp_path / "live.jsonl"), detect(bag, *topics)
    assert [(line["stamp_ns"], line["status"]) for line in live] == [
        (stamp(i), "ok") for i in range(4)
    ]
    if rear_topic == "/rear":  # on one topic, the node levels by a first frame that has one lidar
        assert [line["objects"] for line in live] == [line["objects"] for line in replayed]
