"""Later tf never rewrites the past, and no window rests on one stamp."""

import pytest
from support import bags
from support.bags import MS, PERIOD_NS, START_NS
from support.clouds import cloud_bytes, scatter

from transfusion_py.geometry.transforms import StampedTransform
from transfusion_py.messages import cdr

END_NS = START_NS + 10 * PERIOD_NS
IN_BASE = "-p", "model_frame_id:=base_link"


def tf(topic, recorded_ns, *samples):
    return topic, cdr.TF_TYPE, recorded_ns, cdr.encode_transforms(samples)


@pytest.fixture
def replay(detect, tmp_path):
    def run(messages, *options):
        path = tmp_path / f"bag{len(list(tmp_path.iterdir()))}"
        return detect(bags.write(path, messages), *options)

    return run


LATE = {
    "a new calibration": tf(
        "/tf_static", END_NS, StampedTransform("base_link", "lidar", 0, (4, 0, 2, 0, 0, 0, 1))
    ),
    "a new parent": tf("/tf", END_NS, bags.ego(END_NS, parent="odom")),
    "time from the start": tf(
        "/tf",
        END_NS,
        *(
            StampedTransform("map", "base_link", START_NS + i * 50 * MS, (i, i, 0, 0, 0, 0, 1))
            for i in range(12)
        ),
    ),
}


@pytest.mark.parametrize("late", LATE)
def test_later_tf_changes_no_pose_that_was_known(replay, late):
    messages = [bags.mounting(), *bags.drive(frame_id="lidar")]
    control = replay(messages, *IN_BASE)
    assert {line["status"] for line in control} == {"ok"}
    assert replay([*messages, LATE[late]], *IN_BASE) == control


def test_later_tf_supplies_a_pose_that_was_missing(replay):
    messages, mounting = bags.drive(frame_id="lidar"), bags.mounting()
    late = (*mounting[:2], END_NS, mounting[3])
    assert replay([*messages, late], *IN_BASE) == replay([mounting, *messages], *IN_BASE)


def test_a_new_calibration_counts_from_when_it_came(replay):
    topic, kind, _, data = LATE["a new calibration"]
    messages = [bags.mounting(), *bags.drive(frame_id="lidar")]
    options = *IN_BASE, "-p", "densification_num_past_frames:=0"
    changed = sorted([*messages, (topic, kind, START_NS + 300 * MS, data)], key=lambda m: m[2])
    before, after = ([line["objects"] for line in replay(m, *options)] for m in (messages, changed))
    assert [a == b for a, b in zip(before, after, strict=True)] == [True] * 3 + [False] * 3


def in_namespace(messages, namespace):
    return [(f"{namespace}{m[0]}", *m[1:]) if m[0] == "/tf" else m for m in messages]


def test_tf_is_found_in_a_namespace(replay):
    assert replay(in_namespace(bags.drive(), "/robot_1")) == replay(bags.drive())


def test_of_two_robots_neither_is_guessed(replay, cli, probe, tmp_path):
    other = tf(
        "/robot_2/tf", END_NS, StampedTransform("map", "base_link", START_NS, (0, 0, 0, 0, 0, 0, 1))
    )
    messages = [*in_namespace(bags.drive(), "/robot_1"), other]
    bag = bags.write(tmp_path / "both", messages)
    said = cli("detect", bag, "--model", probe, "-o", "x.jsonl").err
    assert ("no poses" in said, "--tf-topic" in said) == (True, True)
    assert replay(messages, "--tf-topic", "/robot_1/tf") == replay(bags.drive())


def test_a_mount_needs_no_base_link_if_tf_has_the_sensor(replay):
    messages = [
        (*m[:3], cdr.encode_transforms([bags.ego(m[2] - 70 * MS, child="lidar")]))
        if m[0] == "/tf"
        else m
        for m in bags.drive(frame_id="lidar")
    ]
    lines = replay(messages, "--mount", "0,0,2.4,0,0,0")
    assert [line["points"] for line in lines] == [2000] + [4000] * 5


@pytest.mark.parametrize(
    ("odd", "stamp_ns", "words"),
    [
        (0, 0, "Cloud 0 has the stamp 0"),
        (2, 0, "Cloud 2 has the stamp 0"),
        (1, START_NS + 10**15, "to 1701000000.000 at cloud 1"),
        (2, START_NS - 10**15, "to 1699000000.000 at cloud 2"),
        (2, START_NS + PERIOD_NS, "Cloud 2 repeats the stamp"),
    ],
)
def test_one_odd_stamp_moves_no_window(cli, probe, tmp_path, odd, stamp_ns, words):
    messages = bags.drive(poses=False)
    messages[odd] = (*messages[odd][:3], cloud_bytes(stamp_ns))
    command = "detect", bags.write(tmp_path / "bag", messages), "--model", probe, "--force"
    command += "-p", "densification_num_past_frames:=0", "-o", "x.jsonl"
    assert ": 2 frames" in cli(*command, "--start", 0.35).out
    done = cli(*command, "--duration", 0.35)
    assert ": 4 frames" in done.out
    assert words in done.err


def test_an_mcap_that_was_converted_from_ros_1(detect, tmp_path):
    from mcap.writer import Writer

    clouds = [cloud_bytes(START_NS + i * PERIOD_NS, scatter(i)) for i in range(2)]
    with (tmp_path / "converted.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start("ros1")
        schema = writer.register_schema("sensor_msgs/PointCloud2", "ros1msg", b"")
        channel = writer.register_channel("/points", "ros1", schema)
        for i, cloud in enumerate(clouds):
            data = bytes(cdr.load_typestore().cdr_to_ros1(cloud, cdr.CLOUD_TYPE))
            writer.add_message(channel, START_NS + i * PERIOD_NS, data, 0)
        writer.finish()
    plain = [("/points", cdr.CLOUD_TYPE, START_NS + i * PERIOD_NS, c) for i, c in enumerate(clouds)]
    single = "-p", "densification_num_past_frames:=0"
    assert detect("converted.mcap", *single) == detect(bags.write(tmp_path / "bag", plain), *single)
