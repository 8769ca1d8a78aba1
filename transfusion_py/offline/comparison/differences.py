"""Pairs two detectors' frames and objects, and measures how they differ."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from transfusion_py.errors import PoseError
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.offline.evaluation.matching import Indices
from transfusion_py.offline.evaluation.metrics import Values, turn_between
from transfusion_py.offline.evaluation.pairing import Pair
from transfusion_py.offline.evaluation.scoring import Pool
from transfusion_py.offline.evaluation.sides import Side, in_one_frame

GATE_M = 2.0
SAME_STAMP_NS = 20_000_000  # well under a lidar's period
MARGIN = 0.05  # an object that scores less than this above the threshold has barely passed it
CONFIDENT = 0.5


@dataclass
class FramePairs:
    """The frames that both sides have. A skipped frame is one that its side does not have."""

    pairs: list[Pair]
    only_a: int = 0
    only_b: int = 0
    frame_ids: tuple[str, str] | None = None  # of a pair in which they differ

    def add(self, a: Side, b: Side) -> None:
        """Pair two sides by header stamp."""
        ours, theirs = ([frame for frame in side.frames if frame.status == "ok"] for side in (a, b))
        i = j = paired = 0
        while i < len(ours) and j < len(theirs):
            first, second = ours[i], theirs[j]
            gap = first.stamp_ns - second.stamp_ns
            if abs(gap) <= SAME_STAMP_NS:
                ids = first.frame_id.lstrip("/"), second.frame_id.lstrip("/")
                if all(ids) and ids[0] != ids[1]:
                    self.frame_ids = ids
                with suppress(PoseError):  # then the numbers are compared as they stand
                    first, second = in_one_frame(first, second, (a, b))
                self.pairs.append(Pair(first, second, (a, b)))
                paired += 1
            i, j = i + (gap <= SAME_STAMP_NS), j + (gap >= -SAME_STAMP_NS)
        self.only_a += len(ours) - paired
        self.only_b += len(theirs) - paired


def distances(a: Boxes, b: Boxes) -> Values:
    """From each centre of `a` to each of `b`, seen from above."""
    steps = a.geometry[:, None, :2] - b.geometry[:, :2]
    return np.hypot(steps[..., 0], steps[..., 1])


def assign(a: Boxes, b: Boxes) -> tuple[Indices, Indices]:
    """The pairs within the gate that make the least sum, where an object alone costs half the gate."""
    gaps = distances(a, b)
    # Objects on one spot are told apart by what else they have, so that order never decides.
    rest = [
        np.column_stack([boxes.geometry[:, 2:], boxes.scores, boxes.labels]) for boxes in (a, b)
    ]
    unlike = np.minimum(abs(rest[0][:, None] - rest[1]).sum(axis=2), 100) * 1e-9
    rows, columns = linear_sum_assignment(np.where(gaps <= GATE_M, gaps + unlike, GATE_M + 1e-6))
    near = gaps[rows, columns] <= GATE_M
    return rows[near], columns[near]


class Differences:
    """Both sides' objects in the paired frames; `in_a[k]` and `in_b[k]` are one object."""

    def __init__(self, frames: FramePairs, score_threshold: float) -> None:
        self.frames, self._threshold = frames, score_threshold
        self.a = Pool.of([pair.first.boxes for pair in frames.pairs])
        self.b = Pool.of([pair.second.boxes for pair in frames.pairs])
        in_a, in_b, start_a, start_b = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)], 0, 0
        for first, second, _ in frames.pairs:
            rows, columns = assign(first.boxes, second.boxes)
            in_a.append(rows + start_a)
            in_b.append(columns + start_b)
            start_a, start_b = start_a + len(first.boxes), start_b + len(second.boxes)
        self.in_a, self.in_b = np.concatenate(in_a), np.concatenate(in_b)
        self.paired = self.a.boxes[self.in_a], self.b.boxes[self.in_b]
        self.relabelled: NDArray[np.bool_] = self.paired[0].labels != self.paired[1].labels

    @cached_property
    def gaps(self) -> dict[str, Values]:
        """For each paired object, how far the two sides are apart."""
        a, b = self.paired
        return {
            "position_m": np.linalg.norm(a.geometry[:, :3] - b.geometry[:, :3], axis=1),
            "size_m": abs(a.geometry[:, 3:6] - b.geometry[:, 3:6]).max(axis=1),
            "heading_deg": np.degrees(turn_between(a.geometry[:, 6], b.geometry[:, 6])),
            "score": abs(a.scores - b.scores),
        }

    def alone(self, side: str) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which objects of "a" or "b" have no partner: clearly found ones, and marginal ones."""
        boxes, paired = (self.a.boxes, self.in_a) if side == "a" else (self.b.boxes, self.in_b)
        alone = np.ones(len(boxes), np.bool_)
        alone[paired] = False
        marginal = (boxes.scores >= self._threshold - 1e-6) & (
            boxes.scores < self._threshold + MARGIN
        )
        return alone & ~marginal, alone & marginal

    def shares(self) -> dict[str, tuple[int, int]]:
        """Each kind of mismatch as a count out of a total, on the side where it is worse."""
        frames, sides = self.frames, {"a": self.a.boxes, "b": self.b.boxes}
        unpaired = frames.only_a + frames.only_b
        confident = np.maximum(self.paired[0].scores, self.paired[1].scores) >= CONFIDENT
        flags: dict[str, list[NDArray[Any]]] = {
            "unmatched": [self.alone(side)[0] for side in sides],
            "confident_unmatched": [
                self.alone(s)[0][boxes.scores >= CONFIDENT] for s, boxes in sides.items()
            ],
            "relabelled": [self.relabelled],
            "confident_relabelled": [self.relabelled[confident]],
        }
        shares = {"frames_unpaired": (unpaired, unpaired + len(frames.pairs))}
        for name, options in flags.items():
            counted = [(int(flag.sum()), len(flag)) for flag in options]
            shares[name] = max(counted, key=lambda share: (share[0] / max(share[1], 1), share[1]))
        return shares
