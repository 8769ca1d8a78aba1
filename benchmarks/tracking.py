"""What tracking gains over a model's detections. Usage: python -m benchmarks.tracking [MODEL]...

It uses the real drives if they are there, and simulated ones that the scores were not fitted on.
Without poses the model gets single sweeps, and the true velocities are made relative to the sensor.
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

import numpy as np

from benchmarks.drives import Drive, detect_in_bag, detect_in_simulation, has_poses
from benchmarks.frames import make_frame_task
from benchmarks.measure import DATA, time_in_turns
from benchmarks.norfair_tracks import SETTINGS, NorfairTracker
from benchmarks.scores import count_false_positives, get_ap, simulate_drive
from transfusion_py.config import Config
from transfusion_py.detector import Detector
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp, Label, VelocityReference
from transfusion_py.geometry.transforms import BASE_FRAME, NS_PER_S, Transform
from transfusion_py.offline.evaluation.evaluation import Evaluation, EvaluationOptions, evaluate
from transfusion_py.offline.evaluation.metrics import METRICS
from transfusion_py.offline.evaluation.tracking_figures import TrackScorer
from transfusion_py.offline.recordings.jsonl import format_frame
from transfusion_py.tracking.tracker import Tracker

_CLASSES = ("CAR", "PEDESTRIAN", "BICYCLE")
_LEFT_OUT = ("argoverse", "BICYCLE")  # its one bicycle is parked
_MIN_TRUE_BOXES = 20  # a class with fewer has no AP worth comparing
_HELD_OUT_SEEDS = range(1000, 1012)
# IDF1 counts false tracks, so it depends on the threshold. Both trackers get the same ones.
_IDF1_THRESHOLDS = (0.1, 0.25)
_VELOCITY_FRAMES = 3  # each way, as for the real drives' own velocities

_FALSE, _PLAIN = "False positives a frame", "Plain road users found"
_FLIPS, _ID_CHANGES = "Headings that turn round, % of steps", "Id changes, % of steps"

Figures = dict[str, float]  # AP is under each class's name


class DriveScorer:
    """Scores boxes for a drive's frames as `evaluate` does, by the model card's rules."""

    def __init__(self, drive: Drive, folder: Path) -> None:
        self._frames, self._folder = drive.frames, folder
        self._reference: VelocityReference = "ground" if drive.with_poses else "sensor"
        truth = [frame.truth for frame in drive.frames]
        if not drive.with_poses:
            truth = [self._make_relative(boxes, i) for i, boxes in enumerate(truth)]
        self._truth = self._write("truth", truth)

    def _make_relative(self, truth: Boxes, i: int) -> Boxes:
        """Add the velocity at which each box's place moves past the sensor."""
        window = self._frames[max(i - _VELOCITY_FRAMES, 0) : i + _VELOCITY_FRAMES + 1]
        now, first, last = self._frames[i].pose, window[0].pose, window[-1].pose
        if now is None or first is None or last is None:
            return replace(truth, velocities=np.full_like(truth.velocities, np.nan))
        before, after = (
            truth.transformed(np.linalg.solve(at, now)).centres for at in (first, last)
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


def _measure_plain_errors(drive: Drive, by_frame: Sequence[Boxes]) -> tuple[int, float]:
    """Return how many plain road users have a box of their kind, and the vehicles' median error."""
    found, errors = 0, []
    for frame, boxes in zip(drive.frames, by_frame, strict=True):
        plain = frame.truth[(frame.truth.points >= 100) & (frame.truth.ranges < 20)]
        kinds, own_kinds = (np.maximum(one.labels, Label.TRAILER) for one in (plain, boxes))
        gaps = np.linalg.norm(plain.centres[:, None, :2] - boxes.centres[:, :2], axis=2)
        gaps = np.where(kinds[:, None] == own_kinds, gaps, np.inf).min(axis=1, initial=np.inf)
        is_vehicle = kinds == Label.TRAILER
        is_found = gaps < np.where(is_vehicle, 2.0, 0.6)
        found += int(is_found.sum())
        errors += gaps[is_found & is_vehicle].tolist()
    return found, float(np.median(errors or [np.nan]))


def _summarize(drive: Drive, scorer: DriveScorer, by_frame: Sequence[Boxes]) -> Figures:
    result = scorer.score(by_frame)
    row = {
        name: get_ap(result, name)
        for name in _CLASSES
        if result.scorer.truth_count(Label[name]) >= _MIN_TRUE_BOXES
        if (drive.name, name) != _LEFT_OUT
    }
    row[_FALSE] = count_false_positives(result)
    row[_PLAIN], row["Plain vehicles' median error, m"] = _measure_plain_errors(drive, by_frame)
    if not (steadiness := result.figures["steadiness"]):
        return row
    row[_FLIPS] = 100 * steadiness["heading_flips"]
    row["Class changes, % of steps"] = 100 * steadiness["class_changes"]
    if steadiness["id_changes"] is not None:
        row[_ID_CHANGES] = 100 * steadiness["id_changes"]
        errors = np.concatenate([[], *TrackScorer(result.pairs).velocity_errors.values()])
        if len(errors):
            row["Velocity error, median, m/s"] = float(np.median(errors))
            row["Velocity error, 95th percentile, m/s"] = float(np.percentile(errors, 95))
    return row


def measure_drive(
    drive: Drive, folder: Path, *, with_peer: bool = False
) -> tuple[Figures, Figures]:
    """Return the figures of the detections and of the tracks."""
    scorer, inputs = DriveScorer(drive, folder), drive.tracker_inputs

    def track(config: Config) -> list[Boxes]:
        tracker = Tracker(config)
        return [tracker.update(*one).boxes for one in inputs]

    detected = _summarize(drive, scorer, [frame.detections for frame in drive.frames])
    tracked = _summarize(drive, scorer, track(Config()))
    classes = [name for name in _CLASSES if name in detected]
    for threshold in _IDF1_THRESHOLDS if with_peer else ():
        result = scorer.score(track(Config(score_threshold=threshold)))
        tracked[f"IDF1 at a threshold of {threshold}"] = _get_idf1(result, classes)
        tracked[f"IDF1 of norfair at {threshold}"] = max(
            _get_idf1(scorer.score(peer.track(boxes, pose) for boxes, _, pose in inputs), classes)
            for peer in (NorfairTracker(settings, threshold) for settings in SETTINGS)
        )
    return detected, tracked


def print_quality(title: str, results: dict[str, tuple[Figures, Figures]]) -> None:
    """Print each figure as `detections → tracks`, for each drive and as the mean."""
    print(f"\n| {title} | {' | '.join(results)} | Mean |")
    print("|---" * (len(results) + 2) + "|")

    def format_cell(names: Sequence[str], which: Iterable[tuple[Figures, Figures]]) -> str:
        sides = (
            [row[name] for row in side for name in names if not np.isnan(row.get(name, np.nan))]
            for side in zip(*which, strict=True)
        )
        return " → ".join(f"{np.mean(values):.2f}" for values in sides if values)

    rows = {f"AP, {name}": [name] for name in _CLASSES} | {"AP, all of these": list(_CLASSES)}
    rows |= {name: [name] for _, row in results.values() for name in row if name not in _CLASSES}
    for row_title, names in rows.items():
        cells = [format_cell(names, [result]) for result in results.values()]
        print(f"| {row_title} | {' | '.join(cells)} | {format_cell(names, results.values())} |")


def print_targets(results: Iterable[tuple[Figures, Figures]], min_gain: float) -> None:
    """Print what tracking must achieve over these drives, beside what it does."""
    pairs = list(results)
    gains = [new[name] - old[name] for old, new in pairs for name in _CLASSES if name in old]
    false, plain = ([new[name] - old[name] for old, new in pairs] for name in (_FALSE, _PLAIN))
    flips, ids = ([new[name] for _, new in pairs if name in new] for name in (_FLIPS, _ID_CHANGES))
    print("\n| Tracks against detections | Measured | Target | Met |\n|---|---|---|---|")
    for title, value, limit, is_floor in (
        ("Mean gain in AP", np.mean(gains), min_gain, True),
        ("Least gain of any class on any drive", min(gains), -0.03, True),
        ("More plain road users found", sum(plain), 0, True),
        ("More false positives a frame", np.mean(false), 0, False),
        (_FLIPS, np.mean(flips), 2, False),
        (_ID_CHANGES, np.mean(ids), 2, False),
    ):
        target = f"{limit:g} or {'more' if is_floor else 'less'}"
        is_met = value >= limit if is_floor else value <= limit
        print(f"| {title} | {value:.3g} | {target} | {'yes' if is_met else 'NO'} |", flush=True)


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
    bags = sorted(path for path in DATA.glob("drives/*") if path.is_dir())
    measure = partial(measure_drive, folder=folder, with_peer=bool(find_spec("norfair")))
    print(f"\n{model}: detections → tracks")
    if bags:
        real = {b.name: measure(detect_in_bag(b, model, with_poses=has_poses(b))) for b in bags}
        print_quality("Real drives", real)
        print_targets(real.values(), 0.06)
        posed = filter(has_poses, bags)
        blind = {bag.name: measure(detect_in_bag(bag, model, with_poses=False)) for bag in posed}
        print_quality("With their poses left out", blind)
    drives = map(partial(detect_in_simulation, Detector.load(model)), _HELD_OUT_SEEDS)
    simulated = {drive.name: measure_drive(drive, folder) for drive in drives}
    print_quality("Simulated drives", simulated)
    print_targets(simulated.values(), 0.03)
    timed = next(DATA.glob("bags/street_av2"), None)
    print_times(model, timed or simulate_drive(Path(tempfile.mkdtemp(dir=folder), "drive"), 2, 0))


def main() -> None:
    logging.getLogger("transfusion_py").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        for model in sys.argv[1:] or ["builtin"]:
            print_tracking(model, Path(scratch))


if __name__ == "__main__":
    main()
