"""Decides which clouds a teacher model labels in its time, and in how many augmented views."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from transfusion_py.offline.labelling.views import VIEWS

_MIN_FRAMES = 5
_ENOUGH_FRAMES = 150  # a teacher that cannot label this many in all views uses one view
# Consecutive frames are labelled in segments of this length. Tracking needs consecutive frames, and
# training needs different locations.
_SEGMENT_FRAMES = 40


class LabellingPlan(NamedTuple):
    """How many frames to label, and how many augmented views of each the network sees."""

    views: int
    frames: int

    def choose_clouds(self, selected: Sequence[int]) -> tuple[int, ...]:
        """Return `frames` of these cloud numbers, in segments that are spread evenly over them."""
        segments = max(self.frames // _SEGMENT_FRAMES, 1)
        gap = (len(selected) - self.frames) / max(segments - 1, 1)
        return tuple(
            selected[i + math.floor(gap * (i * segments // self.frames))]
            for i in range(self.frames)
        )


def plan_labelling(
    clouds: int, max_frames: int, max_seconds: float, view_s: float
) -> LabellingPlan:
    """Plan the labelling of `clouds` clouds by a teacher that takes `view_s` seconds per view."""
    wanted, affordable_views = min(clouds, max(max_frames, 1)), max_seconds / view_s
    views = len(VIEWS) if affordable_views >= len(VIEWS) * min(wanted, _ENOUGH_FRAMES) else 1
    return LabellingPlan(views, int(min(wanted, max(affordable_views / views, _MIN_FRAMES))))
