"""Recognises typical faults of a ported detector, such as a delay, an offset or turned headings."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.offline.comparison.assignment import GATE_M, measure_nearest_distances
from transfusion_py.offline.comparison.differences import Differences
from transfusion_py.offline.evaluation.pairing import Pair

_SAMPLE_FRAMES = 30
_SAMPLE_OBJECTS = 200
_MIN_OFFSET_M = 0.2


def recognise_faults(differences: Differences) -> dict[str, str]:
    """Return a sentence for each fault that is found, keyed by its name in the JSON."""
    found = dict(_find_shape_faults(differences))
    if ids := differences.frames.frame_ids:
        found["frame_ids"] = f"Different frame ids: A is in '{ids[0]}' and B in '{ids[1]}'."
    pairs = differences.frames.pairs
    if late := _find_delayed_side(pairs):
        found["one_frame_delay"] = f"A one-frame delay: {late} shows the other's previous frame."
    elif (offset := _find_offset(pairs)) is not None:
        x, y, z = offset.round(2) + 0.0
        found["constant_offset"] = f"A constant offset: B lies at A + ({x:g}, {y:g}, {z:g}) m."
    return found


def _find_shape_faults(differences: Differences) -> Iterator[tuple[str, str]]:
    turns = differences.gaps["heading_deg"]
    if _is_mostly_true(abs(turns - 90) < 20):
        yield "quarter_turn", "Headings are a quarter turn off, as in Autoware before October 2024."
    if _is_mostly_true(turns > 160):
        yield "half_turn", "Headings are a half turn off: front and back are exchanged."
    a, b = (boxes.sizes[:, :2] for boxes in differences.paired)
    oblong = a.max(axis=1) > 1.3 * a.min(axis=1)
    if _is_mostly_true((2 * abs(a - b[:, ::-1]).sum(axis=1) < abs(a - b).sum(axis=1))[oblong]):
        yield "exchanged_sizes", "Length and width are exchanged."


def _is_mostly_true(flags: NDArray[np.bool_]) -> bool:
    return bool(2 * flags.sum() > len(flags))


def _sample_indices(count: int) -> range:
    return range(0, count, max(1, count // _SAMPLE_FRAMES))


def _measure_mean_distance(frames: Sequence[tuple[Boxes, Boxes]]) -> float:
    """Return the mean distance to the other detector's nearest box, each clipped to GATE_M."""
    nearest = [measure_nearest_distances(a, b) for a, b in frames if len(a)]
    return float(np.concatenate(nearest).mean()) if nearest else GATE_M


def _find_delayed_side(pairs: Sequence[Pair]) -> str | None:
    """Return "A" or "B" if that detector lags one frame behind the other, and else None."""
    steps = [(pairs[i], pairs[i + 1]) for i in _sample_indices(len(pairs) - 1)]
    in_step = _measure_mean_distance([(now.first.boxes, now.second.boxes) for _, now in steps])
    delayed = {
        "B": _measure_mean_distance(
            [(before.first.boxes, now.second.boxes) for before, now in steps]
        ),
        "A": _measure_mean_distance(
            [(now.first.boxes, before.second.boxes) for before, now in steps]
        ),
    }
    side = min(delayed, key=lambda name: delayed[name])
    return side if in_step > 0.02 and delayed[side] < 0.6 * in_step else None


def _find_offset(pairs: Sequence[Pair]) -> NDArray[np.float64] | None:
    """Return the x, y and z by which B's boxes are shifted from A's, or None if they are not.

    The vector from every box of A to every box of B votes, so an offset beyond GATE_M is found too.
    """
    frames = [
        (pairs[i].first.boxes[:_SAMPLE_OBJECTS], pairs[i].second.boxes[:_SAMPLE_OBJECTS])
        for i in _sample_indices(len(pairs))
    ]
    steps = np.concatenate([(b.centres[:, None] - a.centres).reshape(-1, 3) for a, b in frames])
    if not len(steps):
        return None
    cells = (steps[:, :2] / 0.5).round()
    values, votes = np.unique(cells[:, 0] + 1j * cells[:, 1], return_counts=True)
    winner = values[votes.argmax()]
    near = steps[abs(cells - (winner.real, winner.imag)).max(axis=1) <= 1]
    offset = np.median(near, axis=0)
    shifted = _measure_mean_distance(
        [(a.transformed(transforms.from_euler(*offset)), b) for a, b in frames]
    )
    sideways = np.hypot(*offset[:2]) > _MIN_OFFSET_M and shifted < 0.7 * _measure_mean_distance(
        frames
    )
    upwards = abs(offset[2]) > _MIN_OFFSET_M and _is_mostly_true(
        abs(near[:, 2] / offset[2] - 1) < 0.5
    )
    return offset if sideways or (upwards and shifted < GATE_M / 2) else None
