import codecs
import json
import math

import numpy as np
import pytest
from support import scenes

from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.messages import cdr
from transfusion_py.messages.autoware import encode_objects
from transfusion_py.messages.families import OBJECT_TYPES, decode_objects
from transfusion_py.messages.markers import MARKERS_TYPE, encode_markers
from transfusion_py.offline.recordings import jsonl
from transfusion_py.offline.recordings.labels import parse_label

DETECTED = "autoware_perception_msgs/msg/DetectedObjects"
BOXES = Boxes.from_arrays(
    [(1, 2, 3, 4, 2, 1.5, 0.5), (-7, 0.1, 1, 0.7, 0.6, 1.8, -3)], [1, 7], np.float32([0.8, 0.3])
).rounded()


def test_a_box_becomes_the_object_that_autoware_asserts():
    car, walker = cdr.deserialize(encode_objects(5, "base_link", BOXES), DETECTED).objects
    motion, pose, size = (
        car.kinematics,
        car.kinematics.pose_with_covariance.pose,
        car.shape.dimensions,
    )
    assert car.existence_probability == np.float32(0.8)
    assert [(entry.label, entry.probability) for entry in car.classification] == [(1, 1.0)]
    assert (pose.position.x, pose.position.y, pose.position.z, size.x, size.y, size.z) == (
        1,
        2,
        3,
        4,
        2,
        1.5,
    )
    q = pose.orientation
    assert (q.x, q.y, q.z, q.w) == (0, 0, 0.24740395925452294, 0.9689124217106447)
    assert not any((motion.has_position_covariance, motion.has_twist, motion.has_twist_covariance))
    assert (motion.orientation_availability, walker.kinematics.orientation_availability) == (1, 0)


@pytest.mark.parametrize("length", range(9))
@pytest.mark.parametrize("count", range(3))
def test_our_bytes_are_those_of_rosbags_at_every_alignment(length, count):
    data = encode_objects(1_700_000_000_123_456_789, "f" * length, BOXES[:count])
    assert (
        bytes(cdr.find_typestore(DETECTED).serialize_cdr(cdr.deserialize(data, DETECTED), DETECTED))
        == data
    )
    frame = decode_objects(data, DETECTED, parse_label)
    assert (
        (frame.stamp_ns, frame.frame_id)
        == cdr.read_header(data)
        == (1_700_000_000_123_456_789, "f" * length)
    )
    assert frame.boxes.rounded() == BOXES[:count]


@pytest.mark.parametrize("kind", [kind for kind in OBJECT_TYPES if "autoware" in kind])
def test_the_reference_messages(shared, kind):
    (frame,) = jsonl.read_frames(shared / "messages/three_objects.jsonl", parse_label)
    data = (shared / "messages" / f"{kind.replace('/msg/', '.')}.cdr").read_bytes()
    boxes = decode_objects(data, kind, parse_label).boxes.rounded()
    if "Tracked" in kind:  # the same boxes, each with a UUID and 5 m/s along its heading
        assert [tuple(box) for box in boxes] == [tuple(box) for box in frame.boxes]
        assert len({box.id for box in boxes} - {None}) == 3
        ahead = np.array([(math.cos(box.yaw), math.sin(box.yaw), 0) for box in frame.boxes])
        assert boxes.velocities == pytest.approx(5 * ahead, abs=1e-5)
    else:
        assert list(boxes) == list(frame.boxes)
        assert encode_objects(frame.stamp_ns, frame.frame_id, frame.boxes) == data


def test_cylinders_and_polygons_become_boxes():
    message = cdr.deserialize(encode_objects(5, "map", BOXES), DETECTED)
    polygon, cylinder = (item.shape for item in message.objects)
    polygon.type, cylinder.type, cylinder.dimensions.y = 2, 1, 0.0
    polygon.footprint.points = [
        cdr.build_message("geometry_msgs/Point32", x, y, 0) for x, y in ((0, -1), (6, 0), (0, 1))
    ]
    first, second = decode_objects(
        cdr.find_typestore(DETECTED).serialize_cdr(message, DETECTED), DETECTED, parse_label
    ).boxes
    assert first[2:7] == pytest.approx((1 + 3 * math.cos(0.5), 2 + 3 * math.sin(0.5), 3, 6, 2))
    assert second.length == second.width == np.float32(0.7)


def test_markers_clear_the_last_frame_and_show_class_heading_and_score():
    first, *rest = cdr.deserialize(encode_markers(5, "lidar", BOXES), MARKERS_TYPE).markers
    assert first.action == first.DELETEALL
    assert [(m.ns, m.type, m.text) for m in rest[3:]] == [
        ("PEDESTRIAN", first.CUBE, ""),
        ("heading", first.ARROW, ""),
        ("score", first.TEXT_VIEW_FACING, "0.30"),
    ]
    assert len({(m.ns, m.id) for m in rest}) == 6


def test_a_line_has_the_designed_form_and_keeps_float32():
    line = jsonl.format_frame(BoxesAtStamp(17, "base_link", BOXES[:1], points=9, pillars=4))
    assert line == (
        '{"stamp_ns": 17, "frame_id": "base_link", "status": "ok", "points": 9, '
        '"pillars": 4, "objects": [{"label": "CAR", '
        '"score": 0.8, "x": 1.0, "y": 2.0, "z": 3.0, "length": 4.0, "width": 2.0, "height": 1.5, '
        '"yaw": 0.5}]}\n'
    )
    values = (10 ** np.random.default_rng(0).uniform(-9, 4, (200, 7))).astype(np.float32)
    objects = json.loads(
        jsonl.format_frame(BoxesAtStamp(0, "", Boxes.from_arrays(values, [1] * 200)))
    )["objects"]
    assert np.array_equal(
        np.array([list(item.values())[2:] for item in objects], np.float32), values
    )


LINE = json.dumps({"stamp_ns": 5, "objects": [scenes.box(10.0, score=0.1)]})


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + f"\r\n{LINE}\r\n\r\n".encode(),
        LINE.encode("utf-16"),
        LINE.replace("0.1", "1e-1").replace("10.0", "10").replace("CAR", "car").encode(),
        LINE.replace('"score"', '"id": null, "colour": [1], "points": null, "score"')
        .replace(": 5", ": 5.0")
        .encode(),
    ],
)
def test_json_lines_as_people_save_them(tmp_path, content):
    (tmp_path / "a.jsonl").write_bytes(content)
    (frame,) = jsonl.read_frames(tmp_path / "a.jsonl", parse_label)
    assert (frame.stamp_ns, frame.status, list(frame.boxes)) == (
        5,
        "ok",
        [("CAR", 0.1, 10, 0, 1, 4.4, 1.9, 1.6, 0)],
    )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (LINE[:-5], "not JSON"),
        ("[]", "'objects'"),
        (LINE.replace(": 5", ': "5"'), "'stamp_ns' is '5'"),
        (LINE.replace("10.0", "NaN"), "'x' of its object 1 is nan"),
        (LINE.replace("10.0", "9" * 400), "'x' of its object 1 is 999"),
        (LINE.replace("10.0", "true"), "'x' of its object 1 is True"),
        (LINE.replace("4.4", "-4.4"), "'length'"),
        (LINE.replace('"yaw"', '"heading"'), "'yaw'"),
        (LINE.replace('"CAR"', "1"), "'label'"),
        ("[" * 100_000, "recursion"),
        (" " * (jsonl.MAX_LINE_LENGTH + 1), "longer than"),
    ],
    ids=range(11),
)
def test_a_bad_line_is_refused_with_its_number(tmp_path, line, words):
    (tmp_path / "a.jsonl").write_text(f"{LINE}\n\n{line}\n")
    with pytest.raises(InputError, match=f"a.jsonl, line 3: .*{words}"):
        list(jsonl.read_frames(tmp_path / "a.jsonl", parse_label))
