"""The region in which boxes are scored: a range, the detector's grid and a field of view."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.offline.evaluation.metrics import Metric
from transfusion_py.offline.recordings.detection_sets import DetectionSet

# This margin allows for a camera that is ahead of the lidar, or is turned a little.
_VIEW_MARGIN_DEG = 4.0
_MAX_SHARE_OUT_OF_VIEW = 0.02
_ALL_ROUND_FROM_DEG = 135


class RegionFigures(TypedDict):
    """The `region` section of `evaluate --json`. A limit is None if the recordings differ in it."""

    description: str
    source: str
    max_range: float | None
    grid: list[float] | None  # the lowest x and y, then the highest x and y
    half_view_deg: float | None
    truth_left_out: int
    detections_left_out: int


@dataclass(frozen=True)
class Region:
    """The area that is scored. A box must lie within every limit that is set.

    Attributes:
        metric: Gives the default range of each class.
        max_range: A range in metres that replaces the metric's ranges and the grid.
        grid: The detector's x and y limits in metres: min x, min y, max x, max y.
        half_view_deg: Half the field of view, measured to either side of +x.
        view_source: Where the field of view comes from, in words for the user.
    """

    metric: Metric
    max_range: float | None = None
    grid: tuple[float, ...] | None = None
    half_view_deg: float | None = None
    view_source: str = ""

    @classmethod
    def from_sets(
        cls,
        detections: DetectionSet,
        truth: DetectionSet,
        metric: Metric,
        max_range: float | None,
        fov_deg: float | None,
    ) -> "Region":
        """Build the region from the user's limits.

        The defaults are the grid in the run record, and the field of view that is labelled.
        """
        grid = None
        if max_range is None and detections.config:
            min_x, min_y, _, max_x, max_y, _ = detections.config.point_cloud_range
            grid = min_x, min_y, max_x, max_y
        half_view = find_half_view(truth, fov_deg)
        is_data_sets = truth.data_set is not None and half_view == truth.data_set.half_view_deg
        source = (
            "--fov" if fov_deg is not None else "the data set" if is_data_sets else "the labels"
        )
        return cls(metric, max_range, grid, half_view, source)

    def contains(self, boxes: Boxes) -> NDArray[np.bool_]:
        """Return which boxes have their centre inside."""
        x, y, _ = boxes.centres.T
        inside = boxes.ranges < self.ranges[boxes.labels]
        if self.grid:
            min_x, min_y, max_x, max_y = self.grid
            inside &= (x > min_x) & (x < max_x) & (y > min_y) & (y < max_y)
        if self.half_view_deg is not None:
            inside &= _measure_bearings(boxes) < self.half_view_deg
        return inside

    @property
    def ranges(self) -> NDArray[np.float64]:
        """The range of each class in metres, indexed by label."""
        if self.max_range is None:
            return self.metric.ranges
        return np.full_like(self.metric.ranges, self.max_range)

    @property
    def reach_m(self) -> float:
        """The distance beyond which nothing is scored."""
        corner = np.hypot(*np.abs(self.grid).reshape(2, 2).max(axis=0)) if self.grid else np.inf
        return float(min(self.ranges.max(), corner))

    def describe_limits(self) -> dict[str, str]:
        """Return each limit in words, keyed by where it comes from."""
        limits = {}
        if self.max_range is not None:
            limits["--max-range"] = f"within {self.max_range:g} m"
        elif np.isfinite(self.metric.ranges).any():
            far, near = self.metric.ranges[[Label.CAR, Label.PEDESTRIAN]]
            limits["the metric"] = f"within {far:g} m, or {near:g} m for bicycles and pedestrians"
        if self.grid:
            limits["the run record"] = (
                "on the grid, x {0:g} to {2:g} m and y {1:g} to {3:g} m".format(*self.grid)
            )
        if self.half_view_deg is not None:
            limits[self.view_source] = f"up to {self.half_view_deg:g}° to either side of +x"
        return limits

    def describe(self) -> str:
        """Return all limits in one sentence, each with its source."""
        parts = [f"{limit} (from {source})" for source, limit in self.describe_limits().items()]
        return ", and ".join(parts) or "everywhere (no run record gives a grid, and no --max-range)"


def find_half_view(truth: DetectionSet, fov_deg: float | None) -> float | None:
    """Return how many degrees to either side of +x are labelled, or None for all round.

    `fov_deg` is the whole angle that the user gave. Without it, a data set's field of view holds,
    such as that of KITTI's camera. Many data sets only borrow KITTI's layout, so if labels lie
    wholly outside that view, it is widened to hold them all.
    """
    if fov_deg is not None:
        return fov_deg / 2 if fov_deg < 360 else None
    if truth.data_set is None or (half_view := truth.data_set.half_view_deg) is None:
        return None
    boxes = Boxes.concatenate(frame.boxes for frame in truth.frames)
    bearings, radii = _measure_bearings(boxes), np.hypot(*boxes.sizes[:, :2].T) / 2
    half_widths = np.degrees(np.arcsin(np.minimum(radii / np.maximum(boxes.ranges, 1e-9), 1)))
    is_out_of_view = bearings - half_widths > half_view + _VIEW_MARGIN_DEG
    if is_out_of_view.sum() <= _MAX_SHARE_OUT_OF_VIEW * len(boxes):
        return half_view
    return None if bearings.max() > _ALL_ROUND_FROM_DEG else math.floor(bearings.max()) + 1.0


def summarize_regions(
    regions: Sequence[Region], truth_out: int, detections_out: int
) -> RegionFigures:
    """Describe the regions of all recordings together, with the counts of boxes outside."""
    first = regions[0]
    has_one_grid = all(region.grid == first.grid for region in regions)
    has_one_view = all(region.half_view_deg == first.half_view_deg for region in regions)
    sources = dict.fromkeys(source for region in regions for source in region.describe_limits())
    return RegionFigures(
        description="; or ".join(dict.fromkeys(region.describe() for region in regions)),
        source=", ".join(sources) or "none",
        max_range=first.max_range,
        grid=list(first.grid) if first.grid and has_one_grid else None,
        half_view_deg=first.half_view_deg if has_one_view else None,
        truth_left_out=truth_out,
        detections_left_out=detections_out,
    )


def _measure_bearings(boxes: Boxes) -> NDArray[np.float64]:
    """Return each centre's angle from +x, in degrees from 0 to 180."""
    return abs(np.degrees(np.arctan2(boxes.centres[:, 1], boxes.centres[:, 0])))
