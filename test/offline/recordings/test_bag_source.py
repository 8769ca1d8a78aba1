"""Which of a bag's topics are read when the user names none."""

import json
from pathlib import Path

import numpy as np
import pytest
from rosbags import rosbag1
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from support import bags
from support.bags import PERIOD_NS, START_NS
from support.clouds import cloud_bytes, scatter

from transfusion_py.errors import CloudError, InputError
from transfusion_py.geometry.transforms import from_quaternion
from transfusion_py.messages import cdr
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.source import ReadOptions

STAMPS = [START_NS + i * PERIOD_NS for i in range(3)]
CONE = np.float32([1, 1, 0, 1]) * scatter() / 100 + np.float32([0, 0, 3, 0])


def clouds(topic, frame_id, points=None):
    return [
        (topic, cdr.CLOUD_TYPE, at, cloud_bytes(at, points, frame_id=frame_id)) for at in STAMPS
    ]


def tf(parent, child):
    return [
        ("/tf", cdr.TF_TYPE, at, cdr.encode_transforms([bags.ego(at, parent, child)]))
        for at in STAMPS
    ]


def pose_topic(topic, kind="Odometry", parent="odom", child="base_link"):
    def build(at):
        pose = bags.ego(at).pose
        header, pose = cdr.build_header(at, parent), cdr.build_pose(pose[:3], pose[3:])
        if kind == "PoseStamped":
            return cdr.build_message("geometry_msgs/PoseStamped", header, pose)
        still = cdr.build_message("geometry_msgs/Vector3", 0.0, 0.0, 0.0)
        twist = cdr.build_message("geometry_msgs/Twist", still, still)
        return cdr.build_message(
            "nav_msgs/Odometry",
            header,
            child,
            cdr.build_message("geometry_msgs/PoseWithCovariance", pose, np.zeros(36)),
            cdr.build_message("geometry_msgs/TwistWithCovariance", twist, np.zeros(36)),
        )

    return [(topic, build(at).__msgtype__, at, cdr.serialize(build(at))) for at in STAMPS]


@pytest.fixture
def opened(tmp_path):
    def run(messages, **options):
        path = tmp_path / f"bag{len(list(tmp_path.iterdir()))}"
        bags.write(path, sorted(messages, key=lambda message: message[2]))
        return open_source([path], ReadOptions(**options))

    return run


BESIDE_THE_LIDAR = {
    "a radar with few points": lambda: clouds("/front", "front", scatter()[:8]),
    "an imaging radar": lambda: clouds("/radar/points", "front"),
    "a map": lambda: clouds("/global", "map")[:1],
    "a copy in a world of tf": lambda: clouds("/registered", "start") + tf("start", "lidar"),
    "a copy in a world of odometry": lambda: (
        clouds("/registered", "start") + pose_topic("/lio", parent="start")
    ),
    "a depth camera": lambda: clouds("/depth", "camera", CONE),
}


@pytest.mark.parametrize("other", BESIDE_THE_LIDAR)
def test_the_one_lidar_is_taken(opened, other):
    assert opened(BESIDE_THE_LIDAR[other]() + clouds("/points", "lidar")).topic == "/points"


@pytest.mark.parametrize(
    "others",
    [
        lambda: clouds("/rear", "rear", scatter()[:1200]) + clouds("/radar", "radar"),
        lambda: [*clouds("/rear", "base_link"), ("/tf", *bags.mounting()[1:])],
    ],
    ids=["a smaller lidar", "a mount that is repeated on /tf"],
)
def test_a_choice_between_lidars_is_the_users(opened, others):
    with pytest.raises(InputError, match="Name one with --topic: /points, /rear"):
        opened(clouds("/points", "lidar") + others())


def test_several_topics_come_as_one_frame(opened):
    source = opened(clouds("/a", "a") + clouds("/b", "b"), topic="b", extra_topics=("/a",))
    assert source.topics == ("/b", "/a")
    assert [[c.topic for c in cloud.merged.clouds] for cloud in source.clouds()] == [
        ["/b", "/a"]
    ] * 3


@pytest.mark.parametrize(("kind", "child"), [("Odometry", "base_link"), ("PoseStamped", "")])
def test_a_topic_of_poses_is_read(opened, kind, child):
    messages = clouds("/points", "lidar") + pose_topic("/pose", kind)
    source = opened(messages + pose_topic("/goal_pose", "PoseStamped"))
    found = source.topic_poses.lookup("odom", child, STAMPS[1])
    assert np.allclose(found, from_quaternion(bags.ego(STAMPS[1]).pose))
    messages += pose_topic("/wheels")
    assert opened(messages).topic_poses is None
    assert opened(messages, poses="pose").pose_topic == "/pose"
    with pytest.raises(InputError, match="Name one with --poses: /pose, /wheels"):
        opened(messages, poses="/other")


def build_livox_messages(store, kind, frame_id):
    point = (
        "uint32 offset_time,float32 x,float32 y,float32 z,uint8 reflectivity,uint8 tag,uint8 line"
    )
    whole = "std_msgs/Header header,uint64 timebase,uint32 point_num,uint8 lidar_id,uint8[3] rsvd"
    point_kind = kind.replace("CustomMsg", "CustomPoint")
    for text, name in ((point, point_kind), (f"{whole},CustomPoint[] points", kind)):
        store.register(get_types_from_msg(text.replace(",", "\n"), name))
    points = [
        store.types[point_kind](1000 * i, x, y, z, int(intensity), 0, i % 4)
        for i, (x, y, z, intensity) in enumerate(scatter().tolist())
    ]
    header = vars(cdr.build_header(START_NS, frame_id))
    if "seq" in store.types["std_msgs/msg/Header"].__annotations__:
        header["seq"] = 256  # whose bytes are those that start a message in CDR
    header = store.types["std_msgs/msg/Header"](**header)
    return store.types[kind](header, START_NS, len(points), 1, np.zeros(3, "u1"), points)


@pytest.mark.parametrize("frame_id", ["livox_frame", "lidar", "mid", "livox_f"])
@pytest.mark.parametrize("ros", [1, 2])
def test_livox_messages_become_clouds_with_their_times(tmp_path, ros, frame_id):
    kind = "livox_ros_driver2/msg/CustomMsg"
    store = get_typestore(Stores.ROS1_NOETIC if ros == 1 else Stores.ROS2_HUMBLE)
    message = build_livox_messages(store, kind, frame_id)
    data = bytes((store.serialize_ros1 if ros == 1 else store.serialize_cdr)(message, kind))
    if ros == 1:
        with rosbag1.Writer(path := tmp_path / "a.bag") as writer:
            connection = writer.add_connection("/livox", kind, typestore=store)
            for body in (data, data[:-30]):
                writer.write(connection, START_NS, body)
    else:
        path = bags.write(
            tmp_path / "a", [("/livox", kind, START_NS, d) for d in (data, data[:-30])]
        )
    whole, cut = open_source([path]).clouds()
    cloud = whole.load()
    points = cloud.data.view("3<f4,<f4,2u1,<f8")
    assert (whole.stamp_ns, whole.frame_id) == (START_NS, frame_id)
    assert [field.name for field in cloud.fields][3:] == ["intensity", "tag", "line", "timestamp"]
    assert np.array_equal(points["f0"], scatter()[:, :3])
    assert np.array_equal(points["f1"], scatter()[:, 3].astype(int))
    assert np.allclose(points["f3"] - START_NS, 1000 * np.arange(len(points)), atol=256)
    with pytest.raises(CloudError):
        cut.load()


def test_the_run_record_names_the_topic_that_was_taken(detect, tmp_path):
    messages = bags.drive(3) + clouds("/radar", "radar")
    assert len(detect(bags.write(tmp_path / "bag", messages))) == 3
    assert json.loads(Path("out.jsonl.run.json").read_text())["input"]["topic"] == "/points"
