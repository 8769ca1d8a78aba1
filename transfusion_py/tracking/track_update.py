"""Applies one frame's detections to the tracks: corrects them, ends some and starts new ones."""

import numpy as np
from numba import boolean, float64, int64, uint8
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import GEOMETRY, LENGTH, NO_ID, YAW, X, Y, Z
from transfusion_py.geometry.overlap import iou_2d
from transfusion_py.kernels.jit import helper, kernel, reads, writes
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
from transfusion_py.tracking.sparse_assignment import UNMATCHED, Indices
from transfusion_py.tracking.track_score import (
    compute_score,
    count_detection,
    count_frames,
    count_miss,
    is_lost,
    start_score,
)
from transfusion_py.tracking.track_table import (
    POSITION,
    TRACKS_TYPE,
    VELOCITY,
    Track,
    TrackTable,
)

Values = NDArray[np.float64]

_COVERED_IOU = 0.3
_GEOMETRY_COLUMNS = len(GEOMETRY)


@helper
def _write_geometry(track: Track, row: Values) -> None:
    row[X], row[Y], row[Z] = track.mean[POSITION].real, track.mean[POSITION].imag, track.z
    for k in range(3):
        row[LENGTH + k] = track.size[k]
    row[YAW] = np.arctan2(track.heading.imag, track.heading.real)


@kernel(
    TRACKS_TYPE,
    reads(int64),
    reads(float64, 2),
    reads(float64),
    reads(uint8),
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
            count_miss(track, dt)
            continue
        position, noise = measure_position(track, geometry[j], scores[j])
        correct_motion(track, position, noise)
        correct_heading(track, geometry[j], scores[j], count_frames(dt), is_over_ground)
        correct_size(track, geometry[j], scores[j], dt)
        count_detection(track, scores[j], labels[j], oriented[j], dt, sensor_speed)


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

    Two objects cannot be in one place. So an unseen track that overlaps a better detection is
    covered, and is not published. If that detection belongs to a track that has lasted longer, the
    unseen track is a duplicate and ends.
    """
    seen_s = np.zeros(len(geometry))
    for i, j in enumerate(chosen):
        if j != UNMATCHED:
            seen_s[j] = tracks[i].seen_s
    survives, box = np.empty(len(tracks), np.bool_), np.empty(_GEOMETRY_COLUMNS)
    for i, track in enumerate(tracks):
        survives[i], track.is_covered = not is_lost(track), False
        if chosen[i] == UNMATCHED and survives[i]:
            _write_geometry(track, box)
            score = compute_score(track)
            for j in nearby[starts[i] : starts[i + 1]]:
                if scores[j] > score and iou_2d(box, geometry[j]) > _COVERED_IOU:
                    track.is_covered = True
                    survives[i] &= seen_s[j] <= track.seen_s
    return survives


@kernel(
    TRACKS_TYPE,
    reads(int64),
    reads(float64, 2),
    reads(float64),
    reads(uint8),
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
        start_score(track, scores[j], labels[j], oriented[j])
        start_box(track, geometry[j], scores[j])
        position, noise = measure_position(track, geometry[j], scores[j])
        start_motion(track, position, noise, speed_error)


@kernel(TRACKS_TYPE, writes(float64, 2), writes(float64), writes(float64, 3))
def read_tracks(tracks: TrackTable, geometry: Values, scores: Values, variances: Values) -> None:
    """Write each track's box, score, and variances of position and of velocity."""
    for i, track in enumerate(tracks):
        _write_geometry(track, geometry[i])
        scores[i] = compute_score(track)
        for k in (POSITION, VELOCITY):
            variances[i, k, 0], variances[i, k, 1] = combine_variances(track, k)
