"""Measures `auto_setup`: how often it sets a cloud up wrongly, its time, and a rewritten drive's AP.

Usage: python -m benchmarks.auto_setup [scenes | time | drive BAG FOLDER]
"""

import logging
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from time import process_time
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from transfusion_py import Config, Detector, detect_recording
from transfusion_py.geometry import transforms
from transfusion_py.geometry.transforms import StampedTransform, from_euler
from transfusion_py.messages import cdr
from transfusion_py.offline.evaluation.evaluation import EvaluationOptions, evaluate
from transfusion_py.offline.evaluation.metrics import METRICS
from transfusion_py.offline.recordings.bags.writer import writing_bag
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.jsonl import format_frame
from transfusion_py.offline.simulation import training_scenes as sites
from transfusion_py.offline.simulation.lidar import build_standard_rig
from transfusion_py.offline.simulation.scan import scan
from transfusion_py.offline.simulation.street import build_random_street
from transfusion_py.preprocess.decode import read_raw_points
from transfusion_py.sensor.frames import StampedCloud
from transfusion_py.sensor.sensor import Sensor
from transfusion_py.sensor.tf import TransformBuffer

_OUTDOORS = [sites.build_street_site] * 4 + [sites.build_shopping_site, sites.build_open_site]
_INDOORS = [sites.build_garage_site, sites.build_tunnel_site, sites.build_hall_site]
_FIRST_SEED = 50_000  # The estimator was developed on lower seeds.
_FRONT, _REAR = from_euler(1.2, 0, 1.9, 4, 18, 0), from_euler(-1, 0, 1.7, 0, 8, 180)


def list_scenes(count: int = 2000) -> Iterator[tuple[str, Any, Any]]:
    """Yield level clouds, each with its kind of place and its lidar's position."""
    kinds = [*_OUTDOORS, *_INDOORS, None]
    for seed in range(_FIRST_SEED, _FIRST_SEED + count // 2):
        build, rng = kinds[seed % len(kinds)], Random(seed)
        for view in sites.build_views((build or sites.build_street_site)(rng), 2):
            points = scan(view.street, view.rig, 0.0, np.random.default_rng(seed)).points[:, :3]
            if build is None:
                run = np.clip(points[:, 0] - rng.uniform(2, 12), 0, rng.uniform(10, 40))
                points[:, 2] += rng.choice([-1, 1]) * rng.uniform(0.08, 0.18) * run
            place = "ramps" if build is None else "indoors" if build in _INDOORS else "outdoors"
            yield place, points, np.array(view.rig[0].position)


def measure_scenes() -> None:
    """Print how level clouds, and the same in a sensor's frame, are set up."""
    counts: dict[tuple[str, str], Counter[str]] = {}
    for seed, (place, points, position) in enumerate(list_scenes()):
        tilt = np.random.default_rng(seed).uniform(-25, 25, 2)
        turns = {
            "level": np.eye(3),
            "tilted": from_euler(0, 0, 0, *tilt)[:3, :3],
            "any way round": Rotation.random(None, seed).as_matrix(),
        }
        for name, turn in turns.items():
            origin = position * (name != "level")
            sensor = Sensor(Config(), clouds_to_check=0)
            mount = sensor.process(StampedCloud((points - origin) @ turn)).frames.mount
            *up, height = from_euler(*mount)[2]
            is_near = turn[2] @ up > np.cos(np.radians(6)) and abs(height - origin[2]) <= 0.7
            is_right = not mount if name == "level" else is_near
            result = (
                "in doubt" if sensor.mount_estimator.warning else "right" if is_right else "wrong"
            )
            counts.setdefault((name, place), Counter())[result] += 1
    for (name, place), results in sorted(counts.items()):
        print(f"{name}, {place}: {dict(results)}")


def measure_time() -> None:
    """Print the CPU time that a `Sensor` takes for 200,000 points of a tilted lidar on the move."""
    street, tf = build_random_street(Random("time"), moving=True), TransformBuffer()
    tf.add(StampedTransform("front", "rear", 0, (0, 0, 0, 0, 0, 0, 1), static=True))
    fields = [(name, "f4") for name in ("x", "y", "z", "intensity")] + [("t", "u4")]
    clouds = []
    for i in range(12):
        seen = scan(street, build_standard_rig(128), i / 10, np.random.default_rng(i))
        rows = np.resize(seen.points, (200_000, 4))
        cloud = np.zeros(len(rows), fields)
        cloud["x"], cloud["y"], cloud["z"] = transforms.apply(np.linalg.inv(_FRONT), rows).T
        cloud["intensity"], cloud["t"] = rows[:, 3], np.linspace(1, 1e6, len(rows))
        pose = transforms.to_quaternion(seen.world_from_base @ _FRONT)
        tf.add(StampedTransform("map", "front", i * 10**8, pose))
        clouds.append(StampedCloud(cloud, i * 10**8, "front", tf))

    def split(cloud: StampedCloud) -> StampedCloud:
        first, *others = np.array_split(cloud.points, 3)
        parts = (StampedCloud(part, cloud.stamp_ns + 10**6, "rear") for part in others)
        return replace(cloud, points=first, others=tuple(parts))

    given = Config(auto_setup=False, mount=transforms.to_euler(_FRONT))
    runs = {"the mount given": (given, clouds), "auto_setup": (Config(), clouds)}
    runs["auto_setup, three lidars"] = Config(), list(map(split, clouds))
    times = {name: np.full(len(clouds), np.inf) for name in runs}
    for _ in range(5):
        for name, (config, frames) in runs.items():
            sensor = Sensor(config, reuse_buffers=True)
            for i, frame in enumerate(frames):
                started_s = process_time()
                _ = sensor.process(frame).points
                times[name][i] = min(times[name][i], process_time() - started_s)
    for name, seconds in times.items():
        print(f"{name}: {1e3 * seconds[3:].mean():.2f} ms")


def rewrite_drive(bag: Path, path: Path, kind: str) -> None:
    """Write a level drive with tf as a tilted lidar's driver would have recorded it."""
    with open_source([bag]) as source, writing_bag(path) as out:
        for number, cloud in enumerate(source.clouds()):
            at, rows = cloud.stamp_ns, read_raw_points(cloud.load(), Config())
            locate = partial(source.poses.lookup, "map", cloud.frame_id, clamp=True)
            if number == 0 and kind != "nothing":
                links = [
                    StampedTransform("base_link", name, at, transforms.to_quaternion(mount))
                    for name, mount in (("lidar", _FRONT), ("rear", _REAR))
                ]
                out.write("/tf_static", cdr.TF_TYPE, at, cdr.encode_transforms(links))
            pose = transforms.to_quaternion(locate(at))
            if kind == "Odometry":
                out.write("/odom", "nav_msgs/msg/Odometry", at, _encode_odometry(at, pose))
            elif kind != "nothing":
                link = StampedTransform("odom", "base_link", at, pose)
                out.write("/tf", cdr.TF_TYPE, at, cdr.encode_transforms([link]))
            parts = [("lidar", at, _FRONT, rows)]
            if kind == "two lidars":  # they overlap by 5 m, and the second is 30 ms later
                later = np.linalg.solve(locate(at), locate(at + 30_000_000)) @ _REAR
                parts = [("lidar", at, _FRONT, rows[rows[:, 0] > -2.5])]
                parts.append(("rear", at + 30_000_000, later, rows[rows[:, 0] < 2.5]))
            for name, stamp_ns, mount, part in parts:
                points = np.column_stack(
                    [transforms.apply(np.linalg.inv(mount), part), part[:, 3:]]
                )
                message = cdr.build_cloud_message(stamp_ns, name, points)
                out.write(f"/{name}", cdr.CLOUD_TYPE, stamp_ns + 1, cdr.serialize(message))


def _encode_odometry(stamp_ns: int, pose: tuple[float, ...]) -> bytes:
    zero, spread = cdr.build_message("geometry_msgs/Vector3", 0, 0, 0), np.zeros(36)
    twist = cdr.build_message("geometry_msgs/Twist", zero, zero)
    message = cdr.build_message(
        "nav_msgs/Odometry",
        cdr.build_header(stamp_ns, "odom"),
        "base_link",
        cdr.build_message(
            "geometry_msgs/PoseWithCovariance", cdr.build_pose(pose[:3], pose[3:]), spread
        ),
        cdr.build_message("geometry_msgs/TwistWithCovariance", twist, spread),
    )
    return cdr.serialize(message)


def measure_drive(bag: Path, folder: Path) -> None:
    """Print the AP of a drive and of its rewritten forms, and the lower quartile of cars' speeds."""
    folder.mkdir(exist_ok=True)
    for kind in ("level", "odom in tf", "Odometry", "nothing", "two lidars"):
        path = bag if kind == "level" else folder / kind.replace(" ", "_")
        if not path.exists():
            rewrite_drive(bag, path, kind)
        extra = ["/rear"] * (kind == "two lidars")
        detector = Detector.load("builtin", num_threads=1, extra_input_topics=extra)
        move, lines, speeds = np.eye(4) if kind == "level" else _FRONT, [], []
        for frame in detect_recording(
            path, detector, topic=None if path == bag else "/lidar", track=True
        ):
            boxes = frame.boxes.transformed(move).upright()
            lines.append(
                format_frame(replace(frame, frame_id="base_link", boxes=boxes, tracks=None))
            )
            speeds += [
                np.hypot(t.vx or 0, t.vy or 0) for t in frame.tracks or () if t.label == "CAR"
            ]
        (found := folder / "found.jsonl").write_text("".join(lines))
        options = EvaluationOptions(METRICS["nuscenes"], 50, 5)
        classes = evaluate(str(found), f"{bag}.truth.jsonl", options).figures["classes"]
        figures = ", ".join(f"{name} {one['AP'] or 0:.3f}" for name, one in classes.items())
        print(
            f"{kind}: {figures}; a quarter of the cars under {np.quantile(speeds, 0.25):.2f} m/s",
            flush=True,
        )


def main() -> None:
    what = sys.argv[1:2] or ["scenes", "time"]
    if "drive" in what:
        measure_drive(Path(sys.argv[2]), Path(sys.argv[3]))
    logging.disable(logging.WARNING)
    if "scenes" in what:
        measure_scenes()
    if "time" in what:
        measure_time()


if __name__ == "__main__":
    main()
