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

from benchmarks.measure import DATA
from benchmarks.release import RELEASE_MODEL, time_frames
from benchmarks.scores import (
    RANGE_M,
    count_backward_cars,
    count_false_positives,
    get_ap,
    score_model,
    simulate_drive,
)
from benchmarks.tracking import print_tracking
from transfusion_py.detector import Detector
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import BoxesAtStamp
from transfusion_py.offline.evaluation.evaluation import Evaluation
from transfusion_py.offline.recordings.detection_sets import read_detection_set
from transfusion_py.offline.recordings.jsonl import format_frame
from transfusion_py.offline.recordings.labels import LabelTable
from transfusion_py.offline.replay.job import detect_recording
from transfusion_py.offline.simulation.recorder import get_truth_path
from transfusion_py.sensor.frames import SENSOR_FRAME

CLASSES = ("CAR", "TRUCK", "BUS", "BICYCLE", "PEDESTRIAN")
_STREETS = 20
_RIGS = ((16, 1.2), (32, 1.8), (64, 1.9), (128, 2.5))
_TILTED = transforms.from_euler(z=1.9, roll=10, pitch=20)
_LEFT_OUT = {("argoverse", "BICYCLE")}  # one parked bicycle


def print_real_streets(model: str, folder: Path) -> None:
    """Print the scores on single sweeps. Cars count within 50 m, and pedestrians within 40 m."""
    if not (streets := _list_folders("streets")):
        return
    columns = "Car AP", "Pedestrian AP", "False positives a frame", "Cars facing backwards"
    _print_heading("Street", "Frames", *columns)
    rows = []
    for street in streets:
        result = score_model([street], folder, model)
        false, (backward, matched) = count_false_positives(result), count_backward_cars(result)
        rows.append([get_ap(result, "CAR"), get_ap(result, "PEDESTRIAN"), false, backward, matched])
        aps = _format_ap(result, "CAR"), _format_ap(result, "PEDESTRIAN")
        _print_row(street.name, len(result.pairs), *aps, f"{false:.1f}", f"{backward} of {matched}")
    cars, people, falses, backwards, matches = np.array(rows).T
    means = (f"{np.nanmean(values):.3f}" for values in (cars, people))
    share = backwards.sum() / matches.sum()
    _print_row("All", "", *means, f"at most {falses.max():.1f}", f"{share:.1%}")


def print_tilted_streets(model: str, folder: Path) -> None:
    """Print the car AP on the same streets, as a tilted sensor sees them, with `mount: auto`."""
    if not (streets := _list_folders("streets")):
        return
    aps = [
        get_ap(
            score_model([_write_tilted_copy(street, folder)], folder, model, mount="auto"), "CAR"
        )
        for street in streets
    ]
    _print_heading("Tilted, with `mount: auto`", *(street.name for street in streets), "All")
    _print_row("Car AP", *(f"{ap:.2f}" for ap in aps), f"{np.nanmean(aps):.3f}")


def _write_tilted_copy(street: Path, folder: Path) -> Path:
    """Write the street's clouds and ground truth in the frame of a sensor at _TILTED."""
    if not (copy := folder / street.name).exists():
        copy.mkdir()
        with get_truth_path(copy).open("w") as truth:
            for frame in read_detection_set(str(get_truth_path(street)), LabelTable(())).frames:
                boxes = frame.boxes.transformed(np.linalg.inv(_TILTED))
                truth.write(
                    format_frame(BoxesAtStamp(frame.stamp_ns, SENSOR_FRAME, boxes), truth=True)
                )
        for file in street.glob("*.npy"):
            points = np.load(file).astype(np.float32)
            points[:, :3] = (points[:, :3] - _TILTED[:3, 3]) @ _TILTED[:3, :3]
            np.save(copy / file.name, points)
    return copy


def print_drives(model: str, folder: Path) -> None:
    """Print what one past sweep adds to each class's AP, on the real drives at their full rate."""
    if not (drives := _list_folders("drives")):
        return
    _print_heading("Drive", "Class", "One sweep", "With a past sweep", "Gain")
    all_gains = []
    for drive in drives:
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
                _print_row(drive.name, name, *aps, f"{gain:+.3f}")
        all_gains.append(gains)
        _print_row(drive.name, "Mean", "", "", f"{np.mean(gains):+.3f}")
    mean, least = np.mean([np.mean(gains) for gains in all_gains]), min(map(min, all_gains))
    _print_row("All", "Mean", "", "", f"{mean:+.3f}, at least {least:+.3f}")


def print_dual_return(model: str, folder: Path) -> None:
    """Print how many boxes a recording gives as it is, and with every point twice."""
    if not (case := DATA / "cases" / "dual-return").exists():
        return
    detector = Detector.load(model, densification_num_past_frames=0)
    once, twice = (
        sum(len(frame.boxes) for frame in detect_recording(case / name, detector))
        for name in ("control", "bag")
    )
    _print_heading("Boxes with every point once", "With every point twice", "Change")
    _print_row(once, twice, f"{twice / max(once, 1) - 1:+.1%}")


def print_simulated_streets(model: str, folder: Path) -> None:
    """Print each class's AP within 50 m, for lidars of 16 to 128 beams."""
    _print_heading("Simulated lidar", *CLASSES)
    for beams, height in _RIGS:
        drives = [_simulate_street(folder, beams, height, i) for i in range(_STREETS)]
        result = score_model(drives, folder, model, RANGE_M)
        _print_row(f"{beams} beams at {height} m", *(_format_ap(result, name) for name in CLASSES))


@cache
def _simulate_street(folder: Path, beams: int, height: float, number: int) -> Path:
    """Write a drive of two frames, so that the model gets one sweep and then two."""
    return simulate_drive(folder / f"{beams}_{number}", 2, 1000 + number, beams, height)


def print_frame_times(models: dict[str, str], folder: Path) -> None:
    """Print each model's time for a whole frame on one thread. The models take turns."""
    bag = next(DATA.glob("bags/street_av2"), None) or _simulate_street(folder, 64, 1.9, 0)
    times = time_frames(list(models.values()), bag)
    _print_heading("Model", f"A whole frame of {bag.name} on one thread", "Against the last row")
    for name, time_ms in zip(models, times, strict=True):
        _print_row(name, f"{time_ms:.1f} ms", f"{time_ms / times[-1]:.2f}")


def _list_folders(name: str) -> list[Path]:
    return sorted(path for path in DATA.glob(f"{name}/*") if path.is_dir())


def _format_ap(result: Evaluation, name: str) -> str:
    row = result.figures["classes"][name]
    return f"{row['AP']:.2f} ({row['truth']})" if row["truth"] else "no truth"


def _print_heading(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")


def _print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


# Each part prints its tables for one model. It also gets a folder for temporary files.
PARTS = {
    "streets": print_real_streets,
    "tilted": print_tilted_streets,
    "drives": print_drives,
    "tracking": print_tracking,
    "dual-return": print_dual_return,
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
