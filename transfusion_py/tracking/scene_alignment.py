"""Finds the 2D rigid transform that best aligns the predicted tracks with the detections.

This transform is called a step. It is an array of x and y in metres and an angle in radians, and
maps a point p to p * exp(i * angle) + x + iy.
"""

from typing import NamedTuple

import numpy as np
from numba import float64, int64
from numpy.typing import NDArray

from transfusion_py.geometry import Indices, Values
from transfusion_py.geometry.boxes import Boxes, X, Y
from transfusion_py.kernels.jit import helper, kernel, reads, writes
from transfusion_py.tracking.box_filter import measure_position
from transfusion_py.tracking.track_table import (
    DETECTION_TYPES,
    MODELS,
    POSITION,
    TRACKS_TYPE,
    TrackTable,
    compute_student_density,
    squared_length,
)

# A pair joins one motion model of a track with a detection of the same class. Its columns are the
# predicted position, the detected position, the variance of their difference, the pair's weight and
# the track's index.
_FROM_X, _FROM_Y, _TO_X, _TO_Y, _VARIANCE, _WEIGHT, _TRACK = range(7)
_PAIR_COLUMNS = 7
SHIFT_X, SHIFT_Y, ANGLE = range(3)

_CLUTTER_PER_M2 = 0.02
_MIN_MODEL_WEIGHT = 0.05
# Only this many tracks are used, the most confident ones. More would cost time and add little.
_LANDMARKS = 40
_MAX_PAIRS = 6000
# If the shift's standard deviation is above this, several starting points are tried.
_SEARCH_FROM_M = 0.5
_SEARCH_STARTS = 40
# In that search, this share of the landmarks must agree, because a few agree by chance.
_SEARCH_SUPPORT = 0.2
_BLURS = np.array([0.012, 0.005, 0.002, 0.0])  # radians


class Alignment(NamedTuple):
    """A step that was estimated from the objects, and its variances."""

    step: Values
    variances: Values
    evidence: float  # The log-likelihood ratio of this step against clutter.


class SceneAligner:
    """Aligns tracks with detections. It reuses one buffer for the pairs of all frames."""

    def __init__(self) -> None:
        self._buffer = np.empty((_MAX_PAIRS, _PAIR_COLUMNS))

    def align(
        self,
        tracks: TrackTable,
        detections: Boxes,
        expected: Values,
        variances: Values,
        min_support: float,
    ) -> Alignment | None:
        """Return the best step near `expected`, or None if fewer than `min_support` tracks fit."""
        merits = tracks["score_sum"] / (1 + 10 * tracks["unseen_s"])
        landmarks, errors = np.argsort(-merits, kind="stable")[:_LANDMARKS], variances**0.5
        columns = detections.geometry, detections.scores, detections.labels
        count = _list_pairs(tracks, landmarks, *columns, expected, errors, self._buffer)
        pairs, starts = self._buffer[:count], [expected.copy()]
        if errors[:ANGLE].max() > _SEARCH_FROM_M:
            starts += list(_propose_steps(pairs, expected[ANGLE]))
            min_support = max(min_support, _SEARCH_SUPPORT * min(len(landmarks), len(detections)))
        best = None
        for step in starts:
            refined = np.empty(3)
            evidence, support = _refine_step(pairs, expected, variances, step, refined, _BLURS)
            if support >= min_support and evidence > (best.evidence if best else 0):
                best = Alignment(step, refined, evidence)
        return best


@kernel(
    TRACKS_TYPE,
    reads(int64),
    *DETECTION_TYPES,
    reads(float64),
    reads(float64),
    writes(float64, 2),
)
def _list_pairs(
    tracks: TrackTable,
    rows: Indices,
    geometry: Values,
    scores: Values,
    labels: NDArray[np.uint8],
    step: Values,
    step_errors: Values,
    pairs: Values,
) -> int:
    """Write the pairs that a step near `step` could join, for these `rows` of the tracks.

    Return how many there are. `step_errors` are standard deviations.
    """
    count, turn = 0, np.exp(1j * step[ANGLE])
    shift = complex(step[SHIFT_X], step[SHIFT_Y])
    for i in rows:
        track = tracks[i]
        centre = track.mean[POSITION] * turn + shift
        reach = 1 + 3 * (
            max(step_errors[SHIFT_X], step_errors[SHIFT_Y]) + step_errors[ANGLE] * abs(centre)
        )
        for j in range(len(geometry)):
            gap = complex(geometry[j, X], geometry[j, Y]) - centre
            if squared_length(gap) > reach**2 or labels[j] != track.label:
                continue
            position, noise = measure_position(track, geometry[j], scores[j])
            likeness = min(scores[j] / track.mean_score, track.mean_score / scores[j])
            for model in range(MODELS):
                if track.model_weights[model] > _MIN_MODEL_WEIGHT and count < len(pairs):
                    pair, expected = pairs[count], track.means[model, POSITION]
                    pair[_FROM_X], pair[_FROM_Y] = expected.real, expected.imag
                    pair[_TO_X], pair[_TO_Y] = position.real, position.imag
                    along = track.covariances[model, 0, POSITION, POSITION] + noise[0]
                    across = track.covariances[model, 1, POSITION, POSITION] + noise[1]
                    pair[_VARIANCE], pair[_TRACK] = (along + across) / 2, i
                    pair[_WEIGHT] = track.model_weights[model] * likeness
                    count += 1
    return count


@helper
def _compare_pair(
    pair: Values, turn: complex, shift: complex, blur: float
) -> tuple[complex, complex, float]:
    """Return a pair's rotated start point, its residual after the step, and that one's variance."""
    arm = complex(pair[_FROM_X], pair[_FROM_Y]) * turn
    variance = pair[_VARIANCE] + blur**2 * (squared_length(arm) + 20.0**2)
    return arm, complex(pair[_TO_X], pair[_TO_Y]) - arm - shift, variance


@helper
def _solve_normal_equations(
    matrix: Values, vector: Values, variances: Values
) -> tuple[float, float, float]:
    """Solve the normal equations, in which x and y are coupled only with the angle.

    The variances of the solution are written to `variances`.
    """
    x_share, y_share = matrix[0, 2] / matrix[0, 0], matrix[1, 2] / matrix[1, 1]
    variances[ANGLE] = 1 / (matrix[2, 2] - x_share * matrix[0, 2] - y_share * matrix[1, 2])
    variances[SHIFT_X] = 1 / matrix[0, 0] + x_share**2 * variances[ANGLE]
    variances[SHIFT_Y] = 1 / matrix[1, 1] + y_share**2 * variances[ANGLE]
    angle = (vector[2] - x_share * vector[0] - y_share * vector[1]) * variances[ANGLE]
    return (
        vector[0] / matrix[0, 0] - x_share * angle,
        vector[1] / matrix[1, 1] - y_share * angle,
        angle,
    )


@kernel(
    reads(float64, 2),
    reads(float64),
    reads(float64),
    writes(float64),
    writes(float64),
    reads(float64),
)
def _refine_step(
    pairs: Values,
    expected: Values,
    expected_variances: Values,
    step: Values,
    variances: Values,
    blurs: Values,
) -> tuple[float, float]:
    """Improve `step` and its `variances` in place, by expectation maximisation.

    There is one iteration for each of the `blurs`. These are standard deviations of the angle,
    which widen every pair at first so that the correct one is in reach. Return the step's evidence,
    and how many tracks support it.
    """
    matrix, vector, densities = np.empty((3, 3)), np.empty(3), np.empty(len(pairs))
    likelihood = support = 0.0
    for blur in blurs:
        turn, shift = np.exp(1j * step[ANGLE]), complex(step[SHIFT_X], step[SHIFT_Y])
        likelihood = support = matrix[0, 2] = matrix[1, 2] = 0.0
        for k in range(3):
            matrix[k, k] = 1 / expected_variances[k]
            vector[k] = (expected[k] - step[k]) / expected_variances[k]
            likelihood -= 2 * np.log1p((expected[k] - step[k]) * vector[k] / 4)
        first = 0
        while first < len(pairs):  # The pairs of one track share a total weight of at most 1.
            last, total = first, _CLUTTER_PER_M2
            while last < len(pairs) and pairs[last, _TRACK] == pairs[first, _TRACK]:
                _, gap, variance = _compare_pair(pairs[last], turn, shift, blur)
                density = compute_student_density(squared_length(gap) / variance, variance**2)
                densities[last] = pairs[last, _WEIGHT] * density
                total, last = total + densities[last], last + 1
            for p in range(first, last):
                arm, gap, variance = _compare_pair(pairs[p], turn, shift, blur)
                weight = densities[p] / total * 6 / (4 * variance + squared_length(gap))
                matrix[0, 0] += weight
                matrix[1, 1] += weight
                matrix[2, 2] += weight * squared_length(arm)
                matrix[0, 2] -= weight * arm.imag
                matrix[1, 2] += weight * arm.real
                vector[0] += weight * gap.real
                vector[1] += weight * gap.imag
                vector[2] += weight * (gap * arm.conjugate()).imag
            likelihood += np.log(total / _CLUTTER_PER_M2)
            support, first = support + 1 - _CLUTTER_PER_M2 / total, last
        for k, change in enumerate(_solve_normal_equations(matrix, vector, variances)):
            step[k] += change
    for k in range(3):  # A step with a wide prior fits by chance more easily, so it is penalised.
        likelihood += np.log(variances[k] / expected_variances[k]) / 2
    return likelihood, support


def _propose_steps(pairs: Values, angle: float) -> Values:
    """Return starting points: steps with this angle that each align one good pair exactly."""
    starts = pairs[:, _FROM_X] + 1j * pairs[:, _FROM_Y]
    merits = pairs[:, _WEIGHT] / (pairs[:, _VARIANCE] + (0.01 * np.abs(starts)) ** 2)
    best = np.argsort(-merits, kind="stable")[:_SEARCH_STARTS]
    shifts = pairs[best, _TO_X] + 1j * pairs[best, _TO_Y] - starts[best] * np.exp(1j * angle)
    return np.column_stack([shifts.real, shifts.imag, np.full(len(best), angle)])
