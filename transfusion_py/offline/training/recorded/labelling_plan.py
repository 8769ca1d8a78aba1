"""Decides how much a teacher labels in the time that it has: which clouds, and in how many views."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from transfusion_py.offline.labelling.views import VIEWS

_MIN_FRAMES = 5
_ENOUGH_FRAMES = 150  # a teacher that cannot label this many in all views uses one view
_STRETCH_FRAMES = 40  # tracking needs consecutive frames; a student needs different places


class LabellingPlan(NamedTuple):
    """The number of views, and of frames."""

    views: int
    frames: int

    def choose_clouds(self, selected: Sequence[int]) -> tuple[int, ...]:
        """Return `frames` of these cloud numbers, in stretches that are spread evenly over them."""
        stretches = max(self.frames // _STRETCH_FRAMES, 1)
        gap = (len(selected) - self.frames) / max(stretches - 1, 1)
        return tuple(
            selected[i + math.floor(gap * (i * stretches // self.frames))]
            for i in range(self.frames)
        )


def plan_labelling(
    clouds: int, max_frames: int, max_seconds: float, view_s: float
) -> LabellingPlan:
    """Plan for a recording of so many clouds, and a teacher that takes `view_s` for one view."""
    wanted, affordable_views = min(clouds, max(max_frames, 1)), max_seconds / view_s
    views = len(VIEWS) if affordable_views >= len(VIEWS) * min(wanted, _ENOUGH_FRAMES) else 1
    return LabellingPlan(views, int(min(wanted, max(affordable_views / views, _MIN_FRAMES))))
