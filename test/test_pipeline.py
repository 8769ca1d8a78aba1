"""The pipeline and the mount, through the API and the replay. test/ros has the node's side."""

import re

import numpy as np
import pytest
from support import bags
from support.clouds import cloud_bytes, message, scatter
from support.rides import TURNED, link, measure_street, ride, ride_pose

from transfusion_py import Config, Detector, Pipeline, Preprocessor, Stream, detect_recording
from transfusion_py.errors import CloudError, PoseError
from transfusion_py.geometry.transforms import from_euler
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.source import ReadOptions
from transfusion_py.offline.replay.loop import Replay
from transfusion_py.offline.replay.options import TimeWindow
from transfusion_py.offline.replay.perturb import Perturbation

EXACT = "-p", "auto_setup:=false"
LEVEL = from_euler(0, 0, 1.9)


def sweep_offsets(bag, probe, perturb=(), **parameters):
    """How far each frame's past sweep lies from the current one, which saw the same points."""
    with open_source([bag], ReadOptions()) as source:
        replay = Replay(Pipeline.load(probe, **parameters), source, Perturbation(perturb))
        clouds = [step.result.prepared.points for step in replay.run(TimeWindow())]
    halves = [np.split(points[:, :3], 2) for points in clouds[1:]]
    return [float(abs(now - past).max()) for now, past in halves]


def test_the_api_gives_the_boxes_of_the_replay_with_the_stamp_and_the_poses(probe, tmp_path):
    bag = bags.write(tmp_path / "bag", ride(np.eye(4), frames=4, frame_id="base_link"))
    replayed = list(detect_recording(bag, Detector.load(probe), stride=3))
    pipeline, results = Pipeline.load(probe), []
    for i in range(4):
        arguments = measure_street(ride_pose(i)), bags.START_NS + i * bags.PERIOD_NS, ride_pose(i)
        if i % 3:
            pipeline.pass_over(*arguments)
        else:
            results.append(pipeline(*arguments))
    assert [result.stamp_ns for result in results] == [frame.stamp_ns for frame in replayed]
    for result, frame in zip(results, replayed, strict=True):
        assert result.boxes.geometry == pytest.approx(frame.boxes.geometry, abs=1e-4)
    assert results[1].prepared.points[-1, 4] == pytest.approx(0.1)
    assert np.array_equal(results[1].world_from_cloud, ride_pose(3))
    pipeline.reset()
    assert pipeline(*arguments).stats["sweeps_used"] == 1


def test_without_auto_setup_the_api_goes_without_poses_only_if_it_never_had_one(probe, caplog):
    pipeline = Pipeline.load(probe, auto_setup=False)
    assert [pipeline(scatter(), i).stats["sweeps_used"] for i in range(2)] == [1, 1]
    assert caplog.text.count("each cloud is used alone") == 1
    assert [pipeline(scatter(), i, np.eye(4)).stats["sweeps_used"] for i in (2, 3)] == [1, 2]
    with pytest.raises(PoseError, match="though earlier ones had"):
        pipeline(scatter(), 4)


@pytest.mark.parametrize("tf", ["none", "sensor"])
def test_the_printed_mount_gives_the_boxes_of_auto(cli, detect, probe, tmp_path, tf):
    bag = bags.write(tmp_path / "bag", ride(TURNED, tf=tf))
    said = cli("detect", bag, "--model", probe, "--mount", "auto", "-o", "auto.jsonl").err
    mount = re.search(r"--mount (\S+)\. ", said)[1]
    again = cli("detect", bag, "--model", probe, "--mount", mount, "-o", "again.jsonl").err
    assert (tmp_path / "again.jsonl").read_text() == (tmp_path / "auto.jsonl").read_text()
    assert ("single sweeps" in again) == (tf == "none")


@pytest.mark.parametrize("mount", ["auto", "0,0,1.9,0,0,0", "1,0,1.9,0,0,90"])
def test_past_sweeps_of_a_turned_sensor_lie_on_the_current_one(probe, tmp_path, mount, caplog):
    bag = bags.write(tmp_path / "bag", ride(TURNED, tf="sensor"))
    assert max(sweep_offsets(bag, probe, mount=mount)) < 0.01
    assert "mount" not in caplog.text


def test_a_mount_overrules_a_wrong_calibration_and_says_so(probe, tmp_path, caplog):
    messages = [bags.mounting(), *ride(from_euler(0, 0, 1.9, 0, 20), tf="base")]
    bag = bags.write(tmp_path / "bag", messages)
    assert max(sweep_offsets(bag, probe, mount="0,0,1.9,0,20,0")) < 0.01
    assert "otherwise than tf does" in caplog.text


@pytest.mark.parametrize("perturb", ["rotate:30", "flip:0.5", "shift:1"])
def test_perturbed_sweeps_are_placed_while_the_mount_is_being_found(probe, tmp_path, perturb):
    bag = bags.write(tmp_path / "bag", ride(LEVEL, tf="base"))
    assert max(sweep_offsets(bag, probe, [perturb], mount="auto")) < 0.01


@pytest.mark.parametrize("kind", [Detector, Pipeline])
def test_a_cloud_needs_exactly_one_way_into_the_model_frame(probe, kind):
    cloud, stamp = message(scatter(), frame_id="lidar"), [0] if kind is Pipeline else []
    with pytest.raises(PoseError, match="Both a mount and model_from_cloud"):
        kind.load(probe, mount=[0, 0, 2, 0, 0, 0])(cloud, *stamp, model_from_cloud=LEVEL)
    detector = kind.load(probe, model_frame_id="base_link")
    with pytest.raises(PoseError, match=r"in 'lidar'.*Pass model_from_cloud, set a mount"):
        detector(cloud, *stamp)
    assert detector(cloud, *stamp, model_from_cloud=LEVEL).frame_id == "base_link"
    assert detector(message(scatter(), frame_id="/base_link"), *stamp).frame_id == "base_link"


def test_each_stream_finds_its_own_mount():
    preprocess = Preprocessor(Config(mount="auto"))
    for i in range(6):
        for height in (1.2, 2.5):
            stream = Stream(height, i, from_euler(0, 0, height))
            points = preprocess(measure_street(stream.world_from_cloud), stream=stream).points
            assert np.median(points[:, 2]) == pytest.approx(0, abs=0.02)


def test_no_frame_id_is_published_with_a_leading_slash(detect, tmp_path):
    cloud = "/points", bags.cdr.CLOUD_TYPE, 0, cloud_bytes(0, frame_id="/velodyne")
    bag = bags.write(tmp_path / "bag", [cloud])
    assert detect(bag, "-p", "densification_num_past_frames:=0")[0]["frame_id"] == "velodyne"


@pytest.mark.parametrize("mount", [[], ["--mount", "0,0,0,0,0,0"]])
def test_tf_with_odom_and_no_map_is_named(cli, probe, tmp_path, mount):
    pose = "/tf", bags.cdr.TF_TYPE, 0, link("odom", "base_link", np.eye(4))
    bag = bags.write(tmp_path / "bag", [pose, ("/points", bags.cdr.CLOUD_TYPE, 1, cloud_bytes(0))])
    command = "detect", bag, "--model", probe, *mount, "-o", "a.jsonl", "--force", *EXACT
    cure = re.search(r"-p (densification_world_frame_id:=\w+)", cli(*command, check=False).err)[1]
    assert "pose" not in cli(*command, "-p", cure).err


def test_a_calibration_alone_is_not_advised_as_the_world(refusal, probe, tmp_path):
    bag = bags.write(tmp_path / "bag", [bags.mounting(), *bags.drive(2, "lidar", poses=False)])
    assert "world_frame_id" not in refusal("detect", bag, "--model", probe, "-o", "a.jsonl", *EXACT)


@pytest.mark.parametrize("offset_s", [37, -37, 18, 0])
def test_a_recording_with_leap_seconds_between_its_clocks_gets_no_poses(
    cli, probe, tmp_path, offset_s
):
    """The bag is long enough to hold a pose for each cloud's stamp, but of another moment."""
    times = [bags.START_NS + second * 10**9 for second in range(100)]
    messages = [
        ("/tf", bags.cdr.TF_TYPE, at, bags.cdr.encode_transforms([bags.ego(at)])) for at in times
    ]
    messages += [
        ("/points", bags.cdr.CLOUD_TYPE, at, cloud_bytes(at + offset_s * 10**9))
        for at in times[50:52]
    ]
    bag = bags.write(tmp_path / "bag", sorted(messages, key=lambda message: message[2]))
    for options, status in ((EXACT, 2 if offset_s else 0), ((), 0)):
        run = cli(
            "detect", bag, "--model", probe, "-o", f"{len(options)}.jsonl", *options, check=False
        )
        assert run.status == status
        assert (f"{abs(offset_s)} s ahead of UTC" in " ".join(run.err.split())) == bool(offset_s)


def test_an_unreadable_intensity_can_be_left_out(probe):
    cloud = message(scatter()[:, :3])
    cloud.fields[3].datatype = 99
    assert len(Pipeline.load(probe, intensity_field="none")(cloud, 0).boxes) == 1


def test_a_new_scene_may_have_no_poses(probe):
    pipeline = Pipeline.load(probe, auto_setup=False)
    pipeline(scatter(), 0, np.eye(4))
    pipeline.reset()
    assert pipeline(scatter(), 1).stats["sweeps_used"] == 1


def test_a_sensor_with_a_mount_may_be_renamed(probe):
    pipeline = Pipeline.load(probe, mount=[0, 0, 0, 0, 0, 0])
    names = ["velodyne"] * 3 + ["lidar_top"] * 30
    results = [pipeline(message(scatter(i), stamp_ns=i, frame_id=n)) for i, n in enumerate(names)]
    assert [(r.stamp_ns, r.frame_id) for r in results] == list(enumerate(names))
    assert not pipeline.sensor.monitor.warnings


def test_each_pipeline_of_a_detector_warns_of_its_own_intensity(probe, caplog):
    detector = Detector.load(probe, intensity_scale=0.001)
    for _ in range(2):
        Pipeline(detector)(scatter(), 0)
    assert caplog.text.count("models expect 0 to 255") == 2


def test_an_array_needs_a_stamp(probe):
    with pytest.raises(CloudError, match="Pass stamp_ns"):
        Pipeline.load(probe)(scatter())
