"""Warns of inputs that can be read, but that make an evaluation's figures misleading."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from transfusion_py.errors import TransfusionError
from transfusion_py.geometry.boxes import NO_ID, UNCOUNTED, Boxes, Z
from transfusion_py.offline.evaluation.conventions import MAX_FRAMES, ConventionCheck
from transfusion_py.offline.evaluation.learnt_frames import count_learnt_frames
from transfusion_py.offline.evaluation.metrics import METRICS
from transfusion_py.offline.evaluation.pairing import Pair, load_pair_points
from transfusion_py.offline.evaluation.scoring import Scorer
from transfusion_py.offline.evaluation.tracking_figures import has_same_reference
from transfusion_py.offline.replay.stored_boxes import CloudInput

_REFERENCES = {"ground": "over the ground", "sensor": "relative to the sensor"}
# The labels are checked on a sample of this many first frames, so a long bag is not read whole.
_FRAMES_READ = 200
_MIN_MATCHES, _MAX_HEIGHT_GAP_M, _MAX_VELOCITY_OFFSET = 10, 0.7, 1.5


def find_warnings(pairs: Sequence[Pair], min_points: int, clouds: CloudInput) -> list[str]:
    """Return a message for each doubt about the paired frames of one recording.

    `min_points` and `clouds` are the values of `--min-points` and `--clouds`.
    """
    return [
        *_check_conventions(pairs, clouds),
        *_check_argument_order(pairs),
        *_check_point_counts(pairs, min_points),
        *_check_learnt_frames(pairs),
        *_check_velocity_references(pairs),
        *_check_velocity_offset(pairs),
        *_check_ids(pairs),
    ]


def _check_conventions(pairs: Sequence[Pair], clouds: CloudInput) -> Iterator[str]:
    detections, truth = pairs[0].sets
    pairs = [pair for pair in pairs if len(pair.second.boxes)][:_FRAMES_READ]
    if not (sample := pairs[:: len(pairs) // MAX_FRAMES + 1]):
        return
    check, points = ConventionCheck(truth.frames), {}
    with suppress(TransfusionError):  # then the detections are the only evidence
        points = load_pair_points(sample, clouds)
    for i, (found, labelled, *_) in enumerate(sample):
        check.add(labelled.boxes, points.get(i), found.boxes)
    if fault := check.find_fault():
        unless = "" if points else f" Or else {detections.name} does, since no points were at hand."
        yield f"{truth.name}: {fault}{unless}"
    elif abs(gap_m := _measure_height_gap(sample)) > _MAX_HEIGHT_GAP_M:
        yield (
            f"The boxes of {truth.name} lie {abs(gap_m):.1f} m {'above' if gap_m > 0 else 'below'} "
            f"those of {detections.name}, which spoils the 3D scores. If they are in another frame, "
            "such as the sensor's, name it in each line's 'frame_id'."
        )


def _measure_height_gap(pairs: Sequence[Pair]) -> float:
    """Return by how many metres the true boxes typically lie above their detections."""
    found, truth = _match_boxes(pairs)
    gaps = (truth.centres - found.centres)[:, Z]
    return float(np.median(gaps)) if len(gaps) >= _MIN_MATCHES else 0.0


def _match_boxes(pairs: Sequence[Pair]) -> tuple[Boxes, Boxes]:
    """Return the true positives within 2 m, and their true boxes."""
    found, truth = [pair.first.boxes for pair in pairs], [pair.second.boxes for pair in pairs]
    scorer = Scorer.from_frames(found, truth, METRICS["nuscenes"])
    return scorer.found.boxes[scorer.hits], scorer.truth.boxes[scorer.near_matches[scorer.hits]]


def _check_argument_order(pairs: Sequence[Pair]) -> Iterator[str]:
    detections, truth = pairs[0].sets
    scores = np.concatenate([pair.first.boxes.scores for pair in pairs])
    if len(scores) and (scores == 1).all() and truth.is_model_labelled and not detections.record:
        yield (
            f"{detections.name} has no scores, and {truth.name} was made by a model. Are they in the "
            "right order? The detections come first, and the ground truth second."
        )


def _check_point_counts(pairs: Sequence[Pair], min_points: int) -> Iterator[str]:
    counts = np.concatenate([pair.second.boxes.points for pair in pairs])
    if min_points and len(counts) and (counts == UNCOUNTED).all():
        yield (
            f"--min-points leaves nothing out of {pairs[0].sets[1].name}, because its objects have no "
            "count of their points. In JSON Lines, that is the key 'points'."
        )


def _check_learnt_frames(pairs: Sequence[Pair]) -> Iterator[str]:
    if learnt := count_learnt_frames(pairs):
        yield (
            f"The model of {pairs[0].sets[0].name} has learnt from {learnt} of the {len(pairs)} frames "
            "that it is scored on, so it will do worse elsewhere. Score it on another recording, or on "
            "the frames that its training held out."
        )


def _check_velocity_references(pairs: Sequence[Pair]) -> Iterator[str]:
    mixed = [
        pair
        for pair in pairs
        if not has_same_reference(pair)
        and _has_velocities(pair.first.boxes)
        and _has_velocities(pair.second.boxes)
    ]
    if mixed:
        found, truth, (detections, true_set), _ = mixed[0]
        yield (
            f"In {len(mixed)} of {len(pairs)} frames, the velocities of {detections.name} are "
            f"{_REFERENCES[found.velocity_relative_to]} and those of {true_set.name} are "
            f"{_REFERENCES[truth.velocity_relative_to]}, so they are not scored. Track with poses "
            "(tf or --poses) for velocities over the ground. If the sensor stood still, give both "
            'files the same "velocity_relative_to".'
        )


def _check_velocity_offset(pairs: Sequence[Pair]) -> Iterator[str]:
    """Warn of sensor-relative velocities that are not marked, as in a bag of the node's topics."""
    pairs = [
        pair for pair in pairs if has_same_reference(pair) and _has_velocities(pair.first.boxes)
    ]
    found, truth = _match_boxes(pairs)
    gaps = (found.velocities - truth.velocities)[:, :2]
    if len(gaps := gaps[~np.isnan(gaps[:, 0])]) < _MIN_MATCHES:
        return
    offset = np.median(gaps, axis=0)
    if np.hypot(*offset) > max(_MAX_VELOCITY_OFFSET, 2 * np.median(np.hypot(*(gaps - offset).T))):
        detections, true_set = pairs[0].sets
        yield (
            f"The velocities of {detections.name} all differ from those of {true_set.name} by about "
            f"({offset[0]:.1f}, {offset[1]:.1f}) m/s, as if one side's were relative to the sensor. Then "
            "the velocity error means nothing. Track with poses (tf or --poses), or mark such lines "
            'with "velocity_relative_to": "sensor".'
        )


def _has_velocities(boxes: Boxes) -> bool:
    return not np.isnan(boxes.velocities[:, 0]).all()


def _check_ids(pairs: Sequence[Pair]) -> Iterator[str]:
    sides = [pair.first.boxes for pair in pairs], [pair.second.boxes for pair in pairs]
    for side, frames in zip(pairs[0].sets, sides, strict=True):
        if repeats := sum(map(_repeats_an_id, frames)):
            yield (
                f"In {repeats} frames of {side.name}, several objects of one class have the same id. "
                "Each of those counts as a new object. Give every object an id of its own."
            )


def _repeats_an_id(boxes: Boxes) -> bool:
    has_id = boxes.ids != NO_ID
    keys = list(zip(boxes.labels[has_id].tolist(), boxes.ids[has_id].tolist(), strict=True))
    return len(set(keys)) < len(keys)
