import math
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import NO_ID, Boxes, TrackedBoxes
from transfusion_py.messages import cdr
from transfusion_py.messages.definitions import AUTOWARE, AUTOWARE_AUTO, VISION
from transfusion_py.messages.families import FAMILIES, decode_objects
from transfusion_py.messages.markers import MARKERS_TYPE, encode_markers
from transfusion_py.offline.recordings.labels import parse_label

# A car that faces +y and slides a little to its left, and a person who stands.
TRACKS = TrackedBoxes(
    "map",
    Boxes.from_arrays(
        [(1e5 + 0.125, 2, 3, 4, 2, 1.5, math.pi / 2), (-7, 0.5, 1, 0.75, 0.5, 1.75, -3)],
        [1, 7],
        [0.75, 0.25],
        ids=[258, 2**53 + 1],
        velocities=[(-0.5, 8, 0), (0, 0, 0)],
    ),
    position_covariances=np.array([np.diag([0.25, 0.04])] * 2),
    velocity_covariances=np.array([[[1.0, 0.1], [0.1, 0.3]]] * 2),
    yaw_variances=np.array([0.02, 0.5]),
    yaw_rates=np.array([0.2, 0.0]),
    stationary=np.array([False, True]),
)


def check_autowares_conventions(message):
    car, walker = message.objects
    assert message.header.frame_id == "map"
    assert bytes(car.object_id.uuid) == b"\x02\x01" + bytes(14)
    assert (car.existence_probability, car.classification[0].label) == (0.75, 1)
    assert (car.shape.type, car.shape.dimensions.x, walker.shape.dimensions.z) == (0, 4, 1.75)
    pose, twist = car.kinematics.pose_with_covariance, car.kinematics.twist_with_covariance
    assert pose.pose.position.x == 1e5 + 0.125
    linear, angular = twist.twist.linear, twist.twist.angular
    assert (linear.x, linear.y, linear.z, angular.z) == pytest.approx((8, 0.5, 0, 0.2))
    assert pose.covariance[[0, 7, 35]] == pytest.approx([0.04, 0.25, 0.02])
    assert twist.covariance[[0, 1, 6, 7]].tolist() == [1.0, 0.1, 0.1, 0.3]
    flags = [
        (o.kinematics.orientation_availability, o.kinematics.is_stationary) for o in (car, walker)
    ]
    assert flags == [(1, False), (0, True)]


@pytest.mark.parametrize("package", [AUTOWARE, AUTOWARE_AUTO])
def test_tracked_objects_are_the_bytes_of_rosbags_at_every_alignment(package):
    family = FAMILIES[package]
    check_autowares_conventions(
        cdr.deserialize(family.encode_tracks(5, TRACKS), family.tracks_type)
    )
    for length in range(9):
        data = family.encode_tracks(5, replace(TRACKS, frame_id="f" * length))
        assert cdr.serialize(cdr.deserialize(data, family.tracks_type)) == data


@pytest.mark.parametrize("package", [AUTOWARE, AUTOWARE_AUTO])
@pytest.mark.heavy
def test_generated_type_support_reads_and_writes_the_same_tracks(package):
    serialization = pytest.importorskip("rclpy.serialization")
    family, kind = FAMILIES[package], import_module(f"{package}.msg").TrackedObjects
    data = family.encode_tracks(5, TRACKS)
    message = serialization.deserialize_message(data, kind)
    check_autowares_conventions(message)
    theirs = serialization.serialize_message(message)  # its padding is not zeroed
    assert cdr.serialize(cdr.deserialize(theirs, family.tracks_type)) == data


@pytest.mark.parametrize("package", FAMILIES)
def test_ids_and_velocities_read_back_also_in_a_tilted_frame(package):
    family = FAMILIES[package]
    boxes = TRACKS.boxes.transformed(transforms.from_euler(roll=10, pitch=25, yaw=70))
    data = family.encode_tracks(5, replace(TRACKS, boxes=boxes))
    read = decode_objects(data, family.tracks_type, parse_label).boxes
    assert read.ids.tolist() == [258, 2**53 + 1]
    assert read.geometry == pytest.approx(boxes.geometry)
    if package == VISION:
        assert np.isnan(read.velocities).all()
    else:
        assert read.velocities == pytest.approx(boxes.velocities)


@pytest.mark.parametrize("package", [AUTOWARE, AUTOWARE_AUTO])
def test_another_trackers_uuids_and_speeds(shared, package):
    data = (shared / "messages" / f"{package}.TrackedObjects.cdr").read_bytes()
    boxes = decode_objects(data, FAMILIES[package].tracks_type, parse_label).boxes
    assert len(set(boxes.ids)) == 3
    assert ((boxes.ids >= 0) & (boxes.ids < 2**53)).all()
    ahead = np.column_stack([np.cos(boxes.yaws), np.sin(boxes.yaws)])
    assert boxes.velocities[:, :2] == pytest.approx(5 * ahead)


def test_a_detection_has_a_velocity_only_with_has_twist():
    family = FAMILIES[AUTOWARE]
    message = cdr.deserialize(family.encode(5, "map", TRACKS.boxes), family.type)
    for item in message.objects:
        item.kinematics.twist_with_covariance.twist.linear.x = 3.0
    message.objects[0].kinematics.has_twist = True
    car, walker = decode_objects(cdr.serialize(message), family.type, parse_label).boxes
    assert (car.vx, car.vy) == pytest.approx((0, 3))
    assert (car.id, walker.vx) == (None, None)


def test_any_text_is_an_id_of_a_detection_3d():
    family, texts = FAMILIES[VISION], ["7", "007", "car-7", "9" * 19, "²", ""]
    boxes = TRACKS.boxes[np.zeros(len(texts), int)]
    message = cdr.deserialize(family.encode(5, "map", boxes), family.type)
    for detection, text in zip(message.detections, texts, strict=True):
        detection.id = text
    ids = decode_objects(cdr.serialize(message), family.type, parse_label).boxes.ids
    assert (ids[0], ids[-1], len(set(ids))) == (7, NO_ID, len(texts))


def test_markers_show_ids_and_velocities():
    markers = cdr.deserialize(encode_markers(5, "a", TRACKS.boxes, "sensor"), MARKERS_TYPE).markers
    texts = [marker.text for marker in markers if marker.ns == "id"]
    assert texts == ["#258\n8.0m/s\nrelative", f"#{2**53 + 1}"]
    (arrow,) = [marker for marker in markers if marker.ns == "velocity"]
    q = arrow.pose.orientation
    tip = Rotation.from_quat([q.x, q.y, q.z, q.w]).apply([arrow.scale.x, 0, 0])
    assert tip == pytest.approx([-0.5, 8, 0])
