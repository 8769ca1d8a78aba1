"""Tracks the same detections with norfair, the tracker that a Python user would install."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from transfusion_py.geometry.boxes import Boxes
from transfusion_py.geometry.transforms import Transform


class NorfairSettings(NamedTuple):
    """What is tried for norfair. The best for each drive is reported, which favours it."""

    distance_m: float
    most_misses: int
    delay: int  # detections before a track is published


SETTINGS = [
    NorfairSettings(metres, *counts) for metres in (1.5, 3.0) for counts in ((4, 1), (10, 3))
]


class NorfairTracker:
    """norfair on the boxes' centres, in the world frame if there are poses."""

    def __init__(self, settings: NorfairSettings, least_score: float) -> None:
        norfair = import_module("norfair")

        self._make_detection, self._least_score = norfair.Detection, least_score
        self._tracker = norfair.Tracker(
            "euclidean",  # its vectorised distance, which is its fastest
            settings.distance_m,
            hit_counter_max=settings.most_misses,
            initialization_delay=settings.delay,
            # Its defaults are for pixels. These are in metres, and metres a frame.
            filter_factory=norfair.OptimizedKalmanFilterFactory(0.04, 0.002, 0.04, 0.0, 0.5),
        )

    def update(self, boxes: Boxes, pose: Transform | None) -> Sequence[Any]:
        """Take one frame's boxes, and return norfair's tracked objects."""
        boxes = boxes[boxes.scores > self._least_score]
        centres = boxes.centres if pose is None else boxes.centres @ pose[:3, :3].T + pose[:3, 3]
        detections = [
            self._make_detection(centre[None, :2], data=(boxes, row, centre[2]), label=label)
            for row, (centre, label) in enumerate(zip(centres, boxes.labels.tolist(), strict=True))
        ]
        return list(self._tracker.update(detections))

    def track(self, boxes: Boxes, pose: Transform | None) -> Boxes:
        """Return one frame's tracks: each one's last box, at its estimated place."""
        objects = self.update(boxes, pose)
        sources = [item.last_detection.data for item in objects]
        tracks = Boxes.concatenate(source[row : row + 1] for source, row, _ in sources)
        centres = np.reshape(
            [(*item.estimate[0], z) for item, (*_, z) in zip(objects, sources, strict=True)],
            (-1, 3),
        )
        tracks.centres[:] = centres if pose is None else (centres - pose[:3, 3]) @ pose[:3, :3]
        return replace(tracks, ids=np.array([item.id for item in objects], np.int64))
