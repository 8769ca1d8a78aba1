"""Decides which detection continues which track.

The gain of a pair is a log-likelihood ratio: that the detection comes from this track, against that
it is a new object or clutter. The pairs with the maximum sum of gains are chosen.
"""

from typing import NamedTuple

import numpy as np
from numba import float64, int64
from numpy.typing import NDArray

from transfusion_py.geometry import Indices, Values
from transfusion_py.geometry.boxes import LENGTH, WIDTH, Boxes, Label, X, Y
from transfusion_py.kernels.jit import helper, kernel, reads, writes
from transfusion_py.tracking.box_filter import measure_position
from transfusion_py.tracking.motion_filter import combine_variances, compute_density
from transfusion_py.tracking.track_table import (
    DETECTION_TYPES,
    POSITION,
    TRACKS_TYPE,
    Track,
    TrackTable,
    squared_length,
)

UNMATCHED = -1

_CLUTTER_PER_M2 = 0.003  # the density of detections that belong to no track
_MAX_REACH_M = 20.0  # no track takes a detection from further away

# These costs are subtracted from a pair's gain.
_OTHER_CLASS_COST = 1.0  # for classes that detectors often confuse
_OTHER_KIND_COST = 100.0  # a vehicle's track never hides a person or a rider, nor the reverse
_SIZE_COST = 1.5  # for each factor of e between the footprints' areas
_SCORE_CHANGE_COST = 0.5  # for each factor of e between the scores
_UNSEEN_COST = 1.0  # for each second
# These bonuses are added to a pair's gain.
_SURE_TRACK_GAIN = 1.0  # for each factor of e by which the track's mean score exceeds 0.1
_LASTING_TRACK_GAIN = 2.0  # per second for which the track was detected, up to one second

_FIRST_SMALL_CLASS = int(Label.MOTORCYCLE)  # it is followed by BICYCLE and PEDESTRIAN


class Association(NamedTuple):
    """The detections near each track, and the one that was chosen for it.

    The detections near track i are `nearby[starts[i] : starts[i + 1]]`, as in a CSR matrix.
    """

    starts: Indices
    nearby: Indices
    chosen: Indices  # for each track, a detection or UNMATCHED


def associate(tracks: TrackTable, detections: Boxes) -> Association:
    """Match tracks with detections, one to one. Both are at the same time and in the same frame."""
    by_x = np.argsort(detections.geometry[:, X], kind="stable")
    centres = tracks["mean"][:, POSITION].real
    spans = np.searchsorted(
        detections.geometry[by_x, X], [centres - _MAX_REACH_M, centres + _MAX_REACH_M]
    )
    room, starts = (spans[1] - spans[0]).sum(), np.zeros(len(tracks) + 1, np.int64)
    nearby, gains = np.empty(room, np.int64), np.empty(room)
    columns = detections.geometry, detections.scores, detections.labels
    _list_pairs(tracks, *columns, by_x, spans, starts, nearby, gains)
    return Association(starts, nearby, solve_assignment(starts, nearby, gains, len(detections)))


@helper
def _compute_class_cost(first: int, second: int) -> float:
    """Return the cost of matching two boxes that have these labels."""
    if first == second:
        return 0.0
    is_same_kind = (first >= _FIRST_SMALL_CLASS) == (second >= _FIRST_SMALL_CLASS)
    return _OTHER_CLASS_COST if is_same_kind else _OTHER_KIND_COST


@helper
def _compute_gain(track: Track, detection: Values, score: float, label: int) -> float:
    position, noise = measure_position(track, detection, score)
    gain = np.log(compute_density(track, position, noise) / _CLUTTER_PER_M2)
    growth = detection[LENGTH] * detection[WIDTH] / (track.size[0] * track.size[1])
    gain -= _compute_class_cost(track.label, label) + _SIZE_COST * abs(np.log(growth))
    gain += _SURE_TRACK_GAIN * np.log(track.mean_score / 0.1)
    gain -= _SCORE_CHANGE_COST * abs(np.log(score / track.mean_score))
    return float(
        gain + _LASTING_TRACK_GAIN * min(track.seen_s, 1.0) - _UNSEEN_COST * track.unseen_s
    )


@kernel(
    TRACKS_TYPE,
    *DETECTION_TYPES,
    reads(int64),
    reads(int64, 2),
    writes(int64),
    writes(int64),
    writes(float64),
)
def _list_pairs(
    tracks: TrackTable,
    geometry: NDArray[np.float64],
    scores: NDArray[np.float64],
    labels: NDArray[np.uint8],
    by_x: Indices,
    spans: Indices,
    starts: Indices,
    nearby: Indices,
    gains: NDArray[np.float64],
) -> None:
    """Write the detections within each track's reach, and their gains, as a CSR matrix.

    `spans` has the part of `by_x` that is searched for each track.
    """
    count = 0
    for i in range(len(tracks)):
        track = tracks[i]
        along, across = combine_variances(track, POSITION)
        reach = min(1 + track.size[0] / 2 + 5 * np.sqrt(max(along, across)), _MAX_REACH_M)
        centre = track.mean[POSITION]
        for k in range(spans[0, i], spans[1, i]):
            j = by_x[k]
            if squared_length(complex(geometry[j, X], geometry[j, Y]) - centre) < reach**2:
                nearby[count] = j
                gains[count] = _compute_gain(track, geometry[j], scores[j], labels[j])
                count += 1
        starts[i + 1] = count


@kernel(reads(int64), reads(int64), reads(float64), int64)
def solve_assignment(
    starts: Indices, columns: Indices, gains: NDArray[np.float64], column_count: int
) -> Indices:
    """Return each row's column, or UNMATCHED, so that the sum of the pairs' gains is greatest.

    The pairs are given as in a CSR matrix: those of row r lie from `starts[r]` to `starts[r + 1]` in
    `columns` and `gains`. This is the Hungarian method, with one shortest path for each row. It
    visits only the pairs that compete with each other, which are few.
    """
    rows = len(starts) - 1
    # Column `column_count + r` stands for leaving row r unmatched, which gains nothing.
    total = column_count + rows
    row_prices, column_prices = np.zeros(rows), np.zeros(total)
    column_of_row, row_of_column = np.full(rows, UNMATCHED), np.full(total, UNMATCHED)
    distances, is_settled = np.full(total, np.inf), np.zeros(total, np.bool_)
    came_from, reached = np.empty(total, np.int64), np.empty(total, np.int64)
    for first_row in range(rows):
        row, distance, count, nearest = first_row, 0.0, 0, 0
        while row != UNMATCHED:  # Dijkstra's search for the nearest free column
            for pair in range(starts[row], starts[row + 1] + 1):
                is_real = pair < starts[row + 1]
                column = columns[pair] if is_real else column_count + row
                cost = -gains[pair] if is_real else 0.0
                length = distance + cost - row_prices[row] - column_prices[column]
                if not is_settled[column] and length < distances[column]:
                    if distances[column] == np.inf:
                        reached[count] = column
                        count += 1
                    distances[column], came_from[column] = length, row
            distance = np.inf
            for column in reached[:count]:
                if not is_settled[column] and distances[column] < distance:
                    nearest, distance = column, distances[column]
            is_settled[nearest], row = True, row_of_column[nearest]
        row_prices[first_row] += distance
        for column in reached[:count]:
            if is_settled[column] and column != nearest:
                row_prices[row_of_column[column]] += distance - distances[column]
                column_prices[column] -= distance - distances[column]
            distances[column], is_settled[column] = np.inf, False
        while nearest != UNMATCHED:  # each row on the path moves to the next column
            row = row_of_column[nearest] = came_from[nearest]
            column_of_row[row], nearest = nearest, column_of_row[row]
    for row in range(rows):
        if column_of_row[row] >= column_count:
            column_of_row[row] = UNMATCHED
    return column_of_row
