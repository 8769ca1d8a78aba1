"""The mount: where a sensor that has no tf sits in the vehicle's frame."""

import logging
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.errors import GroundError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.ground import Ground, find_ground

log = logging.getLogger(__name__)

Mount = tuple[float, ...]  # x, y, z (m), roll, pitch, yaw (degrees)

CLOUDS_TO_FIT = 5
# Beyond these, models lose objects.
_MOST_HEIGHT_M, _MOST_TILT_DEG = 0.7, 6.0


def as_text(mount: Mount) -> str:
    """A mount as a command line takes it."""
    return ",".join(f"{value:g}" for value in mount)


def is_level(ground: Ground) -> bool:
    """Whether the ground is near enough to z = 0, where models expect it."""
    return abs(ground.height) <= _MOST_HEIGHT_M and ground.tilt <= _MOST_TILT_DEG


def in_words(ground: Ground) -> str:
    """Where the ground lies, to follow the words "The ground"."""
    tilt = f", tilted by {ground.tilt:.0f}°" if ground.tilt > _MOST_TILT_DEG else ""
    return f"lies at z = {-ground.height + 0.0:.1f} m{tilt}"


def levelling(ground: Ground, so_far: Mount = ()) -> Mount:
    """The mount that brings the ground to z = 0, if it was found under the mount `so_far`."""
    pose = transforms.from_euler(0, 0, *ground) @ transforms.from_euler(*so_far)
    angles = np.degrees(transforms.euler_angles(pose[:3, :3]))
    return tuple((np.concatenate([pose[:3, 3], angles]).round(2) + 0.0).tolist())


def ground_advice(ground: Ground, so_far: Mount) -> str | None:
    """What to do if the ground is not where models expect it."""
    if is_level(ground):
        return None
    mount = as_text(levelling(ground, so_far))
    return (
        f"The ground {in_words(ground)}, but models expect it level and near 0: the cloud seems to "
        f"be in the sensor's frame. Use --mount {mount} (mount:={mount} in a launch) or mount auto, "
        "or set model_frame_id to base_link if tf knows the sensor."
    )


class GroundWatch:
    """Warns once if the first cloud that shows the ground has it where no model expects it."""

    def __init__(self, config: Config) -> None:
        self._mount = config.fixed_mount
        self._tries_left = 0 if config.mount == "auto" else CLOUDS_TO_FIT

    def look_at(self, rows: Callable[[], NDArray[np.float32]]) -> None:
        """`rows` gives a cloud in the network's frame."""
        if not self._tries_left:
            return
        try:
            ground = find_ground(rows())
        except GroundError:
            self._tries_left -= 1
            return
        self._tries_left = 0
        if advice := ground_advice(ground, self._mount):
            log.warning("%s", advice)


class MountSearch:
    """`mount: auto`. The most typical of the first clouds' fits is the mount."""

    def __init__(self) -> None:
        self.mount: Mount = ()
        self.is_over = False
        self._fits: list[Ground] = []
        self._clouds = 0

    def look_at(self, rows: NDArray[np.float32]) -> None:
        """Fit one cloud. Raises GroundError for as long as none has had a ground."""
        try:
            self._fits.append(find_ground(rows))
        except GroundError as error:
            if not self._fits:
                raise GroundError(
                    f"mount auto finds no ground: {error}. Give the sensor a view of the road, or "
                    "measure the mount: x,y,z,roll,pitch,yaw."
                ) from error
        self.mount = levelling(most_typical(self._fits))
        self._clouds += 1
        if self._clouds == CLOUDS_TO_FIT:
            self.end()

    def end(self) -> None:
        """Fix the mount, and say what it is."""
        if self.mount and not self.is_over:
            self.is_over = True
            text = as_text(self.mount)
            log.info("The ground gives mount:=%s (--mount %s). Use that to keep it.", text, text)


def most_typical(fits: list[Ground]) -> Ground:
    """The fit that is nearest to all others. A mean would suffer from one bad fit."""
    # A pose's third row is the ground's normal and height.
    planes = np.array([transforms.from_euler(0, 0, *fit)[2] for fit in fits]) * (10, 10, 10, 1)
    return fits[np.linalg.norm(planes[:, None] - planes, axis=2).sum(axis=1).argmin()]
