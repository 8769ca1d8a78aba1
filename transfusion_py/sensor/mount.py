"""Estimates a sensor's mount from the ground plane, and words the advice about it.

The mount is the pose of the sensor in a level frame on the ground. It takes the place of tf.
"""

import logging

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.errors import GroundError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.ground import OPTICAL_ANGLES, Ground, find_ground, has_optical_axes

log = logging.getLogger(__name__)

Mount = tuple[float, ...]  # x, y, z (m), roll, pitch, yaw (degrees)

CLOUDS_TO_FIT = 5
MAX_DEPTH_M = 0.35  # a cloud's origin up to this far below the ground counts as on the ground
OPTICAL_FRAME = "The cloud seems to be in a camera's optical frame, with z forward and y down."

# Models miss objects if the ground is further than this from z = 0, or is tilted more than this.
_MAX_HEIGHT_M, _MAX_TILT_DEG = 0.7, 6.0
_LEVEL_CAMERA_DEG = 1.5  # a camera with less tilt counts as level: the road probably slopes


class MountEstimator:
    """The mount of one sensor: either fixed, or estimated from clouds with `mount: auto`.

    It is not thread-safe.
    """

    def __init__(self, config: Config) -> None:
        self.mount: Mount = config.fixed_mount  # with `auto`, the best estimate so far
        self.is_searching = config.mount == "auto"
        self._fits: list[Ground] = []
        self._clouds_searched = 0

    def add_cloud(self, rows: NDArray[np.float32]) -> None:
        """Update the mount from a cloud in the sensor's frame. Does nothing once the search has ended.

        The ground plane is fitted in each of the first clouds, and the most typical fit gives the
        mount. Raises GroundError if neither this cloud nor an earlier one shows the ground.
        """
        if not (self.is_searching and len(rows)):
            return
        try:
            self._fits.append(_find_ground_under_sensor(rows))
        except GroundError as error:
            if not self._fits:
                advice = f" {advise_on_optical_frame()}" if has_optical_axes(rows) else ""
                raise GroundError(
                    f"mount auto finds no ground: {error}. Give the sensor a view of the road, or "
                    f"measure the mount: x,y,z,roll,pitch,yaw.{advice}"
                ) from error
        self.mount = compute_mount(select_typical_fit(self._fits))
        self._clouds_searched += 1
        if self._clouds_searched == CLOUDS_TO_FIT:
            self.finish_search()

    def finish_search(self) -> None:
        """End the search with the mount that has been found so far, and log that mount."""
        if not (self.mount and self.is_searching):
            return
        self.is_searching = False
        ground, text = select_typical_fit(self._fits), format_mount(self.mount)
        log.log(
            logging.WARNING if ground.is_upside_down else logging.INFO,
            "%s The ground gives mount:=%s (--mount %s). Pass it next time to skip the search.",
            *(describe_sensor(ground), text, text),
        )


def format_mount(mount: Mount) -> str:
    """Return a mount as the command line takes it, such as `0,0,1.9,0,15,0`."""
    return ",".join(f"{value:g}" for value in mount)


def is_level(ground: Ground) -> bool:
    """Return whether the ground is level and near z = 0, as models expect."""
    return abs(ground.height) <= _MAX_HEIGHT_M and ground.tilt <= _MAX_TILT_DEG


def compute_mount(ground: Ground, mount_in_use: Mount = ()) -> Mount:
    """Return the mount that brings the ground to z = 0. Its height is never negative.

    `ground` was fitted to points that were already transformed by `mount_in_use`. The result keeps
    the x and y of `mount_in_use`.
    """
    before = transforms.from_euler(*mount_in_use)
    pose = transforms.from_euler(0, 0, *ground) @ before
    angles = np.degrees(transforms.rotation_to_euler(pose[:3, :3]))
    if abs(angles - OPTICAL_ANGLES).max() < _LEVEL_CAMERA_DEG:
        angles = np.array(OPTICAL_ANGLES)
    values = np.array([*before[:2, 3], max(pose[2, 3], 0), *angles])
    return tuple((values.round(2) + 0.0).tolist())


def select_typical_fit(fits: list[Ground]) -> Ground:
    """Return the fit that is nearest to all others (the medoid), so that one bad fit does no harm."""
    # A pose's third row is the ground's normal and height.
    planes = np.array([transforms.from_euler(0, 0, *fit)[2] for fit in fits]) * (10, 10, 10, 1)
    return fits[np.linalg.norm(planes[:, None] - planes, axis=2).sum(axis=1).argmin()]


def describe_ground(ground: Ground) -> str:
    """Return a sentence that says where the ground lies in the frame of its points."""
    if ground.is_optical or ground.is_upside_down:
        return describe_sensor(ground)
    tilt = f", tilted by {ground.tilt:.0f}°" if ground.tilt > _MAX_TILT_DEG / 2 else ""
    return f"The ground lies at z = {round(-ground.height, 1) + 0.0} m{tilt}."


def describe_sensor(ground: Ground) -> str:
    """Return a sentence that says which way up the sensor is, and how high."""
    height = f"{max(ground.height, 0):.1f} m above the ground"
    if ground.is_optical:
        return f"{OPTICAL_FRAME} The sensor is {height}."
    if ground.is_upside_down:
        return f"The sensor seems to hang upside down, {height}."
    return f"The sensor is taken to {'lie on its side' if ground.yaw else 'be upright'}, {height}."


def advise_on_ground(ground: Ground, mount_in_use: Mount = ()) -> str:
    """Return a message that says where the ground is, and how to bring it to z = 0.

    `ground` was found in the network's frame, into which `mount_in_use` had moved the points.
    """
    found = f"{describe_ground(ground)} Models expect level ground near z = 0"
    pose = transforms.from_euler(0, 0, *ground) @ transforms.from_euler(*mount_in_use)
    if pose[2, 3] < -MAX_DEPTH_M:
        return (
            f"{found}. It lies above the origin of the cloud's frame, so a mount cannot correct "
            "it. Check the calibration that moved the points into that frame."
        )
    mount = format_mount(compute_mount(ground, mount_in_use))
    cure = f"--mount {mount} (mount:={mount} in a launch)"
    if mount_in_use:
        return (
            f"The ground does not agree with the mount {format_mount(mount_in_use)}. {found}. "
            f"If the sensor has moved or that mount is wrong, use {cure}."
        )
    return (
        f"{found}, so the cloud needs a mount. Use {cure} or mount auto, "
        "or set model_frame_id to base_link if tf knows the sensor."
    )


def advise_on_optical_frame() -> str:
    """Return the advice for a cloud in an optical frame that shows no ground."""
    mount = f"0,0,HEIGHT,{format_mount(OPTICAL_ANGLES)}"
    return (
        f"{OPTICAL_FRAME} Models expect x forward and z up. Use --mount {mount} "
        f"(mount:={mount} in a launch), with the sensor's height in metres."
    )


def _find_ground_under_sensor(rows: NDArray[np.float32]) -> Ground:
    ground = find_ground(rows)
    if ground.height < -MAX_DEPTH_M:
        raise GroundError(
            f"the best plane lies {-ground.height:.1f} m above the origin, "
            "so the cloud is not in its sensor's frame"
        )
    return ground
