"""What `label` gains, and what it costs.

Usage: python -m benchmarks.labelling [--model MODEL] [PART]...

The parts are quality, export and memory. It uses the real drives if they are there, and else a
simulated one.
"""

import argparse
import logging
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from benchmarks.measure import DATA, measure_peak_mb, run_transfusion
from benchmarks.scores import count_false_positives, get_ap, simulate_drive
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.offline.evaluation.evaluation import EvaluationOptions, evaluate
from transfusion_py.offline.evaluation.metrics import METRICS, angle_between
from transfusion_py.offline.recordings.detection_sets import read_detection_set
from transfusion_py.offline.recordings.labels import LabelTable
from transfusion_py.offline.simulation.recorder import get_truth_path

_CLASSES = ("CAR", "PEDESTRIAN", "BICYCLE")
_LEFT_OUT = ("argoverse", "BICYCLE")  # its one bicycle is parked
_NO_POSES = ("-p", "densification_num_past_frames:=0", "-p", "densification_world_frame_id:=none")
_CONDITIONS = {
    "with poses": (),
    "without poses": _NO_POSES,
    "without poses, at 5 Hz": (*_NO_POSES, "--stride", "2"),
}
_COMMANDS = {"detect": ("detect",), "track": ("detect", "--track"), "label": ("label",)}
_SHORT_FRAMES = 50


class Scores(NamedTuple):
    """The figures of one command, over all drives."""

    aps: dict[str, float]  # by drive and class
    false_positives: float  # a frame
    seconds: float

    @property
    def mean_ap(self) -> float:
        """The mean over the drives' classes."""
        return float(np.mean(list(self.aps.values())))


def _read_frames(path: Path) -> list[BoxesAtStamp]:
    return read_detection_set(str(path), LabelTable()).frames


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def score_command(drives: Sequence[Path], folder: Path, *command: object) -> Scores:
    """Run a command on each drive, into `folder`, and score it by the model card's rules."""
    aps, false_positives, seconds = {}, [], 0.0
    for drive in drives:
        output, start = folder / f"{drive.name}.jsonl", perf_counter()
        run_transfusion(*command, drive, "-o", output, "--force")
        seconds += perf_counter() - start
        options = EvaluationOptions(METRICS["nuscenes"], None, 5)
        result = evaluate(str(output), str(get_truth_path(drive)), options)
        false_positives.append(count_false_positives(result))
        for name in _CLASSES:
            if not np.isnan(ap := get_ap(result, name)) and (drive.name, name) != _LEFT_OUT:
                aps[f"{drive.name} {name}"] = ap
    return Scores(aps, float(np.mean(false_positives)), seconds)


def print_quality(model: str, drives: Sequence[Path], folder: Path) -> None:
    """Compare `label` with the same model's detections, and with its online tracks."""
    run_transfusion(
        "label", drives[0], "--duration", 0.1, "--model", model, "-o", folder / "warm.jsonl"
    )
    for title, options in _CONDITIONS.items():
        found, tracks, labels = (
            score_command(drives, folder / name, *command, "--model", model, *options)
            for name, command in _COMMANDS.items()
        )
        by_class = ", ".join(f"{k} {found.aps[k]:.2f} → {ap:.2f}" for k, ap in labels.aps.items())
        _print_row(
            f"AP of `label`, {title}",
            f"{labels.mean_ap - found.mean_ap:+.3f} over the detections' {found.mean_ap:.3f} "
            f"({by_class}); the online tracker gains {tracks.mean_ap - found.mean_ap:+.3f}",
            "+0.15, and above the tracker",
        )
        _print_row(
            f"False positives a frame, {title}",
            f"{labels.false_positives:.1f}; the detections have {found.false_positives:.1f}",
            "fewer",
        )
        ratio = labels.seconds / found.seconds
        _print_row(f"Time of `label`, {title}", f"{ratio:.1f} times that of `detect`", "at most 10")


def print_export(model: str, drives: Sequence[Path], folder: Path) -> None:
    """Export a second of labels for each tool, and read the folder back."""
    labels = folder / "exported.jsonl"
    run_transfusion("label", drives[0], "--duration", 1, "--model", model, "-o", labels)
    sent = Boxes.concatenate(frame.boxes for frame in _read_frames(labels))
    for tool in ("sustech", "openpcdet", "labelcloud"):
        run_transfusion("export", labels, "--format", tool, "-o", folder / tool)
        back = Boxes.concatenate(frame.boxes for frame in _read_frames(folder / tool))
        millimetres = 1e3 * abs(back.geometry - sent.geometry)[:, :-1].max()
        degrees = np.degrees(angle_between(back.yaws, sent.yaws).max())
        _print_row(
            f"Boxes after export to {tool} and import",
            f"within {millimetres:.3f} mm and {degrees:.4f}°; "
            f"{(back.ids == sent.ids).sum()} of {len(sent)} keep their ids",
            "1 mm and 0.01°",
        )


def print_memory(model: str, _: Sequence[Path], folder: Path) -> None:
    """Compare the peak memory of `label` on a drive, and on one of ten times the length."""
    peaks = []
    for frames in (_SHORT_FRAMES, 10 * _SHORT_FRAMES):
        drive = simulate_drive(folder / f"long{frames}", frames, 1000, beams=16)
        command = "label", drive, "--model", model, "-o", folder / f"{drive.name}.jsonl"
        peaks.append(measure_peak_mb("-m", "transfusion_py", *command))
    _print_row(
        "Peak memory of `label`",
        f"{peaks[0]:.0f} MB for {_SHORT_FRAMES} frames, {peaks[1]:.0f} MB for {10 * _SHORT_FRAMES}",
        "does not grow with the clouds",
    )


def main() -> None:
    logging.getLogger("transfusion_py").setLevel(logging.ERROR)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="builtin")
    parser.add_argument("parts", nargs="*", metavar="PART")
    options = parser.parse_args()
    parts: dict[str, Callable[[str, Sequence[Path], Path], None]] = {
        "quality": print_quality,
        "export": print_export,
        "memory": print_memory,
    }
    if unknown := set(options.parts) - set(parts):
        parser.error(f"There is no part {unknown.pop()}. Choose from: {', '.join(parts)}.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        drives = sorted(path for path in DATA.glob("drives/*") if path.is_dir())
        drives = drives or [simulate_drive(folder / "simulated", 150, 1000)]
        print("| Figure | Measured | Target |\n|---|---|---|")
        for name in options.parts or parts:
            parts[name](options.model, drives, folder)


if __name__ == "__main__":
    main()
