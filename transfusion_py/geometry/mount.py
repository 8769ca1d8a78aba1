"""The mount, which says where a sensor without tf sits on the vehicle, and how it is found."""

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
MAX_DEPTH_M = 0.35  # an origin that lies less far under the ground is taken to lie on it
OPTICAL_FRAME = "The cloud seems to be in a camera's optical frame, with z forward and y down."

# Models lose objects if the ground is further than this from z = 0, or from level.
_MAX_HEIGHT_M, _MAX_TILT_DEG = 0.7, 6.0
_LEVEL_CAMERA_DEG = 1.5  # a smaller tilt is more likely the road's than the camera's


class MountEstimator:
    """Holds one sensor's mount, and for `mount: auto` finds it. Use it from one thread."""

    def __init__(self, config: Config) -> None:
        self.mount: Mount = config.fixed_mount  # with `auto`, the best estimate so far
        self.is_searching = config.mount == "auto"
        self._fits: list[Ground] = []
        self._clouds_searched = 0

    def add_cloud(self, rows: NDArray[np.float32]) -> None:
        """Fit the ground in a cloud of the sensor's frame, while the search lasts.

        The most typical fit of the first clouds becomes the mount. Raises GroundError for as long
        as no cloud has shown the ground.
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
        """Keep the mount that has been found so far, and log it."""
        if not (self.mount and self.is_searching):
            return
        self.is_searching = False
        ground, text = select_typical_fit(self._fits), format_mount(self.mount)
        log.log(
            logging.WARNING if ground.is_upside_down else logging.INFO,
            "%s The ground gives mount:=%s (--mount %s). Use that to keep it.",
            *(describe_sensor(ground), text, text),
        )


def format_mount(mount: Mount) -> str:
    """Return a mount as the command line takes it, such as `0,0,1.9,0,15,0`."""
    return ",".join(f"{value:g}" for value in mount)


def is_level(ground: Ground) -> bool:
    """Return whether the ground is near enough to z = 0, where models expect it."""
    return abs(ground.height) <= _MAX_HEIGHT_M and ground.tilt <= _MAX_TILT_DEG


def compute_mount(ground: Ground, mount_in_use: Mount = ()) -> Mount:
    """Return the mount that brings the ground to z = 0. Its height is never negative.

    `ground` was found in points that `mount_in_use` had moved already. That mount's x and y stay.
    """
    before = transforms.from_euler(*mount_in_use)
    pose = transforms.from_euler(0, 0, *ground) @ before
    angles = np.degrees(transforms.euler_angles(pose[:3, :3]))
    if abs(angles - OPTICAL_ANGLES).max() < _LEVEL_CAMERA_DEG:
        angles = np.array(OPTICAL_ANGLES)
    values = np.array([*before[:2, 3], max(pose[2, 3], 0), *angles])
    return tuple((values.round(2) + 0.0).tolist())


def select_typical_fit(fits: list[Ground]) -> Ground:
    """Return the fit that is nearest to all others. A mean would suffer from one bad fit."""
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
            f"{found}. It lies above the origin of the cloud's frame, so no mount applies. "
            "Check the calibration that moved the points into that frame."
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
