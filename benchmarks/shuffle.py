"""Measures the accuracy that the C++ node's shuffle costs the built-in model.

Usage: python -m benchmarks.shuffle
"""

import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import DATA
from benchmarks.scores import score_model, simulate_drive
from transfusion_py.config import Config
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.reports.tables import format_number
from transfusion_py.preprocess.frame_stats import FrameStats
from transfusion_py.preprocessor import Preprocessor
from transfusion_py.sensor.streams import Stream


def print_shuffle_cost(bags: list[Path], folder: Path) -> None:
    """Print the table. Every frame is scored, also those that Autoware would skip on its own grid."""
    print(
        "| Recording | Mode | Points kept | Car AP | mAP | Autoware would skip |\n|---|---|---|---|---|---|"
    )
    for bag in bags:
        frames = _preprocess_bag(bag, sampling_mode="autoware_compat")
        densest = max(stats["points_densified"] for stats, _ in frames)
        modes: dict[str, dict[str, Any]] = {
            "clean": {},
            "autoware_compat": {"sampling_mode": "autoware_compat"},
            f"autoware_compat, capacity {densest + 1000:,}": {
                "sampling_mode": "autoware_compat",
                "cloud_capacity": densest + 1000,
            },
        }
        for name, parameters in modes.items():
            frames = _preprocess_bag(bag, **parameters)
            lost, given = np.sum(
                [(s["points_lost_in_shuffle"], s["points_densified"]) for s, _ in frames], axis=0
            )
            figures = score_model(
                [bag],
                folder,
                "builtin",
                50,
                voxels_num=(1, 30_000, 60_000),
                densification_num_past_frames=1,
                **parameters,
            ).figures
            precision = f"{format_number(figures['classes']['CAR']['AP'])} | {format_number(figures['mAP'])}"
            skips = f"{sum(bool(reason) for _, reason in frames)} of {len(frames)}"
            print(
                f"| {bag.name} | {name} | {1 - lost / given:.1%} | {precision} | {skips} |",
                flush=True,
            )


def _preprocess_bag(bag: Path, **parameters: Any) -> list[tuple[FrameStats, str | None]]:
    """Return each frame's statistics on Autoware's grid, and the C++ node's reason to skip it."""
    config = Config(**parameters)
    preprocess, frames = Preprocessor(config), []
    with open_source([bag]) as source:
        for cloud in source.clouds():
            pose = source.poses.lookup("map", cloud.frame_id, cloud.stamp_ns)
            prepared = preprocess(cloud.load(), stream=Stream(0, cloud.stamp_ns, pose))
            frames.append((prepared.stats(), prepared.autoware_would_skip))
    return frames


def main() -> None:
    logging.getLogger("transfusion_py").setLevel(logging.ERROR)
    real = sorted(bag for bag in DATA.glob("bags/street_*") if bag.is_dir())
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        print_shuffle_cost([*real, simulate_drive(folder / "simulated", 30, 0)], folder)


if __name__ == "__main__":
    main()
