"""Applies one frame's detections to the tracks: corrects them, ends some and starts new ones."""

import numpy as np
from numba import boolean, float64, int64
from numpy.typing import NDArray

from transfusion_py.geometry import Indices, Values
from transfusion_py.geometry.boxes import GEOMETRY, LENGTH, NO_ID, YAW, X, Y, Z
from transfusion_py.geometry.overlap import iou_2d
from transfusion_py.kernels.jit import helper, kernel, reads, writes
from transfusion_py.tracking.association import UNMATCHED
from transfusion_py.tracking.box_filter import (
    correct_heading,
    correct_size,
    measure_position,
    predict_heading,
    start_box,
)
from transfusion_py.tracking.motion_filter import (
    combine_variances,
    correct_motion,
    start_motion,
)
from transfusion_py.tracking.track_table import (
    DETECTION_TYPES,
    POSITION,
    TRACKS_TYPE,
    VELOCITY,
    Track,
    TrackTable,
    squared_length,
)

_SCORE_MEMORY_S = 1.2
_MISS_WEIGHT = 0.7  # a miss counts for less than a detection, since the object may be hidden
_MOVING_SPEED = 0.5  # m/s
# If neither the object nor the sensor moves, the detector repeats its results and its mistakes.
# Such detections count as evidence only for this long.
_MAX_SAME_VIEW_S = 2.0

_CLASS_MEMORY_S = 1.5
_LEAD_TO_CHANGE_CLASS = 1.3  # another class needs this many times the votes

# A track is kept without detections for the minimum time, plus _UNSEEN_PER_SEEN seconds for each
# second in which it was detected, up to the maximum.
_MIN_UNSEEN_S = 0.4
_MAX_UNSEEN_S = 2.0
_UNSEEN_PER_SEEN = 3.0

# A published centre lies within this distance of a detection that scores 1, and within ten times
# of it at 0.1. So neither a steady size nor a filter that lags can pull a box off its points.
_LEASH_M = 0.05
_COVERED_IOU = 0.3
_WEAKER = 0.3  # a detection with less than this share of a track's mean score does not cover it
_GEOMETRY_COLUMNS = len(GEOMETRY)


@helper
def _count_frames(dt: float) -> float:
    """Return the weight of a frame `dt` seconds after the last, in frames of a 10 Hz lidar.

    Frames that follow each other closely count less, because they repeat each other.
    """
    return min(dt, 0.2) / 0.1


@helper
def _start_score(track: Track, score: float, label: int, oriented: bool) -> None:
    """Give a new track its first detection's score and class."""
    track.score_sum, track.score_weight, track.last_score = score, 1.0, score
    track.mean_score, track.best_score, track.hit_sum = score, score, 1.0
    track.class_votes[label], track.label, track.oriented = score**2, label, oriented


@helper
def _add_to_mean(track: Track, score: float, weight: float) -> None:
    kept = 1 / (1 + 0.1 * weight / _SCORE_MEMORY_S)
    track.score_sum = kept * track.score_sum + weight * score
    track.hit_sum = kept * track.hit_sum + weight * (score > 0)
    track.best_score = max(kept * track.best_score, score)
    track.score_weight = kept * track.score_weight + weight
    track.mean_score = track.score_sum / track.score_weight


@helper
def _count_detection(
    track: Track, score: float, label: int, oriented: bool, dt: float, sensor_speed: float
) -> None:
    """Add a detection to a track's score and to its vote on the class. The speed is in m/s."""
    frames = _count_frames(dt)
    _add_to_mean(track, score, frames)
    track.last_score, track.unseen_s = score, 0.0
    track.seen_s += 0.1 * frames
    is_new_view = max(sensor_speed, abs(track.mean[VELOCITY])) > _MOVING_SPEED
    if is_new_view or track.evidence_s < _MAX_SAME_VIEW_S:
        track.evidence_s += 0.1 * frames
    for k in range(len(track.class_votes)):
        track.class_votes[k] /= 1 + dt / _CLASS_MEMORY_S
    track.class_votes[label] += frames * score**2
    if track.class_votes[label] > _LEAD_TO_CHANGE_CLASS * track.class_votes[track.label]:
        track.label, track.oriented = label, oriented


@helper
def _count_miss(track: Track, dt: float) -> None:
    """Note that a frame had no detection for a track."""
    _add_to_mean(track, 0.0, _MISS_WEIGHT * _count_frames(dt))
    track.unseen_s += dt


@helper
def _is_lost(track: Track) -> bool:
    """Tell whether a track has been unseen for too long. An older track is kept for longer."""
    allowed_s = min(_MIN_UNSEEN_S + _UNSEEN_PER_SEEN * track.seen_s, _MAX_UNSEEN_S)
    return bool(track.unseen_s > allowed_s)


@helper
def _write_geometry(track: Track, row: Values) -> None:
    centre = track.mean[POSITION]
    gap, leash = centre - track.detected_centre, _LEASH_M / track.last_score
    if track.unseen_s == 0 and squared_length(gap) > leash**2:
        centre = track.detected_centre + gap * (leash / np.sqrt(squared_length(gap)))
    row[X], row[Y], row[Z] = centre.real, centre.imag, track.z
    for k in range(3):
        row[LENGTH + k] = track.size[k]
    row[YAW] = np.arctan2(track.heading.imag, track.heading.real)


@kernel(
    TRACKS_TYPE,
    reads(int64),
    *DETECTION_TYPES,
    reads(boolean),
    float64,
    float64,
    boolean,
)
def correct_tracks(
    tracks: TrackTable,
    chosen: Indices,
    geometry: Values,
    scores: Values,
    labels: NDArray[np.uint8],
    oriented: NDArray[np.bool_],
    dt: float,
    sensor_speed: float,
    is_over_ground: bool,
) -> None:
    """Update each track with the detection that was `chosen` for it, or count a miss."""
    for i, track in enumerate(tracks):
        predict_heading(track, dt)
        j = chosen[i]
        if j == UNMATCHED:
            _count_miss(track, dt)
            continue
        position, noise = measure_position(track, geometry[j], scores[j])
        correct_motion(track, position, noise)
        correct_heading(track, geometry[j], scores[j], _count_frames(dt), is_over_ground)
        correct_size(track, geometry[j], scores[j], dt)
        _count_detection(track, scores[j], labels[j], oriented[j], dt, sensor_speed)


@kernel(TRACKS_TYPE, reads(int64), reads(int64), reads(int64), reads(float64, 2), reads(float64))
def find_survivors(
    tracks: TrackTable,
    starts: Indices,
    nearby: Indices,
    chosen: Indices,
    geometry: Values,
    scores: Values,
) -> NDArray[np.bool_]:
    """Return a mask of the tracks that live on, and mark those that another one covers.

    Two objects cannot be in one place. So an unseen track that overlaps a detection is
    covered, and is not published. If that detection belongs to a track that has lasted longer, the
    unseen track is a duplicate and ends.
    """
    seen_s = np.zeros(len(geometry))
    for i, j in enumerate(chosen):
        if j != UNMATCHED:
            seen_s[j] = tracks[i].seen_s
    survives, box = np.empty(len(tracks), np.bool_), np.empty(_GEOMETRY_COLUMNS)
    for i, track in enumerate(tracks):
        survives[i], track.is_covered = not _is_lost(track), False
        if chosen[i] == UNMATCHED and survives[i]:
            _write_geometry(track, box)
            for j in nearby[starts[i] : starts[i + 1]]:
                if (
                    scores[j] > _WEAKER * track.mean_score
                    and iou_2d(box, geometry[j]) > _COVERED_IOU
                ):
                    track.is_covered = True
                    survives[i] &= seen_s[j] <= track.seen_s
    return survives


@kernel(
    TRACKS_TYPE,
    reads(int64),
    *DETECTION_TYPES,
    reads(boolean),
    float64,
)
def start_tracks(
    tracks: TrackTable,
    rows: Indices,
    geometry: Values,
    scores: Values,
    labels: NDArray[np.uint8],
    oriented: NDArray[np.bool_],
    speed_error: float,
) -> None:
    """Fill zeroed records with new tracks, one for each of these `rows` of the detections."""
    for i, j in enumerate(rows):
        track = tracks[i]
        track.id = NO_ID
        _start_score(track, scores[j], labels[j], oriented[j])
        start_box(track, geometry[j], scores[j])
        position, noise = measure_position(track, geometry[j], scores[j])
        start_motion(track, position, noise, speed_error)


@kernel(TRACKS_TYPE, writes(float64, 2), writes(float64, 3))
def read_tracks(tracks: TrackTable, geometry: Values, variances: Values) -> None:
    """Write each track's box, and its variances of position and of velocity."""
    for i, track in enumerate(tracks):
        _write_geometry(track, geometry[i])
        for k in (POSITION, VELOCITY):
            variances[i, k, 0], variances[i, k, 1] = combine_variances(track, k)
