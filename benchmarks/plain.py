"""Scores a model on single sweeps: how many plain road users it finds, its AP and its false boxes.

A road user is plain if it has 100 points or more and is within 20 m. It is found if a box of its
kind lies within 0.6 m, or 2 m for a vehicle, and each box finds only one. Cars, trucks, buses and
trailers are one kind, because data sets disagree about vans.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from benchmarks.measure import DATA, print_cells, print_heading
from transfusion_py.detector import Detector
from transfusion_py.geometry.boxes import KINDS, Boxes, Label
from transfusion_py.geometry.overlap import count_points
from transfusion_py.offline.evaluation.metrics import METRICS, angle_between
from transfusion_py.offline.evaluation.scoring import Scorer
from transfusion_py.offline.recordings.detection_sets import read_detection_set
from transfusion_py.offline.recordings.labels import parse_label
from transfusion_py.offline.simulation import training_scenes
from transfusion_py.offline.simulation.recorder import get_truth_path
from transfusion_py.offline.training.simulated import SimulatedStreets, build_example

Points = NDArray[np.float32]
Frame = tuple[Points, Boxes]

COLUMNS = {Label.PEDESTRIAN: "People", Label.BICYCLE: "Two-wheelers", Label.CAR: "Vehicles"}
_STREETS = "kitti", "kitti_objects", "lyft", "pandaset"
_YARD = "yard"  # Its parked motorbikes have no label, so only its people have an AP.
_VEGETATION = 4  # the class of such a point in `aachen.classes`
_SCENES = 120
_CASES = {
    "close-people": "close",
    "children": "children",
    "people-abreast": "abreast",
    "wet-road": "wet",
    "car-park": "park",
}


class Result(NamedTuple):
    """One frame's boxes and its truth, both labelled by kind, and which true objects were found."""

    boxes: Boxes
    truth: Boxes
    is_found: NDArray[np.bool_]

    @property
    def is_plain(self) -> NDArray[np.bool_]:
        """Which true objects are plain."""
        return (self.truth.points >= 100) & (self.truth.ranges < 20)


def detect_frames(model: str, frames: Iterable[Frame]) -> list[Result]:
    """Detect in unrelated, level frames, with the model's own settings."""
    detector, results = Detector.load(model, auto_setup=False), []
    for points, truth in frames:
        boxes, truth = (replace(b, labels=KINDS[b.labels]) for b in (detector(points).boxes, truth))
        reach = np.where(truth.labels == Label.CAR, 2.0, 0.6)[:, None]
        fits = (_measure_distances(truth, boxes) <= reach) & (truth.labels[:, None] == boxes.labels)
        rows, columns = linear_sum_assignment(fits, maximize=True)
        results.append(
            Result(boxes, truth, np.isin(np.arange(len(truth)), rows[fits[rows, columns]]))
        )
    return results


def _measure_distances(a: Boxes, b: Boxes) -> NDArray[np.float64]:
    return cdist(a.centres[:, :2], b.centres[:, :2])


def _format_found(
    results: list[Result], counts: Callable[[Result], NDArray[np.bool_]] = lambda r: r.is_plain
) -> Iterator[str]:
    for kind in COLUMNS:
        found = np.concatenate([r.is_found[counts(r) & (r.truth.labels == kind)] for r in results])
        yield f"{found.mean():.0%} ({found.sum()} of {len(found)})" if len(found) else ""


@cache
def _read_street(name: str) -> list[Frame]:
    folder = DATA / "streets" / name
    truth = read_detection_set(str(get_truth_path(folder)), parse_label).frames
    files = sorted(folder.glob("*.npy"))
    return [(np.load(f).astype(np.float32), t.boxes) for f, t in zip(files, truth, strict=True)]


@cache
def _simulate_scenes() -> list[Frame]:
    source = SimulatedStreets(2, past_sweep_share=0)
    examples = (example for i in range(_SCENES) for example in source(f"plain {i}"))
    return [(example.rows, example.truth) for example in examples]


@cache
def _simulate_robots() -> list[Frame]:
    """Return the views of those training rigs that are 0.4 to 1 m high."""
    frames = []
    for i in range(_SCENES):
        choice = Random(f"robots {i}")
        for view in training_scenes.build_views(training_scenes.build_open_site(choice), 3):
            if 0.4 <= view.rig[0].position[2] <= 1:
                example = build_example(view, choice, has_past_sweep=False)
                frames.append((example.rows, example.truth))
    return frames


def _add_reflections(points: Points, rng: np.random.Generator) -> Points:
    """Mirror 2 % of the points under the road. They are drawn from those that stand above it."""
    standing = points[points[:, 2] > 0.2]
    mirrored = standing[rng.permutation(len(standing))[: len(points) // 50]]
    mirrored[:, 2] *= -1
    return np.concatenate([points, mirrored])


def _add_snow(points: Points, rng: np.random.Generator) -> Points:
    """End 3 % of the rays of a lidar that is 1.8 m high at a flake, 1 to 10 m away."""
    points, lidar = points.copy(), np.array([0, 0, 1.8])
    hit = np.flatnonzero(rng.random(len(points)) < 0.03)
    rays = points[hit, :3] - lidar
    shares = np.minimum(rng.uniform(1, 10, len(hit)) / np.linalg.norm(rays, axis=1), 1)
    points[hit, :3] = lidar + rays * shares[:, None]
    return points


def print_plain_road_users(model: str, _folder: Path) -> None:
    """Print the share of plain road users that are found, also in bad weather and at close range."""
    print_heading("Found", *COLUMNS.values())
    print_cells(
        "Simulated training scenes", *_format_found(detect_frames(model, _simulate_scenes()))
    )

    def is_close(result: Result) -> NDArray[np.bool_]:
        return (result.truth.ranges >= 0.8) & (result.truth.ranges <= 2.5)

    close = detect_frames(model, _simulate_robots())
    print_cells(
        "0.8 to 2.5 m from simulated lidars 0.4 to 1 m high", *_format_found(close, is_close)
    )
    if not (DATA / "streets").exists():
        return
    frames = [frame for name in (*_STREETS, _YARD) for frame in _read_street(name)]
    dry, rng = detect_frames(model, frames), np.random.default_rng(0)
    print_cells("Real streets", *_format_found(dry))
    for words, spoil in (
        ("2 % of the points mirrored", _add_reflections),
        ("snow on 3 % of the rays", _add_snow),
    ):
        results = detect_frames(model, ((spoil(points, rng), truth) for points, truth in frames))
        still = [
            Result(now.boxes, now.truth[before.is_found], now.is_found[before.is_found])
            for now, before in zip(results, dry, strict=True)
        ]
        print_cells(f"Of those, still with {words}", *_format_found(still))


def print_cases(model: str, _folder: Path) -> None:
    """Print what is found in scenes that are hard in one way each: all with 20 points within 50 m."""
    if not (DATA / "cases").exists():
        return

    def detect_case(case: str, file: str) -> list[Result]:
        (frame,) = read_detection_set(
            str(DATA / "cases" / case / "truth.jsonl"), parse_label
        ).frames
        return detect_frames(model, [(np.load(DATA / "cases" / case / f"{file}.npy"), frame.boxes)])

    def is_visible(result: Result) -> NDArray[np.bool_]:
        return (result.truth.points >= 20) & (result.truth.ranges < 50)

    print_heading("Case", *COLUMNS.values())
    for case, file in _CASES.items():
        print_cells(case, *_format_found(detect_case(case, file), is_visible))
    print_cells("wet-road, dry", *_format_found(detect_case("wet-road", "control"), is_visible))
    ((boxes, truth, _),) = detect_case("semi-trailer", "semi")
    length = boxes.sizes[_measure_distances(truth, boxes)[0] < 4, 0].max(initial=0)
    print_cells("semi-trailer", "", "", f"{length:.1f} m of {truth.sizes[0, 0]:.1f} m")


def print_real_streets(model: str, _folder: Path) -> None:
    """Print each street's AP and false positives, and the boxes on vegetation."""
    if not (DATA / "streets").exists():
        return
    columns = "Vehicle AP", "Pedestrian AP", "False positives a frame", "Vehicles facing backwards"
    print_heading("Street", "Frames", *columns)
    vehicles, people, falses = [], [], []
    for name in (*_STREETS, _YARD):
        results = detect_frames(model, _read_street(name))
        scorer = _build_scorer(results)
        people.append(scorer.ap(Label.PEDESTRIAN) or 0.0)
        cells = ["", f"{people[-1]:.2f} ({scorer.truth_count(Label.PEDESTRIAN)})", "", ""]
        if name != _YARD:
            vehicles.append(scorer.ap(Label.CAR) or 0.0)
            falses.append(np.mean([_count_false_positives(result) for result in results]))
            cells[0] = f"{vehicles[-1]:.2f} ({scorer.truth_count(Label.CAR)})"
            cells[2:] = f"{falses[-1]:.1f}", _format_backwards(scorer)
        print_cells(name, len(results), *cells)
    means = f"{np.mean(vehicles):.3f}", f"{np.mean(people):.3f}"
    print_cells("All", "", *means, f"at most {max(falses):.1f}", "")
    print(f"\nBoxes on vegetation in aachen: {_count_boxes_on_vegetation(model):.2f} a frame")


def _build_scorer(results: list[Result]) -> Scorer:
    def select(boxes: Boxes) -> Boxes:
        return boxes[boxes.ranges < np.where(boxes.labels == Label.CAR, 50, 40)]

    found, truth = [r.boxes for r in results], [r.truth[r.truth.points >= 5] for r in results]
    return Scorer.from_frames([*map(select, found)], [*map(select, truth)], METRICS["nuscenes"])


def _count_false_positives(result: Result) -> int:
    """Count the boxes within 50 m that have no labelled object of any class within 2 m."""
    distances = _measure_distances(result.boxes[result.boxes.ranges < 50], result.truth)
    return int((distances.min(axis=1, initial=np.inf) >= 2).sum())


def _format_backwards(scorer: Scorer) -> str:
    """Count the vehicles with 50 points that are matched within 1 m, and those facing backwards."""
    matches = scorer.matches(scorer.headline)[scorer.headline.thresholds.index(1.0)]
    found, true = scorer.found.boxes[matches >= 0], scorer.truth.boxes[matches[matches >= 0]]
    counted = (true.labels == Label.CAR) & (true.points >= 50)
    is_backwards = angle_between(found.yaws, true.yaws)[counted] > np.pi / 2
    return f"{is_backwards.sum()} of {counted.sum()}"


def _count_boxes_on_vegetation(model: str) -> float:
    """Return the mean number of boxes in a frame whose commonest class of points is vegetation."""
    files = sorted((DATA / "streets/aachen").glob("*.npy"))
    clouds, count = [np.load(file).astype(np.float32) for file in files], 0
    results = detect_frames(model, ((points, Boxes.empty()) for points in clouds))
    for file, points, result in zip(files, clouds, results, strict=True):
        classes = np.load(DATA / "streets/aachen.classes" / file.name)
        by_class = [
            count_points(result.boxes, points[classes == c]) for c in range(classes.max() + 1)
        ]
        count += (np.argmax(by_class, axis=0) == _VEGETATION).sum()
    return count / len(files)
