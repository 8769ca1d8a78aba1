"""Measures the obstacles beside Patchwork++: what they take for an obstacle, and their time."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pypatchworkpp
from scipy.spatial import KDTree

from benchmarks.measure import DATA, print_ratio, time_in_turns
from transfusion_py import Config
from transfusion_py.geometry import Points
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.geometry.ground_map import GroundMap, estimate_ground
from transfusion_py.geometry.overlap import count_points
from transfusion_py.offline.recordings.detection_sets import read_detection_set
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.labels import parse_label
from transfusion_py.offline.simulation.recorder import get_truth_path
from transfusion_py.postprocess.obstacles import SPACING_M, describe_obstacles, find_obstacle_points
from transfusion_py.preprocess.decode import read_raw_points

_PEER = "Patchwork++"
_SENSOR_HEIGHT_M = (
    1.73  # It wants the origin at the sensor, and these clouds have it on the ground.
)
_CLASSES = {"road": 0, "cars": 7}  # of streets/aachen


def measure_obstacles(recording: Path) -> list[str]:
    """Print the table's rows, and return the findings that do not fit in a row."""
    options = pypatchworkpp.Parameters()
    options.sensor_height = _SENSOR_HEIGHT_M
    peer, aachen = pypatchworkpp.patchworkpp(options), DATA / "streets" / "aachen"
    _time_obstacles(peer, recording)
    if not aachen.is_dir():
        return []
    _time_obstacles(peer, aachen)
    _compare_by_class(peer, aachen)
    is_held = []
    for street in aachen.parent.iterdir():
        if (truth := get_truth_path(street)).exists():
            frames = read_detection_set(str(truth), parse_label).frames
            for rows, frame in zip(_read_clouds(street), frames, strict=True):
                boxes = frame.boxes[(frame.boxes.points >= 20) & (frame.boxes.ranges < 30)]
                points = find_obstacle_points(rows, estimate_ground(rows))
                is_held += list(count_points(boxes, points) > 0)
    return [
        f"{sum(is_held)} of the {len(is_held)} labelled objects with 20 points within 30 m hold an "
        "obstacle point."
    ]


def _read_clouds(path: Path) -> list[Points]:
    with open_source([path]) as source:
        return [read_raw_points(cloud.load(), Config()).copy() for cloud in source.clouds()]


def _run_peer(peer: Any, lowered: Points) -> Any:
    peer.estimateGround(lowered)
    return peer.getNongroundIndices()


def _lower(rows: Points) -> Points:
    return rows[:, :4] - np.array([0, 0, _SENSOR_HEIGHT_M, 0], np.float32)


def _time_obstacles(peer: Any, path: Path) -> None:
    rows, boxes = _read_clouds(path)[0], Boxes.empty()

    def find(ground: GroundMap | None, _: int) -> None:
        describe_obstacles(find_obstacle_points(rows, ground or estimate_ground(rows)), boxes, None)

    lowered = _lower(rows)
    alone, added, theirs = time_in_turns(
        partial(find, None),
        partial(find, estimate_ground(rows)),
        lambda _: _run_peer(peer, lowered),
    )
    print_ratio(f"The obstacles of {len(rows):,} points, with the ground", alone, _PEER, theirs)
    print_ratio("The same, on the ground that the small model has found", added, _PEER, theirs)


def _compare_by_class(peer: Any, street: Path) -> None:
    """Ours are thinned, so on both sides a point counts if an obstacle lies within a voxel's diagonal."""
    classes = np.concatenate([np.load(f) for f in sorted(street.with_suffix(".classes").iterdir())])
    covered = []
    for rows in _read_clouds(street):
        ours = find_obstacle_points(rows, estimate_ground(rows))
        sides = ours, rows[_run_peer(peer, _lower(rows)), :3]
        covered.append([KDTree(p).query(rows[:, :3])[0] < 3**0.5 * SPACING_M for p in sides])
    for name, number in _CLASSES.items():
        our_share, their_share = 100 * np.hstack(covered)[:, classes == number].mean(axis=1)
        print_ratio(f"Points of the {name} taken for obstacles", our_share, _PEER, their_share, "%")
