"""Measures what `train --data` gains and costs.

Usage: python -m benchmarks.fine_tuning [PART]... [--from MODEL] [--rounds N]

The parts are short, long, student, teacher and memory. Together they take two and a half hours. The
options are for short: on a busy machine, 500 rounds stand for five minutes of two idle cores.
"""

import argparse
import logging
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter

from benchmarks.measure import DATA, measure_peak_mb, run_python, run_transfusion
from benchmarks.scores import count_false_positives, get_ap, score_model, simulate_drive
from transfusion_py.offline.simulation.recorder import get_truth_path

_STREET = DATA / "streets" / "lyft"  # its files count as 0.1 s apart
_DRIVES = (DATA / "drives" / "kitti", DATA / "drives" / "kitti_0001", _STREET)


def _train(*arguments: object) -> float:
    """Run `train`, and return the minutes that it took."""
    start = perf_counter()
    run_transfusion("train", *arguments)
    return (perf_counter() - start) / 60


def _simulate_drives(folder: Path, first_seed: int, count: int, frames: int) -> list[Path]:
    seeds = range(first_seed, first_seed + count)
    return [simulate_drive(folder / f"drive {seed}", frames, seed) for seed in seeds]


def measure_short_run(folder: Path, start: str = "builtin", rounds: int | None = None) -> None:
    """Train for five minutes on the first 70 % of each real drive, and score on the rest."""
    limit = ("--rounds", rounds) if rounds else ("--minutes", 5)
    for drive in filter(Path.exists, _DRIVES):
        model, truth = folder / f"short {drive.name}", get_truth_path(drive)
        frames = round(0.7 * len(truth.read_text().splitlines()))
        seconds = 0.1 * frames - 0.05
        data = "--data", drive, "--truth", truth, "--duration", seconds
        took = _train(*data, "--from", start, *limit, "-o", model)
        before, after = (score_model([drive], folder, m, start_s=seconds) for m in (start, model))
        aps = (
            f"{name} AP {get_ap(before, name):.3f} to {get_ap(after, name):.3f}"
            for name in ("CAR", "PEDESTRIAN")
        )
        print(
            f"{took:.1f} minutes on {drive.name}, scored on its last {len(after.pairs)} frames: "
            f"false positives a frame {count_false_positives(before):.2f} to "
            f"{count_false_positives(after):.2f}, {', '.join(aps)}.",
            flush=True,
        )


def measure_long_run(folder: Path) -> None:
    """Train for half an hour on a street with hardly any people, and check that people are still found."""
    model, drives = folder / "long", _simulate_drives(folder, 1000, 20, 2)
    took = _train(
        "--data", _STREET, "--truth", get_truth_path(_STREET), "--minutes", 30, "-o", model
    )
    held_out_s = 0.1 * round(0.8 * len(list(_STREET.glob("*")))) - 0.05
    cars = [
        get_ap(score_model([_STREET], folder, m, start_s=held_out_s), "CAR")
        for m in ("builtin", model)
    ]
    people = [get_ap(score_model(drives, folder, m), "PEDESTRIAN") for m in ("builtin", model)]
    print(
        f"{took:.1f} minutes on {_STREET.name}: held-out car AP {cars[0]:.3f} to {cars[1]:.3f}, "
        f"pedestrian AP on simulated streets {people[0]:.3f} to {people[1]:.3f}."
    )


def measure_student(folder: Path) -> None:
    """Let a briefly trained model learn from the built-in one, and score it on other drives."""
    weak, taught, others = folder / "weak", folder / "taught", _simulate_drives(folder, 2000, 20, 2)
    _train("--minutes", 3, "-o", weak)
    data = [word for drive in _simulate_drives(folder, 3000, 200, 3) for word in ("--data", drive)]
    took = _train(*data, "--from", weak, "--teacher", "builtin", "--minutes", 90, "-o", taught)
    before, after, teacher = (
        score_model(others, folder, model).figures["mAP"] or 0.0
        for model in (weak, taught, "builtin")
    )
    print(
        f"{took:.1f} minutes with the built-in model as teacher: mAP {before:.3f} to {after:.3f}, "
        f"which is {after / teacher:.0%} of the teacher's {teacher:.3f}."
    )


def measure_large_teacher(folder: Path) -> None:
    """Time training with a teacher of the published size, whose random weights give useless labels."""
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    run_python("-m", "benchmarks.full_size", large := folder / "full_size")
    command = "--data", *_simulate_drives(folder, 4000, 1, 10), "--teacher", large, "--rounds", 2
    first, labels = _train(*command, "-o", folder / "pupil"), folder / "pupil/model-labelled"
    written = [file.stat().st_mtime_ns for file in sorted(labels.iterdir())]
    second = _train(*command, "-o", folder / "pupil")
    assert [file.stat().st_mtime_ns for file in sorted(labels.iterdir())] == written
    print(
        f"With a teacher of the published size: {60 * first:.0f} s, and again {60 * second:.0f} s."
    )


def measure_memory(folder: Path) -> None:
    """Print the main process's peak memory on a short recording, and on one ten times as long."""
    for frames in (40, 400):
        drive = simulate_drive(folder / f"frames {frames}", frames, 0)
        options = "--data", drive, "--truth", get_truth_path(drive), "--rounds", "3"
        peak = measure_peak_mb(
            "-m", "transfusion_py", "train", *options, "-o", folder / f"memory {frames}"
        )
        print(f"Peak memory on {frames} frames: {peak:.0f} MB.")


def main() -> None:
    logging.getLogger("transfusion_py").setLevel(logging.ERROR)
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--from", dest="start", default="builtin")
    parser.add_argument("--rounds", type=int)
    given = parser.parse_args()
    parts: dict[str, Callable[[Path], None]] = {
        "short": partial(measure_short_run, start=given.start, rounds=given.rounds),
        "long": measure_long_run,
        "student": measure_student,
        "teacher": measure_large_teacher,
        "memory": measure_memory,
    }
    for name in given.parts or parts:
        if name in ("short", "long") and not _STREET.exists():
            print(f"The part {name} is left out: BENCH_DATA has no streets/lyft.")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
        sys.stdout.flush()


if __name__ == "__main__":
    main()
