"""The obstacles through each door: the pipeline, the replay, a written bag and the node."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from support import bags
from support.terrain import place, scan_ground

from transfusion_py import Detector, Pipeline, detect_recording
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Label
from transfusion_py.geometry.overlap import count_points
from transfusion_py.messages import cdr
from transfusion_py.offline.recordings.bags.reader import Bag
from transfusion_py.offline.recordings.results import OBSTACLES_TOPIC

CRATE = np.array([(5, 1, 0), (5.5, 1.5, 0.5)])
ROAD = place(scan_ground(), *CRATE)[:, :4]
ALONE = {"densification_num_past_frames": 0}


def assert_is_the_crate(obstacles, move=None):
    points = np.float32([obstacles[axis] for axis in "xyz"]).T
    points = points if move is None else points @ move[:3, :3].T + move[:3, 3]
    assert len(points) > 20
    assert (abs(points - CRATE.mean(axis=0)) < 0.3).all()


def read_cloud(message):
    kinds = {2: "u1", 5: "<i4", 7: "<f4"}
    columns = [(field.name, kinds[field.datatype], field.offset) for field in message.fields]
    layout = dict(zip(("names", "formats", "offsets"), zip(*columns, strict=True), strict=True))
    return np.frombuffer(bytes(message.data), {**layout, "itemsize": message.point_step})


def serialize(i, rows):
    stamp = bags.START_NS + i * bags.PERIOD_NS
    return cdr.serialize(cdr.build_cloud_message(stamp, "base_link", rows))


@pytest.mark.parametrize("model", ["builtin", "probe"])
def test_a_result_has_its_own_sweeps_obstacles_even_after_the_next(model, probe):
    pipeline = Pipeline.load(probe if model == "probe" else model, densification_num_past_frames=1)
    clouds = ROAD, scan_ground()[:, :4], ROAD[:0]
    crate, clear, skipped = (pipeline(c, i * 10**8, np.eye(4)) for i, c in enumerate(clouds))
    assert crate.obstacles.dtype.names == ("x", "y", "z", "label", "id", "vx", "vy")
    assert_is_the_crate(crate.obstacles)
    assert (len(clear.obstacles), clear.skipped) == (0, None)
    assert (len(skipped.obstacles), bool(skipped.skipped)) == (0, True)


def test_obstacles_are_in_the_frame_of_the_boxes_and_outside_the_ego_crop(probe):
    mount = (0, 0, 1.8, 0, 20, 90)
    base_from_lidar = transforms.from_euler(*mount)
    own_mast = place(place(scan_ground(), *CRATE), (-2, -2, 0), (-1.5, -1.5, 1))
    tilted = transforms.apply(np.linalg.inv(base_from_lidar), own_mast)
    pipeline = Pipeline.load(
        probe, mount=mount, ego_crop=(-2.2, -2.2, 0.05, -1.3, -1.3, 2), **ALONE
    )
    assert_is_the_crate(pipeline(tilted, 0).obstacles, base_from_lidar)


def test_a_recording_gives_them_as_frames_and_as_a_topic(cli, probe, tmp_path):
    clouds = ROAD, ROAD[:0], scan_ground()[:, :4]
    messages = [
        ("/points", cdr.CLOUD_TYPE, bags.START_NS + i, serialize(i, c))
        for i, c in enumerate(clouds)
    ]
    bag, detector = bags.write(tmp_path / "bag", messages), Detector.load(probe, **ALONE)
    frames = list(detect_recording(bag, detector))
    assert_is_the_crate(frames[0].obstacles)
    assert [len(frame.obstacles) for frame in frames[1:]] == [0, 0]
    assert_is_the_crate(next(detect_recording(bag, detector, perturb="rotate:90")).obstacles)
    assert next(detect_recording(bag, detector, obstacles=False)).obstacles is None

    options = "--model", probe, "-p", "densification_num_past_frames:=0"
    cli("detect", bag, *options, "--with-input", "-o", "out")
    with Bag(tmp_path / "out") as written:
        records = written.read([OBSTACLES_TOPIC])
        topic = [read_cloud(cdr.deserialize(record.data, cdr.CLOUD_TYPE)) for record in records]
    assert [cloud.tolist() for cloud in topic] == [frames[0].obstacles.tolist(), []]


def test_recorded_obstacles_are_not_taken_for_a_lidar(cli, detect, probe):
    cli("simulate", "-o", "drive", "--frames", 2, "--beams", 32)
    cli("detect", "drive", "--model", probe, "--with-input", "-o", "out")
    assert detect("out") == detect("drive")


def test_a_tracks_points_carry_its_label_id_and_velocity(cli, tmp_path):
    cli("simulate", "-o", "drive", "--frames", 6, "--beams", 32)
    *_, frame = detect_recording("drive", Detector.load("builtin"), track=True)
    obstacles, tracks = frame.obstacles, frame.tracks
    points = np.float32([obstacles[axis] for axis in "xyz"]).T
    full = tracks[count_points(tracks, points) > 50]
    assert len(full) > 3
    for track in full:
        own = obstacles[obstacles["id"] == track.id]
        assert len(own) > 25
        assert set(own["label"].tolist()) == {Label[track.label]}
        assert np.allclose([own["vx"].mean(), own["vy"].mean()], [track.vx, track.vy], atol=1e-3)
    assert (obstacles["label"] == Label.UNKNOWN).any()


def test_the_node_publishes_them_to_their_only_subscriber(bench):
    from sensor_msgs.msg import PointCloud2

    topic = "/lidar_transfusion/output/obstacles"
    bench.listen(PointCloud2, topic)
    bench.start(objects=None, **ALONE)
    bench.send(0, serialize(0, ROAD))
    bench.until(lambda: bench.heard[topic])
    bench.send(1, serialize(1, ROAD[:0]))
    bench.pass_time(0.5)
    bench.send(2, serialize(2, scan_ground()[:, :4]))
    bench.until(lambda: len(bench.heard[topic]) > 1)
    crate, clear = bench.heard[topic]
    assert_is_the_crate(read_cloud(crate))
    assert (crate.header.frame_id, clear.width) == ("base_link", 0)
    assert transforms.stamp_ns(clear.header.stamp) == bags.START_NS + 2 * bags.PERIOD_NS


def test_nav2_marks_from_the_obstacles_and_clears_from_the_lidar():
    text = (Path(__file__).parents[1] / "config/nav2/costmap.param.yaml").read_text()
    costmap = yaml.safe_load(text)["local_costmap"]["local_costmap"]["ros__parameters"]
    layer = costmap["obstacle_layer"]
    sources = [layer[name] for name in layer["observation_sources"].split()]
    assert [(s["topic"] == OBSTACLES_TOPIC, s["marking"], s["clearing"]) for s in sources] == [
        (True, True, False),
        (False, False, True),
    ]
    # Nav2 refuses a whole number for a parameter that it has declared as a double.
    limits = [v for s in (layer, *sources) for k, v in s.items() if k.endswith(("range", "height"))]
    assert {type(limit) for limit in limits} == {float}
