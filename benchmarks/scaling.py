"""Checks that costs grow no faster than their input, by comparing two sizes, one four times the other."""

import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
from support import bags, scenes

from benchmarks.measure import print_ratio, time_in_turns
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.offline.evaluation.comparison import compare
from transfusion_py.offline.evaluation.differences import compare_boxes
from transfusion_py.offline.evaluation.evaluation import EvaluationOptions, evaluate
from transfusion_py.offline.evaluation.metrics import METRICS
from transfusion_py.offline.outputs import OutputGuard
from transfusion_py.offline.recordings.results import Output
from transfusion_py.offline.replay.fleet import plan_jobs
from transfusion_py.offline.replay.job import ReplayJob


def _print_growth(what: str, count: int, work: Callable[[int], object]) -> None:
    small, large = time_in_turns(
        lambda _: work(count // 4), lambda _: work(count), rounds=3, repeats=1, warm_ups=0
    )
    print_ratio(what.format(f"{count:,}"), large, f"4 times {count // 4:,}", 4 * small)


def time_planning(folder: Path) -> None:
    """Time the planning of one job for each of many bags."""
    paths = [
        bags.write(folder / f"fleet/{i}/drive", bags.drive(1, poses=False)) for i in range(1000)
    ]

    def work(count: int) -> object:
        job = ReplayJob(tuple(paths[:count]), Output(folder / "planned"), "builtin")
        with OutputGuard(job.inputs) as guard:
            return plan_jobs(job, False, guard, False)

    _print_growth("Planning {} bags", len(paths), work)


def time_shared_stamps(folder: Path) -> None:
    """Time `evaluate` and `compare` on lines that all have the same stamp."""
    line = scenes.frame([scenes.box(score=0.9)])
    files = {n: str(scenes.write(folder / f"same{n}.jsonl", [line] * n)) for n in (4000, 16_000)}

    def work(count: int) -> object:
        evaluate(files[count], files[count], EvaluationOptions(METRICS["nuscenes"]))
        return compare(files[count], files[count])

    _print_growth("Scoring and comparing {} lines of one stamp", 16_000, work)


def measure_crowded_frame() -> None:
    """Measure the memory that `compare` takes for one frame with thousands of objects."""
    rng, peaks_mb = np.random.default_rng(0), []
    for count in (1000, 4000):
        reach = 1.5 * count**0.5
        geometry = rng.uniform(
            (-reach, -reach, 0, 4, 2, 1, 0), (reach, reach, 1, 5, 2, 2, 3), (count, 7)
        )
        a, b = (
            Boxes.from_arrays(geometry + rng.normal(0, 0.05, (count, 7)), [1] * count, 0.5)
            for _ in "ab"
        )
        tracemalloc.start()
        compare_boxes([a], [b], 0.1)
        peaks_mb.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    print_ratio(
        "Comparing a frame of 4,000 objects", peaks_mb[1], "4 times 1,000", 4 * peaks_mb[0], "MB"
    )
