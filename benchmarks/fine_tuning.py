"""What `train --data` gains and costs. Usage: python -m benchmarks.fine_tuning [PART]...

The parts are short, long, student, teacher and memory. Together they take two and a half hours.
"""

import logging
import os
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from benchmarks.measure import DATA, peak_mb, run_python, transfusion
from benchmarks.scores import ap_of, false_positives, scored, simulated
from transfusion_py.offline.simulation.recorder import truth_path

_STREET = DATA / "streets" / "lyft"  # its files count as 0.1 s apart


def _train(*arguments: object) -> float:
    """Return the minutes that it took."""
    start = perf_counter()
    transfusion("train", *arguments)
    return (perf_counter() - start) / 60


def _drives(folder: Path, first_seed: int, count: int, frames: int) -> list[Path]:
    seeds = range(first_seed, first_seed + count)
    return [simulated(folder / f"drive {seed}", frames, seed) for seed in seeds]


def short(folder: Path) -> None:
    """Five minutes on a real drive's first 30 frames, scored on the rest."""
    for street in sorted(
        path for path in _STREET.parent.glob("*") if len(list(path.glob("*"))) > 35
    ):
        model = folder / f"short {street.name}"
        data = "--data", street, "--truth", truth_path(street), "--duration", 2.95
        took = _train(*data, "--minutes", 5, "-o", model)
        before, after = (
            scored([street], folder, name, start_s=2.95) for name in ("builtin", model)
        )
        print(
            f"{took:.1f} minutes on 30 frames of {street.name}, scored on its last {len(after.pairs)}: "
            f"false positives a frame {false_positives(before):.1f} to {false_positives(after):.1f}, "
            f"car AP {ap_of(before, 'CAR'):.3f} to {ap_of(after, 'CAR'):.3f}."
        )


def long(folder: Path) -> None:
    """Half an hour on a street with hardly any people, who must not be forgotten."""
    model, drives = folder / "long", _drives(folder, 1000, 20, 2)
    took = _train("--data", _STREET, "--truth", truth_path(_STREET), "--minutes", 30, "-o", model)
    held_out_s = 0.1 * round(0.8 * len(list(_STREET.glob("*")))) - 0.05
    cars = [
        ap_of(scored([_STREET], folder, m, start_s=held_out_s), "CAR") for m in ("builtin", model)
    ]
    people = [ap_of(scored(drives, folder, m), "PEDESTRIAN") for m in ("builtin", model)]
    print(
        f"{took:.1f} minutes on {_STREET.name}: held-out car AP {cars[0]:.3f} to {cars[1]:.3f}, "
        f"pedestrian AP on simulated streets {people[0]:.3f} to {people[1]:.3f}."
    )


def student(folder: Path) -> None:
    """A briefly trained model learns from the built-in one, and is scored on other drives' truth."""
    weak, taught, others = folder / "weak", folder / "taught", _drives(folder, 2000, 20, 2)
    _train("--minutes", 3, "-o", weak)
    data = [word for drive in _drives(folder, 3000, 200, 3) for word in ("--data", drive)]
    took = _train(*data, "--from", weak, "--teacher", "builtin", "--minutes", 90, "-o", taught)
    before, after, teacher = (
        scored(others, folder, model).figures["mAP"] or 0.0 for model in (weak, taught, "builtin")
    )
    print(
        f"{took:.1f} minutes with the built-in model as teacher: mAP {before:.3f} to {after:.3f}, "
        f"which is {after / teacher:.0%} of the teacher's {teacher:.3f}."
    )


def teacher(folder: Path) -> None:
    """A teacher of the published size. Its random weights give labels that lie on no points."""
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    run_python("-m", "benchmarks.full_size", large := folder / "full_size")
    command = "--data", *_drives(folder, 4000, 1, 10), "--teacher", large, "--rounds", 2
    first, labels = _train(*command, "-o", folder / "pupil"), folder / "pupil/model-labelled"
    written = [file.stat().st_mtime_ns for file in sorted(labels.iterdir())]
    second = _train(*command, "-o", folder / "pupil")
    assert [file.stat().st_mtime_ns for file in sorted(labels.iterdir())] == written
    print(
        f"With a teacher of the published size: {60 * first:.0f} s, and again {60 * second:.0f} s."
    )


def memory(folder: Path) -> None:
    """The main process's peak, at ten times the recording."""
    for frames in (40, 400):
        drive = simulated(folder / f"frames {frames}", frames, 0)
        options = "--data", drive, "--truth", truth_path(drive), "--rounds", "3"
        peak = peak_mb("-m", "transfusion_py", "train", *options, "-o", folder / f"memory {frames}")
        print(f"Peak memory on {frames} frames: {peak:.0f} MB.")


def main() -> None:
    logging.getLogger("transfusion_py").setLevel(logging.ERROR)
    parts = {part.__name__: part for part in (short, long, student, teacher, memory)}
    for name in sys.argv[1:] or parts:
        if name in ("short", "long") and not _STREET.exists():
            print(f"The part {name} is left out: BENCH_DATA has no streets/lyft.")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
        sys.stdout.flush()


if __name__ == "__main__":
    main()
