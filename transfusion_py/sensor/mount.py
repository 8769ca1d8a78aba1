"""Finds a sensor's mount, from tf or from the ground, and keeps checking it against the ground.

The mount is the pose of the sensor in a level frame on the ground.
"""

import logging
from collections.abc import Mapping

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import GroundError, format_option
from transfusion_py.geometry import Points, transforms
from transfusion_py.geometry.ground import (
    Ground,
    find_ground,
    has_optical_axes,
    measure_near_ground,
)
from transfusion_py.geometry.transforms import Transform

log = logging.getLogger(__name__)

Mount = tuple[float, ...]  # x, y, z (m), roll, pitch, yaw (degrees)

MIN_POINTS = 100  # with fewer, a cloud says nothing about its sensor
CLOUDS_TO_FIT = 5  # by `mount: auto`

# Models miss objects if the ground is further than this from z = 0, or is tilted more than this.
_MAX_HEIGHT_M, _MAX_TILT_DEG = 0.7, 6.0
# The ground contradicts a mount from here on. A high sensor sees only distant ground.
_MAX_SHIFT_M, _SHIFT_PER_HEIGHT, _MAX_DRIFT_DEG = 0.45, 0.05, 4.0
# The quick check may underrate a steep tilt, so it is trusted alone only within one of these.
_SURE_HEIGHT_M, _SURE_TILT_DEG = 0.1, 2.5
_STEEP_DEG = 9.0  # a search that finds more tilt overrules it
_MAX_DEPTH_M = 0.35  # a cloud's origin up to this far below the ground counts as on the ground
_OPTICAL_ANGLES = (-90.0, 0.0, -90.0)  # of a level camera: z forward, x right, y down
_LEVEL_CAMERA_DEG = 1.5  # a camera with less tilt counts as level: the road probably slopes

_CHECKED_POINTS = 12_000
_CHECK_PERIOD = 5  # while nothing changes, every fifth cloud is checked
_PATIENCE = 8  # so many clouds in a row must speak against the mount. A ramp is passed in fewer
_MAX_PATIENCE = 64  # each search that changes nothing doubles the patience, up to this


class MountEstimator:
    """The mount of one lidar: given, estimated with `mount: auto`, or found by `auto_setup`.

    Attributes:
        mount: The mount in use, or the best estimate so far. Empty if there is none.
        is_searching: `mount: auto` has not seen enough clouds yet.
        source: Where `auto_setup` has the mount from: "the ground", a frame of tf, or "".
        warning: What is wrong with the ground, or "".
    """

    def __init__(self, config: Config) -> None:
        self.mount: Mount = config.fixed_mount
        self.is_searching = config.mount == "auto"
        self.source = self.warning = ""
        self._fits: list[Ground] = []
        self._clouds_searched = 0
        self._tried_frames: set[str] = set()
        self._searched_shape = np.full(3, np.nan)
        self.reset()

    def reset(self) -> None:
        """Keep the mount, but let the next cloud alone overturn it."""
        self._clouds = self._contrary_clouds = 0
        self._patience = 1

    def search(self, rows: Points) -> None:
        """For `mount: auto`: fit the ground in each of the first clouds, and keep the typical fit.

        Raises GroundError if neither this cloud nor an earlier one shows the ground.
        """
        if not (self.is_searching and len(rows)):
            return
        try:
            self._fits.append(_find_ground_under_sensor(rows))
        except GroundError as error:
            if not self._fits:
                raise GroundError(
                    f"mount auto finds no ground: {error}. {_advise_on_measuring(rows)}"
                ) from error
        self.mount = compute_mount(_select_typical_fit(self._fits))
        self._clouds_searched += 1
        if self._clouds_searched == CLOUDS_TO_FIT:
            self.finish_search()

    def finish_search(self) -> None:
        """End the search of `mount: auto` with the mount that it has so far, and log that."""
        if self.mount and self.is_searching:
            self.is_searching = False
            log.info(
                "The sensor is taken to be %s. That gives %s. Pass it next time to skip the search.",
                describe_way_up(_select_typical_fit(self._fits)),
                format_option("mount", format_mount(self.mount)),
            )

    def adapt(self, rows: Points, calibrations: Mapping[str, Transform], *, is_alone: bool) -> None:
        """For `auto_setup`: find the mount, or find it again if the ground goes on contradicting it.

        `calibrations` are the transforms from the cloud's frame into the vehicle's frames in tf.
        A cloud that `is_alone` may come from another sensor than the one before it.
        """
        if self.source in calibrations:
            self.mount = _round_mount(calibrations[self.source], 3)
        if len(rows) < MIN_POINTS:
            return
        has_news = bool(calibrations.keys() - self._tried_frames and (self.mount or self.warning))
        self._tried_frames |= calibrations.keys()
        # A search is slow, so it is not repeated at once for a cloud like the one that failed.
        if is_alone and not (self.warning and self._has_searched_shape(rows)):
            self.reset()
        move = transforms.from_euler(*self.mount) if self.mount else None
        if self._is_contradicted(rows, move, may_find_mount=True) or has_news:
            before = self.mount, bool(self.warning)
            self._decide(rows, calibrations)
            self._set_patience(has_changed=before != (self.mount, bool(self.warning)))

    def check(self, rows: Points, move: Transform | None, frame_id: str) -> None:
        """Warn while the ground is not level at z = 0 in the frame into which `move` leads."""
        if self.is_searching or len(rows) < MIN_POINTS or not self._is_contradicted(rows, move):
            return
        was_warned = bool(self.warning)
        try:
            ground = _move_ground(find_ground(rows), move)
        except GroundError:
            if move is None and has_optical_axes(rows):
                self.warning = _advise_on_measuring(rows)
        else:
            if self._is_as_expected(ground):
                self.warning = ""
            elif self.mount or move is None:
                self.warning = advise_on_ground(ground, self.mount)
            else:
                self.warning = (
                    f"{describe_ground(ground)} That is in '{frame_id}', where models expect level "
                    "ground near z = 0. Check the sensor's calibration in tf, or set "
                    "model_frame_id to a frame on the ground, such as base_footprint."
                )
        self._set_patience(has_changed=was_warned != bool(self.warning))

    def _is_contradicted(
        self, rows: Points, move: Transform | None, *, may_find_mount: bool = False
    ) -> bool:
        """Check the ground quickly if that is due, and tell whether it is time for a search."""
        is_due = self._clouds % _CHECK_PERIOD == 0 or self._contrary_clouds or self.warning
        self._clouds += 1
        if not is_due:
            return False
        ground = _measure_ground(rows, move)
        is_first = may_find_mount and self._clouds == 1 and not self.mount
        needs_search = is_first and not (
            _is_plainly_level(ground) or self._has_searched_shape(rows)
        )
        if ground and self._is_as_expected(ground) and not needs_search:
            self.warning, self._contrary_clouds, self._patience = "", 0, _PATIENCE
            return False
        self._contrary_clouds += 1
        return self._contrary_clouds >= self._patience

    def _set_patience(self, *, has_changed: bool) -> None:
        doubled = min(max(2 * self._patience, _PATIENCE), _MAX_PATIENCE)
        is_new_doubt = has_changed and self.warning
        self._patience = 1 if is_new_doubt else _PATIENCE if has_changed else doubled
        self._contrary_clouds = 0

    def _is_as_expected(self, ground: Ground) -> bool:
        """Tell whether the ground is where it should be. The first cloud may be on a slope."""
        is_given = self.mount and not self.source
        if not (self.source == "the ground" or (is_given and self._clouds > 1)):
            return is_level(ground)
        max_shift_m = _MAX_SHIFT_M + _SHIFT_PER_HEIGHT * abs(self.mount[2])
        return abs(ground.height) <= max_shift_m and ground.tilt <= _MAX_DRIFT_DEG

    def _decide(self, rows: Points, calibrations: Mapping[str, Transform]) -> None:
        """Leave a level cloud alone. Level any other by tf if that can, and else by the ground."""
        fit, doubt, self._searched_shape = None, "", np.median(rows[::16, :3], axis=0)
        try:
            fit = _find_ground_under_sensor(rows)
        except GroundError as error:
            doubt = str(error)
        for source, move in {"": None, **calibrations}.items():
            if _is_level_by_either(_measure_ground(rows, move), fit and _move_ground(fit, move)):
                self.mount = () if move is None else _round_mount(move, 3)
                self.source, self.warning = source, ""
                return
        if fit:
            move = transforms.from_euler(*self.mount)
            if not (self.mount and self._is_as_expected(_move_ground(fit, move))):
                self.mount, self.source = compute_mount(fit), "the ground"
            self.warning = ""
        elif self._clouds == 1 or self.warning:  # later, the ground is only hidden for a while
            used = "with the mount as it is" if self.mount else "as they are"
            self.warning = (
                f"No ground is found: {doubt}. The clouds are used {used} until it is. "
                f"{_advise_on_measuring(rows)}"
            )

    def _has_searched_shape(self, rows: Points) -> bool:
        offsets = abs(np.median(rows[::16, :3], axis=0) - self._searched_shape)
        return bool((offsets < (5.0, 5.0, 0.3)).all())


def format_mount(mount: Mount) -> str:
    """Return a mount as the command line takes it, such as `0,0,1.9,0,15,0`."""
    return ",".join(f"{value:g}" for value in mount)


def is_level(ground: Ground) -> bool:
    """Return whether the ground is level and near z = 0, as models expect."""
    return abs(ground.height) <= _MAX_HEIGHT_M and ground.tilt <= _MAX_TILT_DEG


def _is_plainly_level(ground: Ground | None) -> bool:
    if ground is None or not is_level(ground):
        return False
    return abs(ground.height) <= _SURE_HEIGHT_M or ground.tilt <= _SURE_TILT_DEG


def _is_level_by_either(near: Ground | None, fit: Ground | None) -> bool:
    """Tell whether the quick check or the search finds level ground. A road may be seen by one alone."""
    if fit and fit.tilt > _STEEP_DEG:
        return _is_plainly_level(near)
    return any(ground and is_level(ground) for ground in (near, fit))


def compute_mount(ground: Ground, mount_in_use: Mount = ()) -> Mount:
    """Return the mount that brings the ground to z = 0. Its height is never negative.

    `ground` is where `mount_in_use` has put it. The result keeps the x and y of that mount.
    """
    before = transforms.from_euler(*mount_in_use)
    pose = transforms.from_euler(0, 0, *ground) @ before
    pose[:3, 3] = *before[:2, 3], max(pose[2, 3], 0)
    mount = _round_mount(pose, 2)
    is_level_camera = abs(np.subtract(mount[3:], _OPTICAL_ANGLES)).max() < _LEVEL_CAMERA_DEG
    return (*mount[:3], *_OPTICAL_ANGLES) if is_level_camera else mount


def describe_ground(ground: Ground) -> str:
    """Return a sentence that says where the ground lies in the frame of its points."""
    if ground.tilt > 45:
        return f"The sensor is taken to be {describe_way_up(ground)}."
    tilt = f", tilted by {ground.tilt:.0f}°" if ground.tilt > _MAX_TILT_DEG / 2 else ""
    return f"The ground lies at z = {round(-ground.height, 1) + 0.0} m{tilt}."


def describe_way_up(ground: Ground) -> str:
    """Return a phrase that says which way up the sensor is, and how high."""
    way_up = ("upright", "on its side", "upside down")[round(ground.tilt / 90)]
    return f"{way_up}, {max(ground.height, 0):.1f} m above the ground"


def advise_on_ground(ground: Ground, mount_in_use: Mount = ()) -> str:
    """Return a message that says where the ground is, and how to bring it to z = 0.

    `ground` is in the network's frame, into which `mount_in_use` has moved the points.
    """
    found = f"{describe_ground(ground)} Models expect level ground near z = 0"
    pose = transforms.from_euler(0, 0, *ground) @ transforms.from_euler(*mount_in_use)
    if pose[2, 3] < -_MAX_DEPTH_M:
        return (
            f"{found}. It lies above the origin of the cloud's frame, so a mount cannot correct "
            "it. Check the calibration that moved the points into that frame."
        )
    cure = format_option("mount", format_mount(compute_mount(ground, mount_in_use)))
    if mount_in_use:
        return (
            f"The ground does not agree with the mount {format_mount(mount_in_use)}. {found}. "
            f"If the sensor has moved or that mount is wrong, use {cure}."
        )
    return f"{found}. Use {cure}, or set model_frame_id to base_link if tf knows the sensor."


def _advise_on_measuring(rows: Points) -> str:
    if has_optical_axes(rows):
        cure = format_option("mount", f"0,0,HEIGHT,{format_mount(_OPTICAL_ANGLES)}")
        return f"The cloud seems to be in a camera's optical frame, for which use {cure}."
    cure = format_option("mount", "x,y,z,roll,pitch,yaw")
    return f"Give the sensor a view of the road, or measure its pose and give {cure}."


def _round_mount(pose: Transform, digits: int) -> Mount:
    return tuple(round(value, digits) + 0.0 for value in transforms.to_euler(pose))


def _select_typical_fit(fits: list[Ground]) -> Ground:
    """Return the fit that is nearest to all others (the medoid), so that one bad fit does no harm."""
    # A pose's third row is the ground's normal and height.
    planes = np.array([transforms.from_euler(0, 0, *fit)[2] for fit in fits]) * (10, 10, 10, 1)
    return fits[np.linalg.norm(planes[:, None] - planes, axis=2).sum(axis=1).argmin()]


def _measure_ground(rows: Points, move: Transform | None) -> Ground | None:
    step = len(rows) // _CHECKED_POINTS | 1  # an odd step meets every beam
    with np.errstate(all="ignore"):
        points = np.ascontiguousarray(rows[::step, :3])
        if move is not None:
            points = points @ move[:3, :3].T.astype(np.float32) + move[:3, 3].astype(np.float32)
    return measure_near_ground(points)


def _move_ground(ground: Ground, move: Transform | None) -> Ground:
    """Return where a cloud's ground lies once its points have been moved."""
    if move is None:
        return ground
    x, y, z, height = (transforms.from_euler(0, 0, *ground) @ np.linalg.inv(move))[2]
    roll, pitch = np.degrees([np.arctan2(y, z), -np.arcsin(np.clip(x, -1, 1))]).tolist()
    return Ground(float(height), roll, pitch)


def _find_ground_under_sensor(rows: Points) -> Ground:
    ground = find_ground(rows)
    if ground.height < -_MAX_DEPTH_M:
        raise GroundError(
            f"the best plane lies {-ground.height:.1f} m above the origin, "
            "so the cloud is not in its sensor's frame"
        )
    return ground
