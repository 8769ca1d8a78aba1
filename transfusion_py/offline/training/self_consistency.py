"""Measures how steady a model's boxes are from frame to frame. This needs no labels."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from transfusion_py.config import Config
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.offline.labelling.box_selection import SURE_SCORE
from transfusion_py.offline.reports.tables import Table
from transfusion_py.offline.training.recorded.store import StoredFrame
from transfusion_py.tracking.tracker import Tracker

RANGE_M = 40.0
_MAX_STEP_S = 0.25


@dataclass
class SelfConsistency:
    """Counts of how steady one model's boxes are.

    Attributes:
        frames: The number of frames.
        sure_boxes: The number of boxes within `RANGE_M` that score at least `SURE_SCORE`.
        steps: The number of those boxes whose frame is followed by another.
        losses: The steps after which the object has no sure box.
        heading_flips: The steps in which the heading turns by more than 90°.
        class_changes: The steps in which the class changes.
    """

    frames: int = 0
    sure_boxes: int = 0
    steps: int = 0
    losses: int = 0
    heading_flips: int = 0
    class_changes: int = 0


def measure_self_consistency(
    frames: Iterable[StoredFrame], detections: Iterable[Boxes], config: Config
) -> SelfConsistency:
    """Follow each frame's boxes into the next with the tracker, and count what changes."""
    counts, tracker = SelfConsistency(), Tracker(config)
    last: tuple[StoredFrame, Boxes, np.ndarray] | None = None
    for frame, boxes in zip(frames, detections, strict=True):
        if last and not _follows(frame, last[0]):
            tracker.reset()
            last = None
        tracker.update(boxes, frame.stamp_ns)
        is_sure = boxes.scores >= SURE_SCORE
        is_counted = is_sure & (boxes.ranges < RANGE_M)
        if last:
            _, counted, serials = last
            next_serials = tracker.last_serials[is_sure]
            _, rows, next_rows = np.intersect1d(serials, next_serials, return_indices=True)
            before: Boxes = counted[np.asarray(rows, np.int64)]
            after: Boxes = boxes[is_sure][np.asarray(next_rows, np.int64)]
            counts.steps += len(counted)
            counts.losses += len(counted) - len(rows)
            counts.heading_flips += int((np.cos(before.yaws - after.yaws) < 0).sum())
            counts.class_changes += int((before.labels != after.labels).sum())
        counts.frames += 1
        counts.sure_boxes += int(is_counted.sum())
        last = frame, boxes[is_counted], tracker.last_serials[is_counted]
    return counts


def build_consistency_table(before: SelfConsistency, after: SelfConsistency) -> Table:
    """Return the figures of two models side by side."""
    models = before, after
    rows = [
        [
            f"Sure boxes per frame (score {SURE_SCORE} or more)",
            *(f"{model.sure_boxes / model.frames:.1f}" for model in models),
        ]
    ]
    for title, name in (
        ("Of those, lost or unsure in the next frame", "losses"),
        ("Turned round in the next frame", "heading_flips"),
        ("Of another class in the next frame", "class_changes"),
    ):
        shares = (
            f"{getattr(model, name) / model.steps:.1%}" if model.steps else "not known"
            for model in models
        )
        rows.append([title, *shares])
    title = f"Steadiness on {after.frames} held-out frames, within {RANGE_M:g} m"
    return Table(title, ["", "Before", "After"], rows)


def _follows(frame: StoredFrame, last: StoredFrame) -> bool:
    is_same_scene = (frame.recording, frame.scene) == (last.recording, last.scene)
    return is_same_scene and 0 < frame.stamp_ns - last.stamp_ns <= _MAX_STEP_S * NS_PER_S
