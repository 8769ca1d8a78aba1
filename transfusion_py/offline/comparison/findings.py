"""Recognises the faults that a port or a swap typically brings."""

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
_LEAST_OFFSET_M = 0.2


def recognise(differences: Differences) -> dict[str, str]:
    """Each fault found, by a fixed name, with a sentence for the reader."""
    found = dict(_shapes(differences))
    if ids := differences.frames.frame_ids:
        found["frame_ids"] = f"Different frame ids: A is in '{ids[0]}' and B in '{ids[1]}'."
    pairs = differences.frames.pairs
    if late := _delayed_side(pairs):
        found["one_frame_delay"] = f"A one-frame delay: {late} shows the other's previous frame."
    elif (offset := _offset(pairs)) is not None:
        x, y, z = offset.round(2) + 0.0
        found["constant_offset"] = f"A constant offset: B lies at A + ({x:g}, {y:g}, {z:g}) m."
    return found


def _shapes(differences: Differences) -> Iterator[tuple[str, str]]:
    turns = differences.gaps["heading_deg"]
    if _most(abs(turns - 90) < 20):
        yield "quarter_turn", "Headings are a quarter turn off, as in Autoware before October 2024."
    if _most(turns > 160):
        yield "half_turn", "Headings are a half turn off: front and back are exchanged."
    a, b = (boxes.sizes[:, :2] for boxes in differences.paired)
    oblong = a.max(axis=1) > 1.3 * a.min(axis=1)
    if _most((2 * abs(a - b[:, ::-1]).sum(axis=1) < abs(a - b).sum(axis=1))[oblong]):
        yield "exchanged_sizes", "Length and width are exchanged."


def _most(flags: NDArray[np.bool_]) -> bool:
    return bool(2 * flags.sum() > len(flags))


def _sample(count: int) -> range:
    return range(0, count, max(1, count // _SAMPLE_FRAMES))


def _misfit(frames: Sequence[tuple[Boxes, Boxes]]) -> float:
    """The mean distance from an object to the other side's nearest, up to the gate."""
    nearest = [measure_nearest_distances(a, b) for a, b in frames if len(a)]
    return float(np.concatenate(nearest).mean()) if nearest else GATE_M


def _delayed_side(pairs: Sequence[Pair]) -> str | None:
    steps = [(pairs[i], pairs[i + 1]) for i in _sample(len(pairs) - 1)]
    in_step = _misfit([(now.first.boxes, now.second.boxes) for _, now in steps])
    delayed = {
        "B": _misfit([(before.first.boxes, now.second.boxes) for before, now in steps]),
        "A": _misfit([(now.first.boxes, before.second.boxes) for before, now in steps]),
    }
    side = min(delayed, key=lambda name: delayed[name])
    return side if in_step > 0.02 and delayed[side] < 0.6 * in_step else None


def _offset(pairs: Sequence[Pair]) -> NDArray[np.float64] | None:
    """Every step from an object of A to one of B votes, so the offset may exceed the gate."""
    frames = [
        (pairs[i].first.boxes[:_SAMPLE_OBJECTS], pairs[i].second.boxes[:_SAMPLE_OBJECTS])
        for i in _sample(len(pairs))
    ]
    steps = np.concatenate([(b.centres[:, None] - a.centres).reshape(-1, 3) for a, b in frames])
    if not len(steps):
        return None
    cells = (steps[:, :2] / 0.5).round()
    values, votes = np.unique(cells[:, 0] + 1j * cells[:, 1], return_counts=True)
    winner = values[votes.argmax()]
    near = steps[abs(cells - (winner.real, winner.imag)).max(axis=1) <= 1]
    offset = np.median(near, axis=0)
    shifted = _misfit([(a.transformed(transforms.from_euler(*offset)), b) for a, b in frames])
    sideways = np.hypot(*offset[:2]) > _LEAST_OFFSET_M and shifted < 0.7 * _misfit(frames)
    upwards = abs(offset[2]) > _LEAST_OFFSET_M and _most(abs(near[:, 2] / offset[2] - 1) < 0.5)
    return offset if sideways or (upwards and shifted < GATE_M / 2) else None
