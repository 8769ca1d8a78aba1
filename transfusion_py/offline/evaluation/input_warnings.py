"""Finds what makes an evaluation's figures misleading, although both sides could be read."""

from collections.abc import Iterator, Sequence

import numpy as np

from transfusion_py.geometry.boxes import NO_ID, Boxes
from transfusion_py.offline.evaluation.pairing import Pair, split_by_recording
from transfusion_py.offline.evaluation.tracking_figures import has_same_reference

_REFERENCES = {"ground": "over the ground", "sensor": "relative to the sensor"}


def find_warnings(pairs: Sequence[Pair]) -> list[str]:
    """Return a message for each doubt about the paired recordings."""
    warnings: list[str] = []
    for recording in split_by_recording(pairs):
        warnings += _check_velocity_references(recording)
        warnings += _check_ids(recording)
    return warnings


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
