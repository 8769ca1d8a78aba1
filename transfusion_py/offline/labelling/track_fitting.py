"""Turns one object's detections into a track: one class, one size, a smooth path and headings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solveh_banded

from transfusion_py.geometry import Indices, Values
from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.offline.labelling.scene import SURE_SCORE, Scene

_EXTENSION_S = 1.0  # a track goes on for this long before its first detection and after its last
_BEST_SHARE = 0.5  # The size is averaged over this share of the detections, the best ones.
_NEAR_M = 20.0  # a detection at this range counts half as much for the size as one close by
# Where a box's size error lies: 0 splits it between both ends, and 1 puts it all at the far end.
_NEAR_FACE = 0.8

# Standard deviations of a confident detection. That of the centre is a constant plus a share of the
# box's length. Those of the yaw are in radians.
_CENTRE_ERROR_M = 0.08
_CENTRE_ERROR_PER_M = 0.02
_VEHICLE_YAW_ERROR = 0.08
_PEDESTRIAN_YAW_ERROR = 0.8
_LOW_SCORE = 0.3  # the variances double at this score
_TRAVEL_YAW_ERROR = 0.12  # between the heading and the direction of travel
# The changes to expect in one second: of the speed in m/s, and of the heading in radians.
_VEHICLE_ACCELERATION = 1.0
_PEDESTRIAN_ACCELERATION = 0.5
_STANDING_TURN = 0.02
_MOVING_TURN = 0.2
_PEDESTRIAN_TURN = 0.3

_MAX_PULL_M, _MAX_PULL_PER_M = 0.3, 0.05  # a constant, and a share of the box's length

_WALKING_SPEED = 0.5  # m/s
_REVERSING_SPEED = 2.0  # a faster vehicle is taken to drive forwards
_MIN_PARKED_S = 1.0
# A parked object's smoothed path stays this close to one position, 90 % of the time.
_PARKED_M = 0.12
_PARKED_PER_LENGTH = 0.06

# This pulls the velocity weakly towards 0, so that a single measurement also gives a path.
_RATE_ERROR = 30.0
_OUTLIER_SIGMAS = 2.0


@dataclass(eq=False)
class Track:
    """One object in consecutive frames of a scene, in the scene's coordinates.

    Attributes:
        rows: The indices of its detections in `Scene.detections`.
        frames: The indices of the scene's frames that it spans.
        label: Its class.
        geometry: Its box in each of those frames, as in `Boxes`.
        velocities: Its velocity in each of those frames, in m/s.
        detection_scores: Its detection's score in each of those frames, or 0 if it was missed.
        is_parked: Whether it stands still, and so has the same box in all frames of the scene.
    """

    rows: Indices
    frames: Indices
    label: int
    geometry: Values
    velocities: Values
    detection_scores: Values
    is_parked: bool


def fit_track(
    scene: Scene, rows: Indices, label: int | None = None, size: Values | None = None
) -> Track:
    """Fit a track to these rows of the scene's detections.

    If both `label` and `size` are given, the track keeps them.
    """
    found, found_in = scene.detections[rows], scene.frame_indices[rows]
    from_sensor = found.centres - scene.sensor_positions[found_in]
    if label is None or size is None:
        label, size = _choose_class_and_size(found, np.hypot(*from_sensor[:, :2].T))
    first_s, last_s = scene.times[found_in[[0, -1]]]
    margin_s = min(_EXTENSION_S, last_s - first_s) + 1e-6
    frames = np.arange(*np.searchsorted(scene.times, (first_s - margin_s, last_s + margin_s)))
    times, seen = scene.times[frames], found_in - frames[0]

    trust, centres = np.zeros(len(frames)), np.zeros((len(frames), 3))
    trust[seen] = found.scores / (found.scores + _LOW_SCORE)
    centres[seen] = _shift_to_keep_near_faces(found, from_sensor, size)
    weights = trust / (_CENTRE_ERROR_M + _CENTRE_ERROR_PER_M * size[0]) ** 2
    is_pedestrian = label == Label.PEDESTRIAN
    path = smooth_path(
        times,
        centres,
        weights,
        _PEDESTRIAN_ACCELERATION if is_pedestrian else _VEHICLE_ACCELERATION,
    )
    position = np.average(path[seen], axis=0, weights=found.scores**2)
    is_parked = (
        scene.has_poses
        and last_s - first_s >= _MIN_PARKED_S
        and _stays_near(path[seen], position, found.scores, size[0])
    )
    if is_parked:  # It may have stood there in all frames. Boxes without points are dropped later.
        frames, seen = np.arange(len(scene.times)), found_in
        velocities, geometry = np.zeros((len(frames), 3)), np.empty((len(frames), 7))
        geometry[:] = *position, *size, _average_heading(found)
    else:
        velocities = differentiate(times, path)
        # Smoothing must not pull a box off a sure detection, as it would if the period is wrong.
        misses = np.hypot(*(path - centres)[seen, :2].T)
        is_off = (found.scores >= SURE_SCORE) & (misses > _MAX_PULL_M + _MAX_PULL_PER_M * size[0])
        path[seen[is_off]] = centres[seen[is_off]]
        # Without poses, a slower car on a motorway seems to drive backwards.
        shows_front = scene.has_poses or label in (Label.PEDESTRIAN, Label.BICYCLE)
        yaws = _fit_headings(times, seen, found, velocities, is_pedestrian, shows_front)
        geometry = np.column_stack([path, np.tile(size, (len(frames), 1)), yaws])
    scores = np.zeros(len(frames))
    scores[seen] = found.scores
    return Track(rows, frames, label, geometry, velocities, scores, bool(is_parked))


def make_lone_track(scene: Scene, rows: Indices) -> Track:
    """Return a track of one frame that is the one detection in `rows`. Its velocity is unknown."""
    found = scene.detections[rows]
    frames, label = scene.frame_indices[rows], int(found.labels[0])
    return Track(rows, frames, label, found.geometry, np.full((1, 3), np.nan), found.scores, False)


def _choose_class_and_size(found: Boxes, ranges: Values) -> tuple[int, Values]:
    """Vote on the class, and average the size over its most confident and nearest detections."""
    merits = found.scores**2 / (1 + (ranges / _NEAR_M) ** 2)
    label = int(np.bincount(found.labels, merits).argmax())
    rows = np.flatnonzero(found.labels == label)
    best = rows[merits[rows] >= np.sort(merits[rows])[int((1 - _BEST_SHARE) * len(rows))]]
    return label, np.average(found.sizes[best], axis=0, weights=merits[best])


def _shift_to_keep_near_faces(found: Boxes, from_sensor: Values, size: Values) -> Values:
    """Return the boxes' centres after resizing them to `size` with their near faces fixed.

    A lidar sees the near faces, and the detector guesses the rest.
    """
    headings = np.exp(1j * found.yaws)
    away = from_sensor @ (1, 1j, 0) / headings
    sides = np.clip(np.column_stack([away.real, away.imag]) / size[:2], -1, 1)
    shifts = _NEAR_FACE / 2 * (sides * (size[:2] - found.sizes[:, :2])) @ (1, 1j) * headings
    return found.centres + np.column_stack([shifts.real, shifts.imag, np.zeros(len(found))])


def _stays_near(path: Values, position: Values, scores: Values, length: float) -> bool:
    is_near = np.hypot(*(path - position)[:, :2].T) < _PARKED_M + _PARKED_PER_LENGTH * length
    return bool(scores[is_near].sum() > 0.9 * scores.sum())


def _average_heading(found: Boxes) -> float:
    """Return the mean yaw. The axis is averaged over doubled angles, and a vote picks the front."""
    weights = found.scores**2
    axis = float(np.angle(weights @ np.exp(2j * found.yaws))) / 2
    return axis if weights @ np.cos(found.yaws - axis) >= 0 else axis + np.pi


def _fit_headings(
    times: Values,
    seen: Indices,
    found: Boxes,
    velocities: Values,
    is_pedestrian: bool,
    shows_front: bool,
) -> Values:
    """Return smooth yaws from the detections and, with `shows_front`, the direction of travel."""
    travel = np.nan_to_num(velocities) @ (1, 1j, 0)
    min_speed = _WALKING_SPEED if is_pedestrian else _REVERSING_SPEED
    trust = found.scores / (found.scores + _LOW_SCORE)
    error = _PEDESTRIAN_YAW_ERROR if is_pedestrian else _VEHICLE_YAW_ERROR
    # Each frame has two measurements: the detection's yaw, and the direction of travel.
    angles, weights = np.zeros((2, 2, len(times)))
    angles[0, seen], weights[0, seen] = found.yaws, trust / error**2
    if shows_front:
        angles[1] = np.angle(travel)
        weights[1, seen] = trust * np.clip(abs(travel[seen]) / min_speed - 1, 0, 1)
        weights[1] /= _TRAVEL_YAW_ERROR**2
    total = weights.sum(axis=0)
    shares = weights / np.maximum(total, 1e-12)
    if is_pedestrian:  # a person may turn round on the spot, so no vote can settle the front
        directions = (shares * np.exp(1j * angles)).sum(axis=0)
        return np.asarray(np.angle(smooth_values(times, directions, total, _PEDESTRIAN_TURN)))
    doubled = (shares * np.exp(2j * angles)).sum(axis=0)
    moves = not shows_front or abs(travel[seen]).max() > _WALKING_SPEED
    doubled = smooth_values(times, doubled, total, _MOVING_TURN if moves else _STANDING_TURN)
    axes = np.unwrap(np.angle(doubled)) / 2
    # The direction of travel shows the front more reliably, so its vote counts more.
    votes = (weights * [[error**2], [3 * _TRAVEL_YAW_ERROR**2]] * np.cos(angles - axes)).sum()
    return np.asarray(axes if votes >= 0 else axes + np.pi)


def smooth_values(times: Values, values: NDArray[Any], weights: Values, drift: float) -> Any:
    """Return values that stay near the measured ones and change slowly.

    This is a Whittaker smoother, which gives what a Kalman smoother would for a random walk.
    `weights` are inverse variances, 0 in a gap. `drift` is the change to expect in one second.
    """
    return _solve(_build_bands(times, weights, drift), values, weights)


def smooth_path(times: Values, positions: Values, weights: Values, acceleration: float) -> Values:
    """Return N x 3 positions that stay near the measured ones, with a velocity that changes slowly.

    `acceleration` is the change of speed to expect in one second. Outliers count for less. Before
    the first measurement and after the last, the path goes on at a constant velocity.
    """
    bands = _build_bands(times, np.zeros(len(times)), _RATE_ERROR)
    rates = 1 / np.diff(times)
    before, after = rates[:-1], rates[1:]
    here, stiffness = -(before + after), 2 / (acceleration**2 * (times[2:] - times[:-2]))
    bands[0, :-2] += stiffness * before**2
    bands[0, 1:-1] += stiffness * here**2
    bands[0, 2:] += stiffness * after**2
    bands[1, :-2] += stiffness * before * here
    bands[1, 1:-1] += stiffness * here * after
    bands[2, :-2] += stiffness * before * after
    penalty, trust = bands[0].copy(), weights
    for _ in range(3):
        bands[0] = penalty + trust
        path = _solve(bands, positions, trust)
        squared_sigmas = weights * ((path - positions)[:, :2] ** 2).sum(axis=1)
        trust = weights / (1 + squared_sigmas / (2 * _OUTLIER_SIGMAS**2))
    return np.asarray(path)


def differentiate(times: Values, positions: Values) -> Values:
    """Return the velocities along a path. They are NaN if it has only one position."""
    if len(times) < 2:
        return np.full_like(positions, np.nan)
    return np.asarray(np.gradient(positions, times, axis=0))


def _build_bands(times: Values, weights: Values, drift: float) -> Values:
    """Return the normal equations of a random walk, as the diagonal and two bands below it."""
    stiffness, bands = 1 / (drift**2 * np.diff(times)), np.zeros((3, len(times)))
    bands[0] = weights
    bands[0, :-1] += stiffness
    bands[0, 1:] += stiffness
    bands[1, :-1] = -stiffness
    return bands


def _solve(bands: Values, values: NDArray[Any], weights: Values) -> Any:
    return solveh_banded(bands, (values.T * weights).T, lower=True, check_finite=False)
