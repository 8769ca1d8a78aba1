"""Checks of a sample of each cloud's points. Each returns a warning, or ""."""

from collections import deque
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.planes import Points
from transfusion_py.preprocess.decode import Rows
from transfusion_py.preprocess.layout import MAX_LAG_S, TIME_LAG
from transfusion_py.sensor.mount import MIN_POINTS

_MAX_SPREAD_M = 120.0  # half of the points of any lidar lie this near to its middle point
_MAX_SPREAD_CM = 3000.0
_MAX_CROPPED_SHARE = 0.98

_SECTORS = 36
# It counts as a change if this share of a cloud's points lies in sectors that the other lacks.
_MIN_CHANGED_SHARE = 0.1
_MIN_CHANGES = 3  # a lidar that is covered and uncovered makes two
_WINDOW = 10  # changes are counted over this many pairs of consecutive clouds

_PROFILE_SECTORS = 12
_MIN_PROFILE_DIFFERENCE = 0.1  # the mean difference of log ranges; sampling alone makes half of it
_MIN_ALTERNATIONS = 4

_MIN_USUAL_CLOUDS, _USUAL_CLOUDS = 3, 100
_MIN_BLOCKED_CLOUDS = 3
# A lidar seems blocked if the values of `_Coverage` drop below these shares of their usual values.
_BLOCKED_POINTS_SHARE, _BLOCKED_HORIZON_SHARE, _BLOCKED_AREA_SHARE = 0.35, 0.45, 0.12
_HORIZON_SLOPE = 0.2  # 11° up or down


def check_units(points: Points) -> str:
    """Return a warning if the points are spread too widely to be in metres."""
    if len(points) < MIN_POINTS:
        return ""
    some = points[:: len(points) // MIN_POINTS]
    spread = float(np.median(np.linalg.norm(some - np.median(some, axis=0), axis=1)))
    if spread < _MAX_SPREAD_M:
        return ""
    likely, other = "centimetres", "millimetres"
    if spread > _MAX_SPREAD_CM:
        likely, other = other, likely
    return (
        f"The cloud is not in metres: its points lie about {spread:.0f} units from its middle, as in "
        f"{likely} (or {other}). Set the driver, or the program that wrote the cloud, to metres."
    )


def check_time_lags(rows: Rows) -> str:
    """Return a warning if a cloud's fifth column cannot be a time lag."""
    lag_s = abs(rows[::16, TIME_LAG]).max(initial=0)
    if lag_s <= MAX_LAG_S:
        return ""
    return f"The time_lag column reaches {lag_s:.4g} s. If it is a ring or a stamp, leave it out."


def check_ego_crop(points: NDArray[np.floating], box: tuple[float, ...]) -> str:
    """Return a warning if `ego_crop` removes nearly all points, given in the network's frame."""
    if not (box and len(points)):
        return ""
    share = ((points >= box[:3]) & (points <= box[3:])).all(axis=1).mean()
    if share < _MAX_CROPPED_SHARE:
        return ""
    return (
        f"ego_crop {list(box)} removes {'every' if share == 1 else 'nearly every'} point. It is the "
        "box whose points are dropped, not the one to keep, so make it enclose only the vehicle."
    )


class SectorCheck:
    """Notices clouds that each cover a different part of the 360° around the sensor.

    A lidar with a narrow view passes, because it covers the same sectors every time.
    """

    def __init__(self) -> None:
        self._previous: NDArray[np.float64] | None = None  # the share of points in each sector
        self._changes: deque[int] = deque(maxlen=_WINDOW)

    def update(self, points: Points) -> str:
        """Take the next cloud's points, and return the warning that now holds."""
        if len(points) >= MIN_POINTS:
            shares = np.bincount(_find_sectors(points, _SECTORS), minlength=_SECTORS) / len(points)
            if self._previous is not None:
                lost, gained = self._previous[shares == 0].sum(), shares[self._previous == 0].sum()
                self._changes.append(sum(int(s > _MIN_CHANGED_SHARE) for s in (lost, gained)))
            self._previous = shares
        if sum(self._changes) < _MIN_CHANGES:
            return ""
        return (
            "The clouds cover changing sectors around the sensor, so each result holds only part of "
            "the scene. Let the driver publish whole turns (in a simulator, make the lidar's rotation "
            "rate equal the frame rate), or concatenate the clouds of several lidars."
        )


class AlternationCheck:
    """Notices two lidars that share a topic and a frame id, and so look alike in their headers.

    Each cloud then resembles the one before the last far more than the last.
    """

    def __init__(self) -> None:
        self._range_profiles: deque[NDArray[np.float64]] = deque(
            maxlen=2
        )  # mean log range by sector
        self._alternations = 0

    def update(self, points: Points) -> str:
        """Take the next cloud's points, and return the warning that now holds."""
        if len(points) >= MIN_POINTS:
            sectors = _find_sectors(points, _PROFILE_SECTORS)
            log_ranges = np.log1p(np.hypot(points[:, 0], points[:, 1]))
            counts = np.bincount(sectors, minlength=_PROFILE_SECTORS)
            profile = np.bincount(sectors, log_ranges, _PROFILE_SECTORS) / np.maximum(counts, 1)
            if len(self._range_profiles) == 2:
                to_older, to_last = abs(profile - self._range_profiles) @ counts / len(points)
                alternates = to_last > max(_MIN_PROFILE_DIFFERENCE, 2 * to_older)
                self._alternations = self._alternations + 1 if alternates else 0
            self._range_profiles.append(profile)
        if self._alternations < _MIN_ALTERNATIONS:
            return ""
        return (
            "The clouds alternate between two views, as if two lidars shared one topic and one frame "
            "id. Give each its own frame id and topic, and concatenate their clouds."
        )


class _Coverage(NamedTuple):
    """How much of its surroundings one cloud shows.

    Attributes:
        points: The number of valid points.
        horizon_points: The number of points near the horizon. Unlike `points`, it does not drop
            when the vehicle comes out from under a roof.
        area_m2: The ground area that the sampled points cover, in cells of 1 m².
    """

    points: float
    horizon_points: float
    area_m2: float


class BlockageCheck:
    """Notices a blocked lidar, by a drop in the number of points or in the area that they cover.

    The usual figure is the median of the recent healthy clouds, so it suits any kind of lidar.
    """

    def __init__(self) -> None:
        self._healthy: deque[_Coverage] = deque(maxlen=_USUAL_CLOUDS)
        self._blocked_clouds = 0

    def update(self, points: Points, total: int) -> str:
        """Take a sample of the next cloud's `total` points, and return the current warning."""
        x, y, z = points.T
        horizon_share = (abs(z) < _HORIZON_SLOPE * np.hypot(x, y)).sum() / max(len(points), 1)
        area_m2 = len(np.unique(np.floor(x) + 2**20 * np.floor(y)))
        coverage = _Coverage(total, total * horizon_share, area_m2)
        drop = self._describe_drop(coverage)
        self._blocked_clouds = self._blocked_clouds + 1 if drop else 0
        if not drop and total >= MIN_POINTS:
            self._healthy.append(coverage)
        if self._blocked_clouds < _MIN_BLOCKED_CLOUDS:
            return ""
        return f"The lidar seems blocked: {drop}. Check it for dirt, ice or a cover."

    def _describe_drop(self, now: _Coverage) -> str:
        if len(self._healthy) < _MIN_USUAL_CLOUDS:
            return ""
        usual = _Coverage(*map(median, zip(*self._healthy, strict=True)))
        if (
            now.points < _BLOCKED_POINTS_SHARE * usual.points
            and now.horizon_points <= _BLOCKED_HORIZON_SHARE * usual.horizon_points
        ):
            return f"it returns about {now.points} points, where {usual.points:.0f} are usual"
        if now.area_m2 < _BLOCKED_AREA_SHARE * usual.area_m2:
            return f"its points cover {now.area_m2 / usual.area_m2:.0%} of their usual area"
        return ""


def _find_sectors(points: Points, count: int) -> NDArray[np.intp]:
    turns = np.arctan2(points[:, 1], points[:, 0]) / (2 * np.pi) + 0.5
    return (turns * count).astype(np.intp) % count
