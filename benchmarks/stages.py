"""Measures pre-processing against spconv, and post-processing against numpy and shapely."""

from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from cumm import tensorview
from spconv.utils import Point2VoxelCPU3d
from support import twins

from benchmarks.frames import load_two_sweeps
from benchmarks.measure import DATA, print_ratio, print_speedup, time_in_turns
from transfusion_py.config import Config
from transfusion_py.network.spec import MAX_PILLARS, POINT_COLUMNS, POINTS_PER_PILLAR
from transfusion_py.postprocess.postprocessor import Postprocessor
from transfusion_py.preprocessor import Preprocessor
from transfusion_py.sensor.streams import Stream


def list_recordings(simulated: Path) -> list[Path]:
    """Return the real bags, or the simulated drive if they are missing."""
    real = [DATA / "bags" / name for name in ("street_av2", "street_pandaset")]
    return real if all(map(Path.exists, real)) else [simulated]


def time_preprocessing(bag: Path) -> None:
    """Time pre-processing on a bag's two clouds in turn, so that every frame differs from the last."""
    config, sweeps, stamps = Config(), load_two_sweeps(bag), count(step=100_000_000)
    preprocess = Preprocessor(config, reuse_buffers=True)

    def from_message(i: int) -> Any:
        cloud, pose = sweeps[i % 2]
        return preprocess(cloud, stream=Stream(0, next(stamps), pose))

    rows = [from_message(i).points.copy() for i in range(3)][1:]
    peer = Point2VoxelCPU3d(
        config.voxel_size, config.point_cloud_range, POINT_COLUMNS, MAX_PILLARS, POINTS_PER_PILLAR
    )
    dense, whole, theirs = time_in_turns(
        lambda i: preprocess(rows[i % 2]),
        from_message,
        lambda i: peer.point_to_voxel(tensorview.from_numpy(rows[i % 2])),
    )
    print_speedup(
        f"{bag.name}, {len(rows[0]):,} densified points to tensors",
        dense,
        "spconv",
        theirs,
    )
    print_speedup(f"{bag.name}, PointCloud2 and pose to tensors", whole, "spconv", theirs)


def time_large_clouds() -> None:
    """Compare the time for a cloud just under the capacity with that for a quarter of it."""
    preprocess, rng = Preprocessor(reuse_buffers=True), np.random.default_rng(0)
    for name, reach in (("spread", 25), ("all in one cell", 0.1)):
        points = rng.uniform((0.01, 0.01, 0, 0), (reach, reach, 2, 255), (1_999_999, 4)).astype(
            np.float32
        )
        few, many = time_in_turns(
            lambda _, p=points[:500_000]: preprocess(p),  # type: ignore[misc]
            lambda _, p=points: preprocess(p),  # type: ignore[misc]
            rounds=2,
            repeats=5,
        )
        print_ratio(f"2,000,000 points, {name}", many, "4 times 500,000 points", 4 * few)


def time_postprocessing() -> None:
    """Time post-processing on 500 proposals, of which 150 pass the threshold, three for each object."""
    config, frames = Config(), []
    for seed in range(2):
        rng = np.random.default_rng(seed)
        boxes = rng.uniform(
            (50, 50, 0, 1.2, 0.5, 0.3, 0, 0), (140, 140, 1, 1.7, 0.7, 0.6, 1, 1), (500, 8)
        )
        boxes[50:150, :2] = np.tile(boxes[:50, :2], (2, 1)) + rng.normal(0, 0.7, (100, 2))
        scores, yaws = rng.uniform(0, 0.05, (5, 500)), rng.uniform(-3, 3, 500)
        scores[rng.integers(0, 5, 150), np.arange(150)] = rng.uniform(0.2, 1, 150)
        frames.append(
            [
                np.ascontiguousarray([t], np.float32)
                for t in (scores, boxes.T, [np.sin(yaws), np.cos(yaws)])
            ]
        )
    postprocess = Postprocessor(config)
    assert list(postprocess(*frames[0])) == twins.postprocess(*frames[0], config)
    ours, theirs = time_in_turns(
        lambda i: postprocess(*frames[i % 2]),
        lambda i: twins.postprocess(*frames[i % 2], config),
        repeats=6,
    )
    print_speedup("Network outputs to final boxes", ours, "numpy and shapely", theirs)
