"""Pairs the frames and objects of two detectors, A and B, and measures how they differ."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_matrix
from scipy.spatial import KDTree

from transfusion_py.errors import PoseError
from transfusion_py.geometry import Indices, Values
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.geometry.transforms import NS_PER_S, strip_slash
from transfusion_py.offline.evaluation.metrics import angle_between, assign_sparsely
from transfusion_py.offline.evaluation.pairing import Pair, align_frames
from transfusion_py.offline.evaluation.scoring import PooledBoxes
from transfusion_py.offline.recordings.detection_sets import DetectionSet
from transfusion_py.offline.recordings.frame_matcher import FrameMatcher

# Two frames pair if their stamps differ by at most this, which is well under a lidar's period.
SAME_STAMP_NS = 20_000_000
# An object is marginal if its score exceeds the threshold by less than this.
MARGINAL_SCORE = 0.05
CONFIDENT_SCORE = 0.5

GATE_M = 2.0  # boxes that lie farther apart are never paired

_MAX_DENSE_PAIRS = 300 * 300  # a frame with more possible pairs uses the sparse solver
_NEIGHBOURS = 24  # the sparse solver pairs a box only with one of this many nearest boxes
_STEPS_PER_M = 10_000  # costs are rounded, because the sparse solver can stall on tiny differences


@dataclass
class FramePairs:
    """The frames that both detectors have, and counts of the others.

    Attributes:
        pairs: The paired frames.
        only_a, only_b: The number of frames that only A, or only B, has. A skipped frame counts as
            missing.
        frame_ids: The tf frame ids of A and B, if they differ in any pair.
        missing_recordings: The names of the recordings that only one detector has.
    """

    pairs: list[Pair] = field(default_factory=list)
    only_a: int = 0
    only_b: int = 0
    frame_ids: tuple[str, str] | None = None
    missing_recordings: list[str] = field(default_factory=list)

    def add(self, a: DetectionSet, b: DetectionSet) -> None:
        """Pair two sets' frames, by file name or by header stamp."""
        ours, theirs = ([frame for frame in side.frames if frame.status == "ok"] for side in (a, b))
        matcher, taken = FrameMatcher(theirs, SAME_STAMP_NS), set()
        for first in ours:
            partner = matcher(first.stamp_ns, first.file)
            if partner is None or partner in taken:
                continue
            taken.add(partner)
            frames = first, theirs[partner]
            id_a, id_b = (strip_slash(frame.frame_id) for frame in frames)
            if id_a and id_b and id_a != id_b:
                self.frame_ids = id_a, id_b
            with suppress(PoseError):  # then the numbers are compared as they stand
                frames = align_frames(*frames, (a, b))
            self.pairs.append(Pair(*frames, (a, b), partner))
        self.only_a += len(ours) - len(taken)
        self.only_b += len(theirs) - len(taken)

    def list_mismatches(self) -> list[str]:
        """Return the differences that fail whatever the tolerances are."""
        found = ["frame ids"] if self.frame_ids else []
        if self.missing_recordings:
            found.append(f"recordings on one side only ({', '.join(self.missing_recordings)})")
        return found


class Differences:
    """The boxes of both detectors in the paired frames, matched object by object.

    Attributes:
        a, b: All boxes of each detector.
        in_a, in_b: Row `in_a[k]` of `a` and row `in_b[k]` of `b` show the same object.
        paired: The boxes of those rows, for A and for B.
        relabelled: For each matched object, whether A and B give it different classes.
    """

    def __init__(self, frames: FramePairs, score_threshold: float) -> None:
        self.frames, self._threshold = frames, score_threshold
        self.a = PooledBoxes.from_frames([pair.first.boxes for pair in frames.pairs])
        self.b = PooledBoxes.from_frames([pair.second.boxes for pair in frames.pairs])
        in_a, in_b, start_a, start_b = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)], 0, 0
        for first, second, *_ in frames.pairs:
            rows, columns = assign_boxes(first.boxes, second.boxes)
            in_a.append(rows + start_a)
            in_b.append(columns + start_b)
            start_a, start_b = start_a + len(first.boxes), start_b + len(second.boxes)
        self.in_a, self.in_b = np.concatenate(in_a), np.concatenate(in_b)
        self.paired = self.a.boxes[self.in_a], self.b.boxes[self.in_b]
        self.relabelled: NDArray[np.bool_] = self.paired[0].labels != self.paired[1].labels

    @cached_property
    def gaps(self) -> dict[str, Values]:
        """The difference in position, size, heading and score of each matched object."""
        a, b = self.paired
        return {
            "position_m": np.linalg.norm(a.centres - b.centres, axis=1),
            "size_m": abs(a.sizes - b.sizes).max(axis=1),
            "heading_deg": np.degrees(angle_between(a.yaws, b.yaws)),
            "score": abs(a.scores - b.scores),
        }

    @property
    def is_empty(self) -> bool:
        """Whether neither side clearly finds an object."""
        return not (
            len(self.in_a) or self.find_unpaired("a")[0].any() or self.find_unpaired("b")[0].any()
        )

    def find_unpaired(self, side: str) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return two masks of the unmatched boxes of side "a" or "b".

        The second mask has the boxes whose score is just above the threshold. The first has the
        rest.
        """
        boxes, paired = (self.a.boxes, self.in_a) if side == "a" else (self.b.boxes, self.in_b)
        alone = np.ones(len(boxes), np.bool_)
        alone[paired] = False
        marginal = (boxes.scores >= self._threshold - 1e-6) & (
            boxes.scores < self._threshold + MARGINAL_SCORE
        )
        return alone & ~marginal, alone & marginal

    def count_mismatches(self) -> dict[str, tuple[int, int]]:
        """Return each kind of mismatch as a count and a total, for the side where it is worse."""
        frames, sides = self.frames, {"a": self.a.boxes, "b": self.b.boxes}
        unpaired = frames.only_a + frames.only_b
        confident = np.maximum(self.paired[0].scores, self.paired[1].scores) >= CONFIDENT_SCORE
        flags: dict[str, list[NDArray[Any]]] = {
            "unmatched": [self.find_unpaired(side)[0] for side in sides],
            "confident_unmatched": [
                self.find_unpaired(s)[0][boxes.scores >= CONFIDENT_SCORE]
                for s, boxes in sides.items()
            ],
            "relabelled": [self.relabelled],
            "confident_relabelled": [self.relabelled[confident]],
        }
        shares = {"frames_unpaired": (unpaired, unpaired + len(frames.pairs))}
        for name, options in flags.items():
            counted = [(int(flag.sum()), len(flag)) for flag in options]
            shares[name] = max(counted, key=lambda share: (share[0] / max(share[1], 1), share[1]))
        return shares


def compare_boxes(a: Sequence[Boxes], b: Sequence[Boxes], score_threshold: float) -> Differences:
    """Pair two detectors' boxes, which are given for the same frames in the same order."""
    sets = (
        DetectionSet(
            "", [BoxesAtStamp(i * NS_PER_S, "", boxes) for i, boxes in enumerate(by_frame)]
        )
        for by_frame in (a, b)
    )
    frames = FramePairs()
    frames.add(*sets)
    return Differences(frames, score_threshold)


def assign_boxes(a: Boxes, b: Boxes) -> tuple[Indices, Indices]:
    """Return the paired rows of `a` and of `b`, such that the sum of their distances is smallest.

    A box that stays unpaired adds half of GATE_M to that sum.
    """
    if len(a) * len(b) <= _MAX_DENSE_PAIRS:
        return _assign_densely(a, b)
    equal_a, equal_b = _pair_equal_boxes(a, b)
    rest_a, rest_b = np.delete(np.arange(len(a)), equal_a), np.delete(np.arange(len(b)), equal_b)
    rows, columns = _assign_sparsely(a[rest_a], b[rest_b])
    return np.concatenate([equal_a, rest_a[rows]]), np.concatenate([equal_b, rest_b[columns]])


def measure_nearest_distances(a: Boxes, b: Boxes) -> Values:
    """Return the x-y distance from each box of `a` to the nearest box of `b`, capped at GATE_M."""
    gaps, _ = KDTree(_get_xy(b)).query(_get_xy(a), distance_upper_bound=GATE_M)
    return np.asarray(np.minimum(gaps, GATE_M))


def _get_xy(boxes: Boxes) -> Values:
    return boxes.centres[:, :2]


def _stack_features(boxes: Boxes) -> Values:
    """Return the values that break ties between boxes at the same x and y, whatever their order."""
    _, _, z = boxes.centres.T
    return np.column_stack([z, boxes.sizes, boxes.yaws, boxes.scores, boxes.labels])


def _assign_densely(a: Boxes, b: Boxes) -> tuple[Indices, Indices]:
    steps = _get_xy(a)[:, None] - _get_xy(b)
    gaps = np.hypot(steps[..., 0], steps[..., 1])
    tie_breaks = (
        np.minimum(abs(_stack_features(a)[:, None] - _stack_features(b)).sum(axis=2), 100) * 1e-9
    )
    rows, columns = linear_sum_assignment(
        np.where(gaps <= GATE_M, gaps + tie_breaks, GATE_M + 1e-6)
    )
    near = gaps[rows, columns] <= GATE_M
    return rows[near], columns[near]


def _pair_equal_boxes(a: Boxes, b: Boxes) -> tuple[Indices, Indices]:
    free = defaultdict(list)
    for column, box in enumerate(b):
        free[box[:]].append(column)
    pairs = [(row, free[box[:]].pop()) for row, box in enumerate(a) if free.get(box[:])]
    rows, columns = np.array(pairs, np.int64).reshape(-1, 2).T
    return rows, columns


def _assign_sparsely(a: Boxes, b: Boxes) -> tuple[Indices, Indices]:
    """Assign among each box's nearest neighbours, so that memory does not grow with all pairs."""
    if not (len(a) and len(b)):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    ours, theirs = (np.column_stack([_get_xy(x), 1e-3 * _stack_features(x)]) for x in (a, b))
    gaps, neighbours = KDTree(theirs).query(ours, _NEIGHBOURS, distance_upper_bound=GATE_M + 1e-4)
    rows, ranks = np.nonzero(np.isfinite(gaps))
    gains = ((GATE_M + 1e-3 - gaps[rows, ranks]) * _STEPS_PER_M).round()
    return assign_sparsely(csr_matrix((gains, (rows, neighbours[rows, ranks])), (len(a), len(b))))
