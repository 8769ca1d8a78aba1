"""A model's scores on real and simulated streets. Usage: python -m benchmarks.quality [MODEL]...

The default is the built-in model. With several, their frames are also timed in turns.
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.frames import make_frame_task
from benchmarks.measure import DATA, time_in_turns
from benchmarks.scores import (
    count_backward_cars,
    count_false_positives,
    get_ap,
    score_model,
    simulate_drive,
)
from transfusion_py.detector import Detector
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import BoxesAtStamp
from transfusion_py.geometry.frames import SENSOR_FRAME
from transfusion_py.offline.evaluation.detection_sets import read_detection_set
from transfusion_py.offline.evaluation.evaluation import Evaluation
from transfusion_py.offline.evaluation.labels import LabelTable
from transfusion_py.offline.recordings.jsonl import format_frame
from transfusion_py.offline.simulation.recorder import truth_path

CLASSES = ("CAR", "TRUCK", "BUS", "BICYCLE", "PEDESTRIAN")
_STREETS = 20
_RIGS = ((16, 1.2), (32, 1.8), (64, 1.9), (128, 2.5))
_TILTED = transforms.from_euler(z=1.9, roll=10, pitch=20)


def _cell(result: Evaluation, name: str) -> str:
    row = result.figures["classes"][name]
    return f"{row['AP']:.2f} ({row['truth']})" if row["truth"] else "no truth"


def _heading(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")


def real_streets(model: str, streets: list[Path], folder: Path) -> None:
    """Cars count within 50 m, and pedestrians within 40 m."""
    columns = "Car AP", "Pedestrian AP", "False positives a frame", "Cars facing backwards"
    _heading("Street", "Frames", *columns, "Car AP, tilted, `mount: auto`")
    rows = []
    for street in streets:
        result = score_model([street], folder, model)
        tilted = get_ap(score_model([_tilted(street, folder)], folder, model, mount="auto"), "CAR")
        false, (wrong, plain) = count_false_positives(result), count_backward_cars(result)
        rows.append(
            [get_ap(result, "CAR"), get_ap(result, "PEDESTRIAN"), false, wrong, plain, tilted]
        )
        cells = (
            _cell(result, "CAR"),
            _cell(result, "PEDESTRIAN"),
            f"{false:.1f}",
            f"{wrong} of {plain}",
        )
        print(
            f"| {street.name} | {len(result.pairs)} | {' | '.join(cells)} | {tilted:.2f} |",
            flush=True,
        )
    cars, people, falses, wrongs, plains, tilteds = np.array(rows).T
    print(
        f"| All | | {np.nanmean(cars):.3f} | {np.nanmean(people):.3f} | at most {falses.max():.1f} | "
        f"{wrongs.sum() / plains.sum():.1%} | {np.nanmean(tilteds):.3f} |"
    )


def _tilted(street: Path, folder: Path) -> Path:
    """The street's clouds and ground truth, as a sensor at _TILTED has them."""
    if not (copy := folder / street.name).exists():
        copy.mkdir()
        with truth_path(copy).open("w") as truth:
            for frame in read_detection_set(str(truth_path(street)), LabelTable(())).frames:
                boxes = frame.boxes.transformed(np.linalg.inv(_TILTED))
                truth.write(
                    format_frame(BoxesAtStamp(frame.stamp_ns, SENSOR_FRAME, boxes), truth=True)
                )
        for file in street.glob("*.npy"):
            points = np.load(file).astype(np.float32)
            points[:, :3] = (points[:, :3] - _TILTED[:3, 3]) @ _TILTED[:3, :3]
            np.save(copy / file.name, points)
    return copy


def simulated_streets(model: str, rigs: dict[str, list[Path]], folder: Path) -> None:
    """Each street has two frames: one of one sweep, and one of two. All classes count within 50 m."""
    _heading("Simulated lidar", *CLASSES)
    for name, drives in rigs.items():
        result = score_model(drives, folder, model, 50)
        print(f"| {name} | {' | '.join(_cell(result, label) for label in CLASSES)} |", flush=True)


def main() -> None:
    logging.getLogger("transfusion_py").setLevel(logging.ERROR)
    models = sys.argv[1:] or ["builtin"]
    streets = sorted(path for path in DATA.glob("streets/*") if path.is_dir())
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rigs = {
            f"{beams} beams at {height} m": [
                simulate_drive(folder / f"{beams}_{i}", 2, 1000 + i, beams, height)
                for i in range(_STREETS)
            ]
            for beams, height in _RIGS
        }
        for model in models:
            print(f"\n{model}: AP, with the true objects in brackets")
            if streets:
                real_streets(model, streets, folder)
            simulated_streets(model, rigs, folder)
        bag = next(DATA.glob("bags/street_av2"), folder / "64_0")
        works = [make_frame_task(Detector.load(model, reuse_buffers=True), bag) for model in models]
        for model, time_ms in zip(models, time_in_turns(*works), strict=True):
            print(f"\nA whole frame of {bag.name} takes {model} {time_ms:.1f} ms.")


if __name__ == "__main__":
    main()
