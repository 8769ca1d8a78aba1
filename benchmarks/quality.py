"""The built-in model's scores, and what Autoware's shuffle costs. Usage: python -m benchmarks.quality

AP is nuScenes', within 50 m, on truth with 5 or more points.
"""

import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import DATA
from transfusion_py.config import Config
from transfusion_py.offline.evaluation.metrics import METRICS
from transfusion_py.offline.evaluation.pairing import Limits
from transfusion_py.offline.evaluation.scoring import evaluate
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.outputs import Output
from transfusion_py.offline.replay.job import Job, run
from transfusion_py.offline.reports.tables import number
from transfusion_py.offline.simulation.drive import record_drive, truth_path
from transfusion_py.offline.simulation.lidar import standard_rig
from transfusion_py.preprocess.densify import Stream
from transfusion_py.preprocess.preprocessor import Preprocessor

CLASSES = ("CAR", "TRUCK", "BUS", "BICYCLE", "PEDESTRIAN")
_STREETS = 20
_RIGS = ((16, 1.2), (32, 1.8), (64, 1.9), (128, 2.5))


def _score(bags: list[Path], folder: Path, **parameters: Any) -> dict[str, Any]:
    found, truth = (Path(tempfile.mkdtemp(dir=folder)) for _ in range(2))
    for bag in bags:
        run(Job((bag,), Output(found / f"{bag.name}.jsonl"), "builtin", parameters))
        (truth / f"{bag.name}.jsonl").symlink_to(truth_path(bag))
    return evaluate(str(found), str(truth), METRICS["nuscenes"], Limits(50, 5)).figures


def _simulated(path: Path, beams: int, height: float, frames: int, seed: int) -> Path:
    for _ in record_drive(path, standard_rig(beams, height), frames, seed, "mcap"):
        pass
    return path


def scores(real: list[Path], folder: Path) -> None:
    """Each simulated street has two frames: one of one sweep, and one of two."""
    sets = {bag.name: [bag] for bag in real}
    for beams, height in _RIGS:
        drives = [
            _simulated(folder / f"{beams}_{i}", beams, height, 2, 1000 + i) for i in range(_STREETS)
        ]
        sets[f"Simulated, {beams} beams at {height} m"] = drives
    print(f"| Scenes | Frames | {' | '.join(CLASSES)} | Cars' heading error |\n|{'---|' * 8}")
    for name, bags in sets.items():
        figures = _score(bags, folder)
        rows = [figures["classes"][label] for label in CLASSES]
        cells = [
            f"{row['AP']:.2f} ({row['truth']})" if row["truth"] else "no truth" for row in rows
        ]
        print(
            f"| {name} | {figures['frames']['paired']} | {' | '.join(cells)} | "
            f"{rows[0]['median_axis_error_deg']:.1f}° |",
            flush=True,
        )


def shuffle_cost(bags: list[Path], folder: Path) -> None:
    """Every frame runs. Those that Autoware would skip are judged on its own grid."""
    print(
        "\n| Recording | Mode | Points kept | Car AP | mAP | Autoware would skip |\n|---|---|---|---|---|---|"
    )
    for bag in bags:
        densest = max(stats["points_densified"] for stats, _ in _prepared(bag))
        modes: dict[str, dict[str, Any]] = {
            "clean": {},
            "autoware_compat": {"sampling_mode": "autoware_compat"},
            f"the same, capacity {densest + 1000:,}": {
                "sampling_mode": "autoware_compat",
                "cloud_capacity": densest + 1000,
            },
        }
        for name, parameters in modes.items():
            frames = _prepared(bag, **parameters)
            lost, given = np.sum(
                [(s["points_lost_in_shuffle"], s["points_densified"]) for s, _ in frames], axis=0
            )
            figures = _score([bag], folder, voxels_num=(1, 30_000, 60_000), **parameters)
            precision = f"{number(figures['classes']['CAR']['AP'])} | {number(figures['mAP'])}"
            skips = f"{sum(bool(reason) for _, reason in frames)} of {len(frames)}"
            print(
                f"| {bag.name} | {name} | {1 - lost / given:.1%} | {precision} | {skips} |",
                flush=True,
            )


def _prepared(bag: Path, **parameters: Any) -> list[tuple[dict[str, Any], str | None]]:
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
    real = [
        bag for name in ("street_av2", "street_pandaset") if (bag := DATA / "bags" / name).exists()
    ]
    with tempfile.TemporaryDirectory() as scratch:
        scores(real, folder := Path(scratch))
        shuffle_cost([*real, _simulated(folder / "simulated", 64, 1.9, 30, 0)], folder)


if __name__ == "__main__":
    main()
