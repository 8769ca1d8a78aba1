"""Prints the tables of the built-in model's card, for any models.

Usage: python -m benchmarks.quality [MODEL]... [--only PART]...

The default is the built-in model. That of release 0.1 is the folder test/stored/format_3/model.
BENCH_DATA names a folder with the real recordings. A part whose recordings are not there is skipped.
"""

import argparse
import logging
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.drives import has_poses
from benchmarks.measure import DATA, print_cells, print_heading
from benchmarks.plain import print_cases, print_plain_road_users, print_real_streets
from benchmarks.release import RELEASE_MODEL, time_frames
from benchmarks.scores import (
    RANGE_M,
    get_ap,
    score_model,
    simulate_drive,
)
from benchmarks.tracking import print_tracking
from transfusion_py.offline.evaluation.evaluation import Evaluation

CLASSES = ("CAR", "TRUCK", "BUS", "BICYCLE", "PEDESTRIAN")
_STREETS = 20
_RIGS = ((16, 1.2), (32, 1.8), (64, 1.9), (128, 2.5))
_LEFT_OUT = {("argoverse", "BICYCLE")}  # one parked bicycle


def print_drives(model: str, folder: Path) -> None:
    """Print what one past sweep adds to each class's AP, on the real drives at their full rate."""
    if not (drives := _list_folders("drives")):
        return
    print_heading("Drive", "Class", "One sweep", "With a past sweep", "Gain")
    all_gains = []
    for drive in filter(has_poses, drives):
        alone, with_past = (
            score_model([drive], folder, model, densification_num_past_frames=past)
            for past in (0, 1)
        )
        gains = []
        for name in CLASSES:
            gain = get_ap(with_past, name) - get_ap(alone, name)
            if not np.isnan(gain) and (drive.name, name) not in _LEFT_OUT:
                gains.append(gain)
                aps = _format_ap(alone, name), _format_ap(with_past, name)
                print_cells(drive.name, name, *aps, f"{gain:+.3f}")
        all_gains.append(gains)
        print_cells(drive.name, "Mean", "", "", f"{np.mean(gains):+.3f}")
    mean, least = np.mean([np.mean(gains) for gains in all_gains]), min(map(min, all_gains))
    print_cells("All", "Mean", "", "", f"{mean:+.3f}, at least {least:+.3f}")


def print_simulated_streets(model: str, folder: Path) -> None:
    """Print each class's AP within 50 m, for lidars of 16 to 128 beams."""
    print_heading("Simulated lidar", *CLASSES)
    for beams, height in _RIGS:
        drives = [_simulate_street(folder, beams, height, i) for i in range(_STREETS)]
        result = score_model(drives, folder, model, RANGE_M)
        print_cells(f"{beams} beams at {height} m", *(_format_ap(result, name) for name in CLASSES))


@cache
def _simulate_street(folder: Path, beams: int, height: float, number: int) -> Path:
    """Write a drive of two frames."""
    return simulate_drive(folder / f"{beams}_{number}", 2, 1000 + number, beams, height)


def print_frame_times(models: dict[str, str], folder: Path) -> None:
    """Print each model's time for a whole frame on one thread. The models take turns."""
    bag = next(DATA.glob("bags/street_av2"), None) or _simulate_street(folder, 64, 1.9, 0)
    times = time_frames(list(models.values()), bag)
    print_heading("Model", f"A whole frame of {bag.name} on one thread", "Against the last row")
    for name, time_ms in zip(models, times, strict=True):
        print_cells(name, f"{time_ms:.1f} ms", f"{time_ms / times[-1]:.2f}")


def _list_folders(name: str) -> list[Path]:
    return sorted(path for path in DATA.glob(f"{name}/*") if path.is_dir())


def _format_ap(result: Evaluation, name: str) -> str:
    row = result.figures["classes"][name]
    return f"{row['AP']:.2f} ({row['truth']})" if row["truth"] else "no truth"


# Each part prints its tables for one model. It also gets a folder for temporary files.
PARTS = {
    "plain": print_plain_road_users,
    "cases": print_cases,
    "streets": print_real_streets,
    "drives": print_drives,
    "tracking": print_tracking,
    "simulated": print_simulated_streets,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["builtin"])
    parser.add_argument("--only", action="append", choices=[*PARTS, "time"])
    arguments = parser.parse_args()
    chosen = arguments.only or [*PARTS, "time"]
    logging.getLogger("transfusion_py").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        models = {name: name for name in arguments.models}
        for name, model in models.items():
            print(f"\n{name}: AP, with the number of true objects in brackets")
            for part in (part for part in PARTS if part in chosen):
                PARTS[part](model, folder)
        if "time" in chosen:
            print_frame_times({**models, "release 0.1": str(RELEASE_MODEL)}, folder)


if __name__ == "__main__":
    main()
