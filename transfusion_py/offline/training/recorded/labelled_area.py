"""Finds the part of a recording's surroundings that its labels cover. The rest carries no loss."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from transfusion_py.offline.evaluation.region import find_half_view
from transfusion_py.offline.recordings.detection_sets import DetectionSet

_BEYOND_LAST_BOX_M = 2.0
_MIN_GAP_DEG = 180  # A sector without boxes is taken to be unlabelled if it is at least this wide.


@dataclass(frozen=True)
class LabelledArea:
    """The area that the labels cover: the intersection of a range, a grid and a sector.

    Call it with N x 2 positions to learn which lie inside. A limit that is None does not apply.
    """

    reach_m: float | None = None
    # min x, min y, max x and max y, in metres
    grid: tuple[float, float, float, float] | None = None
    # The sector's central bearing, and half of its opening angle.
    bearings_deg: tuple[float, float] | None = None

    def __call__(self, places: NDArray[np.float64]) -> NDArray[np.bool_]:
        x, y = places.T
        inside = np.hypot(x, y) < (self.reach_m or math.inf)
        if self.grid:
            inside &= ((places > self.grid[:2]) & (places < self.grid[2:])).all(axis=1)
        if self.bearings_deg:
            middle, half = self.bearings_deg
            inside &= abs((np.degrees(np.arctan2(y, x)) - middle + 180) % 360 - 180) <= half
        return np.asarray(inside)

    def describe(self) -> str:
        """Return the limits in words."""
        limits = [f"within {self.reach_m:.0f} m"] if self.reach_m else []
        if self.grid:
            limits.append("at x {0:g} to {2:g} m and y {1:g} to {3:g} m".format(*self.grid))
        if self.bearings_deg:
            middle, half = self.bearings_deg
            limits.append(f"at bearings of {middle - half:.0f}° to {middle + half:.0f}°")
        return ", and ".join(limits) or "everywhere"


class LabelledAreaFinder:
    """Finds one recording's labelled area. If nothing states it, it is inferred from the boxes."""

    def __init__(self, truth: DetectionSet, fov_deg: float | None = None) -> None:
        self._truth, self._fov_deg = truth, fov_deg
        self._reach_m = 0.0
        self._has_box = np.zeros(360, np.bool_)  # one entry per degree of bearing

    def add(self, places: NDArray[np.float64]) -> None:
        """Note the x and y of a frame's boxes."""
        x, y = places.T
        self._reach_m = max(self._reach_m, float(np.hypot(x, y).max(initial=0)))
        self._has_box[np.degrees(np.arctan2(y, x)).round().astype(int) % 360] = True

    def find_area(self) -> LabelledArea:
        """Return the labelled area: the detector's grid, or else the range of the furthest box.

        Either is limited to the labelled field of view.
        """
        truth, sector = self._truth, None
        # A labelling tool's folder does not state its field of view, just as JSON Lines do not.
        has_known_view = self._fov_deg or (truth.data_set and not truth.is_in_cloud_frame)
        if has_known_view:
            half_deg = find_half_view(truth, self._fov_deg)
            sector = None if half_deg is None else (0.0, half_deg)
        if config := truth.config:
            min_x, min_y, _, max_x, max_y, _ = config.point_cloud_range
            last_distance = max(config.distance_bin_upper_limits, default=None)
            return LabelledArea(last_distance, (min_x, min_y, max_x, max_y), sector)
        if not has_known_view:
            sector = self._find_sector_of_boxes()
        return LabelledArea(self._reach_m + _BEYOND_LAST_BOX_M, bearings_deg=sector)

    def _find_sector_of_boxes(self) -> tuple[float, float] | None:
        """Return the sector that holds all boxes, if they leave half of the circle empty."""
        seen = np.flatnonzero(self._has_box)
        if not len(seen):
            return None
        gaps = np.diff(seen, append=seen[0] + 360)
        if gaps.max() < _MIN_GAP_DEG:
            return None
        opposite = seen[gaps.argmax()] + gaps.max() / 2
        return float(opposite % 360 - 180), float(180 - gaps.max() / 2 + 1)
