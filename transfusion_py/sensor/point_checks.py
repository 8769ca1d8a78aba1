"""Checks of a sample of each cloud's points. Each returns a warning, or ""."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry import Points
from transfusion_py.preprocess.layout import MAX_LAG_S, TIME_LAG
from transfusion_py.sensor.mount import MIN_POINTS

_MAX_SPREAD_M = 120.0  # half of the points of any lidar lie this near to its middle point
_MAX_SPREAD_CM = 3000.0
_MAX_CROPPED_SHARE = 0.98

SECTORS = 36
# It counts as a change if this share of a cloud's points lies in sectors that the other lacks.
_MIN_CHANGED_SHARE = 0.1
_MIN_CHANGES = 3  # a lidar that is covered and uncovered makes two
_WINDOW = 10  # changes are counted over this many pairs of consecutive clouds

_PROFILE_SECTORS = 12
_MIN_PROFILE_DIFFERENCE = 0.1  # the mean difference of log ranges; sampling alone makes half of it
_MIN_ALTERNATIONS = 4

_CLOUDS_TO_CHANGE = 3  # so many clouds in a row make a blockage, or raise what is usual
_FORGETTING = 0.9995  # what is usual halves in 1,400 healthy clouds
_LOST_SHARE, _FADED_SHARE = 0.15, 0.25  # of the usual returns: in a sector, and all around
_MIN_LOST_SECTORS = 6  # or fewer, if they held a third of the returns
_MIN_USUAL_SAMPLES = 15
_COVER_M, _COVER_VOXEL_M = 0.5, 0.1  # a cover's own returns are this near, or this close together
_GROUND_M = 0.4
_FROZEN_CLOUDS = 10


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


def check_time_lags(rows: Points) -> str:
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
            shares = np.bincount(find_sectors(points, SECTORS), minlength=SECTORS) / len(points)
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
        self._range_profiles: deque[NDArray[np.float64]] = deque(maxlen=2)  # log range by sector
        self._alternations = 0

    def update(self, points: Points) -> str:
        """Take the next cloud's points, and return the warning that now holds."""
        if len(points) >= MIN_POINTS:
            sectors = find_sectors(points, _PROFILE_SECTORS)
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


class BlockageCheck:
    """Notices a covered or fading lidar, by its returns in each sector.

    An open field takes away the returns from walls, but not those from the ground. A room, or a bus
    alongside, hides the ground but gives returns itself. Only a fault takes away both.
    """

    def __init__(self) -> None:
        self._usual = np.zeros((2, SECTORS))  # all returns, and those from the ground
        self._healthy: deque[NDArray[np.float64]] = deque(maxlen=_CLOUDS_TO_CHANGE)
        self._min_usual = np.inf
        self._blocked_clouds = 0

    def update(self, points: Points, heights: NDArray[np.float64], total: int) -> str:
        """Take a sample of a cloud's `total` points with their heights, and return the warning."""
        weight = total / max(len(points), 1)
        voxels = np.floor(points / _COVER_VOXEL_M) @ (1, 2**14, 2**28)
        kept = np.unique(voxels, return_index=True)[1]
        kept = kept[np.hypot(*points[kept, :2].T) > _COVER_M]
        sectors, is_ground = find_sectors(points[kept], SECTORS), heights[kept] < _GROUND_M
        counts = weight * np.array(
            [np.bincount(chosen, minlength=SECTORS) for chosen in (sectors, sectors[is_ground])]
        )
        loss = self._describe_loss(counts)
        self._blocked_clouds = self._blocked_clouds + 1 if loss else 0
        if not loss:
            self._healthy.append(counts)
            if len(self._healthy) == _CLOUDS_TO_CHANGE:
                self._usual = np.maximum(_FORGETTING * self._usual, np.min(self._healthy, axis=0))
                self._min_usual = _MIN_USUAL_SAMPLES * max(weight, 1)
        if self._blocked_clouds < _CLOUDS_TO_CHANGE:
            return ""
        return f"The lidar seems blocked: {loss}. Check it for dirt, ice or a cover."

    def _describe_loss(self, counts: NDArray[np.float64]) -> str:
        usual = self._usual
        if usual[1].sum() < self._min_usual:  # a lidar that sees no ground may see nothing at all
            return ""
        is_lost = np.asarray((counts <= _LOST_SHARE * usual).all(axis=0))
        lost = _find_longest_run(is_lost, usual[0])
        is_wide = (usual[0, lost] > 0).sum() >= _MIN_LOST_SECTORS
        is_most = usual[0, lost].sum() > usual[0].sum() / 3
        rest = counts[0].sum() - counts[0, lost].sum()
        rest_is_healthy = rest > _FADED_SHARE * (usual[0].sum() - usual[0, lost].sum())
        if (is_wide or is_most) and rest_is_healthy and usual[1, lost].sum() >= self._min_usual:
            start, end = (at * 360 // SECTORS - 180 for at in (lost[0], lost[-1] + 1))
            return f"it has lost the sector from {start}° to {end}°, where 0° is +x and 90° is +y"
        shares = counts.sum(axis=1) / usual.sum(axis=1)
        if (shares < _FADED_SHARE).all() or shares[0] < _LOST_SHARE / 5:
            return f"it gives {shares[0]:.0%} of its usual returns, in all sectors"
        return ""


class FrozenCheck:
    """Notices a driver that repeats one cloud. A real lidar's noise never repeats."""

    def __init__(self) -> None:
        self._last, self._repeats = np.empty((0, 3)), 0

    def update(self, points: Points) -> bool:
        """Take a sample of the next cloud, and tell whether the lidar is frozen."""
        is_same = len(points) >= MIN_POINTS and np.array_equal(points, self._last)
        self._last, self._repeats = points, self._repeats + 1 if is_same else 0
        return self._repeats >= _FROZEN_CLOUDS


def _find_longest_run(is_lost: NDArray[np.bool_], usual: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return the adjacent lost sectors that held most returns, without empty ones at their ends."""
    order = np.roll(np.arange(SECTORS), -int(is_lost.argmin()))
    runs = np.cumsum(~is_lost[order])
    best = np.bincount(runs, usual[order] * is_lost[order]).argmax()
    return np.asarray(order[(runs == best) & is_lost[order] & (usual[order] > 0)])


def find_sectors(points: Points, count: int) -> NDArray[np.intp]:
    """Return each point's sector around z. The first begins behind the origin, at -180°."""
    turns = np.arctan2(points[:, 1], points[:, 0]) / (2 * np.pi) + 0.5
    return (turns * count).astype(np.intp) % count
