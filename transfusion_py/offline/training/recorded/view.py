"""The part of a recording's surroundings that its ground truth covers."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from transfusion_py.offline.evaluation.detection_sets import DetectionSet

_BEYOND_LAST_BOX_M = 2.0
_LEAST_GAP_DEG = 180  # between the bearings of boxes, before it is taken to be unlabelled


@dataclass(frozen=True)
class View:
    """A `Labelled`: all its limits hold at once."""

    reach_m: float | None = None
    grid: tuple[float, float, float, float] | None = None  # least x and y, then greatest
    bearings_deg: tuple[float, float] | None = None  # the middle one, and how far to either side

    def __call__(self, places: NDArray[np.float64]) -> NDArray[np.bool_]:
        x, y = places.T
        inside = np.hypot(x, y) < (self.reach_m or math.inf)
        if self.grid:
            inside &= ((places > self.grid[:2]) & (places < self.grid[2:])).all(axis=1)
        if self.bearings_deg:
            middle, half = self.bearings_deg
            inside &= abs((np.degrees(np.arctan2(y, x)) - middle + 180) % 360 - 180) <= half
        return np.asarray(inside)

    def in_words(self) -> str:
        """Its limits."""
        limits = [f"within {self.reach_m:.0f} m"] if self.reach_m else []
        if self.grid:
            limits.append("at x {0:g} to {2:g} m and y {1:g} to {3:g} m".format(*self.grid))
        if self.bearings_deg:
            middle, half = self.bearings_deg
            limits.append(f"at bearings of {middle - half:.0f}° to {middle + half:.0f}°")
        return ", and ".join(limits) or "everywhere"


class ViewFinder:
    """Where the ground truth does not state its view, the boxes themselves show it."""

    def __init__(self, truth: DetectionSet) -> None:
        self._truth = truth
        self._reach_m = 0.0
        self._has_box = np.zeros(360, np.bool_)  # by bearing

    def add(self, places: NDArray[np.float64]) -> None:
        """Note the x and y of a frame's boxes."""
        x, y = places.T
        self._reach_m = max(self._reach_m, float(np.hypot(x, y).max(initial=0)))
        self._has_box[np.degrees(np.arctan2(y, x)).round().astype(int) % 360] = True

    def view(self) -> View:
        """A detector's grid; else as far as any box lies, and as wide as the boxes or a data set say."""
        if config := self._truth.config:
            least_x, least_y, _, most_x, most_y, _ = config.point_cloud_range
            last_distance = max(config.distance_bin_upper_limits, default=None)
            return View(last_distance, (least_x, least_y, most_x, most_y))
        reach_m = self._reach_m + _BEYOND_LAST_BOX_M
        if data_set := self._truth.data_set:
            half = data_set.half_view_deg
            return View(reach_m, bearings_deg=None if half is None else (0.0, half))
        return View(reach_m, bearings_deg=self._bearings())

    def _bearings(self) -> tuple[float, float] | None:
        seen = np.flatnonzero(self._has_box)
        if not len(seen):
            return None
        gaps = np.diff(seen, append=seen[0] + 360)
        if gaps.max() < _LEAST_GAP_DEG:
            return None
        opposite = seen[gaps.argmax()] + gaps.max() / 2
        return float(opposite % 360 - 180), float(180 - gaps.max() / 2 + 1)
