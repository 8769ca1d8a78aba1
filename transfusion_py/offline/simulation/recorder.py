"""Writes a simulated drive as a bag, with its ground truth in a file beside it."""

from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np

from transfusion_py.geometry.boxes import BoxesAtStamp
from transfusion_py.geometry.transforms import BASE_FRAME, NS_PER_S, StampedTransform, to_quaternion
from transfusion_py.messages import cdr
from transfusion_py.network.files import replacing
from transfusion_py.offline.outputs import (
    record_files,
)
from transfusion_py.offline.recordings.bags.writer import writing_bag
from transfusion_py.offline.recordings.jsonl import format_frame
from transfusion_py.offline.recordings.results import CLOUD_TOPIC
from transfusion_py.offline.simulation.lidar import Lidar
from transfusion_py.offline.simulation.scan import SWEEP_PERIOD_S, scan
from transfusion_py.offline.simulation.street import build_random_street

START_NS = 1_700_000_000 * NS_PER_S
# Autoware's PointXYZIRC, which the C++ node reads too.
POINT = np.dtype(
    [(name, "<f4") for name in "xyz"]
    + [("intensity", "u1"), ("return_type", "u1"), ("channel", "<u2")]
)

_SWEEP_NS = round(SWEEP_PERIOD_S * NS_PER_S)
_POSES_PER_SWEEP = 5
_TRUTH_SUFFIX = ".truth.jsonl"


def get_truth_path(bag: Path) -> Path:
    """Return the path of the ground truth that belongs to a bag."""
    return Path(f"{bag.absolute()}{_TRUTH_SUFFIX}")


def record_drive(
    bag: Path, rig: list[Lidar], frames: int, seed: int, storage: str, speed: float | None = None
) -> Iterator[BoxesAtStamp]:
    """Write a drive at 10 Hz, and yield each frame's ground truth when the frame is written.

    The same arguments give the same bag. `storage` is `mcap` or `sqlite3`. `speed` is the ego
    vehicle's in m/s: with None it moves with the traffic, and with 0 the rig stands at the kerb.
    """
    street = build_random_street(Random(f"drive {seed}"), moving=True, ego_speed=speed)
    rng = np.random.default_rng(seed)
    with (
        replacing(get_truth_path(bag)) as partial,
        partial.open("w", newline="\n") as truth,
        writing_bag(bag, storage) as writer,
    ):
        for i in range(frames):
            stamp = START_NS + i * _SWEEP_NS
            for step in range(1 - _POSES_PER_SWEEP, 1):
                at = stamp + step * _SWEEP_NS // _POSES_PER_SWEEP
                pose = to_quaternion(street.get_ego_pose((at - START_NS) / NS_PER_S))
                message = cdr.encode_transforms([StampedTransform("map", BASE_FRAME, at, pose)])
                writer.write(cdr.TF_TOPIC, cdr.TF_TYPE, at, message)
            seen = scan(street, rig, (stamp - START_NS) / NS_PER_S, rng)
            points = np.zeros(len(seen.points), POINT)
            for name, column in zip(POINT.names or (), seen.points.T, strict=False):
                points[name] = column
            cloud = cdr.build_cloud_message(stamp, BASE_FRAME, points)
            writer.write(CLOUD_TOPIC, cdr.CLOUD_TYPE, stamp, cdr.serialize(cloud))
            frame = BoxesAtStamp(stamp, BASE_FRAME, seen.truth[seen.truth.points > 0])
            truth.write(format_frame(frame, truth=True))
            yield frame
    record_files(bag, [*bag.iterdir(), get_truth_path(bag)])
