"""Writes simulated scans in the layouts of nuScenes, T4 and KITTI."""

import json
from random import Random

import numpy as np
from scipy.spatial.transform import Rotation

from transfusion_py.geometry.boxes import Label
from transfusion_py.geometry.transforms import from_euler
from transfusion_py.offline.simulation.lidar import build_standard_rig
from transfusion_py.offline.simulation.scan import scan
from transfusion_py.offline.simulation.street import build_random_street

LIDAR = from_euler(0.94, 0, 1.84, 0, 0, -90)
WORLD = from_euler(400, 1100, 0, 0, 0, 70)


def cars_of(seen):
    return seen.truth[(seen.truth.labels == Label.CAR) & (seen.truth.points > 30)]


def moved(points, transform):
    return np.column_stack(
        [points[:, :3] @ transform[:3, :3].T + transform[:3, 3], points[:, 3]]
    ).astype("f4")


def tilted_street(height, roll, pitch, seed=0, beams=64, view=360):
    """A street as a sensor of this mount has it, and its ground truth in base_link."""
    street = build_random_street(Random(f"ground {seed}"))
    seen = scan(street, build_standard_rig(beams, height), 0.0, np.random.default_rng(seed))
    x, y, *_ = seen.points.T
    points = seen.points[abs(np.degrees(np.arctan2(y, x))) <= view / 2]
    return moved(points, np.linalg.inv(from_euler(0, 0, height, roll, pitch))), seen.truth


def pose(transform):
    x, y, z, w = Rotation.from_matrix(transform[:3, :3]).as_quat()
    return {"translation": transform[:3, 3].tolist(), "rotation": [w, x, y, z]}


def write_nuscenes(root, scans, t4, lidar=None):
    """Two scenes, each of a sweep and a key frame. T4's clouds are usually in base_link."""
    if lidar is None:
        lidar = np.eye(4) if t4 else LIDAR
    channel = "LIDAR_CONCAT" if t4 else "LIDAR_TOP"
    tables = {
        "sensor": [{"token": "l", "channel": channel}, {"token": "c", "channel": "CAM_FRONT"}],
        "calibrated_sensor": [
            {"token": name, "sensor_token": name, **pose(lidar)} for name in "lc"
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
        points = moved(seen.points, np.linalg.inv(lidar))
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
