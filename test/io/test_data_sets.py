"""Each data set is written from a simulated street, whose labels and points are known."""

import json
from random import Random

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import bags

from transfusion_py.boxes import Label
from transfusion_py.evaluation.labels import LabelTable
from transfusion_py.io.inputs import open_data_set
from transfusion_py.poses import from_euler
from transfusion_py.simulation.lidar import standard_rig
from transfusion_py.simulation.scan import scan
from transfusion_py.simulation.street import random_street

LIDAR = from_euler(0.94, 0, 1.84, 0, 0, -90)
WORLD = from_euler(400, 1100, 0, 0, 0, 70)


@pytest.fixture(scope="module")
def scans():
    street = random_street(Random("data sets"), moving=True)
    return [scan(street, standard_rig(32), 0.1 * i, np.random.default_rng(i)) for i in range(4)]


def cars_of(seen):
    return seen.truth[(seen.truth.labels == Label.CAR) & (seen.truth.points > 30)]


def moved(points, transform):
    return np.column_stack(
        [points[:, :3] @ transform[:3, :3].T + transform[:3, 3], points[:, 3]]
    ).astype("f4")


def pose(transform):
    x, y, z, w = Rotation.from_matrix(transform[:3, :3]).as_quat()
    return {"translation": transform[:3, 3].tolist(), "rotation": [w, x, y, z]}


def write_nuscenes(root, scans, t4):
    """Two scenes, each of a sweep and a key frame."""
    channel = "LIDAR_CONCAT" if t4 else "LIDAR_TOP"
    tables = {
        "sensor": [{"token": "l", "channel": channel}, {"token": "c", "channel": "CAM_FRONT"}],
        "calibrated_sensor": [
            {"token": name, "sensor_token": name, **pose(LIDAR)} for name in "lc"
        ],
        "category": [
            {"token": "car", "name": "car" if t4 else "vehicle.car"},
            {"token": "cone", "name": "movable_object.trafficcone"},
        ],
        "instance": [{"token": name, "category_token": name} for name in ("car", "cone")],
        "sample": [{"token": f"s{i}", "scene_token": f"scene{i}"} for i in range(2)],
        **{name: [] for name in ("sample_data", "ego_pose", "sample_annotation")},
    }
    (root / "data").mkdir(parents=True)
    for i, seen in enumerate(scans):
        ego, sample = WORLD @ seen.world_from_base, f"s{i // 2}"
        points = moved(seen.points, np.eye(4) if t4 else np.linalg.inv(LIDAR))
        np.insert(points, 4, 31, axis=1).tofile(root / f"data/{i}.pcd.bin")
        row = {
            "sample_token": sample,
            "ego_pose_token": f"e{i}",
            "timestamp": 1_530_000_000_000_000 + 100_000 * i,
            "is_key_frame": i % 2 == 1,
        }
        tables["sample_data"][:0] = [
            {**row, "calibrated_sensor_token": "l", "filename": f"data/{i}.pcd.bin"},
            {**row, "calibrated_sensor_token": "c", "filename": "a.jpg"},
        ]
        tables["ego_pose"].append({"token": f"e{i}", **pose(ego)})
        for box, count in (
            zip(cars_of(seen), cars_of(seen).points.tolist(), strict=True) if i % 2 else ()
        ):
            placed = pose(ego @ from_euler(box.x, box.y, box.z, yaw=np.degrees(box.yaw)))
            label = {
                "sample_token": sample,
                "size": [box.width, box.length, box.height],
                "num_lidar_pts": count,
                **placed,
            }
            tables["sample_annotation"] += [
                {**label, "instance_token": name} for name in ("car", "cone")
            ]
    folder = root / ("annotation" if t4 else "v1.0-mini")
    folder.mkdir()
    for name, rows in tables.items():
        (folder / f"{name}.json").write_text(json.dumps(rows))
    return root


def write_kitti(root, scans):
    for part in ("velodyne", "calib", "label_2"):
        (root / "training" / part).mkdir(parents=True)
    for i, seen in enumerate(scans):
        (moved(seen.points, from_euler(z=-1.73)) / np.float32([1, 1, 1, 255])).tofile(
            root / f"training/velodyne/{i:06}.bin"
        )
        (root / f"training/calib/{i:06}.txt").write_text(
            "R0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 -0.08 1 0 0 -0.27\n\n"
        )
        lines = ["DontCare -1 -1 -10 0 0 9 9 -1 -1 -1 -1000 -1000 -1000 -10"]
        for b in in_view(cars_of(seen)):
            bottom = f"{-b.y} {1.73 - 0.08 - (b.z - b.height / 2)} {b.x - 0.27}"
            lines.append(
                f"Car 0 0 0 0 0 9 9 {b.height} {b.width} {b.length} {bottom} {-b.yaw - np.pi / 2}"
            )
        (root / f"training/label_2/{i:06}.txt").write_text("\n".join(lines))
    return root


def in_view(boxes):
    return boxes[abs(np.degrees(np.arctan2(boxes.geometry[:, 1], boxes.geometry[:, 0]))) < 41]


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
