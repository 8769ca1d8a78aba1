"""What tracking gains over a model's detections. Usage: python -m benchmarks.tracking [MODEL]...

It uses the real drives if they are there, and else a simulated one. Without poses the model gets
single sweeps, and the true velocities are made relative to the sensor.
"""

import logging
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.frames import make_frame_task
from benchmarks.measure import DATA, time_in_turns
from benchmarks.norfair_tracks import SETTINGS, NorfairTracker
from benchmarks.scores import count_false_positives, get_ap, simulate_drive
from transfusion_py.config import Config
from transfusion_py.detector import Detector
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp, VelocityReference
from transfusion_py.geometry.transforms import BASE_FRAME, NS_PER_S, Transform
from transfusion_py.offline.evaluation.evaluation import Evaluation, EvaluationOptions, evaluate
from transfusion_py.offline.evaluation.metrics import METRICS
from transfusion_py.offline.evaluation.tracking_figures import measure_velocity_errors
from transfusion_py.offline.recordings.detection_sets import read_detection_set
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.jsonl import format_frame
from transfusion_py.offline.recordings.labels import LabelTable
from transfusion_py.offline.recordings.source import ReadOptions
from transfusion_py.offline.replay.frames import Replay
from transfusion_py.offline.replay.job import load_pipeline
from transfusion_py.offline.replay.options import TimeWindow
from transfusion_py.offline.simulation.recorder import get_truth_path
from transfusion_py.tracking.tracker import Tracker

_CLASSES = ("CAR", "PEDESTRIAN", "BICYCLE")
_LEFT_OUT = ("argoverse", "BICYCLE")  # its one bicycle is parked
# IDF1 counts false tracks, so it depends on the threshold. Both trackers get the same ones.
_IDF1_THRESHOLDS = (0.1, 0.25)
_VELOCITY_FRAMES = 3  # each way, as for the real drives' own velocities


class RecordedFrame(NamedTuple):
    """What the model found in one cloud, so that several trackers can be given the same."""

    stamp_ns: int
    pose: Transform
    detections: Boxes
    candidates: Boxes  # the detections and the weak boxes


def record_frames(drive: Path, model: str, *, with_poses: bool) -> list[RecordedFrame]:
    """Run the model over a drive."""
    parameters = {"tracking": True} | ({} if with_poses else {"densification_num_past_frames": 0})
    with open_source([drive], ReadOptions()) as source:
        steps = Replay(load_pipeline(source, model, parameters), source).run(TimeWindow())
        return [
            RecordedFrame(result.stamp_ns, pose, result.boxes, result.candidates)
            for result in (step.result for step in steps)
            if result and result.candidates is not None
            if (pose := result.world_from_cloud) is not None
        ]


class DriveScorer:
    """Scores boxes for a drive's frames as `evaluate` does, by the model card's rules."""

    def __init__(
        self, drive: Path, frames: Sequence[RecordedFrame], folder: Path, *, with_poses: bool
    ) -> None:
        self._frames, self._folder = frames, folder
        self._reference: VelocityReference = "ground" if with_poses else "sensor"
        stored = read_detection_set(str(get_truth_path(drive)), LabelTable()).frames
        by_stamp = {frame.stamp_ns: frame.boxes for frame in stored}
        truth = [by_stamp[frame.stamp_ns] for frame in frames]
        if not with_poses:
            truth = [self._make_relative(boxes, i) for i, boxes in enumerate(truth)]
        self._truth = self._write("truth", truth)

    def _make_relative(self, truth: Boxes, i: int) -> Boxes:
        """Add the velocity at which each box's place moves past the sensor."""
        window = self._frames[max(i - _VELOCITY_FRAMES, 0) : i + _VELOCITY_FRAMES + 1]
        before, after = (
            truth.transformed(np.linalg.solve(frame.pose, self._frames[i].pose)).centres
            for frame in (window[0], window[-1])
        )
        seconds = (window[-1].stamp_ns - window[0].stamp_ns) / NS_PER_S
        return replace(truth, velocities=truth.velocities + (after - before) / seconds)

    def _write(self, name: str, by_frame: Iterable[Boxes]) -> str:
        with (path := self._folder / f"{name}.jsonl").open("w") as file:
            for frame, boxes in zip(self._frames, by_frame, strict=True):
                line = BoxesAtStamp(
                    frame.stamp_ns, BASE_FRAME, boxes, velocity_relative_to=self._reference
                )
                file.write(format_frame(line, truth=name == "truth"))
        return str(path)

    def score(self, by_frame: Iterable[Boxes]) -> Evaluation:
        """Score one set of boxes for each frame."""
        options = EvaluationOptions(METRICS["nuscenes"], None, 5)
        return evaluate(self._write("found", by_frame), self._truth, options)


def _get_idf1(result: Evaluation, classes: Sequence[str]) -> float:
    """Return the classes' IDF1, weighted by their true boxes."""
    rows = [result.figures["tracking"][name] for name in classes]
    return float(np.average([row["IDF1"] for row in rows], weights=[row["truth"] for row in rows]))


def _summarize(result: Evaluation, classes: Sequence[str]) -> dict[str, float]:
    steadiness = result.figures["steadiness"]
    row = {name: get_ap(result, name) for name in classes}
    row["False positives a frame"] = count_false_positives(result)
    row["Headings that turn round, % of steps"] = 100 * steadiness["heading_flips"]
    row["Class changes, % of steps"] = 100 * steadiness["class_changes"]
    if steadiness["id_changes"] is not None:
        errors = measure_velocity_errors(result.pairs)
        row["Id changes, % of steps"] = 100 * steadiness["id_changes"]
        row["Velocity error, median, m/s"] = float(np.median(errors))
        row["Velocity error, 95th percentile, m/s"] = float(np.percentile(errors, 95))
    return row


def measure_drive(
    drive: Path, model: str, folder: Path, *, with_poses: bool
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the figures of the detections and of the tracks. AP is under each class's name."""
    frames = record_frames(drive, model, with_poses=with_poses)
    scorer = DriveScorer(drive, frames, folder, with_poses=with_poses)
    inputs = [(f.candidates, f.stamp_ns, f.pose if with_poses else None) for f in frames]
    detected, tracker = scorer.score(frame.detections for frame in frames), Tracker(Config())
    classes = [
        name
        for name in _CLASSES
        if not np.isnan(get_ap(detected, name)) and (drive.name, name) != _LEFT_OUT
    ]
    tracked = _summarize(scorer.score(tracker.update(*one).boxes for one in inputs), classes)
    for threshold in _IDF1_THRESHOLDS:
        ours = Tracker(Config(score_threshold=threshold))
        result = scorer.score(ours.update(*one).boxes for one in inputs)
        tracked[f"IDF1 at a threshold of {threshold}"] = _get_idf1(result, classes)
        if find_spec("norfair"):
            tracked[f"IDF1 of norfair at {threshold}"] = max(
                _get_idf1(
                    scorer.score(peer.track(boxes, pose) for boxes, _, pose in inputs), classes
                )
                for peer in (NorfairTracker(settings, threshold) for settings in SETTINGS)
            )
    return _summarize(detected, classes), tracked


def print_quality(model: str, drives: Sequence[Path], folder: Path, *, with_poses: bool) -> None:
    """Print each figure as `detections → tracks`, for each drive and as the mean."""
    results = [measure_drive(drive, model, folder, with_poses=with_poses) for drive in drives]
    title = "With poses" if with_poses else "Without poses"
    print(f"\n| {title} | {' | '.join(drive.name for drive in drives)} | Mean |")
    print("|---" * (len(drives) + 2) + "|")

    def format_cell(names: Sequence[str], which: Sequence[tuple[dict[str, float], ...]]) -> str:
        sides = (
            [row[name] for row in side for name in names if name in row]
            for side in zip(*which, strict=True)
        )
        return " → ".join(f"{np.mean(values):.2f}" for values in sides if values)

    rows = {f"AP, {name}": [name] for name in _CLASSES} | {"AP, all of these": list(_CLASSES)}
    rows |= {name: [name] for name in results[0][1] if name not in _CLASSES}
    for title, names in rows.items():
        cells = [format_cell(names, [result]) for result in results] + [format_cell(names, results)]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


def _make_crowd(objects: int, frames: int = 200) -> list[Boxes]:
    """Return frames of cars and people, 50 m² to each, of which a third move. They repeat smoothly."""
    rng, side = np.random.default_rng(0), int(np.ceil(np.sqrt(objects)))
    places = 7.0 * (np.column_stack(np.divmod(np.arange(objects), side)) - side / 2)
    is_car, swings = rng.random(objects) < 0.6, 3.0 * (rng.random(objects) < 1 / 3)
    sizes = np.where(is_car[:, None], (4.4, 1.9, 1.6), (0.7, 0.6, 1.7))
    scores, crowd = rng.uniform(0.2, 0.9, objects), []
    for i in range(frames):
        geometry = np.column_stack([places, np.ones(objects), sizes, np.zeros(objects)])
        geometry[:, 0] += swings * np.sin(2 * np.pi * i / frames)
        crowd.append(
            Boxes.from_arrays(
                geometry + rng.normal(0, 0.05, geometry.shape), np.where(is_car, 1, 7), scores
            )
        )
    return crowd


def print_times(model: str, drive: Path) -> None:
    """Print the tracker's time for a frame, beside the model's and norfair's, measured in turns."""

    def run_ours(
        tracker: Tracker, crowd: list[Boxes], pose: Transform | None, frames: "count[int]", _: int
    ) -> None:
        i = next(frames)
        tracker.update(crowd[i % len(crowd)], i * NS_PER_S // 10, pose)

    def run_peer(peer: NorfairTracker, crowd: list[Boxes], frames: "count[int]", _: int) -> None:
        peer.update(crowd[next(frames) % len(crowd)], None)

    whole_frame = make_frame_task(Detector.load(model, reuse_buffers=True), drive)
    print(
        "\n| Objects | With poses | Without | The model's frame | norfair |\n|---|---|---|---|---|"
    )
    for objects in (100, 1000):
        crowd = _make_crowd(objects)
        tasks = [
            partial(run_ours, Tracker(Config()), crowd, pose, count()) for pose in (np.eye(4), None)
        ]
        peers = [NorfairTracker(SETTINGS[0], 0.1)] if find_spec("norfair") else []
        ours, *others = time_in_turns(
            *tasks, whole_frame, *(partial(run_peer, peer, crowd, count()) for peer in peers)
        )
        cells = [f"{other:.2f} ms ({other / ours:.1f} times)" for other in others]
        print(
            f"| {objects} | {ours:.2f} ms | {' | '.join([*cells, 'not installed'][:3])} |",
            flush=True,
        )


def print_tracking(model: str, folder: Path) -> None:
    """Print all tables of tracking for one model. `folder` is for scratch files."""
    drives = sorted(path for path in DATA.glob("drives/*") if path.is_dir())
    drives = drives or [simulate_drive(Path(tempfile.mkdtemp(dir=folder), "simulated"), 100, 1000)]
    print(f"\n{model}: detections → tracks")
    for with_poses in (True, False):
        print_quality(model, drives, folder, with_poses=with_poses)
    print_times(model, next(DATA.glob("bags/street_av2"), drives[0]))


def main() -> None:
    logging.getLogger("transfusion_py").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        for model in sys.argv[1:] or ["builtin"]:
            print_tracking(model, Path(scratch))


if __name__ == "__main__":
    main()
