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


class MountEstimator:
    """Finds one sensor's mount for `mount: auto`, and checks the ground against any other.

    Use it from one thread.
    """

    def __init__(self, config: Config) -> None:
        self.mount: Mount = config.fixed_mount  # with `auto`, the best estimate so far
        self.is_searching = config.mount == "auto"
        self._fits: list[Ground] = []
        self._clouds_searched = 0
        self._checks_left = 0 if self.is_searching else CLOUDS_TO_FIT

    def add_cloud(self, rows: NDArray[np.float32]) -> None:
        """Fit the ground in a cloud of the sensor's frame, while the search lasts.

        The most typical fit of the first clouds becomes the mount. Raises GroundError for as long
        as no cloud has shown the ground.
        """
        if not (self.is_searching and len(rows)):
            return
        try:
            self._fits.append(find_ground(rows))
        except GroundError as error:
            if not self._fits:
                raise GroundError(
                    f"mount auto finds no ground: {error}. Give the sensor a view of the road, or "
                    "measure the mount: x,y,z,roll,pitch,yaw."
                ) from error
        self.mount = levelling(most_typical(self._fits))
        self._clouds_searched += 1
        if self._clouds_searched == CLOUDS_TO_FIT:
            self.finish_search()

    def finish_search(self) -> None:
        """Keep the mount that has been found so far, and log it."""
        if self.mount and self.is_searching:
            self.is_searching = False
            text = as_text(self.mount)
            log.info("The ground gives mount:=%s (--mount %s). Use that to keep it.", text, text)

    def check_ground(self, get_rows: Callable[[], NDArray[np.float32]]) -> None:
        """Warn once if the ground is not where models expect it.

        `get_rows` gives a cloud in the network's frame, and is called only if it is needed.
        """
        if not self._checks_left:
            return
        try:
            ground = find_ground(get_rows())
        except GroundError:
            self._checks_left -= 1
            return
        self._checks_left = 0
        if advice := ground_advice(ground, self.mount):
            log.warning("%s", advice)


def most_typical(fits: list[Ground]) -> Ground:
    """The fit that is nearest to all others. A mean would suffer from one bad fit."""
    # A pose's third row is the ground's normal and height.
    planes = np.array([transforms.from_euler(0, 0, *fit)[2] for fit in fits]) * (10, 10, 10, 1)
    return fits[np.linalg.norm(planes[:, None] - planes, axis=2).sum(axis=1).argmin()]
