"""Scores a model as `detect` and `evaluate` do, for the benchmarks of accuracy.

AP is nuScenes', on ground truth with 5 or more points.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from transfusion_py.offline.evaluation.differences import GATE_M, measure_nearest_distances
from transfusion_py.offline.evaluation.evaluation import Evaluation, EvaluationOptions, evaluate
from transfusion_py.offline.evaluation.metrics import METRICS
from transfusion_py.offline.recordings.results import Output
from transfusion_py.offline.replay.job import ReplayJob
from transfusion_py.offline.replay.options import InputOptions, TimeWindow
from transfusion_py.offline.simulation.lidar import build_standard_rig
from transfusion_py.offline.simulation.recorder import get_truth_path, record_drive

RANGE_M = 50.0


def simulate_drive(
    path: Path, frames: int, seed: int, beams: int = 64, height: float = 1.9
) -> Path:
    """Write a simulated drive with its ground truth beside it, and return the drive's path."""
    for _ in record_drive(path, build_standard_rig(beams, height), frames, seed, "mcap"):
        pass
    return path


def score_model(
    inputs: Sequence[Path],
    folder: Path,
    model: str | Path,
    max_range: float | None = None,
    start_s: float = 0.0,
    **parameters: Any,
) -> Evaluation:
    """Run a model on inputs that have their ground truth beside them, and evaluate the result.

    `folder` takes the temporary files. Without `max_range`, the metric's own ranges apply.
    """
    found, truth = (Path(tempfile.mkdtemp(dir=folder)) for _ in range(2))
    for path in inputs:
        output = Output(found / f"{path.name}.jsonl")
        options = InputOptions(parameters, selection=TimeWindow(start_s))
        ReplayJob((path,), output, str(model), options).run()
        (truth / f"{path.name}.jsonl").symlink_to(get_truth_path(path))
    return evaluate(str(found), str(truth), EvaluationOptions(METRICS["nuscenes"], max_range, 5))


def get_ap(result: Evaluation, name: str) -> float:
    """Return a class's AP, or NaN if it has no ground truth."""
    ap = result.figures["classes"][name]["AP"]
    return np.nan if ap is None else ap


def count_false_positives(result: Evaluation) -> float:
    """Count the boxes per frame, within 50 m, that have no labelled object of any class within 2 m."""
    counts = []
    for pair in result.whole_pairs:
        found = pair.first.boxes[pair.first.boxes.ranges < RANGE_M]
        counts.append((measure_nearest_distances(found, pair.second.boxes) >= GATE_M).sum())
    return float(np.mean(counts))
