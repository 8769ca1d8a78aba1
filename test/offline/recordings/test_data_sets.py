"""Each data set is written from a simulated street, whose labels and points are known."""

import json
from random import Random

import numpy as np
import pytest
from support import bags, scenes
from support.data_sets import LIDAR, cars_of, in_view, write_kitti, write_nuscenes

from transfusion_py.offline.recordings.inputs import open_data_set
from transfusion_py.offline.recordings.labels import LabelTable
from transfusion_py.offline.simulation.lidar import build_standard_rig
from transfusion_py.offline.simulation.scan import scan
from transfusion_py.offline.simulation.street import build_random_street


@pytest.fixture(scope="module")
def scans():
    street = build_random_street(Random("data sets"), moving=True)
    return [
        scan(street, build_standard_rig(32), 0.1 * i, np.random.default_rng(i)) for i in range(4)
    ]


def assert_same_boxes(found, expected):
    assert len(expected)
    assert np.allclose(found.outlines(), expected.outlines(), atol=1e-6)
    assert np.allclose(found.geometry[:, [2, 5]], expected.geometry[:, [2, 5]], atol=1e-6)


@pytest.mark.parametrize("t4", [False, True], ids=["nuScenes", "T4"])
@pytest.mark.slow
def test_nuscenes_and_t4(t4, scans, tmp_path, detect, cli):
    root = write_nuscenes(tmp_path / "set", scans, t4)
    for frame, seen in zip(open_data_set(root).truth(LabelTable()), scans[1::2], strict=True):
        assert_same_boxes(frame.boxes, cars_of(seen))
    lines = detect(root, "-p", "densification_num_past_frames:=1", model="builtin")
    sizes = [len(seen.points) for seen in scans]
    assert [line["points"] for line in lines] == [
        sizes[0],
        sum(sizes[:2]),
        sizes[2],
        sum(sizes[2:]),
    ]
    assert {line["frame_id"] for line in lines} == {"base_link"}
    figures = cli("evaluate", "out.jsonl", root, "--json", "--max-range", 40).json
    assert figures["classes"]["CAR"]["AP"] > 0.7
    assert figures["labels"]["movable_object.trafficcone"]["class"] is None
    assert (figures["frames"]["paired"], figures["frames"]["only_detections"]) == (2, 2)


def test_both_layouts_give_the_network_the_same_points(scans, tmp_path, detect):
    first, second = (
        detect(write_nuscenes(tmp_path / str(t4), scans, t4))[3]["objects"][0]
        for t4 in (False, True)
    )
    assert first == pytest.approx(second, abs=5e-3)


def test_a_data_set_becomes_a_bag_that_replays_alike(scans, tmp_path, detect, cli, probe):
    root = write_nuscenes(tmp_path / "set", scans, t4=False)
    cli("detect", root, "--model", probe, "-o", "bag", "--with-input")
    assert "/tf" in {topic for topic, *_ in bags.messages_of(tmp_path / "bag")}
    again = detect("bag", "-p", "model_frame_id:=base_link")
    assert [line["objects"] for line in again[:2]] == [line["objects"] for line in detect(root)[:2]]


def test_kitti(scans, tmp_path, detect, cli):
    root = write_kitti(tmp_path / "set", scans[:2])
    for frame, seen in zip(open_data_set(root).truth(LabelTable()), scans, strict=False):
        assert_same_boxes(frame.boxes, in_view(cars_of(seen)))
    assert [line["points"] for line in detect(root, model="builtin")] == [
        len(s.points) for s in scans[:2]
    ]
    assert (
        cli("evaluate", "out.jsonl", root, "--json", "--max-range", 40).json["classes"]["CAR"]["AP"]
        > 0.7
    )


def test_broken_tables_are_refused(scans, tmp_path, refusal):
    tables = write_nuscenes(tmp_path / "set", scans[:2], t4=True) / "annotation"
    (tables / "ego_pose.json").write_text("[]")
    assert "do not fit together" in refusal("detect", "set", "-o", "x.jsonl")
    (tables / "sensor.json").unlink()
    assert "sensor.json" in refusal("detect", "set", "-o", "x.jsonl")


def test_a_t4_sensors_calibration_counts(scans, tmp_path, detect):
    in_base, in_sensor = (
        detect(write_nuscenes(tmp_path / name, scans, True, lidar))[3]["objects"][0]
        for name, lidar in (("base", None), ("sensor", LIDAR))
    )
    assert in_sensor == pytest.approx(in_base, abs=5e-3)


@pytest.mark.parametrize("points", [2100, 2099])
def test_t4_states_the_width_of_its_clouds(scans, tmp_path, detect, points):
    root = write_nuscenes(tmp_path / "set", scans[:1], t4=True)
    rows = json.loads((root / "annotation/sample_data.json").read_text())
    rows = [{**row, "info_filename": "info.json"} for row in rows]
    (root / "annotation/sample_data.json").write_text(json.dumps(rows))
    (root / "info.json").write_text('{"num_pts_feats": 7}')
    np.pad(scans[0].points[:points], ((0, 0), (0, 3))).tofile(root / "data/0.pcd.bin")
    assert detect(root)[0]["points"] == points


def test_the_highest_version_of_a_t4_data_set_is_read(scans, tmp_path, detect):
    for version, frames in ((2, 2), (10, 4)):
        write_nuscenes(tmp_path / f"set/{version}", scans[:frames], t4=True)
    assert len(detect("set")) == 4


def test_label_names_are_read_as_the_devkits_read_them():
    table = LabelTable()
    names = {
        "vehicle.emergency (ambulance & police)": "CAR",
        "police_car": "CAR",
        "fire_truck": "TRUCK",
        "semi_trailer": "TRUCK",
        "vehicle.bus (bendy & rigid)": "BUS",
        "motorbike": "BICYCLE",
        "construction_worker": "PEDESTRIAN",
        "pedestrian.stroller": "PEDESTRIAN",
        "wheelchair": "PEDESTRIAN",
        "human.pedestrian.stroller": None,
        "human.pedestrian.wheelchair": None,
        "static_object.bicycle_rack": None,
    }
    assert {name: getattr(table(name), "name", None) for name in names} == names


def test_a_subset_of_kittis_clouds_pairs_by_name(scans, tmp_path, detect, cli):
    root = write_kitti(tmp_path / "set", [scans[0], scans[3]])
    (root / "training/label_2/000000.txt").write_text("")
    (tmp_path / "val").mkdir()
    (tmp_path / "val/000001.bin").symlink_to(root / "training/velodyne/000001.bin")
    detect("val", "--mount", "0,0,1.73,0,0,0")
    figures = cli("evaluate", "out.jsonl", root, "--json", "--max-range", 500).json
    assert figures["truth"] == len(in_view(cars_of(scans[3]))) > 0


def test_mounted_boxes_name_their_frame_and_score_as_the_data_sets(scans, tmp_path, detect, cli):
    root, scores = write_kitti(tmp_path / "set", scans[:2]), []
    for source in ([root], [root / "training/velodyne", "--mount", "0,0,1.73,0,0,0"]):
        frame_id = detect(*source, model="builtin")[0]["frame_id"]
        scores.append(cli("evaluate", "out.jsonl", root, "--json").json["modes"]["iou_3d"]["mAP"])
    assert frame_id == "lidar"
    assert scores[1] == pytest.approx(scores[0], abs=1e-3)
    assert scores[0] > 0.3


def test_kittis_tracking_layout_is_named(scans, tmp_path, refusal):
    (tmp_path / "training/velodyne/0000").mkdir(parents=True)
    scans[0].points.tofile(tmp_path / "training/velodyne/0000/000000.bin")
    assert "training/velodyne/0000" in refusal("detect", ".", "-o", "../x.jsonl")


@pytest.mark.slow
def test_many_inputs_are_redone_when_a_sweep_comes_or_an_output_is_emptied(
    scans, tmp_path, cli, probe
):
    root = write_nuscenes(tmp_path / "set", scans, t4=True)
    (root / "data/3.pcd.bin").rename(tmp_path / "late")
    command = "detect", root, "--model", probe, "-o", "all", "--jobs", 1
    assert "3 frames" in cli(*command).out
    assert "finished earlier" in cli(*command).out
    (tmp_path / "late").rename(root / "data/3.pcd.bin")
    assert "4 frames" in cli(*command).out
    (tmp_path / "all/set.jsonl").write_text("")
    cli(*command)
    assert len(scenes.read(tmp_path / "all/set.jsonl")) == 4
