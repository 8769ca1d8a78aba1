"""Each data set is written from a simulated street, whose labels and points are known."""

from random import Random

import numpy as np
import pytest
from support import bags
from support.data_sets import cars_of, in_view, write_kitti, write_nuscenes

from transfusion_py.offline.evaluation.labels import LabelTable
from transfusion_py.offline.recordings.inputs import open_data_set
from transfusion_py.offline.simulation.lidar import standard_rig
from transfusion_py.offline.simulation.scan import scan
from transfusion_py.offline.simulation.street import random_street


@pytest.fixture(scope="module")
def scans():
    street = random_street(Random("data sets"), moving=True)
    return [scan(street, standard_rig(32), 0.1 * i, np.random.default_rng(i)) for i in range(4)]


def assert_same_boxes(found, expected):
    assert len(expected)
    assert np.allclose(found.outlines(), expected.outlines(), atol=1e-6)
    assert np.allclose(found.geometry[:, [2, 5]], expected.geometry[:, [2, 5]], atol=1e-6)


@pytest.mark.parametrize("t4", [False, True], ids=["nuScenes", "T4"])
def test_nuscenes_and_t4(t4, scans, tmp_path, detect, cli):
    root = write_nuscenes(tmp_path / "set", scans, t4)
    for frame, seen in zip(open_data_set(root).truth(LabelTable()), scans[1::2], strict=True):
        assert_same_boxes(frame.boxes, cars_of(seen))
    lines, sizes = detect(root, model="builtin"), [len(seen.points) for seen in scans]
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
