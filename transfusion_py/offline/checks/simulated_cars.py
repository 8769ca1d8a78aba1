"""Tries a model on clearly visible simulated cars, and names the likely cause if it fails."""

from collections.abc import Iterator
from random import Random
from typing import NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.network.spec import DIRECTIONS
from transfusion_py.offline.checks.check import FAIL, OK, Check
from transfusion_py.offline.evaluation.differences import assign_boxes
from transfusion_py.offline.evaluation.metrics import angle_between
from transfusion_py.offline.simulation.lidar import build_standard_rig
from transfusion_py.offline.simulation.scan import SWEEP_PERIOD_S, scan
from transfusion_py.offline.simulation.street import build_random_street
from transfusion_py.preprocess.densify import Sweep
from transfusion_py.sensor.frames import StampedCloud
from transfusion_py.sensor.sensor import PreparedCloud, Sensor

# In degrees. Cars along the axes would hide an exchanged sine and cosine.
_STREET_YAWS = (15, 25, -20, -160)
# Any working model finds a car that is this near, and has this many points.
_NEAR_M, _VISIBLE_POINTS = 35.0, 60
_GRID_HINT = (
    "Does the grid fit the model? Use the point_cloud_range and voxel_size of its training."
)


class Trial(NamedTuple):
    """One frame, and the cars in it that must be found."""

    cloud: PreparedCloud
    cars: Boxes


def simulate_trials(config: Config) -> list[Trial]:
    """Simulate one frame of each of a few streets."""
    sensor, rig, trials = Sensor(config, clouds_to_check=0), build_standard_rig(), []
    for i, degrees in enumerate(_STREET_YAWS):
        street, rng = build_random_street(Random(f"model check {i}")), np.random.default_rng(i)
        now, before = (scan(street, rig, time_s, rng) for time_s in (0.0, -SWEEP_PERIOD_S))
        now_from_before = np.linalg.inv(now.world_from_base) @ before.world_from_base
        past = Sweep(before.points, SWEEP_PERIOD_S, now_from_before)
        turn = transforms.from_euler(yaw=degrees)
        stamped = StampedCloud(now.points, is_alone=True, model_from_cloud=turn)
        cars = _select_visible_cars(now.truth.transformed(turn), config)
        trials.append(Trial(sensor.process(stamped, [past]), cars))
    return trials


def _select_visible_cars(truth: Boxes, config: Config) -> Boxes:
    low, high = np.reshape(config.point_cloud_range, (2, 3))[:, :2]
    centres = truth.centres[:, :2]
    on_grid = ((centres > low) & (centres < high)).all(axis=1)
    is_visible = (truth.ranges < _NEAR_M) & (truth.points >= _VISIBLE_POINTS)
    return truth[on_grid & is_visible & (truth.labels == Label.CAR)]


def check_cars(found: list[Boxes], truth: list[Boxes]) -> Iterator[Check]:
    """Check that the cars are found, and if so, their position, size and heading."""
    ours, true = _match_cars(found, truth)
    total = sum(map(len, truth))
    enough = len(ours) > total / 2
    text = f"{len(ours)} of {total} plainly visible cars are found."
    yield _make_check(enough, "cars", text, _GRID_HINT)
    if enough:
        error = float(np.median(np.linalg.norm(ours.centres - true.centres, axis=1)))
        yield _make_check(error < 0.6, "place", f"The median error is {error:.2f} m.", _GRID_HINT)
        yield _check_size(ours, true)
        yield _check_heading(ours, true)


def _match_cars(found: list[Boxes], truth: list[Boxes]) -> tuple[Boxes, Boxes]:
    """Pair the found boxes with the true cars, and return both in the same order."""
    ours, true = [], []
    for boxes, cars in zip(found, truth, strict=True):
        is_vehicle = np.isin(boxes.labels, (Label.CAR, Label.TRUCK))
        # Only the best count: a model that strews boxes everywhere must not find cars by chance.
        best = boxes[is_vehicle & (boxes.ranges < _NEAR_M + 2)][: 2 * len(cars) + 10]
        rows, columns = assign_boxes(best, cars)
        ours.append(best[rows])
        true.append(cars[columns])
    return Boxes.concatenate(ours), Boxes.concatenate(true)


def _check_size(ours: Boxes, true: Boxes) -> Check:
    length, width, height = ratios = np.median(ours.sizes / true.sizes, axis=0)
    text = f"Length, width and height are {length:.2f}, {width:.2f} and {height:.2f} of the truth."
    hint = "Are the sizes logarithms of metres?"
    if length < 0.6 and width > 1.6:
        hint = "Length and width are exchanged."
    return _make_check(all(0.8 < ratio < 1.25 for ratio in ratios), "size", text, hint)


def _check_heading(ours: Boxes, true: Boxes) -> Check:
    turns = np.degrees(angle_between(ours.yaws, true.yaws))
    turn = float(np.median(np.minimum(turns, 180 - turns)))
    hint = f"Is {DIRECTIONS} the sine, then the cosine?"
    if turn > 60:
        hint = "The boxes are a quarter turn off."
    text = f"The median error is {turn:.1f}°, either way round."
    return _make_check(turn < 15, "heading", text, hint)


def _make_check(passed: bool, subject: str, text: str, hint: str) -> Check:
    """Return a check, whose text has the hint only if it failed."""
    return Check(OK, subject, text) if passed else Check(FAIL, subject, f"{text} {hint}")
