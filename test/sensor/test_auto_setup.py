"""What `auto_setup` finds, on drives that the tests record as a lidar's driver would."""

import json
from functools import cache
from random import Random

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import bags, rooms, scenes
from support.clouds import XYZI, cloud_bytes, message
from support.rides import link

from transfusion_py import Config, Detector, Pipeline, Preprocessor, Stream, detect_recording
from transfusion_py.errors import PoseError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.ground import find_ground
from transfusion_py.geometry.transforms import StampedTransform, apply, from_euler
from transfusion_py.messages import cdr
from transfusion_py.offline.simulation import training_scenes as sites
from transfusion_py.offline.simulation.scan import scan
from transfusion_py.sensor.frames import StampedCloud
from transfusion_py.sensor.sensor import Sensor
from transfusion_py.sensor.tf import TransformBuffer

TILTED = 0, 0, 1.9, 5, 20, 0
RAYS = rooms.fan(beams=24, step=1.5)


def stamp(i):
    return bags.START_NS + round(i * bags.PERIOD_NS)


@cache
def seen(i, mount=TILTED):
    """The cloud of a sensor that has driven i metres down a street."""
    return rooms.scan(rooms.street(0), *mount[2:], x=i, rays=RAYS, seed=i)


def level(i):
    return rooms.level_drive(0)[i]


def build_tf(*links):
    """Links of parent, child, and a transform or a function of the frame's number."""
    tf = TransformBuffer()
    for parent, child, pose in links:
        for i in range(-2, 20) if callable(pose) else [0]:
            quaternion = transforms.to_quaternion(pose(i) if callable(pose) else pose)
            tf.add(StampedTransform(parent, child, stamp(i), quaternion, not callable(pose)))
    return tf


def assert_mount(found, true):
    assert from_euler(*found)[2] == pytest.approx(from_euler(*true)[2], abs=0.03)


@pytest.mark.parametrize("turn", Rotation.create_group("O").as_matrix())
def test_a_cloud_in_any_axes_is_levelled(turn):
    points = seen(0, (0, 0, 1.9, 0, 0, 0))[:, :3] @ turn
    frames = Sensor(Config()).process(StampedCloud(points)).frames
    assert from_euler(*frames.mount)[2] == pytest.approx([*turn[2], 1.9], abs=0.03)
    assert frames.output_frame_id == "base_link"


@pytest.mark.parametrize(
    ("mount", "rays"),
    [
        ((0, 0, 0.3, 0, 165, 0), rooms.fan(-7, 52, 30, step=2)),
        ((0, 0, 6, 0, 90, 0), rooms.rosette(0)),
        ((0, 0, 5, 0, 60, 0), rooms.fan(-45, 45, 48, (-60, 60))),
        ((0, 0, 0.9, 0, 10, 0), rooms.fan(-13, 13, 40, (-60, 60))),
    ],
    ids=["low and inverted", "facing the floor", "steep", "low and narrow"],
)
def test_an_unusual_mount_is_found(probe, mount, rays):
    detector = Detector.load(probe)
    detector(rooms.scan(rooms.street(1), *mount[2:], rays=rays))
    assert_mount(detector.mount, mount)


def scan_site(build, seed, view):
    """Return a simulated site's level cloud, and where its lidar is."""
    chosen = sites.build_views(build(Random(seed)), 2)[view]
    points = scan(chosen.street, chosen.rig, 0.0, np.random.default_rng(seed)).points[:, :3]
    return points, chosen.rig[0].position


def set_up_simulated(build, seed, view, roll, pitch):
    """Return a sensor that has seen a simulated site from a tilted lidar, and the true mount."""
    (points, position), sensor = scan_site(build, seed, view), Sensor(Config())
    sensor.process(StampedCloud((points - position) @ from_euler(0, 0, 0, roll, pitch)[:3, :3]))
    return sensor, (0, 0, position[2], roll, pitch, 0)


@pytest.mark.parametrize(
    "case",
    [
        (sites.build_open_site, 30145, 1, -15.3, -0.9),
        (sites.build_street_site, 31113, 0, 0.4, 14.6),
    ],
    ids=["that looks like a ramp ahead", "that the quick check underrates"],
)
def test_a_low_lidars_tilt_is_found(case):
    sensor, mount = set_up_simulated(*case)
    assert_mount(sensor.mount, mount)


def test_a_level_cloud_is_left_alone_if_its_walls_show_that_the_ground_slopes():
    points, _ = scan_site(sites.build_street_site, 20410, 0)
    assert Sensor(Config()).process(StampedCloud(points)).frames.mount == ()


def test_lone_clouds_of_a_low_lidar_are_searched_for_their_ground_once(probe, monkeypatch):
    searches, detector = [], Detector.load(probe)
    monkeypatch.setattr(
        "transfusion_py.sensor.mount.find_ground",
        lambda rows: searches.append(1) or find_ground(rows),
    )
    for i in range(3):
        detector(apply(from_euler(0, 0, -0.3, 0, 3), level(i)))
    assert (len(searches), detector.mount) == (1, ())


def test_a_bare_ceiling_does_not_turn_a_lidar_over():
    sensor, _ = set_up_simulated(sites.build_hall_site, 30208, 0, -24.9, -0.6)
    assert sensor.mount == ()
    assert "either a ceiling, or" in sensor.mount_estimator.warning


def test_the_vehicles_roof_is_not_the_ground(probe):
    street, detector = rooms.street(0), Detector.load(probe)
    bus = street._replace(boxes=[*street.boxes, rooms.box(-4, 0, 12, 2.5, 3.0)])
    detector(rooms.scan(bus, 3.4, rays=rooms.fan(-45, 15, 64)))
    assert_mount(detector.mount, (0, 0, 3.4, 0, 0, 0))


def test_a_level_cloud_is_left_alone_even_after_a_tilted_one(probe):
    detector, exact = Detector.load(probe), Detector.load(probe, auto_setup=False)
    detector(seen(0))
    for points in (level(0), apply(from_euler(0, 0, 0.5, 0, 4), level(1))):
        assert np.array_equal(detector(points).prepared.points, exact(points).prepared.points)
    assert np.array_equal(Preprocessor()(seen(0)).points[:, :4], seen(0))


def test_without_ground_the_cloud_goes_on_and_the_search_too(probe, caplog):
    pipeline = Pipeline.load(probe)
    wall = np.random.default_rng(0).uniform((5, -10, -1, 0), (5.02, 10, 4, 99), (5000, 4))
    assert pipeline(wall, stamp(0)).skipped is None
    assert (pipeline.mount, 'give mount="x,y,z' in caplog.text) == ((), True)
    pipeline(seen(1), stamp(1))
    assert_mount(pipeline.mount, TILTED)
    assert not pipeline.sensor.monitor.warnings


def test_a_mount_that_the_ground_goes_on_contradicting_is_found_again(probe):
    pipeline, knocked, mounts = Pipeline.load(probe), (0, 0, 1.9, 5, 30, 0), []
    for i in range(24):
        pipeline(seen(i % 2, knocked if i in (3, 4, 5) or i > 9 else TILTED), stamp(i))
        mounts.append(pipeline.mount)
    assert len(set(mounts[:16])) == 1, "a bump changes nothing"
    assert_mount(mounts[-1], knocked)
    assert "mount" not in pipeline.sensor.setup.parameters


def test_better_sources_take_over():
    sensor, calibration = Sensor(Config()), from_euler(1, 0, *TILTED[2:])
    links = [("base_link", "lidar", calibration), ("odom", "base_link", from_euler)]
    links.append(("map", "odom", lambda i: from_euler(500, 0, 0, 0, 0, 90)))
    steps = [
        sensor.process(StampedCloud(seen(i), stamp(i), "lidar", build_tf(*links[:count])))
        for i, count in enumerate([0, 1, 2, 2, 3, 3])
    ]
    assert [step.frames.mount[0] for step in steps] == [0, 1, 1, 1, 1, 1]
    assert [step.frames.world_frame_id for step in steps] == ["", "", "odom", "odom", "map", "map"]
    assert [step.stats["sweeps_used"] for step in steps] == [1, 1, 1, 2, 1, 2]
    assert {step.frames.output_frame_id for step in steps} == {"lidar"}


def test_a_calibration_that_is_not_level_gives_way_to_the_ground():
    tf = build_tf(("base_link", "lidar", np.eye(4)))
    assert_mount(
        Sensor(Config()).process(StampedCloud(seen(0), 0, "lidar", tf)).frames.mount, TILTED
    )


def test_only_a_named_world_refuses_a_cloud():
    cloud = StampedCloud(
        level(0), stamp(50), "base_link", build_tf(("odom", "base_link", from_euler))
    )
    assert Sensor(Config()).process(cloud).frames.world_from_cloud is None
    for given in ({"densification_world_frame_id": "odom"}, {"sampling_mode": "autoware_compat"}):
        with pytest.raises(PoseError, match="use densification_num_past_frames=0"):
            Sensor(Config(**given)).process(cloud)


def odometry(topic, i, child):
    store, pose = cdr.load_typestore(), cdr.build_pose((i, 0, 0), (0, 0, 0, 1))
    header, kind = cdr.build_header(stamp(i), "odom"), "geometry_msgs/msg/PoseStamped"
    values = [header, pose]
    if child:
        zero, kind = cdr.build_message("geometry_msgs/Vector3", 0, 0, 0), "nav_msgs/msg/Odometry"
        twist = cdr.build_message("geometry_msgs/Twist", zero, zero)
        values = [
            header,
            child,
            cdr.build_message("geometry_msgs/PoseWithCovariance", pose, np.zeros(36)),
            cdr.build_message("geometry_msgs/TwistWithCovariance", twist, np.zeros(36)),
        ]
    return topic, kind, stamp(i), bytes(store.serialize_cdr(store.types[kind](*values), kind))


def record(path, source, mounts=(TILTED,) * 3):
    messages = []
    if "calibration" in source:
        messages.append(
            ("/tf_static", cdr.TF_TYPE, 0, link("base_link", "lidar", from_euler(*TILTED)))
        )
    for i, mount in enumerate(mounts):
        if "odom in tf" in source:
            messages.append(
                ("/tf", cdr.TF_TYPE, stamp(i), link("odom", "base_link", from_euler(i), stamp(i)))
            )
        if "Odometry" in source or "PoseStamped" in source:
            messages.append(odometry("/odom", i, "base_link" * ("Odometry" in source)))
        messages.append(
            (
                "/points",
                cdr.CLOUD_TYPE,
                stamp(i) + 1,
                cloud_bytes(stamp(i), seen(i, mount), "lidar"),
            )
        )
    return bags.write(path, messages)


SOURCES = [
    f"{poses}{tf}"
    for poses in ("odom in tf", "Odometry", "PoseStamped")
    for tf in ("", ", calibration")
]


@pytest.mark.parametrize("source", [*SOURCES, "nothing"])
def test_a_drivers_bag_needs_no_option_and_its_record_repeats_it(cli, probe, tmp_path, source):
    command = "detect", record(tmp_path / "bag", source), "--model", probe, "--track"
    (said,) = cli(*command, "-o", "a.jsonl").err.splitlines()
    lines = scenes.read(tmp_path / "a.jsonl")
    assert {(line["status"], line["frame_id"]) for line in lines} == {("ok", "lidar")}
    assert (
        ("poses in 'odom'" in said)
        == (lines[2]["points"] > 1.5 * len(seen(2)))
        == (source != "nothing")
    )
    chosen = json.loads((tmp_path / "a.jsonl.run.json").read_text())["parameters"]
    assert_mount(chosen["mount"], TILTED)
    world = f"densification_world_frame_id:={chosen['densification_world_frame_id']}"
    cli(*command, "-o", "b.jsonl", "-p", f"mount:={chosen['mount']}", "-p", world)
    assert scenes.read(tmp_path / "b.jsonl") == lines


@pytest.mark.parametrize("source", SOURCES)
def test_the_poses_move_the_sensor_along_the_road(probe, tmp_path, source):
    *_, last = detect_recording(record(tmp_path / "bag", source), Detector.load(probe))
    assert last.world_from_cloud == pytest.approx(from_euler(2, *TILTED[1:]), abs=0.02)


def test_ego_crop_stays_in_the_clouds_frame(probe):
    kept = Detector.load(probe, ego_crop=[-99, -99, -99, 99, 99, 0])(seen(0)).stats
    assert kept["points_densified"] == (seen(0)[:, 2] > 0).sum()


@pytest.mark.parametrize("stretch", [1 / 255, 1, 257])
def test_the_intensity_is_scaled_for_each_sensor_that_a_detector_sees(probe, stretch):
    detector, points = Detector.load(probe), level(0)
    for factor in (stretch, 1, stretch):
        read = detector(points * np.float32([1, 1, 1, factor])).prepared.points
        assert read[:, 3] == pytest.approx(points[:, 3], abs=1)


def test_an_ousters_reflectivity_is_read_unless_the_user_names_a_field(probe):
    rows = np.column_stack([level(0)[:, :3], level(0)[:, 3] * 20, level(0)[:, 3]])
    cloud = message(rows, [*XYZI, ("reflectivity", "u2", 16)], 20)
    assert np.array_equal(Detector.load(probe)(cloud).prepared.points[:, 3], level(0)[:, 3])
    given = Detector.load(probe, intensity_field="intensity", intensity_scale=0.025)
    assert given(cloud).prepared.points[:, 3] == pytest.approx(level(0)[:, 3] / 2, abs=1)


@pytest.mark.parametrize("matrix", [np.diag([1.01, 1.01, 1.01, 1]), np.diag([1.0, -1, 1, 1])])
def test_a_matrix_that_scales_or_mirrors_is_refused(probe, matrix):
    with pytest.raises(PoseError, match=r"scales lengths by 1\.01|mirrors"):
        Pipeline.load(probe)(level(0), 0, matrix)
    with pytest.raises(PoseError, match="model_from_cloud"):
        Detector.load(probe)(level(0), model_from_cloud=matrix)
    rounded = from_euler(9, 8, 7, 10, 20, 30).round(3)
    assert Detector.load(probe)(level(0), stream=Stream(0, 0, rounded)).skipped is None


@pytest.mark.parametrize("source", ["odom in tf", "Odometry", "odom in tf, calibration"])
@pytest.mark.parametrize("case", ["ego_crop", "knocked"])
def test_the_record_repeats_a_run_whose_mount_no_parameter_can_state(
    cli, probe, tmp_path, source, case
):
    mounts = [TILTED] * 3 + [(0, 0, 1.9, 5, 32, 0)] * 13 * (case == "knocked")
    command = "detect", record(tmp_path / "bag", source, mounts), "--model", probe, "--track"
    cli(*command, "-o", "a.jsonl", *["-p", "ego_crop:=-9,-9,-9,9,9,0"] * (case == "ego_crop"))
    chosen = json.loads((tmp_path / "a.jsonl.run.json").read_text())["parameters"]
    (tmp_path / "again.yaml").write_text(json.dumps({"/**": {"ros__parameters": chosen}}))
    cli(*command, "-o", "b.jsonl", "--params", "again.yaml")
    assert (tmp_path / "b.jsonl").read_text() == (tmp_path / "a.jsonl").read_text()
