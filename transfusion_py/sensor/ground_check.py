"""Checks that the ground stays where the mount, or tf, says that it is."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from transfusion_py.errors import AmbiguousGroundError, GroundError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.ground import Ground, find_ground, has_optical_axes
from transfusion_py.geometry.planes import ON_PLANE_M, Plane, Points, refine_plane
from transfusion_py.sensor.frames import CloudFrames
from transfusion_py.sensor.mount import (
    advise_on_ground,
    advise_on_optical_frame,
    describe_ground,
    is_level,
    select_typical_fit,
)

_PERIOD = 3  # while nothing changes, the ground is fitted in every third cloud
# This many fits in a row raise or withdraw a warning. A vehicle passes a ramp in fewer.
_FITS_TO_CHANGE = 8
_MAX_SHIFT_M, _MAX_TILT_DEG = 0.45, 4.0  # how far the fitted ground may differ from the mount's
_SHIFT_PER_HEIGHT = 0.05  # a high sensor sees only distant ground, whose height may differ more
_MIN_GROUND_SHARE, _MAX_BELOW_SHARE = 0.05, 0.02  # the shares of points near z = 0, and under it
_LEVEL_GROUND = Ground(0.0, 0.0, 0.0)


class GroundCheck:
    """Fits the ground in some of a sensor's clouds, and warns while it is not level at z = 0."""

    def __init__(self) -> None:
        self._warning = ""
        self._clouds = 0
        self._contrary_fits: list[Ground] = []  # consecutive fits that contradict the state

    def update(
        self, sample: Points, frames: CloudFrames, read_points: Callable[[], NDArray[np.float32]]
    ) -> str:
        """Take a sample of the next cloud, in its own frame, and return the warning that now holds.

        `read_points` gives the whole cloud. It is called only if the first cloud seems wrong, so
        that the warning comes at once and holds an exact mount.
        """
        is_first, is_due = self._clouds == 0, self._clouds % _PERIOD == 0
        self._clouds += 1
        if not (is_due or self._contrary_fits):
            return self._warning
        if _shows_level_ground(sample, frames):
            self._add_fit(_LEVEL_GROUND, frames)
        elif is_first:
            self._warning = _check_whole_cloud(read_points(), frames)
        else:
            with suppress(GroundError):  # the ground may be hidden for a while
                ground = _find_ground_in_network_frame(sample[::2], frames, quick=True)
                self._add_fit(ground, frames)
        return self._warning

    def _add_fit(self, ground: Ground, frames: CloudFrames) -> None:
        """Record a fit. Raise or withdraw the warning once enough fits in a row call for that."""
        is_expected = (
            not _is_as_expected(ground, frames)
            if self._warning
            else _is_as_expected(ground, frames)
        )
        if is_expected:
            self._contrary_fits.clear()
            return
        self._contrary_fits.append(ground)
        if len(self._contrary_fits) == _FITS_TO_CHANGE:
            typical = select_typical_fit(self._contrary_fits)
            self._warning = "" if self._warning else _build_warning(typical, frames)
            self._contrary_fits.clear()


def _shows_level_ground(sample: Points, frames: CloudFrames) -> bool:
    """Return whether many points lie near z = 0, in a level plane, and next to none lower.

    This settles most clouds, at a fraction of the cost of searching for the ground.
    """
    move = frames.network_from_cloud
    points = sample if move is None else sample @ move[:3, :3].T + move[:3, 3]
    x, y, z = points.T
    near_plane = points[abs(z) < _MAX_SHIFT_M]
    is_below = z < -_MAX_SHIFT_M - np.hypot(x, y) * np.tan(np.radians(_MAX_TILT_DEG))
    if len(near_plane) < _MIN_GROUND_SHARE * len(points) or is_below.mean() > _MAX_BELOW_SHARE:
        return False
    start = Plane(np.array([0.0, 0.0, 1.0]), -float(np.median(near_plane[:, 2])))
    plane = refine_plane(start, near_plane, (0.1, 0.05))
    is_flat = (abs(plane.measure_heights(near_plane)) < ON_PLANE_M).mean() > 0.5
    return bool(is_flat and plane.up[2] > np.cos(np.radians(_MAX_TILT_DEG / 2)))


def _check_whole_cloud(points: NDArray[np.float32], frames: CloudFrames) -> str:
    """Fit the ground thoroughly, and return the warning that it calls for, if any."""
    try:
        ground = _find_ground_in_network_frame(points[:, :3], frames, quick=False)
    except GroundError as error:
        if frames.network_from_cloud is not None:
            return ""
        if has_optical_axes(points):
            return advise_on_optical_frame()
        if isinstance(error, AmbiguousGroundError):
            return (
                f"Models expect level ground near z = 0, but {error}. Measure the sensor's pose, "
                "and give it as --mount x,y,z,roll,pitch,yaw (mount:= in a launch)."
            )
        return ""
    return "" if is_level(ground) else _build_warning(ground, frames)


def _find_ground_in_network_frame(
    points: NDArray[np.floating], frames: CloudFrames, *, quick: bool
) -> Ground:
    """Return the ground in the network's frame. The fit itself needs the sensor at the origin."""
    if (move := frames.network_from_cloud) is None:
        return find_ground(points, quick=quick)
    ground = find_ground(points @ move[:3, :3].T, quick=quick)
    up = transforms.from_euler(0, 0, *ground)[2, :3]
    return ground._replace(height=ground.height - float(up @ move[:3, 3]))


def _is_as_expected(ground: Ground, frames: CloudFrames) -> bool:
    """Return whether a fit is as expected. With a mount, it must match the mount's ground."""
    if not frames.mount:
        return is_level(ground)
    max_shift_m = _MAX_SHIFT_M + _SHIFT_PER_HEIGHT * abs(frames.mount[2])
    return abs(ground.height) <= max_shift_m and ground.tilt <= _MAX_TILT_DEG


def _build_warning(ground: Ground, frames: CloudFrames) -> str:
    if frames.mount or frames.network_from_cloud is None:
        return advise_on_ground(ground, frames.mount)
    return (
        f"{describe_ground(ground)} That is in '{frames.network_frame_id}', where models expect level "
        f"ground near z = 0. Check the calibration of '{frames.cloud_frame_id}' in tf, or set "
        "model_frame_id to a frame on the ground, such as base_footprint."
    )
