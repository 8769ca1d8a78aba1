"""Measures the speed of `evaluate`: against nuscenes-devkit, and as its input grows."""

from pathlib import Path
from time import perf_counter

from support import devkit, scenes

from benchmarks.measure import print_ratio, print_speedup, time_in_turns
from transfusion_py.offline.evaluation.evaluation import EvaluationOptions, evaluate
from transfusion_py.offline.evaluation.figures import compute_figures
from transfusion_py.offline.evaluation.metrics import METRICS
from transfusion_py.offline.evaluation.scoring import Scorer
from transfusion_py.offline.recordings.detection_sets import read_detection_set
from transfusion_py.offline.recordings.labels import LabelTable


def time_scoring(folder: Path) -> None:
    """Time both on boxes in memory, which is what the devkit takes, and then ours from files."""
    found, truth = scenes.scene(0, frames=600, objects=100)
    files = {
        times: [
            str(
                scenes.write(
                    folder / f"{name}{times}.jsonl",
                    [{**line, "stamp_ns": i * 10**8} for i, line in enumerate(side * times)],
                )
            )
            for name, side in (("found", found), ("truth", truth))
        ]
        for times in (1, 10)
    }
    boxes = [
        [frame.boxes for frame in read_detection_set(file, LabelTable()).frames]
        for file in files[1]
    ]
    metric, theirs = METRICS["nuscenes"], (devkit.eval_boxes(found), devkit.eval_boxes(truth))
    start = perf_counter()
    expected = [devkit.figures(*theirs, label)["AP"] for label in scenes.SIZES]
    devkit_ms = 1e3 * (perf_counter() - start)
    ours = compute_figures(Scorer.from_frames(boxes[0], boxes[1], metric))["mAP"] or 0.0
    assert abs(ours - sum(expected) / len(expected)) < 1e-9
    (in_memory,) = time_in_turns(
        lambda _: compute_figures(Scorer.from_frames(boxes[0], boxes[1], metric)),
        rounds=1,
        repeats=5,
    )
    print_speedup("Scoring 600 frames of 100 boxes", in_memory, "nuscenes-devkit", devkit_ms)
    short, long = time_in_turns(
        lambda _: evaluate(files[1][0], files[1][1], EvaluationOptions(metric)),
        lambda _: evaluate(files[10][0], files[10][1], EvaluationOptions(metric)),
        rounds=3,
        repeats=1,
        warm_ups=0,
    )
    print_speedup("The same, reading both files too", short, "nuscenes-devkit", devkit_ms)
    print_ratio("Reading and scoring 6,000 frames", long, "600 frames", short)
