"""Where boxes are scored, and who said so."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.offline.evaluation.detection_sets import DetectionSet
from transfusion_py.offline.evaluation.metrics import Metric

_DRAWN_REACH_M = 1000.0


class RegionFigures(TypedDict):
    """The JSON's `region`. Where recordings differ in a limit, that limit is None."""

    description: str
    source: str
    max_range: float | None
    grid: list[float] | None  # least x and y, then greatest x and y
    half_view_deg: float | None
    truth_left_out: int
    detections_left_out: int


@dataclass(frozen=True)
class Region:
    """All its limits hold at once. Without any, it is everywhere."""

    metric: Metric
    max_range: float | None = None  # replaces the metric's ranges, and the grid
    grid: tuple[float, ...] | None = None
    half_view_deg: float | None = None

    @classmethod
    def of(
        cls, detections: DetectionSet, truth: DetectionSet, metric: Metric, max_range: float | None
    ) -> "Region":
        """The user's range, else the detector's grid; and what a data set has labelled."""
        grid = None
        if max_range is None and detections.config:
            least_x, least_y, _, most_x, most_y, _ = detections.config.point_cloud_range
            grid = least_x, least_y, most_x, most_y
        return cls(
            metric, max_range, grid, truth.data_set.half_view_deg if truth.data_set else None
        )

    def holds(self, boxes: Boxes) -> NDArray[np.bool_]:
        """Which boxes have their centre inside."""
        x, y, _ = boxes.centres.T
        inside = boxes.ranges < self.ranges[boxes.labels]
        if self.grid:
            least_x, least_y, most_x, most_y = self.grid
            inside &= (x > least_x) & (x < most_x) & (y > least_y) & (y < most_y)
        if self.half_view_deg is not None:
            inside &= abs(np.degrees(np.arctan2(y, x))) < self.half_view_deg
        return inside

    @property
    def ranges(self) -> NDArray[np.float64]:
        """By label."""
        if self.max_range is None:
            return self.metric.ranges
        return np.full_like(self.metric.ranges, self.max_range)

    @property
    def reach_m(self) -> float:
        """The distance beyond which nothing is scored."""
        corner = np.hypot(*np.abs(self.grid).reshape(2, 2).max(axis=0)) if self.grid else np.inf
        return float(min(self.ranges.max(), corner))

    def borders(self) -> list[NDArray[np.float64]]:
        """A closed line of x and y around the region, for each range that a class has."""
        if not self.limits():
            return []
        half_view = 180.0 if self.half_view_deg is None else self.half_view_deg
        bearings = np.radians(np.linspace(-half_view, half_view, 361))
        rays = np.column_stack([np.cos(bearings), np.sin(bearings)])
        borders = []
        for reach in np.unique(np.minimum(self.ranges, _DRAWN_REACH_M)):
            line = rays * reach
            if self.half_view_deg is not None:
                line = np.vstack([(0, 0), line, (0, 0)])
            if self.grid:
                line = np.clip(line, self.grid[:2], self.grid[2:])
            borders.append(line)
        return borders

    def limits(self) -> dict[str, str]:
        """Each limit in words, by where it comes from."""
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
            limits["the data set"] = f"up to {self.half_view_deg:g}° to either side of +x"
        return limits

    def in_words(self) -> str:
        """Its limits, each with its source."""
        parts = [f"{limit} (from {source})" for source, limit in self.limits().items()]
        return ", and ".join(parts) or "everywhere (no run record gives a grid, and no --max-range)"


def region_figures(regions: Sequence[Region], truth_out: int, detections_out: int) -> RegionFigures:
    """Of all recordings together, with the boxes that lie outside."""
    first = regions[0]
    has_one_grid = all(region.grid == first.grid for region in regions)
    has_one_view = all(region.half_view_deg == first.half_view_deg for region in regions)
    sources = dict.fromkeys(source for region in regions for source in region.limits())
    return RegionFigures(
        description="; or ".join(dict.fromkeys(region.in_words() for region in regions)),
        source=", ".join(sources) or "none",
        max_range=first.max_range,
        grid=list(first.grid) if first.grid and has_one_grid else None,
        half_view_deg=first.half_view_deg if has_one_view else None,
        truth_left_out=truth_out,
        detections_left_out=detections_out,
    )
